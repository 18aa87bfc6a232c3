//! Giving tokens labels, as the `token-classification` pipeline of `transformers` does.

use std::{ops::Range, path::Path};

use serde::Serialize;
use tokenizers::Offsets;
use trt::ndarray::ArrayView2;

use super::{Dispatch, Labels, Scores, Tokens};
use crate::{Encoder, ModelOptions, Result, Task};

/// The label of a token that is part of no entity.
const OUTSIDE: &str = "O";

/// A model that labels the tokens of a text, and so finds entities such as names and places.
///
/// ```no_run
/// let tagger = trt_bert::Tagger::open("dslim/bert-base-NER")?;
/// for entity in &tagger.tag(&["Wolfgang lives in Berlin."])?[0].entities {
///     println!("{}: {}", entity.label, entity.text);
/// }
/// # Ok::<(), trt_bert::Error>(())
/// ```
#[derive(Debug)]
pub struct Tagger {
    pub(crate) encoder: Encoder,
    pub(crate) labels: Labels,
}

/// How tokens are joined into entities. These are the pipeline's `aggregation_strategy`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Aggregation {
    /// Each token is an entity, whose label keeps its `B-` or `I-`.
    None,
    /// Neighbouring tokens of one kind are joined, until one has `B-`. That can split a word.
    #[default]
    Simple,
    /// Whole words are joined in that way, and each has the label of its first token.
    First,
    /// As `First`, but a word has the label of its surest token.
    Max,
    /// As `First`, but a word has the best label by the mean of its tokens' scores.
    Average,
}

/// What a tagger finds in one text.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tagged {
    /// The entities in order, without those that are labelled `O`.
    pub entities: Vec<Entity>,
    /// Whether the text was over [`Encoder::max_length`], so that a part of it was not searched.
    pub truncated: bool,
}

/// A part of a text that has a label.
///
/// The positions count Unicode code points and not bytes, as Python's strings do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entity {
    /// Its kind, such as `PER`.
    pub label: String,
    /// The text's own characters.
    pub text: String,
    /// The position of its first character in the text.
    pub start: usize,
    /// The position after its last character.
    pub end: usize,
    /// The mean probability of its tokens' or its words' labels.
    pub score: f32,
}

/// A token, with the probability of each label.
struct Token {
    bytes: Range<usize>,
    scores: Vec<f32>,
    continues_word: bool,
}

/// A token, a word or an entity, with its best label.
struct Span<'a> {
    bytes: Range<usize>,
    label: &'a str,
    score: f32,
}

impl Tagger {
    /// Opens the model in this folder, or with this Hugging Face name, with the default options.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&ModelOptions::new(model))
    }

    /// Opens a model, and refuses one that has no head for labelling tokens.
    pub fn open_with(options: &ModelOptions) -> Result<Self> {
        let (encoder, setup) = Encoder::open(options, &[Task::Tag])?;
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

    /// Tags texts in batches, and returns the results in order. Each may have up to 8 MiB.
    pub fn tag<T: AsRef<str>>(&self, texts: &[T]) -> Result<Vec<Tagged>> {
        self.tag_with(texts, Aggregation::default())
    }

    /// The same as [`Self::tag`], with a choice of how tokens are joined.
    pub fn tag_with<T: AsRef<str>>(&self, texts: &[T], how: Aggregation) -> Result<Vec<Tagged>> {
        let alone = Vec::from_iter(texts.iter().map(|text| (text.as_ref(), None)));
        self.labels.run(&self.encoder, &alone, Dispatch::default(), |found, logits| {
            let text = alone[found.index].0;
            let tokens = self.tokens(text, found, logits);
            let by_word = !matches!(how, Aggregation::None | Aggregation::Simple);
            let words = tokens.chunk_by(|_, next| by_word && next.continues_word);
            let mut spans = Vec::from_iter(words.map(|word| self.label(word, how)));
            if how != Aggregation::None {
                spans = spans
                    .chunk_by(|last, next| continues(last.label, next.label))
                    .map(join)
                    .collect();
            }
            let entities = spans.iter().filter(|span| span.label != OUTSIDE);
            Tagged {
                entities: entities.map(|span| quote(text, span)).collect(),
                truncated: found.truncated,
            }
        })
    }

    /// The tokens of `text` that the model has read.
    fn tokens(&self, text: &str, found: &Tokens, logits: ArrayView2<f32>) -> Vec<Token> {
        let token = |(row, &(id, (start, end))): (usize, &(u32, Offsets))| {
            let bytes = text.floor_char_boundary(start)..text.ceil_char_boundary(end.max(start));
            Token {
                continues_word: self.encoder.tokenizer.continues_word(id, text, bytes.clone()),
                scores: self.labels.scores(logits.row(row), Scores::Usual),
                bytes,
            }
        };
        (found.at..).zip(&found.kept).map(token).collect()
    }

    /// The label of a word, which has one token or more.
    fn label(&self, word: &[Token], how: Aggregation) -> Span<'_> {
        let of_token = |token: &Token| best(token.scores.iter().copied().enumerate());
        let mean =
            |label| word.iter().map(|token| token.scores[label]).sum::<f32>() / word.len() as f32;
        let (label, score) = match how {
            Aggregation::Max => best(word.iter().map(of_token)),
            Aggregation::Average => {
                best((0..self.labels().len()).map(|label: usize| (label, mean(label))))
            }
            _ => of_token(&word[0]),
        };
        let bytes = word[0].bytes.start..word[word.len() - 1].bytes.end;
        Span { bytes, label: &self.labels()[label], score }
    }
}

/// The first of the labels that have the highest score.
fn best(scored: impl Iterator<Item = (usize, f32)>) -> (usize, f32) {
    scored.reduce(|best, next| if next.1 > best.1 { next } else { best }).expect("there is a label")
}

/// Whether a span with the label `next` belongs to the same entity as the one before it.
fn continues(last: &str, next: &str) -> bool {
    let kind = last.strip_prefix("B-").or(last.strip_prefix("I-")).unwrap_or(last);
    !next.starts_with("B-") && next.strip_prefix("I-").unwrap_or(next) == kind
}

/// The entity that one span or more make up.
fn join<'a>(spans: &[Span<'a>]) -> Span<'a> {
    let Span { bytes, label, .. } = &spans[0];
    Span {
        bytes: bytes.start..spans[spans.len() - 1].bytes.end,
        label: label.split_once('-').map_or(label, |(_, kind)| kind),
        score: spans.iter().map(|span| span.score).sum::<f32>() / spans.len() as f32,
    }
}

fn quote(text: &str, span: &Span) -> Entity {
    let quoted = text.get(span.bytes.clone()).unwrap_or_default();
    let start = text[..span.bytes.start].chars().count();
    let end = start + quoted.chars().count();
    Entity { label: span.label.into(), text: quoted.into(), start, end, score: span.score }
}
