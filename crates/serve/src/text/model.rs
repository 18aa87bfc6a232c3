//! What the server needs of a model.

use std::sync::{Arc, atomic::AtomicBool};

use serde::{Deserialize, Serialize};

use super::Failure;

/// A text model. Its methods block, are called from many threads at once, and should share batches.
///
/// Only those for its [`Task`] are called, and [`Model::tokenize`].
pub trait Model: Send + Sync + 'static {
    /// What it is. This is asked once.
    fn info(&self) -> Info;

    /// Finds the answer to a question in a passage.
    fn answer(&self, question: &str, context: &str, call: &Call) -> Result<Answer, Failure>;

    /// Each input's vector, in order.
    fn embed(
        &self,
        inputs: &[Input],
        options: EmbedOptions,
        call: &Call,
    ) -> Result<Vec<Embedding>, Failure>;

    /// Each text's score for a query, with the best first.
    fn rerank(
        &self,
        query: &str,
        texts: &[String],
        scores: Scores,
        call: &Call,
    ) -> Result<Vec<Rank>, Failure>;

    /// All the labels of each text or pair, with the best first. A reranker has one label.
    fn classify(
        &self,
        texts: &[(&str, Option<&str>)],
        scores: Scores,
        call: &Call,
    ) -> Result<Vec<Vec<Label>>, Failure>;

    /// All the tokens of each text, after those of its prompt.
    fn tokenize(
        &self,
        texts: &[String],
        prompt_name: Option<&str>,
        has_specials: bool,
        call: &Call,
    ) -> Result<Vec<Vec<Token>>, Failure>;
}

/// What `/info` tells of a model.
#[derive(Debug, Clone)]
pub struct Info {
    /// Its name or its folder.
    pub name: String,
    /// What it does.
    pub task: Task,
    /// Its precision, as in `float16`.
    pub data_type: &'static str,
    /// The most tokens in a sequence.
    pub max_length: usize,
    /// The most tokens in a batch.
    pub max_batch_tokens: usize,
}

/// What a model does, which decides its routes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Task {
    /// It answers questions.
    Answer,
    /// It makes vectors, by the pooling of this name.
    Embed(String),
    /// It scores pairs of texts, and its one label has this name.
    Rerank(String),
    /// It scores these labels.
    Classify(Vec<String>),
}

impl Task {
    /// The main route of such a model.
    pub(super) fn route(&self) -> &'static str {
        match self {
            Self::Answer => "/answer",
            Self::Embed(_) => "/embed",
            Self::Rerank(_) => "/rerank",
            Self::Classify(_) => "/predict",
        }
    }
}

/// How one request is to be run.
#[derive(Debug)]
pub struct Call {
    /// What becomes of its texts that are too long.
    pub truncation: Truncation,
    /// It is set when the client has hung up, or the time is up.
    pub cancelled: Arc<AtomicBool>,
}

/// What becomes of a text that is too long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Truncation {
    /// It loses the end that the model's files name.
    #[serde(skip)]
    Usual,
    /// It loses its start.
    #[serde(alias = "left")]
    Left,
    /// It loses its end.
    #[serde(alias = "right")]
    Right,
    /// Its request fails.
    #[serde(skip)]
    Refuse,
}

/// What to make a vector of.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum Input {
    /// A text.
    Text(String),
    /// A whole sequence, as `/tokenize` gives it.
    Tokens(Vec<u32>),
}

/// How to make vectors. Where a field is `None`, the model's own settings hold.
#[derive(Debug, Clone, Default)]
pub struct EmbedOptions {
    /// The name of the model's prompt to put before each text.
    pub prompt_name: Option<String>,
    /// Whether the vectors are to have length one.
    pub normalize: Option<bool>,
    /// How many values to keep.
    pub dimensions: Option<usize>,
}

/// What turns logits into scores.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scores {
    /// What the model's files ask for.
    #[serde(skip)]
    Usual,
    /// Nothing.
    #[serde(rename = "none")]
    Raw,
    /// The sigmoid of each.
    Sigmoid,
    /// The softmax of all.
    Softmax,
}

/// The part of a passage that answers a question.
#[derive(Debug, Clone, Serialize)]
pub struct Answer {
    /// The passage's own text.
    pub answer: String,
    /// Where it starts, in code points.
    pub start: usize,
    /// Where it ends.
    pub end: usize,
    /// Its probability.
    pub score: f32,
}

/// An input's vector.
#[derive(Debug, Clone)]
pub struct Embedding {
    /// The values.
    pub vector: Vec<f32>,
    /// Whether the input was cut.
    pub truncated: bool,
    /// How many tokens the model read.
    pub tokens: usize,
}

/// How well a text fits a query.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Rank {
    /// The text's place in the request.
    pub index: usize,
    /// Higher is better.
    pub score: f32,
}

/// A label with its score.
#[derive(Debug, Clone, Serialize)]
pub struct Label {
    /// Higher is likelier.
    pub score: f32,
    /// Its name.
    pub label: String,
}

/// One of a text's tokens.
#[derive(Debug, Clone, Serialize)]
pub struct Token {
    /// Its index in the vocabulary.
    pub id: u32,
    /// The part of the text that it stands for, or the name of a special token.
    pub text: String,
    /// Whether it was added around the text.
    pub special: bool,
    /// Where it starts, in bytes, unless it is special.
    pub start: Option<usize>,
    /// Where it ends.
    pub stop: Option<usize>,
}
