//! Building a model in code.

mod dim;
mod network;
mod node;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt};

pub use dim::Dim;
pub(crate) use dim::declaration;
pub use network::{
    Activation, Conv, Elementwise, Interpolation, Network, Operator, PerAxis, Pool, Reduction,
    Tensor,
};
pub use node::{Attribute, Node};

use crate::{
    DataType, Element,
    schema::{EXTERNAL_LOCATION, entry, graph, model, opset, tensor},
    wire::Writer,
};

/// Builds an ONNX model from inputs, weights, nodes and outputs.
///
/// Tensors are connected by their names. A small graph is clearest when it names them itself:
///
/// ```
/// use trt_onnx::{DataType::F32, GraphBuilder, shape};
///
/// let bytes = GraphBuilder::new("classifier")
///     .input("x", F32, shape!["batch", 2])
///     .initializer("w", &[2, 2], &[1.0_f32, 0.0, 0.0, -1.0])
///     .nodes(&["scores = MatMul x w", "y = Softmax scores axis=1"])
///     .output("y", F32, shape!["batch", 2])
///     .to_bytes();
/// ```
///
/// In a graph that is built by loops and functions, [`op`](Self::op) and
/// [`constant`](Self::constant) make up the names and return them:
///
/// ```
/// use trt_onnx::{DataType::F32, GraphBuilder, shape};
///
/// let mut graph = GraphBuilder::new("layers");
/// graph.input("x", F32, shape!["batch", 4]);
/// let mut x = String::from("x");
/// for _ in 0..3 {
///     let weights = graph.constant(&[4, 4], &[0.25_f32; 16]);
///     let product = graph.op("MatMul", &[&x, &weights]);
///     x = graph.op_with("LeakyRelu", &[&product], [("alpha", 0.1.into())]);
/// }
/// let bytes = graph.rename(&x, "y").output("y", F32, shape!["batch", 4]).to_bytes();
/// ```
///
/// The builder does not know the operators, so it is the runtime that reports a wrong name, type
/// or shape. Add each node after those that feed it, as ONNX requires. A [`Network`] is built from
/// layers instead, whose shapes it checks.
#[derive(Clone)]
pub struct GraphBuilder {
    name: String,
    opset: u32,
    nodes: Vec<Node>,
    // The parts below are encoded as they are added.
    initializers: Vec<Writer>,
    inputs: Vec<Writer>,
    outputs: Vec<Writer>,
    metadata: Vec<Writer>,
}

impl GraphBuilder {
    /// An empty graph with this name, in opset 13, which old runtimes can read too.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            opset: 13,
            nodes: Vec::new(),
            initializers: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            metadata: Vec::new(),
        }
    }

    /// Sets the version of ONNX's standard operators that the nodes follow.
    pub fn opset(&mut self, version: u32) -> &mut Self {
        self.opset = version;
        self
    }

    /// Adds a note for the model's users, such as the names of its classes.
    pub fn metadata(&mut self, key: &str, value: &str) -> &mut Self {
        self.metadata.push(key_value(key, value));
        self
    }

    /// Declares an input. The shape of a scalar is empty.
    pub fn input(&mut self, name: &str, data_type: DataType, shape: &[Dim]) -> &mut Self {
        self.inputs.push(declaration(name, data_type as u64, Some(shape)));
        self
    }

    /// Declares that the tensor with this name is an output.
    pub fn output(&mut self, name: &str, data_type: DataType, shape: &[Dim]) -> &mut Self {
        self.outputs.push(declaration(name, data_type as u64, Some(shape)));
        self
    }

    /// Stores a tensor, such as a layer's weights, with its values in row-major order.
    ///
    /// # Panics
    ///
    /// If the number of values is not the product of the shape.
    #[track_caller]
    pub fn initializer<T: Element>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: &[T],
    ) -> &mut Self {
        let count = values.len();
        assert!(count == shape.iter().product::<usize>(), "{count} values do not fill {shape:?}");
        self.initializer_bytes(name, T::TYPE, shape, bytemuck::cast_slice(values))
    }

    /// Stores a tensor from its little-endian bytes, which also serves types that Rust lacks.
    pub fn initializer_bytes(
        &mut self,
        name: &str,
        data_type: DataType,
        shape: &[usize],
        bytes: &[u8],
    ) -> &mut Self {
        self.initializers.push(tensor_header(name, data_type, shape).bytes(tensor::RAW, bytes));
        self
    }

    /// Declares a tensor whose bytes are the whole of `file`, a path from the model's folder.
    /// The caller writes that file.
    pub fn external_initializer(
        &mut self,
        name: &str,
        data_type: DataType,
        shape: &[usize],
        file: &str,
    ) -> &mut Self {
        let tensor = tensor_header(name, data_type, shape)
            .bytes(tensor::EXTERNAL, key_value("location", file))
            .number(tensor::LOCATION, EXTERNAL_LOCATION);
        self.initializers.push(tensor);
        self
    }

    /// Stores a tensor as [`initializer`](Self::initializer) does, under a name such as
    /// `constant_7`, which it returns.
    #[track_caller]
    pub fn constant<T: Element>(&mut self, shape: &[usize], values: &[T]) -> String {
        let name = format!("constant_{}", self.initializers.len());
        self.initializer(&name, shape, values);
        name
    }

    /// Adds a node.
    pub fn node(&mut self, node: Node) -> &mut Self {
        self.nodes.push(node);
        self
    }

    /// Adds nodes that are written one to a line, as `outputs = Operator inputs attributes`.
    ///
    /// Words are separated by spaces, and `_` is an optional input that is left out. An attribute
    /// is an integer (`axis=-1`), a list of integers (`pads=1,1`, or `axes=0,` for a list of one),
    /// a float (`alpha=0.1`), a type (`to=f16`) or any other word (`mode=nearest`).
    ///
    /// ```
    /// # let mut graph = trt_onnx::GraphBuilder::new("example");
    /// graph.nodes(&["capped = Clip x _ limit", "left right = Split capped axis=1"]);
    /// ```
    ///
    /// # Panics
    ///
    /// If a line does not have this form. The notation is meant for literals; use
    /// [`node`](Self::node) for names that come from elsewhere.
    pub fn nodes(&mut self, lines: &[&str]) -> &mut Self {
        for line in lines {
            let Some(node) = Node::parse(line) else {
                panic!("{line:?} is not of the form `outputs = Operator inputs attributes`");
            };
            self.node(node);
        }
        self
    }

    /// Adds a node with one output, and returns that output's name, such as `Add_7_output`.
    pub fn op(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.op_with(operator, inputs, [])
    }

    /// Adds a node as [`op`](Self::op) does, with attributes such as `[("axis", 1.into())]`.
    pub fn op_with<'a>(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: impl IntoIterator<Item = (&'a str, Attribute)>,
    ) -> String {
        let name = format!("{operator}_{}", self.nodes.len());
        let output = format!("{name}_output");
        let mut node = Node::new(operator, inputs, &[&output]).name(name);
        for (name, value) in attributes {
            node = node.attribute(name, value);
        }
        self.node(node);
        output
    }

    /// Renames a node's output, in all the nodes so far that write or read it. This gives a result
    /// of [`op`](Self::op) the name under which it is then declared as an output.
    pub fn rename(&mut self, from: &str, to: &str) -> &mut Self {
        for node in &mut self.nodes {
            for name in node.inputs.iter_mut().chain(&mut node.outputs).filter(|it| *it == from) {
                *name = to.into();
            }
        }
        self
    }

    /// Serialises the model, as an `.onnx` file holds it. The same calls always give the same bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let before = Writer::default()
            .each(graph::NODE, self.nodes.iter().map(Node::encode))
            .bytes(graph::NAME, &self.name);
        let after =
            Writer::default().each(graph::INPUT, &self.inputs).each(graph::OUTPUT, &self.outputs);
        // The weights go straight into the model, so that no third copy of them exists.
        let prefix = |tensor: &Writer| Writer::default().prefix(graph::INITIALIZER, tensor.0.len());
        let prefixes: Vec<_> = self.initializers.iter().map(prefix).collect();
        let weights = prefixes.iter().zip(&self.initializers).flat_map(|(a, b)| [a, b]);
        let parts: Vec<_> =
            [&before].into_iter().chain(weights).chain([&after]).map(Writer::as_ref).collect();

        Writer::default()
            .number(model::IR_VERSION, ir_version(self.opset))
            .bytes(model::PRODUCER, "trt")
            .joined(model::GRAPH, &parts)
            .each(model::OPSET, self.opsets())
            .each(model::METADATA, &self.metadata)
            .0
    }

    /// The standard operators' version, then version 1 of each other domain that a node is in.
    fn opsets(&self) -> impl Iterator<Item = Writer> {
        let domains: BTreeSet<_> = self.nodes.iter().map(|node| &node.domain).collect();
        let others =
            domains.into_iter().filter(|domain| !matches!(domain.as_str(), "" | "ai.onnx"));
        let others =
            others.map(|it| Writer::default().bytes(opset::DOMAIN, it).number(opset::VERSION, 1));
        [Writer::default().number(opset::VERSION, self.opset.into())].into_iter().chain(others)
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("GraphBuilder");
        fields.field("name", &self.name).field("nodes", &self.nodes).finish_non_exhaustive()
    }
}

/// The version of the file format that goes with an opset.
fn ir_version(opset: u32) -> u64 {
    match opset {
        ..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23 => 11,
        24.. => 12,
    }
}

/// Encodes a `TensorProto` up to its values.
pub(crate) fn tensor_header(name: &str, data_type: DataType, shape: &[usize]) -> Writer {
    Writer::default()
        .numbers(tensor::DIMENSIONS, shape.iter().map(|&extent| extent as u64))
        .number(tensor::DATA_TYPE, data_type as u64)
        .bytes(tensor::NAME, name)
}

/// Encodes a `StringStringEntryProto`.
pub(crate) fn key_value(key: &str, value: &str) -> Writer {
    Writer::default().bytes(entry::KEY, key).bytes(entry::VALUE, value)
}
