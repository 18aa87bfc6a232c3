"""Measures the speed targets for video, and prints their rows as one JSON object.

Needs a GPU with NVDEC, ffmpeg with libx264, psutil, and PyNvVideoCodec as the peer. The 1080p clip
is made from any footage: its first 300 frames, enlarged, with a sensor's noise, at 25 frames a
second and 6 Mbit/s. Longer files repeat that clip.

A rate of ours is the one that `detect` prints, which runs from when the model is open to when the
last file is written. It includes starting ffmpeg and the decoders, as the peer's does.
"""

import argparse
import importlib
import json
import os
import re
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cameras

CLIP_FRAMES, RATE = 300, 25
FILES, STREAMS = 14, 64
# How many times the clip is repeated: in the one file, in each of many, and in the one that is saved.
LONG, SHORT, SAVED = 14, 5, 4
# The seconds for which the streams are watched, once all of them have started.
WATCHED = 6

Figures = dict[str, float]


def run(*command: object) -> str:
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if ran.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{ran.stderr}")
    return ran.stdout + ran.stderr


def ffmpeg(*flags: object) -> None:
    run("ffmpeg", "-nostdin", "-v", "error", "-y", *flags)


def make_clips(footage: Path, work: Path) -> None:
    """Writes a file for each length, and what a camera would send, which has no B-frames."""
    filters = f"setpts=N/{RATE}/TB,scale=1920:1080,noise=alls=4:allf=t,split[file][camera]"
    h264 = f"-r {RATE} -c:v libx264 -preset veryfast -b:v 6M -g 50 -pix_fmt yuv420p".split()
    clip = work / "clip.mp4"
    ffmpeg(
        *("-stream_loop", -1, "-i", footage, "-filter_complex", filters),
        *("-map", "[file]", *h264, "-frames:v", CLIP_FRAMES, clip),
        *("-map", "[camera]", *h264, "-frames:v", 100, "-bf", 0, work / "camera.h264"),
    )
    for repeats in LONG, SHORT, SAVED:
        ffmpeg("-stream_loop", repeats - 1, "-i", clip, "-c", "copy", work / f"{repeats}.mp4")
    (work / "many").mkdir()
    for number in range(FILES):
        (work / f"many/{number:02}.mp4").symlink_to(work / f"{SHORT}.mp4")


def ours(detect: list[object], source: Path, frames: int, *flags: str) -> Figures:
    """The cores are the processor time of the whole process and its children, over its life."""
    os.sync()
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    said = run(*detect, "--source", source, *flags)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    speed = re.search(r"(\d+) images, ([\d.]+) a second", said)
    if not speed or int(speed[1]) != frames:
        raise SystemExit(f"yolo-infer did not look at {frames} frames:\n{said[-2000:]}")
    return {
        "rate": float(speed[2]),
        "rate_of_process": frames / seconds,
        "cores": (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / seconds,
        "on_gpu": "Decoding video on the GPU" in said and "the CPU decodes" not in said,
    }


def decoding_alone(files: list[Path], frames: int) -> float | None:
    """PyNvVideoCodec's rate with a thread for each file, and the frames left on the GPU."""
    try:
        nvc = importlib.import_module("PyNvVideoCodec")
    except ImportError:
        return None

    def decode(file: Path) -> int:
        demuxer = nvc.CreateDemuxer(filename=str(file))
        decoder = nvc.CreateDecoder(gpuid=0, codec=demuxer.GetNvCodecId(), usedevicememory=True)
        return sum(len(decoder.Decode(packet)) for packet in demuxer)

    # An idle decoder keeps the driver started, so that its start is not timed.
    idle = nvc.CreateDecoder(gpuid=0, codec=nvc.cudaVideoCodec.H264, usedevicememory=True)
    with ThreadPoolExecutor(len(files)) as threads:
        started = time.perf_counter()
        decoded = sum(threads.map(decode, files))
        seconds = time.perf_counter() - started
    del idle
    if decoded != frames:
        raise SystemExit(f"PyNvVideoCodec decoded {decoded} frames, and not {frames}")
    return frames / seconds


def to_labels(detect: list[object], source: Path, repeats: int) -> Figures:
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    frames = len(files) * repeats * CLIP_FRAMES
    figures = ours(detect, source, frames, "--save-txt", "--nosave")
    return figures | {"peer": decoding_alone(files, frames) or 0}


def drawn(detect: list[object], work: Path) -> Figures:
    source, frames = work / f"{SAVED}.mp4", SAVED * CLIP_FRAMES
    figures = ours(detect, source, frames, "--name", "drawn", "--exist-ok")
    copy, started = work / "copy.mp4", time.perf_counter()
    ffmpeg("-i", source, "-c:v", "h264", "-preset", "veryfast", "-movflags", "faststart", copy)
    seconds = time.perf_counter() - started
    entry = "stream=nb_frames"
    for video in copy, work / "runs/drawn" / source.name:
        count = run("ffprobe", "-v", "error", "-of", "csv=p=0", "-show_entries", entry, video)
        if int(count) != frames:
            raise SystemExit(f"{video} has {int(count)} frames, and not {frames}")
    return figures | {"peer": frames / seconds}


def live(detect: list[object], work: Path) -> Figures:
    """Drops count from the first frame on. The cores and the rate are those of the steady state."""
    psutil = importlib.import_module("psutil")
    output, log = work / "live.jsonl", work / "live.log"
    with (
        cameras.Server((work / "camera.h264").read_bytes(), RATE) as server,
        output.open("w") as lines,
        log.open("w") as messages,
    ):
        urls = [f"rtsp://127.0.0.1:{server.port}/{number}" for number in range(STREAMS)]
        flags = ["--json", "--save-txt", "--nosave", "--source", *urls]
        process = psutil.Popen(list(map(str, detect + flags)), stdout=lines, stderr=messages)
        try:
            deadline = time.time() + 60
            while len(set(re.findall(r'"source":"(.*?)"', output.read_text()))) < STREAMS:
                if process.poll() is not None or time.time() > deadline:
                    raise SystemExit(f"not all streams started:\n{log.read_text()[-2000:]}")
                time.sleep(0.5)
            # The frames that waited while the streams were opened are not the steady state.
            time.sleep(2)
            family = [process, *process.children()]
            start, before = time.time(), [sum(it.cpu_times()[:2]) for it in family]
            time.sleep(WATCHED)
            end, after = time.time(), [sum(it.cpu_times()[:2]) for it in family]
        finally:
            if process.poll() is None:
                process.send_signal(signal.SIGINT)
            process.wait()
    frames = [json.loads(line) for line in output.read_text().splitlines()]

    def dropped_by(moment: float) -> int:
        return sum(
            {it["source"]: it["dropped"] for it in frames if it["timestamp"] < moment}.values()
        )

    return {
        "rate": sum(start <= frame["timestamp"] < end for frame in frames) / (end - start),
        "cores": (sum(after) - sum(before)) / (end - start),
        "cores_of_ffmpeg": (sum(after[1:]) - sum(before[1:])) / (end - start),
        "dropped": dropped_by(end),
        "dropped_while_starting": dropped_by(start),
        "reconnections": log.read_text().count("trying again"),
        "on_gpu": "the CPU decodes" not in log.read_text(),
    }


def row(work: str, measured: str, result: float | None, target: float, at_least: bool) -> Any:
    rounded = None if result is None else round(result, 2)
    return {
        "work": work,
        "measured": measured,
        "result": rounded,
        "target": target,
        "at_least": at_least,
    }


def against(work: str, figures: Figures, target: float) -> Any:
    rate, peer = figures["rate"], figures["peer"]
    measured = f"{rate:,.0f} and {peer:,.0f} a second" if peer else f"{rate:,.0f} a second"
    return row(work, measured, rate / peer if peer else None, target, True)


def rows(one: Figures, many: Figures, saved: Figures, streams: Figures) -> list[Any]:
    # A stream that falls behind or is lost drops nothing, so its missing frames count too.
    missing = (STREAMS * RATE - streams["rate"]) * WATCHED
    lost = streams["dropped"] + (round(missing) if missing > STREAMS else 0)
    cores = "Cores for that, with ffmpeg's"
    return [
        against("One 1080p H.264 file to labels, against PyNvVideoCodec decoding alone", one, 0.9),
        row(cores, f"{one['cores']:.2f} cores", one["cores"], 1, False),
        against(f"{FILES} such files at once, against PyNvVideoCodec decoding alone", many, 0.85),
        against("One such file drawn and saved, against ffmpeg transcoding it", saved, 0.8),
        row(
            f"Frames dropped of {STREAMS} RTSP streams of 1080p at {RATE} a second",
            f"{streams['rate']:,.0f} frames a second",
            *(lost, 0, False),
        ),
        row(cores, f"{streams['cores']:.2f} cores", streams["cores"], 4, False),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="yolo-infer")
    parser.add_argument("model", type=Path, help="yolov5n.onnx")
    parser.add_argument("footage", type=Path, help="a video with people in it")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    def median(measure: Callable[[], Figures]) -> Figures:
        rounds = [measure() for _ in range(args.rounds)]
        middle = {name: statistics.median(it[name] for it in rounds) for name in rounds[0]}
        # A frame that is dropped in any round counts.
        return middle | {name: max(it[name] for it in rounds) for name in middle if "drop" in name}

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        make_clips(args.footage, work)
        detect = [args.program, "detect", "--weights", args.model, "--project", work / "runs"]
        # This builds the plan, if it is not in the cache.
        run(*detect, "--nosave", "--source", work / "clip.mp4")
        figures = {
            "one": median(lambda: to_labels(detect, work / f"{LONG}.mp4", LONG)),
            "many": median(lambda: to_labels(detect, work / "many", SHORT)),
            "saved": median(lambda: drawn(detect, work)),
            "streams": median(lambda: live(detect, work)),
        }
    print(json.dumps({"rows": rows(**figures), **figures}))


if __name__ == "__main__":
    main()
