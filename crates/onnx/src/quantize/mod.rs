//! Makes a model run in INT8, by inserting pairs of QuantizeLinear and DequantizeLinear nodes.
//!
//! They take the form that every TensorRT since 8.0 fuses into INT8 kernels. They are symmetric, each
//! reader of a tensor has a pair of its own, and the weights stay stored in fp32 in front of theirs.

mod layers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use half::f16;

use self::layers::{Role, Site, Weights};
use crate::{
    DataType, Error, Model, Result, Weight,
    build::tensor_header,
    edit,
    fold::Draft,
    graph::{Graph, Name, Node},
    schema::{node, tensor},
    tensor::floats,
    types::{F16, F32},
    wire::Writer,
};

impl Model {
    /// The tensors whose range [`quantized`](Self::quantized) needs, each once and in the
    /// graph's order.
    ///
    /// They are the inputs of the Conv, ConvTranspose, Gemm and MatMul nodes that have stored fp32
    /// or fp16 weights, and the shortcuts that are added to an fp32 convolution's result. The list is
    /// empty if there is no such layer, as in a model that is already quantised.
    pub fn quantizable_tensors(&self) -> Result<Vec<String>> {
        let graph = self.sorted()?;
        let mut seen = HashSet::new();
        let names = self.sites(&graph).into_iter().map(|site| site.activation);
        Ok(names.filter(|name| seen.insert(*name)).map(text).collect())
    }

    /// A copy whose convolutions and matrix products run in INT8.
    ///
    /// `scales` has the scale of each of the [`quantizable_tensors`](Self::quantizable_tensors),
    /// which is its largest useful magnitude divided by 127, as in TensorRT's calibration caches.
    /// Other names are ignored. A layer stays as it is if its input has no scale or a scale of zero,
    /// and it is an error if all do. The weights get a scale for each output channel.
    ///
    /// A model from before opset 13 is brought up to it. Call [`to_fp16`](Self::to_fp16) afterwards,
    /// and not before, to run the other layers in fp16. A layer that is fp16 already gets a Cast on
    /// each side, since that opset quantises only fp32.
    ///
    /// ```no_run
    /// let model = trt_onnx::Model::read("model.onnx")?;
    /// let scales = [("images".to_owned(), 1.0 / 127.0)].into();
    /// std::fs::write("model-int8.onnx", model.quantized(&scales)?.as_bytes())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn quantized(&self, scales: &BTreeMap<String, f32>) -> Result<Model> {
        let upgraded = self.in_opset_13()?;
        let model = upgraded.as_ref().unwrap_or(self);
        let graph = model.sorted()?;
        let sites: HashMap<_, _> =
            model.sites(&graph).into_iter().map(|it| (it.node, it)).collect();
        let mut draft = Draft::new(&graph);
        let mut layers = HashSet::new();
        for (index, node) in graph.nodes.iter().enumerate() {
            let site = sites.get(&index).filter(|site| match site.role {
                Role::Layer(_) => true,
                Role::Shortcut(convolution) => layers.contains(&convolution),
            });
            let scale = site.map(|site| scale_of(site.activation, scales)).transpose()?.flatten();
            let Some((site, scale)) = site.zip(scale) else {
                draft.copy(node, &node.inputs);
                continue;
            };
            if let Role::Layer(weights) = &site.role {
                model.quantize_layer(node, scale, weights, &graph, &mut draft)?;
                layers.insert(index);
            } else {
                let shortcut = pair(&mut draft, site.activation, &[scale], None);
                let mut inputs = node.inputs.clone();
                inputs[site.input] = &shortcut;
                draft.copy(node, &inputs);
            }
        }
        match draft.finish(&graph).filter(|_| !layers.is_empty()) {
            Some(graph) => Self::new(edit::with_graph(&model.bytes, graph), self.path.clone()),
            None => Err(nothing_quantized(&self.name(), &self.quantizable_tensors()?, scales)),
        }
    }

    fn sites<'a>(&'a self, graph: &Graph<'a>) -> Vec<Site<'a>> {
        layers::sites(graph, self.inputs.iter().map(|input| input.name.as_bytes()))
    }

    /// Adds a layer behind the pairs for its activation and its weights.
    fn quantize_layer(
        &self,
        layer: &Node,
        scale: f32,
        weights: &Weights,
        graph: &Graph,
        draft: &mut Draft,
    ) -> Result<()> {
        let is_half = weights.stored.data_type() == F16;
        let mut inputs = Vec::from_iter(layer.arguments().map(<[u8]>::to_vec));
        inputs[1] = weights.name.into();
        if is_half {
            for name in &mut inputs {
                *name = self.widen_to_fp32(name, graph, draft)?;
            }
        }
        inputs[0] = pair(draft, &inputs[0], &[scale], None);
        inputs[1] = self.quantize_weights(weights, &inputs[1], draft)?;
        let result = layer.results().next().unwrap_or_default();
        let output = if is_half { draft.name(result, "_fp32") } else { result.into() };
        let rest = Writer::without(layer.raw, &[node::INPUT, node::OUTPUT]);
        draft.push(rest.each(node::INPUT, inputs).bytes(node::OUTPUT, &output));
        if is_half {
            draft.make(edit::cast(F16), &[&output], result);
        }
        Ok(())
    }

    /// Adds an fp32 copy of an fp16 tensor, and returns its name. Stored weights stay stored.
    fn widen_to_fp32(&self, name: Name, graph: &Graph, draft: &mut Draft) -> Result<Vec<u8>> {
        let Some(&stored) = graph.constants.get(name) else {
            return Ok(draft.add(edit::cast(F32), &[name], name));
        };
        let stored = self.weight(stored)?;
        let header = tensor_header("", DataType::F32, &stored.shape);
        Ok(draft.constant(header.bytes(tensor::RAW, bytemuck::cast_slice(&values(&stored))), name))
    }

    /// Adds the pair for a layer's weights, whose fp32 tensor is `name`, and returns the name that the
    /// layer is to read.
    fn quantize_weights(
        &self,
        weights: &Weights,
        name: Name,
        draft: &mut Draft,
    ) -> Result<Vec<u8>> {
        let stored = self.weight(weights.stored)?;
        let channels = stored.shape[weights.axis];
        let run: usize = stored.shape[weights.axis + 1..].iter().product();
        let mut peaks = vec![0.0_f32; channels];
        for (values, channel) in values(&stored).chunks(run).zip((0..channels).cycle()) {
            for value in values {
                if !value.is_finite() {
                    let what = format!("INT8 for {:?}, which holds {value},", text(weights.name));
                    return Err(Error::unsupported(what, "export the model with finite weights"));
                }
                peaks[channel] = peaks[channel].max(value.abs());
            }
        }
        // TensorRT wants a positive scale even for a channel that training has emptied.
        let scales = Vec::from_iter(peaks.iter().map(|peak| (peak / 127.0).max(SMALLEST_SCALE)));
        let name = pair(draft, name, &scales, Some(weights.axis));
        if !weights.is_transposed {
            return Ok(name);
        }
        let swap =
            edit::operator("Transpose").bytes(node::ATTRIBUTE, edit::integers("perm", &[1, 0]));
        Ok(draft.add(swap, &[&name], weights.name))
    }
}

/// The least scale of a channel of weights. Its reciprocal, and its product with an activation's
/// scale, are far inside fp32's range.
const SMALLEST_SCALE: f32 = 1e-12;

/// The elements of fp16 or fp32 weights.
fn values(weight: &Weight) -> Vec<f32> {
    let halves = weight.bytes.as_chunks().0.iter().map(|&it| f16::from_le_bytes(it).to_f32());
    if weight.data_type == DataType::F16 {
        halves.collect()
    } else {
        floats(&weight.bytes).collect()
    }
}

/// The scale of an activation, or `None` if it is not to be quantised.
fn scale_of(name: Name, scales: &BTreeMap<String, f32>) -> Result<Option<f32>> {
    let name = text(name);
    match scales.get(&name).copied().filter(|&scale| scale != 0.0) {
        Some(scale) if !scale.is_normal() || scale < 0.0 => Err(Error::unsupported(
            format!("the INT8 scale {scale} for {name:?}"),
            "calibrate again with inputs for which the model's values are finite",
        )),
        scale => Ok(scale),
    }
}

/// Adds a QuantizeLinear and a DequantizeLinear of `name`, and returns the name of their result.
/// There is one scale, or one for each index along `axis`.
fn pair(draft: &mut Draft, name: Name, scales: &[f32], axis: Option<usize>) -> Vec<u8> {
    let mut constant = |data_type: DataType, bytes: &[u8]| {
        let header =
            Writer::default().numbers(tensor::DIMENSIONS, axis.map(|_| scales.len() as u64));
        let stored = header.number(tensor::DATA_TYPE, data_type as u64).bytes(tensor::RAW, bytes);
        draft.constant(stored, name)
    };
    let scale = constant(DataType::F32, bytemuck::cast_slice(scales));
    let zero = constant(DataType::I8, &vec![0; scales.len()]);
    let body = |operator| {
        let axis = axis.map(|axis| edit::integer("axis", axis as u64));
        edit::operator(operator).each(node::ATTRIBUTE, axis)
    };
    let quantized = draft.name(name, "_quantized");
    draft.make(body("QuantizeLinear"), &[name, &scale, &zero], &quantized);
    let restored = draft.name(name, "_dequantized");
    draft.make(body("DequantizeLinear"), &[&quantized, &scale, &zero], &restored);
    restored
}

fn nothing_quantized(model: &str, expected: &[String], scales: &BTreeMap<String, f32>) -> Error {
    if expected.is_empty() {
        return Error::unsupported(
            format!(
                "INT8 for {model}, which has no convolution or matrix product with fp32 or fp16 weights,"
            ),
            "export the model in fp32; one that is already quantised needs no calibration",
        );
    }
    let given = edit::a_few(scales.iter().filter(|(_, scale)| **scale != 0.0).map(|it| it.0));
    Error::unsupported(
        format!(
            "INT8 for {model}, which needs scales for {} but has them for {given},",
            edit::a_few(expected)
        ),
        "calibrate this model; a calibration cache fits only the model that it was made from",
    )
}

fn text(name: Name) -> String {
    String::from_utf8_lossy(name).into_owned()
}
