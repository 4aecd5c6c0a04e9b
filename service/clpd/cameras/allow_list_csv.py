"""Parsing of the allow-list. Messages never quote a row, since they are logged."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import combinations

from clpd.cameras.plate_numbers import PlateNumber, parse_plate_number
from clpd.cameras.validity import parse_validity_bound
from clpd.errors import OptionError

_DELIMITERS = ",;\t|"  # a spreadsheet's choice depends on its locale
_ACCESS_COLUMNS = {"plate", "validfrom", "validuntil"}
_COLUMNS = _ACCESS_COLUMNS | {"label"}
# Only columns that cannot restrict access are ignored. Any other, such as "expires", "active" or
# a misspelt "valid_untill", would admit vehicles that the list's author meant to exclude.
_DESCRIPTIVE_COLUMN = re.compile(
    r"#.*|(note|comment|remark|description|id|name|owner|driver|company|department|address|flat"
    r"|apartment|unit|room|phone|email|vehicle|make|model|colou?r|country)s?"
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|SPILL|DIV/0)!)|Err:\d+|#{4,}$")
_TEXT_MARKER = re.compile(r"""^(?:="(.*)"|'([^']*))$""")  # ="0123" and '0123 keep a cell as text


@dataclass(frozen=True)
class Entry:
    """An accepted row. `valid_from` and `valid_until` are inclusive Unix times, or infinite."""

    number: PlateNumber
    label: str
    valid_from: float
    valid_until: float
    line: int = field(compare=False)


@dataclass
class ParsedAllowList:
    """The accepted rows by `PlateNumber.key`, and the problem of each skipped row by line."""

    entries: dict[str, list[Entry]] = field(default_factory=dict)
    row_problems: dict[int, str] = field(default_factory=dict)


def parse_allow_list(
    text: str, timezone: tzinfo | None, may_be_truncated: bool = False
) -> ParsedAllowList:
    """Parse the allow-list's CSV text, skipping each invalid row.

    Args:
        text: The file's content.
        timezone: The zone of dates without a UTC offset. None is the system's.
        may_be_truncated: Whether a writer may still be appending to the last line.

    Raises:
        OptionError: The header row is missing or invalid.
    """
    lines = io.StringIO(text, newline="").readlines()
    header_index, delimiter, columns = _find_header(lines)
    entries: defaultdict[str, list[Entry]] = defaultdict(list)
    problems = {}
    for start, end, cells in _read_rows(lines, header_index + 1, delimiter):
        line = start + 1
        if cells is None:
            if not lines[start].lstrip().startswith("#"):
                problems[line] = "a quotation mark is misplaced or not closed"
            continue
        if not any(cells) or _is_comment(cells, columns):
            continue
        if (names := [_normalize_column(cell) for cell in cells]) == columns:
            continue
        if _is_header(names):
            raise OptionError(f"Line {line} is a second header row, with other columns.")
        try:
            is_last_row = may_be_truncated and end == len(lines)
            if is_last_row and _ACCESS_COLUMNS.intersection(columns[len(cells) - 1 :]):
                raise ValueError("the file was just modified, and this row may be incomplete")
            entry = _parse_row(cells, columns, line, timezone)
            entries[entry.number.key].append(entry)
        except ValueError as error:
            problems[line] = str(error)
    for candidates in entries.values():
        problems.update(_find_conflicts(candidates))
        candidates[:] = [entry for entry in candidates if entry.line not in problems]
    return ParsedAllowList(dict(entries), dict(sorted(problems.items())))


def _normalize_column(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _is_header(names: list[str]) -> bool:
    return "plate" in names and "label" in names


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line index, the delimiter and the column names. Titles may precede it."""
    # A line that starts with # is a comment, unless it is the only header: "#bay,plate,label".
    for index in sorted(range(len(lines)), key=lambda index: lines[index].lstrip().startswith("#")):
        for delimiter in _DELIMITERS:
            _, _, cells = next(_read_rows([lines[index]], 0, delimiter))
            columns = [_normalize_column(cell) for cell in cells or ()]
            if cells and _is_header(columns):
                _check_columns(cells, columns, index + 1)
                return index, delimiter, columns
    raise OptionError("No row names the columns plate and label.")


def _check_columns(cells: list[str], columns: list[str], line: int) -> None:
    for cell, column in zip(cells, columns, strict=True):
        if column in _COLUMNS:
            if columns.count(column) > 1:
                raise OptionError(f"Line {line}: the column {cell!r} appears twice.")
        elif column and not _DESCRIPTIVE_COLUMN.fullmatch(column):
            raise OptionError(
                f"Line {line}: the column {cell[:40]!r} is unknown. Rename it to valid_from or "
                "valid_until, or put # before its name to ignore it."
            )


def _read_rows(
    lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, int, list[str] | None]]:
    """Yield each row's range of line indices and its cells, or None if its quoting is invalid.

    Parsing resumes on the line after an invalid row's first, so an unclosed quote loses one row.
    """
    while start < len(lines):
        remaining = (lines[index] for index in range(start, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            yield start, start + 1, None
            start += 1
        else:
            yield start, start + reader.line_num, cells
            start += reader.line_num


def _is_comment(cells: list[str], columns: list[str]) -> bool:
    first_cell = next(filter(None, cells))
    plate_cell = dict(zip(columns, cells, strict=False)).get("plate", "")
    if _SPREADSHEET_ERROR.match(plate_cell) and any(cells[1:]):
        return False
    return first_cell.startswith("#") or plate_cell.startswith("#")


def _parse_row(cells: list[str], columns: list[str], line: int, timezone: tzinfo | None) -> Entry:
    values = dict.fromkeys(_COLUMNS, "")
    for index, cell in enumerate(cells):
        column = columns[index] if index < len(columns) else ""
        if cell and not column:
            raise ValueError(
                f"cell {index + 1} has no column name; name the column, or put quotation marks "
                "around a cell that contains the delimiter"
            )
        if column in _COLUMNS and (_SPREADSHEET_ERROR.match(cell) or "\0" in cell):
            raise ValueError(f"cell {index + 1} contains a spreadsheet error or corrupt data")
        values[column] = _TEXT_MARKER.sub(r"\1\2", cell) if column in _ACCESS_COLUMNS else cell
    entry = Entry(
        parse_plate_number(values["plate"]),
        " ".join(values["label"].split()),
        parse_validity_bound(values["validfrom"], "valid_from", timezone),
        parse_validity_bound(values["validuntil"], "valid_until", timezone),
        line,
    )
    if not entry.label:
        raise ValueError("label is empty")
    if entry.valid_from > entry.valid_until:
        raise ValueError("valid_from is after valid_until")
    return entry


def _find_conflicts(entries: list[Entry]) -> Iterator[tuple[int, str]]:
    """Yield the line and the problem of each row that contradicts another for the same vehicle.

    Both rows are skipped, since either may have been added to revoke the other.
    """
    duplicates = defaultdict(list)
    for entry in entries:
        duplicates[entry].append(entry.line)
    for first, second in combinations(duplicates, 2):
        if max(first.valid_from, second.valid_from) > min(first.valid_until, second.valid_until):
            continue
        if first.label != second.label:
            difference = "another label"
        elif math.isinf(first.valid_until) != math.isinf(second.valid_until):
            difference = "only one of the two has valid_until"
        else:
            continue
        if first.number.matches(second.number):
            for entry, other in (first, second), (second, first):
                problem = (
                    f"line {other.line} has the same plate in the same period, and {difference}"
                )
                yield from ((line, problem) for line in duplicates[entry])
