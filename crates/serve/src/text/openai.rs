//! OpenAI's `/v1/embeddings`.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trt_io::json::Object;

use super::{
    EmbedOptions, Embedding, Failure, Info, Limits,
    fields::{self, STRING},
    own,
    routes::{Job, check_route, reply},
};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Float,
    /// The values as little-endian `f32`. OpenAI's own clients ask for this.
    Base64,
}

#[derive(Serialize)]
struct List {
    object: &'static str,
    data: Vec<Item>,
    model: String,
    usage: Value,
}

#[derive(Serialize)]
struct Item {
    object: &'static str,
    embedding: Vector,
    index: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Float(Vec<f32>),
    Base64(String),
}

pub fn embeddings(body: &Object, info: &Info, limits: &Limits) -> Result<Job, Failure> {
    check_route(info, &["/embed"])?;
    fields::only(body, &["input", "model", "encoding_format", "dimensions", "user", "truncate"])?;
    // Clients must name a model, and often cannot be told which. The reply names the one that ran.
    body.parse::<String>("model", STRING)?;
    let inputs = fields::inputs(body, "input")?;
    let format = body.parse("encoding_format", "\"float\" or \"base64\"")?.unwrap_or(Format::Float);
    let options = EmbedOptions { normalize: Some(true), ..own::options(body)? };
    let (count, name) = (fields::count(inputs.len(), limits)?, info.name.clone());
    Ok(Job::new(count, fields::truncation(body, limits)?, move |model, call| {
        let found = model.embed(&inputs, options, call)?;
        let tokens: usize = found.iter().map(|it| it.tokens).sum();
        let item = |(index, Embedding { vector, .. })| Item {
            object: "embedding",
            embedding: format.encode(vector),
            index,
        };
        let data = found.into_iter().enumerate().map(item).collect();
        let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
        reply(List { object: "list", data, model: name, usage })
    }))
}

impl Format {
    fn encode(self, vector: Vec<f32>) -> Vector {
        match self {
            Self::Float => Vector::Float(vector),
            Self::Base64 => {
                let bytes = Vec::from_iter(vector.into_iter().flat_map(f32::to_le_bytes));
                Vector::Base64(STANDARD.encode(bytes))
            }
        }
    }
}
