//! BERT's encoder in plain operators, all of which TensorRT 8.2 parses.
//!
//! The graph is fp32. `Builder::fp16` knows a normalisation by its operators, and leaves it so.

use std::f32::consts::{FRAC_2_PI, SQRT_2};

use trt::ndarray::Array2;

use super::{
    Weights,
    config::{Activation, Config, Names},
    onnx::{F32, Graph, int, ints},
};
use crate::failure::Result;

/// Added to the scores of padding. Its exponential is zero, and unlike the usual -3.4e38 it fits in
/// fp16, so that attention can run in fp16 as one kernel.
const MASKED: f32 = -10_000.0;

/// The output is the start and end logits if the model `answers`, and else each token's vector.
pub(super) fn graph(
    config: &Config,
    names: &Names,
    weights: &Weights,
    answers: bool,
) -> Result<Graph> {
    let mut encoder = Encoder { g: Graph::default(), config, names, weights };
    let (ids, mask) = (encoder.g.input("input_ids"), encoder.g.input("attention_mask"));
    let (mut x, mask) = (encoder.embeddings(&ids)?, encoder.mask(&mask));
    for index in 0..config.num_hidden_layers {
        x = encoder.layer(&format!("{}.{index}", names.layer), &x, &mask)?;
    }
    if answers {
        encoder.dense("qa_outputs", &x, [config.hidden_size, 2])?;
        encoder.g.output("logits", 2);
    } else {
        encoder.g.output("last_hidden_state", config.hidden_size);
    }
    Ok(encoder.g)
}

struct Encoder<'a> {
    g: Graph,
    config: &'a Config,
    names: &'a Names,
    weights: &'a Weights<'a>,
}

impl Encoder<'_> {
    fn weight(&mut self, name: &str, shape: &[usize]) -> Result<String> {
        Ok(self.g.floats(shape, &self.weights.get(name, shape)?))
    }

    fn table(&mut self, kind: &str, rows: usize) -> Result<String> {
        self.weight(
            &format!("embeddings.{kind}_embeddings.weight"),
            &[rows, self.config.hidden_size],
        )
    }

    fn embeddings(&mut self, ids: &str) -> Result<String> {
        let words = self.table("word", self.config.vocab_size)?;
        let mut x = self.g.node("Gather", &[&words, ids]);
        if self.names.has_token_types {
            let table = self.table("token_type", self.config.type_vocab_size.unwrap_or(2))?;
            let types = self.g.input("token_type_ids");
            let types = self.g.node("Gather", &[&table, &types]);
            x = self.g.node("Add", &[&x, &types]);
        }
        let table = self.table("position", self.config.max_position_embeddings)?;
        let g = &mut self.g;
        let (zero, one, shape) = (g.integers(&[0]), g.integers(&[1]), g.node("Shape", &[ids]));
        let length = g.node("Gather", &[&shape, &one]);
        let positions = g.node("Slice", &[&table, &zero, &length, &zero]);
        self.add_and_normalise("embeddings.LayerNorm", &x, &positions)
    }

    /// What to add to the attention scores, as batch x 1 x 1 x tokens.
    fn mask(&mut self, mask: &str) -> String {
        let g = &mut self.g;
        let mask = g.reshape(mask, &[0, 1, 1, -1]);
        let mask = g.node_with("Cast", &[&mask], int("to", F32.into()));
        let mask = g.scalar("Sub", &mask, 1.0);
        g.scalar("Mul", &mask, -MASKED)
    }

    fn layer(&mut self, layer: &str, x: &str, mask: &str) -> Result<String> {
        let (names, part) = (self.names, |name| format!("{layer}.{name}"));
        let (width, inner) = (self.config.hidden_size, self.config.intermediate_size);
        let y = self.attention(names.query_key_value.map(part), x, mask)?;
        let y = self.dense(&part(names.attention_output), &y, [width, width])?;
        let x = self.add_and_normalise(&part(names.attention_norm), &y, x)?;

        let y = self.dense(&part(names.expand), &x, [width, inner])?;
        let y = self.activation(&y);
        let y = self.dense(&part(names.contract), &y, [inner, width])?;
        self.add_and_normalise(&part(names.output_norm), &y, &x)
    }

    fn attention(
        &mut self,
        [query, key, value]: [String; 3],
        x: &str,
        mask: &str,
    ) -> Result<String> {
        let (width, heads) = (self.config.hidden_size, self.config.num_attention_heads);
        let mut by_head = |name: &str, order: [i64; 4]| -> Result<_> {
            let y = self.dense(name, x, [width, width])?;
            let y = self.g.reshape(&y, &[0, 0, heads as i64, (width / heads) as i64]);
            Ok(self.g.node_with("Transpose", &[&y], ints("perm", &order)))
        };
        let query = by_head(&query, [0, 2, 1, 3])?;
        let (key, value) = (by_head(&key, [0, 2, 3, 1])?, by_head(&value, [0, 2, 1, 3])?);

        let g = &mut self.g;
        // Scaled before the product, which so stays further from fp16's limit.
        let query = g.scalar("Mul", &query, ((width / heads) as f32).sqrt().recip());
        let scores = g.node("MatMul", &[&query, &key]);
        let scores = g.node("Add", &[&scores, mask]);
        let shares = g.node_with("Softmax", &[&scores], int("axis", 3));
        let y = g.node("MatMul", &[&shares, &value]);
        let y = g.node_with("Transpose", &[&y], ints("perm", &[0, 2, 1, 3]));
        Ok(g.reshape(&y, &[0, 0, width as i64]))
    }

    fn dense(&mut self, name: &str, x: &str, [from, to]: [usize; 2]) -> Result<String> {
        let stored = self.weights.get(&format!("{name}.weight"), &[to, from])?;
        let stored = Array2::from_shape_vec((to, from), stored).expect("its shape was checked");
        let matrix = stored.t();
        let matrix = matrix.as_standard_layout();
        let matrix = self.g.floats(&[from, to], matrix.as_slice().expect("it is row-major"));
        let (y, bias) =
            (self.g.node("MatMul", &[x, &matrix]), self.weight(&format!("{name}.bias"), &[to])?);
        Ok(self.g.node("Add", &[&y, &bias]))
    }

    fn activation(&mut self, x: &str) -> String {
        let g = &mut self.g;
        let curve = match self.config.hidden_act {
            Activation::Relu => return g.node("Relu", &[x]),
            Activation::Gelu => {
                let y = g.scalar("Div", x, SQRT_2);
                g.node("Erf", &[&y])
            }
            Activation::GeluByTanh => {
                let y = g.scalar("Pow", x, 3.0);
                let y = g.scalar("Mul", &y, 0.044_715);
                let y = g.node("Add", &[x, &y]);
                let y = g.scalar("Mul", &y, FRAC_2_PI.sqrt());
                g.node("Tanh", &[&y])
            }
        };
        let y = g.scalar("Add", &curve, 1.0);
        let y = g.node("Mul", &[x, &y]);
        g.scalar("Mul", &y, 0.5)
    }

    /// LayerNormalization is spelled out, since TensorRT has that operator only from 8.6.
    fn add_and_normalise(&mut self, name: &str, a: &str, b: &str) -> Result<String> {
        let scale = self.weight(&format!("{name}.weight"), &[self.config.hidden_size])?;
        let bias = self.weight(&format!("{name}.bias"), &[self.config.hidden_size])?;
        let g = &mut self.g;
        let x = g.node("Add", &[a, b]);
        let mean = g.node_with("ReduceMean", &[&x], ints("axes", &[-1]));
        let centred = g.node("Sub", &[&x, &mean]);
        let squares = g.scalar("Pow", &centred, 2.0);
        let variance = g.node_with("ReduceMean", &[&squares], ints("axes", &[-1]));
        let variance = g.scalar("Add", &variance, self.config.layer_norm_eps.unwrap_or(1e-12));
        let spread = g.node("Sqrt", &[&variance]);
        let y = g.node("Div", &[&centred, &spread]);
        let y = g.node("Mul", &[&y, &scale]);
        Ok(g.node("Add", &[&y, &bias]))
    }
}
