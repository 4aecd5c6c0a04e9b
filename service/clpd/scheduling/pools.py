"""A job queue with its own worker threads and memory reserve."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakSet

from clpd.scheduling.batching import Job
from clpd.scheduling.memory import MemoryPool

# On CUDA, one batch is decoded while the other is on the GPU.
_CUDA_WORKERS = 2
# A worker outlives its scheduler, and may be the one that frees the model.
all_workers: WeakSet[threading.Thread] = WeakSet()


class WorkerPool:
    """One class of jobs. The scheduler's lock guards `queue` and `idle_workers`."""

    def __init__(self, name: str, device: str, threads: int, reserve: MemoryPool) -> None:
        self.name, self.reserve = name, reserve
        self.queue: dict[Job[Any], None] = {}  # in order of arrival
        self.worker_count = _CUDA_WORKERS if device == "cuda" else threads
        self.idle_workers = 0
        self._executor = ThreadPoolExecutor(threads, f"clpd-{name}") if device == "cuda" else None
        self._workers: list[threading.Thread] = []

    @property
    def is_alive(self) -> bool:
        return all(worker.is_alive() for worker in self._workers)

    def start(self, work: Callable[[WorkerPool], None]) -> None:
        """Start the threads, each running `work`, unless they have been started."""
        while len(self._workers) < self.worker_count:
            worker = threading.Thread(None, work, f"clpd-{self.name}", (self,), daemon=True)
            worker.start()
            self._workers.append(worker)
            all_workers.add(worker)

    def advance(self, jobs: list[Job[Any]]) -> None:
        """Advance each job. On CUDA this work between passes is spread over the cores."""
        list((self._executor.map if self._executor else map)(Job.advance, jobs))

    def join(self) -> None:
        """Wait for the threads to end."""
        for worker in self._workers:
            worker.join()
        if self._executor:
            self._executor.shutdown()
