"""One queue and one memory budget in front of several worker processes."""

import asyncio
import itertools
import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from clpd.common.backoff import compute_retry_delay
from clpd.errors import BusyError
from clpd.models.model import Model
from clpd.scheduling.memory import MemoryBudget
from clpd.workers import messages
from clpd.workers.process import WorkerError, WorkerProcess
from clpd.workers.remote_cameras import CameraRouter

# An image's size is unknown until a worker reads its header. This grant covers a 1080p JPEG, and
# a job that needs more returns to the queue with its exact request, before it decodes anything.
_INITIAL_GRANT_BYTES = 40 * 2**20
_TIMEOUT_CHECK_INTERVAL = 0.1
_CANCEL_TIMEOUT = 60  # a worker that has not ended a cancelled job by then is hung
_INITIAL_RESTART_DELAY, _MAX_RESTART_DELAY = 0.5, 30

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Job:
    message: messages.Run
    future: asyncio.Future[Any]
    on_progress: Callable[[int], None] | None
    argument_bytes: int  # of which the worker holds a copy
    worker: WorkerProcess | None = None
    deadline: float = math.inf  # for the worker's next message that ends the job


class Dispatcher:
    """Gives each job to the least busy worker process, and replaces workers that die.

    All methods must be called on one event loop. Large jobs have their own queue and run on
    their own threads in the workers, so that they never delay interactive jobs.

    Args:
        model: The model that every worker loads again, from its directory.
        worker_count: Number of processes.
        thread_count: Inference threads of all workers together, at least `worker_count`.
        memory_bytes: Budget for the jobs of all workers together.
        queue_timeout: Seconds that a job may wait before it starts.
        work_timeout: Seconds that a job may run.
        max_large_jobs: Number of large jobs that may wait.
        on_batch: Called with the size of each batch that a worker takes.

    Attributes:
        cameras: Runs cameras in the workers.
        capacity: Number of jobs that keeps every worker busy.
        restart_count: Number of dead workers that have been replaced.
    """

    def __init__(
        self,
        model: Model,
        worker_count: int,
        thread_count: int,
        memory_bytes: int,
        queue_timeout: float = math.inf,
        work_timeout: float = math.inf,
        max_large_jobs: float = math.inf,
        on_batch: Callable[[int], None] = lambda size: None,
    ) -> None:
        directory = model.directories["finder"].resolve()
        self._configs = [
            messages.WorkerConfig(
                *(directory, model.manifest, model.device, model.runtime),
                thread_count=len(range(index, thread_count, worker_count)),
                work_timeout=work_timeout,
            )
            for index in range(worker_count)
        ]
        self._thread_count, self._on_batch = thread_count, on_batch
        self._queue_timeout, self._work_timeout = queue_timeout, work_timeout
        self._max_large_jobs = max_large_jobs
        self._memory = MemoryBudget(memory_bytes)
        # Both are keyed by `is_large`.
        self._reserves = {is_large: self._memory.create_reserve() for is_large in (False, True)}
        self._queues = {is_large: OrderedDict[_Job, None]() for is_large in (False, True)}
        self._dispatched: dict[int, _Job] = {}
        self._dispatched_large_count = 0
        self._job_ids = itertools.count()
        self._workers: list[WorkerProcess] = []
        self._failing_slots: set[int] = set()
        self._background_tasks: list[asyncio.Task[NoReturn]] = []
        self.cameras = CameraRouter(worker_count)
        self.capacity = self.restart_count = 0

    @property
    def queue_depth(self) -> int:
        """Number of jobs that wait for a thread, here or in a worker."""
        interactive_count = len(self._dispatched) - self._dispatched_large_count
        waiting_in_workers = max(interactive_count - self._thread_count, 0)
        return waiting_in_workers + sum(map(len, self._queues.values()))

    @property
    def worker_pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def get_fault(self) -> str | None:
        """Return why a dead worker cannot be replaced, or None."""
        return "A worker process cannot be restarted." if self._failing_slots else None

    async def start(self) -> None:
        """Start the workers unless they are running, and wait until all are ready."""
        if self._background_tasks:
            return

        async def add_worker(config: messages.WorkerConfig) -> WorkerProcess:
            self._workers.append(worker := await WorkerProcess.start(config, self._on_batch))
            return worker

        try:
            async with asyncio.TaskGroup() as group:
                starts = [group.create_task(add_worker(config)) for config in self._configs]
        except ExceptionGroup as errors:
            await self.close()
            raise errors.exceptions[0] from None
        self.capacity = sum(worker.capacity for worker in self._workers)
        for slot, start in enumerate(starts):
            self.cameras.add_worker(slot, start.result())
        loops = [self._supervise(slot, start.result()) for slot, start in enumerate(starts)]
        self._background_tasks = list(map(asyncio.create_task, [*loops, self._enforce_timeouts()]))

    async def close(self) -> None:
        """Cancel all jobs and stop the workers."""
        for task in self._background_tasks:
            task.cancel()
        await asyncio.gather(*self._background_tasks, return_exceptions=True)
        workers, self._workers = self._workers, []
        for job in itertools.chain(self._dispatched.values(), *self._queues.values()):
            job.future.cancel()
        await asyncio.gather(*(worker.stop() for worker in workers))

    async def run[Result](
        self,
        function: messages.TaskFunction[Result],
        *arguments: Any,
        on_progress: Callable[[int], None] | None = None,
    ) -> Result:
        """Run the task `function(manifest, *arguments)` in a worker, and return its result.

        The arguments, the result and any exception are pickled. Cancelling the call stops the
        task at its next step. A task whose `MemoryRequest` exceeds its grant starts again, so it
        must have no side effect before its last such request.

        Args:
            function: A module-level generator function.
            arguments: Its arguments after the manifest.
            on_progress: If given, `function` also gets the keyword `report_progress`, whose calls
                arrive here. An exception from `on_progress` fails the job.

        Raises:
            BusyError: The job timed out, or too many large jobs are waiting.
            WorkerError: The worker died.
        """
        message = messages.Run(
            next(self._job_ids),
            function,
            arguments,
            granted_bytes=int(min(_INITIAL_GRANT_BYTES, self._reserves[False].size / 2)),
            is_large=False,
            start_deadline=time.monotonic() + self._queue_timeout,
            reports_progress=on_progress is not None,
        )
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        argument_bytes = sum(len(each) for each in arguments if isinstance(each, bytes))
        job = _Job(message, future, on_progress, argument_bytes)
        self._enqueue(job)
        self._dispatch_jobs()
        try:
            return await future
        finally:
            self._withdraw(job)
            del job, future  # an exception's traceback refers to this frame, and they to it

    def _enqueue(self, job: _Job) -> None:
        if job.message.granted_bytes + job.argument_bytes > self._reserves[False].size:
            job.message = job.message._replace(is_large=True)
        queue = self._queues[job.message.is_large]
        if job.message.is_large and len(queue) >= self._max_large_jobs:
            _fail_job(job, BusyError("queue", "Too many large images are waiting."))
        else:
            queue[job] = None

    def _withdraw(self, job: _Job) -> None:
        """Stop a job whose result is no longer awaited. Does nothing to one that has ended."""
        if job.worker:
            # It keeps its grant until the worker confirms that it has ended.
            job.deadline = time.monotonic() + _CANCEL_TIMEOUT
            job.worker.send(messages.Cancel(job.message.job_id))
        elif job in (queue := self._queues[job.message.is_large]):
            del queue[job]
            self._memory.release(job)
            self._dispatch_jobs()

    def _dispatch_jobs(self) -> None:
        """Send jobs from the head of each queue while a worker and memory are available."""
        for is_large, queue in self._queues.items():
            while queue and (worker := self._select_worker(is_large)):
                job = next(iter(queue))
                size = job.message.granted_bytes + job.argument_bytes
                if not self._memory.acquire(job, size, self._reserves[is_large]):
                    break
                del queue[job]
                self._assign(job, worker)

    def _select_worker(self, is_large: bool) -> WorkerProcess | None:
        def has_capacity(worker: WorkerProcess) -> bool:
            if is_large:
                return worker.large_job_count < worker.thread_count
            return worker.job_count - worker.large_job_count < worker.capacity

        available = filter(has_capacity, self._workers)
        return min(available, key=lambda each: each.job_count / each.thread_count, default=None)

    def _assign(self, job: _Job, worker: WorkerProcess) -> None:
        job.worker, self._dispatched[job.message.job_id] = worker, job
        # The worker enforces both timeouts. This deadline is for a worker that is hung.
        job.deadline = job.message.start_deadline + self._work_timeout
        self._count_job(job, worker, 1)
        try:
            worker.send(job.message)
        except Exception as error:  # the function or an argument cannot be pickled
            self._release(job)
            _fail_job(job, error)

    def _release(self, job: _Job) -> None:
        assert job.worker
        self._count_job(job, job.worker, -1)
        self._memory.release(job)
        del self._dispatched[job.message.job_id]
        job.worker = None

    def _count_job(self, job: _Job, worker: WorkerProcess, change: int) -> None:
        worker.job_count += change
        if job.message.is_large:
            worker.large_job_count += change
            self._dispatched_large_count += change

    def _handle_message(self, message: messages.JobMessage) -> None:
        job = self._dispatched[message.job_id]
        if not isinstance(message, messages.Progress):
            self._release(job)
        if not job.future.done():
            match message:
                case messages.Finished(result=result):
                    job.future.set_result(result)
                case messages.Failed(error=error):
                    job.future.set_exception(error)
                case messages.GrantExceeded(request=request):
                    job.message = job.message._replace(
                        granted_bytes=request.size,
                        is_large=request.is_large or job.message.is_large,
                    )
                    self._enqueue(job)
                    if not job.message.is_large:  # it is older than all others in that queue
                        self._queues[False].move_to_end(job, last=False)
                case messages.Progress(amount=amount) if job.on_progress:
                    try:
                        job.on_progress(amount)
                    except Exception as error:
                        job.future.set_exception(error.with_traceback(None))
        self._dispatch_jobs()

    async def _supervise(self, slot: int, worker: WorkerProcess) -> NoReturn:
        """Read the messages of the worker in `slot`, and replace it whenever it dies."""
        while True:
            try:
                while (message := await worker.receive()) is not None:
                    if isinstance(message, messages.JobMessage):
                        self._handle_message(message)
                    elif isinstance(message, messages.CameraMessage):
                        self.cameras.handle_message(slot, message)
                    del message  # so that a large result is not held until the next one
            except Exception:
                logger.exception("a worker's message cannot be read")
            self._workers.remove(worker)
            self.cameras.remove_worker(slot)
            exit_code = await worker.stop()
            logger.error("worker died", extra={"fields": {"pid": worker.pid, "code": exit_code}})
            for job in [job for job in self._dispatched.values() if job.worker is worker]:
                self._release(job)
                _fail_job(job, WorkerError(f"The worker process exited with code {exit_code}."))
            self._dispatch_jobs()
            self._workers.append(worker := await self._restart_worker(slot))
            self.cameras.add_worker(slot, worker)
            self.restart_count += 1
            self._dispatch_jobs()

    async def _restart_worker(self, slot: int) -> WorkerProcess:
        retry_count = 0
        while True:
            try:
                worker = await WorkerProcess.start(self._configs[slot], self._on_batch)
            except Exception:
                logger.exception("a worker cannot be restarted")
                self._failing_slots.add(slot)
            else:
                self._failing_slots.discard(slot)
                return worker
            await asyncio.sleep(
                compute_retry_delay(retry_count, _INITIAL_RESTART_DELAY, _MAX_RESTART_DELAY)
            )
            retry_count += 1

    async def _enforce_timeouts(self) -> NoReturn:
        while True:
            await asyncio.sleep(_TIMEOUT_CHECK_INTERVAL)
            self._check_deadlines(time.monotonic())

    def _check_deadlines(self, now: float) -> None:
        for job in itertools.chain(*self._queues.values()):
            if len(self._failing_slots) == len(self._configs):
                _fail_job(job, WorkerError("No worker process can be started."))
            elif now > job.message.start_deadline:
                _fail_job(job, BusyError("deadline", "The queue wait exceeded queue_timeout."))
        for job in self._dispatched.values():
            if now > job.deadline and job.worker:
                if job.future.done():
                    job.worker.kill()
                _fail_job(job, BusyError("deadline", "Processing exceeded work_timeout."))


def _fail_job(job: _Job, error: Exception) -> None:
    if not job.future.done():
        job.future.set_exception(error)
