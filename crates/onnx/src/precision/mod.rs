//! Decides which nodes of a model can run in fp16 or bf16, and makes a copy of the model in which they do.
//!
//! Three passes mark the nodes that stay in fp32: [`pattern`] those that the user names,
//! [`indices`] those that need exact integers, and [`range`] those whose values could overflow.
//! [`digits`] adds those that need more digits. [`convert`] then rewrites the rest.

mod convert;
mod digits;
mod indices;
mod pattern;
mod range;
#[cfg(test)]
mod tests;

use crate::{
    Model, Result,
    graph::{self, Graph, Node},
    operators, schema,
    types::{BF16, F16, Types},
    wire,
};

impl Model {
    /// The name and the outputs of each node that must stay in fp32 when the rest runs in fp16.
    /// This serves a runtime that lowers the precision itself, and only needs to be told the
    /// exceptions.
    ///
    /// `pinned` is as for [`to_fp16`](Self::to_fp16). Nodes that handle only integers or only
    /// shapes are never listed, nor those of subgraphs.
    pub fn fp32_nodes(&self, pinned: &[String]) -> Result<Vec<(String, Vec<String>)>> {
        let (graph, types, kept) = self.analyse(pinned)?;
        let nodes = graph.nodes.iter().zip(kept).filter(|(it, kept)| *kept && types.in_fp32(it));
        Ok(nodes.map(|(node, _)| names_of(node)).collect())
    }

    /// The name and the outputs of each node that gives fp32 as the model stands. This lets a
    /// runtime that enables fp16 for a whole graph leave the fp32 parts of a mixed model alone.
    ///
    /// Quantise and dequantise nodes are left out, and so are those that fuse with them into an
    /// 8-bit kernel.
    pub fn own_fp32_nodes(&self) -> Result<Vec<(String, Vec<String>)>> {
        let (graph, types, _) = self.analyse(&[])?;
        let mut is_fused = vec![false; graph.nodes.len()];
        convert::keep_quantized(&graph, &mut is_fused);
        let is_own = |(node, is_fused): &(&Node, bool)| {
            let quantizes = operators::quantizes(node.operator.as_bytes());
            !is_fused && !quantizes && node.results().any(|name| types.may_be_fp32(name))
        };
        Ok(graph.nodes.iter().zip(is_fused).filter(is_own).map(|it| names_of(it.0)).collect())
    }

    /// The names of all nodes of its main graph, and of their outputs. The list is empty if the
    /// graph is malformed.
    pub fn node_names(&self) -> Vec<String> {
        let nodes = Graph::of(&self.bytes).map(|graph| graph.nodes).unwrap_or_default();
        let names = nodes.iter().flat_map(|node| node.results().chain([node.name]));
        names.map(|name| String::from_utf8_lossy(name).into()).collect()
    }

    /// A copy that computes in fp16 wherever that is safe. Its inputs and outputs keep their types.
    ///
    /// Normalisations, attention masks, sums, patch embeddings and arithmetic on indices stay in
    /// fp32, as do subgraphs, quantised layers and unknown operators. So does each node whose whole name or
    /// operator matches a pattern in `pinned`, where `*` stands for any text. A pattern that
    /// matches no node is an error.
    ///
    /// ```no_run
    /// let model = trt_onnx::Model::read("model.onnx")?;
    /// let half = model.to_fp16(&["Softmax".into(), "/head/*".into()])?;
    /// std::fs::write("model-fp16.onnx", half.as_bytes())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_fp16(&self, pinned: &[String]) -> Result<Model> {
        let (graph, types, mut kept) = self.analyse(pinned)?;
        convert::keep_quantized(&graph, &mut kept);
        Self::new(convert::model(&self.bytes, &graph, &types, &kept, F16), self.path.clone())
    }

    /// A copy that computes in bf16 wherever that is safe. Its inputs and outputs keep their types.
    ///
    /// bf16 has the range of fp32, but only 8 significant bits. So besides all that
    /// [`to_fp16`](Self::to_fp16) keeps, these stay in fp32: whatever follows the last convolutions
    /// and matrix products, such as a detector's boxes, and whatever leads to an angle or is
    /// rounded. `keep_fp32` holds patterns as for `to_fp16`.
    ///
    /// The copy is meant for TensorRT. ONNX itself allows a bf16 convolution only from opset 22, so
    /// other runtimes may refuse it.
    pub fn to_bf16(&self, keep_fp32: &[String]) -> Result<Model> {
        let (graph, types, mut kept) = self.analyse(keep_fp32)?;
        convert::keep_quantized(&graph, &mut kept);
        digits::keep(&graph, &mut kept);
        Self::new(convert::model(&self.bytes, &graph, &types, &kept, BF16), self.path.clone())
    }

    /// Whether it has QuantizeLinear or DequantizeLinear nodes, in any domain and at any depth.
    pub fn is_quantized(&self) -> bool {
        let functions = wire::all(&self.bytes, schema::model::FUNCTION);
        let graphs = wire::all(&self.bytes, schema::model::GRAPH);
        let mut nodes = graphs
            .flat_map(|graph| wire::all(graph, schema::graph::NODE))
            .chain(functions.flat_map(|function| wire::all(function, schema::function::NODE)))
            .flat_map(graph::with_nested);
        nodes.any(|node| operators::quantizes(wire::last(node, schema::node::OPERATOR)))
    }

    /// The graph, its types, and for each node whether it stays in fp32.
    fn analyse(&self, pinned: &[String]) -> Result<(Graph<'_>, Types<'_>, Vec<bool>)> {
        let graph = self.sorted()?;
        let types = Types::infer(&graph);
        let mut kept = pattern::select(&graph, pinned, &self.name())?;
        let origins = indices::keep(&graph, &types, &mut kept);
        range::keep(&graph, &types, &origins, self.path(), &mut kept)?;
        digits::keep_patches(&graph, &mut kept);
        indices::keep_constants(&graph, &origins, &mut kept);
        Ok((graph, types, kept))
    }
}

/// A node's name, and the names of its outputs.
fn names_of(node: &Node) -> (String, Vec<String>) {
    let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
    (text(node.name), node.results().map(text).collect())
}
