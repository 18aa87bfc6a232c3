//! Spells out two operators of YOLO26 for the ONNX parsers of TensorRT 8.0 and 8.2.

use super::{draft::Draft, known::Known};
use crate::{
    Model, Result, edit,
    graph::{Graph, Node},
    schema::node,
    wire::Writer,
};

impl Model {
    /// A copy for the parsers of TensorRT 8.0 and 8.2, or `None` if they need no change. Besides what
    /// [`Self::folded`] does:
    ///
    /// - The remainder of TopK's indices is computed by division, since those parsers have no Mod.
    /// - A reduction gets its axes as an attribute. From opset 18 they are an input, which those
    ///   parsers ignore, to reduce along every axis. Other programs may refuse such a node.
    pub fn for_old_parsers(&self) -> Result<Option<Model>> {
        let folded = self.folded()?;
        let model = folded.as_ref().unwrap_or(self);
        let (Some(opset @ 7..), Ok(graph)) = (model.opset, Graph::of(&model.bytes)) else {
            return Ok(folded);
        };
        let known = Known::new(&graph, &model.inputs, opset);
        let mut draft = Draft::new(&graph);
        for node in &graph.nodes {
            if spell_out(node, &graph, &known, &mut draft).is_none() {
                draft.copy(node, &node.inputs);
            }
        }
        let Some(graph) = draft.finish(&graph) else { return Ok(folded) };
        Self::new(edit::with_graph(&model.bytes, graph), self.path.clone()).map(Some)
    }
}

/// Adds a node's replacement to the draft, if it needs one.
fn spell_out(node: &Node, graph: &Graph, known: &Known, draft: &mut Draft) -> Option<()> {
    let &[first, second] = &node.inputs[..] else { return None };
    let numbers = known.value(second).filter(|value| !value.is_float())?.to_vec();
    if node.operator == "Mod" {
        // Indices are never negative, so it does not matter how a division rounds.
        let source = &graph.nodes[graph.producer(first)?];
        (source.operator == "TopK" && numbers.iter().all(|&n| n > 0)).then_some(())?;
        let quotient = draft.add(edit::operator("Div"), &[first, second], first);
        let multiple = draft.add(edit::operator("Mul"), &[&quotient, second], first);
        draft.replace(node, edit::operator("Sub"), &[first, &multiple]);
    } else {
        // The parsers do read the second input of a ReduceSum, which has had it since opset 13.
        let is_misread = node.operator.starts_with("Reduce") && node.operator != "ReduceSum";
        (is_misread && !numbers.is_empty()).then_some(())?;
        let rest = Writer::without(node.raw, &[node::INPUT]).bytes(node::INPUT, first);
        draft.push(rest.bytes(node::ATTRIBUTE, edit::integers("axes", &numbers)));
    }
    Some(())
}
