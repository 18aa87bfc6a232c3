"""Times the CPU backend against ONNX Runtime, both on the same two cores.

Needs what cpu_baseline.py needs. Prints a row for tools/speed/report.py, as JSON.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from speed_files import run
from speed_frames import row


def two_cores() -> list[int]:
    """Two that are not threads of one core."""
    cores = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores[siblings.read_text() if siblings.exists() else str(cpu)] = cpu
    return list(cores.values())[:2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    parser.add_argument("model", type=Path, help="YOLOv5 as ONNX, in fp32")
    parser.add_argument("photos", type=Path, help="a folder of .jpg files")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.sched_setaffinity(0, two_cores())
    script = Path(__file__).with_name("cpu_baseline.py")
    arguments = [args.program, args.model, args.photos, "--rounds", args.rounds]
    figures = json.loads(run(sys.executable, script, *arguments).stdout)
    ours, ratio = figures["yolo-infer"], figures["ratio"]
    work = "The CPU backend's time on two cores, against ONNX Runtime's"
    rows = [row(work, f"{ours:.1f} s and {ours / ratio:.1f} s", ratio, "at most", 2)]
    print(json.dumps({"rows": rows, **figures}))


if __name__ == "__main__":
    main()
