"""Differentiable Binarization's labels and loss."""

from typing import NamedTuple

import cv2
import numpy as np
import pyclipper
import torch
from torch import Tensor
from torch.nn import functional

from clpd.common.arrays import Array, Quads
from clpd.geometry.shrinking import compute_shrink_distance

STEEPNESS = 50
_THRESHOLD_RANGE = 0.3, 0.7
_NEGATIVES_PER_POSITIVE = 3
_THRESHOLD_WEIGHT = 10
_SUBPIXELS = 64  # pyclipper works in integers


class LineLabels(NamedTuple):
    shrunk: Array  # the label of P and B
    threshold: Array  # the label of T
    grown: Array  # the mask of T's loss


def offset_polygon(polygon: Array, distance: float) -> Array:
    """Negative distances shrink; a polygon that vanishes comes back empty."""
    offsetter = pyclipper.PyclipperOffset()
    path = np.round(polygon * _SUBPIXELS).astype(int).tolist()
    offsetter.AddPath(path, pyclipper.JT_MITER, pyclipper.ET_CLOSEDPOLYGON)
    paths = offsetter.Execute(distance * _SUBPIXELS)
    return np.divide(paths[0] if paths else [], _SUBPIXELS).reshape(-1, 2)


def _compute_edge_distances(polygon: Array, shape: tuple[int, int]) -> Array:
    """How far each pixel's centre is inside a convex polygon's nearest edge; negative outside."""
    if len(polygon) < 3:
        return np.full(shape, -1, np.float32)
    edges = np.roll(polygon, -1, 0) - polygon
    orientation = np.sign(cv2.contourArea(polygon.astype(np.float32), oriented=True))
    inward = orientation * edges[:, ::-1] * (-1, 1) / (np.hypot(*edges.T)[:, None] + 1e-9)
    down, across = (
        (inward[:, [axis]] * (np.arange(length) + 0.5 - polygon[:, [axis]])).astype(np.float32)
        for axis, length in zip((1, 0), shape, strict=True)
    )
    depth: Array = (down[:, :, None] + across[:, None]).min(0)
    return depth


def build_line_labels(lines: Quads, shape: tuple[int, int]) -> LineLabels:
    shrunk, grown = np.zeros((2, *shape), bool)
    proximity = np.zeros(shape, np.float32)
    for line in lines.astype(np.float32):
        distance = compute_shrink_distance(cv2.contourArea(line), cv2.arcLength(line, True))
        shrunk |= _compute_edge_distances(offset_polygon(line, -distance), shape) >= 0
        grown |= _compute_edge_distances(offset_polygon(line, distance), shape) >= 0
        proximity = np.maximum(
            proximity, 1 - np.abs(_compute_edge_distances(line, shape)) / max(distance, 1e-6)
        )
    low, high = _THRESHOLD_RANGE
    return LineLabels(shrunk, low + (high - low) * proximity, grown)


def compute_binary_logits(probability: Tensor, threshold: Tensor) -> Tensor:
    """The differentiable step B is the sigmoid of this."""
    return STEEPNESS * (probability - threshold)


def compute_mined_cross_entropy(logits: Tensor, positive: Tensor, positives: int) -> Tensor:
    """Over every positive, and the hardest negatives at three to one.

    The caller counts the positives, since counting here would force a GPU sync.
    """
    losses = functional.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
    # By rank, not by a cut-off: with k = 50, most negatives tie at a loss of exactly 0.
    ranked = losses.masked_fill(positive, -1).flatten()
    negatives = min(_NEGATIVES_PER_POSITIVE * max(positives, 1), len(ranked) - positives)
    hardest = ranked.topk(negatives, sorted=False).values
    return ((losses * positive).sum() + hardest.sum()) / (positives + negatives)


def compute_binarization_loss(outputs: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    shrunk, grown, count = batch["shrunk"], batch["grown"], int(batch["counts"].sum())
    if outputs.ndim == 3:  # without the threshold branch, plain segmentation is left
        return {"probability": compute_mined_cross_entropy(outputs, shrunk, count)}
    logits, threshold = outputs[:, 0].contiguous(), torch.sigmoid(outputs[:, 1].contiguous())
    error = ((threshold - batch["threshold"]).abs() * grown).sum() / grown.sum().clamp(min=1)
    return {
        "probability": compute_mined_cross_entropy(logits, shrunk, count),
        "binary": compute_mined_cross_entropy(
            compute_binary_logits(logits.sigmoid(), threshold), shrunk, count
        ),
        "threshold": _THRESHOLD_WEIGHT * error,
    }
