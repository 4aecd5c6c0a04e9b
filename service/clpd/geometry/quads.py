"""Measures and transforms of quadrilaterals, whose corners are (..., 4, 2) arrays."""

import cv2
import numpy as np

from clpd.common.arrays import Array, Quads

_Point = list[float]
_BOX_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])
# The rows give a quadrilateral's mean horizontal edge, its mean vertical edge, and its centre.
_AXES_AND_CENTRE = np.array([[-2, 2, 2, -2], [-2, -2, 2, 2], [1, 1, 1, 1]]) / 4


def box_to_corners(xyxy: Array | tuple[float, float, float, float]) -> Quads:
    """Return the (..., 4, 2) corners of (..., 4) boxes."""
    return np.asarray(xyxy, float)[..., _BOX_CORNERS]


def compute_bounding_boxes(quads: Quads) -> Array:
    """Return (..., 4): x1, y1, x2, y2."""
    return np.concatenate([np.minimum.reduce(quads, -2), np.maximum.reduce(quads, -2)], -1)


def compute_side_lengths(quads: Quads) -> Array:
    """Return (..., 2): width and height, measured along each quadrilateral's own edges."""
    axes = _AXES_AND_CENTRE[:2] @ quads
    lengths: Array = np.hypot(axes[..., 0], axes[..., 1])
    return lengths


def fit_affine_frame(quads: Quads) -> Array:
    """Return the (..., 3, 3) least-squares affine maps from the centred unit square to `quads`."""
    frames = np.zeros((*quads.shape[:-2], 3, 3))
    frames[..., :2, :], frames[..., 2, 2] = (_AXES_AND_CENTRE @ quads).mT, 1
    return frames


def create_centred_rectangle(width: float, height: float) -> Quads:
    """Return the (4, 2) corners of a rectangle around the origin."""
    return box_to_corners((-width / 2, -height / 2, width / 2, height / 2))


def compute_homography(source: Quads, target: Quads) -> Array:
    """Return the 3x3 matrix from (4, 2) `source` to `target`, or (n, 3, 3) for n targets."""
    source, target = source.astype(np.float32), target.astype(np.float32)
    if target.ndim == 2:
        return cv2.getPerspectiveTransform(source, target)
    return np.array([cv2.getPerspectiveTransform(source, quad) for quad in target])


def transform_points(points: Array, matrix: Array) -> Array:
    """Apply a 3x3 matrix to (..., 2) points, or (n, 3, 3) matrices to (n, k, 2) points."""
    columns = matrix.mT
    moved = points @ columns[..., :2, :] + (columns[:, 2:] if matrix.ndim == 3 else columns[2])
    projected: Array = moved[..., :2] / moved[..., 2:]
    return projected


def create_scaling(x: float, y: float, shift: Array | tuple[float, float] = (0, 0)) -> Array:
    """Return the 3x3 matrix that scales by `x` and `y`, and then translates by `shift`."""
    return np.array([[x, 0, shift[0]], [0, y, shift[1]], [0, 0, 1]], float)


def map_unit_points(points: Array, quads: Quads) -> Array:
    """Map `points` by the homography from `UNIT_SQUARE` to (4, 2) `quads`, or to each of n."""
    return transform_points(points, compute_homography(UNIT_SQUARE, quads))


def create_rotation(degrees: float) -> Array:
    """Return the 3x3 matrix that rotates an image clockwise around the origin."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def compute_overlap_areas(first: Quads, second: Quads) -> tuple[float, float, float]:
    """Return the area of the intersection of two quadrilaterals' convex hulls, and of each hull."""
    # Near the origin, float32 keeps its precision even for a corner of a 50 MP image.
    a, b = [cv2.convexHull((quad - first[0]).astype(np.float32)) for quad in (first, second)]
    # Not cv2.intersectConvexConvex, which can return any area for two nearly equal polygons.
    intersection, outline = a.reshape(-1, 2).tolist(), b.reshape(-1, 2).tolist()
    for start, end in zip(outline, outline[1:] + outline[:1], strict=True):
        intersection = _clip_polygon(intersection, start, end)
    edges = zip(intersection, intersection[1:] + intersection[:1], strict=True)
    area = abs(sum([p[0] * q[1] - q[0] * p[1] for p, q in edges])) / 2
    areas = cv2.contourArea(a), cv2.contourArea(b)
    return min(area, *areas), *areas


def _clip_polygon(polygon: list[_Point], start: _Point, end: _Point) -> list[_Point]:
    """Return the part of `polygon` on the inner side of a hull's edge (Sutherland and Hodgman)."""
    dx, dy, clipped = end[0] - start[0], end[1] - start[1], []
    points = [(x, y, dx * (y - start[1]) - dy * (x - start[0])) for x, y in polygon]
    edges = zip(points, points[1:] + points[:1], strict=True)
    for (x, y, side), (next_x, next_y, next_side) in edges:
        if side >= 0:
            clipped += [[x, y]]
        if (side >= 0) != (next_side >= 0):
            fraction = side / (side - next_side)
            clipped += [[x + fraction * (next_x - x), y + fraction * (next_y - y)]]
    return clipped


def compute_quad_iou(first: Quads, second: Quads) -> float:
    """Return the intersection over union of two quadrilaterals."""
    intersection, first_area, second_area = compute_overlap_areas(first, second)
    return intersection / (first_area + second_area - intersection + 1e-9)


def compute_box_iou(first: Array, second: Array) -> Array:
    """Return the intersection over union of (..., 4) boxes, which are broadcast."""
    low, high = first[..., :2], first[..., 2:]
    other_low, other_high = second[..., :2], second[..., 2:]
    sides = np.maximum(np.minimum(high, other_high) - np.maximum(low, other_low), 0)
    size, other_size = high - low, other_high - other_low
    intersection = sides[..., 0] * sides[..., 1]
    total = size[..., 0] * size[..., 1] + other_size[..., 0] * other_size[..., 1]
    ious: Array = intersection / (total - intersection + 1e-9)
    return ious


UNIT_SQUARE = create_centred_rectangle(1, 1)
