"""The state that all routes share: the model, the dispatcher, and admission control."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable

from starlette.exceptions import HTTPException
from starlette.requests import Request

from clpd import __version__
from clpd.cameras.config import read_config
from clpd.cameras.manager import CameraManager
from clpd.detection.options import Options
from clpd.errors import BusyError, ClpdError
from clpd.models.model import Model
from clpd.scheduling.cores import count_usable_cores
from clpd.scheduling.scheduler import Scheduler
from clpd.schemas.responses import Health
from clpd.server.access import ApiKeys
from clpd.server.buffers import MEGABYTE, BufferBudget, Reservation, get_reservation
from clpd.server.camera_metrics import CameraCollector
from clpd.server.metrics import Metrics, ServiceCollector
from clpd.server.problems import CLIENT_CLOSED_REQUEST
from clpd.server.settings import Settings
from clpd.server.state import get_service as get_service
from clpd.server.tasks import EncodedDetection, detect_image
from clpd.workers.dispatcher import Dispatcher
from clpd.workers.messages import TaskFunction
from clpd.workers.sizing import get_default_work_bytes
from clpd.workers.threads import ThreadDispatcher

# Most requests end within this many seconds, and so need no task that waits for a disconnect.
_DISCONNECT_CHECK_DELAY = 0.1


class Service:
    """Lives in the main process, which handles all HTTP, so its limits and counts are global.

    Images and cameras go to `dispatcher`, which uses worker processes if `settings.workers` is
    over 1, and otherwise threads of this process.
    """

    def __init__(self, settings: Settings, model: Model) -> None:
        self.settings, self.model = settings, model
        self.max_pixels = settings.max_megapixels * 10**6
        self.keys, self.metrics = ApiKeys(settings.api_keys), Metrics()
        self.buffer_budget = BufferBudget(settings, self.metrics.shed.labels("stalled").inc)
        self.image_count = 0
        self._is_started = False

        self.worker_count = settings.workers or 1
        limits = (
            settings.threads or max(count_usable_cores(), self.worker_count),
            (settings.work_memory_mb or 0) * MEGABYTE
            or get_default_work_bytes(model, self.worker_count),
            settings.queue_timeout,
            settings.work_timeout,
            max(settings.max_queue // 2, 1),
            self.metrics.batch_size.observe,
        )
        self.dispatcher = (
            Dispatcher(model, self.worker_count, *limits)
            if self.worker_count > 1
            else ThreadDispatcher(model, Scheduler(model, *limits))
        )

        cameras = read_config(settings.cameras, os.environ) if settings.cameras else None
        self.camera_manager = CameraManager(cameras, self.dispatcher.cameras, settings)
        self.description = {
            "model": model.manifest.label,
            "device": model.device,
            "runtime": model.runtime,
            "version": __version__,
        }
        self.metrics.model.info(self.description)
        self.metrics.registry.register(ServiceCollector(self.dispatcher, self.buffer_budget))
        self.metrics.registry.register(CameraCollector(self.camera_manager))

    async def start(self) -> None:
        """Start the workers and the cameras, unless they are running."""
        if not self._is_started:
            self._is_started = True
            await self.dispatcher.start()
            self.camera_manager.start()

    async def close(self) -> None:
        """Stop the cameras and the workers. Every request must have ended."""
        await asyncio.to_thread(self.camera_manager.stop)
        await self.dispatcher.close()

    def get_health(self) -> Health:
        min_confidence = self.model.manifest.thresholds.min_confidence
        problem = self.camera_manager.storage_problem
        return Health(
            status="degraded" if problem else "ok",
            storage_problem=problem,
            min_confidence=min_confidence,
            **self.description,
        )

    def check_queue_capacity(self) -> None:
        """Called before a body is read, to reject early, and again when its job is queued."""
        if self.dispatcher.queue_depth >= (max_queue := self.settings.max_queue):
            raise BusyError("queue", f"The number of waiting images is at max_queue ({max_queue}).")

    async def detect(
        self, content: bytes, options: Options, reservation: Reservation
    ) -> EncodedDetection:
        """Detect plates in one image. Its response is added to `reservation`, unless it fails."""
        reserved_bytes = 0

        def reserve(size: int) -> None:
            nonlocal reserved_bytes
            reservation.reserve_json(size)
            reserved_bytes += size

        try:
            detection = await self.dispatcher.run(
                detect_image,
                *(content, options, self.max_pixels, time.perf_counter()),
                on_progress=reserve,
            )
            reserve(len(detection.json) - reserved_bytes)
        except ClpdError:
            reserve(-reserved_bytes)
            raise
        self.image_count += 1
        self.metrics.record_detection(detection)
        return detection

    async def run_until_disconnect[Result](
        self, request: Request, start: Callable[[], Awaitable[Result]]
    ) -> Result:
        """Await `start()` if the queue has capacity, and cancel it if the client disconnects.

        The request body must have been read.
        """
        self.check_queue_capacity()
        handler = asyncio.current_task()
        assert handler

        async def cancel_on_disconnect() -> None:
            await request.receive()
            handler.cancel()

        disconnect: asyncio.Task[None] | None = None

        def start_watching() -> None:
            nonlocal disconnect
            disconnect = asyncio.create_task(cancel_on_disconnect())

        timer = handler.get_loop().call_later(_DISCONNECT_CHECK_DELAY, start_watching)
        try:
            return await start()
        except asyncio.CancelledError:
            if not (disconnect and disconnect.done()) or handler.uncancel():
                raise
            self.metrics.shed.labels("client_gone").inc()
            raise HTTPException(CLIENT_CLOSED_REQUEST, "The client disconnected.") from None
        finally:
            timer.cancel()
            if disconnect:
                disconnect.cancel()

    async def run_for_request[Result](
        self, request: Request, function: TaskFunction[Result], *arguments: object
    ) -> Result:
        """Run one job on the dispatcher, unless the client disconnects first."""
        return await self.run_until_disconnect(
            request, lambda: self.dispatcher.run(function, *arguments)
        )

    async def detect_for_request(
        self, request: Request, content: bytes, options: Options
    ) -> EncodedDetection:
        """Detect plates in one image, unless the client disconnects first."""
        return await self.run_until_disconnect(
            request, lambda: self.detect(content, options, get_reservation(request))
        )

    def record_error(self, error: BaseException) -> None:
        if isinstance(error, BusyError):
            self.metrics.shed.labels(error.reason).inc()
