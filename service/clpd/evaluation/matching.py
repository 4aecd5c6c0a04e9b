"""Assignment of detections to labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from clpd.datasets.labels import LabelledImage, LabelledPlate
from clpd.detection.results import Plate
from clpd.geometry.quads import compute_box_iou, compute_quad_iou
from clpd.text.alphabet import normalize_text

# The box IoU that identifies a plate, however well the corners fit.
SAME_PLATE_IOU = 0.3
type OverlapFunction = Callable[[Plate, LabelledPlate], float]


class Match(NamedTuple):
    """A detection and its label, which is None for a false detection."""

    image_index: int
    detection: Plate
    label: LabelledPlate | None


class PlateOutcome(NamedTuple):
    """A labelled plate and its most confident detection, which is None for a miss."""

    image: LabelledImage
    label: LabelledPlate
    detection: Plate | None

    @property
    def text(self) -> str | None:
        """The recognized text."""
        return self.detection.text if self.detection else None

    @property
    def is_correct(self) -> bool:
        """Whether the plate was detected and, if its label has a text, read exactly."""
        if not self.label.text:
            return self.detection is not None
        text = self.text
        return text is not None and normalize_text(text) == normalize_text(self.label.text)

    @property
    def is_misread(self) -> bool:
        """Whether a text was returned that differs from the label's."""
        return bool(self.text) and not self.is_correct


def compute_box_overlap(plate: Plate, label: LabelledPlate) -> float:
    """Return the IoU of the bounding boxes."""
    return float(compute_box_iou(plate.box, label.box))


def compute_quad_overlap(plate: Plate, label: LabelledPlate) -> float:
    """Return the IoU of the quadrilaterals, or 0 if `label` has no corners."""
    return 0 if label.corners is None else compute_quad_iou(plate.corners, label.corners)


def match_detections(
    images: Sequence[LabelledImage],
    results: Sequence[list[Plate]],
    min_iou: float = 0.5,
    compute_overlap: OverlapFunction = compute_box_overlap,
) -> list[Match]:
    """Assign each label to the most confident detection that overlaps it by `min_iou`.

    `results` has each image's plates by descending confidence. Returns one match per detection,
    by descending confidence over all images.
    """
    matches = []
    for image_index, (image, plates) in enumerate(zip(images, results, strict=True)):
        unmatched = list(image.plates)
        for plate in plates:
            overlaps = [compute_overlap(plate, label) for label in unmatched]
            is_match = max(overlaps, default=0) >= min_iou
            label = unmatched.pop(int(np.argmax(overlaps))) if is_match else None
            matches.append(Match(image_index, plate, label))
    return sorted(matches, key=lambda match: -match.detection.confidence)


def list_outcomes(
    image: LabelledImage, plates: list[Plate], threshold: float = 0
) -> list[PlateOutcome]:
    """Return an outcome for each label of `image`, from the `plates` that reach `threshold`."""

    def find_detection(label: LabelledPlate) -> Plate | None:
        for plate in plates:
            is_same = image.is_crop or compute_box_overlap(plate, label) > SAME_PLATE_IOU
            if is_same and plate.confidence >= threshold:
                return plate
        return None

    return [PlateOutcome(image, label, find_detection(label)) for label in image.plates]
