"""Result files, which are also the checkpoints from which a killed job resumes."""

import os
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from pydantic import BaseModel

from clpd.common.locations import Location, ObjectPath, get_status, open_local_copy
from clpd.common.storage import create_atomically, save_file
from clpd.errors import OptionError
from clpd.jobs.disk_map import DiskMap
from clpd.jobs.inputs import Row, get_file_key
from clpd.jobs.row_log import RowLog, RowWriter, read_json_lines, write_json_lines


class ResultFile(NamedTuple):
    """Where a job's rows are stored.

    Attributes:
        fingerprints: Each identifies a model and the options. A new file gets the first, and a
            file with none of them is refused.
        row_model: Defines the Parquet schema.
    """

    path: Location
    fingerprints: Sequence[str]
    row_model: type[BaseModel]

    @property
    def state_directory(self) -> Location:
        return self.path.with_name(f".{self.path.name}.clpd-job")

    def read_rows(self) -> Iterator[Row]:
        if self.path.suffix != ".parquet":
            yield from read_json_lines(self.path)
            return
        from clpd.jobs import parquet

        with open_local_copy(self.path) as local_path:
            yield from parquet.read_rows(local_path)

    def write_rows(self, rows: Iterable[Row]) -> None:
        if self.path.suffix != ".parquet":
            write_json_lines(self.path, rows)
            return
        from clpd.jobs import parquet

        with create_atomically(self.path, "replace") as temporary_path:
            parquet.write_rows(temporary_path, rows, self.row_model)


@contextmanager
def open_results(results: ResultFile, keep_row: Callable[[Row], bool]) -> Generator[RowWriter]:
    """Create or resume a result file, and yield a function that appends a row.

    Only a local JSONL file can be appended to. The rows of any other go to a checkpoint, which is
    converted when the block succeeds.

    Args:
        keep_row: Called with the stored rows. Those that it rejects are deleted.
    """
    path, state_directory = results.path, results.state_directory
    state_directory.mkdir(parents=True, exist_ok=True)
    is_appendable = isinstance(path, Path) and path.suffix == ".jsonl"
    checkpoint = RowLog(path if is_appendable else state_directory / "rows.jsonl")
    with _lock_file(state_directory / "lock", path):
        _check_fingerprint(results, checkpoint.path)
        check_lock = _take_over_object(state_directory / "lock", path)
        # If both exist, the checkpoint is the newer: it began with all of the result file's rows.
        if checkpoint.path.exists():
            stored_rows = checkpoint.iter_rows()
        else:
            checkpoint.delete()
            stored_rows = results.read_rows() if path.exists() else iter(())
        checkpoint.replace_rows(_drop_duplicates(filter(keep_row, stored_rows)))
        with checkpoint.open_writer(check_lock) as write_row:
            yield write_row
        if not is_appendable:
            check_lock()
            results.write_rows(_drop_duplicates(checkpoint.iter_rows()))
            checkpoint.delete()


def _drop_duplicates(rows: Iterable[Row]) -> Iterator[Row]:
    keys = DiskMap[bool]()
    return (row for row in rows if keys.add(get_file_key(row["path"]), True))


@contextmanager
def _lock_file(lock_path: Location, output: Location) -> Generator[None]:
    """Exclude other processes from a local `output`. The lock ends with the process."""
    if isinstance(lock_path, ObjectPath):
        yield
        return
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise OptionError(f"Another job is writing {output}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()


def _take_over_object(lock_path: Location, output: Location) -> Callable[[], None]:
    """Store a fencing token, and return a function that raises once another job has replaced it.

    No lock in S3 ends with a killed process, so there the newest job owns `output`.
    """
    if isinstance(lock_path, Path):
        return lambda: None
    save_file(lock_path, token := os.urandom(16), "replace")

    def check_token() -> None:
        if lock_path.read_bytes() != token:
            raise OptionError(f"Another job has taken over {output}.")

    return check_token


def _check_fingerprint(results: ResultFile, checkpoint_path: Location) -> None:
    path, stored_path = results.path, results.state_directory / "fingerprint"
    if not (_has_content(path) or any(RowLog(checkpoint_path).iter_rows())):
        if isinstance(path, Path) or path.exists():
            path.unlink(missing_ok=True)
        save_file(stored_path, os.fsencode(results.fingerprints[0]), "replace")
    elif not stored_path.exists():
        if isinstance(stored_path, Path):
            shutil.rmtree(stored_path.parent, ignore_errors=True)
        raise OptionError(f"{path} exists, and is not from a clpd job. Choose another --output.")
    elif (stored := os.fsdecode(stored_path.read_bytes())) not in results.fingerprints:
        raise OptionError(
            f"{path} was started with another model or other options: {stored}. "
            "Repeat those, or choose another --output."
        )


def _has_content(path: Location) -> bool:
    with suppress(FileNotFoundError):
        return get_status(path).size > 0
    return False
