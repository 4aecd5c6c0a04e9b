"""The distance by which Differentiable Binarization shrinks a text line, and its inverse."""

SHRINK_RATIO = 0.4
_AREA_FRACTION = 1 - SHRINK_RATIO**2


def compute_shrink_distance(area: float, perimeter: float) -> float:
    """Return DB's offset D for a polygon, in pixels."""
    return area * _AREA_FRACTION / perimeter


def compute_unclip_distance(area: float, perimeter: float) -> float:
    """Return the exact inverse for a rectangle, given its shrunk `area` and `perimeter`.

    The paper's A'r'/L' with a constant r' leaves long lines too thin. Growing by D gives the area
    A' + L'D + 4D² and the perimeter L' + 8D; substituting those in `compute_shrink_distance` gives
    a quadratic in D.
    """
    square, linear = 8 - 4 * _AREA_FRACTION, (1 - _AREA_FRACTION) * perimeter
    root: float = (linear**2 + 4 * square * _AREA_FRACTION * area) ** 0.5
    return (root - linear) / (2 * square)
