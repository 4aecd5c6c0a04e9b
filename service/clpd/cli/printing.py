"""A command's results on standard output, and its messages on standard error."""

import csv
import io
import json
import sys
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from clpd.errors import escape_unprintable

_BOX_COLUMNS = "x1", "y1", "x2", "y2"
_CSV_COLUMNS = (
    *("path", "plate", "confidence", "truncated", "text", "text_confidence", "groups"),
    *("candidates", *_BOX_COLUMNS, "error"),
)
_METADATA_COLUMNS = "captured_at", "latitude", "longitude", "altitude"
# Excel limits a string literal in a formula to 255 characters.
_MAX_LITERAL_LENGTH = 250


def print_json(row: dict[str, Any]) -> None:
    tqdm.write(json.dumps(row), sys.stdout)
    sys.stdout.flush()


def print_error(text: str) -> None:
    with suppress(OSError):  # a closed standard error must not end the command
        tqdm.write(escape_unprintable(f"clpd: {text}"), sys.stderr)


class CsvPrinter:
    """Prints the header on construction, and then the rows of `clpd detect` as CSV records."""

    def __init__(self, include_metadata: bool) -> None:
        self._columns = _CSV_COLUMNS + (_METADATA_COLUMNS if include_metadata else ())
        # The byte order mark makes Excel decode the file as UTF-8.
        _print_records([["\ufeff" + self._columns[0], *self._columns[1:]]])

    def print_row(self, row: dict[str, Any]) -> None:
        """Print one record for each plate, or one for an image without plates."""
        records = []
        for number, plate in enumerate(row.get("plates") or [None], 1):
            cells = {"path": row["path"], "error": row.get("error", {}).get("detail")}
            cells |= row.get("metadata", {})
            if plate:
                cells |= plate | dict(zip(_BOX_COLUMNS, plate["box"], strict=True))
                cells["plate"] = number
                cells["groups"] = " ".join(plate.get("groups") or ())
                cells["candidates"] = " ".join(each["text"] for each in plate.get("candidates", ()))
            records.append([_quote_as_text(cells.get(column)) for column in self._columns])
        _print_records(records)


def _quote_as_text(cell: object) -> object:
    """A spreadsheet would execute =cmd(), parse 0123 and 12E34 as numbers, and MAR1 as a date."""
    if not isinstance(cell, str) or not cell:
        return cell
    text = escape_unprintable(cell)
    starts = range(0, len(text), _MAX_LITERAL_LENGTH)
    literals = (text[start : start + _MAX_LITERAL_LENGTH].replace('"', '""') for start in starts)
    return "=" + "&".join(f'"{literal}"' for literal in literals)


def _print_records(records: list[list[Any]]) -> None:
    csv.writer(text := io.StringIO()).writerows(records)
    with tqdm.external_write_mode():
        sys.stdout.buffer.write(text.getvalue().encode())
        sys.stdout.buffer.flush()
