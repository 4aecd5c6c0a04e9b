"""Running cameras in this process, which is a worker or the main process of a service."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NoReturn

from clpd.cameras.config import CameraConfig
from clpd.errors import OptionError
from clpd.imaging.crops import encode_image
from clpd.models.manifest import Manifest
from clpd.scheduling.scheduler import Scheduler
from clpd.video.camera import Camera
from clpd.video.events import PlateEvent
from clpd.workers import messages

_STATUS_INTERVAL = 0.25


class LocalCameras:
    """The interface of `CameraRouter`, for cameras that run on this process's `scheduler`."""

    def __init__(self, manifest: Manifest, scheduler: Scheduler) -> None:
        self._manifest, self._scheduler = manifest, scheduler
        self._cameras: dict[str, Camera] = {}

    def start(
        self, configs: Mapping[str, CameraConfig], publish: Callable[[messages.CameraEvent], None]
    ) -> None:
        """Start the cameras, by name. Each event goes to `publish`, with its frame as JPEG."""

        def encode_and_publish(event: PlateEvent) -> None:
            frame = None
            if (pixels := event.frame) is not None:
                frame = pixels.shape[1], pixels.shape[0], encode_image(pixels, "jpeg")
            publish(messages.CameraEvent(replace(event, frame=None), frame))

        for name, config in configs.items():
            url = config.url.get_secret_value()
            camera = Camera(
                name,
                url,
                config,
                self._manifest,
                self._scheduler,
                encode_and_publish,
                config.save_frames,
            )
            camera.start()
            self._cameras[name] = camera

    def stop(self, deadline: float) -> None:
        """Block until the open tracks are published, or until `deadline` (`time.monotonic()`)."""
        for camera in self._cameras.values():
            camera.stop()
        for camera in self._cameras.values():
            camera.join(deadline)

    def get_statuses(self) -> list[messages.CameraStatus]:
        """Return each camera's current state and counters."""
        return [
            messages.CameraStatus(
                camera.name,
                camera.state,
                camera.problem,
                {name: getattr(camera, name) for name in messages.CAMERA_COUNTERS},
            )
            for camera in self._cameras.copy().values()
        ]


class _LogForwarder(logging.Handler):
    """A worker's own standard error is discarded, so the main process writes its log lines."""

    def __init__(self, send: Callable[[messages.WorkerMessage], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        self._send(messages.LogLine(record.name, record.levelno, record.getMessage(), fields))


class CameraHost:
    """The cameras of one worker process. `send` writes a message to the main process."""

    def __init__(
        self,
        configs: Mapping[str, CameraConfig],
        manifest: Manifest,
        scheduler: Scheduler,
        send: Callable[[messages.WorkerMessage], None],
    ) -> None:
        self._cameras, self._send = LocalCameras(manifest, scheduler), send
        (logger := logging.getLogger("clpd.video")).setLevel(logging.INFO)
        logger.addHandler(_LogForwarder(send))
        # After each packet, a camera's threads wait this long for the inference thread's GIL.
        sys.setswitchinterval(0.001)
        self._start_failures: list[messages.CameraStatus] = []
        for name, config in configs.items():
            try:
                self._cameras.start({name: config}, send)
            except OptionError as error:  # its ca_file has changed since the service started
                zeros = dict.fromkeys(messages.CAMERA_COUNTERS, 0)
                self._start_failures.append(
                    messages.CameraStatus(name, "failing", str(error), zeros)
                )
        threading.Thread(target=self._report_statuses, name="clpd-status", daemon=True).start()

    def stop(self, deadline: float) -> None:
        """Stop the cameras in the background, and then send `CamerasStopped`."""

        def stop_cameras() -> None:
            self._cameras.stop(deadline)
            self._send(messages.CamerasStopped())

        threading.Thread(target=stop_cameras, name="clpd-stop", daemon=True).start()

    def _report_statuses(self) -> NoReturn:
        while True:
            self._send(messages.CameraStatuses(self._cameras.get_statuses() + self._start_failures))
            time.sleep(_STATUS_INTERVAL)
