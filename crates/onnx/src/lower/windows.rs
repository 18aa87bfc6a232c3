//! Convolutions and poolings, with their windows and their padding spelled out.

use super::{Rewrite, Scope, refusals::USE_A_GPU};
use crate::{Result, edit};

pub(super) fn write(rewrite: &mut Rewrite, scope: &Scope) -> Result<()> {
    let node = rewrite.node;
    let of_weights = || {
        let shape = scope.constants.get(node.input(1))?.shape()?;
        Some(Vec::from_iter(shape.iter().skip(2).map(|&extent| extent as i64)))
    };
    let Some(kernel) = node.integers("kernel_shape").or_else(of_weights) else {
        let help = "give the node a kernel_shape, or store its weights in the model";
        return Err(rewrite.refusal("with a kernel of unknown shape", help));
    };
    if kernel.len() > 2 {
        let help = "run the model on a GPU, since the CPU's windows have one or two axes";
        return Err(rewrite.refusal(&format!("over {} axes", kernel.len()), help));
    }
    let list = |name, default| node.integers(name).unwrap_or(vec![default; kernel.len()]);
    let strides = list("strides", 1);
    rewrite.set("kernel_shape", Some(edit::integers("kernel_shape", &kernel)));
    rewrite.set("strides", Some(edit::integers("strides", &strides)));

    // The runtime takes SAME_LOWER for SAME_UPPER, and pads a ConvTranspose in a way of its own.
    let is_lower = node.text("auto_pad") == Some(b"SAME_LOWER");
    let is_transposed = node.operator == "ConvTranspose";
    if is_lower || is_transposed && node.text("auto_pad") == Some(b"SAME_UPPER") {
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        let others = list("dilations", 1).into_iter().zip(list("output_padding", 0));
        for ((&size, &stride), (dilation, extra)) in kernel.iter().zip(&strides).zip(others) {
            let reach = size.saturating_sub(1).saturating_mul(dilation);
            let total = match (is_transposed, stride, reach) {
                (true, ..) => reach.saturating_add(extra).saturating_add(1).saturating_sub(stride),
                (false, 1, _) | (false, _, 0) => reach,
                // The padding depends on the input's size.
                _ => -1,
            };
            if total < 0 {
                return Err(rewrite.refusal("with this auto_pad and these strides", USE_A_GPU));
            }
            let start = if is_lower { total - total / 2 } else { total / 2 };
            starts.push(start);
            ends.push(total - start);
        }
        rewrite.set("auto_pad", None);
        rewrite.set("pads", Some(edit::integers("pads", &[starts, ends].concat())));
    }
    rewrite.keep();
    Ok(())
}
