"""The labels of one training image, as arrays, and the default validation split."""

import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.datasets.labels import LabelledImage
from clpd.geometry.quads import box_to_corners, compute_bounding_boxes, compute_side_lengths
from clpd.text.alphabet import extract_characters

# False detections are rare, so measuring them takes more images.
_HELD_OUT_PERCENT, _HELD_OUT_PERCENT_WITHOUT_PLATES = 5, 15
MAX_TWO_ROW_ASPECT_RATIO = 2.6  # width / height
_MIN_PSEUDO_LABEL_CONFIDENCE, _MIN_PSEUDO_LABEL_LENGTH = 0.95, 16


def create_empty_quads() -> Quads:
    return np.zeros((0, 4, 2))


class Transcript(NamedTuple):
    """The text label of one plate."""

    text: str  # characters, with a ROW_BREAK where the rows are known
    model_labelled: bool = False  # by a general OCR engine, which confuses O and 0
    character_centres: tuple[
        float, ...
    ] = ()  # a single row's character centres, as plate-width fractions


@dataclass
class Sample:
    """The labels of one image. Quads have shape (count, 4, 2), in pixels."""

    path: Path
    corners: Quads  # for a box-only label: the box's, or model-labelled ones
    boxes: Quads  # the corners of each labelled box
    exact: Array  # per plate, whether the dataset labels its corners
    is_crop: bool = False  # one plate, with too little context to show a vehicle
    # Probable plates without a label, never used as negatives, and the teacher's confidences.
    unlabelled: Quads = field(default_factory=create_empty_quads)
    unlabelled_confidences: Array = field(default_factory=lambda: np.zeros(0))
    # The teacher's false detections, and how highly it scored each.
    hard_negatives: Quads = field(default_factory=create_empty_quads)
    hardness_scores: Array = field(default_factory=lambda: np.zeros(0))
    transcripts: dict[int, Transcript] = field(default_factory=dict)  # by plate index
    lines: dict[int, Quads] = field(
        default_factory=dict
    )  # model-labelled text rows, by plate index

    @classmethod
    def from_image(cls, image: LabelledImage) -> Sample:
        boxes = box_to_corners(np.array([plate.box for plate in image.plates]).reshape(-1, 4))
        corners, transcripts = boxes.copy(), {}
        for index, plate in enumerate(image.plates):
            if plate.corners is not None:
                corners[index] = plate.corners
            if text := extract_characters(plate.text or ""):
                transcripts[index] = Transcript(text)
        exact = np.array([plate.corners is not None for plate in image.plates], bool)
        return cls(image.path, corners, boxes, exact, image.is_crop, transcripts=transcripts)

    @property
    def has_corners(self) -> Array:
        """Per plate, whether it has labelled or model-labelled corners."""
        has_corners: Array = self.exact | (self.corners != self.boxes).any((1, 2)) | self.is_crop
        return has_corners

    def drop_plate(self, plate_index: int | None) -> Sample:
        kept = np.arange(len(self.corners)) != plate_index
        return replace(
            self, corners=self.corners[kept], boxes=self.boxes[kept], exact=self.exact[kept]
        )

    def promote_pseudo_labels(self) -> Sample:
        """Return a copy in which large, high-confidence unlabelled plates are labels."""
        is_large = compute_side_lengths(self.unlabelled).max(1) >= _MIN_PSEUDO_LABEL_LENGTH
        is_promoted = is_large & (self.unlabelled_confidences >= _MIN_PSEUDO_LABEL_CONFIDENCE)
        promoted = self.unlabelled[is_promoted]
        return replace(
            self,
            corners=np.concatenate([self.corners, promoted]),
            boxes=np.concatenate([self.boxes, box_to_corners(compute_bounding_boxes(promoted))]),
            exact=np.concatenate([self.exact, np.zeros(len(promoted), bool)]),
            unlabelled=self.unlabelled[~is_promoted],
            unlabelled_confidences=self.unlabelled_confidences[~is_promoted],
        )

    def scale_labels(self, factors_xy: Array) -> Sample:
        return replace(
            self,
            corners=self.corners * factors_xy,
            boxes=self.boxes * factors_xy,
            unlabelled=self.unlabelled * factors_xy,
            hard_negatives=self.hard_negatives * factors_xy,
            lines={index: rows * factors_xy for index, rows in self.lines.items()},
        )


def is_held_out(image: LabelledImage) -> bool:
    """Return whether `image` is in the default validation split.

    The split hashes the file name, so it is the same in every run. Crops are split by their
    text, because a set of crops contains each plate many times.
    """
    name = image.plates[0].text if image.is_crop else f"{image.path.parent.name}/{image.path.name}"
    percent = _HELD_OUT_PERCENT if image.plates else _HELD_OUT_PERCENT_WITHOUT_PLATES
    return zlib.crc32(str(name).encode(errors="surrogateescape")) % 100 < percent
