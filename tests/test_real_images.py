"""Accuracy floors slightly below the model card's metrics, which catch regressions."""

import importlib.util
import json
from functools import cache

import pytest

from benchmarks.text import measure_row_accuracy
from clpd.cli.main import main
from clpd.datasets.jsonl import read_jsonl
from clpd.evaluation.metrics import compute_metrics
from clpd.evaluation.run import predict
from tests.support import mark_known_failure

pytestmark = pytest.mark.slow

FLOORS = {
    "dev/ccpd-green": {"ap50": 99, "quad_map": 90, "recall": 98, "precision": 90, "right": 96},
    "dev/ccpd-hard": {"ap50": 99, "quad_map": 87.8, "recall": 98, "precision": 90, "right": 89},
    "dev/vietnam-street": {"ap50": 96, "quad_map": 82},
    "dev/openalpr": {"ap50": 97.5, "ap70": 92, "recall": 99, "precision": 90, "right": 92},
    "dev/open-images": {"ap50": 74.5, "recall_40px": 94},
    "dev/europe": {"recall_40px": 97, "right": 94},
    "dev/night": {"precision": 95, "recall": 98},
    "text/dev/egypt": {"right": 93},
    "text/dev/indonesia": {"right": 85},
    "text/dev/iran": {"right": 90},
    "text/dev/kazakhstan-far": {"right": 82},
    "text/dev/korea": {"right": 91},
    "text/dev/poland": {"right": 97},
    "text/dev/taiwan": {"right": 75},
    "text/dev/us": {"right": 92},
}
# The numbers of the images whose labelled text is wrong, as listed in the model card.
WRONG_LABELS = {
    "dev/ccpd-green": (69, 85, 97),
    "text/dev/egypt": (53,),
    "text/dev/iran": (5, 9, 36, 55, 72, 77),
    "text/dev/kazakhstan-far": (16, 88),
    "text/dev/korea": (43, 62),
    "text/dev/poland": (84, 116),
    "text/dev/taiwan": (17, 34, 38, 54, 63, 67, 98, 101, 136, 156),
    "text/dev/us": (29,),
}
CONFIDENT_ERRORS = {
    "dev/ccpd-hard": "a blurred C or D beside the rim is read as 0",
    "text/dev/kazakhstan-far": "some distant, blurred characters are misread confidently",
    "text/dev/taiwan": "some characters are misread confidently",
}


@pytest.fixture(scope="module")
def score(shared, server):
    """The shared scorer's metrics for a set, through HTTP."""
    spec = importlib.util.spec_from_file_location("score", shared / "tools/score.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return cache(lambda name: module.score_service(server.url, shared / "plates" / name, {}))


@pytest.mark.parametrize("name", FLOORS)
def test_accuracy(score, name):
    metrics = score(name)
    assert all(metrics[key] >= floor for key, floor in FLOORS[name].items()), metrics


def test_false_detections(score):
    assert score("dev/no-plates")["false_per_100"] <= 2


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="see docs/model.md")
@pytest.mark.parametrize(
    ("name", "metric", "goal"),
    [
        ("dev/open-images", "ap50", 77),
        ("dev/ccpd-hard", "right", 94),
        ("dev/openalpr", "right", 95),
        ("text/dev/kazakhstan-far", "right", 85),
        ("text/dev/taiwan", "right", 80),
    ],
)
def test_goals_that_are_not_met(score, name, metric, goal):
    assert score(name)[metric] >= goal


@pytest.mark.parametrize(
    "name",
    [
        mark_known_failure(name, CONFIDENT_ERRORS[name]) if name in CONFIDENT_ERRORS else name
        for name, floors in FLOORS.items()
        if "right" in floors
    ],
)
def test_confident_texts_are_correct(detector, shared, name):
    """In every set with text, at most 1% of correctly labelled plates are confident and wrong."""
    images = read_jsonl(shared / "plates" / name)
    images = [each for each in images if int(each.path.stem) not in WRONG_LABELS.get(name, ())]
    assert compute_metrics(predict(detector, images))["sure_wrong"] <= 1


@pytest.mark.parametrize("name", ["dev/vietnam-street", "dev/europe", "text/dev/korea"])
def test_clpd_eval_agrees_with_the_shared_scorer(score, shared, capsys, name):
    assert main(["eval", str(shared / "plates" / name)]) == 0
    ours, theirs = json.loads(capsys.readouterr().out), score(name)
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=0.3)


def test_row_counts(detector, shared):
    assert min(measure_row_accuracy(detector, shared / "plates/dev").values()) >= 95
