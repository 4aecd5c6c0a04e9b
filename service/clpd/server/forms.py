"""Extracting images from a request body: multipart parts, base64 in JSON, or the body itself."""

import binascii
import io
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from pydantic import BaseModel, ValidationError
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.exceptions import HTTPException
from starlette.requests import Request

from clpd.detection.loading import MAX_INTERACTIVE_FILE_BYTES
from clpd.detection.options import Options
from clpd.errors import format_validation_errors
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import MemoryRequest, Task
from clpd.server.buffers import get_reservation
from clpd.server.state import get_service

_MAX_NON_IMAGE_PARTS = 32
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_BASE64_CHUNK_BYTES = 2**20  # decoding one chunk holds the GIL
_MAX_INLINE_TEXT_BYTES = 2**20  # longer text is decoded by a worker, off the event loop
_TEXT_COPY_COUNT = 4
# Two large parses would only alternate at the GIL, and keep it from every other thread.
_large_parse_lock = threading.Lock()


class _JsonBody(BaseModel, extra="allow"):
    image: str


class Form:
    """The parts of a form, in memory. The `on_` methods are the multipart parser's callbacks.

    Starlette's parser would spool images to disk, and decode a part without a file name as text.
    """

    def __init__(self, max_images: int = 1) -> None:
        self.parts: dict[str, list[bytes]] = defaultdict(list)
        self.file_names: dict[str, str] = {}  # by part name, for parts that have one
        self.is_complete = False
        self._max_images, self._part_count = max_images, 0
        self._part_name, self._content = "", io.BytesIO()
        self._header_name = self._header_value = b""

    def get_field(self, name: str) -> bytes:
        return self.parts.get(name, [b""])[0].strip()

    def get_images(self, name: str) -> list[bytes]:
        if not self.parts.get(name):
            others = ", ".join(repr(other[:40]) for other in list(self.parts)[:5]) or "none"
            raise HTTPException(
                422, f"Send the image as the multipart part {name!r}. Found: {others}."
            )
        return self.parts[name]

    def get_image(self, name: str) -> bytes:
        first, *others = self.get_images(name)
        if others:
            raise HTTPException(422, f"Send one {name!r} part, or use /detect/batch for several.")
        return first

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            parameters = parse_options_header(self._header_value)[1]
            self._part_name = parameters.get(b"name", b"").decode("latin-1")
            if b"filename" in parameters:
                self.file_names[self._part_name] = parameters[b"filename"].decode(errors="replace")
        self._header_name = self._header_value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._content.write(memoryview(data)[start:end])

    def on_part_end(self) -> None:
        self.parts[self._part_name].append(self._content.getvalue())
        self._part_name, self._content = "", io.BytesIO()
        self._part_count += 1
        if self._part_count > self._max_images + _MAX_NON_IMAGE_PARTS:
            raise create_too_many_parts_error(self._max_images)

    def on_end(self) -> None:
        self.is_complete = True


_CALLBACK_NAMES = [name for name in vars(Form) if name.startswith("on_")]


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


async def read_body(request: Request) -> bytes:
    body = io.BytesIO()  # grows in place, and returns its bytes without a copy
    await get_reservation(request).receive_body(request, body.write)
    return body.getvalue()


async def read_form(request: Request, max_images: int = 1) -> Form:
    boundary = parse_options_header(request.headers.get("content-type", ""))[1].get(b"boundary")
    if not is_multipart(request) or not boundary:
        raise HTTPException(400, "Send multipart/form-data, with its boundary in Content-Type.")
    form = Form(max_images)
    callbacks = {name: getattr(form, name) for name in _CALLBACK_NAMES}
    try:
        parser = MultipartParser(boundary, callbacks)  # type: ignore[arg-type]
        await get_reservation(request).receive_body(request, parser.write)
    except FormParserError:
        raise HTTPException(400, "The multipart body is malformed. Check its boundary.") from None
    if not form.is_complete:
        raise HTTPException(400, "The multipart body is truncated: it has no closing boundary.")
    return form


def create_too_many_parts_error(max_images: int) -> HTTPException:
    return HTTPException(
        413, f"Too many parts: this route takes {max_images} image(s). Split the request."
    )


def reject_other_fields(names: Iterable[str], expected_name: str) -> None:
    """An ignored option, or a misspelled one, would give a plausible but wrong response."""
    for name in names:
        if name == expected_name:
            continue
        if name in Options.model_fields:
            raise HTTPException(422, f"Options go in the query, as ?{name}=..., not in the body.")
        raise HTTPException(
            422,
            f"The body holds only {expected_name!r}, not {name[:40]!r}. Options go in the query.",
        )


async def read_image(request: Request) -> bytes:
    """Return the image file from a multipart, JSON or raw body."""
    if is_multipart(request):
        form = await read_form(request)
        content = form.get_image("image")
        reject_other_fields(form.parts, "image")
        return content
    body = await read_body(request)
    # No image format starts with a brace, so the declared content type need not be trusted.
    if body[:64].removeprefix(_BYTE_ORDER_MARK).lstrip().startswith(b"{"):
        return await parse_text(request, _decode_json_body, body)
    return body


async def parse_text[Result](
    request: Request, parse: Callable[[bytes], Result], text: bytes
) -> Result:
    """Return `parse(text)`. Long text becomes a job, so `parse` must be picklable."""
    if len(text) <= _MAX_INLINE_TEXT_BYTES:
        return parse(text)
    result: Result = await get_service(request).run_for_request(request, _run_parser, parse, text)
    return result


def _run_parser(_: Manifest, parse: Callable[[bytes], object], text: bytes) -> Task[Any]:
    is_large = len(text) > MAX_INTERACTIVE_FILE_BYTES
    yield MemoryRequest(_TEXT_COPY_COUNT * len(text), is_large)
    with _large_parse_lock if is_large else nullcontext():
        return parse(text)


def _decode_json_body(body: bytes) -> bytes:
    try:
        fields = _JsonBody.model_validate_json(body.removeprefix(_BYTE_ORDER_MARK))
    except ValidationError as error:
        reason = format_validation_errors(error.errors())
        raise HTTPException(422, f'Send {{"image": "<base64>"}}. {reason}') from None
    reject_other_fields(fields.model_extra or (), "image")
    return decode_base64(fields.image, "image")


def decode_base64(text: str, field_name: str) -> bytes:
    """Decode base64 or a `data:` URL, with any line wrapping, either alphabet and any padding."""
    decoded, pending = io.BytesIO(), b""
    data_start = text.find(",") + 1 if text.startswith("data:") else 0
    try:
        for start in range(data_start, len(text), _BASE64_CHUNK_BYTES):
            chunk = text[start : start + _BASE64_CHUNK_BYTES].encode("ascii")
            pending += chunk.translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n")
            aligned_length = len(pending) // 4 * 4
            decoded.write(binascii.a2b_base64(pending[:aligned_length], strict_mode=True))
            pending = pending[aligned_length:]
        decoded.write(binascii.a2b_base64(pending + b"=" * (-len(pending) % 4), strict_mode=True))
    except ValueError:
        detail = f"{field_name}: not valid base64. Send base64 or a data: URL; no URL is fetched."
        raise HTTPException(422, detail) from None
    return decoded.getvalue()
