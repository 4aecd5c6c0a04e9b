"""Small finder inputs at a finer scale, around the cells in which a coarse scan saw a plate."""

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.tiles import Tile
from clpd.geometry.quads import create_rotation
from clpd.imaging.pyramid import Pyramid

WINDOW_WH = 96, 64
# A window covers the plates whose centres are within this fraction of its size from its centre.
_COVERED_FRACTION = 0.28
# In pixels. What lies closer to the border may be a part of a larger object.
_MIN_CLEARANCE = 6


def select_windows(
    quads: Quads, scores: Array, pixel_size: float, rotation: int, max_count: int
) -> Array | None:
    """Cover the (n, 4, 2) `quads` with windows, greedily by descending `scores`.

    `pixel_size` is the length of a window's pixel in the image, and `rotation` is the search's, in
    degrees. Returns the (m, 3, 3) matrices from the windows to the image, or None if more than
    `max_count` are needed.
    """
    axes = pixel_size * create_rotation(-rotation)[:2, :2]
    centres = quads.sum(1) / 4
    positions = centres @ np.linalg.inv(axes).T / WINDOW_WH
    remaining, indices = scores.copy(), list[int]()
    while remaining[best := int(remaining.argmax())] > 0:
        if len(indices) == max_count:
            return None
        indices += [best]
        remaining[(np.abs(positions - positions[best]) < _COVERED_FRACTION).all(1)] = 0
    to_image = np.zeros((len(indices), 3, 3))
    to_image[:, :2, :2], to_image[:, 2, 2] = axes, 1
    to_image[:, :2, 2] = centres[indices] - axes @ WINDOW_WH / 2
    return to_image


def render_windows(pyramid: Pyramid, to_image: Array, pixel_size: float) -> list[Tile]:
    """Return a tile for each of the (m, 3, 3) matrices `to_image`."""
    batch = pyramid.warp_batch(to_image, WINDOW_WH, allow_aliasing=True)
    return [
        Tile(*pair, pixel_size, 0, _MIN_CLEARANCE) for pair in zip(batch, to_image, strict=True)
    ]
