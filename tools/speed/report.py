"""Makes the tables and the chart of docs/performance.md from what the speed scripts printed.

The folder holds PART.json for each part that was measured, and gets speed.md and speed.svg. Each
file has `rows` of `work`, `measured`, `result`, `target` and `at_least`. A missed target is shown,
and is no failure. Needs matplotlib.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

PARTS = ["frames", "files", "video", "tasks", "bert", "embed", "engine", "serve", "python", "cpu"]
BARE, OURS, PYTHON = "#8c959f", "#1a7f37", "#bc4c00"


def line(row: dict[str, Any]) -> str:
    result, target = row["result"], row["target"]
    if result is None:
        shown = "Not measured"
    else:
        holds = result >= target if row["at_least"] else result <= target
        number = f"{result:,}" if isinstance(result, int) else f"{result:.2f}"
        shown = number if holds else f"**{number}, missed**"
    bound = "at least" if row["at_least"] else "at most"
    return f"| {row['work']} | {row['measured']} | {shown} | {bound} {target:g} |"


def table(rows: list[dict[str, Any]]) -> str:
    head = ["| Work | Measured | Result | Target |", "| --- | --- | --- | --- |"]
    return "\n".join([*head, *map(line, rows)]) + "\n"


def chart(frames: dict[str, Any], files: dict[str, float], file: Path) -> None:
    bench = frames["bench"]
    latency, batches = bench["latency"], bench["batches"]
    panels = {
        ("One decoded frame to boxes, in ms (less is better)", "{:.2f}"): [
            ("The bare engine", latency["bare_ms"]["p50"], BARE),
            ("yolo-infer, pinned memory", latency["pinned_ms"]["p50"], OURS),
            ("yolo-infer, ordinary memory", latency["pageable_ms"]["p50"], OURS),
            ("detect.py's steps", frames["steps"]["p50"], PYTHON),
        ],
        (f"Images a second in batches of {batches['batch']} (more is better)", "{:,.0f}"): [
            ("The bare engine", batches["bare_per_second"], BARE),
            ("yolo-infer, decoded frames", batches["frames_per_second"], OURS),
            ("yolo-infer, JPEG files, once started", files["labels_started"], OURS),
            ("yolo-infer, JPEG files, whole process", files["labels_whole"], OURS),
            ("The same, drawn and saved", files["drawn_whole"], OURS),
            ("Tuned Python, JPEG files, once started", files.get("python"), PYTHON),
        ],
    }
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure = Figure((8, 4.4), layout="constrained")
    for axes, ((title, form), bars) in zip(figure.subplots(2), panels.items()):
        names, values, colours = zip(*(bar for bar in reversed(bars) if bar[1]))
        axes.bar_label(axes.barh(names, values, color=colours), fmt=form, padding=4)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xticks=[], xlim=(0, 1.15 * max(values)), frame_on=False)
        axes.tick_params(length=0)
    figure.suptitle(bench["gpu"]["name"], fontsize=11)
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = {part: folder / f"{part}.json" for part in PARTS}
    parts = {part: json.loads(file.read_text()) for part, file in files.items() if file.exists()}
    tables = "\n".join(table(figures["rows"]) for figures in parts.values())
    (folder / "speed.md").write_text(tables)
    if "frames" in parts and "files" in parts:
        chart(parts["frames"], parts["files"]["per_second"], folder / "speed.svg")
    print(tables)


if __name__ == "__main__":
    main()
