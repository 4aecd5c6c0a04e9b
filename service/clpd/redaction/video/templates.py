"""Locating a plate by its appearance in an earlier frame, also where the frame's edge cuts it."""

from typing import NamedTuple

import cv2
import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.geometry.quads import compute_side_lengths, create_scaling
from clpd.imaging.pyramid import Pyramid

# From this normalized correlation the plate is so little changed that the refiner is skipped.
UNCHANGED_CORRELATION = 0.93
# From this one a match locates the plate.
_MIN_CORRELATION = 0.6
# A template is the plate's bounding box times this, sampled to this width or height in pixels.
_TEMPLATE_CONTEXT, _TEMPLATE_SIZE = 1.3, 40
# Added to each search radius for camera shake, in template samples.
_MIN_SEARCH_SAMPLES = 6
# The correlation that a match loses at the search radius, so that the prediction breaks ties
# along a bumper or the horizon.
_DISTANCE_PENALTY = 0.2
# The factor between the sizes that are tried around the expected ones, and the limit of the growth,
# which on a plain edge could otherwise continue for ever.
_SCALE_STEP, _MAX_SCALE = 1.06, 2
# A correlation needs this fraction of the template inside the frame, and this variance there.
_MIN_VISIBLE_FRACTION, _MIN_VARIANCE = 0.25, 4


class Match(NamedTuple):
    """The (4, 2) corners of a located plate. Without a match, `correlation` is 0."""

    corners: Quads
    correlation: float


class _Patch(NamedTuple):
    """(height, width) float32 grey levels, and a mask that is 1 inside the frame."""

    grey: Array
    mask: Array


class Template:
    """The appearance of the plate that has the (4, 2) `corners` in the frame `pyramid`."""

    def __init__(self, pyramid: Pyramid, corners: Quads) -> None:
        extent = np.ptp(corners, axis=0) * _TEMPLATE_CONTEXT
        self._step = max(float(extent.max()) / _TEMPLATE_SIZE, 1)  # frame pixels per sample
        self._size_wh = (extent / self._step).round().astype(int).clip(4)
        self._offsets = corners - corners.mean(0)
        self._patch = _sample_patch(pyramid, corners.mean(0), self._size_wh, self._step)

    def find_match(
        self, pyramid: Pyramid, previous: Quads, predicted: Quads, radius: float
    ) -> Match:
        """Search within `radius` pixels of `predicted`, at its size and at sizes near `previous`.

        Without a match, the corners are `predicted`.
        """
        length = max(compute_side_lengths(self._offsets).max(), 1)
        expected = [compute_side_lengths(quad).max() / length for quad in (predicted, previous)]
        scales = [*expected, max(expected) * _SCALE_STEP, min(expected) / _SCALE_STEP]
        best, best_score = Match(predicted, 0), -np.inf
        for scale in dict.fromkeys(np.clip(scales, 0.1, _MAX_SCALE).round(2).tolist()):
            match, score = self._match_at_scale(pyramid, predicted.mean(0), radius, scale)
            if match.correlation >= _MIN_CORRELATION and score > best_score:
                best, best_score = match, score
            if best.correlation >= UNCHANGED_CORRELATION:
                break
        return best

    def _match_at_scale(
        self, pyramid: Pyramid, centre: Array, radius: float, scale: float
    ) -> tuple[Match, float]:
        """Return the best match, and its correlation less the distance penalty."""
        step = self._step * scale
        sample_radius = round(radius / step) + _MIN_SEARCH_SAMPLES
        window = _sample_patch(pyramid, centre, self._size_wh + 2 * sample_radius, step)
        correlations = _correlate(window, self._patch)
        squares = np.linspace(-1, 1, 2 * sample_radius + 1) ** 2
        scores = correlations - _DISTANCE_PENALTY * (squares + squares[:, None])
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        shift = (np.array([column, row]) - sample_radius) * step
        match = Match(centre + shift + scale * self._offsets, float(correlations[row, column]))
        return match, float(scores[row, column])


def _sample_patch(pyramid: Pyramid, centre: Array, size_wh: Array, step: float) -> _Patch:
    origin = centre - size_wh * step / 2
    pixels = pyramid.warp(create_scaling(step, step, origin), (int(size_wh[0]), int(size_wh[1])))
    left, top = np.ceil(-origin / step).clip(0).astype(int)
    right, bottom = (((pyramid.width, pyramid.height) - origin) / step).clip(0).astype(int)
    mask = np.zeros(pixels.shape[:2], np.float32)
    mask[top:bottom, left:right] = 1
    # Centring keeps the float32 sums of `_correlate` precise.
    return _Patch((cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) - np.float32(128)) * mask, mask)


def _correlate(window: _Patch, template: _Patch) -> Array:
    """Return the normalized correlation at each shift, over the samples inside both frames."""
    if window.mask.all() and template.mask.all():
        correlations = cv2.matchTemplate(window.grey, template.grey, cv2.TM_CCOEFF_NORMED)
        return correlations if template.grey.var() >= _MIN_VARIANCE else np.zeros_like(correlations)

    def sum_products(first: Array, second: Array) -> Array:
        return cv2.matchTemplate(first, second, cv2.TM_CCORR)

    counts = sum_products(window.mask, template.mask).clip(1)
    window_mean = sum_products(window.grey, template.mask) / counts
    template_mean = sum_products(window.mask, template.grey) / counts
    window_variance = sum_products(window.grey**2, template.mask) / counts - window_mean**2
    template_variance = sum_products(window.mask, template.grey**2) / counts - template_mean**2
    covariance = sum_products(window.grey, template.grey) / counts - window_mean * template_mean
    is_valid = (counts >= _MIN_VISIBLE_FRACTION * template.mask.sum()) & (
        np.minimum(window_variance, template_variance) >= _MIN_VARIANCE
    )
    scores: Array = np.where(
        is_valid, covariance / np.sqrt((window_variance * template_variance).clip(1)), 0
    )
    return scores
