"""Times `/embed` of `bert serve` beside batched fp16 sentence-transformers, with MiniLM.

Needs psutil and sentence-transformers, and downloads the model unless it is in the Hugging Face
cache. Prints the speed table's rows as JSON, with a profile of each run.

sentence-transformers gets all the texts in one call, and its best batch size counts. The server
gets them from clients on loopback, which read each whole reply but do not parse it.
"""

import argparse
import contextlib
import json
import multiprocessing
import shutil
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TARGET = 3
# The texts in a request, and the connections. The first is the table's, and TEI's largest request.
LOADS = [(32, 64), (256, 16), (1, 1)]
BATCHES = 64, 256, 1024
# One Python process can use only one core.
CLIENT_PROCESSES = 4


def read_texts(squad: Path, count: int) -> dict[str, list[str]]:
    """`count` short texts, and half as many long ones."""
    articles = json.loads(squad.read_bytes())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    questions = [asked["question"] for paragraph in paragraphs for asked in paragraph["qas"]]
    passages = [paragraph["context"] for paragraph in paragraphs]
    return {
        "questions": [questions[at % len(questions)] for at in range(count)],
        "passages": [passages[at % len(passages)] for at in range(count // 2)],
    }


def body(texts: list[str]) -> bytes:
    return json.dumps({"inputs": texts, "truncate": True}).encode()


def converse(port: int, bodies: list[bytes], start: float, end: float) -> list[float]:
    """Sends requests one after another, and returns the time of each that ended in the interval."""
    head = b"POST /embed HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
    requests, times, sent = [head % len(it) + it for it in bodies], [], 0
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as replies:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        room = memoryview(bytearray(4 << 20))
        while (began := time.monotonic()) < end:
            link.sendall(requests[sent % len(requests)])
            sent += 1
            if b" 200 " not in (status := replies.readline()):
                raise RuntimeError(f"the server said {status!r}")
            while (line := replies.readline()).strip():
                if line.startswith(b"content-length:"):
                    length = int(line[15:])
            if replies.readinto(room[:length]) != length:
                raise RuntimeError("a reply was cut short")
            if start <= (ended := time.monotonic()) < end:
                times.append(ended - began)
    return times


def clients(port: int, bodies: list[bytes], turns: range, start: float, end: float) -> Any:
    """The times of one process's connections, and the share of a core that it used."""
    used, began = time.process_time(), time.monotonic()

    def one(turn: int) -> list[float]:
        first = turn % len(bodies)
        return converse(port, bodies[first:] + bodies[:first], start, end)

    with ThreadPoolExecutor(len(turns)) as threads:
        times = [each for found in threads.map(one, turns) for each in found]
    return times, (time.process_time() - used) / (time.monotonic() - began)


class Server:
    """`bert serve`, which starts to build its engine at once."""

    def __init__(self, program: Path, device: str) -> None:
        command = [str(program), "serve", "--port=0", f"--model={MODEL}", f"--device={device}"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.port = 0

    def wait(self) -> None:
        for line in self.process.stderr or []:
            print(line, end="")
            if line.startswith("ready"):
                self.port = int(line.rsplit(":", 1)[1].split("/")[0])
                return
        raise SystemExit("bert serve ended before it was ready")

    def fetch(self, path: str, data: bytes | None = None) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"http://127.0.0.1:{self.port}{path}", data).read().decode()

    def counts(self) -> dict[str, float]:
        lines = [line.rsplit(" ", 1) for line in self.fetch("/metrics").splitlines()]
        found = {name.removeprefix("trt_text_"): float(it) for name, it in lines if name[0] != "#"}
        cpu = psutil.Process(self.process.pid).cpu_times()
        return found | {"user": cpu.user, "system": cpu.system, "time": time.monotonic()}

    def load(self, pool: Any, texts: list[str], size: int, links: int, seconds: float) -> Any:
        """The rate under one load, and what tells which part bounds it."""
        bodies = [body(texts[at : at + size]) for at in range(0, len(texts) - size + 1, size)]
        start = time.monotonic() + seconds / 4
        turns = [range(first, links, CLIENT_PROCESSES) for first in range(CLIENT_PROCESSES)]
        work = [(self.port, bodies, it, start, start + seconds) for it in turns if it]
        running = pool.starmap_async(clients, work, chunksize=1)
        time.sleep(seconds / 4)
        before = self.counts()
        time.sleep(seconds * 0.9)
        spent = {name: it - before.get(name, 0) for name, it in self.counts().items()}
        busy = gpu_busy()
        parts, shares = zip(*running.get())
        times = sorted(each for found in parts for each in found)
        batches = spent["batch_size_count"]
        if not times or not batches:
            raise SystemExit("no request ended in time; give more --seconds")
        return {
            "texts_in_a_request": size,
            "connections": links,
            "texts_per_second": len(times) * size / seconds,
            "p50_ms": statistics.median(times) * 1e3,
            "p99_ms": times[len(times) * 99 // 100] * 1e3,
            "tokens_per_second": spent["tokens_total"] / spent["time"],
            # Near 100, the engine is the bound, and then its batches should be full.
            "gpu_busy_percent": busy,
            "share_not_padding": spent["tokens_total"] / spent["padded_tokens_total"],
            "padded_tokens_in_a_batch": spent["padded_tokens_total"] / batches,
            "batch_ms": spent["batch_seconds_sum"] / batches * 1e3,
            # Near 4 while the GPU has time to spare, copying the outputs is the bound.
            "inference_workers_busy": spent["batch_seconds_sum"] / spent["time"],
            # Near the number of cores, tokenising is the bound.
            "requests_tokenising": spent["tokenize_seconds_sum"] / spent["time"],
            "server_user_cores": spent["user"] / spent["time"],
            "server_system_cores": spent["system"] / spent["time"],
            # Near 1, the clients are the bound.
            "busiest_client_cores": max(shares),
        }


def gpu_busy() -> list[int]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    said = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return [int(word) for word in said.split() if word.isdigit()]


def peer_rate(peer: Any, texts: list[str], batch: int) -> float:
    """The better of two runs, of which the first also warms up."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        peer.encode(texts, batch_size=batch)
        times.append(time.perf_counter() - started)
    return len(texts) / min(times)


def measure(args: argparse.Namespace, server: Server, pool: Any) -> dict[str, Any]:
    # The import takes seconds, in which the server builds its engine.
    from sentence_transformers import SentenceTransformer

    on_gpu = args.device != "cpu"
    peer = SentenceTransformer(MODEL, device=f"cuda:{args.device}" if on_gpu else "cpu")
    peer = peer.half() if on_gpu else peer
    server.wait()
    figures: dict[str, Any] = {"rows": [], "cores": len(psutil.Process().cpu_affinity())}
    for name, texts in read_texts(args.squad, args.texts).items():
        ours = json.loads(server.fetch("/embed", body(texts[:240])))
        vectors = peer.encode(texts[:240], normalize_embeddings=True).astype("float32")
        cosine = float((vectors * ours).sum(axis=1).min())
        if cosine < 0.998:
            raise SystemExit(f"the two agree on the {name} only to a cosine of {cosine}")
        theirs = {batch: peer_rate(peer, texts, batch) for batch in BATCHES}
        loads = [
            server.load(pool, texts, size, links, args.seconds / (2 if at else 1))
            for at, (size, links) in enumerate(LOADS)
        ]
        rate, best = loads[0]["texts_per_second"], max(theirs.values())
        row = {
            "work": f"`/embed` with MiniLM on SQuAD's {name}, against sentence-transformers",
            "measured": f"{rate:,.0f} and {best:,.0f} texts a second",
            "result": round(rate / best, 3),
            "target": TARGET,
            "at_least": True,
        }
        figures["rows"].append(row)
        figures[name] = {"least_cosine": cosine, "peer_by_batch": theirs, "server": loads}
        print(name, json.dumps(figures[name], indent=1))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the bert command")
    parser.add_argument("squad", type=Path, help="questions and passages, as SQuAD JSON")
    parser.add_argument("--device", default="0", help="a GPU's index, or cpu")
    parser.add_argument("--texts", type=int, default=4096, help="how many short texts there are")
    parser.add_argument("--seconds", type=float, default=1.5, help="how long the first load lasts")
    args = parser.parse_args()
    # The clients are forked before torch has started any thread.
    with multiprocessing.get_context("fork").Pool(CLIENT_PROCESSES) as pool:
        server = Server(args.program, args.device)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                figures = measure(args, server, pool)
        finally:
            server.process.terminate()
            server.process.wait()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
