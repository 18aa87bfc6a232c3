//! The layers that compute without weights: activations, arithmetic, products and reductions.

use super::{
    Network, Tensor,
    layer::{Layer, signed},
};
use crate::{DataType, Dim, Result};

/// A function for [`Network::activation`]. Each is PyTorch's function of that name.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// A ReLU with this slope below zero.
    LeakyRelu(f32),
    /// Keeps values between a least and a greatest. ReLU6 is `Clip(0.0, 6.0)`.
    Clip(f32, f32),
    /// `alpha * (exp(x) - 1)` below zero, with this `alpha`.
    Elu(f32),
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `ln(1 + exp(x))`.
    Softplus,
    /// `x * sigmoid(x)`, which is also called Swish.
    Silu,
    /// `x * tanh(softplus(x))`.
    Mish,
    /// The exact GELU, with the error function.
    Gelu,
    /// `x / 6 + 0.5`, kept between 0 and 1.
    HardSigmoid,
    /// `x * hard_sigmoid(x)`.
    HardSwish,
}

/// An operation for [`Network::elementwise`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Elementwise {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// The lesser of the two.
    Min,
    /// The greater of the two.
    Max,
    /// `a` to the power of `b`.
    Pow,
}

/// An operation for [`Network::reduce`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean.
    Mean,
    /// The least value.
    Min,
    /// The greatest value.
    Max,
}

impl Network {
    /// Applies a function to each element.
    pub fn activation(&mut self, x: &Tensor, function: Activation) -> Result<Tensor> {
        use Activation::*;
        let inputs = [x];
        let mut layer = self.unnamed("activation", &inputs)?;
        let input = x.name.as_str();
        let y = match function {
            Relu => layer.node("Relu", &[input]),
            LeakyRelu(slope) => layer.node_with("LeakyRelu", &[input], [("alpha", slope.into())]),
            Elu(alpha) => layer.node_with("Elu", &[input], [("alpha", alpha.into())]),
            Sigmoid | Silu => layer.node("Sigmoid", &[input]),
            Tanh => layer.node("Tanh", &[input]),
            Softplus => layer.node("Softplus", &[input]),
            HardSigmoid | HardSwish => {
                layer.node_with("HardSigmoid", &[input], [("alpha", (1.0 / 6.0).into())])
            }
            Clip(least, greatest) => {
                let bounds = [layer.scalar(least)?, layer.scalar(greatest)?];
                layer.node("Clip", &[input, &bounds[0], &bounds[1]])
            }
            Mish => {
                let soft = layer.node("Softplus", &[input]);
                layer.node("Tanh", &[&soft])
            }
            Gelu => {
                let root = layer.scalar(std::f32::consts::SQRT_2)?;
                let scaled = layer.node("Div", &[input, &root]);
                let error = layer.node("Erf", &[&scaled]);
                let one = layer.scalar(1.0)?;
                let sum = layer.node("Add", &[&error, &one]);
                let half = layer.scalar(0.5)?;
                layer.node("Mul", &[&sum, &half])
            }
        };
        // For these, the nodes above give the factor by which the input is multiplied.
        let is_gated = matches!(function, Silu | Mish | Gelu | HardSwish);
        let y = if is_gated { layer.node("Mul", &[input, &y]) } else { y };
        Ok(layer.result(y, x.shape.clone()))
    }

    /// The activation [`Activation::Relu`].
    pub fn relu(&mut self, x: &Tensor) -> Result<Tensor> {
        self.activation(x, Activation::Relu)
    }

    /// Turns the values along an axis into probabilities.
    pub fn softmax(&mut self, x: &Tensor, axis: isize) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("softmax", &inputs)?;
        let axis = layer.axis(axis)? as i64;
        let y = layer.node_with("Softmax", &[&x.name], [("axis", axis.into())]);
        Ok(layer.result(y, x.shape.clone()))
    }

    /// Combines two tensors element by element. Their shapes are broadcast as in NumPy.
    pub fn elementwise(
        &mut self,
        a: &Tensor,
        b: &Tensor,
        operation: Elementwise,
    ) -> Result<Tensor> {
        // The variants have the names of ONNX's operators.
        let operator = format!("{operation:?}");
        let kind = operator.to_lowercase();
        let inputs = [a, b];
        let mut layer = self.unnamed(&kind, &inputs)?;
        layer.check_types()?;
        let shape = layer.broadcast(&a.shape, &b.shape)?;
        let y = layer.node(&operator, &[&a.name, &b.name]);
        Ok(layer.result(y, shape))
    }

    /// The operation [`Elementwise::Add`].
    pub fn add(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.elementwise(a, b, Elementwise::Add)
    }

    /// The operation [`Elementwise::Mul`].
    pub fn mul(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.elementwise(a, b, Elementwise::Mul)
    }

    /// The product of the matrices in the last two axes. The other axes are broadcast.
    pub fn matmul(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let inputs = [a, b];
        let mut layer = self.unnamed("matmul", &inputs)?;
        layer.check_types()?;
        let help = "reshape or transpose them to [..., m, k] and [..., k, n]";
        let (Some((outer, [rows, inner])), Some((other, [depth, columns]))) =
            (a.shape.split_last_chunk(), b.shape.split_last_chunk())
        else {
            return Err(layer.error("each input needs two axes or more", help));
        };
        if inner.fixed().zip(depth.fixed()).is_some_and(|(inner, depth)| inner != depth) {
            return Err(layer.error(format!("{inner} columns meet {depth} rows"), help));
        }
        let shape = [layer.broadcast(outer, other)?, vec![rows.clone(), columns.clone()]].concat();
        let y = layer.node("MatMul", &[&a.name, &b.name]);
        Ok(layer.result(y, shape))
    }

    /// Reduces some axes to one element each. They stay, with an extent of 1, only if `keep_axes` is set.
    pub fn reduce(
        &mut self,
        x: &Tensor,
        operation: Reduction,
        axes: &[isize],
        keep_axes: bool,
    ) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("reduce", &inputs)?;
        let gone = axes.iter().map(|&axis| layer.axis(axis)).collect::<Result<Vec<_>>>()?;
        if gone.is_empty() || (1..gone.len()).any(|at| gone[..at].contains(&gone[at])) {
            return Err(
                layer.error(format!("its axes are {axes:?}"), "name at least one, and each once")
            );
        }
        let left = x.shape.iter().enumerate().filter_map(|(axis, extent)| {
            if gone.contains(&axis) {
                keep_axes.then_some(Dim::Fixed(1))
            } else {
                Some(extent.clone())
            }
        });
        let y = layer.reduce(operation, &x.name, &gone, keep_axes);
        Ok(layer.result(y, left.collect()))
    }

    /// Converts the elements to another type.
    pub fn cast(&mut self, x: &Tensor, to: DataType) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("cast", &inputs)?;
        let y = layer.node_with("Cast", &[&x.name], [("to", to.into())]);
        Ok(layer.tensor(y, to, x.shape.clone()))
    }
}

impl Layer<'_> {
    pub(super) fn reduce(
        &mut self,
        operation: Reduction,
        x: &str,
        axes: &[usize],
        keep: bool,
    ) -> String {
        let operator = format!("Reduce{operation:?}");
        let keep = ("keepdims", i64::from(keep).into());
        // The axes became an input in opset 13 for a sum, and in 18 for the others.
        if operation == Reduction::Sum || self.network.graph.opset >= 18 {
            let axes = self.integers(&signed(axes));
            return self.node_with(&operator, &[x, &axes], [keep]);
        }
        self.node_with(&operator, &[x], [("axes", signed(axes).into()), keep])
    }

    fn broadcast(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
        let mut shape = long.to_vec();
        for (extent, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            *extent = match (&*extent, other) {
                (same, other) if same == other => continue,
                (Dim::Fixed(1), wide) | (wide, Dim::Fixed(1)) => wide.clone(),
                (Dim::Fixed(_), Dim::Fixed(_)) => {
                    let help = "counted from the last axis, extents must be equal or one of them 1";
                    return Err(
                        self.error(format!("the extents {extent} and {other} do not match"), help)
                    );
                }
                (fixed @ Dim::Fixed(_), _) | (_, fixed @ Dim::Fixed(_)) => fixed.clone(),
                // Either may turn out to be 1.
                _ => self.dynamic(),
            };
        }
        Ok(shape)
    }
}
