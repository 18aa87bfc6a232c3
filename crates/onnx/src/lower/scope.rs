//! What is known of the tensors that the nodes of one graph can see.

use std::collections::{HashMap, HashSet};

use super::{integers, products};
use crate::{
    graph::{Name, Node},
    schema::{graph, value, value_type},
    tensor::Tensor,
    types::{F64, Types},
    wire,
};

#[derive(Clone, Default)]
pub(super) struct Scope<'a> {
    pub opset: i64,
    /// It is 1 in the main graph.
    pub depth: usize,
    /// Whether an input of the model is `f64`, so that its caller already gives `f32` in its place.
    pub takes_f64: bool,
    pub types: Types<'a>,
    pub constants: HashMap<Name<'a>, Tensor<'a>>,
    /// The tensors that may hold a constant which the runtime has clamped to `i32`.
    pub clamped: HashSet<Name<'a>>,
    /// The tensors that are known to have two axes or more.
    pub matrices: HashSet<Name<'a>>,
    /// The outputs of this graph.
    pub outputs: HashSet<Name<'a>>,
    /// The model's inputs and outputs that are sequences, optionals or maps.
    pub containers: HashSet<Name<'a>>,
    /// For each tensor, the nodes of this graph that read it.
    readers: HashMap<Name<'a>, Vec<Node<'a>>>,
}

impl<'a> Scope<'a> {
    /// What lies around the main graph. A model that declares no opset has the newest.
    pub(super) fn outermost(opset: Option<i64>) -> Self {
        Self { opset: opset.unwrap_or(i64::MAX), ..Self::default() }
    }

    /// The scope of an encoded graph within this one, which has these nodes.
    pub(super) fn enter(&self, graph: &'a [u8], nodes: &[Node<'a>]) -> Self {
        let stored = wire::all(graph, graph::INITIALIZER).map(|it| (Tensor(it).name(), Tensor(it)));
        let made = nodes.iter().filter(|node| node.operator == "Constant");
        let made = made.filter_map(|node| Some((node.results().next()?, node.value()?)));
        let own: HashMap<_, _> = stored.chain(made).collect();
        let name = |declared| wire::last(declared, value::NAME);

        let mut scope = Self {
            depth: self.depth + 1,
            types: self.types.clone().with(graph, &own, nodes),
            outputs: wire::all(graph, graph::OUTPUT).map(name).collect(),
            readers: HashMap::new(),
            constants: self.constants.clone(),
            clamped: self.clamped.clone(),
            matrices: self.matrices.clone(),
            containers: self.containers.clone(),
            opset: self.opset,
            takes_f64: self.takes_f64,
        };
        if self.depth == 0 {
            let mut inputs = wire::all(graph, graph::INPUT).map(name);
            scope.takes_f64 = inputs.any(|it| scope.types.of(it) == F64 && !own.contains_key(it));
            let ends = wire::all(graph, graph::INPUT).chain(wire::all(graph, graph::OUTPUT));
            let is_container = |declared: &&[u8]| {
                wire::fields(wire::last(declared, value::TYPE)).next().is_some()
                    && wire::last(wire::last(declared, value::TYPE), value_type::TENSOR).is_empty()
            };
            scope.containers.extend(ends.filter(is_container).map(name));
        }
        let wide = own.iter().filter(|(_, constant)| integers::is_wide(**constant));
        scope.clamped.extend(wide.map(|(name, _)| *name));
        let matrices = own.iter().filter(|(_, it)| it.shape().is_some_and(|shape| shape.len() > 1));
        scope.matrices.extend(matrices.map(|(name, _)| *name));
        scope.constants.extend(own);
        for node in nodes {
            if integers::gives_clamped(node, &scope) {
                scope.clamped.extend(node.results());
            }
            if products::gives_matrices(node, &scope) {
                scope.matrices.extend(node.results());
            }
            for argument in node.arguments() {
                scope.readers.entry(argument).or_default().push(node.clone());
            }
        }
        scope
    }

    /// The nodes of this graph that read a node's first result.
    pub(super) fn readers(&self, node: &Node<'a>) -> &[Node<'a>] {
        node.results().next().and_then(|name| self.readers.get(name)).map_or(&[], Vec::as_slice)
    }

    /// The type of a node's first result.
    pub(super) fn result_type(&self, node: &Node) -> u64 {
        self.types.of(node.results().next().unwrap_or_default())
    }
}
