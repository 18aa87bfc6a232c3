"""Building, checking and timing, through the commands that come with the package.

Each runs in a process of its own. So Ctrl-C ends it at once, it leaves nothing on the GPU, and a
broken driver cannot take the interpreter down. `flags` are any more of the command's own flags.
"""

import json
import logging
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._model import Name, device_index
from ._session import Shapes, ranges
from .errors import Error, GpuFault, InvalidInput, PlanRefused, Unavailable

BY_EXIT_CODE = {2: InvalidInput, 3: PlanRefused, 4: Unavailable, 5: GpuFault}


def program(name: str) -> Path:
    """One of the commands that were installed with this package, whatever is on PATH."""
    # They are in PREFIX/bin for PREFIX/lib/python3.X/site-packages, and closer with --target.
    site = Path(__file__).resolve().parent.parent
    for folder in (site / "bin", site, site.parent.parent.parent / "bin"):
        if (folder / name).is_file():
            return folder / name
    raise Error(f"the command {name} is not beside {site}\nhelp: install trt-rs again")


def run(
    command: str, flags: Sequence[str], options: dict[str, Any], verdict: str | None = None
) -> Any:
    """Runs a command and returns its JSON. A failure raises, unless the JSON has `verdict`."""
    if isinstance(flags, str):
        raise InvalidInput(f"flags is one string\nhelp: give a list, as in {flags.split()}")
    name, subcommand = command.split()
    line: list[Name] = [program(name), subcommand]
    for flag, value in options.items():
        if flag == "--device" and (value := device_index(value)) == -1:
            value = "cpu"
        if value is True:
            line.append(flag)
        elif value is not None and value is not False:
            # "./" keeps a file whose name starts with a dash from being taken for a flag.
            line.append(f"{flag}={value}" if flag else os.path.join(".", value))
    ran = subprocess.run(
        [*line, *flags], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    said = ran.stderr.decode(errors="replace").strip()
    report = json.loads(ran.stdout) if ran.stdout.startswith(b"{") else {}
    if ran.returncode and verdict not in report:
        ended = f"{name} ended with status {ran.returncode}\nhelp: run trt_rs.doctor()"
        message = report.get("error", {}).get("message") or said.removeprefix("error: ") or ended
        raise BY_EXIT_CODE.get(ran.returncode, Error)(message)
    for text in said.splitlines():
        level = logging.WARNING if text.startswith("warning: ") else logging.INFO
        logging.getLogger("trt_rs").log(level, "%s", text.removeprefix("warning: "))
    return report


def shape_flags(shapes: Shapes | None, flags: Sequence[str]) -> dict[str, str | None]:
    """trtexec's spelling of the smallest, the usual and the largest shapes."""
    return {
        flag: ",".join(f"'{name}':{'x'.join(map(str, three[i]))}" for name, three in ranges(shapes))
        or None
        for i, flag in enumerate(flags)
    }


def build(
    model: Name,
    output: Name | None = None,
    *,
    fp16: bool = False,
    shapes: Shapes | None = None,
    portable: bool = False,
    device: int | None = None,
    flags: Sequence[str] = (),
) -> Path:
    """Builds a plan from an ONNX model as `trt build` does, and returns its path.

        plan = trt_rs.build("model.onnx", fp16=True, flags=["--workspace=2G"])

    `shapes` is as for Session. A `portable` plan runs on any GPU from sm_80 on, and TensorRT-RTX
    builds it with no GPU.
    """
    options = {"": model, "--output": output and os.fspath(output), "--json": True}
    ranged = shape_flags(shapes, ["--minShapes", "--optShapes", "--maxShapes"])
    kind = {"--fp16": bool(fp16), "--portable": bool(portable), "--device": device}
    return Path(run("trt build", flags, {**options, **ranged, **kind})["file"])


def build_detector(
    weights: Name,
    output: Name,
    *,
    batch: int | None = None,
    half: bool = False,
    portable: bool = False,
    device: int | None = None,
    flags: Sequence[str] = (),
) -> Path:
    """Builds a plan for Detector as `yolo-infer build` does, and returns its path.

    plan = trt_rs.build_detector("yolov5n", "yolov5n.plan", batch=16, flags=["--imgsz", "320"])
    """
    files = {"--weights": os.fspath(weights), "--output": os.fspath(output)}
    kind = {"--half": bool(half), "--portable": bool(portable), "--device": device}
    run("yolo-infer build", flags, {**files, "--batch-size": batch, **kind})
    return Path(output)


def doctor(
    plan: Name | None = None,
    *,
    thorough: bool = False,
    device: int | None = None,
    flags: Sequence[str] = (),
) -> dict[str, Any]:
    """Checks the driver, the GPUs and TensorRT, and returns the report of `trt doctor --json`.

    for check in trt_rs.doctor()["checks"]:
        print(check["name"], check["status"], check["message"])
    """
    options = {"": plan, "--thorough": bool(thorough), "--device": device, "--json": True}
    return run("trt doctor", flags, options, verdict="checks")


def inspect(path: Name, *, flags: Sequence[str] = ()) -> dict[str, Any]:
    """Tells what a plan or an ONNX model is, and whether it would load here, as `trt inspect` does.

    trt_rs.inspect("model.plan")["loads"]
    """
    return run("trt inspect", flags, {"": path, "--json": True}, verdict="inputs")


def verify(plan: Name, onnx: Name, *, flags: Sequence[str] = ()) -> dict[str, Any]:
    """Compares a plan with its model on the CPU as `trt verify` does, and raises if they differ.

    trt_rs.verify("model.plan", "model.onnx", flags=["--atol=0.05"])
    """
    return run("trt verify", flags, {"": plan, "--onnx": os.fspath(onnx), "--json": True})


def bench(
    path: Name,
    *,
    seconds: float | None = None,
    iterations: int | None = None,
    shapes: Shapes | None = None,
    device: int | None = None,
    flags: Sequence[str] = (),
) -> dict[str, Any]:
    """Times a plan or an ONNX model on a GPU, and returns the report of `trt bench --json`.

    trt_rs.bench("model.onnx", seconds=10, shapes={"images": (8, 3, 640, 640)})
    """
    options = {"": path, "--duration": seconds, "--iterations": iterations, "--device": device}
    return run("trt bench", flags, {**options, **shape_flags(shapes, ["--shapes"]), "--json": True})
