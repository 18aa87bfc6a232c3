"""Checks a model against rules of TensorRT 8.0's and 8.2's ONNX parsers that later ones dropped.

Usage: parser_rules.py MODEL.onnx. Needs onnx. Names each offending node, and then exits with 1.

The rules are those of onnx-tensorrt's 8.0-GA and 8.2-GA and of their NvInfer.h: which operators
exist, which inputs must be weights, and what a shape may be computed from. It does not check
attributes or subgraphs.
"""

import argparse
import sys
from collections.abc import Iterator

import onnx
from onnx import GraphProto, NodeProto, TensorProto

# The standard operators that 8.0 has. 8.2 has them too.
OPERATORS = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil
Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace
DequantizeLinear Div Dropout Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather
GatherElements Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual HardSigmoid
Identity If ImageScaler InstanceNormalization LRN LSTM LeakyRelu Less LessOrEqual Log LogSoftmax
Loop LpNormalization LpPool MatMul Max MaxPool Mean Min Mul Neg NonMaxSuppression Not Or PRelu Pad
ParametricSoftplus Pow QuantizeLinear RNN RandomUniform RandomUniformLike Range Reciprocal ReduceL1
ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
ReduceSumSquare Relu Reshape Resize ReverseSequence ScaledTanh Scan Selu Shape Sigmoid Sin Sinh Size
Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu
Tile TopK Transpose Unsqueeze Upsample Where
"""
# The inputs that must be weights: initializers, Constant nodes, and a Transpose of either.
# 8.2 also takes tensors for Pad, for Split and for ConvTranspose's kernel.
WEIGHTS = {
    "Clip": [1, 2],
    "Conv": [2],
    "ConvTranspose": [1, 2],
    "CumSum": [1],
    "Dropout": [2],
    "InstanceNormalization": [1, 2],
    "NonMaxSuppression": [2, 3, 4],
    "Pad": [1, 2],
    "Split": [1],
    "Squeeze": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}
# The inputs that become shape tensors, as does all that they are computed from.
SHAPES = {
    "ConstantOfShape": [0],
    "Expand": [1],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [3],
    "Slice": [1, 2, 3, 4],
    "Tile": [1],
}
# The operators whose layers can make a shape tensor.
MAKE_SHAPES = {
    *("Add", "And", "Cast", "Concat", "Constant", "ConstantOfShape", "Div", "Equal", "Expand"),
    *("Flatten", "Gather", "Greater", "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Max"),
    *("Min", "Mul", "Neg", "Or", "Range", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"),
    *("Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Sub", "Sum", "Tile", "Transpose"),
    *("Unsqueeze", "Where"),
}
INTEGERS = {TensorProto.INT32, TensorProto.INT64}

Offence = tuple[NodeProto, str]


def present(node: NodeProto, indices: list[int]) -> list[str]:
    """Those of a node's inputs at `indices` that are not left out."""
    return [node.input[at] for at in indices if at < len(node.input) and node.input[at]]


def describe(graph: GraphProto) -> tuple[dict[str, int], dict[str, int]]:
    """Each tensor's type and rank, as far as they are known."""
    values = {v.name: v.type.tensor_type for v in [*graph.input, *graph.output, *graph.value_info]}
    types = {name: tensor.elem_type for name, tensor in values.items() if tensor.elem_type}
    ranks = {name: len(tensor.shape.dim) for name, tensor in values.items()}
    for weights in graph.initializer:
        types[weights.name], ranks[weights.name] = weights.data_type, len(weights.dims)
    return types, ranks


def find_weights(graph: GraphProto) -> set[str]:
    weights = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" or node.op_type == "Transpose" and node.input[0] in weights:
            weights.update(node.output)
    return weights


def check_operators(graph: GraphProto) -> Iterator[Offence]:
    for node in graph.node:
        if node.op_type not in OPERATORS.split():
            yield node, "there is no such operator"
        elif node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and node.input[1:]:
            yield node, "its axes must be an attribute, since an input is ignored"


def check_weights(graph: GraphProto, opset: int) -> Iterator[Offence]:
    weights, (types, _) = find_weights(graph), describe(graph)
    for node in graph.node:
        indices = WEIGHTS.get(node.op_type, [])
        if node.op_type == "Resize" and len(node.input) < 4:
            indices = [2 if opset >= 11 else 1]
        elif node.op_type == "Range" and not INTEGERS & {types.get(name) for name in node.input}:
            indices = [0, 1, 2]
        for name in present(node, indices):
            if name not in weights:
                yield node, f"its input {name!r} must be weights"
        if node.op_type == "Constant" and node.attribute[0].name in ("value_int", "value_ints"):
            yield node, f"its {node.attribute[0].name} is read as floats"


def check_shapes(graph: GraphProto) -> Iterator[Offence]:
    types, ranks = describe(graph)
    # What a shape is computed from, where the nodes are in order.
    shapes: set[str] = set()
    for node in reversed(graph.node):
        made = [name for name in node.output if name in shapes]
        if made and node.op_type not in MAKE_SHAPES:
            yield node, "this operator cannot compute a shape"
        elif any(types.get(name) not in {None, TensorProto.BOOL, *INTEGERS} for name in made):
            yield node, "it computes a shape, which must be Int32 or Bool"
        elif any(ranks.get(name, 0) > 1 for name in made):
            yield node, "it computes a shape, which must be a scalar or a vector"
        elif (
            node.op_type in ("Cast", "Constant") and made and types.get(made[0]) == TensorProto.BOOL
        ):
            yield node, "it needs a cast to Bool, which is stripped from a shape"
        if made and node.op_type not in ("Shape", "Size"):
            shapes.update(node.input)
        # A Range of floats is counted by the parser itself, or refused.
        elif node.op_type != "Range" or types.get(node.output[0]) in INTEGERS:
            shapes.update(present(node, SHAPES.get(node.op_type, [])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = onnx.load(parser.parse_args().model, load_external_data=False)
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    graph = onnx.shape_inference.infer_shapes(model).graph
    offences = [*check_operators(graph), *check_weights(graph, opset), *check_shapes(graph)]
    for node, reason in offences:
        print(f"node {node.name or node.output[0]!r} ({node.op_type}): {reason}")
    return 1 if offences else 0


if __name__ == "__main__":
    sys.exit(main())
