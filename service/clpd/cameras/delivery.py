"""Delivering the journal's events to one sink, in order and at least once."""

import logging
import math
import socket
import ssl
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Protocol

import httpx

from clpd.common.backoff import compute_retry_delay
from clpd.events.journal import EventJournal
from clpd.events.reader import EventReader
from clpd.events.records import EventRecord
from clpd.events.sink_positions import save_position, take_expired_count

INITIAL_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 5.0
_COUNT_INTERVAL_SECONDS = 2.0

logger = logging.getLogger(__name__)


class DeliveryError(Exception):
    """A failed attempt. The message is logged, so it never quotes a library's, or a password.

    Attributes:
        max_attempts: The event is abandoned after this many failures that have a limit.
        retry_after: Minimum seconds before the sink's next attempt.
    """

    def __init__(
        self, message: str, max_attempts: float = math.inf, retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.max_attempts, self.retry_after = max_attempts, retry_after


class Sink(Protocol):
    """A destination of events.

    Attributes:
        name: Its name in metrics and logs.
        key: Its identity in the store, which survives changes to the rest of the configuration.
        max_age: Seconds after its `end` at which an event is no longer sent. None: no limit.
        needs_frames: Whether `send` uses the record's frame.
    """

    name: str
    key: str
    max_age: float | None
    needs_frames: bool

    def start(self) -> None: ...

    def send(self, record: EventRecord) -> None:
        """Return once the destination has confirmed the event, or raise `DeliveryError`."""

    def close(self) -> None: ...


def create_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that trusts `ca_file`, or else the system's and certifi's authorities."""
    if ca_file:
        return ssl.create_default_context(cafile=ca_file)
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    return context


def describe_connection_error(error: BaseException | None) -> str:
    """Return the cause of a failed connection, from the exception or those that led to it."""
    while error and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); see ca_file"
    if isinstance(error, socket.gaierror):
        return "its host name does not resolve"
    if isinstance(error, TimeoutError):
        return "timed out"
    return error.strerror if isinstance(error, OSError) and error.strerror else "unknown cause"


class _SinkReader(EventReader):
    """Starts at the sink's stored positions, which differ after a camera moved between replicas."""

    def __init__(
        self,
        journal: EventJournal,
        notify: Callable[[], object],
        sink: Sink,
        cameras: Collection[str],
    ) -> None:
        self._sink_key = sink.key
        super().__init__(journal, notify, None, cameras, sink.needs_frames)

    def _get_initial_position(self) -> int:
        return min(self._journal.sink_positions[self._sink_key].values())

    def _is_consumed(self, record: EventRecord) -> bool:
        return super()._is_consumed(record) or (
            record.position is not None
            and record.position <= self._journal.sink_positions[self._sink_key][record.event.camera]
        )


class DeliveryWorker:
    """A thread for one sink, so that an unavailable sink delays no other.

    Attributes:
        delivered_count, failed_count: Events confirmed, and attempts that failed.
        waiting_count: Events not yet delivered, updated every 2 s.
        problem: The cause of the last attempt's failure, or None after a success.
    """

    def __init__(self, sink: Sink, journal: EventJournal, cameras: Collection[str]) -> None:
        self.sink, self._journal, self._cameras = sink, journal, cameras
        self.delivered_count = self.failed_count = self.waiting_count = 0
        self.problem: str | None = None
        self._abandoned_count = self._retry_count = self._limited_failure_count = 0
        self._current_id: int | None = None
        self._saved_position: int | None = None
        self._next_attempt_time = self._next_count_time = 0.0
        self._stop_deadline = math.inf
        self._wakeup = threading.Event()
        self._reader = _SinkReader(journal, self._wakeup.set, sink, cameras)
        self._thread = threading.Thread(target=self._run, name="clpd-delivery", daemon=True)

    @property
    def lost_count(self) -> int:
        """Events that were abandoned, expired undelivered, or overflowed the outage buffer."""
        return self._abandoned_count + self._reader.dropped_count

    def start(self) -> None:
        self.sink.start()
        self._thread.start()

    def stop(self, deadline: float) -> None:
        """Deliver until nothing waits, or the `time.monotonic()` deadline.

        Retries end at once if the waiting events are durable, since the next start resumes them.
        """
        self._stop_deadline = deadline
        self._wakeup.set()

    def join(self) -> None:
        """Wait for the end that `stop` requested, and close the sink."""
        self._thread.join(max(self._stop_deadline - time.monotonic(), 0.1))
        is_durable = self._journal.store.database.is_durable
        self._count_lost(
            len(self._reader.get_buffered()) if is_durable else self.waiting_count, "stopped"
        )
        self._reader.close()
        self.sink.close()

    def _run(self) -> None:
        while time.monotonic() < self._stop_deadline:
            self._wakeup.clear()
            is_stopping = self._stop_deadline < math.inf
            # Read again for each attempt, so that an erased or expired event is not sent.
            records = self._reader.read(1)
            delay = self._next_attempt_time - time.monotonic()
            if records and delay <= 0:
                self.waiting_count = max(self.waiting_count, 1)
                self._attempt_delivery(records[0])
            self._save_position()
            if not records or time.monotonic() >= self._next_count_time:
                self._update_counts()
            if not records:
                if is_stopping:
                    return
                self._wakeup.wait()
            elif delay > 0:
                if is_stopping and self._is_backlog_durable():
                    return
                self._wakeup.wait(min(delay, _COUNT_INTERVAL_SECONDS))

    def _attempt_delivery(self, record: EventRecord) -> None:
        if record.id != self._current_id:
            self._current_id, self._retry_count, self._limited_failure_count = record.id, 0, 0
        if self.sink.max_age and abs(record.age.total_seconds()) > self.sink.max_age:
            self._count_lost(1, "max_age exceeded")
            self._reader.consume(record)
            return
        try:
            self.sink.send(record)
        except DeliveryError as error:
            self._handle_failure(record, error)
        except Exception as error:
            self._handle_failure(record, DeliveryError(type(error).__name__))
        else:
            self._reader.consume(record)
            self.problem = None
            self.delivered_count += 1

    def _handle_failure(self, record: EventRecord, error: DeliveryError) -> None:
        if str(error) != self.problem:
            fields = {"receiver": self.sink.name, "problem": str(error)}
            logger.warning("delivery failed", extra={"fields": fields})
        self.problem = str(error)
        self.failed_count += 1
        self._limited_failure_count += error.max_attempts < math.inf
        delay = 0.0
        if self._limited_failure_count >= error.max_attempts:
            self._count_lost(1, self.problem)
            self._reader.consume(record)
        else:
            delay = compute_retry_delay(self._retry_count, INITIAL_RETRY_SECONDS, MAX_RETRY_SECONDS)
            self._retry_count += 1
        self._next_attempt_time = time.monotonic() + max(delay, error.retry_after)

    def _save_position(self) -> None:
        """Persist the position before the next attempt, so a crash repeats at most one event."""
        position = self._reader.position
        if position is None or position == self._saved_position or self._journal.problem:
            return

        def save() -> int:
            save_position(self._journal.store.database, self.sink.key, self._cameras, position)
            return position

        self._saved_position = self._journal.try_store(save)

    def _update_counts(self) -> None:
        self._next_count_time = time.monotonic() + _COUNT_INTERVAL_SECONDS
        journal, stored_count = self._journal, None
        if (position := self._reader.position) is not None:
            stored_count = journal.try_store(
                partial(journal.store.count_after, position, self._cameras)
            )
        self.waiting_count = (stored_count or 0) + len(self._reader.get_buffered())
        if not journal.problem:
            take_count = partial(
                take_expired_count, journal.store.database, self.sink.key, self._cameras
            )
            self._count_lost(journal.try_store(take_count) or 0, "expired")

    def _is_backlog_durable(self) -> bool:
        return self._journal.store.database.is_durable and not self._reader.get_buffered()

    def _count_lost(self, count: int, cause: str) -> None:
        if count:
            self._abandoned_count += count
            fields = {"receiver": self.sink.name, "count": count, "cause": cause}
            logger.error("events lost", extra={"fields": fields})
