"""The refiner: objectness and corner regression on one candidate's patch."""

import torch
from torch import Tensor, nn

from clpd.models.conventions import STRIDE
from clpd.networks.backbones import Backbone, BackboneConfig, Stage
from clpd.networks.blocks import Normalize, Output, TopDownNeck, build_conv, build_plain_block

REFINER_CONFIG = BackboneConfig(
    [
        Stage(build_plain_block, 4, 2, 1, 1, 16),
        Stage(build_plain_block, 3, 2, 2, 1, 32),
        Stage(build_plain_block, 3, 2, 3, 1, 64),
        Stage(build_plain_block, 3, 2, 3, 1, 128),
    ],
    nn.ReLU,
    neck=48,
    head=(48, 128),  # the channels of the corner votes and of the objectness
    is_quantized=True,
)
SCREENER_CONFIG = REFINER_CONFIG._replace(
    stages=[
        Stage(build_plain_block, 4, 2, 1, 1, 16),
        Stage(build_plain_block, 3, 2, 1, 1, 32),
        Stage(build_plain_block, 3, 2, 2, 1, 48),
        Stage(build_plain_block, 3, 2, 2, 1, 80),
    ],
    neck=32,
    head=(32, 64),
)
WIDE_REFINER_CONFIG = REFINER_CONFIG._replace(
    stages=[
        Stage(build_plain_block, 4, 2, 1, 1, 32),
        Stage(build_plain_block, 3, 2, 2, 1, 64),
        Stage(build_plain_block, 3, 2, 4, 1, 112),
        Stage(build_plain_block, 3, 2, 3, 1, 192),
    ],
    neck=80,
)


class Refiner(nn.Module):
    """N patches to N x 9: an objectness logit, then four corners in the patch's pixels.

    Each cell votes for each corner with an offset and a weight, so that a corner is located by the
    features nearest to it.
    """

    centres: Tensor

    def __init__(self, patch_wh: tuple[int, int], config: BackboneConfig) -> None:
        super().__init__()
        vote_channels, objectness_channels = config.head
        self.normalize = Normalize()
        self.backbone = Backbone(config, STRIDE)
        self.neck = TopDownNeck(self.backbone.channels, config.neck)
        self.votes = nn.Sequential(
            build_conv(config.neck, vote_channels), Output(vote_channels, [0.0] * 12)
        )
        self.objectness = nn.Sequential(
            build_conv(self.backbone.channels[-1], objectness_channels, 1),
            nn.AdaptiveAvgPool2d(1),
            Output(objectness_channels, [0.0]),
        )
        xs, ys = (torch.arange(STRIDE / 2, side, STRIDE) for side in patch_wh)
        self.register_buffer(
            "centres", torch.stack(torch.meshgrid(xs, ys, indexing="xy")).flatten(1)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        levels = self.backbone(self.normalize(pixels))
        votes = self.votes(self.neck(levels)).float().reshape(-1, 4, 3, self.centres.shape[1])
        weights = votes[:, :, :1].softmax(-1)
        corners = (weights * (self.centres + STRIDE * votes[:, :, 1:])).sum(-1)
        return torch.cat([self.objectness(levels[-1]).float().flatten(1), corners.flatten(1)], 1)
