"""Sampling an image at any scale, for training and detection alike."""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from clpd.common.arrays import Array, Pixels
from clpd.geometry.quads import box_to_corners, create_scaling, transform_points

# The grey level that the networks see beyond an image's border.
BLANK = 114
# Bilinear sampling shows no aliasing at steps of up to about this many pixels.
_MAX_SMOOTH_STEP = 1.7
# The networks are trained to tolerate some aliasing, which saves downsampling the whole image.
MAX_ALIASED_STEP = 3.4
# OpenCV's coordinates start at pixel centres, and this package's at pixel corners.
_FROM_CENTRES = create_scaling(1, 1, (0.5, 0.5))
_WARP_FLAGS, _BLANK_BGR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (BLANK,) * 3


@cache
def _get_level_transform(level: int) -> Array:
    return create_scaling(0.5**level, 0.5**level, (-0.5, -0.5))


class Pyramid:
    """An image and its levels, each half the size of the previous one and built on first use.

    Args:
        pixels: (height, width, channels) uint8.
        max_aliased_step: The largest sampling step in pixels when aliasing is allowed.
        reduced_levels: Further levels, if they are already built.
        base_level: The level that `pixels` is, if the image was decoded at reduced size. `width`,
            `height` and all coordinates refer to level 0.
    """

    def __init__(
        self,
        pixels: Pixels,
        max_aliased_step: float = MAX_ALIASED_STEP,
        reduced_levels: Sequence[Pixels] = (),
        base_level: int = 0,
    ) -> None:
        self.pixels, self.max_aliased_step, self._base_level = pixels, max_aliased_step, base_level
        self.height, self.width = pixels.shape[0] << base_level, pixels.shape[1] << base_level
        self._levels = [*[pixels] * (base_level + 1), *reduced_levels]

    @property
    def max_bytes(self) -> int:
        """The memory of all levels."""
        return self.pixels.nbytes * 4 // 3

    def build_all_levels(self) -> list[Pixels]:
        """Return every level from `base_level` on."""
        self._get_level(self._select_level(math.inf, allow_aliasing=False))
        return self._levels[self._base_level :]

    def warp(
        self,
        to_source: Array,
        size_wh: tuple[int, int],
        backdrop: Pixels | None = None,
        allow_aliasing: bool = False,
    ) -> Pixels:
        """Return the image whose point p shows this one at the 3x3 `to_source` times p.

        Points beyond the border keep the pixels of `backdrop`, which is modified in place. Without
        one they are `BLANK`, with an alpha of 0.
        """
        [step] = _compute_sampling_steps(to_source[None], size_wh)
        pixels, matrix = self._select_source(to_source, size_wh, step, allow_aliasing)
        border = cv2.BORDER_CONSTANT if backdrop is None else cv2.BORDER_TRANSPARENT
        return cv2.warpPerspective(
            pixels, matrix, size_wh, backdrop, _WARP_FLAGS, border, _BLANK_BGR
        )

    def warp_batch(
        self, to_source: Array, size_wh: tuple[int, int], allow_aliasing: bool = False
    ) -> Pixels:
        """Return (n, height, width, channels): `warp` for each of the (n, 3, 3) `to_source`."""
        steps = _compute_sampling_steps(to_source, size_wh)
        batch = np.empty((len(steps), *size_wh[::-1], *self.pixels.shape[2:]), np.uint8)
        for patch, transform, step in zip(batch, to_source, steps, strict=True):
            pixels, matrix = self._select_source(transform, size_wh, step, allow_aliasing)
            cv2.warpPerspective(
                pixels, matrix, size_wh, patch, _WARP_FLAGS, cv2.BORDER_CONSTANT, _BLANK_BGR
            )
        return batch

    def shrink(self, area: tuple[float, ...], scale: float) -> tuple[Pixels, Array]:
        """Resize `area` (x1, y1, x2, y2) by `scale`, allowing aliasing.

        Returns the pixels, and the 3x3 matrix from them to this image.
        """
        level = self._select_level(1 / scale, allow_aliasing=True)
        source, reduction = self._get_level(level), 2**level
        left = min(int(area[0] / reduction), source.shape[1] - 1)
        top = min(int(area[1] / reduction), source.shape[0] - 1)
        source = source[top : math.ceil(area[3] / reduction), left : math.ceil(area[2] / reduction)]
        height, width = source.shape[0] * reduction, source.shape[1] * reduction
        size_wh = round(width * scale) or 1, round(height * scale) or 1
        if size_wh != source.shape[1::-1]:
            source = cv2.resize(source, size_wh)
        origin = left * reduction, top * reduction
        return source, create_scaling(width / size_wh[0], height / size_wh[1], origin)

    def _select_source(
        self, to_source: Array, size_wh: tuple[int, int], step: float, allow_aliasing: bool
    ) -> tuple[Pixels, Array]:
        """Return the pixels that a warp samples, and its matrix in OpenCV's coordinates."""
        level = self._select_level(step, allow_aliasing)
        if level < len(self._levels):
            pixels = self._levels[level]
        else:
            sampled = transform_points(box_to_corners((0, 0, *size_wh)), to_source)
            pixels, origin = self._build_level_around(level, sampled)
            to_source = create_scaling(1, 1, -origin) @ to_source
        return pixels, _get_level_transform(level) @ to_source @ _FROM_CENTRES

    def _select_level(self, step: float, allow_aliasing: bool) -> int:
        """Return the level for sampling every `step` pixels of level 0."""
        level = self._base_level
        max_step = self.max_aliased_step if allow_aliasing else _MAX_SMOOTH_STEP
        while step > max_step * 2**level and min(self.height, self.width) >> level >= 2:
            level += 1
        return level

    def _get_level(self, level: int) -> Pixels:
        while len(self._levels) <= level:
            self._levels.append(_halve_image(self._levels[-1]))
        return self._levels[level]

    def _build_level_around(self, level: int, quad: Array) -> tuple[Pixels, Array]:
        """Return the part of `level` that contains `quad`, and the part's origin at level 0."""
        cell = 2**level
        low = (quad.min(0) // cell - 1).clip(0) * cell
        high = np.minimum((quad.max(0) // cell + 2) * cell, (self.width, self.height))
        is_small = cell <= min(high - low) and (high - low).prod() < self.width * self.height / 4
        if not is_small:
            return self._get_level(level), np.zeros(2)
        coarsest = len(self._levels) - 1
        left, top, right, bottom = [int(value) >> coarsest for value in (*low, *high)]
        part = self._levels[coarsest][top:bottom, left:right]
        for _ in range(level - coarsest):
            part = _halve_image(part)
        return part, low


def _halve_image(pixels: Pixels) -> Pixels:
    height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
    # Even sides keep OpenCV on its fast path, and the reduction exactly 2.
    even = pixels[: 2 * height, : 2 * width]
    return cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)


def _compute_sampling_steps(to_source: Array, size_wh: tuple[int, int]) -> list[float]:
    """Return source pixels per output pixel at the output's centre, for (n, 3, 3) matrices."""
    x, y, steps = size_wh[0] / 2, size_wh[1] / 2, list[float]()
    for (a, b, c), (d, e, f), (g, h, i) in to_source.tolist():
        determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
        # The Jacobian of a homography is its determinant over the cube of the divisor.
        steps += [abs(determinant / ((g * x + h * y + i) ** 3 or 1e-30)) ** 0.5]
    return steps
