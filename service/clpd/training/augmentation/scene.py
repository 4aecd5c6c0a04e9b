"""A training scene before rendering: a source image and the layers composited onto it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array, Pixels, Quads
from clpd.geometry.quads import compute_homography, transform_points
from clpd.imaging.drawing import composite_layer
from clpd.imaging.pyramid import BLANK, Pyramid
from clpd.synthetic.lettering import Colour
from clpd.training.data.samples import Sample

_MIRRORED_ORDER = [1, 0, 3, 2]


class PastedPatch(NamedTuple):
    """A synthetic plate or hard negative to composite onto an image."""

    pyramid: Pyramid  # with alpha
    corners: Quads
    lines: Quads
    rows: tuple[str, ...] = ()
    centres: tuple[Array, ...] = ()  # as in a `DrawnPlate`


class Overlay(NamedTuple):
    """A linear colour change inside a polygon: a shadow, glare, a flat panel or an obstacle."""

    outline: Array  # convex, in image pixels
    gain: float
    colour: Colour = (0, 0, 0)  # added after the gain


class Occluder(NamedTuple):
    """An opaque textured object in front of the scene."""

    pyramid: Pyramid  # with alpha
    corners: Quads  # in the texture
    quad: Quads  # in the image


@dataclass
class Scene:
    sample: Sample
    pyramid: Pyramid
    subject: Quads  # the plate or non-plate that the rendered patch is centred on
    plate_index: int | None = None  # the subject's index in `sample`, if it is a plate
    pasted_patch: tuple[PastedPatch, Quads] | None = None  # with its quad in the image
    underlays: list[Overlay] = field(default_factory=list)
    overlays: list[Overlay] = field(default_factory=list)
    occluders: list[Occluder] = field(default_factory=list)
    window: Quads | None = None  # pixels outside it are blank, as beyond an image's edge
    original_wh: Array | None = None  # the subject's size before resampling
    visible_part: Quads | None = None  # the longer part beside an occluded middle

    def render(
        self,
        rng: Generator,
        to_image: Array,
        size_wh: tuple[int, int],
        backdrop: Pixels | None = None,
        allow_aliasing: bool = True,
    ) -> Pixels:
        pixels = self.pyramid.warp(to_image, size_wh, backdrop, allow_aliasing)
        to_patch = np.linalg.inv(to_image)
        for overlay in self.underlays:
            _apply_overlay(pixels, overlay, to_patch)
        if self.pasted_patch:
            _composite(
                rng,
                pixels,
                self.pasted_patch[0],
                transform_points(self.pasted_patch[1], to_patch),
                allow_aliasing,
            )
        for overlay in self.overlays:
            _apply_overlay(pixels, overlay, to_patch)
        for texture, corners, quad in self.occluders:
            to_texture = compute_homography(transform_points(quad, to_patch), corners)
            composite_layer(pixels, texture.warp(to_texture, size_wh, allow_aliasing=True))
        if self.window is not None:
            inside = _rasterize(pixels, transform_points(self.window, to_patch))
            pixels = cv2.copyTo(pixels, inside, np.full_like(pixels, BLANK))
        return pixels


def _rasterize(pixels: Pixels, outline: Array) -> Array:
    points = outline.clip(-1e4, 1e4).astype(np.int32)
    return cv2.fillConvexPoly(np.zeros(pixels.shape[:2], np.uint8), points, 1)


def _apply_overlay(pixels: Pixels, overlay: Overlay, to_patch: Array) -> None:
    transformed = cv2.transform(pixels, np.c_[overlay.gain * np.eye(3), overlay.colour])
    cv2.copyTo(transformed, _rasterize(pixels, transform_points(overlay.outline, to_patch)), pixels)


def _composite(
    rng: Generator, pixels: Pixels, pasted_patch: PastedPatch, quad: Quads, allow_aliasing: bool
) -> None:
    layer = pasted_patch.pyramid.warp(
        compute_homography(quad, pasted_patch.corners), pixels.shape[1::-1]
    )
    layer = cv2.GaussianBlur(layer, (5, 5), rng.uniform(0.2, 0.8 if allow_aliasing else 1.1))
    light = min(1.05, rng.uniform(0.45, 0.8) + cv2.mean(pixels)[1] / 350)
    composite_layer(pixels, layer, light, bias=8)


def transform_to_patch(quads: Quads, to_patch: Array) -> Quads:
    """Move quadrilaterals, keeping them clockwise from the top-left if the patch is mirrored."""
    moved = transform_points(quads, to_patch)
    return moved[..., _MIRRORED_ORDER, :] if np.linalg.det(to_patch) < 0 else moved
