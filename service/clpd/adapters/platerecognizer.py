"""Plate Recognizer's Snapshot API and its Stream webhook.

Their clients index every field, so none is omitted, although clpd knows neither the region nor
the vehicle.
"""

import math
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException

from clpd import __version__
from clpd.errors import OptionError, format_validation_errors
from clpd.schemas.events import EventResponse
from clpd.schemas.responses import PlateResponse, Problem, ResponseModel
from clpd.server.forms import Form, decode_base64, is_multipart, parse_text, read_body, read_form
from clpd.server.openapi import BINARY, UPLOAD_ERRORS, describe_body, describe_upload
from clpd.server.protocols import (
    build_error_response,
    build_options,
    find_similar_name,
    get_uploaded_image,
)
from clpd.server.state import get_service
from clpd.text.recognition import MIN_TEXT_CONFIDENCE

_FORM_FIELDS = "upload_url", "regions", "camera_id", "timestamp", "mmc", "config"
# Clients recognize a wrong key and a busy service by these status codes.
_STATUS_OVERRIDES = {401: 403, 503: 429}
_CALL_QUOTA = 2**31 - 1  # clients subtract the calls made from a quota, and clpd has none
_MAX_FIELD_COUNT = 64
_MAX_URL_ENCODED_BYTES = 2**23  # parsing can take twenty times as much memory
_MAX_CONFIG_BYTES = 2**16
_UTC_FORMAT = "%Y-%m-%dT%H:%M:%S.%fZ"


class _Config(BaseModel, extra="allow"):
    """The keys of `config` that have an effect. The others tune models that clpd does not have."""

    threshold_d: float | None = Field(None, ge=0, le=1)
    threshold_o: float = Field(0.6, ge=0, le=1)
    mode: str | None = None


class Box(ResponseModel):
    xmin: int
    ymin: int
    xmax: int
    ymax: int


class TextCandidate(ResponseModel):
    plate: str
    score: float


class Region(ResponseModel):
    code: str
    score: float


class Vehicle(ResponseModel):
    type: str
    score: float
    box: Box


class PlateResult(ResponseModel):
    box: Box
    plate: str
    score: float
    dscore: float
    candidates: list[TextCandidate]
    region: Region
    vehicle: Vehicle


class Usage(ResponseModel):
    calls: int
    max_calls: int


class SnapshotResponse(ResponseModel):
    processing_time: float
    results: list[PlateResult]
    filename: str
    version: int
    camera_id: str | None
    timestamp: str
    usage: Usage


class SnapshotError(ResponseModel):
    detail: str
    status_code: int


router = APIRouter(
    tags=["plate recognizer"],
    responses={
        _STATUS_OVERRIDES.get(status, status): {"description": description, "model": SnapshotError}
        for status, description in UPLOAD_ERRORS.items()
    },
)


@router.post(
    "/v1/plate-reader/",
    response_model=SnapshotResponse,
    openapi_extra=describe_upload({"multipart/form-data": describe_body("upload", BINARY)}),
)
@router.post("/v1/plate-reader", include_in_schema=False)
async def read_plates(request: Request) -> Response:
    """Detect and read plates. The trailing slash is optional."""
    service = get_service(request)
    try:
        service.keys.check(request)
        service.check_queue_capacity()
        form = await _read_any_form(request)
        config = _parse_config(form.get_field("config"))
        options = build_options(
            request, form, _FORM_FIELDS, min_confidence=config.threshold_d, read=True
        )
        content = await _extract_image(request, form)
        detection = (await service.detect_for_request(request, content, options)).parse()
    except Exception as error:
        return build_error_response(request, error, _encode_problem)
    results = [
        encode_plate(plate)
        for plate in detection.plates
        if config.mode == "redaction"
        or (plate.text and (plate.text_confidence or 0) >= config.threshold_o)
    ]
    response = SnapshotResponse(
        processing_time=detection.timing_ms.total,
        results=results,
        filename=next(iter(form.file_names.values()), "")[:255],
        version=1,
        camera_id=_get_text_field(form, "camera_id") or None,
        timestamp=_get_text_field(form, "timestamp") or datetime.now(UTC).strftime(_UTC_FORMAT),
        usage=Usage(calls=service.image_count, max_calls=_CALL_QUOTA),
    )
    return Response(response.to_json(), media_type="application/json")


@router.get("/v1/statistics/")
@router.get("/v1/statistics", include_in_schema=False)
async def get_statistics(request: Request) -> dict[str, Any]:
    """Return the number of images searched since the service started. There is no quota."""
    now = datetime.now(UTC)
    resets_on = datetime(now.year + now.month // 12, now.month % 12 + 1, 1, tzinfo=UTC)
    calls = get_service(request).image_count
    usage = {"calls": calls, "month": now.month, "year": now.year, "resets_on": resets_on}
    return {"total_calls": _CALL_QUOTA, "usage": usage}


@router.get("/info/")
@router.get("/info", include_in_schema=False)
async def get_info() -> dict[str, Any]:
    """Return the version. On-premises clients use this as a health check."""
    return {"version": __version__, "license_key": "none", "webhooks": []}


def encode_plate(plate: PlateResponse) -> PlateResult:
    """Return the plate as one of `results`, with its texts in lower case."""
    left, top, right, bottom = plate.box
    return PlateResult(
        box=Box(xmin=int(left), ymin=int(top), xmax=math.ceil(right), ymax=math.ceil(bottom)),
        plate=(plate.text or "").lower(),
        score=plate.text_confidence or 0,
        dscore=plate.confidence,
        # Clients match a watched plate against every candidate, whatever its score.
        candidates=[
            TextCandidate(plate=candidate.text.lower(), score=candidate.confidence)
            for candidate in plate.candidates or ()
            if candidate.confidence >= MIN_TEXT_CONFIDENCE
        ],
        region=Region(code="unknown", score=0),
        vehicle=Vehicle(type="Unknown", score=0, box=Box(xmin=0, ymin=0, xmax=0, ymax=0)),
    )


def encode_webhook_event(event: EventResponse, filename: str | None = None) -> dict[str, Any]:
    """Return the JSON that a Stream webhook carries in its form field `json`.

    Args:
        event: An event of a live camera.
        filename: Name of the file in the form's `upload` part. The default is the event's ID.
    """
    assert isinstance(event.end, datetime)
    text_fields = {name: getattr(event, name) for name in ("text", "text_confidence", "candidates")}
    result = encode_plate(event.plate.model_copy(update=text_fields))
    filename = filename or event.id
    return {
        "hook": {"target": "", "id": event.camera, "event": "recognition", "filename": filename},
        "data": {
            "camera_id": event.camera,
            "filename": filename,
            # Receivers parse both with `strptime`, which requires the fraction even when it is 0.
            "timestamp": event.end.astimezone(UTC).strftime(_UTC_FORMAT),
            "timestamp_local": event.end.astimezone().isoformat(" ", "microseconds"),
            "timestamp_camera": None,
            "results": [result.to_dict()] if event.text else [],
        },
    }


async def _read_any_form(request: Request) -> Form:
    """A client that sends base64 instead of a file URL-encodes its fields."""
    if is_multipart(request):
        return await read_form(request)
    if len(body := await read_body(request)) > _MAX_URL_ENCODED_BYTES:
        raise HTTPException(413, "A URL-encoded form is at most 8 MB. Send multipart/form-data.")
    return await parse_text(request, _parse_url_encoded_form, body)


def _parse_url_encoded_form(body: bytes) -> Form:
    form = Form()
    try:
        for name, value in parse_qsl(body.decode(), max_num_fields=_MAX_FIELD_COUNT):
            form.parts[name].append(value.encode())
    except ValueError:
        raise HTTPException(400, "Send a form, with the image as its field 'upload'.") from None
    return form


async def _extract_image(request: Request, form: Form) -> bytes:
    if form.get_field("upload_url"):
        raise OptionError("upload_url: the service fetches no URL. Send the image as upload.")
    content = get_uploaded_image(form)
    if form.file_names or not content[:64].isascii() or b"\0" in content[:64]:
        return content
    return await parse_text(request, _decode_base64_upload, content)


def _decode_base64_upload(text: bytes) -> bytes:
    return decode_base64(text.decode("latin-1"), "upload")


def _parse_config(text: bytes) -> _Config:
    if len(text) > _MAX_CONFIG_BYTES:
        raise OptionError(f"config: it is over {_MAX_CONFIG_BYTES:,} bytes.")
    try:
        config = _Config.model_validate_json(text or b"{}")
    except ValidationError as error:
        raise OptionError(f"config: {format_validation_errors(error.errors())}") from None
    for key in list(config.model_extra or ())[:_MAX_FIELD_COUNT]:
        if known_key := find_similar_name(key, _Config.model_fields):
            raise OptionError(f"config: {key[:40]!r} is not a key. Did you mean {known_key}?")
    return config


def _get_text_field(form: Form, name: str) -> str:
    return form.get_field(name)[:255].decode(errors="replace")


def _encode_problem(problem: Problem) -> tuple[int, SnapshotError]:
    status = _STATUS_OVERRIDES.get(problem.status, problem.status)
    return status, SnapshotError(detail=problem.detail, status_code=status)
