"""The first step of every task: estimate an image's memory, reserve it, and decode the image."""

import time
from typing import NamedTuple

from clpd.common.arrays import Pixels
from clpd.detection.options import Options, SearchOptions
from clpd.detection.tiles import count_search_pixels
from clpd.errors import TooManyPartsError
from clpd.imaging.decode import EncodedImage
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import MemoryRequest, Task

type Source = bytes | Pixels
# Peak bytes per pixel, including the decoder's buffers and the pyramid's levels.
_JPEG_BYTES, _OTHER_BYTES, _ARRAY_BYTES = 10, 20, 1
_SEARCH_BYTES = 4
_STEP_BYTES = 2**22  # the patches and outputs of one scheduler step
# An image beyond any of these limits would delay interactive jobs, and runs as a large job.
MAX_INTERACTIVE_FILE_BYTES = 2**23
_MAX_INTERACTIVE_READS, _MAX_INTERACTIVE_SEARCH_PIXELS = 5000, 2**22
_MAX_REDUCED_LEVEL = 3  # libjpeg scales down to an eighth
# Reduced decoding leaves a plate at least this many times as wide as its crop is high.
_MIN_WIDTH_PER_CROP_HEIGHT = 1.5


class LoadedImage(NamedTuple):
    """The decoded image, its file unless it came as pixels, and the time that decoding took."""

    pyramid: Pyramid
    file: EncodedImage | None
    decode_seconds: float


def load_image(
    source: Source,
    options: SearchOptions,
    manifest: Manifest,
    max_pixels: int,
    for_saving: bool = False,
) -> Task[LoadedImage]:
    """Reserve the memory for decoding `source` and searching it with `options`, and decode it.

    With `for_saving` the pixels are exact, and the task runs as a large job. For detection's
    `Options`, a JPEG is decoded at reduced size if only large plates are requested.
    """
    file = None
    if isinstance(source, bytes):
        file = yield from _open_file(source, max_pixels)
        width, height = file.get_upright_size()
        pixel_bytes = _JPEG_BYTES if file.is_jpeg else _OTHER_BYTES
    else:
        (height, width), pixel_bytes = source.shape[:2], _ARRAY_BYTES
    search_pixels = count_search_pixels(width, height, options, manifest.search)
    size = width * height * pixel_bytes + search_pixels * _SEARCH_BYTES + _STEP_BYTES
    yield MemoryRequest(size, for_saving or search_pixels > _MAX_INTERACTIVE_SEARCH_PIXELS)
    started, level = time.perf_counter(), 0
    if file:
        level = _select_base_level(width, height, options, manifest)
        source = file.decode(fast=not for_saving, reduction=2**level)
    assert not isinstance(source, bytes)
    level = 0 if source.shape[1] == width else level  # only a clean JPEG can be reduced
    pyramid = Pyramid(source, manifest.search.sampling_step, base_level=level)
    return LoadedImage(pyramid, file, time.perf_counter() - started)


def _select_base_level(width: int, height: int, options: SearchOptions, manifest: Manifest) -> int:
    if not (isinstance(options, Options) and options.min_plate_width):
        return 0
    crop_height = 0 if options.crop == "none" else options.crop_height
    min_width = max(manifest.search.min_decoded_width, _MIN_WIDTH_PER_CROP_HEIGHT * crop_height)
    for level in range(_MAX_REDUCED_LEVEL, 0, -1):
        # Sides that do not divide evenly would shift the coordinates of a rotated image.
        is_divisible = width % 2**level == height % 2**level == 0
        if is_divisible and options.min_plate_width >= min_width * 2**level:
            return level
    return 0


def _open_file(content: bytes, max_pixels: int) -> Task[EncodedImage]:
    try:
        if len(content) <= MAX_INTERACTIVE_FILE_BYTES:
            return EncodedImage(content, max_pixels, _MAX_INTERACTIVE_READS)
    except TooManyPartsError:
        pass
    yield MemoryRequest(2 * len(content), is_large=True)  # some decoders copy the file on opening
    return EncodedImage(content, max_pixels)
