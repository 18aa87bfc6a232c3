"""Tracks MOT17's public detections with `yolo-infer track`, and scores them with TrackEval.

The folder holds SEQUENCE/det.txt, gt.txt and seqinfo.ini. Needs trackeval. Prints JSON, in percent.
"""

import argparse
import configparser
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path


def track(program: Path, sequence: Path, results: Path, flags: list[str]) -> int:
    """Saves a sequence's tracks, and returns how many frames it has."""
    info = configparser.ConfigParser()
    info.read(sequence / "seqinfo.ini")
    source = ["--detections", str(sequence / "det.txt"), "--fps", info["Sequence"]["frameRate"]]
    output = ["--save-mot", str(results / f"{sequence.name}.txt")]
    subprocess.run([str(program), "track", *source, *output, *flags], check=True)
    return int(info["Sequence"]["seqLength"])


def score(sequences: Path, lengths: dict[str, int], work: Path) -> dict[str, float]:
    """Scores the tracks in `work/ours` by MOT17's rules, with all the sequences pooled."""
    from trackeval import Evaluator, datasets, metrics

    truth = {"GT_FOLDER": str(sequences), "GT_LOC_FORMAT": "{gt_folder}/{seq}/gt.txt"}
    ours = {"TRACKERS_FOLDER": str(work), "TRACKER_SUB_FOLDER": "", "SKIP_SPLIT_FOL": True}
    dataset = datasets.MotChallenge2DBox({**truth, **ours, "SEQ_INFO": lengths})
    evaluator = Evaluator({"PLOT_CURVES": False, "LOG_ON_ERROR": None})
    kinds = [metrics.HOTA(), metrics.CLEAR(), metrics.Identity()]
    results, _ = evaluator.evaluate([dataset], kinds)
    pooled = results[dataset.get_name()]["ours"]["COMBINED_SEQ"]["pedestrian"]
    shares = {
        "HOTA": pooled["HOTA"]["HOTA"].mean(),
        "MOTA": pooled["CLEAR"]["MOTA"],
        "IDF1": pooled["Identity"]["IDF1"],
    }
    return {name: round(100 * float(share), 2) for name, share in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    parser.add_argument("sequences", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="more flags for `track`")
    args = parser.parse_args()
    folders = sorted(file.parent for file in args.sequences.glob("*/det.txt"))
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(sys.stderr):
        work = Path(name)
        lengths = {it.name: track(args.program, it, work / "ours", args.flags) for it in folders}
        scores = score(args.sequences, lengths, work)
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
