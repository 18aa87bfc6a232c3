//! Each family of models and each task, against what tools/bert/families.py got from Python.

use std::{fs, path::Path};

use serde_json::{Value, json};
use trt::{Builder, Onnx, ShapeRange};

use super::{join_lines, read_lines};
use crate::support::{Outcome, Run, Sandbox, Skip, assert_says, need, repository, tests};

tests! {
    every_family_and_task_gives_pythons_results,
    so_do_real_models,
    a_folder_with_only_an_export_gives_the_same,
    every_familys_export_builds_in_fp16,
    the_wrong_task_is_refused_with_the_right_one,
    records_keep_their_ids_and_cuts_are_told,
    broken_shards_and_labels_are_named,
    results_replace_only_earlier_results,
    an_empty_pair_is_no_pair,
    a_table_is_not_read_as_lines_and_only_vectors_make_an_array,
}

/// A sandbox that has each tiny checkpoint under its name.
pub fn sandbox() -> Sandbox {
    let sandbox = super::sandbox();
    for entry in fs::read_dir(repository("tests/data/bert/families")).unwrap().flatten() {
        sandbox.link(entry.file_name().to_str().unwrap(), entry.path());
    }
    sandbox
}

pub fn tiny_cases() -> Vec<Value> {
    let cases = read_lines(repository("tests/data/bert/families/cases.jsonl"));
    assert!(cases.len() > 20);
    cases
}

pub fn real_cases() -> Result<Vec<Value>, Skip> {
    let what = "the folder that `tools/bert/families.py --real` writes";
    Ok(read_lines(need::path("TRT_TEST_FAMILIES", "families", what)?.join("cases.jsonl")))
}

/// Runs a case's command on its input. `flags` must name the model.
pub fn run(sandbox: &Sandbox, case: &Value, flags: &str) -> Vec<Value> {
    println!("{} {:.60}", case["model"], case["command"].to_string());
    sandbox.write("in.jsonl", join_lines(case["input"].as_array().unwrap()));
    let mut words = case["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let line = format!("bert {} --input in.jsonl {flags}", words.next().unwrap());
    Run::of(sandbox.command(&line).args(words)).exits(0).json_lines()
}

/// Whether `found` has all that `expected` has, in the same order and with nearly equal fractions.
pub fn agrees(found: &Value, expected: &Value, tolerance: f64) -> bool {
    match (found, expected) {
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len()
                && found.iter().zip(expected).all(|(a, b)| agrees(a, b, tolerance))
        }
        (_, Value::Object(expected)) => {
            expected.iter().all(|(key, value)| agrees(&found[key], value, tolerance))
        }
        _ if expected.is_f64() => found
            .as_f64()
            .is_some_and(|found| (found - expected.as_f64().unwrap()).abs() < tolerance),
        _ => found == expected,
    }
}

fn check(sandbox: &Sandbox, case: &Value, model: &str, tolerance: f64) {
    let found = json!(run(sandbox, case, &format!("--model {model} --device cpu")));
    assert!(agrees(&found, &case["output"], tolerance), "{found}\nis not\n{}", case["output"]);
}

pub fn model_of(case: &Value) -> &str {
    case["model"].as_str().unwrap()
}

fn every_family_and_task_gives_pythons_results() -> Outcome {
    let sandbox = sandbox();
    tiny_cases().iter().for_each(|case| check(&sandbox, case, model_of(case), 2e-5));
    Ok(())
}

fn so_do_real_models() -> Outcome {
    let sandbox = sandbox();
    real_cases()?.iter().for_each(|case| check(&sandbox, case, model_of(case), 2e-4));
    Ok(())
}

/// Copies a tiny checkpoint's files into a new folder `own`.
fn copy(sandbox: &Sandbox, model: &str) {
    fs::remove_dir_all(sandbox.path("own")).ok();
    for entry in fs::read_dir(sandbox.path(model)).unwrap().flatten() {
        sandbox.write(Path::new("own").join(entry.file_name()), fs::read(entry.path()).unwrap());
    }
}

/// The first case of each model.
fn one_case_each() -> Vec<Value> {
    let mut cases = tiny_cases();
    cases.dedup_by(|a, b| a["model"] == b["model"]);
    cases
}

fn a_folder_with_only_an_export_gives_the_same() -> Outcome {
    let sandbox = sandbox();
    // Such a folder does not say how to pool.
    for case in one_case_each().iter().filter(|case| case["command"][0] != "embed") {
        copy(&sandbox, model_of(case));
        fs::create_dir(sandbox.path("own/onnx")).unwrap();
        sandbox.run("bert export --model own -o own/onnx/model.onnx").exits(0);
        fs::remove_file(sandbox.path("own/model.safetensors")).unwrap();
        check(&sandbox, case, "own", 2e-5);
    }
    Ok(())
}

fn every_familys_export_builds_in_fp16() -> Outcome {
    need::rtx()?;
    let sandbox = sandbox();
    for name in ["roberta-tag", "mpnet-classify"] {
        sandbox.run(&format!("bert export --model {name} -o m.onnx")).exits(0);
        let model = Onnx::read(sandbox.path("m.onnx")).unwrap();
        let shapes = ShapeRange::new(&[1, 1], &[8, 32], &[8, 64]);
        let builder =
            Builder::portable().shape("input_ids", shapes.clone()).shape("attention_mask", shapes);
        builder.fp16(true).build(&model).unwrap();
    }
    Ok(())
}

fn the_wrong_task_is_refused_with_the_right_one() -> Outcome {
    let sandbox = sandbox();
    let commands = [
        "answer --question a --context b",
        "embed --text a",
        "serve --port 0",
        "rerank --query a --text b",
        "classify --text a",
        "tag --text a",
    ];
    for (model, own) in
        [("xlm-roberta-rerank", "rerank"), ("distilbert-classify", "classify"), ("bert-tag", "tag")]
    {
        // The refusal needs no weights, so none would be downloaded.
        copy(&sandbox, model);
        fs::remove_file(sandbox.path("own/model.safetensors")).unwrap();
        let takes_it = |it: &str| it.starts_with(own) || it.starts_with("serve") && own != "tag";
        for command in commands.iter().filter(|command| !takes_it(command)) {
            let refusal = sandbox.run(&format!("bert {command} --model own --device cpu")).fails(1);
            assert_says!(refusal, "Classification, which", format!("run it with `bert {own}`"));
        }
    }
    for command in &commands[3..] {
        let refusal = sandbox.run(&format!("bert {command} --model mpnet-embed --device cpu"));
        assert_says!(refusal.fails(1), "MPNetModel, which is not a model for");
    }
    // A tagger's graph is no classifier's, whatever the files beside it say.
    sandbox.run("bert export --model bert-tag -o m.onnx").exits(0);
    let line = "bert classify --text a --weights m.onnx --device cpu";
    assert_says!(sandbox.run(&format!("{line} --model bert-classify")).fails(1), "batch x labels");
    assert_says!(sandbox.run(line).fails(1), "nothing says that");
    Ok(())
}

fn records_keep_their_ids_and_cuts_are_told() -> Outcome {
    let sandbox = sandbox();
    let long = "cat ".repeat(99);
    let records = [json!({"id": 7, "text": "river"}), json!({"id": "b", "text": long})];
    sandbox.write("in.jsonl", join_lines(&records));
    let expected = json!([{"id": 7, "truncated": false}, {"id": "b", "truncated": true}]);
    let rerank = "bert rerank --query who --model xlm-roberta-rerank";
    let run = |line: &str| sandbox.run(&format!("{line} --input in.jsonl --device cpu"));
    for line in [rerank, "bert classify --model mpnet-classify", "bert tag --model bert-tag"] {
        let run = run(line).exits(0);
        assert_says!(run.stderr, "1 of 2 texts were cut at 64 tokens");
        let mut lines = run.json_lines();
        lines.sort_by_key(|line| line["index"].as_u64());
        assert!(agrees(&json!(lines), &expected, 0.0), "{lines:?}");
    }
    let best = run(&format!("{rerank} --top 1")).exits(0).json();
    assert_eq!(best, run(rerank).json_lines()[0]);
    assert_eq!(best["text"], records[best["index"].as_u64().unwrap() as usize]["text"]);

    sandbox.write("in.jsonl", r#"{"text": "a", "text_pair": 1}"#);
    assert_says!(run("bert classify --model mpnet-classify").fails(1), "\"text_pair\"");
    Ok(())
}

fn broken_shards_and_labels_are_named() -> Outcome {
    let sandbox = sandbox();
    let index = "model.safetensors.index.json";
    let settings = "config_sentence_transformers.json";
    let shard = |name| json!({"a": name});
    for (model, file, key, value, phrase) in [
        (
            "roberta-embed",
            index,
            "weight_map",
            shard("b.safetensors"),
            "b.safetensors, which is missing",
        ),
        (
            "roberta-embed",
            index,
            "weight_map",
            shard("../gelu/model.safetensors"),
            "not a safetensors file beside it",
        ),
        ("mpnet-embed", "config.json", "relative_attention_num_buckets", json!(8), "needs 32"),
        (
            "bert-tag",
            "config.json",
            "id2label",
            json!({"0": "O"}),
            "has shape [5, 16], not [1, 16]",
        ),
        ("bert-classify", "config.json", "id2label", json!({"1": "a"}), "numbered from 0"),
        ("bert-rerank", settings, "activation_fn", json!("own.Sigmoid"), "activation own.Sigmoid"),
        ("bert-rerank", settings, "default_prompt_name", json!("a"), "the default prompt"),
    ] {
        copy(&sandbox, model);
        let path = sandbox.path("own").join(file);
        let mut content: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        content[key] = value;
        fs::write(path, content.to_string()).unwrap();
        let task = model.rsplit('-').next().unwrap().replace("rerank", "rerank --query a");
        let run = sandbox.run(&format!("bert {task} --text a --model own --device cpu"));
        assert_says!(run.fails(1), phrase);
    }
    Ok(())
}

fn results_replace_only_earlier_results() -> Outcome {
    let sandbox = sandbox();
    let weights = fs::read(sandbox.path("bert-tag/model.safetensors")).unwrap();
    let gold = br#"{"text": "Ann", "entities": [], "score": 1, "answer": "Ann"}"#;
    for task in [
        "classify --model distilbert-classify --text a",
        "tag --model bert-tag --text a",
        "embed --model gelu --text a",
        "answer --model gelu --question What? --context river",
        "answer --model gelu --question What? --context river --json",
    ] {
        let line = format!("bert {task} --device cpu -o out");
        for theirs in [&weights[..], gold, b"print(1)\n"] {
            let path = sandbox.write("out", theirs);
            assert_says!(sandbox.run(&line).fails(1), "does not hold results of bert");
            assert_eq!(fs::read(path).unwrap(), theirs);
        }
        sandbox.write("out", "");
        (0..2).for_each(|_| _ = sandbox.run(&line).exits(0));
    }
    Ok(())
}

fn an_empty_pair_is_no_pair() -> Outcome {
    let sandbox = sandbox();
    let pairs =
        [json!(null), json!(""), json!("a")].map(|it| json!({"text": "a", "text_pair": it}));
    sandbox.write("in.jsonl", join_lines(&pairs));
    let line = "bert classify --model distilbert-classify --device cpu --input in.jsonl";
    let scores = sandbox.run(line).exits(0).json_lines();
    assert!(scores[0] == scores[1] && scores[0] != scores[2]);
    Ok(())
}

fn a_table_is_not_read_as_lines_and_only_vectors_make_an_array() -> Outcome {
    let sandbox = sandbox();
    for name in ["in.csv", "in.TSV"] {
        sandbox.write(name, "id,text\n1,river\n");
        for task in ["rerank --query a", "classify", "embed"] {
            let refusal = sandbox.run(&format!("bert {task} --input {name}")).fails(1);
            assert_says!(refusal, "is a table", "JSON Lines");
        }
    }
    for task in
        ["classify --text a", "rerank --query a --text a", "answer --question a --context b"]
    {
        assert_says!(sandbox.run(&format!("bert {task} -o x.npy")).fails(2), "only `embed`");
        assert!(!sandbox.path("x.npy").exists());
    }
    Ok(())
}
