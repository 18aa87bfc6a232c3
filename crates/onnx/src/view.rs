//! Looking at a model's nodes one by one, and replacing some of them.

use std::{collections::HashMap, fmt, iter};

use crate::{
    DataType, Model,
    graph::{Graph, Node, with_nested},
    schema::{attribute, function, graph, model, node},
    types::Types,
    wire::{self, Writer},
};

/// One node of a model, from [`Model::node_views`].
///
/// It displays as error messages name it: `node "stem" (Conv)`, or `node 3 (Conv)` if it has no
/// name, or `the Conv in node 3 (If)`.
pub struct NodeView<'a> {
    model: &'a Model,
    node: Node<'a>,
    place: Place<'a>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    /// The node of the main graph with this index.
    Main(usize),
    /// Within a subgraph of that node.
    Within(usize),
    /// Within the function with this name.
    Function(&'a [u8]),
}

impl Model {
    /// Every node in the file's order, with those in subgraphs and in the model's own functions.
    ///
    /// ```no_run
    /// for node in trt_onnx::Model::read("model.onnx")?.node_views() {
    ///     if node.operator() == "Resize" {
    ///         println!("{node} has the mode {:?}", node.text("mode"));
    ///     }
    /// }
    /// # Ok::<(), trt_onnx::Error>(())
    /// ```
    pub fn node_views(&self) -> impl Iterator<Item = NodeView<'_>> {
        let main = wire::all(&self.bytes, model::GRAPH).flat_map(|it| wire::all(it, graph::NODE));
        let main = main.enumerate().flat_map(|(index, outer)| {
            let places = iter::once(Place::Main(index)).chain(iter::repeat(Place::Within(index)));
            with_nested(outer).into_iter().zip(places)
        });
        let defined = wire::all(&self.bytes, model::FUNCTION).flat_map(|body| {
            let place = Place::Function(wire::last(body, function::NAME));
            wire::all(body, function::NODE).flat_map(with_nested).map(move |raw| (raw, place))
        });
        main.chain(defined).map(|(raw, place)| NodeView { model: self, node: Node::of(raw), place })
    }

    /// The name and the type of each input and each initializer of the main graph.
    pub fn source_types(&self) -> impl Iterator<Item = (&str, DataType)> {
        let stored = self.graph.initializers.iter();
        let stored = stored.map(|it| (&*it.name, DataType::from_number(it.data_type)));
        self.inputs.iter().map(|it| (&*it.name, it.data_type)).chain(stored)
    }

    /// The element type of each tensor of the main graph, as far as the operators show it.
    pub fn tensor_types(&self) -> HashMap<&str, DataType> {
        let types = self.sorted().map(|graph| Types::infer(&graph).listed());
        types.into_iter().flatten().map(|(name, data_type)| (text(name), data_type)).collect()
    }

    /// A copy in which each node for which `replacement` gives nodes has made way for those. It is
    /// `None` if there is no such node.
    pub fn with_replaced(
        &self,
        replacement: impl Fn(&NodeView) -> Option<Vec<crate::Node>>,
    ) -> Option<Self> {
        let replaced = |view: NodeView| Some((view.node.raw.as_ptr_range(), replacement(&view)?));
        let replaced = Replaced::from_iter(self.node_views().filter_map(replaced));
        if replaced.is_empty() {
            return None;
        }
        Self::new(replace(&self.bytes, Part::Model, &replaced, 0)?.0, self.path.clone()).ok()
    }
}

/// The new nodes, by where the old one lies in the model's bytes.
type Replaced = HashMap<std::ops::Range<*const u8>, Vec<crate::Node>>;

/// The kinds of message on the way from a model to a node.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
}

/// A copy of `message` with the new nodes in place of the old ones.
fn replace(message: &[u8], part: Part, replaced: &Replaced, depth: usize) -> Option<Writer> {
    // prost has refused deeper nesting than this, except in functions, which it does not decode.
    if depth > 100 {
        return None;
    }
    let mut copy = Writer::default();
    for field in wire::fields(message) {
        let inner = match (part, field.tag) {
            (Part::Model, model::FUNCTION) => Part::Function,
            (Part::Model, model::GRAPH) | (Part::Attribute, attribute::GRAPH) => Part::Graph,
            (Part::Graph, graph::NODE) | (Part::Function, function::NODE) => Part::Node,
            (Part::Node, node::ATTRIBUTE) => Part::Attribute,
            _ => {
                copy = copy.raw(field.raw);
                continue;
            }
        };
        copy = match replaced.get(&field.payload.as_ptr_range()).filter(|_| inner == Part::Node) {
            Some(nodes) => copy.each(field.tag, nodes.iter().map(crate::Node::encode)),
            None => copy.bytes(field.tag, replace(field.payload, inner, replaced, depth + 1)?),
        };
    }
    Some(copy)
}

impl<'a> NodeView<'a> {
    /// Its name, which may be empty.
    pub fn name(&self) -> &'a str {
        text(self.node.name)
    }

    /// Its operator, which is empty outside ONNX's standard set.
    pub fn operator(&self) -> &'a str {
        self.node.operator
    }

    /// The tensors that it reads. An optional one that is left out has an empty name.
    pub fn inputs(&self) -> impl Iterator<Item = &'a str> {
        self.node.inputs.iter().copied().map(text)
    }

    /// The tensors that it makes.
    pub fn outputs(&self) -> impl Iterator<Item = &'a str> {
        self.node.outputs.iter().copied().map(text)
    }

    /// An attribute that is an integer.
    pub fn integer(&self, name: &str) -> Option<i64> {
        self.node.integer(name).map(u64::cast_signed)
    }

    /// An attribute that is a list of integers.
    pub fn integers(&self, name: &str) -> Option<Vec<i64>> {
        self.node.integers(name)
    }

    /// An attribute that is a float.
    pub fn float(&self, name: &str) -> Option<f32> {
        let bytes = wire::last(self.node.attribute(name)?, attribute::FLOAT);
        Some(bytes.try_into().map_or(0.0, f32::from_le_bytes))
    }

    /// An attribute that is a string.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.node.text(name).map(text)
    }

    /// Whether it is in a function, and takes an attribute's value from that function's caller.
    pub fn has_references(&self) -> bool {
        wire::all(self.node.raw, node::ATTRIBUTE)
            .any(|it| !wire::last(it, attribute::REFERENCE).is_empty())
    }

    /// A new node with this one's attributes. [`Node::attribute`](crate::Node::attribute) can
    /// change them.
    pub fn like(&self, operator: &str, inputs: &[&str], outputs: &[&str]) -> crate::Node {
        let mut new = crate::Node::new(operator, inputs, outputs);
        let named = |raw: &[u8]| (text(wire::last(raw, attribute::NAME)).into(), raw.into());
        new.attributes.extend(wire::all(self.node.raw, node::ATTRIBUTE).map(named));
        new
    }

    /// The values of an input, if the main graph stores it as 64-bit integers.
    pub fn stored_integers(&self, input: usize) -> Option<Vec<i64>> {
        let stored = *Graph::of(&self.model.bytes).ok()?.constants.get(self.node.input(input))?;
        let weight = self.model.weight(stored).ok().filter(|it| it.data_type == DataType::I64)?;
        Some(weight.bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect())
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

impl fmt::Display for NodeView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = text(wire::last(self.node.raw, node::OPERATOR)).escape_debug();
        let index = match self.place {
            Place::Function(name) => {
                return write!(f, "the {operator} in function {:?}", text(name));
            }
            Place::Within(index) => write!(f, "the {operator} in ").map(|()| index)?,
            Place::Main(index) => index,
        };
        match self.model.nodes().nth(index).unwrap_or_default() {
            ("", operator) => write!(f, "node {index} ({})", operator.escape_debug()),
            (name, operator) => write!(f, "node {name:?} ({})", operator.escape_debug()),
        }
    }
}

impl fmt::Debug for NodeView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{GraphBuilder, edit, shape};

    fn model(lines: &[&str]) -> Vec<u8> {
        let mut graph = GraphBuilder::new("test");
        graph.input("x", DataType::F32, shape![2, 2]).initializer("k", &[2], &[-1_i64, 3]);
        graph.nodes(lines).output("y", DataType::F32, shape![2, 2]).to_bytes()
    }

    #[test]
    fn a_view_gives_attributes_and_stored_inputs() {
        let model = Model::from_bytes(model(&["y = Odd x _ k a=-2 b=1,2 c=0.5 d=wrap"])).unwrap();
        let node = model.node_views().next().unwrap();
        assert_eq!(node.to_string(), "node \"y\" (Odd)");
        assert_eq!(Vec::from_iter(node.inputs()), ["x", "", "k"]);
        assert_eq!((node.integer("a"), node.integers("b")), (Some(-2), Some(vec![1, 2])));
        assert_eq!(
            (node.float("c"), node.text("d"), node.float("e")),
            (Some(0.5), Some("wrap"), None)
        );
        assert_eq!((node.stored_integers(2), node.stored_integers(0)), (Some(vec![-1, 3]), None));
    }

    #[test]
    fn a_replacement_reaches_subgraphs_and_functions_and_leaves_other_nodes() {
        let plain = model(&["lower = Trilu x upper=0", "y = Trilu lower"]);
        let branch = Writer::default().bytes(graph::NODE, edit::operator("Trilu"));
        let branch = Writer::default().bytes(attribute::GRAPH, branch);
        let main = Writer::default().raw(wire::last(&plain, model::GRAPH));
        let main = main.bytes(graph::NODE, edit::operator("If").bytes(node::ATTRIBUTE, branch));
        let body = Writer::default().bytes(function::NAME, "Mask");
        let body = body.bytes(function::NODE, edit::operator("Trilu"));
        let bytes = Writer(edit::with_graph(&plain, main)).bytes(model::FUNCTION, body);

        let upper = |node: &NodeView| {
            let new = node.like("Trilu", &["lower"], &["y"]).attribute("upper", 1);
            (node.operator() == "Trilu" && node.integer("upper").is_none()).then(|| vec![new])
        };
        let filled = Model::from_bytes(bytes.0).unwrap().with_replaced(upper).unwrap();
        let seen = filled.node_views().map(|it| format!("{it}: {:?}", it.integer("upper")));
        let expected = [
            "node \"lower\" (Trilu): Some(0)",
            "node \"y\" (Trilu): Some(1)",
            "node 2 (If): None",
            "the Trilu in node 2 (If): Some(1)",
            "the Trilu in function \"Mask\": Some(1)",
        ];
        assert_eq!(Vec::from_iter(seen), expected);
        assert!(filled.with_replaced(upper).is_none());
    }
}
