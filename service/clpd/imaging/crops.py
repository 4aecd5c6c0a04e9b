"""Rectified crops of quadrilaterals, and their encoding."""

import cv2
import numpy as np
import simplejpeg

from clpd.common.arrays import Array, Pixels, Quads
from clpd.geometry.quads import box_to_corners, compute_homography, compute_side_lengths
from clpd.imaging.pyramid import Pyramid

_MAX_ASPECT_RATIO = 16


def compute_crop_widths(quads: Quads, height: int, margin: float) -> Array:
    """Return the (...) widths in pixels of the crops of (..., 4, 2) `quads`."""
    sides, inner_height = compute_side_lengths(quads), height / (1 + 2 * margin)
    ratios = np.minimum(sides[..., 0] / np.maximum(sides[..., 1], 1e-3), _MAX_ASPECT_RATIO)
    widths: Array = np.maximum(np.rint(inner_height * ratios), 1) + round(2 * inner_height * margin)
    return widths


def rectify_quad(
    pyramid: Pyramid, corners: Quads, height: int, margin: float = 0, width: float | None = None
) -> Pixels:
    """Return the (4, 2) `corners` without perspective, `height` pixels high including the margin.

    `margin` is a fraction of the inner height. By default `width` keeps the plate's proportions.
    """
    width = int(width or compute_crop_widths(corners, height, margin))
    border = height / (1 + 2 * margin) * margin
    inner = box_to_corners((border, border, width - border, height - border))
    return pyramid.warp(compute_homography(inner, corners), (width, height))


def encode_image(pixels: Pixels, image_format: str) -> bytes:
    """Encode BGR `pixels` as "png" or "jpeg"."""
    if image_format == "png":
        return cv2.imencode(".png", pixels)[1].tobytes()
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 92, "BGR", "420"))
