//! Graphs for the unit tests, which also need what [`GraphBuilder`](crate::GraphBuilder) does not
//! write: unknown fields, subgraphs, tensors without a shape and malformed models.

use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::{
    DataType, Model, Node,
    build::{declaration, tensor_header},
    schema::{attribute, graph, model, node, tensor},
    types::F32,
    wire::Writer,
};

/// A `GraphProto` that is being written, with its fields in the order of the calls.
#[derive(Default)]
pub(crate) struct Sketch(pub Writer);

impl Sketch {
    pub(crate) fn field(self, tag: u64, value: impl AsRef<[u8]>) -> Self {
        Self(self.0.bytes(tag, value))
    }

    pub(crate) fn input(self, name: &str, data_type: u64) -> Self {
        self.field(graph::INPUT, info(name, data_type))
    }

    pub(crate) fn output(self, name: &str, data_type: u64) -> Self {
        self.field(graph::OUTPUT, info(name, data_type))
    }

    pub(crate) fn scalar(self, name: &str, value: f32) -> Self {
        self.field(graph::INITIALIZER, floats(name, &[], &[value]))
    }

    pub(crate) fn nodes(self, lines: &[&str]) -> Self {
        lines.iter().fold(self, |sketch, line| sketch.field(graph::NODE, parse(line)))
    }

    pub(crate) fn node_with(self, line: &str, attribute: Writer) -> Self {
        self.field(graph::NODE, parse(line).bytes(node::ATTRIBUTE, attribute))
    }

    /// A `ModelProto` that holds this graph, and declares no opset.
    pub(crate) fn bytes(self, ir_version: u64) -> Writer {
        Writer::default().number(model::IR_VERSION, ir_version).bytes(model::GRAPH, self.0)
    }

    pub(crate) fn model(self) -> Model {
        Model::from_bytes(self.bytes(8).0).unwrap()
    }
}

/// A graph from `x` to `y` in fp32, with the matrix `w` and no nodes yet.
pub(crate) fn sketch() -> Sketch {
    let matrix = floats("w", &[2, 2], &[1.0, -2.0, 0.1, 65504.0]);
    Sketch::default().input("x", F32).output("y", F32).field(graph::INITIALIZER, matrix)
}

/// A node, in the notation of [`GraphBuilder::nodes`](crate::GraphBuilder::nodes).
pub(crate) fn parse(line: &str) -> Writer {
    Node::parse(line).unwrap().encode()
}

/// An attribute that has no value yet.
pub(crate) fn named(name: &str) -> Writer {
    Writer::default().bytes(attribute::NAME, name)
}

/// The declaration of a tensor without a shape.
pub(crate) fn info(name: &str, data_type: u64) -> Writer {
    declaration(name, data_type, None)
}

/// A tensor with its values in the field for floats, and not as raw bytes.
pub(crate) fn floats(name: &str, shape: &[usize], values: &[f32]) -> Writer {
    tensor_header(name, DataType::F32, shape).bytes(tensor::FLOATS, bytemuck::cast_slice(values))
}

/// The nodes of a model but its Constants, one to a line as in `y = Add a b`.
pub(crate) fn lines(model: &Model) -> Vec<String> {
    let text = |names: &[&[u8]]| String::from_utf8(names.join(&b' ')).unwrap();
    let graph = model.sorted().unwrap();
    let nodes = graph.nodes.iter().filter(|node| node.operator != "Constant");
    nodes
        .map(|it| format!("{} = {} {}", text(&it.outputs), it.operator, text(&it.inputs)))
        .collect()
}

/// The outputs of a model on the CPU, for its one fp32 input.
pub(crate) fn outputs(model: &Model, shape: &[usize], input: &[f32]) -> Vec<rten_tensor::Tensor> {
    let (bytes, _) = crate::lower(&model.whole_bytes().unwrap(), model.opset()).unwrap();
    let model = rten::Model::load(bytes).unwrap();
    let input = rten_tensor::Tensor::from_data(shape, input.to_vec());
    let all = model.run(vec![(model.input_ids()[0], input.into())], model.output_ids(), None);
    all.unwrap().into_iter().map(|output| output.try_into().unwrap()).collect()
}

/// Values between -1 and 1 that are the same for the same `seed`.
pub(crate) fn noise(count: usize, seed: u64) -> Vec<f32> {
    let mut random = SmallRng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-1.0..1.0)).collect()
}
