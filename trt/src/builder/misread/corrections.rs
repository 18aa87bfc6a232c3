//! Nodes that mean the same as one that TensorRT gets wrong, and that it gets right.

use trt_onnx::{DataType, Node, NodeView};

use super::{Surroundings, counts_padding, pads_itself};

/// From this opset on, a Pad's widths are an input and not an attribute.
const PADS_AS_INPUT: i64 = 11;
/// From this opset on, a softmax works along one axis. Before, it flattens all from that axis on.
const ONE_AXIS: i64 = 13;
/// From this opset on, a reduction's axes are an input and not an attribute.
const AXES_AS_INPUT: i64 = 18;
/// More axes than TensorRT takes.
const MOST_AXES: i64 = 9;

/// The nodes to put in the place of `node`, if it needs any.
///
/// One of them keeps its name, for errors and for a user who keeps it in fp32.
pub(super) fn correction(node: &NodeView, around: &Surroundings) -> Option<Vec<Node>> {
    let inputs = || Vec::from_iter(node.inputs());
    let (x, y) = (node.inputs().next()?, node.outputs().next()?);
    Some(match node.operator() {
        // Its attributes differ from one call of its function to the next.
        _ if node.has_references() => return None,
        // The parser would keep the lower triangle, and ONNX means the upper.
        "Trilu" if node.integer("upper").is_none() => {
            vec![node.like("Trilu", &inputs(), &[y]).name(node.name()).attribute("upper", 1)]
        }
        "AveragePool" if around.has_twin(node) || counts_padding(node) && rounds_up(node) => {
            padded_average(node, around, x, y)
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

/// Whether a last window may reach beyond the padding.
fn rounds_up(pool: &NodeView) -> bool {
    pool.integer("ceil_mode").is_some_and(|mode| mode != 0) && !pads_itself(pool)
}

/// An average that counts the padding, as zeros that are added first and an average that counts none.
/// With `ceil_mode` TensorRT would also count the part of a window that is beyond the padding.
fn padded_average(node: &NodeView, around: &Surroundings, x: &str, y: &str) -> Vec<Node> {
    let average = |x| {
        node.like("AveragePool", &[x], &[y]).name(node.name()).attribute("count_include_pad", 0)
    };
    let Some(pads) = node.integers("pads").filter(|pads| pads.iter().any(|&pad| pad != 0)) else {
        return vec![average(x)];
    };
    let [widths, padded] = &steps(y, ["widths", "padded"]);
    let (starts, ends) = pads.split_at(pads.len() / 2);
    // A Pad has widths for the batch and the channels too.
    let all = [&[0, 0], starts, &[0, 0], ends].concat();
    let average = average(padded).attribute("pads", vec![0; pads.len()]);
    if around.opset >= Some(PADS_AS_INPUT) {
        vec![Node::integers(widths, &all), Node::new("Pad", &[x, widths], &[padded]), average]
    } else {
        vec![Node::new("Pad", &[x], &[padded]).attribute("pads", all), average]
    }
}

/// The parser takes the logarithm of a softmax, which is minus infinity wherever that underflows.
/// This is `s - log(sum(exp(s)))`, where `s` is `x` less its largest value.
fn log_softmax(node: &NodeView, around: &Surroundings, x: &str, y: &str) -> Vec<Node> {
    let [flat, axes, most, shifted, sum, result, shape] =
        &steps(y, ["flat", "axes", "most", "shifted", "sum", "result", "shape"]);
    let is_old = around.opset < Some(ONE_AXIS);
    let axis = node.integer("axis").unwrap_or(if is_old { 1 } else { -1 });
    // The parsers before 8.4 leave out a Flatten of two axes or fewer, which is right only from axis 1.
    let flattens = is_old && axis > 0;
    let (from, to) = if flattens { (&**flat, &**result) } else { (x, y) };
    let along = match is_old {
        _ if flattens => vec![1],
        // For axis 0 that is no axes, which means all of them.
        true => Vec::from_iter(axis.max(-MOST_AXES)..0),
        false => vec![axis],
    };
    let has_input = around.opset >= Some(AXES_AS_INPUT);
    let reduce = |operator, from: &str, to: &str| match has_input {
        true => Node::new(operator, &[from, axes], &[to]),
        false if along.is_empty() => Node::new(operator, &[from], &[to]),
        false => Node::new(operator, &[from], &[to]).attribute("axes", along.clone()),
    };

    let mut nodes = Vec::new();
    if flattens {
        nodes.push(Node::new("Flatten", &[x], &[flat]).attribute("axis", axis));
    } else if has_input {
        nodes.push(Node::integers(axes, &along));
    }
    nodes.push(reduce("ReduceMax", from, most));
    nodes.push(Node::new("Sub", &[from, most], &[shifted]));
    nodes.extend(in_fp32(node, around, shifted, sum, |from, to| {
        reduce("ReduceLogSumExp", from, to).name(node.name())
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
        // It comes first, so that an error about the axes names this node.
        reduce("ReduceLogSumExp", x, plain).name(node.name()),
        reduce("ReduceMax", x, kept).attribute("keepdims", 1),
        reduce("ReduceMax", x, most),
        Node::new("Sub", &[x, kept], &[shifted]),
    ];
    nodes.extend(in_fp32(node, around, shifted, sum, |from, to| {
        reduce("ReduceLogSumExp", from, to)
    }));
    nodes.extend([
        Node::new("Add", &[most, sum], &[stable]),
        // TensorRT 8.0 has no IsNaN.
        Node::new("Less", &[most, stable], &[is_less]),
        Node::new("Equal", &[most, stable], &[is_equal]),
        Node::new("Or", &[is_less, is_equal], &[is_number]),
        Node::new("Where", &[is_number, stable, plain], &[y]),
    ]);
    nodes
}

/// A sum from the tensor `from` to the tensor `to`. If `node` is in fp16, whose largest number is
/// 65,504, the sum is taken in fp32.
fn in_fp32(
    node: &NodeView,
    around: &Surroundings,
    from: &str,
    to: &str,
    sum: impl Fn(&str, &str) -> Node,
) -> Vec<Node> {
    if around.data_type(node) != Some(DataType::F16) {
        return vec![sum(from, to)];
    }
    let [wide, summed] = &steps(to, ["wide", "summed"]);
    vec![
        Node::new("Cast", &[from], &[wide]).attribute("to", DataType::F32),
        sum(wide, summed),
        Node::new("Cast", &[summed], &[to]).attribute("to", DataType::F16),
    ]
}
