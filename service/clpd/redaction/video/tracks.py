"""The tracks file: the areas to paint in a video, which a user may edit between the passes."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from itertools import count, pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from clpd.common.arrays import Quads
from clpd.common.locations import Location
from clpd.common.textfiles import read_text
from clpd.errors import VideoError, format_validation_errors
from clpd.geometry.quads import box_to_corners

_Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
_Point = tuple[_Coordinate, _Coordinate]


class _StrictModel(BaseModel):
    # A misspelt key must not silently leave a plate visible.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class TrackArea(_StrictModel):
    """The outline at one frame, in pixels of the upright frame: `corners` or a `box`."""

    frame: int = Field(ge=0)
    corners: tuple[_Point, _Point, _Point, _Point] | None = None
    box: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate] | None = None

    @model_validator(mode="after")
    def _check_outline(self) -> Self:
        if (self.corners is None) == (self.box is None):
            raise ValueError("give either corners or box")
        if self.box and not (self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise ValueError("give box as x1, y1, x2, y2, with x1 < x2 and y1 < y2")
        return self

    def get_outline(self) -> Quads:
        return box_to_corners(self.box) if self.box else np.array(self.corners)


class RedactionTrack(_StrictModel):
    """One plate. It is painted from its first area's frame to its last, linearly interpolated.

    Attributes:
        confidence: That of its best detection. An added track has 1.
        best_frame: The frame of that detection, which the review page shows.
    """

    confidence: float = Field(1, ge=0, le=1)
    best_frame: int | None = None
    areas: list[TrackArea] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if any(first.frame >= second.frame for first, second in pairwise(self.areas)):
            raise ValueError("the areas' frame numbers must increase")
        return self

    def interpolate_outline(self, frame_index: int) -> Quads:
        """Return the (4, 2) outline at a frame within the track's range."""
        position = bisect_left(self.areas, frame_index, key=lambda area: area.frame)
        after = self.areas[position]
        if after.frame == frame_index:
            return after.get_outline()
        before = self.areas[position - 1]
        weight = (frame_index - before.frame) / (after.frame - before.frame)
        outline: Quads = (1 - weight) * before.get_outline() + weight * after.get_outline()
        return outline


class VideoTracks(_StrictModel):
    """The tracks of one video.

    Attributes:
        video_sha256: Prevents painting one video with the tracks of another.
        search: The model and the options with which the tracks were detected.
    """

    format_version: Literal[1] = 1
    video_sha256: str
    search: str
    frame_count: int
    frame_rate: float
    tracks: list[RedactionTrack]

    def iter_outlines(self) -> Iterator[list[Quads]]:
        """Yield the (4, 2) outlines of frame 0, frame 1 and so on, without end."""
        waiting = sorted(self.tracks, key=lambda track: -track.areas[0].frame)
        active = list[RedactionTrack]()
        for frame_index in count():
            while waiting and waiting[-1].areas[0].frame <= frame_index:
                active.append(waiting.pop())
            active = [track for track in active if track.areas[-1].frame >= frame_index]
            yield [track.interpolate_outline(frame_index) for track in active]

    def to_json(self) -> bytes:
        """Serialize with one area on each line, which suits a text editor."""
        text = json.dumps(self.model_dump(mode="json", exclude_none=True))
        for key, indent in ('{"confidence"', 2), ('{"frame"', 4):
            text = text.replace(key, "\n" + " " * indent + key)
        return (text.replace(" \n", "\n") + "\n").encode()


def read_tracks(path: Location) -> VideoTracks:
    """Read a tracks file. Raises VideoError, with the position of the fault, if it is invalid."""
    try:
        return VideoTracks.model_validate_json(read_text(path, VideoError))
    except ValidationError as error:
        raise VideoError(f"{path}: {format_validation_errors(error.errors())}") from None


def compress_outlines(outlines: dict[int, Quads], tolerance: float = 1.0) -> list[TrackArea]:
    """Return areas whose interpolation is within `tolerance` pixels of `outlines`, by frame.

    This is the Douglas-Peucker algorithm, with the frame index as the parameter.
    """
    frames = np.array(sorted(outlines))
    quads = np.array([outlines[frame] for frame in sorted(outlines)])
    kept, spans = {0, len(frames) - 1}, [(0, len(frames) - 1)]
    while spans:
        first, last = spans.pop()
        if last - first < 2:
            continue
        weights = (frames[first:last] - frames[first]) / (frames[last] - frames[first])
        line = quads[first] + weights[:, None, None] * (quads[last] - quads[first])
        errors = np.abs(quads[first:last] - line).max((1, 2))
        if errors.max() > tolerance:
            kept.add(worst := first + int(errors.argmax()))
            spans += (first, worst), (worst, last)
    return [
        TrackArea(frame=int(frames[index]), corners=quads[index].round(1).tolist())
        for index in sorted(kept)
    ]
