"""The history methods of `Client` and `AsyncClient`.

`search_events` and `list_visits` return one page. Pass its `next_cursor` as `cursor` for the next.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, closing
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from clpd.schemas.events import (
    DeletionResponse,
    EventDetailResponse,
    EventPage,
    EventResponse,
    VisitPage,
    VisitStatus,
)


class _PageArguments(TypedDict, total=False):
    plate: str
    since: datetime | str
    until: datetime | str
    limit: int
    cursor: str | None


class EventFilters(_PageArguments, total=False):
    """The parameters of `GET /events/search`. A naive `datetime` is local time, as in Python."""

    fuzzy: bool
    camera: str
    label: str
    direction: Literal["approaching", "receding", "left", "right"]


class VisitFilters(_PageArguments, total=False):
    """The parameters of `GET /visits`. A naive `datetime` is local time, as in Python."""

    status: VisitStatus


class _ResponseParser(ABC):
    @abstractmethod
    def _parse_response[Body: BaseModel](
        self, body_type: type[Body], response: httpx.Response
    ) -> Body: ...

    @abstractmethod
    def _translate_transport_errors(self) -> AbstractContextManager[None]: ...


class HistoryMethods(_ResponseParser):
    """Every method raises `ServiceError` on failure, with status 404 for an unknown id."""

    @abstractmethod
    def _send_request(
        self, method: str, path: str, query: dict[str, Any] | None = None, *, stream: bool = False
    ) -> httpx.Response: ...

    def search_events(self, **filters: Unpack[EventFilters]) -> EventPage:
        """Return one page of the stored events that match, newest first."""
        response = self._send_request("GET", "/events/search", _build_query(filters))
        return self._parse_response(EventPage, response)

    def iter_events(self, **filters: Unpack[EventFilters]) -> Iterator[EventResponse]:
        """Yield all stored events that match, newest first. `limit` is the size of each request."""
        while True:
            page = self.search_events(**filters)
            yield from page.events
            if not page.next_cursor:
                return
            filters["cursor"] = page.next_cursor

    def export_events(self, **filters: Unpack[EventFilters]) -> bytes:
        """Return all stored events that match, as the bytes of a CSV file."""
        return b"".join(self.iter_export(**filters))

    def iter_export(self, **filters: Unpack[EventFilters]) -> Iterator[bytes]:
        """Yield the CSV file of `export_events` in chunks, in bounded memory."""
        query = _build_query(filters, format="csv")
        response = self._send_request("GET", "/events/search", query, stream=True)
        with closing(response), self._translate_transport_errors():
            yield from response.iter_bytes()

    def get_event(self, event_id: str) -> EventDetailResponse:
        """Return one event with its crop, and its frame if one is stored."""
        response = self._send_request("GET", _build_event_path(event_id))
        return self._parse_response(EventDetailResponse, response)

    def list_visits(self, **filters: Unpack[VisitFilters]) -> VisitPage:
        """Return one page of visits, newest first."""
        return self._parse_response(
            VisitPage, self._send_request("GET", "/visits", _build_query(filters))
        )

    def delete_event(self, event_id: str) -> None:
        """Erase one event with its images."""
        self._send_request("DELETE", _build_event_path(event_id))

    def erase_plate(self, plate: str) -> int:
        """Erase every event of a whole plate, and return their number."""
        response = self._send_request("DELETE", "/events", {"plate": plate})
        return self._parse_response(DeletionResponse, response).deleted


class AsyncHistoryMethods(_ResponseParser):
    """`HistoryMethods` for asyncio."""

    @abstractmethod
    async def _send_request(
        self, method: str, path: str, query: dict[str, Any] | None = None, *, stream: bool = False
    ) -> httpx.Response: ...

    async def search_events(self, **filters: Unpack[EventFilters]) -> EventPage:
        """Return one page of the stored events that match, newest first."""
        response = await self._send_request("GET", "/events/search", _build_query(filters))
        return self._parse_response(EventPage, response)

    async def iter_events(self, **filters: Unpack[EventFilters]) -> AsyncIterator[EventResponse]:
        """Yield all stored events that match, newest first. `limit` is the size of each request."""
        while True:
            page = await self.search_events(**filters)
            for event in page.events:
                yield event
            if not page.next_cursor:
                return
            filters["cursor"] = page.next_cursor

    async def export_events(self, **filters: Unpack[EventFilters]) -> bytes:
        """Return all stored events that match, as the bytes of a CSV file."""
        return b"".join([chunk async for chunk in self.iter_export(**filters)])

    async def iter_export(self, **filters: Unpack[EventFilters]) -> AsyncIterator[bytes]:
        """Yield the CSV file of `export_events` in chunks, in bounded memory."""
        query = _build_query(filters, format="csv")
        response = await self._send_request("GET", "/events/search", query, stream=True)
        async with aclosing(response):
            with self._translate_transport_errors():
                async for chunk in response.aiter_bytes():
                    yield chunk

    async def get_event(self, event_id: str) -> EventDetailResponse:
        """Return one event with its crop, and its frame if one is stored."""
        response = await self._send_request("GET", _build_event_path(event_id))
        return self._parse_response(EventDetailResponse, response)

    async def list_visits(self, **filters: Unpack[VisitFilters]) -> VisitPage:
        """Return one page of visits, newest first."""
        response = await self._send_request("GET", "/visits", _build_query(filters))
        return self._parse_response(VisitPage, response)

    async def delete_event(self, event_id: str) -> None:
        """Erase one event with its images."""
        await self._send_request("DELETE", _build_event_path(event_id))

    async def erase_plate(self, plate: str) -> int:
        """Erase every event of a whole plate, and return their number."""
        response = await self._send_request("DELETE", "/events", {"plate": plate})
        return self._parse_response(DeletionResponse, response).deleted


def _build_query(filters: Mapping[str, Any], **more: str) -> dict[str, Any]:
    return more | {
        name: value.astimezone().isoformat() if isinstance(value, datetime) else value
        for name, value in filters.items()
        if value is not None
    }


def _build_event_path(event_id: str) -> str:
    return f"/events/{quote(str(event_id), safe='')}"
