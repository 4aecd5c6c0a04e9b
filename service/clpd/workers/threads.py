"""The interface of `Dispatcher` on threads of this process, for a service with one worker."""

import asyncio
from collections.abc import Callable
from typing import Any

from clpd.errors import ClpdError
from clpd.models.model import Model
from clpd.scheduling.scheduler import Scheduler
from clpd.workers.camera_host import LocalCameras
from clpd.workers.liveness import LivenessMonitor
from clpd.workers.messages import TaskFunction


class ThreadDispatcher:
    """Runs jobs and cameras on `scheduler`, without the memory and copies of a second process."""

    restart_count = 0

    def __init__(self, model: Model, scheduler: Scheduler) -> None:
        self._manifest, self.scheduler = model.manifest, scheduler
        self.cameras = LocalCameras(model.manifest, scheduler)
        self._liveness = LivenessMonitor(model, scheduler)
        self.capacity = scheduler.capacity
        self.worker_pids: list[int] = []

    @property
    def queue_depth(self) -> int:
        return self.scheduler.queue_depth

    def get_fault(self) -> str | None:
        return self._liveness.get_fault()

    async def start(self) -> None:
        """Do nothing: the scheduler starts its threads on demand."""

    async def close(self) -> None:
        self.scheduler.close(wait=False)

    async def run[Result](
        self,
        function: TaskFunction[Result],
        *arguments: Any,
        on_progress: Callable[[int], None] | None = None,
    ) -> Result:
        """See `Dispatcher.run`. Here `on_progress` is called on an inference thread."""
        keywords = {"report_progress": on_progress} if on_progress else {}
        task = function(self._manifest, *arguments, **keywords)
        try:
            return await asyncio.wrap_future(self.scheduler.submit(task))
        except Exception as error:
            if not isinstance(error, ClpdError):
                self._liveness.start_probe()
            raise
