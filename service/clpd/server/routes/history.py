"""The stored events: search, export, images, visits and erasure."""

import re
from base64 import b64decode, b64encode
from itertools import chain
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from clpd.detection.options import parse_options
from clpd.events.export import iter_csv
from clpd.events.queries import ErasureQuery, SearchQuery, VisitQuery
from clpd.events.records import EventRecord
from clpd.schemas.events import DeletionResponse, EventDetailResponse, EventPage, VisitPage
from clpd.schemas.responses import Crop
from clpd.server.access import check_event_access
from clpd.server.openapi import BINARY, SECURITY, describe_problems, describe_query
from clpd.server.queries import parse_query
from clpd.server.routes.cameras import NO_STORE, build_json_response, get_journal

_JPEG = "image/jpeg"
_CSV_HEADERS = NO_STORE | {"content-disposition": 'attachment; filename="events.csv"'}
_NOT_FOUND = "No stored event has this id. It may have expired or been deleted."
_EVENT_ROUTE: dict[str, Any] = {
    "responses": describe_problems(404),
    "openapi_extra": {"security": SECURITY},
}
_IMAGE_ROUTE: dict[str, Any] = _EVENT_ROUTE | {
    "response_class": Response,
    "responses": {200: {"content": {_JPEG: {"schema": BINARY}}}} | describe_problems(404),
}


router = APIRouter(
    tags=["history"],
    responses=describe_problems(401, 403, 422, 503),
    dependencies=[Depends(check_event_access)],
)


def _describe(query_type: type[BaseModel]) -> dict[str, Any]:
    return {"security": SECURITY, "parameters": describe_query(query_type)}


def _parse[Query: BaseModel](query_type: type[Query], request: Request) -> Query:
    """An empty value counts as not given, which is how an HTML form sends an unused field."""
    values = {name: value for name, value in parse_query(request).items() if value}
    return parse_options(query_type, values)


def _parse_event_id(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise HTTPException(404, _NOT_FOUND)
    return int(text)


def _get_record(request: Request, event_id: str) -> EventRecord:
    if not (record := get_journal(request).get_event(_parse_event_id(event_id))):
        raise HTTPException(404, _NOT_FOUND)
    return record


@router.get(
    "/events/search",
    response_model=EventPage,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
    openapi_extra=_describe(SearchQuery),
)
def search_events(request: Request) -> Response:
    """The stored events that match all given filters, newest first."""
    query, store = _parse(SearchQuery, request), get_journal(request).get_store()
    if query.format == "json":
        return build_json_response(store.search(query))
    chunks = iter_csv(store, query)
    # The first chunk is read here, while a failure can still change the status code.
    return StreamingResponse(chain([next(chunks)], chunks), 200, _CSV_HEADERS, "text/csv")


@router.get("/events/{event_id}", response_model=EventDetailResponse, **_EVENT_ROUTE)
def get_event(request: Request, event_id: str) -> Response:
    """One event with its crop, and its full frame if the camera sets save_frames."""
    record, frame = _get_record(request, event_id), None
    if record.frame:
        width, height, jpeg = record.frame
        frame = Crop(media_type=_JPEG, width=width, height=height, base64=b64encode(jpeg).decode())
    fields = record.event.model_dump(exclude_unset=True)
    return build_json_response(EventDetailResponse(**fields, frame=frame))


@router.get("/events/{event_id}/crop", **_IMAGE_ROUTE)
def get_event_crop(request: Request, event_id: str) -> Response:
    """The event's rectified plate."""
    if not (crop := _get_record(request, event_id).event.plate.crop):
        raise HTTPException(404, "The event has no crop.")
    return Response(b64decode(crop.base64), headers=NO_STORE, media_type=crop.media_type)


@router.get("/events/{event_id}/frame", **_IMAGE_ROUTE)
def get_event_frame(request: Request, event_id: str) -> Response:
    """The full frame of the event's best observation."""
    if not (frame := _get_record(request, event_id).frame):
        raise HTTPException(404, "The event has no frame. Set save_frames for its camera.")
    return Response(frame.jpeg, headers=NO_STORE, media_type=_JPEG)


@router.delete("/events/{event_id}", **_EVENT_ROUTE)
def delete_event(request: Request, event_id: str) -> DeletionResponse:
    """Erase one event with its images."""
    if not get_journal(request).delete_event(_parse_event_id(event_id)):
        raise HTTPException(404, _NOT_FOUND)
    return DeletionResponse(deleted=1)


@router.delete("/events", openapi_extra=_describe(ErasureQuery))
def erase_plate(request: Request) -> DeletionResponse:
    """Erase every event of one plate, and every low-confidence event with it as a candidate."""
    plate_key = _parse(ErasureQuery, request).plate
    return DeletionResponse(deleted=get_journal(request).delete_plate(plate_key))


@router.get("/visits", response_model=VisitPage, openapi_extra=_describe(VisitQuery))
def list_visits(request: Request) -> Response:
    """Entry and exit events paired into visits, newest first."""
    query = _parse(VisitQuery, request)
    return build_json_response(get_journal(request).get_store().list_visits(query))
