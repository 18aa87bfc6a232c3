"""Writes the weights and PyTorch's results against which `Network`'s layers are tested.

Usage: fixtures.py tests/data/network/layers.wts. Needs torch.
"""

import argparse
import struct
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def eighths(shape: torch.Size | tuple[int, ...], limit: int) -> Tensor:
    """Random multiples of 1/8 up to `limit`, which a GPU's TF32 holds exactly."""
    return torch.randint(-8 * limit, 8 * limit + 1, shape) / 8


def weighted() -> nn.ModuleDict:
    """The layers that have weights."""
    layers = nn.ModuleDict(
        {
            "conv": nn.Conv2d(4, 3, 3, stride=2, padding=1),
            "grouped": nn.Conv2d(4, 2, (2, 3), (1, 2), (2, 1), (2, 1), groups=2, bias=False),
            "conv1d": nn.Conv1d(4, 2, 3, stride=3),
            "deconv": nn.ConvTranspose2d(4, 1, 3, stride=2, padding=1, output_padding=(1, 0)),
            "grouped_deconv": nn.ConvTranspose2d(4, 2, 2, stride=(2, 1), groups=2, bias=False),
            "batch_norm": nn.BatchNorm2d(4, eps=0.1),
            "layer_norm": nn.LayerNorm(5, eps=0.1),
            "prelu": nn.PReLU(4),
            "linear": nn.Linear(80, 3),
            "rows": nn.Linear(5, 2),
        }
    )
    for name, values in layers.state_dict().items():
        random = eighths(values.shape, 1)
        values.copy_(random.abs() if name.endswith("running_var") else random)
    return layers.eval()


def results(layers: nn.ModuleDict, x: Tensor, offsets: Tensor) -> dict[str, Tensor]:
    """What each output of the network in tests/suite/network.rs should be."""
    inputs = {"conv1d": x.flatten(2), "linear": x.flatten(1)}
    row = x[:, 1:2, :, :]
    return {name: layer(inputs.get(name, x)) for name, layer in layers.items()} | {
        "relu": F.relu(row),
        "leaky_relu": F.leaky_relu(row, 0.1),
        "clip": row.clamp(-1, 2),
        "elu": F.elu(row, 0.5),
        "sigmoid": row.sigmoid(),
        "tanh": row.tanh(),
        "softplus": F.softplus(row),
        "silu": F.silu(row),
        "mish": F.mish(row),
        "gelu": F.gelu(row),
        "hard_sigmoid": F.hardsigmoid(row),
        "hard_swish": F.hardswish(row),
        "max_pool": F.max_pool2d(x, 3, 2, 1),
        "max_pool_up": F.max_pool2d(x, (3, 2), 2, (0, 1), ceil_mode=True),
        "avg_pool": F.avg_pool2d(x, 3, 2, 1),
        "avg_pool_inside": F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        "avg_pool_up": F.avg_pool2d(x, 2, ceil_mode=True),
        "global_avg_pool": F.adaptive_avg_pool2d(x, 1),
        "add": row + offsets,
        "sub": row - offsets,
        "mul": row * offsets,
        "div": row / offsets,
        "min": torch.minimum(row, offsets),
        "max": torch.maximum(row, offsets),
        "pow": offsets**row,
        "sums": x.sum((1, -1)),
        "means": x.mean((1, -1), keepdim=True),
        "least": x.amin((1, -1)),
        "greatest": x.amax((1, -1)),
        "softmax": x.softmax(1),
        "matmul": row @ x.permute(0, 1, 3, 2),
        "concat": torch.cat([row, row[..., 1::2]], -1),
        "pad": F.pad(row, (0, 2, 1, 0)),
        "nearest": F.interpolate(row, (7, 3)),
        "linear_resize": F.interpolate(row, (7, 3), mode="bilinear"),
        "corners": F.interpolate(row, (7, 3), mode="bilinear", align_corners=True),
        "upsample": F.interpolate(row, scale_factor=(2, 1)),
        "linear_upsample": F.interpolate(row, scale_factor=2, mode="bilinear"),
        "cast": row.floor().int().float(),
        "capped": row.clamp(max=1),
        "top": x.flatten(1).topk(3).values,
    }


def lenet() -> Tensor:
    """The `network` example's result, with the weights that its test makes by the same formula."""
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    for values in model.parameters():
        index = torch.arange(values.numel())
        values.copy_(((index * index % 101 - 50) / 256).view_as(values))
    return model(torch.ones(1, 1, 32, 32)).softmax(1)


def main() -> None:
    """Writes the file as tensorrtx's scripts do."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    file = parser.parse_args().file
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    layers = weighted()
    x = eighths((2, 4, 4, 5), 4)
    offsets = eighths((4, 1), 1).abs() + 0.5
    tensors = layers.state_dict() | {"x": x, "offsets": offsets, "lenet": lenet()}
    for name, y in results(layers, x, offsets).items():
        tensors |= {f"expected.{name}": y, f"shape.{name}": torch.tensor(y.shape)}
    lines = [str(len(tensors))]
    for name, values in tensors.items():
        words = [struct.pack(">f", value).hex() for value in values.flatten().tolist()]
        lines.append(" ".join([name, str(len(words)), *words]))
    file.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
