"""Filling outlines in an image, or in one plane of a video frame."""

from collections.abc import Iterable
from typing import Literal

import cv2
import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.geometry.quads import (
    compute_side_lengths,
    create_scaling,
    fit_affine_frame,
    transform_points,
)

type Style = Literal["flat", "soft"]

# No style blurs or pixelates the plate, since both leave enough to recover its text.
FLAT_GREY = 96
# The margin allows for corner errors: a fraction of the plate's height, plus some pixels.
_MARGIN_FRACTION, _MARGIN_PIXELS = 0.2, 2
# The soft fill is computed on a grid of at most this many samples on each side.
_SOFT_GRID_SIZE = 48
# Pairs of a Gaussian's sigma, in samples, and its weight. Wide ones matter only far from the edge.
_SOFT_KERNELS = (1.5, 1.0), (4, 0.05), (12, 0.002)


def add_margin(corners: Quads) -> Quads:
    """Return the (4, 2) outline to fill for a plate with these (4, 2) corners."""
    return expand_quad(
        corners, _MARGIN_FRACTION * compute_side_lengths(corners).clip(1).min() + _MARGIN_PIXELS
    )


def expand_quad(corners: Quads, margins: Array | float) -> Quads:
    """Move the edges of (4, 2) `corners` outwards, by pixels along its width and its height."""
    growth = 1 + 2 * margins / compute_side_lengths(corners).clip(1)
    frame = fit_affine_frame(corners)
    return transform_points(corners, frame @ create_scaling(*growth) @ np.linalg.pinv(frame))


def fill_outline(samples: Array, outline: Quads, value: int) -> Array:
    """Set the convex hull of `outline` to `value`, in place, and return `samples`."""
    return cv2.fillConvexPoly(samples, cv2.convexHull(outline.astype(np.int32)), (value,) * 3)


def paint_outlines(
    samples: Array, outlines: Iterable[Quads], style: Style, flat_value: int = FLAT_GREY
) -> None:
    """Fill each of the (4, 2) `outlines`, in place.

    Args:
        samples: (height, width) or (height, width, 3), uint8 or uint16.
        style: "flat" fills with `flat_value`. "soft" interpolates the surrounding samples. In
            both, the result is independent of every sample inside an outline.
    """
    outlines = list(outlines)
    for outline in outlines:
        fill_outline(samples, outline, flat_value)
    if style == "soft" and outlines:
        mask = np.zeros(samples.shape[:2], np.uint8)
        for outline in outlines:
            fill_outline(mask, outline, 1)
        for outline in outlines:
            _interpolate_outline(samples, mask, outline)


def _interpolate_outline(samples: Array, mask: Array, outline: Quads) -> None:
    """Normalized convolution, in which the samples under `mask` have zero weight."""
    padding = 2 + 0.1 * np.ptp(outline, axis=0).max()
    left, top = (outline.min(0) - padding).clip(0).astype(int)
    right, bottom = (outline.max(0) + padding).clip(0).astype(int)
    window = samples[top:bottom, left:right]
    step = -(-max(window.shape[:2]) // _SOFT_GRID_SIZE) or 1
    weights = 1 - mask[top:bottom:step, left:right:step].astype(np.float32)
    if not weights.any():  # nothing surrounds the outline, so the flat fill stays
        return
    weighted = np.dstack([np.atleast_3d(window[::step, ::step]) * weights[..., None], weights])
    sums = sum(gain * cv2.GaussianBlur(weighted, (0, 0), sigma) for sigma, gain in _SOFT_KERNELS)
    grid = np.asarray(sums)[..., :-1] / np.asarray(sums)[..., -1:].clip(1e-30)
    fill = cv2.resize(grid.round().astype(samples.dtype), window.shape[1::-1])
    offset = np.array([left, top])
    is_inside = fill_outline(np.zeros(window.shape[:2], np.uint8), outline.astype(int) - offset, 1)
    window[is_inside > 0] = fill[is_inside > 0]
