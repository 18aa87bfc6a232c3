//! What every rewrite of a graph needs.

use std::collections::HashSet;

use super::{
    graph::Graph,
    wire::{self, Writer, attribute, graph, model},
};

/// The names that are taken, by nodes and tensors at any depth.
pub(super) struct Names(HashSet<Vec<u8>>);

impl Names {
    pub(super) fn of(graph: &Graph) -> Self {
        let mut taken: HashSet<_> = graph.constants.keys().map(|name| name.to_vec()).collect();
        for node in &graph.nodes {
            let names = node.inputs.iter().chain(&node.outputs).chain(&node.nested_names);
            taken.extend(names.chain([&node.name]).map(|name| name.to_vec()));
        }
        let declared =
            [graph::INPUT, graph::OUTPUT, graph::VALUE_INFO].map(|tag| graph.values(tag));
        taken.extend(declared.into_iter().flatten().map(<[u8]>::to_vec));
        Self(taken)
    }

    pub(super) fn fresh(&mut self, mut name: Vec<u8>) -> Vec<u8> {
        while !self.0.insert(name.clone()) {
            name.push(b'_');
        }
        name
    }
}

/// The attribute of a Cast.
pub(super) fn to(data_type: u64) -> Writer {
    attribute("to", attribute::IS_INT).number(attribute::INT, data_type)
}

/// The attribute of a Constant.
pub(super) fn value(tensor: Writer) -> Writer {
    attribute("value", attribute::IS_TENSOR).bytes(attribute::TENSOR, tensor)
}

fn attribute(name: &str, kind: u64) -> Writer {
    Writer::default().bytes(attribute::NAME, name).number(attribute::KIND, kind)
}

/// The new graph takes the old one's place, since a model is recognised by how it starts.
pub(super) fn with_graph(model: &[u8], graph: Writer) -> Vec<u8> {
    let place = |mut model: Writer, field: wire::Field| {
        if field.tag == model::GRAPH {
            return model.bytes(model::GRAPH, &graph);
        }
        model.0.extend_from_slice(field.raw);
        model
    };
    wire::fields(model).fold(Writer::default(), place).0
}
