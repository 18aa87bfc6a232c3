//! The tasks whose head gives a logit for each label: reranking, classification and tagging.

pub mod classify;
pub mod rerank;
pub mod tag;

use serde::Deserialize;
use tokenizers::{Encoding, Offsets};
use trt::ndarray::{ArrayView1, ArrayView2};

use super::{Dispatch, chunks, each};
use crate::{
    Encoder, Error, Result, Task,
    encoder::batch::Sequence,
    files::{Origin, limits},
    service::Truncation,
};

/// What the scores of a [`Reranker`](crate::Reranker) or a [`Classifier`](crate::Classifier) are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Scores {
    /// What the model's files ask for, which is most often a probability.
    #[default]
    Usual,
    /// The logits.
    Raw,
    /// The sigmoid of each logit, whatever the model's files ask for.
    Sigmoid,
    /// The softmax of the logits, whatever the model's files ask for.
    Softmax,
}

/// What turns logits into scores.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Activation {
    #[default]
    Identity,
    Sigmoid,
    Tanh,
    Softmax,
}

/// A model's labels, and how it scores them.
#[derive(Debug, Default)]
pub struct Labels {
    pub names: Vec<String>,
    activation: Activation,
    /// The activation for classifying, which a service also does with a reranker.
    as_classifier: Activation,
}

/// `config_sentence_transformers.json`.
#[derive(Deserialize, Default)]
struct RerankerConfig {
    activation_fn: Option<String>,
    default_prompt_name: Option<String>,
}

impl Labels {
    /// Reads the labels for `task`. `width` is how many logits the graph gives, if that is fixed.
    pub fn read(origin: &Origin, task: Task, width: Option<usize>) -> Result<Self> {
        let Origin { root, outline, .. } = origin;
        let names = outline.labels().ok_or_else(|| {
            let cause = format!("the labels of {root} are not names that are numbered from 0");
            Error::invalid_model(cause, "mend id2label in its config.json")
        })?;
        let as_classifier = match outline.problem_type() {
            Some("regression") => Activation::Identity,
            Some("multi_label_classification") => Activation::Sigmoid,
            _ if names.len() == 1 => Activation::Sigmoid,
            _ => Activation::Softmax,
        };
        let activation = match task {
            Task::Rerank => Activation::of_reranker(origin)?,
            Task::Tag => Activation::Softmax,
            _ => as_classifier,
        };
        let labels = Self { names, activation, as_classifier };
        width.map_or(Ok(()), |width| labels.check(width)).map(|()| labels)
    }

    /// Refuses a graph that gives another number of logits than there are labels.
    fn check(&self, logits: usize) -> Result<()> {
        let count = self.names.len();
        if logits != count {
            let cause =
                format!("the model gives {logits} logits, but its config.json has {count} labels");
            return Err(Error::invalid_model(cause, "use weights and settings of one model"));
        }
        Ok(())
    }

    /// The score of each label.
    fn scores(&self, logits: ArrayView1<f32>, scores: Scores) -> Vec<f32> {
        self.activation.apply(logits, scores)
    }

    /// Runs texts or pairs in batches, and returns what `read` makes of each one, in order.
    ///
    /// `read` gets its tokens, and its logits of tokens x labels. A sequence's own are in row 0.
    fn run<T: Send>(
        &self,
        encoder: &Encoder,
        texts: &[Texts],
        dispatch: Dispatch,
        read: impl Fn(&Tokens, ArrayView2<f32>) -> T + Sync,
    ) -> Result<Vec<T>> {
        let bytes = |(first, second): &Texts| [first.len(), second.map_or(0, str::len)];
        for size in texts.iter().flat_map(bytes) {
            limits::TEXT.check("a text", size as u64)?;
        }
        let chunks = chunks(texts, |texts| bytes(texts).iter().sum());
        let sequences = chunks
            .flat_map(|(first, chunk)| each(sequences(encoder, first, chunk, dispatch.truncation)));
        let mut found = dispatch.run(encoder, sequences, texts.len(), |tokens, logits| {
            let logits = logits.and_then(|logits| self.check(logits.ncols()).map(|()| logits));
            let (first, second) = texts[tokens.index];
            let place = |error: Error| {
                error.at(format_args!("the text \"{:.40}\"", second.unwrap_or(first)))
            };
            (tokens.index, logits.map(|logits| read(&tokens, logits)).map_err(place))
        })?;
        found.sort_by_key(|(index, _)| *index);
        found.into_iter().map(|(_, result)| result).collect()
    }
}

impl Activation {
    /// Applies this to logits, unless `scores` names another.
    fn apply(self, logits: ArrayView1<f32>, scores: Scores) -> Vec<f32> {
        let each = |function: fn(f32) -> f32| logits.iter().copied().map(function).collect();
        let activation = match scores {
            Scores::Usual => self,
            Scores::Raw => Self::Identity,
            Scores::Sigmoid => Self::Sigmoid,
            Scores::Softmax => Self::Softmax,
        };
        match activation {
            Self::Identity => logits.to_vec(),
            Self::Sigmoid => each(|logit| (1.0 + (-logit).exp()).recip()),
            Self::Tanh => each(f32::tanh),
            Self::Softmax => {
                let peak = logits.fold(f32::MIN, |peak, logit| logit.max(peak));
                let shares = logits.mapv(|logit| (logit - peak).exp());
                (&shares / shares.sum()).to_vec()
            }
        }
    }

    /// The one that `CrossEncoder` of sentence-transformers would apply.
    fn of_reranker(origin: &Origin) -> Result<Self> {
        let Origin { root, outline, .. } = origin;
        let refuse = |what| {
            let cause = format!("{root} has {what}, which cannot be followed here");
            let help = "use another model, or run this one with sentence-transformers";
            Err(Error::unsupported(cause, help))
        };
        let config: RerankerConfig =
            root.json_for_sure("config_sentence_transformers.json")?.unwrap_or_default();
        if let Some(name) = config.default_prompt_name {
            return refuse(format!("the default prompt {name:?}"));
        }
        let Some(class) = config.activation_fn.as_deref().or(outline.activation()) else {
            return Ok(Self::Sigmoid);
        };
        match class.strip_prefix("torch.nn.").and_then(|path| path.rsplit('.').next()) {
            Some("Identity") => Ok(Self::Identity),
            Some("Sigmoid") => Ok(Self::Sigmoid),
            Some("Tanh") => Ok(Self::Tanh),
            _ => refuse(format!("the activation {class}")),
        }
    }
}

/// A text, and a second one if the model is to read them together.
type Texts<'a> = (&'a str, Option<&'a str>);

/// Where a sequence came from.
struct Tokens {
    /// The index of its [`Texts`].
    index: usize,
    /// The tokens that it has of its last text, each with its bytes there.
    kept: Vec<(u32, Offsets)>,
    /// Where they start in the sequence.
    at: usize,
    /// Whether either text was cut.
    truncated: bool,
}

/// The sequences of a chunk of texts, of which the first has the index `first`.
fn sequences(
    encoder: &Encoder,
    first: usize,
    chunk: &[Texts],
    truncation: Truncation,
) -> Result<Vec<(Tokens, Sequence)>> {
    let tokenizer = &encoder.tokenizer;
    let all = chunk.iter().flat_map(|(text, second)| [Some(*text), *second]).flatten();
    let mut encodings = tokenizer.encode(all.collect())?.into_iter();
    let sequence = |(index, (_, second)): (usize, &Texts)| {
        let count = 1 + usize::from(second.is_some());
        let length = encoder.max_length();
        let room = length.saturating_sub(tokenizer.specials(count));
        if room < count {
            let cause = format!("a sequence of {length} tokens has no room for a text");
            return Err(Error::options(cause, "raise `ModelOptions::max_length`"));
        }
        let mut next = || encodings.next().expect("each text has its tokens");
        let earlier = second.map(|_| next());
        let encoding = next();
        let earlier_count = earlier.as_ref().map_or(0, Encoding::len);
        let rooms = share(room, [earlier_count, encoding.len()]);
        let kept = tokenizer.kept(encoding.len(), rooms[1], truncation)?;
        let last = &encoding.get_ids()[kept.clone()];
        let (sequence, at) = match &earlier {
            Some(earlier) => {
                let kept = tokenizer.kept(earlier_count, rooms[0], truncation)?;
                tokenizer.join(&[&earlier.get_ids()[kept], last])
            }
            None => tokenizer.join(&[last]),
        };
        let truncated = earlier_count + encoding.len() > room;
        let kept = last.iter().copied().zip(encoding.get_offsets()[kept].iter().copied()).collect();
        Ok((Tokens { index, kept, at, truncated }, sequence))
    };
    (first..).zip(chunk).map(sequence).collect()
}

/// Shares `room` between two texts of these lengths, as `longest_first` does in `transformers`. The
/// shorter has up to half of it, and the longer has the rest.
fn share(room: usize, [first, second]: [usize; 2]) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    if first > second { [room - shorter, shorter] } else { [shorter, room - shorter] }
}

#[cfg(test)]
mod tests {
    use tokenizers::{Token, TruncationParams, utils::truncation::truncate_encodings};

    use super::*;

    #[test]
    fn a_pair_is_cut_as_the_tokenizers_library_cuts_it() {
        let tokens =
            |count| Encoding::from_tokens(vec![Token::new(0, String::new(), (0, 0)); count], 0);
        for max_length in 2..9 {
            for lengths in (0..144).map(|both| [both / 12, both % 12]) {
                let rule = TruncationParams { max_length, ..TruncationParams::default() };
                let [first, second] = lengths.map(tokens);
                let (first, second) = truncate_encodings(first, Some(second), &rule).unwrap();
                let rooms = share(max_length, lengths);
                let kept = [0, 1].map(|text| lengths[text].min(rooms[text]));
                assert_eq!(
                    kept,
                    [first.len(), second.unwrap().len()],
                    "{lengths:?} in {max_length}"
                );
            }
        }
    }
}
