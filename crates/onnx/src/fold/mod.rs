//! Constant folding, for runtimes whose ONNX parsers evaluate very little themselves.
//!
//! Such a parser wants the scales of a Resize, the bias of a convolution and the like as stored
//! weights, which the result of an Identity or a Cast is not. It also computes shapes only in
//! integers.
//!
//! [`Known`] follows the shapes and values that are fixed before a run, and [`Integers`] moves
//! float arithmetic on sizes to integers. Every node is written to a [`Draft`], as itself or as a
//! Constant, under the same output names. What nothing reads is dropped at the end, so graph
//! outputs and subgraphs need no special care.
//!
//! The rewrites for another [`batch`], another [`size`] and [`old`] parsers start from a folded
//! model, and use the same parts, as do cutting off a detector's [`head`] and the [`upgrade`] of an
//! old opset.

mod arithmetic;
mod axes;
mod batch;
mod draft;
mod ends;
mod entries;
mod evaluate;
mod extent;
mod follow;
mod grid;
mod head;
mod integers;
mod known;
mod old;
mod shapes;
mod size;
#[cfg(test)]
mod tests;
mod upgrade;
mod value;

use std::collections::HashMap;

pub(crate) use self::draft::Draft;
pub use self::head::RawHead;
use self::{integers::Integers, known::Known};
use crate::{
    Model, Result, edit,
    graph::{Graph, Name},
    types::BOOL,
};

impl Model {
    /// A copy with small constants folded, Identity nodes bypassed and sizes computed in integers,
    /// which old parsers need. Subgraphs and functions stay as they are.
    ///
    /// It is `None` if that changes nothing, if the model is older than opset 7, or if its graph is
    /// malformed.
    ///
    /// ```no_run
    /// let model = trt_onnx::Model::read("model.onnx")?;
    /// let simplest = model.folded()?.unwrap_or(model);
    /// # Ok::<(), trt_onnx::Error>(())
    /// ```
    pub fn folded(&self) -> Result<Option<Model>> {
        // Broadcasting had other rules before opset 7. A broken graph is left for the runtime to
        // report.
        let (Some(opset @ 7..), Ok(graph)) = (self.opset, Graph::of(&self.bytes)) else {
            return Ok(None);
        };
        let mut known = Known::new(&graph, &self.inputs, opset);
        let mut draft = Draft::new(&graph);
        let mut integers = Integers::new(&graph);
        // For the output of each Identity node, the tensor that it copies.
        let mut sources: HashMap<Name, Name> = HashMap::new();
        for mut node in graph.nodes.iter().cloned() {
            for input in &mut node.inputs {
                *input = sources.get(input).unwrap_or(input);
            }
            if let ("Identity", &[from @ [_, ..]], &[to @ [_, ..]]) =
                (node.operator, &*node.inputs, &*node.outputs)
            {
                sources.insert(to, from);
            }
            // Truth values are not folded. Old parsers make Bool weights with a cast, which they
            // then strip from a shape tensor.
            if let Some(value) = known.learn(&node).filter(|value| value.data_type != BOOL) {
                draft.fold(&node, value);
            } else if !integers.rewrite(&node, &known, &mut draft) {
                draft.copy(&node, &node.inputs);
            }
        }
        let model = |graph| Self::new(edit::with_graph(&self.bytes, graph), self.path.clone());
        draft.finish(&graph).map(model).transpose()
    }
}
