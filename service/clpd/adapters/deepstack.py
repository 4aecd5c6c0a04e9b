"""The DeepStack and CodeProject.AI protocol, which Viseron and Home Assistant use."""

import math
import re
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from clpd import __version__
from clpd.detection.options import SearchOptions
from clpd.schemas.responses import DetectResponse, ImageSize, PlateResponse, Problem
from clpd.server.forms import read_form
from clpd.server.openapi import BINARY, UPLOAD_ERRORS, describe_body, describe_upload
from clpd.server.protocols import build_error_response, build_options, get_uploaded_image
from clpd.server.state import get_service

_DETECTION_LABEL = "license_plate"
_VERSION = dict(
    zip(("major", "minor", "patch"), map(int, re.findall(r"\d+", __version__)), strict=False)
)


class Prediction(BaseModel):
    label: str
    confidence: float
    x_min: int
    y_min: int
    x_max: int
    y_max: int
    plate: str | None = None


class PredictionsResponse(BaseModel):
    success: bool
    predictions: list[Prediction]
    message: str
    count: int
    inferenceMs: int
    processMs: int


class ModelsResponse(BaseModel):
    success: bool
    models: list[str]


class DeepStackError(BaseModel):
    success: bool
    error: str


router = APIRouter(
    tags=["deepstack"],
    responses={
        status: {"description": description, "model": DeepStackError}
        for status, description in UPLOAD_ERRORS.items()
    },
)


def _describe_route(part_name: str) -> dict[str, Any]:
    """The optional form fields are omitted, because Swagger UI would fill them with "string"."""
    content = {"multipart/form-data": describe_body(part_name, BINARY)}
    return {
        "response_model": PredictionsResponse,
        "openapi_extra": describe_upload(content, SearchOptions),
    }


@router.get("/v1/server/status/ping")
@router.get("/v1/status/ping", include_in_schema=False)
async def ping() -> dict[str, Any]:
    """Also at /v1/status/ping."""
    return {"success": True}


@router.get("/v1/server/status/version")
@router.get("/v1/status/version", include_in_schema=False)
async def get_version() -> dict[str, Any]:
    """Also at /v1/status/version."""
    return {"success": True, "message": __version__, "version": _VERSION}


@router.get("/v1/server/status/updateavailable")
@router.get("/v1/status/updateavailable", include_in_schema=False)
async def check_for_update() -> dict[str, Any]:
    """Always false, since the service contacts nobody. Also at /v1/status/updateavailable."""
    return await get_version() | {"current": _VERSION, "latest": _VERSION, "updateAvailable": False}


@router.post("/v1/vision/custom/list")
async def list_models() -> ModelsResponse:
    """Return the one name to show in a menu. The detection route accepts any name."""
    return ModelsResponse(success=True, models=["license-plate"])


@router.post("/v1/vision/detection", **_describe_route("image"))
async def detect_objects(request: Request) -> Response:
    """Detect plates, as boxes."""
    return await _handle_upload(request, read=False)


@router.post("/v1/vision/custom/{name}", **_describe_route("image"))
async def detect_custom_objects(request: Request, name: str) -> Response:
    """Detect plates, as boxes, whatever the model's name."""
    return await _handle_upload(request, read=False)


@router.post("/v1/vision/alpr", **_describe_route("upload"))
@router.post("/v1/image/alpr", include_in_schema=False)
async def recognize_plates(request: Request) -> Response:
    """Detect and read plates. `confidence` and `min_confidence` refer to the text.

    Illegible plates are omitted, since the protocol cannot express them. Also at /v1/image/alpr.
    """
    return await _handle_upload(request, read=True)


async def _handle_upload(request: Request, read: bool) -> Response:
    service = get_service(request)
    try:
        service.check_queue_capacity()
        form = await read_form(request)
        service.keys.check(request, form.get_field("api_key"))
        threshold = form.get_field("min_confidence").decode("latin-1") or None
        options = build_options(
            request, form, ["min_confidence"], min_confidence=threshold, read=read
        )
        min_text_confidence = None
        if read:  # the threshold applies to the text, and detection keeps the model's own
            min_text_confidence = options.min_confidence or 0
            options = options.model_copy(update={"min_confidence": None})
        detection = await service.detect_for_request(request, get_uploaded_image(form), options)
    except Exception as error:
        return build_error_response(request, error, _encode_problem)
    response = encode_response(detection.parse(), min_text_confidence)
    return JSONResponse(response.model_dump(exclude_none=True))


def encode_response(
    detection: DetectResponse, min_text_confidence: float | None
) -> PredictionsResponse:
    """Return every plate as a box, or with `min_text_confidence` the texts that reach it."""
    predictions = [_encode_plate(plate, detection.image) for plate in detection.plates]
    if min_text_confidence is not None:
        predictions = [p for p in predictions if p.plate and p.confidence >= min_text_confidence]
        predictions.sort(key=lambda prediction: -prediction.confidence)
    return PredictionsResponse(
        success=True,
        predictions=predictions,
        message=f"Found {', '.join(each.label for each in predictions) or 'no plates'}",
        count=len(predictions),
        inferenceMs=round(detection.timing_ms.inference),
        processMs=round(detection.timing_ms.total),
    )


def _encode_plate(plate: PlateResponse, image: ImageSize) -> Prediction:
    left, top, right, bottom = plate.box
    x_max, y_max = min(math.ceil(right), image.width - 1), min(math.ceil(bottom), image.height - 1)
    return Prediction(
        label=f"Plate: {plate.text}" if plate.text else _DETECTION_LABEL,
        plate=plate.text,
        confidence=plate.confidence if plate.text_confidence is None else plate.text_confidence,
        x_min=min(int(left), x_max),
        y_min=min(int(top), y_max),
        x_max=x_max,
        y_max=y_max,
    )


def _encode_problem(problem: Problem) -> tuple[int, DeepStackError]:
    return problem.status, DeepStackError(success=False, error=problem.detail)
