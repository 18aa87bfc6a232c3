"""Gives the reference for `--imgsz`: a dynamic export on ONNX Runtime, scored by pycocotools.

Needs onnxruntime, opencv-python-headless and pycocotools, and for --architecture also ultralytics.
Writes model-labelled files as `detect --save-txt --save-conf` does, and prints the mAP as JSON.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def export_dynamic(fixed: Path, architecture: str) -> bytes:
    """Loads a fixed export's weights into Ultralytics' own network, and exports that again."""
    import onnx
    import torch
    from ultralytics import YOLO

    source, model = onnx.load(fixed), YOLO(architecture)
    options = {}
    if any(node.op_type == "TopK" for node in source.graph.node):
        model.model.end2end, options["nms"] = True, False
    stored = {it.name: onnx.numpy_helper.to_array(it) for it in source.graph.initializer}
    weights = {}
    for node in source.graph.node:
        if node.op_type == "Conv":
            layer = node.input[1].rsplit(".weight", 1)[0]
            for name, part in zip(node.input[1:], ["weight", "bias"], strict=False):
                weights[f"{layer}.{part}"] = torch.tensor(stored[name])
    model.model.eval().fuse().load_state_dict(weights)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        path = model.export(format="onnx", dynamic=True, simplify=False, opset=17, **options)
        return Path(path).read_bytes()


def run(session: Any, picture: Any, size: Any) -> Any:
    """The model's output for a letterboxed picture. A size is a width and a height."""
    own = np.array(picture.shape[1::-1])
    width, height = (round(side) for side in (own * (size / own).min()).tolist())
    left, top = (size - (width, height)) // 2
    boxed = np.full((*size[::-1], 3), 114, np.uint8)
    boxed[top : top + height, left : left + width] = cv2.resize(picture, (width, height))
    return session.run(None, {"images": cv2.dnn.blobFromImage(boxed, 1 / 255, swapRB=True)})[0][0]


def select(output: Any, is_scored: bool) -> Iterator[tuple[int, float, Any]]:
    """Each box's class, confidence and corners, with the thresholds of `val` or of `detect`."""
    least, overlap = (0.001, 0.6) if is_scored else (0.25, 0.45)
    if output.shape[1] == 6:
        yield from ((int(row[5]), float(row[4]), row[:4]) for row in output if row[4] > least)
        return
    has_objectness = output.shape[1] == 85
    rows = output if has_objectness else output.T
    scores = rows[:, 5:] * rows[:, 4:5] if has_objectness else rows[:, 4:]
    is_wanted = True if is_scored else scores == scores.max(1, keepdims=True)
    places, classes = np.nonzero((scores > least) & is_wanted)
    boxes = np.hstack([rows[places, :2] - rows[places, 2:4] / 2, rows[places, 2:4]])
    scores = scores[places, classes]
    for at in cv2.dnn.NMSBoxesBatched(boxes, scores, classes, least, overlap)[:300]:
        corners = np.hstack([boxes[at, :2], boxes[at, :2] + boxes[at, 2:]])
        yield int(classes[at]), float(scores[at]), corners


def score(model: bytes, size: Any, coco: Path, labels: Path) -> float:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    truth = COCO(coco / "instances.json")
    categories, found = sorted(truth.getCatIds()), []
    labels.mkdir(parents=True, exist_ok=True)
    for image in truth.dataset["images"]:
        picture = cv2.imread(str(coco / "images" / image["file_name"]))
        output, own = run(session, picture, size), np.array(picture.shape[1::-1])
        gain, lines = (size / own).min(), []
        for is_scored in (True, False):
            for kind, confidence, corners in select(output, is_scored):
                corners = ((corners.reshape(2, 2) - (size - own * gain) / 2) / gain).clip(0, own)
                first, last = corners if is_scored else corners.round() / own
                if is_scored:
                    ids = {"image_id": image["id"], "category_id": categories[kind]}
                    found.append({**ids, "bbox": [*first, *last - first], "score": confidence})
                else:
                    numbers = (kind, *(first + last) / 2, *last - first, confidence)
                    lines.append(" ".join(f"{number:g}" for number in numbers) + "\n")
        if lines:
            (labels / image["file_name"]).with_suffix(".txt").write_text("".join(lines))
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    return float(judge.stats[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an fp32 export with COCO's classes")
    parser.add_argument("height", type=int)
    parser.add_argument("width", type=int)
    parser.add_argument("coco", type=Path, help="a folder with images/ and instances.json")
    parser.add_argument("labels", type=Path, help="the folder to write")
    parser.add_argument("--architecture", help="such as yolo11n.yaml, if the export is fixed")
    args = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):
        is_fixed = args.architecture is not None
        model = (
            export_dynamic(args.model, args.architecture) if is_fixed else args.model.read_bytes()
        )
        mean = score(model, np.array([args.width, args.height]), args.coco, args.labels)
    print(json.dumps({"map": round(mean, 4)}))


if __name__ == "__main__":
    main()
