"""Listing a job's input files, with the relative path of each in an output directory."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from clpd.common.locations import (
    FileStatus,
    Location,
    ObjectPath,
    is_inside,
    is_url,
    open_local_copy,
    parse_location,
)
from clpd.common.storage import iter_numbered_paths
from clpd.errors import ImageError, OptionError
from clpd.imaging.files import read_bytes
from clpd.jobs.disk_map import DiskMap
from clpd.jobs.media import MediaKind, classify_file, classify_suffix

type Row = dict[str, Any]


@dataclass(frozen=True)
class InputFile:
    """One file of a job.

    Attributes:
        path: As the user named it, or below a directory that the user named.
        relative_path: Its position in the structure that output directories reproduce.
        output_name: The output's relative path, which no other file of the job has.
        row: The result, if it is known without processing: a listing error or a resumed file.
        replaces_output: Whether `output_name` holds an outdated output of this same file.
        status: Set if a listing gave it, or once the journal has needed it.
    """

    path: Location
    relative_path: PurePath
    kind: MediaKind = "image"
    output_name: PurePath | None = None
    row: Row | None = None
    replaces_output: bool = False
    status: FileStatus | None = None


def read_image_file(path: Location) -> bytes:
    """Return the content of a local file or an object, or raise `ImageError`."""
    if isinstance(path, Path):
        return read_bytes(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"Cannot read {path}: {error.strerror}.") from error


def create_error_row(path: Location, detail: object) -> Row:
    return {"path": str(path), "error": {"detail": str(detail)}}


def escape_surrogates(text: str) -> str:
    """Make a file name that is not valid UTF-8 encodable. The function is idempotent."""
    return text.encode(errors="backslashreplace").decode()


def _make_absolute(path: Location) -> PurePath:
    """An object is below a directory with its bucket's name. A symbolic link keeps its name."""
    if isinstance(path, ObjectPath):
        return PurePath(f"/{path.bucket}/{path.key}")
    return PurePath(os.path.abspath(path))  # noqa: PTH100


def get_file_key(path: Location | str) -> str:
    """Return the identity of a file in a job, which is the same for `a.jpg` and `./a.jpg`."""
    text = str(path)
    # Unlike `Path.resolve`, `abspath` does not access the file system.
    return escape_surrogates(text if is_url(text) else os.path.abspath(text))  # noqa: PTH100


@dataclass(frozen=True)
class InputLister:
    """Expands paths and lists of paths into files.

    Attributes:
        kinds: The media that the job processes.
        output_directories: Excluded where they lie inside an input directory.
        on_skip: Called with the path and the reason for each directory entry that is left out.
    """

    kinds: Collection[MediaKind]
    output_directories: Sequence[Location]
    on_skip: Callable[[Location, str], None]

    def list_inputs(self, paths: Sequence[Location], files_from: str | None) -> DiskMap[InputFile]:
        """Return each file once, in order, under its `get_file_key`.

        Args:
            paths: Files and directories.
            files_from: A file with one further path on each line, or "-" for standard input.
        """
        if not paths and not files_from:
            raise OptionError("Name at least one PATH, or give --files-from.")
        inputs, visited = DiskMap[InputFile](), DiskMap[bool]()
        for roots in _assign_relative_paths(paths), _read_path_list(files_from):
            for path, relative_path in roots:
                for file in self._expand_root(path, relative_path, visited):
                    inputs.add(get_file_key(file.path), file)
        return inputs

    def _expand_root(
        self, path: Location, relative_path: PurePath, visited: DiskMap[bool]
    ) -> Iterator[InputFile]:
        if not _is_directory(path):
            yield self._describe_named_file(path, relative_path)
            return
        if isinstance(path, ObjectPath):
            is_empty, files = True, self._walk_prefix(path, relative_path)
        else:
            is_empty = not visited.get(os.path.realpath(path))
            files = self._walk_directory(path, relative_path, visited)
        for file in files:
            is_empty = False
            yield file
        if is_empty:
            detail = f"The directory contains no {' or '.join(self.kinds)} file."
            yield InputFile(path, relative_path, row=create_error_row(path, detail))

    def _describe_named_file(self, path: Location, relative_path: PurePath) -> InputFile:
        if ".." in relative_path.parts:  # its outputs would lie outside their directory
            return InputFile(path, PurePath(), row=create_error_row(path, "Its key contains /../."))
        try:
            # A pipe, such as /dev/stdin, cannot be classified without consuming it.
            kind = (
                classify_file(path) if isinstance(path, ObjectPath) or path.is_file() else "image"
            )
        except OSError:
            kind = "image"  # reading it reports the cause
        if kind and kind in self.kinds:
            return InputFile(path, relative_path, kind)
        detail = (
            "This is a video. Use clpd watch or clpd redact."
            if kind
            else "This is not an image or a video in a supported format."
        )
        return InputFile(path, relative_path, row=create_error_row(path, detail))

    def _walk_directory(
        self, directory: Path, relative_path: PurePath, visited: DiskMap[bool]
    ) -> Iterator[InputFile]:
        if not visited.add(os.path.realpath(directory), True):  # a link cycle, or a second link
            return
        entries = DiskMap[tuple[str, bool]]()
        try:
            with os.scandir(directory) as scan:
                for entry in scan:
                    entries.add(entry.name, (entry.name, entry.is_dir()))
        except OSError as error:
            yield _describe_unreadable(directory, relative_path, error)
        for name, is_directory in entries.iter_values(sort_by_key=True):
            path = directory / name
            if name.startswith("."):
                self._skip_hidden(path, name)
            elif not is_directory:
                yield from self._describe_entry(path, relative_path / name)
            elif path.resolve() not in (each.resolve() for each in self.output_directories):
                yield from self._walk_directory(path, relative_path / name, visited)

    def _walk_prefix(self, prefix: ObjectPath, relative_path: PurePath) -> Iterator[InputFile]:
        excluded = [each for each in self.output_directories if not is_inside(prefix, each)]
        for path, status in prefix.iter_objects():
            if any(is_inside(path, directory) for directory in excluded):
                continue
            names = path.url.removeprefix(prefix.url).split("/")
            if hidden_name := next((name for name in names if name.startswith(".")), None):
                self._skip_hidden(path, hidden_name)
            else:
                yield from self._describe_entry(path, relative_path.joinpath(*names), status)

    def _skip_hidden(self, path: Location, name: str) -> None:
        # The files of macOS and of clpd itself hold no user content.
        if not name.startswith(("._", ".DS_Store")) and ".clpd-" not in name:
            self.on_skip(path, "hidden")

    def _describe_entry(
        self, path: Location, relative_path: PurePath, status: FileStatus | None = None
    ) -> Iterator[InputFile]:
        try:
            kind = classify_file(path)
        except OSError as error:
            yield _describe_unreadable(path, relative_path, error)
            return
        if kind and kind in self.kinds:
            yield InputFile(path, relative_path, kind, status=status)
        else:
            self.on_skip(path, "a video; use clpd watch" if kind else "not a supported format")


def _is_directory(path: Location) -> bool:
    """A URL with a media suffix counts as an object, which saves a request for each in a list."""
    return not (isinstance(path, ObjectPath) and classify_suffix(path)) and path.is_dir()


def _describe_unreadable(path: Location, relative_path: PurePath, error: OSError) -> InputFile:
    row = create_error_row(path, f"Cannot read {path}: {error.strerror}.")
    return InputFile(path, relative_path, row=row)


def _assign_relative_paths(paths: Sequence[Location]) -> Iterable[tuple[Location, PurePath]]:
    """Pair each command-line path with its relative path.

    A single directory is the root. Among several paths a directory keeps its name. Files, and
    directories with equal names, keep their path below their common ancestor.
    """
    absolute_paths = {path: _make_absolute(path) for path in paths}
    directories = {absolute_paths[path] for path in paths if _is_directory(path)}
    if len(paths) == 1 and directories:
        return [(paths[0], PurePath())]
    name_counts = Counter(directory.name for directory in directories)
    unique = {directory for directory in directories if name_counts[directory.name] == 1}
    parents = [path.parent.parts[1:] for path in absolute_paths.values() if path not in unique]
    levels = zip(*parents, strict=False)
    depth = 1 + len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [
        (path, PurePath(*absolute.parts[-1 if absolute in unique and absolute.name else depth :]))
        for path, absolute in absolute_paths.items()
    ]


def _read_path_list(files_from: str | None) -> Iterator[tuple[Location, PurePath]]:
    """Each entry keeps its whole path, so that several lists can share an output directory."""
    if not files_from:
        return
    with ExitStack() as stack:
        if files_from == "-":
            file = sys.stdin.buffer
        else:
            list_path = stack.enter_context(open_local_copy(parse_location(files_from)))
            file = stack.enter_context(list_path.open("rb"))
        for line_number, line in enumerate(file, 1):
            if b"\0" in line:
                raise OptionError(
                    f"--files-from: line {line_number} contains a NUL byte. "
                    "Give UTF-8 text with one path on each line."
                )
            if (text := os.fsdecode(line).removeprefix("\ufeff").rstrip("\r\n")).strip():
                path = parse_location(text)
                if isinstance(path, Path) and not path.anchor and ".." not in path.parts:
                    yield path, path
                else:
                    yield path, PurePath(*_make_absolute(path).parts[1:])


def assign_output_names(
    inputs: DiskMap[InputFile], predict_name: Callable[[InputFile], PurePath]
) -> None:
    """Give each unprocessed file an `output_name` that is unique, also without regard to case.

    Names assigned earlier have priority, then those that keep their suffix. So `a.jpg` stays
    `a.jpg`, and `a.heic` beside it becomes `a-2.jpg`.
    """
    reserved = DiskMap[bool]()
    for file in inputs.iter_values():
        if file.output_name:
            reserved.add(str(file.output_name).casefold(), True)
    for allow_renaming in False, True:
        for file in inputs.iter_values():
            if file.output_name or file.row:
                continue
            for name in iter_numbered_paths(predict_name(file)):
                if name != file.relative_path and not allow_renaming:
                    break
                if reserved.add(str(name).casefold(), True):
                    inputs[get_file_key(file.path)] = replace(file, output_name=name)
                    break
