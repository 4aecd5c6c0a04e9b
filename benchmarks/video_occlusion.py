"""How often a vehicle behind a post gives an event that a shorter plate's row would match.

    python -m benchmarks.video_occlusion DIRECTORY... [--plates 200] [--hard] [--seed 0]

Validation images whose one-row plate is read confidently are animated as an approach to a camera,
once for each scenario. That reading is the expected text. Events are decided as a camera's are.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import cv2
import numpy as np
from numpy.random import Generator

from clpd import Detector
from clpd.common.arrays import Array, Pixels
from clpd.common.process import tune_process
from clpd.datasets.discovery import read_datasets
from clpd.geometry.quads import create_scaling
from clpd.imaging.decode import read_pixels
from clpd.imaging.pyramid import Pyramid
from clpd.models.model import Model
from clpd.scheduling.batching import run_task_sync
from clpd.text.alphabet import normalize_text
from clpd.text.recognition import HIGH_CONFIDENCE
from clpd.training.data.samples import is_held_out
from clpd.video.events import PlateEvent
from clpd.video.options import WatchOptions
from clpd.video.pipeline import VideoPipeline
from clpd.video.similarity import is_part_of

HIDING_SCENARIOS = (
    "stops with its leading end behind a post",
    "stops with its trailing end behind a post",
    "emerges from behind a wall, and pauses",
    "carries an object over one end",
)
SCENARIOS = (
    "no occluder",
    "stops beside a post",
    "drives past a post",
    *HIDING_SCENARIOS,
)
_FRAME_WH, _FRAME_RATE = (512, 224), 25
_MIN_WIDTH, _MIN_CHARACTER_COUNT = 70, 5
_HARD_CASE_ATTEMPTS = 4
_START_TIME, _WAIT_TIME, _DEPARTURE_TIME = 0.8, 1.5, 1.0


class Car(NamedTuple):
    """An image, with its plate's centre and width in pixels.

    `text_range` is the text's left and right end, in plate widths from that centre.
    """

    text: str
    image: Pyramid
    centre: Array
    width: float
    text_range: tuple[float, float]


class Approach:
    """A car that decelerates towards the camera, and an occluder that `scenario` positions.

    With one `seed`, all scenarios that hide an end of the stopped plate hide the same part.
    """

    def __init__(self, car: Car, scenario: str, seed: int) -> None:
        self._car, self._scenario, rng = car, scenario, np.random.default_rng(seed)
        self._widths = rng.uniform(45, 75), rng.uniform(110, 150)
        self.stop_time = _START_TIME + rng.uniform(1.5, 3.5)
        side = rng.choice([-1, 1])
        heading = -side if "trailing" in scenario or "wall" in scenario else side
        self._travel = heading * rng.uniform(0.3, 1.3) * self._widths[1]
        self._departs = scenario.startswith(("drives", "emerges"))
        self._wait_time = 0 if scenario.startswith("drives") else _WAIT_TIME
        self.duration = self.stop_time + self._wait_time + self._departs * _DEPARTURE_TIME
        # The occluder's two sides, in plate widths from the centre of the stopped plate.
        pitch = np.ptp(car.text_range) / len(car.text)
        inner = car.text_range[int(side > 0)] - side * pitch * rng.uniform(0.9, 1.2)
        if "beside" in scenario:
            inner = side * rng.uniform(0.5, 0.6)
        elif "drives" in scenario:
            inner = -side * rng.uniform(0, 0.5)
        thickness = pitch * rng.uniform(1.3, 4) + 10 * ("wall" in scenario)
        self._occluder = np.sort([inner, inner + side * thickness])
        colour = rng.integers(15, 240, rng.choice([1, 3]))
        shading = cv2.resize(rng.normal(0, rng.uniform(0, 20), (4, 24)), _FRAME_WH)
        self._texture = (colour + shading[..., None] * np.ones(3)).clip(0, 255).astype(np.uint8)
        self._blur = rng.uniform(0.3, 0.8)

    def render_frame(self, seconds: float) -> Pixels:
        """Return the BGR frame at `seconds`, with blur and compression."""
        car, (far_width, near_width) = self._car, self._widths
        remaining = max(1 - (seconds - _START_TIME) / (self.stop_time - _START_TIME), 0) ** 1.5
        departed = max(seconds - self.stop_time - self._wait_time, 0) / _DEPARTURE_TIME
        width = 1 / (remaining / far_width + (1 - remaining) / near_width)
        progress = (width - near_width) / (near_width - far_width)  # from -1 to 0 at the stop
        x = self._travel * progress + np.sign(self._travel) * near_width * departed
        centre = np.divide(_FRAME_WH, 2) + np.array([x, 20 + 50 * progress])
        pixels = np.full((*_FRAME_WH[::-1], 3), 110, np.uint8)
        if seconds >= _START_TIME:
            step = car.width / width
            to_image = create_scaling(step, step, car.centre - step * centre)
            pixels = car.image.warp(to_image, _FRAME_WH, pixels)
        if self._scenario != "no occluder":
            is_carried = self._scenario.startswith("carries")
            origin, scale = (centre[0], width) if is_carried else (_FRAME_WH[0] / 2, near_width)
            left, right = (origin + scale * self._occluder).clip(0).round().astype(int)
            pixels[:, left:right] = self._texture[:, left:right]
        blurred = cv2.GaussianBlur(pixels, (0, 0), self._blur)
        encoded = cv2.imencode(".jpg", blurred, (cv2.IMWRITE_JPEG_QUALITY, 70))[1]
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)


def select_cars(directories: list[Path], detector: Detector, rng: Generator) -> Iterator[Car]:
    """Yield the usable validation images of the datasets in `directories`, in random order."""
    images = [
        image
        for dataset in read_datasets(directories).values()
        for image in dataset
        if len(image.plates) == 1 and not image.is_crop and is_held_out(image)
    ]
    for index in rng.permutation(len(images)).tolist():
        pixels = read_pixels(images[index].path)
        for plate in detector.detect(pixels, read=True, crop="none")[:1]:
            text, lines = normalize_text(plate.text or ""), plate.lines or []
            centre, width = plate.corners.mean(0), float(np.ptp(plate.corners[:, 0]))
            is_legible = (plate.text_confidence or 0) >= HIGH_CONFIDENCE and width >= _MIN_WIDTH
            if is_legible and len(text) >= _MIN_CHARACTER_COUNT and len(lines) == 1:
                xs = (lines[0].corners[:, 0] - centre[0]) / width
                yield Car(text, Pyramid(pixels), centre, width, (xs.min(), xs.max()))


def watch_approach(approach: Approach, model: Model) -> list[PlateEvent]:
    """Return the events of a live camera. Only the frames that it analyses are rendered."""
    pipeline, events = VideoPipeline("gate", WatchOptions(), model.manifest, True), []
    for seconds in np.arange(0, approach.duration, 1 / _FRAME_RATE).tolist():
        if seconds >= pipeline.next_analysis_time:
            task = pipeline.analyze_frame(approach.render_frame(seconds), seconds)
            events += run_task_sync(model, task)
    return events + pipeline.collect_events()


def find_hard_case(car: Car, detector: Detector, rng: Generator) -> tuple[Car, int] | None:
    """Return `car` with a seed for which its stopped frame alone gives a confident fragment."""
    for seed in rng.integers(2**32, size=_HARD_CASE_ATTEMPTS).tolist():
        approach = Approach(car, HIDING_SCENARIOS[0], seed)
        frame = approach.render_frame(approach.stop_time)
        for plate in detector.detect(frame, read=True, crop="none"):
            is_fragment = is_part_of(normalize_text(plate.text or ""), car.text)
            if is_fragment and (plate.text_confidence or 0) >= HIGH_CONFIDENCE:
                return car, seed
    return None


def list_variants() -> dict[str, AbstractContextManager[Any]]:
    return {
        "as shipped": nullcontext(),
        "without geometry": patch("clpd.video.occlusion._shares_occluder", return_value=False),
    }


def classify_events(expected: str, events: list[PlateEvent]) -> set[str]:
    """Return the kinds of text among the events that could get a label."""
    texts = {
        normalize_text(event.text or "")
        for event in events
        if event.text_confidence >= HIGH_CONFIDENCE and not event.partial
    }
    return {
        "correct" if text == expected else "fragment" if is_part_of(text, expected) else "misread"
        for text in texts
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="Training sets of whole images.")
    parser.add_argument("--plates", type=int, default=200)
    parser.add_argument(
        "--hard",
        action="store_true",
        help="Use only occluders that a single frame does not reveal.",
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tune_process()
    detector, rng = Detector(), np.random.default_rng(arguments.seed)
    counts = defaultdict[str, Counter[str]](Counter)
    cars = select_cars(arguments.directories, detector, rng)
    cases: Iterator[tuple[Car, int]] = ((car, int(rng.integers(2**32))) for car in cars)
    if arguments.hard:
        cases = (case for car in cars if (case := find_hard_case(car, detector, rng)))
    for car, seed in islice(cases, arguments.plates):
        for scenario in HIDING_SCENARIOS if arguments.hard else SCENARIOS:
            approach = Approach(car, scenario, seed)
            for variant, context in list_variants().items():
                with context:
                    outcomes = classify_events(car.text, watch_approach(approach, detector.model))
                counts[f"{scenario}, {variant}"].update(["approaches", *outcomes])
    for name, totals in counts.items():
        print(f"{name}: {dict(sorted(totals.items()))}")


if __name__ == "__main__":
    main()
