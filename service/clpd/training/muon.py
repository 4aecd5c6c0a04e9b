"""The Muon optimiser: orthogonalised momentum, which converges quickly on small networks."""

from collections.abc import Iterable

import torch
from torch import Tensor

# Iterating this polynomial moves every singular value towards 1 (Jordan et al., 2024).
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_MOMENTUM = 0.92


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return approximately the semi-orthogonal matrix nearest to `matrix`."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, factor, matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    """Unlike torch.optim.Muon, this accepts convolution weights and does not need bfloat16."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - _MOMENTUM)
                update = orthogonalise(weight.grad.lerp(velocity, _MOMENTUM).flatten(1))
                # Match the RMS of Adam's update, so that both can use one learning rate.
                scale = 0.2 * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * scale)
