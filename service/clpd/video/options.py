"""Options of a video source, with the same names in Python, the command and the cameras file."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from clpd.detection.options import FORMATS_HELP, Formats, SearchOptions

CAMERA_SCHEMES = "rtsp://", "rtsps://", "http://", "https://"


def _split_size(value: Any) -> Any:
    parts = re.split(r"[x\N{MULTIPLICATION SIGN},]", value) if isinstance(value, str) else value
    if isinstance(parts, list | tuple) and len(parts) != 2:
        raise ValueError("give a width and a height in pixels, such as 1920x1080")
    return parts


_Side = Annotated[int, Field(ge=16, le=100_000)]
FrameSize = Annotated[tuple[_Side, _Side], BeforeValidator(_split_size)]


class WatchOptions(SearchOptions):
    """The search options of an image, and those that only video has."""

    formats: Formats | None = Field(None, description=FORMATS_HELP)
    frame_size: FrameSize | None = Field(
        None,
        description="WIDTHxHEIGHT of the frames that region, ignore and min_plate_width refer to. "
        "They are scaled to frames of any other size. Default: the size of the first frame.",
    )
    ca_file: Path | None = Field(
        None,
        description="A PEM file of the certificate authorities that rtsps:// and https:// cameras "
        "are verified against. Default: the system's.",
    )
    insecure_tls: bool = Field(
        False, description="Accept any certificate from a camera, such as a self-signed one."
    )

    def scale_to(self, size_wh: tuple[int, int]) -> Self:
        """Return these options with their pixel values converted to frames of `size_wh`."""
        reference_width, reference_height = self.frame_size or size_wh
        scales = (size_wh[0] / reference_width, size_wh[1] / reference_height) * 2

        def scale_box(box: tuple[float, ...]) -> tuple[float, ...]:
            return tuple(value * scale for value, scale in zip(box, scales, strict=True))

        plate_width = self.min_plate_width
        return self.model_copy(
            update={
                "frame_size": size_wh,
                "region": self.region and scale_box(self.region),
                "ignore": [scale_box(box) for box in self.ignore],
                "min_plate_width": plate_width and max(round(plate_width * scales[0]), 8),
            }
        )


def is_camera(source: object) -> bool:
    """Return whether `source` is a URL rather than the path of a file."""
    return isinstance(source, str) and "://" in source


def get_camera_name(url: str) -> str:
    """Return the host and port of `url`. Its path and query may also hold a password."""
    address = re.match(r"\w+://(?:[^/]*@)?([\w.:\[\]-]+)(?:[/?#][^@]*)?$", url)
    return address[1] if address else "camera"
