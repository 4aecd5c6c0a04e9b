"""The results that the pipeline returns to Python callers."""

from dataclasses import dataclass, field
from typing import Any

from clpd.common.arrays import Array, Pixels, Quads
from clpd.geometry.quads import compute_bounding_boxes
from clpd.text.recognition import Candidate


@dataclass(frozen=True, eq=False)
class Line:
    """One text row of a plate.

    Attributes:
        corners: (4, 2) in image pixels, in the same order as the plate's.
        confidence: The line network's mean probability over the row.
        crop: (height, width, 3) uint8 BGR, rectified. None with `crop="none"`.
        text: The row's characters. None without `read`, or if they are illegible.
        text_confidence: The plate's `text_confidence`. None without `read`.
    """

    corners: Quads
    confidence: float
    crop: Pixels | None = field(default=None, repr=False)
    text: str | None = None
    text_confidence: float | None = None


@dataclass(frozen=True, eq=False)
class Plate:
    """One detected plate.

    Attributes:
        corners: (4, 2) x and y in image pixels: top-left, top-right, bottom-right and bottom-left
            as the plate is read.
        confidence: The calibrated probability that this is a plate.
        corner_confidences: (4,), the finder's localization score of each corner. They all equal
            `confidence` for a plate that was tracked, or that fills the image.
        crop: (height, width, 3) uint8 BGR, rectified. None with `crop="none"`.
        truncated: Whether the image's border cuts the plate.
        lines: The text rows from top to bottom. None without `lines` or `read`.
        text: Upper case, without spaces. None without `read`, or if it is illegible.
        text_confidence: The probability that `text` is correct. None without `read`.
        groups: `text` split where the plate has spaces.
        candidates: Up to five likeliest texts. None without `read`.
    """

    corners: Quads
    confidence: float
    corner_confidences: Array
    crop: Pixels | None = field(default=None, repr=False)
    truncated: bool = False
    lines: list[Line] | None = None
    text: str | None = None
    text_confidence: float | None = None
    groups: list[str] | None = None
    candidates: list[Candidate] | None = None

    @property
    def box(self) -> Array:
        """(4,): x1, y1, x2, y2 of the bounding box."""
        return compute_bounding_boxes(self.corners)

    def to_dict(self) -> dict[str, Any]:
        """Return the plate as in the response of `POST /detect`, ready for `json.dumps`."""
        from clpd.schemas.plates import build_plate_response  # the pipeline needs no HTTP schema

        return build_plate_response(self).to_dict()
