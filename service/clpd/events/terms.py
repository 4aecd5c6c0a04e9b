"""The terms of PostgreSQL's search index, an inverted index.

A term is a 24-bit hash. Terms are part of the stored format, so changing this module needs a
migration that rebuilds the index.
"""

import zlib
from collections.abc import Iterator

from clpd.events.index import WILDCARD, Attributes, IndexEntry, IndexQuery

# With the two gapped shapes, every pattern of a fuzzy search contains an indexed n-gram of three
# known characters, wherever its wildcard is. Shorter n-grams would select too many candidates.
_NGRAM_SHAPES = "x", "xx", "xxx", "x_xx", "xx_x"
_SELECTIVE_NGRAM_COUNT = 3


def compute_entry_terms(entry: IndexEntry) -> set[int]:
    """Return all terms under which an event is indexed."""
    terms = _compute_attribute_terms(entry.attributes)
    terms.update(_hash_term("plate", key) for key in entry.possible_plates)
    terms.update(_hash_term("ngram", ngram) for ngram in _iter_ngrams(entry.plate_key or ""))
    return terms


def compute_query_terms(query: IndexQuery) -> list[set[int]]:
    """Return sets of terms. A candidate has all terms of at least one set."""
    terms = _compute_attribute_terms(query.attributes)
    if query.whole_plate:
        terms.add(_hash_term("plate", query.whole_plate))
    return [terms | _compute_pattern_terms(pattern) for pattern in query.patterns] or [terms]


def _hash_term(field: str, value: str) -> int:
    return zlib.crc32(f"{field}:{value}".encode()) & 0xFFFFFF


def _compute_attribute_terms(attributes: Attributes) -> set[int]:
    fields = attributes._asdict().items()
    return {_hash_term(field, value) for field, value in fields if value is not None}


def _compute_pattern_terms(pattern: str) -> set[int]:
    """Return terms that every plate containing `pattern` has, using the most selective n-grams."""
    lengths = {ngram: len(ngram.replace(WILDCARD, "")) for ngram in _iter_ngrams(pattern)}
    max_length = max(lengths.values())
    ngrams = {ngram for ngram, length in lengths.items() if length == max_length}
    # Each term costs a lookup, so the other gapped n-grams are used only where these are few, as
    # in the pattern 1111111.
    substrings = {ngram for ngram in ngrams if ngram in pattern}
    selected = substrings if len(substrings) >= _SELECTIVE_NGRAM_COUNT else ngrams
    return {_hash_term("ngram", ngram) for ngram in selected}


def _iter_ngrams(text: str) -> Iterator[str]:
    for shape in _NGRAM_SHAPES:
        gap = shape.find(WILDCARD)
        for start in range(len(text) - len(shape) + 1):
            ngram = text[start : start + len(shape)]
            if gap >= 0:
                ngram = ngram[:gap] + WILDCARD + ngram[gap + 1 :]
            if ngram.count(WILDCARD) == (gap >= 0):
                yield ngram
