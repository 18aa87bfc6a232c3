//! Finding a question's answer in a passage, by the rules of the `transformers` pipeline.
//!
//! A passage that does not fit in one sequence is cut into overlapping windows. The model scores
//! each token of a window as the answer's start and as its end, and the best span of all wins.

use std::{collections::HashMap, ops::Range, path::Path, sync::Arc};

use serde::Serialize;
use tokenizers::Encoding;
use trt::ndarray::ArrayView2;
use unicode_segmentation::GraphemeCursor;

use super::{Dispatch, chunks};
use crate::{
    Encoder, Error, ModelOptions, Result, Task, encoder::batch::Sequence, files::limits,
    records::Record,
};

/// How many tokens of a passage two windows share, if that is no more than half a window.
const STRIDE: usize = 128;
/// The most tokens in an answer.
const LONGEST: usize = 15;

/// A model that finds the answer to a question in a passage of any length.
///
/// ```no_run
/// let answerer = trt_bert::Answerer::open("distilbert/distilbert-base-cased-distilled-squad")?;
/// let found = answerer.answer("Who built the bridge?", "The bridge was built by Zoë in 1932.")?;
/// assert_eq!(found.answer, "Zoë");
/// # Ok::<(), trt_bert::Error>(())
/// ```
#[derive(Debug)]
pub struct Answerer {
    pub(super) encoder: Encoder,
}

/// A question, with the passage that holds its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Question<'a> {
    /// What is asked.
    pub question: &'a str,
    /// The passage. It may be longer than a sequence.
    pub context: &'a str,
}

/// The part of a passage that answers a question.
///
/// The positions count Unicode code points and not bytes, as Python's strings do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The passage's own text.
    pub answer: String,
    /// The position of its first character in the passage.
    pub start: usize,
    /// The position after its last character.
    pub end: usize,
    /// The model's probability for it, from 0 to 1.
    pub score: f32,
}

/// The part of a passage that is in one sequence.
pub struct Window {
    /// The index of its question.
    question: usize,
    passage: Arc<Encoding>,
    /// Which of the passage's tokens it has.
    tokens: Range<usize>,
    /// Where those tokens start in the sequence.
    at: usize,
}

impl Question<'_> {
    /// Refuses a text that is blank or over 8 MiB. This needs no model, so it can come before one
    /// is downloaded or built.
    pub fn check(&self) -> Result<()> {
        for (what, text) in [("the question", self.question), ("the context", self.context)] {
            limits::TEXT.check(what, text.len() as u64)?;
            if text.trim().is_empty() {
                return Err(empty(what));
            }
        }
        Ok(())
    }
}

fn empty(what: &str) -> Error {
    Error::input(format_args!("{what} is empty"), "give a question, and a passage that answers it")
}

impl Answerer {
    /// Opens the model in this folder, or with this Hugging Face name, with the default options.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&ModelOptions::new(model))
    }

    /// Opens a model, and refuses one that has no head for answering questions.
    pub fn open_with(options: &ModelOptions) -> Result<Self> {
        Encoder::open(options, &[Task::Answer]).map(|(encoder, _)| Self { encoder })
    }

    /// The tokenizer and the network behind it.
    pub fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    /// Answers one question. For many, [`Self::answer_all`] is much faster.
    pub fn answer(&self, question: &str, context: &str) -> Result<Answer> {
        self.answer_all(&[Question { question, context }])?.remove(0)
    }

    /// Answers questions in batches, and returns each one's answer or its own error, in order.
    ///
    /// The outer error is a failure of the model itself.
    ///
    /// ```no_run
    /// # let answerer = trt_bert::Answerer::open("./my-model")?;
    /// let context = "The bridge was built by Zoë in 1932.";
    /// let questions = ["Who?", "When?"].map(|question| trt_bert::Question { question, context });
    /// for found in answerer.answer_all(&questions)? {
    ///     println!("{}", found?.answer);
    /// }
    /// # Ok::<(), trt_bert::Error>(())
    /// ```
    pub fn answer_all(&self, questions: &[Question]) -> Result<Vec<Result<Answer>>> {
        let checked = questions.iter().map(|asked| asked.check().map(|()| *asked));
        self.answer_valid(checked.collect(), |_, error| error)
    }

    /// The same as [`Self::answer_all`], for records. A record's error names its place in its file.
    pub fn answer_records(&self, records: &[Record]) -> Result<Vec<Result<Answer>>> {
        let checked = records.iter().map(Record::question);
        self.answer_valid(checked.collect(), |index, error| error.at(records[index].place()))
    }

    /// Answers the questions that passed their check, and keeps the errors of the rest in place.
    /// `locate` may add to the error of a question that fails later.
    fn answer_valid(
        &self,
        checked: Vec<Result<Question>>,
        locate: impl Fn(usize, Error) -> Error,
    ) -> Result<Vec<Result<Answer>>> {
        let valid: Vec<_> = checked.iter().flatten().copied().collect();
        let mut answers = self.run(&valid, Dispatch::default())?.into_iter();
        let outcome = |(index, asked): (_, Result<_>)| {
            asked?;
            answers.next().expect("each valid one has an outcome").map_err(|it| locate(index, it))
        };
        Ok(checked.into_iter().enumerate().map(outcome).collect())
    }

    /// Runs every window of every question, and keeps each question's best span.
    pub(crate) fn run(
        &self,
        questions: &[Question],
        dispatch: Dispatch,
    ) -> Result<Vec<Result<Answer>>> {
        let mut refused = HashMap::new();
        let sequences = self.sequences(questions, &mut refused);
        // A long passage makes many sequences, at about four bytes for a token.
        let window_bytes = 4 * self.encoder.max_length();
        let expected = questions.iter().map(|asked| 1 + asked.context.len() / window_bytes).sum();
        let mut found =
            dispatch.run(&self.encoder, sequences.map(Ok), expected, |window, logits| {
                let answer = logits.map(|logits| {
                    let (tokens, score) =
                        best_span(logits, window.at..window.at + window.tokens.len());
                    let tokens = tokens.map(|at| at - window.at + window.tokens.start);
                    let bytes = whole_words(&window.passage, tokens);
                    quote(questions[window.question].context, bytes, score)
                });
                ((window.question, window.tokens.start), answer)
            })?;

        // In this order a tie goes to the earlier window, however the threads were scheduled.
        found.sort_by_key(|(place, _)| *place);
        let mut best: Vec<Option<Answer>> = vec![None; questions.len()];
        for ((question, _), answer) in found {
            match (answer, &mut best[question]) {
                (Err(error), _) => drop(refused.insert(question, error)),
                (Ok(answer), Some(best)) if answer.score <= best.score => {}
                (Ok(answer), best) => *best = Some(answer),
            }
        }
        let outcome = |(index, answer): (_, Option<_>)| match refused.remove(&index) {
            Some(error) => Err(error),
            None => Ok(answer.expect("it has a window")),
        };
        Ok(best.into_iter().enumerate().map(outcome).collect())
    }

    /// The windows of every question, which are tokenised only as they are drawn.
    ///
    /// The error of a question that has no window goes into `refused`, under its index.
    pub(crate) fn sequences(
        &self,
        questions: &[Question],
        refused: &mut HashMap<usize, Error>,
    ) -> impl Iterator<Item = (Window, Sequence)> + Send {
        let chunks = chunks(questions, |asked| asked.question.len() + asked.context.len());
        chunks.flat_map(|(first, chunk)| {
            let mut sequences = Vec::new();
            for (index, tokens) in (first..).zip(tokenise(&self.encoder, chunk)) {
                match tokens.and_then(|[asked, text]| windows(&self.encoder, index, &asked, &text))
                {
                    Ok(windows) => sequences.extend(windows),
                    Err(error) => drop(refused.insert(index, error)),
                }
            }
            sequences
        })
    }
}

/// The tokens of each question and its passage. A passage that several share is tokenised once.
fn tokenise(encoder: &Encoder, questions: &[Question]) -> Vec<Result<[Arc<Encoding>; 2]>> {
    let mut texts = Vec::new();
    let mut known = HashMap::new();
    let mut place = |text| {
        *known.entry(text).or_insert_with(|| {
            texts.push(text);
            texts.len() - 1
        })
    };
    let places: Vec<_> =
        questions.iter().map(|asked| (place(asked.question), place(asked.context))).collect();
    let tokens = encoder
        .tokenizer
        .encode(texts)
        .map(|all| all.into_iter().map(Arc::new).collect::<Vec<_>>());
    let pair = |(question, passage): (usize, usize)| match &tokens {
        Ok(tokens) => Ok([tokens[question].clone(), tokens[passage].clone()]),
        Err(error) => Err(error.clone()),
    };
    places.into_iter().map(pair).collect()
}

/// The sequences for the question with this `index`, each with the window of the passage in it.
fn windows(
    encoder: &Encoder,
    index: usize,
    question: &Encoding,
    passage: &Arc<Encoding>,
) -> Result<Vec<(Window, Sequence)>> {
    if question.is_empty() || passage.is_empty() {
        return Err(empty(if question.is_empty() { "the question" } else { "the context" }));
    }
    let length = encoder.max_length();
    let free = length.saturating_sub(encoder.tokenizer.specials(2));
    let stride = STRIDE.min(length / 2);
    let Some(parts) = split(passage.len(), free.saturating_sub(question.len()), stride) else {
        let allowed = free.saturating_sub(passage.len().min(stride + stride / 2));
        let cause = format!(
            "the question is too long: it has {} tokens, and with this passage a window of \
             {length} leaves it {allowed}",
            question.len()
        );
        let help = "shorten it or raise `ModelOptions::max_length`, and check that the question \
                    and the context are not swapped";
        return Err(Error::input(cause, help));
    };
    let window = |tokens: Range<usize>| {
        let (sequence, at) =
            encoder.tokenizer.join(&[question.get_ids(), &passage.get_ids()[tokens.clone()]]);
        (Window { question: index, passage: passage.clone(), tokens, at }, sequence)
    };
    Ok(parts.into_iter().map(window).collect())
}

/// Cuts `tokens` into parts of at most `room`, each sharing `stride` tokens with the one before.
///
/// It gives `None` if a part would add less than half a stride, so that a long question cannot
/// make a part for every token.
fn split(tokens: usize, room: usize, stride: usize) -> Option<Vec<Range<usize>>> {
    let step = if tokens <= room {
        tokens
    } else {
        room.checked_sub(stride).filter(|step| *step >= stride / 2)?
    };
    let count = 1 + tokens.saturating_sub(room).div_ceil(step);
    Some((0..count).map(|part| part * step..tokens.min(part * step + room)).collect())
}

/// The likeliest first and last token of the answer within `passage`, and their joint probability.
fn best_span(logits: ArrayView2<f32>, passage: Range<usize>) -> ([usize; 2], f32) {
    let mut best = ([passage.start; 2], f32::NEG_INFINITY);
    for first in passage.clone() {
        for last in first..passage.end.min(first + LONGEST) {
            let sum = logits[[first, 0]] + logits[[last, 1]];
            if sum > best.1 {
                best = ([first, last], sum);
            }
        }
    }
    // The first token stands for "no answer here", and so takes its share of the probability.
    let log_total = |side: usize| {
        let values =
            || (0..passage.start.min(1)).chain(passage.clone()).map(|at| logits[[at, side]]);
        let peak = values().fold(f32::NEG_INFINITY, f32::max);
        peak + values().map(|value| (value - peak).exp()).sum::<f32>().ln()
    };
    (best.0, (best.1 - log_total(0) - log_total(1)).exp().min(1.0))
}

/// The bytes from the start of the first token's word to the end of the last one's.
fn whole_words(passage: &Encoding, [first, last]: [usize; 2]) -> Range<usize> {
    let words = passage.get_word_ids();
    let offsets = passage.get_offsets();
    let before = words[..first].iter().rev().take_while(|word| **word == words[first]).count();
    let after = words[last + 1..].iter().take_while(|word| **word == words[last]).count();
    offsets[first - before].0..offsets[last + after].1
}

/// The answer at `bytes`, widened to whole graphemes, since a tokenizer may drop accents and joiners.
fn quote(context: &str, bytes: Range<usize>, score: f32) -> Answer {
    let is_between = |at: &usize| {
        context.is_char_boundary(*at)
            && GraphemeCursor::new(*at, context.len(), true).is_boundary(context, 0) == Ok(true)
    };
    let start = (0..=bytes.start).rfind(is_between).unwrap_or(0);
    let end = (bytes.end.max(start)..context.len()).find(is_between).unwrap_or(context.len());
    let answer = &context[start..end];
    let start = context[..start].chars().count();
    Answer { answer: answer.into(), start, end: start + answer.chars().count(), score }
}

#[cfg(test)]
mod tests {
    use trt::ndarray::Array2;

    use super::*;

    #[test]
    fn windows_overlap_and_cover_the_passage() {
        assert_eq!(split(700, 370, 128).unwrap(), [0..370, 242..612, 484..700]);
        assert_eq!(split(612, 370, 128).unwrap(), [0..370, 242..612]);
        assert_eq!(split(100, 100, 128).unwrap().len(), 1);
        assert_eq!((split(999, 191, 128), split(1, 0, 128)), (None, None));
    }

    #[test]
    fn a_span_is_short_in_order_and_in_the_passage() {
        let mut logits = Array2::zeros((40, 2));
        // The question, an end before the start, and an end too far after it are all likelier.
        for (at, side, value) in
            [(2, 0, 99.0), (2, 1, 99.0), (10, 0, 9.0), (9, 1, 8.0), (25, 1, 8.0), (24, 1, 7.0)]
        {
            logits[[at, side]] = value;
        }
        let (span, score) = best_span(logits.view(), 5..39);
        let [e7, e8, e9] = [7.0, 8.0, 9.0].map(f32::exp);
        assert_eq!(span, [10, 24]);
        assert!((score - e9 / (e9 + 34.0) * e7 / (e7 + 2.0 * e8 + 32.0)).abs() < 1e-6);
    }

    #[test]
    fn a_quote_counts_code_points_and_keeps_whole_characters() {
        let Answer { answer, start, end, .. } = quote("🎉 東京 cafe\u{301}!", 12..16, 1.0);
        assert_eq!((&*answer, start, end), ("cafe\u{301}", 5, 10));
    }
}
