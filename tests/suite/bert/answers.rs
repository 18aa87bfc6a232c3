//! `answer` and `eval`, against the `transformers` pipeline.

use std::fs;

use serde_json::{Value, json};

use super::{join_lines, lines, read_lines, sandbox, span, with_models};
use crate::support::{Outcome, Run, Sandbox, Skip, assert_says, need, tests};

tests! {
    tiny_checkpoints_give_the_pipelines_answers,
    the_real_model_gives_the_pipelines_answers,
    the_cpu_is_announced_and_never_stands_in_for_a_gpu,
    a_bad_question_is_a_clear_error,
    every_form_of_input_gives_the_same_lines,
    a_bad_record_keeps_its_place_and_loses_no_other,
    eval_scores_in_percent,
}

/// `flags` name the device and the precision.
pub fn check_tiny(flags: &str, model: &str, tolerance: f64) {
    let sandbox = sandbox();
    let run =
        sandbox.run(&format!("bert answer --model {model} --input {model}/answers.jsonl {flags}"));
    let (found, expected) =
        (lines(&run.exits(0).stdout), read_lines(sandbox.path(model).join("answers.jsonl")));
    assert_eq!(
        found.iter().map(span).collect::<Vec<_>>(),
        expected.iter().map(span).collect::<Vec<_>>()
    );
    for (found, expected) in found.iter().zip(&expected) {
        let ratio = found["score"].as_f64().unwrap() / expected["score"].as_f64().unwrap();
        assert!((ratio - 1.0).abs() < tolerance, "{model}: {found}, not {}", expected["score"]);
    }
}

fn tiny_checkpoints_give_the_pipelines_answers() -> Outcome {
    ["gelu", "gelu_new", "relu"]
        .into_iter()
        .for_each(|model| check_tiny("--device cpu", model, 2e-5));
    Ok(())
}

/// The pipeline's answers with their passages: 200 of one window, and then 28 of more.
pub fn reference() -> Result<Vec<Value>, Skip> {
    let read =
        |file| Ok(serde_json::from_slice::<Value>(&fs::read(need::data(file)?).unwrap()).unwrap());
    let (squad, reference) =
        (read("squad/xquad.en.json")?, read("reference/distilbert-squad.json")?);
    let list = |value: &Value| value.as_array().unwrap().clone();
    let paragraphs: Vec<_> =
        list(&squad["data"]).iter().flat_map(|article| list(&article["paragraphs"])).collect();
    let mut all =
        [list(&reference["answers"]), list(&reference["multi_window"]["answers"])].concat();
    for answer in &mut all {
        let asks = |paragraph: &&Value| {
            paragraph["qas"].as_array().unwrap().iter().any(|asked| asked["id"] == answer["id"])
        };
        answer["context"] = paragraphs.iter().find(asks).unwrap()["context"].clone();
    }
    Ok(all)
}

/// Asserts that at least `share` of the answers are the reference's, and so of those of many windows.
pub fn check_real(sandbox: &Sandbox, flags: &str, share: f64) -> Outcome {
    let expected = reference()?;
    sandbox.write("questions.jsonl", join_lines(&expected));
    let found = lines(
        &sandbox.run(&format!("bert answer --input questions.jsonl {flags}")).exits(0).stdout,
    );
    assert!(found.iter().map(|line| &line["id"]).eq(expected.iter().map(|line| &line["id"])));
    let same =
        |from| found.iter().zip(&expected).skip(from).filter(|(a, b)| span(a) == span(b)).count();
    let gap = |(a, b): (&Value, &Value)| {
        (a["score"].as_f64().unwrap() - b["score"].as_f64().unwrap()).abs()
    };
    let gap = found.iter().zip(&expected).map(gap).fold(0.0, f64::max);
    println!(
        "bert {flags}: {} of 228 answers, {} of 28 of many windows; scores within {gap:.5}",
        same(0),
        same(200)
    );
    assert!(same(0) as f64 >= share * 228.0 && same(200) as f64 >= share * 28.0 && gap < 0.05);
    Ok(())
}

fn the_real_model_gives_the_pipelines_answers() -> Outcome {
    check_real(&with_models()?, "--device cpu", 0.99)
}

fn the_cpu_is_announced_and_never_stands_in_for_a_gpu() -> Outcome {
    need::no_gpu()?;
    let (sandbox, line) = (sandbox(), "bert answer --model gelu --question What? --context river");
    let run = sandbox.run(line).exits(0);
    assert_eq!(run.stdout, "river\n  characters 0 to 5, score 0.266\n");
    assert_says!(run.stderr, "running on the CPU, because");
    sandbox.run(&format!("{line} --device 0")).fails(4);
    Ok(())
}

fn a_bad_question_is_a_clear_error() -> Outcome {
    let sandbox = sandbox();
    let ask = |question: &str, context: &str| {
        let mut command = sandbox.command("bert answer --model gelu --device cpu --json");
        Run::of(command.args(["--question", question, "--context", context]))
    };
    assert_says!(ask(" \t", "river").fails(1), "the question is empty");
    assert_says!(ask("\u{200b}", "river").fails(1), "the question is empty");
    assert_says!(ask("What?", "").fails(1), "the context is empty");
    let words = |count| "cat ".repeat(count);
    assert_says!(
        ask(&words(190), &words(500)).fails(1),
        "too long: it has 190 tokens",
        "leaves it 189"
    );
    assert_says!(ask(&words(381), "river").fails(1), "leaves it 380");
    assert_says!(ask(&words(380), "--river").fails(1), "leaves it 378");
    assert_eq!(ask(&words(380), "river").exits(0).json()["answer"], "river");
    Ok(())
}

fn every_form_of_input_gives_the_same_lines() -> Outcome {
    let sandbox = sandbox();
    let mut records = read_lines(sandbox.path("gelu/answers.jsonl"));
    for (record, id) in
        records.iter_mut().zip([json!("=1+1"), json!(7), json!("007"), json!(["a"])])
    {
        record["id"] = id;
    }
    let answer = |bytes: &[u8]| {
        sandbox.write("in", bytes);
        sandbox.run("bert answer --model gelu --device cpu --input in").exits(0).stdout
    };
    let (plain, expected) = (join_lines(&records), answer(join_lines(&records).as_bytes()));
    assert!(
        lines(&expected)
            .iter()
            .map(|line| (&line["id"], span(line)))
            .eq(records.iter().map(|line| (&line["id"], span(line))))
    );

    let paragraph = |record: &Value| json!({"context": record["context"], "qas": [{"id": record["id"], "question": record["question"]}]});
    let squad =
        json!({"data": [{"paragraphs": records.iter().map(paragraph).collect::<Vec<_>>()}]});
    let windows = format!("\u{feff}\r\n{}", plain.replace('\n', "\r\n\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for form in
        [format!("{squad:#}").into(), format!("{:#}", json!(records)).into(), windows.into(), utf16]
    {
        assert_eq!(answer(&form), expected);
    }
    Ok(())
}

fn a_bad_record_keeps_its_place_and_loses_no_other() -> Outcome {
    let sandbox = sandbox();
    let good = r#"{"question": "What?", "context": "river"}"#;
    let input =
        [good, "{cut", r#"{"id": 3, "question": "", "context": "x"}"#, "[]", good].join("\n");
    sandbox.write("in", &input);
    let line = "bert answer --model gelu --device cpu --input in";
    assert_says!(sandbox.run(&format!("{line} -o out")).fails(1), "3 of 5 records", "in, line 2");
    let found = read_lines(sandbox.path("out"));
    assert_eq!(
        (found.len(), &found[2]["id"], &found[4]["answer"]),
        (5, &json!(3), &json!("river"))
    );
    assert_says!(found[2]["error"], "line 3: the question is empty");

    // Neither the input nor an earlier output is harmed by a run that fails.
    assert_says!(sandbox.run(&format!("{line} -o ./in")).fails(1), "both the input and the output");
    for (bytes, phrase) in [
        (&b"{\n\"data\": [\n"[..], "neither JSON nor JSON Lines"),
        (b"{}\ncaf\xe9", "not UTF-8 text, from line 2"),
    ] {
        sandbox.write("bad", bytes);
        assert_says!(sandbox.run("bert answer --model gelu --input bad -o out").fails(1), phrase);
    }
    assert_eq!(
        (fs::read_to_string(sandbox.path("in")).unwrap(), read_lines(sandbox.path("out"))),
        (input, found)
    );
    Ok(())
}

fn eval_scores_in_percent() -> Outcome {
    let sandbox = sandbox();
    let with = |answers| json!({"question": "What?", "context": "river", "answers": answers});
    let records =
        [json!([{"text": "The River."}]), json!({"text": ["sea", "river bank east"]}), json!([])]
            .map(with);
    sandbox.write("in", join_lines(&records));
    let line = "bert eval --model gelu --device cpu --squad in --json";
    let scores = sandbox.run(&format!("{line} --limit 2")).exits(0).json();
    assert_eq!(scores, json!({"exact_match": 50.0, "f1": 75.0, "count": 2}));
    assert_says!(sandbox.run(line).fails(1), "line 3: it has no right answer");
    Ok(())
}
