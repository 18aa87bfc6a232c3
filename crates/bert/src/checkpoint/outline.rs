//! What `config.json` tells of any model, whether or not it can be converted.

use std::path::Path;

use serde_json::Value;
use trt_fetch::HubModel;

use crate::{Error, Result, Task, files::Source, tokenizer::Tokenizer};

/// The endings of the architectures whose token vectors are the encoder's own, whatever head follows.
const ENCODERS: [&str; 4] = ["Model", "ForMaskedLM", "ForPreTraining", "ForQuestionAnswering"];

/// More labels than this are taken for a damaged file.
const MOST_LABELS: usize = 1 << 20;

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

    pub fn architecture(&self) -> Option<&str> {
        self.0["architectures"][0].as_str()
    }

    /// Whether its architecture has a head for answering questions.
    pub fn answers(&self) -> bool {
        self.architecture().is_some_and(|name| name.ends_with("ForQuestionAnswering"))
    }

    /// The padding token, if the model numbers positions as RoBERTa does: that token's position is
    /// its own index, and the others count on from there.
    pub fn padding_position(&self) -> Option<u32> {
        match self.model_type()? {
            "roberta" | "xlm-roberta" | "camembert" => {
                Some(self.number("pad_token_id").map_or(1, |id| id.min(i32::MAX as usize) as u32))
            }
            "mpnet" => Some(1),
            _ => None,
        }
    }

    /// The most tokens that it takes in a sequence.
    pub fn positions(&self) -> Option<usize> {
        let unused = self.padding_position().map_or(0, |padding| padding as usize + 1);
        Some(self.number("max_position_embeddings")?.saturating_sub(unused))
    }

    /// Whether the two describe encoders of one family and size.
    pub fn is_like(&self, other: &Self) -> bool {
        let keys =
            ["model_type", "vocab_size", "hidden_size", "dim", "num_hidden_layers", "n_layers"];
        keys.iter().all(|key| self.0[key] == other.0[key])
    }

    /// How many labels its head has, if it has such a head.
    pub fn label_count(&self) -> usize {
        let named = self.0["id2label"].as_object().map(|names| names.len());
        named.or(self.number("num_labels")).unwrap_or(2)
    }

    /// The labels' names in order, or `None` if they are not numbered from zero.
    pub fn labels(&self) -> Option<Vec<String>> {
        let name = |index: usize| match &self.0["id2label"] {
            Value::Null => Some(format!("LABEL_{index}")),
            names => names[index.to_string()].as_str().map(String::from),
        };
        let count = Some(self.label_count()).filter(|count| (1..=MOST_LABELS).contains(count))?;
        (0..count).map(name).collect()
    }

    pub fn problem_type(&self) -> Option<&str> {
        self.0["problem_type"].as_str()
    }

    /// The Python class that sentence-transformers applies to a reranker's logit, if it is named.
    pub fn activation(&self) -> Option<&str> {
        let newer = self.0["sentence_transformers"]["activation_fn"].as_str();
        newer.or(self.0["sbert_ce_default_activation_function"].as_str())
    }

    /// The tasks of its head, if that gives labels or scores. The first is the likeliest.
    pub fn labelling(&self) -> &'static [Task] {
        match self.architecture() {
            Some(name) if name.ends_with("ForTokenClassification") => &[Task::Tag],
            Some(name) if !name.ends_with("ForSequenceClassification") => &[],
            Some(_) if self.label_count() != 1 => &[Task::Classify],
            Some(_) if self.activation().is_some() => &[Task::Rerank],
            // Nothing tells whether its one score is for a pair of texts, or for a single one.
            Some(_) => &[Task::Rerank, Task::Classify],
            None => &[],
        }
    }

    /// The Hub's model that the one in `source` was loaded from, if it names another.
    pub fn original(&self, source: &Source) -> Option<&str> {
        self.0["_name_or_path"]
            .as_str()
            .filter(|name| name.contains('/') && HubModel::is_name(name) && *name != source.name())
    }

    /// Refuses a model whose head chooses among several sequences.
    pub fn refuse_chooser(&self, source: &Source) -> Result<()> {
        let chooser = self.architecture().filter(|name| name.ends_with("MultipleChoice"));
        chooser.map_or(Ok(()), |name| Err(other_task(source, name)))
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
