from dataclasses import replace

import numpy as np
import pytest

from clpd import Detector
from clpd.datasets.jsonl import read_jsonl
from clpd.detection.detections import Detections
from clpd.evaluation.metrics import compute_metrics
from clpd.evaluation.run import predict
from clpd.geometry.overlaps import find_overlapping
from clpd.models.config import Calibration, Thresholds
from clpd.models.conventions import sigmoid
from clpd.training.export.calibration import Examples, calibrate_detection, fit_weights
from clpd.training.export.negatives import paste_negatives
from tests.support import write_labelled_directory


@pytest.mark.slow
def test_fit_recovers_weights_by_name_despite_missing_labels():
    rng, count = np.random.default_rng(0), 20_000
    objectness, legible, no_plate = rng.normal(0, 2, count), *rng.random((2, count))
    is_plate = rng.random(count) < sigmoid(1.5 * objectness + 2 * legible - 4 * no_plate + 0.5)
    is_distant = rng.random(count) < 0.3
    examples = Examples(
        Detections.from_corners(
            np.zeros((count, 4, 2)), objectness=objectness, legible=legible, no_plate=no_plate
        ),
        is_labelled=is_plate & ~(is_distant & (rng.random(count) < 0.6)),
        may_be_unlabelled=np.stack([np.zeros(count, bool), is_distant], 1),
        weights=np.ones(count),
    )
    fitted = fit_weights(examples, {"bias": 0, "no_plate": 0, "legible": 0, "refiner": 1})
    expected = {"refiner": 1.5, "legible": 2, "no_plate": -4, "bias": 0.5}
    assert fitted == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("has_plates", [False, True])
def test_pasted_negatives_leave_plates_unchanged(street, has_plates):
    rng, pixels = np.random.default_rng(0), street.pixels.copy()
    plates = street.corners if has_plates else street.corners[:0]
    negatives = paste_negatives(rng, pixels, plates)
    assert len(negatives) == 4
    assert not find_overlapping(negatives, plates, 0).any()
    is_changed = (pixels != street.pixels).any(2)
    for quad in negatives.astype(int):
        (left, top), (right, bottom) = quad.min(0), quad.max(0)
        assert is_changed[top:bottom, left:right].any()
    assert not any(is_changed[y, x] for x, y in plates.mean(1).astype(int))


@pytest.mark.slow
def test_calibration_corrects_an_underconfident_model(tmp_path, monkeypatch):
    monkeypatch.setattr("clpd.training.export.calibration._MIN_EXAMPLES_PER_CLASS", 3)
    images, detector = read_jsonl(write_labelled_directory(tmp_path / "gate", 20)), Detector()

    def score_with(manifest):
        detector.model = replace(detector.model, manifest=manifest)
        return compute_metrics(predict(detector, images))

    changes = {"calibration": Calibration(bias=-14), "thresholds": Thresholds(candidate=0.05)}
    changes["seed_calibration"] = detector.model.manifest.seed_calibration.model_copy(
        update={"bias": -14}
    )
    before = score_with(detector.model.manifest.model_copy(update=changes))
    after = score_with(calibrate_detection(detector.model, images))
    assert before["recall_40px"] < 10 < 85 < after["recall_40px"]
    assert after["false_per_100"] == 0
    assert detector.model.manifest.calibration.veto == 0
