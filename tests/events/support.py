import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt.client import CallbackAPIVersion, Client

from benchmarks.event_data import create_event
from clpd.cameras.delivery import DeliveryError
from clpd.events.queries import SearchQuery
from clpd.events.records import EventRecord


def get_past_time(**duration):
    return datetime.now(UTC) - timedelta(**duration)


def insert_event(store, *arguments, frame=None, **fields):
    event = create_event(*arguments, has_frame=frame is not None, **fields)
    return store.insert(EventRecord(event, frame))


def search_texts(store, **filters):
    return [event.text for event in store.search(SearchQuery(**filters)).events]


def read_all_files(directory):
    """Other processes do the reading: closing a file would release this one's SQLite locks."""
    return subprocess.run(["cat", *directory.iterdir()], capture_output=True, check=True).stdout


class RecordingSink:
    name, max_age, needs_frames = "test", None, False

    def __init__(self, key="test", is_available=True):
        self.key, self.is_available, self.events = key, is_available, []

    @property
    def ids(self):
        return [event.id for event in self.events]

    def send(self, record):
        if not self.is_available:
            raise DeliveryError("Unavailable.")
        self.events.append(record.build_delivery())

    def start(self):
        pass

    def close(self):
        pass


@contextmanager
def run_receiver(responses=(), port=0, tls_context=None):
    """Serve a webhook, and yield its URL and a list of each request's headers and body.

    Each of `responses` is a status, a status with headers, or None to hang up. 200 follows them.
    """
    requests, responses = [], list(responses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            if response := responses.pop(0) if responses else 200:
                status, headers = response if isinstance(response, tuple) else (response, {})
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield (
                f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}/hook",
                requests,
            )
        finally:
            server.shutdown()


@contextmanager
def subscribe_to_broker(port):
    """Yield a list that receives the topic and payload of every MQTT message."""
    messages, subscribed, client = [], threading.Event(), Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: messages.append((message.topic, message.payload))
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect("127.0.0.1", port)
    client.subscribe("#", 1)
    client.loop_start()
    try:
        assert subscribed.wait(60)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()
