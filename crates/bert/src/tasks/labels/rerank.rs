//! Ordering texts by how well they fit a query, as `CrossEncoder` of sentence-transformers does.

use std::path::Path;

use serde::Serialize;

use super::{Dispatch, Labels, Scores};
use crate::{Encoder, ModelOptions, Result, Task};

/// A model that reads a query together with each text, and scores how well they fit.
///
/// ```no_run
/// let reranker = trt_bert::Reranker::open("cross-encoder/ms-marco-MiniLM-L6-v2")?;
/// let texts = ["A cat sat.", "Zoë built the bridge."];
/// let ranked = reranker.rerank("Who built the bridge?", &texts)?;
/// println!("{}", texts[ranked[0].index]);
/// # Ok::<(), trt_bert::Error>(())
/// ```
#[derive(Debug)]
pub struct Reranker {
    pub(crate) encoder: Encoder,
    pub(crate) labels: Labels,
}

/// How well a text fits the query.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Ranked {
    /// The text's place among those that were given, from 0.
    pub index: usize,
    /// Higher is better. It is from 0 to 1, unless the model's files or [`Scores`] say otherwise.
    pub score: f32,
    /// Whether the query and the text were over [`Encoder::max_length`], so that the longer was cut.
    pub truncated: bool,
}

impl Reranker {
    /// Opens the model in this folder, or with this Hugging Face name, with the default options.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&ModelOptions::new(model))
    }

    /// Opens a model, and refuses one that does not give one score for a sequence.
    pub fn open_with(options: &ModelOptions) -> Result<Self> {
        let (encoder, setup) = Encoder::open(options, &[Task::Rerank])?;
        Ok(Self { encoder, labels: setup.labels })
    }

    /// The tokenizer and the network behind it.
    pub fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    /// The name of its one label.
    pub fn label(&self) -> &str {
        &self.labels.names[0]
    }

    /// Scores texts in batches, and returns the best first. Texts that tie keep their order.
    pub fn rerank<T: AsRef<str>>(&self, query: &str, texts: &[T]) -> Result<Vec<Ranked>> {
        self.rerank_with(query, texts, Scores::Usual)
    }

    /// The same as [`Self::rerank`], with a choice of scores.
    pub fn rerank_with<T: AsRef<str>>(
        &self,
        query: &str,
        texts: &[T],
        scores: Scores,
    ) -> Result<Vec<Ranked>> {
        self.run(query, texts, scores, Dispatch::default())
    }

    pub(crate) fn run<T: AsRef<str>>(
        &self,
        query: &str,
        texts: &[T],
        scores: Scores,
        dispatch: Dispatch,
    ) -> Result<Vec<Ranked>> {
        let pairs = Vec::from_iter(texts.iter().map(|text| (query, Some(text.as_ref()))));
        let mut ranked =
            self.labels.run(&self.encoder, &pairs, dispatch, |tokens, logits| Ranked {
                index: tokens.index,
                score: self.labels.scores(logits.row(0), scores)[0],
                truncated: tokens.truncated,
            })?;
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
        Ok(ranked)
    }
}
