"""Times `yolo-infer` on decoded frames, against the bare engine and `detect.py`'s steps.

Needs a GPU and what gpu_baseline.py needs. Prints rows for tools/speed/report.py, as JSON.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from speed_files import baseline, run


def row(work: str, measured: str, result: float, bound: str, target: float) -> dict[str, Any]:
    return {
        "work": work,
        "measured": measured,
        "result": result,
        "target": target,
        "at_least": bound == "at least",
    }


def times(work: str, ours: float, other: float, bound: str, target: float) -> dict[str, Any]:
    return row(work, f"{ours:.3f} ms and {other:.3f} ms", ours / other, bound, target)


def rows(bench: dict[str, Any], steps: dict[str, float]) -> list[dict[str, Any]]:
    latency, crowded, batches = bench["latency"], bench["crowded"], bench["batches"]
    bare, pageable = latency["bare_ms"]["p50"], latency["pageable_ms"]["p50"]
    p50, p99 = latency["pinned_ms"]["p50"], latency["pinned_ms"]["p99"]
    frames, most = batches["frames_per_second"], batches["bare_per_second"]
    first, driver = bench["start"]["first_boxes_seconds"], bench["start"]["driver_seconds"]
    return [
        times("A pinned frame to boxes, against the bare engine", p50, bare, "at most", 1.2),
        times("The same from ordinary memory", pageable, bare, "at most", 1.45),
        times("`detect.py`'s steps, against the pinned frame", steps["p50"], p50, "at least", 12),
        times(
            f"The pinned frame's p99 against its p50, over {latency['count']:,} frames",
            *(p99, p50, "at most", 1.15),
        ),
        times(
            f"The time beyond the bare engine on the most crowded of {crowded['count']} photos, against it",
            *(crowded["worst_ms"], crowded["bare_ms"], "at most", 0.5),
        ),
        row(
            f"Decoded 640x480 frames in batches of {batches['batch']}, against the bare engine",
            f"{frames:,.0f} and {most:,.0f} a second",
            *(frames / most, "at least", 0.95),
        ),
        row(
            "Seconds from a process's start to its first boxes, beyond the driver's start",
            f"{first:.2f} s and {driver:.2f} s",
            *(first - driver, "at most", 0.5),
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    parser.add_argument("model", type=Path, help="YOLOv5 as ONNX, in fp16, at 640")
    parser.add_argument("image", type=Path, help="the frame for latency")
    parser.add_argument("photos", type=Path, help="a folder of .jpg files")
    args = parser.parse_args()
    model = ["--weights", args.model]
    sources = ["--source", args.photos, "--image", args.image]
    bench = json.loads(run(args.program, "bench", *model, *sources, "--json").stdout)
    with tempfile.TemporaryDirectory() as work:
        plan = Path(work) / "single.plan"
        run(args.program, "build", *model, "--output", plan)
        steps = baseline("steps", plan, args.image)
    print(json.dumps({"rows": rows(bench, steps), "bench": bench, "steps": steps}))


if __name__ == "__main__":
    main()
