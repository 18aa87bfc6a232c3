//! The operators in which the runtime departs from ONNX, spelled out in those where it does not.

use super::{Fault, Rewrite, Scope, products, quotients, resize, suppression, windows};
use crate::{
    Result,
    graph::{Name, Node},
    types::{BOOL, F16, F32},
};

const SHORT_SEQUENCE: Fault = Fault {
    what: "was given a sequence that is shorter than its batch",
    help: "the CPU has no sequence_lens: batch only sequences of one length, or use a GPU",
};

/// Writes the node, or what takes its place.
pub(super) fn write<'a>(rewrite: &mut Rewrite<'_, 'a>, scope: &Scope<'a>) -> Result<()> {
    let node = rewrite.node;
    let axis = |default| node.integer("axis").map_or(default, u64::cast_signed);
    let feeds = |wanted: &dyn Fn(&Node) -> bool| scope.readers(node).iter().any(wanted);
    match node.operator {
        _ if node.input(0).is_empty() => rewrite.keep(),
        "NonMaxSuppression" => suppression::write(rewrite),
        "MatMul" | "MatMulInteger" if node.inputs.len() > 1 => products::write(rewrite, scope),
        "DynamicQuantizeLinear" => rewrite.lines(quotients::DYNAMIC_QUANTIZATION),
        "Resize" => resize::write(rewrite)?,
        "AveragePool" | "Conv" | "ConvInteger" | "ConvTranspose" | "MaxPool" => {
            windows::write(rewrite, scope)?;
        }
        // The runtime's own gives the last of equal values, and its TopK the first.
        "ArgMax" | "ArgMin" if node.integer("select_last_index") == Some(1) => {
            rewrite.set("select_last_index", None);
            rewrite.keep();
        }
        "ArgMax" | "ArgMin" => {
            let (axis, largest) = (axis(0), u8::from(node.operator == "ArgMax"));
            rewrite.line(&format!("$best $index = TopK #0 k=1 axis={axis} largest={largest}"));
            rewrite.line(&match node.integer("keepdims") {
                Some(0) => format!("#y = Squeeze $index axes={axis},"),
                _ => "#y = Identity $index".into(),
            });
        }
        "Sign" => rewrite.lines(&[
            "$0 = Constant value_int=0",
            "$zero = CastLike $0 #0",
            "$is_zero = Equal #0 $zero",
            "$sign = Sign #0",
            "#y = Where $is_zero $zero $sign",
        ]),
        "Cast" | "CastLike" if scope.result_type(node) == BOOL => rewrite.lines(&[
            "$zero = Constant value_float=0.0",
            "$float = Cast #0 to=f32",
            "$is_zero = Equal $float $zero",
            "#y = Not $is_zero",
        ]),
        operator @ ("Softmax" | "LogSoftmax") if scope.opset < 13 && axis(1) != -1 => {
            rewrite.line(&format!("$rows = Flatten #0 axis={}", axis(1)));
            rewrite.line(&format!("$shares = {operator} $rows axis=-1"));
            rewrite.lines(&["$shape = Shape #0", "#y = Reshape $shares $shape"]);
        }
        // Of no values, the runtime gives the extremes of `i32`.
        "ReduceMax" | "ReduceMin" if scope.result_type(node) == BOOL => {
            rewrite.repeat(&rewrite.input_words(), "$extreme");
            rewrite.lines(&["$0 = Constant value_int=0", "#y = Greater $extreme $0"]);
        }
        "QuantizeLinear" if node.inputs.len() > 1 => quotients::quantization(rewrite),
        "GRU" | "LSTM" if !node.input(4).is_empty() => {
            rewrite.check_input(0, SHORT_SEQUENCE, |it| {
                it.lines(&["$steps = Shape #0 end=1", "$bad = Less #4 $steps"]);
            });
            rewrite.keep();
        }
        "Div" if matches!(scope.result_type(node), F16 | F32) && feeds(&quotients::rounds) => {
            rewrite.lines(quotients::DIVISION);
        }
        // The runtime takes any Unsqueeze, Expand and Reshape for torch's `repeat_interleave`,
        // whichever axis is new. A Concat of one tensor hides the pattern.
        "Unsqueeze" if feeds(&|reader| reader.operator == "Expand") => {
            rewrite.repeat(&rewrite.input_words(), "$unsqueezed");
            rewrite.line("#y = Concat $unsqueezed axis=0");
        }
        // Likewise, it would take a Slice of a part of a shape for a Slice of the whole.
        "Shape" if node.attribute("start").is_some() || node.attribute("end").is_some() => {
            rewrite.repeat(&rewrite.input_words(), "$part");
            rewrite.line("#y = Concat $part axis=0");
        }
        // It drops a sum with 0 and folds a factor into a MatMul, and loses the axes that they add.
        "Add" | "Div" | "Mul" | "Sub" if node.arguments().any(|it| is_foldable(it, scope)) => {
            rewrite.repeat(&rewrite.input_words(), "$same");
            let index = usize::from(!is_foldable(node.input(0), scope));
            rewrite.lines(&[&format!("$axes = Shape #{index}"), "#y = Expand $same $axes"]);
        }
        _ => rewrite.keep(),
    }
    Ok(())
}

/// Whether a tensor is one constant float, with axes that the runtime may take away.
fn is_foldable(name: Name, scope: &Scope) -> bool {
    let Some(constant) = scope.constants.get(name).filter(|it| it.long_axes() == 0) else {
        return false;
    };
    let axes = constant.shape().map_or(0, |shape| shape.len());
    matches!((axes, constant.floats(None).as_deref()), (1, Some([0.0 | 1.0])) | (2.., Some([_])))
}
