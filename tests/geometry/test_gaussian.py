import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from clpd.geometry.gaussian import (
    IGNORED,
    NEGATIVE,
    Gaussian,
    assign_cells,
    evaluate_gaussian,
    gaussian_nms,
)
from clpd.geometry.quads import box_to_corners, create_rotation, transform_points

seeded = settings(derandomize=True, deadline=None, database=None)
any_quads = arrays(
    float, st.tuples(st.integers(1, 12), st.just(4), st.just(2)), elements=st.integers(-40, 40)
)


def compute_corner_confidences(predicted, true):
    return evaluate_gaussian(
        predicted - true, np.array([Gaussian.from_quad(quad).whitening for quad in true])
    )


def create_quads(*xyxy):
    return box_to_corners(np.array(xyxy).reshape(-1, 4))


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        ((0, 0), 1),
        ((2, 0), math.exp(-4 / 16)),
        ((0, 1), math.exp(-1 / 4)),
        ((2, -2), math.exp(-1.25)),
    ],
)
def test_confidence_targets_follow_the_formula(offset, expected):
    true = create_quads((0, 0, 8, 2))
    assert compute_corner_confidences(true + offset, true) == pytest.approx(
        np.full((1, 4), expected)
    )


@seeded
@given(st.floats(-180, 180), st.permutations(range(4)))
def test_rotation_and_corner_order_change_nothing(degrees, order):
    true = np.array([[[0, 0], [9, 1], [8, 4], [1, 3.5]]])
    predicted = true + np.array([[1, 0], [0, 1], [-1, 2], [0.5, 0.5]])
    moved = [
        transform_points(quad[:, order], create_rotation(degrees)) for quad in (predicted, true)
    ]
    assert compute_corner_confidences(*moved) == pytest.approx(
        compute_corner_confidences(predicted, true)[:, order]
    )


@seeded
@given(any_quads)
def test_points_lines_and_crossed_quads_stay_finite(quads):
    assert (compute_corner_confidences(quads, quads) == 1).all()
    values = compute_corner_confidences(quads + 1, quads)
    assert ((values >= 0) & (values <= 1)).all()
    assert np.isfinite(assign_cells(quads, 6, 6).weight).all()


def test_no_plates_leave_every_cell_negative():
    assert (assign_cells(create_quads(), 3, 4).owner == NEGATIVE).all()


def test_cells_at_or_above_the_level_are_positive_and_weighted():
    owner, weight = assign_cells(create_quads((0.5, 1.5, 8.5, 3.5)), 5, 9)
    dx, dy = np.meshgrid(np.arange(9) - 4, np.arange(5) - 2)
    g = np.exp(-0.5 * (dx**2 / 8 + dy**2 / 2))
    assert (owner == np.where(g >= 0.6, 0, NEGATIVE)).all()
    assert weight == pytest.approx(g * (g >= 0.6))


def test_a_cell_that_two_plates_claim_is_ignored():
    owner, weight = assign_cells(create_quads((0, 0, 5, 1), (4, 0, 9, 1)), 1, 9)
    assert owner.tolist() == [[0, 0, 0, 0, IGNORED, 1, 1, 1, 1]]
    assert weight[0, 4] == 0


def test_a_plate_that_claims_no_cell_gets_the_nearest():
    owner, weight = assign_cells(create_quads((2.05, 1.05, 2.15, 1.1)), 3, 4)
    assert np.argwhere(owner == 0).tolist() == [[1, 2]]
    assert weight[1, 2] > 0


@pytest.mark.parametrize(("shift", "expected"), [(21, [1]), (22, [1, 0])])
def test_nms_threshold_is_a_mean_g_of_a_tenth(shift, expected):
    # exp(-d² / (2 · 2 · 50)) = 0.1 at d = 21.46
    quads = create_quads((shift, 0, 50 + shift, 16), (0, 0, 50, 16))
    assert gaussian_nms(quads, np.array([0.5, 0.9])) == expected


def test_nms_distances_scale_with_the_pixel_size():
    quads, scores = (
        create_quads((0, 0, 2000, 600), (90, 90, 2090, 690), (2000, 0, 4000, 600)),
        [3, 2, 1],
    )
    assert gaussian_nms(quads, np.array(scores)) == [0, 1, 2]
    assert gaussian_nms(quads, np.array(scores), pixel_sizes=np.full(3, 30)) == [0, 2]


def test_coarse_candidate_suppresses_its_duplicate_but_not_a_neighbour():
    quads = create_quads((669, 209, 839, 260), (704, 194, 767, 219), (680, 212, 800, 258))
    assert gaussian_nms(quads, np.array([3, 2, 1]), np.array([8, 3.3, 3.3]), None, 0.5) == [0, 1]


@seeded
@given(any_quads)
def test_candidate_is_dropped_exactly_when_a_better_one_suppresses_it(quads):
    kept = gaussian_nms(quads, -np.arange(len(quads)))
    for index in range(len(quads)):
        pairs = (quads[[better, index]] for better in kept if better < index)
        suppressed = any(gaussian_nms(pair, np.array([1, 0])) == [0] for pair in pairs)
        assert suppressed == (index not in kept)


@seeded
@given(any_quads, st.integers(1, 9))
def test_nms_among_neighbours_equals_nms_among_all(quads, stretch):
    quads, remaining, expected = quads * stretch / 4, list(range(len(quads))), []
    while remaining:
        expected.append(best := remaining.pop(0))
        gaussian = Gaussian.from_quad(quads[best], 2)
        remaining = [
            other
            for other in remaining
            if evaluate_gaussian(quads[other] - quads[best], gaussian.whitening).mean() <= 0.1
        ]
    assert gaussian_nms(quads, -np.arange(len(quads), dtype=float)) == expected
