"""Checks `trt serve` while it is busy: a swap of versions, SIGTERM, and ten times its capacity.

Needs tritonclient[http,grpc], onnx and onnxruntime. The test suite runs each check.
"""

import contextlib
import itertools
import re
import socket
import statistics
import struct
import threading
import time
import urllib.request
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from serving import (
    TRANSPORTS,
    Bench,
    Client,
    Server,
    has_status,
    parse,
    refused,
    run_checks,
    scaling,
    wait_until,
)
from tritonclient.utils import InferenceServerException

Step = Callable[[Client], None]
# Each request carries a number of its own, so that no answer can pass for another's.
NUMBERS = itertools.count(1)


@contextlib.contextmanager
def crowd(server: Server, steps: Sequence[tuple[str, Step]]) -> Iterator[None]:
    """Repeats each step on a thread and a client of its own. A step's failure is raised at the end."""
    is_over = threading.Event()

    def repeat(transport: str, step: Step) -> None:
        client = server.client(transport)
        while not is_over.is_set():
            step(client)

    with ThreadPoolExecutor(len(steps)) as pool:
        threads = [pool.submit(repeat, *step) for step in steps]
        try:
            yield
        finally:
            is_over.set()
            for thread in threads:
                thread.result()


def metric(server: Server, name: str) -> float:
    with urllib.request.urlopen(f"http://127.0.0.1:{server.ports['http']}/metrics") as reply:
        return sum(map(float, re.findall(rf"(?m)^{name}\b\S* (\S+)$", reply.read().decode())))


@contextlib.contextmanager
def scaled(server: Server) -> Iterator[Callable[[int], None]]:
    """Keeps calling a model whose version N multiplies by N. Every request must succeed, with the
    result of the version that it names. It gives a way to wait for new replies from a version."""
    seen: set[tuple[str, int]] = set()

    def call(client: Client) -> None:
        x = np.full((1, 3), next(NUMBERS), np.float32)
        result = client.infer("scale", {"x": x})
        reply = result.get_response()
        version = int(reply["model_version"] if client.transport == "http" else reply.model_version)
        np.testing.assert_array_equal(result.as_numpy("y"), version * x)
        seen.add((client.transport, version))

    def wait_for(version: int) -> None:
        seen.clear()
        wait_until(lambda: all((transport, version) in seen for transport in TRANSPORTS))

    with crowd(server, [(transport, call) for transport in [*TRANSPORTS] * 4]):
        yield wait_for


def swap(bench: Bench) -> None:
    """Clients load new versions, and then one that is broken."""
    bench.add("scale", scaling(1), "max_batch_size: 4")
    with bench.serve() as server, scaled(server) as wait_for:
        wait_for(1)
        for version, client in enumerate(server.clients(), 2):
            bench.add("scale", scaling(version), version=version)
            client.raw.load_model("scale")
            assert not client.raw.is_model_ready("scale", str(version - 1))
            wait_for(version)
        broken = bench.folder / "models/scale/4/model.onnx"
        broken.parent.mkdir()
        broken.write_bytes(scaling(4).SerializeToString()[:40])
        with refused(400, "version 4"):
            client.raw.load_model("scale")
        wait_for(3)


def poll(bench: Bench) -> None:
    """The server finds a new version by itself."""
    bench.add("scale", scaling(3), "max_batch_size: 4", version=3)
    polling = "--model-control-mode poll --repository-poll-secs 0.05"
    with bench.serve(polling) as server, scaled(server) as wait_for:
        wait_for(3)
        bench.add("scale", scaling(5), version=5)
        wait_for(5)
        with refused(403, "--model-control-mode"):
            server.client("grpc").raw.unload_model("scale")


def sigterm(bench: Bench) -> None:
    """Requests that are queued when the signal comes get their answers, and the exit code is 0."""
    bench.add(
        "scale",
        scaling(2),
        "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 2000000 }",
    )
    with bench.serve() as server, ThreadPoolExecutor(4) as pool:

        def call(transport: str) -> None:
            x = np.full((1, 3), next(NUMBERS), np.float32)
            y = server.client(transport).infer("scale", {"x": x}).as_numpy("y")
            np.testing.assert_array_equal(y, 2 * x)

        idle = server.clients()
        assert all(client.raw.is_server_ready() for client in idle)
        calls = [pool.submit(call, transport) for transport in [*TRANSPORTS] * 2]
        wait_until(lambda: metric(server, "nv_inference_pending_request_count") == 4)
        server.process.terminate()
        for it in calls:
            it.result()
        assert server.process.wait(8) == 0


def overload(bench: Bench) -> None:
    """Ten times as many callers as the server has places, beside clients that stall or vanish."""
    side, queue, batch = 256, 4, 2
    # Each product shifts the columns by one, so the model is slow and its result is exact.
    products = " ".join(f"x{it + 1} = MatMul(x{it}, shift)" for it in range(side // 2))
    graph = (
        f"(float[n, {side}, {side}] x0) => (float[n, {side}, {side}] x{side // 2}) {{ {products} }}"
    )
    shift = np.roll(np.eye(side, dtype=np.float32), 1, axis=1)
    bench.add("slow", parse(graph, shift=shift), f"max_batch_size: {batch}")
    pattern = np.arange(side * side, dtype=np.float32).reshape(1, side, side)
    answered: list[float] = []
    turned_away: list[float] = []

    def call(client: Client) -> None:
        x, started = pattern + next(NUMBERS), time.monotonic()
        try:
            y = client.infer("slow", {"x0": x}).as_numpy(f"x{side // 2}")
        except InferenceServerException as error:
            assert has_status(error, 503), error
            turned_away.append(time.monotonic() - started)
            time.sleep(0.1)
        else:
            answered.append(time.monotonic() - started)
            np.testing.assert_array_equal(y, np.roll(x, side // 2, axis=2))

    held: deque[socket.socket] = deque()

    def hold(connection: socket.socket) -> None:
        """The oldest stalled client gives up, so that their number is steady."""
        held.append(connection)
        if len(held) > 32:
            held.popleft().close()
        time.sleep(0.1)

    def misbehave(share: float, vanishes: bool, client: Client) -> None:
        """Sends a share of a request, and then either resets the connection or never reads from it."""
        body, length = client.raw.generate_request_body(client.inputs({"x0": pattern}))
        head = f"POST /v2/models/slow/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        whole = f"{head}Inference-Header-Content-Length: {length}\r\n\r\n".encode() + body
        connection = socket.create_connection(("127.0.0.1", server.ports["http"]))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.sendall(whole[: int(share * len(whole))])
        if vanishes:
            time.sleep(0.02)
            connection.close()
        else:
            hold(connection)

    def cancel(client: Client) -> None:
        pending = client.raw.async_infer("slow", client.inputs({"x0": pattern}), lambda **_: None)
        time.sleep(0.02)
        pending.cancel()

    def stall_a_call(client: Client) -> None:
        """Opens a gRPC call, and sends only the start of its message."""
        fields = {":method": "POST", ":scheme": "http", ":authority": "localhost"}
        fields[":path"] = "/inference.GRPCInferenceService/ModelInfer"
        head = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in fields.items()).encode()
        data = struct.pack(">BI", 0, pattern.nbytes) + bytes(10_000)
        connection = socket.create_connection(("127.0.0.1", server.ports["grpc"]))
        sent = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        # HTTP/2's frames of settings, headers and data, each with its type, flags and stream.
        for start, payload in (((4, 0, 0), b""), ((1, 4, 1), head), ((0, 0, 1), data)):
            sent += len(payload).to_bytes(3) + struct.pack(">BBI", *start) + payload
        connection.sendall(sent)
        hold(connection)

    def peak_after(refusals: int, answers: int) -> float:
        """The server's largest memory so far, in megabytes."""
        wait_until(lambda: len(turned_away) >= refusals and len(answered) >= answers, 120)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1e3

    steps: list[tuple[str, Step]] = [(it, call) for it in [*TRANSPORTS] * (5 * (queue + batch))]
    for share, vanishes in itertools.product([0.0001, 0.5, 1], [False, True]):
        steps.append(("http", partial(misbehave, share, vanishes)))
    steps += [("grpc", cancel), ("grpc", stall_a_call)]
    with bench.serve(
        f"--queue {queue} --max-bytes 1000000 --max-bytes-in-flight 16000000"
    ) as server:
        with crowd(server, steps):
            early = peak_after(1500, 20)
            # These requests hold 500 MB.
            late = peak_after(len(turned_away) + 2000, len(answered) + 20)
            assert all(client.raw.is_server_ready() for client in server.clients())
        assert metric(server, "trt_bytes_in_flight") > 0
        for connection in held:
            connection.close()
        refusal, answer = statistics.median(turned_away), statistics.median(answered)
        print(
            f"{len(answered)} answers in {answer:.3f} s, {len(turned_away)} refusals in {refusal:.3f} s"
        )
        print(f"peak memory went from {early:.0f} MB to {late:.0f} MB")
        assert late < early + 32 and refusal < answer / 2
        wait_until(lambda: metric(server, "trt_bytes_in_flight") == 0)
        for client in server.clients():
            assert client.infer("slow", {"x0": pattern}).as_numpy(f"x{side // 2}").any()


if __name__ == "__main__":
    run_checks(__doc__, [swap, poll, sigterm, overload])
