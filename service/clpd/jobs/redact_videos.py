"""The per-file work of `clpd redact` for videos, beside that for images."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from tqdm import tqdm

from clpd.common.locations import Location, get_status, open_local_copy
from clpd.errors import VideoError
from clpd.jobs.executors import Executor, describe_failure
from clpd.jobs.inputs import InputFile, Row
from clpd.jobs.journal import ENTRY_FIELD, add_status, describe_output
from clpd.jobs.redact import ImageRedactJob, select_output_name
from clpd.models.model import Model
from clpd.redaction.video.files import redact_video
from clpd.redaction.video.tracks import RedactionTrack
from clpd.redaction.video.transcoding import select_suffix
from clpd.scheduling.scheduler import Scheduler

_BAR_FORMAT = "{desc}{percentage:3.0f}%|{bar}| {n:.0f} s of video, {remaining} remaining"


@dataclass(frozen=True, kw_only=True)
class RedactJob(ImageRedactJob):
    """Also redacts videos, one at a time, and keeps their tracks in `tracks_directory`."""

    tracks_directory: Location

    def get_tracks_path(self, file: InputFile) -> Location | None:
        is_video = file.kind == "video"
        return self.tracks_directory / f"{file.relative_path}.json" if is_video else None

    def extend_executor(self, execute: Executor, model: Model, core_count: int) -> Executor:
        def execute_media(files: Iterable[InputFile]) -> Iterator[tuple[InputFile, Row]]:
            for is_video, group in groupby(files, lambda file: file.kind == "video"):
                if not is_video:
                    yield from execute(group)
                    continue
                for file in group:
                    yield file, file.row or self._process_video(file, model, core_count)

        return execute_media

    def _process_video(self, file: InputFile, model: Model, core_count: int) -> Row:
        file = add_status(file)
        try:
            with open_local_copy(file.path) as source:
                try:
                    return self._redact_video(file, source, model, core_count)
                except VideoError as error:
                    raise VideoError(str(error).replace(str(source), str(file.path))) from error
        except OSError as error:
            return describe_failure(file, VideoError(f"Cannot read {file.path}: {error.strerror}."))
        except Exception as error:
            return describe_failure(file, error)

    def _redact_video(self, file: InputFile, source: Path, model: Model, core_count: int) -> Row:
        name = select_output_name(file, (select_suffix(source),))
        output, tracks_path = self.output_directory / name, self.get_tracks_path(file)
        warnings = list[str]()
        with (
            closing(Scheduler(model, core_count)) as scheduler,
            tqdm(disable=None, leave=False, bar_format=_BAR_FORMAT) as bar,
        ):

            def show_progress(stage: str, seconds: float, duration: float | None) -> None:
                bar.set_description(stage, refresh=False)
                if seconds < bar.n:
                    bar.reset()
                bar.total = duration and max(duration, seconds)
                bar.update(seconds - bar.n)

            tracks = redact_video(
                source,
                output,
                self.options,
                model,
                scheduler,
                tracks_path,
                show_progress,
                "replace" if file.replaces_output else "verify",
                core_count,
                warnings.append,
            )
        return {
            "path": str(file.path),
            "output": str(output),
            "painted": [_describe_track(track) for track in tracks.tracks],
            "tracks": str(tracks_path),
            **({"warnings": warnings} if warnings else {}),
            ENTRY_FIELD: describe_output(file, name, get_status(output).size, tracks_path),
        }


def _describe_track(track: RedactionTrack) -> Row:
    first_frame, last_frame = track.areas[0].frame, track.areas[-1].frame
    frame = min(max(track.best_frame or 0, first_frame), last_frame)
    return {
        "corners": track.interpolate_outline(frame).round(1).tolist(),
        "confidence": track.confidence,
        "frame": frame,
        "first_frame": first_frame,
        "last_frame": last_frame,
    }
