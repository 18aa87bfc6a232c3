//! Finds the values that need more digits than bf16 has. With 8 significant bits, it holds a
//! coordinate near 640 only to a multiple of 4.

use crate::{
    graph::{Graph, Node},
    operators,
};

/// Marks the nodes that stay in fp32 for bf16, besides those that do for fp16.
pub(super) fn keep(graph: &Graph, kept: &mut [bool]) {
    // A later layer sums many rounding errors, which mostly cancel. What no such layer reads goes to
    // the user digit for digit, and is a small part of the work.
    let layers = graph.nodes.iter().filter(|node| operators::is_heavy(node.operator));
    let mut feeds_layer = vec![false; graph.nodes.len()];
    graph.mark_upstream(layers.flat_map(Node::results), |_| true, &mut feeds_layer);
    for (kept, feeds_layer) in kept.iter_mut().zip(feeds_layer) {
        *kept |= !feeds_layer;
    }

    // These turn a small relative error of a large value into a wholly different result.
    let is_touchy =
        |node: &&Node| matches!(node.operator, "Ceil" | "Cos" | "Floor" | "Round" | "Sin");
    let touchy = graph.nodes.iter().filter(is_touchy).flat_map(Node::results);
    graph.mark_upstream(touchy, |node| !operators::is_heavy(node.operator), kept);
}
