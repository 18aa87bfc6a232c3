//! The metrics that only the model can count.

use std::time::Duration;

use crate::{Counter, Histogram, Metrics};

/// Where a model reports its work, for `/metrics`.
#[derive(Debug, Clone)]
pub struct Monitor {
    tokenising: Histogram,
    batch_time: Histogram,
    batch_size: Histogram,
    tokens: Counter,
    padded: Counter,
}

impl Monitor {
    pub(super) fn new(metrics: &Metrics) -> Self {
        let time = |name, help| metrics.histogram(name, help, &[], Histogram::SECONDS);
        let sizes = Histogram::SIZES;
        Self {
            tokenising: time("trt_text_tokenize_seconds", "The time to tokenise a request."),
            batch_time: time("trt_text_batch_seconds", "The time to run a batch."),
            batch_size: metrics.histogram(
                "trt_text_batch_size",
                "Sequences in a batch.",
                &[],
                sizes,
            ),
            tokens: metrics.counter("trt_text_tokens_total", "Tokens that have run.", &[]),
            padded: metrics.counter("trt_text_padded_tokens_total", "The same, with padding.", &[]),
        }
    }

    /// A request's texts have been tokenised.
    pub fn tokenised(&self, time: Duration) {
        self.tokenising.observe(time.as_secs_f64());
    }

    /// A batch has run, whose `tokens` were `padded` to fill its shape.
    pub fn ran(&self, sequences: usize, tokens: usize, padded: usize, time: Duration) {
        self.batch_time.observe(time.as_secs_f64());
        self.batch_size.observe(sequences as f64);
        self.tokens.add(tokens as u64);
        self.padded.add(padded as u64);
    }
}
