"""Times a frame of each task against its bare engine, and against Ultralytics' own steps around it.

Needs a GPU, what gpu_baseline.py needs, ultralytics and onnxruntime. Prints rows for
tools/speed/report.py, as JSON.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
import torch
from gpu_baseline import Engine
from speed_files import run
from speed_frames import times

# Each task's model and frame in the test data, and its target against the bare engine.
CASES = {
    "Masks": ("yolov8n-seg-dequantised", "images/bus.jpg", 1.5),
    "YOLOv5's masks": ("yolov5n-seg", "images/bus.jpg", 1.5),
    "Poses": ("yolo11n-pose-dequantised", "images/bus.jpg", 1.35),
    "Rotated boxes": ("yolo26n-obb-dequantised", "aerial/boats.jpg", 1.35),
    "Rotated boxes with NMS": ("yolov8n-obb-random", "images/bus.jpg", 1.35),
    "Classes": ("yolo26n-cls-dequantised", "images/bus.jpg", 1.35),
}


def predictor_of(model: Path, picture: Any) -> Any:
    """Ultralytics' predictor, as one prediction on the CPU has set it up."""
    # The variables are put back afterwards, since choosing the CPU may hide the GPU.
    with patch.dict(os.environ, YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0"):
        from ultralytics import YOLO

        yolo = YOLO(model)
        yolo.predict(picture, device="cpu", iou=0.45)
    return yolo.predictor


def ultralytics_ms(model: Path, plan: Path, image: Path) -> float:
    """The median time of its predictor's steps around the plan. Its results stay on the GPU."""
    picture, engine = cv2.imread(str(image)), Engine(plan)
    predictor = predictor_of(model, picture)
    predictor.device = engine.input.device
    outputs = engine.outputs if len(engine.outputs) > 1 else engine.output
    took = []
    for _ in range(350):
        started = time.perf_counter()
        planes = predictor.preprocess([picture])
        engine.input.copy_(planes)
        engine.enqueue()
        predictor.postprocess(outputs, planes, [picture])
        torch.cuda.synchronize()
        took.append((time.perf_counter() - started) * 1e3)
    return statistics.median(took[50:])


def rows(program: Path, data: Path, task: str, work: Path) -> list[dict[str, Any]]:
    name, image, target = CASES[task]
    model, plan = data / "models" / f"{name}.onnx", work / "task.plan"
    flags = ["--image", data / image, "--batch", 1, "--count", 1000, "--seconds", 1, "--json"]
    latency = json.loads(run(program, "bench", "--weights", model, *flags).stdout)["latency"]
    ours, bare = latency["pinned_ms"]["p50"], latency["bare_ms"]["p50"]
    found = [
        times(f"{task}: a pinned frame, against the bare engine", ours, bare, "at most", target)
    ]
    # Ultralytics' package does not read YOLOv5's outputs.
    if not name.startswith("yolov5"):
        run(program, "build", "--weights", model, "--output", plan)
        theirs, pageable = ultralytics_ms(model, plan, data / image), latency["pageable_ms"]["p50"]
        work_done = "Ultralytics' steps, against that frame from ordinary memory"
        found.append(times(work_done, theirs, pageable, "at least", 5))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    parser.add_argument("data", type=Path, help="the folder of test data")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as work,
        contextlib.redirect_stdout(sys.stderr),
        torch.inference_mode(),
        torch.cuda.stream(torch.cuda.Stream()),
    ):
        found = [row for task in CASES for row in rows(args.program, args.data, task, Path(work))]
    print(json.dumps({"rows": found}))


if __name__ == "__main__":
    main()
