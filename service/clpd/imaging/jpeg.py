"""JPEG decoding that rejects a file only when pixel data is missing."""

import re
import zlib
from collections.abc import Callable

import simplejpeg

from clpd.common.arrays import Pixels

_END_MARKER = b"\xff\xd9"
# libjpeg's warnings for a missing end marker, and for missing data.
_MISSING_END_MESSAGE = "Premature end of JPEG file"
_MISSING_DATA_MESSAGE = re.compile("premature end|bad Huffman code|instead of RST", re.IGNORECASE)
_PROGRESSIVE_FRAME = re.compile(rb"\xff\xc2\x00[\x0b\x11\x14]\x08....(?P<components>.)", re.DOTALL)
# The header of a single-component scan that includes the lowest bit of the last coefficient.
_LAST_SCAN = re.compile(rb"\xff\xda\x00\x08\x01(?P<component>.)..\x3f[\x00\x10]", re.DOTALL)
_FILL_PATTERNS = b"\x00" * 256, b"\xaa" * 256


def decode_jpeg(
    content: bytes,
    decode_leniently: Callable[[bytes], Pixels],
    fast: bool,
    min_size_wh: tuple[int, int],
) -> Pixels:
    """Return height x width x 3 BGR pixels, without applying the EXIF orientation.

    simplejpeg is fast but raises on libjpeg's first warning, and most warnings are harmless. Such
    a file is decoded twice, with different bytes appended: it is complete if the results match.

    Args:
        content: The bytes of the file.
        decode_leniently: A decoder that ignores libjpeg's warnings.
        fast: Use the fast DCT and upsampling.
        min_size_wh: A file without warnings is decoded at the smallest DCT scale that gives at
            least this width and height. Any other is decoded at full size.
    """
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(
            content,
            "BGR",
            fastdct=fast,
            fastupsample=fast,
            min_width=min_size_wh[0],
            min_height=min_size_wh[1],
        )
        return pixels
    except ValueError as error:
        if (
            _MISSING_END_MESSAGE in str(error)
            and not content.endswith(_END_MARKER)
            and _has_every_scan(content)
        ):
            return decode_jpeg(content + _END_MARKER, decode_leniently, fast, min_size_wh)
        if _MISSING_DATA_MESSAGE.search(str(error)):
            raise
    unpadded = content.rstrip(b"\0")
    data = unpadded[:-2] if unpadded.endswith(_END_MARKER) else content
    checksum = zlib.crc32(decode_leniently(data + _FILL_PATTERNS[0] + _END_MARKER).data)
    pixels = decode_leniently(data + _FILL_PATTERNS[1] + _END_MARKER)
    if zlib.crc32(pixels.data) != checksum:
        raise OSError("the JPEG data ends early")
    return pixels


def _has_every_scan(content: bytes) -> bool:
    """Return False for a progressive file truncated between scans, which decodes but is blurred."""
    frame = _PROGRESSIVE_FRAME.search(content)
    return not frame or len(set(_LAST_SCAN.findall(content))) == ord(frame["components"])
