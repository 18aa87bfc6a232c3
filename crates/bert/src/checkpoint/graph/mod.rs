//! Writing BERT's encoder as an ONNX graph, in plain operators that TensorRT 8.2 can parse.
//!
//! The graph is in fp32. `Builder::fp16` recognises each layer normalisation by its operators, and
//! leaves it in fp32.
//!
//! It computes what the checkpoint does, in the form that TensorRT-RTX compiles to the fewest
//! kernels:
//!
//! - The tokens of a batch are the rows of one matrix. With a dynamic batch on an axis of its own,
//!   the activation would not be fused into the product before it.
//! - Those rows are in order of position, and then of sequence, as the attention kernel reads them.
//! - The query, the key and the value are bare products. With a bias or a scale on any of them, all
//!   three would be copied on their way to that kernel. [`Normalised::fold`] moves both into the
//!   matrices.

mod inputs;

use std::f32::consts::{FRAC_2_PI, SQRT_2};

use trt::ndarray::{Array1, Array2};
use trt_onnx::{DataType, GraphBuilder, shape};

use super::{
    Outline, Weights,
    config::{Activation, Config, Family},
};
use crate::{Result, Task};

/// The newest opset that TensorRT 8.2 knows.
const OPSET: u32 = 13;

/// What is added to the attention scores of padding. Its exponential is zero, and unlike the usual
/// -3.4e38 it fits in fp16, so that attention can run in fp16 as one kernel.
const MASKED: f32 = -10_000.0;

/// The mean of each token's values as the attention's products get them. A larger one would cost
/// those values precision in fp16, and a smaller one would cost the matrices theirs.
const MEAN: f32 = 0.25;

/// What a graph's inputs mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    /// As in any export: a row holds one sequence, and `attention_mask` is zero for its padding.
    Padded,
    /// The same, with `position_ids`. It spares a model that numbers its tokens as RoBERTa does the
    /// running sum, which TensorRT's parser can make a loop over the tokens.
    Numbered,
    /// A row holds several sequences, and tokens attend to those with the same `attention_mask`.
    /// One more input, `position_ids`, has each token's place in its own sequence.
    Packed,
}

/// The name of a packed classifier's output, in which a sequence's logits are its first token's.
pub const PACKED_LOGITS: &str = "packed_logits";

/// The serialised model, with the head for `task`. For vectors its output is each token's vector.
pub(super) fn write(
    config: &Config,
    family: &Family,
    outline: &Outline,
    weights: &Weights,
    task: Task,
    inputs: Inputs,
) -> Result<Vec<u8>> {
    let g = GraphBuilder::new("bert");
    let padding_position = outline.padding_position();
    let mut writer = Writer { g, config, family, weights, inputs, padding_position };
    let ids = writer.input("input_ids");
    declare(&mut writer.g, "attention_mask");
    let grid = writer.g.op("Shape", &[&ids]);
    let mut x = writer.embeddings(&ids, &grid)?;
    let mut mask = writer.mask("attention_mask");
    if let Some(table) = family.distance_bias {
        mask = writer.add_distances(&mask, table, &grid)?;
    }
    for index in 0..config.num_hidden_layers {
        x = writer.layer(&format!("{}.{index}", family.layer), &x, &mask, &grid)?;
    }
    let x = scale_and_shift(&mut writer.g, &x.values, &x.scale, &x.bias);
    writer.head(task, &x, &grid, outline.label_count())?;
    Ok(writer.g.opset(OPSET).to_bytes())
}

/// Adds the encoder's parts to a graph. Its methods take and return the names of tensors.
struct Writer<'a> {
    g: GraphBuilder,
    config: &'a Config,
    family: &'a Family,
    weights: &'a Weights<'a>,
    inputs: Inputs,
    /// See [`Outline::padding_position`].
    padding_position: Option<u32>,
}

/// A layer normalisation whose scale and bias are still to be applied.
struct Normalised {
    /// The tensor in which each token's values have a mean of zero and a variance of one.
    values: String,
    scale: Array1<f32>,
    bias: Array1<f32>,
}

impl Normalised {
    /// Changes a dense layer's `matrix`, which has a row for each output, so that its product with
    /// `values + MEAN` is what the layer, with its `bias`, makes of the finished normalisation.
    ///
    /// A token's values sum to zero, so a number that is added to a whole row adds the same amount
    /// to that output for every token. That number can therefore stand for the bias.
    fn fold(&self, matrix: &mut Array2<f32>, bias: &[f32]) {
        let width = self.scale.len() as f32;
        for (mut row, bias) in matrix.rows_mut().into_iter().zip(bias) {
            let bias = bias + row.dot(&self.bias);
            row *= &self.scale;
            let shift = (bias / MEAN - row.sum()) / width;
            row += shift;
        }
    }
}

/// Declares an input of batch x tokens.
fn declare(g: &mut GraphBuilder, name: &str) {
    g.input(name, DataType::I32, shape!["batch", "tokens"]);
}

/// Applies `operator` to `x` and a number.
fn scalar(g: &mut GraphBuilder, operator: &str, x: &str, value: f32) -> String {
    let value = g.constant(&[], &[value]);
    g.op(operator, &[x, &value])
}

/// Reshapes `x`. An extent of 0 keeps that axis as it is.
fn reshape(g: &mut GraphBuilder, x: &str, shape: &[i64]) -> String {
    let shape = g.constant(&[shape.len()], shape);
    g.op("Reshape", &[x, &shape])
}

/// Splits the rows of `x` into the two axes of `grid`, and each row into the axes of `rest`.
fn unflatten(g: &mut GraphBuilder, x: &str, grid: &str, rest: &[i64]) -> String {
    let rest = g.constant(&[rest.len()], rest);
    let shape = g.op_with("Concat", &[grid, &rest], [("axis", 0.into())]);
    g.op("Reshape", &[x, &shape])
}

fn transpose<const AXES: usize>(g: &mut GraphBuilder, x: &str, order: [i64; AXES]) -> String {
    g.op_with("Transpose", &[x], [("perm", order.into())])
}

/// `x * scale + bias`, along the last axis.
fn scale_and_shift(
    g: &mut GraphBuilder,
    x: &str,
    scale: &Array1<f32>,
    bias: &Array1<f32>,
) -> String {
    let [scale, bias] = [scale, bias].map(|values| g.constant(&[values.len()], &values.to_vec()));
    let y = g.op("Mul", &[x, &scale]);
    g.op("Add", &[&y, &bias])
}

/// The product of `x` with a dense layer's `matrix`, which has a row for each output.
fn multiply(g: &mut GraphBuilder, x: &str, matrix: &Array2<f32>) -> String {
    let matrix = matrix.t();
    let matrix = matrix.as_standard_layout();
    let matrix = g.constant(matrix.shape(), matrix.as_slice().expect("it is row-major"));
    g.op("MatMul", &[x, &matrix])
}

impl Writer<'_> {
    /// Adds the layers for `task` to the tokens' vectors `x`, and declares the output.
    fn head(&mut self, task: Task, x: &str, grid: &str, labels: usize) -> Result<()> {
        let width = self.config.hidden_size;
        let (name, x, values) = match task {
            Task::Embed => ("last_hidden_state", x.into(), width),
            Task::Answer => ("logits", self.dense("qa_outputs", x, [width, 2])?, 2),
            Task::Tag => ("logits", self.dense("classifier", x, [width, labels])?, labels),
            // A packed sequence may start anywhere, so every token goes through the head.
            Task::Rerank | Task::Classify if self.inputs == Inputs::Packed => {
                (PACKED_LOGITS, self.classify(x, labels)?, labels)
            }
            Task::Rerank | Task::Classify => {
                let x = unflatten(&mut self.g, x, grid, &[width as i64]);
                let first = self.g.constant(&[], &[0_i64]);
                let x = self.g.op("Gather", &[&x, &first]);
                let x = self.classify(&x, labels)?;
                self.g.rename(&x, "logits").output(
                    "logits",
                    DataType::F32,
                    shape!["batch", labels],
                );
                return Ok(());
            }
        };
        let x = unflatten(&mut self.g, &x, grid, &[values as i64]);
        let x = transpose(&mut self.g, &x, [1, 0, 2]);
        self.g.rename(&x, name).output(name, DataType::F32, shape!["batch", "tokens", values]);
        Ok(())
    }

    /// The logits of a sequence's labels, from the vector of its first token.
    fn classify(&mut self, x: &str, labels: usize) -> Result<String> {
        let [first, activation, last] = self.family.classifier;
        let width = self.config.hidden_size;
        let x = self.dense(first, x, [width, width])?;
        let x = self.g.op(activation, &[&x]);
        self.dense(last, &x, [width, labels])
    }

    /// Copies one of the checkpoint's tensors into the graph.
    fn weight(&mut self, name: &str, shape: &[usize]) -> Result<String> {
        Ok(self.g.constant(shape, &self.weights.get(name, shape)?))
    }

    /// One transformer layer: attention, and then a feed-forward block, each with a residual.
    fn layer(&mut self, layer: &str, x: &Normalised, mask: &str, grid: &str) -> Result<Normalised> {
        let family = self.family;
        let part = |name| format!("{layer}.{name}");
        let Config { hidden_size: width, intermediate_size: inner, .. } = *self.config;
        let rows = scalar(&mut self.g, "Add", &x.values, MEAN);
        // The shape is unchanged. A Reshape is where `Builder::fp16` ends the normalisation, so the
        // result is stored once, in fp16, and not in fp32 as well for the residual.
        let rows = reshape(&mut self.g, &rows, &[-1, width as i64]);
        let y = self.attention(family.query_key_value.map(part), x, &rows, mask, grid)?;
        let y = self.dense(&part(family.attention_output), &y, [width, width])?;
        let x = scale_and_shift(&mut self.g, &rows, &x.scale, &(&x.bias - &x.scale * MEAN));
        let x = self.add_and_normalise(&part(family.attention_norm), &y, &x)?;
        let x = scale_and_shift(&mut self.g, &x.values, &x.scale, &x.bias);

        let y = self.expand(&part(family.expand), &x)?;
        let y = self.dense(&part(family.contract), &y, [inner, width])?;
        self.add_and_normalise(&part(family.output_norm), &y, &x)
    }

    /// Multi-head self-attention, given the names of its three projections. `rows` holds the values
    /// of `x`, plus [`MEAN`].
    fn attention(
        &mut self,
        [query, key, value]: [String; 3],
        x: &Normalised,
        rows: &str,
        mask: &str,
        grid: &str,
    ) -> Result<String> {
        let Config { hidden_size: width, num_attention_heads: heads, .. } = *self.config;
        let mut by_head = |name: &str, factor: f32, order: [i64; 4]| -> Result<_> {
            let mut matrix = self.matrix(name, [width, width])?;
            x.fold(&mut matrix, &self.weights.get(&format!("{name}.bias"), &[width])?);
            let y = multiply(&mut self.g, rows, &(matrix * factor));
            let y = unflatten(&mut self.g, &y, grid, &[heads as i64, (width / heads) as i64]);
            Ok(transpose(&mut self.g, &y, order))
        };
        // The query is scaled before the product, which keeps the product further from fp16's limit.
        let query = by_head(&query, ((width / heads) as f32).sqrt().recip(), [1, 2, 0, 3])?;
        let key = by_head(&key, 1.0, [1, 2, 3, 0])?;
        let value = by_head(&value, 1.0, [1, 2, 0, 3])?;

        let g = &mut self.g;
        let scores = g.op("MatMul", &[&query, &key]);
        let scores = g.op("Add", &[&scores, mask]);
        let shares = g.op_with("Softmax", &[&scores], [("axis", 3.into())]);
        let y = g.op("MatMul", &[&shares, &value]);
        let y = transpose(g, &y, [2, 0, 1, 3]);
        Ok(reshape(g, &y, &[-1, width as i64]))
    }

    /// A fully connected layer's matrix as PyTorch stores it, with a row for each output.
    fn matrix(&self, name: &str, [from, to]: [usize; 2]) -> Result<Array2<f32>> {
        let stored = self.weights.get(&format!("{name}.weight"), &[to, from])?;
        Ok(Array2::from_shape_vec((to, from), stored).expect("its shape was checked"))
    }

    /// A fully connected layer.
    fn dense(&mut self, name: &str, x: &str, [from, to]: [usize; 2]) -> Result<String> {
        let matrix = self.matrix(name, [from, to])?;
        let y = multiply(&mut self.g, x, &matrix);
        let bias = self.weight(&format!("{name}.bias"), &[to])?;
        Ok(self.g.op("Add", &[&y, &bias]))
    }

    /// The first dense layer of the feed-forward block, with its activation.
    fn expand(&mut self, name: &str, x: &str) -> Result<String> {
        let Config { hidden_size: width, intermediate_size: inner, .. } = *self.config;
        if self.inputs != Inputs::Packed || !inner.is_multiple_of(2) {
            let y = self.dense(name, x, [width, inner])?;
            return Ok(self.activation(&y));
        }
        // Packed rows have a fixed shape, for which a bare product is so much faster on Hopper that
        // the activation is better left out of it. Splitting the last axis keeps the two apart.
        let matrix = self.matrix(name, [width, inner])?;
        let bias = self.weights.get(&format!("{name}.bias"), &[inner])?;
        let g = &mut self.g;
        let y = multiply(g, x, &matrix);
        let y = reshape(g, &y, &[-1, 2, inner as i64 / 2]);
        let bias = g.constant(&[2, inner / 2], &bias);
        let y = g.op("Add", &[&y, &bias]);
        let y = self.activation(&y);
        Ok(reshape(&mut self.g, &y, &[-1, inner as i64]))
    }

    fn activation(&mut self, x: &str) -> String {
        let g = &mut self.g;
        let curve = match self.config.hidden_act {
            Activation::Relu => return g.op("Relu", &[x]),
            Activation::Gelu => {
                let y = scalar(g, "Div", x, SQRT_2);
                g.op("Erf", &[&y])
            }
            Activation::GeluByTanh => {
                let y = scalar(g, "Pow", x, 3.0);
                let y = scalar(g, "Mul", &y, 0.044_715);
                let y = g.op("Add", &[x, &y]);
                let y = scalar(g, "Mul", &y, FRAC_2_PI.sqrt());
                g.op("Tanh", &[&y])
            }
        };
        let y = scalar(g, "Add", &curve, 1.0);
        let y = g.op("Mul", &[x, &y]);
        scalar(g, "Mul", &y, 0.5)
    }

    /// The layer normalisation of `a + b`. It is written out in plain operators, since TensorRT
    /// has LayerNormalization only from 8.6.
    fn add_and_normalise(&mut self, name: &str, a: &str, b: &str) -> Result<Normalised> {
        let stored = |part| self.weights.get(&format!("{name}.{part}"), &[self.config.hidden_size]);
        let scale = stored("weight")?.into();
        let bias = stored("bias")?.into();
        let g = &mut self.g;
        let x = g.op("Add", &[a, b]);
        let mean = g.op_with("ReduceMean", &[&x], [("axes", [-1].into())]);
        let centred = g.op("Sub", &[&x, &mean]);
        let squares = scalar(g, "Pow", &centred, 2.0);
        let variance = g.op_with("ReduceMean", &[&squares], [("axes", [-1].into())]);
        let variance = scalar(g, "Add", &variance, self.config.layer_norm_eps.unwrap_or(1e-12));
        let spread = g.op("Sqrt", &[&variance]);
        Ok(Normalised { values: g.op("Div", &[&centred, &spread]), scale, bias })
    }
}
