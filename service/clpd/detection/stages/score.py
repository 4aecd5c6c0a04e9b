"""Stage 3: one calibrated confidence from the finder, the refiner and the reader."""

import numpy as np

from clpd.common.arrays import Array
from clpd.detection.detections import Detections, create_object_column
from clpd.detection.inference import read_quads
from clpd.imaging.pyramid import Pyramid
from clpd.models.conventions import sigmoid
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task
from clpd.text.alphabet import Legibility


def score(pyramid: Pyramid, detections: Detections, manifest: Manifest) -> Task[Detections]:
    """Fill `legible`, `no_plate` and `confidence`. The rows keep their order.

    The reader runs only on likely plates that the other two networks leave uncertain. Its results
    stay in `recognitions`. A plate that needs no reader counts as legible.
    """
    if not detections:
        return detections
    logits, recognitions = compute_detector_logits(detections, manifest), detections.recognitions
    is_likely = (detections.objectness > 0) | (logits > 0)
    legible, no_plate = 1.0 * is_likely, 0.0 * is_likely
    uncertain = (is_likely & (logits < manifest.scoring.skip_reader_logit)).nonzero()[0]
    if uncertain.size and manifest.scoring.use_reader:
        results = yield from read_quads(pyramid, detections.corners[uncertain], manifest)
        recognitions = recognitions.copy()
        recognitions[uncertain] = create_object_column(results)
        legible[uncertain] = [each.confidence for each in results]
        no_plate[uncertain] = [each.legibility[Legibility.NO_PLATE] for each in results]
    scored = detections.with_columns(legible=legible, no_plate=no_plate, recognitions=recognitions)
    return scored.with_columns(confidence=_add_reader_terms(logits, scored, manifest))


def compute_detector_logits(detections: Detections, manifest: Manifest) -> Array:
    """Return the (n,) calibrated logits without the reader's terms."""
    found, seeded = manifest.calibration, manifest.seed_calibration
    logits: Array = np.where(
        detections.has_finder_score,
        found.finder * detections.finder_logit + found.refiner * detections.objectness + found.bias,
        seeded.refiner * detections.objectness + seeded.bias,
    )
    return logits


def compute_confidences(detections: Detections, manifest: Manifest) -> Array:
    """Return the (n,) calibrated confidences of `detections`, whose features must be filled."""
    return _add_reader_terms(compute_detector_logits(detections, manifest), detections, manifest)


def _add_reader_terms(logits: Array, detections: Detections, manifest: Manifest) -> Array:
    found, seeded = manifest.calibration, manifest.seed_calibration
    legible_weight, no_plate_weight, veto = np.where(
        detections.has_finder_score[:, None],
        (found.legible, found.no_plate, found.veto),
        (seeded.legible, seeded.no_plate, seeded.veto),
    ).T
    logits = logits + legible_weight * detections.legible + no_plate_weight * detections.no_plate
    confidences: Array = np.minimum(sigmoid(logits), 1 - veto * detections.no_plate)
    return confidences
