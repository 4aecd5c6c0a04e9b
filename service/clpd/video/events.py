"""The event that reports one vehicle."""

import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from clpd.common.arrays import Pixels
from clpd.detection.results import Plate
from clpd.schemas.events import EventResponse
from clpd.schemas.plates import build_candidate_responses, build_plate_response
from clpd.text.recognition import Candidate
from clpd.video.trajectory import Direction

__all__ = ["Direction", "PlateEvent", "generate_event_id"]


class _IdGenerator:
    """Microseconds since 1970, so that ids keep increasing after a restart."""

    def __init__(self) -> None:
        self._last_id, self._lock = 0, threading.Lock()

    def generate_id(self) -> str:
        with self._lock:
            self._last_id = max(self._last_id + 1, time.time_ns() // 1000)
            return str(self._last_id)


generate_event_id = _IdGenerator().generate_id


@dataclass(frozen=True, eq=False)
class PlateEvent:
    """One vehicle's plate, from when it came into view until the event was published.

    Attributes:
        id: Decimal digits. The number increases with each event.
        camera: The camera's name, or the file's path.
        start: The first observation: seconds into a file, or UTC for a camera.
        end: When the plate was last seen before this event.
        text: The text that the frames voted for, or None if it is illegible.
        text_confidence: The probability that the first candidate is correct.
        candidates: The most probable texts.
        frames: The number of frames in which the plate was detected.
        direction: None if the vehicle did not move.
        plate: The best observation, with its crop. Its text fields equal the event's.
        frame: That observation's BGR frame, (height, width, 3), with `keep_frames`.
        arrived: Whether the vehicle was seen driving in. False if it was there already.
        partial: Whether `text` may be only part of the registration. Its confidence is then at
            most 0.5.
        groups: `text` as it is spaced on the plate.
    """

    id: str
    camera: str
    start: float | datetime
    end: float | datetime
    text: str | None
    text_confidence: float
    candidates: list[Candidate]
    frames: int
    direction: Direction | None
    plate: Plate
    frame: Pixels | None = field(default=None, repr=False)
    arrived: bool = False
    partial: bool = False
    groups: list[str] | None = None

    def to_response(self) -> EventResponse:
        return EventResponse(
            id=self.id,
            camera=self.camera,
            start=self.start,
            end=self.end,
            text=self.text,
            text_confidence=round(self.text_confidence, 3),
            groups=self.groups,
            candidates=build_candidate_responses(self.candidates),
            frames=self.frames,
            direction=self.direction,
            arrived=self.arrived,
            partial=self.partial,
            plate=build_plate_response(self.plate),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the event as `clpd watch` prints it, ready for `json.dumps`."""
        return self.to_response().to_dict()
