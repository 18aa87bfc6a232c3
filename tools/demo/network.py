"""A narrow network of the YOLOv5 design: C3 backbone, SPPF, PAN neck, three anchor heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from scenes import NAMES

INPUT_SIDE = 320
STRIDES = (8, 16, 32)
# Width and height in input pixels, three for each stride.
ANCHORS = (
    ((14, 14), (22, 22), (32, 32)),
    ((40, 40), (54, 54), (72, 72)),
    ((90, 90), (120, 120), (160, 160)),
)
FIELDS = 5 + len(NAMES)


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    """Convolution, batch normalisation and SiLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs, momentum=0.03),
        nn.SiLU(),
    )


class C3(nn.Module):
    """A cross-stage partial block: half of the channels go through a bottleneck."""

    def __init__(self, inputs: int, outputs: int, residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.enter = conv(inputs, half)
        self.bottleneck = nn.Sequential(conv(half, half), conv(half, half, 3))
        self.bypass = conv(inputs, half)
        self.merge = conv(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        entered = self.enter(x)
        deep = self.bottleneck(entered)
        if self.residual:
            deep = deep + entered
        return self.merge(torch.cat([deep, self.bypass(x)], 1))


class Sppf(nn.Module):
    """Spatial pyramid pooling by three 5 x 5 max pools in series."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = conv(channels, channels // 2)
        self.merge = conv(channels * 2, channels)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.enter(x)]
        for _ in range(3):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        return self.merge(torch.cat(pyramid, 1))


def stage(inputs: int, outputs: int) -> nn.Sequential:
    """One halving of the backbone's resolution."""
    return nn.Sequential(conv(inputs, outputs, 3, 2), C3(outputs, outputs, residual=True))


def upsample(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="nearest")


class Network(nn.Module):
    """Maps images to a batch x (anchors * FIELDS) x rows x columns map of logits per stride."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone8 = nn.Sequential(conv(3, 8, 6, 2), stage(8, 16), stage(16, 32))
        self.backbone16 = stage(32, 48)
        self.backbone32 = nn.Sequential(stage(48, 64), Sppf(64), conv(64, 48))
        self.top_down16 = nn.Sequential(C3(96, 48, residual=False), conv(48, 32))
        self.top_down8 = C3(64, 32, residual=False)
        self.shrink8 = conv(32, 32, 3, 2)
        self.bottom_up16 = C3(64, 48, residual=False)
        self.shrink16 = conv(48, 48, 3, 2)
        self.bottom_up32 = C3(96, 64, residual=False)
        self.heads = nn.ModuleList(nn.Conv2d(width, 3 * FIELDS, 1) for width in (32, 48, 64))
        for head in self.heads:
            head.bias.data[4::FIELDS] = -4.0  # nearly every cell is background

    def forward(self, images: Tensor) -> list[Tensor]:
        base8 = self.backbone8(images)
        base16 = self.backbone16(base8)
        base32 = self.backbone32(base16)
        middle16 = self.top_down16(torch.cat([upsample(base32), base16], 1))
        out8 = self.top_down8(torch.cat([upsample(middle16), base8], 1))
        out16 = self.bottom_up16(torch.cat([self.shrink8(out8), middle16], 1))
        out32 = self.bottom_up32(torch.cat([self.shrink16(out16), base32], 1))
        return [head(x) for head, x in zip(self.heads, (out8, out16, out32), strict=True)]


def by_anchor(logits: Tensor, cells: int) -> Tensor:
    """Rearranges a square map to batch x anchors x rows x columns x FIELDS."""
    return logits.reshape(-1, 3, FIELDS, cells, cells).permute(0, 1, 3, 4, 2)
