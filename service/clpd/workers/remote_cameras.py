"""The main process's side of the cameras that run in worker processes."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from clpd.workers import messages
from clpd.workers.process import WorkerProcess

if TYPE_CHECKING:
    from clpd.cameras.config import CameraConfig

_STATUS_TIMEOUT = 10.0

logger = logging.getLogger(__name__)


@dataclass
class _Slot:
    """The cameras of one worker and of its replacements."""

    worker: WorkerProcess | None = None
    configs: dict[str, CameraConfig] = field(default_factory=dict)
    is_running: bool = False  # whether `worker` has been sent the cameras
    stopped: threading.Event = field(default_factory=threading.Event)
    report_time: float = field(default_factory=time.monotonic)


class CameraRouter:
    """Assigns cameras to the workers in turn, and restarts them with a replacement worker.

    `start`, `stop` and `get_statuses` may be called on any thread once a worker has been added,
    and the other methods only on the dispatcher's event loop.
    """

    _loop: asyncio.AbstractEventLoop
    _publish: Callable[[messages.CameraEvent], None]

    def __init__(self, slot_count: int) -> None:
        self._slots = [_Slot() for _ in range(slot_count)]
        self._statuses: dict[str, messages.CameraStatus] = {}
        self._earlier_counters: dict[str, Mapping[str, int]] = {}  # of the workers that have died
        self._is_stopping = False
        # Publishing blocks on the database. One thread keeps the events in order.
        self._publisher = ThreadPoolExecutor(1, "clpd-publisher")

    def start(
        self, configs: Mapping[str, CameraConfig], publish: Callable[[messages.CameraEvent], None]
    ) -> None:
        """Start the cameras, by name. Each event goes to `publish`, with its frame as JPEG."""
        self._publish, zeros = publish, dict.fromkeys(messages.CAMERA_COUNTERS, 0)
        self._earlier_counters = dict.fromkeys(configs, zeros)
        self._statuses = {
            name: messages.CameraStatus(name, "connecting", None, zeros) for name in configs
        }
        for index, slot in enumerate(self._slots):
            slot.configs = dict(list(configs.items())[index :: len(self._slots)])
            self._loop.call_soon_threadsafe(self._start_cameras, slot)

    def stop(self, deadline: float) -> None:
        """Block until the open tracks are published, or until `deadline` (`time.monotonic()`)."""
        self._is_stopping = True
        for slot in self._slots:
            self._loop.call_soon_threadsafe(self._stop_cameras, slot, deadline)
        for slot in self._slots:
            slot.stopped.wait(max(deadline - time.monotonic(), 0))

    def get_statuses(self) -> list[messages.CameraStatus]:
        """Return each camera's latest report, with its counters summed over its workers."""
        problems: dict[str, str] = {}
        for slot in self._slots:
            if not slot.worker:
                problem = "Its worker process died, and is being replaced."
            elif slot.is_running and time.monotonic() - slot.report_time > _STATUS_TIMEOUT:
                problem = f"Its worker process has not reported for {_STATUS_TIMEOUT:g} s."
            else:
                continue
            problems |= dict.fromkeys(slot.configs, problem)
        return [
            status._replace(state="failing", problem=problems[name]) if name in problems else status
            for name, status in self._statuses.items()
        ]

    def add_worker(self, slot_index: int, worker: WorkerProcess) -> None:
        """Give a slot a worker that is ready, and start the slot's cameras in it."""
        self._loop, slot = asyncio.get_running_loop(), self._slots[slot_index]
        slot.worker = worker
        self._start_cameras(slot)

    def remove_worker(self, slot_index: int) -> None:
        """Record that a slot's worker has died."""
        slot = self._slots[slot_index]
        slot.worker, slot.is_running = None, False
        for name in slot.configs:
            self._statuses[name] = self._statuses[name]._replace(state="connecting", problem=None)
            self._earlier_counters[name] = self._statuses[name].counters
        if self._is_stopping:
            self._publisher.submit(slot.stopped.set)

    def handle_message(self, slot_index: int, message: messages.CameraMessage) -> None:
        """Take a message from a slot's worker. This never blocks."""
        slot = self._slots[slot_index]
        match message:
            case messages.CameraEvent():
                self._publisher.submit(self._publish_event, message)
            case messages.CamerasStopped():  # after the events that are queued before it
                self._publisher.submit(slot.stopped.set)
            case messages.CameraStatuses(statuses):
                slot.report_time = time.monotonic()
                for status in statuses:
                    earlier = self._earlier_counters[status.name]
                    counters = {name: earlier[name] + status.counters[name] for name in earlier}
                    self._statuses[status.name] = status._replace(counters=counters)
            case messages.LogLine(logger_name, level, text, fields):
                logging.getLogger(logger_name).log(level, text, extra={"fields": fields})

    def _publish_event(self, event: messages.CameraEvent) -> None:
        try:
            self._publish(event)
        except Exception:
            logger.exception("an event cannot be published")

    def _start_cameras(self, slot: _Slot) -> None:
        if slot.worker and slot.configs and not (slot.is_running or self._is_stopping):
            slot.is_running, slot.report_time = True, time.monotonic()
            slot.worker.send(messages.StartCameras(slot.configs))

    def _stop_cameras(self, slot: _Slot, deadline: float) -> None:
        if slot.worker and slot.is_running:
            slot.worker.send(messages.StopCameras(deadline))
        else:
            self._publisher.submit(slot.stopped.set)
