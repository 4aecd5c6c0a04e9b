"""The jobs that routes give to the dispatcher. Workers import this, so it imports no web stack."""

from collections.abc import Callable
from typing import NamedTuple

from clpd.detection.loading import load_image
from clpd.detection.options import Options, RedactOptions, SearchOptions
from clpd.geometry.quads import create_scaling
from clpd.imaging.crops import encode_image
from clpd.models.manifest import Manifest
from clpd.redaction.images import redact
from clpd.scheduling.tasks import Task
from clpd.schemas.responses import DetectResponse
from clpd.server.responses import build_detect_response

_PROGRESS_STEP_BYTES = 2**18  # an ordinary response is smaller, and costs no progress message
_PREVIEW_SIDE = 1920


class EncodedDetection(NamedTuple):
    """A `DetectResponse` as JSON, with the values that the metrics need."""

    json: bytes
    confidences: list[float]
    timing_ms: dict[str, float]

    def parse(self) -> DetectResponse:
        return DetectResponse.model_validate_json(self.json)


class RedactedImage(NamedTuple):
    content: bytes
    image_format: str
    region_count: int


def detect_image(
    manifest: Manifest,
    content: bytes,
    options: Options,
    max_pixels: int,
    queued_at: float,
    report_progress: Callable[[int], None],
) -> Task[EncodedDetection]:
    """Detect the plates in `content`, and encode the response off the event loop.

    `report_progress` is given the bytes that the response has grown by, so that the service can
    stop one that exceeds its limits before it is complete.
    """
    unreported_bytes = 0

    def count_bytes(size: int) -> None:
        nonlocal unreported_bytes
        unreported_bytes += size
        if unreported_bytes >= _PROGRESS_STEP_BYTES:
            report_progress(unreported_bytes)
            unreported_bytes = 0

    response = yield from build_detect_response(
        content, options, manifest, queued_at, max_pixels, count_bytes
    )
    confidences = [plate.confidence for plate in response.plates]
    return EncodedDetection(response.to_json(), confidences, vars(response.timing_ms))


def redact_image(
    manifest: Manifest, content: bytes, options: RedactOptions, max_pixels: int
) -> Task[RedactedImage]:
    _, regions, file = yield from redact(content, options, manifest, max_pixels, True)
    assert file
    return RedactedImage(file.content, file.image_format, len(regions))


def render_preview(
    manifest: Manifest, content: bytes, options: SearchOptions, max_pixels: int
) -> Task[bytes]:
    """Return the decoded, upright image as a JPEG of at most `_PREVIEW_SIDE` pixels a side."""
    pyramid = (yield from load_image(content, options, manifest, max_pixels)).pyramid
    scale = min(_PREVIEW_SIDE / max(pyramid.width, pyramid.height), 1)
    width, height = max(round(pyramid.width * scale), 1), max(round(pyramid.height * scale), 1)
    to_image = create_scaling(pyramid.width / width, pyramid.height / height)
    return encode_image(pyramid.warp(to_image, (width, height)), "jpeg")
