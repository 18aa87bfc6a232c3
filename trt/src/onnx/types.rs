//! The element type of each tensor, as far as it can be told.

use std::collections::HashMap;

use super::{
    graph::{Graph, Name, Node},
    operators,
    tensor::Tensor,
    wire::{self, graph, value},
};

pub(super) const UNKNOWN: u64 = 0;
pub(super) const F32: u64 = 1;
pub(super) const U8: u64 = 2;
pub(super) const I8: u64 = 3;
pub(super) const I32: u64 = 6;
pub(super) const I64: u64 = 7;
pub(super) const BOOL: u64 = 9;
pub(super) const F16: u64 = 10;
pub(super) const F64: u64 = 11;
const U32: u64 = 12;
const U64: u64 = 13;
const BF16: u64 = 16;

pub(super) struct Types<'a>(HashMap<Name<'a>, u64>);

impl<'a> Types<'a> {
    pub(super) fn infer(graph: &Graph<'a>) -> Self {
        let declared = [graph::VALUE_INFO, graph::OUTPUT, graph::INPUT].into_iter();
        let declared = declared.flat_map(|tag| wire::all(graph.raw, tag)).map(|value| {
            let tensor = wire::last(wire::last(value, value::TYPE), value::TENSOR);
            (wire::last(value, value::NAME), wire::number(tensor, value::ELEMENT))
        });
        let stored = graph.constants.iter().map(|(&name, tensor)| (name, tensor.data_type()));
        let mut types = Self(declared.chain(stored).filter(|(name, _)| !name.is_empty()).collect());
        for node in &graph.nodes {
            for (index, &name) in node.outputs.iter().enumerate() {
                let inferred = types.output(node, index);
                if inferred != UNKNOWN && !name.is_empty() {
                    types.0.insert(name, inferred);
                }
            }
        }
        types
    }

    pub(super) fn of(&self, name: Name) -> u64 {
        self.0.get(name).copied().unwrap_or(UNKNOWN)
    }

    pub(super) fn may_be_float(&self, name: Name) -> bool {
        !name.is_empty() && matches!(self.of(name), UNKNOWN | F16 | BF16 | F32 | F64)
    }

    pub(super) fn may_be_fp32(&self, name: Name) -> bool {
        !name.is_empty() && matches!(self.of(name), UNKNOWN | F32)
    }

    pub(super) fn is_index(&self, name: Name) -> bool {
        matches!(self.of(name), I32 | I64 | U32 | U64)
    }

    /// Whether a node may read or write fp32 values.
    pub(super) fn in_fp32(&self, node: &Node) -> bool {
        !operators::measures(node.operator)
            && node.arguments().chain(node.results()).any(|name| self.may_be_fp32(name))
    }

    /// The type that a convertible node computes in. One known operand gives away the others.
    pub(super) fn operands(&self, node: &Node) -> u64 {
        // An exponent, or a batch's statistics, may have a type of their own.
        let alike = if matches!(node.operator, "Pow" | "BatchNormalization") { 1 } else { 3 };
        let inputs = node.inputs.iter().enumerate().take(alike);
        let operands = inputs.filter(|&(index, _)| operators::is_operand(node.operator, index));
        operands.map(|(_, name)| self.of(name)).find(|&found| found != UNKNOWN).unwrap_or(UNKNOWN)
    }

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
