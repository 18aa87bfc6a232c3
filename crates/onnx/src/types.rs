//! Infers the element type of each tensor in a graph, as far as the operators are known.

use std::collections::HashMap;

use crate::{
    DataType,
    graph::{Graph, Name, Node},
    operators,
    schema::{graph, tensor_type, value, value_type},
    tensor::Tensor,
    wire::{self},
};

// The rewrites keep types as ONNX's numbers, so that one without a `DataType` passes through.
pub(crate) const UNKNOWN: u64 = DataType::Unknown as u64;
pub(crate) const F32: u64 = DataType::F32 as u64;
pub(crate) const U8: u64 = DataType::U8 as u64;
pub(crate) const I8: u64 = DataType::I8 as u64;
pub(crate) const I32: u64 = DataType::I32 as u64;
pub(crate) const I64: u64 = DataType::I64 as u64;
pub(crate) const BOOL: u64 = DataType::Bool as u64;
pub(crate) const F16: u64 = DataType::F16 as u64;
pub(crate) const F64: u64 = DataType::F64 as u64;
pub(crate) const U32: u64 = DataType::U32 as u64;
pub(crate) const U64: u64 = DataType::U64 as u64;
pub(crate) const BF16: u64 = DataType::Bf16 as u64;

/// The element type of each tensor. It is [`UNKNOWN`] after an operator that is not understood.
#[derive(Clone, Default)]
pub(crate) struct Types<'a>(HashMap<Name<'a>, u64>);

impl<'a> Types<'a> {
    /// Starts from the declared and the stored types, and carries them through the nodes in order.
    pub(crate) fn infer(graph: &Graph<'a>) -> Self {
        Self::default().with(graph.raw, &graph.constants, &graph.nodes)
    }

    /// Adds the tensors of an encoded graph, which may be a subgraph that reads those known so far.
    pub(crate) fn with(
        mut self,
        graph: &'a [u8],
        constants: &HashMap<Name<'a>, Tensor>,
        nodes: &[Node<'a>],
    ) -> Self {
        let declared = [graph::VALUE_INFO, graph::OUTPUT, graph::INPUT].into_iter();
        let declared = declared.flat_map(|tag| wire::all(graph, tag)).map(|value| {
            let tensor = wire::last(wire::last(value, value::TYPE), value_type::TENSOR);
            (wire::last(value, value::NAME), wire::number(tensor, tensor_type::ELEMENT))
        });
        let stored = constants.iter().map(|(&name, tensor)| (name, tensor.data_type()));
        self.0.extend(declared.chain(stored).filter(|(name, _)| !name.is_empty()));
        for node in nodes {
            for (index, &name) in node.outputs.iter().enumerate() {
                let inferred = self.output(node, index);
                if inferred != UNKNOWN && !name.is_empty() {
                    self.0.insert(name, inferred);
                }
            }
        }
        self
    }

    pub(crate) fn of(&self, name: Name) -> u64 {
        self.0.get(name).copied().unwrap_or(UNKNOWN)
    }

    pub(crate) fn listed(self) -> impl Iterator<Item = (Name<'a>, DataType)> {
        self.0.into_iter().map(|(name, number)| (name, DataType::from_number(number as i32)))
    }

    pub(crate) fn may_be_float(&self, name: Name) -> bool {
        !name.is_empty() && matches!(self.of(name), UNKNOWN | F16 | BF16 | F32 | F64)
    }

    pub(crate) fn may_be_fp32(&self, name: Name) -> bool {
        !name.is_empty() && matches!(self.of(name), UNKNOWN | F32)
    }

    /// Whether a tensor has one of the integer types that hold shapes and indices.
    pub(crate) fn is_index(&self, name: Name) -> bool {
        matches!(self.of(name), I32 | I64 | U32 | U64)
    }

    /// Whether a node may read or write fp32 values.
    pub(crate) fn in_fp32(&self, node: &Node) -> bool {
        !operators::measures(node.operator)
            && node.arguments().chain(node.results()).any(|name| self.may_be_fp32(name))
    }

    /// The type that a convertible node computes in. Its operands share one type, so one known
    /// operand is enough.
    pub(crate) fn operands(&self, node: &Node) -> u64 {
        // The exponent of a Pow and the statistics of a BatchNormalization may have types of their
        // own, so only the first input counts there.
        let alike = if matches!(node.operator, "Pow" | "BatchNormalization") { 1 } else { 3 };
        let inputs = node.inputs.iter().enumerate().take(alike);
        let operands = inputs.filter(|&(index, _)| operators::is_operand(node.operator, index));
        operands.map(|(_, name)| self.of(name)).find(|&found| found != UNKNOWN).unwrap_or(UNKNOWN)
    }

    /// The type of one output of a node, from the types of its inputs.
    fn output(&self, node: &Node, index: usize) -> u64 {
        let input = |index| self.of(node.input(index));
        let has = |attribute| node.attribute(attribute).is_some();
        let chosen = node.integer("output_dtype").filter(|&chosen| chosen != UNKNOWN);
        match (node.operator, index) {
            ("ArgMax" | "ArgMin" | "NonMaxSuppression" | "NonZero" | "Shape" | "Size", _) => I64,
            ("MaxPool" | "TopK", 1) => I64,
            ("And" | "Equal" | "Greater" | "GreaterOrEqual" | "IsInf" | "IsNaN", _) => BOOL,
            ("Less" | "LessOrEqual" | "Not" | "Or" | "Xor", _) => BOOL,
            ("Cast", _) => node.integer("to").unwrap_or(UNKNOWN),
            ("CastLike", _) => input(1),
            ("Constant", _) if has("value_float") || has("value_floats") => F32,
            ("Constant", _) if has("value_int") || has("value_ints") => I64,
            ("ConstantOfShape", _) => node.value().map_or(F32, Tensor::data_type),
            ("OneHot", _) => input(2),
            ("DequantizeLinear", _) => chosen.unwrap_or(input(1)),
            ("QuantizeLinear", _) if node.input(2).is_empty() => chosen.unwrap_or(U8),
            ("QuantizeLinear", _) => input(2),
            ("GRU" | "LSTM" | "RNN", _) => input(0),
            (operator, 0) if operators::keeps_type(operator) => input(0),
            _ => self.operands(node),
        }
    }
}
