"""Memory limits for request and response bodies, from the first byte in to the last byte out."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clpd.errors import BusyError, ImageTooLargeError
from clpd.server.problems import CLIENT_CLOSED_REQUEST
from clpd.server.settings import Settings

MEGABYTE = 2**20
MAX_RESPONSE_MB = 50
_RESPONSE_COPY_COUNT = 2  # its objects and its JSON
# Large reservations may fill only this fraction of the budget, so that camera frames still fit.
_LARGE_BYTES, _LARGE_FRACTION = 2 * MEGABYTE, 0.8
# Above this fraction of the budget, a client that transfers under `_PROGRESS_BYTES` within
# `_STALL_TIMEOUT` seconds is disconnected.
_EVICTION_FRACTION, _PROGRESS_BYTES, _STALL_TIMEOUT = 0.45, 2**14, 0.5
_RESPONSE_CHUNK_BYTES = 2**17
# Longer uploads share one chunk per event loop iteration, so that each iteration stays short.
_UNTHROTTLED_BYTES = 2**20


class BufferBudget:
    """Counts bytes as they arrive, so that a slow upload reserves only what it has sent."""

    def __init__(self, settings: Settings, on_stalled: Callable[[], None]) -> None:
        self.settings, self.on_stalled = settings, on_stalled
        self.reserved_bytes = 0
        self.lock = threading.RLock()  # inference threads reserve for the responses they build
        self.transferring: set[Reservation] = set()
        self.upload_throttle = asyncio.Lock()

    def check_capacity(self, reservation: Reservation, size: int) -> None:
        """Raise `BusyError` if `reservation` cannot grow by `size` bytes. A sole one always can."""
        other_bytes, own_bytes = self.reserved_bytes - reservation.size, reservation.size + size
        fraction = _LARGE_FRACTION if own_bytes > _LARGE_BYTES else 1
        limit = self.settings.upload_memory_mb * MEGABYTE * fraction
        if other_bytes and other_bytes + own_bytes > limit:
            raise BusyError("memory", "Uploads and responses in memory exceed upload_memory_mb.")

    def evict_stalled(self, reservation: Reservation, size: int) -> None:
        """Evict early, because a response under construction cannot evict on its own behalf."""
        threshold = self.settings.upload_memory_mb * MEGABYTE * _EVICTION_FRACTION - size
        if self.reserved_bytes > threshold:
            stalled_before = time.monotonic() - _STALL_TIMEOUT
            for other in self.transferring - {reservation}:
                is_stalled = other.size and other.last_progress_at < stalled_before
                if is_stalled and self.reserved_bytes > threshold:
                    other.evict()


class Reservation:
    """The bytes that one request holds."""

    def __init__(self, budget: BufferBudget) -> None:
        self.size, self.last_progress_at = 0, 0.0
        self._budget, self._bytes_since_progress, self._is_open = budget, 0, True
        self._response_bytes = 0
        self._timeout: asyncio.Timeout | None = None

    def reserve(self, size: int) -> None:
        """Add `size` bytes for a response. A small one always fits, as it replaces its upload."""
        if size > 0 and self.size + size > _LARGE_BYTES:
            self._budget.check_capacity(self, size)
        self._add(size)

    def reserve_json(self, size: int) -> None:
        """Account for `size` more bytes of a JSON response, which has a size limit of its own."""
        with self._budget.lock:
            if self._response_bytes + size > MAX_RESPONSE_MB * MEGABYTE:
                raise ImageTooLargeError(
                    f"The response would be over {MAX_RESPONSE_MB} MB. Lower crop_height or "
                    "max_plates, use crop=jpeg or none, or send fewer images."
                )
            self.reserve(_RESPONSE_COPY_COUNT * size)
            self._response_bytes += size

    def close(self) -> None:
        with self._budget.lock:
            self._budget.reserved_bytes -= self.size
            self.size, self._is_open = 0, False

    def evict(self) -> None:
        """Release the bytes, and make the transfer in progress time out."""
        self.close()
        self._budget.transferring.discard(self)
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    async def receive_body(self, request: Request, write: Callable[[bytes], object]) -> None:
        """Pass each chunk of the request body to `write`."""
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise HTTPException(
                415, "The body has a Content-Encoding, such as gzip. Send it uncompressed."
            )
        self._check_upload(int(request.headers.get("content-length", 0)))
        try:
            async with self._track_transfer():
                has_more = True
                while has_more:  # cheaper than `request.stream`, an asynchronous generator
                    message = await request.receive()
                    if message["type"] == "http.disconnect":
                        raise HTTPException(CLIENT_CLOSED_REQUEST, "The client disconnected.")
                    chunk, has_more = message.get("body", b""), message.get("more_body", False)
                    self._check_upload(len(chunk))
                    self._add(len(chunk))
                    self._record_progress(len(chunk))
                    write(chunk)
                    if self.size > _UNTHROTTLED_BYTES:
                        async with self._budget.upload_throttle:
                            await asyncio.sleep(0)
        except TimeoutError:
            seconds = self._budget.settings.upload_timeout
            detail = f"The upload stalled, or exceeded upload_timeout ({seconds:g} s)."
            raise HTTPException(408, detail, {"connection": "close"}) from None

    async def send_body(self, body: bytes, send: Send) -> None:
        """Send `body` in chunks, each after the client has received the previous one."""
        self._add(len(body) - self.size)
        async with self._track_transfer():
            for start in range(0, len(body), _RESPONSE_CHUNK_BYTES):
                end = start + _RESPONSE_CHUNK_BYTES
                chunk, has_more = body[start:end], end < len(body)
                await send({"type": "http.response.body", "body": chunk, "more_body": has_more})
                self._record_progress(len(chunk))
                await asyncio.sleep(0)

    def _add(self, size: int) -> None:
        with self._budget.lock:
            if self._is_open:
                self.size += size
                self._budget.reserved_bytes += size

    def _check_upload(self, size: int) -> None:
        if self.size + size > (limit_mb := self._budget.settings.max_body_mb) * MEGABYTE:
            raise HTTPException(
                413, f"The body is over {limit_mb} MB. Send less, or raise CLPD_MAX_BODY_MB."
            )
        self._budget.evict_stalled(self, size)
        self._budget.check_capacity(self, size)

    def _record_progress(self, size: int) -> None:
        self._bytes_since_progress += size
        if self._bytes_since_progress >= _PROGRESS_BYTES:
            self._bytes_since_progress, self.last_progress_at = 0, time.monotonic()

    @asynccontextmanager
    async def _track_transfer(self) -> AsyncIterator[None]:
        self.last_progress_at = time.monotonic()
        try:
            async with asyncio.timeout(self._budget.settings.upload_timeout) as self._timeout:
                self._budget.transferring.add(self)
                yield
        except TimeoutError:
            self._budget.on_stalled()
            raise
        finally:
            self._budget.transferring.discard(self)
            self._timeout = None


class ReservationMiddleware:
    """Gives each request a `Reservation`, which stays open until the response has been sent."""

    def __init__(self, app: ASGIApp, budget: BufferBudget) -> None:
        self._app, self._budget = app, budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reservation = scope["reservation"] = Reservation(self._budget)

        async def send_within_budget(message: Message) -> None:
            if len(message.get("body", b"")) <= _RESPONSE_CHUNK_BYTES or message.get("more_body"):
                await send(message)
            else:
                with suppress(TimeoutError):  # the server then closes the connection
                    await reservation.send_body(message["body"], send)

        try:
            await self._app(scope, receive, send_within_budget)
        finally:
            reservation.close()


def get_reservation(request: Request) -> Reservation:
    reservation: Reservation = request.scope["reservation"]
    return reservation
