"""From a batch of the reader's outputs to one `Recognition` for each plate."""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from clpd.common.arrays import Array
from clpd.text.alphabet import (
    BLANK_CLASS,
    CANONICAL_CHARACTERS,
    CONFUSABLES,
    CYRILLIC_TO_LATIN,
    FIRST_CHARACTER_CLASS,
    GAP,
    GAP_CLASS,
    ROW_BREAK,
    ROW_BREAK_CLASS,
    Legibility,
    unify_script,
)
from clpd.text.decoding import Hypothesis, find_best_paths, run_beam_search
from clpd.text.recognition import (
    MIN_CANDIDATE_CONFIDENCE,
    PARTIAL_CONFIDENCE,
    Recognition,
    rank_candidates,
)

# A less likely path could hardly produce a candidate, or change one's confidence.
_MIN_PATH_PROBABILITY = 0.004
# Keeps the exponentials clear of denormal numbers, on which a CPU is many times slower.
_MIN_LOGIT = -60
_LEGIBILITY_COUNT = len(Legibility)
_LETTERS = {digit: letter for letter, digit in CONFUSABLES.items()}


def decode_outputs(
    outputs: Array, alphabet: str, temperature: float = 1, power: float = 1
) -> list[Recognition]:
    """Decode the reader's (n, 4 + steps * classes) `outputs`.

    The CTC logits are divided by `temperature`. A text's confidence is its probability raised to
    `power`, times the probability that the plate is whole, or half of that if it is partial.
    """
    count = len(outputs)
    legibility = _compute_softmax(outputs[:, :_LEGIBILITY_COUNT])
    weights = legibility[:, Legibility.WHOLE]
    weights = (weights + PARTIAL_CONFIDENCE * legibility[:, Legibility.PARTIAL]).tolist()
    class_count = FIRST_CHARACTER_CLASS + len(alphabet)
    logits = outputs[:, _LEGIBILITY_COUNT:].reshape(count, -1, class_count)
    plate_indices, steps, probabilities = _select_non_blank_steps(logits, temperature)
    probabilities, is_letter = _pool_confusables(probabilities, alphabet)
    indices, is_start, bounds = find_best_paths(probabilities)
    offsets = plate_indices.searchsorted(np.arange(count + 1))
    lower_bounds = np.multiply.reduceat(bounds, offsets[:-1]).tolist()
    separators = probabilities[:, GAP_CLASS : ROW_BREAK_CLASS + 1].cumsum(0, float).T.tolist()
    positions = ((2 * steps + 1) / logits.shape[1]).tolist()
    indices_list, is_start_list, letters = indices.tolist(), is_start.tolist(), is_letter.tolist()
    results = []
    for plate, (start, stop) in enumerate(pairwise(offsets.tolist())):
        weight = weights[plate]
        if weight < MIN_CANDIDATE_CONFIDENCE:
            hypotheses = []
        elif lower_bounds[plate] > 1 - MIN_CANDIDATE_CONFIDENCE:  # no other text can be a candidate
            starts = [row for row in range(start, stop) if is_start_list[row]]
            text = "".join([alphabet[indices_list[row]] for row in starts])
            hypotheses = [Hypothesis(text, lower_bounds[plate], tuple([s - start for s in starts]))]
        else:
            min_probability = _MIN_PATH_PROBABILITY / weight
            hypotheses = run_beam_search(probabilities[start:stop], alphabet, min_probability)
        scored, layouts, first_positions = [], {}, tuple[float, ...]()
        for key, probability, own_steps in hypotheses:
            confidence = weight * (probability if probability < 1 else 1) ** power
            rows = [start + step for step in own_steps]
            if confidence >= MIN_CANDIDATE_CONFIDENCE and (spelling := _spell(key, rows, letters)):
                scored += [(spelling, confidence)]
                layouts[key.translate(CANONICAL_CHARACTERS)] = _build_layout(rows, *separators)
                first_positions = first_positions or tuple([positions[row] for row in rows])
        results += [
            Recognition(rank_candidates(scored), layouts, legibility[plate], first_positions)
        ]
    return results


def _compute_softmax(logits: Array) -> Array:
    powers = np.exp(np.maximum(logits - logits.max(-1, keepdims=True), _MIN_LOGIT))
    probabilities: Array = powers / powers.sum(-1, keepdims=True)
    return probabilities


def _select_non_blank_steps(logits: Array, temperature: float) -> tuple[Array, Array, Array]:
    """Return the plate's index, the step's index and the probabilities of each selected step.

    Most steps are certainly blank, and one of those stands for a whole run of them. A blank step
    is appended to each plate, which separates it from the next.
    """
    count, step_count, _ = logits.shape
    margins = logits[:, :, BLANK_CLASS + 1 :].max(2) - logits[:, :, BLANK_CLASS]
    is_selected = np.zeros((count, step_count + 1), bool)
    is_selected[:, :-1] = margins > temperature * math.log(_MIN_PATH_PROBABILITY)
    is_selected[:, 1:] |= is_selected[:, :-1]
    is_selected[:, -1] = True
    plate_indices, steps = is_selected.nonzero()
    probabilities = _compute_softmax(logits[plate_indices, steps % step_count] / temperature)
    probabilities[steps == step_count] = 0
    probabilities[steps == step_count, BLANK_CLASS] = 1
    return plate_indices, steps, probabilities


def _pool_confusables(probabilities: Array, alphabet: str) -> tuple[Array, Array]:
    """Move each confusable class's probability to its canonical class, in place.

    Also returns, for each step and each pair in `CONFUSABLES`, whether the letter is likelier.
    """
    classes, pooling, letter_margins = _get_pooling(alphabet)
    confusable = probabilities[:, classes]
    probabilities[:, classes] = confusable @ pooling
    return probabilities, confusable @ letter_margins > 0


@cache
def _get_pooling(alphabet: str) -> tuple[Array, Array, Array]:
    """Return the k confusable classes, their (k, k) pooling matrix, and (k, 2) letter margins."""
    canonical = {each: each.translate(CANONICAL_CHARACTERS) for each in alphabet}
    pairs = {each: target for each, target in canonical.items() if each != target in canonical}
    members = sorted({*pairs, *pairs.values()})
    pooling = [[pairs.get(each, each) == target for target in members] for each in members]
    margins = [
        [(CYRILLIC_TO_LATIN.get(each, each) == letter) - (each == digit) for each in members]
        for letter, digit in CONFUSABLES.items()
    ]
    return (
        np.array([FIRST_CHARACTER_CLASS + alphabet.index(each) for each in members], int),
        np.array(pooling, np.float32).reshape(len(members), len(members)),
        np.array(margins, np.float32).T,
    )


_PAIR_INDEX = {digit: index for index, digit in enumerate(_LETTERS)}


def _spell(key: str, rows: list[int], is_letter: list[list[bool]]) -> str | None:
    """Return the canonical text `key` with its likelier spellings, in one script."""
    characters = [
        _LETTERS[each] if each in _LETTERS and is_letter[row][_PAIR_INDEX[each]] else each
        for each, row in zip(key, rows, strict=True)
    ]
    return unify_script("".join(characters))


def _build_layout(rows: list[int], gaps: list[float], row_breaks: list[float]) -> str:
    """Return a `Recognition.layouts` template, from cumulative probabilities of separators."""
    separators = [
        ROW_BREAK
        if row_breaks[row] - row_breaks[before] > 0.5
        else GAP * (gaps[row] - gaps[before] > 0.5)
        for before, row in pairwise(rows)
    ]
    return "{}".join(["", *separators, ""])
