"""Weighted random choice."""

from collections.abc import Mapping
from itertools import accumulate

from numpy.random import Generator


def choose_weighted[Choice](rng: Generator, weights: Mapping[Choice, float]) -> Choice:
    """Return a key with probability proportional to its weight. Weights need not sum to 1."""
    point = rng.random() * sum(weights.values())
    bounds = zip(weights, accumulate(weights.values()), strict=True)
    return next(choice for choice, bound in bounds if point <= bound)
