"""Watching several files and cameras at once, for Python callers and the command."""

import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from clpd.errors import ClpdError
from clpd.models.model import Model
from clpd.scheduling.scheduler import Scheduler
from clpd.video.camera import Camera
from clpd.video.events import PlateEvent
from clpd.video.files import ProgressCallback, watch_file
from clpd.video.options import WatchOptions, get_camera_name, is_camera
from clpd.video.pipeline import VideoPipeline

VideoSource = str | os.PathLike[str]
_MAX_QUEUED_EVENTS = 1000
_POLL_INTERVAL, _STOP_TIMEOUT = 0.2, 10


def watch_sources(
    sources: Sequence[VideoSource],
    options: WatchOptions,
    model: Model,
    scheduler: Scheduler,
    keep_frames: bool = False,
    report_progress: ProgressCallback = lambda *_: None,
    stop: threading.Event | None = None,
) -> Iterator[PlateEvent | ClpdError]:
    """Yield the events of all sources, and the error of each file that fails.

    Files are processed in order. Cameras run until `stop` is set or the iterator is closed.
    """
    camera_events = queue.Queue[PlateEvent](_MAX_QUEUED_EVENTS)
    cameras, name_counts, stop = [], Counter[str](), stop or threading.Event()

    def drain_queue(timeout: float = 0) -> Iterator[PlateEvent]:
        with suppress(queue.Empty):
            yield camera_events.get(timeout=timeout)
            while True:
                yield camera_events.get_nowait()

    def enqueue_event(event: PlateEvent) -> None:
        """A caller that has stopped reading loses the oldest events."""
        if camera_events.full():
            next(drain_queue(), None)
        camera_events.put(event)

    for url in map(str, filter(is_camera, sources)):
        name_counts[name := get_camera_name(url)] += 1
        name += f"-{name_counts[name]}" if name_counts[name] > 1 else ""
        cameras.append(
            Camera(name, url, options, model.manifest, scheduler, enqueue_event, keep_frames)
        )
    try:
        for camera in cameras:
            camera.start()
        for path in (Path(source) for source in sources if not is_camera(source)):
            pipeline = VideoPipeline(str(path), options, model.manifest, False, keep_frames)
            try:
                for event in watch_file(path, pipeline, model, report_progress):
                    yield from (event, *drain_queue())
            except ClpdError as error:
                yield error
        while cameras and not stop.is_set():
            yield from drain_queue(_POLL_INTERVAL)
    finally:
        for camera in cameras:
            camera.stop()
    deadline = time.monotonic() + _STOP_TIMEOUT
    for camera in cameras:
        camera.join(deadline)
    yield from drain_queue()
