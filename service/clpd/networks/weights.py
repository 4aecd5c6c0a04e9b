"""Initialising a network from stored weights, which may belong to a narrower network."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from clpd.errors import ModelError
from clpd.networks.blocks import Residual

# An added residual block starts near the identity. At exactly 0, ReLU would block its gradient.
_NEW_BLOCK_GAIN = 1e-3
# Module names in the weights of released models, and their present names.
_RENAMED_MODULES = {"normalise": "normalize", "verdict": "objectness"}


@torch.no_grad()
def load_pretrained_weights(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Copy `weights` into `network`, so that it computes what the stored network did.

    Added input channels get zero weights, and added residual blocks start near the identity.
    Raises ModelError if `network` has no tensor for one of the stored keys.
    """
    stored = {_migrate_key(key): tensor for key, tensor in weights.items()}
    state = network.state_dict()
    if unconsumed := stored.keys() - state.keys():
        raise ModelError(
            f"{type(network).__name__} has no tensor for {len(unconsumed)} stored weights, such as "
            f"{min(unconsumed)}."
        )
    for key, source in stored.items():
        if state[key].ndim > 1:
            state[key][: len(source)] = 0
        state[key][tuple(map(slice, source.shape))] = source
    for name, block in network.named_modules():
        if isinstance(block, Residual) and not any(key.startswith(f"{name}.") for key in stored):
            *_, last_norm = (part for part in block.modules() if isinstance(part, nn.BatchNorm2d))
            last_norm.weight.fill_(_NEW_BLOCK_GAIN)


def _migrate_key(key: str) -> str:
    module, separator, rest = key.partition(".")
    return _RENAMED_MODULES.get(module, module) + separator + rest
