"""Reading the position and capture time of an image, and copying metadata without previews."""

import math
import re
import struct
from contextlib import suppress
from datetime import datetime
from typing import Any
from xml.etree import ElementTree

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from clpd.errors import ImageError

_EXIF_ERRORS = SyntaxError, OSError, ValueError, TypeError, OverflowError, struct.error
# The other tags of the main directory describe the stored pixels, or point to further images.
_DESCRIPTIVE_TAGS = (
    *(Base.ImageDescription, Base.Make, Base.Model, Base.Software, Base.DateTime, Base.Artist),
    *(Base.Copyright, Base.XResolution, Base.YResolution, Base.ResolutionUnit, Base.Rating),
)
# A maker note can contain a preview. The others are a pointer and the size before rotation.
_EXCLUDED_TAGS = Base.MakerNote, IFD.Interop, Base.ExifImageWidth, Base.ExifImageHeight
# A longer binary value could be a thumbnail.
_MAX_BINARY_BYTES = 128
# XMP properties that hold or announce an embedded image or video, and the applied orientation.
_EXCLUDED_PROPERTIES = re.compile(
    r"\{http://ns\.google\.com/photos/(1\.0/(image|depthmap|container|audio)|dd)/"
    r"|\{http://ns\.adobe\.com/(hdr-gain-map|xmp/note|xap/1\.0/g/img)/"
    r"|.*\}(Thumbnails|Orientation|MotionPhoto\w*|MicroVideo\w*)$"
)
_ENCODED_BINARY = re.compile(r"(?:[A-Za-z0-9+/=]\n?){200}")
# Some panorama viewers search the packet for these prefixes instead of parsing it.
_XMP_PREFIXES = {
    "x": "adobe:ns:meta/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
    "Camera": "http://pix4d.com/camera/1.0/",
    "drone-dji": "http://www.dji.com/drone-dji/1.0/",
}


def read_capture_metadata(image: Image.Image) -> dict[str, Any]:
    """Return `captured_at` (ISO 8601), `latitude`, `longitude` (degrees) and `altitude` (metres).

    A value that the EXIF data lacks, or that is invalid, is None.
    """
    values = dict.fromkeys(("captured_at", "latitude", "longitude", "altitude"))
    with suppress(*_EXIF_ERRORS):
        tags = image.getexif().get_ifd(IFD.Exif)
        values["captured_at"] = _parse_capture_time(tags)
    with suppress(*_EXIF_ERRORS, KeyError, ZeroDivisionError):
        gps = image.getexif().get_ifd(IFD.GPSInfo)
        latitude = _parse_degrees(gps[GPS.GPSLatitude], gps[GPS.GPSLatitudeRef])
        longitude = _parse_degrees(gps[GPS.GPSLongitude], gps[GPS.GPSLongitudeRef])
        if abs(latitude) <= 90 and abs(longitude) <= 180:  # a receiver without a fix writes 0/0
            values |= {"latitude": latitude, "longitude": longitude}
        if math.isfinite(altitude := float(gps[GPS.GPSAltitude])):
            is_below_sea_level = gps.get(GPS.GPSAltitudeRef) in (1, b"\1")
            values["altitude"] = -altitude if is_below_sea_level else altitude
    return values


def _parse_capture_time(tags: dict[int, Any]) -> str:
    text = str(tags.get(Base.DateTimeOriginal)).strip("\0 ")
    time = datetime.strptime(text, "%Y:%m:%d %H:%M:%S").isoformat()
    fraction = re.match(r"\d+", str(tags.get(Base.SubsecTimeOriginal)))
    offset = re.match(r"[+-]\d\d:\d\d", str(tags.get(Base.OffsetTimeOriginal)))
    return time + (f".{fraction[0]}" if fraction else "") + (offset[0] if offset else "")


def _parse_degrees(parts: tuple[float, float, float], hemisphere: str) -> float:
    degrees = round(sum(float(part) / 60**index for index, part in enumerate(parts)), 8)
    return -degrees if hemisphere[:1] in ("S", "W") else degrees


def copy_exif(image: Image.Image) -> bytes:
    """Return EXIF data for an upright copy of `image`: rebuilt, so that no preview survives."""
    copy = Image.Exif()
    try:
        exif = image.getexif()
        copy.update({tag: exif[tag] for tag in _DESCRIPTIVE_TAGS if tag in exif})
        for directory in IFD.Exif, IFD.GPSInfo:
            if tags := {
                tag: value
                for tag, value in exif.get_ifd(directory).items()
                if tag not in _EXCLUDED_TAGS
                and not (isinstance(value, bytes | tuple) and len(value) > _MAX_BINARY_BYTES)
            }:
                copy[directory] = tags
        return copy.tobytes() if copy else b""
    except _EXIF_ERRORS as error:
        raise _create_metadata_error("EXIF", error) from error


def copy_xmp(image: Image.Image) -> bytes:
    """Return the XMP packet of `image`, without embedded images and references to them."""
    if not (packet := image.info.get("xmp")):
        return b""
    try:
        root = ElementTree.fromstring(packet.strip(b"\0 \r\n"))
    except ElementTree.ParseError as error:
        raise _create_metadata_error("XMP", error) from error
    for element in list(root.iter()):
        element[:] = [child for child in element if _is_kept_property(child.tag, child.text or "")]
        element.attrib = dict(item for item in element.items() if _is_kept_property(*item))
    for prefix, uri in _XMP_PREFIXES.items():
        ElementTree.register_namespace(prefix, uri)
    header = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
    return f'{header}{ElementTree.tostring(root, "unicode")}<?xpacket end="w"?>'.encode()


def _is_kept_property(name: str, value: str) -> bool:
    return not (_EXCLUDED_PROPERTIES.match(name) or _ENCODED_BINARY.search(value))


def _create_metadata_error(kind: str, error: Exception) -> ImageError:
    return ImageError(f"The {kind} data is corrupt ({error}). Leave out --keep-metadata.")
