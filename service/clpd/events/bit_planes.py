"""The encoding and matching of SQLite's search index, a bit-sliced signature file.

A *slot* holds the codes of eight characters, and a hash of each attribute. Slots are stored
transposed: a *plane* holds the same bit of all slots, so one machine operation tests 64 of them.
An all-zero slot matches no query. The encoding is part of the stored format.

Planes are in groups, of which a search reads only those that it needs:

| Group | Planes | Content |
|---|---|---|
| `low_text` | 6 bits x 8 characters | Enough to identify a digit or a Latin letter |
| `high_text` | 4 bits x 8 characters | Distinguishes the characters of other scripts |
| `camera`, `label`, `direction` | 16 bits each | The hash of the value |
"""

import zlib
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile

import numpy as np
from numpy.typing import NDArray

from clpd.events.index import WILDCARD, Attributes, IndexEntry

_SLOT_CHARACTERS = 8
# A longer plate has a slot for each window at this stride. One window then holds any pattern that
# is truncated to `_MAX_PATTERN_LENGTH`.
_WINDOW_STRIDE = 2
_MAX_PATTERN_LENGTH = _SLOT_CHARACTERS - _WINDOW_STRIDE + 1
_LOW_BITS, _HIGH_BITS, _HASH_BITS = 6, 4, 16
_PADDING = "\0"
_EXACT_CHARACTERS = _PADDING + "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_SLOT_FIELD_COUNT = _SLOT_CHARACTERS + len(Attributes._fields)  # of 16 bits each
_SHARED_LOW_CODE_COUNT = (1 << _LOW_BITS) - len(_EXACT_CHARACTERS)
_BIT_MASKS = (1 << np.arange(_HASH_BITS, dtype=np.uint16))[:, None, None]

# The number of bits and of fields in each group, whose planes are ordered by bit and then by field.
PLANE_GROUPS = {
    "low_text": (_LOW_BITS, _SLOT_CHARACTERS),
    "high_text": (_HIGH_BITS, _SLOT_CHARACTERS),
    **dict.fromkeys(Attributes._fields, (_HASH_BITS, 1)),
}

type Words = NDArray[np.uint64]  # along the last axis, one bit for each slot


class _CharacterCodes(dict[int, int]):
    """A table for `str.translate`, from a code point to its code."""

    def __missing__(self, code_point: int) -> int:
        high_code, low_code = divmod(code_point, _SHARED_LOW_CODE_COUNT)
        return high_code % (1 << _HIGH_BITS) << _LOW_BITS | (len(_EXACT_CHARACTERS) + low_code)


_CHARACTER_CODES = _CharacterCodes({ord(each): code for code, each in enumerate(_EXACT_CHARACTERS)})


def encode_slots(entry: IndexEntry) -> list[bytes]:
    """Return an event's slots: one for each possible plate, or each window of a longer plate."""
    hashes, slots = _encode_attributes(entry.attributes), []
    for plate in entry.possible_plates or [""]:
        codes = plate.translate(_CHARACTER_CODES)
        for start in range(0, max(len(codes) - _MAX_PATTERN_LENGTH + 1, 1), _WINDOW_STRIDE):
            window = codes[start : start + _SLOT_CHARACTERS].ljust(_SLOT_CHARACTERS, _PADDING)
            slots.append(window.encode("utf-16-le") + hashes)
    return slots


def pack_planes(slots: Sequence[bytes], skipped_count: int) -> dict[str, NDArray[np.uint8]]:
    """Return each group's planes as (bit, field, byte), with `skipped_count` empty slots first."""
    content = bytes(2 * _SLOT_FIELD_COUNT * skipped_count) + b"".join(slots)
    fields = np.frombuffer(content, "<u2").reshape(-1, _SLOT_FIELD_COUNT).T
    planes = np.packbits(fields & _BIT_MASKS, axis=-1)
    return {
        "low_text": planes[:_LOW_BITS, :_SLOT_CHARACTERS],
        "high_text": planes[_LOW_BITS : _LOW_BITS + _HIGH_BITS, :_SLOT_CHARACTERS],
        **{
            name: planes[:, index, None]
            for index, name in enumerate(Attributes._fields, _SLOT_CHARACTERS)
        },
    }


def build_whole_plate_pattern(plate_key: str) -> str:
    """Return a pattern that excludes most plates that only contain `plate_key`."""
    return plate_key.ljust(_MAX_PATTERN_LENGTH, _PADDING)


class TextMatcher:
    """Finds the slots that contain any of `patterns`, none of which starts with a wildcard.

    Attributes:
        groups: The plane groups that `match` needs.
    """

    def __init__(self, patterns: Collection[str]) -> None:
        ordered = sorted({pattern[:_MAX_PATTERN_LENGTH] for pattern in patterns})
        # Each pattern, and the length of the prefix that it shares with the previous one.
        self._patterns = [(pair[1], _count_shared(*pair)) for pair in pairwise(["", *ordered])]
        self._start_count = _SLOT_CHARACTERS - min(map(len, ordered)) + 1
        # The first and last index of each character in any pattern.
        self._index_ranges: dict[str, tuple[int, int]] = {}
        for pattern in ordered:
            for index, character in enumerate(pattern):
                first, last = self._index_ranges.get(character, (index, index))
                self._index_ranges[character] = min(first, index), max(last, index)
        self._index_ranges.pop(WILDCARD, None)
        is_latin = self._index_ranges.keys() <= set(_EXACT_CHARACTERS)
        self.groups = ["low_text"] if is_latin else ["low_text", "high_text"]

    def match(self, planes: Sequence[Words]) -> Words:
        """Return the matching slots. `planes` has one array of shape (8, n) for each bit."""
        occurrences = {
            character: _match_value(
                [each[first : last + self._start_count] for each in planes],
                _CHARACTER_CODES[ord(character)],
            )
            for character, (first, last) in self._index_ranges.items()
        }
        # Where the prefix of each length starts. Reusing these arrays keeps them in the cache.
        shape = self._start_count, planes[0].shape[1]
        buffers, matches = (
            np.empty((_MAX_PATTERN_LENGTH, *shape), np.uint64),
            np.zeros(shape, np.uint64),
        )
        prefixes: list[Words] = []
        for pattern, shared_length in self._patterns:
            del prefixes[shared_length:]
            for index, character in enumerate(pattern[shared_length:], shared_length):
                count = min(self._start_count, _SLOT_CHARACTERS - index)
                if character == WILDCARD:
                    starts = prefixes[-1][:count]
                else:
                    offset = index - self._index_ranges[character][0]
                    starts = occurrences[character][offset : offset + count]
                    if index:
                        starts = np.bitwise_and(
                            prefixes[-1][:count], starts, buffers[index, :count]
                        )
                prefixes.append(starts)
            matches[: len(prefixes[-1])] |= prefixes[-1]
        return np.bitwise_or.reduce(matches, axis=0)


def match_attribute(planes: Words, value: str) -> Words:
    """Return the slots whose attribute may be `value`, from its planes of shape (16, 1, n)."""
    return _match_value(list(planes[:, 0]), _hash_attribute(value))


def _count_shared(first: str, second: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, first, second, strict=False))))


def _match_value(planes: Sequence[Words], expected: int) -> Words:
    """Return where `planes`, the lowest bit first, hold the value `expected`."""
    cleared = [plane for bit, plane in enumerate(planes) if not expected >> bit & 1]
    matches = cleared[0] | cleared[-1] if cleared else np.zeros_like(planes[0])
    for plane in cleared[1:-1]:
        matches |= plane
    np.invert(matches, out=matches)
    for bit, plane in enumerate(planes):
        if expected >> bit & 1:
            matches &= plane
    return matches


@lru_cache(1024)
def _encode_attributes(attributes: Attributes) -> bytes:
    return b"".join(_hash_attribute(value).to_bytes(2, "little") for value in attributes)


def _hash_attribute(value: str | None) -> int:
    return 0 if value is None else 1 + zlib.crc32(value.encode()) % (2**_HASH_BITS - 1)
