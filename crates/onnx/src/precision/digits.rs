//! Finds the values that need more digits than 16 bits have. bf16, with 8 significant bits, holds a
//! coordinate near 640 only to a multiple of 4.

use crate::{
    graph::{Graph, Node},
    operators,
};

/// The fewest pixels in a patch whose sum needs fp32.
const LARGE_PATCH: i64 = 64;

/// Marks the convolutions that cut a picture into large patches, as a vision transformer's first does.
///
/// TensorRT also sums in fp16. Neighbouring pixels are alike, so the rounding errors of this long sum
/// do not cancel. It caused two thirds of ViT's error, and is under 1% of its work.
pub(super) fn keep_patches(graph: &Graph, kept: &mut [bool]) {
    for (node, kept) in graph.nodes.iter().zip(kept).filter(|(node, _)| node.operator == "Conv") {
        let patch = node
            .integers("kernel_shape")
            .filter(|it| node.integers("strides").as_ref() == Some(it));
        *kept |= patch.is_some_and(|it| it.into_iter().fold(1, i64::saturating_mul) >= LARGE_PATCH);
    }
}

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
