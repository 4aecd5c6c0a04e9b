"""Images with several pages or frames: TIFF, HEIF, stereo JPEG and animations."""

from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image, ImageOps

from clpd.common.arrays import Pixels
from clpd.errors import ImageError, ImageTooLargeError
from clpd.imaging.samples import convert_pillow_to_bgr

_MP_ENTRIES_TAG = 0xB002


class Page(NamedTuple):
    pixels: Pixels  # upright, BGR
    duration_ms: float  # 0 unless it is a frame of an animation


def count_pages(image: Image.Image) -> int:
    """Return the number of pages or frames. The previews and gain maps of a JPEG do not count."""
    if image.format == "MPO":
        types = [entry["Attribute"]["MPType"] for entry in vars(image)["mpinfo"][_MP_ENTRIES_TAG]]
        if not any(name.startswith("Multi-Frame") for name in types):
            return 1
    try:
        return getattr(image, "n_frames", 1)
    except Exception as error:  # decoders raise arbitrary types on corrupt input
        raise ImageError(f"The list of pages is truncated or corrupt: {error}.") from error


def iter_pages(image: Image.Image, max_pixels: int) -> Iterator[Page]:
    """Decode each page. Raises ImageTooLargeError if together they exceed `max_pixels`."""
    pixel_count, page_count = 0, count_pages(image)
    for index in range(page_count):
        try:
            image.seek(index)
            pixel_count += image.width * image.height
            if pixel_count > max_pixels:
                break
            pixels = convert_pillow_to_bgr(ImageOps.exif_transpose(image))
        except Exception as error:
            raise ImageError(f"Page {index + 1} is truncated or corrupt: {error}.") from error
        yield Page(pixels, image.info.get("duration") or 0)
    if pixel_count > max_pixels:
        raise ImageTooLargeError(
            f"The {page_count} pages or frames have more than {max_pixels:,} pixels in total. "
            "Split the file, or convert an animation to a video."
        )
