"""torch and CuPy on a real GPU. The step `python` of tests/gpu/run runs these."""

import contextlib
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import lines
import numpy as np
import pytest
import trt_rs
from support import MODEL, PICTURE, model_of

DEVICE = os.environ.get("TRT_TEST_DEVICE", "")
pytestmark = pytest.mark.skipif(not DEVICE, reason="needs a GPU, named in TRT_TEST_DEVICE")
X = np.arange(8 * 64, dtype=np.float32).reshape(8, 64)


class Torch:
    def __init__(self) -> None:
        import torch

        self.torch, self.kind = torch, torch.Tensor

    def put(self, array: Any) -> Any:
        return self.torch.from_numpy(array.copy()).cuda()

    def get(self, tensor: Any) -> Any:
        return tensor.cpu().numpy()

    def new_stream(self) -> Any:
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def is_idle(self) -> bool:
        return bool(self.torch.cuda.current_stream().query())


class CuPy:
    def __init__(self) -> None:
        import cupy

        self.cupy, self.kind = cupy, cupy.ndarray

    def put(self, array: Any) -> Any:
        return self.cupy.asarray(array)

    def get(self, array: Any) -> Any:
        return array.get()

    def new_stream(self) -> Any:
        return self.cupy.cuda.Stream(non_blocking=True)

    def is_idle(self) -> bool:
        return bool(self.cupy.cuda.get_current_stream().done)


def stall(library: Torch | CuPy) -> None:
    """Keeps the library's current stream busy for about a third of a second."""
    import torch

    stream = torch.cuda.current_stream()
    if isinstance(library, CuPy) and (address := library.cupy.cuda.get_current_stream().ptr):
        stream = torch.cuda.ExternalStream(address)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(600_000_000)


@pytest.fixture(params=[Torch, CuPy])
def library(request: pytest.FixtureRequest) -> Any:
    return request.param()


@pytest.fixture(scope="module")
def model_file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    graph = """pair (float[rows, 64] x) => (float[rows, 64] y, float[rows, 64] z) {
        y = Add(x, x) z = Neg(x) }"""
    return model_of(tmp_path_factory.mktemp("model") / "pair.onnx", graph)


@pytest.fixture
def model(model_file: Path) -> trt_rs.Session:
    return trt_rs.Session(model_file, device=DEVICE)


@pytest.mark.parametrize("check", [lines.session, lines.picture, lines.video, lines.text])
def test_the_manuals_lines(check: Callable[[str, Path], None], tmp_path: Path) -> None:
    if check is lines.video and not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    check(DEVICE, tmp_path)


def test_results_stay_valid(model: trt_rs.Session, library: Any) -> None:
    given = [X[:rows] + run for run, rows in enumerate([8, 8, 8, 2, 8, 2] * 4)]
    results = [model.run({"x": library.put(x)}) for x in given]
    for x, result in zip(given, results):
        assert isinstance(result["y"], library.kind)
        np.testing.assert_array_equal(library.get(result["y"]), 2 * x)
        np.testing.assert_array_equal(library.get(result["z"]), -x)


def test_views_and_threads(model: trt_rs.Session, library: Any) -> None:
    def work(run: int) -> None:
        with library.new_stream():
            x = library.put(X + run)
            for view in [x[::2], x.reshape(-1)[1:257].reshape(4, 64), x[:4]] * 3:
                y = model.run({"x": view})["y"]
                np.testing.assert_array_equal(library.get(y), 2 * library.get(view))

    work(0)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(6)))


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_run_is_in_order_with_the_callers_stream(
    model: trt_rs.Session, library: Any, own_stream: bool
) -> None:
    with library.new_stream() if own_stream else contextlib.nullcontext():
        x = library.put(X)
        # Kernels are loaded at their first launch, which may wait for the whole GPU.
        x += 0
        library.get(x + 1)
        queued = []
        # These are a shape's first run, a plain launch, a capture and replays.
        for run in range(1, 7):
            stall(library)
            x += 1
            y = model.run({"x": x})["y"]
            queued.append(not library.is_idle())
            later = y + 1
            np.testing.assert_array_equal(library.get(later), 2 * (X + run) + 1)
            del y, later
        # Only what sets a graph up may wait.
        assert any(queued[2:]), "the host waited for the stream in every run"


def test_the_engine_reads_the_callers_own_memory(model: trt_rs.Session) -> None:
    library = Torch()
    x = library.put(X)
    for _ in range(6):
        model.run({"x": x})
    # The run waits behind the stall, while another stream changes its input.
    other, changed = library.torch.cuda.Stream(), library.put(X + 1)
    with library.new_stream():
        for _ in range(6):
            model.run({"x": x})
        library.torch.cuda.synchronize()
        library.torch.cuda.reset_peak_memory_stats()
        before = library.torch.cuda.memory_allocated()
        stall(library)
        outputs = model.run({"x": x})
        assert library.torch.cuda.max_memory_allocated() - before == 2 * X.nbytes
        with library.torch.cuda.stream(other):
            x.copy_(changed)
        np.testing.assert_array_equal(library.get(outputs["y"]), 2 * (X + 1))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("left", [0, 4 * 1023])
def test_a_view_of_freed_storage_is_refused(model: trt_rs.Session, device: str, left: int) -> None:
    import torch

    block = torch.zeros(1024, device=device)
    views = [block[512:].view(8, 64), block.view(8, 128)[:, 1::2]]
    assert all(model.run({"x": view}) for view in views)
    block.untyped_storage().resize_(left)
    for view in views:
        with pytest.raises(trt_rs.InvalidInput, match="a shape but no memory"):
            model.run({"x": view})


def test_a_detector_takes_pixels_on_the_gpu(library: Any) -> None:
    detector = trt_rs.Detector(MODEL, device=DEVICE)
    expected = detector(PICTURE)
    pixels = library.put(expected.image())
    with library.new_stream():
        image = library.put(np.zeros_like(expected.image()))
        # A first use loads kernels, which would outlast the stall and hide a missing wait.
        image += image
        assert len(detector(image)) < 7
        stall(library)
        image += pixels
        # A torch tensor is RGB unless the caller says otherwise.
        found = detector(image, channels="bgr" if isinstance(library, Torch) else None)
    assert len(found) == 7
    np.testing.assert_array_equal(found.boxes, expected.boxes)
    np.testing.assert_array_equal(found.plot(), expected.plot())
