//! Finding the embedding table that an input indexes.

use std::collections::HashSet;

use crate::{graph::Graph, operators};

/// The number of rows in the stored matrix that a serialised model looks `input` up in, which for a
/// text model's tokens is the size of its vocabulary.
///
/// It is `None` unless the graph shows such a lookup, and all that it shows agree.
///
/// ```
/// use trt_onnx::{DataType::{F32, I64}, GraphBuilder, shape};
///
/// let model = GraphBuilder::new("embedding")
///     .input("ids", I64, shape!["tokens"])
///     .initializer("table", &[3, 2], &[0.0_f32; 6])
///     .nodes(&["vectors = Gather table ids"])
///     .output("vectors", F32, shape!["tokens", 2])
///     .to_bytes();
/// assert_eq!(trt_onnx::table_rows(&model, "ids"), Some(3));
/// ```
pub fn table_rows(model: &[u8], input: &str) -> Option<usize> {
    let graph = Graph::of(model).ok()?;
    let mut copies = HashSet::from([input.as_bytes()]);
    let mut sizes = HashSet::new();
    for node in &graph.nodes {
        let copies_values = node.operator == "Cast" || operators::rearranges(node.operator);
        let takes_rows = node.operator == "Gather" && node.integer("axis").unwrap_or(0) == 0;
        if copies_values && copies.contains(node.input(0)) {
            copies.extend(node.results());
        } else if takes_rows && copies.contains(node.input(1)) {
            let shape = graph.constants.get(node.input(0)).and_then(|table| table.shape());
            sizes.extend(shape.filter(|shape| shape.len() == 2).map(|shape| shape[0]));
        }
    }
    sizes.iter().next().copied().filter(|_| sizes.len() == 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{schema::graph, sketch};

    #[test]
    fn only_a_lookup_of_the_inputs_own_values_counts() {
        let rows = |lines: &[&str]| {
            let table = sketch::floats("table", &[3, 1], &[0.0; 3]);
            let model = sketch::sketch().field(graph::INITIALIZER, table).nodes(lines);
            table_rows(&model.bytes(8).0, "x")
        };
        assert_eq!(rows(&["a = Cast x to=i32", "b = Transpose a", "y = Gather table b"]), Some(3));
        assert_eq!(rows(&["a = Abs x", "y = Gather table a"]), None);
        assert_eq!(rows(&["y = Gather table x axis=1"]), None);
        assert_eq!(rows(&["a = Gather w x", "y = Gather table x"]), None);
    }
}
