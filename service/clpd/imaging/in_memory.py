"""Validation and conversion of a caller's NumPy arrays and Pillow images."""

import cv2
import numpy as np
from PIL import Image, ImageOps

from clpd.common.arrays import Pixels
from clpd.errors import ImageError
from clpd.imaging.samples import convert_array_to_bgr, convert_pillow_to_bgr


def convert_to_pixels(image: object, rgb: bool) -> Pixels:
    """Return height x width x 3 BGR pixels, which may share memory with `image`.

    Args:
        image: A Pillow image, or a uint8 array with 1, 3 or 4 channels. A fourth is dropped.
        rgb: Whether an array's channel order is RGB instead of BGR.
    """
    if isinstance(image, Image.Image):
        try:
            return convert_pillow_to_bgr(ImageOps.exif_transpose(image))
        except (OSError, ValueError, SyntaxError, AssertionError) as error:
            raise ImageError(
                f"The Pillow image is closed, truncated or unsupported: {error}."
            ) from error
    if not isinstance(image, np.ndarray):
        raise ImageError(
            "An image must be a path, bytes, a file opened in binary mode, an array or a Pillow "
            f"image, not {type(image).__name__}."
        )
    channels = image.shape[2:] if image.ndim > 1 else None
    if image.dtype != np.uint8 or not image.size or channels not in ((), (1,), (3,), (4,)):
        raise ImageError(
            f"The array is {image.dtype} {image.shape}. Expected uint8, height x width x 3."
        )
    pixels = convert_array_to_bgr(image[..., :3] if channels == (4,) else image)
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if rgb else pixels
