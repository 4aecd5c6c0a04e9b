"""Running a detection and building its `DetectResponse`, for the service and the commands."""

import time
from collections.abc import Callable

from clpd.detection.loading import Source
from clpd.detection.options import Options
from clpd.detection.pipeline import detect_as
from clpd.detection.results import Plate
from clpd.imaging.decode import DEFAULT_MAX_PIXELS
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task, measure_task
from clpd.schemas.plates import build_plate_response
from clpd.schemas.responses import DetectResponse, ImageSize, PlateResponse, Timing

_BYTES_WITHOUT_CROP = 400  # of a plate or a line


def build_detect_response(
    source: Source,
    options: Options,
    manifest: Manifest,
    queued_at: float,
    max_pixels: int = DEFAULT_MAX_PIXELS,
    on_growth: Callable[[int], None] = lambda size: None,
) -> Task[DetectResponse]:
    """Detect the plates in `source`. Each crop is encoded at once, so that none accumulate.

    Args:
        queued_at: The `time.perf_counter()` at which the image began to wait.
        on_growth: Called with the approximate bytes that each plate adds to the JSON. May raise.
    """

    def encode_plate(plate: Plate) -> PlateResponse:
        response = build_plate_response(plate, options.crop)
        crops = [part.crop for part in (response, *(response.lines or ()))]
        on_growth(sum(_BYTES_WITHOUT_CROP + (len(crop.base64) if crop else 0) for crop in crops))
        return response

    detection, own_seconds = yield from measure_task(
        detect_as(encode_plate, source, options, manifest, max_pixels)
    )
    total = time.perf_counter() - queued_at
    seconds = {
        "decode": detection.decode_seconds,
        "queue": total - own_seconds,
        "inference": own_seconds - detection.decode_seconds,
        "total": total,
    }
    return DetectResponse(
        image=ImageSize(width=detection.width, height=detection.height),
        model=manifest.label,
        plates=detection.plates,
        timing_ms=Timing(**{stage: round(1000 * value, 2) for stage, value in seconds.items()}),
    )
