//! Giving a text a label, as the `text-classification` pipeline of `transformers` does.

use std::path::Path;

use serde::Serialize;

use super::{Dispatch, Labels, Scores, Texts};
use crate::{Encoder, ModelOptions, Result, Task};

/// A model that scores each of its labels for a text, or for a pair of texts.
///
/// ```no_run
/// let model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
/// let found = trt_bert::Classifier::open(model)?.classify(&["What a fine bridge!"])?;
/// assert_eq!(found[0].best().label, "POSITIVE");
/// # Ok::<(), trt_bert::Error>(())
/// ```
#[derive(Debug)]
pub struct Classifier {
    pub(crate) encoder: Encoder,
    pub(crate) labels: Labels,
}

/// What a classifier makes of one text.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Classification {
    /// Every label, with the best first.
    pub labels: Vec<Label>,
    /// Whether the text was over [`Encoder::max_length`], so that only a part of it counts.
    pub truncated: bool,
}

/// A label with its score.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Label {
    /// Its name in the model's `config.json`.
    pub label: String,
    /// Its probability, unless the model is for regression or the scores are [`Scores::Raw`].
    pub score: f32,
}

impl Classification {
    /// The label with the highest score.
    pub fn best(&self) -> &Label {
        &self.labels[0]
    }
}

impl Classifier {
    /// Opens the model in this folder, or with this Hugging Face name, with the default options.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&ModelOptions::new(model))
    }

    /// Opens a model, and refuses one that has no head for classifying texts.
    pub fn open_with(options: &ModelOptions) -> Result<Self> {
        let (encoder, setup) = Encoder::open(options, &[Task::Classify])?;
        Ok(Self { encoder, labels: setup.labels })
    }

    /// The tokenizer and the network behind it.
    pub fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    /// The names of its labels, in the model's own order.
    pub fn labels(&self) -> &[String] {
        &self.labels.names
    }

    /// Classifies texts in batches, and returns the results in order. Each may have up to 8 MiB.
    pub fn classify<T: AsRef<str>>(&self, texts: &[T]) -> Result<Vec<Classification>> {
        let alone = Vec::from_iter(texts.iter().map(|text| (text.as_ref(), None)));
        self.classify_with(&alone, Scores::Usual)
    }

    /// The same as [`Self::classify`], with a choice of scores. A text may have a second one, such
    /// as the hypothesis that goes with a premise.
    pub fn classify_with(
        &self,
        texts: &[(&str, Option<&str>)],
        scores: Scores,
    ) -> Result<Vec<Classification>> {
        self.labels.classify(&self.encoder, texts, scores, Dispatch::default())
    }
}

impl Labels {
    /// Scores every label for each text or pair.
    pub fn classify(
        &self,
        encoder: &Encoder,
        texts: &[Texts],
        scores: Scores,
        dispatch: Dispatch,
    ) -> Result<Vec<Classification>> {
        // transformers takes an empty second text for none.
        let texts = texts.iter().map(|&(text, pair)| (text, pair.filter(|it| !it.is_empty())));
        self.run(encoder, &Vec::from_iter(texts), dispatch, |tokens, logits| {
            let scored = self.names.iter().zip(self.as_classifier.apply(logits.row(0), scores));
            let mut labels =
                Vec::from_iter(scored.map(|(name, score)| Label { label: name.clone(), score }));
            labels.sort_by(|a, b| b.score.total_cmp(&a.score));
            Classification { labels, truncated: tokens.truncated }
        })
    }
}
