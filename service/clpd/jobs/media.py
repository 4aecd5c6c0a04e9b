"""Classification of files as images, videos or neither."""

import re
from typing import Literal

from clpd.common.locations import Location, ObjectPath
from clpd.imaging.files import SUFFIXES

type MediaKind = Literal["image", "video"]

_VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".wmv", ".flv", ".3gp", ".ogv", ".mjpeg", ".mjpg", ".h264", ".h265", ".hevc"),
}
# These begin like a TIFF or an MP4, but decode to a small preview or have no video stream.
_RAW_AND_AUDIO_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".pef", ".srw", ".gpr", ".3fr", ".iiq"),
    *(".m4a", ".m4b", ".mka"),
}
# Archives often have one of these beside each image, and reading an object costs a request.
_SIDECAR_SUFFIXES = {".json", ".jsonl", ".parquet", ".csv", ".txt", ".xml", ".xmp", ".gpx"}
_SIGNATURES: dict[MediaKind, bytes] = {
    "image": rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}"
    rb"|....ftyp(hei|avi|mif|msf)",
    # The last alternative is three packets of an MPEG transport stream.
    "video": rb"....ftyp|RIFF....AVI |\x1aE\xdf\xa3|G[\0-\x7f].{186}G.{187}G[^ -?a-z]",
}
_SIGNATURE_BYTES = 512


def classify_suffix(path: Location) -> MediaKind | None:
    """Return the kind that the suffix of `path` states, if any."""
    suffix = path.suffix.lower()
    return "image" if suffix in SUFFIXES else "video" if suffix in _VIDEO_SUFFIXES else None


def classify_file(path: Location) -> MediaKind | None:
    """Classify by suffix, or by content if the suffix is unknown. May raise OSError."""
    if (kind := classify_suffix(path)) or path.suffix.lower() in _RAW_AND_AUDIO_SUFFIXES:
        return kind
    if isinstance(path, ObjectPath):
        is_sidecar = path.suffix.lower() in _SIDECAR_SUFFIXES
        header = b"" if is_sidecar else path.read_bytes(_SIGNATURE_BYTES)
    elif path.is_file():
        with path.open("rb") as file:
            header = file.read(_SIGNATURE_BYTES)
    else:
        return None
    matches = (kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, header, re.S))
    return next(matches, None)
