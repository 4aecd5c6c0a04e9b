"""The metrics that docs/model.md defines.

Each metric is a function of how often each image is counted. Counts of 1 give the score, and
other counts give the resampled scores that a comparison needs, without matching again.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.datasets.labels import LabelledImage, LabelledPlate
from clpd.detection.results import Plate
from clpd.evaluation.matching import (
    SAME_PLATE_IOU,
    Match,
    PlateOutcome,
    compute_quad_overlap,
    list_outcomes,
    match_detections,
)
from clpd.text.recognition import HIGH_CONFIDENCE

# Average precision ranks all detections down to this confidence.
RANKING_CONFIDENCE = 0.05
LOWER_IS_BETTER = "corner_error", "false_per_100", "wrong", "sure_wrong"
_MIN_WIDE_PLATE = 40  # pixels, for recall_40px
# From (images,) integer counts to a value, which is NaN if the counted images do not define it.
type Metric = Callable[[Array], float]


@dataclass(frozen=True)
class Predictions:
    """One model's detections on labelled images.

    Attributes:
        images: The images and their labels.
        results: Each image's plates by descending confidence, down to RANKING_CONFIDENCE.
        threshold: The confidence from which a detection counts, except for average precision.
    """

    images: Sequence[LabelledImage]
    results: Sequence[list[Plate]]
    threshold: float

    @classmethod
    def concatenate(cls, parts: Sequence[Predictions]) -> Predictions:
        """Join one model's predictions on several sets."""
        images = [image for part in parts for image in part.images]
        results = [plates for part in parts for plates in part.results]
        return cls(images, results, parts[0].threshold)

    @cached_property
    def outcomes(self) -> list[list[PlateOutcome]]:
        """For each image, the outcome of each labelled plate."""
        pairs = zip(self.images, self.results, strict=True)
        return [list_outcomes(image, plates, self.threshold) for image, plates in pairs]


class _Ranking:
    """The matches of one IoU threshold, as arrays in descending order of confidence."""

    def __init__(self, matches: list[Match], label_counts: Array) -> None:
        self._image_indices = np.array([match.image_index for match in matches], int)
        self._is_hit = np.array([match.label is not None for match in matches], bool)
        self._label_counts = label_counts

    def compute_curve(self, counts: Array) -> tuple[Array, Array]:
        weights = counts[self._image_indices]
        hits = np.cumsum(weights * self._is_hit)
        return hits / np.cumsum(weights).clip(1), hits / max(counts @ self._label_counts, 1)

    def compute_average_precision(self, counts: Array) -> float:
        if not counts @ self._label_counts:
            return math.nan
        precision, recall = self.compute_curve(counts)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        return 100 * float(envelope @ np.diff(recall, prepend=0))


def compute_metrics(predictions: Predictions) -> dict[str, float]:
    """Return every metric that the labels define, in percent, rounded to two decimals."""
    counts = np.ones(len(predictions.images), int)
    values = {name: metric(counts) for name, metric in build_metrics([predictions]).items()}
    return {name: round(value, 2) for name, value in values.items() if not math.isnan(value)}


def compute_precision_recall(predictions: Predictions) -> tuple[Array, Array]:
    """Return (detections,) precision and recall at box IoU 0.5, by descending confidence."""
    images = predictions.images
    label_counts = np.array([len(image.plates) for image in images])
    ranking = _Ranking(match_detections(images, predictions.results), label_counts)
    return ranking.compute_curve(np.ones(len(images), int))


def build_metrics(parts: Sequence[Predictions]) -> dict[str, Metric]:
    """Return the metrics over the images of all `parts` in order. Each keeps its own threshold."""
    outcomes = [each for part in parts for each in part.outcomes]
    return _build_detection_metrics(parts) | _build_text_metrics(outcomes)


def _build_ratio(numerators: Iterable[float], denominators: Iterable[float]) -> Metric:
    columns = np.array([list(numerators), list(denominators)], float)

    def compute_ratio(counts: Array) -> float:
        numerator, denominator = columns @ counts
        return float(100 * numerator / denominator) if denominator else math.nan

    return compute_ratio


def _build_text_metrics(outcomes: list[list[PlateOutcome]]) -> dict[str, Metric]:
    with_text = [[outcome for outcome in each if outcome.label.text] for each in outcomes]

    def build_rate(predicate: Callable[[PlateOutcome], bool]) -> Metric:
        return _build_ratio((sum(map(predicate, each)) for each in with_text), map(len, with_text))

    def is_confident(outcome: PlateOutcome) -> bool:
        confidence = outcome.detection.text_confidence if outcome.detection else None
        return (confidence or 0) >= HIGH_CONFIDENCE

    return {
        "right": build_rate(lambda outcome: outcome.is_correct),
        "wrong": build_rate(lambda outcome: outcome.is_misread),
        "sure_right": build_rate(lambda outcome: outcome.is_correct and is_confident(outcome)),
        "sure_wrong": build_rate(lambda outcome: outcome.is_misread and is_confident(outcome)),
    }


def _build_detection_metrics(parts: Sequence[Predictions]) -> dict[str, Metric]:
    joined = Predictions.concatenate(parts)
    images = joined.images
    thresholds = [part.threshold for part in parts for _ in part.images]
    # A crop has no box to find, so it counts only for its text.
    results = [[] if i.is_crop else r for i, r in zip(images, joined.results, strict=True)]
    labels = [[] if image.is_crop else image.plates for image in images]
    label_counts = np.array(list(map(len, labels)))
    is_plate_free = np.array([not image.plates for image in images])

    def apply_threshold(matches: list[Match]) -> list[Match]:
        return [m for m in matches if m.detection.confidence >= thresholds[m.image_index]]

    def count_per_image(matches: Iterable[Match]) -> Array:
        return np.bincount(np.array([m.image_index for m in matches], int), minlength=len(images))

    matches = match_detections(images, results)
    kept = apply_threshold(matches)
    detection_counts = count_per_image(kept)
    hit_counts = count_per_image(match for match in kept if match.label)
    metrics: dict[str, Metric] = {}
    if label_counts.any():
        strict = match_detections(images, results, 0.7)
        loose = apply_threshold(match_detections(images, results, SAME_PLATE_IOU))
        metrics = {
            "ap50": _Ranking(matches, label_counts).compute_average_precision,
            "ap70": _Ranking(strict, label_counts).compute_average_precision,
            "precision": lambda n: float(100 * (n @ hit_counts) / max(n @ detection_counts, 1)),
            "recall": _build_ratio(hit_counts, label_counts),
            "recall_40px": _build_ratio(
                count_per_image(m for m in loose if m.label and _is_wide(m.label)),
                (sum(map(_is_wide, each)) for each in labels),
            ),
        }
        if all(label.corners is not None for each in labels for label in each):
            rankings = [
                _Ranking(match_detections(images, results, iou, compute_quad_overlap), label_counts)
                for iou in np.linspace(0.5, 0.95, 10)
            ]
            metrics["quad_map"] = lambda counts: float(
                np.mean([ranking.compute_average_precision(counts) for ranking in rankings])
            )
    metrics["corner_error"] = _build_median_corner_error(kept)
    metrics["false_per_100"] = _build_ratio(detection_counts * is_plate_free, is_plate_free)
    return metrics


def _is_wide(label: LabelledPlate) -> bool:
    return bool(label.box[2] - label.box[0] >= _MIN_WIDE_PLATE)


def _build_median_corner_error(matches: list[Match]) -> Metric:
    rows = [
        (image_index, _compute_corner_error(detection.corners, label.corners))
        for image_index, detection, label in matches
        if label and label.corners is not None
    ]
    image_indices, errors = np.array(rows).reshape(-1, 2).T

    def compute_median(counts: Array) -> float:
        counted = np.repeat(errors, counts[image_indices.astype(int)])
        return float(np.median(counted)) if len(counted) else math.nan

    return compute_median


def _compute_corner_error(corners: Quads, expected: Quads) -> float:
    diagonal = np.linalg.norm(expected[:2] - expected[2:], axis=1).mean()
    return 100 * float(np.linalg.norm(corners - expected, axis=1).mean() / diagonal)
