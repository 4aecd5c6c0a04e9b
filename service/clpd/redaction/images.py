"""Redacting a still image."""

import math
from typing import NamedTuple

from clpd.common.arrays import Pixels
from clpd.detection.detections import Detections
from clpd.detection.loading import Source, load_image
from clpd.detection.options import RedactOptions
from clpd.imaging.decode import DEFAULT_MAX_PIXELS, EncodedImage
from clpd.imaging.pages import count_pages, iter_pages
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.redaction.encoding import ImageFile, encode_like_original, encode_pages
from clpd.redaction.fills import add_margin, paint_outlines
from clpd.redaction.regions import (
    Region,
    detect_by_default,
    find_candidates,
    list_distinct_regions,
    select_candidates,
)
from clpd.scheduling.tasks import MemoryRequest, Task

# Of a multi-page file, at the peak: the decoded pages, Pillow's copies and their encoding.
_BYTES_PER_PIXEL = 12


class Redaction(NamedTuple):
    """The redacted (height, width, 3) BGR pixels, their regions, and perhaps their encoding."""

    pixels: Pixels
    regions: list[Region]
    file: ImageFile | None


def redact(
    source: Source,
    options: RedactOptions,
    manifest: Manifest,
    max_pixels: int = DEFAULT_MAX_PIXELS,
    as_file: bool = False,
    keep_metadata: bool = False,
) -> Task[Redaction]:
    """Paint over the plates in a copy of `source`. Of several pages, only the first is used.

    Args:
        as_file: Whether to encode the result. `source` must then be bytes.
        keep_metadata: Whether the encoding keeps the EXIF and XMP data.
    """
    pyramid, file, _ = yield from load_image(source, options, manifest, max_pixels, for_saving=True)
    pixels, regions = yield from _redact_pyramid(pyramid, file, options, manifest)
    del pyramid
    encoded = None
    if file and as_file:
        encoded = encode_like_original(pixels, file.open_header(), keep_metadata)
    return Redaction(pixels, regions, encoded)


def redact_pages(
    content: bytes, options: RedactOptions, manifest: Manifest, keep_metadata: bool
) -> Task[tuple[ImageFile, list[list[Region]]]]:
    """Redact every page or frame of an image file. Return the new file, and each page's regions."""
    file = EncodedImage(content)
    if (page_count := count_pages(file.open_header())) == 1:
        _, regions, encoded = yield from redact(
            content, options, manifest, as_file=True, keep_metadata=keep_metadata
        )
        assert encoded
        return encoded, [regions]
    page_pixels = math.prod(file.get_upright_size())
    total_pixels = min(page_count * page_pixels, DEFAULT_MAX_PIXELS)
    yield MemoryRequest(_BYTES_PER_PIXEL * (page_pixels + total_pixels), True)
    # All pages are decoded first, so that a file past the limit is refused before any search.
    pages, page_regions = list(iter_pages(file.open_header(), DEFAULT_MAX_PIXELS)), []
    for index, page in enumerate(pages):
        pyramid = Pyramid(page.pixels, manifest.search.sampling_step)
        pixels, regions = yield from _redact_pyramid(pyramid, None, options, manifest)
        pages[index] = page._replace(pixels=pixels)
        page_regions.append(regions)
    return encode_pages(pages, file.open_header(), keep_metadata), page_regions


def _redact_pyramid(
    pyramid: Pyramid, file: EncodedImage | None, options: RedactOptions, manifest: Manifest
) -> Task[tuple[Pixels, list[Region]]]:
    """Pixels decoded from `file` are painted in place. Others belong to the caller."""
    # Detection uses the fast JPEG decoder, which can move a confidence across its threshold.
    as_detected = (
        Pyramid(file.decode(), pyramid.max_aliased_step) if file and file.is_jpeg else pyramid
    )
    detected = yield from detect_by_default(as_detected, options, manifest)
    del as_detected
    candidates = yield from find_candidates(pyramid, options, manifest)
    selected = yield from select_candidates(pyramid, candidates, options, manifest)
    detections = Detections.concatenate([detected, selected])
    pixels = pyramid.pixels if file else pyramid.pixels.copy()
    paint_outlines(pixels, map(add_margin, detections.corners), options.style)
    return pixels, list_distinct_regions(detections, manifest)
