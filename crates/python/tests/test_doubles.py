"""The GPU's paths, on the doubles of the driver and TensorRT. The suite's `python::` runs these."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import trt_rs
from support import doubling, model_of, python

pytestmark = pytest.mark.skipif(
    "TRT_TEST_DOUBLE" not in os.environ, reason="needs the doubles, which the suite builds"
)
X = np.arange(24, dtype=np.float32).reshape(8, 3)


@pytest.fixture
def cupy(monkeypatch: pytest.MonkeyPatch) -> Iterator[Any]:
    import fake_cupy

    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    yield fake_cupy


@pytest.fixture
def model(tmp_path: Path) -> trt_rs.Session:
    return trt_rs.Session(doubling(tmp_path), device=0)


def test_results_stay_valid_through_new_shapes_captures_and_replays(
    model: trt_rs.Session, cupy: Any
) -> None:
    assert model.device == "cuda:0"
    given = [X[:rows] + run for run, rows in enumerate([2, 2, 2, 3, 2, 1, 1, 3] * 3)]
    on_host = [model.run({"x": x})["y"] for x in given]
    on_gpu = [model.run({"x": cupy.asarray(x)})["y"] for x in given]
    for x, first, second in zip(given, on_host, on_gpu):
        assert first.tolist() == second.get().tolist() == (2 * x).tolist()


def test_a_known_shape_is_queued_with_no_copy_and_no_wait(
    model: trt_rs.Session, cupy: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    x, y = cupy.asarray(X[:2]), cupy.asarray(X[:2])
    monkeypatch.setattr(cupy, "empty", lambda *_: y)
    for _ in range(4):
        model.run({"x": x})
    monkeypatch.setenv("DOUBLE_FAIL_WITH", "1")
    for call in ["cuMemcpyDtoDAsync_v2", "cuMemcpyHtoDAsync_v2", "cuStreamSynchronize"]:
        monkeypatch.setenv("DOUBLE_FAIL_AT", call)
        x.host += 1
        assert model.run({"x": x})["y"] is y and y.host.tolist() == (2 * x.host).tolist()
    monkeypatch.setenv("DOUBLE_FAIL_AT", "cuGraphLaunch")
    with pytest.raises(trt_rs.Error, match="cuGraphLaunch"):
        model.run({"x": x})


def test_awkward_gpu_arrays_are_copied_and_wrong_ones_refused(
    model: trt_rs.Session, cupy: Any
) -> None:
    whole = cupy.asarray(X).host
    for view in [whole[1:3], whole[:4:2], whole[:3].T]:
        assert model.run({"x": cupy.ndarray(view)})["y"].get().tolist() == (2 * view).tolist()
    for wrong, words in [
        (cupy.ndarray(whole[:2], gpu=1), "on GPU 1, and the model on GPU 0"),
        (cupy.asarray(X[:2].astype(np.int32)), "i32"),
        (cupy.asarray(X[:2, :2]), "2x2"),
    ]:
        with pytest.raises(trt_rs.InvalidInput, match=words):
            model.run({"x": wrong})
    with pytest.raises(trt_rs.InvalidInput, match="the model on the CPU"):
        trt_rs.Detector(device="cpu")(cupy.asarray(np.zeros((8, 8, 3), np.uint8)))


def test_an_allocator_that_fails_harms_nothing(
    model: trt_rs.Session, cupy: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    x = cupy.asarray(X[:2])
    for _ in ["the first run of a shape", "a later one"]:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(cupy, "empty", lambda *_: 1 / 0)
            model.run({"x": x})
        assert model.run({"x": x})["y"].get().tolist() == (2 * X[:2]).tolist()


def test_threads_share_a_session(model: trt_rs.Session, cupy: Any) -> None:
    def is_right(run: int) -> bool:
        x = X[: 1 + run % 3] + run
        y = model.run({"x": cupy.asarray(x)})["y"].get() if run % 2 else model.run({"x": x})["y"]
        return bool((y == 2 * x).all())

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(is_right, range(300)))


def test_a_detector_reads_pixels_from_the_host_and_from_the_gpu(tmp_path: Path) -> None:
    graph = "d (float[1, 3, 32, 32] x) => (float[1, 63, 7] y) { y = Relu(x) }"
    code = """
        import sys, numpy as np, fake_cupy, trt_rs
        sys.modules["cupy"] = fake_cupy
        detector = trt_rs.Detector(sys.argv[1], device=0)
        image = np.full((4, 6, 3), (1, 2, 3), np.uint8)
        detector(image), detector(image, channels="rgb")
        found = detector(fake_cupy.asarray(image))
        print(found.size, found.image("rgb")[0, 0])"""
    model = model_of(tmp_path / "d.onnx", graph)
    said = python(code, model, DOUBLE_PLAN="detector", DOUBLE_FRAMES="1").splitlines()
    frames = [line.split(" in ")[0] for line in said[-4:-1]]
    assert frames == ["frame 3,2,1", "frame 1,2,3", "frame 3,2,1"]
    assert said[-1] == "(6, 4) [3 2 1]"


def test_a_fault_is_an_exception_for_good_and_the_interpreter_ends_well(tmp_path: Path) -> None:
    code = """
        import os, sys, numpy as np, fake_cupy, trt_rs
        sys.modules["cupy"] = fake_cupy
        model, x = trt_rs.Session(sys.argv[1], device=0), fake_cupy.asarray(np.ones((1, 3), "f"))
        faults = [("2", "cuMemAlloc_v2"), ("", ""), ("719", "cuEventRecord"), ("", "")]
        # After the fault, only the host can still allocate an output.
        for (code, call), x in zip(faults, [x, x, x, x.host]):
            os.environ.update(DOUBLE_FAIL_WITH=code, DOUBLE_FAIL_AT=call)
            try:
                print("=", model.run({"x": x})["y"].get().sum(), flush=True)
            except trt_rs.Error as error:
                print("=", type(error).__name__, flush=True)"""
    said = [line[2:] for line in python(code, doubling(tmp_path)).splitlines() if line[0] == "="]
    assert said == ["OutOfMemory", "6.0", "GpuFault", "GpuFault"]


def test_a_plan_of_another_gpu_is_refused(tmp_path: Path) -> None:
    plan = trt_rs.build(doubling(tmp_path), shapes={"x": [(1, 3), (1, 3), (4, 3)]}, device=0)
    assert trt_rs.Session(plan).run({"x": X[:1]})["y"].tolist() == [[0, 2, 4]]
    assert trt_rs.bench(plan, iterations=10, flags=["--warmUp=0"])
    code = """
        import sys, trt_rs
        try:
            trt_rs.Session(sys.argv[1])
        except trt_rs.PlanRefused as error:
            print(error)"""
    assert "Double B" in python(code, plan, DOUBLE_GPU="Double B,90,132")


def test_many_processes_build_a_plan_once(tmp_path: Path) -> None:
    code = """
        import logging, sys, trt_rs
        logging.basicConfig(stream=sys.stdout, level=logging.INFO)
        trt_rs.Session(sys.argv[1], device=0)"""
    model, cache = doubling(tmp_path), str(tmp_path / "cache")
    with ThreadPoolExecutor(4) as threads:
        said = "".join(threads.map(lambda _: python(code, model, TRT_CACHE_DIR=cache), range(4)))
    assert said.lower().count("trt_rs:building") == 1, said
