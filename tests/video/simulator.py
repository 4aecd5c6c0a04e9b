"""A seeded simulator of what the detector reports to the tracker, through a pinhole camera."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from clpd.geometry.quads import box_to_corners
from clpd.text.recognition import Candidate, Recognition
from clpd.video.observations import Observation
from clpd.video.tracking import Tracker

OPPOSITE = {"approaching": "receding", "receding": "approaching", "left": "right", "right": "left"}
_CHARACTERS = list("ABCDEFGHJKLMNPRSTUVWXYZ23456789")
_PLATE_WH = np.array([0.52, 0.11])  # metres


def create_recognition(*candidates, partial=0.0, layout=None):
    layouts = {text: layout or "{}" * len(text) for text, _ in candidates}
    legibility = np.array([1 - partial, partial, 0, 0])
    return Recognition([Candidate(*each) for each in candidates], layouts, legibility)


def create_observation(seconds, *candidates, box=(100, 100, 220, 126), confidence=0.99, **reading):
    recognition = create_recognition(*candidates, **reading)
    return Observation(seconds, box_to_corners(box).astype(float), confidence, recognition)


class Result(NamedTuple):
    text: str
    confidence: float
    direction: str | None
    arrived: bool
    partial: bool
    seconds: float  # when it was published
    delay: float  # since its text became confident


def run_tracker(frames, is_live, tracker=None):
    """Return a result for each event that (seconds, observations) `frames` give."""
    tracker, results = tracker or Tracker(is_live), []
    for seconds, observations in [*frames, (np.inf, None)]:
        if observations is not None:
            tracker.update(observations, seconds)
        results += [
            Result(
                track.voter.text,
                track.voter.confidence,
                track.trajectory.fit_direction(),
                tracker.has_arrived(track),
                track.voter.is_partial,
                seconds,
                0 if track.confident_since is None else seconds - track.confident_since,
            )
            for track in tracker.collect_finished(seconds)
        ]
    return results


@dataclass
class Vehicle:
    text: str
    direction: str | None
    path: list  # of seconds, and metres to the right of and in front of the camera
    hidden: list = field(default_factory=list)  # periods without a detection
    glare: list = field(default_factory=list)  # periods with an illegible, weak detection
    behind_post: list = field(default_factory=list)  # periods without the last character


def _create_vehicle(rng, text, start):
    """It drives by, or waits halfway. A wait can have an occlusion or glare, or end in a cut."""
    direction, x_offset = rng.choice(list(OPPOSITE)), rng.uniform(-0.7, 0.7)
    if direction in ("approaching", "receding"):
        ends = np.array([(x_offset, 12), (x_offset + rng.uniform(-0.7, 0.7), 3.5)])
    else:
        distance = rng.uniform(5, 7)
        ends = np.array([(3.5, distance), (-3.5, distance + rng.uniform(-0.4, 0.4))])
    first, last = ends if direction in ("approaching", "left") else ends[::-1]
    half_time = np.linalg.norm(last - first) / rng.uniform(1, 4) / 2
    wait = rng.choice([0, rng.uniform(1, 4), rng.uniform(20, 30)])
    stop, middle = start + half_time, (first + 2 * last) / 3 if last[1] < 4 else (first + last) / 2
    path = [(start, *first), (stop, *middle), (stop + wait + 1e-3, *middle)]
    if not wait or rng.random() > 0.3:
        path.append((stop + wait + half_time, *last))
    vehicle = Vehicle(text, direction, path)
    if wait > 19:
        periods = vehicle.hidden if rng.random() < 0.5 else vehicle.glare
        periods.append((stop + 4, stop + rng.uniform(5, 18)))
    if rng.random() < 0.3:
        onset = start + rng.uniform(0.3, 0.6) * half_time
        vehicle.hidden.append((onset, onset + rng.uniform(0.1, 0.5) * half_time))
    if rng.random() < 0.3:
        onset = start + rng.uniform(0, 1) * half_time
        vehicle.behind_post.append((onset, onset + rng.uniform(0.1, 0.3)))
    return vehicle


def simulate_traffic(seed, vehicle_count=5):
    """Return the vehicles, and the (seconds, observations) of each frame.

    The first may be parked from the start. A quarter of the plates differ from the previous one
    in one character, as a fleet's do. A vehicle may follow closely, or replace another in a cut.
    """
    rng, vehicles, start = np.random.default_rng(seed), [], 1.0
    camera = rng.uniform(1500, 2200), rng.uniform(0, 2.5)  # focal length, height above the plates
    while len(vehicles) < vehicle_count:
        text = "".join(rng.choice(_CHARACTERS, 7))
        if vehicles and rng.random() < 0.25:
            text = _misread(rng, vehicles[-1].text)
        if text not in [each.text for each in vehicles]:
            vehicles.append(_create_vehicle(rng, text, start))
            start = vehicles[-1].path[-1][0] + rng.choice([-0.6, 0, rng.uniform(0, 4)])
    end = max(each.path[-1][0] for each in vehicles) + 1
    if rng.random() < 0.3:
        text = "".join(rng.choice(_CHARACTERS, 7))
        vehicles.append(Vehicle(text, None, [(0, 5.5, 8), (end, 5.5, 8)], glare=[(3, 13)]))
    return vehicles, [
        (now, list(filter(None, (_observe(rng, each, camera, now) for each in vehicles))))
        for now in np.arange(0, end, rng.choice([0.08, 0.1, 0.133])).tolist()
    ]


def _misread(rng, text):
    index = rng.integers(len(text))
    character = rng.choice([each for each in _CHARACTERS if each != text[index]])
    return text[:index] + character + text[index + 1 :]


def _observe(rng, vehicle, camera, now):
    def is_within(periods):
        return any(start <= now < end for start, end in periods)

    if not vehicle.path[0][0] <= now <= vehicle.path[-1][0]:
        return None
    if is_within(vehicle.hidden) or rng.random() < 0.03:
        return None
    (focal_length, height), (times, xs, zs) = camera, np.array(vehicle.path).T
    x, z = np.interp(now, times, xs), np.interp(now, times, zs)
    size = _PLATE_WH * focal_length / z
    centre = (960, 200) + focal_length * np.array([x, height]) / z
    corners = box_to_corners((*(centre - size / 2), *(centre + size / 2)))
    corners = corners + rng.normal(0, 0.3 + 0.004 * size[0], (4, 2))
    if is_within(vehicle.glare):
        return Observation(now, corners, rng.uniform(0.5, 0.9), create_recognition())
    text, confidence = vehicle.text, 1 - rng.uniform(0, 0.02) * (150 / size[0]) ** 2
    if is_within(vehicle.behind_post):
        text, confidence = text[:-1], 0.93
        corners[1:3, 0] -= size[0] / 7
    elif rng.random() < 0.1:
        text, confidence = _misread(rng, text), rng.uniform(0.2, 0.8)
    return Observation(now, corners, rng.uniform(0.97, 1), create_recognition((text, confidence)))
