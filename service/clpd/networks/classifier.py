"""A binary classifier of a plate patch, used as the occlusion network."""

import math

from torch import Tensor, nn

from clpd.networks.backbones import Backbone, BackboneConfig
from clpd.networks.blocks import Normalize, Output, build_conv


class PatchClassifier(nn.Module):
    """Maps N x H x W x 3 uint8 patches to N x 1 logits.

    The head flattens the last feature map instead of pooling it, because the position of a feature
    matters: an object beside a plate is harmless, and one in front of it is not.
    """

    def __init__(self, config: BackboneConfig, patch_wh: tuple[int, int]) -> None:
        super().__init__()
        stride = math.prod(stage.stride for stage in config.stages)
        cell_channels, hidden_channels = config.head
        grid_hw = patch_wh[1] // stride, patch_wh[0] // stride
        self.normalize = Normalize()
        # Stride 8 gives the backbone the refiner's weight keys, so that it can start from them.
        self.backbone = Backbone(config, 8)
        self.head = nn.Sequential(
            build_conv(self.backbone.channels[-1], cell_channels, 1),
            nn.Conv2d(cell_channels, hidden_channels, grid_hw, bias=False),
            nn.BatchNorm2d(hidden_channels),
            nn.ReLU(inplace=True),
            Output(hidden_channels, [0.0]),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.backbone(self.normalize(pixels))[-1])
        return logits.flatten(1)
