"""Running any ONNX model or plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from . import _native
from ._arrays import ALIGNMENT, CuPy, Torch, gpu_library, on_host
from ._model import Model, Name, Options, anchored
from .errors import InvalidInput

if TYPE_CHECKING:
    from typing_extensions import Unpack

Shapes: TypeAlias = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]


class TensorInfo(NamedTuple):
    """An input or an output. A dynamic axis of its shape is None."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]


def ranges(shapes: Shapes | None) -> list[tuple[str, list[list[int]]]]:
    """Each input's smallest, usual and largest shape."""
    result = []
    for name, given in (shapes or {}).items():
        try:
            three = np.broadcast_to(given, (3, np.shape(given)[-1]))
            is_valid = three.dtype.kind in "iu" and bool((three >= 0).all())
        except (ValueError, IndexError):
            is_valid = False
        if not is_valid:
            raise InvalidInput(
                f"the shape of {name!r} is {given!r}\n"
                "help: give one shape, or three: the smallest, the usual and the largest"
            )
        result.append((name, three.tolist()))
    return result


class Session(Model[_native.Session]):
    """An ONNX model or a plan that is ready to run. An ONNX model's plan is built once and cached.

        model = trt_rs.Session("encoder.onnx", shapes={"ids": [(1, 1), (1, 128), (8, 512)]})
        logits = model.run({"ids": ids})["logits"]

    Threads can share one, and take turns with it.

    Args:
        path: An ONNX model, or a plan.
        fp16: Compute an ONNX model in fp16 on a GPU.
        shapes: For each dynamic input, its shape, or its smallest, usual and largest. An input
            whose only dynamic axis is the first takes batches of 1 to 8 without this.
        options: `device`, `lazy`, and which plans may be loaded.
    """

    def __init__(
        self,
        path: Name,
        *,
        fp16: bool = False,
        shapes: Shapes | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__({"path": anchored(path), "fp16": fp16, "shapes": ranges(shapes)}, options)

    def _open(self) -> _native.Session:
        session = _native.Session(place=self._place, **self._settings)
        # The CPU builds nothing, and so would not notice a wrong name.
        known = [name for name, _, _ in session.inputs]
        for name in (name for name, _ in self._settings["shapes"] if name not in known):
            raise InvalidInput(f"the model has no input {name!r}\nhelp: its inputs are {known}")
        return session

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that `run` needs."""
        return [TensorInfo(name, kind, tuple(shape)) for name, kind, shape in self._native().inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs that `run` gives."""
        described = self._native().outputs
        return [TensorInfo(name, kind, tuple(shape)) for name, kind, shape in described]

    @cached_property
    def _input_types(self) -> dict[str, str]:
        return {info.name: info.dtype for info in self.inputs}

    @cached_property
    def _output_names(self) -> list[str]:
        return [info.name for info in self.outputs]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the model on arrays by name. The outputs are new arrays, which stay valid.

        Arrays on the host give NumPy arrays. torch or CuPy arrays on the GPU give the same kind,
        and the run is queued on that library's current stream, like any of its own operations.

            boxes = model.run({"images": torch.zeros(1, 3, 640, 640, device="cuda")})["output0"]

        float32 may stand for float16 and bfloat16. On the host, int32 and int64 may stand for each
        other. Any other wrong name, type or shape raises InvalidInput.
        """
        if not hasattr(inputs, "items"):
            names = ", ".join(f"{name!r}: array" for name in self._input_types)
            raise InvalidInput(f"the inputs have no names\nhelp: give a dict, as in {{{names}}}")
        capsules = []
        library: Torch | CuPy | None = None
        for name, value in inputs.items():
            if (owner := gpu_library(value)) is None:
                capsules.append((name, on_host(value)))
                continue
            if library is not None and type(library) is not type(owner):
                raise InvalidInput(
                    "the inputs mix torch and CuPy, whose streams differ\n"
                    "help: wrap them all with torch.from_dlpack, which copies nothing"
                )
            library = owner
            ready = owner.prepared(value, self._input_types.get(name), ALIGNMENT)
            capsules.append((name, owner.capsule(ready)))
        if library is None:
            return dict(zip(self._output_names, map(np.asarray, self._native().run(capsules))))

        outputs = []

        def allocate(dtype: str, shape: list[int]) -> object:
            outputs.append(library.empty(dtype, shape))
            return library.capsule(outputs[-1])

        self._native().run_on_stream(capsules, library.stream(), allocate)
        return dict(zip(self._output_names, outputs))
