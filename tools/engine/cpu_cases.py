"""Writes cases for `conformance.py --cpu` that ONNX's node tests lack: ties, zeros, large values,
and patterns that the CPU backend's runtime fuses. ONNX Runtime gives the references.

Needs onnx and onnxruntime.
"""

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from cases import Case, Tolerance, tensor_file
from node_cases import operators
from onnx import helper, parser

RANDOM = np.random.default_rng(0)
LARGEST = 2**63 - 1


@dataclass
class Graph:
    """Nodes in ONNX's text syntax, from the inputs `a`, `b` and so on to the output `y`."""

    nodes: str
    inputs: list[np.ndarray]
    may_be_refused: bool = False
    opset: int = 18


def floats(*values: object) -> np.ndarray:
    return np.array(values, np.float32)


def ints(*values: object) -> np.ndarray:
    return np.array(values, np.int64)


def noise(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def constant(name: str, kind: str, *values: float) -> str:
    """A Constant of a `kind` such as `int64` or `float[2]`."""
    return f"{name} = Constant<value = {kind} {{{', '.join(map(str, values))}}}>() "


def ties() -> Iterator[Graph]:
    x = RANDOM.integers(0, 2, (3, 4, 40))
    for operator, axis, keeps, last in itertools.product(["Max", "Min"], [0, -1], [0, 1], [0, 1]):
        node = f"y = Arg{operator}<axis={axis}, keepdims={keeps}, select_last_index={last}>(a)"
        yield Graph(node, [x.astype(np.float32 if keeps else np.int32)])


def extremes() -> Iterator[Graph]:
    x = floats(0, -0.0, 1e-30, 1e-4, 0.5, -0.5, 1, -1, 1.5, 2.5, 20, -20, 100, -100, 1e4, -1e4)
    unary = """Abs Atan Ceil Cos Elu Erf Exp Floor HardSigmoid HardSwish LeakyRelu Log Neg
        Reciprocal Relu Round Sigmoid Sign Sin Softplus Softsign Sqrt Tanh"""
    for operator in unary.split():
        for values in x, floats(np.inf, -np.inf, np.nan), floats(1e30, -1e30):
            # ONNX does not say what Relu and Clip make of NaN.
            given = values[~np.isnan(values)] if operator == "Relu" else values
            yield Graph(f"y = {operator}(a)", [given])
    yield Graph("d = Cast<to=11>(a) y = IsInf(d)", [floats(1, np.inf)])
    yield Graph("y = Sign(a)", [ints(0, -7, 7)])
    special = floats(0, 0.25, -7, np.inf, np.nan)
    yield Graph("y = CastLike(a, b)", [special, np.array([True])])
    for operator in "Max", "Min", "Pow", "Div", "Equal", "LessOrEqual", "Mod<fmod=1>", "PRelu":
        yield Graph(f"y = {operator}(a, b)", [np.repeat(special, 5), np.tile(special, 5)])
    for operator in "ReduceMax", "ReduceMin", "ReduceLogSumExp", "Softmax", "LogSoftmax":
        yield Graph(f"y = {operator}(a)", [floats(-np.inf, 1000, 999, -1000)])
    for low, high in (0, 1), (2, 1):
        bounds = constant("l", "float", low) + constant("h", "float", high)
        yield Graph(bounds + "y = Clip(a, l, h)", [special[:-1]])
    yield Graph("y = LpNormalization(a)", [floats([0, 0], [3, 4])])
    yield Graph("y = LayerNormalization(a, b)", [noise(2, 8) + 100, noise(8)])
    for divisor in 41, 47, 55:
        whole = np.arange(50, dtype=np.float32) * divisor
        yield Graph(constant("k", "float", divisor) + "q = Div(a, k) y = Floor(q)", [whole])
        yield Graph("q = Div(a, b) y = Cast<to=7>(q)", [whole, floats(divisor)])


def integers() -> Iterator[Graph]:
    zero, big = constant("z", "int64[1]", 0), constant("big", "int64[1]", LARGEST)
    hashed = constant("k", "int64", 1000003) + constant("m", "int64", 1000)
    branch = "g () => (int64[2] r) { r = Mul(a, a) }"
    for nodes, fits, outgrows in [
        ("y = Mul(a, a)", 46340, 100000),
        ("y = Add(a, a)", 2**30 - 1, 2**30),
        ("n = Neg(a) y = Sub(n, a)", 2**30, 2**30 + 1),
        ("y = Pow(a, a)", 9, 10),
        (constant("e", "float", 2) + "y = Pow(a, e)", 4095, 4097),
        ("y = ReduceSum(a)", 2**30 - 1, 2**30),
        ("y = ReduceProd(a)", 46340, 65536),
        (constant("z", "int64", 0) + "y = CumSum(a, z)", 2**30 - 1, 2**30),
        (hashed + "p = Mul(a, k) y = Mod(p, m)", 2000, 12345),
        ("f = Cast<to=1>(a) p = Mul(f, f) y = Cast<to=7>(p)", 40000, 100000),
        ('i = Sub(a, a) y = ScatterElements<reduction="add">(a, i, a)', 2**29, 2**30),
        (
            constant("c", "bool", 1) + f"y = If<then_branch={branch}, else_branch={branch}>(c)",
            9,
            2**16,
        ),
        (big + zero + "c = Less(a, z) y = Where(c, a, big)", -1, 1),
        (big + zero + "c = Less(a, z) w = Where(c, a, big) y = Cast<to=1>(w)", -1, 1),
    ]:
        yield Graph(nodes, [ints(fits, fits)])
        yield Graph(nodes, [ints(outgrows, outgrows)], may_be_refused=True)
    yield Graph("y = Add(a, a)", [ints()])
    yield Graph("y = Mul(a, a)", [np.array(7, np.int64)])
    yield Graph("y = Mul(a, a)", [np.array([100000], np.int32)])
    yield Graph("y = Div(a, b)", [ints(-9, 9), ints(7, -7)])
    yield Graph("y = Mod(a, b)", [ints(-9, 9), ints(7, -7)])
    yield Graph("y = ReduceMax(a)", [ints()], may_be_refused=True)
    yield Graph("y = MatMul(a, a)", [ints([100000])], may_be_refused=True)
    yield Graph("y = Cast<to=2>(a)", [ints(300, -1)])
    yield Graph(big + zero + "e = Identity(big) y = Slice(a, z, e)", [noise(3)])
    yield Graph(big + "y = Min(a, big)", [ints(1, 2)])
    yield Graph(big + "y = Cast<to=1>(big)", [], may_be_refused=True)
    doubled = constant("k", "double", 1e9) + "d = Cast<to=11>(a) s = Add(d, k) t = Sub(s, k)"
    yield Graph(doubled + "y = Cast<to=1>(t)", [noise(4)], may_be_refused=True)
    yield Graph("d = Cast<to=11>(a) y = Cast<to=7>(d)", [ints(2**24 + 1)], may_be_refused=True)
    yield Graph(constant("k", "double", 0.1) + "f = Cast<to=1>(k) y = Mul(a, f)", [noise(4)])


def windows() -> Iterator[Graph]:
    x = noise(1, 2, 7, 6)
    for mode, mapping, (target, to) in itertools.product(
        ["cubic", "linear", "nearest"],
        ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"],
        [(", b", floats(1, 1, 2, 1.5)), (", , b", ints(1, 2, 1, 4)), (", , b", ints(1, 2, 9, 13))],
    ):
        how = f'mode="{mode}", coordinate_transformation_mode="{mapping}"'
        yield Graph(f"y = Resize<{how}>(a, {target})", [x, to])
    yield Graph('y = Resize<mode="cubic">(a, , b)', [x, floats(1, 2, 1, 1)], may_be_refused=True)
    for side, stride, size in itertools.product(["UPPER", "LOWER"], [1, 2], [2, 3]):
        how = f'auto_pad="SAME_{side}", strides=[{stride},{stride}], kernel_shape=[{size},{size}]'
        is_open = side == "LOWER" and stride > 1
        yield Graph(f"y = Conv<{how}>(a, b)", [x, noise(2, 2, size, size)], is_open)
        yield Graph(f"y = ConvTranspose<{how}>(a, b)", [x, noise(2, 2, size, size)])
        yield Graph(f"y = MaxPool<{how}>(a)", [x], is_open)
        yield Graph(f"y = AveragePool<{how}>(a)", [x], is_open)
    how = "kernel_shape=[3,3], strides=[2,2], pads=[1,0,1,1], ceil_mode=1"
    yield Graph(f"y = AveragePool<{how}, count_include_pad=1>(a)", [x], opset=19)
    lstm = [noise(3, 2, 2), noise(1, 8, 2), noise(1, 8, 2)]
    for length in 3, 2:
        lengths = np.array([3, length], np.int32)
        yield Graph("y = LSTM<hidden_size=2>(a, b, c, , d)", [*lstm, lengths], length < 3)
    zeros = np.zeros(2, np.int8)
    yield Graph("y = QuantizeLinear(a, b, c)", [noise(2, 2, 2), floats(0.1, 0.02), zeros])


def fusions() -> Iterator[Graph]:
    """What the runtime's optimiser may take for something else."""
    for axis in 1, 2:
        nodes = constant("n", "int64[1]", axis) + constant("s", "int64[2]", 2, 6)
        nodes += constant("e", "int64[3]", *([1, 2, 1] if axis == 1 else [1, 1, 2]))
        yield Graph(nodes + "u = Unsqueeze(a, n) x = Expand(u, e) y = Reshape(x, s)", [noise(2, 3)])
    halves = constant("q", "float", 2)
    yield Graph(halves + constant("p", "float", 3) + "r = Div(p, q) y = Mul(a, r)", [noise(3)])
    yield Graph("s = Shape(a) f = Cast<to=1>(s) " + halves + "y = Div(f, q)", [noise(3)])
    yield Graph(constant("z", "float[1,1]", 0) + "s = Add(a, z) y = Neg(s)", [noise(3)])
    yield Graph(constant("k", "float[1,1]", 1) + "s = Mul(a, k) y = Neg(s)", [noise(3)])
    yield Graph(constant("k", "int64[1,1]", 1) + "s = Mul(a, k) y = Neg(s)", [ints(1, 2)])
    yield Graph(constant("k", "int32[1,1]", 0) + "s = Add(a, k) y = Neg(s)", [np.ones(2, np.int32)])
    for left, right in itertools.product([(4,), (3, 4), (2, 3, 4)], [(4,), (4, 5), (2, 4, 5)]):
        yield Graph("y = MatMul(a, b)", [noise(*left), noise(*right)])
    ends = constant("f", "int64[1]", 0) + constant("t", "int64[1]", 1)
    yield Graph(ends + "s = Shape<start=1>(a) y = Slice(s, f, t)", [noise(2, 3, 4)])
    scaled = constant("k", "float[1,1,1]", 2) + "m = MatMul(a, w) y = Mul(m, k)"
    yield Graph(constant("w", "float[2,1]", 1, 2) + scaled, [noise(3, 2)])
    yield Graph(constant("k", "int64", 1) + "y = Div(k, a)", [ints(1, 2, -1)])
    for kind, values in ("float[1]", [2]), ("float[3]", [1, 2, 3]), ("float[3,1]", [1, 2, 3]):
        for operator, columns in itertools.product(["Add", "Mul"], [1, 3]):
            nodes = constant("k", kind, *values) + f"m = MatMul(a, b) y = {operator}(m, k)"
            yield Graph(nodes, [noise(3, 2), noise(2, columns)])
    yield Graph("s = Add(a, b) y = Softmax(s)", [noise(2, 1), noise(2, 3)])
    yield Graph("s = Add(a, b) y = Softmax<axis=0>(s)", [noise(3), noise(2, 3)])


def write(graph: Graph, name: str, root: Path) -> None:
    inputs = dict(zip("abcd", graph.inputs, strict=False))

    def declare(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, array.shape)

    body = parser.parse_graph(f"case () => (y) {{ {graph.nodes} }}")
    body.input.extend(declare(*it) for it in inputs.items())
    opsets = [helper.make_opsetid("", graph.opset)]
    model = helper.make_model(body, ir_version=9, opset_imports=opsets, doc_string=graph.nodes)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    [y] = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    model.graph.output[0].CopyFrom(declare("y", y))

    used, allowed = sorted(operators(body)), Tolerance(relative=1e-4, absolute=1e-5)
    case = Case(name, "edges", used, [*inputs], ["y"], allowed, must_build=not graph.may_be_refused)
    folder = case.save(root)
    onnx.save(model, folder / "model.onnx")
    np.save(tensor_file(folder, "output", 0), y)
    for index, array in enumerate(graph.inputs):
        np.save(tensor_file(folder, "input", index), array)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder", type=Path, help="where to write the cases")
    folder = arguments.parse_args().folder
    for group in ties, extremes, integers, windows, fusions:
        for index, graph in enumerate(group()):
            write(graph, f"{group.__name__}-{index}", folder)


if __name__ == "__main__":
    main()
