//! What `config.json` tells of any model, whether or not it can be converted.

use std::path::Path;

use serde_json::Value;
use trt_fetch::HubModel;

use crate::{Error, Result, Task, files::Source, tokenizer::Tokenizer};

/// The endings of the architectures whose heads give labels or scores.
const CLASSIFIERS: [&str; 3] = ["SequenceClassification", "TokenClassification", "MultipleChoice"];
/// The endings of the architectures whose token vectors are the encoder's own, whatever head follows.
const ENCODERS: [&str; 4] = ["Model", "ForMaskedLM", "ForPreTraining", "ForQuestionAnswering"];

/// A model's `config.json`, or null if it has none.
#[derive(Default)]
pub struct Outline(pub(super) Value);

impl Outline {
    pub fn read(source: &Source) -> Result<Self> {
        Ok(Self(source.json("config.json")?.unwrap_or_default()))
    }

    pub fn model_type(&self) -> Option<&str> {
        self.0["model_type"].as_str()
    }

    pub fn tokenizer_class(&self) -> Option<&str> {
        self.0["tokenizer_class"].as_str()
    }

    fn number(&self, key: &str) -> Option<usize> {
        self.0[key].as_u64().map(|number| number as usize)
    }

    fn architecture(&self) -> Option<&str> {
        self.0["architectures"][0].as_str()
    }

    /// Whether its architecture has a head for answering questions.
    pub fn answers(&self) -> bool {
        self.architecture().is_some_and(|name| name.ends_with("ForQuestionAnswering"))
    }

    /// The most tokens that it takes in a sequence.
    pub fn positions(&self) -> Option<usize> {
        // These families number their positions from two, and so never use the first two embeddings.
        let is_shifted =
            matches!(self.model_type(), Some("roberta" | "xlm-roberta" | "camembert" | "mpnet"));
        self.number("max_position_embeddings")?.checked_sub(if is_shifted { 2 } else { 0 })
    }

    /// The Hub's model that the one in `source` was loaded from, if it names another.
    pub fn original(&self, source: &Source) -> Option<&str> {
        self.0["_name_or_path"]
            .as_str()
            .filter(|name| name.contains('/') && HubModel::is_name(name) && *name != source.name())
    }

    /// Refuses a reranker, a classifier or a tagger.
    pub fn refuse_classifier(&self, source: &Source) -> Result<()> {
        let is_classifier = |name: &&str| CLASSIFIERS.iter().any(|end| name.ends_with(end));
        self.architecture()
            .filter(is_classifier)
            .map_or(Ok(()), |name| Err(other_task(source, name)))
    }

    /// Refuses a model whose own code would do more with the tokens' vectors.
    pub fn refuse_any_head(&self, source: &Source) -> Result<()> {
        let has_head = |name: &&str| !ENCODERS.iter().any(|end| name.ends_with(end));
        self.architecture().filter(has_head).map_or(Ok(()), |name| Err(other_task(source, name)))
    }

    /// Refuses a tokenizer whose tokens would index past the model's embeddings.
    ///
    /// If it `is_named` apart from the model, it may be another model's, so it is also refused if
    /// it uses too few of them.
    pub fn check(&self, source: &Source, tokenizer: &Tokenizer, is_named: bool) -> Result<()> {
        let refuse = |what, has, held| {
            let cause = format!("the tokenizer has {has} {what}, but {source} has {held}");
            let help = "put the model's own tokenizer among its files, and leave out \
                        `ModelOptions::tokenizer`";
            Err(Error::invalid_model(cause, help))
        };
        let types = self.number("type_vocab_size").filter(|_| self.model_type() == Some("bert"));
        if let Some(held) = types.filter(|held| tokenizer.type_count() > *held) {
            return refuse("token types", tokenizer.type_count(), held);
        }
        match (tokenizer.size(), self.number("vocab_size")) {
            (has, Some(held)) if has > held || is_named && is_too_few(has, held) => {
                refuse("tokens", has, held)
            }
            _ => Ok(()),
        }
    }

    /// Refuses a tokenizer that does not fit the user's own `weights`, which have embeddings for
    /// `held` tokens. It may use few of them only if its configuration names that very number.
    pub fn check_weights(&self, weights: &Path, held: usize, tokenizer: &Tokenizer) -> Result<()> {
        let has = tokenizer.size();
        if has > held || is_too_few(has, held) && self.number("vocab_size") != Some(held) {
            return Err(Error::invalid_model(
                format_args!(
                    "the tokenizer has {has} tokens, but {} has {held}",
                    weights.display()
                ),
                "name the model that it was exported from with `ModelOptions::model`, and leave out \
                 `ModelOptions::tokenizer`",
            ));
        }
        Ok(())
    }
}

/// Whether a tokenizer that `has` so many tokens leaves more of a model's embeddings unused than
/// padding them to a round number explains.
fn is_too_few(has: usize, held: usize) -> bool {
    has < held - held / 50
}

/// The error for a model of this `kind`, which does none of this crate's tasks.
pub(super) fn other_task(source: &Source, kind: &str) -> Error {
    Error::unsupported(
        format_args!("{source} is a {kind}, which gives neither answers nor sentence vectors"),
        format_args!(
            "use a model such as {} for answers, or {} for vectors",
            Task::Answer.default_model(),
            Task::Embed.default_model()
        ),
    )
}
