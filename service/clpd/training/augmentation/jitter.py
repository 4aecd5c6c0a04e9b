"""The corner errors of the finder and of the refiner, which later networks must tolerate."""

import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Quads
from clpd.geometry.quads import (
    UNIT_SQUARE,
    compute_side_lengths,
    create_centred_rectangle,
    fit_affine_frame,
    map_unit_points,
    transform_points,
)
from clpd.synthetic.sampling import choose_weighted

# The refiner's corner error, as a multiple of its typical value.
_REFINER_ERRORS = {0.6: 0.4, 1.0: 0.4, 1.7: 0.2}
_ASKEW_PROBABILITY = 0.1  # the refiner underestimates the shear of oblique plates


def add_finder_error(rng: Generator, quad: Quads, jitter_std: float) -> Quads:
    """Add a finder's typical error to `quad`. The relative height error grows with the aspect."""
    width, height = compute_side_lengths(quad).clip(1)
    spread = jitter_std * np.array([1, np.clip(0.6 * width / height, 1, 2)])
    shape = create_centred_rectangle(*np.exp(rng.normal(0, 1.3 * spread).clip(-0.35, 0.5)))
    shape += rng.normal(0, 0.8 * spread, (4, 2)) + rng.normal(0, 0.6 * spread)
    return transform_points(shape, fit_affine_frame(quad))


def add_refiner_error(rng: Generator, quad: Quads) -> Quads:
    """Add the refiner's typical error to `quad`."""
    factor = choose_weighted(rng, _REFINER_ERRORS)
    shape = UNIT_SQUARE * np.exp(rng.normal((0.005, 0.01), np.multiply(factor, (0.022, 0.06))))
    shape += rng.normal(0, np.multiply(factor, (0.007, 0.025)), (4, 2))
    shape += rng.normal(0, np.multiply(factor, (0.008, 0.025)))
    shape[:, 0] += shape[:, 1] * rng.normal(0, factor * 0.015)
    if rng.random() < _ASKEW_PROBABILITY:
        shape += shape[:, ::-1] * rng.normal(0, (0.035, 0.1))
    return map_unit_points(shape, quad)
