"""Suppression by shared area, which treats a part of a plate as a duplicate of the full plate."""

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.geometry.quads import compute_bounding_boxes, compute_overlap_areas

# Bounds the memory of the matrix of box pairs.
_ROWS_PER_BLOCK = 256


def suppress_overlaps(quads: Quads, scores: Array, max_overlap: float) -> Array:
    """Return the indices of the (n, 4, 2) `quads` that are kept, by descending score.

    A quad is dropped if it shares more than `max_overlap` of the smaller area with a kept one.
    Gaussian NMS compares corners, so it would keep half a plate beside the full plate.
    """
    order = (-scores).argsort(kind="stable")
    quads, is_kept = quads[order], np.ones(len(order), bool)
    boxes = compute_bounding_boxes(quads)
    for start in range(0, len(order), _ROWS_PER_BLOCK):
        stop = start + _ROWS_PER_BLOCK
        is_pair = _find_intersecting_boxes(boxes[start:stop], boxes[:stop]) & is_kept[:stop]
        rows, columns = is_pair.nonzero()
        is_ranked = columns < rows + start
        for index, better in zip(rows[is_ranked] + start, columns[is_ranked], strict=True):
            if is_kept[index] and is_kept[better]:
                is_kept[index] = not _is_overlapping(quads[index], quads[better], max_overlap)
    return order[is_kept]


def find_overlapping(quads: Quads, others: Quads, max_overlap: float) -> Array:
    """Return whether each of `quads` overlaps any of `others`, as in `suppress_overlaps`."""
    others, is_overlapping = np.reshape(others, (-1, 4, 2)), np.zeros(len(quads), bool)
    is_pair = _find_intersecting_boxes(*map(compute_bounding_boxes, (quads, others)))
    for index, other in zip(*is_pair.nonzero(), strict=True):
        is_overlapping[index] |= _is_overlapping(quads[index], others[other], max_overlap)
    return is_overlapping


def _find_intersecting_boxes(first: Array, second: Array) -> Array:
    """Return (n, m): whether each pair of (n, 4) and (m, 4) boxes intersects."""
    (left, top, right, bottom), other = first.T[..., None], second.T
    is_pair: Array = (left < other[2]) & (right > other[0]) & (top < other[3]) & (bottom > other[1])
    return is_pair


def _is_overlapping(first: Quads, second: Quads, max_overlap: float) -> bool:
    intersection, *areas = compute_overlap_areas(first, second)
    return intersection > max_overlap * min(areas)
