//! `bert answer`.

use serde::Serialize;
use trt_bert::{
    Answer, Answerer, Question,
    records::{self, PAGE, Record},
};
use trt_console::{Failure, Result};

use super::WithId;
use crate::{args, messages, output::Output};

/// What a record that has no answer gets in its place.
#[derive(Serialize)]
struct Unanswered {
    error: String,
}

pub fn run(args: &args::Answer) -> Result<()> {
    let output =
        Output::for_text(args.output.as_deref(), args.input.iter().chain(args.model.files()))?;
    match (&args.input, &args.question, &args.context) {
        (Some(path), ..) => many(args, &records::read(path)?, output),
        (_, Some(question), Some(context)) => one(args, question, context, output),
        _ => unreachable!("clap requires one or the other"),
    }
}

fn one(args: &args::Answer, question: &str, context: &str, mut output: Output) -> Result<()> {
    Question { question, context }.check()?;
    let found = Answerer::open_with(&args.model.options())?.answer(question, context)?;
    if args.json {
        output.json_line(&found)?;
    } else {
        let Answer { answer, start, end, score, .. } = found;
        let answer = printable_lines(&answer);
        output.line(format_args!("{answer}\n  characters {start} to {end}, score {score:.3}"))?;
    }
    output.finish()
}

/// The text with its control characters spelled out, except for tabs and line feeds.
fn printable_lines(text: &str) -> String {
    let shown = |character| match character {
        '\t' | '\n' => String::from(character),
        _ => trt_io::printable(&String::from(character)),
    };
    text.chars().map(shown).collect()
}

/// Writes a line for every record, even a bad one, so that the lines match the records.
fn many(args: &args::Answer, records: &[Record], mut output: Output) -> Result<()> {
    let Some(first) = records.first() else {
        return Err(Failure::new("the input has no questions", "check the file"));
    };
    // A file with no good record is the wrong file, and is refused before a model is downloaded.
    if records.iter().all(|record| record.question().is_err()) {
        first.question()?;
    }
    let answerer = Answerer::open_with(&args.model.options())?;
    let mut failed = 0;
    for page in records.chunks(PAGE) {
        for (record, outcome) in page.iter().zip(answerer.answer_records(page)?) {
            match outcome {
                Ok(answer) => output.json_line(&WithId { id: record.id(), result: answer })?,
                Err(error) => {
                    failed += 1;
                    tracing::warn!("{error}");
                    let error = messages::of(&error);
                    output.json_line(&WithId { id: record.id(), result: Unanswered { error } })?;
                }
            }
        }
    }
    output.finish()?;
    if failed > 0 {
        let cause = format!("{failed} of {} records were not answered", records.len());
        return Err(Failure::new(cause, "their lines have an `error`, and the rest are whole"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_answer_keeps_only_its_tabs_and_line_feeds() {
        let all: String = ('\0'..='\u{17f}').collect();
        assert!(super::printable_lines(&all).matches(char::is_control).eq(["\t", "\n"]));
    }
}
