"""The position in the image of a network's patch around a plate."""

from functools import cache

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.geometry.quads import (
    compute_homography,
    create_centred_rectangle,
    create_scaling,
    fit_affine_frame,
)
from clpd.models.registry import Patch


@cache
def _get_layout(size_wh: tuple[int, int], plate_wh: tuple[int, int]) -> tuple[Quads, Array]:
    """Return the plate's corners in the patch, and the matrix from there to the unit square."""
    centre = np.divide(size_wh, 2)
    to_unit_square = np.linalg.inv(create_scaling(*plate_wh, shift=centre))
    return create_centred_rectangle(*plate_wh) + centre, to_unit_square


def compute_patch_transform(patch: Patch, corners: Quads) -> Array:
    """Return the 3x3 matrix from `patch` to the image, or (n, 3, 3) for (n, 4, 2) `corners`."""
    plate, to_unit_square = _get_layout(patch.size_wh, patch.plate_wh)
    if patch.perspective:
        return compute_homography(plate, corners)
    to_image: Array = fit_affine_frame(corners) @ to_unit_square
    return to_image
