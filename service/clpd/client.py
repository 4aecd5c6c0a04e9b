"""Synchronous and asyncio clients for a running service."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, Unpack, overload

import httpx
from pydantic import BaseModel, ValidationError

from clpd.common.backoff import compute_retry_delay
from clpd.detection.options import (
    DetectArguments,
    Options,
    RedactArguments,
    RedactOptions,
    parse_options,
)
from clpd.errors import NoResponseError, OptionError, ServiceError
from clpd.events.client import AsyncHistoryMethods, HistoryMethods
from clpd.imaging.inputs import (
    ImageInput,
    Outcome,
    collect_results,
    create_outcome,
    get_path,
    is_single_image,
    iter_outcomes,
    read_image_input,
)
from clpd.schemas.responses import DetectResponse, Problem

_MAX_RETRY_DELAY = 10  # seconds
_MAX_CONCURRENT_REQUESTS = 4

type _Query = Mapping[str, Any]


class _BaseClient[Http: (httpx.Client, httpx.AsyncClient)]:
    """Configuration, error handling and parsing, which do not depend on the kind of I/O."""

    _http_type: type[Http]

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        retries: int = 5,
        timeout: float = 60,
    ) -> None:
        """Configure the client. No connection is made until the first request.

        Args:
            url: Base URL of the service.
            api_key: One of the service's `api_keys`.
            retries: Number of retries after HTTP 503, with exponential back-off.
            timeout: Seconds allowed for connecting, and for each read or write.
        """
        if not url.startswith(("http://", "https://")):
            raise OptionError("The service url is invalid: it must start with http:// or https://.")
        headers = {b"x-api-key": api_key.strip().encode()} if api_key else {}
        try:
            self._http: Http = self._http_type(base_url=url, headers=headers, timeout=timeout)
        except httpx.InvalidURL as error:
            raise OptionError(f"The service url is invalid: {error}.") from None
        self._max_retry_count = retries
        self._display_url = self._http.base_url.copy_with(userinfo=b"")  # userinfo may hold a key

    @contextmanager
    def _translate_transport_errors(self) -> Generator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise ServiceError(f"Cannot reach {self._display_url}: {error!r}") from error
        except httpx.HTTPError as error:
            raise NoResponseError(f"No response from {self._display_url}: {error!r}") from error

    def _get_retry_delay(self, response: httpx.Response, retry_count: int) -> float:
        """Return the seconds to wait after an error response, or raise it as `ServiceError`."""
        status = response.status_code
        if status == httpx.codes.SERVICE_UNAVAILABLE and retry_count < self._max_retry_count:
            retry_after = response.headers.get("retry-after", "")
            initial_delay = float(retry_after) if retry_after.isdecimal() else 1
            return compute_retry_delay(retry_count, initial_delay, _MAX_RETRY_DELAY)
        try:
            detail = Problem.model_validate_json(response.content).detail
        except ValidationError:  # a proxy's error page, for example
            detail = f"{self._display_url} returned HTTP {status} {response.reason_phrase}."
        raise ServiceError(detail, status)

    def _parse_response[Body: BaseModel](
        self, body_type: type[Body], response: httpx.Response
    ) -> Body:
        try:
            return body_type.model_validate_json(response.content)
        except ValidationError:
            raise ServiceError(
                f"{self._display_url} did not return a clpd response. Check url.",
                response.status_code,
            ) from None


class Client(_BaseClient[httpx.Client], HistoryMethods):
    """A client that accepts the images and options of `Detector`. Threads may share it."""

    _http_type = httpx.Client

    @overload
    def detect(  # type: ignore[overload-overlap]  # a str is also iterable
        self, images: ImageInput, /, *, rgb: bool = False, **options: Unpack[DetectArguments]
    ) -> DetectResponse: ...
    @overload
    def detect(
        self,
        images: Iterable[ImageInput],
        /,
        *,
        rgb: bool = False,
        **options: Unpack[DetectArguments],
    ) -> list[DetectResponse]: ...
    def detect(
        self, images: Any, /, *, rgb: bool = False, **options: Unpack[DetectArguments]
    ) -> Any:
        """Return the response of `POST /detect` for one image, or a list for several.

        Raises:
            ServiceError: The service is unreachable, or rejected the request.
            ImageBatchError: At least one of several images failed.
        """
        if not is_single_image(images):
            return collect_results(self.detect_each(images, rgb=rgb, **options))
        query = _build_query(Options, options)
        return self._detect_content(_encode_input(images, rgb), query)

    def detect_each(
        self,
        images: Iterable[ImageInput],
        /,
        *,
        rgb: bool = False,
        **options: Unpack[DetectArguments],
    ) -> Iterator[Outcome[DetectResponse]]:
        """Yield an outcome for each image, in input order, with four requests in flight."""
        query = _build_query(Options, options)
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:

            def submit_image(image: ImageInput) -> Future[DetectResponse]:
                return pool.submit(self._detect_content, _encode_input(image, rgb), query)

            yield from iter_outcomes(images, submit_image, _MAX_CONCURRENT_REQUESTS + 1)

    def redact(
        self, image: ImageInput, /, *, rgb: bool = False, **options: Unpack[RedactArguments]
    ) -> bytes:
        """Return the bytes of a JPEG or PNG file of the image, with its plates redacted."""
        query = _build_query(RedactOptions, options)
        return self._send_request("POST", "/redact", query, _encode_input(image, rgb)).content

    def close(self) -> None:
        """Close the connections. Leaving a `with` block does the same."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _detect_content(self, content: bytes, query: _Query) -> DetectResponse:
        response = self._send_request("POST", "/detect", query, content)
        return self._parse_response(DetectResponse, response)

    def _send_request(
        self,
        method: str,
        path: str,
        query: _Query | None = None,
        content: bytes | None = None,
        stream: bool = False,
    ) -> httpx.Response:
        """Return a successful response, retrying after HTTP 503, or raise `ServiceError`.

        With `stream`, its body is unread, and the caller must close it.
        """
        retry_count = 0
        while True:
            with self._translate_transport_errors():
                request = self._http.build_request(method, path, params=query, content=content)
                response = self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                response.read()
            time.sleep(self._get_retry_delay(response, retry_count))
            retry_count += 1


class AsyncClient(_BaseClient[httpx.AsyncClient], AsyncHistoryMethods):
    """`Client` for asyncio. Several images may also come from an asynchronous iterable."""

    _http_type = httpx.AsyncClient

    @overload
    async def detect(  # type: ignore[overload-overlap]  # a str is also iterable
        self, images: ImageInput, /, *, rgb: bool = False, **options: Unpack[DetectArguments]
    ) -> DetectResponse: ...
    @overload
    async def detect(
        self,
        images: Iterable[ImageInput] | AsyncIterable[ImageInput],
        /,
        *,
        rgb: bool = False,
        **options: Unpack[DetectArguments],
    ) -> list[DetectResponse]: ...
    async def detect(
        self, images: Any, /, *, rgb: bool = False, **options: Unpack[DetectArguments]
    ) -> Any:
        """Return the response of `POST /detect` for one image, or a list for several.

        Raises:
            ServiceError: The service is unreachable, or rejected the request.
            ImageBatchError: At least one of several images failed.
        """
        if isinstance(images, AsyncIterable) or not is_single_image(images):
            return collect_results(
                [outcome async for outcome in self.detect_each(images, rgb=rgb, **options)]
            )
        query = _build_query(Options, options)
        return await self._detect_content(_encode_input_in_thread(images, rgb), query)

    async def detect_each(
        self,
        images: Iterable[ImageInput] | AsyncIterable[ImageInput],
        /,
        *,
        rgb: bool = False,
        **options: Unpack[DetectArguments],
    ) -> AsyncIterator[Outcome[DetectResponse]]:
        """Yield an outcome for each image, in input order, with a few requests in flight."""
        query, image_count = _build_query(Options, options), 0
        pending: deque[tuple[int, Path | None, asyncio.Task[DetectResponse]]] = deque()

        async def pop_outcome() -> Outcome[DetectResponse]:
            await asyncio.wait([pending[0][2]])
            index, path, task = pending.popleft()
            return create_outcome(index, path, task.result)

        try:
            async for image in _iterate_async(images):
                # Encode before advancing, because the iterable may reuse the image's buffer.
                await asyncio.wait([content := _encode_input_in_thread(image, rgb)])
                task = asyncio.create_task(self._detect_content(content, query))
                pending.append((image_count, get_path(image), task))
                image_count += 1
                while pending and (len(pending) > _MAX_CONCURRENT_REQUESTS or pending[0][2].done()):
                    yield await pop_outcome()
            while pending:
                yield await pop_outcome()
        finally:
            for *_, task in pending:
                task.cancel()

    async def redact(
        self, image: ImageInput, /, *, rgb: bool = False, **options: Unpack[RedactArguments]
    ) -> bytes:
        """Return the bytes of a JPEG or PNG file of the image, with its plates redacted."""
        query = _build_query(RedactOptions, options)
        content = await _encode_input_in_thread(image, rgb)
        return (await self._send_request("POST", "/redact", query, content)).content

    async def close(self) -> None:
        """Close the connections. Leaving an `async with` block does the same."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _detect_content(
        self, content: asyncio.Future[bytes], query: _Query
    ) -> DetectResponse:
        response = await self._send_request("POST", "/detect", query, await content)
        return self._parse_response(DetectResponse, response)

    async def _send_request(
        self,
        method: str,
        path: str,
        query: _Query | None = None,
        content: bytes | None = None,
        stream: bool = False,
    ) -> httpx.Response:
        """See `Client._send_request`."""
        retry_count = 0
        while True:
            with self._translate_transport_errors():
                request = self._http.build_request(method, path, params=query, content=content)
                response = await self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                await response.aread()
            await asyncio.sleep(self._get_retry_delay(response, retry_count))
            retry_count += 1


def _build_query(options_type: type[BaseModel], values: Mapping[str, Any]) -> _Query:
    return parse_options(options_type, values).model_dump(exclude_defaults=True)


def _encode_input(image: ImageInput, rgb: bool) -> bytes:
    """Return a file's bytes unchanged, and pixels as PNG, so that results equal `Detector`'s."""
    if isinstance(content := read_image_input(image, rgb), bytes):
        return content
    # Imported here, so that a client that only sends files does not load OpenCV.
    from clpd.imaging.crops import encode_image

    return encode_image(content, "png")


def _encode_input_in_thread(image: ImageInput, rgb: bool) -> asyncio.Future[bytes]:
    return asyncio.get_running_loop().run_in_executor(None, _encode_input, image, rgb)


async def _iterate_async(
    images: Iterable[ImageInput] | AsyncIterable[ImageInput],
) -> AsyncIterator[ImageInput]:
    if isinstance(images, AsyncIterable):
        async for image in images:
            yield image
    else:
        for image in images:
            yield image
