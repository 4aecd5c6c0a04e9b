"""Request parsing and error responses that the protocol adapters share."""

import difflib
from collections.abc import Callable, Collection, Iterable
from typing import Any

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from clpd.detection.options import Options, parse_options
from clpd.errors import OptionError
from clpd.schemas.responses import Problem
from clpd.server.forms import Form
from clpd.server.problems import build_problem, get_error_headers
from clpd.server.queries import parse_query
from clpd.server.state import get_service

_IMAGE_PART_NAMES = {"image", "upload"}
_UNSUPPORTED_OPTIONS = {"crop", "crop_height", "crop_margin", "lines", "read"}


def get_uploaded_image(form: Form) -> bytes:
    """Return the one image part. Clients differ in its name, and some give it no file name."""
    names = _IMAGE_PART_NAMES & form.parts.keys() or form.file_names.keys() & form.parts.keys()
    if len(names) != 1:
        raise HTTPException(422, f"Send the image as one file part. Found {len(names)}.")
    return form.get_image(names.pop())


def find_similar_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return the known name that `name` equals or probably misspells, or None.

    Clients send fields of their own, so an adapter rejects only those for which this finds one.
    """
    return next(iter(difflib.get_close_matches(name[:40], known_names, 1, 0.8)), None)


def build_options(
    request: Request, form: Form, protocol_fields: Collection[str], **protocol_options: Any
) -> Options:
    """Return `protocol_options`, except those that are None, overridden by the query's options.

    The query wins because a user wrote it, whereas a client sends its defaults automatically.
    """
    for name in form.parts.keys() - {*protocol_fields, *form.file_names, *_IMAGE_PART_NAMES}:
        if option := find_similar_name(name, Options.model_fields):
            raise OptionError(f"{name[:40]!r} is not a form field. Put ?{option}=... in the query.")
    query = parse_query(request)
    for name in _UNSUPPORTED_OPTIONS & query.keys():
        raise OptionError(f"{name}: this protocol does not support it. Use /detect.")
    values = {name: value for name, value in protocol_options.items() if value is not None}
    return parse_options(Options, values | query | {"crop": "none"})


def build_error_response(
    request: Request, error: Exception, encode_problem: Callable[[Problem], tuple[int, BaseModel]]
) -> Response:
    """`encode_problem` returns the protocol's status code and body for a problem."""
    get_service(request).record_error(error)
    status, body = encode_problem(build_problem(error))
    return JSONResponse(body.model_dump(), status, get_error_headers(error))
