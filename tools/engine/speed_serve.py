"""Times `trt serve` against the library's own batched rate, and against Triton on the same plan.

The model is BERT-base in fp16 at 384 tokens, with random weights. Both servers get the same
config.pbtxt and the same clients. It also tries perf_analyzer, and prints rows for tools/speed/report.py.
With `--device cpu` it rehearses all that on a tiny model, and the figures mean nothing.

Needs onnx, onnxruntime, psutil and tritonclient[http,grpc]. Its peers are the packages perf-analyzer
and nvidia-pytriton, and for the latter torch and TensorRT-RTX's bindings.
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from encoder import encoder
from serving import TRANSPORTS, Bench, Server, running
from traffic import MODEL, measure, request

BATCH, TOKENS = 32, 384
# Four full batches of callers, over enough processes that Python's lock is no limit.
CROWD = [16] * 8
CONFIG = f"""
max_batch_size: {BATCH}
input [{{ name: "input_ids" data_type: TYPE_INT32 dims: {TOKENS} }},
       {{ name: "attention_mask" data_type: TYPE_INT32 dims: {TOKENS} }}]
output [{{ name: "logits" data_type: TYPE_FP32 dims: [{TOKENS}, 2] }}]
dynamic_batching {{}}
instance_group [{{ count: 2 }}]
"""
STARTED = time.monotonic()


def note(what: str) -> None:
    print(f"{time.monotonic() - STARTED:5.1f} s: {what}", file=sys.stderr, flush=True)


def attempt(what: str, work: Callable[[], Any]) -> Any:
    """The result, or `None` after a failure, which must not lose the other figures."""
    try:
        result = work()
    except Exception:  # noqa: BLE001
        note(f"{what} failed: {traceback.format_exc()}")
        return None
    note(f"{what}: {result if isinstance(result, dict | float) else 'done'}")
    return result


def shapes(rows: int) -> str:
    return f"input_ids:{rows}x{TOKENS},attention_mask:{rows}x{TOKENS}"


def prepare(bench: Bench) -> Path:
    """Fills the repository, and returns the model's file."""
    if bench.device == "cpu":
        bench.add(MODEL, encoder(1, 64, TOKENS, np.float32), CONFIG)
        return bench.folder / "models" / MODEL / "1/model.onnx"
    source, plan = bench.folder / "bert.onnx", bench.folder / "models" / MODEL / "1/model.plan"
    onnx.save(encoder(12, 768, TOKENS, np.float16), source)
    plan.parent.mkdir(parents=True)
    (plan.parent.parent / "config.pbtxt").write_text(CONFIG)
    build = [str(bench.program), "build", str(source), "-o", str(plan), "--device", bench.device]
    build += [f"--minShapes={shapes(1)}", f"--maxShapes={shapes(BATCH)}"]
    subprocess.run(build, stdout=sys.stderr, check=True)
    return plan


@contextlib.contextmanager
def triton(folder: Path, file: Path) -> Iterator[Server]:
    """Starts the Triton of nvidia-pytriton by itself, which spares it that package's proxy."""
    package = importlib.util.find_spec("pytriton")
    assert package and package.submodule_search_locations, "nvidia-pytriton is not installed"
    home = Path(package.submodule_search_locations[0]) / "tritonserver"
    model = folder / "triton" / MODEL
    (model / "1").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("triton_model.py"), model / "1/model.py")
    stub = (
        home
        / "python_backend_stubs"
        / sysconfig.get_python_version()
        / "triton_python_backend_stub"
    )
    backends = shutil.copytree(home / "backends", folder / "backends")
    Path(shutil.copy(stub, backends / "python")).chmod(0o755)
    own = 'backend: "python"'
    for key, text in {"file": file, "path": ":".join(sys.path)}.items():
        own += f' parameters {{ key: "{key}" value {{ string_value: "{text}" }} }}'
    # The model takes the GPU by itself, and its tensors are on the host, so Triton need not know of it.
    config = CONFIG.replace("count: 2", "count: 2 kind: KIND_CPU")
    (model / "config.pbtxt").write_text(config + own)

    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = {"http": one.getsockname()[1], "grpc": two.getsockname()[1]}
    command = [str(home / "bin/tritonserver"), f"--model-repository={model.parent}"]
    command += [f"--backend-directory={backends}", "--allow-metrics=false"]
    for name, port in ports.items():
        command += [f"--{name}-address=127.0.0.1", f"--{name}-port={port}"]
    libraries = [home.parent.with_name("nvidia_pytriton.libs"), os.getenv("LD_LIBRARY_PATH")]
    libraries.append(sysconfig.get_config_var("LIBDIR"))
    variables = {
        "LD_LIBRARY_PATH": ":".join(str(it) for it in libraries if it),
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": ":".join(sys.path),
    }
    with running(command, folder / "triton.log", **variables) as server:
        server.ports = ports
        yield server


def library_rate(bench: Bench, plan: Path, seconds: float) -> dict[str, float]:
    """Whole batches through `Context::run`, from host to host."""
    command = [
        str(bench.program),
        "bench",
        str(plan),
        "--json",
        "--layers=0",
        f"--duration={seconds}",
    ]
    command += [f"--shapes={shapes(BATCH)}", "--device", bench.device]
    times = json.loads(subprocess.check_output(command))["latency_ms"]
    total, compute = times["total"]["p50"], times["compute"]["p50"]
    return {"per_second": 1e3 * BATCH / total, "batch_ms": total, "compute_ms": compute}


def check_peer(ours: Server, theirs: Server, seconds: float) -> bool:
    """Waits for Triton, and holds its result against ours."""
    try:
        theirs.wait_for("Started HTTPService", seconds)
        a, b = (
            it.client("grpc").infer(MODEL, request(TOKENS)).as_numpy("logits")
            for it in (ours, theirs)
        )
        np.testing.assert_allclose(a, b, atol=0.05, equal_nan=False)
    except Exception:
        theirs.process.kill()
        note(f"Triton's log ends:\n{theirs.last_words()}")
        raise
    return True


def analyze(server: Server, transport: str) -> float:
    """The rate that perf_analyzer reports. It times so short a run only to the whole second."""
    command = [
        "perf_analyzer",
        "-m",
        MODEL,
        "-i",
        transport,
        "-u",
        f"127.0.0.1:{server.ports[transport]}",
    ]
    command += ["--concurrency-range", "64", "--request-count", "2048", "--input-data", "zero"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=8, check=False)
    rate = re.search(r"Throughput: (\S+) infer/sec", run.stdout)
    assert run.returncode == 0 and rate and "Execution count" in run.stdout, run.stdout + run.stderr
    return float(rate[1])


def rows(figures: dict[str, Any]) -> list[dict[str, Any]]:
    def row(work: str, names: tuple[str, str], field: str, target: float) -> dict[str, Any]:
        ours, theirs = ((figures.get(name) or {}).get(field) for name in names)
        is_rate = field == "per_second"
        form = "{:,.0f} a second" if is_rate else "{:.2f} ms"
        measured = " and ".join(form.format(it) if it else "no figure" for it in (ours, theirs))
        result = ours / theirs if ours and theirs else None
        return {
            "work": work,
            "measured": measured,
            "result": result,
            "target": target,
            "at_least": is_rate,
        }

    table = []
    for transport, name in (("http", "HTTP"), ("grpc", "gRPC")):
        crowd, lone = (
            (f"trt {transport} {it}", f"triton {transport} {it}") for it in ("crowd", "lone")
        )
        work = f"`trt serve` over {name}, BERT-base at {TOKENS} tokens, {sum(CROWD)} callers, against `Context::run` in batches of {BATCH}"
        table += [
            row(work, (crowd[0], "library"), "per_second", 0.8),
            row(
                "The same, against Triton's Python backend on the same plan", crowd, "per_second", 1
            ),
            row(f"A lone request's p50 over {name}, against that Triton's", lone, "p50_ms", 1),
            row("Its p99", lone, "p99_ms", 1),
        ]
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="trt")
    parser.add_argument("--device", default="0")
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of each timing")
    parser.add_argument(
        "--patience", type=float, default=40, help="how much later than ours Triton may be up"
    )
    args = parser.parse_args()
    figures: dict[str, Any] = {}

    def record(name: str, work: Callable[[], Any]) -> None:
        figures[name] = attempt(name, work)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(args.program, args.device, folder)
        pool = ProcessPoolExecutor(len(CROWD), multiprocessing.get_context("spawn"))
        stack.enter_context(pool)
        # The clients' processes start, and the servers compile their kernels, side by side.
        clients = [pool.submit(request, TOKENS) for _ in CROWD]
        file = prepare(bench)
        note("the model is built")
        peer = attempt("launching Triton", lambda: stack.enter_context(triton(folder, file)))
        servers = {"trt": stack.enter_context(bench.serve())}
        note("trt serve is ready")
        if peer and attempt("Triton", partial(check_peer, servers["trt"], peer, args.patience)):
            servers["triton"] = peer
        wait(clients)
        if args.device != "cpu":
            record("library", partial(library_rate, bench, file, args.seconds))
        for name, server in servers.items():
            for transport in TRANSPORTS:
                for load, threads in (("lone", [1]), ("crowd", CROWD)):
                    timing = partial(
                        measure, pool, server, transport, TOKENS, threads, args.seconds
                    )
                    record(f"{name} {transport} {load}", timing)
        for transport in TRANSPORTS:
            record(f"perf_analyzer {transport}", partial(analyze, servers["trt"], transport))
        print(json.dumps({"rows": rows(figures), "figures": figures}), flush=True)


if __name__ == "__main__":
    main()
