//! The subcommands.

mod answer;
mod bench;
mod embed;
mod eval;
mod labels;
mod serve;

use std::path::Path;

use trt::FileKind;
use trt_bert::{
    Encoder,
    records::{self, Record},
};
use trt_console::{Failure, Result};
use trt_io::json::WithId;

use crate::{
    args::{Command, Export},
    messages::shown,
    output::Output,
};

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Answer(args) => answer::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Embed(args) => embed::run(&args),
        Command::Rerank(args) => labels::rerank(&args),
        Command::Classify(args) => labels::classify(&args),
        Command::Tag(args) => labels::tag(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Export(args) => export(&args),
    }
}

/// The records of `--input`, or else those of `--text`. There must be one or more.
fn read_texts(input: Option<&Path>, texts: &[String]) -> Result<Vec<Record>> {
    let records = match input {
        Some(path) => records::read_texts(path)?,
        None => texts.iter().map(|text| Record::of_text("--text".into(), text)).collect(),
    };
    if records.is_empty() {
        return Err(Failure::new("the input has no text", "check the file"));
    }
    Ok(records)
}

/// Warns if any of `all` the texts were `cut`.
fn warn_of_cuts(cut: usize, all: usize, encoder: &Encoder) {
    if cut > 0 {
        tracing::warn!("{cut} of {all} texts were cut at {} tokens", encoder.max_length());
    }
}

/// `bert export`. It replaces only an ONNX model, so that a slip cannot overwrite the checkpoint.
fn export(args: &Export) -> Result<()> {
    if args.output.is_file()
        && FileKind::of_file(&args.output)
            .is_ok_and(|kind| !matches!(kind, FileKind::Onnx | FileKind::Empty))
    {
        let cause = format!("{} exists, and is not an ONNX model", shown(&args.output));
        return Err(Failure::new(cause, "write to another file"));
    }
    let mut output = Output::create(Some(&args.output), None)?;
    let onnx = trt_bert::export_onnx(&args.checkpoint.options())?;
    output.with(|to| to.write_all(onnx.as_bytes()))?;
    output.finish()
}
