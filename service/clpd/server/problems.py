"""Converting exceptions to RFC 9457 problem responses."""

import logging
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from clpd.errors import BusyError, ImageError, ImageTooLargeError, OptionError
from clpd.events.database import StorageError
from clpd.schemas.responses import Problem
from clpd.server.state import get_service

PROBLEM_MEDIA_TYPE = "application/problem+json"
CLIENT_CLOSED_REQUEST = 499  # nginx's status code; it appears only in logs and metrics
_STATUS_BY_ERROR_TYPE = {
    ImageTooLargeError: 413,
    ImageError: 422,
    OptionError: 422,
    BusyError: 503,
    StorageError: 503,
}
_ROUTING_DETAILS = {
    404: "No such route. See /docs.",
    405: "This route takes another method. See /docs.",
}

logger = logging.getLogger(__name__)


def build_problem(error: BaseException) -> Problem:
    status = next(
        (code for kind, code in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, kind)), 500
    )
    detail = str(error)
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
        if status in _ROUTING_DETAILS and detail == HTTPStatus(status).phrase:
            detail = _ROUTING_DETAILS[status]
    elif status == 500:
        logger.error("request failed", exc_info=error)
        detail = "The service failed on this request. Its log has the cause, by X-Request-ID."
    title = (
        "Client Closed Request" if status == CLIENT_CLOSED_REQUEST else HTTPStatus(status).phrase
    )
    return Problem(type="about:blank", title=title, status=status, detail=detail)


def get_error_headers(error: BaseException) -> dict[str, str]:
    if isinstance(error, HTTPException):
        return dict(error.headers or {})
    return {"retry-after": "1"} if isinstance(error, BusyError | StorageError) else {}


def build_problem_response(error: BaseException) -> Response:
    problem = build_problem(error)
    return Response(
        problem.model_dump_json(), problem.status, get_error_headers(error), PROBLEM_MEDIA_TYPE
    )


async def handle_error(request: Request, error: Exception) -> Response:
    """The exception handler for `HTTPException` and `ClpdError`."""
    get_service(request).record_error(error)
    return build_problem_response(error)
