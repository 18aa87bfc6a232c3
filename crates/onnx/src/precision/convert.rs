//! Rewrites a graph to compute in fp16 or bf16.
//!
//! A tensor never changes its type under the same name. Its 16-bit copy, called its twin here, gets a
//! new name instead. So the graph's inputs and outputs, its subgraphs and unknown operators need no
//! edits. A Cast is added wherever a node needs the version of a tensor that does not exist yet.

use std::collections::{HashMap, HashSet};

use crate::{
    edit::{self, Names},
    graph::{Graph, Name, Node},
    operators,
    schema::{graph, model, node, value},
    tensor::Tensor,
    types::{F16, F32, Types},
    wire::{self, Writer},
};

/// Marks the nodes between a DequantizeLinear and the next QuantizeLinear. A runtime fuses them
/// into one 8-bit kernel, which a Cast among them would prevent.
pub(super) fn keep_quantized(graph: &Graph, kept: &mut [bool]) {
    let mut dequantized = HashSet::new();
    let mut quantized = Vec::new();
    for (node, kept) in graph.nodes.iter().zip(&mut *kept) {
        let reads = node.arguments().any(|name| dequantized.contains(name));
        *kept |= reads;
        if node.operator == "DequantizeLinear" || reads && operators::rearranges(node.operator) {
            dequantized.extend(node.results());
        } else if node.operator == "QuantizeLinear" {
            quantized.push(node.input(0));
        }
    }
    graph.mark_upstream(quantized, |node| !operators::is_heavy(node.operator), kept);
}

/// The encoded model with every node converted to the type `half` that can be, except those marked
/// in `kept`.
pub(super) fn model(
    bytes: &[u8],
    graph: &Graph,
    types: &Types,
    kept: &[bool],
    half: u64,
) -> Vec<u8> {
    let mut rewrite = Rewrite {
        graph,
        types,
        half,
        // Before version 4 of the format, an initializer had to be an input of the graph too.
        may_add_initializers: wire::number(bytes, model::IR_VERSION) >= 4,
        names: Names::of(graph),
        twins: HashMap::new(),
        missing: HashSet::new(),
        used: HashSet::new(),
        nodes: Vec::new(),
        initializers: Vec::new(),
    };
    for (node, &kept) in graph.nodes.iter().zip(kept) {
        if !kept && types.operands(node) == F32 {
            rewrite.convert(node);
        } else {
            rewrite.copy(node);
        }
    }
    graph.values(graph::OUTPUT).for_each(|name| rewrite.need_original(name));
    if rewrite.twins.is_empty() {
        return bytes.to_vec();
    }
    edit::with_graph(bytes, rewrite.finish())
}

/// The converted graph, which grows one node at a time.
struct Rewrite<'a, 'g> {
    graph: &'g Graph<'a>,
    types: &'g Types<'g>,
    /// The type of the twins.
    half: u64,
    /// Whether converted weights can be initializers. If not, they become Constant nodes.
    may_add_initializers: bool,
    names: Names,
    /// The name of each fp32 tensor's twin, where it has one.
    twins: HashMap<Name<'a>, Vec<u8>>,
    /// Tensors that so far exist only as their twins.
    missing: HashSet<Name<'a>>,
    /// Tensors that are read under their own names.
    used: HashSet<Name<'a>>,
    /// The new nodes. A Constant node comes with its output's name, so that it can be dropped if
    /// only its twin is read.
    nodes: Vec<(Option<Name<'a>>, Writer)>,
    initializers: Vec<Writer>,
}

impl<'a> Rewrite<'a, '_> {
    /// Adds a node so that it reads and writes the twins of its fp32 tensors.
    fn convert(&mut self, node: &Node<'a>) {
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        for (index, &name) in node.inputs.iter().enumerate() {
            if operators::is_operand(node.operator, index) && self.types.may_be_fp32(name) {
                inputs.push(self.need_twin(name));
            } else {
                self.need_original(name);
                inputs.push(name.to_vec());
            }
        }
        for &name in &node.outputs {
            if self.types.of(name) == F32 {
                self.missing.insert(name);
                outputs.push(self.name_twin(name));
            } else {
                outputs.push(name.to_vec());
            }
        }
        let rest = Writer::without(node.raw, &[node::INPUT, node::OUTPUT]);
        self.nodes.push((None, rest.each(node::INPUT, inputs).each(node::OUTPUT, outputs)));
    }

    /// Adds a node unconverted. One that accepts any type reads a twin if that saves a Cast.
    fn copy(&mut self, node: &Node<'a>) {
        let takes_either = operators::measures(node.operator) || node.operator == "Cast";
        if takes_either && self.missing.contains(node.input(0)) {
            let twin = self.need_twin(node.input(0));
            let node = Writer::without(node.raw, &[node::INPUT]).bytes(node::INPUT, twin);
            return self.nodes.push((None, node));
        }
        node.inputs.iter().chain(&node.nested_names).for_each(|name| self.need_original(name));
        let constant = node.results().find(|name| self.graph.constants.contains_key(name));
        self.nodes.push((constant, Writer(node.raw.to_vec())));
    }

    /// Makes sure that a tensor exists under its own name, by casting its twin back if need be.
    fn need_original(&mut self, name: Name<'a>) {
        self.used.insert(name);
        if self.missing.remove(name) {
            let twin = self.need_twin(name);
            self.cast(&twin, name, F32);
        }
    }

    /// Makes sure that a tensor has a twin, by converting a constant or adding a Cast, and returns
    /// the twin's name.
    fn need_twin(&mut self, name: Name<'a>) -> Vec<u8> {
        if let Some(twin) = self.twins.get(name) {
            return twin.clone();
        }
        let twin = self.name_twin(name);
        match self.graph.constants.get(name).and_then(|tensor| tensor.to_half(&twin, self.half)) {
            Some(tensor) if self.may_add_initializers => self.initializers.push(tensor),
            Some(tensor) => {
                self.add("Constant", None, &twin, edit::value(tensor));
            }
            None => {
                self.used.insert(name);
                self.cast(name, &twin, self.half);
            }
        }
        twin
    }

    fn name_twin(&mut self, name: Name<'a>) -> Vec<u8> {
        let suffix = if self.half == F16 { b"_fp16" } else { b"_bf16" };
        let twin = self.names.fresh([name, suffix].concat());
        self.twins.insert(name, twin.clone());
        twin
    }

    fn cast(&mut self, from: Name, to: Name, data_type: u64) {
        self.add("Cast", Some(from), to, edit::to(data_type));
    }

    /// Adds a new node, which is named after its output and its operator.
    fn add(&mut self, operator: &str, input: Option<Name>, output: Name, attribute: Writer) {
        let node = Writer::default()
            .each(node::INPUT, input)
            .bytes(node::OUTPUT, output)
            .bytes(node::NAME, self.names.fresh([output, b"/", operator.as_bytes()].concat()))
            .bytes(node::OPERATOR, operator)
            .bytes(node::ATTRIBUTE, attribute);
        self.nodes.push((None, node));
    }

    /// Whether a tensor has a twin, and nothing reads the original any more.
    fn is_replaced(&self, name: Name) -> bool {
        self.twins.contains_key(name) && !self.used.contains(name)
    }

    /// Encodes the new graph, without the weights that their twins have replaced.
    fn finish(self) -> Writer {
        let old = |tag| wire::all(self.graph.raw, tag);
        let name = |value| wire::last(value, value::NAME);
        let nodes =
            self.nodes.iter().filter(|(made, _)| !made.is_some_and(|n| self.is_replaced(n)));
        let weights = old(graph::INITIALIZER).filter(|t| !self.is_replaced(Tensor(t).name()));
        // Old exporters list the weights among the inputs.
        let inputs = old(graph::INPUT).filter(|value| !self.is_replaced(name(value)));
        let infos = old(graph::VALUE_INFO).map(|info| match self.twins.get(name(info)) {
            Some(twin) if self.is_replaced(name(info)) => edit::redeclare(info, twin, self.half),
            _ => Writer(info.to_vec()),
        });
        let edited = [graph::NODE, graph::INITIALIZER, graph::INPUT, graph::VALUE_INFO];
        Writer::without(self.graph.raw, &edited)
            .each(graph::NODE, nodes.map(|(_, node)| node))
            .each(graph::INITIALIZER, weights)
            .each(graph::INITIALIZER, &self.initializers)
            .each(graph::INPUT, inputs)
            .each(graph::VALUE_INFO, infos)
    }
}
