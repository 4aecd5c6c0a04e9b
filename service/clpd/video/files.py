"""Analysis of a video file, as fast as it decodes."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from clpd.errors import VideoError
from clpd.models.model import Model
from clpd.scheduling.batching import run_task_sync
from clpd.scheduling.cores import count_usable_cores
from clpd.video.decoding import open_video_file
from clpd.video.events import PlateEvent
from clpd.video.pipeline import VideoPipeline

ProgressCallback = Callable[[float, float | None], None]  # seconds done, and the duration

logger = logging.getLogger(__name__)


def watch_file(
    path: Path,
    pipeline: VideoPipeline,
    model: Model,
    report_progress: ProgressCallback = lambda *_: None,
) -> Iterator[PlateEvent]:
    """Yield the events of a file, and log a warning with the count of any damaged packets.

    Raises:
        VideoError: If the file cannot be read to its end, after the events of the readable part.
    """
    with open_video_file(path, count_usable_cores()) as decoder:
        frame_count = 0
        try:
            for frame in decoder:
                frame_count += 1
                if frame.seconds >= pipeline.next_analysis_time:
                    task = pipeline.analyze_frame(frame.to_bgr(), frame.seconds)
                    yield from run_task_sync(model, task)
                    report_progress(frame.seconds, decoder.duration)
        except VideoError:
            yield from pipeline.collect_events()
            raise
        yield from pipeline.collect_events()
        if damaged_count := decoder.damaged_packet_count:
            logger.warning("%s: damaged packets skipped: %d.", path, damaged_count)
        decoder.check_complete()
    if not frame_count:
        raise VideoError(f"{path} has no frame that can be decoded.")
    if frame_count == 1 and not damaged_count:
        raise VideoError(f"{path} is a single image. For an image, use clpd detect.")
