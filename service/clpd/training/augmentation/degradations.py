"""Pixel degradations that simulate cameras, lighting and codecs."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array, Pixels
from clpd.synthetic.sampling import choose_weighted

_LUMA = np.tile([0.114, 0.587, 0.299], (3, 1))
_RAMP = np.arange(256) / 255
_NOISE_SIDE = 768
# The probability of each degradation.
_LIGHT = {"infrared": 0.12, "grey": 0.04, "swapped_channels": 0.1, "hazy": 0.2, "noisy": 0.4}
_INVERTED_PROBABILITY = 0.05
# Mean and standard deviation of the log gain: normal, underexposed and overexposed.
_EXPOSURES = {(-0.05, 0.22): 0.87, (-1.0, 0.3): 0.09, (0.55, 0.2): 0.04}
_CLOSE_UP = {"blurred": 0.15, "far": 0.25, "compressed": 0.3}
_TEXT = {
    "bleeding": 0.1,
    "bleeding_background": 0.6,
    "blurred": 0.3,
    "blur_is_a_smear": 0.25,
    "far": 0.5,
    "far_is_a_smear": 0.05,
    "far_is_averaged": 0.7,
    "sharpened": 0.12,
    "compressed": 0.4,
    "enlarged_with_halos": 0.15,
}
_DEFOCUS_PROBABILITY = 0.65  # of blurs; the rest are motion


@cache
def _get_noise_field() -> Array:
    """Generated once, since fresh noise would cost more than the rest of a patch."""
    return np.random.default_rng(0).standard_normal((2, _NOISE_SIDE, _NOISE_SIDE, 3), np.float32)


def jitter_exposure(rng: Generator, pixels: Pixels) -> Pixels:
    """Change colour and exposure, and add noise. Some images become dark infrared grey."""
    infrared = rng.random() < _LIGHT["infrared"]
    saturation = 0 if infrared or rng.random() < _LIGHT["grey"] else rng.uniform(0.6, 1.35)
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    if rng.random() < _LIGHT["swapped_channels"]:
        mix = mix[rng.permutation(3)]
    if rng.random() < _INVERTED_PROBABILITY:  # white on black is rare in the training data
        pixels = cv2.bitwise_not(pixels)
    if saturation:
        mix *= rng.normal(1, 0.05, (3, 1))
    gain = (
        rng.uniform(0.2, 0.9) if infrared else np.exp(rng.normal(*choose_weighted(rng, _EXPOSURES)))
    )
    haze = rng.uniform(0, 0.3) if rng.random() < _LIGHT["hazy"] else 0
    curve = 255 * gain * (haze + (1 - haze) * _RAMP ** np.exp(rng.normal(0, 0.25)))
    pixels = cv2.LUT(cv2.transform(pixels, mix), curve.clip(0, 255).astype(np.uint8))
    if infrared or rng.random() < _LIGHT["noisy"]:
        height, width = pixels.shape[:2]
        top, left = rng.integers(_NOISE_SIDE - max(height, width), size=2)
        noise = _get_noise_field()[0, top : top + height, left : left + width]
        if infrared:
            noise = cv2.cvtColor(noise[..., 0], cv2.COLOR_GRAY2BGR)
        strength = rng.uniform(1, 13 if infrared else 7 * min(gain, 1) ** 0.5)
        pixels = cv2.addWeighted(pixels, 1, noise, strength, 0, dtype=cv2.CV_8U)
    return pixels


def blur(rng: Generator, pixels: Pixels, max_radius: float) -> Pixels:
    """Defocus or motion, of up to about `max_radius` pixels."""
    if rng.random() < _DEFOCUS_PROBABILITY:
        return cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, max_radius))
    reach = int(np.ceil(max_radius * 1.5))
    kernel = np.zeros((2 * reach + 1,) * 2, np.float32)
    dx, dy = map(int, rng.integers(-reach, reach + 1, 2))
    cv2.line(kernel, (reach - dx, reach - dy), (reach + dx, reach + dy), 1)
    return cv2.filter2D(pixels, -1, kernel / kernel.sum())


def compress(rng: Generator, pixels: Pixels) -> Pixels:
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 95))]
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", pixels, quality)[1], cv2.IMREAD_COLOR))


def degrade_close_up(rng: Generator, pixels: Pixels) -> Pixels:
    """Degrade a plate patch as a greater distance or a worse camera would."""
    size_wh = pixels.shape[1::-1]
    if rng.random() < _CLOSE_UP["blurred"]:
        pixels = blur(rng, pixels, 1.8)
    if rng.random() < _CLOSE_UP["far"]:
        scale = rng.uniform(0.22, 0.8)
        # A slender plate has fewer rows to stretch over the patch; one seen sideways has more.
        down = min(scale * rng.choice([0.7, 0.85, 1, 1.8]), 1)
        pixels = cv2.resize(pixels, None, None, scale, down, cv2.INTER_AREA)
    pixels = jitter_exposure(rng, pixels)
    if rng.random() < _CLOSE_UP["compressed"]:
        pixels = compress(rng, pixels)
    return cv2.resize(pixels, size_wh)


def degrade_text(rng: Generator, pixels: Pixels, aspect: float, sharpness: float) -> Pixels:
    """Degrade a reader patch. `sharpness` is its source resolution over the patch's, up to 1."""
    size_wh = width, height = pixels.shape[1::-1]
    if rng.random() < _TEXT["bleeding"]:  # blooming of the background or the characters
        spread = cv2.dilate if rng.random() < _TEXT["bleeding_background"] else cv2.erode
        pixels = cv2.addWeighted(pixels, 0.3, spread(pixels, np.ones((3, 3), np.uint8)), 0.7, 0)
    if rng.random() < _TEXT["blurred"] * sharpness:
        pixels = blur(rng, pixels, 3.6 if rng.random() < _TEXT["blur_is_a_smear"] else 1.7)
    if rng.random() < _TEXT["far"] * sharpness:
        scale = np.exp(
            rng.uniform(
                *np.log((0.13, 0.3) if rng.random() < _TEXT["far_is_a_smear"] else (0.27, 0.9))
            )
        )
        rows = np.clip(scale * width / aspect, 7, height)  # a camera's pixels are square
        method = cv2.INTER_AREA if rng.random() < _TEXT["far_is_averaged"] else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels, (round(scale * width), round(rows)), interpolation=method)
    if rng.random() < _TEXT["sharpened"]:  # cameras sharpen
        pixels = cv2.addWeighted(pixels, 2, cv2.GaussianBlur(pixels, (5, 5), 1.3), -1, 0)
    pixels = jitter_exposure(rng, pixels)
    if rng.random() < _TEXT["compressed"]:
        pixels = compress(rng, pixels)
    if rng.random() < _TEXT["enlarged_with_halos"]:  # as a camera's digital zoom does
        pixels = cv2.resize(pixels, size_wh, interpolation=cv2.INTER_CUBIC)
        soft, amount = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1.5, 3)), rng.uniform(0, 1.5)
        return cv2.addWeighted(pixels, 1 + amount, soft, -amount, 0)
    return cv2.resize(pixels, size_wh)
