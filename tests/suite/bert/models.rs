//! Checkpoints, tokenizers, and models of the user's own.

use std::fs;

use serde_json::json;
use trt::{Builder, Onnx, ShapeRange};

use super::{join_lines, lines, sandbox, span};
use crate::support::{
    Outcome, Sandbox, assert_says, need,
    onnx::{DataType, F32, I32, I64, Model},
    tests,
};

tests! {
    the_graph_has_only_old_operators_and_builds_in_fp16,
    a_text_that_gives_nan_fails_alone,
    a_broken_checkpoint_is_named,
    own_models_are_matched_by_name,
    a_model_that_is_not_berts_is_refused,
    a_vocabulary_tells_its_case,
    another_models_tokenizer_is_refused,
    a_folder_of_exports_answers_but_does_not_say_how_to_pool,
}

pub fn copy_checkpoint(sandbox: &Sandbox, to: &str) {
    for file in ["config.json", "model.safetensors", "vocab.txt"] {
        sandbox.write(format!("{to}/{file}"), fs::read(sandbox.path("gelu").join(file)).unwrap());
    }
}

fn the_graph_has_only_old_operators_and_builds_in_fp16() -> Outcome {
    need::rtx()?;
    // The parser of TensorRT 8.2 has an importer for each of these.
    let old = "Add Concat Div Erf Expand Gather MatMul Mul Pow ReduceMean Relu Reshape Shape Slice Softmax Sqrt Sub Tanh Transpose";
    let outputs = regex::bytes::Regex::new(r"([A-Z][A-Za-z]+)_\d+_output").unwrap();
    let sandbox = sandbox();
    for name in ["gelu", "gelu_new", "relu"] {
        sandbox.run(&format!("bert export --model {name} -o m.onnx")).exits(0);
        let model = Onnx::read(sandbox.path("m.onnx")).unwrap();
        let operators: Vec<_> = outputs
            .captures_iter(model.as_bytes())
            .map(|found| String::from_utf8_lossy(&found[1]).into_owned())
            .collect();
        assert!(operators.len() > 100 && model.opset() == Some(13));
        // The byte before a name is its length, which is no letter for names this short.
        assert_eq!(
            operators.iter().find(|operator| !old.split(' ').any(|old| old == *operator)),
            None
        );
        let shapes = ShapeRange::new(&[1, 1], &[8, 192], &[8, 384]);
        let builder = model
            .inputs()
            .iter()
            .fold(Builder::portable(), |builder, input| builder.shape(&input.name, shapes.clone()));
        builder.fp16(true).build(&model).unwrap();
    }
    Ok(())
}

/// Gives "river" an embedding of NaN, and checks that only the question with that word fails.
pub fn check_nan(flags: &str) {
    let sandbox = sandbox();
    let read = |file| fs::read(sandbox.path("gelu").join(file)).unwrap();
    let mut weights = read("model.safetensors");
    let start = 8 + u64::from_le_bytes(*weights.first_chunk().unwrap()) as usize;
    let header: serde_json::Value = serde_json::from_slice(&weights[8..start]).unwrap();
    let table = header["bert.embeddings.word_embeddings.weight"]["data_offsets"][0].as_u64();
    // It is word 15, and each has 16 values.
    weights[start + table.unwrap() as usize + 15 * 16 * 4..][..4].fill(0xff);
    sandbox.write("own/model.safetensors", weights);
    for file in ["config.json", "vocab.txt"] {
        sandbox.write(format!("own/{file}"), read(file));
    }
    let ask = |word| format!("{{\"question\": \"who?\", \"context\": \"the {word} sat\"}}\n");
    sandbox.write("in.jsonl", ["cat", "river", "mat"].map(ask).concat());
    let run = sandbox.run(&format!("bert answer --model own --input in.jsonl {flags}")).exits(1);
    let lines = run.json_lines();
    assert_eq!(
        Vec::from_iter(lines.iter().map(|it| it["answer"].is_string())),
        [true, false, true]
    );
    assert_says!(lines[1]["error"].to_string(), "NaN or infinity");
}

fn a_text_that_gives_nan_fails_alone() -> Outcome {
    check_nan("--device cpu");
    Ok(())
}

fn a_broken_checkpoint_is_named() -> Outcome {
    let sandbox = sandbox();
    let read = |file| fs::read(sandbox.path("gelu").join(file)).unwrap();
    let config =
        |from, to| String::from_utf8(read("config.json")).unwrap().replace(from, to).into_bytes();
    let weights = read("model.safetensors");
    let headless = regex::bytes::Regex::new("qa_outputs")
        .unwrap()
        .replace_all(&weights, b"classifier")
        .into_owned();
    for (file, bytes, phrase) in [
        ("config.json", config("\"bert\"", "\"albert\""), "its model_type is \"albert\""),
        ("config.json", config("\"absolute\"", "\"relative_key\""), "relative positions"),
        ("config.json", config("\"gelu\"", "\"swish\""), "swish"),
        ("config.json", config("heads\": 2", "heads\": 0"), "heads do not divide"),
        (
            "config.json",
            config("layers\": 2", "layers\": 3"),
            "layer.2.attention.self.query.weight is missing",
        ),
        ("config.json", config("size\": 32", "size\": 33"), "has shape [32, 16], not [33, 16]"),
        ("config.json", config("\"use_cache\"", "\"auto_map\""), "Python code of its own"),
        ("config.json", b"{".into(), "config.json: EOF"),
        ("model.safetensors", weights[..9000].into(), "cut short or damaged"),
        (
            "model.safetensors",
            b"version https://git-lfs.github.com/spec/v1\n".into(),
            "git lfs pull",
        ),
        ("model.safetensors", headless, "no head for answering"),
        (
            "vocab.txt",
            [read("vocab.txt"), b"extra\n".into()].concat(),
            "the tokenizer has 81 tokens",
        ),
        ("vocab.txt", b"some\nwords\n".into(), "it has no [SEP]"),
    ] {
        copy_checkpoint(&sandbox, "own");
        sandbox.write(format!("own/{file}"), bytes);
        assert_says!(
            sandbox.run("bert answer --model own --device cpu --question a --context b").fails(1),
            phrase
        );
    }
    assert_says!(
        sandbox.run("bert embed --model ./absent --text a").fails(1),
        "./absent does not exist"
    );
    assert_says!(
        sandbox.run("bert embed --model gelu --max-length 385 --text a").fails(1),
        "has 384 positions"
    );
    Ok(())
}

const VOCABULARY: &str = "[PAD]\n[UNK]\n[CLS]\n[SEP]\nopen\nshut\nand\ncrash\n";

/// A model that finds `open ... shut`, if its ids, its mask and its types are each what they should
/// be: `[ids, mask, types]` name them. It has `start` and `end`, and the two joined as `both`.
pub fn finder(names: &[&str], data_type: DataType, shape: [i64; 2], plugin: bool) -> Model {
    let mut model = Model::default();
    for name in names.iter().rev() {
        model = model.input(name, data_type, &shape).cast(name, F32, &format!("float_{name}"));
    }
    for (side, word) in [("start", 4), ("end", 5)] {
        let mut table = [0.0_f32; 8];
        // The test plugin crashes at 719.
        (table[word], table[7]) = (9.0, 719.0);
        let (name, mut value) = (format!("{side}_table"), format!("{side}_found"));
        model = model.constant(&name, F32, &[8], &table).node("Gather", &[&name, names[0]], &value);
        for name in &names[1..] {
            let next = format!("{value}_{name}");
            (model, value) = (model.node("Mul", &[&value, &format!("float_{name}")], &next), next);
        }
        model = model.node(if plugin { "Twice" } else { "Relu" }, &[&value], side);
    }
    model
}

/// As NVIDIA's demo has it.
pub fn demo(shape: [i64; 2], plugin: bool) -> Model {
    let model = finder(&["input_ids", "input_mask", "segment_ids"], I32, shape, plugin);
    let model = model.constant("more", I64, &[3], &[2_i64, 3, 4]);
    let model =
        model.node("Unsqueeze", &["start", "more"], "a").node("Unsqueeze", &["end", "more"], "b");
    model.node_with("Concat", &["a", "b"], "logits_out", &[("axis", 2)]).output(
        "logits_out",
        F32,
        &[shape[0], shape[1], 2, 1, 1],
    )
}

/// Asks a [`finder`] about passages of one window and of several.
pub fn check_finder(sandbox: &Sandbox, flags: &str) {
    let before = |count| "and ".repeat(count);
    let ask = |count| json!({"question": "and?", "context": format!("{}Open and SHUT and", before(count))});
    let counts = [0, 3, 50, 700, 9];
    sandbox.write("vocab.txt", VOCABULARY);
    sandbox.write("in", join_lines(&counts.map(ask)));
    let found = lines(&sandbox.run(&format!("bert answer --input in {flags}")).exits(0).stdout);
    let expected = counts
        .map(|count| json!({"answer": "Open and SHUT", "start": 4 * count, "end": 4 * count + 13}));
    assert_eq!(
        found.iter().map(span).collect::<Vec<_>>(),
        expected.each_ref().map(span),
        "{flags}"
    );
}

/// Dynamic in i64 with no types, of fixed length, and of fixed batch and length.
pub fn own_models() -> [Model; 3] {
    let two = |model: Model, shape: [i64; 2]| {
        model.output("end", F32, &shape).output("start", F32, &shape)
    };
    [
        two(finder(&["input_ids", "attention_mask"], I64, [-1, -2], false), [-1, -2]),
        two(
            finder(&["input_ids:0", "attention_mask", "token_type_ids"], I32, [-1, 64], false),
            [-1, 64],
        ),
        demo([2, 128], false),
    ]
}

fn own_models_are_matched_by_name() -> Outcome {
    let sandbox = sandbox();
    for model in own_models() {
        sandbox.write("own.onnx", model.bytes());
        check_finder(&sandbox, "--weights own.onnx --device cpu");
    }
    Ok(())
}

fn a_model_that_is_not_berts_is_refused() -> Outcome {
    let sandbox = sandbox();
    let ask = |model: Model, flags| {
        sandbox.write("own.onnx", model.bytes());
        sandbox
            .run(&format!(
                "bert answer --weights own.onnx --device cpu --question a --context b{flags}"
            ))
            .fails(1)
    };
    assert_says!(
        ask(demo([1, 64], false), ""),
        "has no tokenizer.json or vocab.txt",
        "--tokenizer"
    );
    let with =
        |names, data_type| finder(names, data_type, [1, 64], false).output("start", F32, &[1, 64]);
    for (model, phrase) in [
        (with(&["input_ids", "cu_seqlens"], I32), "input cu_seqlens i32 1x64 is not one of BERT's"),
        (with(&["input_ids"], I32), "no input named attention_mask"),
        (with(&["input_ids", "input_mask"], F32), "cannot take tokens"),
        (
            with(&["input_ids", "input_mask"], I32),
            "none of the model's outputs is of use here: start f32 1x64",
        ),
    ] {
        assert_says!(ask(model, " --tokenizer gelu"), phrase);
    }
    Ok(())
}

fn a_vocabulary_tells_its_case() -> Outcome {
    let sandbox = sandbox();
    sandbox.write("own.onnx", demo([1, 64], false).bytes());
    let is_found = |vocabulary: &str| {
        sandbox.write("words/v.txt", vocabulary);
        let mut command = sandbox.command("bert answer --weights own.onnx --tokenizer words/v.txt --device cpu --json --question a --context");
        crate::support::Run::of(command.arg("and ÓPEN and shut")).exits(0).json()["answer"]
            == "ÓPEN and shut"
    };
    assert!(is_found(&format!("\u{feff}{}", VOCABULARY.replace('\n', "\r\n"))));
    assert!(!is_found(&VOCABULARY.replace("crash", "Crash")));
    sandbox.write("words/tokenizer_config.json", r#"{"do_lower_case": true}"#);
    assert!(is_found(&VOCABULARY.replace("crash", "Crash")));
    Ok(())
}

fn another_models_tokenizer_is_refused() -> Outcome {
    let sandbox = sandbox();
    sandbox.run("bert export --model gelu -o own.onnx").exits(0);
    let vocabulary = fs::read_to_string(sandbox.path("gelu/vocab.txt")).unwrap();
    let line = "bert answer --model gelu --tokenizer v.txt --device cpu --question a --context b";
    for (words, phrase) in [(VOCABULARY.into(), "has 8 tokens"), (vocabulary + "a1\n", "has 81")] {
        sandbox.write("v.txt", words);
        for weights in ["", " --weights own.onnx"] {
            assert_says!(sandbox.run(&format!("{line}{weights}")).fails(1), phrase);
        }
        // With no config.json, the graph's own table of embeddings tells.
        let alone = line.replace("--model gelu", "--weights own.onnx");
        assert_says!(sandbox.run(&alone).fails(1), phrase, "own.onnx has 80");
    }

    // The other model is whole, and its tokenizer fits its own config.json.
    copy_checkpoint(&sandbox, "other");
    let config = fs::read_to_string(sandbox.path("gelu/config.json")).unwrap();
    sandbox.write("other/config.json", config.replace("size\": 80", "size\": 8"));
    sandbox.write("other/vocab.txt", VOCABULARY);
    let ask = "bert answer --weights own.onnx --device cpu --question a --context b";
    for flag in ["--model", "--tokenizer"] {
        let refusal = sandbox.run(&format!("{ask} {flag} other")).fails(1);
        assert_says!(refusal, "has 8 tokens, but own.onnx has 80");
        sandbox.run(&format!("{ask} {flag} gelu")).exits(0);
    }
    // A model may hold far more embeddings than it uses, if its config.json says so.
    sandbox.write("other/config.json", config);
    sandbox.run(&format!("{ask} --model other")).exits(0);
    Ok(())
}

/// The last of the flags or commands that a message quotes.
pub fn quoted(message: &str) -> &str {
    message.rsplit('`').nth(1).unwrap()
}

/// Writes the tiny checkpoint's encoder as ONNX, with the tokens' vectors as its output.
pub fn export_encoder(sandbox: &Sandbox, to: &str) {
    copy_encoder(sandbox, "encoder");
    sandbox.run(&format!("bert export --model encoder -o {to}")).exits(0);
}

/// Copies the tiny checkpoint without its head.
pub fn copy_encoder(sandbox: &Sandbox, to: &str) {
    copy_checkpoint(sandbox, to);
    let weights = fs::read(sandbox.path("gelu/model.safetensors")).unwrap();
    let head = regex::bytes::Regex::new("qa_outputs").unwrap();
    sandbox.write(format!("{to}/model.safetensors"), head.replace_all(&weights, b"other_head"));
}

fn a_folder_of_exports_answers_but_does_not_say_how_to_pool() -> Outcome {
    let sandbox = sandbox();
    copy_checkpoint(&sandbox, "own");
    fs::remove_file(sandbox.path("own/model.safetensors")).unwrap();
    let ask = "bert answer --device cpu --question What? --context river";
    assert_says!(sandbox.run(&format!("{ask} --model own")).fails(1), "name a whole checkpoint");
    sandbox.run("bert export --model gelu -o own/model.onnx").exits(0);
    assert_eq!(
        sandbox.run(&format!("{ask} --model own")).exits(0).stdout,
        sandbox.run(&format!("{ask} --model gelu")).exits(0).stdout
    );

    // Nothing but the original says how to pool.
    export_encoder(&sandbox, "own/model.onnx");
    let refusal = sandbox.run("bert embed --device cpu --text river --model own").fails(1);
    assert_says!(refusal, "does not say how", "--weights");
    let embed = "bert embed --device cpu --text river --weights own/model.onnx";
    for flags in ["", " --model own", " --tokenizer gelu"] {
        assert_says!(
            sandbox.run(&format!("{embed}{flags}")).fails(1),
            "does not say how",
            "--model"
        );
    }
    assert_eq!(
        sandbox.run(&format!("{embed} --model gelu")).exits(0).stdout,
        sandbox.run("bert embed --device cpu --text river --model gelu").exits(0).stdout
    );
    Ok(())
}
