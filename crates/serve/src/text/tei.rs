//! The routes of Text Embeddings Inference.

use std::{num::NonZero, thread};

use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use trt_io::json::Object;

use super::{
    Failure, Info, Limits, Rank, Scores, Task, Truncation,
    failure::invalid,
    fields::{self, Batch, FLAG, STRING, STRINGS},
    own,
    routes::{Job, check_route, reply},
};

/// A query is read again with each text, and this is the most bytes that all its copies may have.
const REPEATED_BYTES: usize = 16 << 20;
/// The reply of `/tokenize` is about this many times as large as its texts.
const TOKENS_GROWTH: usize = 16;

pub fn embed(body: &Object, info: &Info, limits: &Limits) -> Result<Job, Failure> {
    /// Hugging Face's client may name the format, though TEI has only this one.
    #[derive(Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Format {
        Float,
    }
    check_route(info, &["/embed"])?;
    let known = [
        "inputs",
        "truncate",
        "truncation_direction",
        "prompt_name",
        "normalize",
        "dimensions",
        "encoding_format",
    ];
    fields::only(body, &known)?;
    body.parse::<Format>("encoding_format", "\"float\"")?;
    let inputs = fields::inputs(body, "inputs")?;
    let mut options = own::options(body)?;
    options.normalize.get_or_insert(true);
    let count = fields::count(inputs.len(), limits)?;
    Ok(Job::new(count, fields::truncation(body, limits)?, move |model, call| {
        let found = model.embed(&inputs, options, call)?;
        reply(Vec::from_iter(found.into_iter().map(|it| it.vector)))
    }))
}

pub fn rerank(body: &Object, info: &Info, limits: &Limits) -> Result<Job, Failure> {
    #[derive(Serialize)]
    struct Ranked<'a> {
        #[serde(flatten)]
        rank: Rank,
        #[serde(skip_serializing_if = "Option::is_none")]
        text: Option<&'a str>,
    }
    check_route(info, &["/rerank"])?;
    let known = ["query", "texts", "truncate", "truncation_direction", "raw_scores", "return_text"];
    fields::only(body, &known)?;
    let query: String = fields::required(body, "query", STRING)?;
    let texts: Vec<String> = fields::required(body, "texts", STRINGS)?;
    let count = fields::count(texts.len(), limits)?;
    let repeated = query.len().saturating_mul(count);
    if repeated > REPEATED_BYTES {
        return Err(Failure::TooMany(format!(
            "with a copy for each text, the query is over {REPEATED_BYTES} bytes\nhelp: shorten it"
        )));
    }
    // TEI's clients expect a score from 0 to 1, whatever the model's files say.
    let scores = scores(body, Scores::Sigmoid)?;
    let returns_text = body.parse("return_text", FLAG)?.unwrap_or(false);
    let job = Job::new(count, fields::truncation(body, limits)?, move |model, call| {
        let with_text =
            |rank: Rank| Ranked { rank, text: returns_text.then(|| &*texts[rank.index]) };
        reply(Vec::from_iter(
            model.rerank(&query, &texts, scores, call)?.into_iter().map(with_text),
        ))
    });
    Ok(job.weighing(repeated))
}

pub fn predict(body: &Object, info: &Info, limits: &Limits) -> Result<Job, Failure> {
    const EXPECTED: &str =
        "a string, a pair of strings, or a batch such as [[\"a\"], [\"b\", \"c\"]]";
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Inputs {
        Text(String),
        Batch(Vec<Vec<String>>),
        Pair(Vec<String>),
    }
    check_route(info, &["/predict", "/rerank"])?;
    fields::only(body, &["inputs", "truncate", "truncation_direction", "raw_scores"])?;
    let (groups, is_batch) = match fields::required(body, "inputs", EXPECTED)? {
        Inputs::Text(text) => (vec![vec![text]], false),
        Inputs::Pair(pair) => (vec![pair], false),
        Inputs::Batch(groups) => (groups, true),
    };
    if let Some(group) = groups.iter().find(|group| !matches!(group.len(), 1 | 2)) {
        let cause = format!("\"inputs\" has a list of {} strings", group.len());
        return Err(invalid(cause, format_args!("give {EXPECTED}")));
    }
    let (count, scores) = (fields::count(groups.len(), limits)?, scores(body, Scores::Usual)?);
    Ok(Job::new(count, fields::truncation(body, limits)?, move |model, call| {
        let texts = groups.iter().map(|group| (&*group[0], group.get(1).map(String::as_str)));
        let found = model.classify(&Vec::from_iter(texts), scores, call)?;
        if is_batch { reply(found) } else { reply(&found[0]) }
    }))
}

/// The logits if `raw_scores` asks for them, and otherwise the `usual` scores.
fn scores(body: &Object, usual: Scores) -> Result<Scores, Failure> {
    Ok(if body.parse("raw_scores", FLAG)? == Some(true) { Scores::Raw } else { usual })
}

pub fn tokenize(body: &Object, _: &Info, limits: &Limits) -> Result<Job, Failure> {
    fields::only(body, &["inputs", "add_special_tokens", "prompt_name"])?;
    let texts: Batch<String> = fields::required(body, "inputs", "a string, or a list of strings")?;
    let texts = texts.into_list();
    let has_specials = body.parse("add_special_tokens", FLAG)?.unwrap_or(true);
    let prompt_name: Option<String> = body.parse("prompt_name", STRING)?;
    let bytes: usize = texts.iter().map(String::len).sum();
    let job =
        Job::new(fields::count(texts.len(), limits)?, Truncation::Usual, move |model, call| {
            reply(model.tokenize(&texts, prompt_name.as_deref(), has_specials, call)?)
        });
    Ok(job.weighing(bytes * TOKENS_GROWTH))
}

/// The JSON of `GET /info`.
pub fn info(info: &Info, limits: &Limits) -> Result<String, Failure> {
    let labels = |names: &[String]| {
        let all = || names.iter().enumerate();
        json!({
            "id2label": Map::from_iter(all().map(|(id, name)| (id.to_string(), json!(name)))),
            "label2id": Map::from_iter(all().map(|(id, name)| (name.clone(), json!(id)))),
        })
    };
    let model_type = match &info.task {
        Task::Answer => json!({ "question_answering": {} }),
        Task::Embed(pooling) => json!({ "embedding": { "pooling": pooling } }),
        Task::Rerank(name) => json!({ "reranker": labels(std::slice::from_ref(name)) }),
        Task::Classify(names) => json!({ "classifier": labels(names) }),
    };
    reply(json!({
        "model_id": info.name,
        "model_sha": null,
        "model_dtype": info.data_type,
        "served_model_name": info.name,
        "model_type": model_type,
        "max_concurrent_requests": limits.queue,
        "max_input_length": info.max_length,
        "max_batch_tokens": info.max_batch_tokens,
        "max_batch_requests": null,
        "max_client_batch_size": limits.texts,
        "auto_truncate": limits.auto_truncate,
        "tokenization_workers": thread::available_parallelism().map_or(1, NonZero::get),
        "version": env!("CARGO_PKG_VERSION"),
        "sha": null,
        "docker_label": null,
    }))
}
