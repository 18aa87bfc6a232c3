"""Scores COCO predictions with pycocotools, under the names that `yolo-infer val --json` uses.

score.py ANNOTATIONS.json PREDICTIONS.json
"""

import contextlib
import json
import sys

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def main() -> None:
    annotations, predictions = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):
        truth = COCO(annotations)
        judge = COCOeval(truth, truth.loadRes(predictions), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    names = ["map", "map50", "map75", "map_small", "map_medium", "map_large"]
    scores = dict(zip(names, judge.stats.tolist(), strict=False))
    # Its axes are IoU, recall, class, size and the most boxes.
    by_class = judge.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    classes = [category["name"] for category in truth.loadCats(judge.params.catIds)]
    print(json.dumps({**scores, "classes": dict(zip(classes, by_class.tolist(), strict=True))}))


if __name__ == "__main__":
    main()
