//! The command line, and the library's options that it stands for.

mod labels;
mod serve;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use clap::{Parser, Subcommand, builder::RangedU64ValueParser};
pub use labels::{Classify, Rerank, Tag};
pub use serve::Serve;
use trt_bert::{Backend, LoadOptions, ModelOptions, OnDownload, Plugins};
use trt_console::{EXIT_CODES, LogArgs, PlanArgs, PluginArgs, progress};

const EXAMPLES: &str = "Examples:
  bert answer --question \"Who built it?\" --context \"Zoë built it in 1932.\"
  bert embed --text \"A cat.\" --text \"A dog.\"
  bert rerank --query \"Who built it?\" --input passages.txt
  bert serve --port 8080";

/// Answers, sentence vectors, reranking and labels with BERT and its kin, on TensorRT
#[derive(Parser)]
#[command(name = "bert", version, after_help = format!("{EXIT_CODES}\n\n{EXAMPLES}"))]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,

    #[command(flatten)]
    pub log: LogArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Find the answer to a question in a passage
    Answer(Answer),
    /// Score the answers to a SQuAD file
    Eval(Eval),
    /// Turn texts into vectors, as sentence-transformers does
    Embed(Embed),
    /// Order texts by how well they fit a query
    Rerank(Rerank),
    /// Give each text a label, or each pair of `text` and `text_pair`
    Classify(Classify),
    /// Find entities such as names and places, by labelling tokens
    Tag(Tag),
    /// Serve a model over HTTP, also to the clients of TEI and OpenAI
    Serve(Serve),
    /// Measure a run against the bare engine, and the rate from text to answers
    Bench(Bench),
    /// Write a checkpoint's ONNX graph, in fp32
    Export(Export),
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert answer --question \"Who built it?\" --context \"Zoë built it in 1932.\"
  bert answer --input questions.jsonl --output answers.jsonl
  bert answer --input questions.jsonl --weights bert.engine --tokenizer vocab.txt")]
pub struct Answer {
    /// The question
    #[arg(
        long,
        requires = "context",
        required_unless_present = "input",
        allow_hyphen_values = true
    )]
    pub question: Option<String>,

    /// The passage that holds the answer; it may be longer than a sequence
    #[arg(long, requires = "question", allow_hyphen_values = true)]
    pub context: Option<String>,

    /// JSON Lines with `question` and `context`, or SQuAD JSON; `-` is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["question", "context"])]
    pub input: Option<PathBuf>,

    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Print JSON, as --input always does
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert eval --squad dev-v1.1.json
  bert eval --squad dev-v1.1.json --limit 200 --fp32 --json")]
pub struct Eval {
    /// Questions with their right answers, as SQuAD JSON or JSON Lines
    #[arg(long, value_name = "FILE")]
    pub squad: PathBuf,

    /// Take only the first N questions
    #[arg(long, value_name = "N", value_parser = between(1, u32::MAX))]
    pub limit: Option<usize>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert embed --text \"A cat.\" --text \"A dog.\"
  bert embed --input lines.txt --output vectors.npy
  bert embed --input lines.txt --model ./my-model --prompt-name query --normalize")]
pub struct Embed {
    /// A text; may be repeated
    #[arg(long, required_unless_present = "input", allow_hyphen_values = true)]
    pub text: Vec<String>,

    /// A text on each line, or JSON Lines with `text`; `-` is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    pub input: Option<PathBuf>,

    /// Write here, not to standard output: an array if named .npy, and otherwise JSON Lines
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Put the model's prompt of this name before each text [default: its default prompt, if any]
    #[arg(long, value_name = "NAME")]
    pub prompt_name: Option<String>,

    /// Give vectors of length one, even if the model does not
    #[arg(long)]
    pub normalize: bool,

    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert bench --sequences 32 --tokens 192
  bert bench --squad dev-v1.1.json --json")]
pub struct Bench {
    /// How many sequences are in the batch that is timed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = between(1, 1024))]
    pub sequences: usize,

    /// How long each of them is [default: the most that the model takes]
    #[arg(long, value_name = "N", value_parser = between(1, 1 << 17))]
    pub tokens: Option<usize>,

    /// Also time the answers to these questions
    #[arg(long, value_name = "FILE")]
    pub squad: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert export --output distilbert.onnx
  bert export --model sentence-transformers/all-MiniLM-L6-v2 --output minilm.onnx")]
pub struct Export {
    /// The ONNX file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,

    #[command(flatten)]
    pub checkpoint: CheckpointArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct CheckpointArgs {
    /// A Hugging Face name, or a folder [default: distilbert/distilbert-base-cased-distilled-squad;
    /// for embed sentence-transformers/all-MiniLM-L6-v2; for rerank
    /// cross-encoder/ms-marco-MiniLM-L6-v2; for classify
    /// distilbert/distilbert-base-uncased-finetuned-sst-2-english; for tag dslim/bert-base-NER]
    #[arg(long, alias = "model-id", value_name = "NAME|FOLDER")]
    pub model: Option<PathBuf>,

    /// That name's branch, tag or commit
    #[arg(long, default_value = "main")]
    pub revision: String,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    #[command(flatten)]
    pub checkpoint: CheckpointArgs,

    /// Your own ONNX model or plan, in place of the checkpoint's weights
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,

    /// A tokenizer.json, a vocab.txt, a folder or a Hugging Face name [default: that of --model, or
    /// else the one beside --weights]
    #[arg(long, value_name = "FILE|FOLDER|NAME")]
    pub tokenizer: Option<PathBuf>,

    /// A GPU's index, or `cpu` [default: GPU 0 if it can be used, or else the CPU]
    #[arg(long, value_parser = backend)]
    pub device: Option<Backend>,

    /// Build in fp16, except for normalisation and masks. This is the default
    #[arg(long)]
    fp16: bool,

    /// Build in the model's own precision
    #[arg(long, conflicts_with = "fp16")]
    pub fp32: bool,

    /// How many sequences to run at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = between(1, 1024))]
    pub batch: usize,

    /// The most tokens in a sequence [default: 384 for answers, or else the model's own limit]
    #[arg(long, value_name = "TOKENS", value_parser = between(8, 8192))]
    pub max_length: Option<usize>,

    #[command(flatten)]
    plugins: PluginArgs,

    #[command(flatten)]
    plans: PlanArgs,
}

impl CheckpointArgs {
    pub fn options(&self) -> ModelOptions {
        ModelOptions {
            model: self.model.clone(),
            revision: self.revision.clone(),
            on_download: Some(download_bar()),
            ..ModelOptions::default()
        }
    }
}

impl ModelArgs {
    pub fn options(&self) -> ModelOptions {
        // SAFETY: a plugin must be sound and built for this TensorRT. By naming it with --plugin,
        // whose help says that its code is run, the user vouches for that.
        let plugins = unsafe { Plugins::trusted(&self.plugins.paths) };
        ModelOptions {
            weights: self.weights.clone(),
            tokenizer: self.tokenizer.clone(),
            backend: self.device.unwrap_or(Backend::Auto),
            fp32: self.fp32,
            batch: self.batch,
            max_length: self.max_length,
            plugins,
            load: LoadOptions::new()
                .allow_other_device(self.plans.allow_other_device)
                .require_verified(self.plans.require_verified)
                .allow_host_code(self.plans.allow_host_code),
            ..self.checkpoint.options()
        }
    }

    /// The files that these flags name, which an output must not replace.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.weights.iter().chain(&self.tokenizer).chain(&self.plugins.paths)
    }
}

/// Shows a bar for each download whose size is known, and removes it when the file is whole.
fn download_bar() -> OnDownload {
    let shown = Mutex::new(None);
    Arc::new(move |download| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        match download.total.filter(|total| download.done < *total) {
            Some(total) => {
                shown.get_or_insert_with(|| progress::bytes(total)).set_position(download.done);
            }
            None => *shown = None,
        }
    })
}

fn backend(text: &str) -> Result<Backend, &'static str> {
    match text.parse() {
        Ok(index) => Ok(Backend::Gpu(index)),
        Err(_) if text.eq_ignore_ascii_case("cpu") => Ok(Backend::Cpu),
        Err(_) => Err("give a GPU's index, such as 0, or `cpu`"),
    }
}

fn between(least: u32, most: u32) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(u64::from(least)..=u64::from(most))
}
