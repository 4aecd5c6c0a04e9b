"""The text-line network: Differentiable Binarization on a rectified plate."""

import torch
from torch import Tensor, nn

from clpd.networks.backbones import Backbone, BackboneConfig, Stage
from clpd.networks.blocks import Normalize, Output, TopDownNeck, build_conv, build_plain_block

_STRIDE = 4
_CONFIG = BackboneConfig(
    [
        Stage(build_plain_block, 4, 4, 1, 1, 32),
        Stage(build_plain_block, 3, 2, 2, 1, 48),
        Stage(build_plain_block, 3, 2, 3, 1, 64),
    ],
    nn.ReLU,
    neck=32,
    is_quantized=True,
)


def _build_map_head(prior: float) -> nn.Module:
    """Return a head that gives one logit per input pixel."""
    last = Output(32, [prior] * _STRIDE**2)
    return nn.Sequential(build_conv(_CONFIG.neck, 32), last, nn.PixelShuffle(_STRIDE))


class LineFinder(nn.Module):
    """Maps N patches to N x H x W logits of P, or with the threshold branch N x 2 x H x W: P, T."""

    def __init__(self) -> None:
        super().__init__()
        self.normalize = Normalize()
        self.backbone = Backbone(_CONFIG, _STRIDE)
        self.neck = TopDownNeck(self.backbone.channels, _CONFIG.neck)
        self.probability = _build_map_head(-2.0)
        self.threshold: nn.Module | None = _build_map_head(0.0)

    def drop_threshold_branch(self) -> None:
        self.threshold = None

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.neck(self.backbone(self.normalize(pixels)))
        logits: Tensor = self.probability(features)
        if self.threshold is None:
            return logits[:, 0]
        return torch.cat([logits, self.threshold(features)], 1)
