"""The in-process Python API."""

import atexit
import multiprocessing
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack, overload

from clpd.common.arrays import Pixels
from clpd.common.process import raise_mmap_threshold
from clpd.detection.loading import Source
from clpd.detection.options import (
    DetectArguments,
    Options,
    RedactArguments,
    RedactOptions,
    SearchArguments,
    parse_options,
)
from clpd.detection.pipeline import detect
from clpd.detection.results import Plate
from clpd.imaging.inputs import (
    ImageInput,
    Outcome,
    collect_results,
    is_single_image,
    iter_outcomes,
    read_image_input,
)
from clpd.models.manifest import DEFAULT_MODEL, Manifest
from clpd.models.model import DeviceChoice, RuntimeChoice, load_model
from clpd.redaction.images import redact
from clpd.redaction.video.files import redact_video
from clpd.redaction.video.tracks import VideoTracks
from clpd.scheduling.batching import run_task_sync
from clpd.scheduling.cores import count_usable_cores
from clpd.scheduling.scheduler import Scheduler
from clpd.scheduling.tasks import Task
from clpd.video.events import PlateEvent
from clpd.video.options import WatchOptions, is_camera
from clpd.video.sources import VideoSource, watch_sources
from clpd.workers.pool import ProcessPool

# Starting worker processes takes about a second, which a shorter backlog does not repay.
MIN_BACKLOG_FOR_PROCESSES = 500


class WatchArguments(SearchArguments, total=False):
    """`WatchOptions` as keyword arguments, for `Unpack`."""

    formats: Sequence[str] | str | None
    frame_size: tuple[int, int] | None
    ca_file: str | Path | None
    insecure_tls: bool


class Detector:
    """Detects, reads and redacts plates. Create one and reuse it; threads may share it.

    An image is a path, a file's bytes, a file opened in binary mode, a Pillow image, or a uint8
    array of height x width x 3. Arrays are BGR, as in OpenCV, unless `rgb=True`. The keyword
    options are the query parameters of the HTTP routes.

    Args:
        model: A model directory, or the name of the bundled model.
        device: `auto` selects CUDA if it is usable.
        runtime: `auto` selects ONNX Runtime on a CPU, and torch on CUDA.
        use_processes: Whether a long sequence of image files may run in worker processes, which
            the GIL does not limit. Otherwise it runs on threads of this process.

    Raises:
        ModelError: The model is missing or corrupt, or cannot run on `device`.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        device: DeviceChoice = "auto",
        runtime: RuntimeChoice = "auto",
        *,
        use_processes: bool = True,
    ) -> None:
        raise_mmap_threshold()
        self.model = load_model(model, device, runtime)
        self._schedulers: dict[int, Scheduler] = {}  # by process ID: threads do not survive a fork
        self._scheduler_lock = threading.Lock()
        self._use_processes = use_processes and self.model.device == "cpu"
        self._pool_lock = threading.Lock()  # held by the one call that has worker processes

    @property
    def scheduler(self) -> Scheduler:
        """This process's worker threads, which start on first use."""
        with self._scheduler_lock:
            if not (scheduler := self._schedulers.get(os.getpid())):
                scheduler = self._schedulers[os.getpid()] = Scheduler(self.model)
                weakref.finalize(self, scheduler.close, wait=False)
            return scheduler

    @overload
    def detect(  # type: ignore[overload-overlap]  # a str is also iterable
        self, images: ImageInput, /, *, rgb: bool = False, **options: Unpack[DetectArguments]
    ) -> list[Plate]: ...
    @overload
    def detect(
        self,
        images: Iterable[ImageInput],
        /,
        *,
        rgb: bool = False,
        **options: Unpack[DetectArguments],
    ) -> list[list[Plate]]: ...
    def detect(
        self, images: Any, /, *, rgb: bool = False, **options: Unpack[DetectArguments]
    ) -> list[Any]:
        """Return an image's plates by descending confidence, or one such list for each of several.

        Raises:
            OptionError: An option is unknown or invalid.
            ImageError: The image cannot be read.
            ImageBatchError: At least one of several images failed.
        """
        if not is_single_image(images):
            return collect_results(self.detect_each(images, rgb=rgb, **options))
        parsed_options = parse_options(Options, options)
        task = detect(read_image_input(images, rgb), parsed_options, self.model.manifest)
        return run_task_sync(self.model, task)

    def detect_each(
        self,
        images: Iterable[ImageInput],
        /,
        *,
        rgb: bool = False,
        **options: Unpack[DetectArguments],
    ) -> Iterator[Outcome[list[Plate]]]:
        """Yield an outcome for each image, in input order, using every core and bounded memory."""
        return self._iter_detections(images, parse_options(Options, options), rgb)

    def redact(
        self, image: ImageInput, /, *, rgb: bool = False, **options: Unpack[RedactArguments]
    ) -> Pixels:
        """Return a copy of the pixels with the plates redacted: BGR, or RGB if `rgb` is set."""
        parsed_options = parse_options(RedactOptions, options)
        task = redact(read_image_input(image, rgb), parsed_options, self.model.manifest)
        pixels = run_task_sync(self.model, task).pixels
        return pixels[..., ::-1].copy() if rgb else pixels

    def redact_video(
        self,
        source: str | os.PathLike[str],
        output: str | os.PathLike[str],
        /,
        *,
        tracks: str | os.PathLike[str] | None = None,
        **options: Unpack[RedactArguments],
    ) -> VideoTracks:
        """Write a copy of a video file with its plates redacted, and return the tracks.

        Args:
            source: The video file to read.
            output: A new .mp4, .m4v, .mov or .mkv file. It appears only when it is complete.
            tracks: A JSON file. If it exists, its tracks are redacted without detection. Otherwise
                the detected tracks are saved to it.

        Raises:
            VideoError: `source` is unreadable or truncated, or `tracks` is invalid.
            SaveError: `output` exists or cannot be written.
        """
        parsed_options = parse_options(RedactOptions, options)
        tracks_path = Path(tracks) if tracks else None
        return redact_video(
            Path(source), Path(output), parsed_options, self.model, self.scheduler, tracks_path
        )

    def watch(
        self, *sources: VideoSource, keep_frames: bool = False, **options: Unpack[WatchArguments]
    ) -> Iterator[PlateEvent]:
        """Yield one event for each vehicle, until the files end or the iterator is closed.

        Args:
            sources: Paths of video files, or URLs of cameras.
            keep_frames: Set each event's `frame` to the full frame of its best observation.

        Raises:
            VideoError: A file cannot be read. This is raised after the other files' events, or
                immediately if a source is a camera.
        """
        parsed_options, errors = parse_options(WatchOptions, options), []
        for result in watch_sources(
            sources, parsed_options, self.model, self.scheduler, keep_frames
        ):
            if isinstance(result, PlateEvent):
                yield result
            elif any(map(is_camera, sources)):
                raise result
            else:
                errors.append(result)
        if errors:
            raise errors[0]

    def run_each[Result](
        self,
        images: Iterable[ImageInput],
        create_task: Callable[[Source], Task[Result]],
        rgb: bool = False,
    ) -> Iterator[Outcome[Result]]:
        """Run `create_task(source)` for each image on the scheduler. For use within clpd."""
        return self._submit_each(
            images, lambda source: self.scheduler.submit(create_task(source)), rgb
        )

    def _submit_each[Result](
        self, images: Iterable[ImageInput], submit: Callable[[Source], Future[Result]], rgb: bool
    ) -> Iterator[Outcome[Result]]:
        is_lazy = not isinstance(images, list | tuple)

        def submit_image(image: ImageInput) -> Future[Result]:
            source = read_image_input(image, rgb)
            if is_lazy and not isinstance(source, bytes):
                source = source.copy()  # a capture loop may reuse one buffer for every frame
            return submit(source)

        return iter_outcomes(images, submit_image, self.scheduler.capacity)

    def _iter_detections(
        self, images: Iterable[ImageInput], options: Options, rgb: bool
    ) -> Iterator[Outcome[list[Plate]]]:
        """Start on threads, and move encoded images to worker processes if the threads fall behind.

        Decoded images stay on threads, which avoids copying their pixels between processes.
        """
        pool: ProcessPool | None = None
        latest: Future[list[Plate]] | None = None
        backlog_count = 0  # encoded images that arrived before their predecessor had finished

        def submit_source(source: Source) -> Future[list[Plate]]:
            nonlocal pool, latest, backlog_count
            if isinstance(source, bytes):
                if not pool and backlog_count >= MIN_BACKLOG_FOR_PROCESSES:
                    pool = self._start_pool(cleanup)
                if pool:
                    return pool.submit(_detect_in_worker, source, options)
                backlog_count += bool(latest and not latest.done())
            latest = self.scheduler.submit(detect(source, options, self.model.manifest))
            return latest

        with ExitStack() as cleanup:
            yield from self._submit_each(images, submit_source, rgb)

    def _start_pool(self, cleanup: ExitStack) -> ProcessPool | None:
        """Start worker processes, unless they are disabled or the caller is already parallel."""
        if (
            not self._use_processes
            or multiprocessing.parent_process()
            or count_usable_cores() == 1
            or not self._pool_lock.acquire(blocking=False)
        ):
            return None
        cleanup.callback(self._pool_lock.release)
        pool = cleanup.enter_context(ProcessPool(self.model))
        # At exit, an unfinished iterator is finalized only after the pool's thread has stopped.
        cleanup.callback(atexit.unregister, atexit.register(pool.close))
        return pool


def _detect_in_worker(manifest: Manifest, content: bytes, options: Options) -> Task[list[Plate]]:
    return detect(content, options, manifest)
