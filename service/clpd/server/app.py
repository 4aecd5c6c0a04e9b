"""The ASGI application: routers, middleware and lifespan."""

import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.exceptions import FastAPIDeprecationWarning
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from clpd import __version__
from clpd.adapters import deepstack, platerecognizer
from clpd.errors import ClpdError
from clpd.server.buffers import ReservationMiddleware
from clpd.server.fast_path import FastPathMiddleware
from clpd.server.observability import ObservabilityMiddleware
from clpd.server.openapi import SECURITY_SCHEMES, get_operation_id
from clpd.server.problems import handle_error
from clpd.server.routes import cameras, detection, history, page, status
from clpd.server.service import Service

_CORS_REQUEST_HEADERS = (
    "authorization",
    "content-type",
    "last-event-id",
    "x-api-key",
    "x-request-id",
)
_CORS_RESPONSE_HEADERS = "content-disposition", "retry-after", "x-plates-redacted", "x-request-id"


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await service.start()
        yield
        await service.close()

    # FastAPIOffline passes deprecated parameters of its own, which would be logged at each start.
    with warnings.catch_warnings(action="ignore", category=FastAPIDeprecationWarning):
        app = FastAPIOffline(
            title="clpd",
            summary="Detects and reads licence plates.",
            version=__version__,
            redoc_url=None,
            lifespan=lifespan,
            exception_handlers={HTTPException: handle_error, ClpdError: handle_error},
            generate_unique_id_function=get_operation_id,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
    # Swagger UI would send the service's URL to an online validator.
    app.swagger_ui_parameters = {"validatorUrl": None}
    app.state.service = service
    for module in detection, status, cameras, history, deepstack, platerecognizer, page:
        app.include_router(module.router)
    app.mount("/page", page.PageAssets())
    app.openapi()["components"]["securitySchemes"] = SECURITY_SCHEMES
    app.add_middleware(FastPathMiddleware, route=detection.DETECT_ROUTE)
    app.add_middleware(ReservationMiddleware, budget=service.buffer_budget)
    app.add_middleware(ObservabilityMiddleware, metrics=service.metrics)
    if origins := service.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=_CORS_REQUEST_HEADERS,
            expose_headers=_CORS_RESPONSE_HEADERS,
        )
    return app
