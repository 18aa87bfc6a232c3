//! `embed`, against sentence-transformers.

use std::{fs, path::Path};

use serde_json::Value;

use super::{lines, read_lines, sandbox, with_models};
use crate::support::{Outcome, Sandbox, assert_says, repository, tests};

tests! {
    vectors_are_those_of_sentence_transformers,
    the_real_models_vectors_are_too,
    lines_of_text_become_the_rows_of_an_array,
    the_models_pooling_is_followed_or_refused,
}

pub fn floats(array: &Value) -> Vec<f32> {
    array.as_array().unwrap().iter().map(|value| value.as_f64().unwrap() as f32).collect()
}

/// The least cosine between two files' vectors, which all have length one.
pub fn least_cosine(a: &[Value], b: &[Value]) -> f64 {
    assert!(a.len() == b.len() && !a.is_empty());
    let dot = |a: &Value, b: &Value| -> f64 {
        let [a, b] = [a, b].map(|line| floats(&line["embedding"]));
        assert_eq!(a.len(), b.len());
        a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(b)).sum()
    };
    assert!(a.iter().all(|a| (dot(a, a) - 1.0).abs() < 1e-4));
    a.iter().zip(b).map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).fold(1.0, f64::min)
}

/// Embeds the texts of `expected` in batches, and then one at a time.
pub fn check(sandbox: &Sandbox, flags: &str, expected: &Path, least: f64) {
    sandbox.link("texts.jsonl", expected);
    let [together, alone] = [32, 1].map(|batch| {
        lines(
            &sandbox
                .run(&format!("bert embed --input texts.jsonl --batch {batch} {flags}"))
                .exits(0)
                .stdout,
        )
    });
    let cosines = [least_cosine(&together, &read_lines(expected)), least_cosine(&together, &alone)];
    println!(
        "bert embed {flags}: {} texts; least cosine to the reference, and to each alone: {cosines:.6?}",
        alone.len()
    );
    assert!(cosines.iter().all(|cosine| *cosine >= least));
}

fn vectors_are_those_of_sentence_transformers() -> Outcome {
    let expected = repository("tests/data/bert/gelu/vectors.jsonl");
    check(&sandbox(), "--model gelu --device cpu", &expected, 0.999_999);
    Ok(())
}

fn the_real_models_vectors_are_too() -> Outcome {
    let expected = repository("tests/data/bert/minilm-vectors.jsonl");
    check(&with_models()?, "--device cpu", &expected, 0.999_999);
    Ok(())
}

fn lines_of_text_become_the_rows_of_an_array() -> Outcome {
    let sandbox = sandbox();
    let expected = read_lines(sandbox.path("gelu/vectors.jsonl"));
    let text: String =
        expected.iter().map(|line| format!("{}\r\n", line["text"].as_str().unwrap())).collect();
    sandbox.write("texts.txt", format!("\u{feff}{text}\r\n"));
    let run =
        sandbox.run("bert embed --model gelu --device cpu --input texts.txt -o out.npy").exits(0);
    assert_says!(run.stderr, "1 of 4 texts were cut at 384 tokens");

    let bytes = fs::read(sandbox.path("out.npy")).unwrap();
    let (header, values) = bytes.split_at(bytes.len() - 4 * 16 * 4);
    assert_says!(String::from_utf8_lossy(header), "NUMPY", "'<f4'", "(4, 16");
    let wanted = expected.iter().flat_map(|line| floats(&line["embedding"]));
    assert!(
        values
            .as_chunks()
            .0
            .iter()
            .zip(wanted)
            .all(|(bytes, value)| (f32::from_le_bytes(*bytes) - value).abs() < 1e-4)
    );
    Ok(())
}

fn the_models_pooling_is_followed_or_refused() -> Outcome {
    let sandbox = sandbox();
    super::models::copy_checkpoint(&sandbox, "own");
    let embed = || sandbox.run("bert embed --model own --device cpu --text cat,mat");
    let unsaid = embed().exits(0);
    assert_says!(unsaid.stderr, "does not say how to pool");
    let with = |config| {
        sandbox.write("own/1_Pooling/config.json", config);
        embed()
    };
    assert_eq!(
        with(r#"{"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": false}"#)
            .exits(0)
            .stdout,
        unsaid.stdout
    );
    let first = with(r#"{"pooling_mode_cls_token": true}"#).exits(0).stdout;
    assert!(first != unsaid.stdout && first == with(r#"{"pooling_mode": "cls"}"#).exits(0).stdout);
    // An export never replaces the weights.
    assert_says!(
        sandbox.run("bert export --model own -o own/model.safetensors").fails(1),
        "is not an ONNX model"
    );
    // JSON Lines are told by their content, and blank lines after a vocabulary are no tokens.
    sandbox.write("piped", "{\"text\": \"cat,mat\"}\r");
    let vocabulary = fs::read_to_string(sandbox.path("own/vocab.txt")).unwrap();
    sandbox.write("own/vocab.txt", vocabulary + "\n \n");
    assert_eq!(
        sandbox.run("bert embed --model own --device cpu --input piped").exits(0).stdout,
        first
    );
    assert_says!(with(r#"{"pooling_mode_lasttoken": true}"#).fails(1), "lasttoken");
    sandbox.write(
        "own/modules.json",
        r#"[{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]"#,
    );
    assert_says!(embed().fails(1), "models.Dense, which cannot be run here");
    Ok(())
}
