"""The cameras' states, and their events as server-sent events."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from clpd.errors import BusyError, OptionError
from clpd.events.journal import EventJournal
from clpd.events.listener import EventListener
from clpd.schemas.events import CamerasResponse
from clpd.schemas.responses import ResponseModel
from clpd.server.access import check_event_access
from clpd.server.openapi import SECURITY, describe_problems
from clpd.server.queries import parse_query
from clpd.server.state import get_service

NO_STORE = {"cache-control": "no-store"}
MAX_LISTENERS = 200
# Few threads, so that many listeners cannot take the database connections that sinks need.
_READ_POOL = ThreadPoolExecutor(2, "clpd-listener")
_AFTER_PARAMETER = {
    "name": "after",
    "in": "query",
    "description": "An event's id, or 0 for all stored events. Last-Event-ID overrides it.",
    "schema": {"type": "string"},
}

router = APIRouter(
    tags=["cameras"],
    responses=describe_problems(401, 403, 422, 503),
    dependencies=[Depends(check_event_access)],
)


class _Subscription(NamedTuple):
    listener: EventListener
    wakeup: asyncio.Event


def get_journal(request: Request) -> EventJournal:
    """Return the service's journal, or raise `OptionError` if it has no event store."""
    if not (journal := get_service(request).camera_manager.journal):
        raise OptionError("The service watches no cameras. Start it with --cameras FILE.")
    return journal


def build_json_response(body: ResponseModel) -> Response:
    """Return a response that no cache may keep, since it may hold plates."""
    return Response(body.to_json(), headers=NO_STORE, media_type="application/json")


@router.get("/cameras", response_model=CamerasResponse, openapi_extra={"security": SECURITY})
def get_cameras(request: Request) -> Response:
    """The state of each camera, sink and the event store, and the latest events."""
    return build_json_response(get_service(request).camera_manager.get_status())


async def _subscribe(request: Request, response: Response) -> AsyncGenerator[_Subscription]:
    """Validate the request, and fix the stream's start before the response's headers are sent."""
    query = parse_query(request)
    after = query.pop("after", None)
    last_id = request.headers.get("last-event-id") or after
    if query or (last_id and not re.fullmatch("[0-9]{1,18}", last_id)):
        raise OptionError("The only option is after, which like Last-Event-ID takes an event's id.")
    journal = get_journal(request)
    if sum(isinstance(each, EventListener) for each in journal.subscribers.copy()) >= MAX_LISTENERS:
        raise BusyError("queue", f"The limit of {MAX_LISTENERS} listeners is reached.")
    response.headers.update(NO_STORE)
    wakeup = asyncio.Event()
    notify = partial(asyncio.get_running_loop().call_soon_threadsafe, wakeup.set)
    with closing(EventListener(journal, notify, int(last_id) if last_id else None)) as listener:
        yield _Subscription(listener, wakeup)


@router.get(
    "/events",
    response_class=EventSourceResponse,
    openapi_extra={"security": SECURITY, "parameters": [_AFTER_PARAMETER]},
)
async def stream_events(
    request: Request, subscription: Annotated[_Subscription, Depends(_subscribe)]
) -> AsyncIterator[ServerSentEvent]:
    """Each event as it is published. The response never ends, so try it with curl -N."""
    manager, (listener, wakeup) = get_service(request).camera_manager, subscription
    # An id alone is no event, but lets a client resume before it has received one.
    yield ServerSentEvent(id=str(listener.resume_id))
    while True:
        wakeup.clear()
        has_stopped = manager.has_stopped
        messages = await asyncio.wrap_future(_READ_POOL.submit(listener.read_messages))
        for message in messages:
            yield message
        if not messages:
            if has_stopped:
                return
            await wakeup.wait()
