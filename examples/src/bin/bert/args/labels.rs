//! The flags of `rerank`, `classify` and `tag`.

use std::path::PathBuf;

use trt_bert::{Aggregation, Scores};

use super::{ModelArgs, between};
use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert rerank --query \"Who built it?\" --text \"A cat sat.\" --text \"Zoë built it.\"
  bert rerank --query \"Who built it?\" --input passages.txt --top 5")]
pub struct Rerank {
    /// What the texts are to fit
    #[arg(long, allow_hyphen_values = true)]
    pub query: String,

    #[command(flatten)]
    pub texts: TextArgs,

    /// Write only the best N
    #[arg(long, value_name = "N", value_parser = between(1, u32::MAX))]
    pub top: Option<usize>,

    #[command(flatten)]
    pub scores: ScoreArgs,

    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert classify --text \"What a fine bridge!\"
  bert classify --input reviews.txt --output labels.jsonl --model ./my-model")]
pub struct Classify {
    #[command(flatten)]
    pub texts: TextArgs,

    #[command(flatten)]
    pub scores: ScoreArgs,

    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert tag --text \"Wolfgang lives in Berlin.\"
  bert tag --input lines.txt --aggregation first")]
pub struct Tag {
    #[command(flatten)]
    pub texts: TextArgs,

    /// How tokens are joined into entities: none, simple, or as whole words by first, max or average
    #[arg(long, value_name = "HOW", default_value = "simple", value_parser = aggregation)]
    pub aggregation: Aggregation,

    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(clap::Args)]
pub struct TextArgs {
    /// A text; may be repeated
    #[arg(long, required_unless_present = "input", allow_hyphen_values = true)]
    pub text: Vec<String>,

    /// A text on each line, or JSON Lines with `text`; `-` is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    pub input: Option<PathBuf>,

    /// Write the JSON Lines here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ScoreArgs {
    /// Give the logits as the scores
    #[arg(long)]
    raw_scores: bool,
}

impl TextArgs {
    /// Opens the output, which may replace neither the input nor a file of the `model`.
    pub fn output(&self, model: &ModelArgs) -> trt_console::Result<Output> {
        Output::for_text(self.output.as_deref(), self.input.iter().chain(model.files()))
    }
}

impl ScoreArgs {
    pub fn scores(&self) -> Scores {
        if self.raw_scores { Scores::Raw } else { Scores::Usual }
    }
}

fn aggregation(text: &str) -> Result<Aggregation, &'static str> {
    match text {
        "none" => Ok(Aggregation::None),
        "simple" => Ok(Aggregation::Simple),
        "first" => Ok(Aggregation::First),
        "max" => Ok(Aggregation::Max),
        "average" => Ok(Aggregation::Average),
        _ => Err("give none, simple, first, max or average"),
    }
}
