"""Synthetic signs, phone numbers and stickers, pasted onto validation images for calibration.

Labelled datasets contain few of them, so a calibration on those alone would trust plate-like text.
"""

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array, Pixels, Quads
from clpd.geometry.overlaps import find_overlapping
from clpd.geometry.quads import (
    box_to_corners,
    compute_bounding_boxes,
    compute_homography,
    compute_side_lengths,
    create_centred_rectangle,
    create_rotation,
    transform_points,
)
from clpd.imaging.drawing import composite_layer
from clpd.imaging.pyramid import Pyramid
from clpd.synthetic.sampling import choose_weighted
from clpd.synthetic.signs import draw_hard_negative
from clpd.synthetic.vehicle_lettering import draw_phone_number, draw_sticker

_NEGATIVES_PER_IMAGE, _MAX_ATTEMPTS = 4, 8
_KIND_WEIGHTS = {draw_hard_negative: 0.6, draw_phone_number: 0.2, draw_sticker: 0.2}
_MIN_WIDTH = 40  # pixels


def paste_negatives(rng: Generator, pixels: Pixels, plates: Quads) -> Quads:
    """Paste up to four negatives into `pixels`, and return their (n, 4, 2) corners.

    They never touch `plates`. They lie around those, and so on the vehicles, if there are any.
    """
    size_wh, occupied = np.array(pixels.shape[1::-1]), plates
    for _ in range(_NEGATIVES_PER_IMAGE):
        patch = choose_weighted(rng, _KIND_WEIGHTS)(rng)
        height, width = patch.shape[:2]
        for _ in range(_MAX_ATTEMPTS):
            quad = _sample_position(rng, size_wh, plates, width / height)
            is_inside = ((quad >= 0) & (quad <= size_wh)).all()
            if is_inside and not find_overlapping(quad[None], occupied, 0).any():
                paste_patch(rng, pixels, patch, box_to_corners((0, 0, width, height)), quad)
                occupied = np.concatenate([occupied, [quad]])
                break
    return occupied[len(plates) :]


def _sample_position(rng: Generator, size_wh: Array, plates: Quads, aspect: float) -> Quads:
    if len(plates):
        plate = rng.choice(plates)
        plate_width = compute_side_lengths(plate).max()
        centre = plate.mean(0) + plate_width * rng.uniform((-1.8, -2), (1.8, 0.6))
        width = max(plate_width * rng.uniform(0.7, 1.4), _MIN_WIDTH)
    else:
        centre = rng.random(2) * size_wh
        width = max(size_wh.max() * rng.uniform(0.06, 0.25), _MIN_WIDTH)
    rectangle = create_centred_rectangle(width, width / aspect * rng.uniform(0.9, 1.3))
    quad: Quads = transform_points(rectangle, create_rotation(rng.normal(0, 4))) + centre
    return quad


def paste_patch(rng: Generator, pixels: Pixels, patch: Pixels, corners: Quads, quad: Quads) -> None:
    """Composite the BGRA `patch`, blurred and dimmed at random, with its `corners` on `quad`."""
    box = compute_bounding_boxes(quad)
    margin = 0.2 * (box[2:] - box[:2]).max()
    left, top, right, bottom = (box + margin * np.array([-1, -1, 1, 1])).clip(0).astype(int)
    region = pixels[top:bottom, left:right]
    to_patch = compute_homography(quad - (left, top), corners)
    layer = Pyramid(patch).warp(to_patch, region.shape[1::-1])
    layer = cv2.GaussianBlur(layer, (5, 5), rng.uniform(0.3, 0.9))
    composite_layer(region, layer, rng.uniform(0.6, 1), 8)
