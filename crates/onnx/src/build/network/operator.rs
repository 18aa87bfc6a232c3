//! Any of ONNX's operators, or a plugin, as a layer.

use super::{Network, Tensor};
use crate::{Attribute, DataType, Dim, Node, Result};

/// An operator that [`Network`] has no method for, with the types and shapes of its results.
///
/// ```
/// use trt_onnx::{DataType::{F32, I64}, Network, Operator, Wts, shape};
///
/// let mut net = Network::new(Wts::new());
/// let scores = net.input("scores", F32, shape!["batch", 1000])?;
/// let count = net.constant(&[1], &[5_i64])?;
/// let top = Operator::new("TopK").attribute("axis", 1);
/// let top = top.output(F32, shape!["batch", 5]).output(I64, shape!["batch", 5]);
/// let [values, classes] = net.operator("best", &[&scores, &count], top)?;
/// # Ok::<(), trt_onnx::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Operator {
    /// The node, which has no inputs or outputs yet.
    node: Node,
    outputs: Vec<(DataType, Vec<Dim>)>,
}

impl Operator {
    /// One of ONNX's operators, as the network's opset defines it.
    pub fn new(operator: &str) -> Self {
        Self { node: Node::new(operator, &[], &[]), outputs: Vec::new() }
    }

    /// The TensorRT plugin that is registered with this name and version. Attributes become its
    /// fields, apart from `plugin_namespace`, which gives its namespace if it has one.
    pub fn plugin(name: &str, version: &str) -> Self {
        let mut plugin = Self::new("").attribute("plugin_version", version);
        // The name is taken whole, and the domain stays empty, since newer parsers read a namespace from it.
        plugin.node.operator = name.into();
        plugin
    }

    /// Adds an attribute. [`Attribute`] lists the values that it can have.
    pub fn attribute(self, name: &str, value: impl Into<Attribute>) -> Self {
        Self { node: self.node.attribute(name, value), ..self }
    }

    /// Declares the next result. With none declared, there is one that is like the first input.
    ///
    /// Later layers rely on the declaration, and nothing checks it.
    pub fn output(mut self, data_type: DataType, shape: &[Dim]) -> Self {
        self.outputs.push((data_type, shape.into()));
        self
    }
}

impl Network {
    /// Adds any operator or a plugin, and returns its results. [`Tensor::ABSENT`] leaves out an input.
    ///
    /// It is TensorRT that reports a wrong operator or attribute, under this `name`.
    pub fn operator<const N: usize>(
        &mut self,
        name: &str,
        inputs: &[&Tensor],
        operator: Operator,
    ) -> Result<[Tensor; N]> {
        let Operator { mut node, mut outputs } = operator;
        let layer = self.named("operator", name, inputs)?;
        if outputs.is_empty() {
            outputs.extend(inputs.first().map(|first| (first.data_type, first.shape.clone())));
        }
        let outputs: [_; N] = outputs.try_into().map_err(|outputs: Vec<_>| {
            let reason = format!("it declares {} results, and {N} are taken", outputs.len());
            layer.error(reason, "call `Operator::output` once for each result")
        })?;
        let unique = layer.network.fresh(&format!("{name}/{}", node.operator));
        let results = outputs.map(|(data_type, shape)| {
            let name = layer.network.fresh(&format!("{unique}/output"));
            layer.tensor(name, data_type, shape)
        });
        node.inputs = inputs.iter().map(|input| input.name.clone()).collect();
        node.outputs = results.iter().map(|result| result.name.clone()).collect();
        self.graph.node(node.name(unique));
        Ok(results)
    }
}
