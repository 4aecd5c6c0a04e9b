"""The allow-list's `valid_from` and `valid_until` cells."""

import math
import re
from contextlib import suppress
from datetime import MAXYEAR, datetime, time, tzinfo
from functools import lru_cache
from typing import Literal

_DATE_AND_TIME = re.compile(r"(.+?)(?:(?:T|,? )(\d\d?:\d\d.*))?")
# A spreadsheet saves dates in its locale's format. Dates with dots are day-first in every locale.
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIME_FORMATS = tuple(
    clock + offset
    for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
    for offset in ("", "%z", " %z")
)


def parse_validity_bound(
    cell: str, column: Literal["valid_from", "valid_until"], timezone: tzinfo | None
) -> float:
    """Return the first or last valid instant as Unix time, infinite for an empty cell.

    Args:
        cell: A date, which is valid for the whole day, or a date and a time.
        column: Which end of the period `cell` is.
        timezone: The zone of a value without a UTC offset. None is the system's.

    Raises:
        ValueError: `cell` is no date, or is one both day-first and month-first.
    """
    is_end = column == "valid_until"
    if not (match := _DATE_AND_TIME.fullmatch(" ".join(cell.split()))):
        return math.inf if is_end else -math.inf
    dates = {value.date() for value in _parse_formats(match[1], _DATE_FORMATS)}
    times = [time.max if is_end else time.min]
    if match[2]:
        times = [value.timetz() for value in _parse_formats(match[2], _TIME_FORMATS)]
    if len(dates) != 1 or not times:
        cause = "could be day-first or month-first" if len(dates) > 1 else "is not a valid date"
        raise ValueError(f"{column} {cause}; write it as 2027-01-31 or 2027-01-31 18:00")
    bound = datetime.combine(dates.pop(), times[0], times[0].tzinfo or timezone)
    # Databases write years 1 and 9999 for "no limit", and timestamp() overflows in them.
    if bound.year in (1, MAXYEAR):
        return math.inf if bound.year == MAXYEAR else -math.inf
    if not match[2]:  # the whole day, also where the clocks go back at midnight
        return bound.replace(fold=int(is_end)).timestamp()
    # At a daylight-saving change, a local time has two values. Take the shorter period.
    return (min if is_end else max)(bound.replace(fold=fold).timestamp() for fold in (0, 1))


@lru_cache(8192)  # strptime is slow, and rows repeat their dates and times
def _parse_formats(text: str, formats: tuple[str, ...]) -> list[datetime]:
    """Return the value of `text` in each format that fits it."""
    values = []
    for pattern in formats:
        with suppress(ValueError):
            values.append(datetime.strptime(text, pattern))
    return values
