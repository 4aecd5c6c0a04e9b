"""One plate in one frame."""

import math
from dataclasses import dataclass
from functools import cached_property

from clpd.common.arrays import Array, Quads
from clpd.text.alphabet import CANONICAL_CHARACTERS, Legibility
from clpd.text.recognition import Recognition

# A plate's text gains nothing from more pixels than this.
SHARP_WIDTH = 110
# An outline that lacks a character has at most this fraction of the whole plate's aspect ratio.
_MAX_OCCLUDED_ASPECT = 0.93


@dataclass(frozen=True, eq=False)
class Observation:
    """A detection, as the tracker takes it.

    Attributes:
        seconds: The frame's time.
        corners: (4, 2) in reference pixels, which stay the same when the resolution changes.
        confidence: The detection's confidence.
        recognition: The reader's result.
        is_truncated: Whether the frame's border cuts the plate. Its text is then ignored.
        scale: The frame's pixels per reference pixel.
    """

    seconds: float
    corners: Quads
    confidence: float
    recognition: Recognition
    is_truncated: bool = False
    scale: float = 1.0

    @cached_property
    def centre(self) -> Array:
        centre: Array = self.corners.sum(0) / 4
        return centre

    @cached_property
    def end_midpoints(self) -> Array:
        """(2, 2): the midpoints of the left and the right edge, as the plate is read."""
        midpoints: Array = (self.corners[:2] + self.corners[:1:-1]) / 2
        return midpoints

    @cached_property
    def size_wh(self) -> tuple[float, float]:
        """The mean lengths of opposite sides, at least 1."""
        top_left, top_right, bottom_right, bottom_left = self.corners.tolist()
        width = math.dist(top_left, top_right) + math.dist(bottom_left, bottom_right)
        height = math.dist(top_left, bottom_left) + math.dist(top_right, bottom_right)
        return max(width / 2, 1), max(height / 2, 1)

    @property
    def width(self) -> float:
        return self.size_wh[0]

    @property
    def aspect_ratio(self) -> float:
        return self.size_wh[0] / self.size_wh[1]

    @property
    def is_occluded(self) -> bool:
        """Whether the reader or the occlusion network found part of the plate hidden."""
        return bool(self.recognition.legibility[Legibility.PARTIAL] > 0.5)

    @cached_property
    def text(self) -> str:
        """The first candidate in canonical characters. It is empty if there is none to use."""
        candidates = [] if self.is_truncated else self.recognition.candidates
        return candidates[0].text.translate(CANONICAL_CHARACTERS) if candidates else ""

    @cached_property
    def quality(self) -> float:
        """The reading's weight in a vote, from 0 to 1."""
        sharpness = min(self.scale * self.width / SHARP_WIDTH, 1)
        return self.recognition.confidence**3 * sharpness**2 if self.text else 0.0

    def is_narrower_than(self, other: Observation) -> bool:
        """Return whether this outline lacks a character's width of `other`'s, at equal height."""
        return self.aspect_ratio < _MAX_OCCLUDED_ASPECT * other.aspect_ratio
