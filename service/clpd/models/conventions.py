"""The meaning of the networks' inputs and outputs, shared by training and detection."""

import numpy as np

from clpd.common.arrays import Array

# The finder has one cell per STRIDE pixels, and takes sides that are multiples of ALIGNMENT.
STRIDE = 8
ALIGNMENT = 32


def decode_corner_offsets[Values](raw: Values) -> Values:
    """Return pixels from a cell's centre. The cube adds range, the linear term a slope at 0."""
    return STRIDE * raw * (1 + raw * raw)  # type: ignore[operator,no-any-return]


def sigmoid(logits: Array) -> Array:
    """Return the probabilities of `logits`."""
    probabilities: Array = 0.5 + 0.5 * np.tanh(0.5 * logits)  # this form cannot overflow
    return probabilities


def logit(probabilities: Array | float) -> Array:
    """Return the logits of `probabilities`, finite also at 0 and 1."""
    return np.asarray(np.log((probabilities + 1e-6) / (1 + 1e-6 - probabilities)))
