"""The image types that the Python API accepts, and ordered processing of many images."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from clpd.errors import (
    ClpdError,
    ImageBatchError,
    ImageError,
    NoResponseError,
    OptionError,
    ServiceError,
)
from clpd.imaging.files import read_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

    from clpd.common.arrays import Pixels

type ImageInput = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Pixels | Image
)
# Any other status is caused by the service or the request, so every image would fail with it.
_PER_IMAGE_STATUSES = 408, 413, 422, 500, 502, 503, 504


@dataclass(frozen=True)
class Outcome[Result]:
    """The result or the error for one of several images.

    Attributes:
        index: Position of the image in the input, from 0.
        path: The image's path, or None if it was not given as one.
        result: The result, or None if the image failed.
        error: The error, or None if the image succeeded.
    """

    index: int
    path: Path | None
    result: Result | None = None
    error: ClpdError | None = None

    @property
    def name(self) -> str:
        """The path, or else the index, for use in messages."""
        return str(self.path or f"image {self.index}")


def is_single_image(value: object) -> bool:
    """Return False for a collection of images, which includes a four-dimensional array."""
    if hasattr(type(value), "__array_interface__") or hasattr(value, "read"):
        return getattr(value, "ndim", 3) != 4
    return isinstance(value, str | bytes | bytearray | memoryview) or not isinstance(
        value, Iterable
    )


def read_image_input(image: Any, rgb: bool = False) -> bytes | Pixels:
    """Return the bytes of an encoded image, or the BGR pixels of a decoded one."""
    if isinstance(image, str | os.PathLike):
        return read_bytes(Path(image))
    if hasattr(image, "read"):
        try:
            image = image.read()
        except (OSError, ValueError) as error:
            raise ImageError(f'Cannot read the open file: {error}. Open it with "rb".') from error
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    # Imported here, so that a client that only sends files does not load OpenCV.
    from clpd.imaging.in_memory import convert_to_pixels

    return convert_to_pixels(image, rgb)


def get_path(image: object) -> Path | None:
    return Path(image) if isinstance(image, str | os.PathLike) else None


def create_outcome[Result](
    index: int, path: Path | None, get_result: Callable[[], Result]
) -> Outcome[Result]:
    """Call `get_result`, capturing an error that affects only this image and raising any other."""
    try:
        return Outcome(index, path, get_result())
    except (ImageError, OptionError, NoResponseError) as error:
        return Outcome(index, path, error=error)
    except ServiceError as error:
        if error.status not in _PER_IMAGE_STATUSES:
            raise
        return Outcome(index, path, error=error)


def iter_outcomes[Result](
    images: Iterable[Any], submit: Callable[[Any], Future[Result]], max_pending: int
) -> Iterator[Outcome[Result]]:
    """Submit each image and yield the outcomes in input order, with at most `max_pending` ahead."""
    pending: deque[tuple[int, Path | None, Future[Result]]] = deque()

    def pop_outcome() -> Outcome[Result]:
        index, path, future = pending[0]
        outcome = create_outcome(index, path, future.result)
        pending.popleft()
        return outcome

    try:
        for index, image in enumerate(images):
            pending.append((index, get_path(image), _submit_image(image, submit)))
            while pending and (len(pending) >= max_pending or pending[0][2].done()):
                yield pop_outcome()
        while pending:
            yield pop_outcome()
    finally:
        for *_, future in pending:
            future.cancel()


def collect_results[Result](outcomes: Iterable[Outcome[Result]]) -> list[Any]:
    """Return every result, or raise `ImageBatchError` if any image failed."""
    outcomes = list(outcomes)
    results = [outcome.error or outcome.result for outcome in outcomes]
    if failures := [outcome for outcome in outcomes if outcome.error]:
        raise ImageBatchError(
            f"{failures[0].name} failed: {failures[0].error} {len(failures)} of {len(outcomes)} "
            "images failed; this error's `results` has each image's result or error.",
            results,
        )
    return results


def _submit_image[Result](image: Any, submit: Callable[[Any], Future[Result]]) -> Future[Result]:
    """Return `submit(image)`, or a failed future if the image cannot be read."""
    try:
        return submit(image)
    except ImageError as error:
        future: Future[Result] = Future()
        future.set_exception(error)
        return future
