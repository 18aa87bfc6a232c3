//! Sentence vectors, as sentence-transformers makes them.

mod pooling;
mod settings;

use std::path::Path;

use pooling::{Pooling, normalize};
use serde::Serialize;
pub use settings::{Module, Settings};
use trt::ndarray::ArrayView2;

use super::{Dispatch, chunks, each};
use crate::{
    Encoder, Error, ModelOptions, Result, Task, encoder::Head, files::limits, records::Record,
};

/// A model that turns texts into vectors, for search, clustering or comparison.
///
/// It follows the prompts, the pooling and the other settings that sentence-transformers saves with
/// a model, and refuses a model whose settings it cannot follow.
///
/// ```no_run
/// let embedder = trt_bert::Embedder::open("sentence-transformers/all-MiniLM-L6-v2")?;
/// let found = embedder.embed(&["A cat.", "A kitten."])?;
/// let similarity: f32 = found[0].vector.iter().zip(&found[1].vector).map(|(a, b)| a * b).sum();
/// # Ok::<(), trt_bert::Error>(())
/// ```
#[derive(Debug)]
pub struct Embedder {
    pub(super) encoder: Encoder,
    pub(crate) settings: Settings,
}

/// How texts are to be embedded. Where a field is `None`, the model's own settings hold.
#[derive(Debug, Clone, Default)]
pub struct EmbedOptions {
    /// The name of the model's prompt to put before each text, in place of its default prompt.
    pub prompt_name: Option<String>,
    /// `true` gives vectors of length one, and `false` skips the model's own normalisation.
    pub normalize: Option<bool>,
    /// How many values to keep. They then have length one, unless `normalize` is `false`.
    pub dimensions: Option<usize>,
}

/// What a [service](crate::service::Service::embed) makes a vector of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input<'a> {
    /// A text.
    Text(&'a str),
    /// A whole sequence from the model's own tokenizer, with its special tokens and any prompt.
    Tokens(&'a [u32]),
}

/// A text's vector.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Embedding {
    /// The values. In JSON their key is `embedding`.
    #[serde(rename = "embedding")]
    pub vector: Vec<f32>,
    /// Whether the text was over [`Encoder::max_length`], so that only a part of it counts.
    pub truncated: bool,
    /// How many tokens the model read, the special ones included. It is not in the JSON.
    #[serde(skip)]
    pub tokens: usize,
}

impl Embedder {
    /// Opens the model in this folder, or with this Hugging Face name, with the default options.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&ModelOptions::new(model))
    }

    /// Opens a model, and refuses one that gives no sentence vectors, such as a reranker.
    pub fn open_with(options: &ModelOptions) -> Result<Self> {
        let (encoder, setup) = Encoder::open(options, &[Task::Embed])?;
        Ok(Self { encoder, settings: setup.settings })
    }

    /// The tokenizer and the network behind it.
    pub fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    /// Embeds texts in batches, and returns their vectors in order. Each may have up to 8 MiB.
    pub fn embed<T: AsRef<str>>(&self, texts: &[T]) -> Result<Vec<Embedding>> {
        self.embed_with(texts, &EmbedOptions::default())
    }

    /// The same as [`Self::embed`], with options.
    ///
    /// ```no_run
    /// # let embedder = trt_bert::Embedder::open("./my-model")?;
    /// let options = trt_bert::EmbedOptions { dimensions: Some(128), ..Default::default() };
    /// assert_eq!(embedder.embed_with(&["A cat."], &options)?[0].vector.len(), 128);
    /// # Ok::<(), trt_bert::Error>(())
    /// ```
    pub fn embed_with<T: AsRef<str>>(
        &self,
        texts: &[T],
        options: &EmbedOptions,
    ) -> Result<Vec<Embedding>> {
        let inputs = Vec::from_iter(texts.iter().map(|text| Input::Text(text.as_ref())));
        self.run(&inputs, options, Dispatch::default())?.into_iter().collect()
    }

    /// The same as [`Self::embed_with`], for records. An error names the record's place in its file.
    pub fn embed_records(
        &self,
        records: &[Record],
        options: &EmbedOptions,
    ) -> Result<Vec<Embedding>> {
        let inputs = records.iter().map(|record| record.text().map(Input::Text));
        let found = self.run(&inputs.collect::<Result<Vec<_>>>()?, options, Dispatch::default())?;
        let found = found.into_iter().zip(records);
        found.map(|(found, record)| found.map_err(|error| error.at(record.place()))).collect()
    }

    /// The names that sentence-transformers gives its poolings. There are none if its graph pools.
    pub fn poolings(&self) -> Vec<String> {
        let name = |pooling| serde_json::json!(pooling).as_str().map(String::from);
        self.settings.poolings.iter().filter_map(name).collect()
    }

    /// Each input's vector or its own error, in order.
    pub(crate) fn run(
        &self,
        inputs: &[Input],
        options: &EmbedOptions,
        dispatch: Dispatch,
    ) -> Result<Vec<Result<Embedding>>> {
        let recipe = Recipe::new(self, options)?;
        inputs.iter().try_for_each(|input| recipe.check(input))?;
        let tokenizer = &self.encoder.tokenizer;
        let chunks =
            chunks(inputs, |input| input.text().map_or(0, |it| recipe.prompt.len() + it.len()));
        let tokens = chunks.flat_map(|(_, chunk)| each(self.tokenise(recipe.prompt, chunk)));
        let sequences = tokens.enumerate().map(|(index, ids)| {
            let ids = ids?;
            let kept = tokenizer.kept(ids.len(), self.room(), dispatch.truncation)?;
            let truncated = kept.len() < ids.len();
            let sequence = tokenizer.join(&[&ids[kept]]).0;
            Ok(((index, sequence.ids.len(), truncated), sequence))
        });
        let read = |(index, tokens, truncated), vectors: Result<ArrayView2<f32>>| {
            let vector = vectors.and_then(|vectors| recipe.vector(vectors));
            (index, vector.map(|vector| Embedding { vector, truncated, tokens }))
        };
        let mut found = dispatch.run(&self.encoder, sequences, inputs.len(), read)?;
        found.sort_by_key(|(index, _)| *index);
        Ok(found.into_iter().map(|(_, embedding)| embedding).collect())
    }

    /// Each input's tokens, without the special ones.
    fn tokenise(&self, prompt: &str, inputs: &[Input]) -> Result<Vec<Vec<u32>>> {
        let tokenizer = &self.encoder.tokenizer;
        let texts =
            Vec::from_iter(inputs.iter().filter_map(|it| Some([prompt, it.text()?].concat())));
        let mut found =
            tokenizer.encode_ids(texts.iter().map(String::as_str).collect())?.into_iter();
        let of_input = |input: &Input| match input {
            Input::Text(_) => Ok(found.next().expect("each text has its tokens")),
            Input::Tokens(ids) => Ok(tokenizer.strip(ids)?.to_vec()),
        };
        inputs.iter().map(of_input).collect()
    }

    /// How many tokens of prompt and text fit in a sequence.
    fn room(&self) -> usize {
        self.encoder.max_length().saturating_sub(self.encoder.tokenizer.specials(1))
    }
}

impl Input<'_> {
    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// The steps from a text to its vector: a caller's options, checked against the model's settings.
struct Recipe<'a> {
    settings: &'a Settings,
    options: &'a EmbedOptions,
    prompt: &'a str,
    /// How many tokens at the start of a sequence pooling leaves out.
    skipped: usize,
}

impl<'a> Recipe<'a> {
    fn new(embedder: &'a Embedder, options: &'a EmbedOptions) -> Result<Self> {
        let Embedder { encoder, settings } = embedder;
        let prompt = settings.prompt(options.prompt_name.as_deref())?;
        let skips = settings.skips_prompt && !prompt.is_empty();
        if encoder.head() == Head::Pooled && (skips || options.normalize == Some(false)) {
            let step = if skips { "leave the prompt out of pooling" } else { "skip normalising" };
            return Err(Error::options(
                format_args!("the graph gives finished vectors, so it cannot be made to {step}"),
                "use the checkpoint, or an export whose only output is last_hidden_state",
            ));
        }
        let tokens = encoder.tokenizer.encode(vec![prompt])?[0].len();
        if tokens >= embedder.room() {
            let length = encoder.max_length();
            let cause = format!("a sequence of {length} tokens has no room for a text");
            let help = "raise `ModelOptions::max_length`, or use a shorter prompt";
            return Err(Error::options(cause, help));
        }
        let skipped = if skips { encoder.tokenizer.join(&[&[]]).1 + tokens } else { 0 };
        Ok(Self { settings, options, prompt, skipped })
    }

    /// Refuses a text that is too large, and tokens where it would matter which are the prompt's.
    fn check(&self, input: &Input) -> Result<()> {
        match input {
            Input::Text(text) => limits::TEXT.check("a text", text.len() as u64),
            Input::Tokens(_) if self.options.prompt_name.is_some() || self.skipped > 0 => {
                Err(Error::options("a prompt cannot be applied to tokens", "send the text"))
            }
            Input::Tokens(_) => Ok(()),
        }
    }

    /// Pools, normalises and shortens the model's output for one text.
    fn vector(&self, tokens: ArrayView2<f32>) -> Result<Vec<f32>> {
        let Self { settings, options, .. } = self;
        if tokens.nrows() <= self.skipped {
            return Err(Error::input("the text has no token to pool", "give a longer text"));
        }
        let mut vector: Vec<f32> = match &settings.poolings[..] {
            [] => tokens.iter().copied().collect(),
            poolings => poolings.iter().flat_map(|how| how.pool(tokens, self.skipped)).collect(),
        };
        if settings.normalizes && options.normalize != Some(false) {
            normalize(&mut vector);
        }
        vector.truncate(settings.dimensions.unwrap_or(usize::MAX));

        if let Some(asked) = options.dimensions {
            if !(1..=vector.len()).contains(&asked) {
                let help = format!("give a number from 1 to {}", vector.len());
                return Err(Error::options(format_args!("\"dimensions\" is {asked}"), help));
            }
            vector.truncate(asked);
        }
        if options.normalize.unwrap_or(options.dimensions.is_some()) {
            normalize(&mut vector);
        }
        Ok(vector)
    }
}
