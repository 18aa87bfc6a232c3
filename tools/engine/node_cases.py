"""Writes the backend node tests of the installed `onnx` package as cases for conformance.py.

The tests give weights, axes and shapes as inputs, where exporters store them in the model and
TensorRT often needs them there. So a test has a second case with those as initializers, which is
tried if the first is refused.

Needs onnx.
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cases import Case, Tolerance, tensor_file
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

# Their first input is a size, and not data.
GENERATORS = {"BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "Range"}
# No two implementations draw the same numbers.
RANDOM = {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
# TensorRT may round their factors to TF32, which has the 10 bits of fp16.
PRODUCTS = {"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"}


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def operators(graph: onnx.GraphProto) -> set[str]:
    return {node.op_type for node in nodes(graph)}


def as_array(value: Any) -> np.ndarray | None:
    """A test's value as an array, or None for a sequence or an absent optional."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def for_trt(array: np.ndarray | None) -> np.ndarray | None:
    """An array as `trt run` has it: bf16 as fp32, and the narrower types as their packed bytes."""
    if array is None or array.dtype.kind in "OSUc":
        return None
    if array.dtype.type.__module__ == "numpy":
        return array
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.name.startswith("float8"):
        return array.view(np.uint8)
    return np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)


def tolerance(test: Any, used: set[str], arrays: Sequence[np.ndarray | None]) -> Tolerance | None:
    """The test's own tolerance, and room for the rounding of sums in the types that it uses."""
    if used & RANDOM:
        return None
    types = {array.dtype.name for array in arrays if array is not None}
    if "bfloat16" in types:
        of_peak = 2.0**-7
    elif "float16" in types or used & PRODUCTS:
        of_peak = 2.0**-9
    else:
        of_peak = 2.0**-20
    # ONNX's own runner allows bf16 this much.
    relative = max(test.rtol, 2.0**-6) if "bfloat16" in types else test.rtol
    is_fp4 = arrays[-1] is not None and arrays[-1].dtype.name == "float4_e2m1fn"
    return Tolerance(relative, of_peak, test.atol, is_fp4=is_fp4)


def with_constants(model: onnx.ModelProto, inputs: Sequence[np.ndarray | None]) -> onnx.ModelProto:
    """A copy of the model in which every operand but its data is an initializer."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    # Before this version of the format, an initializer had to be an input as well.
    copy.ir_version = max(copy.ir_version, 4)
    del copy.graph.input[:]
    read = {name for node in nodes(model.graph) for name in node.input}
    has_data = model.graph.node[0].op_type not in GENERATORS
    for index, (declared, array) in enumerate(zip(model.graph.input, inputs, strict=True)):
        is_operand = declared.name in read and declared.type.HasField("tensor_type")
        if array is None or not is_operand or (index == 0 and has_data):
            copy.graph.input.append(declared)
        else:
            copy.graph.initializer.append(numpy_helper.from_array(array, declared.name))
    return copy


def write(test: Any, root: Path) -> None:
    [(given, expected)] = test.data_sets
    inputs, outputs = [as_array(it) for it in given], [as_array(it) for it in expected]
    by_name = dict(zip((it.name for it in test.model.graph.input), inputs, strict=True))
    used = operators(test.model.graph)

    def save(model: onnx.ModelProto, name: str, group: str, after: str | None) -> None:
        names = [it.name for it in model.graph.input]
        results = [it.name for it in model.graph.output]
        allowed = tolerance(test, used, inputs + outputs)
        folder = Case(name, group, sorted(used), names, results, allowed, after=after).save(root)
        onnx.save(model, folder / "model.onnx")
        for kind, arrays in [("input", [by_name[it] for it in names]), ("output", outputs)]:
            for index, array in enumerate(map(for_trt, arrays)):
                if array is not None:
                    np.save(tensor_file(folder, kind, index), array)

    save(test.model, test.name, "as published", None)
    constant = with_constants(test.model, inputs)
    if len(constant.graph.input) < len(inputs):
        save(constant, f"{test.name}-constants", "with constants", test.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the cases")
    folder = parser.parse_args().folder
    # The tests compute their expected values as they load, and some overflow on purpose.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    for test in tests:
        write(test, folder)
    print(f"wrote the {len(tests)} node tests of onnx {onnx.__version__}")


if __name__ == "__main__":
    main()
