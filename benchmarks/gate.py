"""A gate camera's video, composed from images of cars with known plates."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.conditions import Sources, load_car
from clpd.common.arrays import Pixels
from clpd.datasets.discovery import read_datasets
from clpd.geometry.quads import create_scaling
from clpd.imaging.pyramid import Pyramid
from clpd.text.alphabet import normalize_text

SIZE_WH, RATE = (1920, 1080), 25
_SETS = "openalpr", "europe", "ccpd-green"
_MIN_SOURCE_WIDTH = 80
_MARGINS = 2.2, 1.8, 0.9  # in plate widths: beside, above and below its plate's centre
_SENSOR_NOISE = 2.0


class Vehicle(NamedTuple):
    text: str
    image: Pyramid
    plate: tuple[float, float, float]  # its centre and width in the image
    path: list[tuple[float, float, float, float]]  # seconds, x, y, plate width

    @property
    def direction(self) -> str:
        return "approaching" if self.path[-1][3] > self.path[0][3] else "receding"


def plan_traffic(dev: Path, count: int, seed: int = 0) -> list[Vehicle]:
    """Return vehicles that approach or recede. A third wait, and a third follow closely."""
    rng, vehicles, now = np.random.default_rng(seed), list[Vehicle](), 1.0
    samples = [
        sample for each in read_datasets([dev / name for name in _SETS]).values() for sample in each
    ]
    usable = {
        normalize_text(sample.plates[0].text): sample
        for sample in samples
        if len(sample.plates) == 1
        and sample.plates[0].text
        and np.ptp(sample.plates[0].box[::2]) >= _MIN_SOURCE_WIDTH
    }
    for text in rng.permutation(list(usable))[:count].tolist():
        pixels, corners = load_car(usable[text])
        (x, y), width = corners.mean(0), np.ptp(corners[:, 0])
        left, top = max(int(x - _MARGINS[0] * width), 0), max(int(y - _MARGINS[1] * width), 0)
        image = pixels[top : int(y + _MARGINS[2] * width), left : int(x + _MARGINS[0] * width)]
        wait, x_offset = rng.uniform(1, 3) * (rng.random() < 1 / 3), rng.uniform(-90, 90)
        positions: list[tuple[float, float, float]] = [
            (700 + x_offset, 220, 55),
            (950 + x_offset, 640, 140),
            (950 + x_offset, 640, 140),
            (1200 + x_offset, 1260, 210),
        ]
        times = np.cumsum([0, rng.uniform(1.2, 2), wait + 1e-3, rng.uniform(0.7, 1.1)])
        is_following = rng.random() < 1 / 3
        if not is_following and rng.random() < 0.3:
            positions, times = positions[::-1], times[-1] - times[::-1]
        path = [
            (now + seconds, *position) for seconds, position in zip(times, positions, strict=True)
        ]
        vehicles.append(Vehicle(text, Pyramid(image.copy()), (x - left, y - top, width), path))
        now += times[-1] + (-1.3 if is_following else rng.uniform(0, 1.5))
    return vehicles


def render_frames(dev: Path, vehicles: list[Vehicle], seconds: float) -> Iterator[Pixels]:
    """Yield BGR frames, over images of signs and clutter, with a clock and sensor noise."""
    rng = np.random.default_rng(0)
    scene = Sources(dev).create_clutter(rng, *SIZE_WH)
    noises = (
        rng.normal(0, _SENSOR_NOISE, (5, *scene.shape[:2], 1)).round().astype(np.int8).repeat(3, 3)
    )
    for index in range(int(seconds * RATE)):
        pixels, now, visible = scene.copy(), index / RATE, []
        for vehicle in vehicles:
            if vehicle.path[0][0] <= now <= vehicle.path[-1][0]:
                times, *columns = np.array(vehicle.path).T
                x, y, width = (float(np.interp(now, times, each)) for each in columns)
                visible.append((vehicle, x, y, width))
        for vehicle, x, y, width in sorted(visible, key=lambda each: each[3]):
            step = vehicle.plate[2] / width
            left, top = max(int(x - _MARGINS[0] * width), 0), max(int(y - _MARGINS[1] * width), 0)
            area = pixels[top : int(y + _MARGINS[2] * width), left : int(x + _MARGINS[0] * width)]
            if area.size:
                shift = vehicle.plate[0] + step * (left - x), vehicle.plate[1] + step * (top - y)
                area[:] = vehicle.image.warp(
                    create_scaling(step, step, shift), area.shape[1::-1], area.copy()
                )
        pixels = cv2.add(pixels, noises[rng.integers(len(noises))], dtype=cv2.CV_8U)
        clock = f"GATE-1 2026-03-01 10:{now // 60:02.0f}:{int(now % 60):02}"
        yield cv2.putText(
            pixels, clock, (20, 50), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (255, 255, 255), 2
        )
