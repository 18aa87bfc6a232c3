"""Scores COCO predictions with pycocotools, under the names that `yolo-infer val --json` uses.

score.py ANNOTATIONS.json PREDICTIONS.json

Masks and keypoints are scored too, if both files have them.
"""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def score(annotations: str, predictions: str, kind: str) -> dict[str, Any]:
    """Scores one `iouType`. A score with nothing to find is None."""
    truth = COCO(annotations)
    judge = COCOeval(truth, truth.loadRes(predictions), kind)
    names = ["map", "map50", "map75", "map_small", "map_medium", "map_large"]
    if kind == "keypoints":
        names.remove("map_small")
        points = len(truth.dataset["annotations"][0]["keypoints"]) // 3
        if points != len(judge.params.kpt_oks_sigmas):
            judge.params.kpt_oks_sigmas = np.full(points, 1 / points)
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    scores = {
        name: None if value < 0 else value
        for name, value in zip(names, judge.stats.tolist(), strict=False)
    }
    # Its axes are IoU, recall, class, size and the most boxes.
    by_class = judge.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    classes = [category["name"] for category in truth.loadCats(judge.params.catIds)]
    return {**scores, "classes": dict(zip(classes, by_class.tolist(), strict=True))}


def main() -> None:
    annotations, predictions = sys.argv[1:]
    both = [
        json.loads(Path(annotations).read_bytes())["annotations"],
        json.loads(Path(predictions).read_bytes()),
    ]
    with contextlib.redirect_stdout(sys.stderr):
        scores = score(annotations, predictions, "bbox")
        for key, field, kind in [
            ("masks", "segmentation", "segm"),
            ("keypoints", "keypoints", "keypoints"),
        ]:
            if all(any(entry.get(field) for entry in entries) for entries in both):
                scores[key] = score(annotations, predictions, kind)
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
