"""Worker processes for synchronous callers: the commands and the library."""

import asyncio
import threading
from concurrent.futures import Future
from typing import Any, Self

from clpd.models.model import Model
from clpd.scheduling.cores import count_usable_cores
from clpd.workers.dispatcher import Dispatcher
from clpd.workers.messages import TaskFunction
from clpd.workers.process import WorkerError
from clpd.workers.sizing import choose_worker_count, get_default_work_bytes, get_memory_limit

__all__ = ["ProcessPool", "WorkerError"]


class ProcessPool:
    """Runs tasks in worker processes. The constructor returns when all of them are ready.

    Args:
        model: The model that every worker loads again, from its directory.
        worker_count: Number of single-threaded processes. By default the pool has one thread per
            usable core, in as many processes as fit in memory.
        threads_per_core: Above 1 for tasks that block on the network, so that the cores stay busy.
    """

    def __init__(
        self, model: Model, worker_count: int | None = None, threads_per_core: int = 1
    ) -> None:
        thread_count = worker_count or count_usable_cores()
        worker_count = worker_count or choose_worker_count(model, thread_count, get_memory_limit())
        memory_bytes = get_default_work_bytes(model, worker_count)
        self._dispatcher = Dispatcher(
            model, worker_count, thread_count * threads_per_core, memory_bytes
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(None, self._loop.run_forever, "clpd-pool", daemon=True)
        self._thread.start()
        try:
            asyncio.run_coroutine_threadsafe(self._dispatcher.start(), self._loop).result()
        except BaseException:
            self.close()
            raise

    @property
    def capacity(self) -> int:
        """Number of submitted jobs that keeps every worker busy."""
        return self._dispatcher.capacity

    def submit[Result](self, function: TaskFunction[Result], *arguments: Any) -> Future[Result]:
        """Schedule `Dispatcher.run(function, *arguments)`. Cancelling the future stops the task."""
        return asyncio.run_coroutine_threadsafe(
            self._dispatcher.run(function, *arguments), self._loop
        )

    def close(self) -> None:
        """Cancel the unfinished jobs, and kill the workers."""
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _shut_down(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._dispatcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
