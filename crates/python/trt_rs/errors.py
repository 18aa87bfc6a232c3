"""The exceptions. Each message gives the cause, and then a line that starts with `help:`.

try:
    model = trt_rs.Session("model.plan")
except trt_rs.PlanRefused:
    model = trt_rs.Session("model.onnx")
"""


class Error(Exception):
    """Any failure of trt."""


class PlanRefused(Error):
    """The plan is not for this GPU or this TensorRT, or is not a plan. Build another."""


class Unavailable(Error):
    """There is no usable GPU or TensorRT."""


class GpuFault(Error):
    """The GPU has faulted, as with CUDA's error 719. Only a new process can use it again."""


class OutOfMemory(Error):
    """The GPU has too little memory for this. The model still works."""


class InvalidInput(Error, ValueError):
    """An input or a setting has a wrong name, type, shape or value. The model still works."""


class UnreadableSource(Error, OSError):
    """A picture, a video or a stream cannot be read."""


class Forked(Error, RuntimeError):
    """This process was forked from one that had opened a model."""
