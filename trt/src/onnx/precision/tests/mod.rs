//! Small graphs, written one node to a line as `outputs = Operator inputs`.

mod conversion;
mod selection;

use super::{
    graph::Graph,
    types::{BOOL, F16, F32, I64},
    wire::{self, Writer, attribute, graph, model, node, tensor, value},
};
use crate::Onnx;

/// A graph being written. A node is named after its first output.
#[derive(Default)]
struct Sketch(Writer);

impl Sketch {
    fn field(self, tag: u64, value: impl AsRef<[u8]>) -> Self {
        Self(self.0.bytes(tag, value))
    }

    fn input(self, name: &str, data_type: u64) -> Self {
        self.field(graph::INPUT, info(name, data_type))
    }

    fn output(self, name: &str, data_type: u64) -> Self {
        self.field(graph::OUTPUT, info(name, data_type))
    }

    fn scalar(self, name: &str, value: f32) -> Self {
        self.field(graph::INITIALIZER, floats(name, &[], &[value]))
    }

    fn matrix(self, name: &str) -> Self {
        self.field(graph::INITIALIZER, floats(name, &[2, 2], &[1.0, -2.0, 0.1, 65504.0]))
    }

    fn nodes(self, lines: &[&str]) -> Self {
        lines.iter().fold(self, |sketch, line| sketch.field(graph::NODE, parse(line)))
    }

    fn node_with(self, line: &str, attribute: Writer) -> Self {
        self.field(graph::NODE, parse(line).bytes(node::ATTRIBUTE, attribute))
    }

    fn cast(self, line: &str, to: u64) -> Self {
        self.node_with(line, named("to").number(attribute::INT, to))
    }

    fn bytes(self, ir_version: u64) -> Writer {
        Writer::default().number(model::IR_VERSION, ir_version).bytes(model::GRAPH, self.0)
    }

    fn model(self) -> Onnx {
        Onnx::from_bytes(self.bytes(8).0).unwrap()
    }
}

/// From `x` to `y` in fp32, with the matrix `w`.
fn sketch() -> Sketch {
    Sketch::default().input("x", F32).output("y", F32).matrix("w")
}

fn named(name: &str) -> Writer {
    Writer::default().bytes(attribute::NAME, name)
}

fn info(name: &str, data_type: u64) -> Writer {
    let tensor = Writer::default().number(value::ELEMENT, data_type);
    let kind = Writer::default().bytes(value::TENSOR, tensor);
    Writer::default().bytes(value::NAME, name).bytes(value::TYPE, kind)
}

fn floats(name: &str, shape: &[u64], values: &[f32]) -> Writer {
    let tensor = shape.iter().fold(Writer::default(), |t, &n| t.number(tensor::DIMENSIONS, n));
    let tensor = tensor.number(tensor::DATA_TYPE, F32).bytes(tensor::NAME, name);
    tensor.bytes(tensor::FLOATS, bytemuck::cast_slice::<_, u8>(values))
}

/// `_` is an input left out, and `domain.Operator` is not a standard operator.
fn parse(line: &str) -> Writer {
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

/// The names of the nodes that stay in fp32.
fn kept(model: &Onnx) -> String {
    let names: Vec<_> = model.fp32_nodes(&[]).unwrap().into_iter().map(|(name, _)| name).collect();
    names.join(" ")
}

/// The nodes of the converted model, with `'` for the suffix of a twin and the type of each Cast.
fn converted(model: &Onnx) -> Vec<String> {
    let model = model.to_fp16(&[]).unwrap();
    let text = |names: &[&[u8]]| String::from_utf8(names.join(&b' ')).unwrap();
    let nodes = wire::all(wire::last(model.as_bytes(), model::GRAPH), graph::NODE);
    let lines = nodes.map(super::graph::Node::of).map(|node| {
        let operator = match node.integer("to") {
            Some(F16) => "f16".into(),
            Some(F32) => "f32".into(),
            _ => text(&[wire::last(node.raw, node::OPERATOR)]),
        };
        let line = format!("{} = {operator} {}", text(&node.outputs), text(&node.inputs));
        line.trim_end().replace("_fp16", "'")
    });
    lines.collect()
}

fn attention() -> Sketch {
    let lowest = named("value").bytes(attribute::TENSOR, floats("", &[], &[f32::MIN]));
    let sketch = sketch().input("padding", BOOL).scalar("zero", 0.0);
    sketch.node_with("lowest = Constant", lowest).nodes(&[
        "mask = Where padding lowest zero",
        "size = Shape mask",
        "scores = MatMul x w",
        "masked = Add scores mask",
        "odds = Softmax masked",
        "y = MatMul odds w",
    ])
}
