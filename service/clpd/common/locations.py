"""Locations of files: local paths, and `s3://` URLs with the same interface."""

import errno
import mimetypes
import posixpath
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple, Self

from clpd.errors import UnavailableError

_SCHEME = "s3://"
_MAX_CONNECTIONS = 64


class FileStatus(NamedTuple):
    """A file's size in bytes, and its modification time in nanoseconds or an object's ETag."""

    size: int
    version: int | str


@cache
def _get_file_system() -> Any:
    """Return the S3 client, which takes its endpoint and credentials as the AWS CLI does."""
    try:
        from s3fs import S3FileSystem
    except ModuleNotFoundError:
        raise UnavailableError.for_extra("s3") from None
    # Cached listings would grow with the job. A `max_concurrency` above 1 costs a HEAD per GET.
    return S3FileSystem(
        use_listings_cache=False,
        max_concurrency=1,
        config_kwargs={"max_pool_connections": _MAX_CONNECTIONS},
    )


@dataclass(frozen=True)
class ObjectPath:
    """An object or a prefix in S3, with the part of `Path`'s interface that jobs use.

    Unlike a `Path`, it does not normalize its key, in which `//` and `..` are literal. Every
    failed request raises an OSError that has a `strerror`.
    """

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, relative_path: str | PurePath) -> Self:
        return type(self)(f"{self.url}/{PurePath(relative_path).as_posix()}".removesuffix("/."))

    @property
    def bucket(self) -> str:
        return self.url.removeprefix(_SCHEME).partition("/")[0]

    @property
    def key(self) -> str:
        return self.url.removeprefix(_SCHEME).partition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(posixpath.dirname(self.url)) if self.key else self

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def with_stem(self, stem: str) -> Self:
        return self.with_name(stem + self.suffix)

    def resolve(self) -> Self:
        return self

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        """Check that the bucket is accessible. A prefix needs no creation."""
        self.is_dir()

    def is_dir(self) -> bool:
        return bool(self._list_page(MaxKeys=1).get("Contents")) or not self.key

    def exists(self) -> bool:
        """Return whether an object has exactly this key."""
        try:
            self.get_status()
        except FileNotFoundError:
            return False
        return True

    def get_status(self) -> FileStatus:
        response = self._call("call_s3", "head_object", Bucket=self.bucket, Key=self.key)
        return FileStatus(response["ContentLength"], response["ETag"])

    def iter_objects(self) -> Iterator[tuple[Self, FileStatus]]:
        """Yield the objects below this prefix, at any depth, with one page of them in memory."""
        page = self._list_page()
        while True:
            for entry in page.get("Contents", ()):
                if not entry["Key"].endswith("/"):  # a directory marker
                    path = type(self)(f"{_SCHEME}{self.bucket}/{entry['Key']}")
                    yield path, FileStatus(entry["Size"], entry["ETag"])
            if not page.get("IsTruncated"):
                return
            page = self._list_page(ContinuationToken=page["NextContinuationToken"])

    def read_bytes(self, max_size: int | None = None) -> bytes:
        content: bytes = self._call("cat_file", self.url, end=max_size)
        return content

    def download(self, target: Path) -> None:
        self._call("get_file", self.url, str(target))

    def upload(self, source: bytes | Path, overwrite: bool) -> None:
        """Store `source` atomically. Without `overwrite`, an existing key is a FileExistsError."""
        options = {
            "mode": "overwrite" if overwrite else "create",
            "ContentType": mimetypes.guess_file_type(self.name)[0] or "application/octet-stream",
        }
        try:
            if isinstance(source, bytes):
                self._call("pipe_file", self.url, source, **options)
            else:
                self._call("put_file", str(source), self.url, **options)
        except OSError as error:
            # Servers differ in how they report a failed If-None-Match.
            if not overwrite and self.exists():
                raise FileExistsError(self.url) from error
            raise

    def unlink(self, missing_ok: bool = True) -> None:
        self._call("rm_file", self.url)

    def _list_page(self, **parameters: Any) -> Any:
        prefix = self.key and f"{self.key}/"
        return self._call(
            "call_s3", "list_objects_v2", Bucket=self.bucket, Prefix=prefix, **parameters
        )

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        file_system = _get_file_system()
        try:
            return getattr(file_system, method)(*arguments, **keywords)
        except Exception as error:  # s3fs, botocore and aiohttp have no common error type
            code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EIO
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise OSError(code, cause.rstrip("."), self.url) from error


type Location = Path | ObjectPath


def is_url(text: str) -> bool:
    return text.startswith(_SCHEME)


def parse_location(text: str) -> Location:
    """Return an `ObjectPath` for an `s3://` URL, and otherwise a `Path`."""
    if is_url(text):
        return ObjectPath(_SCHEME + text.removeprefix(_SCHEME).rstrip("/"))
    return Path(text)


def get_status(path: Location) -> FileStatus:
    """Return what identifies the current content of a file. May raise OSError."""
    if isinstance(path, ObjectPath):
        return path.get_status()
    status = path.stat()
    return FileStatus(status.st_size, status.st_mtime_ns)


def is_inside(path: Location, directory: Location) -> bool:
    """Return whether `path` is `directory` or lies below it, after resolving symbolic links."""
    if isinstance(path, Path) and isinstance(directory, Path):
        return path.resolve().is_relative_to(directory.resolve())
    return f"{path}/".startswith(f"{directory}/")


@contextmanager
def open_local_copy(path: Location) -> Generator[Path]:
    """Yield a local `path` itself, or a temporary download of an object."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="clpd-") as directory:
        path.download(copy := Path(directory, f"object{path.suffix}"))
        yield copy
