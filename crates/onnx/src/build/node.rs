//! A node of a graph that is being built, and its attributes.

use crate::{
    DataType, edit,
    schema::{attribute, attribute_kind, node, tensor},
    wire::Writer,
};

/// One use of an operator, for [`GraphBuilder::node`](crate::GraphBuilder::node).
///
/// ```
/// use trt_onnx::Node;
///
/// let node = Node::new("Conv", &["image", "filters"], &["features"])
///     .name("stem")
///     .attribute("kernel_shape", [3, 3])
///     .attribute("auto_pad", "SAME_UPPER");
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Node {
    name: String,
    pub(super) domain: String,
    pub(super) operator: String,
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Vec<String>,
    /// Each name, with its encoded `AttributeProto`.
    pub(crate) attributes: Vec<(String, Vec<u8>)>,
}

impl Node {
    /// A node that reads and writes the tensors with these names, and is named after its first
    /// output. An empty name leaves out an optional input.
    ///
    /// An operator outside ONNX's standard set has its domain in front, as in `com.example.Scale`.
    pub fn new(operator: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        Self {
            name: outputs.first().copied().unwrap_or_default().into(),
            domain: domain.into(),
            operator: operator.into(),
            inputs: inputs.iter().map(|&name| name.into()).collect(),
            outputs: outputs.iter().map(|&name| name.into()).collect(),
            attributes: Vec::new(),
        }
    }

    /// A Constant node that gives a vector of 64-bit integers, in any opset.
    pub fn integers(output: &str, values: &[i64]) -> Self {
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        let value =
            super::tensor_header("", DataType::I64, &[values.len()]).bytes(tensor::RAW, bytes);
        let attributes = vec![("value".into(), edit::value(value).0)];
        Self { attributes, ..Self::new("Constant", &[], &[output]) }
    }

    /// Sets the name by which error messages and profilers refer to the node.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets an attribute. [`Attribute`] lists the values that it can have.
    pub fn attribute(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.attributes.retain(|(other, _)| other != name);
        self.attributes.push((name.into(), value.into().encode(name).0));
        self
    }

    /// Reads the notation of [`GraphBuilder::nodes`](crate::GraphBuilder::nodes).
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let (outputs, call) = line.split_once(" = ")?;
        let outputs: Vec<_> = outputs.split_whitespace().collect();
        let mut words = call.split_whitespace();
        let mut node = Self::new(words.next()?, &[], &outputs);
        for word in words {
            match word.split_once('=') {
                Some((name, value)) => node = node.attribute(name, Attribute::parse(value)?),
                None if word == "_" => node.inputs.push(String::new()),
                None => node.inputs.push(word.into()),
            }
        }
        Some(node)
    }

    /// Encodes a `NodeProto`.
    pub(crate) fn encode(&self) -> Writer {
        Writer::default()
            .each(node::INPUT, &self.inputs)
            .each(node::OUTPUT, &self.outputs)
            .bytes(node::NAME, &self.name)
            .bytes(node::OPERATOR, &self.operator)
            .each(node::ATTRIBUTE, self.attributes.iter().map(|(_, encoded)| encoded))
            .each(node::DOMAIN, Some(&self.domain).filter(|domain| !domain.is_empty()))
    }
}

/// The value of a node's attribute.
///
/// It converts from `i64`, `f32`, an array or a vector of either, `&str`, and a [`DataType`], which
/// is what a Cast takes as `to`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// An integer, such as an axis.
    Int(i64),
    /// A list of integers, such as a permutation.
    Ints(Vec<i64>),
    /// A float, such as an epsilon.
    Float(f32),
    /// A list of floats, such as a plugin's anchors.
    Floats(Vec<f32>),
    /// A string, such as a mode.
    Text(String),
}

impl Attribute {
    /// Reads what follows `name=` in a line of text. It fails only for a malformed list.
    fn parse(text: &str) -> Option<Self> {
        if text.contains(',') {
            let numbers = text.split_terminator(',').map(|number| number.parse().ok());
            return numbers.collect::<Option<_>>().map(Self::Ints);
        }
        let number = text.parse().map(Self::Int).or_else(|_| text.parse().map(Self::Float));
        Some(number.unwrap_or_else(|_| DataType::named(text).map_or(text.into(), Self::from)))
    }

    /// Encodes an `AttributeProto`.
    fn encode(&self, name: &str) -> Writer {
        let named = Writer::default().bytes(attribute::NAME, name);
        let (valued, kind) = match self {
            Self::Int(int) => (named.number(attribute::INT, *int as u64), attribute_kind::INT),
            Self::Ints(ints) => {
                let ints = ints.iter().map(|&int| int as u64);
                (named.numbers(attribute::INTS, ints), attribute_kind::INTS)
            }
            Self::Float(float) => (named.float(attribute::FLOAT, *float), attribute_kind::FLOAT),
            Self::Floats(floats) => {
                let each = |all: Writer, &float| all.float(attribute::FLOATS, float);
                (floats.iter().fold(named, each), attribute_kind::FLOATS)
            }
            Self::Text(text) => (named.bytes(attribute::TEXT, text), attribute_kind::TEXT),
        };
        valued.number(attribute::KIND, kind)
    }
}

impl From<i64> for Attribute {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

impl<const N: usize> From<[i64; N]> for Attribute {
    fn from(ints: [i64; N]) -> Self {
        Self::Ints(ints.into())
    }
}

impl From<f32> for Attribute {
    fn from(float: f32) -> Self {
        Self::Float(float)
    }
}

impl From<Vec<i64>> for Attribute {
    fn from(ints: Vec<i64>) -> Self {
        Self::Ints(ints)
    }
}

impl<const N: usize> From<[f32; N]> for Attribute {
    fn from(floats: [f32; N]) -> Self {
        Self::Floats(floats.into())
    }
}

impl From<Vec<f32>> for Attribute {
    fn from(floats: Vec<f32>) -> Self {
        Self::Floats(floats)
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<DataType> for Attribute {
    fn from(data_type: DataType) -> Self {
        Self::Int(data_type as i64)
    }
}
