//! Our own requests, and the limits on connections.

use std::{
    fs,
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{Server, head};
use crate::{
    bert::{
        join_lines, lines,
        models::{copy_checkpoint, copy_encoder},
        read_lines, sandbox, span,
        vectors::{
            floats, least_cosine,
            settings::{Case, assert_near, unit},
        },
    },
    support::{Outcome, assert_says, tests},
};

tests! {
    each_client_gets_its_own_answer,
    bad_requests_get_their_status_and_harm_no_other,
    a_full_queue_refuses_and_a_signal_lets_it_finish,
    overload_costs_no_memory,
    vectors_are_served_too,
    it_is_not_ready_until_it_is_warm,
    each_field_is_obeyed_or_refused,
    slow_and_idle_clients_hold_up_nobody,
    every_connection_has_deadlines,
}

fn each_client_gets_its_own_answer() -> Outcome {
    let sandbox = sandbox();
    let words = ["cat", "river", "bridge", "mat", "東京", "was", "café"];
    let passage = |seed: usize| {
        (0..3 + seed).map(|at| words[(seed * at + at / 3) % 7]).collect::<Vec<_>>().join(" ")
    };
    let requests: Vec<_> =
        (0..128).map(|id| json!({"id": id, "question": "What?", "context": passage(id)})).collect();
    sandbox.write("in", join_lines(&requests));
    let expected = lines(
        &sandbox.run("bert answer --model gelu --device cpu --input in --batch 1").exits(0).stdout,
    );

    for (index, status, reply) in
        Server::start(&sandbox, "--model gelu --device cpu").crowd(64, 4, &requests)
    {
        assert_eq!(
            (status, &reply["id"], span(&reply)),
            (200, &json!(index), span(&expected[index]))
        );
    }
    Ok(())
}

fn bad_requests_get_their_status_and_harm_no_other() -> Outcome {
    let sandbox = sandbox();
    let server = Server::start(&sandbox, "--model gelu --device cpu --max-bytes 5000");
    let ask = |question: &str, context: &str| json!({"question": question, "context": context});
    let cases = [
        (ask("What?", "river"), 200, "river"),
        (ask("", "river"), 400, "the question is empty"),
        (ask(&"cat ".repeat(400), "river"), 400, "the question is too long"),
        (json!({"question": 5}), 400, "is not a string"),
        (json!({"question": "What?", "context": "river", "top_k": 2}), 400, "top_k"),
        (ask("What?", &"x".repeat(3_000_000)), 413, "over 5000 bytes"),
    ];
    for (index, status, reply) in server.crowd(10, 5, &cases.clone().map(|case| case.0)) {
        assert_eq!(status, cases[index].1);
        assert_says!(reply, cases[index].2);
    }
    assert_eq!(
        [server.post("/answer", "{").0, server.post("/embed", "{}").0, server.post("/other", "").0],
        [400, 404, 404]
    );
    let port = server.address.rsplit(':').next().unwrap();
    assert_says!(
        sandbox.run(&format!("bert serve --port {port}")).fails(1),
        "cannot listen on",
        "--port"
    );
    Ok(())
}

fn a_full_queue_refuses_and_a_signal_lets_it_finish() -> Outcome {
    let server =
        Server::start(&sandbox(), "--model gelu --device cpu --queue 1 --max-bytes 999999");
    // Of two long requests, one takes the only place, and the other is refused before that ends.
    let long = json!({"question": "What?", "context": "cat ".repeat(100_000)});
    let mut replies = server.crowd(2, 1, &[long]);
    replies.sort_by_key(|(_, status, _)| *status);
    assert_eq!((replies[0].1, replies[1].1), (200, 503));
    assert_eq!(replies[1].2, json!({"error": "the queue is full"}));

    // It says to go on once it has begun to read the request.
    let (body, mut reply) = (r#"{"question": "What?", "context": "river"}"#, String::new());
    let mut slow = server.connect(&head("/answer", body.len(), "expect: 100-continue\r\n"));
    slow.read_exact(&mut [0; 25]).unwrap();
    assert_eq!(server.post("/answer", body).0, 200);

    server.terminate();
    slow.write_all(body.as_bytes()).and_then(|()| slow.read_to_string(&mut reply)).unwrap();
    assert_says!(reply, "200 OK", r#""answer":"river""#);
    assert_eq!(server.wait().0, Some(0));
    Ok(())
}

fn overload_costs_no_memory() -> Outcome {
    // It has the threads and the allocator of a machine with 16 cores.
    let mut sandbox = sandbox();
    sandbox.set("TOKIO_WORKER_THREADS", "16").set("MALLOC_ARENA_MAX", "128");
    Server::start(&sandbox, "--model gelu --device cpu --queue 8").check_overload(3);
    Ok(())
}

fn vectors_are_served_too() -> Outcome {
    let sandbox = sandbox();
    copy_encoder(&sandbox, "own");
    let (server, expected) = (
        Server::start(&sandbox, "--model own --device cpu"),
        read_lines(sandbox.path("gelu/vectors.jsonl")),
    );

    let each: Vec<_> = expected
        .iter()
        .map(|line| server.post("/embed", json!({"text": line["text"], "normalize": true})).1)
        .collect();
    let texts: Vec<_> = expected.iter().map(|line| &line["text"]).collect();
    let (_, all) = server.post("/embed", json!({"texts": texts, "normalize": true}));
    let listed: Vec<_> =
        all["embeddings"].as_array().unwrap().iter().map(|row| json!({"embedding": row})).collect();
    assert!(least_cosine(&each, &expected).min(least_cosine(&listed, &expected)) > 0.999_999);
    assert_eq!(all["truncated"], json!([false, false, false, true]));
    assert_eq!(server.post("/embed", json!({"texts": vec!["a"; 65]})).0, 400);
    Ok(())
}

fn it_is_not_ready_until_it_is_warm() -> Outcome {
    let sandbox = sandbox();
    copy_checkpoint(&sandbox, "own");
    // Opening the model waits at this pipe.
    let (config, path) =
        (fs::read(sandbox.path("own/config.json")).unwrap(), sandbox.path("own/config.json"));
    fs::remove_file(&path).unwrap();
    crate::support::Run::of(Command::new("mkfifo").arg(&path)).exits(0);

    let mut server = Server::listening(&sandbox, "--model own --device cpu");
    assert_eq!((server.ready(), server.post("/answer", "{}").0), (503, 503));
    fs::write(&path, config).unwrap();
    assert_says!(server.log.next().unwrap().unwrap(), "ready: POST");
    assert_eq!(server.ready(), 200);
    Ok(())
}

fn each_field_is_obeyed_or_refused() -> Outcome {
    let case = Case::named("Normalize");
    let sandbox = case.sandbox();
    copy_encoder(&sandbox, "own");
    sandbox.write("own/config_sentence_transformers.json", r#"{"prompts": {"a": "What is: "}}"#);
    let server = Server::start(&sandbox, "--model own --device cpu");
    let with = |fields: &str| format!(r#"{{"texts": {}{fields}}}"#, case.texts());

    let raw = Case::named("no Normalize").vectors();
    let start: Vec<_> = raw.iter().map(|vector| vector[..4].to_vec()).collect();
    for (fields, expected) in [
        ("", case.vectors()),
        (r#", "normalize": null, "prompt_name": "query""#, case.vectors()),
        (r#", "normalize": false"#, raw.clone()),
        (r#", "dimensions": 4"#, unit(&raw, 4)),
        (r#", "dimensions": 4, "normalize": false"#, start),
        (r#", "prompt_name": "a""#, unit(&Case::named("a default prompt").vectors(), 16)),
    ] {
        let (status, reply) = server.post("/embed", with(fields));
        assert_eq!(status, 200, "{reply}");
        let found: Vec<_> = reply["embeddings"].as_array().unwrap().iter().map(floats).collect();
        assert_near(&found, &expected, 1e-4);
    }
    assert_eq!(server.post("/embed", with(r#", "id": [7]"#)).1["id"], json!([7]));

    for (fields, phrase) in [
        (r#", "truncate": false"#, "truncate"),
        (r#", "text": "a""#, "both"),
        (r#", "texts": []"#, "given twice"),
        (r#", "normalize": "false""#, "is not true or false"),
        (r#", "dimensions": 17"#, "from 1 to 16"),
        (r#", "dimensions": 0"#, "from 1 to 16"),
        (r#", "dimensions": 1.5"#, "whole number"),
        (r#", "prompt_name": "b""#, "no prompt named"),
    ] {
        let (status, reply) = server.post("/embed", with(fields));
        assert_eq!(status, 400, "{fields}");
        assert_says!(reply["error"], phrase);
    }
    assert_eq!(server.post("/embed?normalize=false", with("")).0, 400);
    Ok(())
}

fn slow_and_idle_clients_hold_up_nobody() -> Outcome {
    let sandbox = sandbox();
    // First the server's own limit on connections is reached, and then the system's on open files.
    for (open_files, clients) in [(1024, 600), (64, 150)] {
        let mut command =
            sandbox.command("bert serve --port 0 --model gelu --device cpu --queue 2");
        let limit = libc::rlimit { rlim_cur: open_files, rlim_max: open_files };
        // SAFETY: `setrlimit` is a plain system call, which is safe between `fork` and `exec`, and
        // it reads only `limit`, which the closure owns.
        unsafe {
            command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_NOFILE, &limit) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        };
        let server = Server::warmed(Server::spawn(command));
        let stalls = ["", "POST /ans", &head("/answer", 40, "")];
        let _held: Vec<_> =
            stalls.iter().cycle().take(clients).map(|sent| server.connect(sent)).collect();
        let started = Instant::now();
        let (status, reply) =
            server.post("/answer", json!({"question": "What?", "context": "river"}));
        assert_eq!((status, &reply["answer"]), (200, &json!("river")));
        assert!(started.elapsed() < Duration::from_secs(5), "{:?}", started.elapsed());
    }
    Ok(())
}

fn every_connection_has_deadlines() -> Outcome {
    let server = Server::start(&sandbox(), "--model gelu --device cpu");
    let ready = "GET /ready HTTP/1.1\r\nhost: x\r\n\r\n";
    let started = Instant::now();
    let waiting = [
        (server.connect(""), ""),
        (server.connect("POST /ans"), ""),
        (server.connect(&head("/answer", 40, "")), "HTTP/1.1 408"),
        (server.connect(ready), "HTTP/1.1 200"),
    ];
    // A body that is too large is refused before any of it is sent.
    let mut status = [0; 12];
    server.connect(&head("/answer", 1 << 40, "")).read_exact(&mut status).unwrap();
    assert!(&status == b"HTTP/1.1 413" && started.elapsed().as_secs() < 5);

    thread::scope(|threads| {
        // This one asks for long replies and never reads, until the server can write no more.
        threads.spawn(|| {
            let body = json!({"id": "x".repeat(200_000), "question": "What?", "context": "river"});
            let request = format!("{}{body}", head("/answer", body.to_string().len(), ""));
            let mut deaf = server.connect("");
            deaf.set_write_timeout(Some(Duration::from_secs(60))).unwrap();
            while deaf.write_all(request.as_bytes()).is_ok() {}
            assert!((19..40).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
        });
        for (mut stream, expected) in waiting {
            let mut reply = String::new();
            stream.read_to_string(&mut reply).unwrap();
            assert!(reply.starts_with(expected), "{reply}");
            assert!((9..18).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
        }
    });
    Ok(())
}
