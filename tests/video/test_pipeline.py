"""From frames to events, with the real model, on synthetic scenes."""

import cv2
import numpy as np
import pytest

from clpd import OptionError
from clpd.scheduling.batching import run_task_sync
from clpd.text.alphabet import normalize_text
from clpd.video.options import WatchOptions
from clpd.video.pipeline import VideoPipeline
from tests.clips import RATE, Vehicle, create_approach, render_frames
from tests.support import wrap_network

WAITING = Vehicle(
    1, [(0.5, 250, 150, 80), (1.5, 320, 240, 140), (22, 320, 240, 140), (23, 420, 330, 190)]
)


def watch_frames(model, frames, is_live=False, **options):
    """Return each event, with the time at which it was published."""
    pipeline, events = VideoPipeline("gate", WatchOptions(**options), model.manifest, is_live), []
    for index, pixels in enumerate(frames):
        if (now := index / RATE) >= pipeline.next_analysis_time:
            task = pipeline.analyze_frame(pixels, now)
            events += [(event, now) for event in run_task_sync(model, task)]
    return events + [(event, np.inf) for event in pipeline.collect_events()]


def assert_one_event_each(events, vehicles):
    texts = sorted(normalize_text(event.text or "") for event, _ in events)
    assert texts == sorted(normalize_text(vehicle.text) for vehicle in vehicles)


def hide_between(start, end):
    def edit(pixels, now):
        if start <= now < end:
            pixels[:] = 70

    return edit


def park(seed, start, end):
    return Vehicle(seed, [(start, 300, 200, 120), (end, 300, 200, 120)])


SCENES = {
    "one car": ([create_approach(1, 0.5)], 3),
    "brief occlusion": ([create_approach(1, 0.2, 4)], 4.5, hide_between(1.5, 2.7)),
    "long occlusion while waiting": ([WAITING], 24, hide_between(8, 19)),
    "parked throughout": ([park(2, 0, 9)], 6),
    "stationary cars that vanish": ([park(1, 0, 2), park(2, 2.5, 4.5), park(3, 5, 7)], 7.5),
    "following closely": ([create_approach(seed, 1.1 * seed - 0.9) for seed in (1, 2, 3)], 5),
    "cut to another car at the same position": (
        [Vehicle(seed, [(seed, 300, 200, 120), (seed + 0.99, 310, 220, 140)]) for seed in (1, 2)],
        3.5,
    ),
    "away along the optical axis, and back": (
        [
            Vehicle(1, [(0, 320, 180, 200), (7, 320, 180, 60)]),
            Vehicle(1, [(17, 320, 180, 60), (19, 320, 180, 150)]),
        ],
        19,
    ),
    "same car again later": ([create_approach(1, 0.2), create_approach(1, 12)], 15),
}


@pytest.mark.slow
@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("scene", SCENES)
def test_one_event_for_each_vehicle(detector, scene, is_live):
    events = watch_frames(detector.model, render_frames(*SCENES[scene]), is_live)
    assert_one_event_each(events, SCENES[scene][0])


def test_live_event_is_published_while_its_car_waits(detector):
    [(event, published)] = watch_frames(detector.model, render_frames([WAITING], 3), is_live=True)
    assert published <= 2
    assert event.text_confidence >= 0.9
    assert (event.direction, event.arrived, event.partial) == ("approaching", True, False)
    plate = event.plate
    assert (plate.text, plate.candidates) == (event.text, event.candidates)
    assert "".join(event.groups) == "".join(line.text for line in plate.lines) == event.text


@pytest.mark.slow
def test_live_event_that_is_never_confident_is_published_after_its_track_ends(detector):
    def blur(pixels, _):
        pixels[:] = cv2.GaussianBlur(pixels, (0, 0), 1.4)

    far = Vehicle(1, [(0.2, 200, 150, 60), (2, 330, 200, 64)])
    [(event, published)] = watch_frames(detector.model, render_frames([far], 7, blur), is_live=True)
    assert event.text_confidence < 0.9
    assert 2 < published < 6


def test_truncated_plate_gives_no_text(detector):
    along_the_border = Vehicle(1, [(0, 600, 100, 150), (2, 600, 280, 150)])
    [(event, _)] = watch_frames(detector.model, render_frames([along_the_border], 2))
    assert (event.text, event.candidates, event.plate.truncated) == (None, [], True)
    assert event.plate.text is None


def test_overlay_with_a_plate_number_gives_no_event(detector):
    def draw_overlay(pixels, now):
        clock = f"2026-03-01 10:00:0{now:.0f}"
        for text, origin in (clock, (10, 30)), ("LAST 34AB123", (400, 340)):
            cv2.putText(pixels, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)

    assert watch_frames(detector.model, render_frames([], 3, draw_overlay)) == []


@pytest.mark.parametrize(
    ("options", "index"),
    [
        ({"region": (0, 0, 320, 360)}, 0),
        ({"ignore": [(0, 0, 320, 360)]}, 1),
        ({"region": (960, 0, 1920, 1080), "frame_size": "1920x1080"}, 1),
    ],
)
def test_region_and_ignore_follow_a_change_of_resolution(detector, options, index):
    cars = [Vehicle(n, [(0, x, 150, 90), (1.2, x, 250, 110)]) for n, x in ((1, 160), (2, 480))]
    frames = (
        pixels if number < RATE / 2 else cv2.resize(pixels, None, fx=2.5, fy=2.5)
        for number, pixels in enumerate(render_frames(cars, 1.2))
    )
    events = watch_frames(detector.model, frames, **options)
    assert_one_event_each(events, [cars[index]])
    assert events[0][0].end > 1


def test_region_outside_the_frame_is_an_error(detector):
    with pytest.raises(OptionError, match="outside"):
        watch_frames(detector.model, render_frames([], 0.1), region=(700, 0, 900, 100))


def test_sideways_camera(detector):
    frames = (np.rot90(pixels).copy() for pixels in render_frames([create_approach(1, 0, 1)], 1))
    events = watch_frames(detector.model, frames, rotate=90)
    assert_one_event_each(events, [create_approach(1, 0)])
    assert events[0][0].direction == "approaching"


def test_static_scene_is_not_searched_again(detector):
    calls = []
    model = wrap_network(detector.model, "finder", lambda run, batch: calls.append(1) or run(batch))
    watch_frames(model, render_frames([], 0.01))
    first_frame_count = len(calls)
    watch_frames(model, render_frames([], 4.5))
    assert len(calls) == 2 * first_frame_count


@pytest.mark.slow
def test_stationary_plate_in_a_searched_area_gives_one_event(detector):
    def blink(pixels, now):
        cv2.rectangle(pixels, (200, 170), (440, 310), (255 * (int(now * 5) % 2),) * 3, 8)

    assert_one_event_each(
        watch_frames(detector.model, render_frames([WAITING], 4.5, blink)), [WAITING]
    )


@pytest.mark.slow
def test_more_than_50_plates_in_a_frame_all_give_events(detector):
    tiles = [
        next(render_frames([park(seed, 0, 1)], 0.01))[155:245, 210:390] for seed in range(1, 65)
    ]
    sheet = np.vstack([np.hstack(tiles[row : row + 8]) for row in range(0, 64, 8)])
    assert len(watch_frames(detector.model, [sheet] * 6)) > 60
