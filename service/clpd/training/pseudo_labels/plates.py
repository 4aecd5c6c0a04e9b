"""Pseudo-labels from a teacher model: corners for boxes, unlabelled plates and hard negatives."""

from dataclasses import replace

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.config import PipelineConfig
from clpd.detection.detections import Detections
from clpd.detection.options import SearchOptions
from clpd.geometry.overlaps import find_overlapping
from clpd.geometry.quads import (
    box_to_corners,
    compute_bounding_boxes,
    compute_box_iou,
    compute_side_lengths,
)
from clpd.imaging.pyramid import Pyramid
from clpd.models.model import Model
from clpd.text.recognition import MIN_TEXT_CONFIDENCE
from clpd.training.data.samples import Sample
from clpd.training.pseudo_labels.teacher import get_text_confidence, read_plates, run_teacher

# Lower than for serving, so that near-threshold hard negatives are mined too.
_CANDIDATE_THRESHOLD = 0.18
# Each scale yields other false detections, and in a plate-free image all are certain to be false.
_PLATE_FREE_SEARCH_WIDTHS = 16, 22, 32, 48
# Training upscales distant plates, so a second search finds those down to this fraction of the
# image's longer side, or this many pixels.
_FINE_SEARCH_FRACTION, _MIN_FINE_SEARCH_WIDTH = 0.02, 16
# Many images have unlabelled plates, and using those as negatives would lower recall. Datasets
# mostly omit distant plates: those shorter than this fraction of the longest labelled one. A
# distant detection is therefore ignored from a much lower confidence or objectness.
_DISTANT_LENGTH_FRACTION = 0.7
_MIN_PLATE_CONFIDENCE, _MIN_DISTANT_PLATE_CONFIDENCE = 0.35, 0.03
_MIN_PLATE_OBJECTNESS, _MIN_DISTANT_PLATE_OBJECTNESS = 2.0, 0.0
# From this objectness, a detection whose text has a digit is ignored too.
_MIN_READ_OBJECTNESS = -4.0
# Refined corners replace a labelled box only if their bounding box has this IoU with it.
_MIN_BOX_IOU = 0.55
# In a crop, a detection of this confidence that reads as labelled needs no further seeds.
_MIN_CROP_CONFIDENCE = 0.7
# The further seeds, as fractions of the crop's width and height.
_CROP_SEED_SCALES = (1, 1), (0.85, 0.7), (0.62, 0.45)
# A crop's outline is chosen by a score in logits. Objectness is also high for a large part of a
# plate, so it is clipped, and width is rewarded. An outline that reads as labelled is complete.
_MAX_SCORED_OBJECTNESS, _WIDTH_WEIGHT, _TEXT_WEIGHT = 3.0, 5.0, 5.0


def pseudo_label_plates(teacher: Model, pyramid: Pyramid, sample: Sample) -> Sample:
    """Return `sample` with corners for its boxes, its unlabelled plates and its hard negatives."""
    if sample.is_crop:
        return _label_crop_corners(teacher, pyramid, sample)
    has_plates = bool(len(sample.corners))
    long_side = max(pyramid.width, pyramid.height)
    fine_width = max(round(_FINE_SEARCH_FRACTION * long_side), _MIN_FINE_SEARCH_WIDTH)
    widths = (None, fine_width) if has_plates else _PLATE_FREE_SEARCH_WIDTHS
    # Without suppression across scales, a false detection is mined once for each scale.
    searches = [SearchOptions(min_plate_width=width) for width in widths]
    groups = [searches] if has_plates else [[search] for search in searches]
    configs = (PipelineConfig(group, candidate_threshold=_CANDIDATE_THRESHOLD) for group in groups)
    detections = Detections.concatenate([run_teacher(teacher, pyramid, each) for each in configs])
    detections = detections[~find_overlapping(detections.corners, sample.boxes, 0)]
    sample = _label_box_corners(teacher, pyramid, sample)
    is_plate = np.zeros(len(detections), bool)
    if has_plates:
        is_plate = _find_probable_plates(teacher, pyramid, detections, sample.corners)
    plates, negatives = detections[is_plate], detections[~is_plate]
    return replace(
        sample,
        unlabelled=plates.corners,
        unlabelled_confidences=plates.confidence,
        hard_negatives=negatives.corners,
        hardness_scores=negatives.corner_confidences.mean(1) ** 2 + negatives.confidence,
    )


def find_distant(quads: Quads, labelled: Quads) -> Array:
    """Return whether each of `quads` is much shorter than the longest of `labelled`."""
    max_length = _DISTANT_LENGTH_FRACTION * compute_side_lengths(labelled).max(initial=0)
    is_distant: Array = compute_side_lengths(quads).max(1) < max_length
    return is_distant


def _refine_seeds(teacher: Model, pyramid: Pyramid, seeds: Quads) -> Detections:
    return run_teacher(teacher, pyramid, PipelineConfig(seeds=seeds, suppress=False))


def _label_crop_corners(teacher: Model, pyramid: Pyramid, sample: Sample) -> Sample:
    text = "".join(each.text for each in sample.transcripts.values())

    def compute_text_confidences(quads: Quads) -> Array:
        results = read_plates(teacher, pyramid, quads)
        return np.array([get_text_confidence(result, text) for result in results])

    config = PipelineConfig([SearchOptions()], candidate_threshold=_CANDIDATE_THRESHOLD)
    best = run_teacher(teacher, pyramid, config)[:1]
    corners = best.corners
    if (
        best.confidence.max(initial=0) < _MIN_CROP_CONFIDENCE
        or compute_text_confidences(corners)[0] < MIN_TEXT_CONFIDENCE
    ):
        outline, centre = sample.boxes[0], sample.boxes[0].mean(0)
        seeds = [centre + (outline - centre) * scales for scales in _CROP_SEED_SCALES]
        refined = _refine_seeds(teacher, pyramid, np.array([*corners, *seeds]))
        widths = (compute_side_lengths(refined.corners)[:, 0] / pyramid.width).clip(0, 1)
        scores = np.minimum(refined.objectness, _MAX_SCORED_OBJECTNESS) + _WIDTH_WEIGHT * widths
        scores += _TEXT_WEIGHT * compute_text_confidences(refined.corners)
        corners = refined.corners[[scores.argmax()]]
    return replace(sample, corners=corners, boxes=box_to_corners(compute_bounding_boxes(corners)))


def _label_box_corners(teacher: Model, pyramid: Pyramid, sample: Sample) -> Sample:
    """The labelled box is the seed, so that a plate which the finder misses gets corners too."""
    corners, indices = sample.corners.copy(), np.flatnonzero(~sample.exact)
    refined = _refine_seeds(teacher, pyramid, sample.boxes[indices]).corners
    for index, quad in zip(indices, refined, strict=True):
        if (
            compute_box_iou(*compute_bounding_boxes(np.array([quad, sample.boxes[index]])))
            >= _MIN_BOX_IOU
        ):
            corners[index] = quad
    return replace(sample, corners=corners)


def _find_probable_plates(
    teacher: Model, pyramid: Pyramid, detections: Detections, labelled: Quads
) -> Array:
    is_distant = find_distant(detections.corners, labelled)
    min_confidence = np.where(is_distant, _MIN_DISTANT_PLATE_CONFIDENCE, _MIN_PLATE_CONFIDENCE)
    min_objectness = np.where(is_distant, _MIN_DISTANT_PLATE_OBJECTNESS, _MIN_PLATE_OBJECTNESS)
    is_plate: Array = (detections.confidence >= min_confidence) | (
        detections.objectness > min_objectness
    )
    needs_reading = ~is_plate & (detections.objectness > _MIN_READ_OBJECTNESS)
    results = read_plates(teacher, pyramid, detections.corners[needs_reading])
    is_plate[needs_reading] = [any(map(str.isdigit, result.text or "")) for result in results]
    return is_plate
