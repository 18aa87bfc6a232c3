//! Nodes that mean the same as one that TensorRT gets wrong, and that it gets right.

use trt_onnx::{DataType, Node, NodeView};

use super::Surroundings;

/// From this opset on, a softmax works along one axis. Before, it flattens all from that axis on.
const ONE_AXIS: i64 = 13;
/// From this opset on, a reduction's axes are an input and not an attribute.
const AXES_AS_INPUT: i64 = 18;

/// The nodes to put in the place of `node`, if it needs any.
///
/// The one that does the work keeps the name, by which a user may keep it in fp32.
pub(super) fn correction(node: &NodeView, around: &Surroundings) -> Option<Vec<Node>> {
    let inputs = || Vec::from_iter(node.inputs());
    let (x, y) = (node.inputs().next()?, node.outputs().next()?);
    Some(match node.operator() {
        // The parser would keep the lower triangle, and ONNX means the upper.
        "Trilu" if node.integer("upper").is_none() => {
            vec![node.like("Trilu", &inputs(), &[y]).name(node.name()).attribute("upper", 1)]
        }
        "LogSoftmax" => log_softmax(node, around, x, y),
        "ReduceLogSumExp" => log_sum_exp(node, around, &inputs(), y),
        _ => return None,
    })
}

/// Names for the tensors on the way to `y`.
fn steps<const N: usize>(y: &str, steps: [&str; N]) -> [String; N] {
    steps.map(|step| format!("{y}/trt-{step}"))
}

/// The parser takes the logarithm of a softmax, which is minus infinity wherever that underflows.
/// This is `s - log(sum(exp(s)))`, where `s` is `x` less its largest value.
fn log_softmax(node: &NodeView, around: &Surroundings, x: &str, y: &str) -> Vec<Node> {
    let [flat, axes, most, shifted, sum, result, shape] =
        &steps(y, ["flat", "axes", "most", "shifted", "sum", "result", "shape"]);
    let is_old = around.opset < Some(ONE_AXIS);
    let axis = node.integer("axis").unwrap_or(if is_old { 1 } else { -1 });
    let flattens = is_old && axis != -1;
    let (from, along, to) = if flattens { (&**flat, 1, &**result) } else { (x, axis, y) };
    let has_input = around.opset >= Some(AXES_AS_INPUT);
    let reduce = |operator, from: &str, to: &str| match has_input {
        true => Node::new(operator, &[from, axes], &[to]),
        false => Node::new(operator, &[from], &[to]).attribute("axes", [along]),
    };

    let mut nodes = Vec::new();
    if flattens {
        nodes.push(Node::new("Flatten", &[x], &[flat]).attribute("axis", axis));
    } else if has_input {
        nodes.push(Node::new("Constant", &[], &[axes]).attribute("value_ints", [along]));
    }
    nodes.push(reduce("ReduceMax", from, most));
    nodes.push(Node::new("Sub", &[from, most], &[shifted]));
    nodes.extend(in_fp32(node, around, shifted, sum, |from, to| {
        reduce("ReduceLogSumExp", from, to)
    }));
    nodes.push(Node::new("Sub", &[shifted, sum], &[to]));
    if flattens {
        nodes.push(Node::new("Shape", &[x], &[shape]));
        nodes.push(Node::new("Reshape", &[result, shape], &[y]));
    }
    nodes
}

/// The parser sums the exponentials as they are, which overflow from 89 on. This takes the largest
/// value out first. If that is infinite it gives NaN, and the plain sum is right.
fn log_sum_exp(node: &NodeView, around: &Surroundings, inputs: &[&str], y: &str) -> Vec<Node> {
    let [kept, most, shifted, sum, stable, plain] =
        &steps(y, ["kept", "most", "shifted", "sum", "stable", "plain"]);
    let [is_less, is_equal, is_number] = &steps(y, ["is-less", "is-equal", "is-number"]);
    let reduce = |operator, from: &str, to: &str| {
        node.like(operator, &[&[from], &inputs[1..]].concat(), &[to])
    };
    let x = inputs[0];
    let mut nodes = vec![
        reduce("ReduceMax", x, kept).attribute("keepdims", 1),
        reduce("ReduceMax", x, most),
        Node::new("Sub", &[x, kept], &[shifted]),
    ];
    nodes.extend(in_fp32(node, around, shifted, sum, |from, to| {
        reduce("ReduceLogSumExp", from, to)
    }));
    nodes.extend([
        Node::new("Add", &[most, sum], &[stable]),
        reduce("ReduceLogSumExp", x, plain),
        // TensorRT 8.0 has no IsNaN.
        Node::new("Less", &[most, stable], &[is_less]),
        Node::new("Equal", &[most, stable], &[is_equal]),
        Node::new("Or", &[is_less, is_equal], &[is_number]),
        Node::new("Where", &[is_number, stable, plain], &[y]),
    ]);
    nodes
}

/// A sum from the tensor `from` to the tensor `to`, with the name of the `node` that it stands for.
/// If that node is in fp16, whose largest number is 65,504, the sum is taken in fp32.
fn in_fp32(
    node: &NodeView,
    around: &Surroundings,
    from: &str,
    to: &str,
    sum: impl Fn(&str, &str) -> Node,
) -> Vec<Node> {
    if around.data_type(node) != Some(DataType::F16) {
        return vec![sum(from, to).name(node.name())];
    }
    let [wide, summed] = &steps(to, ["wide", "summed"]);
    vec![
        Node::new("Cast", &[from], &[wide]).attribute("to", DataType::F32),
        sum(wide, summed).name(node.name()),
        Node::new("Cast", &[summed], &[to]).attribute("to", DataType::F16),
    ]
}
