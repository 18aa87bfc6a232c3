//! What the first release gave its users, which every later one must keep.
//!
//! The files in `tests/promised` list it, one fact on a line. A later release may add to them, but never
//! takes a line out. With `TRT_TEST_RECORD` set to a folder, each test that compares with such a file
//! also writes the present facts there.

use std::{collections::BTreeSet, env, fs, path::Path};

use regex::Regex;
use serde_json::{Value, json};
use trt::Flavor;

use crate::{
    bert::{self, serve::Server},
    commands::{RANGE, with_model},
    support::{Outcome, Sandbox, doubles, need, repository, tests},
    yolo,
};

tests! {
    the_libraries_keep_every_item,
    the_commands_keep_every_flag,
    the_documented_command_lines_still_parse,
    yolo_infer_keeps_its_json_keys,
    bert_keeps_its_json_keys,
    trt_keeps_its_json_keys,
}

fn promised(file: &str) -> Vec<String> {
    let text = fs::read_to_string(repository("tests/promised").join(file)).unwrap();
    let lines = Vec::from_iter(text.lines().map(String::from));
    assert!(!lines.is_empty(), "{file} is empty");
    lines
}

#[track_caller]
fn assert_kept(file: &str, present: &BTreeSet<String>) {
    if let Some(folder) = env::var_os("TRT_TEST_RECORD") {
        let text = String::from_iter(present.iter().map(|fact| format!("{fact}\n")));
        fs::write(Path::new(&folder).join(file), text).unwrap();
    }
    let lost = Vec::from_iter(promised(file).into_iter().filter(|fact| !present.contains(fact)));
    assert!(lost.is_empty(), "these lines of {file} no longer hold:\n{}", lost.join("\n"));
}

/// A line for each public item of a library, from rustdoc's JSON in `folder`.
fn public_items(folder: &Path, library: &str) -> Vec<String> {
    let json = folder.join(format!("{library}.json"));
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    // These three traits are unstable, so no program can rely on them.
    let unstable = ["core::marker::Freeze", "core::marker::UnsafeUnpin", "StructuralPartialEq"];
    // A struct's one private field is its own affair.
    let items = api.unwrap().into_items().map(|item| item.to_string().replace("(_)", ""));
    items.filter(|item| !unstable.iter().any(|name| item.contains(name))).collect()
}

fn the_libraries_keep_every_item() -> Outcome {
    let folder = need::path("TRT_TEST_RUSTDOC", "rustdoc", "rustdoc's JSON of the libraries")?;
    let trt = public_items(&folder, "trt");
    assert_kept("trt.api", &trt.iter().cloned().collect());

    // rustdoc gives only the name of a type that yolo_infer re-exports. So the lines about it are
    // taken from the crate that defines it, and rewritten to the path that a program uses.
    let own = public_items(&folder, "yolo_infer");
    let reexported = own.iter().filter_map(|item| item.strip_prefix("pub use yolo_infer::"));
    let names = Vec::from_iter(reexported.filter(|name| !name.contains("::"))).join("|");
    let defined = Regex::new(&format!(r"\btrt(?:_media)?(?:::[a-z_]+)*::({names})\b")).unwrap();
    let others = trt.into_iter().chain(public_items(&folder, "trt_media"));
    let all = others.filter(|item| defined.is_match(item)).chain(own);
    let renamed = all.map(|item| defined.replace_all(&item, "yolo_infer::$1").into_owned());
    // rustdoc names another crate's type by its private module, which no program can write.
    let renamed = renamed.map(|item| item.replace("trt::plan::options::", "trt::"));
    assert_kept("yolo_infer.api", &renamed.collect());
    Ok(())
}

/// A line is a command and then its flags, with the aliases that only the docs name.
fn the_commands_keep_every_flag() -> Outcome {
    let sandbox = Sandbox::new();
    let is_known = |command: &str, flag: &str| {
        // A flag that takes a value complains that it has none, which shows that it is known.
        let said = sandbox.run(&format!("{command} {flag} --help")).stderr;
        !said.contains("unexpected argument") && !said.contains("unrecognized subcommand")
    };
    for line in promised("flags.txt") {
        let (command, flags) = line.split_once(": ").unwrap();
        assert!(!is_known(command, "--no-such-flag"), "{command} takes any flag");
        let lost = Vec::from_iter(flags.split(' ').filter(|flag| !is_known(command, flag)));
        assert!(lost.is_empty(), "{command} no longer takes {lost:?}");
    }
    Ok(())
}

/// Arguments are read in order, so help is printed only if all that stands before `--help` is valid.
fn the_documented_command_lines_still_parse() -> Outcome {
    for line in promised("command-lines.txt") {
        Sandbox::new().run(&format!("{line} --help")).exits(0);
    }
    Ok(())
}

/// The places and types of the values in some JSON, as in `detect .detections[].class number`. A place
/// also stands alone, for a value that may be null.
#[derive(Default)]
struct Keys(BTreeSet<String>);

impl Keys {
    fn add(&mut self, place: &str, value: &Value) {
        self.0.insert(place.trim_end().into());
        let kind = match value {
            Value::Null => return,
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(items) => {
                items.iter().for_each(|item| self.add(&format!("{place}[]"), item));
                "array"
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(key, value)| self.add(&format!("{place}.{key}"), value));
                "object"
            }
        };
        self.0.insert(format!("{place} {kind}"));
    }

    /// Adds what a command prints, under the name of its subcommand.
    fn add_output(&mut self, sandbox: &Sandbox, line: &str) {
        let run = sandbox.run(line);
        let subcommand = line.split(' ').nth(1).unwrap();
        for value in serde_json::Deserializer::from_str(&run.stdout).into_iter() {
            self.add(&format!("{subcommand} "), &value.unwrap());
        }
    }
}

fn yolo_infer_keeps_its_json_keys() -> Outcome {
    let (sandbox, mut keys) = (yolo::sandbox(), Keys::default());
    sandbox.write("images/a.jpg", yolo::demo_jpeg());
    sandbox.write("labels/a.txt", "0 .5 .5 .1 .1\n");
    sandbox.write("set.yaml", "val: images\nnames: [circle, square, triangle, star]");
    keys.add_output(&sandbox, "yolo-infer detect --device cpu --source images --nosave --json");
    keys.add_output(&sandbox, "yolo-infer val --device cpu --data set.yaml --json");
    assert_kept("yolo-infer.keys", &keys.0);
    Ok(())
}

fn bert_keeps_its_json_keys() -> Outcome {
    let (sandbox, mut keys) = (bert::sandbox(), Keys::default());
    let question =
        json!({"id": 1, "question": "What?", "context": "river", "answers": [{"text": "river"}]});
    sandbox.write("in.jsonl", question.to_string());
    bert::models::copy_encoder(&sandbox, "encoder");
    for line in [
        "answer --model gelu --question What? --context river --json",
        "answer --model gelu --input in.jsonl",
        "eval --model gelu --squad in.jsonl --json",
        "embed --model encoder --text river",
    ] {
        keys.add_output(&sandbox, &format!("bert {line} --device cpu"));
    }
    let server = Server::start(&sandbox, "--model gelu --device cpu");
    for body in [json!({"question": "What?", "context": "river"}), json!({})] {
        keys.add("/answer ", &server.post("/answer", body).1);
    }
    let server = Server::start(&sandbox, "--model encoder --device cpu");
    for body in [json!({"text": "river"}), json!({"texts": ["river"]})] {
        keys.add("/embed ", &server.post("/embed", body).1);
    }
    assert_kept("bert.keys", &keys.0);
    Ok(())
}

fn trt_keeps_its_json_keys() -> Outcome {
    let sandbox = with_model(doubles::newest(Flavor::Standard)?.sandbox());
    let mut keys = Keys::default();
    for line in [
        &format!("build m.onnx {RANGE}"),
        "run m.plan --input x.npy",
        "verify m.plan --onnx m.onnx",
        "bench m.plan --iterations 20 --warmUp 1",
        "bench x.npy",
        "inspect m.plan",
        "inspect m.onnx",
        "inspect x.npy",
        "doctor x.npy",
    ] {
        keys.add_output(&sandbox, &format!("trt {line} --json"));
    }
    assert_kept("trt.keys", &keys.0);
    Ok(())
}
