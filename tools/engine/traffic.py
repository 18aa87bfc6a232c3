"""Times a server with tritonclient, for speed_serve.py, and notes what would explain a low rate."""

import time
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
import psutil
from encoder import VOCABULARY
from serving import Arrays, Client, Server

MODEL = "bert"
# The time in which callers connect and a queue fills, which does not count.
SETTLING = 0.6


def request(tokens: int) -> Arrays:
    ids = np.random.default_rng(2).integers(0, VOCABULARY, (1, tokens), np.int32)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def callers(
    transport: str, port: int, tokens: int, count: int, start: float, end: float
) -> list[float]:
    """Sends one request after another on each of some threads. Returns the seconds that each took
    which ended between two times of the monotonic clock."""

    def call(_: int) -> list[float]:
        client, times = Client(transport, port), []
        inputs = client.inputs(request(tokens))
        while (sent := time.monotonic()) < end:
            client.raw.infer(
                MODEL, inputs, **({"client_timeout": 5} if transport == "grpc" else {})
            )
            if start <= (now := time.monotonic()) < end:
                times.append(now - sent)
        return times

    with ThreadPoolExecutor(count) as pool:
        return [seconds for times in pool.map(call, range(count)) for seconds in times]


def counters(server: Server) -> np.ndarray:
    totals = server.client("http").statistics(MODEL)
    parts = totals["inference_stats"]
    compute = sum(parts[f"compute_{part}"]["ns"] for part in ("input", "infer", "output"))
    process = psutil.Process(server.process.pid)
    own = sum(sum(it.cpu_times()[:2]) for it in [process, *process.children(recursive=True)])
    machine = sum(psutil.cpu_times()[:3])
    requests, batches = totals["inference_count"], totals["execution_count"]
    return np.array(
        [requests, batches, parts["queue"]["ns"], compute, own, machine, time.monotonic()]
    )


def measure(
    pool: Executor, server: Server, transport: str, tokens: int, threads: list[int], seconds: float
) -> dict[str, float]:
    """Each entry of `threads` is a process of the pool, with that many callers."""
    start = time.monotonic() + (SETTLING if sum(threads) > 1 else SETTLING / 4)
    port, end = server.ports[transport], start + seconds
    jobs = [pool.submit(callers, transport, port, tokens, count, start, end) for count in threads]
    time.sleep(max(start - time.monotonic(), 0))
    before = counters(server)
    time.sleep(max(end - time.monotonic(), 0))
    requests, batches, queue, compute, own, machine, wall = counters(server) - before
    times = 1e3 * np.concatenate([job.result() for job in jobs])
    figures = {
        "per_second": len(times) / seconds,
        "p50_ms": np.percentile(times, 50),
        "p99_ms": np.percentile(times, 99),
        "rows_in_a_batch": requests / batches,
        "queue_ms": queue / requests / 1e6,
        "batch_ms": compute / requests / 1e6,
        "server_cores": own / wall,
        "client_cores": (machine - own) / wall,
    }
    return {name: round(float(figure), 3) for name, figure in figures.items()}
