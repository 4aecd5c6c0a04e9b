"""The result of reading one plate: candidate texts with calibrated confidences."""

from collections.abc import Mapping
from operator import itemgetter
from typing import NamedTuple

from clpd.common.arrays import Array
from clpd.text.alphabet import CANONICAL_CHARACTERS, ROW_BREAK, Legibility
from clpd.text.formats import match_format, parse_formats

MIN_TEXT_CONFIDENCE = 0.3  # below this, `text` is None
HIGH_CONFIDENCE = 0.9  # enough to open a gate
# The visible part of a truncated or occluded plate is returned, with at most this confidence.
PARTIAL_CONFIDENCE = 0.5
MAX_CANDIDATES, MIN_CANDIDATE_CONFIDENCE = 5, 0.01
# The prior odds of a text that matches the user's formats. They are finite, so that a plate of
# another format is read as it is.
_FORMAT_ODDS = 30.0
# Formats never raise a confidence beyond this: a misread foreign plate can match one too.
_MAX_FORMAT_CONFIDENCE = 0.8


class Candidate(NamedTuple):
    """A possible text of a plate, and the probability that it is correct."""

    text: str
    confidence: float


class Recognition(NamedTuple):
    """The reader's result for one plate.

    Attributes:
        candidates: By descending confidence.
        layouts: The spacing of each candidate, as a template such as "{} {}{}\\n{}{}", by its
            text in `CANONICAL_CHARACTERS`.
        legibility: (4,), the probability of each `Legibility`.
        positions: Of the best decoded text's characters: 0 to 1 across the patch's upper half,
            then 1 to 2 across its lower half.
    """

    candidates: list[Candidate]
    layouts: Mapping[str, str]
    legibility: Array
    positions: tuple[float, ...] = ()

    @property
    def confidence(self) -> float:
        """The first candidate's confidence, or 0."""
        return self.candidates[0][1] if self.candidates else 0.0

    @property
    def text(self) -> str | None:
        """The first candidate's text, or None below `MIN_TEXT_CONFIDENCE`."""
        return self.candidates[0][0] if self.confidence >= MIN_TEXT_CONFIDENCE else None

    @property
    def rows(self) -> list[list[str]]:
        """The first candidate's groups of characters, row by row."""
        if not self.candidates:
            return []
        text = self.candidates[0].text
        spaced = self.layouts[text.translate(CANONICAL_CHARACTERS)].format(*text)
        return list(map(str.split, spaced.split(ROW_BREAK)))

    def average_with(self, other: Recognition) -> Recognition:
        """Return the mean of two passes, spelt and spaced as by the more confident one."""
        first, second = (self, other) if self.confidence >= other.confidence else (other, self)
        means: dict[str, tuple[str, float]] = {}
        for text, confidence in first.candidates + second.candidates:
            spelling, total = means.get(key := text.translate(CANONICAL_CHARACTERS), (text, 0.0))
            means[key] = spelling, total + confidence / 2
        candidates = rank_candidates(list(means.values()))
        layouts = {**second.layouts, **first.layouts}
        return Recognition(candidates, layouts, self.legibility, self.positions)

    def limit_to_partial(self) -> Recognition:
        """Return this result with confidences scaled to at most `PARTIAL_CONFIDENCE`."""
        scale = PARTIAL_CONFIDENCE / max(self.confidence, PARTIAL_CONFIDENCE)
        return self._replace(candidates=[Candidate(t, c * scale) for t, c in self.candidates])

    def mark_as_partial(self) -> Recognition:
        """Return `limit_to_partial`, with `legibility` saying that the plate is partly hidden."""
        legibility = self.legibility.copy()
        legibility[Legibility.PARTIAL] += legibility[Legibility.WHOLE]
        legibility[Legibility.WHOLE] = 0
        return self.limit_to_partial()._replace(legibility=legibility)

    def apply_formats(self, formats: str) -> Recognition:
        """Return this result with `apply_format_prior` applied to its candidates."""
        return self._replace(candidates=apply_format_prior(self.candidates, formats))


def rank_candidates(scored_texts: list[tuple[str, float]]) -> list[Candidate]:
    """Return the most confident of the (text, confidence) pairs, within the limits of the API."""
    ranked = sorted(scored_texts, key=itemgetter(1), reverse=True)[:MAX_CANDIDATES]
    return [Candidate(*pair) for pair in ranked if pair[1] >= MIN_CANDIDATE_CONFIDENCE]


def apply_format_prior(candidates: list[Candidate], formats: str) -> list[Candidate]:
    """Move confidence to the `candidates` that match `formats`, and spell them accordingly.

    The total confidence does not grow, and no candidate reaches `HIGH_CONFIDENCE` by this alone.
    """
    if not candidates:
        return candidates
    parsed, weighted = parse_formats(formats), []
    for text, confidence in candidates:
        spelling = match_format(text, parsed)
        weighted.append((spelling, _FORMAT_ODDS * confidence) if spelling else (text, confidence))
    scale = sum(map(itemgetter(1), candidates)) / sum(map(itemgetter(1), weighted))
    return rank_candidates(
        [
            (text, min(scale * weight, max(original.confidence, _MAX_FORMAT_CONFIDENCE)))
            for (text, weight), original in zip(weighted, candidates, strict=True)
        ]
    )
