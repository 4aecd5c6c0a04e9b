"""OpenAPI descriptions of the bodies and queries that routes parse without FastAPI.

They do so for speed, and to keep uploads off the disk.
"""

from typing import Any

from fastapi.routing import APIRoute
from pydantic import BaseModel

from clpd.server.problems import PROBLEM_MEDIA_TYPE

BINARY = {"type": "string", "format": "binary"}
SECURITY_SCHEMES = {
    "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    "bearer": {"type": "http", "scheme": "bearer"},
}
SECURITY: list[dict[str, Any]] = [{}, *({name: []} for name in SECURITY_SCHEMES)]
# The errors of every route that takes an image.
UPLOAD_ERRORS = {
    400: "The body is malformed.",
    401: "The API key is missing or wrong.",
    408: "The body arrived too slowly.",
    413: "The body, the image, the batch or the response exceeds a limit.",
    415: "The body is compressed.",
    422: "The image cannot be read, or a parameter is invalid.",
    503: "The service is busy. Try again after Retry-After.",
}
_ERRORS = UPLOAD_ERRORS | {
    403: "No API key is set, and the Host header is not in allowed_hosts.",
    404: "The resource does not exist.",
}
# Swagger UI fills in the first example, so that one is empty.
_EXAMPLES: dict[str, tuple[Any, Any]] = {
    "region": ("", "500,100,900,400"),
    "ignore": ([], ["0,0,400,60"]),
    "formats": ("", "AAA9999,AAA9A99"),
}
_PROBLEM_CONTENT = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}


def get_operation_id(route: APIRoute) -> str:
    """Return the handler's name, which generated clients use as their method name."""
    return route.name


def describe_problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses` for these status codes, by default `UPLOAD_ERRORS`."""
    return {
        status: {"description": _ERRORS[status], "content": _PROBLEM_CONTENT}
        for status in statuses or UPLOAD_ERRORS
    }


def describe_body(field_name: str, field_schema: dict[str, Any]) -> dict[str, Any]:
    """Return the description of a form or JSON body with one required field."""
    properties = {field_name: field_schema}
    return {"schema": {"type": "object", "required": [field_name], "properties": properties}}


SINGLE_IMAGE_CONTENT = {
    "multipart/form-data": describe_body("image", BINARY),
    "application/json": describe_body(
        "image", {"type": "string", "description": "Base64 or a data: URL"}
    ),
    "application/octet-stream": {"schema": BINARY},
}


def describe_query(options: type[BaseModel]) -> list[dict[str, Any]]:
    """Return the fields of `options` as OpenAPI query parameters."""
    parameters = []
    for name, schema in options.model_json_schema()["properties"].items():
        parameter = {"name": name, "in": "query", "description": schema.pop("description", "")}
        if options.model_fields[name].is_required():
            parameter["required"] = True
        # A query has no null: an option is either given or omitted.
        parameter["schema"] = schema["anyOf"][0] if "anyOf" in schema else schema
        if name in _EXAMPLES:
            empty, example = _EXAMPLES[name]
            parameter["examples"] = {"none": {"value": empty}, "example": {"value": example}}
        parameters.append(parameter)
    return parameters


def describe_upload(
    content: dict[str, Any], options: type[BaseModel] | None = None
) -> dict[str, Any]:
    """Return a route's `openapi_extra` for a body of `content` and a query of `options`."""
    return {
        "parameters": describe_query(options) if options else [],
        "requestBody": {"required": True, "content": content},
        "security": SECURITY,
    }
