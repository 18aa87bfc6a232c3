//! A model's settings, against what tools/bert/settings.py got from sentence-transformers.

use std::fs;

use serde_json::{Value, json};

use super::floats;
use crate::{
    bert::{models::copy_checkpoint, read_lines, sandbox},
    support::{
        Outcome, Run, Sandbox, assert_says,
        onnx::{F32, I64, Model},
        repository,
    },
};

const MODULES: &str = "modules.json";
const ENCODER: &str = "sentence_bert_config.json";
const POOLING: &str = "1_Pooling/config.json";
const MODEL: &str = "config_sentence_transformers.json";
const TOKENIZER: &str = "tokenizer_config.json";

pub struct Case(Value);

impl Case {
    fn all() -> Vec<Self> {
        read_lines(repository("tests/data/bert/settings.jsonl")).into_iter().map(Self).collect()
    }

    pub fn named(name: &str) -> Self {
        Self::all().into_iter().find(|case| case.0["name"] == name).unwrap()
    }

    /// A sandbox that has this case's model in the folder `own`.
    pub fn sandbox(&self) -> Sandbox {
        let sandbox = sandbox();
        copy_checkpoint(&sandbox, "own");
        for (name, content) in self.0["files"].as_object().unwrap() {
            let name = format!("own/{name}");
            sandbox.write(&name, content.to_string());
            match content {
                Value::Null => fs::remove_file(sandbox.path(name)).unwrap(),
                Value::String(file) => {
                    sandbox
                        .write(name, fs::read(repository("tests/data/bert").join(file)).unwrap());
                }
                _ => {}
            }
        }
        sandbox
    }

    pub fn texts(&self) -> &Value {
        &self.0["texts"]
    }

    pub fn vectors(&self) -> Vec<Vec<f32>> {
        self.0["vectors"].as_array().unwrap().iter().map(floats).collect()
    }

    fn embed(&self, sandbox: &Sandbox, flags: &str) -> Vec<Vec<f32>> {
        let mut command = sandbox.command(&format!("bert embed --model own {flags}"));
        for text in self.texts().as_array().unwrap() {
            command.args(["--text", text.as_str().unwrap()]);
        }
        let lines = Run::of(&mut command).exits(0).json_lines();
        lines.iter().map(|line| floats(&line["embedding"])).collect()
    }
}

#[track_caller]
pub fn assert_near(found: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32) {
    let is_near = |(a, b): (&Vec<f32>, &Vec<f32>)| {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() < tolerance)
    };
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(agree, "{found:?}\nis not\n{expected:?}");
}

/// The first `count` values of each vector, at length one.
pub fn unit(vectors: &[Vec<f32>], count: usize) -> Vec<Vec<f32>> {
    let scale = |vector: &Vec<f32>| {
        let length = vector[..count].iter().map(|value| value * value).sum::<f32>().sqrt();
        vector[..count].iter().map(|value| value / length).collect()
    };
    vectors.iter().map(scale).collect()
}

/// `flags` name the device and the precision.
pub fn check_case(name: &str, flags: &str, tolerance: f32) {
    let case = Case::named(name);
    println!("{name}");
    assert_near(&case.embed(&case.sandbox(), flags), &case.vectors(), tolerance);
}

pub fn every_setting_gives_the_vectors_of_sentence_transformers() -> Outcome {
    let cases = Case::all();
    assert!(cases.len() > 20);
    for case in cases {
        check_case(case.0["name"].as_str().unwrap(), "--device cpu", 5e-5);
    }
    Ok(())
}

pub fn flags_choose_a_prompt_and_length_one() -> Outcome {
    let case = Case::named("prompts and no default");
    let sandbox = case.sandbox();
    let prompted = case.embed(&sandbox, "--device cpu --prompt-name query");
    assert_near(&prompted, &Case::named("a default prompt").vectors(), 5e-5);
    assert_says!(
        sandbox.run("bert embed --model own --device cpu --text a --prompt-name passage").fails(1),
        "no prompt named \"passage\"",
        "\"other\""
    );
    let case = Case::named("truncate_dim");
    let whole = case.embed(&case.sandbox(), "--device cpu --normalize");
    assert_near(&whole, &unit(&case.vectors(), 5), 1e-4);
    Ok(())
}

fn modules(kinds: &[&str]) -> Value {
    let module = |(index, kind): (usize, &&str)| {
        let path = if index == 0 { String::new() } else { format!("{index}_{kind}") };
        json!({"path": path, "type": format!("sentence_transformers.models.{kind}")})
    };
    kinds.iter().enumerate().map(module).collect()
}

pub fn what_cannot_be_followed_is_refused() -> Outcome {
    let lengthy = json!({"prompts": {"a": "cat ".repeat(62)}, "default_prompt_name": "a"});
    let outside = json!([{"path": "../gelu", "type": "sentence_transformers.models.Transformer"}]);
    for (file, content, phrase) in [
        (MODULES, modules(&["Transformer", "Pooling", "Dense"]), "Dense, which cannot be run here"),
        (MODULES, modules(&["Transformer", "LSTM", "Pooling"]), "LSTM, which cannot be run here"),
        (MODULES, modules(&["Transformer"]), "no Pooling"),
        (MODULES, modules(&["Router", "Pooling"]), "Router as its first module"),
        (MODULES, json!([{"path": "", "type": "own.Transformer"}]), "own.Transformer as its first"),
        (MODULES, outside, "which is outside it"),
        (MODULES, Value::Null, "but not the modules.json"),
        (POOLING, Value::Null, "has no config.json, which says how to pool"),
        (POOLING, json!({"pooling_mode": ["mean", "median"]}), "median"),
        (POOLING, json!({"pooling_mode_median": true}), "pooling_mode_median"),
        (POOLING, json!({"embedding_dimension": 32}), "vectors of 32 values"),
        ("2_Normalize/config.json", json!({"module_input_name": "token_embeddings"}), "Normalize"),
        (ENCODER, json!({"transformer_task": "fill-mask"}), "transformer_task"),
        (ENCODER, json!({"processing_kwargs": {"text": {"max_length": 9}}}), "processing_kwargs"),
        (ENCODER, json!({"from_the_future": 1}), "from_the_future"),
        (ENCODER, json!({"max_seq_length": "9"}), ENCODER),
        (ENCODER, json!({"max_seq_length": 0}), "sequences of 0 tokens"),
        (MODEL, json!({"model_type": "CrossEncoder"}), "is a CrossEncoder"),
        (MODEL, json!({"default_prompt_name": "absent"}), "has no such prompt"),
        (MODEL, json!({"truncate_dim": 0}), MODEL),
        (TOKENIZER, json!({"tokenizer_class": "BertJapaneseTokenizer"}), "needs Python"),
        (TOKENIZER, json!({"tokenizer_class": "MPNetTokenizer"}), "is not BERT's"),
        ("added_tokens.json", json!({"new": 90}), "cannot have the id 90"),
        ("added_tokens.json", json!({"new": 80}), "the tokenizer has 81 tokens"),
        (MODEL, lengthy, "has no room for a text"),
    ] {
        let sandbox = Case::named("Normalize").sandbox();
        let path = sandbox.write(format!("own/{file}"), content.to_string());
        if content.is_null() {
            fs::remove_file(path).unwrap();
        }
        assert_says!(sandbox.run("bert embed --model own --device cpu --text a").fails(1), phrase);
    }
    Ok(())
}

pub fn a_model_for_another_task_is_refused() -> Outcome {
    let sandbox = sandbox();
    let config = fs::read_to_string(sandbox.path("gelu/config.json")).unwrap();
    let weights = fs::read(sandbox.path("gelu/model.safetensors")).unwrap();
    let usual_head = regex::bytes::Regex::new("qa_outputs").unwrap();
    for (architecture, head, phrase) in [
        ("BertForSequenceClassification", "other_head", "BertForSequenceClassification"),
        ("BertForTokenClassification", "other_head", "BertForTokenClassification"),
        ("HF_ColBERT", "other_head", "HF_ColBERT"),
        ("BertModel", "classifier", "is a classifier"),
    ] {
        copy_checkpoint(&sandbox, "own");
        sandbox.write("own/config.json", config.replace("BertForQuestionAnswering", architecture));
        let renamed = usual_head.replace_all(&weights, head.as_bytes());
        sandbox.write("own/model.safetensors", renamed);
        // A classifier of texts can be served.
        let count = if architecture.contains("Sequence") { 1 } else { 2 };
        for command in &["embed --text a", "serve --port 0"][..count] {
            let run = sandbox.run(&format!("bert {command} --model own --device cpu"));
            assert_says!(run.fails(1), phrase, "neither answers nor sentence vectors");
        }
    }

    // A tagger of two labels has an output of the same shape as one for answers.
    sandbox.write("own/config.json", config.replace("QuestionAnswering", "TokenClassification"));
    sandbox.run("bert export --model gelu -o own/model.onnx").exits(0);
    let line = "bert answer --weights own/model.onnx --device cpu --question a --context b";
    assert_says!(sandbox.run(line).fails(1), "BertForTokenClassification");
    Ok(())
}

pub fn a_graph_that_pools_keeps_its_vectors() -> Outcome {
    // Its vector is the sequence's ids.
    let graph = Model::default()
        .input("input_ids", I64, &[1, 8])
        .input("attention_mask", I64, &[1, 8])
        .node("Mul", &["input_ids", "attention_mask"], "ids")
        .cast("ids", F32, "sentence_embedding")
        .output("sentence_embedding", F32, &[1, 8]);
    let sandbox = Case::named("a default prompt").sandbox();
    sandbox.write("whole.onnx", graph.bytes());
    let embed =
        || sandbox.run("bert embed --weights whole.onnx --model own --device cpu --text cat");
    let vector = || vec![floats(&embed().exits(0).json()["embedding"])];
    // [CLS] what is [UNK] cat [SEP]
    let ids = [vec![2.0, 11.0, 13.0, 1.0, 6.0, 3.0, 0.0, 0.0]];

    sandbox.write("own/modules.json", modules(&["Transformer", "Pooling", "Dense"]).to_string());
    assert_eq!(vector(), ids);
    let normalized = modules(&["Transformer", "Pooling", "Dense", "Normalize"]);
    sandbox.write("own/modules.json", normalized.to_string());
    assert_near(&vector(), &unit(&ids, 8), 1e-6);
    sandbox.write("own/1_Pooling/config.json", r#"{"include_prompt": false}"#);
    assert_says!(embed().fails(1), "leave the prompt out of pooling");
    Ok(())
}
