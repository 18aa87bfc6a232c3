//! Too many clients, clients that stall or vanish, signals and GPU faults.

use std::{
    io::{Read, Write},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use trt::Flavor;

use super::{
    Server, head, request,
    tei::{vectors, with_embedder},
};
use crate::{
    bert::vectors::settings::assert_near,
    gate::foreign,
    support::{Outcome, assert_says, doubles, repository, tests},
};

tests! {
    at_ten_times_its_capacity_each_request_gets_its_own_answer_or_a_quick_refusal,
    stalled_bodies_hold_only_the_budget_of_bytes,
    unread_replies_stop_even_small_requests,
    work_that_nobody_waits_for_is_dropped,
    a_signal_lets_running_requests_finish,
    a_gpu_fault_fails_its_request_and_ends_the_server,
}

/// Has 40 clients ask a server for vectors that has a `--queue` of 4, while others stall or vanish.
/// Its memory may grow by `growth` kB while 260 MB are sent to it.
pub fn check_ten_times_its_capacity(server: &Server, tolerance: f32, growth: usize) {
    let words = ["cat", "river", "bridge", "mat", "東京", "was", "café"];
    let case = |seed: usize| {
        let text = |n: usize| {
            Vec::from_iter((0..2 + n % 37).map(|at| words[(n * at + n / 7) % 7])).join(" ")
        };
        let texts = Vec::from_iter((0..1 + seed % 12).map(|at| text(seed * 13 + at)));
        let body = json!({"inputs": texts, "dimensions": 8 + seed % 9, "normalize": !seed.is_multiple_of(4)});
        let (status, alone) = server.post("/embed", &body);
        assert_eq!(status, 200);
        // The padding would show in the memory if any of it were kept.
        (format!("{body}{}", " ".repeat(50_000)), vectors(&alone))
    };
    let cases = Vec::from_iter((0..41).map(case));
    let whole = |index: usize| head("/embed", cases[index % 41].0.len(), "") + &cases[index % 41].0;

    // It returns how long each refusal took.
    let client = |client: usize, rounds: usize| {
        let (mut held, mut refusals) = (None, Vec::new());
        for index in client * rounds..(client + 1) * rounds {
            match index % 10 {
                0 => drop(server.connect(&whole(index))),
                1 => held = Some(server.connect(whole(index).trim_end())),
                2 => held = Some(server.connect(&whole(index))),
                _ => {}
            }
            let ((body, expected), started) = (&cases[index % 41], Instant::now());
            match server.post("/embed", body) {
                (200, reply) => assert_near(&vectors(&reply), expected, tolerance),
                (429, reply) if reply["error_type"] == "Overloaded" => {
                    refusals.push(started.elapsed())
                }
                other => panic!("{other:?}"),
            }
        }
        drop(held);
        refusals
    };
    let flood = |rounds: usize| {
        let mut refusals: Vec<_> = thread::scope(|threads| {
            let all =
                Vec::from_iter((0..40).map(|index| threads.spawn(move || client(index, rounds))));
            all.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        assert!((1..40 * rounds).contains(&refusals.len()), "{} were refused", refusals.len());
        refusals.sort();
        server.until("trt_text_queue", 0.0);
        server.until("trt_bytes_in_flight", 0.0);
        (refusals.len(), refusals[refusals.len() * 9 / 10], server.memory())
    };
    let ((_, _, before), (refused, slow, after)) = (flood(20), flood(100));
    println!(
        "serve: refused {refused} of 4000, 90% within {slow:.1?}; {before} kB, then {after} kB"
    );
    assert!(slow < Duration::from_secs(1) && after < before + growth);
}

fn at_ten_times_its_capacity_each_request_gets_its_own_answer_or_a_quick_refusal() -> Outcome {
    let server = Server::start(&with_embedder(), "--model own --device cpu --queue 4");
    check_ten_times_its_capacity(&server, 1e-4, 30_000);
    Ok(())
}

fn stalled_bodies_hold_only_the_budget_of_bytes() -> Outcome {
    let flags = "--model own --device cpu --max-bytes 500000 --max-bytes-in-flight 1000000";
    let server = Server::start(&with_embedder(), flags);
    // The rest is room for a reply of /metrics, which would otherwise push out a body that still comes.
    let stall = || server.connect(&(head("/embed", 500_000, "") + &" ".repeat(480_000)));
    let stalled = [stall(), stall()];
    server.until("trt_bytes_in_flight", 960_000.0);
    let ask =
        |blanks| server.post("/embed", format!(r#"{{"inputs": "a"}}{}"#, " ".repeat(blanks))).0;
    assert_eq!([ask(50_000), ask(0), server.ready()], [503, 200, 200]);
    drop(stalled);
    server.until("trt_bytes_in_flight", 0.0);
    assert_eq!(ask(50_000), 200);
    Ok(())
}

fn unread_replies_stop_even_small_requests() -> Outcome {
    let flags = "--model own --device cpu --max-bytes 1000000 --max-bytes-in-flight 2000000";
    let server = Server::start(&with_embedder(), flags);
    // The reply has 20 MB, which is far more than a socket holds.
    let mut lazy = server.connect(&request("/tokenize", &json!({"inputs": "a ".repeat(300_000)})));
    lazy.read_exact(&mut [0; 12]).unwrap();
    let ask = || server.post("/embed", json!({"inputs": "a"})).0;
    assert_eq!([ask(), server.ready()], [503, 200]);
    drop(lazy);
    server.until("trt_bytes_in_flight", 0.0);
    assert_eq!(ask(), 200);
    Ok(())
}

/// A request for this many texts of full length.
fn long(texts: usize) -> Value {
    json!({"inputs": vec![Vec::from_iter([2].into_iter().chain([9; 62]).chain([3])); texts]})
}

fn work_that_nobody_waits_for_is_dropped() -> Outcome {
    let flags = "--model own --device cpu --batch 1 --max-texts 60000 --max-bytes 9999999";
    for timeout in [1, 120] {
        let server = Server::start(&with_embedder(), &format!("{flags} --timeout {timeout}"));
        let mut client = server.connect(&request("/embed", &long(60_000)));
        if timeout == 1 {
            let mut status = [0; 12];
            client.read_exact(&mut status).unwrap();
            assert_eq!(&status, b"HTTP/1.1 503");
        } else {
            server.until("trt_text_tokenize_seconds_count", 1.0);
            // It has taken the whole queue.
            assert_eq!(server.post("/embed", long(1)).0, 429);
            drop(client);
        }
        server.until("trt_text_queue", 0.0);
        assert_eq!(server.post("/embed", long(1)).0, 200);
        assert!(server.metric("trt_text_batch_size_sum") < 60_000.0);
    }
    Ok(())
}

fn a_signal_lets_running_requests_finish() -> Outcome {
    let server = Server::start(&with_embedder(), "--model own --device cpu --batch 1");
    let _idle = server.connect("POST /emb");
    let mut client = server.connect(&request("/embed", &long(2000)));
    server.until("trt_text_tokenize_seconds_count", 1.0);
    server.terminate();
    let mut reply = String::new();
    client.read_to_string(&mut reply).unwrap();
    assert_eq!(vectors(&reply.split_once("\r\n\r\n").unwrap().1.parse().unwrap()).len(), 2000);
    let answered = Instant::now();
    assert_eq!(server.wait().0, Some(0));
    assert!(answered.elapsed() < Duration::from_secs(5));
    Ok(())
}

fn a_gpu_fault_fails_its_request_and_ends_the_server() -> Outcome {
    let double = doubles::newest(Flavor::Standard)?;
    let mut sandbox = double.sandbox();
    sandbox.link("vocab.txt", repository("tests/data/bert/gelu/vocab.txt"));
    sandbox.write("own.plan", foreign(double.release, "fixed\nencoder"));
    sandbox.set("DOUBLE_FAIL_AT", "2000").set("DOUBLE_FAIL_WITH", "719");
    let server = Server::start(&sandbox, "--weights own.plan --tokenizer vocab.txt");

    // The double's vector follows from the tokens, so an earlier output's memory would show.
    let [cat, mat, again] =
        ["cat", "mat", "cat"].map(|it| server.post("/embed", json!({"inputs": it})));
    assert!(cat.0 == 200 && cat != mat && cat == again, "{cat:?} {mat:?} {again:?}");

    // This request has begun, so the server must wait for it.
    let body = json!({"inputs": "cat"}).to_string();
    let mut late = server.connect(&head("/embed", body.len(), "expect: 100-continue\r\n"));
    late.read_exact(&mut [0; 25]).unwrap();
    let mut replies = (0..2000).map(|count| (count, server.post("/embed", &body)));
    let (count, (status, reply)) = replies.find(|(_, (status, _))| *status != 200).unwrap();
    assert!(count > 0 && status == 424, "{count}: {status} {reply}");
    assert_says!(reply["error"], "the GPU faulted");

    let health = server.agent.get(format!("http://{}/health", server.address)).call();
    assert!(health.is_err() || health.unwrap().status() == 503);
    let mut reply = String::new();
    late.write_all(body.as_bytes()).unwrap();
    late.read_to_string(&mut reply).unwrap();
    assert_says!(reply, "HTTP/1.1 424");
    let (code, log) = server.wait();
    assert_eq!(code, Some(5));
    assert_says!(log, "error: the GPU faulted", "719");
    Ok(())
}
