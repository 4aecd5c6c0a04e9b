"""The finder: the CLPD network that proposes candidates."""

from itertools import pairwise

from torch import Tensor, nn

from clpd.models.conventions import STRIDE
from clpd.networks.backbones import BACKBONES, Backbone
from clpd.networks.blocks import Ghost, Normalize, Output, TopDownNeck

# Initial output bias: a low-confidence plate of about 28 x 10 pixels in every cell.
_PRIOR = [-4.5] * 4 + [-0.93, -0.5, 0.93, -0.5, 0.93, 0.5, -0.93, 0.5]


class Finder(nn.Module):
    """N x H x W x 3 pixels to N x H/8 x W/8 x 12: four confidence logits and four raw corners."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        config = BACKBONES[backbone]
        self.normalize = Normalize()
        self.backbone = Backbone(config, STRIDE)
        self.neck = TopDownNeck(self.backbone.channels, config.neck)
        self.head = nn.Sequential(
            *(Ghost(*pair) for pair in pairwise((config.neck, *config.head))),
            Output(config.head[-1], _PRIOR),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        cells: Tensor = self.head(self.neck(self.backbone(self.normalize(pixels))))
        return cells.permute(0, 2, 3, 1)
