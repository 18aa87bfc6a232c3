//! What a model can be asked to do.
//!
//! Each task turns texts into sequences for the [`Encoder`], and its outputs into typed results.

pub mod answer;
mod dispatch;
pub mod embed;
pub mod labels;

use std::iter;

pub(crate) use dispatch::Dispatch;

use crate::{
    Answerer, Classifier, EmbedOptions, Embedder, Encoder, ModelOptions, Reranker, Result, Tagger,
    encoder::Setup,
};

/// How many texts are tokenised together, on all cores, before the GPU gets their sequences.
const CHUNK: usize = 128;
/// A chunk takes no more texts once it has this many bytes, which bounds the memory of its tokens.
const CHUNK_BYTES: usize = 1 << 20;

/// What a model does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Finding the answer to a question in a passage, as an [`Answerer`] does.
    Answer,
    /// Turning texts into vectors, as an [`Embedder`] does.
    Embed,
    /// Ordering texts by how well they fit a query, as a [`Reranker`] does.
    Rerank,
    /// Giving a text a label, as a [`Classifier`] does.
    Classify,
    /// Giving a text's tokens labels, as a [`Tagger`] does.
    Tag,
}

impl Task {
    pub(crate) const ALL: [Self; 5] =
        [Self::Answer, Self::Embed, Self::Rerank, Self::Classify, Self::Tag];

    /// The Hugging Face model that is used when [`ModelOptions`] names none.
    pub fn default_model(self) -> &'static str {
        match self {
            Self::Answer => "distilbert/distilbert-base-cased-distilled-squad",
            Self::Embed => "sentence-transformers/all-MiniLM-L6-v2",
            Self::Rerank => "cross-encoder/ms-marco-MiniLM-L6-v2",
            Self::Classify => "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            Self::Tag => "dslim/bert-base-NER",
        }
    }

    /// What a message says that such a model is for.
    pub(crate) fn purpose(self) -> &'static str {
        match self {
            Self::Answer => "answering questions",
            Self::Embed => "sentence vectors",
            Self::Rerank => "reranking",
            Self::Classify => "classifying texts",
            Self::Tag => "tagging tokens",
        }
    }

    /// The type that does it.
    pub(crate) fn runner(self) -> &'static str {
        match self {
            Self::Answer => "Answerer",
            Self::Embed => "Embedder",
            Self::Rerank => "Reranker",
            Self::Classify => "Classifier",
            Self::Tag => "Tagger",
        }
    }
}

/// A model for whichever task it was trained for.
///
/// ```no_run
/// use trt_bert::{Model, ModelOptions};
///
/// match Model::open_with(&ModelOptions::new("./my-model"))? {
///     Model::Answerer(answerer) => println!("{:?}", answerer.answer("Who?", "Zoë did it.")?),
///     Model::Embedder(embedder) => println!("{:?}", embedder.embed(&["Zoë did it."])?),
///     Model::Tagger(tagger) => println!("{:?}", tagger.tag(&["Zoë did it."])?),
///     other => println!("{other:?}"),
/// }
/// # Ok::<(), trt_bert::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Model {
    /// The model has a head for answering questions.
    Answerer(Answerer),
    /// The model has no head, and gives vectors.
    Embedder(Embedder),
    /// The model has a head that gives one score.
    Reranker(Reranker),
    /// The model has a head that gives a text labels.
    Classifier(Classifier),
    /// The model has a head that gives each token labels.
    Tagger(Tagger),
}

impl Model {
    /// Opens a model, whose own files decide its task.
    pub fn open_with(options: &ModelOptions) -> Result<Self> {
        Self::open_for(options, &Task::ALL)
    }

    /// Opens a model for one of these `tasks`. A reranker, a classifier or a tagger that does none
    /// of them is refused before its weights are downloaded.
    pub fn open_for(options: &ModelOptions, tasks: &[Task]) -> Result<Self> {
        let (encoder, Setup { task, settings, labels }) = Encoder::open(options, tasks)?;
        Ok(match task {
            Task::Answer => Self::Answerer(Answerer { encoder }),
            Task::Embed => Self::Embedder(Embedder { encoder, settings }),
            Task::Rerank => Self::Reranker(Reranker { encoder, labels }),
            Task::Classify => Self::Classifier(Classifier { encoder, labels }),
            Task::Tag => Self::Tagger(Tagger { encoder, labels }),
        })
    }

    /// The tokenizer and the network behind it.
    pub fn encoder(&self) -> &Encoder {
        match self {
            Self::Answerer(answerer) => answerer.encoder(),
            Self::Embedder(embedder) => embedder.encoder(),
            Self::Reranker(reranker) => reranker.encoder(),
            Self::Classifier(classifier) => classifier.encoder(),
            Self::Tagger(tagger) => tagger.encoder(),
        }
    }

    /// Readies the model for a service: does [`Encoder::warm_up`], and fails now if the model's own
    /// settings would fail every request that has no options.
    pub fn warm_up(&self) -> Result<()> {
        if let Self::Embedder(embedder) = self {
            embedder.embed_with::<&str>(&[], &EmbedOptions::default())?;
        }
        self.encoder().warm_up()
    }
}

/// Splits `items` into the chunks that are tokenised together, each with the index of its first.
fn chunks<T>(items: &[T], bytes: impl Fn(&T) -> usize) -> impl Iterator<Item = (usize, &[T])> {
    let mut next = 0;
    iter::from_fn(move || {
        let first = next;
        let mut total = 0;
        while next < items.len().min(first + CHUNK) && total < CHUNK_BYTES {
            total += bytes(&items[next]);
            next += 1;
        }
        (next > first).then(|| (first, &items[first..next]))
    })
}

/// The items of a chunk, or else its error as the only item.
fn each<T>(chunk: Result<Vec<T>>) -> impl Iterator<Item = Result<T>> {
    let error = chunk.as_ref().err().cloned();
    chunk.into_iter().flatten().map(Ok).chain(error.map(Err))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::{Backend, Error, Question};

    /// A tiny checkpoint with random weights, on the CPU.
    fn tiny() -> ModelOptions {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/bert/gelu");
        ModelOptions { backend: Backend::Cpu, ..ModelOptions::new(folder) }
    }

    #[test]
    fn threads_share_a_model_and_a_bad_question_fails_alone() {
        let answerer = Answerer::open_with(&tiny()).unwrap();
        let questions = ["", "What?"].map(|question| Question { question, context: "river" });
        let ask = || {
            let found = answerer.answer_all(&questions).unwrap();
            assert!(matches!(&found[..], [Err(Error::Input(_)), Ok(it)] if it.answer == "river"));
        };
        thread::scope(|threads| drop([threads.spawn(ask), threads.spawn(ask)]));
    }

    #[test]
    fn a_chunk_ends_at_its_count_or_at_its_bytes() {
        let sizes = [vec![1; 130], vec![CHUNK_BYTES; 2], vec![1]].concat();
        let found = chunks(&sizes, |size| *size).map(|(first, chunk)| (first, chunk.len()));
        assert!(found.eq([(0, 128), (128, 3), (131, 1), (132, 1)]));
    }
}
