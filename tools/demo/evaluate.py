"""Measures an ONNX model's precision and recall on scenes that training never saw."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from loss import corners, iou
from train import PHASES, sample

SEED = 1000
SCENES = 1000
CONFIDENCE = 0.25
NMS_IOU = 0.45
MATCH_IOUS = (0.5, 0.8)


def suppress(rows: Tensor) -> Tensor:
    """Greedy per-class NMS: `class, x1, y1, x2, y2` rows, most confident first."""
    confidence, kind = (rows[:, 4:5] * rows[:, 5:]).max(1)
    found = torch.cat([kind[:, None], corners(rows[:, :2], rows[:, 2:4])], 1)
    order = confidence.argsort(descending=True)
    kept: list[int] = []
    for index in order[confidence[order] > CONFIDENCE].tolist():
        if not _overlapping(found[index], found[kept], NMS_IOU).any():
            kept.append(index)
    return found[kept]


def count_matches(detections: Tensor, labels: Tensor, threshold: float) -> int:
    """How many detections claim a label of their class; each label is claimed once."""
    free = torch.ones(len(labels), dtype=torch.bool)
    for detection in detections:
        free[torch.nonzero(free & _overlapping(detection, labels, threshold))[:1]] = False
    return int((~free).sum())


def _overlapping(row: Tensor, others: Tensor, threshold: float) -> Tensor:
    return (others[:, 0] == row[0]) & (iou(row[1:], others[:, 1:]) > threshold)


def evaluate(model: Path) -> None:
    """Prints precision and recall at each of MATCH_IOUS."""
    session = onnxruntime.InferenceSession(model)
    rng = np.random.default_rng(SEED)
    results = []
    for _ in range(SCENES):
        pixels, labels = sample(rng, PHASES[-1])
        (output,) = session.run(None, {"images": (pixels[None] / 255).numpy()})
        results.append((suppress(torch.from_numpy(output[0])), labels))
    found = sum(len(detections) for detections, _ in results)
    shapes = sum(len(labels) for _, labels in results)
    print(f"{SCENES} scenes, {shapes} shapes, {found} detections")
    for threshold in MATCH_IOUS:
        hits = sum(count_matches(detections, labels, threshold) for detections, labels in results)
        print(f"IoU {threshold}: precision {hits / max(found, 1):.4f}, recall {hits / shapes:.4f}")


if __name__ == "__main__":
    evaluate(Path(sys.argv[1]))
