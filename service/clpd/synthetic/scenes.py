"""Synthetic street images for tests, benchmarks and documentation, free of third-party rights."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Pixels, Quads
from clpd.geometry.quads import (
    box_to_corners,
    compute_homography,
    create_centred_rectangle,
    create_rotation,
    create_scaling,
    transform_points,
)
from clpd.imaging.drawing import composite_layer
from clpd.imaging.pyramid import Pyramid
from clpd.synthetic.lettering import Box, Colour, sample_colour
from clpd.synthetic.plates import SyntheticPlate, draw_plate

_CAR_WH = 800, 640
_PLATE_WIDTH = 220
_PLATE_CENTRE = 400, 385


class Car(NamedTuple):
    """The position and plate layout of one car, in image pixels."""

    centre: tuple[float, float]  # of its plate
    plate_width: float
    layout: str = "europe"
    roll: float = 0  # degrees clockwise


class Street(NamedTuple):
    """A BGR image and its labels, one per car."""

    pixels: Pixels
    corners: Quads  # (cars, 4, 2), of the plates
    rows: list[list[str]]  # the text rows of each registration


def draw_street(seed: int, size_wh: tuple[int, int], cars: list[Car]) -> Street:
    """Render `cars` in order on a gradient background. `seed` fixes texts and colours."""
    rng = np.random.default_rng(seed)
    sky_to_road = np.array(
        [(225, 200, 170), (215, 210, 200), (110, 125, 115), (92,) * 3, (78,) * 3]
    )
    pixels: Pixels = cv2.resize(sky_to_road.astype(np.uint8)[:, None], size_wh)
    corners, rows = [], []
    for car in cars:
        plate = draw_plate(rng, car.layout, 2 * _PLATE_WIDTH)
        layer, car_corners = draw_car(rng, plate)
        scale = car.plate_width / np.ptp(car_corners[:, 0])
        car_to_image = create_scaling(scale, scale, car.centre) @ create_rotation(car.roll)
        car_to_image = car_to_image @ create_scaling(1, 1, -car_corners.mean(0))
        composite_layer(pixels, Pyramid(layer).warp(np.linalg.inv(car_to_image), size_wh))
        corners.append(transform_points(car_corners, car_to_image))
        rows.append(plate.rows)
    return Street(pixels, np.reshape(corners, (-1, 4, 2)), rows)


def draw_car(rng: Generator, plate: SyntheticPlate) -> tuple[Pixels, Quads]:
    """Return the BGRA rear view of a car that carries `plate`, and the plate's (4, 2) corners."""
    layer = np.zeros((_CAR_WH[1], _CAR_WH[0], 4), np.uint8)
    body_colour, dark = sample_colour(rng, 50, 190), (32, 30, 30)
    for left in 70, 610:
        _draw_rounded_box(layer, (left, 470, left + 120, 630), 24, dark)
    for inset, colour in (0, body_colour), (26, (80, 66, 56)):
        top, bottom = 20 + inset, 250 - 1.6 * inset
        cabin = [
            (170 + inset, top),
            (630 - inset, top),
            (730 - 2 * inset, bottom),
            (70 + 2 * inset, bottom),
        ]
        cv2.fillConvexPoly(layer, np.array(cabin, np.int32), (*colour, 255), cv2.LINE_AA)
    _draw_rounded_box(layer, (30, 225, 770, 560), 60, body_colour)
    _draw_rounded_box(layer, (40, 500, 760, 565), 30, (52, 50, 50))
    for left in 50, 630:
        _draw_rounded_box(layer, (left, 280, left + 120, 335), 26, (40, 35, 190))
    layer[..., :3] = layer[..., :3] * np.linspace(1.15, 0.75, _CAR_WH[1])[:, None, None]
    width, height = np.ptp(plate.corners, axis=0)
    scale = min(_PLATE_WIDTH / width, 125 / height)
    corners = create_centred_rectangle(width * scale, height * scale) + _PLATE_CENTRE
    composite_layer(
        layer[..., :3],
        Pyramid(plate.pixels).warp(compute_homography(corners, plate.corners), _CAR_WH),
    )
    return layer, corners


def _draw_rounded_box(layer: Pixels, box: Box, radius: int, colour: Colour) -> None:
    inner = box_to_corners(np.add(box, (radius, radius, -radius, -radius))).astype(np.int32)
    cv2.fillConvexPoly(layer, inner, (*colour, 255))
    cv2.polylines(layer, [inner], True, (*colour, 255), 2 * radius, cv2.LINE_AA)
