"""The reader: segmentation-free text recognition on a rectified plate."""

import torch
from torch import Tensor, nn

from clpd.networks.backbones import Backbone, BackboneConfig, Stage
from clpd.networks.blocks import Normalize, Output, Residual, build_plain_block
from clpd.text.alphabet import FIRST_CHARACTER_CLASS, Legibility

_STRIDE = 8
_CONFIG = BackboneConfig(
    [
        Stage(build_plain_block, 4, 2, 1, 1, 16),
        Stage(build_plain_block, 3, 2, 2, 1, 48),
        Stage(build_plain_block, 3, 2, 3, 1, 96),
    ],
    nn.ReLU,
    neck=176,
    is_quantized=True,
)
_WIDE_CONFIG = _CONFIG._replace(
    stages=[
        Stage(build_plain_block, 4, 2, 1, 1, 32),
        Stage(build_plain_block, 3, 2, 2, 1, 96),
        Stage(build_plain_block, 3, 2, 5, 1, 144),
    ],
    neck=272,
)
_GRID = 2, 20  # rows and columns, for a patch of 160 x 48
_SUMMARY_WIDTH, _STEP_WIDTH = 16, 96
# A column is as wide as a narrow character, and CTC needs a blank between repeated characters.
_STEPS_PER_COLUMN = 2
_BLANK_PRIOR = 5.0


def _build_layer(
    inputs: int,
    outputs: int,
    kernel: tuple[int, int],
    padding: tuple[int, int] = (0, 0),
    stride: tuple[int, int] = (1, 1),
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _build_row_block(width: int) -> nn.Module:
    return Residual(_build_layer(width, width, (1, 3), (0, 1)))


class Reader(nn.Module):
    """N patches to N x (4 + steps · classes): `Legibility`'s logits, then CTC's.

    The steps run along the upper half and then along the lower, so that one sequence serves plates
    of one row and of two.
    """

    STEPS = _GRID[0] * _GRID[1] * _STEPS_PER_COLUMN

    def __init__(self, character_count: int, is_wide: bool = False) -> None:
        super().__init__()
        config = _WIDE_CONFIG if is_wide else _CONFIG
        width = config.neck
        self.normalize = Normalize()
        self.backbone = Backbone(config, _STRIDE)
        self.halves = nn.Sequential(
            _build_layer(self.backbone.channels[-1], width, (5, 3), (1, 1), (3, 1)),
            _build_row_block(width),
        )
        # Global context identifies the script and the layout, which separates O from 0.
        self.summary = nn.Sequential(
            _build_layer(width, _SUMMARY_WIDTH, (1, 1)), _build_layer(_SUMMARY_WIDTH, width, _GRID)
        )
        self.steps = nn.Sequential(
            _build_row_block(width),
            _build_layer(width, _STEPS_PER_COLUMN * _STEP_WIDTH, (1, 3), (0, 1)),
        )
        priors = [_BLANK_PRIOR] + [0.0] * (FIRST_CHARACTER_CLASS + character_count - 1)
        self.classes = Output(_STEP_WIDTH, priors)
        self.legibility = nn.Sequential(
            _build_layer(width, 96, (1, 1)),
            nn.AdaptiveAvgPool2d(1),
            Output(96, [0.0] * len(Legibility)),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        halves = self.halves(self.backbone(self.normalize(pixels))[-1])
        halves = halves + self.summary(halves)
        steps = self.steps(halves).permute(0, 2, 3, 1).reshape(-1, 1, self.STEPS, _STEP_WIDTH)
        logits = self.classes(steps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return torch.cat([self.legibility(halves).flatten(1), logits.flatten(1)], 1)
