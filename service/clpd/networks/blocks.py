"""The building blocks of all networks."""

import torch
from torch import Tensor, nn

from clpd.imaging.pyramid import BLANK

INPUT_SCALE = 1 / 64
Activation = type[nn.ReLU] | type[nn.Hardswish]


def build_conv(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    stride: int = 1,
    activation: Activation | None = nn.ReLU,
    groups: int = 1,
) -> nn.Sequential:
    padding = (kernel - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        *([activation(inplace=True)] if activation else []),
    )


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = super().forward(features)  # type: ignore[no-untyped-call]
        return features + residual


def build_plain_block(
    inputs: int, outputs: int, kernel: int, stride: int, _: int, activation: Activation
) -> nn.Module:
    return build_conv(inputs, outputs, kernel, stride, activation)


def build_fused_mbconv(
    inputs: int, outputs: int, kernel: int, stride: int, expansion: int, activation: Activation
) -> nn.Module:
    if expansion == 1:
        return build_conv(inputs, outputs, kernel, stride, activation)
    hidden = inputs * expansion
    return nn.Sequential(
        build_conv(inputs, hidden, kernel, stride, activation),
        build_conv(hidden, outputs, 1, 1, None),
    )


def build_mbconv(
    inputs: int, outputs: int, kernel: int, stride: int, expansion: int, activation: Activation
) -> nn.Module:
    hidden = inputs * expansion
    return nn.Sequential(
        build_conv(inputs, hidden, 1, 1, activation),
        build_conv(hidden, hidden, kernel, stride, activation, groups=hidden),
        build_conv(hidden, outputs, 1, 1, None),
    )


def build_separable_block(
    inputs: int, outputs: int, kernel: int, stride: int, _: int, activation: Activation
) -> nn.Module:
    return nn.Sequential(
        build_conv(inputs, inputs, kernel, stride, activation, groups=inputs),
        build_conv(inputs, outputs, 1, 1, activation),
    )


def build_sandglass(
    inputs: int, outputs: int, kernel: int, stride: int, reduction: int, activation: Activation
) -> nn.Module:
    hidden = max(inputs // reduction, 16)
    return nn.Sequential(
        build_conv(inputs, inputs, kernel, 1, activation, groups=inputs),
        build_conv(inputs, hidden, 1, 1, None),
        build_conv(hidden, outputs, 1, 1, activation),
        build_conv(outputs, outputs, kernel, stride, None, groups=outputs),
    )


class Ghost(nn.Module):
    """Half the channels from a convolution, and half from a cheap depthwise one over those."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.primary = build_conv(inputs, outputs // 2, 1)
        self.cheap = build_conv(outputs // 2, outputs // 2, groups=outputs // 2)

    def forward(self, features: Tensor) -> Tensor:
        primary = self.primary(features)
        return torch.cat([primary, self.cheap(primary)], 1)


class DepthwiseUpsample(nn.ConvTranspose2d):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 2, 2, groups=channels, bias=False)
        nn.init.ones_(self.weight)  # nearest-neighbour at first, so no checkerboard artefacts

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        if not self.training:
            return super().forward(features)
        # Equivalent, and faster than torch's CPU kernel, which loops over the channels.
        count, channels, height, width = features.shape
        kernel = self.weight.permute(2, 1, 3, 0).to(features.dtype).contiguous()
        upsampled = features.permute(0, 2, 3, 1)[:, :, None, :, None] * kernel
        return upsampled.reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


class TopDownNeck(nn.Module):
    """Adds each coarser level into the next finer one, and returns the finest."""

    def __init__(self, inputs: list[int], channels: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(build_conv(count, channels, 1, 1, None) for count in inputs)
        self.upsamplers = nn.ModuleList(
            nn.Sequential(DepthwiseUpsample(channels), build_conv(channels, channels, 1, 1, None))
            for _ in inputs[1:]
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        merged: Tensor = self.laterals[-1](levels[-1])
        for index in reversed(range(len(levels) - 1)):
            merged = self.laterals[index](levels[index]) + self.upsamplers[index](merged)
        return merged


class Normalize(nn.Module):
    """Maps N x H x W x 3 uint8 to N x 3 x H x W, in the network's floating-point type."""

    blank: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("blank", torch.tensor([float(BLANK)]))

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.type_as(self.blank).sub_(self.blank).mul_(INPUT_SCALE).permute(0, 3, 1, 2)


class Output(nn.Conv2d):
    """The final 1x1 convolution. Autocast is off, since bfloat16 is too coarse for corners."""

    def __init__(self, inputs: int, bias: list[float]) -> None:
        super().__init__(inputs, len(bias), 1)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.tensor(bias))

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return super().forward(features)
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())
