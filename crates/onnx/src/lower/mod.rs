//! Spelling out, checking or refusing the nodes that the CPU's runtime, rten, would get wrong
//! without noticing. docs/cpu.md lists them.

mod corrections;
mod integers;
mod products;
mod quotients;
mod refusals;
mod resize;
mod rewrite;
mod scope;
mod suppression;
mod windows;

use self::{rewrite::Rewrite, scope::Scope};
use crate::{
    Error, Result, edit,
    graph::{Node, subgraphs},
    schema::{attribute, graph, model, node},
    wire::{self, Writer},
};

/// Rewrites a whole, serialised model for a runtime that holds `bool` and `i64` as `i32` and every
/// float as `f32`, and that departs from ONNX in some operators. `opset` is
/// [the model's](crate::Model::opset).
///
/// Such a node is spelled out in others, or refused. Where only the values can tell, as with a
/// product that outgrows 32 bits, the model gets a check that makes the run fail.
/// The [`Origins`] explain the runtime's errors.
pub fn lower(model: &[u8], opset: Option<i64>) -> Result<(Vec<u8>, Origins)> {
    let mut origins = Origins(Vec::new());
    let graph = origins.lower(wire::last(model, model::GRAPH), &Scope::outermost(opset))?;
    Ok((edit::with_graph(model, graph), origins))
}

/// Where each node of a [lowered](lower) model came from.
#[derive(Debug)]
pub struct Origins(Vec<Origin>);

#[derive(Debug)]
struct Origin {
    /// The model's own node, as in `node "sum" (Add)`.
    label: String,
    /// If this node is a check, what its failure means.
    fault: Option<Fault>,
}

/// What is wrong with a node, in words that follow its name, and the remedy.
#[derive(Debug, Clone, Copy)]
struct Fault {
    what: &'static str,
    help: &'static str,
}

/// A lowered node's name is this, followed by the index of its [`Origin`].
const MARK: &str = "trt-node-";

/// How deeply subgraphs may nest, which bounds the recursion. prost allows about as much.
const DEEPEST: usize = 32;

impl Origins {
    /// Restates an error of the runtime, which quotes the name of a lowered node, in terms of the
    /// model's own node. If a check failed, it also gives the remedy.
    pub fn explain(&self, message: &str) -> (String, Option<&'static str>) {
        // The last node in a message is the innermost.
        let found = message.rsplit_once(MARK).and_then(|(_, rest)| {
            let (index, cause) = rest.split_once('"')?;
            Some((self.0.get(index.parse::<usize>().ok()?)?, cause))
        });
        match found {
            Some((Origin { label, fault: Some(fault) }, _)) => {
                (format!("{label} {}", fault.what), Some(fault.help))
            }
            Some((Origin { label, .. }, cause)) => (format!("{label}{cause}"), None),
            None => (message.into(), None),
        }
    }

    fn lower<'a>(&mut self, graph: &'a [u8], outer: &Scope<'a>) -> Result<Writer> {
        if outer.depth > DEEPEST {
            let what = "a model whose subgraphs nest this deeply";
            return Err(Error::unsupported(what.into(), "flatten it"));
        }
        let nodes = Vec::from_iter(wire::all(graph, graph::NODE).map(Node::of));
        let scope = outer.enter(graph, &nodes);
        let mut lowered = Writer::default();
        for (index, node) in nodes.iter().enumerate() {
            let encoded = self.with_subgraphs(node, &scope)?;
            let mut rewrite = Rewrite::new(node, encoded, label(node, index), self.0.len());
            refusals::check(&rewrite, &scope)?;
            integers::checked(&mut rewrite, &scope, corrections::write)?;
            for (step, fault) in rewrite.steps {
                let name = format!("{MARK}{}", self.0.len());
                let step = Writer::without(&step.0, &[node::NAME]).bytes(node::NAME, name);
                lowered = lowered.bytes(graph::NODE, step);
                self.0.push(Origin { label: rewrite.label.clone(), fault });
            }
        }
        Ok(Writer::without(graph, &[graph::NODE]).raw(&lowered.0))
    }

    /// A copy of a node with its subgraphs lowered.
    fn with_subgraphs<'a>(&mut self, node: &Node<'a>, scope: &Scope<'a>) -> Result<Writer> {
        if subgraphs(node.raw).next().is_none() {
            return Ok(Writer(node.raw.into()));
        }
        let mut copy = Writer::without(node.raw, &[node::ATTRIBUTE]);
        for old in wire::all(node.raw, node::ATTRIBUTE) {
            let mut new = Writer::without(old, &[attribute::GRAPH]);
            for graph in wire::all(old, attribute::GRAPH) {
                new = new.bytes(attribute::GRAPH, self.lower(graph, scope)?);
            }
            copy = copy.bytes(node::ATTRIBUTE, new);
        }
        Ok(copy)
    }
}

/// What an error calls the node at this `index` of its graph.
fn label(node: &Node, index: usize) -> String {
    let operator = String::from_utf8_lossy(wire::last(node.raw, node::OPERATOR));
    let operator = operator.escape_debug();
    match node.name {
        [] => format!("node {index} ({operator})"),
        name => format!("node {:?} ({operator})", String::from_utf8_lossy(name)),
    }
}
