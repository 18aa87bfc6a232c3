//! Spelling out the operators that a simple runtime would get wrong without noticing.

use std::collections::{HashMap, HashSet};

use crate::{
    Error, Result, edit,
    graph::{Name, Node, subgraphs},
    schema::{attribute, graph, model, node, tensor},
    suppression,
    tensor::Tensor,
    types::{BOOL, F32, I64},
    wire::{self, Writer},
};

/// Rewrites a whole, serialised model for a runtime that holds `bool` and `i64` as `i32`, and that
/// knows only the newest definition of each operator. `opset` is [the model's](crate::Model::opset).
///
/// - A Cast to `bool` becomes a comparison with zero, where that runtime would truncate.
/// - A Softmax or LogSoftmax from before opset 13 first flattens its input, as its definition says.
/// - A NonMaxSuppression becomes a loop, where that runtime would mix images and classes, take the boxes
///   out of order, and measure their overlap wrongly.
/// - A convolution or pooling gets the `kernel_shape` and `strides` that it leaves to their defaults.
/// - Arithmetic on a constant that does not fit `i32` is refused. Other uses of such a constant
///   stay, since exporters write the largest `i64` for "to the end", and clamping keeps that meaning.
pub fn lower(model: Vec<u8>, opset: Option<i64>) -> Result<Vec<u8>> {
    let lowering = Lowering { has_old_softmax: opset.is_some_and(|opset| opset < 13) };
    let lowered = lowering.graph(wire::last(&model, model::GRAPH), &HashSet::new(), 0)?;
    Ok(match lowered {
        Some(graph) => edit::with_graph(&model, graph),
        None => model,
    })
}

/// How deeply subgraphs may nest, which bounds the recursion. prost allows about as much.
const DEEPEST: usize = 32;

struct Lowering {
    has_old_softmax: bool,
}

impl Lowering {
    /// The rewritten graph, or `None` if it needs no change. `outer` names the constants of the
    /// enclosing graphs that do not fit `i32`.
    fn graph(&self, graph: &[u8], outer: &HashSet<Name>, depth: usize) -> Result<Option<Writer>> {
        if depth > DEEPEST {
            return Err(Error::unsupported(
                "a model whose subgraphs nest this deeply".into(),
                "flatten it",
            ));
        }
        let nodes = Vec::from_iter(wire::all(graph, graph::NODE).map(Node::of));
        let stored = wire::all(graph, graph::INITIALIZER).map(|it| (Tensor(it).name(), Tensor(it)));
        let made = nodes.iter().filter(|node| node.operator == "Constant");
        let made = made.filter_map(|node| Some((node.results().next()?, node.value()?)));
        let mut wide = outer.clone();
        let constants: HashMap<_, _> = stored.chain(made).collect();
        wide.extend(constants.iter().filter(|(_, it)| is_wide(**it)).map(|(name, _)| *name));

        let mut lowered = Writer::default();
        let mut has_changed = false;
        for node in &nodes {
            refuse_wide_arithmetic(node, &wide)?;
            let replacement = match self.replacement(node).or_else(|| with_window(node, &constants))
            {
                None => self.subgraphs(node, &wide, depth)?.map(|node| vec![node]),
                replacement => replacement,
            };
            has_changed |= replacement.is_some();
            lowered = match replacement {
                Some(nodes) => lowered.each(graph::NODE, nodes),
                None => lowered.bytes(graph::NODE, node.raw),
            };
        }
        Ok(has_changed.then(|| Writer::without(graph, &[graph::NODE]).raw(&lowered.0)))
    }

    /// A copy of a node with its subgraphs rewritten, or `None` if they need no change.
    fn subgraphs(&self, node: &Node, wide: &HashSet<Name>, depth: usize) -> Result<Option<Writer>> {
        if subgraphs(node.raw).next().is_none() {
            return Ok(None);
        }
        let mut copy = Writer::without(node.raw, &[node::ATTRIBUTE]);
        let mut has_changed = false;
        for old in wire::all(node.raw, node::ATTRIBUTE) {
            let graph = self.graph(wire::last(old, attribute::GRAPH), wide, depth + 1)?;
            has_changed |= graph.is_some();
            copy = match graph {
                Some(graph) => {
                    let rest = Writer::without(old, &[attribute::GRAPH]);
                    copy.bytes(node::ATTRIBUTE, rest.bytes(attribute::GRAPH, graph))
                }
                None => copy.bytes(node::ATTRIBUTE, old),
            };
        }
        Ok(has_changed.then_some(copy))
    }

    /// The nodes that take the place of `node`, if it is one that must be spelled out.
    fn replacement(&self, node: &Node) -> Option<Vec<Writer>> {
        let x = str::from_utf8(node.input(0)).ok()?;
        let y = str::from_utf8(node.results().next()?).ok()?;
        let [a, b, c] = &[1, 2, 3].map(|step| format!("{y}/trt-lowered-{step}"));
        let new = |operator, inputs: &[&str], output| crate::Node::new(operator, inputs, &[output]);
        let axis = node.integer("axis").map_or(1, u64::cast_signed);
        let nodes = match node.operator {
            "NonMaxSuppression" => return suppression::spelled_out(node),
            // `a - a` is a zero of the right shape. For NaN and infinity it is NaN, which equals
            // nothing, so those are true as they should be.
            "Cast" if node.integer("to") == Some(BOOL) => [
                new("Cast", &[x], a).attribute("to", F32.cast_signed()),
                new("Sub", &[a, a], b),
                new("Equal", &[a, b], c),
                new("Not", &[c], y),
            ],
            operator @ ("Softmax" | "LogSoftmax") if self.has_old_softmax && axis != -1 => [
                new("Flatten", &[x], a).attribute("axis", axis),
                new(operator, &[a], b).attribute("axis", -1),
                new("Shape", &[x], c),
                new("Reshape", &[b, c], y),
            ],
            _ => return None,
        };
        Some(nodes.iter().map(crate::Node::encode).collect())
    }
}

/// A convolution or pooling with its window spelled out, if it leaves a part of that unsaid.
fn with_window(node: &Node, constants: &HashMap<Name, Tensor>) -> Option<Vec<Writer>> {
    if !matches!(node.operator, "Conv" | "ConvTranspose" | "MaxPool" | "AveragePool") {
        return None;
    }
    let of_weights = || {
        let shape = constants.get(node.input(1))?.shape()?;
        Some(Vec::from_iter(shape.iter().skip(2).map(|&extent| extent as i64)))
    };
    let kernel = node.integers("kernel_shape").or_else(of_weights)?;
    let defaults = [("strides", vec![1; kernel.len()]), ("kernel_shape", kernel)];
    let unsaid = defaults.iter().filter(|(name, _)| node.integers(name).is_none());
    let added = Vec::from_iter(unsaid.map(|(name, list)| edit::integers(name, list)));
    (!added.is_empty()).then(|| vec![Writer(node.raw.into()).each(node::ATTRIBUTE, added)])
}

/// Whether a tensor holds an integer that does not fit `i32`.
fn is_wide(constant: Tensor) -> bool {
    let raw = wire::last(constant.0, tensor::RAW).as_chunks().0.iter();
    let listed = wire::numbers(constant.0, tensor::INT64S).map(u64::cast_signed);
    let mut values = raw.map(|bytes| i64::from_le_bytes(*bytes)).chain(listed);
    constant.data_type() == I64 && values.any(|value| i32::try_from(value).is_err())
}

fn refuse_wide_arithmetic(node: &Node, wide: &HashSet<Name>) -> Result<()> {
    let is_arithmetic = matches!(node.operator, "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Pow");
    let Some(name) = node.arguments().find(|name| is_arithmetic && wide.contains(name)) else {
        return Ok(());
    };
    let name = String::from_utf8_lossy(name);
    let what = format!("{} on the constant {name:?}, which needs 64 bits,", node.operator);
    Err(Error::unsupported(what, "run the model on a GPU, with TensorRT 10 or later"))
}
