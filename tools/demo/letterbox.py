"""YOLOv5's letterbox: a bilinear resize without antialiasing, centred on grey."""

import numpy as np
import torch
from torch.nn import functional

from scenes import Scene

GREY = 114


def letterbox(scene: Scene, side: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The scene as a 3 x side x side byte tensor, and its labels in that tensor's pixels."""
    gain = side / max(scene.image.size)
    width, height = (round(length * gain) for length in scene.image.size)
    left, top = (side - width) // 2, (side - height) // 2
    source = torch.from_numpy(np.array(scene.image)).permute(2, 0, 1)[None]
    resized = functional.interpolate(source, (height, width), mode="bilinear")
    pixels = torch.full((3, side, side), GREY, dtype=torch.uint8)
    pixels[:, top : top + height, left : left + width] = resized[0]
    scale = torch.tensor([width / scene.image.width, height / scene.image.height] * 2)
    labels = torch.tensor(scene.labels)
    labels[:, 1:] = labels[:, 1:] * scale + torch.tensor([left, top] * 2)
    return pixels, labels
