//! The model families that can be converted: their `config.json`, and the names of their tensors.
//!
//! A family that computes what BERT does needs only a [`Family`] and a line in [`read`].

use serde::Deserialize;

use super::{Outline, remedy};
use crate::{Error, Result, files::Source};

/// The sizes and options of an encoder, under BERT's names, with DistilBERT's as aliases.
#[derive(Deserialize)]
pub struct Config {
    #[serde(alias = "dim")]
    pub hidden_size: usize,
    #[serde(alias = "hidden_dim")]
    pub intermediate_size: usize,
    #[serde(alias = "n_layers")]
    pub num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    pub num_attention_heads: usize,
    #[serde(alias = "activation")]
    pub hidden_act: Activation,
    pub vocab_size: usize,
    pub max_position_embeddings: usize,
    pub type_vocab_size: Option<usize>,
    pub layer_norm_eps: Option<f32>,
    pub relative_attention_num_buckets: Option<usize>,
    position_embedding_type: Option<String>,
    #[serde(default)]
    is_decoder: bool,
}

/// The activation function of the feed-forward layers.
#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    Gelu,
    #[serde(rename = "gelu_new", alias = "gelu_fast", alias = "gelu_pytorch_tanh")]
    GeluByTanh,
    Relu,
}

/// What a family of models calls its tensors. The names after `layer` are within each layer.
pub struct Family {
    /// What a checkpoint with a head puts before the names of its encoder's tensors.
    pub prefix: &'static str,
    /// Whether it has an embedding that tells a sequence's two texts apart.
    pub has_token_types: bool,
    /// The table of what the distance between two tokens adds to their attention, if it has one.
    pub distance_bias: Option<&'static str>,
    pub layer: &'static str,
    pub query_key_value: [&'static str; 3],
    pub attention_output: &'static str,
    pub attention_norm: &'static str,
    /// The first dense layer of the feed-forward block.
    pub expand: &'static str,
    /// Its second dense layer.
    pub contract: &'static str,
    pub output_norm: &'static str,
    /// The head that classifies a sequence: a dense layer, an ONNX operator, and a dense layer.
    pub classifier: [&'static str; 3],
}

const BERT: Family = Family {
    prefix: "bert.",
    has_token_types: true,
    distance_bias: None,
    layer: "encoder.layer",
    query_key_value: ["attention.self.query", "attention.self.key", "attention.self.value"],
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    expand: "intermediate.dense",
    contract: "output.dense",
    output_norm: "output.LayerNorm",
    classifier: ["pooler.dense", "Tanh", "classifier"],
};

const DISTILBERT: Family = Family {
    prefix: "distilbert.",
    has_token_types: false,
    distance_bias: None,
    layer: "transformer.layer",
    query_key_value: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    attention_output: "attention.out_lin",
    attention_norm: "sa_layer_norm",
    expand: "ffn.lin1",
    contract: "ffn.lin2",
    output_norm: "output_layer_norm",
    classifier: ["pre_classifier", "Relu", "classifier"],
};

/// XLM-R differs from it only in its tokenizer.
const ROBERTA: Family = Family {
    prefix: "roberta.",
    classifier: ["classifier.dense", "Tanh", "classifier.out_proj"],
    ..BERT
};

const MPNET: Family = Family {
    prefix: "mpnet.",
    has_token_types: false,
    distance_bias: Some("encoder.relative_attention_bias.weight"),
    query_key_value: ["attention.attn.q", "attention.attn.k", "attention.attn.v"],
    attention_output: "attention.attn.o",
    attention_norm: "attention.LayerNorm",
    ..ROBERTA
};

/// Reads the configuration, and refuses a model that would not compute what the graph does.
pub fn read(source: &Source, outline: &Outline) -> Result<(Config, &'static Family)> {
    if outline.0.is_null() {
        source.get_for_sure("config.json")?;
        let help = "name a checkpoint that `save_pretrained` wrote, or add an ONNX model as \
                    `ModelOptions::weights`";
        return Err(Error::invalid_model(format_args!("{source} has no config.json"), help));
    }
    let refuse = |why: &dyn std::fmt::Display| {
        let cause = format!(
            "{source} is not a BERT, DistilBERT, RoBERTa, XLM-R or MPNet that can be converted: {why}"
        );
        match remedy::for_architecture(source, outline) {
            Ok(help) => Error::unsupported(cause, help),
            // The remedy depends on the model's other files, which could not be looked up.
            Err(error) => {
                let message = error.to_string();
                let (reason, help) = message.split_once("\nhelp: ").unwrap_or((&message, ""));
                Error::unsupported(format_args!("{cause}: {reason}"), help)
            }
        }
    };
    let json = &outline.0;
    let family = match &json["model_type"] {
        kind if kind == "bert" => &BERT,
        kind if kind == "distilbert" => &DISTILBERT,
        kind if kind == "roberta" || kind == "xlm-roberta" => &ROBERTA,
        kind if kind == "mpnet" => &MPNET,
        kind => return Err(refuse(&format_args!("its model_type is {kind}"))),
    };
    // Such a model, as Jina's are, may have BERT's type and tensors and compute something else.
    if !json["auto_map"].is_null() {
        return Err(refuse(&"it has Python code of its own"));
    }
    let config = Config::deserialize(json).map_err(|error| refuse(&error))?;
    if config.is_decoder
        || config.position_embedding_type.as_ref().is_some_and(|kind| kind != "absolute")
    {
        return Err(refuse(&"it is a decoder, or has relative positions"));
    }
    if config.hidden_size == 0 || !config.hidden_size.is_multiple_of(config.num_attention_heads) {
        let cause = format!("in {source}, the attention heads do not divide the width");
        return Err(Error::invalid_model(cause, "mend its config.json, or get it again"));
    }
    Ok((config, family))
}
