"""Session on the CPU, and the calls that go through the commands."""

import ctypes
import gc
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pytest
import trt_rs
from support import MODEL, doubling, model_of, python


@pytest.fixture
def twice(tmp_path: Path) -> trt_rs.Session:
    return trt_rs.Session(doubling(tmp_path), device="cpu")


def test_outputs_are_those_of_onnx_runtime() -> None:
    inputs = {"images": np.random.default_rng(0).random((1, 3, 320, 320), np.float32)}
    model = trt_rs.Session(MODEL, device="cpu")
    assert model.inputs == [("images", "float32", (1, 3, 320, 320))]
    (expected,) = onnxruntime.InferenceSession(str(MODEL)).run(None, inputs)
    np.testing.assert_allclose(model.run(inputs)["output0"], expected, rtol=1e-3, atol=1e-3)


def test_any_layout_goes_in_and_results_outlive_the_session(tmp_path: Path) -> None:
    model = trt_rs.Session(doubling(tmp_path), device="cpu")
    base = np.arange(36, dtype=np.float32).reshape(6, 6)
    unaligned = np.frombuffer(b"\0" + base.tobytes(), np.float32, offset=1).reshape(12, 3)
    repeated = np.broadcast_to(base[0, :3], (4, 3))
    given = [base[:, :3], base[:3].T, base[::-2, ::2], repeated, unaligned, base[:0, :3]]
    results = [model.run({"x": x})["y"] for x in given]
    del model
    gc.collect()
    for x, y in zip(given, results):
        np.testing.assert_array_equal(y, 2 * x, strict=True)
        assert y.flags.writeable


def test_each_type_and_a_scalar_come_back_as_declared(tmp_path: Path) -> None:
    graph = """types (int64[2] i, bool[2] b, float16[2] h, float s)
        => (int64[2] j, bool[2] c, float16[2] g, float t) {
        j = Neg(i) c = Not(b) g = Neg(h) t = Neg(s) }"""
    model = trt_rs.Session(model_of(tmp_path / "types.onnx", graph), device="cpu")
    not_just_one = np.array([7, 0], np.uint8).view(bool)
    given = {
        "i": np.array([1, 2], np.int32),
        "b": not_just_one,
        "h": np.array([1, 2], np.float32),
        "s": np.float32(3),
    }
    expected = (
        np.array([-1, -2], np.int64),
        np.array([False, True]),
        np.array([-1, -2], np.float16),
        np.float32(-3),
    )
    for ours, theirs in zip(model.run(given).values(), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    "inputs, words",
    [
        ({}, "x"),
        ({"z": np.ones((1, 3), np.float32)}, "z"),
        ({"x": np.ones((1, 3))}, "convert it to float32"),
        ({"x": np.ones((1, 3))}, 'input "x" holds float64'),
        ({"x": np.ones((1, 3), np.uint16)}, "holds uint16"),
        ({"x": np.ones((1, 3), np.int32)}, "i32"),
        ({"x": np.ones((1, 4), np.float32)}, "4"),
        ({"x": np.ones((1, 3), ">f4")}, "byte order"),
        ({"x": "text"}, "not an array of numbers"),
        ({"x": None}, "not an array of numbers"),
        (np.ones((1, 3), np.float32), "give a dict"),
    ],
)
def test_a_wrong_input_is_refused_and_harms_nothing(
    twice: trt_rs.Session, inputs: Any, words: str
) -> None:
    with pytest.raises(trt_rs.InvalidInput, match=words) as caught:
        twice.run(inputs)
    assert "\nhelp: " in str(caught.value)
    assert twice.run({"x": np.ones((1, 3), np.float32)})["y"].tolist() == [[2, 2, 2]]


def test_an_array_with_no_memory_is_refused(twice: trt_rs.Session) -> None:
    """torch exports its fake tensors and wrapper subclasses in this way."""
    capsule = np.ones((1, 3), np.float32).__dlpack__()
    contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    ctypes.c_void_p.from_address(contents(capsule, b"dltensor")).value = None
    with pytest.raises(trt_rs.InvalidInput, match="a shape but no memory"):
        twice._native().run([("x", capsule)])


def test_failures_to_open_have_their_types(tmp_path: Path) -> None:
    (tmp_path / "m.plan").write_bytes(b"not a plan" * 20)
    with pytest.raises(trt_rs.PlanRefused, match="m.plan") as caught:
        trt_rs.Session(tmp_path / "m.plan")
    assert type(pickle.loads(pickle.dumps(caught.value))) is trt_rs.PlanRefused
    with pytest.raises(trt_rs.Unavailable):
        trt_rs.Session(MODEL, device=999)
    with pytest.raises(trt_rs.Error, match="No such file"):
        trt_rs.Session(tmp_path / "absent.onnx")
    with pytest.raises(trt_rs.InvalidInput, match="device is 'gpu'"):
        trt_rs.Session(MODEL, device="gpu")
    with pytest.raises(trt_rs.InvalidInput, match="give one shape, or three"):
        trt_rs.Session(MODEL, shapes={"images": [(1, 3), (2, 3)]})
    with pytest.raises(TypeError, match="devise"):
        trt_rs.Session(MODEL, devise="cpu")  # type: ignore[call-arg]


def test_falling_back_to_the_cpu_is_announced() -> None:
    code = """
        import logging, sys, trt_rs
        logging.basicConfig(stream=sys.stdout)
        print(trt_rs.Session(sys.argv[1]).device)"""
    said = python(code, MODEL, CUDA_VISIBLE_DEVICES="")
    assert said.startswith("WARNING:trt_rs:running on the CPU, because") and said.endswith("cpu\n")


def test_the_doctor_and_inspect_report_as_the_command_does(tmp_path: Path) -> None:
    assert "gpu" in [check["name"] for check in trt_rs.doctor()["checks"]]
    assert trt_rs.inspect(MODEL)["inputs"][0]["shape"] == [1, 3, 320, 320]
    with pytest.raises(trt_rs.Error, match="No such file"):
        trt_rs.inspect(tmp_path / "absent.plan")
    with pytest.raises(trt_rs.InvalidInput, match="--bogus"):
        trt_rs.build(MODEL, flags=["--bogus"])
    with pytest.raises(trt_rs.Unavailable):
        trt_rs.bench(MODEL, device=999)


@pytest.mark.skipif("rtx" not in os.environ.get("TRT_LIBRARY", ""), reason="needs TensorRT-RTX")
def test_plans_are_built(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    doubling(tmp_path).rename("-a b.onnx")
    plan = trt_rs.build("-a b.onnx", shapes={"x": [(1, 3), (2, 3), (5, 3)]}, portable=True)
    assert plan == Path("-a b.plan") and trt_rs.inspect(plan)["kind"] == "plan"
    assert trt_rs.build_detector(MODEL, "shapes.plan", portable=True).stat().st_size > 100_000


@pytest.mark.skipif("rtx" not in os.environ.get("TRT_LIBRARY", ""), reason="needs TensorRT-RTX")
def test_tensorrt_is_found_in_an_environment_that_is_not_activated(tmp_path: Path) -> None:
    (tmp_path / "pyvenv.cfg").touch()
    site = tmp_path / "lib/python3.12/site-packages"
    site.parent.mkdir(parents=True)
    site.symlink_to(os.environ["TRT_LIBRARY"])
    code = """
        import subprocess, sys
        from trt_rs._commands import program
        subprocess.run([sys.argv[1], "doctor", "--json"], executable=program("trt"))"""
    assert str(site.resolve()) in python(code, tmp_path / "bin/trt", TRT_LIBRARY="")


def test_a_shape_for_no_input_is_refused(tmp_path: Path) -> None:
    with pytest.raises(trt_rs.InvalidInput, match="no input 'nope'"):
        trt_rs.Session(doubling(tmp_path), device="cpu", shapes={"nope": (1, 2)})
