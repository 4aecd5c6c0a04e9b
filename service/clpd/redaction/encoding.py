"""Encoding of a redacted image with its original's settings."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
from PIL import Image, JpegImagePlugin, PngImagePlugin

from clpd.common.arrays import Pixels
from clpd.errors import ImageError
from clpd.imaging.metadata import copy_exif, copy_xmp
from clpd.imaging.pages import Page

_LOSSY_FORMATS = "JPEG", "MPO", "HEIF", "AVIF"
_PAGED_FORMATS = "TIFF", "HEIF", "MPO"  # the others are animations
_DEFAULT_JPEG_QUALITY = 92  # for an original without quantisation tables
_ICC_COLOUR_SPACE = slice(16, 20)  # byte range in the profile's header
_TIFF_XMP_TAG = 700


class ImageFile(NamedTuple):
    content: bytes
    image_format: str  # jpeg, png or tiff


def get_output_format(original_format: str) -> str:
    """Return "jpeg" for a lossy Pillow format name, and "png" for any other."""
    return "jpeg" if original_format in _LOSSY_FORMATS else "png"


def encode_like_original(
    pixels: Pixels, original: Image.Image, keep_metadata: bool = False
) -> ImageFile:
    """Encode BGR `pixels` with the ICC profile, JPEG tables and subsampling of `original`.

    Args:
        keep_metadata: Whether its EXIF and XMP data are copied too.
    """
    image_format = get_output_format(str(original.format))
    profile = original.info.get("icc_profile") or b""
    is_grey = original.mode == "L" or profile[_ICC_COLOUR_SPACE] == b"GRAY"
    size_wh = pixels.shape[1], pixels.shape[0]
    if is_grey:
        image = Image.fromarray(cv2.extractChannel(pixels, 1))
    else:  # four channels are Pillow's native layout, which avoids a copy under the GIL
        padded = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGBA)
        image = Image.frombuffer("RGBX", size_wh, padded.data, "raw", "RGBX", 0, 1)  # type: ignore[arg-type]
        image = image if image_format == "jpeg" else image.convert("RGB")
    settings: dict[str, Any] = {"quality": _DEFAULT_JPEG_QUALITY, "compress_level": 1}
    if isinstance(original, JpegImagePlugin.JpegImageFile) and original.mode != "CMYK":
        sampling = JpegImagePlugin.get_sampling(original)
        settings = {"qtables": list(original.quantization.values()), "subsampling": sampling}
    return _save_image(image, image_format, original, keep_metadata, settings)


def encode_pages(pages: Sequence[Page], original: Image.Image, keep_metadata: bool) -> ImageFile:
    """Encode pages as a TIFF, or the frames of an animation as a PNG. Both are lossless."""
    first, *others = (Image.fromarray(page.pixels[..., ::-1]) for page in pages)
    settings: dict[str, Any] = {"save_all": True, "append_images": others}
    if original.format in _PAGED_FORMATS:
        return _save_image(first, "tiff", original, keep_metadata, settings)
    settings |= {
        "duration": [page.duration_ms for page in pages],
        "loop": original.info.get("loop", 1),
    }
    return _save_image(first, "png", original, keep_metadata, settings)


def _save_image(
    image: Image.Image,
    image_format: str,
    original: Image.Image,
    keep_metadata: bool,
    settings: dict[str, Any],
) -> ImageFile:
    profile = original.info.get("icc_profile") or b""
    if profile[_ICC_COLOUR_SPACE] == (b"GRAY" if image.mode == "L" else b"RGB "):
        settings["icc_profile"] = profile
    if keep_metadata:
        settings |= _get_metadata_settings(copy_exif(original), copy_xmp(original), image_format)
    elif image_format == "tiff":  # libtiff, which compresses, cannot write EXIF directories
        settings["compression"] = "tiff_adobe_deflate"
    try:
        image.save(file := io.BytesIO(), image_format, **settings)
    except ValueError as error:  # metadata that exceeds a JPEG segment
        raise ImageError(f"Cannot encode the redacted image: {error}.") from error
    return ImageFile(file.getvalue(), image_format)


def _get_metadata_settings(exif: bytes, xmp: bytes, image_format: str) -> dict[str, Any]:
    if image_format == "jpeg":
        return {"exif": exif, "xmp": xmp}
    if image_format == "tiff":
        (tags := Image.Exif()).load(exif)
        if xmp:
            tags[_TIFF_XMP_TAG] = xmp
        return {"tiffinfo": tags}
    chunks = PngImagePlugin.PngInfo()
    if xmp:
        chunks.add_itxt("XML:com.adobe.xmp", xmp.decode())
    return {"exif": exif, "pnginfo": chunks}
