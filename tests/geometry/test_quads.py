import cv2
import numpy as np
import pytest

from clpd.geometry.overlaps import find_overlapping, suppress_overlaps
from clpd.geometry.quads import (
    box_to_corners,
    compute_overlap_areas,
    compute_quad_iou,
    create_centred_rectangle,
    create_rotation,
    transform_points,
)


def sample_quad(rng, spread):
    shape = create_centred_rectangle(150, 40) + rng.normal(0, 2, (4, 2))
    return transform_points(shape, create_rotation(rng.normal(0, 20))) + rng.uniform(0, spread, 2)


def test_nearly_equal_quads_have_an_iou_of_1():
    rng = np.random.default_rng(0)
    for quad in (sample_quad(rng, 900) for _ in range(2000)):
        assert compute_quad_iou(quad, quad + rng.normal(0, 1e-5, (4, 2))) == pytest.approx(
            1, abs=1e-4
        )


def test_overlap_areas_match_opencv():
    rng = np.random.default_rng(0)
    for first, second in ((sample_quad(rng, 120), sample_quad(rng, 120)[::-1]) for _ in range(300)):
        expected = cv2.intersectConvexConvex(np.float32(first), np.float32(second))[0]
        assert compute_overlap_areas(first, second)[0] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("box", "expected"),
    [((4, 0, 14, 5), 30), ((10, 0, 20, 5), 0), ((2, 1, 4, 3), 4), ((3, 3, 3, 3), 0)],
)
def test_overlap_of_shared_edges_and_points(box, expected):
    boxes = box_to_corners((0, 0, 10, 5)), box_to_corners(box)
    assert compute_overlap_areas(*boxes)[0] == compute_overlap_areas(*boxes[::-1])[0] == expected


def test_suppression_equals_comparing_every_pair(monkeypatch):
    monkeypatch.setattr("clpd.geometry.overlaps._ROWS_PER_BLOCK", 7)
    rng, expected = np.random.default_rng(0), []
    quads, scores = np.array([sample_quad(rng, 300) for _ in range(60)]), rng.random(60)
    for index in np.argsort(-scores):
        areas = [compute_overlap_areas(quads[index], quads[other]) for other in expected]
        is_duplicate = any(shared > 0.4 * min(own) for shared, *own in areas)
        assert find_overlapping(quads[[index]], quads[expected], 0.4).tolist() == [is_duplicate]
        expected += [] if is_duplicate else [index]
    assert 7 < len(expected) < 50
    assert suppress_overlaps(quads, scores, 0.4).tolist() == expected
