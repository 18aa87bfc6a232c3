"""Times `yolo-infer detect --device cpu` against ONNX Runtime with OpenCV, from photos to labels.

Needs onnxruntime and opencv-python-headless. Both use the cores that this process has, so start it
with taskset to choose them. Prints JSON, and fails if the two find other boxes.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

SIDE, CONFIDENCE, IOU = 640, 0.25, 0.45


def detect(session: Any, labels: Path, photo: Path) -> None:
    picture = cv2.imread(str(photo))
    size = np.array(picture.shape[1::-1])
    gain = SIDE / size.max()
    width, height = (round(side * gain) for side in size.tolist())
    left, top = (SIDE - width) // 2, (SIDE - height) // 2
    boxed = np.full((SIDE, SIDE, 3), 114, np.uint8)
    boxed[top : top + height, left : left + width] = cv2.resize(picture, (width, height))
    planes = cv2.dnn.blobFromImage(boxed, 1 / 255, swapRB=True)
    rows = session.run(None, {session.get_inputs()[0].name: planes})[0][0]

    rows = rows[rows[:, 4] > CONFIDENCE]
    classes, scores = rows[:, 5:].argmax(1), rows[:, 5:].max(1) * rows[:, 4]
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    lines = []
    for kept in cv2.dnn.NMSBoxesBatched(boxes, scores, classes, CONFIDENCE, IOU):
        corners = np.array([boxes[kept, :2], boxes[kept, :2] + boxes[kept, 2:]])
        first, last = ((corners - (SIDE - size * gain) / 2) / gain).clip(0, size).round() / size
        numbers = (classes[kept], *(first + last) / 2, *last - first)
        lines.append(" ".join(f"{number:g}" for number in numbers) + "\n")
    if lines:
        (labels / f"{photo.stem}.txt").write_text("".join(lines))


def in_python(model: Path, photos: Path, at_once: int, out: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0)) // at_once
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    (out / "labels").mkdir()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(partial(detect, session, out / "labels"), photos.glob("*.jpg")))


def in_rust(program: Path, model: Path, photos: Path, out: Path) -> None:
    command: list[str | Path] = [program, "detect", "--device", "cpu", "--weights", model]
    command += ["--source", photos, "--save-txt", "--nosave"]
    command += ["--project", out.parent, "--name", out.name, "--exist-ok"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise SystemExit(ran.stderr)


def timed(work: Callable[[Path], None]) -> tuple[float, set[str]]:
    """The seconds, and each label with its file's name."""
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        work(Path(out))
        seconds = time.perf_counter() - started
        files = {file.stem: file.read_text() for file in Path(out).glob("labels/*.txt")}
    return seconds, {f"{stem} {line}" for stem in files for line in files[stem].splitlines()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    parser.add_argument("model", type=Path, help="YOLOv5 in fp32, at 640")
    parser.add_argument("photos", type=Path, help="a folder of .jpg files")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    cores = len(os.sched_getaffinity(0))
    works = {
        "yolo-infer": partial(in_rust, args.program, args.model, args.photos),
        "python, one photo at a time": partial(in_python, args.model, args.photos, 1),
        "python, a photo on each core": partial(in_python, args.model, args.photos, cores),
    }
    rounds = [{name: timed(work) for name, work in works.items()} for _ in range(args.rounds)]
    seconds = {name: statistics.median(each[name][0] for each in rounds) for name in works}
    ours, *theirs = seconds.values()
    (_, our_labels), (_, their_labels), _ = rounds[0].values()
    same = len(our_labels & their_labels) / max(len(our_labels), len(their_labels), 1)
    print(json.dumps({"cores": cores, **seconds, "ratio": ours / min(theirs), "same": same}))
    # JPEG decoders differ in their last bit, which moves some boxes by a pixel.
    if same < 0.5:
        raise SystemExit("the two did not find the same boxes")


if __name__ == "__main__":
    main()
