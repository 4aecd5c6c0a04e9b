"""The background deletion of expired events."""

import logging
import threading

from clpd.events.database import StorageError
from clpd.events.store import DELETION_PAUSE_SECONDS, EventStore, StoreState

SWEEP_INTERVAL_SECONDS = 2.0
_BATCHES_PER_SWEEP = 16  # bounds the WAL, and the time for which it holds deleted data

logger = logging.getLogger(__name__)


class RetentionWorker:
    """Deletes in small transactions, so that a new event waits for at most one of them.

    Attributes:
        problem: Why the last sweep failed, or None.
    """

    def __init__(self, store: EventStore) -> None:
        self._store, self._stopping = store, threading.Event()
        self.problem: str | None = None
        self._purged_state: StoreState | None = None
        self._thread = threading.Thread(target=self._run, name="clpd-retention", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(SWEEP_INTERVAL_SECONDS)

    def sweep(self) -> bool:
        """Do a bounded amount of deletion. Return whether nothing is left to do."""
        database, is_done = self._store.database, False
        for _ in range(_BATCHES_PER_SWEEP):
            is_done = not self._store.expire_batch()
            if is_done or self._stopping.wait(DELETION_PAUSE_SECONDS):
                break
        # An idle service writes nothing to its disk. In a shared database these calls only read,
        # unless they find work that another session had blocked.
        if (state := self._store.get_state()) != self._purged_state or database.is_shared:
            is_done &= database.release_free_space()
            if database.purge_deleted_data() and is_done:
                self._purged_state = state
        return is_done

    def _run(self) -> None:
        is_done = False
        while not self._stopping.wait(
            SWEEP_INTERVAL_SECONDS if is_done else DELETION_PAUSE_SECONDS
        ):
            try:
                is_done, self.problem = self.sweep(), None
            except Exception as error:
                cause = str(error) if isinstance(error, StorageError) else type(error).__name__
                problem = f"Expired events cannot be deleted. {cause}"
                if problem != self.problem:
                    logger.error("event expiry failed", extra={"fields": {"problem": problem}})
                is_done, self.problem = True, problem
