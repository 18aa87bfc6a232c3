//! A model's main graph, borrowed from its bytes and sorted so that each node follows those that
//! feed it. The analyses and the rewrites all work on this view.

use std::collections::{BTreeSet, HashMap};

use crate::{
    schema::{attribute, graph, model, node, value},
    tensor::Tensor,
    wire::{self},
};

/// The name of a node or a tensor. An optional tensor that is left out has an empty one.
pub(crate) type Name<'a> = &'a [u8];

/// The main graph of a model.
pub(crate) struct Graph<'a> {
    /// The encoded `GraphProto`.
    pub raw: &'a [u8],
    /// The nodes in topological order, which is the file's order if that is valid.
    pub nodes: Vec<Node<'a>>,
    /// Initializers, and the values of Constant nodes.
    pub constants: HashMap<Name<'a>, Tensor<'a>>,
    /// The encoded `FunctionProto` of each operator that the model defines itself.
    pub functions: Vec<&'a [u8]>,
    /// For each tensor that a node makes, that node's index.
    producers: HashMap<Name<'a>, usize>,
}

/// One node of a graph.
#[derive(Clone)]
pub(crate) struct Node<'a> {
    /// The encoded `NodeProto`.
    pub raw: &'a [u8],
    pub name: Name<'a>,
    /// The operator's name. It is empty outside the standard domain, where a familiar name may mean
    /// anything.
    pub operator: &'a str,
    pub inputs: Vec<Name<'a>>,
    pub outputs: Vec<Name<'a>>,
    /// Every name that its subgraphs use, among them the tensors that they read from outside.
    pub nested_names: Vec<Name<'a>>,
}

impl<'a> Graph<'a> {
    /// Reads the graph of an encoded model. The error says why the graph is invalid.
    pub(crate) fn of(model: &'a [u8]) -> Result<Self, &'static str> {
        let [raw] = wire::all(model, model::GRAPH).collect::<Vec<_>>()[..] else {
            return Err("it has more than one graph");
        };
        let nodes = sort(wire::all(raw, graph::NODE).map(Node::of).collect())?;
        let initializers = wire::all(raw, graph::INITIALIZER).map(Tensor);
        let values = nodes.iter().filter(|node| node.operator == "Constant");
        let values = values.filter_map(|node| Some((node.results().next()?, node.value()?)));
        Ok(Self {
            raw,
            constants: initializers.map(|tensor| (tensor.name(), tensor)).chain(values).collect(),
            functions: wire::all(model, model::FUNCTION).collect(),
            producers: producers(&nodes)?,
            nodes,
        })
    }

    /// The index of the node that makes a tensor.
    pub(crate) fn producer(&self, name: Name) -> Option<usize> {
        self.producers.get(name).copied()
    }

    /// The names that the graph declares in the field `tag`: its inputs, outputs or value infos.
    pub(crate) fn values(&self, tag: u64) -> impl Iterator<Item = Name<'a>> + use<'a> {
        wire::all(self.raw, tag).map(|value| wire::last(value, value::NAME))
    }

    /// Walks back from the tensors `names`, and sets `marks` for each node on the way. The walk
    /// stops at a node for which `through` is false, and does not mark it.
    pub(crate) fn mark_upstream(
        &self,
        names: impl IntoIterator<Item = Name<'a>>,
        through: impl Fn(&Node<'a>) -> bool,
        marks: &mut [bool],
    ) {
        let mut pending: Vec<_> = names.into_iter().collect();
        let mut seen = vec![false; self.nodes.len()];
        while let Some(name) = pending.pop() {
            if let Some(index) = self.producer(name)
                && !std::mem::replace(&mut seen[index], true)
                && through(&self.nodes[index])
            {
                marks[index] = true;
                pending.extend(&self.nodes[index].inputs);
            }
        }
    }
}

impl<'a> Node<'a> {
    pub(crate) fn of(raw: &'a [u8]) -> Self {
        let standard = matches!(wire::last(raw, node::DOMAIN), b"" | b"ai.onnx");
        let operator = str::from_utf8(wire::last(raw, node::OPERATOR)).ok().filter(|_| standard);
        let mut nested_names = Vec::new();
        for graph in with_nested(raw).into_iter().flat_map(subgraphs) {
            for node in wire::all(graph, graph::NODE) {
                nested_names.extend(wire::all(node, node::INPUT));
                nested_names.extend(wire::all(node, node::OUTPUT));
            }
            let ends = wire::all(graph, graph::INPUT).chain(wire::all(graph, graph::OUTPUT));
            nested_names.extend(ends.map(|value| wire::last(value, value::NAME)));
            nested_names.extend(wire::all(graph, graph::INITIALIZER).map(|t| Tensor(t).name()));
        }
        Self {
            raw,
            name: wire::last(raw, node::NAME),
            operator: operator.unwrap_or_default(),
            inputs: wire::all(raw, node::INPUT).collect(),
            outputs: wire::all(raw, node::OUTPUT).collect(),
            nested_names,
        }
    }

    /// The name of one input, which is empty if the node has no such input.
    pub(crate) fn input(&self, index: usize) -> Name<'a> {
        self.inputs.get(index).copied().unwrap_or_default()
    }

    /// The inputs that are present.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = Name<'a>> {
        self.inputs.iter().copied().filter(|name| !name.is_empty())
    }

    /// The outputs that are present.
    pub(crate) fn results(&self) -> impl Iterator<Item = Name<'a>> {
        self.outputs.iter().copied().filter(|name| !name.is_empty())
    }

    /// What an error message calls it, such as `the Div that gives "boxes"`.
    pub(crate) fn describe(&self) -> String {
        let operator = String::from_utf8_lossy(wire::last(self.raw, node::OPERATOR));
        let result = String::from_utf8_lossy(self.results().next().unwrap_or_default());
        format!("the {} that gives {result:?}", operator.escape_debug())
    }

    /// The encoded attribute with this name. The next three methods read an attribute's value.
    pub(crate) fn attribute(&self, name: &str) -> Option<&'a [u8]> {
        wire::all(self.raw, node::ATTRIBUTE)
            .find(|attribute| wire::last(attribute, attribute::NAME) == name.as_bytes())
    }

    pub(crate) fn integer(&self, name: &str) -> Option<u64> {
        Some(wire::number(self.attribute(name)?, attribute::INT))
    }

    pub(crate) fn integers(&self, name: &str) -> Option<Vec<i64>> {
        Some(wire::numbers(self.attribute(name)?, attribute::INTS).map(u64::cast_signed).collect())
    }

    pub(crate) fn text(&self, name: &str) -> Option<&'a [u8]> {
        Some(wire::last(self.attribute(name)?, attribute::TEXT))
    }

    /// The tensor of a Constant or a ConstantOfShape.
    pub(crate) fn value(&self) -> Option<Tensor<'a>> {
        Some(Tensor(wire::last(self.attribute("value")?, attribute::TENSOR)))
    }
}

/// The encoded graphs in a node's attributes, such as the branches of an If.
pub(crate) fn subgraphs(node: &[u8]) -> impl Iterator<Item = &[u8]> {
    wire::all(node, node::ATTRIBUTE).flat_map(|attribute| {
        wire::all(attribute, attribute::GRAPH).chain(wire::all(attribute, attribute::GRAPHS))
    })
}

/// An encoded node, followed by the nodes of its subgraphs at any depth.
pub(crate) fn with_nested(node: &[u8]) -> Vec<&[u8]> {
    let mut nodes = vec![node];
    let mut next = 0;
    while let Some(&node) = nodes.get(next) {
        nodes.extend(subgraphs(node).flat_map(|graph| wire::all(graph, graph::NODE)));
        next += 1;
    }
    nodes
}

/// Maps each tensor to the index of the node that makes it.
fn producers<'a>(nodes: &[Node<'a>]) -> Result<HashMap<Name<'a>, usize>, &'static str> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        if node.results().any(|name| producers.insert(name, index).is_some()) {
            return Err("two of its nodes make the same tensor");
        }
    }
    Ok(producers)
}

/// Sorts the nodes topologically, and leaves them as they are if they are already in order.
///
/// ONNX requires this order, but some runtimes accept any, so models without it exist.
fn sort(nodes: Vec<Node>) -> Result<Vec<Node>, &'static str> {
    let producers = producers(&nodes)?;
    // For each node: the nodes that read its results, and how many inputs it still waits for.
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut waiting = vec![0usize; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        // A subgraph can capture only a tensor that comes before it. If a later node makes the same
        // name, the subgraph's tensor is a different one.
        let captured = node.nested_names.iter().filter_map(|name| producers.get(name));
        let captured = captured.filter(|&&producer| producer < index);
        for &producer in node.inputs.iter().filter_map(|name| producers.get(name)).chain(captured) {
            readers[producer].push(index);
            waiting[index] += 1;
        }
    }
    let mut ready: BTreeSet<_> = (0..nodes.len()).filter(|&index| waiting[index] == 0).collect();
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut sorted = Vec::new();
    while let Some(index) = ready.pop_first() {
        sorted.extend(nodes[index].take());
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.insert(reader);
            }
        }
    }
    if sorted.len() == nodes.len() { Ok(sorted) } else { Err("its nodes form a cycle") }
}
