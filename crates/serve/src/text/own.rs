//! Our own requests: `/answer`, and `/embed` with `text` or `texts`.

use serde::Serialize;
use trt_io::json::{Id, Object, WithId};

use super::{
    EmbedOptions, Failure, Info, Input, Limits, Truncation,
    failure::invalid,
    fields::{self, COUNT, FLAG, STRING, STRINGS},
    routes::{Job, check_route, reply},
};

/// The most `texts` in one request.
const TEXTS: usize = 64;

#[derive(Serialize)]
#[serde(untagged)]
enum Embedded {
    One { embedding: Vec<f32>, truncated: bool },
    Many { embeddings: Vec<Vec<f32>>, truncated: Vec<bool> },
}

pub fn answer(body: &Object, info: &Info, _: &Limits) -> Result<Job, Failure> {
    check_route(info, &["/answer"])?;
    fields::only(body, &["question", "context", "id"])?;
    question(body, body.id()?)
}

/// The job for an object's `question` and `context`.
pub fn question(object: &Object, id: Option<Id>) -> Result<Job, Failure> {
    let question: String = fields::required(object, "question", STRING)?;
    let context: String = fields::required(object, "context", STRING)?;
    Ok(Job::new(1, Truncation::Usual, move |model, call| {
        reply(WithId { id: id.as_ref(), result: model.answer(&question, &context, call)? })
    }))
}

pub fn embed(body: &Object, info: &Info) -> Result<Job, Failure> {
    check_route(info, &["/embed"])?;
    // A request with "inputs" has TEI's form. That is listed for whoever has misspelt it.
    fields::only(
        body,
        &["inputs", "text", "texts", "id", "prompt_name", "normalize", "dimensions"],
    )?;
    let one = body.parse::<String>("text", STRING)?;
    let (texts, is_list) = match (one, body.parse::<Vec<String>>("texts", STRINGS)?) {
        (Some(text), None) => (vec![text], false),
        (None, Some(texts)) if texts.len() <= TEXTS => (texts, true),
        (one, _) => {
            let cause = match one {
                Some(_) => "the request has both \"text\" and \"texts\"",
                None => "the request has no text, or too many",
            };
            let help = format!("send \"inputs\", or one \"text\", or at most {TEXTS} \"texts\"");
            return Err(invalid(cause, help));
        }
    };
    let inputs = Vec::from_iter(texts.into_iter().map(Input::Text));
    let (options, id) = (options(body)?, body.id()?);
    Ok(Job::new(inputs.len(), Truncation::Usual, move |model, call| {
        let found = model.embed(&inputs, options, call)?.into_iter();
        let (mut embeddings, truncated): (Vec<_>, Vec<_>) =
            found.map(|it| (it.vector, it.truncated)).unzip();
        let result = match is_list {
            true => Embedded::Many { embeddings, truncated },
            false => Embedded::One { embedding: embeddings.remove(0), truncated: truncated[0] },
        };
        reply(WithId { id: id.as_ref(), result })
    }))
}

/// The options for vectors, which have the same names in every form of request.
pub fn options(object: &Object) -> Result<EmbedOptions, Failure> {
    Ok(EmbedOptions {
        prompt_name: object.parse("prompt_name", STRING)?,
        normalize: object.parse("normalize", FLAG)?,
        dimensions: object.parse("dimensions", COUNT)?,
    })
}
