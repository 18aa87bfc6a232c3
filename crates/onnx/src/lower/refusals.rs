//! The nodes that the runtime would accept, and then get wrong or fail on in every run.

use super::{Rewrite, Scope, integers};
use crate::{
    DataType, Result,
    graph::Node,
    operators,
    types::{BF16, BOOL, F16, F32, F64, I8, I32, I64, U8, UNKNOWN},
};

pub(super) const USE_A_GPU: &str = "run the model on a GPU, or export it without that";
const TYPES: &str = "export the model with float32, float16, int64, int32, int8, uint8 or bool";

pub(super) fn check(rewrite: &Rewrite, scope: &Scope) -> Result<()> {
    let node = rewrite.node;
    let refuse = |what: &str, help| Err(rewrite.refusal(what, help));
    for name in node.arguments().chain(node.results()) {
        if scope.containers.contains(name) {
            let help = "export the model with only tensors as its inputs and outputs";
            return refuse("on an input or an output that is not a tensor", help);
        }
        match scope.types.of(name) {
            BF16 if scope.constants.contains_key(name) => {
                return refuse("on a constant of bfloat16", TYPES);
            }
            UNKNOWN | F32 | F16 | BF16 | I8 | U8 | I32 | I64 | BOOL => {}
            F64 if scope.takes_f64 || only_rounds(node, scope) => {}
            F64 => {
                let help = "the CPU computes every float in 32 bits: export the model in \
                            float32, as with torch's `.float()`";
                return refuse("on float64 values", help);
            }
            other => {
                let name = match DataType::from_number(other as i32) {
                    DataType::Unknown => format!("ONNX's type {other}"),
                    known => format!("{known:?}").to_lowercase(),
                };
                return refuse(&format!("on values of {name}"), TYPES);
            }
        }
    }
    let (given, result) = (scope.types.of(node.input(0)), scope.result_type(node));
    let is_native = |data_type| matches!(data_type, F32 | I32 | I8 | U8);
    match node.operator {
        "BitCast" if !(is_native(given) && node.integer("to").is_some_and(is_native)) => {
            refuse("on a type other than float32, int32, int8 and uint8", USE_A_GPU)
        }
        "CastLike" if result == UNKNOWN => {
            refuse("to a type that the model does not declare", "write it as a Cast")
        }
        "GRU" if node.integer("linear_before_reset").unwrap_or(0) == 0 => {
            refuse("with linear_before_reset=0", USE_A_GPU)
        }
        _ => Ok(()),
    }
}

/// Whether a node on `f64` gives in `f32` what rounding its true result would.
fn only_rounds(node: &Node, scope: &Scope) -> bool {
    match node.operator {
        "Cast" | "CastLike" => matches!(scope.result_type(node), F16 | BF16 | F32 | F64),
        // torch exports `isinf` with a Cast to `f64`.
        "IsInf" | "IsNaN" => true,
        "Abs" | "Constant" | "ConstantOfShape" | "If" | "Loop" | "Neg" | "Where" => true,
        operator => integers::picks(operator, 0) || operators::measures(operator),
    }
}
