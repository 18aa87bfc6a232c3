//! The layers with weights, apart from convolutions.

use super::{Network, Reduction, Tensor};
use crate::Result;

impl Network {
    /// A fully connected layer over the last axis, with `name.weight`, and `name.bias` if there is one.
    /// [`flatten`](Self::flatten) a picture first.
    pub fn linear(&mut self, name: &str, x: &Tensor, features: usize) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.named("linear", name, &inputs)?;
        let weight = layer.weight("weight", &[features, layer.features(-1)?])?;
        let bias = layer.bias(features)?;
        let y = if x.shape.len() == 2 {
            let inputs = Vec::from_iter([&*x.name, &weight].into_iter().chain(bias.as_deref()));
            layer.node_with("Gemm", &inputs, [("transB", 1.into())])
        } else {
            let columns = layer.node_with("Transpose", &[&weight], [("perm", [1, 0].into())]);
            let product = layer.node("MatMul", &[&x.name, &columns]);
            bias.iter().fold(product, |product, bias| layer.node("Add", &[&product, bias]))
        };
        Ok(layer.result(y, [&x.shape[..x.shape.len() - 1], &[features.into()]].concat()))
    }

    /// Batch normalisation, with `name.weight`, `name.bias`, `name.running_mean` and `name.running_var`.
    ///
    /// The weights do not tell `epsilon`. PyTorch's is 1e-5 unless the model sets it, and YOLOv5's is 1e-3.
    pub fn batch_norm(&mut self, name: &str, x: &Tensor, epsilon: f32) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.named("batch_norm", name, &inputs)?;
        let channels = [layer.features(1)?];
        let mut inputs = vec![x.name.clone()];
        for part in ["weight", "bias", "running_mean", "running_var"] {
            inputs.push(layer.weight(part, &channels)?);
        }
        let inputs = Vec::from_iter(inputs.iter().map(String::as_str));
        let y = layer.node_with("BatchNormalization", &inputs, [("epsilon", epsilon.into())]);
        Ok(layer.result(y, x.shape.clone()))
    }

    /// Layer normalisation over the last axis, with `name.weight`, and `name.bias` if there is one.
    pub fn layer_norm(&mut self, name: &str, x: &Tensor, epsilon: f32) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.named("layer_norm", name, &inputs)?;
        let features = layer.features(-1)?;
        let weight = layer.weight("weight", &[features])?;
        let bias = layer.bias(features)?;
        let last = [x.shape.len() - 1];
        let mean = layer.reduce(Reduction::Mean, &x.name, &last, true);
        let centred = layer.node("Sub", &[&x.name, &mean]);
        let two = layer.scalar(2.0)?;
        let squares = layer.node("Pow", &[&centred, &two]);
        let variance = layer.reduce(Reduction::Mean, &squares, &last, true);
        let epsilon = layer.scalar(epsilon)?;
        let variance = layer.node("Add", &[&variance, &epsilon]);
        let deviation = layer.node("Sqrt", &[&variance]);
        let normal = layer.node("Div", &[&centred, &deviation]);
        let scaled = layer.node("Mul", &[&normal, &weight]);
        let y = bias.iter().fold(scaled, |scaled, bias| layer.node("Add", &[&scaled, bias]));
        Ok(layer.result(y, x.shape.clone()))
    }

    /// A leaky ReLU whose slopes are `name.weight`, which has one value or one for each channel.
    pub fn prelu(&mut self, name: &str, x: &Tensor) -> Result<Tensor> {
        let is_shared = matches!(self.weights.get(&format!("{name}.weight")), Some([_]));
        let inputs = [x];
        let mut layer = self.named("prelu", name, &inputs)?;
        let channels = layer.features(1)?;
        let mut shape = vec![1; x.shape.len()];
        shape[1] = if is_shared { 1 } else { channels };
        let slopes = layer.weight("weight", &shape)?;
        let y = layer.node("PRelu", &[&x.name, &slopes]);
        Ok(layer.result(y, x.shape.clone()))
    }
}
