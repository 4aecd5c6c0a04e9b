"""Licence-plate detection: four corners, confidences and a rectified crop for each plate."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.5.0"
__all__ = [
    "AreaArgument",
    "Array",
    "AsyncClient",
    "Candidate",
    "CandidateResponse",
    "Client",
    "ClpdError",
    "Crop",
    "DetectArguments",
    "DetectResponse",
    "Detector",
    "DeviceChoice",
    "Direction",
    "EventDetailResponse",
    "EventFilters",
    "EventPage",
    "EventResponse",
    "ImageBatchError",
    "ImageError",
    "ImageInput",
    "ImageSize",
    "ImageTooLargeError",
    "Line",
    "LineResponse",
    "ModelError",
    "NoResponseError",
    "OptionError",
    "Outcome",
    "Pixels",
    "Plate",
    "PlateEvent",
    "PlateResponse",
    "PlateRow",
    "Quads",
    "RedactArguments",
    "RedactionTrack",
    "Role",
    "RuntimeChoice",
    "SaveError",
    "ServiceError",
    "Timing",
    "TrackArea",
    "VideoError",
    "VideoSource",
    "VideoTracks",
    "VisitFilters",
    "VisitPage",
    "VisitResponse",
    "VisitStatus",
    "WatchArguments",
    "draw_plates",
    "to_pandas",
    "to_rows",
    "to_supervision",
]

if TYPE_CHECKING:
    from clpd.client import AsyncClient, Client
    from clpd.common.arrays import Array, Pixels, Quads
    from clpd.conversions import PlateRow, to_pandas, to_rows, to_supervision
    from clpd.detection.options import AreaArgument, DetectArguments, RedactArguments
    from clpd.detection.results import Line, Plate
    from clpd.detector import Detector, WatchArguments
    from clpd.errors import (
        ClpdError,
        ImageBatchError,
        ImageError,
        ImageTooLargeError,
        ModelError,
        NoResponseError,
        OptionError,
        SaveError,
        ServiceError,
        VideoError,
    )
    from clpd.events.client import EventFilters, VisitFilters
    from clpd.imaging.inputs import ImageInput, Outcome
    from clpd.models.model import DeviceChoice, RuntimeChoice
    from clpd.redaction.video.tracks import RedactionTrack, TrackArea, VideoTracks
    from clpd.schemas.events import (
        EventDetailResponse,
        EventPage,
        EventResponse,
        Role,
        VisitPage,
        VisitResponse,
        VisitStatus,
    )
    from clpd.schemas.responses import (
        CandidateResponse,
        Crop,
        DetectResponse,
        ImageSize,
        LineResponse,
        PlateResponse,
        Timing,
    )
    from clpd.text.recognition import Candidate
    from clpd.video.events import Direction, PlateEvent
    from clpd.video.sources import VideoSource
    from clpd.visualization import draw_plates
else:  # hidden from type checkers, which would otherwise accept any misspelt name
    # In order of import time, so that `clpd --help` and the clients do not load OpenCV.
    _MODULES = (
        *("errors", "imaging.inputs", "schemas.responses", "schemas.events", "detection.options"),
        *(
            "events.client",
            "client",
            "common.arrays",
            "conversions",
            "text.recognition",
            "detection.results",
        ),
        *("visualization", "models.model", "detector", "video.events", "video.sources"),
        "redaction.video.tracks",
    )

    def __getattr__(name):
        if name in __all__:
            for module_name in _MODULES:
                if hasattr(module := import_module(f"clpd.{module_name}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'clpd' has no attribute {name!r}")

    def __dir__():
        return __all__
