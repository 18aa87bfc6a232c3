//! Sentence vectors, as sentence-transformers makes them.

mod pooling;
mod settings;

use std::path::Path;

use pooling::{Pooling, normalize};
use serde::Serialize;
pub use settings::{Module, Settings};
use trt::ndarray::ArrayView2;

use super::chunks;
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
    pub(super) settings: Settings,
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

/// One caller's texts and options, for [`Embedder::embed_requests`].
#[derive(Debug, Clone, Default)]
pub struct EmbedRequest {
    /// The texts to embed.
    pub texts: Vec<String>,
    /// The options for all of them.
    pub options: EmbedOptions,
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
        check_sizes(texts)?;
        let recipe = Recipe::new(self, options)?;
        let asked: Vec<_> = texts.iter().map(|text| (text.as_ref(), &recipe)).collect();
        self.run(&asked)?.into_iter().collect()
    }

    /// The same as [`Self::embed_with`], for records. An error names the record's place in its file.
    pub fn embed_records(
        &self,
        records: &[Record],
        options: &EmbedOptions,
    ) -> Result<Vec<Embedding>> {
        let recipe = Recipe::new(self, options)?;
        let asked = records.iter().map(|record| Ok((record.text()?, &recipe)));
        let found = self.run(&asked.collect::<Result<Vec<_>>>()?)?.into_iter().zip(records);
        found.map(|(found, record)| found.map_err(|error| error.at(record.place()))).collect()
    }

    /// Embeds the texts of several callers in shared batches, as a service does.
    ///
    /// Each request gets its vectors or its own error, in order, so a bad one harms no other. The
    /// outer error is a failure of the model itself.
    pub fn embed_requests(&self, requests: &[EmbedRequest]) -> Result<Vec<Result<Vec<Embedding>>>> {
        let recipes: Vec<_> = requests
            .iter()
            .map(|it| check_sizes(&it.texts).and_then(|()| Recipe::new(self, &it.options)))
            .collect();
        let mut asked = Vec::new();
        for (request, recipe) in requests.iter().zip(&recipes) {
            let Ok(recipe) = recipe else { continue };
            asked.extend(request.texts.iter().map(|text| (text.as_str(), recipe)));
        }
        let mut found = self.run(&asked)?.into_iter();
        let outcome = |(request, recipe): (&EmbedRequest, Result<_>)| {
            recipe?;
            // All of its results are taken first, so that an error leaves none for the next request.
            let own: Vec<_> = found.by_ref().take(request.texts.len()).collect();
            own.into_iter().collect()
        };
        Ok(requests.iter().zip(recipes).map(outcome).collect())
    }

    /// Each text's vector or its own error, in order.
    fn run(&self, texts: &[(&str, &Recipe)]) -> Result<Vec<Result<Embedding>>> {
        let tokenizer = &self.encoder.tokenizer;
        let room = self.room();
        let mut failure = None;
        let chunks = chunks(texts, |(text, recipe)| recipe.prompt.len() + text.len());
        let tokens = chunks.map_while(|(_, chunk)| {
            let whole: Vec<_> =
                chunk.iter().map(|(text, recipe)| [recipe.prompt, text].concat()).collect();
            let tokens = tokenizer.encode(whole.iter().map(String::as_str).collect());
            tokens.map_err(|error| failure = Some(error)).ok()
        });
        let sequences = tokens.flatten().enumerate().map(|(index, tokens)| {
            let kept = tokenizer.truncate(tokens.get_ids(), room);
            ((index, tokens.len() > room), tokenizer.join(&[kept]).0)
        });
        let mut found =
            self.encoder.run(sequences, texts.len(), |(index, truncated), vectors| {
                let vector = vectors.and_then(|vectors| texts[index].1.vector(vectors));
                (index, vector.map(|vector| Embedding { vector, truncated }))
            })?;
        found.sort_by_key(|(index, _)| *index);
        failure.map_or(Ok(found.into_iter().map(|(_, embedding)| embedding).collect()), Err)
    }

    /// How many tokens of prompt and text fit in a sequence.
    fn room(&self) -> usize {
        self.encoder.max_length().saturating_sub(self.encoder.tokenizer.specials(1))
    }
}

fn check_sizes(texts: &[impl AsRef<str>]) -> Result<()> {
    texts.iter().try_for_each(|text| limits::TEXT.check("a text", text.as_ref().len() as u64))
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
        let prompt = match &options.prompt_name {
            None => settings.default_prompt.as_deref().unwrap_or_default(),
            Some(name) => settings.prompts.get(name).ok_or_else(|| {
                let names: Vec<_> = settings.prompts.keys().collect();
                let cause = format!("the model has no prompt named {name:?}");
                Error::options(cause, format_args!("leave the name out, or give one of {names:?}"))
            })?,
        };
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
