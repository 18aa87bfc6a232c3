//! Makes every release of TensorRT honour a model's own types, and the precision that was asked
//! for. docs/precision.md has the table.

use std::collections::HashMap;

use trt_sys::{
    Library,
    ffi::{self, Feature},
};

use super::Options;
use crate::{DataType, Error, Onnx, Result, onnx};

/// How TensorRT learns a build's precision.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Typing {
    /// From the graph alone. For fp16, the graph is converted first.
    Strong,
    /// From flags that allow a type everywhere, and from the layers that are pinned to fp32.
    Weak,
}

/// The types that only a strongly typed network keeps.
const NEWER_TYPES: [DataType; 4] = [DataType::Bf16, DataType::F8, DataType::I4, DataType::F4];

impl Typing {
    /// Chooses the typing for a build. TensorRT 8 has only the weak kind, and 11 and TensorRT-RTX
    /// only the strong. TensorRT 10 has both, and there the weak kind is used only for INT8, for a
    /// DLA, or to run a model that is all fp32 in fp16.
    pub(super) fn of(library: &Library, options: &Options, model: &Onnx) -> Result<Self> {
        let has = |feature| library.api().supports(feature);
        if !has(Feature::StrongTypingOption) {
            return Ok(if has(Feature::Fp16Flag) { Self::Weak } else { Self::Strong });
        }
        if options.bf16 || options.weight_streaming {
            return Ok(Self::Strong);
        }
        if !options.is_int8() && options.dla_core.is_none() {
            return Ok(if options.fp16 && is_all_fp32(model) { Self::Weak } else { Self::Strong });
        }
        match NEWER_TYPES.into_iter().find(|it| model.uses(*it)) {
            Some(newer) => Err(Error::unsupported(
                format!("calibrating a model that has {newer} in it, or running it on a DLA,"),
                "export the model in fp32, or go without them",
            )),
            None => Ok(Self::Weak),
        }
    }
}

/// Whether a model has no quantised nodes and no float type narrower than fp32.
pub(super) fn is_all_fp32(model: &Onnx) -> bool {
    !model.graph().is_quantized()
        && !model.uses(DataType::F16)
        && !NEWER_TYPES.iter().any(|it| model.uses(*it))
}

/// The indices of the layers that must stay in fp32 while the fp16 flag is set. `model` is the one
/// whose nodes the user's patterns name.
pub(super) fn pinned(layers: &[ffi::Layer], options: &Options, model: &Onnx) -> Result<Vec<i32>> {
    let graph = model.graph();
    // If the user did not ask for fp16, the flag is set only for the parts of the model that are
    // fp16 already, so every fp32 node is pinned. With calibration the user does want the precision
    // lowered, so only the nodes that could overflow are.
    let kept = match (options.fp16, options.is_int8()) {
        (true, _) => graph.fp32_nodes(&options.keep_fp32),
        (false, false) => graph.own_fp32_nodes(),
        (false, true) => graph.fp32_nodes(&[]),
    };
    let kept = kept.map_err(onnx::error)?;
    let all = graph.node_names();
    let mut is_kept = HashMap::<_, _>::from_iter(all.iter().map(|name| (name, false)));
    let names = kept.iter().flat_map(|(name, outputs)| outputs.iter().chain([name]));
    is_kept.extend(names.map(|name| (name, true)));

    // The parser names a layer after its node, or its output after the node's. A node may become
    // several layers, of which only the last is sure to be named.
    // So the layers are visited from the last, and an unnamed one goes with the next named one.
    let mut pinned = Vec::new();
    let mut is_of_kept = false;
    for (index, layer) in layers.iter().enumerate().rev() {
        let mut names = layer.outputs.iter().chain([&layer.name]).filter(|name| !name.is_empty());
        is_of_kept = names.find_map(|name| is_kept.get(name).copied()).unwrap_or(is_of_kept);
        let computes = layer.is_f32 && !layer.outputs.is_empty();
        pinned.extend((is_of_kept && computes).then_some(index as i32));
    }
    Ok(pinned)
}

#[cfg(test)]
mod tests {
    use trt_onnx::{
        DataType::{F16, F32},
        GraphBuilder, shape,
    };

    use super::*;

    /// A model from `x`, which has this type, to `y` in fp32.
    fn model(input: trt_onnx::DataType, nodes: &[&str]) -> Onnx {
        let mut graph = GraphBuilder::new("test");
        graph.input("x", input, shape![4]).nodes(nodes).output("y", F32, shape![4]);
        Onnx::from_bytes(graph.to_bytes()).unwrap()
    }

    #[test]
    fn the_fp32_part_of_a_mixed_model_is_pinned_with_its_nameless_layers() {
        let lines = ["a = Relu x", "b = Tanh a", "c = Cast b to=f32", "y = Softmax c"];
        let mixed = model(F16, &lines);
        let layers = ["a", "", "b", "c", "(Unnamed)", "assertion", "y"].map(|name| ffi::Layer {
            name: name.into(),
            outputs: vec![String::new(); usize::from(name != "assertion")],
            is_f32: true,
            is_plugin: false,
        });
        assert_eq!(pinned(&layers, &Options::default(), &mixed).unwrap(), [6, 4, 3]);
        assert!(!is_all_fp32(&mixed));
        let cast = ["a = Cast x to=bf16", "y = Cast a to=f32"];
        assert!(!is_all_fp32(&model(F32, &cast)));
    }
}
