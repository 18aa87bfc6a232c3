//! Sentence vectors, as sentence-transformers makes them.

use serde::Deserialize;
use serde_json::{Map, Value};
use trt::ndarray::{Array1, ArrayView2, Axis};

use super::CHUNK;
use crate::{
    failure::{Failure, Result},
    files::Source,
    model::{Head, Model},
};

/// How the tokens' vectors become one.
#[derive(Clone, Copy, Default)]
pub enum Pooling {
    #[default]
    Mean,
    First,
    Max,
}

/// What sentence-transformers saves beside a model.
#[derive(Default)]
pub struct Settings {
    pub pooling: Pooling,
    /// Where texts are cut.
    pub length: Option<usize>,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    r#type: String,
}

impl Settings {
    pub fn read(source: &Source, head: Head) -> Result<Self> {
        let refuse = |what: &dyn std::fmt::Display| {
            Failure::new(
                format_args!("{source} has {what}, which cannot be run here"),
                "export the whole model to ONNX with an output sentence_embedding, and pass that as --weights",
            )
        };
        let config: Option<Value> = source.json_for_sure("sentence_bert_config.json")?;
        let length =
            config.and_then(|config| config["max_seq_length"].as_u64()).map(|n| n as usize);
        if head == Head::Pooled {
            return Ok(Self { length, ..Self::default() });
        }
        let mut folder = "1_Pooling".to_owned();
        for module in source.json_for_sure::<Vec<Module>>("modules.json")?.unwrap_or_default() {
            match module.r#type.rsplit('.').next() {
                Some("Transformer" | "Normalize") => {}
                Some("Pooling") => folder = module.path,
                _ => return Err(refuse(&format_args!("a module {}", module.r#type))),
            }
        }
        let Some(modes) = source.json_for_sure::<Map<_, _>>(&format!("{folder}/config.json"))?
        else {
            tracing::warn!(
                "warning: {source} does not say how to pool, so the mean is taken; name the original with --model"
            );
            return Ok(Self { length, ..Self::default() });
        };
        // Older releases write a flag for each mode, and newer ones its name.
        let flags = modes
            .iter()
            .filter(|(_, on)| **on == true)
            .filter_map(|(key, _)| key.strip_prefix("pooling_mode_"));
        let chosen: Vec<_> =
            flags.chain(modes.get("pooling_mode").and_then(Value::as_str)).collect();
        let pooling = match chosen[..] {
            ["mean" | "mean_tokens" | "mean_sqrt_len_tokens"] => Pooling::Mean,
            ["cls" | "cls_token"] => Pooling::First,
            ["max" | "max_tokens"] => Pooling::Max,
            _ => return Err(refuse(&format_args!("the pooling {chosen:?}"))),
        };
        Ok(Self { pooling, length })
    }
}

pub struct Embedding {
    pub vector: Vec<f32>,
    /// Whether the text was too long, so that only its start counts.
    pub truncated: bool,
}

/// Each text's vector or why it has none, in order.
pub fn embed(model: &Model, texts: &[&str]) -> Result<Vec<Result<Embedding>>> {
    let room = model.length.saturating_sub(model.tokenizer.specials(1));
    let mut failure = None;
    let chunks = texts.chunks(CHUNK).map_while(|chunk| {
        model.tokenizer.encode(chunk.into()).map_err(|found| failure = Some(found)).ok()
    });
    let sequences = chunks.flatten().enumerate().map(|(index, tokens)| {
        let kept = &tokens.get_ids()[..tokens.len().min(room)];
        ((index, tokens.len() > room), model.tokenizer.join(&[kept]).0)
    });
    let mut found = model.run(sequences, texts.len(), |(index, truncated), vectors| {
        (
            index,
            vectors.map(|vectors| Embedding { vector: pool(vectors, model.pooling), truncated }),
        )
    })?;
    found.sort_by_key(|(index, _)| *index);
    failure.map_or(Ok(found.into_iter().map(|(_, embedding)| embedding).collect()), Err)
}

fn pool(tokens: ArrayView2<f32>, pooling: Pooling) -> Vec<f32> {
    let vector = match pooling {
        // The sum points the same way.
        Pooling::Mean => tokens.sum_axis(Axis(0)),
        Pooling::First => tokens
            .rows()
            .into_iter()
            .next()
            .map_or(Array1::zeros(tokens.ncols()), |row| row.to_owned()),
        Pooling::Max => tokens.fold_axis(Axis(0), f32::MIN, |most, value| value.max(*most)),
    };
    let norm = vector.dot(&vector).sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(|value| value / norm).collect()
}

#[cfg(test)]
mod tests {
    use trt::ndarray::array;

    use super::*;

    #[test]
    fn each_pooling_gives_a_vector_of_length_one() {
        let tokens = array![[-3.0, 4.0], [3.0, -8.0]];
        let pooled =
            [Pooling::Mean, Pooling::First, Pooling::Max].map(|how| pool(tokens.view(), how));
        assert_eq!(pooled, [[0.0, -1.0], [-0.6, 0.8], [0.6, 0.8]]);
    }
}
