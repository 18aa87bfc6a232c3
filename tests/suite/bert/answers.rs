//! `answer` and `eval`, against the `transformers` pipeline.

use std::{
    fs::{self, File},
    io::Write,
    process::Stdio,
};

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
    a_tensorrt_that_is_named_and_absent_is_an_error,
    input_beyond_a_limit_is_refused,
    nothing_that_is_shown_has_a_control_character_or_a_password,
    an_output_replaces_no_model_and_no_log,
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
    sandbox.run("bert bench --model gelu").fails(4);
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

fn a_tensorrt_that_is_named_and_absent_is_an_error() -> Outcome {
    let mut sandbox = sandbox();
    sandbox.set("TRT_LIBRARY", "absent");
    let line = "bert answer --model gelu --question What? --context river";
    assert_says!(sandbox.run(line).fails(4), "absent");
    assert!(sandbox.run(&format!("{line} --device cpu")).exits(0).stdout.starts_with("river"));
    Ok(())
}

fn input_beyond_a_limit_is_refused() -> Outcome {
    let sandbox = sandbox();
    let line = "bert answer --model gelu --device cpu --input";
    let mut command = sandbox.command(&format!("{line} -"));
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut endless, block) = (child.stdin.take().unwrap(), "y\n".repeat(1 << 19));
    let blocks = (0..2048).take_while(|_| endless.write_all(block.as_bytes()).is_ok()).count();
    drop(endless);
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), blocks), (Some(1), 1024));
    assert_says!(
        String::from_utf8_lossy(&ended.stderr),
        "standard input is over the limit of 1 GiB"
    );

    // The file is sparse, and is refused unread.
    File::create(sandbox.path("huge")).unwrap().set_len(9 << 30).unwrap();
    assert_says!(sandbox.run(&format!("{line} huge")).fails(1), "over the limit of 8 GiB");
    let passage = json!({"question": "What?", "context": "cat ".repeat(3 << 20)});
    for (text, phrase) in [
        ("\n".repeat(20_000_001), "over the limit of 20000000 lines or records"),
        (format!("[{}0]", "0,".repeat(20_000_000)), "over the limit of 20000000 lines or records"),
        (passage.to_string(), "the context is over the limit of 8 MiB"),
        (format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)), "not a JSON object"),
    ] {
        sandbox.write("in", text);
        let message = sandbox.run(&format!("{line} in")).fails(1);
        assert!(message.len() < 200);
        assert_says!(message, phrase);
    }

    super::models::copy_checkpoint(&sandbox, "own");
    sandbox.link("own/tokenizer_config.json", "/dev/zero");
    let run = sandbox.run("bert answer --model own --device cpu --question a --context b");
    assert_says!(run.fails(1), "tokenizer_config.json is over the limit of 16 MiB");
    Ok(())
}

fn nothing_that_is_shown_has_a_control_character_or_a_password() -> Outcome {
    let (sandbox, word) = (sandbox(), "ri\u{1b}\u{7}\u{7f}\u{9b}\u{8}ver");
    let run = |line: &str, last: &str| {
        let run = Run::of(sandbox.command(line).arg(last));
        let shown = format!("{}{}", run.stdout, run.stderr);
        assert!(shown.matches(char::is_control).all(|found| found == "\n"), "{shown:?}");
        assert!(!shown.contains("secret"), "{shown}");
        run
    };
    let ask = "bert answer --model gelu --device cpu --question What?";
    let plain = run(&format!("{ask} --context"), word).exits(0).stdout;
    assert!(plain.starts_with("ri\\u{1b}\\u{7}\\u{7f}\\u{9b}\\u{8}ver\n"), "{plain}");
    assert_eq!(run(&format!("{ask} --json --context"), word).exits(0).json()["answer"], word);

    let name = format!("{word}\r\nhelp: forged");
    let good = json!({"id": [word], "question": "What?", "context": word});
    sandbox.write(&name, format!("{good}\n{{\n"));
    let many = run("bert answer --model gelu --device cpu --input", &name).exits(1);
    assert_eq!(many.json_lines()[0]["id"], json!([word]));
    assert!(!many.stderr.contains("\nhelp: forged"));

    for flag in ["--model", "--weights", "--tokenizer", "--revision", "--prompt-name", "--batch"] {
        for value in [word, "https://me:secret@host/model?token=secret"] {
            let model =
                if ["--model", "--revision"].contains(&flag) { "" } else { " --model gelu" };
            let failed = run(&format!("bert embed --device cpu --text a{model} {flag}"), value);
            assert!(matches!(failed.code, Some(1 | 2)), "{failed:?}");
        }
    }
    Ok(())
}

fn an_output_replaces_no_model_and_no_log() -> Outcome {
    let sandbox = sandbox();
    super::models::copy_checkpoint(&sandbox, "own");
    assert_says!(
        sandbox.run("bert export --model own -o own/model.safetensors").fails(1),
        "is not an ONNX model"
    );
    sandbox.run("bert export --model own -o own/m.onnx").exits(0);
    let ask = "bert answer --weights own/m.onnx --device cpu --question What? --context river -o";
    assert_says!(
        sandbox.run(&format!("{ask} own/m.onnx")).fails(1),
        "both the input and the output"
    );

    let log = File::options().append(true).open(sandbox.write("log", "earlier\n")).unwrap();
    Run::of(sandbox.command(&format!("{ask} /dev/stdout")).stdout(log)).exits(0);
    assert!(fs::read_to_string(sandbox.path("log")).unwrap().starts_with("earlier\nriver\n"));
    Ok(())
}
