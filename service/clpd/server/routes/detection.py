"""The routes that take images."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from clpd.detection.options import Options, RedactOptions, SearchOptions
from clpd.schemas.responses import BatchResponse, DetectResponse, Failure
from clpd.server import tasks
from clpd.server.buffers import get_reservation
from clpd.server.forms import (
    create_too_many_parts_error,
    read_form,
    read_image,
    reject_other_fields,
)
from clpd.server.openapi import (
    BINARY,
    SINGLE_IMAGE_CONTENT,
    describe_body,
    describe_problems,
    describe_upload,
)
from clpd.server.problems import build_problem
from clpd.server.queries import parse_query_options
from clpd.server.service import Service
from clpd.server.state import get_service

router = APIRouter(tags=["images"], responses=describe_problems())
_BATCH_CONTENT = {
    "multipart/form-data": describe_body("images", {"type": "array", "items": BINARY})
}
# openapi-python-client discards a body unless one of its media types is application/octet-stream.
_REDACTED_IMAGE: dict[str, Any] = {
    "description": "The image, as JPEG or PNG.",
    "content": {
        media_type: {"schema": BINARY}
        for media_type in ("image/jpeg", "image/png", "application/octet-stream")
    },
}


def admit_request[T: BaseModel](request: Request, options_type: type[T]) -> tuple[Service, T]:
    """Make every check that needs no body, so that a rejected upload is never read."""
    service = get_service(request)
    service.keys.check(request)
    options = parse_query_options(options_type, request.scope["query_string"])
    service.check_queue_capacity()
    return service, options


@router.post(
    "/detect",
    response_model=DetectResponse,
    openapi_extra=describe_upload(SINGLE_IMAGE_CONTENT, Options),
)
async def detect(request: Request) -> Response:
    """Detect the plates in one image."""
    service, options = admit_request(request, Options)
    detection = await service.detect_for_request(request, await read_image(request), options)
    return Response(detection.json, media_type="application/json")


[DETECT_ROUTE] = [route for route in router.routes if isinstance(route, APIRoute)]


@router.post(
    "/detect/batch",
    response_model=BatchResponse,
    openapi_extra=describe_upload(_BATCH_CONTENT, Options),
)
async def detect_batch(request: Request) -> Response:
    """Detect the plates in several images. Results are in order, and a bad image fails alone."""
    service, options = admit_request(request, Options)
    max_batch = service.settings.max_batch
    form = await read_form(request, max_batch)
    if len(images := form.get_images("images")) > max_batch:
        raise create_too_many_parts_error(max_batch)
    reject_other_fields(form.parts, "images")
    # Only a few are queued at a time, so that none times out and other requests are not starved.
    semaphore = asyncio.Semaphore(service.dispatcher.capacity)

    async def detect_item(content: bytes) -> bytes:
        try:
            async with semaphore:
                return (await service.detect(content, options, get_reservation(request))).json
        except Exception as error:
            service.record_error(error)
            return Failure(error=build_problem(error)).to_json()

    results = await service.run_until_disconnect(
        request, lambda: asyncio.gather(*map(detect_item, images))
    )
    return Response(b'{"results":[%s]}' % b",".join(results), media_type="application/json")


@router.post(
    "/redact",
    response_class=Response,
    responses={200: _REDACTED_IMAGE},
    openapi_extra=describe_upload(SINGLE_IMAGE_CONTENT, RedactOptions),
)
async def redact(request: Request) -> Response:
    """Return the image with its plates covered and its metadata removed, as JPEG or PNG."""
    service, options = admit_request(request, RedactOptions)
    content = await read_image(request)
    redacted = await service.run_for_request(
        request, tasks.redact_image, content, options, service.max_pixels
    )
    get_reservation(request).reserve(len(redacted.content) - len(content))
    headers = {"x-plates-redacted": str(redacted.region_count)}
    return Response(redacted.content, 200, headers, f"image/{redacted.image_format}")


@router.post("/preview", include_in_schema=False)
async def get_preview(request: Request) -> Response:
    """Return the image as decoded here. Browsers support fewer formats, and rotate differently."""
    service, options = admit_request(request, SearchOptions)
    preview = await service.run_for_request(
        request, tasks.render_preview, await read_image(request), options, service.max_pixels
    )
    return Response(preview, media_type="image/jpeg")
