//! One step of GPT-2 as a network that is built in code, from a checkpoint's weights.
//!
//! Every shape is fixed: the cache has a slot for each position that the model knows, and a mask
//! hides those that are still empty. A cache that grew would give each step new shapes, for which
//! TensorRT-RTX compiles kernels, and for which the CUDA graph must be recorded again.

use std::f32::consts::FRAC_2_PI;

use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use trt::Onnx;
use trt_onnx::{
    DataType::{F32, I32},
    Dim, GraphBuilder, shape,
};

use crate::Result;

/// The settings in `config.json` that change the results.
#[derive(Deserialize)]
pub struct Config {
    n_layer: usize,
    n_head: usize,
    n_embd: usize,
    n_inner: Option<usize>,
    n_positions: usize,
    vocab_size: usize,
    layer_norm_epsilon: f32,
    pub eos_token_id: Option<u32>,
}

impl Config {
    /// Reads the file, and refuses a variant of GPT-2 that [`step`] would compute wrongly.
    pub fn parse(json: &str) -> Result<Self> {
        let unreadable = |error| format!("cannot read config.json: {error}\nhelp: use a GPT-2");
        let all: serde_json::Value = serde_json::from_str(json).map_err(unreadable)?;
        for (name, usual) in [
            ("model_type", "gpt2".into()),
            ("activation_function", "gelu_new".into()),
            ("scale_attn_weights", true.into()),
            ("scale_attn_by_inverse_layer_idx", false.into()),
            ("tie_word_embeddings", serde_json::Value::from(true)),
        ] {
            if let Some(value) = all.get(name).filter(|value| **value != usual) {
                let help = format!("use a model in which it is {usual}, such as GPT-2");
                return Err(format!("config.json sets {name} to {value}\nhelp: {help}").into());
            }
        }
        let config = Self::deserialize(all).map_err(unreadable)?;
        let Self { n_head, n_embd, .. } = config;
        if n_embd == 0 || !n_embd.is_multiple_of(n_head) {
            let problem = format!("{n_head} heads cannot share a width of {n_embd}");
            return Err(format!("{problem}\nhelp: correct n_head in config.json").into());
        }
        Ok(config)
    }

    /// Refuses a request that would index outside the model's tables, which a GPU does not notice.
    pub fn check(&self, prompt: &[u32], more: usize) -> Result<()> {
        let Self { n_positions, vocab_size, .. } = *self;
        let problem = if prompt.is_empty() {
            "the prompt is empty\nhelp: give a text to continue".into()
        } else if prompt.len().saturating_add(more) > n_positions {
            format!(
                "{} tokens of prompt and {more} more do not fit the model's {n_positions}\n\
                 help: ask for fewer tokens, or shorten the prompt",
                prompt.len()
            )
        } else if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocab_size) {
            format!("the model has no token {token}\nhelp: use the model's own tokenizer.json")
        } else {
            return Ok(());
        };
        Err(problem.into())
    }

    /// The inputs that hold the earlier tokens' keys and values.
    pub fn caches(&self) -> impl Iterator<Item = String> {
        (0..self.n_layer).flat_map(|layer| ["keys", "values"].map(|it| format!("h.{layer}.{it}")))
    }

    /// The shape of each of those: heads x positions x a head's width.
    pub fn cache_shape(&self) -> [usize; 3] {
        [self.n_head, self.n_positions, self.n_embd / self.n_head]
    }
}

/// The output that holds the next value of the input `state`.
pub fn next(state: &str) -> String {
    format!("{state}.next")
}

/// The network from a `token` to its `logits`, whose state is the `position` and the caches.
pub fn step(config: &Config, safetensors: &[u8]) -> Result<Onnx> {
    let weights = SafeTensors::deserialize(safetensors).map_err(|error| {
        format!("cannot read model.safetensors: {error}\nhelp: download or save it again")
    })?;
    let mut network = Network { graph: GraphBuilder::new("gpt2"), config, weights };
    let words = network.weight("wte.weight", &[config.vocab_size, config.n_embd])?;
    let places = network.weight("wpe.weight", &[config.n_positions, config.n_embd])?;

    let slots = Vec::from_iter(0..i32::try_from(config.n_positions)?);
    let graph = network.graph.opset(17);
    graph.input("token", I32, shape![1]).input("position", I32, shape![1]);
    graph.initializer("slots", &[1, slots.len(), 1], &slots).initializer("one", &[1], &[1_i32]);
    graph.initializer("shown", &[], &[0.0_f32]).initializer("hidden", &[], &[f32::MIN]);
    graph.nodes(&[
        "position.next = Add position one",
        "is_current = Equal slots position",
        "is_empty = Greater slots position",
        "mask_column = Where is_empty hidden shown",
        "mask = Transpose mask_column perm=0,2,1",
    ]);
    graph.output("position.next", I32, shape![1]);

    let word = graph.op("Gather", &[&words, "token"]);
    let place = graph.op("Gather", &[&places, "position"]);
    let mut x = graph.op("Add", &[&word, &place]);
    for layer in (0..config.n_layer).map(|index| format!("h.{index}")) {
        let attended = network.attention(&layer, &x)?;
        x = network.graph.op("Add", &[&x, &attended]);
        let fed = network.feed_forward(&layer, &x)?;
        x = network.graph.op("Add", &[&x, &fed]);
    }
    let x = network.normalise("ln_f", &x)?;
    let graph = &mut network.graph;
    let logits = graph.op_with("Gemm", &[&x, &words], [("transB", 1.into())]);
    graph.rename(&logits, "logits").output("logits", F32, shape![1, config.vocab_size]);
    Ok(Onnx::from_bytes(graph.to_bytes())?)
}

/// Adds GPT-2's parts to a graph. Its methods take and return the names of tensors, and `x` is
/// always one row.
struct Network<'a> {
    graph: GraphBuilder,
    config: &'a Config,
    weights: SafeTensors<'a>,
}

impl Network<'_> {
    fn attention(&mut self, layer: &str, x: &str) -> Result<String> {
        let width = self.config.n_embd;
        let [heads, _, head_width] = self.config.cache_shape();
        let x = self.normalise(&format!("{layer}.ln_1"), x)?;
        let x = self.dense(&format!("{layer}.attn.c_attn"), &x, [width, 3 * width])?;
        let x = self.reshape(&x, &[3, heads, 1, head_width]);
        let [query, key, value] = [0_i64, 1, 2].map(|part| {
            let part = self.graph.constant(&[], &[part]);
            self.graph.op("Gather", &[&x, &part])
        });
        let keys = self.remember(&format!("{layer}.keys"), &key);
        let values = self.remember(&format!("{layer}.values"), &value);

        let query = self.with_number("Mul", &query, (head_width as f32).sqrt().recip());
        let keys = self.graph.op_with("Transpose", &[&keys], [("perm", [0, 2, 1].into())]);
        let scores = self.graph.op("MatMul", &[&query, &keys]);
        let scores = self.graph.op("Add", &[&scores, "mask"]);
        let shares = self.graph.op_with("Softmax", &[&scores], [("axis", 2.into())]);
        let mixed = self.graph.op("MatMul", &[&shares, &values]);
        let mixed = self.reshape(&mixed, &[1, width]);
        self.dense(&format!("{layer}.attn.c_proj"), &mixed, [width, width])
    }

    /// Declares a cache, and returns its next value, which has `row` in the current position's slot.
    fn remember(&mut self, cache: &str, row: &str) -> String {
        let shape = self.config.cache_shape().map(Dim::from);
        let updated = self.graph.op("Where", &["is_current", row, cache]);
        let next = next(cache);
        self.graph.input(cache, F32, &shape).rename(&updated, &next).output(&next, F32, &shape);
        next
    }

    fn feed_forward(&mut self, layer: &str, x: &str) -> Result<String> {
        let width = self.config.n_embd;
        let inner = self.config.n_inner.unwrap_or(4 * width);
        let x = self.normalise(&format!("{layer}.ln_2"), x)?;
        let x = self.dense(&format!("{layer}.mlp.c_fc"), &x, [width, inner])?;
        let x = self.gelu(&x);
        self.dense(&format!("{layer}.mlp.c_proj"), &x, [inner, width])
    }

    /// x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))
    fn gelu(&mut self, x: &str) -> String {
        let y = self.with_number("Pow", x, 3.0);
        let y = self.with_number("Mul", &y, 0.044715);
        let y = self.graph.op("Add", &[x, &y]);
        let y = self.with_number("Mul", &y, FRAC_2_PI.sqrt());
        let y = self.graph.op("Tanh", &[&y]);
        let y = self.with_number("Add", &y, 1.0);
        let half = self.with_number("Mul", x, 0.5);
        self.graph.op("Mul", &[&half, &y])
    }

    fn dense(&mut self, name: &str, x: &str, shape: [usize; 2]) -> Result<String> {
        let matrix = self.weight(&format!("{name}.weight"), &shape)?;
        let bias = self.weight(&format!("{name}.bias"), &shape[1..])?;
        let product = self.graph.op("MatMul", &[x, &matrix]);
        Ok(self.graph.op("Add", &[&product, &bias]))
    }

    fn normalise(&mut self, name: &str, x: &str) -> Result<String> {
        let scale = self.weight(&format!("{name}.weight"), &[self.config.n_embd])?;
        let bias = self.weight(&format!("{name}.bias"), &[self.config.n_embd])?;
        let epsilon = [("epsilon", self.config.layer_norm_epsilon.into())];
        Ok(self.graph.op_with("LayerNormalization", &[x, &scale, &bias], epsilon))
    }

    fn reshape(&mut self, x: &str, shape: &[usize]) -> String {
        let shape = Vec::from_iter(shape.iter().map(|&extent| extent as i64));
        let shape = self.graph.constant(&[shape.len()], &shape);
        self.graph.op("Reshape", &[x, &shape])
    }

    fn with_number(&mut self, operator: &str, x: &str, number: f32) -> String {
        let number = self.graph.constant(&[], &[number]);
        self.graph.op(operator, &[x, &number])
    }

    /// Stores one of the checkpoint's tensors in the graph. Some checkpoints prefix their names.
    fn weight(&mut self, name: &str, shape: &[usize]) -> Result<String> {
        let prefixed = format!("transformer.{name}");
        match self.weights.tensor(name).or_else(|_| self.weights.tensor(&prefixed)) {
            Ok(tensor) if tensor.dtype() == Dtype::F32 && tensor.shape() == shape => {
                self.graph.initializer_bytes(name, F32, shape, tensor.data());
                Ok(name.into())
            }
            _ => Err(format!(
                "model.safetensors has no fp32 tensor {name} of shape {shape:?}\n\
                 help: save the model in fp32, with the config.json that belongs to it"
            )
            .into()),
        }
    }
}
