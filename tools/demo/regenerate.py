"""Regenerates the demo model, its picture and the test scenes, then measures the model."""

from pathlib import Path

import pictures
from evaluate import evaluate
from export import export
from train import train

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "yolo-infer/demo"
SCENES = ROOT / "tests/data/scenes"


def main() -> None:
    pictures.write(pictures.DEMO, DEMO, DEMO)
    for picture in pictures.TEST_SCENES:
        pictures.write(picture, SCENES / "images", SCENES / "labels")
    model = DEMO / "shapes.onnx"
    export(train(), model)
    evaluate(model)


if __name__ == "__main__":
    main()
