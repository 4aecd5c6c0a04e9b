"""The finder's inputs for one image: a few scales, each split into tiles if it is large."""

import math
from itertools import product
from typing import NamedTuple

import cv2

from clpd.common.arrays import Array, Pixels
from clpd.detection.options import SearchOptions
from clpd.errors import OptionError
from clpd.geometry.quads import create_rotation, create_scaling
from clpd.imaging.pyramid import Pyramid
from clpd.models.config import Search
from clpd.models.conventions import ALIGNMENT

_TILE_OVERLAP = 128
_ROTATE_CODES = {
    90: cv2.ROTATE_90_CLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_COUNTERCLOCKWISE,
}


class Tile(NamedTuple):
    """One input of the finder."""

    pixels: Pixels
    to_image: Array  # 3x3
    pixel_size: float  # in the image's pixels
    min_plate_length: float  # in the tile's pixels
    min_clearance: float = -math.inf  # between a plate and the tile's border, in its pixels


def get_search_area(width: int, height: int, options: SearchOptions) -> tuple[float, ...]:
    """Return x1, y1, x2, y2 of `options.region` within the image. Raises OptionError if empty."""
    left, top, right, bottom = options.region or (0, 0, width, height)
    right, bottom = min(right, width), min(bottom, height)
    if right - left < 1 or bottom - top < 1:
        raise OptionError(f"region: it lies outside the {width} x {height} image.")
    return left, top, right, bottom


def count_search_pixels(width: int, height: int, options: SearchOptions, search: Search) -> int:
    """Return the size of the finest level, with its padding."""
    left, top, right, bottom = get_search_area(width, height, options)
    scale = compute_finest_scale(width, height, options, search)
    return round(((right - left) * scale + ALIGNMENT) * ((bottom - top) * scale + ALIGNMENT))


def build_tiles(
    pyramid: Pyramid, options: SearchOptions, search: Search, factor: float = 1
) -> list[Tile]:
    """Return every level's tiles, finest first. The last is so small that a plate may fill it.

    `factor` is as in `compute_finest_scale`.
    """
    scale = compute_finest_scale(pyramid.width, pyramid.height, options, search, factor)
    area = get_search_area(pyramid.width, pyramid.height, options)
    pixels, to_image = pyramid.shrink(area, scale)
    if options.rotate:
        pixels, to_image = _rotate_level(pixels, to_image, options.rotate)
    tiles, min_length = list[Tile](), 0.0
    while True:
        tiles += _split_level(Tile(pixels, to_image, 1 / scale, min_length), search.tile)
        height, width = pixels.shape[:2]
        if (longer_side := max(height, width)) <= search.longest_plate:
            return tiles
        factor = max(1 / search.level_ratio, search.longest_plate / 2 / longer_side)
        level = Pyramid(pixels, pyramid.max_aliased_step)
        pixels, to_finer = level.shrink((0, 0, width, height), factor)
        to_image, scale, min_length = to_image @ to_finer, scale * factor, search.min_coarse_plate


def compute_finest_scale(
    width: int, height: int, options: SearchOptions, search: Search, factor: float = 1
) -> float:
    """Return the finest level's scale. `factor` reduces it, but not below `search.least_side`."""
    if options.min_plate_width:
        return min(1, factor * search.plate_width / options.min_plate_width)
    return min(1, max(factor * search.scale, search.least_side / max(width, height)))


def _rotate_level(pixels: Pixels, to_image: Array, degrees: int) -> tuple[Pixels, Array]:
    height, width = pixels.shape[:2]
    origin = {90: (0, height), 180: (width, height), 270: (width, 0)}[degrees]
    to_unrotated = create_scaling(1, 1, origin) @ create_rotation(-degrees)
    return cv2.rotate(pixels, _ROTATE_CODES[degrees]), to_image @ to_unrotated


def _split_level(level: Tile, max_side: int) -> list[Tile]:
    height, width = level.pixels.shape[:2]
    if height <= max_side and width <= max_side:
        return [level]
    return [
        level._replace(
            pixels=level.pixels[y, x],
            to_image=level.to_image @ create_scaling(1, 1, (x.start, y.start)),
        )
        for y, x in product(_compute_spans(height, max_side), _compute_spans(width, max_side))
    ]


def _compute_spans(length: int, max_side: int) -> list[slice]:
    """Return equal spans that overlap, so that each plate of this level is whole in one."""
    count = max(math.ceil((length - _TILE_OVERLAP) / (max_side - _TILE_OVERLAP)), 1)
    step = math.ceil((length - _TILE_OVERLAP) / count)
    return [slice(index * step, (index + 1) * step + _TILE_OVERLAP) for index in range(count)]
