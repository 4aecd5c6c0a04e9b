"""What the search index of either database takes: entries and queries.

An index only selects candidates, which a query verifies against the events table. What it holds
is part of the stored format, so changing `normalize_text` needs a migration that rebuilds it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, select

from clpd.events.tables import events
from clpd.schemas.events import EventResponse
from clpd.text.alphabet import normalize_text
from clpd.text.recognition import HIGH_CONFIDENCE

WILDCARD = "_"  # any one character, as in SQL's LIKE
MIN_FUZZY_LENGTH = 4
MAX_POSITION = 2**63 - 1


class Attributes(NamedTuple):
    """The columns that a search can filter by exact value. In a query, None matches any value."""

    camera: str | None = None
    label: str | None = None
    direction: str | None = None


ANY_ATTRIBUTES = Attributes()


class IndexEntry(NamedTuple):
    """One event. `possible_plates` is from `get_possible_plates`, and so includes `plate_key`."""

    position: int
    plate_key: str | None
    possible_plates: Collection[str]
    attributes: Attributes


@dataclass(frozen=True)
class IndexQuery:
    """A search for events in descending order of position.

    Attributes:
        patterns: If any are given, a candidate's plate contains at least one.
        whole_plate: Instead of `patterns`: one of a candidate's possible plates equals it.
        attributes: A candidate has all that are not None.
        conditions: SQL conditions on `tables.events` that verify a candidate.
        min_position, max_position: Inclusive bounds.
        limit: Maximum number of results.
    """

    patterns: Collection[str] = ()
    whole_plate: str | None = None
    attributes: Attributes = ANY_ATTRIBUTES
    conditions: Sequence[ColumnElement[bool]] = ()
    min_position: int = 0
    max_position: int = MAX_POSITION
    limit: int = 2**31 - 1

    @property
    def needs_index(self) -> bool:
        return bool(self.patterns or self.whole_plate) or self.attributes != ANY_ATTRIBUTES

    def build_scan(self) -> Select[int]:
        """Return the query as a backward scan of the events, without the index."""
        in_range = events.c.position.between(self.min_position, self.max_position)
        positions = select(events.c.position).where(in_range, *self.conditions)
        return positions.order_by(events.c.position.desc()).limit(self.limit)


def get_possible_plates(event: EventResponse) -> set[str]:
    """Return the normalized plates that `event` may show: its text, or all uncertain candidates."""
    texts = [event.text] if event.text else []
    if event.text_confidence < HIGH_CONFIDENCE:
        texts += [candidate.text for candidate in event.candidates]
    return set(map(normalize_text, texts))


def build_fuzzy_patterns(key: str) -> set[str]:
    """Return patterns for the texts within one substitution, deletion or insertion of `key`.

    A plate matches if it contains a pattern, so an edit at either end equals dropping that end.
    """
    patterns = {key[1:], key[:-1]}
    for index in range(1, len(key) - 1):
        patterns |= {key[:index] + middle + key[index + 1 :] for middle in ("", WILDCARD)}
    patterns.update(key[:index] + WILDCARD + key[index:] for index in range(2, len(key) - 1))
    return patterns
