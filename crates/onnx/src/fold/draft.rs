//! Collects the nodes of a rewritten graph, and then drops those that no output needs.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use super::value::Value;
use crate::{
    edit::{self, Names},
    graph::{Graph, Name, Node},
    schema::{graph, node, value},
    tensor::Tensor,
    types::I64,
    wire::{self, Writer},
};

/// The nodes of a rewritten graph so far, in order.
pub(crate) struct Draft<'a> {
    /// The encoded nodes. An unchanged one is borrowed from the old graph.
    nodes: Vec<Cow<'a, [u8]>>,
    names: Names,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(graph: &Graph) -> Self {
        Self { nodes: Vec::new(), names: Names::of(graph) }
    }

    /// Reserves a name for a tensor, which is `origin` with `suffix` if that is unused.
    pub(crate) fn name(&mut self, origin: Name, suffix: &str) -> Vec<u8> {
        self.names.fresh([origin, suffix.as_bytes()].concat())
    }

    /// Adds a node that gives `output`. `body` holds its operator and attributes.
    pub(crate) fn make(&mut self, body: Writer, inputs: &[Name], output: Name) {
        let name = self.name(output, &format!("/{}", Node::of(&body.0).operator));
        let node = body.each(node::INPUT, inputs).bytes(node::OUTPUT, output);
        self.push(node.bytes(node::NAME, name));
    }

    /// Adds a node of the old graph, with `inputs` in place of its own.
    pub(crate) fn copy(&mut self, node: &Node<'a>, inputs: &[Name]) {
        if wire::all(node.raw, node::INPUT).eq(inputs.iter().copied()) {
            self.nodes.push(node.raw.into());
        } else {
            self.push(Writer::without(node.raw, &[node::INPUT]).each(node::INPUT, inputs));
        }
    }

    /// Adds a Constant that holds `value`, under the name and the output of `node`.
    pub(super) fn fold(&mut self, node: &Node, value: &Value) {
        let body = edit::operator("Constant").bytes(node::ATTRIBUTE, edit::value(value.write()));
        self.replace(node, body, &[]);
    }

    /// Adds a node with one output, and returns that output's name, which is made from `origin`.
    /// `body` holds all but the node's inputs, output and name.
    pub(crate) fn add(&mut self, body: Writer, inputs: &[Name], origin: Name) -> Vec<u8> {
        // The count keeps the search for a free name short where one constant has many readers.
        let name =
            self.names.fresh([origin, format!("_int{}", self.nodes.len()).as_bytes()].concat());
        let node = body.each(node::INPUT, inputs).bytes(node::OUTPUT, &name);
        self.push(node.bytes(node::NAME, &name));
        name
    }

    /// Adds a Constant that holds an encoded tensor, and returns its name, as [`Self::add`] does.
    pub(crate) fn constant(&mut self, tensor: Writer, origin: Name) -> Vec<u8> {
        let body = edit::operator("Constant").bytes(node::ATTRIBUTE, edit::value(tensor));
        self.add(body, &[], origin)
    }

    /// Adds a Constant that holds a short list of integers, such as a shape.
    pub(crate) fn integers(&mut self, list: Vec<i64>, origin: Name) -> Option<Vec<u8>> {
        Some(self.constant(Value::new(I64, &[list.len()], list)?.write(), origin))
    }

    /// Adds a node under the name and the outputs of `node`. `body` holds its operator and attributes.
    pub(crate) fn replace(&mut self, node: &Node, body: Writer, inputs: &[Name]) {
        let rest = Writer::without(node.raw, &[node::INPUT, node::OPERATOR, node::ATTRIBUTE]);
        self.push(rest.raw(&body.0).each(node::INPUT, inputs));
    }

    /// Adds an encoded node as it is.
    pub(crate) fn push(&mut self, node: Writer) {
        self.nodes.push(node.0.into());
    }

    /// Encodes the graph, without the nodes and weights that its outputs do not need. It is `None`
    /// if the nodes are exactly those of `old`.
    pub(crate) fn finish(&self, old: &Graph) -> Option<Writer> {
        self.finish_at(old, old.values(graph::OUTPUT))
    }

    /// Like [`Self::finish`], but keeps what `outputs` need. The caller declares them.
    pub(crate) fn finish_at<'n>(
        &self,
        old: &Graph,
        outputs: impl Iterator<Item = Name<'n>>,
    ) -> Option<Writer> {
        let nodes: Vec<_> = self.nodes.iter().map(|raw| Node::of(raw)).collect();
        let mut producers = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            producers.extend(node.results().map(|name| (name, index)));
        }
        let mut used = HashSet::new();
        let mut needed = vec![false; nodes.len()];
        let mut pending: Vec<_> = outputs.map(|name| name as Name).collect();
        while let Some(name) = pending.pop() {
            used.insert(name);
            if let Some(&index) = producers.get(name)
                && !std::mem::replace(&mut needed[index], true)
            {
                used.extend(nodes[index].results());
                pending.extend(nodes[index].inputs.iter().chain(&nodes[index].nested_names));
            }
        }
        let kept =
            self.nodes.iter().zip(needed).filter_map(|(node, needed)| needed.then_some(node));
        let kept: Vec<_> = kept.collect();
        if kept.len() == old.nodes.len() && kept.iter().all(|node| matches!(node, Cow::Borrowed(_)))
        {
            return None;
        }

        let all = |tag| wire::all(old.raw, tag);
        let name = |value| wire::last(value, value::NAME);
        let weights = all(graph::INITIALIZER).filter(|t| used.contains(Tensor(t).name()));
        // Old exporters list the weights among the inputs.
        let stays = |name| used.contains(name) || !old.constants.contains_key(name);
        let edited = [graph::NODE, graph::INITIALIZER, graph::INPUT, graph::VALUE_INFO];
        let new = Writer::without(old.raw, &edited)
            .each(graph::NODE, kept)
            .each(graph::INITIALIZER, weights)
            .each(graph::INPUT, all(graph::INPUT).filter(|value| stays(name(value))))
            .each(graph::VALUE_INFO, all(graph::VALUE_INFO).filter(|v| used.contains(name(v))));
        Some(new)
    }
}
