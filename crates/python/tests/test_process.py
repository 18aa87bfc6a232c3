"""Threads, signals, forks and exits. Whatever could hang or crash has an interpreter of its own."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest
import trt_rs
from support import BERT, MODEL, PICTURE, SCENES, python

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import trt_rs
from support import BERT, MODEL, PICTURE
detector = trt_rs.Detector(device="cpu")
image = detector(PICTURE).image()
"""


def test_threads_share_a_detector_and_an_embedder(detector: trt_rs.Detector) -> None:
    embedder = trt_rs.Embedder(BERT / "gelu", device="cpu", lazy=True)

    def work(scene: Path) -> list[object]:
        return [detector(scene).boxes.tolist(), embedder.encode(scene.stem).tolist()]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, SCENES * 2)) == list(map(work, SCENES)) * 2


def test_python_runs_during_a_call(detector: trt_rs.Detector) -> None:
    caller = threading.Thread(target=detector, args=[[PICTURE] * 20])
    ticks = [time.monotonic()]
    caller.start()
    while caller.is_alive():
        time.sleep(0.001)
        ticks.append(time.monotonic())
    longest = max(later - earlier for earlier, later in pairwise(ticks))
    assert longest < (ticks[-1] - ticks[0]) / 2


@pytest.mark.parametrize(
    "call",
    [
        "detector([image] * 20_000)",
        "detector([PICTURE] * 20_000)",
        "list(detector.stream([PICTURE.parent] * 2_000))",
        "trt_rs.Embedder(BERT / 'gelu', device='cpu').encode(['the cat sat ' * 99] * 500_000)",
    ],
)
def test_ctrl_c_stops_a_long_call(call: str) -> None:
    code = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
started = time.monotonic()
try:
    {call}
except KeyboardInterrupt:
    print(len(detector(image)), time.monotonic() - started < 10)
"""
    assert python(PRELUDE + code) == "7 True\n"


def test_an_array_may_be_unmapped_once_ctrl_c_has_ended_its_call() -> None:
    code = """
import mmap
detector = trt_rs.Detector(device="cpu", batch=32)
memory = mmap.mmap(-1, 600 * 800 * 3)
# As with shared memory, such an array does not keep its mapping open.
frame = np.ndarray((600, 800, 3), np.uint8, memory)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    detector([frame] * 800)
except KeyboardInterrupt:
    memory.close()
print(len(detector(image)))
"""
    assert python(PRELUDE + code) == "7\n"


def test_leaving_a_loop_ends_the_decoder(clip: Path) -> None:
    code = """
def threads():
    return len(os.listdir("/proc/self/task"))
time.sleep(0.2)
before = threads()
for frame in detector.track([sys.argv[1]] * 50):
    assert threads() > before
    break
while threads() > before:
    time.sleep(0.01)
try:
    os.wait()
except ChildProcessError:
    print("no child is left")
"""
    assert python(PRELUDE + code, clip) == "no child is left\n"


def test_use_after_a_fork_is_an_error(clip: Path) -> None:
    code = """
embedder, frames = trt_rs.Embedder(BERT / "gelu", device="cpu"), detector.track(sys.argv[1])
threading.Thread(target=detector, args=[[image] * 10]).start()
if os.fork() == 0:
    calls = [lambda: detector(image), lambda: embedder.encode("a"), lambda: next(frames)]
    for call in [*calls, lambda: trt_rs.Session(MODEL)]:
        try:
            call()
        except trt_rs.Forked as error:
            print("spawn" in str(error), end=" ")
    sys.exit()
print(os.wait()[1], len(detector(image)), len(list(frames)))
"""
    assert python(PRELUDE + code, clip) == "True True True True 0 7 6\n"


def test_a_fork_before_the_first_model_is_free() -> None:
    code = """
        import multiprocessing, sys, trt_rs
        detector = trt_rs.Detector(device="cpu", lazy=True)
        def count(path):
            return len(detector(path))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(count, sys.argv[1:] * 2))"""
    assert python(code, PICTURE) == "[7, 7]\n"


def test_the_interpreter_can_exit_while_threads_are_in_calls(clip: Path) -> None:
    code = """
def forever(call):
    while True:
        call()
for call in [lambda: detector(image), lambda: list(detector.track(sys.argv[1]))] * 2:
    threading.Thread(target=forever, args=[call], daemon=True).start()
time.sleep(0.5)
print("ending")
"""
    assert python(PRELUDE + code, clip) == "ending\n"


def test_the_interpreter_can_exit_while_a_call_is_logging() -> None:
    code = """
        import logging, sys, threading, time, trt_rs
        is_logging = threading.Event()
        def slowly(record):
            is_logging.set()
            for _ in range(100):
                time.sleep(0.002)
        class SlowToEnd:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.modules["slow"] = SlowToEnd()
        logging.getLogger("trt_rs").addFilter(slowly)
        threading.Thread(target=trt_rs.Session, args=sys.argv[1:], daemon=True).start()
        print(is_logging.wait(60))"""
    assert python(code, MODEL, CUDA_VISIBLE_DEVICES="") == "True\n"


def test_a_pipeline_with_a_password_is_refused_and_never_runs_python_again(
    detector: trt_rs.Detector,
) -> None:
    pipeline = "videotestsrc num-buffers=3 ! capssetter caps=video/x-raw,password=hunter2"
    with pytest.raises(trt_rs.Error, match="give the source as a URL|not installed") as caught:
        list(detector.stream(pipeline, give_up_after=1))
    assert "hunter2" not in str(caught.value)
