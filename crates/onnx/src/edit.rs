//! The steps that the rewrites share: making up names, and putting a new graph into a model.

use std::collections::{HashMap, HashSet};

use crate::{
    graph::{Graph, Name},
    schema::{
        attribute, attribute_kind, entry, graph, model, node, tensor, tensor_type, value,
        value_type,
    },
    wire::{self, Writer},
};

/// The names that a graph's nodes and tensors already use, in its subgraphs too.
pub(crate) struct Names(HashSet<Vec<u8>>);

impl Names {
    pub(crate) fn of(graph: &Graph) -> Self {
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

    /// Reserves `name`, with as many underscores after it as it takes to be unused.
    pub(crate) fn fresh(&mut self, mut name: Vec<u8>) -> Vec<u8> {
        while !self.0.insert(name.clone()) {
            name.push(b'_');
        }
        name
    }
}

/// New names for some tensors.
pub(crate) type Renames<'a> = HashMap<Name<'a>, Vec<u8>>;

/// A copy of an encoded node in which tensors have their new names, in its subgraphs too.
pub(crate) fn rename(node: &[u8], renames: &Renames) -> Writer {
    rename_in(node, Part::Node, renames)
}

/// The kinds of message on the way from a node to the name of a tensor.
#[derive(Clone, Copy)]
enum Part {
    Node,
    Attribute,
    Graph,
    Value,
    Tensor,
}

/// The recursion is bounded, because prost has already refused a model that nests too deeply.
fn rename_in(message: &[u8], part: Part, renames: &Renames) -> Writer {
    wire::fields(message).fold(Writer::default(), |copy, field| {
        let inner = match (part, field.tag) {
            (Part::Node, node::INPUT | node::OUTPUT)
            | (Part::Value, value::NAME)
            | (Part::Tensor, tensor::NAME) => {
                let name = renames.get(field.payload).map_or(field.payload, Vec::as_slice);
                return copy.bytes(field.tag, name);
            }
            (Part::Node, node::ATTRIBUTE) => Part::Attribute,
            (Part::Attribute, attribute::GRAPH) => Part::Graph,
            (Part::Graph, graph::NODE) => Part::Node,
            (Part::Graph, graph::INPUT | graph::OUTPUT | graph::VALUE_INFO) => Part::Value,
            (Part::Graph, graph::INITIALIZER) => Part::Tensor,
            _ => return copy.raw(field.raw),
        };
        copy.bytes(field.tag, rename_in(field.payload, inner, renames))
    })
}

/// A copy of a tensor's declaration with another name and element type, and the same shape.
pub(crate) fn redeclare(info: &[u8], name: Name, data_type: u64) -> Writer {
    let kind = wire::last(info, value::TYPE);
    let tensor = Writer::without(wire::last(kind, value_type::TENSOR), &[tensor_type::ELEMENT]);
    let kind = Writer::without(kind, &[value_type::TENSOR])
        .bytes(value_type::TENSOR, tensor.number(tensor_type::ELEMENT, data_type));
    let rest = Writer::without(info, &[value::NAME, value::TYPE]);
    rest.bytes(value::NAME, name).bytes(value::TYPE, kind)
}

/// A few names for an error message, as in `"a", "b", "c" and 5 more`.
pub(crate) fn a_few<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(3).map(|name| format!("{name:?}")).collect();
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The `to` attribute of a Cast node.
pub(crate) fn to(data_type: u64) -> Writer {
    integer("to", data_type)
}

/// A Cast node to this type, without its input and its output.
pub(crate) fn cast(data_type: u64) -> Writer {
    operator("Cast").bytes(node::ATTRIBUTE, to(data_type))
}

/// The `value` attribute of a Constant node.
pub(crate) fn value(tensor: Writer) -> Writer {
    attribute("value", attribute_kind::TENSOR).bytes(attribute::TENSOR, tensor)
}

/// An attribute that is one integer.
pub(crate) fn integer(name: &str, number: u64) -> Writer {
    attribute(name, attribute_kind::INT).number(attribute::INT, number)
}

/// An attribute that is a list of integers.
pub(crate) fn integers(name: &str, list: &[i64]) -> Writer {
    let list = list.iter().map(|number| number.cast_unsigned());
    attribute(name, attribute_kind::INTS).numbers(attribute::INTS, list)
}

/// An attribute that is a string.
pub(crate) fn text(name: &str, text: &[u8]) -> Writer {
    attribute(name, attribute_kind::TEXT).bytes(attribute::TEXT, text)
}

/// The start of a node of this operator.
pub(crate) fn operator(name: &str) -> Writer {
    Writer::default().bytes(node::OPERATOR, name)
}

fn attribute(name: &str, kind: u64) -> Writer {
    Writer::default().bytes(attribute::NAME, name).number(attribute::KIND, kind)
}

/// A copy of `model` with `graph` as its main graph.
///
/// The fields keep their order, because programs recognise an ONNX file by its first bytes.
pub(crate) fn with_graph(model: &[u8], graph: Writer) -> Vec<u8> {
    let place = |model: Writer, field: wire::Field| match field.tag {
        model::GRAPH => model.bytes(model::GRAPH, &graph),
        _ => model.raw(field.raw),
    };
    wire::fields(model).fold(Writer::default(), place).0
}

/// A copy of `model` in which the metadata `key`, if it has that, is `text`.
pub(crate) fn with_metadata(model: &[u8], key: &str, text: &str) -> Vec<u8> {
    let place = |model: Writer, field: wire::Field| match field.tag {
        model::METADATA if wire::last(field.payload, entry::KEY) == key.as_bytes() => {
            let entry = Writer::default().bytes(entry::KEY, key).bytes(entry::VALUE, text);
            model.bytes(model::METADATA, entry)
        }
        _ => model.raw(field.raw),
    };
    wire::fields(model).fold(Writer::default(), place).0
}
