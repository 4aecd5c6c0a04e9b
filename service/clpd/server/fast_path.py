"""Calling one route's handler without FastAPI's router."""

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from clpd.errors import ClpdError
from clpd.server.problems import handle_error


class FastPathMiddleware:
    """Serves `route` directly. Its handler must take only the request, and return a `Response`.

    Routing and dependency resolution are a large part of a request's time in the main process,
    which limits how many workers that process can keep busy.
    """

    def __init__(self, app: ASGIApp, route: APIRoute) -> None:
        self._app, self._route = app, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._route
        if scope.get("path") != route.path or scope["method"] not in (route.methods or ()):
            return await self._app(scope, receive, send)
        scope["route"], request = route, Request(scope, receive)
        try:
            response: Response = await route.endpoint(request)
        except (HTTPException, ClpdError) as error:
            response = await handle_error(request, error)
        return await response(scope, receive, send)
