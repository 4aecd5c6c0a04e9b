"""Recall in the conditions that users report, built from labelled images, through HTTP."""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from clpd import Client
from clpd.common.arrays import Array, Pixels, Quads
from clpd.datasets.discovery import read_datasets
from clpd.datasets.labels import LabelledImage
from clpd.geometry.quads import (
    box_to_corners,
    compute_bounding_boxes,
    compute_box_iou,
    create_rotation,
    create_scaling,
    transform_points,
)
from clpd.imaging.crops import encode_image
from clpd.imaging.decode import read_pixels
from clpd.imaging.pyramid import Pyramid
from clpd.synthetic.scenes import Car, draw_street

Case = tuple[Pixels, list[Quads]]
_PLATE_SETS = "ccpd-green", "openalpr", "vietnam-street"
_MIN_SOURCE_WIDTH = 70


class Sources:
    """Images with one clear plate, and images with none."""

    def __init__(self, dev: Path) -> None:
        sets = read_datasets([dev / name for name in _PLATE_SETS]).values()
        self.cars = [image for images in sets for image in filter(_has_one_clear_plate, images)]
        [self.empty] = read_datasets([dev / "no-plates"]).values()

    def sample_car(self, rng: Generator) -> tuple[Pixels, Quads]:
        return load_car(self.cars[rng.integers(len(self.cars))])

    def create_clutter(self, rng: Generator, width: int, height: int) -> Pixels:
        """Images without plates side by side, at their own resolution."""
        canvas = np.empty((height, width, 3), np.uint8)
        for top in range(0, height, 540):
            for left in range(0, width, 640):
                tile = canvas[top : top + 540, left : left + 640]
                image = read_pixels(self.empty[rng.integers(len(self.empty))].path)
                tile[:] = cv2.resize(image, tile.shape[1::-1])
        return canvas


def _has_one_clear_plate(image: LabelledImage) -> bool:
    return [plate.box[2] - plate.box[0] >= _MIN_SOURCE_WIDTH for plate in image.plates] == [True]


def load_car(image: LabelledImage) -> tuple[Pixels, Quads]:
    [plate] = image.plates
    corners = box_to_corners(plate.box) if plate.corners is None else plate.corners
    return read_pixels(image.path), corners


def paste_car(canvas: Pixels, car: tuple[Pixels, Quads], plate_width: float, area: Array) -> Quads:
    """Fill x1, y1, x2, y2 of the canvas with the car, its plate in the middle."""
    (pixels, plate), (left, top, right, bottom) = car, map(int, area)
    scale, size = plate_width / np.ptp(plate[:, 0]), (right - left, bottom - top)
    to_area = create_scaling(scale, scale, np.divide(size, 2) - scale * plate.mean(0))
    backdrop = canvas[top:bottom, left:right].copy()
    canvas[top:bottom, left:right] = Pyramid(pixels).warp(np.linalg.inv(to_area), size, backdrop)
    return transform_points(plate, create_scaling(1, 1, (left, top)) @ to_area)


def create_close_up(rng: Generator, sources: Sources, car: tuple[Pixels, Quads]) -> Case:
    canvas = sources.create_clutter(rng, 1280, 960)
    return canvas, [paste_car(canvas, car, 640, np.array([0, 0, 1280, 960]))]


def create_tight_crop(rng: Generator, _: Sources, car: tuple[Pixels, Quads]) -> Case:
    pixels, plate = car
    margin = rng.uniform(0.02, 0.08) * np.ptp(plate, axis=0)
    left, top = (plate.min(0) - margin).clip(0).astype(int)
    right, bottom = np.ceil(plate.max(0) + margin).astype(int)
    return pixels[top:bottom, left:right], [plate - (left, top)]


def _paste_at_random(
    rng: Generator, canvas: Pixels, car: tuple[Pixels, Quads], plate_width: float
) -> Case:
    size_wh = np.array([320, 240])
    corner = rng.integers(canvas.shape[1::-1] - size_wh)
    return canvas, [paste_car(canvas, car, plate_width, np.r_[corner, corner + size_wh])]


def create_small_in_4k(rng: Generator, sources: Sources, car: tuple[Pixels, Quads]) -> Case:
    return _paste_at_random(rng, sources.create_clutter(rng, 3840, 2160), car, 60)


def create_narrowest_by_default(
    rng: Generator, sources: Sources, car: tuple[Pixels, Quads]
) -> Case:
    return _paste_at_random(rng, sources.create_clutter(rng, 1920, 1080), car, 50)


def create_near_and_far(rng: Generator, sources: Sources, car: tuple[Pixels, Quads]) -> Case:
    canvas = sources.create_clutter(rng, 1920, 1080)
    near = paste_car(canvas, sources.sample_car(rng), 320, np.array([0, 0, 1300, 1080]))
    corner = rng.integers([1300, 0], [1600, 840])
    return canvas, [near, paste_car(canvas, car, 60, np.r_[corner, corner + np.array([320, 240])])]


def create_rolled(rng: Generator, _: Sources, car: tuple[Pixels, Quads]) -> Case:
    pixels, plate = car
    size = pixels.shape[1::-1]
    rotation = create_rotation(rng.uniform(25, 40) * rng.choice([-1, 1]))
    matrix = (
        create_scaling(1, 1, np.divide(size, 2)) @ rotation @ create_scaling(1, 1, -plate.mean(0))
    )
    return Pyramid(pixels).warp(np.linalg.inv(matrix), size), [transform_points(plate, matrix)]


def create_infrared(rng: Generator, _: Sources, car: tuple[Pixels, Quads]) -> Case:
    grey = cv2.cvtColor(car[0], cv2.COLOR_BGR2GRAY)
    dark = (0.3 * grey + rng.normal(0, 8, grey.shape)).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(dark, cv2.COLOR_GRAY2BGR), [car[1]]


def create_hard_shadow(rng: Generator, _: Sources, car: tuple[Pixels, Quads]) -> Case:
    """Its edge crosses the plate's middle at any angle, and it has a quarter of the brightness."""
    pixels, plate = car
    angle = rng.uniform(0, 2 * np.pi)
    ys, xs = np.indices(pixels.shape[:2]) - plate.mean(0)[::-1, None, None]
    is_shaded = xs * np.cos(angle) + ys * np.sin(angle) > 0
    return np.where(is_shaded[..., None], pixels // 4, pixels), [plate]


def create_synthetic_european(rng: Generator, _: Sources, __: tuple[Pixels, Quads]) -> Case:
    centre, width = rng.uniform((300, 250), (980, 550)), rng.uniform(50, 220)
    car = Car((centre[0], centre[1]), width, "europe", rng.normal(0, 4))
    street = draw_street(int(rng.integers(2**31)), (1280, 720), [car])
    return street.pixels, list(street.corners)


def create_thirty_plates(rng: Generator, sources: Sources, _: tuple[Pixels, Quads]) -> Case:
    canvas = sources.create_clutter(rng, 1920, 1080)
    corners = [np.array([320 * column, 216 * row]) for row in range(5) for column in range(6)]
    areas = [np.r_[corner, corner + np.array([320, 216])] for corner in corners]
    return canvas, [paste_car(canvas, sources.sample_car(rng), 90, area) for area in areas]


def add_overlays(rng: Generator, pixels: Pixels) -> Pixels:
    """In OpenCV's fonts, which training never draws with."""
    day, hour, minute = rng.integers(10, 24, 3)
    name = rng.choice(["CAM 01", "Camera 3", "GATE-2 EAST", "IPC 1080P", "Parking B2"])
    size = pixels.shape[1] / 1000 * rng.uniform(0.7, 1.3)
    texts = {f"2026-03-{day} {hour}:{minute}:07": (12, int(45 * size))}
    texts[str(name)] = pixels.shape[1] - int(260 * size), pixels.shape[0] - 15
    on_bar = rng.random() < 0.5
    for text, (x, y) in texts.items():
        (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 2)
        if on_bar:
            cv2.rectangle(pixels, (x - 5, y - height - 5), (x + width + 5, y + 7), (0, 0, 0), -1)
        cv2.putText(pixels, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, (255, 255, 255), 2)
    return pixels


CONDITIONS: list[Callable[[Generator, Sources, tuple[Pixels, Quads]], Case]] = [
    create_close_up,
    create_tight_crop,
    create_small_in_4k,
    create_narrowest_by_default,
    create_near_and_far,
    create_rolled,
    create_infrared,
    create_hard_shadow,
    create_synthetic_european,
    create_thirty_plates,
]


def measure_conditions(
    detect_boxes: Callable[[bytes], list[Array]], sources: Sources, count: int
) -> None:
    for condition in CONDITIONS:
        rng, hits = np.random.default_rng(0), []
        cases = count // 10 if condition is create_thirty_plates else count
        for index in rng.permutation(len(sources.cars))[:cases]:
            pixels, plates = condition(rng, sources, load_car(sources.cars[index]))
            boxes = detect_boxes(encode_image(pixels, "jpeg"))
            hits += [
                sum(compute_box_iou(compute_bounding_boxes(p), box) >= 0.5 for box in boxes)
                for p in plates
            ]
        recall, twice = 100 * np.mean(np.array(hits) > 0), sum(hit > 1 for hit in hits)
        name = condition.__name__.removeprefix("create_")
        print(f"{name:20} recall {recall:5.1f} of {len(hits)}, {twice} detected twice")
    rng = np.random.default_rng(0)
    images = (add_overlays(rng, read_pixels(image.path)) for image in sources.empty)
    false_count = np.mean([len(detect_boxes(encode_image(pixels, "jpeg"))) for pixels in images])
    print(f"{'overlays':20} false_count detections per 100 images {100 * false_count:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dev", type=Path, help="The directory of the evaluation sets.")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--count", type=int, default=150, help="Images for each condition.")
    arguments = parser.parse_args()
    with Client(arguments.url) as client:

        def detect_boxes(image: bytes) -> list[Array]:
            return [np.array(plate.box) for plate in client.detect(image, crop="none").plates]

        measure_conditions(detect_boxes, Sources(arguments.dev), arguments.count)


if __name__ == "__main__":
    main()
