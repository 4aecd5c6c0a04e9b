"""Conversion from any bit depth and channel count to 8-bit BGR."""

import cv2
import numpy as np
from PIL import Image

from clpd.common.arrays import Array, Pixels

_STRIP_PIXELS = 2**20
_CAMERA_BIT_DEPTHS = 8, 10, 12, 14, 16


def convert_pillow_to_bgr(image: Image.Image) -> Pixels:
    """Return height x width x 3 uint8 pixels, without applying the EXIF orientation.

    Converting in strips avoids a second full-size copy, and holds the GIL only briefly.
    """
    if image.mode in ("I", "F"):
        raise OSError("its samples are 32-bit, with no known range; save it with 8 or 16 bits")
    image.load()
    is_16_bit = image.mode.startswith("I;16")  # Pillow's own conversion clips these to white
    shape = (image.height, image.width) if is_16_bit else (image.height, image.width, 3)
    samples: Array = np.empty(shape, np.uint16 if is_16_bit else np.uint8)
    for rows in _split_into_strips(*image.size):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        if is_16_bit:
            samples[rows] = np.asarray(strip)
        elif image.has_transparency_data:
            samples[rows] = convert_array_to_bgr(np.asarray(strip.convert("RGBA")))[..., ::-1]
        else:
            cv2.cvtColor(np.asarray(strip.convert("RGB")), cv2.COLOR_RGB2BGR, samples[rows])
    return convert_array_to_bgr(samples)


def convert_array_to_bgr(samples: Array) -> Pixels:
    """Convert greyscale, BGR or BGRA samples of 8 or 16 bits to height x width x 3 uint8.

    Alpha is composited onto white, so that the colour of a transparent pixel is not exposed.
    """
    samples = np.atleast_3d(samples)
    height, width, channels = samples.shape
    if samples.dtype == np.uint8 and channels == 3:
        return np.ascontiguousarray(samples)
    # Cameras store 10 or 12 bits in the low bits of 16, without recording that in the file.
    used_bit_count = int(samples[..., :3].max()).bit_length()
    shift = next(depth for depth in _CAMERA_BIT_DEPTHS if depth >= used_bit_count) - 8
    pixels = np.empty((height, width, 3), np.uint8)
    for rows in _split_into_strips(width, height):
        strip: Array = samples[rows, :, :3] >> shift
        if channels == 4:
            opacity = samples[rows, :, 3:] / np.float32(np.iinfo(samples.dtype).max)
            strip = 255.5 - (255 - strip) * opacity
        pixels[rows] = strip
    return pixels


def _split_into_strips(width: int, height: int) -> list[slice]:
    row_count = max(_STRIP_PIXELS // width, 1)
    return [slice(top, min(top + row_count, height)) for top in range(0, height, row_count)]
