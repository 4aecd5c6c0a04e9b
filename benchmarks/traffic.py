"""Loopback HTTP clients with little overhead, since they share their cores with the service."""

import http.client
import itertools
import multiprocessing
import re
import selectors
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Event
from typing import NamedTuple

import numpy as np

_BOUNDARY = "----clpd-benchmark-4f9a1c7e2b8d"  # as long as real clients' boundaries
_MULTIPART_TYPE = f"multipart/form-data; boundary={_BOUNDARY}"


class TimedResponse(NamedTuple):
    status: int
    body: bytes
    seconds: float


def encode_multipart(part_name: str, images: list[bytes]) -> bytes:
    head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="{part_name}"; filename="p"'
    parts = (f"{head}\r\n\r\n".encode() + image + b"\r\n" for image in images)
    return b"".join(parts) + f"--{_BOUNDARY}--\r\n".encode()


def encode_request(path: str, form: bytes) -> bytes:
    """Return a complete POST request for a body from `encode_multipart`."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(form)}\r\n"
    return f"{head}Content-Type: {_MULTIPART_TYPE}\r\n\r\n".encode() + form


class Connection:
    def __init__(self, port: int) -> None:
        self._http = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def send(self, path: str, body: bytes | None = None) -> TimedResponse:
        """POST a multipart or JSON body, or GET if there is none."""
        started_at = time.perf_counter()
        headers = {} if body and body.startswith(b"{") else {"content-type": _MULTIPART_TYPE}
        self._http.request("POST" if body else "GET", path, body, headers)
        response = self._http.getresponse()
        return TimedResponse(response.status, response.read(), time.perf_counter() - started_at)

    def post(self, path: str, body: bytes) -> TimedResponse:
        """Like `send`, but raise unless the status is 200."""
        response = self.send(path, body)
        if response.status != 200:
            raise RuntimeError(f"{path} returned HTTP {response.status}: {response.body!r}")
        return response


def post_all(
    port: int,
    bodies: list[bytes],
    client_count: int,
    send_times: list[float] | None = None,
    path: str = "/detect",
) -> list[TimedResponse]:
    """Post every body. A broken connection gives status 0.

    With `send_times`, in seconds, latency counts from when each request was scheduled.
    """
    local, started_at = threading.local(), time.perf_counter()

    def post(index: int) -> TimedResponse:
        local.connection = getattr(local, "connection", None) or Connection(port)
        scheduled_at = started_at + send_times[index] if send_times else time.perf_counter()
        time.sleep(max(scheduled_at - time.perf_counter(), 0))
        try:
            response: TimedResponse = local.connection.send(path, bodies[index])
        except ConnectionError:
            response, local.connection = TimedResponse(0, b"", 0), None
        return response._replace(seconds=time.perf_counter() - scheduled_at)

    with ThreadPoolExecutor(client_count) as pool:
        return list(pool.map(post, range(len(bodies))))


def saturate(ports: list[int], requests: list[bytes], client_count: int, seconds: float) -> int:
    """Keep `client_count` requests in flight per port for `seconds`, and return how many ended.

    One thread drives raw sockets, at a fraction of the CPU time of `post_all`.
    """
    deadline, response_count = time.perf_counter() + seconds, 0
    next_request = itertools.cycle(requests).__next__
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for port in ports * client_count:
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ, (connection, bytearray()))
            connection.sendall(next_request())
        while selector.get_map():
            if not (events := selector.select(60)):
                raise TimeoutError("No response arrived within 60 s.")
            for key, _ in events:
                connection, received = key.data
                received += (chunk := connection.recv(2**16))
                if not chunk or (len(received) >= 12 and received[9:12] != b"200"):
                    raise RuntimeError(f"The request failed: {bytes(received[:300])!r}")
                head = re.search(rb"content-length: (\d+).*?\r\n\r\n", received, re.DOTALL)
                if head and len(received) == head.end() + int(head[1]):
                    response_count += 1
                    received.clear()
                    if time.perf_counter() < deadline:
                        connection.sendall(next_request())
                    else:
                        selector.unregister(connection)
    return response_count


def summarize(responses: list[TimedResponse]) -> str:
    latencies = np.percentile([1000 * each.seconds for each in responses], [50, 99, 100]).round(1)
    return f"{dict(Counter(each.status for each in responses))}, median, p99, max ms: {latencies}"


def _poll_health(port: int, stop: Event, results: Queue[list[TimedResponse]]) -> None:
    probes, connection = list[TimedResponse](), Connection(port)
    while not stop.wait(0.03) or not probes:
        probes += [connection.send(path)._replace(body=b"") for path in ("/health", "/metrics")]
    results.put(probes)


def run_with_probes(port: int, send_load: Callable[[], list[TimedResponse]]) -> None:
    """Print the results of `send_load`, and the latency of /health and /metrics meanwhile.

    The probes run in another process, or they would measure the clients' contention for the GIL.
    """
    context = multiprocessing.get_context("fork")
    stop, results = context.Event(), context.Queue()
    context.Process(target=_poll_health, args=(port, stop, results), daemon=True).start()
    started_at, responses = time.perf_counter(), send_load()
    rate = sum(each.status == 200 for each in responses) / (time.perf_counter() - started_at)
    stop.set()
    print(f"  {rate:.1f} served/s; {summarize(responses)}\n  probes {summarize(results.get())}")
