"""YOLOv5 on a TensorRT plan from Python, in two ways, to compare `yolo-infer` with.

Needs TensorRT's bindings, torch, torchvision and OpenCV, and for a folder nvImageCodec. The plan has
a fixed shape. Prints JSON, on its last line.
"""

import argparse
import importlib
import importlib.util
import json
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torchvision

CONFIDENCE, IOU, PADDING = 0.25, 0.45, 114
# A multiple both of the batch and of an H100's seven JPEG engines.
DECODED_AT_ONCE = 7 * 32


class Engine:
    """A context, with its input and its outputs as torch tensors."""

    def __init__(self, plan: Path) -> None:
        names = ["tensorrt_rtx_bindings", "tensorrt_rtx", "tensorrt"]
        trt = importlib.import_module(next(filter(importlib.util.find_spec, names), names[-1]))
        self.runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
        self.engine = self.runtime.deserialize_cuda_engine(plan.read_bytes())
        self.context = self.engine.create_execution_context()
        tensors = []
        for name in map(self.engine.get_tensor_name, range(self.engine.num_io_tensors)):
            is_half = self.engine.get_tensor_dtype(name) == trt.DataType.HALF
            shape, kind = tuple(self.engine.get_tensor_shape(name)), torch.float32
            tensors.append(torch.zeros(shape, dtype=torch.half if is_half else kind, device="cuda"))
            self.context.set_tensor_address(name, tensors[-1].data_ptr())
        self.input, *self.outputs = tensors
        self.output = self.outputs[0]
        self.side = self.input.shape[-1]

    def enqueue(self) -> None:
        if not self.context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise SystemExit("the engine did not run")

    def graph(self) -> Any:
        self.enqueue()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.enqueue()
        return graph

    def place(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The left, top, width and height of a picture in the input."""
        gain = self.side / max(width, height)
        width, height = round(width * gain), round(height * gain)
        return (self.side - width) // 2, (self.side - height) // 2, width, height


def select(engine: Engine) -> tuple[Any, Any, Any]:
    """The image, the class and the corners of each box of the batch, most confident first."""
    images, places = (engine.output[..., 4] > CONFIDENCE).nonzero(as_tuple=True)
    rows = engine.output[images, places].float()
    scores, classes = (rows[:, 5:] * rows[:, 4:5]).max(1)
    corners = torchvision.ops.box_convert(rows[:, :4], "cxcywh", "xyxy")
    kept = torchvision.ops.batched_nms(corners, scores, images * rows.shape[1] + classes, IOU)
    kept = kept[scores[kept] > CONFIDENCE]
    return images[kept], classes[kept], corners[kept]


def restore(corners: Any, sizes: Any, side: int) -> Any:
    """From the input to whole pixels of the picture. A size is width, height, width, height."""
    gain = side / sizes.amax(-1, keepdim=True)
    return ((corners - (side - sizes * gain) / 2) / gain).clamp(min=0).minimum(sizes).round()


def time_steps(args: argparse.Namespace) -> dict[str, float]:
    """detect.py's steps: OpenCV's letterbox, an upload, the engine with no graph, torch's NMS."""
    engine, picture = Engine(args.plan), cv2.imread(str(args.image))

    def detect() -> Any:
        left, top, width, height = engine.place(*picture.shape[1::-1])
        margins = top, engine.side - top - height, left, engine.side - left - width
        small = cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR)
        boxed = cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, value=(PADDING,) * 3)
        planes = torch.from_numpy(np.ascontiguousarray(boxed.transpose(2, 0, 1)[::-1]))
        torch.div(planes.cuda()[None].to(engine.input.dtype), 255, out=engine.input)
        engine.enqueue()
        _, classes, corners = select(engine)
        size = corners.new_tensor(picture.shape[1::-1] * 2)
        return torch.column_stack([classes, restore(corners, size, engine.side)]).cpu()

    times = []
    for _ in range(50 + args.count):
        started = time.perf_counter()
        boxes = detect()
        times.append((time.perf_counter() - started) * 1e3)
    cuts = statistics.quantiles(times[50:], n=100)
    bare = time_replays(engine, engine.graph())
    return {"p50": cuts[49], "p99": cuts[98], "boxes": len(boxes), **bare}


def ahead(work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator[Any]:
    """Maps in order, a little ahead of the caller."""
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[Any]] = deque()
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > threads + 1:
                yield started.popleft().result()
        yield from (future.result() for future in started)


def time_folder(args: argparse.Namespace) -> dict[str, float]:
    """Reading, nvImageCodec, the GPU's work and writing, each on a thread of its own."""
    from nvidia import nvimgcodec

    engine = Engine(args.plan)
    graph, decoding = engine.graph(), torch.cuda.Stream()
    kinds = nvimgcodec.BackendKind.HW_GPU_ONLY, nvimgcodec.BackendKind.HYBRID_CPU_GPU
    decoder = nvimgcodec.Decoder(backends=[nvimgcodec.Backend(kind) for kind in kinds])

    def read(files: list[Path]) -> tuple[list[Path], list[Any]]:
        return files, [nvimgcodec.CodeStream(file.read_bytes()) for file in files]

    def decode(read: tuple[list[Path], list[Any]]) -> list[tuple[Path, Any]]:
        pictures = decoder.decode(read[1], cuda_stream=decoding.cuda_stream)
        decoding.synchronize()
        return list(zip(read[0], pictures))

    def detect(decoded: list[Any]) -> Any:
        pictures = [torch.from_dlpack(each.to_dlpack()).permute(2, 0, 1) for each in decoded]
        engine.input.fill_(PADDING)
        for planes, picture in zip(engine.input, pictures):
            left, top, width, height = engine.place(picture.shape[2], picture.shape[1])
            if picture.shape[1:] != (height, width):
                picture = picture[None].to(planes.dtype)
                picture = torch.nn.functional.interpolate(picture, (height, width), mode="bilinear")
            planes[:, top : top + height, left : left + width] = picture
        engine.input.div_(255)
        sizes = torch.tensor([picture.shape[:0:-1] * 2 for picture in pictures]).cuda()
        graph.replay()
        engine.output[len(pictures) :, :, 4] = 0
        images, classes, corners = select(engine)
        corners = restore(corners, sizes[images], engine.side)
        boxes = torchvision.ops.box_convert(corners, "xyxy", "cxcywh") / sizes[images]
        return torch.column_stack([images, classes, boxes]).cpu()

    def write(files: list[Path], boxes: Any) -> None:
        texts = [""] * len(files)
        for image, kind, x, y, width, height in reversed(boxes.tolist()):
            texts[int(image)] += f"{kind:g} {x:g} {y:g} {width:g} {height:g}\n"
        for file, text in zip(files, texts):
            if text:
                (args.labels / f"{file.stem}.txt").write_text(text)

    def run(files: list[Path]) -> None:
        groups = (files[at : at + DECODED_AT_ONCE] for at in range(0, len(files), DECODED_AT_ONCE))
        batch, written = len(engine.input), []
        with ThreadPoolExecutor(1) as writer:
            for group in ahead(decode, ahead(read, groups, 2), 1):
                for at in range(0, len(group), batch):
                    names, pictures = map(list, zip(*group[at : at + batch]))
                    written.append(writer.submit(write, names, detect(pictures)))
        for future in written:
            future.result()

    args.labels.mkdir(parents=True, exist_ok=True)
    files = sorted(args.photos.glob("*.jpg"))
    run(files[:DECODED_AT_ONCE])
    started = time.perf_counter()
    run(files)
    return {"warm_seconds": time.perf_counter() - started, **time_replays(engine, graph)}


def time_bare(args: argparse.Namespace) -> dict[str, float]:
    """The engine alone, as a CUDA graph."""
    engine = Engine(args.plan)
    return time_replays(engine, engine.graph())


def time_replays(engine: Engine, graph: Any) -> dict[str, float]:
    """The images a second, by the median time to replay the graph and wait for it."""
    times = []
    for _ in range(200):
        started = time.perf_counter()
        graph.replay()
        torch.cuda.current_stream().synchronize()
        times.append(time.perf_counter() - started)
    return {"bare_per_second": len(engine.input) / statistics.median(times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    ways = parser.add_subparsers(required=True)
    steps = ways.add_parser("steps", help=time_steps.__doc__)
    steps.add_argument("plan", type=Path)
    steps.add_argument("image", type=Path)
    steps.add_argument("--count", type=int, default=500)
    steps.set_defaults(work=time_steps)
    folder = ways.add_parser("folder", help=time_folder.__doc__)
    folder.add_argument("plan", type=Path)
    folder.add_argument("photos", type=Path, help="a folder of .jpg files")
    folder.add_argument("labels", type=Path, help="the folder to write")
    folder.set_defaults(work=time_folder)
    bare = ways.add_parser("bare", help=time_bare.__doc__)
    bare.add_argument("plan", type=Path)
    bare.set_defaults(work=time_bare)
    args = parser.parse_args()
    with torch.inference_mode(), torch.cuda.stream(torch.cuda.Stream()):
        print(json.dumps({**args.work(args), "torch": torch.__version__}))


if __name__ == "__main__":
    main()
