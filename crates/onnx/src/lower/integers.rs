//! Noticing the `i64` values that do not fit the runtime's `i32`.
//!
//! They come from arithmetic, from casts and from constants. The runtime clamps a constant, which
//! is often right: exporters write the largest `i64` for "to the end".

use super::{Fault, Rewrite, Scope};
use crate::{
    Result,
    graph::Node,
    operators,
    schema::tensor,
    tensor::Tensor,
    types::{BOOL, I8, I32, I64, U8, UNKNOWN},
    wire,
};

const HELP: &str = "the CPU computes int64 in 32 bits: keep the values within int32, \
                    or run the model on a GPU, with TensorRT 10 or later";
const OUTGROWN: Fault = Fault { what: "gives an integer that needs 64 bits", help: HELP };
const CLAMPED: Fault = Fault { what: "reads a constant that needs 64 bits", help: HELP };
const ROUNDED: Fault = Fault {
    what: "gives an integer of more than 24 bits from a float exponent",
    help: "give it an integer exponent, or run the model on a GPU",
};

/// Calls `write` for the node itself, and puts around it the checks that it needs.
pub(super) fn checked<'a>(
    rewrite: &mut Rewrite<'_, 'a>,
    scope: &Scope<'a>,
    write: fn(&mut Rewrite<'_, 'a>, &Scope<'a>) -> Result<()>,
) -> Result<()> {
    let node = rewrite.node;
    for (index, name) in node.inputs.iter().enumerate() {
        if !scope.clamped.contains(name)
            || passes_on(node, index, scope)
            || ignores(node, index, scope)
        {
            continue;
        }
        if scope.constants.contains_key(name) {
            let name = String::from_utf8_lossy(name);
            let what = format!("on the constant {name:?}, which needs 64 bits,");
            return Err(rewrite.refusal(&what, HELP));
        }
        rewrite.check_input(index, CLAMPED, |it| reaches(it, &format!("#{index}"), 31));
    }

    let write = |rewrite: &mut Rewrite<'_, 'a>| write(rewrite, scope);
    let is_integer =
        |index| matches!(scope.types.of(node.input(index)), I8 | U8 | I32 | I64 | BOOL);
    let result = scope.result_type(node);
    let leaves = |name| scope.clamped.contains(name) && scope.outputs.contains(name);
    match node.operator {
        _ if node.outputs.is_empty() => write(rewrite),
        _ if node.results().any(leaves) => {
            if node.outputs.len() > 1 {
                return Err(rewrite.refusal("on a constant that needs 64 bits", HELP));
            }
            rewrite.check_output(OUTGROWN, write, |it| reaches(it, "#y", 31))
        }
        "Cast" | "CastLike" if result == I64 && !is_integer(0) => {
            rewrite.check_output(OUTGROWN, write, |it| reaches(it, "#0", 31))
        }
        // The extreme of no values is the type's own.
        "ReduceMax" | "ReduceMin" if result == I64 && !scope.clamped.contains(node.input(0)) => {
            rewrite.check_output(OUTGROWN, write, |it| reaches(it, "#y", 31))
        }
        "Pow" if is_integer(0) && !is_integer(1) => {
            rewrite.check_output(ROUNDED, write, |it| reaches(it, "#y", 24))
        }
        // On floats the check costs time and finds nothing, so it suits a type that is not known.
        _ if matches!(result, I64 | UNKNOWN) && is_operand(node, 0) => {
            rewrite.check_output(OUTGROWN, write, has_wrapped)
        }
        _ => write(rewrite),
    }
}

/// Finds the values whose magnitude is at least 2 to the power of `bits`.
fn reaches(rewrite: &mut Rewrite, values: &str, bits: u32) {
    rewrite.line(&format!("$limit = Constant value_float={}.0", 1_u64 << bits));
    rewrite.line(&format!("$float = Cast {values} to=f32"));
    rewrite.lines(&["$size = Abs $float", "$bad = GreaterOrEqual $size $limit"]);
}

/// Computes the node again in floats. A result that has wrapped is at least 2³² from that one, which
/// rounding cannot explain.
fn has_wrapped(rewrite: &mut Rewrite) {
    let mut inputs = rewrite.input_words();
    for (index, input) in inputs.iter_mut().enumerate() {
        if is_operand(rewrite.node, index) {
            rewrite.line(&format!("$float{index} = Cast {input} to=f32"));
            *input = format!("$float{index}");
        }
    }
    rewrite.repeat(&inputs, "$estimate");
    rewrite.lines(&["$given = Cast #y to=f32", "$gap = Sub $estimate $given"]);
    reaches(rewrite, "$gap", 31);
}

/// Whether a node's result can be larger than this input. The runtime's matrix products take no
/// integers of this size.
fn is_operand(node: &Node, index: usize) -> bool {
    match node.operator {
        "Abs" | "Add" | "Mul" | "Neg" | "PRelu" | "Pow" | "Sub" | "Sum" => true,
        "ScatterElements" | "ScatterND" => {
            matches!(node.text("reduction"), Some(b"add" | b"mul")) && index != 1
        }
        operator => operators::sums(operator) && index == 0,
    }
}

/// Whether a tensor holds an integer that does not fit `i32`.
pub(super) fn is_wide(constant: Tensor) -> bool {
    let raw = wire::last(constant.0, tensor::RAW).as_chunks().0.iter();
    let listed = wire::numbers(constant.0, tensor::INT64S).map(u64::cast_signed);
    let mut values = raw.map(|bytes| i64::from_le_bytes(*bytes)).chain(listed);
    constant.data_type() == I64 && values.any(|value| i32::try_from(value).is_err())
}

/// Whether a node's results may hold a constant that the runtime has clamped.
pub(super) fn gives_clamped(node: &Node, scope: &Scope) -> bool {
    let listed = node.integers("value_ints").into_iter().flatten();
    let mut listed = listed.chain(node.integer("value_int").map(u64::cast_signed));
    let mut inputs = node.inputs.iter().enumerate();
    node.value().is_some_and(is_wide)
        || listed.any(|value| i32::try_from(value).is_err())
        || inputs.any(|(index, name)| scope.clamped.contains(name) && passes_on(node, index, scope))
}

/// Whether a node only picks or rearranges the values of this input.
fn passes_on(node: &Node, index: usize, scope: &Scope) -> bool {
    match node.operator {
        "Cast" | "CastLike" => index == 0 && scope.result_type(node) == I64,
        operator => picks(operator, index),
    }
}

/// Whether an operator's results hold values of this input, and are not computed from them.
pub(super) fn picks(operator: &str, index: usize) -> bool {
    match operator {
        "Clip" | "Concat" | "Max" | "Min" => true,
        "Where" => index > 0,
        "Expand" | "Gather" | "GatherElements" | "GatherND" | "ReduceMax" | "ReduceMin"
        | "Slice" | "Split" | "Tile" => index == 0,
        operator => operators::rearranges(operator) && index == 0,
    }
}

/// Whether a node gives the same for a clamped value of this input as for the true one.
fn ignores(node: &Node, index: usize, scope: &Scope) -> bool {
    match node.operator {
        "Slice" | "NonMaxSuppression" | "Shape" | "Size" => true,
        "CastLike" => index == 1,
        "Loop" => index == 0,
        "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" => {
            !node.arguments().all(|name| scope.clamped.contains(name))
        }
        _ => false,
    }
}
