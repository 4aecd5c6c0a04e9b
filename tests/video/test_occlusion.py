"""Occluders that the networks miss in some frames, on simulated observations."""

import numpy as np
import pytest

from clpd.video.observations import Observation
from clpd.video.occlusion import OcclusionHistory
from tests.video.simulator import create_observation, run_tracker

TEXT, PITCH = "ABCD2345", 16


def observe(seconds, x, visible_range, is_flagged=None):
    """Observe a plate whose left edge is at `x`, as far as it lies within `visible_range`.

    By default the networks flag it only if a character is cut, and miss a hidden whole one.
    """
    left, right = np.clip([x, x + PITCH * len(TEXT)], *visible_range)
    bounds = (np.array([left, right]) - x) / PITCH
    first, last = bounds.round().astype(int)
    if is_flagged is None:
        is_flagged = abs(bounds - bounds.round()).max() > 0.2
    candidate, box = (TEXT[first:last], 0.5 if is_flagged else 0.99), (left, 100, right, 126)
    return create_observation(seconds, candidate, box=box, partial=float(is_flagged))


def get_confident_texts(observations, is_live=True):
    results = run_tracker([(each.seconds, [each]) for each in observations], is_live)
    return [each.text for each in results if each.confidence >= 0.9 and not each.partial]


def emerge(side, speed, wait, departs, is_flagged=None):
    """The plate comes out from behind a wall at x = 500, and waits with one character hidden."""
    visible_range = (500, np.inf) if side == "left" else (-np.inf, 500)
    hidden = [*np.arange(4 * PITCH, PITCH, -speed / 10), *[PITCH] * (10 * wait)]
    hidden += [*np.arange(PITCH, -6 * PITCH, -8)] * departs
    xs = [500 - each if side == "left" else 500 + each - PITCH * len(TEXT) for each in hidden]
    return [observe(index / 10, x, visible_range, is_flagged) for index, x in enumerate(xs)]


@pytest.mark.parametrize("is_flagged", [None, False], ids=["flagged when cut", "never flagged"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("speed", "wait"), [(35, 2), (70, 30)])
def test_emerging_plate_is_confident_only_once_it_leaves_the_wall(side, speed, wait, is_flagged):
    for is_live in False, True:
        waiting = emerge(side, speed, wait, False, is_flagged)
        assert get_confident_texts(waiting, is_live) == []
    assert get_confident_texts(emerge(side, speed, wait, True, is_flagged)) == [TEXT]


@pytest.mark.parametrize("quarter_turns", [1, 2])
def test_emerging_plate_is_partial_for_a_rotated_camera(quarter_turns):
    rotation = np.linalg.matrix_power([[0, 1], [-1, 0]], quarter_turns)
    observations = [
        Observation(each.seconds, each.corners @ rotation, each.confidence, each.recognition)
        for each in emerge("right", 35, 2, departs=False)
    ]
    assert get_confident_texts(observations) == []


def test_unflagged_frames_at_the_same_position_do_not_clear_an_occlusion():
    observations = [observe(index / 10, 388, (0, 500), index < 2) for index in range(50)]
    assert get_confident_texts(observations) == []


def test_outline_that_shrinks_to_one_side_of_a_post_is_partial():
    across = [
        create_observation(index / 10, ("ABCD25", 0.4), box=(x, 100, x + 128, 126), partial=1)
        for index, x in enumerate([428, 424, 420])
    ]
    before = [observe(index / 10, 404, (0, 500)) for index in range(3, 20)]
    assert get_confident_texts(across + before) == []


def test_stationary_plate_is_confident_once_the_occluder_has_left():
    limits = [450, 460, 470] + [np.inf] * 10
    observations = [observe(index / 10, 388, (0, limit)) for index, limit in enumerate(limits)]
    assert get_confident_texts(observations) == [TEXT]


def test_passing_occluder_does_not_make_a_clear_text_partial():
    observations = [observe(i / 10, 100, (0, 500), is_flagged=5 <= i < 8) for i in range(50)]
    assert get_confident_texts(observations, is_live=False) == [TEXT]


def test_history_keeps_the_frequent_texts_of_a_bounded_number():
    history = OcclusionHistory()
    for _ in range(3):
        history.add(create_observation(0, (TEXT, 0.5), partial=1))
    for number in range(500):
        history.add(create_observation(0, (f"{number}", 0.1)))
    assert history.is_occluded(TEXT)
    assert len(history._counts) <= 200
