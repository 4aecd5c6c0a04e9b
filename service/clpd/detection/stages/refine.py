"""Stage 2: the screener rejects clutter, and the refiner gives corners and objectness."""

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.detections import Detections
from clpd.detection.inference import run_on_patches
from clpd.detection.stages.score import compute_detector_logits
from clpd.geometry.quads import compute_side_lengths, transform_points
from clpd.imaging.pyramid import Pyramid
from clpd.models.conventions import logit
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task


def refine(pyramid: Pyramid, detections: Detections, manifest: Manifest) -> Task[Detections]:
    """Replace `corners` and fill `objectness`. The rows keep their order."""
    if not detections:
        return detections
    settings, before = manifest.refinement, detections.corners
    corners, objectness = yield from _run_refiner(pyramid, before, manifest)
    detections = detections.with_columns(corners=corners, objectness=objectness)
    # Not the caller's `min_confidence`, so that a plate's corners never depend on that option.
    is_likely = compute_detector_logits(detections, manifest) >= logit(settings.min_confidence)
    active = (is_likely & _has_moved(before, corners, settings.first_tolerance)).nonzero()[0]
    for _ in range(settings.max_passes - 1):
        if not active.size:
            break
        before = corners[active]
        after, logits = yield from _run_refiner(pyramid, before, manifest)
        corners[active], objectness[active] = after, (objectness[active] + logits) / 2
        active = active[_has_moved(before, after, settings.tolerance)]
    return detections


def screen_candidates(
    pyramid: Pyramid, detections: Detections, manifest: Manifest
) -> Task[Detections]:
    """Reject or correct the finder's uncertain candidates. Seeds have no score, and are kept."""
    settings, finder_logits = manifest.screening, detections.finder_logit
    uncertain = (finder_logits < logit(settings.max_score)).nonzero()[0]
    if not uncertain.size:
        return detections
    corners, is_kept = detections.corners.copy(), np.ones(len(detections), bool)
    corners[uncertain], logits = yield from _run_refiner(
        pyramid, corners[uncertain], manifest, "screener"
    )
    logits += settings.finder_weight * finder_logits[uncertain]
    is_kept[uncertain] = logits >= settings.min_logit
    return detections.with_columns(corners=corners)[is_kept]


def _has_moved(before: Quads, after: Quads, tolerance: float) -> Array:
    """Return whether a corner moved by more than `tolerance` times its plate's height."""
    distances = np.abs(after - before).max((1, 2))
    has_moved: Array = distances > tolerance * compute_side_lengths(after)[:, 1]
    return has_moved


def _run_refiner(
    pyramid: Pyramid, quads: Quads, manifest: Manifest, network: str = "refiner"
) -> Task[tuple[Quads, Array]]:
    rows = np.array((yield from run_on_patches(pyramid, quads, manifest, network, _map_to_image)))
    return rows[:, 1:9].reshape(-1, 4, 2), rows[:, 0]


def _map_to_image(outputs: Array, to_image: Array) -> Array:
    rows = outputs.astype(float)
    rows[:, 1:9] = transform_points(outputs[:, 1:9].reshape(-1, 4, 2), to_image).reshape(-1, 8)
    return rows
