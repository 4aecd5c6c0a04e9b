"""The path of a new event: into the store, or into a buffer while the store is unavailable."""

import logging
import random
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count, takewhile
from typing import Protocol

from clpd.events.buffer import EventBuffer
from clpd.events.camera_claims import CameraClaims
from clpd.events.database import StorageError
from clpd.events.index import get_possible_plates
from clpd.events.records import EventRecord, get_current_time, round_up_position
from clpd.events.retention import RetentionWorker
from clpd.events.sink_positions import register_sinks
from clpd.events.store import EventStore

# The longest that a stalled database delays an event, once for each outage.
STORE_TIMEOUT_SECONDS = 2.0
MONITOR_INTERVAL_SECONDS = 0.5
_CLAIM_INTERVAL_PROBES = 10
_PROBE_TIMEOUT_SECONDS = 10.0
_START_TIMEOUT_SECONDS = 10.0

logger = logging.getLogger(__name__)


class Subscriber(Protocol):
    """What the journal notifies. `cameras` is None for all cameras, those of other replicas too."""

    cameras: Collection[str] | None

    def notify(self) -> None:
        """There may be new events. This must not block."""

    def note_dropped(self, record: EventRecord) -> None:
        """A buffered event was dropped without being stored. This must not block."""


class _RemovedError(Exception):
    """The event left the buffer while its commit waited."""


class EventJournal:
    """Commits each event before subscribers see it, unless the store fails or stalls.

    Then `problem` is set, and subscribers read events from the buffer. A monitor thread commits
    them when the store is back, and clears `problem` once the buffer is empty.

    Attributes:
        problem: Why events are not being stored, or None.
        dropped_count: Events that left the buffer without being stored.
        stored_bytes: The size of the stored events, as `max_storage_mb` counts it.
        last_position: The highest position known to be committed. None before the store opens.
        opening_position: `last_position` when the store opened.
        sink_positions: Each sink's stored position by camera, when the store opened.
        duplicate_cameras: The names of this replica's cameras that another one also uses.
    """

    def __init__(self, store: EventStore) -> None:
        self.store = store
        self.problem: str | None = None
        self.dropped_count = self.stored_bytes = 0
        self.last_position: int | None = None
        self.opening_position = 0
        self.sink_positions: dict[str, dict[str, int]] = {}
        self.duplicate_cameras = frozenset[str]()
        self.subscribers: set[Subscriber] = set()
        self._buffer, self._last_id = EventBuffer(), 0
        self._committing: EventRecord | None = None  # buffered, but hidden from subscribers
        self._is_readable = False
        self._lock, self._append_lock = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self.retention = RetentionWorker(store)

    def start(self, sink_keys: Collection[str] = (), cameras: Collection[str] = ()) -> None:
        """Open the store and register the sinks of `cameras`. A failure is retried indefinitely."""
        self.problem, attempted = "The database has not opened yet.", threading.Event()
        arguments = sink_keys, cameras, attempted
        threading.Thread(
            target=self._monitor, args=arguments, name="clpd-store", daemon=True
        ).start()
        attempted.wait(_START_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Make a last attempt to store the buffered events, and close the database."""
        self._closing.set()
        self.retention.stop()
        with suppress(StorageError):
            if self.last_position is not None:
                run_with_timeout(self._flush_buffer, STORE_TIMEOUT_SECONDS)
        if unstored_count := len(self._buffer):
            logger.error("events not stored", extra={"fields": {"count": unstored_count}})
        with suppress(StorageError):
            run_with_timeout(self.store.database.close, STORE_TIMEOUT_SECONDS)

    def append(self, record: EventRecord) -> None:
        """Give the event its id, commit or buffer it, and notify the subscribers."""
        with self._append_lock:
            with self._lock:
                # This id stands only if the commit fails. The random step keeps two replicas
                # whose clocks lag the database from choosing the same one.
                next_id = max(self._last_id, self.last_position or 0) + random.randint(1, 10_000)
                self._last_id = round_up_position(max(next_id, get_current_time(), record.end_time))
                record.event.id = str(self._last_id)
                self._drop(self._buffer.append(record))
                self._committing = None if self.problem else record
            if self._committing:
                try:
                    run_with_timeout(partial(self._commit, record), STORE_TIMEOUT_SECONDS)
                except StorageError as error:
                    self._report_failure(error, is_readable=False)
                with self._lock:
                    self._committing = None
        self.notify_subscribers()

    def get_buffered(self) -> list[EventRecord]:
        """Return the events that are published but not stored, oldest first."""
        with self._lock:
            return [record for record in self._buffer if record is not self._committing]

    def try_store[Result](self, operation: Callable[[], Result]) -> Result | None:
        """Run a short store operation for a subscriber. Return None if it fails or times out.

        After a failure, calls return at once until the monitor has reached the store again.
        """
        if not self._is_readable:
            return None
        try:
            return run_with_timeout(operation, STORE_TIMEOUT_SECONDS)
        except StorageError:
            self._is_readable = False
            return None

    def get_store(self) -> EventStore:
        """Return the store for a history request, or raise `StorageError` if it is unreachable."""
        if self.problem and not self._is_readable:
            raise StorageError(self.problem)
        return self.store

    def get_event(self, event_id: int) -> EventRecord | None:
        """Return a buffered or stored event, with its frame."""
        buffered = (record for record in self.get_buffered() if record.id == event_id)
        return next(buffered, None) or self.get_store().get_event(event_id)

    def delete_event(self, event_id: int) -> int:
        """Erase one event from the buffer and the files. Return the number erased."""
        return self._erase(
            lambda record: record.id == event_id, lambda store: store.delete_event(event_id)
        )

    def delete_plate(self, plate_key: str) -> int:
        """Erase a normalized plate's events from the buffer and the files. Return their number."""
        return self._erase(
            lambda record: plate_key in get_possible_plates(record.event),
            lambda store: store.delete_plate(plate_key),
        )

    def _erase(
        self, predicate: Callable[[EventRecord], bool], delete: Callable[[EventStore], int]
    ) -> int:
        with self._lock:
            buffered_count = len(self._buffer.remove(predicate))
        stored_count = delete(self.get_store())
        deadline = time.monotonic() + _PROBE_TIMEOUT_SECONDS
        while not self.store.database.purge_deleted_data():
            if time.monotonic() > deadline:
                raise StorageError(
                    "The events are deleted, but another database transaction keeps a copy in the "
                    "files. It will be removed when that transaction ends."
                )
            time.sleep(0.02)
        return buffered_count + stored_count

    def _commit(self, record: EventRecord) -> None:
        def choose_id(position: int) -> int:
            with self._lock:
                if record not in self._buffer:
                    raise _RemovedError
                if record is self._committing:  # no subscriber has seen the provisional id
                    record.event.id = str(position)
                    self._last_id = max(self._last_id, position)
                return record.id

        with suppress(_RemovedError):
            position = self.store.insert(record, choose_id)
            with self._lock:
                self._buffer.remove(lambda each: each is record)
                self.last_position = max(self.last_position or 0, position)

    def _flush_buffer(self) -> None:
        for record in self.get_buffered():
            self._commit(record)

    def _monitor(
        self, sink_keys: Collection[str], cameras: Collection[str], attempted: threading.Event
    ) -> None:
        claims = CameraClaims(cameras)
        for probe_index in takewhile(lambda _: not self._closing.is_set(), count()):
            with self._lock:
                self._drop(self._buffer.remove(self._is_expired))
            try:
                if self.last_position is None:  # a migration may take any time
                    run_with_timeout(partial(self._open_store, sink_keys, cameras), None)
                self._probe_store()
            except StorageError as error:
                self._report_failure(error, is_readable=False)
            else:
                if self.problem:
                    self._recover()
                if self.store.database.is_shared and probe_index % _CLAIM_INTERVAL_PROBES == 0:
                    self.try_store(partial(claims.renew, self.store.database))
                    self.duplicate_cameras = claims.duplicates
            attempted.set()
            self._closing.wait(MONITOR_INTERVAL_SECONDS)

    def _is_expired(self, record: EventRecord) -> bool:
        return record is not self._committing and record.end_time < self.store.get_expiry_time()

    def _open_store(self, sink_keys: Collection[str], cameras: Collection[str]) -> None:
        self.store.open()
        self.sink_positions = register_sinks(self.store.database, sink_keys, cameras)
        self.last_position = self.opening_position = self.store.get_state().last_position
        self.retention.start()

    def _probe_store(self) -> None:
        """Check that the store answers, and notice the commits of other replicas."""
        state = run_with_timeout(self.store.get_state, _PROBE_TIMEOUT_SECONDS)
        position, self.stored_bytes = state.last_position, state.stored_bytes
        with self._lock:
            has_advanced = position > (self.last_position or 0)
            self.last_position = max(self.last_position or 0, position)
            was_readable, self._is_readable = self._is_readable, True
        if has_advanced or not was_readable:
            self.notify_subscribers(all_cameras_only=was_readable)

    def _recover(self) -> None:
        try:
            run_with_timeout(self.store.check_writable, _PROBE_TIMEOUT_SECONDS)
            while self.problem and not self._closing.is_set():
                run_with_timeout(self._flush_buffer, None)
                with self._lock:
                    if not self._buffer:
                        self.problem = None
        except StorageError as error:
            self._report_failure(error, self._is_readable)
        else:
            logger.info("event store available")
            self.notify_subscribers()

    def _report_failure(self, error: StorageError, is_readable: bool) -> None:
        with self._lock:
            is_new, self.problem = self.problem != str(error), str(error)
            self._is_readable = is_readable
        if is_new:
            fields = {"problem": str(error), "cause": error.cause}
            logger.error("event store failed", extra={"fields": fields})

    def _drop(self, records: list[EventRecord]) -> None:
        self.dropped_count += len(records)
        for record in records:
            for subscriber in self.subscribers.copy():
                subscriber.note_dropped(record)

    def notify_subscribers(self, all_cameras_only: bool = False) -> None:
        """Wake the subscribers, or only those that read all cameras."""
        for subscriber in self.subscribers.copy():
            if subscriber.cameras is None or not all_cameras_only:
                subscriber.notify()


def run_with_timeout[Result](operation: Callable[[], Result], seconds: float | None) -> Result:
    """Run a store operation on a daemon thread, since a database driver can block indefinitely.

    Raises:
        StorageError: It raised any exception, or has not returned after `seconds`.
    """
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(operation())
        except StorageError as error:
            future.set_exception(error)
        except Exception as error:  # its message might quote an event
            future.set_exception(StorageError(f"The event store failed: {type(error).__name__}."))

    threading.Thread(target=run, name="clpd-store-call", daemon=True).start()
    try:
        return future.result(seconds)
    except TimeoutError:
        raise StorageError(f"The database did not respond within {seconds:g} s.") from None
