"""What the checks and the benchmark of `trt serve` share: a server, its clients and small models."""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

Arrays = dict[str, np.ndarray]
TRANSPORTS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
# What gRPC calls each status of HTTP.
CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "RESOURCE_EXHAUSTED",
    415: "INVALID_ARGUMENT",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
}


class Client:
    """tritonclient over one transport, with arrays in and out."""

    def __init__(self, transport: str, port: int) -> None:
        self.transport, self.library = transport, TRANSPORTS[transport]
        self.raw = self.library.InferenceServerClient(f"127.0.0.1:{port}")

    def inputs(self, arrays: Arrays, **options: bool) -> list[Any]:
        return [
            self.library.InferInput(
                name, list(array.shape), np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array, **options)
            for name, array in arrays.items()
        ]

    def infer(self, model: str, arrays: Arrays, **options: Any) -> Any:
        return self.raw.infer(model, self.inputs(arrays), **options)

    def ask(self, method: str, *arguments: str) -> Any:
        """A reply as JSON. That of gRPC leaves out zeros, and has large integers as text."""
        options = {"as_json": True} if self.transport == "grpc" else {}
        return getattr(self.raw, method)(*arguments, **options)

    def statistics(self, model: str) -> Any:
        return self.ask("get_inference_statistics", model)["model_stats"][-1]


def has_status(error: InferenceServerException, status: int) -> bool:
    return error.status() in (str(status), f"StatusCode.{CODES[status]}")


@contextlib.contextmanager
def refused(status: int, *phrases: str) -> Iterator[None]:
    try:
        yield
    except InferenceServerException as error:
        assert has_status(error, status) and all(it in error.message() for it in phrases), error
    else:
        raise AssertionError(f"nothing was refused with {phrases}")


def wait_until(holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "the wait was in vain"
        time.sleep(0.01)


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    log: Path
    ports: dict[str, int]

    def client(self, transport: str) -> Client:
        return Client(transport, self.ports[transport])

    def clients(self) -> list[Client]:
        return [self.client(transport) for transport in TRANSPORTS]

    def last_words(self) -> str:
        """The end of its log, without the padding of Triton's tables."""
        return re.sub(r"([ -])\1{3,}", r"\1", self.log.read_text())[-6000:]

    def wait_for(self, pattern: str, seconds: float = 60) -> re.Match[str]:
        """Waits until its log has this."""
        wait_until(
            lambda: re.search(pattern, self.log.read_text()) or self.process.poll() is not None,
            seconds,
        )
        found = re.search(pattern, self.log.read_text())
        assert found, f"it ended with {self.process.returncode}"
        return found


@contextlib.contextmanager
def running(command: list[str], log: Path, **variables: str) -> Iterator[Server]:
    """A server's process. It is ended with its children, and its log goes with any failure."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env=os.environ | variables, process_group=0
        )
    server = Server(process, log, {})
    try:
        yield server
    except BaseException as error:
        error.add_note(f"The server's log ends:\n{server.last_words()}")
        raise
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass
class Bench:
    """A repository to fill, and the program that serves it."""

    program: Path
    device: str
    folder: Path

    def add(self, name: str, model: onnx.ModelProto, config: str = "", version: int = 1) -> None:
        """The version appears whole, as it must for a server that polls."""
        folder = self.folder / "models" / name
        (folder / ".new").mkdir(parents=True)
        onnx.save(model, folder / ".new" / "model.onnx")
        if config:
            (folder / "config.pbtxt").write_text(config)
        (folder / ".new").rename(folder / str(version))

    @contextlib.contextmanager
    def serve(self, flags: str = "", **variables: str) -> Iterator[Server]:
        command = [str(self.program), "serve", "--model-repository", str(self.folder / "models")]
        command += f"--device {self.device} --http-port 0 --grpc-port 0 {flags}".split()
        with running(command, self.folder / "log", **variables) as server:
            ports = server.wait_for(r"http://\S+:(\d+) and grpc://\S+:(\d+)\n").groups()
            server.ports = dict(zip(TRANSPORTS, map(int, ports)))
            # TensorRT-RTX compiles for up to 20 s for each model, and then for each size of batch.
            server.wait_for(r"serving \d+ model", 60 if self.device == "cpu" else 150)
            yield server


def run_checks(description: str, checks: list[Callable[[Bench], None]]) -> None:
    """The `main` of a script of checks. Each gets an empty repository."""
    named = {check.__name__: check for check in checks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("program", type=Path, help="trt")
    parser.add_argument("checks", nargs="+", choices=named)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for name in args.checks:
        with tempfile.TemporaryDirectory() as folder:
            named[name](Bench(args.program, args.device, Path(folder)))


def parse(graph: str, **weights: np.ndarray) -> onnx.ModelProto:
    """A model from ONNX's own text form."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> model {graph}')
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def scaling(factor: float) -> onnx.ModelProto:
    graph = "(float[n, 3] x) => (float[n, 3] y) { y = Mul(x, factor) }"
    return parse(graph, factor=np.full((1, 1), factor, np.float32))


def reference(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip((it.name for it in model.graph.output), session.run(None, inputs)))
