"""The corner loss of both stages, for corner labels and for box-only ones."""

import torch
from torch import Tensor

# Boxes are drawn loosely: a plate may fall this far inside one, as a fraction of its height.
# With more slack, the networks learn to underestimate every plate.
_BOX_SLACK = 0.03
_BOX_WEIGHT = 0.5
# A box leaves the corners free to slide along its edges; this weight ties them to the pseudo-label.
_PSEUDO_CORNER_WEIGHT = 0.12


def compute_corner_distance(predicted: Tensor, corners: Tensor) -> Tensor:
    return ((predicted - corners).square().sum(-1) + 0.01).sqrt().mean(-1)


def compute_corner_loss(predicted: Tensor, corners: Tensor, boxes: Tensor, exact: Tensor) -> Tensor:
    """Pixels of error for each of n plates. A box may have been rotated with its image."""
    distance = compute_corner_distance(predicted, corners)
    edges = boxes.roll(-1, 1) - boxes
    lengths = edges.norm(dim=-1).clamp(min=1e-3)
    outward = torch.stack([edges[..., 1], -edges[..., 0]], -1) / lengths[..., None]
    overhang = ((predicted[:, None] - boxes[:, :, None]) * outward[:, :, None]).sum(-1).amax(-1)
    slack = _BOX_SLACK * lengths.amin(-1, keepdim=True)
    error = (overhang.relu() + (-overhang - slack).relu()).mean(-1)
    return torch.where(exact, distance, _BOX_WEIGHT * error + _PSEUDO_CORNER_WEIGHT * distance)
