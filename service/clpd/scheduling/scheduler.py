"""Assigning jobs to workers. A worker refills its batch between passes, never on a timer."""

import atexit
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any
from weakref import WeakSet

from clpd.errors import BusyError
from clpd.models.model import Model
from clpd.scheduling.batching import Job, run_inference
from clpd.scheduling.cores import count_usable_cores
from clpd.scheduling.memory import MemoryBudget, MemoryPool
from clpd.scheduling.pools import WorkerPool, all_workers
from clpd.scheduling.tasks import MemoryRequest, Task

# On CUDA, enough for both workers to fill a batch with 1080p frames.
DEFAULT_MEMORY = {"cpu": 2**30, "cuda": 2**32}
_MAX_BATCH_JOBS = {"cpu": 8, "cuda": 64}
# On a CPU a batch takes the sum of its images' times, so it is limited to a few small ones.
_MAX_BATCH_MEMORY = {"cpu": 2**26, "cuda": 2**40}
# A job that waits for memory still has a deadline, which is checked at this interval.
_POLL_SECONDS = 0.1
_EXIT_TIMEOUT_SECONDS = 5
_open_schedulers: WeakSet[Scheduler] = WeakSet()


@atexit.register
def _close_schedulers() -> None:
    """A thread that is still inside torch when Python ends aborts the process."""
    for scheduler in list(_open_schedulers):
        if scheduler.process_id == os.getpid():  # a fork has none of its workers
            scheduler.close(wait=False)
    for worker in list(all_workers):
        worker.join(_EXIT_TIMEOUT_SECONDS)


class Scheduler:
    """Runs tasks on three worker pools: interactive jobs, large jobs, and camera frames.

    Args:
        model: Serves the tasks' inference requests.
        threads: For each pool. Default: the usable cores.
        memory: The budget for `MemoryRequest`s, in bytes. Default: by device.
        queue_timeout: Seconds that a job may wait for a worker or for memory.
        work_timeout: Seconds that a job may run.
        max_large_jobs: How many large jobs may wait, so that they cannot fill a service's queue.
        on_batch: Called with the number of new jobs whenever a worker takes some.
    """

    def __init__(
        self,
        model: Model,
        threads: int | None = None,
        memory: int | None = None,
        queue_timeout: float = math.inf,
        work_timeout: float = math.inf,
        max_large_jobs: float = math.inf,
        on_batch: Callable[[int], None] = lambda size: None,
    ) -> None:
        self._model, self._on_batch = model, on_batch
        self._memory = MemoryBudget(memory or DEFAULT_MEMORY[model.device])
        self._queue_timeout, self._work_timeout = queue_timeout, work_timeout
        self._max_large_jobs = max_large_jobs
        threads = threads or count_usable_cores()
        self._interactive = WorkerPool(
            "interactive", model.device, threads, self._memory.create_reserve()
        )
        self._large = WorkerPool("large", model.device, threads, self._memory.create_reserve())
        # A camera's frame is decoded already, and it has only one here at a time.
        self._frames = WorkerPool("frames", model.device, threads, MemoryPool(0))
        self._pools = self._interactive, self._large, self._frames
        self._granted_bytes: dict[Job[Any], int] = {}
        self._changed = threading.Condition()
        self._closing, self.process_id = False, os.getpid()
        _open_schedulers.add(self)

    @property
    def queue_depth(self) -> int:
        """The number of waiting jobs, without camera frames."""
        return len(self._interactive.queue) + len(self._large.queue)

    @property
    def capacity(self) -> int:
        """The number of submitted images that keeps every worker busy."""
        return self._interactive.worker_count * (_MAX_BATCH_JOBS[self._model.device] + 2)

    @property
    def is_alive(self) -> bool:
        """Whether no worker thread has died."""
        return all(pool.is_alive for pool in self._pools)

    def submit[Result](self, task: Task[Result]) -> Future[Result]:
        """Queue `task`. Cancelling the future drops the task, also while it runs."""
        return self._enqueue(Job(task), self._interactive)

    def submit_frame[Result](self, task: Task[Result]) -> Future[Result]:
        """Queue `task` in the frame pool, so that cameras and requests cannot starve each other."""
        return self._enqueue(Job(task), self._frames)

    def close(self, wait: bool = True) -> None:
        """Finish the queued jobs and stop. With `wait`, block until then."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        if wait:
            for pool in self._pools:
                pool.join()

    def _enqueue[Result](self, job: Job[Result], pool: WorkerPool) -> Future[Result]:
        with self._changed:
            job.deadline = time.monotonic() + self._queue_timeout
            pool.queue[job] = None
            pool.start(self._run_worker)
            job.future.add_done_callback(partial(self._drop_if_queued, pool))
            self._changed.notify_all()
        return job.future

    def _drop_if_queued(self, pool: WorkerPool, future: Future[Any]) -> None:
        """A cancelled job leaves the queue, and frees its image's bytes, at once."""
        if future.cancelled():
            with self._changed:
                for job in [job for job in pool.queue if job.future is future]:
                    del pool.queue[job]
                    self._release(job)

    def _release(self, job: Job[Any]) -> None:
        self._memory.release(job)
        self._granted_bytes.pop(job, None)
        if self.queue_depth or self._closing:
            self._changed.notify_all()

    def _run_worker(self, pool: WorkerPool) -> None:
        batch: list[Job[Any]] = []
        try:
            while self._refill_batch(pool, batch):
                self._run_step(pool, batch)
        finally:
            for job in batch:
                job.fail(RuntimeError("The worker died."))

    def _run_step(self, pool: WorkerPool, batch: list[Job[Any]]) -> None:
        advancing = list(batch)
        while advancing:
            pool.advance(advancing)
            if advancing := [job for job in advancing if isinstance(job.request, MemoryRequest)]:
                with self._changed:
                    advancing = [
                        job for job in advancing if self._grant_or_requeue(job, pool, batch)
                    ]
        run_inference(self._model, batch)

    def _grant_or_requeue(self, job: Job[Any], pool: WorkerPool, batch: list[Job[Any]]) -> bool:
        """A job holds no memory while it waits, so no two can wait for each other."""
        assert isinstance(job.request, MemoryRequest)
        self._release(job)
        is_large = job.request.is_large or job.request.size > pool.reserve.size
        target = self._large if is_large else pool
        if target is pool and self._grant(job, pool):
            return True
        if target is not pool and len(target.queue) >= self._max_large_jobs:
            job.fail(BusyError("queue", "Too many large images are waiting."))
        else:
            batch.remove(job)
            self._enqueue(job, target)
        return False

    def _grant(self, job: Job[Any], pool: WorkerPool) -> bool:
        size = job.request.size if isinstance(job.request, MemoryRequest) else 0
        if is_granted := self._memory.acquire(job, size, pool.reserve):
            self._granted_bytes[job] = size
        return is_granted

    def _refill_batch(self, pool: WorkerPool, batch: list[Job[Any]]) -> bool:
        """Replace ended jobs with waiting ones. Return False when no more will come."""
        # Most steps change nothing. A job that is queued during this check is taken a step later.
        if batch and not pool.queue and not any(job.has_ended for job in batch):
            return True
        with self._changed:
            self._drop_ended(batch)
            if batch and pool.idle_workers:
                return True
            self._take_jobs(pool, batch)
            while not batch:
                if self._closing and not pool.queue and not (pool is self._large and self._is_busy):
                    return False
                pool.idle_workers += 1
                self._changed.wait(_POLL_SECONDS if pool.queue else None)
                pool.idle_workers -= 1
                self._take_jobs(pool, batch)
        return True

    def _drop_ended(self, batch: list[Job[Any]]) -> None:
        for job in [job for job in batch if job.has_ended]:
            batch.remove(job)
            self._release(job)

    @property
    def _is_busy(self) -> bool:
        """Whether an interactive job may still move to the pool for large jobs."""
        return bool(self._granted_bytes or self._interactive.queue)

    def _take_jobs(self, pool: WorkerPool, batch: list[Job[Any]]) -> None:
        """Take this worker's part of the queue, skipping jobs that must wait for memory."""
        if not pool.queue:
            return
        device, before = self._model.device, len(batch)
        # A large job's steps are long, so two in one batch would delay each other.
        max_size = 1 if pool is self._large else _MAX_BATCH_JOBS[device]
        max_size = min(max_size, before + math.ceil(len(pool.queue) / (pool.idle_workers + 1)))
        is_full = sum(self._granted_bytes[job] for job in batch) > _MAX_BATCH_MEMORY[device]
        now, new_count = time.monotonic(), 0
        for job in list(pool.queue):
            if now > job.deadline:
                del pool.queue[job]
                self._release(job)
                message = f"Queue wait exceeded queue_timeout ({self._queue_timeout:g} s)."
                job.fail(BusyError("deadline", message))
            elif is_full or len(batch) >= max_size:
                break
            elif self._grant(job, pool):
                del pool.queue[job]
                job.deadline = now + self._work_timeout
                batch.append(job)
                new_count += job.request is None
        if new_count and pool is not self._frames:
            self._on_batch(new_count)
