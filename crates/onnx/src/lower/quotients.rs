//! True division, where a whole number is made of the quotient.
//!
//! The runtime multiplies by the reciprocal of a scale or of a single divisor. That can leave 41 / 41
//! just below 1, and so its floor at 0.

use super::Rewrite;
use crate::{
    edit,
    graph::Node,
    types::{I8, I32, I64, U8},
};

/// Whether the last bit of a node's input can change its result by one.
pub(super) fn rounds(node: &Node) -> bool {
    matches!(node.operator, "Ceil" | "Floor" | "QuantizeLinear" | "Round")
        || node.operator == "Cast" && matches!(node.integer("to"), Some(I8 | U8 | I32 | I64))
}

/// A divisor that is there twice is really divided by.
pub(super) const DIVISION: &[&str] = &[
    "$0 = Constant value_int=0",
    "$dividend = Unsqueeze #0 axes=-1,",
    "$divisor = Unsqueeze #1 axes=-1,",
    "$twice = Concat $divisor $divisor axis=-1",
    "$quotients = Div $dividend $twice",
    "#y = Gather $quotients $0 axis=-1",
];

/// A QuantizeLinear, as a division and a quantisation with a scale of one.
pub(super) fn quantization(rewrite: &mut Rewrite) {
    // The runtime's default is the last axis.
    let axis = rewrite.node.integer("axis").unwrap_or(1);
    rewrite.set("axis", Some(edit::integer("axis", axis)));
    rewrite.line("$shape = Shape #0");
    rewrite.line(&format!("$from_axis = Slice $shape starts={}, ends=1000,", axis.cast_signed()));
    rewrite.lines(&[
        "$1 = Constant value_float=1.0",
        "$later = Slice $from_axis starts=1, ends=1000,",
        "$ones = Equal $later $later",
        "$count = Shape #1",
        "$aligned = Concat $count $ones axis=0",
        "$scales = Reshape #1 $aligned",
        "$divisors = Expand $scales $shape",
        "$float = Cast #0 to=f32",
        "$quotients = Div $float $divisors",
        "$scaled = Reshape $quotients $shape allowzero=1",
        "$unit = Expand $1 $count",
    ]);
    let mut inputs = rewrite.input_words();
    inputs.splice(..2, ["$scaled".into(), "$unit".into()]);
    rewrite.repeat(&inputs, "#y");
}

/// A DynamicQuantizeLinear. The runtime's own also gives zeros a scale of zero.
pub(super) const DYNAMIC_QUANTIZATION: &[&str] = &[
    "$0 = Constant value_float=0.0",
    "$1 = Constant value_float=1.0",
    "$255 = Constant value_float=255.0",
    "$first = Constant value_int=0",
    "$two = Constant value_ints=2,",
    "$least = ReduceMin #0 keepdims=0",
    "$most = ReduceMax #0 keepdims=0",
    "$low = Min $least $0",
    "$high = Max $most $0",
    "$range = Sub $high $low",
    "$levels = Expand $255 $two",
    "$steps = Div $range $levels",
    "$are_zero = Equal $steps $0",
    "$scales = Where $are_zero $1 $steps",
    "$scale = Gather $scales $first",
    "$below = Div $low $scales",
    "$zeros = Neg $below",
    "$zero = Gather $zeros $first",
    "$point = QuantizeLinear $zero $1 output_dtype=u8",
    "$shape = Shape #0",
    "$divisors = Expand $scale $shape",
    "$scaled = Div #0 $divisors",
    "#y = QuantizeLinear $scaled $1 $point",
    "#y1 = Identity $scale",
    "#y2 = Identity $point",
];
