//! The `bert` example on a GPU.

use std::{fs, path::PathBuf, time::Instant};

use serde_json::{Value, json};

use crate::{
    bert::{
        answers, families, models, sandbox,
        serve::{self, Server},
        span, vectors, with_models,
    },
    support::{Outcome, Sandbox, Skip, assert_says, need, tests},
};

tests! {
    a_tiny_checkpoint_gives_the_pipelines_answers,
    a_text_that_gives_nan_fails_alone_in_its_row,
    a_models_settings_are_followed,
    every_family_and_task_gives_pythons_scores,
    real_models_of_every_family_hold_in_fp16,
    own_models_and_plans_are_matched_by_name,
    a_plan_like_nvidias_runs_with_its_plugin_and_a_fault_ends_the_server,
    fp16_gives_the_pipelines_answers,
    so_does_an_export_from_torch,
    vectors_are_those_of_sentence_transformers,
    alone_each_of_64_clients_gets_its_answer_and_overload_costs_no_memory,
    alone_bert_base_costs_little_more_than_the_bare_engine,
    the_baseline_for_speed_answers_the_same_questions,
    served_vectors_are_right_under_overload,
    served_scores_are_pythons,
}

/// A sandbox with the real models, on TensorRT-RTX. The tests share their plans and kernels.
fn real() -> Result<Sandbox, Skip> {
    need::engine().and_then(|_| need::rtx())?;
    let mut sandbox = with_models()?;
    sandbox.link("squad.json", need::data("squad/xquad.en.json")?);
    if let Some(cache) = trt::Cache::default().folder() {
        sandbox.set("TRT_CACHE_DIR", cache);
    }
    Ok(sandbox)
}

fn reference(file: &str) -> Result<PathBuf, Skip> {
    Ok(need::path("TRT_TEST_REFERENCES", "references", "what tools/bert/references.py writes")?
        .join(file))
}

fn a_tiny_checkpoint_gives_the_pipelines_answers() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    answers::check_tiny("--device 0 --fp32", "gelu", 0.01);
    Ok(())
}

fn a_text_that_gives_nan_fails_alone_in_its_row() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    models::check_nan("--device 0 --fp32");
    Ok(())
}

fn a_models_settings_are_followed() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    // A GPU pads a batch to one of a few shapes, and no pooling may count that padding.
    for name in ["a prompt that is left out", "saved by version 6"] {
        vectors::settings::check_case(name, "--device 0 --fp32", 0.03);
    }
    Ok(())
}

/// The results in a command's lines, each with the place of its text.
fn results(lines: &[Value]) -> Vec<Value> {
    let of_line = |(at, line): (usize, &Value)| {
        let parts = line["entities"].as_array().or(line["labels"].as_array()).cloned();
        let at = line["index"].as_u64().unwrap_or(at as u64);
        let parts = parts.unwrap_or_else(|| vec![line.clone()]);
        parts.into_iter().map(move |part| json!([at, part]))
    };
    lines.iter().enumerate().flat_map(of_line).collect()
}

/// A random model's scores are often nearly tied, so rounding may change their order, and a few
/// tokens' labels.
fn every_family_and_task_gives_pythons_scores() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let sandbox = families::sandbox();
    for case in families::tiny_cases() {
        let tags = case["command"][0] == "tag";
        if tags && case["command"][2] != "none" {
            continue;
        }
        let flags = format!("--model {} --device 0 --fp32", families::model_of(&case));
        let found = results(&families::run(&sandbox, &case, &flags));
        let expected = results(case["output"].as_array().unwrap());
        let tolerance = if case["command"][0] == "embed" { 0.03 } else { 0.01 };
        let is_found = |one: &&Value| found.iter().any(|it| families::agrees(it, one, tolerance));
        let missed = expected.len() - expected.iter().filter(is_found).count();
        assert!(
            missed <= if tags { expected.len() / 10 } else { 0 },
            "{found:?}\nis not\n{expected:?}"
        );
    }
    Ok(())
}

fn real_models_of_every_family_hold_in_fp16() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let sandbox = sandbox();
    for case in families::real_cases()? {
        let flags = format!("--model {} --device 0", families::model_of(&case));
        let expected = case["output"].as_array().unwrap();
        if case["command"][0] == "embed" {
            let found = families::run(&sandbox, &case, &format!("{flags} --normalize"));
            let cosine = vectors::least_cosine(&found, expected);
            assert!(cosine >= 0.999, "{cosine}");
            continue;
        }
        // Only the first text is a plain one, of which a tagger is sure.
        let count = if case["command"][0] == "tag" { 1 } else { expected.len() };
        let found = results(&families::run(&sandbox, &case, &flags)[..count]);
        for one in results(&expected[..count]) {
            assert!(
                found.iter().any(|it| families::agrees(it, &one, 0.1)),
                "{one} is not in {found:?}"
            );
        }
    }
    Ok(())
}

fn own_models_and_plans_are_matched_by_name() -> Outcome {
    need::engine()?;
    let sandbox = sandbox();
    for model in models::own_models() {
        sandbox.write("own.onnx", model.bytes());
        models::check_finder(&sandbox, "--weights own.onnx --device 0");
    }
    sandbox.run("trt build own.onnx -o own.engine").exits(0);
    models::check_finder(&sandbox, "--weights own.engine");
    Ok(())
}

fn a_plan_like_nvidias_runs_with_its_plugin_and_a_fault_ends_the_server() -> Outcome {
    let device = need::engine()?;
    let sandbox = sandbox();
    sandbox.link(
        "plugin.so",
        need::path("TRT_TEST_PLUGINS", "plugins", "the test plugins")?.join("libgood.so"),
    );
    // SAFETY: it is the project's own plugin, built against this TensorRT's headers.
    unsafe { trt::load_plugin(sandbox.path("plugin.so")) }.unwrap();
    // A profile for each length, as the demo's builder makes.
    let shapes = |builder: trt::Builder, length| {
        let range = trt::ShapeRange::new(&[1, length], &[4, length], &[4, length]);
        ["input_ids", "segment_ids", "input_mask"]
            .iter()
            .fold(builder, |builder, name| builder.shape(name, range.clone()))
    };
    let builder = shapes(shapes(trt::Builder::new(&device), 8).next_profile(), 384);
    builder
        .build(&models::demo([-1, -2], true).onnx())
        .unwrap()
        .save(sandbox.path("demo.engine"))
        .unwrap();

    let flags = "--weights demo.engine --tokenizer vocab.txt --plugin plugin.so";
    models::check_finder(&sandbox, flags);
    assert_says!(
        sandbox.run("bert answer --weights demo.engine --input in").fails(3),
        "needs the plugin Twice"
    );

    let server = Server::start(&sandbox, flags);
    let ask = |context| server.post("/answer", json!({"question": "and", "context": context}));
    assert_eq!(ask("and open shut").1["answer"], "open shut");
    assert_eq!(ask("and crash").0, 500);
    let (code, log) = server.wait();
    assert_eq!(code, Some(5));
    assert_says!(log, "error: the GPU faulted", "719");
    Ok(())
}

fn fp16_gives_the_pipelines_answers() -> Outcome {
    let sandbox = real()?;
    answers::check_real(&sandbox, "--device 0", 0.97)?;
    let scores =
        sandbox.run("bert eval --squad squad.json --limit 200 --json --device 0").exits(0).json();
    println!("bert eval: {scores}");
    assert!((scores["f1"].as_f64().unwrap() - 83.33).abs() <= 1.0);
    Ok(())
}

fn so_does_an_export_from_torch() -> Outcome {
    let sandbox = real()?;
    sandbox.link("exported.onnx", reference("exported.onnx")?);
    let flags = "--weights exported.onnx --fp16 --tokenizer distilbert/distilbert-base-cased-distilled-squad";
    answers::check_real(&sandbox, &format!("{flags} --device 0"), 0.97)
}

fn vectors_are_those_of_sentence_transformers() -> Outcome {
    vectors::check(&real()?, "--device 0", &reference("vectors.jsonl")?, 0.999);
    Ok(())
}

fn alone_each_of_64_clients_gets_its_answer_and_overload_costs_no_memory() -> Outcome {
    let (sandbox, expected) = (real()?, answers::reference()?);
    let request = |line: &Value| json!({"id": line["id"], "question": line["question"], "context": line["context"]});
    let requests: Vec<_> = expected.iter().map(request).collect();
    let started = Instant::now();
    let server = Server::start(&sandbox, "--device 0");
    let warm = Instant::now();
    let replies = server.crowd(64, 114, &requests);
    let rate = replies.len() as f64 / warm.elapsed().as_secs_f64();
    let mut same = 0;
    for (index, status, reply) in &replies {
        let [start, end] = ["start", "end"].map(|key| reply[key].as_u64().unwrap() as usize);
        let quoted: String =
            expected[*index]["context"].as_str().unwrap().chars().take(end).skip(start).collect();
        assert_eq!(
            (*status, &reply["id"], &reply["answer"]),
            (200, &expected[*index]["id"], &json!(quoted))
        );
        same += usize::from(span(reply) == span(&expected[*index]));
    }
    println!(
        "serve: ready in {:.1?}; {same} of {} replies are the reference's, at {rate:.0} a second",
        warm - started,
        replies.len()
    );
    assert!(same * 100 >= replies.len() * 99);
    drop(server);
    Server::start(&sandbox, "--device 0 --queue 8").check_overload(20);
    Ok(())
}

fn bench(sandbox: &Sandbox, flags: &str) -> Value {
    let report = sandbox.run(&format!("bert bench --json --device 0 {flags}")).exits(0).json();
    println!("bert bench {flags}: {report}");
    report
}

fn alone_bert_base_costs_little_more_than_the_bare_engine() -> Outcome {
    let sandbox = real()?;
    sandbox.link("bert-base", reference("bert-base")?);
    let report = bench(&sandbox, "--model bert-base --batch 1");
    assert!(report["tokens"] == 384 && report["ratio"].as_f64().unwrap() <= 1.10);
    Ok(())
}

/// The speed step's table sets `bert bench` against this baseline, so both must do the same work.
fn the_baseline_for_speed_answers_the_same_questions() -> Outcome {
    let sandbox = real()?;
    let theirs: Value =
        serde_json::from_slice(&fs::read(reference("baseline.json")?).unwrap()).unwrap();
    let expected = answers::reference()?;
    let same = (0..200).filter(|&at| theirs["answers"][at] == expected[at]["answer"]).count();
    assert!(same >= 194, "only {same} of baseline.py's first 200 answers are the reference's");
    assert_eq!(bench(&sandbox, "--squad squad.json")["questions"], 1190);
    Ok(())
}

fn served_vectors_are_right_under_overload() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let mut sandbox = with_models()?;
    if let Some(cache) = trt::Cache::default().folder() {
        sandbox.set("TRT_CACHE_DIR", cache);
    }
    let server = serve::tei::check_minilm(&sandbox, "--device 0 --queue 4", 0.999);
    // Normalising a few values magnifies their rounding. Several outputs of up to 6 MB are kept.
    serve::load::check_ten_times_its_capacity(&server, 0.03, 80_000);
    Ok(())
}

fn served_scores_are_pythons() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let mut cases = families::tiny_cases();
    cases.retain(|case| case["model"] == "bert-rerank");
    serve::tei::check_cases(&cases, "--device 0 --fp32", 0.01);
    Ok(())
}
