"""The model that speed_serve.py gives to Triton's Python backend, the only one that its wheel has.

It is what a careful user would write. On a GPU it runs the same plan as `trt serve`, with pinned
memory and a CUDA graph for each size of batch. Tensors pass by DLPack, with no copy, which also
avoids the backend's own conversion, as that needs NumPy 1.
"""

import importlib
import importlib.util
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

INPUTS, OUTPUT = ["input_ids", "attention_mask"], "logits"
# For each input, the arrays of a batch's requests. The result has at least their rows.
Run = Callable[[list[list[np.ndarray]]], np.ndarray]


def on_cpu(file: Path) -> Run:
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    return lambda parts: session.run(None, dict(zip(INPUTS, map(np.concatenate, parts))))[0]


class OnGpu:
    def __init__(self, file: Path, most: int) -> None:
        self.torch = importlib.import_module("torch")
        self.stream = self.torch.cuda.Stream()
        names = ["tensorrt_rtx_bindings", "tensorrt_rtx"]
        trt = importlib.import_module(next(filter(importlib.util.find_spec, names)))
        self.logger = trt.Logger(trt.Logger.ERROR)
        self.runtime = trt.Runtime(self.logger)
        self.engine = self.runtime.deserialize_cuda_engine(file.read_bytes())
        self.config = self.engine.create_runtime_config()
        self.cache = self.config.create_runtime_cache()
        self.config.set_runtime_cache(self.cache)
        # A graph must not be captured with the slow kernels that stand in until the fast ones are made.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self.config.dynamic_shapes_kernel_specialization_strategy = eager
        self.sizes = {2**power: self.capture(2**power) for power in range(most.bit_length())}

    def capture(self, rows: int) -> tuple[Any, ...]:
        """A graph that uploads, computes and downloads, with its arrays and all that it needs kept."""
        torch, context = self.torch, self.engine.create_execution_context(self.config)
        host, device = [], []
        for name in [*INPUTS, OUTPUT]:
            shape = (rows, *tuple(self.engine.get_tensor_shape(name))[1:])
            kind = torch.float32 if name == OUTPUT else torch.int32
            host.append(torch.ones(shape, dtype=kind).pin_memory())
            device.append(host[-1].cuda())
            if name != OUTPUT:
                context.set_input_shape(name, shape)
            context.set_tensor_address(name, device[-1].data_ptr())

        def enqueue() -> None:
            for source, target in zip(host[:-1], device):
                target.copy_(source, non_blocking=True)
            if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
                raise RuntimeError("the engine did not run")
            host[-1].copy_(device[-1], non_blocking=True)

        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            enqueue()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            enqueue()
        return graph, [tensor.numpy() for tensor in host], (context, host, device)

    def __call__(self, parts: list[list[np.ndarray]]) -> np.ndarray:
        rows = sum(map(len, parts[0]))
        graph, arrays, _ = self.sizes[1 << (rows - 1).bit_length()]
        for pieces, pinned in zip(parts, arrays):
            np.concatenate(pieces, out=pinned[:rows])
        graph.replay()
        self.torch.cuda.synchronize()
        return arrays[-1]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        # Triton's Python does not read PYTHONPATH.
        sys.path += config["parameters"]["path"]["string_value"].split(":")
        file = Path(config["parameters"]["file"]["string_value"])
        self.run: Run = (
            on_cpu(file) if file.suffix == ".onnx" else OnGpu(file, config["max_batch_size"])
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        parts = [
            [
                np.from_dlpack(backend.get_input_tensor_by_name(request, name))
                for request in requests
            ]
            for name in INPUTS
        ]
        logits, start, replies = self.run(parts), 0, []
        for part in parts[0]:
            tensor = backend.Tensor.from_dlpack(OUTPUT, logits[start : start + len(part)])
            replies.append(backend.InferenceResponse([tensor]))
            start += len(part)
        return replies
