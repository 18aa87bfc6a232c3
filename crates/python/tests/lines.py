"""The manual's first lines, against the commands' results. It needs only the package and ffmpeg.

    lines.py DEVICE

It takes YOLOv5n from TRT_TEST_DATA and MiniLM from TRT_TEST_MODELS if they are set, and otherwise
the repository's own small models.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import trt_rs
from support import BERT, DATA, MODEL, PICTURE, assert_same, command, film

WEIGHTS, PHOTO = (
    (DATA / "models/yolov5n.onnx", DATA / "images/bus.jpg") if DATA else (MODEL, PICTURE)
)


def session(device: str, work: Path) -> None:
    model = trt_rs.Session(MODEL, device=device)
    image = trt_rs.Detector(device="cpu")(PICTURE).image("rgb")[:320, :320]
    batch = image.transpose(2, 0, 1)[None].astype(np.float32) / 255
    rows = model.run({"images": batch})["output0"]
    assert rows.shape == (1, 6300, 9) and rows.dtype == np.float32 and rows[..., 4].max() > 0.5
    # `trt run` has no CPU backend, so test_session.py compares that with ONNX Runtime.
    if device != "cpu":
        np.save(work / "images.npy", batch)
        command("trt", "run", MODEL, "--input", work / "images.npy", "--output", work)
        # The command may have built a plan of its own.
        np.testing.assert_allclose(rows, np.load(work / "output0.npy"), rtol=1e-2, atol=1e-2)


def picture(device: str, work: Path) -> None:
    detector = trt_rs.Detector(WEIGHTS, device=device)
    found = detector(PHOTO)
    flags = ["--weights", WEIGHTS, "--source", PHOTO, "--device", device, "--json", "--nosave"]
    (line,) = command("yolo-infer", "detect", *flags, folder=work)
    assert len(found) >= 3
    assert_same(found, line)
    assert_same(detector(found.image()), line)


def video(device: str, work: Path) -> None:
    clip = film(work / "door.mp4", 6)
    frames = list(trt_rs.Detector(MODEL, device=device).track(clip))
    flags = ["--weights", MODEL, "--source", clip, "--device", device, "--batch-size", 1]
    lines = command("yolo-infer", "track", *flags, "--json", "--nosave", folder=work)
    assert len(frames) == len(lines) == 6 and len(frames[-1]) >= 3
    for frame, line in zip(frames, lines):
        assert frame.frame == line["frame"] and "id" in line["detections"][0]
        assert_same(frame, line)


def text(device: str, work: Path) -> None:
    model = str(BERT / "gelu")
    if cache := os.environ.get("TRT_TEST_MODELS"):
        os.environ.update(HF_HUB_CACHE=cache, HF_HUB_OFFLINE="1")
        model = "sentence-transformers/all-MiniLM-L6-v2"
    vectors = trt_rs.Embedder(model, device=device).encode(["A cat."])
    (line,) = command("bert", "embed", "--model", model, "--text", "A cat.", "--device", device)
    np.testing.assert_array_equal(vectors, np.array([line["embedding"]], np.float32))


if __name__ == "__main__":
    assert shutil.which("ffmpeg"), "install ffmpeg"
    for check in (session, picture, video, text):
        with tempfile.TemporaryDirectory() as folder:
            check(sys.argv[1], Path(folder))
        print(f"{check.__name__}: right")
