//! Valid ONNX that TensorRT accepts, and of which it computes something else.
//!
//! Each was seen with TensorRT-RTX 1.6. Such a node is refused here, unless [`corrections`] has other
//! nodes for it. What its parser does is taken to hold for every release, since none is known to
//! do better. docs/conformance.md lists them.

mod corrections;

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
};

use corrections::correction;
use trt_onnx::{DataType, NodeView};

use crate::{Error, Flavor, Onnx, Release, Result};

/// The opset in which HammingWindow's coefficients became attributes, with other defaults.
const HAMMING_CHANGED: i64 = 29;

const SPELL_OUT: &str = "export the model with an older opset, in which this is spelled out";

/// What the rules need to know of the model around a node.
struct Surroundings<'a> {
    model: &'a Onnx,
    opset: Option<i64>,
    /// They are inferred only if a rule asks, since the rules run at every start from the cache.
    types: OnceCell<HashMap<&'a str, DataType>>,
    /// The tensors of which an AveragePool takes averages that leave out the padding.
    averaged: HashSet<&'a str>,
}

impl<'a> Surroundings<'a> {
    fn of(model: &'a Onnx) -> Self {
        let pools = model.graph().node_views().filter(|node| node.operator() == "AveragePool");
        let averaged = pools.filter(|it| !counts_padding(it)).filter_map(|it| it.inputs().next());
        Self { model, opset: model.opset(), types: OnceCell::new(), averaged: averaged.collect() }
    }

    /// Whether an average that counts the padding has the input of one that does not. TensorRT-RTX
    /// takes the two for the same.
    fn has_twin(&self, pool: &NodeView) -> bool {
        counts_padding(pool) && pool.inputs().next().is_some_and(|x| self.averaged.contains(x))
    }

    /// The type of a node's first input.
    fn data_type(&self, node: &NodeView) -> Option<DataType> {
        let types = self.types.get_or_init(|| self.model.graph().tensor_types());
        types.get(node.inputs().next()?).copied()
    }
}

/// Refuses a model with a node that TensorRT would get wrong in silence, or crash on.
pub(super) fn check(release: Release, model: &Onnx) -> Result<()> {
    let around = Surroundings::of(model);
    for node in model.graph().node_views() {
        if let Some((setting, help)) = misreading(&node, &around) {
            let what = format!("{node} with {setting}, which TensorRT would compute wrongly,");
            return Err(Error::unsupported(what, help));
        }
        if let Some((setting, help)) = fatal_to_rtx(&node).filter(|_| release.flavor == Flavor::Rtx)
        {
            return Err(Error::unsupported(format!("{node}{setting} on {release}"), help));
        }
        // An engine whose output shares an input's memory cannot be loaded.
        if node.operator() == "TensorScatter" {
            let what = format!("{node}, which TensorRT runs only in place,");
            return Err(Error::unsupported(what, "use Where or ScatterND, and `Session::carry`"));
        }
    }
    Ok(())
}

/// Whether [`check`] refuses the model for its values, or [`corrected`] changes it.
pub(super) fn applies_to(model: &Onnx) -> bool {
    let around = Surroundings::of(model);
    let mut nodes = model.graph().node_views();
    nodes.any(|node| misreading(&node, &around).is_some() || correction(&node, &around).is_some())
}

/// A copy that TensorRT computes rightly, if the model needs one.
pub(super) fn corrected(model: &Onnx) -> Option<Onnx> {
    let around = Surroundings::of(model);
    model.graph().with_replaced(|node| correction(node, &around)).map(Onnx::wrap)
}

/// The setting of a node that TensorRT gets wrong, and the remedy.
fn misreading(node: &NodeView, around: &Surroundings) -> Option<(&'static str, &'static str)> {
    let has_window = |side| node.integer(side).is_some_and(|size| size >= 0);
    Some(match node.operator() {
        "GRU" | "LSTM" | "RNN" if node.integer("layout").is_some_and(|layout| layout != 0) => {
            ("layout=1", "transpose its tensors so that the sequence comes first, and use layout=0")
        }
        "AveragePool" | "LpPool" | "MaxPool" if may_start_in_padding(node) => (
            "ceil_mode=1 and a last window that may start beyond the input",
            "use ceil_mode=0, with as much padding at the end as the output's size needs",
        ),
        "AveragePool" if around.has_twin(node) && pads_itself(node) => {
            ("auto_pad and count_include_pad=1, beside one without", "give its padding as `pads`")
        }
        "GlobalLpPool" if node.integer("p").is_some_and(|p| p % 2 != 0) => {
            ("an odd p", "replace it by Abs, Pow, ReduceSum and Pow")
        }
        "Pad" if node.text("mode") == Some("wrap") && crops(node) => {
            ("mode=wrap and a negative pad", "crop with a Slice first, and then pad")
        }
        "Attention" if node.inputs().nth(6).is_some_and(|name| !name.is_empty()) => {
            ("nonpad_kv_seqlen", "give the lengths as attn_mask")
        }
        "Attention" if has_window("left_window_size") || has_window("right_window_size") => {
            ("a window size", "give the window as attn_mask")
        }
        "SpaceToDepth" if node.text("mode") == Some("CRD") => ("mode=CRD", SPELL_OUT),
        "MeanVarianceNormalization" if node.float("epsilon").is_some_and(|it| it != 1e-9) => {
            ("an epsilon", SPELL_OUT)
        }
        "Clip" | "Relu" if around.data_type(node) == Some(DataType::I8) => {
            ("an int8 input", "use Max and Min")
        }
        "HammingWindow" if around.opset >= Some(HAMMING_CHANGED) => {
            ("the coefficients of opset 29", "store the window in the model as a constant")
        }
        _ => return None,
    })
}

/// What makes TensorRT-RTX 1.6 end the process or never finish compiling, and the remedy.
fn fatal_to_rtx(node: &NodeView) -> Option<(&'static str, &'static str)> {
    let input = |index| node.inputs().nth(index);
    let resets_first = node.integer("linear_before_reset").unwrap_or(0) == 0;
    Some(match node.operator() {
        "Attention" if input(0) == input(1) => {
            (" with one tensor as its query and its key", SPELL_OUT)
        }
        // Its parser looks for a plugin that it does not have.
        "RoiAlign" => ("", "use the full TensorRT"),
        // A width of 5 hangs from three steps on, and one of 64 does not.
        "GRU" if resets_first && node.integer("hidden_size").is_none_or(|width| width < 64) => (
            " with linear_before_reset=0 and a hidden_size under 64, which may never compile,",
            "use the full TensorRT, or a GRU that resets afterwards, as PyTorch's does",
        ),
        _ => return None,
    })
}

/// Whether a pooling's padding follows from the size of its input.
fn pads_itself(pool: &NodeView) -> bool {
    pool.text("auto_pad").is_some_and(|it| it.starts_with("SAME"))
}

/// Whether an average counts the padding.
fn counts_padding(pool: &NodeView) -> bool {
    pool.integer("count_include_pad").is_some_and(|it| it != 0)
}

/// Whether, for some size of input, rounding up gives a pooling window with none of the input in
/// it. ONNX drops that window, and TensorRT keeps it.
fn may_start_in_padding(node: &NodeView) -> bool {
    let list = |name| node.integers(name).unwrap_or_default();
    let [kernel, strides, pads] = ["kernel_shape", "strides", "pads"].map(list);
    let reaches = |(axis, &size): (usize, &i64)| {
        let end = pads.get(kernel.len() + axis).copied().unwrap_or(0);
        strides.get(axis).unwrap_or(&1).saturating_add(end) > size
    };
    node.integer("ceil_mode").is_some_and(|mode| mode != 0)
        && kernel.iter().enumerate().any(reaches)
}

fn crops(pad: &NodeView) -> bool {
    pad.stored_integers(1).is_some_and(|pads| pads.iter().any(|&pad| pad < 0))
}

#[cfg(test)]
mod tests {
    use trt_onnx::{GraphBuilder, shape};

    use super::*;

    #[test]
    fn an_average_that_pads_itself_keeps_counting_its_padding() {
        let is_corrected = |padding: &str| {
            let line = format!(
                "y = AveragePool x kernel_shape=3,3 ceil_mode=1 count_include_pad=1 {padding}"
            );
            let mut graph = GraphBuilder::new("one");
            graph.input("x", DataType::F32, shape![1, 1, 4, 4]).nodes(&[&line]);
            let bytes = graph.output("y", DataType::F32, shape![1, 1, 4, 4]).to_bytes();
            corrected(&Onnx::from_bytes(bytes).unwrap()).is_some()
        };
        assert!(is_corrected("pads=1,1,1,1") && !is_corrected("auto_pad=SAME_UPPER"));
    }
}
