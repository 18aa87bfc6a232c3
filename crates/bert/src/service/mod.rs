//! A model whose batches are shared by the requests of many threads, as in a server.
//!
//! Each request is tokenised on its caller's thread, and its results are read there. Only its
//! sequences meet those of others, so its options and its errors cannot reach them.
//!
//! ```no_run
//! use trt_bert::service::{Call, Service};
//! use trt_bert::{EmbedOptions, Input, Model, ModelOptions};
//!
//! let model = Model::open_with(&ModelOptions::new("sentence-transformers/all-MiniLM-L6-v2"))?;
//! let service = Service::start(model, |_event| {})?;
//! let embed = |text| service.embed(&[Input::Text(text)], &EmbedOptions::default(), &Call::default());
//! std::thread::scope(|threads| {
//!     threads.spawn(|| println!("{:?}", embed("A cat.")));
//!     threads.spawn(|| println!("{:?}", embed("A dog.")));
//! });
//! # Ok::<(), trt_bert::Error>(())
//! ```

mod queue;
#[cfg(test)]
mod tests;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub(crate) use queue::Queue;

use crate::{
    Answer, Classification, Classifier, EmbedOptions, Embedding, Error, Input, Model, Question,
    Ranked, Reranker, Result, Scores, Task,
    files::limits,
    tasks::{Dispatch, embed::Settings},
};

/// A warm model with its inference workers. Its methods block, and any thread may call them.
///
/// It takes as many requests as there are callers, so it is for them to bound their number.
pub struct Service {
    queue: Queue,
    model: Arc<Model>,
}

/// What becomes of a text that is over [`Encoder::max_length`](crate::Encoder::max_length).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Truncation {
    /// It loses the end that the model's files name, which is most often its end.
    #[default]
    Usual,
    /// It loses its start.
    Start,
    /// It loses its end.
    End,
    /// Its request fails.
    Refuse,
}

/// How one request is to be run.
#[derive(Debug, Clone, Default)]
pub struct Call {
    /// What becomes of its texts that are too long. A passage for answers is never cut.
    pub truncation: Truncation,
    /// Once this is set, what has not yet run is dropped, and the request fails.
    pub cancelled: Arc<AtomicBool>,
}

/// What a service tells its observer.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A request's texts took this long to tokenise.
    Tokenised(Duration),
    /// A batch has run.
    Ran {
        /// How many sequences it had.
        sequences: usize,
        /// How many tokens they had.
        tokens: usize,
        /// How many tokens it had with its padding.
        padded: usize,
        /// How long it took, with the wait for a free context.
        time: Duration,
    },
    /// The model failed on a batch. Its callers get the error after the observer has returned.
    Failed(&'a Error),
}

/// One of a text's tokens.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// Its index in the vocabulary.
    pub id: u32,
    /// The part of the text that it stands for, or the name of a special token.
    pub text: String,
    /// Its bytes in the prompt and the text together. A special token that was added has none.
    pub bytes: Option<Range<usize>>,
}

impl Call {
    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }
}

impl Service {
    /// Warms the model up, and starts the workers. They and the callers all call `observe`.
    pub fn start(model: Model, observe: impl Fn(Event) + Send + Sync + 'static) -> Result<Self> {
        model.warm_up()?;
        let model = Arc::new(model);
        Ok(Self { queue: Queue::start(&model, Arc::new(observe)), model })
    }

    /// The model, which decides which of the other methods work.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// As [`Answerer::answer`](crate::Answerer::answer).
    pub fn answer(&self, question: Question, call: &Call) -> Result<Answer> {
        let Model::Answerer(answerer) = self.model() else { return Err(not_for(Task::Answer)) };
        question.check()?;
        answerer.run(&[question], self.dispatch(call))?.remove(0)
    }

    /// As [`Embedder::embed_with`](crate::Embedder::embed_with), for texts or tokens.
    pub fn embed(
        &self,
        inputs: &[Input],
        options: &EmbedOptions,
        call: &Call,
    ) -> Result<Vec<Embedding>> {
        let Model::Embedder(embedder) = self.model() else { return Err(not_for(Task::Embed)) };
        embedder.run(inputs, options, self.dispatch(call))?.into_iter().collect()
    }

    /// As [`Reranker::rerank_with`].
    pub fn rerank<T: AsRef<str>>(
        &self,
        query: &str,
        texts: &[T],
        scores: Scores,
        call: &Call,
    ) -> Result<Vec<Ranked>> {
        let Model::Reranker(reranker) = self.model() else { return Err(not_for(Task::Rerank)) };
        reranker.run(query, texts, scores, self.dispatch(call))
    }

    /// As [`Classifier::classify_with`]. A reranker counts as a classifier with one label.
    pub fn classify(
        &self,
        texts: &[(&str, Option<&str>)],
        scores: Scores,
        call: &Call,
    ) -> Result<Vec<Classification>> {
        match self.model() {
            Model::Classifier(Classifier { encoder, labels })
            | Model::Reranker(Reranker { encoder, labels }) => {
                labels.classify(encoder, texts, scores, self.dispatch(call))
            }
            _ => Err(not_for(Task::Classify)),
        }
    }

    /// All the tokens of each text, after those of the named prompt or the model's default one.
    pub fn tokenize<T: AsRef<str>>(
        &self,
        texts: &[T],
        prompt_name: Option<&str>,
        has_specials: bool,
        call: &Call,
    ) -> Result<Vec<Vec<Token>>> {
        let plain = Settings::default();
        let settings = if let Model::Embedder(it) = self.model() { &it.settings } else { &plain };
        let prompt = settings.prompt(prompt_name)?;
        let tokens_of = |text: &T| {
            limits::TEXT.check("a text", text.as_ref().len() as u64)?;
            let text = [prompt, text.as_ref()].concat();
            let found = self.model.encoder().tokenizer.encode_whole(&text, has_specials)?;
            let token = |(at, &id): (usize, _)| {
                let (start, end) = found.get_offsets()[at];
                let bytes = (found.get_special_tokens_mask()[at] == 0).then_some(start..end);
                let quoted = bytes.clone().and_then(|bytes| text.get(bytes));
                Token { id, text: quoted.unwrap_or(&found.get_tokens()[at]).into(), bytes }
            };
            Ok(found.get_ids().iter().enumerate().map(token).collect())
        };
        self.queue.tokenise(call, texts.iter().map(tokens_of))
    }

    fn dispatch<'a>(&'a self, call: &'a Call) -> Dispatch<'a> {
        Dispatch { truncation: call.truncation, service: Some((&self.queue, call)) }
    }
}

fn not_for(task: Task) -> Error {
    let help = format!("use one such as {}", task.default_model());
    Error::options(format_args!("the model is not for {}", task.purpose()), help)
}
