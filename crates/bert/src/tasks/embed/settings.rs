//! Reading the settings that sentence-transformers saves beside a model.
//!
//! Ignoring a setting would give wrong vectors in silence, so a model with an unknown one is refused.

use std::{collections::BTreeMap, fmt::Display, num::NonZeroUsize};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Pooling;
use crate::{
    Error, Result, Task,
    encoder::Head,
    files::{Origin, Source},
};

/// Older releases have a flag for each pooling. This is the order in which their vectors are joined.
const POOLING_FLAGS: [(&str, Pooling); 6] = [
    ("pooling_mode_cls_token", Pooling::First),
    ("pooling_mode_max_tokens", Pooling::Max),
    ("pooling_mode_mean_tokens", Pooling::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Pooling::SumOverRoot),
    ("pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("pooling_mode_lasttoken", Pooling::Last),
];
/// The first releases named the encoder's settings file after its architecture, which is one of these.
const ENCODERS: [&str; 7] =
    ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];
/// The encoder's settings that say which head it has, as the model's architecture does too.
const HEAD_KEYS: [&str; 3] = ["transformer_task", "module_output_name", "modality_config"];
/// `transformers` writes 10^30 for no limit, and no model's real limit is near this.
const NO_LIMIT: f64 = 1e6;

/// How a model makes sentence vectors.
#[derive(Debug, Default)]
pub struct Settings {
    /// The most tokens in a sequence.
    pub length: Option<usize>,
    /// Whether a text is put in lower case before it is tokenised.
    pub lower_case: bool,
    /// The texts that may go before each text, by name.
    pub prompts: BTreeMap<String, String>,
    /// The text that goes before each text if no prompt is named.
    pub default_prompt: Option<String>,
    /// The poolings, whose vectors are joined end to end. There are none if the graph itself pools.
    pub poolings: Vec<Pooling>,
    /// Whether pooling leaves out the prompt's tokens.
    pub skips_prompt: bool,
    /// Whether the pooled vector is scaled to length one.
    pub normalizes: bool,
    /// How many of a vector's values are kept, after normalising.
    pub dimensions: Option<usize>,
}

/// An entry of `modules.json`, which lists the steps from a text to its vector.
#[derive(Deserialize)]
pub struct Module {
    /// The subfolder that has the module's own files.
    pub path: String,
    r#type: String,
}

/// `config_sentence_transformers.json`.
#[derive(Deserialize, Default)]
struct ModelConfig {
    model_type: Option<String>,
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<NonZeroUsize>,
}

/// `sentence_bert_config.json`.
#[derive(Deserialize, Default)]
struct EncoderConfig {
    max_seq_length: Option<f64>,
    do_lower_case: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The `config.json` of a Pooling module.
#[derive(Deserialize)]
struct PoolingConfig {
    #[serde(alias = "word_embedding_dimension")]
    embedding_dimension: Option<usize>,
    pooling_mode: Option<Value>,
    include_prompt: Option<bool>,
    #[serde(flatten)]
    flags: Map<String, Value>,
}

impl Module {
    /// Whether it is sentence-transformers' own module of this class, from any release.
    pub fn is(&self, class: &str) -> bool {
        self.r#type.starts_with("sentence_transformers.")
            && self.r#type.rsplit('.').next() == Some(class)
    }
}

impl Settings {
    /// The prompt of this name, or else the default one, which may be empty.
    pub fn prompt(&self, name: Option<&str>) -> Result<&str> {
        let Some(name) = name else {
            return Ok(self.default_prompt.as_deref().unwrap_or_default());
        };
        self.prompts.get(name).map(String::as_str).ok_or_else(|| {
            let names: Vec<_> = self.prompts.keys().collect();
            let cause = format!("the model has no prompt named {name:?}");
            Error::options(cause, format_args!("leave the name out, or give one of {names:?}"))
        })
    }

    /// Reads the settings for a graph with this `head`. `width` is its vectors' size, if that is fixed.
    pub fn read(origin: &Origin, head: Head, width: Option<usize>) -> Result<Self> {
        let mut settings = match origin.root.json_for_sure::<Vec<Module>>("modules.json")? {
            Some(modules) => Self::of_modules(origin, &modules, head, width)?,
            None if head == Head::Pooled => {
                let mut settings = Self::default();
                settings.read_model(&origin.root)?;
                settings.read_encoder(&origin.encoder, &[])?;
                settings
            }
            None => Self::of_plain_checkpoint(origin)?,
        };
        settings.read_tokenizer(origin)?;
        Ok(settings)
    }

    /// Reads the only two settings that a reranker, a classifier or a tagger has: length and case.
    pub fn of_labeller(origin: &Origin) -> Result<Self> {
        let mut settings = Self::default();
        if let Some(modules) = origin.root.json_for_sure::<Vec<Module>>("modules.json")? {
            if let Some(other) = modules.iter().find(|module| !module.is("Transformer")) {
                return Err(unsupported(&origin.root, format_args!("a module {}", other.r#type)));
            }
            settings.read_encoder(&origin.encoder, &HEAD_KEYS)?;
        }
        settings.read_tokenizer(origin)?;
        Ok(settings)
    }

    /// Takes the tokenizer's length limit, if there is no other.
    fn read_tokenizer(&mut self, origin: &Origin) -> Result<()> {
        let tokenizer: Value =
            origin.encoder.json_for_sure("tokenizer_config.json")?.unwrap_or_default();
        let limit = tokenizer["model_max_length"].as_f64().or(tokenizer["max_len"].as_f64());
        self.length = self.length.or(length(limit));
        Ok(())
    }

    /// The settings for a model with no `modules.json`: sentence-transformers takes its tokens' mean.
    fn of_plain_checkpoint(origin: &Origin) -> Result<Self> {
        let Origin { root, outline, .. } = origin;
        for file in [
            "1_Pooling/config.json",
            "sentence_bert_config.json",
            "config_sentence_transformers.json",
        ] {
            if root.has(file)? == Some(true) {
                return Err(Error::invalid_model(
                    format_args!(
                        "{root} has {file}, but not the modules.json that lists its steps"
                    ),
                    "copy modules.json from the original model, or name that model with \
                     `ModelOptions::model`",
                ));
            }
        }
        outline.refuse_any_head(root)?;
        if !origin.is_checkpoint()? {
            let name = outline.original(root).unwrap_or("NAME");
            let weights = match origin.has_export() {
                true => "its ONNX file, given as `ModelOptions::weights`,",
                false => "`ModelOptions::weights`",
            };
            return Err(Error::invalid_model(
                format_args!("{root} does not say how the tokens' vectors become one"),
                format_args!("name the model that {weights} was exported from: `model = {name}`"),
            ));
        }
        Ok(Self { poolings: vec![Pooling::Mean], ..Self::default() })
    }

    /// The settings for a model whose `modules.json` lists these modules.
    fn of_modules(
        origin: &Origin,
        modules: &[Module],
        head: Head,
        width: Option<usize>,
    ) -> Result<Self> {
        let root = &origin.root;
        let mut settings = Self::default();
        settings.read_model(root)?;
        let Some((_, later)) = modules.split_first().filter(|(first, _)| first.is("Transformer"))
        else {
            let first = modules.first().map_or("nothing", |module| &module.r#type);
            return Err(unsupported(root, format_args!("{first} as its first module")));
        };
        settings.read_encoder(&origin.encoder, &[])?;

        for module in later {
            let folder = root.within(&module.path)?;
            let is_pooled = !settings.poolings.is_empty();
            if module.is("Pooling") && !is_pooled {
                settings.read_pooling(&folder, width.filter(|_| head == Head::Tokens))?;
            } else if module.is("Normalize") && is_pooled && normalizes_sentences(module, &folder)?
            {
                settings.normalizes = true;
            } else if module.is("Dropout") {
                // Dropout acts only in training.
            } else if head == Head::Pooled {
                // A graph that pools includes this module, and so any normalisation before it.
                settings.normalizes = false;
            } else {
                return Err(Error::unsupported(
                    format_args!("{root} has a module {}, which cannot be run here", module.r#type),
                    format_args!(
                        "export the whole model with `optimum-cli export onnx --library-name \
                         sentence_transformers --task feature-extraction --model {} exported`, \
                         and add `weights = exported/model.onnx`",
                        root.name()
                    ),
                ));
            }
        }
        if head == Head::Pooled {
            settings.poolings.clear();
        } else if settings.poolings.is_empty() {
            return Err(unsupported(root, "a modules.json with no Pooling"));
        }
        Ok(settings)
    }

    /// Reads the prompts and `truncate_dim`.
    fn read_model(&mut self, root: &Source) -> Result<()> {
        let config: ModelConfig =
            root.json_for_sure("config_sentence_transformers.json")?.unwrap_or_default();
        if let Some(kind) = config.model_type.filter(|kind| kind != "SentenceTransformer") {
            return Err(Error::unsupported(
                format_args!("{root} is a {kind}, which gives no sentence vectors"),
                format_args!("use a model such as {}", Task::Embed.default_model()),
            ));
        }
        // Every model has these two, which are empty unless it says otherwise.
        self.prompts = ["document", "query"].map(|name| (name.into(), String::new())).into();
        let saved = config.prompts.into_iter().flatten();
        self.prompts.extend(saved.map(|(name, prompt)| (name, prompt.unwrap_or_default())));
        if let Some(name) = config.default_prompt_name {
            self.default_prompt = Some(self.prompts.get(&name).cloned().ok_or_else(|| {
                Error::invalid_model(
                    format_args!(
                        "{root} names {name:?} as its default prompt, but has no such prompt"
                    ),
                    "mend its config_sentence_transformers.json",
                )
            })?);
        }
        self.dimensions = config.truncate_dim.map(NonZeroUsize::get);
        Ok(())
    }

    /// Reads the length limit and the case. It refuses any other setting that is not `ignored`.
    fn read_encoder(&mut self, folder: &Source, ignored: &[&str]) -> Result<()> {
        let read = |name| folder.json_for_sure(&format!("sentence_{name}_config.json")).transpose();
        let config: EncoderConfig = ENCODERS.iter().find_map(read).transpose()?.unwrap_or_default();
        let mut others = config.rest.iter().filter(|(key, _)| !ignored.contains(&key.as_str()));
        if let Some((key, value)) = others.find(|(key, value)| !is_harmless(key, value)) {
            return Err(unsupported_setting(folder, key, value));
        }
        self.length = length(config.max_seq_length);
        self.lower_case = config.do_lower_case.unwrap_or(false);
        Ok(())
    }

    /// Reads a Pooling module, and checks it against the `width` of the tokens' vectors.
    fn read_pooling(&mut self, folder: &Source, width: Option<usize>) -> Result<()> {
        let config: PoolingConfig = folder.json_for_sure("config.json")?.ok_or_else(|| {
            let help =
                "copy it from the original model, or name that model with `ModelOptions::model`";
            Error::invalid_model(
                format_args!("{folder} has no config.json, which says how to pool"),
                help,
            )
        })?;
        let is_flag = |key: &str| POOLING_FLAGS.iter().any(|(flag, _)| *flag == key);
        let mut flags = config.flags.iter();
        if let Some((key, value)) = flags.find(|(key, value)| !is_flag(key) || !value.is_boolean())
        {
            return Err(unsupported_setting(folder, key, value));
        }
        if let Some((saved, width)) = config.embedding_dimension.zip(width).filter(|(a, b)| a != b)
        {
            return Err(Error::invalid_model(
                format_args!(
                    "{folder} pools vectors of {saved} values, but the model's have {width}"
                ),
                "use weights and settings of one model",
            ));
        }

        self.skips_prompt = config.include_prompt == Some(false);
        self.poolings = match &config.pooling_mode {
            Some(modes) => {
                let list = Vec::deserialize(modes).ok().filter(|list| !list.is_empty());
                let found = list.or_else(|| Some(vec![Pooling::deserialize(modes).ok()?]));
                found.ok_or_else(|| unsupported(folder, format_args!("the pooling {modes}")))?
            }
            None => {
                let is_on = |(flag, _): &(&str, _)| config.flags.get(*flag) == Some(&json!(true));
                POOLING_FLAGS.into_iter().filter(is_on).map(|(_, pooling)| pooling).collect()
            }
        };
        if self.poolings.is_empty() {
            self.poolings.push(Pooling::Mean);
        }
        Ok(())
    }
}

/// Whether this key of the encoder's settings leaves a text's vector as it would be without it.
fn is_harmless(key: &str, value: &Value) -> bool {
    match key {
        _ if value.is_null() => true,
        // The two lengths are only for `encode_query` and `encode_document`.
        "backend" | "unpad_inputs" | "query_length" | "document_length" => true,
        "transformer_task" => value == "feature-extraction",
        "module_output_name" => value == "token_embeddings",
        "modality_config" => {
            *value
                == json!({"text": {"method": "forward", "method_output_name": "last_hidden_state"}})
        }
        "model_args" | "model_kwargs" | "tokenizer_args" | "processor_kwargs" | "config_args"
        | "config_kwargs" | "processing_kwargs" => {
            value.as_object().is_some_and(|map| map.keys().all(|key| key == "trust_remote_code"))
        }
        _ => false,
    }
}

/// Whether a Normalize module acts on the sentence's vector, as all did before they had settings.
fn normalizes_sentences(module: &Module, folder: &Source) -> Result<bool> {
    let config: Option<Map<_, _>> = if module.r#type.starts_with("sentence_transformers.models.") {
        folder.json("config.json")?
    } else {
        folder.json_for_sure("config.json")?
    };
    let is_usual = |key| {
        let name = config.as_ref().and_then(|config| config.get(key));
        name.is_none_or(|name| name.is_null() || name == "sentence_embedding")
    };
    Ok(is_usual("module_input_name") && is_usual("module_output_name"))
}

/// A saved length limit, or `None` if it stands for no limit.
fn length(limit: Option<f64>) -> Option<usize> {
    limit.filter(|limit| *limit < NO_LIMIT).map(|limit| limit as usize)
}

fn unsupported_setting(source: &Source, key: &str, value: &Value) -> Error {
    unsupported(source, format_args!("the setting {key}: {:.200}", value.to_string()))
}

fn unsupported(source: &Source, what: impl Display) -> Error {
    Error::unsupported(
        format_args!("{source} has {what}, which cannot be followed here"),
        "use another model, or run this one with sentence-transformers",
    )
}
