"""The journal of an output directory of `clpd redact`: which input each output was made from."""

import hashlib
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import PurePath

from clpd.common.locations import FileStatus, Location, ObjectPath, get_status
from clpd.detection.options import RedactOptions
from clpd.jobs.disk_map import DiskMap
from clpd.jobs.inputs import InputFile, Row
from clpd.jobs.row_log import RowLog
from clpd.models.manifest import Manifest
from clpd.redaction.compatibility import list_accepted_labels

# It contains no input path, so the output directory can be published with it.
JOURNAL_NAME = ".clpd-redacted"
# The field in which a worker's row carries its `describe_output` to the journal.
ENTRY_FIELD = "journal_entry"
# Keys are stored, so these fields and their order are fixed. Other settings enter a key only
# when they differ from their defaults.
_KEY_FIELDS = "min_confidence", "min_plate_width", "region", "ignore", "rotate"
_CONCURRENT_REQUESTS = 32


def describe_settings(options: RedactOptions, keep_metadata: bool) -> str:
    """Serialize the settings on which an output depends, apart from the model."""
    values = options.model_dump(mode="json")
    settings = {name: values[name] for name in _KEY_FIELDS}
    settings |= options.model_dump(mode="json", exclude=set(_KEY_FIELDS), exclude_defaults=True)
    if keep_metadata:
        settings["keep_metadata"] = True
    return json.dumps(settings, separators=(",", ":"))


def describe_output(
    file: InputFile, name: PurePath, size: int, tracks_path: Location | None = None
) -> Row:
    """Return what the journal needs beyond a row. Workers collect it, to spare the driver requests.

    Args:
        file: The input, with the `status` that it had before it was read.
        name: The output's relative path.
        size: The output's size in bytes.
    """
    entry = {"output": name.as_posix(), "size": size, "input_status": file.status}
    return entry | ({"tracks_sha256": _hash_file(tracks_path)} if tracks_path else {})


def add_status(file: InputFile) -> InputFile:
    """Return `file` with its `status`, unless it is unreadable, which reading it will report."""
    if not (file.status or file.row):
        with suppress(OSError):
            return replace(file, status=get_status(file.path))
    return file


class Journal:
    """One JSON line for each output: its name, its size, its painted regions and a key.

    The key hashes the model, the settings, and the input's relative path and `FileStatus`. A
    video's entry also has the hash of its tracks file.
    """

    def __init__(self, output_directory: Location, manifest: Manifest, settings: str) -> None:
        self._directory, self._log = output_directory, RowLog(output_directory / JOURNAL_NAME)
        self._fingerprints = [label + settings for label in list_accepted_labels(manifest)]
        self._entries, self._object_sizes = DiskMap[Row](), DiskMap[int]()
        for entry in self._log.iter_rows():
            self._entries[entry["key"]] = entry

    def resume_files(
        self, files: Iterable[InputFile], get_tracks_path: Callable[[InputFile], Location | None]
    ) -> Iterator[InputFile]:
        """Yield those of `files` whose output is intact, with their rows.

        A video whose tracks file has changed has no row, and is marked to replace its output.
        """
        if not len(self._entries):
            return
        if isinstance(self._directory, ObjectPath):  # one request lists a thousand outputs
            for path, status in self._directory.iter_objects():
                self._object_sizes[str(path)] = status.size
        with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as threads:
            for file in threads.map(add_status, files, buffersize=_CONCURRENT_REQUESTS):
                if entry := self._find_entry(file):
                    yield self._resume_file(file, entry, get_tracks_path(file))

    @contextmanager
    def open_writer(self) -> Generator[Callable[[InputFile, Row], None]]:
        """Yield a function that moves the `ENTRY_FIELD` of a row, if any, into the journal."""

        def record_output(file: InputFile, row: Row) -> None:
            if entry := row.pop(ENTRY_FIELD, None):
                key = _compute_key(self._fingerprints[0], file, entry.pop("input_status"))
                write_entry(entry | {"painted": row["painted"], "key": key})

        with self._log.open_writer() as write_entry:
            yield record_output

    def _find_entry(self, file: InputFile) -> Row | None:
        if file.row or not file.status:
            return None
        for fingerprint in self._fingerprints:
            entry = self._entries.get(_compute_key(fingerprint, file, file.status))
            if entry and self._get_output_size(self._directory / entry["output"]) == entry["size"]:
                return entry
        return None

    def _get_output_size(self, output: Location) -> int | None:
        if isinstance(output, ObjectPath):
            return self._object_sizes.get(str(output))
        return output.stat().st_size if output.is_file() else None

    def _resume_file(self, file: InputFile, entry: Row, tracks_path: Location | None) -> InputFile:
        file = replace(file, output_name=PurePath(entry["output"]))
        output = self._directory / entry["output"]
        row = {"path": str(file.path), "output": str(output), "painted": entry["painted"]}
        if tracks_path and tracks_path.exists():
            if _hash_file(tracks_path) != entry.get("tracks_sha256"):
                return replace(file, replaces_output=True)
            row["tracks"] = str(tracks_path)
        return replace(file, row=row | {"resumed": True})


def _compute_key(fingerprint: str, file: InputFile, status: FileStatus | None) -> str:
    key_parts = fingerprint, file.relative_path.as_posix(), *(status or ())
    return hashlib.sha256(json.dumps(key_parts).encode()).hexdigest()


def _hash_file(path: Location) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
