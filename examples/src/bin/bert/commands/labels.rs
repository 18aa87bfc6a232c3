//! `bert rerank`, `bert classify` and `bert tag`.

use serde::Serialize;
use trt_bert::{
    Classification, Classifier, Label, Ranked, Reranker, Tagger,
    records::{PAGE, Record},
};
use trt_console::Result;

use super::{WithId, read_texts, warn_of_cuts};
use crate::args;

/// A line of `rerank`.
#[derive(Serialize)]
struct RankedText<'a> {
    #[serde(flatten)]
    ranked: &'a Ranked,
    text: &'a str,
}

/// A line of `classify`.
#[derive(Serialize)]
struct Classified<'a> {
    #[serde(flatten)]
    best: &'a Label,
    #[serde(flatten)]
    all: &'a Classification,
}

pub fn rerank(args: &args::Rerank) -> Result<()> {
    let mut output = args.texts.output(&args.model)?;
    let records = read_texts(args.texts.input.as_deref(), &args.texts.text)?;
    let texts = texts_of(&records)?;
    let reranker = Reranker::open_with(&args.model.options())?;
    let all = reranker.rerank_with(&args.query, &texts, args.scores.scores())?;
    for ranked in all.iter().take(args.top.unwrap_or(usize::MAX)) {
        let result = RankedText { ranked, text: texts[ranked.index] };
        output.json_line(&WithId { id: records[ranked.index].id(), result })?;
    }
    warn_of_cuts(all.iter().filter(|it| it.truncated).count(), all.len(), reranker.encoder());
    output.finish()
}

pub fn classify(args: &args::Classify) -> Result<()> {
    let mut output = args.texts.output(&args.model)?;
    let records = read_texts(args.texts.input.as_deref(), &args.texts.text)?;
    let texts = records.iter().map(|record| Ok((record.text()?, record.text_pair()?)));
    let texts = texts.collect::<trt_bert::Result<Vec<_>>>()?;
    let classifier = Classifier::open_with(&args.model.options())?;
    let mut cut = 0;
    for (texts, records) in texts.chunks(PAGE).zip(records.chunks(PAGE)) {
        let page = classifier.classify_with(texts, args.scores.scores())?;
        for (all, record) in page.iter().zip(records) {
            cut += usize::from(all.truncated);
            let result = Classified { best: all.best(), all };
            output.json_line(&WithId { id: record.id(), result })?;
        }
    }
    warn_of_cuts(cut, records.len(), classifier.encoder());
    output.finish()
}

pub fn tag(args: &args::Tag) -> Result<()> {
    let mut output = args.texts.output(&args.model)?;
    let records = read_texts(args.texts.input.as_deref(), &args.texts.text)?;
    let tagger = Tagger::open_with(&args.model.options())?;
    let mut cut = 0;
    for records in records.chunks(PAGE) {
        let page = tagger.tag_with(&texts_of(records)?, args.aggregation)?;
        for (result, record) in page.iter().zip(records) {
            cut += usize::from(result.truncated);
            output.json_line(&WithId { id: record.id(), result })?;
        }
    }
    warn_of_cuts(cut, records.len(), tagger.encoder());
    output.finish()
}

fn texts_of(records: &[Record]) -> trt_bert::Result<Vec<&str>> {
    records.iter().map(Record::text).collect()
}
