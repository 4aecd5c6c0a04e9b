"""Exceptions for failures that a user can fix. Each message names the cause and the remedy."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Self


class ClpdError(Exception):
    """Base class of every exception that clpd raises deliberately."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle without `__init__`, whose parameters differ from `args` in subclasses."""
        return Exception.__new__, (type(self), *self.args), self.__dict__


class ImageError(ClpdError):
    """An image cannot be read or decoded."""


class ImageTooLargeError(ImageError):
    """An image exceeds a limit."""


class TooManyPartsError(ImageTooLargeError):
    """An image file has too many markers, chunks or bytes of padding."""


class ImageBatchError(ImageError):
    """At least one of several images failed.

    Attributes:
        results: The result or the error of each image, in input order.
    """

    def __init__(self, message: str, results: list[Any]) -> None:
        super().__init__(message)
        self.results = results


class SaveError(ClpdError):
    """A file cannot be written."""


class VideoError(ClpdError):
    """A video or a camera cannot be read."""


class OptionError(ClpdError, ValueError):
    """An option or a setting is invalid."""


class ModelError(ClpdError):
    """A model is missing or corrupt, or cannot run on this device."""


class LabelError(ClpdError):
    """A labelled directory is missing or invalid."""


class UnavailableError(ClpdError):
    """A feature needs an optional dependency that is not installed."""

    @classmethod
    def for_extra(cls, extra: str) -> Self:
        """Return the error that tells how to install `extra`."""
        return cls(f"This needs the {extra} extra. In the checkout: pip install '.[{extra}]'")


class ClusterError(ClpdError):
    """A Ray cluster is unreachable, or one of its nodes cannot run a job."""


class BusyError(ClpdError):
    """The service is at a limit. The same request may succeed later.

    Attributes:
        reason: The `reason` label of the metric `clpd_shed_requests_total`.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(f"{message} Try again shortly, or add capacity.")
        self.reason = reason


class ServiceError(ClpdError):
    """A service returned an error, or could not be reached.

    Attributes:
        status: The HTTP status, or None if there was no response.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NoResponseError(ServiceError):
    """The connection succeeded, but the request timed out or was interrupted."""


def escape_unprintable(text: str) -> str:
    """Escape line breaks and control characters, so that `text` is safe to print to a terminal."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Format Pydantic errors on one line, omitting the values, which may be images or keys."""
    parts = []
    for error in islice(errors, 5):
        location = ".".join(map(str, error["loc"]))[:80]
        reason = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            reason = "unknown name"
        parts.append(f"{location}: {reason}" if location else reason)
    return "; ".join(parts) + "."
