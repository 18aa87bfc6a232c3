"""Times `yolo-infer detect` on 20,000 JPEG files, against the bare engine and tuned Python.

Needs a GPU and what gpu_baseline.py needs. Without nvImageCodec, Python's row has no result. Prints
JSON.
"""

import argparse
import importlib.util
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

BASELINE = Path(__file__).with_name("gpu_baseline.py")
COUNT, BATCH = 20_000, 32


def run(*command: object) -> subprocess.CompletedProcess[str]:
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if ran.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{ran.stderr}")
    return ran


def link(photos: Path, count: int, folder: Path) -> Path:
    """A folder of links to the photos in turn. Each is read and decoded anew."""
    folder.mkdir()
    all_photos = sorted(photo.resolve() for photo in photos.glob("*.jpg"))
    for number, photo in zip(range(count), itertools.cycle(all_photos)):
        (folder / f"{number:05}.jpg").symlink_to(photo)
    return folder


def detect(args: argparse.Namespace, photos: Path, results: Path, *flags: str) -> dict[str, float]:
    """The files a second once it has started, and from the process's start to its end."""
    place = ["--project", results.parent, "--name", results.name]
    os.sync()
    started = time.perf_counter()
    ran = run(args.program, "detect", "--weights", args.model, "--source", photos, *place, *flags)
    whole = COUNT / (time.perf_counter() - started)
    return {"started": float(re.findall(r"([\d.]+) a second", ran.stderr)[-1]), "whole": whole}


def baseline(*arguments: object) -> dict[str, float]:
    os.sync()
    return json.loads(run(sys.executable, BASELINE, *arguments).stdout.splitlines()[-1])


def count_boxes(labels: Path) -> int:
    return sum(file.read_text().count("\n") for file in labels.iterdir())


def one_round(args: argparse.Namespace, plan: Path, photos: Path, out: Path) -> dict[str, float]:
    """Each program's rate, in files a second."""
    labels = detect(args, photos, out / "labels", "--save-txt", "--nosave")
    rates = {f"labels_{name}": rate for name, rate in labels.items()}
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nvimgcodec"):
        python = baseline("folder", plan, photos, out / "python")
        rates["python"] = COUNT / python["warm_seconds"]
        boxes = count_boxes(out / "labels/labels"), count_boxes(out / "python")
        if min(boxes) < 0.97 * max(boxes):
            raise SystemExit(f"yolo-infer and Python found {boxes} boxes, so they did other work")
    else:
        python = baseline("bare", plan)
    rates["bare"] = python["bare_per_second"]
    rates |= {f"drawn_{name}": rate for name, rate in detect(args, photos, out / "drawn").items()}
    if len(list((out / "drawn").glob("*.jpg"))) != COUNT:
        raise SystemExit("yolo-infer did not save every picture")
    shutil.rmtree(out)
    return rates


def row(work: str, ours: float, theirs: float | None, target: float) -> dict[str, Any]:
    measured = f"{ours:,.0f} and {theirs:,.0f} a second" if theirs else f"{ours:,.0f} a second"
    result = ours / theirs if theirs else None
    return {
        "work": work,
        "measured": measured,
        "result": result,
        "target": target,
        "at_least": True,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    parser.add_argument("model", type=Path, help="YOLOv5 as ONNX, in fp16, at 640")
    parser.add_argument("photos", type=Path, help="a folder of .jpg files")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        plan = work / "batch.plan"
        run(args.program, "build", "--weights", args.model, "--batch-size", BATCH, "--output", plan)
        # This fills the caches of plans and kernels, as any earlier run would have.
        detect(args, link(args.photos, 1000, work / "few"), work / "first", "--nosave")
        photos = link(args.photos, COUNT, work / "photos")
        rounds = [one_round(args, plan, photos, work / "out") for _ in range(args.rounds)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    started, bare = rates["labels_started"], rates["bare"]
    files = f"{COUNT:,} JPEG files"
    rows = [
        row(f"{files} to labels, once started, against the bare engine", started, bare, 0.75),
        row("The same against tuned Python with nvImageCodec", started, rates.get("python"), 3),
        row(
            "The same from start to end, against the bare engine", rates["labels_whole"], bare, 0.55
        ),
        row("The same from start to end, drawn and saved", rates["drawn_whole"], bare, 0.3),
    ]
    print(json.dumps({"rows": rows, "per_second": rates, "rounds": rounds}))


if __name__ == "__main__":
    main()
