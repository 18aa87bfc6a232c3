"""Times `Context::run` against ONNX Runtime's TensorRT-RTX provider, from host to host.

Both run YOLOv5n, ResNet-50 and BERT-base in fp16 at batch 1, with inputs in ordinary memory. The
last two have random weights. It prints rows for tools/speed/report.py.

Needs a GPU, torch, torchvision, transformers, onnxruntime and onnxruntime-ep-nv-tensorrt-rtx-cu13.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Barrier, Lock
from typing import Any

import numpy as np
import torch

RUNS = 500
TYPES = {"tensor(float16)": np.float16, "tensor(int64)": np.int64}


def export(model: torch.nn.Module, inputs: dict[str, torch.Tensor], path: Path) -> Path:
    arguments = tuple(tensor.cuda() for tensor in inputs.values())
    model = model.eval().half().cuda()
    torch.onnx.export(model, arguments, path, input_names=[*inputs], opset_version=17, dynamo=False)
    return path


def resnet(work: Path) -> Path:
    from torchvision.models import resnet50

    images = torch.rand(1, 3, 224, 224).half()
    return export(resnet50(zero_init_residual=False), {"images": images}, work / "resnet.onnx")


def bert(work: Path) -> Path:
    from transformers import BertConfig, BertForQuestionAnswering

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = BertForQuestionAnswering(BertConfig(attn_implementation="eager"))

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs = self.model(input_ids=ids, attention_mask=mask)
            return outputs.start_logits, outputs.end_logits

    ids = torch.arange(384)[None]
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return export(Logits(), inputs, work / "bert.onnx")


def provider(model: Path) -> Any:
    import onnxruntime
    import onnxruntime_ep_nv_tensorrt_rtx as plugin

    onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    devices = [it for it in onnxruntime.get_ep_devices() if it.ep_name == plugin.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(devices[:1], {"enable_cuda_graph": "1"})
    return onnxruntime.InferenceSession(model, options)


def bound(session: Any, inputs: dict[str, np.ndarray]) -> Callable[[], list[np.ndarray]]:
    """A run on device tensors that stay in place, as a CUDA graph needs, through pinned buffers."""
    binding = session.io_binding()

    def pair(bind: Any, name: str, like: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        host = torch.from_numpy(like).pin_memory()
        device = host.cuda()
        bind(name, "cuda", 0, like.dtype, like.shape, device.data_ptr())
        return host, device

    ins = [pair(binding.bind_input, name, values) for name, values in inputs.items()]
    examples = zip(session.get_outputs(), session.run(None, inputs))
    outs = [pair(binding.bind_output, output.name, values) for output, values in examples]
    results = [host.numpy() for host, _ in outs]
    sources = [torch.from_numpy(values) for values in inputs.values()]

    def run() -> list[np.ndarray]:
        for source, (host, device) in zip(sources, ins):
            device.copy_(host.copy_(source), non_blocking=True)
        torch.cuda.synchronize()
        session.run_with_iobinding(binding)
        for host, device in outs:
            host.copy_(device, non_blocking=True)
        torch.cuda.synchronize()
        return results

    return run


def median_ms(run: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times)


def compare(
    program: Path, model: Path | Callable[[Path], Path], ready: Barrier, turn: Lock
) -> dict[str, float]:
    """The models are prepared side by side, and then timed one at a time."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        try:
            model = model if isinstance(model, Path) else model(work)
            bench = [str(program), "bench", str(model), "--json", "--layers", "0", "--iterations"]
            with subprocess.Popen([*bench, "1"], stdout=subprocess.DEVNULL):
                session = provider(model)
                inputs = {it.name: np.ones(it.shape, TYPES[it.type]) for it in session.get_inputs()}
                ways = {"plain": lambda: session.run(None, inputs), "bound": bound(session, inputs)}
                for run in ways.values():
                    median_ms(run)
                for plain, other in zip(ways["plain"](), ways["bound"]()):
                    np.testing.assert_array_equal(plain, other)
        except BaseException:
            ready.abort()
            raise
        ready.wait()
        with turn:
            report = json.loads(subprocess.check_output([*bench, str(RUNS)]))
            theirs = {way: median_ms(run) for way, run in ways.items()}
        # A process that ends would disturb those that are still being timed.
        ready.wait()
    return {"ours": report["latency_ms"]["total"]["p50"], **theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="trt")
    parser.add_argument("yolo", type=Path, help="YOLOv5n as ONNX, in fp16")
    args = parser.parse_args()
    models = {"YOLOv5n": args.yolo, "ResNet-50": resnet, "BERT-base at 384 tokens": bert}
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as shared, ProcessPoolExecutor(len(models), spawn) as pool:
        ready, turn = shared.Barrier(len(models)), shared.Lock()
        jobs = {
            name: pool.submit(compare, args.program, model, ready, turn)
            for name, model in models.items()
        }
        failures = [repr(error) for job in jobs.values() if (error := job.exception())]
        if failures:
            raise SystemExit("\n".join(failures))
        figures = {name: job.result() for name, job in jobs.items()}
    rows = []
    for name, times in figures.items():
        theirs = min(times["plain"], times["bound"])
        rows.append(
            {
                "work": f"`Context::run` on {name}, against ONNX Runtime's TensorRT-RTX provider",
                "measured": f"{times['ours']:.3f} ms and {theirs:.3f} ms",
                "result": times["ours"] / theirs,
                "target": 1,
                "at_least": False,
            }
        )
    print(json.dumps({"rows": rows, "ms": figures}))


if __name__ == "__main__":
    main()
