"""Append-only logs of JSON rows, in a local file or in object storage."""

import json
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from clpd.common.locations import Location, ObjectPath, open_local_copy
from clpd.common.storage import create_atomically
from clpd.jobs.inputs import Row

type RowWriter = Callable[[Row], None]
# Buffered rows are uploaded with the first row that arrives past either limit.
_SEGMENT_SECONDS, _SEGMENT_BYTES = 5, 2**23


def read_json_lines(path: Location) -> Iterator[Row]:
    """Yield the objects in a JSONL file, except a line that a kill or a power failure truncated."""
    with open_local_copy(path) as local_path, local_path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except ValueError:
                continue
            yield row


def write_json_lines(path: Location, rows: Iterable[Row]) -> None:
    """Replace `path` atomically."""
    with create_atomically(path, "replace") as temporary_path, temporary_path.open("wb") as file:
        file.writelines(map(_encode_line, rows))


def _encode_line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"


class RowLog:
    """A JSONL file that survives a kill.

    An object cannot be appended to, so in S3 further rows are segments under the prefix `PATH.d`.
    """

    def __init__(self, path: Location) -> None:
        self.path = path

    def iter_rows(self) -> Iterator[Row]:
        """Yield the rows. A kill during `replace_rows` in S3 can leave some of them twice."""
        for path in [self.path] * self.path.exists() + self._list_segments():
            yield from read_json_lines(path)

    def replace_rows(self, rows: Iterable[Row]) -> None:
        """`rows` may be read from this log."""
        segments = self._list_segments()
        write_json_lines(self.path, rows)
        for segment in segments:
            segment.unlink()

    def delete(self) -> None:
        """Delete `path` first, so that a log whose `path` exists is always complete."""
        for path in self.path, *self._list_segments():
            path.unlink(missing_ok=True)

    @contextmanager
    def open_writer(self, check_lock: Callable[[], None] = lambda: None) -> Generator[RowWriter]:
        """Yield a function that appends a row. Several processes may append to one log.

        Args:
            check_lock: Called before each segment is uploaded. It may raise.
        """
        if isinstance(self.path, Path):
            yield from _append_to_file(self.path)
        else:
            yield from _append_segments(ObjectPath(f"{self.path}.d"), check_lock)

    def _list_segments(self) -> list[Location]:
        if isinstance(self.path, Path):
            return []
        return [path for path, _ in ObjectPath(f"{self.path}.d").iter_objects()]


def _append_to_file(path: Path) -> Iterator[RowWriter]:
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            file.write(b"" if file.read(1) == b"\n" else b"\n")  # end a truncated line

        def write_row(row: Row) -> None:
            file.write(_encode_line(row))
            file.flush()

        yield write_row


def _append_segments(prefix: ObjectPath, check_lock: Callable[[], None]) -> Iterator[RowWriter]:
    buffer, deadline = bytearray(), 0.0

    def upload_segment() -> None:
        nonlocal deadline
        check_lock()
        name = f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl"  # listed in the order of writing
        (prefix / name).upload(bytes(buffer), overwrite=True)
        buffer.clear()
        deadline = time.monotonic() + _SEGMENT_SECONDS

    def write_row(row: Row) -> None:
        buffer.extend(_encode_line(row))
        if time.monotonic() >= deadline or len(buffer) >= _SEGMENT_BYTES:
            upload_segment()

    try:
        yield write_row
    finally:
        if buffer:
            upload_segment()
