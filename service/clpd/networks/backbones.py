"""The backbone architectures, each as a table of stages."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor, nn

from clpd.networks.blocks import (
    Activation,
    Residual,
    build_fused_mbconv,
    build_mbconv,
    build_plain_block,
    build_sandglass,
    build_separable_block,
)


class Stage(NamedTuple):
    block: Callable[[int, int, int, int, int, Activation], nn.Module]
    kernel: int
    stride: int
    repeats: int
    expansion: int
    channels: int


class BackboneConfig(NamedTuple):
    stages: list[Stage]
    activation: Activation = nn.Hardswish
    neck: int = 128
    head: tuple[int, ...] = (128, 64, 32)
    is_quantized: bool = False  # the ONNX export is 8-bit; requires ReLU and a 4x4 stem
    search: Mapping[str, float] = {}  # overrides of a new manifest's search defaults
    grows_from: str | None = None  # a narrower backbone whose weights can initialise it
    is_wide: bool = False  # selects the wide refiner and reader


BACKBONES = {
    # Dense ReLU convolutions with multiples of 16 channels give the best accuracy per CPU time.
    "nano": BackboneConfig(
        [
            Stage(build_plain_block, 4, 4, 1, 1, 32),
            Stage(build_plain_block, 3, 2, 2, 1, 48),
            Stage(build_plain_block, 3, 2, 3, 1, 64),
            Stage(build_plain_block, 3, 2, 3, 1, 96),
        ],
        nn.ReLU,
        neck=48,
        head=(64, 32, 32),
        is_quantized=True,
    ),
    "large": BackboneConfig(
        [
            Stage(build_plain_block, 4, 4, 1, 1, 48),
            Stage(build_plain_block, 3, 2, 3, 1, 80),
            Stage(build_plain_block, 3, 2, 4, 1, 128),
            Stage(build_plain_block, 3, 2, 3, 1, 160),
        ],
        nn.ReLU,
        neck=96,
        head=(64, 32, 32),
        is_quantized=True,
        search={"scale": 0.45, "least_side": 704},
        grows_from="nano",
        is_wide=True,
    ),
    "efficientnetv2-lite": BackboneConfig(
        [
            Stage(build_plain_block, 3, 2, 1, 1, 24),
            Stage(build_fused_mbconv, 3, 1, 1, 1, 32),
            Stage(build_fused_mbconv, 3, 2, 2, 1, 64),
            Stage(build_mbconv, 5, 2, 2, 2, 96),
            Stage(build_mbconv, 5, 2, 2, 2, 160),
            Stage(build_mbconv, 5, 2, 2, 2, 196),
        ]
    ),
    "efficientnetv2-s": BackboneConfig(
        [
            Stage(build_plain_block, 3, 2, 1, 1, 24),
            Stage(build_fused_mbconv, 3, 1, 1, 1, 32),
            Stage(build_fused_mbconv, 3, 2, 2, 2, 64),
            Stage(build_mbconv, 5, 2, 3, 4, 128),
            Stage(build_mbconv, 5, 2, 3, 4, 196),
            Stage(build_mbconv, 5, 2, 2, 4, 196),
        ]
    ),
    "pp-lcnet": BackboneConfig(
        [
            Stage(build_plain_block, 3, 2, 1, 1, 16),
            Stage(build_separable_block, 3, 1, 1, 1, 32),
            Stage(build_separable_block, 3, 2, 2, 1, 64),
            Stage(build_separable_block, 3, 2, 2, 1, 128),
            Stage(build_separable_block, 3, 2, 1, 1, 256),
            Stage(build_separable_block, 5, 1, 5, 1, 256),
            Stage(build_separable_block, 5, 2, 2, 1, 512),
        ]
    ),
    "mobilenext": BackboneConfig(
        [
            Stage(build_plain_block, 3, 2, 1, 1, 32),
            Stage(build_sandglass, 3, 2, 1, 2, 96),
            Stage(build_sandglass, 3, 1, 1, 6, 144),
            Stage(build_sandglass, 3, 2, 3, 6, 192),
            Stage(build_sandglass, 3, 2, 3, 6, 288),
            Stage(build_sandglass, 3, 1, 4, 6, 384),
            Stage(build_sandglass, 3, 2, 4, 6, 576),
        ],
        nn.ReLU,
    ),
}


class Backbone(nn.Module):
    """Returns the last feature map of each stride from `min_stride` up, finest first."""

    def __init__(self, config: BackboneConfig, min_stride: int) -> None:
        super().__init__()
        self.config = config
        self.levels = nn.ModuleList()
        self.channels: list[int] = []
        blocks: list[nn.Module] = []
        inputs, total_stride = 3, 1
        for stage, next_stage in zip(config.stages, [*config.stages[1:], None], strict=True):
            for stride in [stage.stride] + [1] * (stage.repeats - 1):
                block = stage.block(
                    inputs, stage.channels, stage.kernel, stride, stage.expansion, config.activation
                )
                blocks.append(
                    Residual(block) if stride == 1 and inputs == stage.channels else block
                )
                inputs = stage.channels
            total_stride *= stage.stride
            if total_stride >= min_stride and (next_stage is None or next_stage.stride > 1):
                self.levels.append(nn.Sequential(*blocks))
                self.channels.append(inputs)
                blocks = []

    def forward(self, features: Tensor) -> list[Tensor]:
        outputs = []
        for level in self.levels:
            features = level(features)
            outputs.append(features)
        return outputs
