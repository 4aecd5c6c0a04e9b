"""Stage 4: one detection for each plate, filtered by the caller's options."""

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.config import PipelineConfig
from clpd.detection.detections import Detections
from clpd.detection.inference import read_quads
from clpd.detection.options import SearchOptions
from clpd.geometry.overlaps import find_overlapping, suppress_overlaps
from clpd.geometry.quads import compute_bounding_boxes, fit_affine_frame, transform_points
from clpd.imaging.pyramid import Pyramid
from clpd.models.config import OcclusionRecovery
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task
from clpd.text.alphabet import Legibility


def suppress(
    pyramid: Pyramid, detections: Detections, config: PipelineConfig, manifest: Manifest
) -> Task[Detections]:
    """Drop duplicates and the rows that `config` excludes, and sort by descending confidence."""
    max_overlap, options = manifest.suppression.max_overlap, config.selection
    min_confidence = (
        manifest.thresholds.get_min_confidence(options.min_confidence) if options else 0
    )
    if config.suppress and len(detections) > 1:
        # Rows below both thresholds can neither be returned nor affect one that is.
        lowest = min(min_confidence, manifest.occlusion_recovery.min_confidence)
        detections = detections[detections.confidence >= lowest]
    if config.suppress and len(detections) > 1:
        kept = suppress_overlaps(detections.corners, detections.confidence, max_overlap)
        detections = yield from _recover_occluded_plates(pyramid, detections, kept, manifest)
    if config.exclude is not None:
        detections = detections[~find_overlapping(detections.corners, config.exclude, max_overlap)]
    if options:
        is_kept = detections.confidence >= min_confidence
        if options.region or options.ignore:
            is_kept &= is_in_selected_area(detections.corners, options)
        detections = detections[is_kept]
    return detections[: config.max_plates] if config.max_plates else detections


def is_in_selected_area(quads: Quads, options: SearchOptions) -> Array:
    """Return whether each of the (n, 4, 2) `quads` is centred in `region` and not in `ignore`."""
    centres = quads.mean(1)[:, None]
    areas = np.array([options.region or (-np.inf, -np.inf, np.inf, np.inf), *options.ignore])
    is_inside = ((areas[:, :2] <= centres) & (centres <= areas[:, 2:])).all(2)
    is_selected: Array = is_inside[:, 0] & ~is_inside[:, 1:].any(1)
    return is_selected


def _recover_occluded_plates(
    pyramid: Pyramid, detections: Detections, kept: Array, manifest: Manifest
) -> Task[Detections]:
    """Return the `kept` rows, with each part of an occluded plate extended to the full plate.

    The part on one side of a pole outscores the full plate, and would be read as a complete one.
    """
    settings, plates = manifest.occlusion_recovery, detections[kept]
    is_alternative = detections.confidence >= settings.min_confidence
    is_alternative[kept] = False
    if not manifest.scoring.use_reader:
        return plates
    for full in detections.corners[is_alternative]:
        is_end = _is_end_of(full, plates.corners, settings)
        if not is_end.any():
            continue
        index = is_end.argmax()  # the most confident
        pair = np.array([full, plates.corners[index]])
        longer, shorter = yield from read_quads(pyramid, pair, manifest)
        # An outline that extends over the bumper also looks partly hidden, but adds no text.
        adds_text = len(longer.positions) > len(shorter.positions)
        if adds_text and longer.legibility[Legibility.PARTIAL] > settings.min_partial:
            plates.corners[index], plates.recognitions[index] = full, longer
            # The full plate may now cover a detection of its other end.
            max_overlap = manifest.suppression.max_overlap
            plates = plates[suppress_overlaps(plates.corners, plates.confidence, max_overlap)]
    return plates


def _is_end_of(full: Quads, quads: Quads, settings: OcclusionRecovery) -> Array:
    normalized = transform_points(quads, np.linalg.pinv(fit_affine_frame(full)))
    gaps = 0.5 + compute_bounding_boxes(normalized) * (1, 1, -1, -1)  # left, top, right, bottom
    end_gaps = np.sort(gaps[:, ::2])
    is_aligned = (np.abs(gaps[:, 1::2]) < settings.edge_tolerance).all(1)
    is_aligned &= np.abs(end_gaps[:, 0]) < settings.end_tolerance
    is_end: Array = is_aligned & (end_gaps[:, 1] > settings.min_hidden)
    return is_end
