//! Finds the layers that TensorRT can run in INT8, and the tensors whose range they need.

use std::collections::HashSet;

use crate::{
    graph::{Graph, Name, Node},
    operators,
    tensor::Tensor,
    types::{F16, F32},
};

/// One input of a node that is to be quantised, with that node's weights if it has any.
pub(super) struct Site<'a> {
    /// The index of the node.
    pub node: usize,
    /// Which of its inputs is the activation.
    pub input: usize,
    pub activation: Name<'a>,
    pub role: Role<'a>,
}

pub(super) enum Role<'a> {
    /// The node is a convolution or a matrix product.
    Layer(Weights<'a>),
    /// The node adds a shortcut to the result of the convolution with this index. TensorRT fuses the
    /// two into one INT8 kernel only if the shortcut is INT8 too.
    Shortcut(usize),
}

/// The stored fp32 or fp16 weights of a layer.
pub(super) struct Weights<'a> {
    pub name: Name<'a>,
    pub stored: Tensor<'a>,
    /// The axis of the stored tensor along which the layer's output channels lie.
    pub axis: usize,
    /// Whether the layer reads the stored matrix through a Transpose.
    pub is_transposed: bool,
}

/// The sites of a graph, in the order of its nodes and at most one for each.
pub(super) fn sites<'a>(
    graph: &Graph<'a>,
    inputs: impl Iterator<Item = Name<'a>>,
) -> Vec<Site<'a>> {
    // The tensors whose values depend on the model's inputs.
    let mut live: HashSet<_> = inputs.collect();
    let mut convolutions = HashSet::new();
    let mut sites = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let mut read = node.inputs.iter().chain(&node.nested_names);
        if operators::measures(node.operator) || !read.any(|name| live.contains(name)) {
            continue;
        }
        live.extend(node.results());
        let found = match weights(node, graph) {
            Some(weights) => Some((0, Role::Layer(weights))),
            None => shortcut(node, graph, &convolutions),
        };
        let Some((input, role)) = found else { continue };
        let activation = node.input(input);
        let is_quantized =
            source(activation, graph).is_some_and(|it| it.operator == "DequantizeLinear");
        if live.contains(activation) && !is_quantized {
            // After an fp16 convolution comes a Cast, which keeps it apart from an Add.
            let is_fp32 = matches!(&role, Role::Layer(it) if it.stored.data_type() == F32);
            convolutions.extend((node.operator == "Conv" && is_fp32).then_some(index));
            sites.push(Site { node: index, input, activation, role });
        }
    }
    sites
}

fn source<'g, 'a>(name: Name, graph: &'g Graph<'a>) -> Option<&'g Node<'a>> {
    Some(&graph.nodes[graph.producer(name)?])
}

/// The weights of a node, if it is a layer that can be quantised.
fn weights<'a>(node: &Node<'a>, graph: &Graph<'a>) -> Option<Weights<'a>> {
    let (axis, is_matrix) = match node.operator {
        "Conv" => (0, false),
        // With groups, no axis of its weights lists all the output channels.
        "ConvTranspose" if node.integer("group").unwrap_or(1) == 1 => (1, false),
        "Gemm" => (usize::from(node.integer("transB").unwrap_or(0) == 0), true),
        "MatMul" => (1, true),
        _ => return None,
    };
    let mut name = node.input(1);
    let mut is_transposed = false;
    while !graph.constants.contains_key(name) {
        let maker = source(name, graph)?;
        match maker.operator {
            "Identity" => {}
            "Transpose" if is_matrix && maker.integers("perm").is_none_or(|it| it == [1, 0]) => {
                is_transposed = !is_transposed;
            }
            _ => return None,
        }
        name = maker.input(0);
    }
    let stored = graph.constants[name];
    let shape = stored.shape().filter(|shape| !shape.contains(&0))?;
    let suits = matches!(stored.data_type(), F16 | F32)
        && if is_matrix { shape.len() == 2 } else { shape.len() > 2 };
    let axis = if is_transposed { 1 - axis } else { axis };
    suits.then_some(Weights { name, stored, axis, is_transposed })
}

/// Which input of a residual Add is its shortcut, if the other comes from one of `convolutions`.
fn shortcut<'a>(
    node: &Node,
    graph: &Graph,
    convolutions: &HashSet<usize>,
) -> Option<(usize, Role<'a>)> {
    if !matches!(node.operator, "Add" | "Sum") || node.inputs.len() != 2 {
        return None;
    }
    let convolution = |input| {
        let name = node.input(input);
        let norm = source(name, graph).filter(|it| it.operator == "BatchNormalization");
        graph.producer(norm.map_or(name, |it| it.input(0))).filter(|at| convolutions.contains(at))
    };
    // If both come from convolutions, the later one takes the Add, since the other's result is ready.
    let (main, index) =
        [0, 1].into_iter().filter_map(|i| Some((i, convolution(i)?))).max_by_key(|it| it.1)?;
    Some((1 - main, Role::Shortcut(index)))
}
