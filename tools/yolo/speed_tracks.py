"""Times `yolo-infer track` against Ultralytics' ByteTrack, on 100 people who walk about.

Ours is the whole process, which also reads and writes its files. Ultralytics' is only its `update`.
Needs ultralytics and lap. Prints the milliseconds for a frame, as JSON.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from ultralytics.engine.results import Boxes
from ultralytics.trackers.byte_tracker import BYTETracker
from ultralytics.utils import YAML, IterableSimpleNamespace
from ultralytics.utils.checks import check_yaml

FRAMES, PEOPLE, RATE = 1000, 100, 30


def scene() -> np.ndarray:
    """For each frame and person: the left, top, right, bottom, confidence and class."""
    random = np.random.default_rng(1)
    start = random.uniform((0, 0), (1880, 980), (PEOPLE, 2))
    phase = random.uniform(0, 2 * np.pi, (PEOPLE, 2))
    seconds = np.arange(FRAMES)[:, None, None] / RATE
    corner = start + 200 * np.sin(seconds / 4 + phase) + random.normal(0, 1, (FRAMES, PEOPLE, 2))
    confidence = random.uniform(0.15, 0.95, (FRAMES, PEOPLE, 1))
    return np.dstack([corner, corner + (40, 100), confidence, 0 * confidence]).astype(np.float32)


def ours(program: Path, frames: np.ndarray) -> float:
    with tempfile.TemporaryDirectory() as work:
        with open(f"{work}/det.txt", "w") as file:
            for number, frame in enumerate(frames, 1):
                for left, top, _, _, confidence, _ in frame:
                    print(f"{number},-1,{left:.1f},{top:.1f},40,100,{confidence:.3f}", file=file)
        flags = ["--detections", f"{work}/det.txt", "--fps", str(RATE)]
        started = time.perf_counter()
        subprocess.run([program, "track", *flags, "--save-mot", f"{work}/out.txt"], check=True)
        return time.perf_counter() - started


def theirs(frames: np.ndarray) -> float:
    tracker = BYTETracker(IterableSimpleNamespace(**YAML.load(check_yaml("bytetrack.yaml"))))
    detections = [Boxes(frame, (1080, 1920)) for frame in frames]
    started = time.perf_counter()
    for boxes in detections:
        tracker.update(boxes)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    frames = scene()
    seconds = {"yolo-infer": ours(parser.parse_args().program, frames), "ByteTrack": theirs(frames)}
    print(json.dumps({name: round(1e3 * it / FRAMES, 3) for name, it in seconds.items()}))


if __name__ == "__main__":
    main()
