"""TensorRT from Python: any ONNX model or plan, YOLO and text models, on a GPU or the CPU.

    import trt_rs

    outputs = trt_rs.Session("model.onnx").run({"images": batch})
    boxes = trt_rs.Detector("yolov5n.onnx")("bus.jpg").boxes
    vectors = trt_rs.Embedder("sentence-transformers/all-MiniLM-L6-v2").encode(["A cat."])

Messages go to the logger `trt_rs`. `trt_rs.ray` runs these models on a Ray cluster.
"""

from . import _native
from ._commands import bench, build, build_detector, doctor, inspect, verify
from ._detections import Detections
from ._detector import Detector
from ._session import Session, TensorInfo
from ._text import (
    Answer,
    Answerer,
    Classification,
    Classifier,
    Embedder,
    Entity,
    Ranked,
    Reranker,
    Tagged,
    Tagger,
)
from .errors import (
    Error,
    Forked,
    GpuFault,
    InvalidInput,
    OutOfMemory,
    PlanRefused,
    Unavailable,
    UnreadableSource,
)

__version__: str = _native.VERSION
__all__ = [
    "Answer",
    "Answerer",
    "Classification",
    "Classifier",
    "Detections",
    "Detector",
    "Embedder",
    "Entity",
    "Error",
    "Forked",
    "GpuFault",
    "InvalidInput",
    "OutOfMemory",
    "PlanRefused",
    "Ranked",
    "Reranker",
    "Session",
    "Tagged",
    "Tagger",
    "TensorInfo",
    "Unavailable",
    "UnreadableSource",
    "bench",
    "build",
    "build_detector",
    "doctor",
    "inspect",
    "verify",
]
