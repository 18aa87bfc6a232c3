"""What the tests share: files, tiny models, and ways to run a command or a program."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from trt_rs._commands import program

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
MODEL, PICTURE = (ROOT / "yolo-infer/demo" / name for name in ("shapes.onnx", "shapes.jpg"))
SCENES = sorted((ROOT / "tests/data/scenes/images").iterdir())
BERT = ROOT / "tests/data/bert"
DATA = Path(os.environ["TRT_TEST_DATA"]) if os.environ.get("TRT_TEST_DATA") else None


def command(name: str, *arguments: object, folder: Path | None = None) -> list[Any]:
    """The lines of JSON that one of the package's commands prints."""
    line = [str(each) for each in (program(name), *arguments)]
    ran = subprocess.run(line, capture_output=True, text=True, check=False, cwd=folder)
    assert ran.returncode == 0, ran.stderr
    return [json.loads(text) for text in ran.stdout.splitlines() if text.startswith('{"')]


def python(code: str, *arguments: object, **variables: str) -> str:
    """Runs a program that must end well, in a new interpreter, and returns what it printed."""
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    line = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    ran = subprocess.run(
        line, capture_output=True, text=True, check=False, env=environment, timeout=120
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def assert_same(found: Any, line: dict[str, Any]) -> None:
    """Asserts that detections are those of a line of `yolo-infer --json`, up to its rounding."""
    objects = line["detections"]
    assert found.size == (line["width"], line["height"])
    assert found.labels == [each["name"] for each in objects]
    assert found.classes.tolist() == [each["class"] for each in objects]
    assert found.scores.tolist() == [float(np.float32(each["confidence"])) for each in objects]
    for row, each in enumerate(objects):
        for key, ours in [
            ("box", found.boxes),
            ("polygon", found.polygons),
            ("keypoints", found.keypoints),
            ("rotated", found.rotated),
            ("id", found.ids),
        ]:
            if key in each:
                np.testing.assert_allclose(ours[row], each[key], rtol=0, atol=0.0051)


def film(path: Path, frames: int) -> Path:
    """A video in which the demo picture drifts sideways."""
    drift = ["-vf", "crop=trunc(iw/4)*4-40:trunc(ih/2)*2:mod(2*n\\,40):0", "-pix_fmt", "yuv420p"]
    source = ["ffmpeg", "-loglevel", "error", "-loop", "1", "-i", str(PICTURE)]
    subprocess.run([*source, *drift, "-frames:v", str(frames), str(path)], check=True)
    return path


def model_of(path: Path, text: str) -> Path:
    """Saves a graph that is written in ONNX's own text format."""
    import onnx.parser

    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text), path)
    return path


def doubling(folder: Path) -> Path:
    """The model that TensorRT's double takes every model for."""
    graph = "twice (float[rows, 3] x) => (float[rows, 3] y) { y = Add(x, x) }"
    return model_of(folder / "twice.onnx", graph)
