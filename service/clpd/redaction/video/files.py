"""Redacting a video file: both passes, and the tracks file between them."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from clpd.common.locations import Location
from clpd.common.storage import IfExists, create_atomically, save_file
from clpd.detection.options import RedactOptions
from clpd.errors import OptionError, SaveError, VideoError
from clpd.models.model import Model
from clpd.redaction.compatibility import list_accepted_labels
from clpd.redaction.video.tracking import track_plates
from clpd.redaction.video.tracks import VideoTracks, read_tracks
from clpd.redaction.video.transcoding import CONTAINER_FORMATS, transcode_video
from clpd.scheduling.cores import count_usable_cores
from clpd.scheduling.scheduler import Scheduler
from clpd.video.decoding import open_video_file

# Receives "tracking" or "painting", the seconds of video done, and the duration if it is known.
type ProgressCallback = Callable[[str, float, float | None], None]
# Narrower plates are covered by following the wider detections of the same track.
_DEFAULT_MIN_PLATE_WIDTH = 24
_logger = logging.getLogger("clpd")


def redact_video(
    source: Path,
    output: Location,
    options: RedactOptions,
    model: Model,
    scheduler: Scheduler,
    tracks_path: Location | None = None,
    on_progress: ProgressCallback = lambda stage, seconds, duration: None,
    if_exists: IfExists = "fail",
    core_count: int | None = None,
    on_warning: Callable[[str], None] = _logger.warning,
) -> VideoTracks:
    """Write a redacted copy of `source`, and return the tracks that were painted.

    Args:
        output: An .mp4, .m4v, .mov or .mkv file. It appears only when it is complete.
        tracks_path: If this file exists, its tracks are painted and nothing is detected.
            Otherwise the detected tracks are saved there.
        if_exists: What to do if `output` exists.
        core_count: For decoding and encoding. Default: the usable cores.
        on_warning: Called with a message for each part of the footage that the copy lacks.

    Raises:
        VideoError: The video is unreadable or truncated, or the tracks file is invalid.
        SaveError: `output` exists, or cannot be written.
    """
    if not (container_format := CONTAINER_FORMATS.get(output.suffix.lower())):
        raise OptionError(f"{output} must end in one of {', '.join(CONTAINER_FORMATS)}.")
    exists_error = SaveError(f"{output} exists, from another file or other options. It is kept.")
    if if_exists == "fail" and output.exists():
        raise exists_error
    if "min_plate_width" not in options.model_fields_set:
        options = options.model_copy(update={"min_plate_width": _DEFAULT_MIN_PLATE_WIDTH})
    search_options = options.model_dump_json(exclude={"style"})
    searches = [f"{label} {search_options}" for label in list_accepted_labels(model.manifest)]
    core_count = core_count or count_usable_cores()
    with open_video_file(source, core_count) as decoder:
        duration = decoder.duration
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if tracks_path and tracks_path.exists():
            tracks = read_tracks(tracks_path)
            if tracks.video_sha256 != digest or tracks.search not in searches:
                raise VideoError(
                    f"{tracks_path} is for another video, model or search options. "
                    "Delete it to detect again."
                )
        else:
            detected, frame_count = track_plates(
                decoder,
                options,
                model,
                scheduler,
                lambda frame: on_progress("tracking", frame.seconds, duration),
            )
            decoder.check_complete()
            tracks = VideoTracks(
                video_sha256=digest,
                search=searches[0],
                frame_count=frame_count,
                frame_rate=round(decoder.frame_rate, 3),
                tracks=detected,
            )
            if tracks_path:
                save_file(tracks_path, tracks.to_json(), "replace")
    try:
        with create_atomically(output, if_exists) as temporary_path:
            frame_count = transcode_video(
                source,
                temporary_path,
                container_format,
                tracks.iter_outlines(),
                options.style,
                lambda frame: on_progress("painting", frame.seconds, duration),
                core_count,
                on_warning,
            )
            if frame_count != tracks.frame_count:  # the outlines would be in the wrong frames
                raise VideoError(
                    f"{source} decoded to {frame_count} frames, but its tracks are for "
                    f"{tracks.frame_count}."
                )
    except FileExistsError:
        raise exists_error from None
    return tracks
