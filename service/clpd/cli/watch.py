"""`clpd watch`: print one JSON line for each vehicle in video files and camera streams."""

import argparse
import logging
import re
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from clpd.cli.flags import Subparsers, add_flags, load_model_settings, parse_flags
from clpd.cli.printing import print_error, print_json
from clpd.common.storage import save_numbered
from clpd.errors import ClpdError, SaveError
from clpd.models.settings import ModelSettings
from clpd.video.options import WatchOptions, is_camera

if TYPE_CHECKING:
    from clpd.video.events import PlateEvent

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n:.0f} s of video, {remaining} to go"


class _StderrHandler(logging.Handler):
    """Prints the warnings about files, and each change of a camera's problem."""

    def emit(self, record: logging.LogRecord) -> None:
        if fields := vars(record).get("fields"):
            print_error(f"{fields['camera']}: {fields['problem'] or 'Recovered.'}")
        else:
            print_error(record.getMessage())


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("watch", help="Print one JSON line for each vehicle in video.")
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="A video file, or a camera's RTSP or MJPEG URL.",
    )
    parser.add_argument(
        "--save", type=Path, metavar="DIR", help="Save each event's crop and frame."
    )
    add_flags(parser, WatchOptions)
    add_flags(parser, ModelSettings)
    parser.set_defaults(run=run_watch)


def run_watch(arguments: argparse.Namespace) -> int:
    """Return the exit status: 1 if a file failed, or an image could not be saved."""
    options, settings = parse_flags(arguments, WatchOptions), load_model_settings(arguments)
    from clpd.detector import Detector
    from clpd.video.connection import check_camera
    from clpd.video.sources import watch_sources

    sources, output_directory = arguments.sources, arguments.save
    for url in filter(is_camera, sources):
        check_camera(url, options)
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    detector, stop = Detector(settings.model, settings.device, settings.runtime), threading.Event()
    if has_only_cameras := all(map(is_camera, sources)):
        for signal_number in signal.SIGINT, signal.SIGTERM:  # open tracks are still printed
            signal.signal(signal_number, lambda *_: stop.set())
        print_error("Watching. Stop with Ctrl-C.")
    logger = logging.getLogger("clpd.video")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    has_failed = False
    with tqdm(disable=has_only_cameras or None, leave=False, bar_format=_BAR_FORMAT) as bar:

        def report_progress(seconds: float, duration: float | None) -> None:
            if seconds < bar.n:
                bar.reset()
            bar.total = duration and max(duration, seconds)
            bar.update(seconds - bar.n)

        model, scheduler, keep_frames = detector.model, detector.scheduler, bool(output_directory)
        for result in watch_sources(
            sources, options, model, scheduler, keep_frames, report_progress, stop
        ):
            if isinstance(result, ClpdError):
                has_failed = True
                print_error(str(result))
                continue
            line = result.to_dict()
            try:
                line |= _save_images(result, output_directory) if output_directory else {}
            except SaveError as error:
                has_failed = True
                print_error(str(error))
            print_json(line)
    return int(has_failed)


def _save_images(event: PlateEvent, output_directory: Path) -> dict[str, str]:
    from clpd.imaging.crops import encode_image

    camera = re.sub(r"[^\w.-]", "_", Path(event.camera).name)[:100]
    paths = {}
    for kind, pixels in {"crop": event.plate.crop, "frame": event.frame}.items():
        if pixels is not None:
            path = output_directory / f"{camera}-{event.id}-{kind}.jpg"
            paths[f"{kind}_path"] = str(save_numbered(path, encode_image(pixels, "jpeg")))
    return paths
