//! Small graphs, written one node to a line as `outputs = Operator inputs`.

use super::{
    Onnx,
    types::F32,
    wire::{Writer, attribute, graph, model, node, tensor, value},
};

/// A graph being written. A node is named after its first output.
#[derive(Default)]
pub(super) struct Sketch(pub Writer);

impl Sketch {
    pub(super) fn field(self, tag: u64, value: impl AsRef<[u8]>) -> Self {
        Self(self.0.bytes(tag, value))
    }

    pub(super) fn input(self, name: &str, data_type: u64) -> Self {
        self.field(graph::INPUT, info(name, data_type))
    }

    pub(super) fn output(self, name: &str, data_type: u64) -> Self {
        self.field(graph::OUTPUT, info(name, data_type))
    }

    pub(super) fn scalar(self, name: &str, value: f32) -> Self {
        self.field(graph::INITIALIZER, floats(name, &[], &[value]))
    }

    pub(super) fn matrix(self, name: &str) -> Self {
        self.field(graph::INITIALIZER, floats(name, &[2, 2], &[1.0, -2.0, 0.1, 65504.0]))
    }

    pub(super) fn nodes(self, lines: &[&str]) -> Self {
        lines.iter().fold(self, |sketch, line| sketch.field(graph::NODE, parse(line)))
    }

    pub(super) fn node_with(self, line: &str, attribute: Writer) -> Self {
        self.field(graph::NODE, parse(line).bytes(node::ATTRIBUTE, attribute))
    }

    pub(super) fn cast(self, line: &str, to: u64) -> Self {
        self.node_with(line, named("to").number(attribute::INT, to))
    }

    pub(super) fn bytes(self, ir_version: u64) -> Writer {
        Writer::default().number(model::IR_VERSION, ir_version).bytes(model::GRAPH, self.0)
    }

    pub(super) fn model(self) -> Onnx {
        Onnx::from_bytes(self.bytes(8).0).unwrap()
    }
}

/// From `x` to `y` in fp32, with the matrix `w`.
pub(super) fn sketch() -> Sketch {
    Sketch::default().input("x", F32).output("y", F32).matrix("w")
}

pub(super) fn named(name: &str) -> Writer {
    Writer::default().bytes(attribute::NAME, name)
}

pub(super) fn info(name: &str, data_type: u64) -> Writer {
    let tensor = Writer::default().number(value::ELEMENT, data_type);
    let kind = Writer::default().bytes(value::TENSOR, tensor);
    Writer::default().bytes(value::NAME, name).bytes(value::TYPE, kind)
}

pub(super) fn floats(name: &str, shape: &[u64], values: &[f32]) -> Writer {
    let tensor = shape.iter().fold(Writer::default(), |t, &n| t.number(tensor::DIMENSIONS, n));
    let tensor = tensor.number(tensor::DATA_TYPE, F32).bytes(tensor::NAME, name);
    tensor.bytes(tensor::FLOATS, bytemuck::cast_slice::<_, u8>(values))
}

/// `_` is an input left out, and `domain.Operator` is not a standard operator.
pub(super) fn parse(line: &str) -> Writer {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    let operator = words.next().unwrap();
    let (domain, operator) = operator.split_once('.').unwrap_or(("", operator));
    Writer::default()
        .each(node::INPUT, words.map(|word| if word == "_" { "" } else { word }))
        .each(node::OUTPUT, outputs.split(' '))
        .bytes(node::NAME, outputs.split(' ').next().unwrap())
        .bytes(node::OPERATOR, operator)
        .bytes(node::DOMAIN, domain)
}
