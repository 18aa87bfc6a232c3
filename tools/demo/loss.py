"""The detection loss: box overlap, objectness and class, over anchors matched by size."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

from network import ANCHORS, STRIDES, by_anchor
from scenes import NAMES

MAX_ANCHOR_RATIO = 2.0
BOX_WEIGHT = 3.0


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of `x1, y1, x2, y2` boxes; leading dimensions broadcast."""
    overlap = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = overlap.clamp(min=0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return shared / (areas - shared)


def corners(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def assign(boxes: Tensor, anchors: Tensor, stride: int, cells: int) -> tuple[Tensor, ...]:
    """The box index, anchor index and `column, row` of every prediction that owes a box.

    A box goes to each anchor of about its size, in the four cells nearest to its centre:
    those are the cells whose decoded centre can reach it.
    """
    ratio = (boxes[:, None, 2:] - boxes[:, None, :2]) / anchors
    box, anchor = torch.nonzero(ratio.log().abs().amax(-1).exp() < MAX_ANCHOR_RATIO).T
    centre = (boxes[box, :2] + boxes[box, 2:]) / 2 / stride
    block = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    cell = ((centre - 0.5).floor().long() + block[:, None]).reshape(-1, 2)
    inside = ((cell >= 0) & (cell < cells)).all(1)
    return box.repeat(4)[inside], anchor.repeat(4)[inside], cell[inside]


def detection_loss(maps: list[Tensor], targets: Tensor) -> Tensor:
    """The loss per matched prediction. Target rows are `image, class, x1, y1, x2, y2`."""
    total = torch.zeros(())
    matches = 0
    for logits, stride, sizes in zip(maps, STRIDES, ANCHORS, strict=True):
        cells = logits.shape[-1]
        logits = by_anchor(logits, cells)
        anchors = torch.tensor(sizes)
        box, anchor, cell = assign(targets[:, 2:], anchors, stride, cells)
        image, kind = targets[box, :2].long().T
        where = image, anchor, cell[:, 1], cell[:, 0]
        matched = logits[where]

        doubled = matched[:, :4].sigmoid() * 2
        centre = (doubled[:, :2] - 0.5 + cell) * stride
        overlap = iou(corners(centre, doubled[:, 2:] ** 2 * anchors[anchor]), targets[box, 2:])
        # Objectness learns the overlap, so that NMS keeps the best-placed box.
        objectness = torch.zeros(logits.shape[:-1])
        objectness[where] = overlap.detach()
        classes = one_hot(kind, len(NAMES)).float()

        total = total + BOX_WEIGHT * (1 - overlap).sum()
        total = total + cross_entropy(logits[..., 4], objectness, reduction="sum")
        total = total + cross_entropy(matched[:, 5:], classes, reduction="sum") / 2
        matches += len(box)
    return total / max(matches, 1)
