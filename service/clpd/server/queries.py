"""Parsing a request's query string."""

from functools import lru_cache
from typing import Any, cast

from pydantic import BaseModel
from starlette.datastructures import QueryParams
from starlette.requests import Request

from clpd.detection.options import parse_options
from clpd.errors import OptionError


def parse_query(request: Request) -> dict[str, Any]:
    """Return the parameters by name. `ignore` is a list, and any other may have only one value."""
    return _collect_parameters(request.query_params)


def parse_query_options[T: BaseModel](options_type: type[T], query_string: bytes) -> T:
    """Return the query as frozen options. They are cached, since clients repeat their queries."""
    return cast(T, _parse_cached(options_type, query_string))


@lru_cache(128)
def _parse_cached(options_type: type[BaseModel], query_string: bytes) -> BaseModel:
    return parse_options(options_type, _collect_parameters(QueryParams(query_string)))


def _collect_parameters(parameters: QueryParams) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in parameters.multi_items():
        if name == "ignore":
            values.setdefault(name, []).append(value)
        elif values.setdefault(name, value) != value:
            raise OptionError(f"{name[:40]}: it is given twice. Only ignore may be repeated.")
    return values
