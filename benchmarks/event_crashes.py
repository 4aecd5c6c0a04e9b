"""Killing a process that stores and delivers events, and checking what its webhook received.

The process runs the service's journal, store and webhook code on synthetic events, with no model.
"""

import json
import multiprocessing
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count, pairwise
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.event_data import create_event, generate_plate
from clpd.cameras.config import WebhookConfig
from clpd.cameras.delivery import DeliveryWorker
from clpd.cameras.webhooks import create_webhook_sinks
from clpd.events.journal import EventJournal
from clpd.events.records import EventRecord
from clpd.events.settings import StorageSettings
from clpd.events.store import EventStore

_EVENT_INTERVAL_SECONDS = 0.01
_MAX_LIFETIME_SECONDS = 0.25


@dataclass(frozen=True)
class CrashReport:
    """The outcome of `run_crashes`.

    Attributes:
        stored_count: Events in the store at the end.
        lost_count: Events that were committed, but are not both stored and delivered.
        uncommitted_count: Events that were delivered, but are not stored.
        repeat_count: Deliveries beyond each event's first.
        max_repeats_per_kill: The most repeats in one life of the process.
        is_in_order: Whether the ids never decreased. A repeat is then the event that was in flight.
    """

    stored_count: int
    lost_count: int
    uncommitted_count: int
    repeat_count: int
    max_repeats_per_kill: int
    is_in_order: bool


def _run_publisher(settings: StorageSettings, url: str, pipe: Connection, is_last: bool) -> None:
    """Send each id to `pipe` once it is committed. The last process only delivers the backlog."""
    journal, generator = EventJournal(EventStore(settings)), random.Random()
    [sink] = create_webhook_sinks([WebhookConfig.model_validate({"url": url})])
    worker = DeliveryWorker(sink, journal, ["gate"])
    journal.start([sink.key], ["gate"])
    worker.start()
    if is_last:
        worker.stop(time.monotonic() + 600)
        worker.join()
        return
    for index in count():
        event = create_event(
            generate_plate(generator), generator.randbytes(5000), role=("entry", "exit")[index % 2]
        )
        journal.append(record := EventRecord(event))
        assert not journal.problem
        pipe.send(record.id)
        time.sleep(_EVENT_INTERVAL_SECONDS)


def run_crashes(settings: StorageSettings, kill_count: int) -> CrashReport:
    """Send SIGKILL `kill_count` times, each at a random moment after the process's first event."""
    deliveries: list[tuple[int, int]] = []  # the process's number, and the event's id

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            length = int(self.headers["content-length"])
            if len(body := self.rfile.read(length)) == length:
                deliveries.append((int(self.path.partition("?")[2]), int(json.loads(body)["id"])))
                self.send_response(204)
                self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    context, generator = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload([__name__, "alembic.command", "alembic.config"])
    committed_ids = set()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for number in range(kill_count + 1):
            receiver, sender = context.Pipe(duplex=False)
            url, is_last = f"http://127.0.0.1:{server.server_port}/?{number}", number == kill_count
            process = context.Process(target=_run_publisher, args=(settings, url, sender, is_last))
            process.start()
            sender.close()
            if not is_last:
                committed_ids.add(receiver.recv())
                time.sleep(generator.uniform(0, _MAX_LIFETIME_SECONDS))
                process.kill()
            process.join()
            assert process.exitcode == (0 if is_last else -9)
            with receiver, suppress(EOFError):
                while True:
                    committed_ids.add(receiver.recv())
        server.shutdown()

    (store := EventStore(settings)).open()
    stored_ids = {record.id for record in store.read_after(0, None, 10**9)[0]}
    store.database.close()
    ids = [event_id for _, event_id in deliveries]
    repeats = [
        number for (_, previous), (number, current) in pairwise(deliveries) if previous == current
    ]
    return CrashReport(
        stored_count=len(stored_ids),
        lost_count=len((committed_ids | stored_ids) - (stored_ids & set(ids))),
        uncommitted_count=len(set(ids) - stored_ids),
        repeat_count=len(ids) - len(set(ids)),
        max_repeats_per_kill=max(Counter(repeats).values(), default=0),
        is_in_order=ids == sorted(ids),
    )
