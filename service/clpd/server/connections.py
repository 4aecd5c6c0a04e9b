"""Additions to uvicorn's httptools protocol: timeouts for slow clients, and ignoring upgrades."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 2**16
_DISCARD_INTERVAL = 0.005
_UPGRADE_HEADERS = b"upgrade", b"http2-settings"


class HttpProtocol(HttpToolsProtocol):
    """One connection. The timeouts are in seconds."""

    header_timeout: float = 10
    write_timeout: float = 30
    _header_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _is_in_body = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Any unsent byte must start the write timer, because `close` would wait for it forever.
        transport.set_write_buffer_limits(high=0)
        self._start_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in self._header_timer, self._write_timer:
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(self.write_timeout, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        self.incomplete_size += len(data)  # the parser's callbacks reset it
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(bytes(data[upgrade.args[0] :]))
        except httptools.HttpParserError:
            self.send_400_response("This is not valid HTTP.")
        if self.incomplete_size > _MAX_HEADER_BYTES:
            self.send_400_response(f"The headers are over {_MAX_HEADER_BYTES:,} bytes.")
        elif not self.cycle or self.cycle.response_complete:
            self._start_header_timer()
            if self._is_in_body:  # of a rejected upload, which must not monopolize the event loop
                self.flow.pause_reading()
                self.loop.call_later(_DISCARD_INTERVAL, self._resume_discarding)

    def _resume_discarding(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def on_headers_complete(self) -> None:
        self.incomplete_size = 0
        if self.parser.should_upgrade():
            return
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer, self._is_in_body = None, True
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_in_body = False
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _start_header_timer(self) -> None:
        if not self._header_timer:
            self._header_timer = self.loop.call_later(self.header_timeout, self.transport.close)

    def _decline_upgrade(self, remaining_data: bytes) -> None:
        """Java and `curl --http2` offer h2c, and the parser then skips the body.

        Parse the request again without the upgrade headers, which a server may ignore.
        """
        headers = [pair for pair in self.headers if pair[0] not in _UPGRADE_HEADERS]
        if len(headers) == len(self.headers):  # CONNECT
            return self.send_400_response("This is not a proxy.")
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += [b"%s: %s" % pair for pair in headers]
        self.parser = httptools.HttpRequestParser(self)
        return self.data_received(b"\r\n".join(lines) + b"\r\n\r\n" + remaining_data)
