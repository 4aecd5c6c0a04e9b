"""Plate numbers as the allow-list compares them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from clpd.text.alphabet import extract_characters, normalize_text

_MAX_CHARACTERS = 12
_GROUP_SEPARATOR = re.compile(r" ?[-\u2010-\u2015\u2212·•・] ?|[ .]")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# What spreadsheets make of plates such as 12345, 12E34 and MAR 12. Case matters: MAR-12 is a plate.
_CONVERTED_VALUE = re.compile(
    rf"""
      \d+([.,]\d+)+ | [\d.,]+[Ee][+]\d+ | \d[.,]\d+[Ee]-?\d+
    | \d{{4}}-\d\d-\d\d | \d\d?[-\ ]{_MONTH}([-\ ]\d+)? | {_MONTH}-\d+
    """,
    re.VERBOSE,
)
# Fillers for an empty cell, which are also issued as vanity plates.
_PLACEHOLDER = re.compile(r"(?i)0|na|nan|none|null|tb[acd]|unknown|true|false|total")


@dataclass(frozen=True)
class PlateNumber:
    """A registration and its grouping.

    Attributes:
        text: Letters and digits, in upper case.
        splits: The indices in `text` at which a new group starts, without 0.
    """

    text: str
    splits: frozenset[int] = frozenset()

    @classmethod
    def from_groups(cls, groups: Sequence[str]) -> Self:
        """Build a number from its groups of characters, such as `["B", "NA", "2345"]`."""
        groups = [extract_characters(group) for group in groups]
        return cls("".join(groups), frozenset(accumulate(map(len, groups[:-1]))))

    @property
    def key(self) -> str:
        """The text with confusable characters merged."""
        return normalize_text(self.text)

    def matches(self, other: PlateNumber) -> bool:
        """Return whether both can be one vehicle's.

        B-NA 2345 and BN-A 2345 cannot. BNA 2345 has no split between letters, so it matches both.
        """
        if self.key != other.key:
            return False
        # Either spelling counts, since a letter O may have been read or typed as a zero.
        is_letter = [a.isalpha() or b.isalpha() for a, b in zip(self.text, other.text, strict=True)]
        own_splits, other_splits = (
            {index for index in number.splits if is_letter[index - 1] and is_letter[index]}
            for number in (self, other)
        )
        return not own_splits or not other_splits or own_splits == other_splits


def parse_plate_number(cell: str) -> PlateNumber:
    """Parse a cell that must contain exactly one plate.

    Raises:
        ValueError: It contains anything else. The message never quotes the cell.
    """
    # Zero-width and direction marks come with pasted text, and are invisible to the user.
    text = "".join(character for character in cell if unicodedata.category(character) != "Cf")
    if len(text.splitlines()) > 1:
        raise ValueError("plate has several lines; write one plate in each row")
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if not text:
        raise ValueError("plate is empty")
    if _CONVERTED_VALUE.fullmatch(text):
        raise ValueError(
            "plate looks like a number or a date; format the column as text, and type it again"
        )
    if _PLACEHOLDER.fullmatch(text):
        raise ValueError("plate is a placeholder; if it is a real plate, add a hyphen inside it")
    groups = _GROUP_SEPARATOR.split(text)
    if not all(groups) or not all(c.isalpha() or c.isdecimal() for c in "".join(groups)):
        raise ValueError(
            "plate must be letters and digits, with spaces, hyphens or dots between them; "
            "wildcards and lists are not supported"
        )
    number = PlateNumber.from_groups(groups)
    if len(number.text) > _MAX_CHARACTERS:
        raise ValueError(f"plate has over {_MAX_CHARACTERS} characters; write one in each row")
    return number
