"""Atomic file output: a file appears under its final name only when it is complete."""

import filecmp
import hashlib
import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePath
from typing import Literal, cast

from clpd.common.locations import Location, ObjectPath, open_local_copy
from clpd.errors import SaveError

# What to do if the final name exists. "verify" accepts a file with identical content.
type IfExists = Literal["fail", "verify", "replace"]


@contextmanager
def create_atomically(path: Location, if_exists: IfExists = "fail") -> Generator[Path]:
    """Yield a local temporary path, which becomes `path` if the block succeeds.

    Raises:
        FileExistsError: `path` exists, and `if_exists` does not permit that.
        SaveError: The file system reported another error.
    """
    if isinstance(path, ObjectPath):
        with tempfile.TemporaryDirectory(prefix="clpd-") as directory:
            yield (temporary_path := Path(directory, "object"))
            _upload_object(path, temporary_path, if_exists)
        return
    # A repeatable name lets the next run overwrite what a killed one left. "fail" is for names
    # that several processes may contend for, so each needs its own temporary file.
    token = os.urandom(8) if if_exists == "fail" else os.fsencode(path.name)
    temporary_path = path.with_name(f".{hashlib.sha256(token).hexdigest()[:16]}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.unlink(missing_ok=True)  # it may be a hard link to `path`
        yield temporary_path
        if if_exists == "replace":
            temporary_path.replace(path)
            return
        if _link_if_absent(temporary_path, path):
            return
        if if_exists == "verify" and filecmp.cmp(temporary_path, path, shallow=False):
            return
    except OSError as error:
        raise SaveError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    raise FileExistsError(path)


def _upload_object(path: ObjectPath, source: bytes | Path, if_exists: IfExists) -> None:
    try:
        path.upload(source, overwrite=if_exists == "replace")
    except FileExistsError:
        if if_exists != "verify" or not _has_equal_content(path, source):
            raise
    except OSError as error:
        raise SaveError(f"Cannot write {path}: {error.strerror}.") from error


def _has_equal_content(path: ObjectPath, source: bytes | Path) -> bool:
    if isinstance(source, bytes):
        return path.read_bytes() == source
    with open_local_copy(path) as copy:
        return filecmp.cmp(copy, source, shallow=False)


def _link_if_absent(source: Path, target: Path) -> bool:
    try:
        target.hardlink_to(source)
    except FileExistsError:
        return False
    except OSError:  # FAT and some network file systems have no hard links
        if os.path.lexists(target):
            return False
        source.rename(target)
    return True


def save_file(path: Location, content: bytes, if_exists: IfExists = "fail") -> None:
    """Write `content` with `create_atomically`."""
    if isinstance(path, ObjectPath):
        _upload_object(path, content, if_exists)
        return
    with create_atomically(path, if_exists) as temporary_path:
        temporary_path.write_bytes(content)


def iter_numbered_paths[PathType: PurePath | ObjectPath](path: PathType) -> Iterator[PathType]:
    """Yield `car.jpg`, `car-2.jpg`, `car-3.jpg` and so on."""
    yield path
    for number in count(2):
        yield cast("PathType", path.with_stem(f"{path.stem}-{number}"))


def save_numbered(path: Location, content: bytes, if_exists: IfExists = "fail") -> Location:
    """Write `content` under the first numbered variant of `path` that is free, and return it."""
    candidates = iter_numbered_paths(path)
    while True:
        candidate = next(candidates)
        if if_exists == "verify" or not candidate.exists():
            with suppress(FileExistsError):
                save_file(candidate, content, if_exists)
                return candidate
