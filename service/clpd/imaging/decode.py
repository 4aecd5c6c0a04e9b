"""Decoding of image files to upright 8-bit BGR pixels."""

import io
import re
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from clpd.common.arrays import Pixels
from clpd.errors import ImageError, ImageTooLargeError, TooManyPartsError
from clpd.imaging.files import read_bytes
from clpd.imaging.jpeg import decode_jpeg
from clpd.imaging.samples import convert_array_to_bgr, convert_pillow_to_bgr

DEFAULT_MAX_PIXELS = 70_000_000
MAX_SIDE_LENGTH = 65_500  # the limit of libjpeg
# Pillow parses markers, chunks and padding in Python, with one read call for each.
MAX_READ_COUNT = 2_000_000
_READS_PER_GIL_RELEASE = 250
# An allow-list keeps uploads away from Pillow's other decoders, one of which runs Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
# Error messages for content that Pillow cannot identify, by a pattern of its first bytes.
_MESSAGES_BY_SIGNATURE = {
    rb"\x1f\x8b": "The content is compressed with gzip. Send the image file itself.",
    rb"II\*\0|MM\0\*": "The TIFF file is corrupt or has float samples. Save it with 8 or 16 bits.",
    rb"\"?(data:|[\w+/-]{48})": (
        'The content is base64 text. Send the file\'s bytes, or {"image": "..."}.'
    ),
    rb"....ftyp(?!hei|avi|mif)|RIFF....AVI |\x1aE\xdf\xa3": (
        "The file is a video. Use clpd watch or clpd redact."
    ),
    rb"": f"The file is not an image, or its header is corrupt. Use {', '.join(FORMATS)}.",
}
_PNG_BIT_DEPTH_OFFSET = 24
_TIFF_SEPARATE_PLANES = 2  # a value of the tag PlanarConfiguration


class _Orientation(NamedTuple):
    """The transform that makes stored pixels upright: a transposition, then a flip."""

    transpose: bool = False
    flip_code: int | None = None  # as in cv2.flip


_EXIF_ORIENTATIONS = {
    2: _Orientation(False, 1),
    3: _Orientation(False, -1),
    4: _Orientation(False, 0),
    5: _Orientation(True, None),
    6: _Orientation(True, 1),
    7: _Orientation(True, -1),
    8: _Orientation(True, 0),
}

pillow_heif.register_heif_opener()
Image.init()


class _ReadLimitedFile(io.BytesIO):
    """An in-memory file that bounds parsing time by limiting the number of read calls."""

    remaining_reads = MAX_READ_COUNT

    def read(self, size: int | None = -1, /) -> bytes:
        self.remaining_reads -= 1
        if self.remaining_reads < 0:
            raise TooManyPartsError(
                f"The file has more than {MAX_READ_COUNT:,} markers, chunks or bytes of padding. "
                "Re-encode it."
            )
        if self.remaining_reads % _READS_PER_GIL_RELEASE == 0:
            time.sleep(0)  # releases the GIL
        return super().read(size)


class EncodedImage:
    """An image file with a parsed header, so that its size is known before it is decoded.

    Args:
        content: The bytes of the file.
        max_pixels: Limit on width times height.
        max_read_count: Limit on the read calls that parsing the header may make.

    Raises:
        ImageError: The content is empty, corrupt or in an unsupported format.
        ImageTooLargeError: The image exceeds a limit.
    """

    def __init__(
        self,
        content: bytes,
        max_pixels: int = DEFAULT_MAX_PIXELS,
        max_read_count: int = MAX_READ_COUNT,
    ) -> None:
        if not content:
            raise ImageError("The image is empty. Send the bytes of an image file.")
        self._content = content
        try:
            image = _open_image(content, max_read_count)
            # A PNG's EXIF chunk may follow its pixels, and Pillow would decode them to reach it.
            has_exif = image.format != "PNG" or "exif" in image.info
            self._orientation = _read_orientation(image) if has_exif else _Orientation()
        except UnidentifiedImageError:
            raise ImageError(_describe_unidentified_content(content)) from None
        except Image.DecompressionBombError:
            raise _create_size_error("The image is too large", max_pixels) from None
        except ImageError:
            raise
        except Exception as error:  # decoders raise arbitrary types on corrupt input
            raise _create_decode_error(error) from error
        # The Pillow image is not retained: the WebP decoder allocates its canvases on opening.
        self.format, self._size_wh = str(image.format), image.size
        self.is_jpeg = self.format in ("JPEG", "MPO") and image.mode != "CMYK"
        _check_size(*image.size, max_pixels)

    def get_upright_size(self) -> tuple[int, int]:
        """Return width and height in pixels, after the EXIF orientation is applied."""
        # Pillow has already applied the orientation to the size of a TIFF.
        is_transposed = self.format != "TIFF" and self._orientation.transpose
        return self._size_wh[::-1] if is_transposed else self._size_wh

    def open_header(self) -> Image.Image:
        """Return a Pillow image with the file's metadata, whose pixels are not yet loaded."""
        return _open_image(self._content)

    def decode(self, fast: bool = True, reduction: int = 1) -> Pixels:
        """Return the upright pixels: height x width x 3, uint8, BGR.

        Args:
            fast: Use libjpeg's fast DCT and upsampling, which are off by one or two levels.
            reduction: 1, 2, 4 or 8. A well-formed JPEG is decoded with its sides divided by this,
                rounded up. Any other file is decoded at full size.
        """
        try:
            pixels, (transpose, flip_code) = self._decode_pixels(fast, reduction)
        except MemoryError, ImageError:
            raise
        except Exception as error:
            raise _create_decode_error(error) from error
        if transpose:
            pixels = cv2.transpose(pixels)
        return pixels if flip_code is None else cv2.flip(pixels, flip_code, pixels)

    def _decode_pixels(self, fast: bool, reduction: int) -> tuple[Pixels, _Orientation]:
        """Return the pixels, and the orientation that their decoder has not applied."""
        if self.format in ("JPEG", "MPO"):
            width, height = (-(-side // reduction) for side in self._size_wh)
            pixels = decode_jpeg(self._content, _decode_with_pillow, fast, (width, height))
            return pixels, self._orientation
        if self.format == "WEBP":  # Pillow would hold the GIL throughout
            return self._decode_with_opencv(cv2.IMREAD_UNCHANGED), self._orientation
        image = self.open_header()
        tags = getattr(image, "tag_v2", {})
        is_16_bit = 16 in tags.get(ExifTags.Base.BitsPerSample, ()) or (
            self.format == "PNG" and self._content[_PNG_BIT_DEPTH_OFFSET] == 16
        )
        if is_16_bit and image.mode in ("RGB", "RGBA"):  # Pillow would keep only the high bytes
            if _get_tiff_data_end(tags) > len(self._content):  # OpenCV would fill in black
                raise OSError("the TIFF data ends early")
            is_planar = tags.get(ExifTags.Base.PlanarConfiguration) == _TIFF_SEPARATE_PLANES
            pixels = self._decode_with_opencv(
                cv2.IMREAD_COLOR if is_planar else cv2.IMREAD_UNCHANGED
            )
            return pixels, _Orientation() if self.format == "TIFF" else self._orientation
        # A decoder that applies the orientation also clears the tag, so read it after decoding.
        return convert_pillow_to_bgr(image), _read_orientation(image)

    def _decode_with_opencv(self, flags: int) -> Pixels:
        samples = cv2.imdecode(np.frombuffer(self._content, np.uint8), flags)
        if samples is None:
            raise OSError("the pixel data cannot be decoded")
        # OpenCV decodes separate planes correctly only with IMREAD_COLOR, which gives high bytes.
        return convert_array_to_bgr(
            samples * np.uint16(257) if flags == cv2.IMREAD_COLOR else samples
        )


def read_pixels(path: Path) -> Pixels:
    """Decode the file at `path` to upright BGR pixels. An `ImageError` names the path."""
    content = read_bytes(path)
    try:
        return EncodedImage(content).decode()
    except ImageError as error:
        raise ImageError(f"{path}: {error}") from error


def _open_image(content: bytes, max_read_count: int = MAX_READ_COUNT) -> Image.Image:
    file = _ReadLimitedFile(content)
    file.remaining_reads = max_read_count
    return Image.open(file, formats=FORMATS)


def _decode_with_pillow(content: bytes) -> Pixels:
    return convert_pillow_to_bgr(_open_image(content))


def _get_tiff_data_end(tags: Mapping[int, Any]) -> int:
    """Return the byte offset at which the last strip or tile ends."""
    offsets = tags.get(ExifTags.Base.StripOffsets) or tags.get(ExifTags.Base.TileOffsets, ())
    sizes = tags.get(ExifTags.Base.StripByteCounts) or tags.get(ExifTags.Base.TileByteCounts, ())
    return max(map(sum, zip(offsets, sizes, strict=False)), default=0)


def _read_orientation(image: Image.Image) -> _Orientation:
    try:
        tag_value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError, OSError, ValueError, struct.error:  # viewers also ignore corrupt EXIF
        tag_value = 1
    return _EXIF_ORIENTATIONS.get(tag_value, _Orientation())


def _check_size(width: int, height: int, max_pixels: int) -> None:
    description = f"The image has {width} x {height} pixels"
    if width * height > max_pixels:
        raise _create_size_error(description, max_pixels)
    if max(width, height) > MAX_SIDE_LENGTH:
        raise ImageTooLargeError(
            f"{description}; the limit for one side is {MAX_SIDE_LENGTH:,}. Send a smaller image."
        )


def _describe_unidentified_content(content: bytes) -> str:
    return next(
        message
        for signature, message in _MESSAGES_BY_SIGNATURE.items()
        if re.match(signature, content, re.DOTALL)
    )


def _create_size_error(description: str, max_pixels: int) -> ImageTooLargeError:
    return ImageTooLargeError(
        f"{description}; the limit is {max_pixels:,} pixels. Send a smaller image."
    )


def _create_decode_error(cause: Exception) -> ImageError:
    return ImageError(f"The image file is truncated, corrupt or unsupported: {cause}.")
