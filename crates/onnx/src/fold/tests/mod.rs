//! Graphs with their constants and attributes written in place, and rten to run them.

mod batch;
mod head;
mod resizing;
mod sizes;
mod structure;
mod upgrade;
mod values;

use std::collections::BTreeSet;

use rten::ModelOptions;
use rten_tensor::prelude::*;

use crate::{
    Dim, Model,
    build::declaration,
    graph::{Graph, Node},
    schema::{attribute, graph, model, node, opset, tensor},
    sketch::*,
    types::{F32, I64},
    wire::{self, Writer},
};

/// From `x` to `y`. An extent of zero is dynamic. Among a node's inputs, `2`, `0.5` and `[1,2]` are
/// initializers of those names, and `axis=0`, `perm=[1,0]` and `mode=nearest` are attributes.
fn draw(shape: &[u64], lines: &[&str]) -> Sketch {
    let axis = |&extent: &u64| if extent == 0 { "any".into() } else { Dim::Fixed(extent as usize) };
    let input = declaration("x", F32, Some(&Vec::from_iter(shape.iter().map(axis))));
    let mut sketch = Sketch::default().field(graph::INPUT, input).output("y", F32);
    let mut literals = BTreeSet::new();
    for line in lines {
        let (attributes, words): (Vec<_>, Vec<_>) =
            line.split(' ').partition(|word| word.len() > 1 && word.contains('='));
        literals.extend(words.iter().copied().filter(|word| numbers(word).is_some()));
        let attributes = attributes.into_iter().map(setting);
        sketch =
            sketch.field(graph::NODE, parse(&words.join(" ")).each(node::ATTRIBUTE, attributes));
    }
    literals
        .into_iter()
        .fold(sketch, |sketch, text| sketch.field(graph::INITIALIZER, literal(text)))
}

fn numbers(text: &str) -> Option<Vec<f64>> {
    text.trim_matches(['[', ']']).split_terminator(',').map(|n| n.parse().ok()).collect()
}

fn literal(text: &str) -> Writer {
    let values = numbers(text).unwrap();
    let shape = Vec::from_iter(text.starts_with('[').then_some(values.len()));
    if text.contains('.') {
        return floats(text, &shape, &values.iter().map(|&x| x as f32).collect::<Vec<_>>());
    }
    let tensor =
        Writer::without(&floats(text, &shape, &[]).0, &[tensor::DATA_TYPE, tensor::FLOATS]);
    repeat(tensor.number(tensor::DATA_TYPE, I64), tensor::INT64S, &values)
}

fn setting(text: &str) -> Writer {
    let (name, value) = text.split_once('=').unwrap();
    match numbers(value) {
        None => named(name).bytes(attribute::TEXT, value),
        Some(list) if value.starts_with('[') => repeat(named(name), attribute::INTS, &list),
        Some(one) => repeat(named(name), attribute::INT, &one),
    }
}

fn repeat(message: Writer, tag: u64, integers: &[f64]) -> Writer {
    integers.iter().fold(message, |message, &n| message.number(tag, (n as i64).cast_unsigned()))
}

fn serialise(sketch: Sketch, opset: u64) -> Writer {
    sketch.bytes(8).bytes(model::OPSET, Writer::default().number(opset::VERSION, opset))
}

fn finish(sketch: Sketch) -> Model {
    Model::from_bytes(serialise(sketch, 13).0).unwrap()
}

/// Its nodes but the Constants, with the value of each constant that is not an initializer.
fn listing(model: &Model) -> Vec<String> {
    let graph = Graph::of(model.as_bytes()).unwrap();
    let text = |name: &&[u8]| {
        let made = graph.constants.get(name).filter(|_| graph.producer(name).is_some());
        match made.and_then(|&tensor| super::value::Value::read(tensor)) {
            Some(value) if value.is_float() => value.cells.mapv(super::value::float).to_string(),
            Some(value) => value.cells.to_string(),
            None => match String::from_utf8_lossy(name).split_once("_int") {
                Some((origin, _)) => format!("{origin}'"),
                None => String::from_utf8_lossy(name).into(),
            },
        }
        .replace(", ", ",")
    };
    let names = |names: &[&[u8]]| names.iter().map(text).collect::<Vec<_>>().join(" ");
    let line = |node: &Node| {
        format!("{} = {} {}", names(&node.outputs), node.operator, names(&node.inputs))
    };
    graph.nodes.iter().filter(|node| node.operator != "Constant").map(line).collect()
}

fn run(model: &Model, shape: &[usize]) -> (Vec<usize>, Vec<f32>) {
    let mut options = ModelOptions::with_all_ops();
    let model = options.enable_optimization(false).load(model.as_bytes().into()).unwrap();
    let values: Vec<_> = (0..shape.iter().product()).map(|n: usize| n as f32).collect();
    let input = rten_tensor::Tensor::from_data(shape, values);
    let output: rten_tensor::Tensor =
        model.run_one(input.into(), None).unwrap().try_into().unwrap();
    (output.shape().to_vec(), output.to_vec())
}

/// Folds a model, and checks that it is then settled and gives what it gave for each of `shapes`.
fn fold(model: &Model, shapes: &[&[usize]]) -> Model {
    let folded = model.folded().unwrap().unwrap_or_else(|| panic!("{:?}", listing(model)));
    assert!(folded.folded().unwrap().is_none(), "{:?}", listing(&folded));
    assert_eq!((folded.inputs(), folded.outputs()), (model.inputs(), model.outputs()));
    for shape in shapes {
        assert_eq!(run(&folded, shape), run(model, shape), "{:?}", listing(model));
    }
    folded
}

fn is_settled(sketch: Sketch) -> bool {
    finish(sketch).folded().unwrap().is_none()
}
