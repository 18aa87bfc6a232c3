"""Times the Python package against the Rust call, `detect.py`'s steps and the bare engine.

The two sides of each ratio run the same engine. Needs a GPU, trt_rs and what gpu_baseline.py needs.
Prints rows for tools/speed/report.py, as JSON.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trt_rs
from speed_files import baseline, run
from speed_frames import times

COUNT = 2000


def median_ms(work: Callable[[], object], count: int = COUNT) -> float:
    spans = []
    for _ in range(100 + count):
        started = time.perf_counter()
        work()
        spans.append((time.perf_counter() - started) * 1e3)
    return statistics.median(spans[100:])


def time_detector(weights: Path, image: Path) -> float:
    """From a BGR frame in ordinary memory to NumPy's arrays of boxes, scores and classes."""
    detector = trt_rs.Detector(weights, device=0)
    frame = detector(image).image()

    def detect() -> object:
        found = detector(frame)
        return found.boxes, found.scores, found.classes

    return median_ms(detect)


def time_session(plan: Path) -> dict[str, float]:
    """A run on torch tensors and the bare graph's replay, each with a wait.

    They take turns in this process, since an engine's own time differs by 5% between processes.
    """
    import torch
    from gpu_baseline import Engine

    engine, model = Engine(plan), trt_rs.Session(plan)
    graph, stream = engine.graph(), torch.cuda.current_stream()
    inputs = {model.inputs[0].name: engine.input}
    ways = {
        "run": lambda: (model.run(inputs), stream.synchronize()),
        "replay": lambda: (graph.replay(), stream.synchronize()),
    }
    turns = [{name: median_ms(way, COUNT // 5) for name, way in ways.items()} for _ in range(5)]
    return {name: statistics.median(turn[name] for turn in turns) for name in ways}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    parser.add_argument("model", type=Path, help="YOLOv5 as ONNX, in fp16, at 640")
    parser.add_argument("image", type=Path, help="the frame")
    parser.add_argument("--frames", type=Path, help="what speed_frames.py printed, to save time")
    args = parser.parse_args()
    if args.frames and args.frames.exists():
        rust = json.loads(args.frames.read_text())["bench"]["latency"]
    else:
        brief = ["--source", args.image, "--batch-size", 1, "--count", COUNT, "--seconds", 1]
        bench = run(args.program, "bench", "--weights", args.model, *brief, "--json")
        rust = json.loads(bench.stdout)["latency"]
    on_model = time_detector(args.model, args.image)
    with tempfile.TemporaryDirectory() as work:
        with ThreadPoolExecutor() as threads:
            threads.submit(__import__, "torch")
            plan = trt_rs.build_detector(args.model, Path(work) / "single.plan")
        on_plan, session = time_detector(plan, args.image), time_session(plan)
        steps = baseline("steps", plan, args.image, "--count", 200)
    rows = [
        times(
            "Python's `Detector` on a NumPy frame, against the Rust call",
            *(on_model, rust["pageable_ms"]["p50"], "at most", 1.1),
        ),
        times(
            "`detect.py`'s steps, against `Detector` on the same plan",
            steps["p50"],
            on_plan,
            "at least",
            8,
        ),
        times(
            "`Session.run` on torch tensors and a wait, against the bare graph's replay and a wait",
            *(session["run"], session["replay"], "at most", 1.1),
        ),
    ]
    print(json.dumps({"rows": rows, "rust": rust, "session": session, "steps": steps}))


if __name__ == "__main__":
    main()
