"""The tracker and the vote, on simulated observations."""

import gc
from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from clpd.geometry.quads import box_to_corners
from clpd.video.assignment import solve_assignment
from clpd.video.config import TrackerConfig
from clpd.video.kalman import KalmanFilter
from clpd.video.observations import Observation
from clpd.video.tracking import Tracker
from clpd.video.tracks import TrackState
from clpd.video.trajectory import Trajectory
from clpd.video.voting import TextVoter
from tests.support import ROOT
from tests.video.simulator import OPPOSITE, create_observation, run_tracker, simulate_traffic


def show_plate(start, end, text, confidence=0.98, speed=0, x=100, y=100, width=120, **reading):
    """Return frames at 10 Hz in which a plate moves right at `speed` pixels a second."""
    frames = []
    for now in np.arange(start, end - 1e-6, 0.1).tolist():
        left = x + speed * (now - start)
        box = left, y, left + width, y + 26
        frames.append((now, [create_observation(now, (text, confidence), box=box, **reading)]))
    return frames


def show_nothing(start, end):
    return [(now, []) for now in np.arange(start, end - 1e-6, 0.2).tolist()]


def get_texts(frames, is_live=True):
    return [result.text for result in run_tracker(frames, is_live)]


def vote(*observations):
    voter = TextVoter()
    for observation in observations:
        voter.add(observation)
    return voter


@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, 40), marks=pytest.mark.slow)], ids=["few", "many"]
)
@pytest.mark.parametrize("is_live", [False, True])
def test_each_simulated_vehicle_gives_exactly_one_correct_event(seeds, is_live):
    direction_outcomes = Counter()
    for seed in seeds:
        vehicles, frames = simulate_traffic(seed)
        results, directions = run_tracker(frames, is_live), {v.text: v.direction for v in vehicles}
        assert sorted(result.text for result in results) == sorted(directions), seed
        for result in results:
            expected = directions[result.text]
            assert result.arrived == (expected is not None), seed
            assert (result.confidence >= 0.9, result.partial) == (True, False), seed
            assert result.direction != OPPOSITE.get(expected, ""), seed
            assert result.delay <= 0.5, seed
            direction_outcomes[result.direction == expected] += 1
    assert direction_outcomes[True] >= 0.95 * direction_outcomes.total()


def test_assignment_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    for _ in range(150):
        costs = rng.uniform(-1, 1.5, rng.integers(0, 5, 2))
        costs[rng.random(costs.shape) < 0.3] = np.inf
        savings = np.pad((1 - costs).clip(0), [(0, 4 - size) for size in costs.shape])
        expected = max(savings[range(4), order].sum() for order in permutations(range(4)))
        pairs = solve_assignment(costs)
        assert len({row for row, _ in pairs}) == len({column for _, column in pairs}) == len(pairs)
        assert sum(1 - costs[pair] for pair in pairs) == pytest.approx(expected)


def test_kalman_filter_learns_velocity_and_grows_uncertain_without_updates():
    motion = KalmanFilter(np.zeros(2), 0, TrackerConfig())
    for step in range(1, 10):
        motion.update(np.array([20.0, -5.0]) * step, step / 10)
    assert motion.predict_position(1.5) == pytest.approx([300, -75], abs=1)
    assert motion.predict_std(1) < 0.2 < motion.predict_std(1.5)


def test_track_goes_through_its_states():
    tracker, states = Tracker(is_live=True), []
    frames = show_plate(0, 1, "AB123CD", speed=200) + show_plate(1, 2, "AB123CD", x=300)
    for seconds, observations in [*frames, (2, [])]:
        tracker.update(observations, seconds)
        states.append(tracker.tracks[0].state)
    assert list(dict.fromkeys(states)) == list(TrackState)


def test_illegible_plates_that_cross_keep_their_tracks():
    tracker, owners = Tracker(is_live=False), set()
    for step in range(20):
        boxes = [(x, y, x + 100, y + 22) for x, y in ((40 * step, 100), (760 - 40 * step, 130))]
        observations = [create_observation(step / 10, box=box) for box in boxes]
        owners.add(tuple(tracker.update(observations, step / 10)))
    assert len(owners) == 1


@pytest.mark.parametrize("gap", [0.4, 5, 52])
@pytest.mark.parametrize(("text", "confidence"), [("AB124CD", 0.98), ("XY987ZZ", 0.4)])
def test_new_plate_at_stationary_track_position_creates_track(text, confidence, gap):
    frames = show_plate(0, 8, "AB123CD") + show_nothing(8, start := 8 + gap)
    frames += show_plate(start, start + 0.2, text, min(confidence, 0.6))
    frames += show_plate(start + 0.2, start + 2, text, confidence)
    assert get_texts(frames) == ["AB123CD", text]


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(("speed", "event_count"), [(0, 1), (100, 2)])
def test_parked_car_is_remembered_unless_it_drives_back_in(is_live, speed, event_count):
    frames = show_plate(0, 5, "AB123CD") + show_nothing(5, 60)
    frames += show_plate(60, 62, "AB123CD", speed=speed)
    assert len(run_tracker(frames, is_live)) == event_count


@pytest.mark.parametrize("is_live", [False, True])
def test_car_that_was_in_view_at_the_start_has_not_arrived(is_live):
    departure = show_plate(0, 2, "AB123CD") + show_plate(2, 4, "AB123CD", speed=200)
    arrival = show_nothing(0, 2) + show_plate(2, 4, "AB123CD", speed=200)
    arrivals = [[r.arrived for r in run_tracker(each, is_live)] for each in (departure, arrival)]
    assert arrivals == [[False], [True]]


def test_car_that_becomes_legible_long_after_parking_has_not_arrived():
    frames = show_plate(0, 1, "AB123CD", 0.6, speed=200) + show_plate(1, 70, "AB123CD", 0.6, x=300)
    [result] = run_tracker(frames + show_plate(70, 72, "AB123CD", x=300), is_live=True)
    assert (result.confidence >= 0.9, result.arrived) == (True, False)


def test_parked_car_gives_no_second_event_after_reconnection():
    tracker = Tracker(is_live=True)
    for start in 0, 30:
        tracker.restart()
        published = []
        for seconds, observations in show_plate(start, start + 5, "AB123CD"):
            tracker.update(observations, seconds)
            published += tracker.collect_finished(seconds)
        assert len(published) == (start == 0)


def test_each_of_200_plates_in_a_frame_gives_an_event():
    boxes = [(130 * x, 40 * y, 130 * x + 120, 40 * y + 26) for x in range(10) for y in range(20)]
    frames = [
        (now, [create_observation(now, (f"AB{n:03}", 0.99), box=b) for n, b in enumerate(boxes)])
        for now in (0, 0.1, 0.2)
    ]
    assert len(set(get_texts(frames, is_live=False))) == 200


def combine_frames(*sequences):
    return [
        (frames[0][0], [each for _, observations in frames for each in observations])
        for frames in zip(*sequences, strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "confidence", "y", "speed", "is_panel"),
    [
        ("5550142", 0.98, 530, 0, True),
        ("122", 0.98, 670, 99, True),
        ("5550142", 0.98, 200, 99, True),
        ("TEL5550142", 0.98, 200, 99, True),
        ("WIDELOAD", 0.6, 200, 99, True),
        ("XY987ZZ", 0.98, 530, 99, False),  # a trailer's, or a second country's
        ("5550142", 0.98, 50, 99, False),
        ("5550142", 0.98, 900, 99, False),
        ("5550142", 0.98, 200, 0, False),  # parked in the next row
        ("XY987ZZ", 0.6, 530, 0, False),
    ],
)
@pytest.mark.parametrize("is_live", [False, True])
def test_lettering_on_a_vehicle_gives_no_event(text, confidence, y, speed, is_panel, is_live):
    plate = show_plate(0, 2, "KT482MX", speed=speed, y=600)
    frames = combine_frames(plate, show_plate(0, 2, text, confidence, speed=speed, y=y))
    assert set(get_texts(frames, is_live)) == {"KT482MX"} | (set() if is_panel else {text})


def test_panel_gives_no_event_although_its_plate_is_seldom_detected():
    plate = show_plate(0, 2, "KT482MX", speed=99, y=200)
    plate = [(now, each if index % 4 == 0 else []) for index, (now, each) in enumerate(plate)]
    frames = combine_frames(plate, show_plate(0, 2, "122", speed=99))
    assert get_texts(frames, is_live=False) == ["KT482MX"]


@pytest.mark.parametrize(("text", "confidence"), [("5550142", 0.98), ("XY987ZZ", 0.6)])
@pytest.mark.parametrize("is_live", [False, True])
def test_plate_at_another_speed_is_no_panel(text, confidence, is_live):
    plate = show_plate(0, 3, "KT482MX", speed=99, y=200)
    frames = combine_frames(plate, show_plate(0, 3, text, confidence, speed=70))
    assert set(get_texts(frames, is_live)) == {"KT482MX", text}


def test_text_hidden_by_a_post_is_completed_once_the_plate_emerges():
    frames = show_plate(0, 3, "XK933", 0.99, width=100) + show_plate(3, 4, "XK9333", 0.95)
    assert get_texts(frames, is_live=False) == ["XK9333"]
    assert get_texts(frames) == ["XK933", "XK9333"]


def test_one_confident_longer_reading_makes_the_text_partial():
    readings = [create_observation(0, ("XK933", 0.99)) for _ in range(20)]
    assert not vote(*readings, create_observation(0, ("XK9333", 0.6))).is_partial
    voter = vote(*readings, create_observation(0, ("XK9333", 0.92)))
    assert (voter.text, voter.is_partial) == ("XK933", True)


def test_occlusion_that_never_clears_makes_the_text_partial():
    occluded = [create_observation(0, ("XK933", 0.48), partial=0.95) for _ in range(5)]
    voter = vote(*occluded, *(create_observation(0, ("XK933", 0.99)) for _ in range(3)))
    assert (voter.text, voter.is_partial) == ("XK933", True)
    cleared = vote(*occluded, *(create_observation(0, ("XK9333", 0.99)) for _ in range(3)))
    assert (cleared.text, cleared.is_partial) == ("XK9333", False)


@pytest.mark.parametrize("change", [(0, 0, -40, 0), (40, 0, 0, 0), (0, 0, 0, -8), (6, 0, -6, 0)])
def test_occluder_or_rotation_is_not_motion(change):
    trajectory = Trajectory()
    for fraction in np.linspace(0, 1, 10):
        trajectory.add(box_to_corners((100, 100, 220, 126) + fraction * np.array(change)))
    assert trajectory.fit_direction() is None


@pytest.mark.parametrize("rotation_count", range(4))
def test_direction_holds_for_a_rotated_camera_and_a_long_trajectory(rotation_count):
    rotation, trajectory = np.linalg.matrix_power([[0, 1], [-1, 0]], rotation_count), Trajectory()
    for x in range(1000):
        trajectory.add(box_to_corners((x, 100, x + 120, 126)) @ rotation)
    assert trajectory.fit_direction() == "right"


def test_frames_that_each_misread_another_character_add_up_to_the_text():
    texts = "XBC123", "AXC123", "ABX123", "ABCX23", "ABC1X3"
    voter = vote(*(create_observation(0, (text, 0.6)) for text in texts))
    assert voter.text == "ABC123"
    assert 0.3 < voter.confidence < 0.9


def test_small_plate_needs_more_to_be_confident():
    def get_confidence(confidence, width):
        box = 0, 0, width, 20
        return vote(*(create_observation(0, ("AB12", confidence), box=box) for _ in range(5)))

    assert get_confidence(0.93, 60).confidence < 0.9
    assert min(get_confidence(0.93, 120).confidence, get_confidence(0.995, 60).confidence) > 0.9


def test_repetition_adds_no_confidence_and_one_frame_is_never_confident():
    voter = vote(*(create_observation(0, ("AB12", 0.8), ("A812", 0.15)) for _ in range(50)))
    assert voter.confidence == pytest.approx(0.8)
    assert vote(create_observation(0, ("AB12", 1.0))).confidence < 0.9


def test_groups_are_voted_over_frames():
    layouts = ["{}{} {} {}{}"] + ["{} {}{} {}{}"] * 3
    voter = vote(*(create_observation(0, ("BNA23", 0.98), layout=each) for each in layouts))
    assert voter.build_recognition(voter.candidates).rows == [["B", "NA", "23"]]


@pytest.mark.slow
def test_memory_is_bounded_while_traffic_passes_a_parked_car():
    tracker, observation_counts = Tracker(is_live=True), []
    for index in range(240):
        start = 4 * index
        parked = show_plate(start, start + 1, "AB123CD")
        passing = show_plate(start, start + 1, f"XY{index}Z{index}", speed=99, y=200)
        for seconds, observations in combine_frames(parked, passing):
            tracker.update(observations, seconds)
            list(tracker.collect_finished(seconds))
        if index in (119, 239):
            gc.collect()
            observation_counts.append(sum(type(each) is Observation for each in gc.get_objects()))
    assert observation_counts[1] <= observation_counts[0] + 10


def test_manual_gives_every_parameter_with_its_value():
    manual = (ROOT / "docs/video.md").read_text()
    for name, value in vars(TrackerConfig()).items():
        assert f"| `{name}` | {value:g} |" in manual
