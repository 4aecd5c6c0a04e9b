"""CLPD's rotated Gaussian and its three uses: assigning cells, confidence targets and NMS."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.geometry.quads import compute_bounding_boxes, compute_box_iou

POSITIVE_LEVEL = 0.6
NMS_THRESHOLD = 0.1
NEGATIVE, IGNORED = -1, -2

_NMS_SPREAD = 2.0
# The distance in standard deviations at which g equals the threshold.
_NMS_REACH = math.sqrt(-2 * math.log(NMS_THRESHOLD))
_MEAN_OF_CORNERS = np.full(4, 0.25)
_MIN_SIDE = 1e-3  # keeps the Gaussian of a point or a line finite


class Gaussian(NamedTuple):
    """A Gaussian that is aligned with a quadrilateral's minimum-area rectangle."""

    centre: tuple[float, float]
    whitening: Array  # 2 x 2: converts an offset to standard deviations along and across

    @classmethod
    def from_quad(cls, quad: Quads, spread: float = 1.0) -> Gaussian:
        """Fit (4, 2) corners in any order. `spread` is CLPD's r."""
        (x, y), sides, degrees = cv2.minAreaRect(quad.astype(np.float32))
        along, across = [(max(side, _MIN_SIDE) * spread) ** -0.5 for side in sides]
        radians = degrees * math.pi / 180
        cos, sin = math.cos(radians), math.sin(radians)
        return cls((x, y), np.array([[cos * along, -sin * across], [sin * along, cos * across]]))


def evaluate_gaussian(offsets: Any, whitening: Any) -> Any:
    """Return g at (..., 2) `offsets` from the peak. Takes arrays, or tensors on any device."""
    squares = (offsets @ whitening) ** 2
    return math.e ** (-0.5 * (squares[..., 0] + squares[..., 1]))


class Assignment(NamedTuple):
    """The training targets of a grid's cells."""

    owner: Array  # rows x columns: the plate's index, NEGATIVE or IGNORED
    weight: Array  # rows x columns: g at a positive cell, else 0


def assign_cells(quads: Quads, rows: int, columns: int) -> Assignment:
    """Assign a grid's cells to (n, 4, 2) `quads`, whose corners are given in cells."""
    if len(quads) == 0:
        return Assignment(np.full((rows, columns), NEGATIVE), np.zeros((rows, columns)))
    centres = np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5
    gaussians = list(map(Gaussian.from_quad, quads))
    values = np.array(
        [evaluate_gaussian(centres - each.centre, each.whitening) for each in gaussians]
    )
    claims = values >= POSITIVE_LEVEL
    for unassigned in np.flatnonzero(~claims.any(1)):
        claims[unassigned, np.hypot(*(centres - gaussians[unassigned].centre).T).argmin()] = True
    claimants = claims.sum(0)
    owner = np.where(claimants == 1, claims.argmax(0), np.where(claimants, IGNORED, NEGATIVE))
    # The minimum gives weight to a plate that was only assigned its nearest cell.
    weight = (claims * np.maximum(values, POSITIVE_LEVEL)).sum(0) * (claimants == 1)
    return Assignment(owner.reshape(rows, columns), weight.reshape(rows, columns))


def gaussian_nms(
    quads: Quads,
    scores: Array,
    pixel_sizes: Array | None = None,
    max_count: int | None = None,
    cross_level_iou: float = 0,
) -> list[int]:
    """Return the indices of the kept (n, 4, 2) `quads`, by descending score.

    Args:
        quads: The candidates.
        scores: (n,).
        pixel_sizes: (n,), the length of one network input pixel at each candidate. The variance
            grows with a plate's size rather than its square, so the unit matters.
        max_count: Stop after keeping this many.
        cross_level_iou: A candidate suppresses one of another pixel size only from this box IoU.
    """
    order = (-scores).argsort(kind="stable")
    quads = quads[order]
    sizes = np.ones(order.size) if pixel_sizes is None else pixel_sizes[order]
    boxes = compute_bounding_boxes(quads)
    left, top, right, bottom = boxes.T.copy()
    spreads = _NMS_SPREAD * sizes
    reaches = _NMS_REACH * np.sqrt((np.hypot(right - left, bottom - top) + _MIN_SIDE) * spreads)
    # The extra last element ends the loop.
    is_active, kept, best = np.ones(order.size + 1, bool), list[int](), 0
    while best < order.size and len(kept) != max_count:
        kept += [best]
        is_active[best], reach = False, reaches[best]
        # Only neighbours are compared, or an image full of plates would take quadratic time.
        is_near = is_active[:-1] & (left <= right[best] + reach) & (right >= left[best] - reach)
        near = (is_near & (top <= bottom[best] + reach) & (bottom >= top[best] - reach)).nonzero()[
            0
        ]
        if near.size:
            whitening = Gaussian.from_quad(quads[best], spreads[best]).whitening
            values = evaluate_gaussian(quads[near] - quads[best], whitening)
            is_active[near] = values @ _MEAN_OF_CORNERS <= NMS_THRESHOLD
            if (others := near[sizes[near] != sizes[best]]).size:
                is_active[others] |= compute_box_iou(boxes[others], boxes[best]) < cross_level_iou
        best = int(is_active.argmax())
    indices: list[int] = order[kept].tolist()
    return indices
