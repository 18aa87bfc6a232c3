//! The routes of TEI and OpenAI, against what Python's libraries gave.

use std::io::Read;

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::{Server, head};
use crate::{
    bert::{
        families::{self, agrees, model_of},
        models::copy_encoder,
        read_lines,
        vectors::{
            floats, least_cosine,
            settings::{Case, assert_near, unit},
        },
        with_models,
    },
    support::{Outcome, Run, Sandbox, assert_says, repository, tests},
};

tests! {
    every_family_and_task_gives_pythons_results,
    so_do_real_models,
    so_does_the_default_model_for_vectors,
    each_option_of_embed_is_obeyed,
    tokens_are_told_and_taken_back,
    failures_have_each_protocols_status_and_form,
    predict_tells_a_pair_from_a_batch,
    a_damaged_request_never_fails_the_server,
    without_a_key_a_web_page_gets_nothing,
    a_key_guards_all_but_the_health_routes,
}

impl Server {
    /// The reply to a request that must succeed.
    #[track_caller]
    fn ok(&self, path: &str, body: Value) -> Value {
        let (status, reply) = self.post(path, &body);
        assert_eq!(status, 200, "{body} gave {reply}");
        reply
    }
}

pub fn vectors(reply: &Value) -> Vec<Vec<f32>> {
    reply.as_array().unwrap().iter().map(floats).collect()
}

/// A sandbox with a tiny model for vectors in `own`, whose prompt `a` is that of a reference case.
pub fn with_embedder() -> Sandbox {
    let sandbox = Case::named("Normalize").sandbox();
    copy_encoder(&sandbox, "own");
    sandbox.write("own/config_sentence_transformers.json", r#"{"prompts": {"a": "What is: "}}"#);
    sandbox
}

fn embedder(flags: &str) -> Server {
    Server::start(&with_embedder(), format!("--model own --device cpu {flags}").trim_end())
}

/// Checks the cases of tools/bert/families.py whose tasks TEI has.
pub fn check_cases(cases: &[Value], flags: &str, tolerance: f64) {
    let sandbox = families::sandbox();
    let is_served = |case: &&Value| !matches!(case["command"][0].as_str(), Some("tag" | "answer"));
    let cases = Vec::from_iter(cases.iter().filter(is_served));
    assert!(!cases.is_empty());
    for cases in cases.chunk_by(|a, b| a["model"] == b["model"]) {
        let server = Server::start(&sandbox, &format!("--model {} {flags}", model_of(cases[0])));
        cases.iter().for_each(|case| check_case(&server, case, tolerance));
    }
}

fn check_case(server: &Server, case: &Value, tolerance: f64) {
    let [command, input, output] =
        ["command", "input", "output"].map(|key| case[key].as_array().unwrap());
    let texts = Vec::from_iter(input.iter().map(|it| &it["text"]));
    let is_raw = command.contains(&json!("--raw-scores"));
    let check = |found: Value, expected: Value| {
        assert!(agrees(&found, &expected, tolerance), "{found}\nis not\n{expected}");
    };
    let column = |key| output.iter().map(|it| it[key].clone()).collect();
    match command[0].as_str().unwrap() {
        "embed" => {
            let found = server.ok("/embed", json!({"inputs": texts, "truncate": true}));
            let expected = vectors(&column("embedding"));
            assert_near(&vectors(&found), &unit(&expected, expected[0].len()), tolerance as f32);
        }
        "classify" => {
            let pair = |it: &Value| {
                Vec::from_iter(["text", "text_pair"].iter().filter_map(|key| it.get(key).cloned()))
            };
            let inputs = Vec::from_iter(input.iter().map(pair));
            let body = json!({"inputs": inputs, "truncate": true, "raw_scores": is_raw});
            check(server.ok("/predict", body), column("labels"));
        }
        _ => {
            let ask = |is_raw| {
                let mut body = json!({"query": command[2], "texts": texts, "truncate": true});
                (body["raw_scores"], body["return_text"]) = (json!(is_raw), json!(is_raw));
                let mut found = server.ok("/rerank", body).as_array().unwrap().clone();
                assert!(found.is_sorted_by(|a, b| a["score"].as_f64() >= b["score"].as_f64()));
                found.sort_by_key(|it| it["index"].as_u64());
                found
            };
            let (raw, usual) = (ask(true), ask(false));
            assert_eq!([raw.len(), usual.len()], [output.len(); 2]);
            // One reranker's own scores are a tanh, and those of the others are logits.
            let is_tanh = case["model"] == "bert-rerank" && !is_raw;
            for expected in output {
                let index = expected["index"].as_u64().unwrap() as usize;
                let score = expected["score"].as_f64().unwrap();
                let logit = if is_tanh { score.atanh() } else { score };
                let sigmoid = (1.0 + (-logit).exp()).recip();
                check(raw[index].clone(), json!({"score": logit, "text": texts[index]}));
                check(usual[index].clone(), json!({"score": sigmoid, "text": null}));
            }
        }
    }
}

fn every_family_and_task_gives_pythons_results() -> Outcome {
    check_cases(&families::tiny_cases(), "--device cpu", 2e-5);
    Ok(())
}

fn so_do_real_models() -> Outcome {
    check_cases(&families::real_cases()?, "--device cpu", 2e-4);
    Ok(())
}

/// Serves MiniLM, and checks its vectors against those of sentence-transformers.
pub fn check_minilm(sandbox: &Sandbox, flags: &str, least: f64) -> Server {
    let flags = format!("--model sentence-transformers/all-MiniLM-L6-v2 {flags}");
    let server = Server::start(sandbox, &flags);
    let expected = read_lines(repository("tests/data/bert/minilm-vectors.jsonl"));
    let texts = Vec::from_iter(expected.iter().map(|line| &line["text"]));
    let found = vectors(&server.ok("/embed", json!({"inputs": texts, "truncate": true})));
    let found = Vec::from_iter(found.iter().map(|row| json!({"embedding": row})));
    let cosine = least_cosine(&found, &expected);
    println!("/embed {flags}: the least cosine to the reference is {cosine:.6}");
    assert!(cosine >= least);
    server
}

fn so_does_the_default_model_for_vectors() -> Outcome {
    check_minilm(&with_models()?, "--device cpu", 0.9999);
    Ok(())
}

fn each_option_of_embed_is_obeyed() -> Outcome {
    let (plain, cutting) = (embedder(""), embedder("--auto-truncate"));
    let texts = Case::named("Normalize").texts().clone();
    let of = |name| Case::named(name).vectors();
    let raw = of("no Normalize");
    for (mut body, expected) in [
        (json!({}), unit(&raw, 16)),
        (json!({"normalize": false, "truncation_direction": "Right"}), raw.clone()),
        (json!({"dimensions": 4, "prompt_name": null}), unit(&raw, 4)),
        (json!({"prompt_name": "a"}), unit(&of("a default prompt"), 16)),
    ] {
        body["inputs"] = texts.clone();
        assert_near(&vectors(&cutting.ok("/", body.clone())), &expected, 1e-4);
        assert_near(&vectors(&plain.ok("/embed", body)), &expected, 1e-4);
    }
    let long = json!(["cat", "cat ".repeat(63)]);
    let openai =
        |truncate| plain.post("/v1/embeddings", json!({"input": long, "truncate": truncate})).0;
    assert_eq!([false, true].map(openai), [400, 200]);
    assert_eq!(cutting.post("/embed", json!({"inputs": long, "truncate": false})).0, 422);
    assert_eq!(plain.post("/embed", json!({"inputs": long})).0, 422);
    assert_eq!(
        plain.ok("/embed", json!({"inputs": long, "truncate": true})),
        cutting.ok("/embed", json!({"inputs": long}))
    );

    // Each of these words is one token, and 62 fit.
    let words = |cats, mats| ["cat ".repeat(cats), "mat ".repeat(mats)].concat();
    for (side, kept) in [("left", words(22, 40)), ("right", words(40, 22))] {
        let cut =
            cutting.ok("/embed", json!({"inputs": words(40, 40), "truncation_direction": side}));
        assert_eq!(cut, plain.ok("/embed", json!({"inputs": kept})));
    }
    let info: Value = serde_json::from_str(&cutting.get("/info", &[]).1).unwrap();
    let expected = json!({
        "model_id": "own", "model_dtype": "float32", "model_type": {"embedding": {"pooling": "mean"}},
        "max_input_length": 64, "max_client_batch_size": 2048, "auto_truncate": true,
    });
    assert!(agrees(&info, &expected, 0.0), "{info}");
    Ok(())
}

fn tokens_are_told_and_taken_back() -> Outcome {
    let server = embedder("");
    let tokens = server.ok("/tokenize", json!({"inputs": "Café  cat"}));
    let expected = json!([[
        {"text": "[CLS]", "special": true, "start": null, "stop": null},
        {"text": "Café", "special": false, "start": 0, "stop": 5},
        {"text": "cat", "special": false, "start": 7, "stop": 10},
        {"text": "[SEP]", "special": true},
    ]]);
    assert!(agrees(&tokens, &expected, 0.0), "{tokens}");
    let bare = json!({"inputs": ["cat", ""], "add_special_tokens": false, "prompt_name": "a"});
    let bare = server.ok("/tokenize", bare);
    assert!(
        bare[0][0]["text"] == "What" && bare[0].as_array().unwrap().last().unwrap()["stop"] == 12
    );

    let ids = Vec::from_iter(tokens[0].as_array().unwrap().iter().map(|it| it["id"].clone()));
    let expected = vectors(&server.ok("/embed", json!({"inputs": ["Café  cat", "Café  cat"]})));
    let mixed = server.ok("/embed", json!({"inputs": [ids, "Café  cat"]}));
    assert_near(&vectors(&mixed), &expected, 1e-5);
    let reply = server.ok("/v1/embeddings", json!({"input": ids, "model": "any"}));
    assert_near(&[floats(&reply["data"][0]["embedding"])], &expected[..1], 1e-5);
    assert_eq!(reply["usage"], json!({"prompt_tokens": 4, "total_tokens": 4}));

    // These could only be another tokenizer's.
    for foreign in [json!(ids[1..3]), json!([ids[0], 99_999, ids[3]]), json!([[]])] {
        let (status, reply) = server.post("/v1/embeddings", json!({"input": foreign}));
        assert_eq!(status, 400);
        assert_says!(reply["error"]["message"], "not this model's", "LangChain");
    }
    assert_eq!(server.post("/embed", json!({"inputs": ids, "prompt_name": "a"})).0, 422);
    Ok(())
}

fn failures_have_each_protocols_status_and_form() -> Outcome {
    let server = embedder("--max-texts 2 --max-bytes 2000");
    let with = |key: &str, value: Value| json!({"inputs": "cat", key: value});
    for (path, body, status, kind, phrase) in [
        ("/embed", json!({"inputs": []}), 400, "Empty", "empty"),
        ("/tokenize", json!({"inputs": []}), 400, "Empty", "empty"),
        ("/embed", json!([]), 400, "Validation", "not a JSON object"),
        ("/embed", json!({"inputs": ["a", "b", "c"]}), 413, "Validation", "at most 2"),
        ("/embed", json!({"inputs": "a".repeat(2000)}), 413, "Validation", "over 2000 bytes"),
        ("/embed", json!({"inputs": "cat ".repeat(63)}), 422, "Validation", "--auto-truncate"),
        ("/embed", json!({"inputs": 1}), 422, "Validation", "is not a string"),
        ("/embed", with("dimensions", json!(17)), 422, "Validation", "from 1 to 16"),
        ("/embed", with("prompt_name", json!("b")), 422, "Validation", "no prompt named"),
        ("/embed", with("normalise", json!(false)), 422, "Validation", "normalise"),
        ("/embed", with("truncation_direction", json!("up")), 422, "Validation", "left"),
        ("/rerank", json!({"query": "a", "texts": ["b"]}), 424, "Backend", "serves /embed"),
        ("/predict", json!({"inputs": "a"}), 424, "Backend", "serves /embed"),
        ("/embed_sparse", json!({"inputs": "a"}), 404, "Validation", "/tokenize"),
    ] {
        let (found, reply) = server.post(path, &body);
        assert_eq!((found, &reply["error_type"]), (status, &json!(kind)), "{body} gave {reply}");
        assert_says!(reply["error"].as_str().unwrap(), phrase);
    }
    for (body, status) in [(json!({"input": []}), 400), (json!({"input": "a".repeat(2000)}), 413)] {
        let (found, reply) = server.post("/v1/embeddings", body);
        assert_eq!((found, &reply["error"]["type"]), (status, &json!("invalid_request_error")));
    }
    let (status, reply) = server.post("/embed", json!({"text": 1}));
    assert_eq!((status, reply.as_object().unwrap().len()), (400, 1));

    server.ok("/embed", json!({"inputs": ["cat", "the cat"]}));
    for (series, value) in [
        (r#"trt_refusals_total{status="424"}"#, 2.0),
        (r#"trt_text_request_seconds_count{route="/embed"}"#, 1.0),
        ("trt_text_queue", 0.0),
        ("trt_bytes_in_flight", 0.0),
        ("trt_ready", 1.0),
        // The request with too many dimensions has run too.
        ("trt_text_tokens_total", 10.0),
    ] {
        server.until(series, value);
    }
    Ok(())
}

fn predict_tells_a_pair_from_a_batch() -> Outcome {
    let server = Server::start(&families::sandbox(), "--model distilbert-classify --device cpu");
    let predict = |inputs: Value| server.ok("/", json!({"inputs": inputs}));
    let batch = predict(json!([["cat"], ["cat", "river"]]));
    let each = json!([predict(json!("cat")), predict(json!(["cat", "river"]))]);
    assert!(agrees(&batch, &each, 1e-5) && !agrees(&batch[0], &batch[1], 1e-5));
    for (inputs, status) in [(json!(["a", "b", "c"]), 422), (json!([[]]), 422), (json!([]), 400)] {
        assert_eq!(server.post("/predict", json!({"inputs": inputs})).0, status);
    }
    let info: Value = serde_json::from_str(&server.get("/info", &[]).1).unwrap();
    let labels = &info["model_type"]["classifier"];
    assert_eq!(labels["label2id"][labels["id2label"]["2"].as_str().unwrap()], 2);
    Ok(())
}

fn a_damaged_request_never_fails_the_server() -> Outcome {
    let (server, mut random) = (embedder(""), SmallRng::seed_from_u64(1));
    let requests = [
        ("/embed", r#"{"inputs": ["cat", [2, 9, 3]], "dimensions": 4, "truncate": true}"#),
        ("/embed", r#"{"texts": ["cat"], "id": [1], "prompt_name": "a"}"#),
        ("/", r#"{"inputs": {"source_sentence": "a", "sentences": ["b"]}, "parameters": {}}"#),
        ("/tokenize", r#"{"inputs": ["caf\u00e9"], "add_special_tokens": false}"#),
        ("/v1/embeddings", r#"{"input": [[2, 9, 3]], "encoding_format": "base64"}"#),
    ];
    let pieces =
        ["", "[]", "null", "0", "-", "99999999999", "\\ud800", "\"", "{}", ",", "e9", "\0"];
    let mut successes = 0;
    for _ in 0..500 {
        let (path, whole) = *requests.choose(&mut random).unwrap();
        let (mut body, start) = (whole.to_owned(), random.random_range(0..whole.len()));
        let end = whole.len().min(start + random.random_range(0..6));
        body.replace_range(start..end, pieces.choose(&mut random).unwrap());
        let (status, reply) = server.post(path, &body);
        assert!(matches!(status, 200 | 400 | 422), "{body} gave {status} {reply}");
        successes += usize::from(status == 200);
    }
    assert!(successes > 20);
    let clean = server.post("/embed", requests[0].1);
    assert_eq!(server.post("/embed", format!("\u{feff}{}\r\n ", requests[0].1)), clean);
    Ok(())
}

fn without_a_key_a_web_page_gets_nothing() -> Outcome {
    let server = embedder("");
    for header in
        [("origin", "http://a.test"), ("sec-fetch-site", "cross-site"), ("host", "a.test")]
    {
        assert_eq!(
            [server.get("/info", &[header]).0, server.get("/health", &[header]).0],
            [403, 200]
        );
    }
    // A site that points its own name at this machine counts as the same origin.
    let mut status = [0; 12];
    server.connect(&head("/embed", 0, "origin: http://x\r\n")).read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 403");
    Ok(())
}

fn a_key_guards_all_but_the_health_routes() -> Outcome {
    let mut sandbox = with_embedder();
    let by_flag = embedder("--api-key 0123456789abcdef");
    sandbox.set("TRT_API_KEY", "0123456789abcdef\r\n");
    for server in [by_flag, Server::start(&sandbox, "--model own --device cpu")] {
        let status = |path, key| server.get(path, &[("authorization", key)]).0;
        for wrong in ["", "Bearer 0123456789abcde", "Bearer 0123456789abcdefg", "0123456789abcdef"]
        {
            let paths = ["/info", "/metrics", "/other", "/health", "/ready"];
            assert_eq!(paths.map(|path| status(path, wrong)), [401, 401, 401, 200, 200]);
        }
        assert_eq!(server.post("/embed", json!({"inputs": "cat"})).0, 401);
        assert_eq!(status("/info", "bearer 0123456789abcdef"), 200);
    }
    let mut empty = sandbox.command("bert serve --port 0 --model own");
    assert_says!(Run::of(empty.env("TRT_API_KEY", "")).fails(1), "the API key is empty");
    Ok(())
}
