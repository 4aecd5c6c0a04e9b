"""One text from the readings of many frames."""

import math
from collections import defaultdict
from statistics import fmean

import numpy as np

from clpd.text.alphabet import CANONICAL_CHARACTERS, Legibility
from clpd.text.recognition import HIGH_CONFIDENCE, Candidate, Recognition, rank_candidates
from clpd.video.observations import SHARP_WIDTH, Observation
from clpd.video.occlusion import OcclusionHistory
from clpd.video.similarity import is_part_of

# Only the best frames vote, so that a long wait far away cannot outvote a moment close by.
_MAX_READINGS = 10
# Below `HIGH_CONFIDENCE`: the limit of a confidence that rests on a small plate.
_UNCERTAIN_CONFIDENCE = 0.8

type _Slot = tuple[int, int, str]  # a text's length, an index in it, and the character there


class TextVoter:
    """Frames vote on each character, so the text can be right although no single frame's is.

    Consecutive frames make the same errors, so votes never add up to certainty: a character is at
    most as confident as the mean of its two best frames.

    Attributes:
        readings: The observations that vote, by descending quality.
        candidates: The result, by descending confidence.
        text: The first candidate in canonical characters, or an empty string.
    """

    def __init__(self) -> None:
        self.readings: list[Observation] = []
        self.candidates: list[Candidate] = []
        self.text = ""
        self._longest: Observation | None = None  # the widest of the longest confident readings
        self._occlusions = OcclusionHistory()

    @property
    def confidence(self) -> float:
        return self.candidates[0].confidence if self.candidates else 0.0

    @property
    def is_partial(self) -> bool:
        """Whether a confident reading was longer, or an occlusion of this text never cleared."""
        is_shorter = self._longest is not None and is_part_of(self.text, self._longest.text)
        return is_shorter or self._occlusions.is_occluded(self.text)

    @property
    def is_confident(self) -> bool:
        """Whether the text is reliable enough for a label."""
        return self.confidence >= HIGH_CONFIDENCE and not self.is_partial

    def add(self, observation: Observation) -> None:
        """Count a frame, unless it has no text."""
        if observation.text:
            self._occlusions.add(observation)
            self._add_readings([observation])

    def merge(self, other: TextVoter) -> None:
        """Add the frames of an earlier track of the same plate."""
        self._occlusions.merge(other._occlusions)
        self._add_readings(list(dict.fromkeys([*other.readings, *filter(None, [other._longest])])))

    def _add_readings(self, legible: list[Observation]) -> None:
        confident = [each for each in legible if each.recognition.confidence >= HIGH_CONFIDENCE]
        self._longest = max(
            filter(None, [self._longest, *confident]),
            key=lambda each: (len(each.text), each.aspect_ratio),
            default=None,
        )
        unoccluded = (each for each in self.readings + legible if not self._is_fragment(each))
        readings = sorted(unoccluded, key=lambda each: -each.quality)[:_MAX_READINGS]
        if readings != self.readings:
            self.readings, self.candidates = readings, _vote(readings)
            best = self.candidates[0].text if self.candidates else ""
            self.text = best.translate(CANONICAL_CHARACTERS)

    def build_recognition(self, candidates: list[Candidate]) -> Recognition:
        """Return `candidates` with the spacing that most frames give to a text of their length."""
        layouts = {}
        for text, _ in candidates:
            votes = defaultdict[str, float](float)
            for each in self.readings:
                if len(each.text) == len(text):
                    votes[each.recognition.layouts[each.text]] += each.quality
            layout = max(votes, key=votes.__getitem__, default="{}" * len(text))
            layouts[text.translate(CANONICAL_CHARACTERS)] = layout
        legibilities = [each.recognition.legibility for each in self.readings]
        legibility = np.mean(legibilities, 0) if legibilities else np.zeros(len(Legibility))
        return Recognition(candidates, layouts, legibility)

    def _is_fragment(self, reading: Observation) -> bool:
        """A narrower outline with part of a confident text shows the same plate, partly hidden."""
        return bool(
            (longest := self._longest)
            and reading.is_narrower_than(longest)
            and is_part_of(reading.text, longest.text)
        )


def _vote(readings: list[Observation]) -> list[Candidate]:
    probabilities = defaultdict[_Slot, list[float]](lambda: [0.0] * len(readings))  # by frame
    slot_votes, length_votes = defaultdict[_Slot, float](float), defaultdict[int, float](float)
    spelling_votes = defaultdict[str, float](float)
    for frame, reading in enumerate(readings):
        for spelling, probability in reading.recognition.candidates:
            weight = reading.quality * probability
            spelling_votes[spelling] += weight
            length_votes[len(spelling)] += weight
            for slot in _list_slots(spelling):
                probabilities[slot][frame] += probability
                slot_votes[slot] += weight
    # Ascending, so that the entry with the most votes overwrites the others.
    spellings = sorted(spelling_votes, key=spelling_votes.__getitem__)
    texts = {spelling.translate(CANONICAL_CHARACTERS): spelling for spelling in spellings}
    characters = {s: c for text in spellings for s, c in zip(_list_slots(text), text, strict=True)}
    winners = {slot[:2]: slot for slot in sorted(slot_votes, key=slot_votes.__getitem__)}
    length = max(length_votes, key=length_votes.__getitem__)
    consensus = "".join(characters[winners[length, index]] for index in range(length))
    texts.setdefault(consensus.translate(CANONICAL_CHARACTERS), consensus)
    max_width = max(reading.scale * reading.width for reading in readings)
    scored = []
    for spelling in texts.values():
        slots, length_vote = _list_slots(spelling), length_votes[len(spelling)]
        agreement = math.prod(slot_votes[slot] / length_vote for slot in slots)
        agreement *= length_vote / sum(length_votes.values())
        support = min(fmean(sorted([0.0, *probabilities[slot]])[-2:]) for slot in slots)
        scored.append((agreement, spelling, _discount_small(min(agreement, support), max_width)))
    return rank_candidates([(spelling, score) for _, spelling, score in sorted(scored)[::-1]])


def _list_slots(text: str) -> list[_Slot]:
    canonical = text.translate(CANONICAL_CHARACTERS)
    return [(len(text), index, character) for index, character in enumerate(canonical)]


def _discount_small(confidence: float, plate_width: float) -> float:
    """A small plate is misread alike in every frame, so it needs more to be confident."""
    discounted: float = confidence ** max(SHARP_WIDTH / plate_width, 1) ** 2
    return max(discounted, min(confidence, _UNCERTAIN_CONFIDENCE))
