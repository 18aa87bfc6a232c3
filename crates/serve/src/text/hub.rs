//! `POST /`, and the requests that Hugging Face's client sends there as `inputs` and `parameters`.

use std::num::NonZero;

use trt_io::json::Object;

use super::{
    EmbedOptions, Failure, Info, Input, Limits, Scores, Task,
    fields::{self, COUNT, STRING, STRINGS},
    own,
    routes::{Job, check_route, reply},
    tei,
};

/// Does the model's own task.
pub fn root(body: &Object, info: &Info, limits: &Limits) -> Result<Job, Failure> {
    let has_object = body.get("inputs")?.is_some_and(|json| json.get().starts_with('{'));
    match info.task {
        Task::Answer => answer(body),
        Task::Embed(_) if has_object => similarity(body, info, limits),
        Task::Embed(_) => tei::embed(body, info, limits),
        _ if body.has("parameters") => classify(body, limits),
        Task::Rerank(_) if !body.has("inputs") => tei::rerank(body, info, limits),
        Task::Rerank(_) | Task::Classify(_) => tei::predict(body, info, limits),
    }
}

/// The cosine of each of some sentences to another. TEI has this as `/similarity` too.
pub fn similarity(body: &Object, info: &Info, limits: &Limits) -> Result<Job, Failure> {
    check_route(info, &["/embed"])?;
    let parameters = parameters(body, &["prompt_name", "truncate", "truncation_direction"])?;
    let texts = fields::nested(body, "inputs", &["source_sentence", "sentences"])?;
    let source: String = fields::required(&texts, "source_sentence", STRING)?;
    let others: Vec<String> = fields::required(&texts, "sentences", STRINGS)?;
    let count = fields::count(others.len(), limits)?;
    let inputs = Vec::from_iter([source].into_iter().chain(others).map(Input::Text));
    let options = EmbedOptions { normalize: Some(true), ..own::options(&parameters)? };
    Ok(Job::new(count, fields::truncation(&parameters, limits)?, move |model, call| {
        let found = model.embed(&inputs, options, call)?;
        let cosine = |vector: &[f32]| vector.iter().zip(&found[0].vector).map(|(a, b)| a * b).sum();
        reply(found[1..].iter().map(|it| cosine(&it.vector)).collect::<Vec<f32>>())
    }))
}

fn answer(body: &Object) -> Result<Job, Failure> {
    parameters(body, &[])?;
    own::question(&fields::nested(body, "inputs", &["question", "context"])?, None)
}

/// The labels of one text. Unlike TEI's, this reply is a list with one list in it.
fn classify(body: &Object, limits: &Limits) -> Result<Job, Failure> {
    let known = ["top_k", "function_to_apply", "truncate", "truncation_direction"];
    let parameters = parameters(body, &known)?;
    let text: String = fields::required(body, "inputs", STRING)?;
    let most = parameters.parse("top_k", COUNT)?.map_or(usize::MAX, NonZero::<usize>::get);
    let scores = parameters.parse("function_to_apply", "\"sigmoid\", \"softmax\" or \"none\"")?;
    Ok(Job::new(1, fields::truncation(&parameters, limits)?, move |model, call| {
        let mut found = model.classify(&[(&text, None)], scores.unwrap_or(Scores::Usual), call)?;
        found[0].truncate(most);
        reply(found)
    }))
}

/// The request's `parameters`, which may have only the `known` fields.
fn parameters<'a>(body: &Object<'a>, known: &[&str]) -> Result<Object<'a>, Failure> {
    fields::only(body, &["inputs", "parameters"])?;
    fields::nested(body, "parameters", known)
}
