from pathlib import Path

import numpy as np
import pytest

from clpd.datasets.labels import LabelledImage, LabelledPlate
from clpd.detection.results import Plate
from clpd.evaluation.comparison import compare_predictions
from clpd.evaluation.metrics import Predictions, build_metrics, compute_metrics
from clpd.evaluation.plots import list_error_tiles
from clpd.geometry.quads import box_to_corners

BOX = np.array([10.0, 10, 110, 40])
CORNERS = box_to_corners(BOX)


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr("clpd.evaluation.comparison._RESAMPLE_COUNT", 400)


def create_images(count, corners=None, is_crop=False):
    return [
        LabelledImage(Path(f"{index}.jpg"), [LabelledPlate(BOX, corners, "AB123")], is_crop)
        for index in range(count)
    ]


def create_plate(text="AB123", confidence=0.9, shift=0, text_confidence=0.95):
    return Plate(
        CORNERS + shift, confidence, np.ones(4), text=text, text_confidence=text_confidence
    )


def predict_missing(images, missed_indices=(), threshold=0.5):
    results = [[] if index in missed_indices else [create_plate()] for index in range(len(images))]
    return Predictions(images, results, threshold)


def test_metrics_equal_hand_computed_values():
    images = [*create_images(4), LabelledImage(Path("empty.jpg"), [])]
    results = [
        [create_plate(confidence=0.9)],
        [create_plate("AB128", confidence=0.7)],
        [create_plate(confidence=0.2)],  # counts only for average precision
        [],
        [create_plate(confidence=0.8)],
    ]
    assert compute_metrics(Predictions(images, results, 0.5)) == {
        "ap50": 62.5,  # (1 + 3/4 + 3/4) / 4
        "ap70": 62.5,
        "precision": 66.67,
        "recall": 50,
        "recall_40px": 50,
        "false_per_100": 100,
        "right": 25,
        "wrong": 25,
        "sure_right": 25,
        "sure_wrong": 25,
    }


def test_crops_count_only_for_text():
    predictions = predict_missing(create_images(4, is_crop=True), [0])
    assert compute_metrics(predictions) == {
        "right": 75,
        "wrong": 0,
        "sure_right": 75,
        "sure_wrong": 0,
    }


@pytest.mark.parametrize("seed", range(3))
def test_image_counts_equal_repeated_images(seed):
    rng = np.random.default_rng(seed)
    images = [*create_images(15, CORNERS), *[LabelledImage(Path("empty.jpg"), [])] * 5]
    results = [
        [
            create_plate(rng.choice(["AB123", "XY9"]), confidence, rng.normal(0, 4, 2))
            for confidence in np.sort(rng.random(rng.integers(3)))[::-1]
        ]
        for _ in images
    ]
    counts = rng.integers(4, size=len(images))
    indices = np.repeat(np.arange(len(images)), counts)
    repeated = Predictions([images[i] for i in indices], [results[i] for i in indices], 0.4)
    metrics = build_metrics([Predictions(images, results, 0.4)])
    expected = compute_metrics(repeated)
    assert len(expected) == 12
    assert {name: metrics[name](counts) for name in metrics} == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("image_count", [1, 17])
def test_one_broken_plate_is_listed_but_not_significant(image_count):
    images = create_images(image_count)
    comparison = compare_predictions(predict_missing(images), predict_missing(images, [0]))
    assert (comparison.worse, comparison.better, comparison.fixed) == ([], [], [])
    assert comparison.to_dict()["broken"] == [
        {
            "path": "0.jpg",
            "box": BOX.tolist(),
            "text": "AB123",
            "before": {"found": True, "text": "AB123"},
            "after": {"found": False, "text": None},
        }
    ]
    assert "WORSE" not in comparison.format_table()
    assert "0.jpg: AB123 -> missed" in comparison.format_table()


def test_consistent_regression_is_significant_with_binomial_interval():
    images = create_images(100)
    complete, incomplete = predict_missing(images), predict_missing(images, range(20))
    comparison = compare_predictions(complete, incomplete)
    assert comparison.worse == ["ap50", "ap70", "recall", "recall_40px", "right", "sure_right"]
    # -20 ± 1.96 * sqrt(20 * 80 / 100)
    assert comparison.metrics["recall"].interval == pytest.approx((-27.8, -12.2), abs=2)
    assert "WORSE" in comparison.format_table()
    assert "and 10 more" in comparison.format_table()
    assert compare_predictions(incomplete, complete).better == comparison.worse


def test_more_misreadings_count_as_worse():
    images = create_images(12)
    misread = Predictions(images, [[create_plate("AB128")]] * 12, 0.5)
    comparison = compare_predictions(predict_missing(images), misread)
    assert comparison.worse == ["right", "wrong", "sure_right", "sure_wrong"]


def test_shared_errors_do_not_widen_the_interval():
    images = create_images(40)
    comparison = compare_predictions(*(predict_missing(images, range(20)) for _ in range(2)))
    assert comparison.metrics["recall"] == (50, 50, (0, 0), 1)


def test_each_model_keeps_its_own_threshold():
    images = create_images(3)
    comparison = compare_predictions(predict_missing(images), predict_missing(images, (), 0.95))
    assert comparison.metrics["recall"][:2] == (100, 0)


def test_comparison_without_images_is_empty():
    empty = Predictions([], [], 0.5)
    assert compute_metrics(empty) == compare_predictions(empty, empty).metrics == {}


@pytest.mark.parametrize("is_crop", [False, True])
def test_error_tiles_include_misread_texts_by_confidence(is_crop):
    results = [
        [create_plate()],
        [create_plate("AB128", text_confidence=0.6)],
        [create_plate("A8123", text_confidence=0.99)],
        [],
    ]
    tiles = list_error_tiles(Predictions(create_images(4, is_crop=is_crop), results, 0.5))
    missed, false_detections, misread = tiles.values()
    assert ([tile.path.name for tile in missed], false_detections) == (["3.jpg"], [])
    assert [tile.caption for tile in misread] == [
        "label: AB123\nread: A8123, 0.99",
        "label: AB123\nread: AB128, 0.60",
    ]
