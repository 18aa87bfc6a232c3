//! Matrix products. The runtime leaves an axis too many when it multiplies a batch by a vector, and
//! panics on a following Add of a vector that is not as long as a row.

use super::{Rewrite, Scope};
use crate::graph::{Name, Node};

pub(super) fn write<'a>(rewrite: &mut Rewrite<'_, 'a>, scope: &Scope<'a>) {
    let node = rewrite.node;
    let shape = |name: Name| scope.constants.get(name)?.shape();
    let columns = shape(node.input(1)).and_then(|shape| shape.last().copied());
    let sums = scope.readers(node).iter().filter(|reader| reader.operator == "Add");
    let mut biases = sums.flat_map(Node::arguments).filter_map(shape);
    let has_odd_bias = biases.any(|bias| bias.len() == 1 && Some(bias[0]) != columns);
    if scope.matrices.contains(node.input(1)) && !has_odd_bias {
        return rewrite.keep();
    }
    // A vector becomes a column, and the product then loses its last axis.
    rewrite.lines(&[
        "$0 = Constant value_ints=0,",
        "$1 = Constant value_ints=1,",
        "$-1 = Constant value_ints=-1,",
        "$all = Constant value_ints=1000,",
        "$shape = Shape #1",
        "$rank = Shape $shape",
        "$is_vector = Equal $rank $1",
        "$longer = Concat $shape $1 axis=0",
        "$axes = Where $is_vector $all $-1",
        "$matrix_shape = Slice $longer $0 $axes",
        "$matrix = Reshape #1 $matrix_shape allowzero=1",
    ]);
    let mut inputs = rewrite.input_words();
    inputs[1] = "$matrix".into();
    rewrite.repeat(&inputs, "$product");
    rewrite.lines(&[
        "$full = Shape $product",
        "$end = Where $is_vector $-1 $all",
        "$kept = Slice $full $0 $end",
        "#y = Reshape $product $kept allowzero=1",
    ]);
}

/// Whether a node's results surely have two axes or more. It knows enough to leave the products of
/// a transformer as they are, where the runtime fuses them with their neighbours.
pub(super) fn gives_matrices(node: &Node, scope: &Scope) -> bool {
    let is_matrix = |name| scope.matrices.contains(name);
    match node.operator {
        "Conv" | "Flatten" | "Gemm" => true,
        "Transpose" if node.integers("perm").is_some_and(|axes| axes.len() > 1) => true,
        "Add" | "Concat" | "Div" | "Mul" | "Sub" | "Where" => node.arguments().any(is_matrix),
        "Cast" | "DequantizeLinear" | "Expand" | "Identity" | "QuantizeLinear" | "Slice"
        | "Softmax" | "Split" | "Transpose" | "Unsqueeze" => is_matrix(node.input(0)),
        "Reshape" => {
            let target = scope.constants.get(node.input(1)).and_then(|target| target.shape());
            target.is_some_and(|shape| shape.first() > Some(&1))
        }
        _ => false,
    }
}
