"""Detector on the CPU."""

import contextlib
import functools
import http.server
import io
import pickle
import random
import shutil
import threading
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import pytest
import trt_rs
from support import DATA, MODEL, PICTURE, SCENES, assert_same, command
from trt_rs import Detector


def printed(work: Path, *flags: object) -> list[Any]:
    usual = ["--device", "cpu", "--json", "--nosave"]
    return command("yolo-infer", "detect", *usual, *flags, folder=work)


def test_every_form_of_an_image_gives_the_commands_result(
    detector: Detector, tmp_path: Path
) -> None:
    (line,) = printed(tmp_path, "--source", PICTURE)
    image = PIL.Image.open(PICTURE)
    rgb = np.asarray(image)
    turned = image.transpose(PIL.Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    forms = [PICTURE, rgb[..., ::-1], str(PICTURE), image, PICTURE.read_bytes()]
    forms += [image.convert("RGBA"), turned]
    for found in [*detector(forms), detector(rgb, channels="rgb"), detector(image)]:
        assert_same(found, line)
        np.testing.assert_array_equal(found.image("rgb"), rgb)
    assert detector(rgb).scores.tolist() != detector(image).scores.tolist()
    assert detector([]) == []


def test_a_url_is_read_and_its_secrets_are_not_shown(detector: Detector) -> None:
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(PICTURE.parent))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        site = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        found, missing = detector.try_each([f"{site}/shapes.jpg", f"{site}/absent.jpg"])
        server.shutdown()
    assert isinstance(found, trt_rs.Detections) and len(found) == 7
    assert "404" in str(missing) and "hunter2" not in f"{found.source} {missing}"


def test_settings_are_the_commands_flags(tmp_path: Path) -> None:
    detector = Detector(
        MODEL, conf=0.5, max_det=3, classes=["circle", 2], imgsz=(256, 384), batch=2, device="cpu"
    )
    flags = "--conf-thres 0.5 --max-det 3 --classes circle 2 --imgsz 256 384 --batch-size 2"
    lines = printed(tmp_path, *flags.split(), "--source", *SCENES[:3])
    assert max(len(line["detections"]) for line in lines) == 3
    for found, line in zip(detector(SCENES[:3]), lines, strict=True):
        assert_same(found, line)


@pytest.mark.skipif(DATA is None, reason="needs TRT_TEST_DATA")
@pytest.mark.parametrize(
    "task, model",
    [
        ("segment", "yolov8n-seg"),
        ("pose", "yolo11n-pose"),
        ("obb", "yolo26n-obb"),
        ("classify", "yolo26n-cls"),
    ],
)
def test_every_task_gives_the_commands_result(task: str, model: str, tmp_path: Path) -> None:
    assert DATA
    weights = DATA / f"models/{model}-dequantised.onnx"
    photo = min((DATA / "aerial").rglob("*.jpg")) if task == "obb" else DATA / "images/bus.jpg"
    found = Detector(weights, device="cpu")(photo)
    assert found.task == task and len(found) > 0
    assert_same(found, *printed(tmp_path, "--weights", weights, "--source", photo))
    assert len(found.to_supervision()) == len(found)
    assert (found.plot() != found.image()).any()
    if found.masks is not None:
        rows, columns = np.nonzero(found.masks[0])
        extent = [columns.min(), rows.min(), columns.max(), rows.max()]
        np.testing.assert_allclose(extent, found.boxes[0], atol=20)


def test_results_convert_and_show(detector: Detector, tmp_path: Path) -> None:
    found = detector(PICTURE)
    theirs = found.to_supervision()
    np.testing.assert_array_equal(theirs.xyxy, found.boxes)
    assert theirs["class_name"].tolist() == found.labels and "2 circle" in repr(found)
    assert pickle.loads(pickle.dumps(found.to_dict()))["labels"] == found.labels

    command("yolo-infer", "detect", "--device", "cpu", "--source", PICTURE, folder=tmp_path)
    assert found._repr_jpeg_() == (tmp_path / "runs/detect/exp/shapes.jpg").read_bytes()
    np.testing.assert_array_equal(found.plot(), found.plot("rgb")[..., ::-1])

    nothing = detector(np.full((48, 64, 3), 114, np.uint8))
    assert nothing.boxes.shape == (0, 4) and len(nothing.to_supervision()) == 0
    assert PIL.Image.open(io.BytesIO(nothing._repr_jpeg_() or b"")).size == (64, 48)


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((8, 8), np.uint8),
        np.zeros((3, 8, 8), np.uint8),
        np.zeros((8, 8, 3), np.float32),
        np.zeros((0, 8, 3), np.uint8),
        PIL.Image.new("I;16", (8, 8)),
        None,
    ],
)
def test_what_is_not_an_image_is_refused(detector: Detector, image: Any) -> None:
    with pytest.raises(trt_rs.InvalidInput, match="\nhelp: "):
        detector(image)


@pytest.mark.parametrize(
    "setting",
    [
        {"conf": 25},
        {"classes": []},
        {"names": {1: "a"}},
        {"iou": float("nan")},
        {"imgsz": 10**9},
        {"batch": 10**12},
        {"max_det": 0},
        {"classes": ["cat"]},
        {"layout": "yolo"},
    ],
    ids=str,
)
def test_a_wrong_setting_is_refused(setting: dict[str, Any]) -> None:
    with pytest.raises(trt_rs.InvalidInput, match="\nhelp: "):
        Detector(device="cpu", **setting)


def test_a_damaged_file_costs_only_its_own_result(detector: Detector, tmp_path: Path) -> None:
    whole, chance = PICTURE.read_bytes(), random.Random(1)
    cut = [whole[: chance.randrange(len(whole) // 2)] for _ in range(20)]
    *bad, good = detector.try_each([*cut, b"", tmp_path, "absent.jpg", "a\0b", whole])
    assert all(isinstance(each, trt_rs.UnreadableSource) for each in bad) and len(bad) == 24
    assert isinstance(good, trt_rs.Detections) and len(good) == 7
    with pytest.raises(trt_rs.UnreadableSource, match="absent.jpg"):
        detector([PICTURE, "absent.jpg"])


def test_a_folder_is_streamed_to_its_end_before_a_failure_is_raised(
    detector: Detector, tmp_path: Path
) -> None:
    (tmp_path / "a.jpg").write_text("no picture")
    shutil.copy(PICTURE, tmp_path / "b.jpg")
    results = detector.stream(tmp_path, keep_images=True)
    found = next(results)
    assert found.source == str(tmp_path / "b.jpg") and found.ids is None
    np.testing.assert_array_equal(found.plot(), detector(PICTURE).plot())
    with pytest.raises(trt_rs.UnreadableSource, match="a.jpg"):
        next(results)


def test_tracking_keeps_ids_and_leaves_the_detector_as_it_was(
    detector: Detector, clip: Path
) -> None:
    before = detector(PICTURE).scores.tolist()
    with contextlib.closing(detector.track(clip, stride=2, keep_images=True)) as frames:
        first = next(frames)
        assert detector(PICTURE).scores.tolist() == before
        *_, last = frames
    assert first.ids is not None and last.ids is not None
    assert len(first) >= 3 and set(first.ids) <= set(last.ids) and last.frame == 3
    assert last.plot().shape == (last.size[1], last.size[0], 3)
    assert last.to_supervision().tracker_id.tolist() == last.ids.tolist()

    with pytest.raises(trt_rs.InvalidInput, match="keep_images"):
        next(detector.stream(clip)).plot()
    with pytest.raises(trt_rs.Error, match="is a picture"):
        detector.track(PICTURE)
    with pytest.raises(trt_rs.UnreadableSource, match="absent.mp4"):
        detector.track("absent.mp4")


def test_a_pickle_holds_the_settings_and_works_from_another_folder(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(MODEL.parent)
    pickled = pickle.dumps(Detector(MODEL.name, classes="star", device="cpu"))
    monkeypatch.chdir(tmp_path)
    assert len(pickled) < 1000 and pickle.loads(pickled)(PICTURE).labels == ["star"]
    elsewhere = pickle.loads(pickle.dumps(Detector(device=999, lazy=True)))
    with pytest.raises(trt_rs.Unavailable):
        elsewhere(PICTURE)


def test_a_setting_cannot_be_changed_in_silence(detector: Detector) -> None:
    with pytest.raises(AttributeError, match="make another Detector"):
        detector.conf = 0.99
    assert set(Detector(device="cpu", classes=np.int64(0))(PICTURE).classes) == {0}  # type: ignore[arg-type]


def test_a_result_draws_only_on_the_file_that_it_is_of(
    detector: Detector, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    shutil.copy(PICTURE, tmp_path / "a.jpg")
    monkeypatch.chdir(tmp_path)
    found = detector("a.jpg")
    monkeypatch.chdir("/")
    assert found.image().any()
    PIL.Image.new("RGB", found.size).save(tmp_path / "a.jpg")
    with pytest.raises(trt_rs.UnreadableSource, match="has changed"):
        found.plot()


def test_a_damaged_pil_image_costs_only_its_own_result(detector: Detector) -> None:
    cut = PIL.Image.open(io.BytesIO(PICTURE.read_bytes()[:2000]))
    failure, found = detector.try_each([cut, PICTURE])
    assert isinstance(failure, trt_rs.UnreadableSource) and isinstance(found, trt_rs.Detections)
