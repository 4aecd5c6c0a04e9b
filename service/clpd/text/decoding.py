"""CTC prefix beam search: from each step's class probabilities to the likeliest texts."""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from clpd.common.arrays import Array
from clpd.text.alphabet import FIRST_CHARACTER_CLASS

_BEAM_WIDTH = 10
# Steps are predicted independently, so two adjacent ones can emit one uncertain character twice,
# as different classes. Real characters are never that close, so such a path is discounted by this.
_ADJACENCY_FACTOR = 0.1


class Hypothesis(NamedTuple):
    """A text, the summed probability of its paths, and the step at which each character starts."""

    text: str
    probability: float
    steps: tuple[int, ...]


# For each prefix: its probability, the part of that whose paths end in a character, its steps.
_Beam = dict[str, tuple[float, float, tuple[int, ...]]]


def run_beam_search(
    probabilities: Array, alphabet: str, min_probability: float
) -> list[Hypothesis]:
    """Return the likeliest texts first, pruning paths below `min_probability`.

    `probabilities` is (steps, classes). Gaps and row breaks count as blanks, so that uncertain
    spacing does not lower a text's probability.
    """
    characters = probabilities[:, FIRST_CHARACTER_CLASS:]
    steps, classes = np.divmod((characters >= min_probability).ravel().nonzero()[0], len(alphabet))
    by_step: dict[int, list[tuple[float, str]]] = {}
    for step, index, probability in zip(
        steps.tolist(), classes.tolist(), characters[steps, classes].tolist(), strict=True
    ):
        by_step.setdefault(step, []).append((probability, alphabet[index]))
    blanks = probabilities[:, :FIRST_CHARACTER_CLASS].sum(1).tolist()
    beam: _Beam = {"": (1.0, 0.0, ())}
    for step, choices in by_step.items():
        choices.sort(reverse=True)
        beam = _extend_beam(beam, step, blanks[step], choices, step - 1 in by_step, min_probability)
        if not beam:
            break
    hypotheses = [Hypothesis(text, total, steps) for text, (total, _, steps) in beam.items()]
    return sorted(hypotheses, key=itemgetter(1), reverse=True)


def _extend_beam(
    beam: _Beam,
    step: int,
    blank: float,
    choices: list[tuple[float, str]],
    is_adjacent: bool,
    min_probability: float,
) -> _Beam:
    extended = {text: (total * blank, 0.0, steps) for text, (total, _, steps) in beam.items()}
    mass = discounted = 0.0
    for text, (total, non_blank, steps) in beam.items():
        mass += total
        for probability, character in choices:
            if (gain := total * probability) < min_probability:
                break
            if is_adjacent and non_blank:
                adjacent = non_blank * probability
                if text[-1] == character:  # a repeat without a blank is the same character
                    old_total, old_non_blank, old_steps = extended[text]
                    extended[text] = old_total + adjacent, old_non_blank + adjacent, old_steps
                else:
                    discounted += (adjacent := adjacent * (1 - _ADJACENCY_FACTOR))
                if (gain := gain - adjacent) < min_probability:
                    continue
            if (longer := text + character) in extended:
                old_total, old_non_blank, old_steps = extended[longer]
                starts = old_steps if old_total > gain else (*steps, step)
                extended[longer] = old_total + gain, old_non_blank + gain, starts
            else:
                extended[longer] = gain, gain, (*steps, step)
    scale = mass / (mass - discounted)
    kept = [
        (text, (total * scale, non_blank * scale, steps))
        for text, (total, non_blank, steps) in extended.items()
        if total >= min_probability
    ]
    return dict(sorted(kept, key=itemgetter(1))[-_BEAM_WIDTH:] if len(kept) > _BEAM_WIDTH else kept)


def find_best_paths(probabilities: Array) -> tuple[Array, Array, Array]:
    """Greedy decoding of many sequences at once, with a lower bound on each text's probability.

    `probabilities` is (steps, classes), with the sequences one after another. Each must end in a
    blank. Returns, for every step: the index in the alphabet of its likeliest character, whether
    the best path starts a character there, and a probability whose product over a sequence is at
    most that of its greedy text.
    """
    characters = probabilities[:, FIRST_CHARACTER_CLASS:]
    indices = characters.argmax(1)
    best = characters[np.arange(indices.size), indices]
    blanks = probabilities[:, 0] + probabilities[:, 1] + probabilities[:, 2]
    is_character = best > blanks
    is_repeat = indices[1:] == indices[:-1]

    def has_previous(mask: Array) -> Array:
        """Return whether the previous step is in `mask`, with the same likeliest character."""
        return np.concatenate([[False], is_repeat & mask[:-1]])

    def has_next(mask: Array) -> Array:
        return np.concatenate([is_repeat & mask[1:], [False]])

    # Beside a run's peak, a step may emit the run's character or a blank without changing the
    # text, unless it would thereby split the run or join it to the next.
    is_rising = is_repeat & (best[1:] > best[:-1])
    is_peak = is_character.copy()
    is_peak[:-1] &= ~is_rising
    is_peak[1:] &= is_rising | ~is_repeat
    follows_peak = has_previous(is_peak)
    is_free = follows_peak & ~has_next(is_character)
    is_free |= has_next(is_peak) & ~has_previous(is_character | follows_peak)
    is_start = is_character & ~has_previous(is_character)
    return indices, is_start, np.where(is_free, best + blanks, np.maximum(best, blanks))
