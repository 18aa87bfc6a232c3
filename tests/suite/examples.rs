//! The `gpt2` and `classify` examples, against what transformers makes of the tiny models that
//! tools/engine/fixtures.py writes. `gpu::examples` makes the same comparisons on a GPU.

use std::fs;

use serde_json::{Value, json};
use trt::{Builder, Onnx};

use crate::support::{Outcome, Run, Sandbox, assert_says, need, repository, tests};

tests! {
    gpt2_writes_the_text_of_transformers_on_the_cpu,
    classify_gives_the_scores_of_transformers_on_the_cpu,
    gpt2_refuses_what_it_would_get_wrong,
    classify_refuses_what_it_would_get_wrong,
    settings_saved_on_windows_give_the_same_results,
    rtx_builds_the_networks_of_both,
}

/// A sandbox with copies of the models, and the picture as `shapes.jpg`.
fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    for model in ["gpt2", "resnet", "vit"] {
        for file in fs::read_dir(repository("tests/data/examples").join(model)).unwrap() {
            let file = file.unwrap();
            let name = format!("{model}/{}", file.file_name().display());
            sandbox.write(name, fs::read(file.path()).unwrap());
        }
    }
    sandbox.link("shapes.jpg", repository("yolo-infer/demo/shapes.jpg"));
    sandbox.set("HF_HUB_OFFLINE", "1");
    sandbox
}

fn read_json(sandbox: &Sandbox, file: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(file)).unwrap()).unwrap()
}

/// A sandbox in which one setting of one file is changed.
fn with_setting(file: &str, name: &str, value: Value) -> Sandbox {
    let sandbox = sandbox();
    let mut settings = read_json(&sandbox, file);
    settings[name] = value;
    sandbox.write(file, settings.to_string());
    sandbox
}

pub fn check_gpt2(is_cpu: bool) {
    let sandbox = sandbox();
    for case in read_json(&sandbox, "gpt2/expected.json").as_array().unwrap() {
        let mut command =
            sandbox.command(&format!("gpt2 --model gpt2 --tokens {}", case["tokens"]));
        let run = Run::of(command.arg(case["prompt"].as_str().unwrap())).exits(0);
        assert_eq!(run.stdout.strip_suffix('\n'), case["text"].as_str());
        assert_eq!(run.stderr.contains("running on the CPU"), is_cpu, "{}", run.stderr);
    }
}

pub fn check_classify(is_cpu: bool) {
    let sandbox = sandbox();
    for model in ["resnet", "vit"] {
        let run = sandbox.run(&format!("classify {model} shapes.jpg")).exits(0);
        assert_eq!(run.stderr.contains("running on the CPU"), is_cpu, "{}", run.stderr);
        let expected = read_json(&sandbox, &format!("{model}/expected.json"));
        let expected = expected.as_object().unwrap();
        let lines = Vec::from_iter(run.stdout.lines().skip(1));
        assert_eq!(lines.len(), expected.len(), "{}", run.stdout);
        for (line, (label, score)) in lines.iter().zip(expected) {
            let (our_score, our_label) = line.trim().split_once(' ').unwrap();
            // Pillow resizes with other rounding.
            let gap = (our_score.parse::<f64>().unwrap() - score.as_f64().unwrap()).abs();
            assert!(our_label == label && gap < 0.003, "{model}: {line}, not {score} {label}");
        }
    }
}

fn gpt2_writes_the_text_of_transformers_on_the_cpu() -> Outcome {
    need::no_gpu().map(|()| check_gpt2(true))
}

fn classify_gives_the_scores_of_transformers_on_the_cpu() -> Outcome {
    need::no_gpu().map(|()| check_classify(true))
}

fn gpt2_refuses_what_it_would_get_wrong() -> Outcome {
    for (name, value, said) in [
        ("activation_function", json!("relu"), "sets activation_function to \"relu\""),
        ("scale_attn_by_inverse_layer_idx", json!(true), "scale_attn_by_inverse_layer_idx"),
        ("n_head", json!(0), "0 heads cannot share a width of 18"),
        ("n_layer", json!(3), "no fp32 tensor h.2.ln_1.weight"),
        ("vocab_size", json!(2), "the model has no token"),
    ] {
        let sandbox = with_setting("gpt2/config.json", name, value);
        assert_says!(sandbox.run("gpt2 --model gpt2 built").fails(1), said);
    }
    let sandbox = sandbox();
    let too_long = sandbox.run("gpt2 --model gpt2 built --tokens 44").fails(1);
    assert_says!(too_long, "5 tokens of prompt and 44 more do not fit the model's 48");
    assert_says!(Run::of(sandbox.command("gpt2 --model gpt2").arg("")).fails(1), "prompt is empty");
    let weights = "gpt2/model.safetensors";
    assert_says!(sandbox.run(&format!("gpt2 --model gpt2 --export {weights}")).fails(1), "exists");
    sandbox.write(weights, &fs::read(sandbox.path(weights)).unwrap()[..5000]);
    assert_says!(sandbox.run("gpt2 --model gpt2 built").fails(1), "cannot read model.safetensors");
    Ok(())
}

fn classify_refuses_what_it_would_get_wrong() -> Outcome {
    for (name, value, said) in [
        ("image_processor_type", json!("CLIPImageProcessor"), "CLIPImageProcessor"),
        ("do_center_crop", json!(true), "\"do_center_crop\": true"),
        ("resample", json!(0), "\"resample\": 0"),
        ("size", json!({ "shortest_edge": 32 }), "that kind of size"),
        ("size", json!({ "height": 0, "width": 48 }), "a size of 48x0"),
    ] {
        let sandbox = with_setting("vit/preprocessor_config.json", name, value);
        assert_says!(sandbox.run("classify vit shapes.jpg").fails(1), said);
    }
    let unnamed = with_setting("vit/config.json", "id2label", json!({ "0": "circle" }));
    assert_says!(unnamed.run("classify vit shapes.jpg").fails(1), "does not name class");
    assert_says!(sandbox().run("classify vit vit/config.json").fails(1), "cannot read vit/config");
    assert_says!(sandbox().run("classify nowhere shapes.jpg").fails(1), "nowhere/config.json");
    Ok(())
}

fn settings_saved_on_windows_give_the_same_results() -> Outcome {
    let sandbox = sandbox();
    let lines = ["gpt2 --model gpt2 built", "classify vit shapes.jpg"];
    let results = || lines.map(|line| sandbox.run(line).exits(0).stdout);
    let plain = results();
    for file in ["gpt2/config", "gpt2/tokenizer", "vit/config", "vit/preprocessor_config"] {
        let file = format!("{file}.json");
        let text = fs::read_to_string(sandbox.path(&file)).unwrap();
        sandbox.write(file, format!("\u{feff}{} \r\n", text.replace('\n', "\r\n")));
    }
    assert_eq!(results(), plain);
    Ok(())
}

fn rtx_builds_the_networks_of_both() -> Outcome {
    need::rtx()?;
    let sandbox = sandbox();
    sandbox.run("gpt2 --model gpt2 --export step.onnx").exits(0);
    Builder::portable().build(&Onnx::read(sandbox.path("step.onnx")).unwrap()).unwrap();
    for model in [
        "vit/model.onnx --shapes=pixel_values:1x3x32x48",
        "resnet/model.onnx --shapes=pixel_values:1x3x48x48",
    ] {
        sandbox.run(&format!("trt build {model} --portable")).exits(0);
    }
    Ok(())
}
