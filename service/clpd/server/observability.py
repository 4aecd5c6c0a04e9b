"""Per-request ID, metrics and log line, and a problem response for an unhandled exception."""

import logging
import os
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clpd.server.logs import current_request_id, log_request
from clpd.server.metrics import Metrics
from clpd.server.problems import build_problem_response

_REQUEST_ID_PATTERN = re.compile(rb"[\w.-]{1,64}")
_POLLED_ROUTES = {"/health", "/health/live", "/metrics", "/cameras"}


class ObservabilityMiddleware:
    """Plain ASGI, because Starlette's BaseHTTPMiddleware would cost more than the routing."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started_at, status = time.perf_counter(), 0
        request_id = dict(scope["headers"]).get(b"x-request-id", b"")
        if not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = os.urandom(8).hex().encode()
        current_request_id.set(request_id.decode())

        async def send_with_request_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        try:
            await self._app(scope, receive, send_with_request_id)
        except Exception as error:
            if status:
                raise
            await build_problem_response(error)(scope, receive, send_with_request_id)
        finally:
            # Only the route's pattern is recorded: a path or a query string can hold plate text.
            route = getattr(scope.get("route"), "path", "other")
            seconds = time.perf_counter() - started_at
            self._metrics.record_request(route, status, seconds)
            fields = {"route": route, "status": status, "ms": round(1000 * seconds, 1)}
            log_request(logging.DEBUG if route in _POLLED_ROUTES else logging.INFO, fields)
