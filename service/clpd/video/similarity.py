"""How two readings relate. Both must be in canonical characters."""

from difflib import SequenceMatcher
from enum import Enum, auto
from itertools import takewhile
from operator import eq

_CHARACTERS_PER_ERROR = 3.5
_MIN_PART_LENGTH = 3


class TextRelation(Enum):
    """The result of `compare_texts`."""

    UNKNOWN = auto()  # one of the texts is empty
    EQUAL = auto()
    PART = auto()  # one is the other with some characters hidden
    SIMILAR = auto()  # a misreading, or another vehicle of a fleet
    DIFFERENT = auto()


def is_part_of(part: str, whole: str) -> bool:
    """Return whether `part` is `whole` with at least one character removed."""
    remaining = iter(whole)
    return _MIN_PART_LENGTH <= len(part) < len(whole) and all(c in remaining for c in part)


def count_common_prefix(first: str, second: str) -> int:
    """Return the number of leading characters that are equal."""
    return sum(takewhile(bool, map(eq, first, second, strict=False)))


def compare_texts(first: str, second: str) -> TextRelation:
    """Return the closest relation that holds between the two texts."""
    if not first or not second:
        return TextRelation.UNKNOWN
    if first == second:
        return TextRelation.EQUAL
    if is_part_of(first, second) or is_part_of(second, first):
        return TextRelation.PART
    blocks = SequenceMatcher(None, first, second).get_matching_blocks()
    length = max(len(first), len(second))
    error_count = length - sum(block.size for block in blocks)
    is_similar = error_count <= max(length // _CHARACTERS_PER_ERROR, 1)
    return TextRelation.SIMILAR if is_similar else TextRelation.DIFFERENT
