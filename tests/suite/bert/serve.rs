//! `serve`, on loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Lines, Read, Write},
    net::TcpStream,
    process::{Child, ChildStderr, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{lines, read_lines, sandbox, span, vectors::least_cosine};
use crate::support::{Outcome, Sandbox, assert_says, tests};

tests! {
    each_client_gets_its_own_answer,
    bad_requests_get_their_status_and_harm_no_other,
    a_full_queue_refuses_and_a_signal_lets_it_finish,
    overload_costs_no_memory,
    vectors_are_served_too,
    it_is_not_ready_until_it_is_warm,
}

pub struct Server {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
    address: String,
    agent: ureq::Agent,
}

impl Server {
    fn listening(sandbox: &Sandbox, flags: &str) -> Self {
        let mut command = sandbox.command(&format!("bert serve --port 0 {flags}"));
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let address =
            log.next().unwrap().unwrap().strip_prefix("listening on http://").unwrap().into();
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .max_idle_age(Duration::from_secs(5));
        Self { child, log, address, agent: agent.build().into() }
    }

    pub fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let mut server = Self::listening(sandbox, flags);
        assert!(server.address.starts_with("127.0.0.1:"));
        assert!(
            server
                .log
                .by_ref()
                .map_while(Result::ok)
                .inspect(|line| println!("{line}"))
                .any(|line| line.starts_with("ready"))
        );
        server
    }

    pub fn post(&self, path: &str, body: impl ToString) -> (u16, Value) {
        let mut response = self
            .agent
            .post(format!("http://{}{path}", self.address))
            .send(body.to_string())
            .unwrap();
        (
            response.status().as_u16(),
            serde_json::from_reader(response.body_mut().as_reader()).unwrap(),
        )
    }

    fn ready(&self) -> u16 {
        self.agent.get(format!("http://{}/ready", self.address)).call().unwrap().status().as_u16()
    }

    /// Its exit code, and the rest of its log.
    pub fn wait(mut self) -> (Option<i32>, String) {
        let log = self.log.by_ref().map_while(Result::ok).collect();
        (self.child.wait().unwrap().code(), log)
    }

    /// In kB.
    fn memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Has `clients` threads each send `rounds` of the `requests`, and returns every reply with the
    /// index of its request.
    pub fn crowd(
        &self,
        clients: usize,
        rounds: usize,
        requests: &[Value],
    ) -> Vec<(usize, u16, Value)> {
        let client = |client: usize| {
            let send = |round| {
                let index = (client * rounds + round) % requests.len();
                let (status, reply) = self.post("/answer", &requests[index]);
                (index, status, reply)
            };
            (0..rounds).map(send).collect::<Vec<_>>()
        };
        thread::scope(|threads| {
            let all: Vec<_> =
                (0..clients).map(|index| threads.spawn(move || client(index))).collect();
            all.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        })
    }

    /// Sends far more than a queue of 8 can take, and then ten times as much again.
    pub fn check_overload(&self, rounds: usize) {
        let request = json!({"question": "What?", "context": "cat ".repeat(2000), "filler": "x".repeat(200_000)});
        let flood = |rounds| {
            let replies = self.crowd(64, rounds, std::slice::from_ref(&request));
            let count = |wanted| replies.iter().filter(|(_, status, _)| *status == wanted).count();
            assert!(count(200) > 0 && count(503) > 0 && count(200) + count(503) == replies.len());
            (count(503), self.memory())
        };
        let ((_, before), (refused, after)) = (flood(rounds), flood(10 * rounds));
        println!(
            "serve: {before} kB, and {after} kB after refusing {refused} more requests of 208 kB"
        );
        assert!(after < before + 30_000);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn each_client_gets_its_own_answer() -> Outcome {
    let sandbox = sandbox();
    let words = ["cat", "river", "bridge", "mat", "東京", "was", "café"];
    let passage = |seed: usize| {
        (0..3 + seed).map(|at| words[(seed * at + at / 3) % 7]).collect::<Vec<_>>().join(" ")
    };
    let requests: Vec<_> =
        (0..128).map(|id| json!({"id": id, "question": "What?", "context": passage(id)})).collect();
    sandbox.write("in", super::join_lines(&requests));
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
        (ask("What?", &"x".repeat(3_000_000)), 413, "over 5000 bytes"),
    ];
    for (index, status, reply) in server.crowd(10, 5, &cases.clone().map(|case| case.0)) {
        assert_eq!(status, cases[index].1);
        assert_says!(reply, cases[index].2);
    }
    assert_eq!(
        [server.post("/answer", "{").0, server.post("/embed", "{}").0, server.post("/", "").0],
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
    let server = Server::start(&sandbox(), "--model gelu --device cpu --queue 1");
    let body = r#"{"question": "What?", "context": "river"}"#;
    // It says to go on only once the request has its place.
    let (mut slow, mut reply) = (TcpStream::connect(&server.address).unwrap(), String::new());
    write!(
        slow,
        "POST /answer HTTP/1.1\r\nhost: x\r\nexpect: 100-continue\r\ncontent-length: {}\r\n\r\n",
        body.len()
    )
    .unwrap();
    slow.read_exact(&mut [0; 25]).unwrap();
    assert_eq!(server.post("/answer", body), (503, json!({"error": "the queue is full"})));

    // SAFETY: the process is this test's child, and has not been waited for.
    unsafe { libc::kill(server.child.id() as i32, libc::SIGTERM) };
    let started = Instant::now();
    while TcpStream::connect(&server.address).is_ok() {
        assert!(started.elapsed().as_secs() < 20);
        thread::sleep(Duration::from_millis(10));
    }
    slow.write_all(body.as_bytes()).and_then(|()| slow.read_to_string(&mut reply)).unwrap();
    assert_says!(reply, "200 OK", r#""answer":"river""#);
    assert_eq!(server.wait().0, Some(0));
    Ok(())
}

fn overload_costs_no_memory() -> Outcome {
    Server::start(&sandbox(), "--model gelu --device cpu --queue 8").check_overload(3);
    Ok(())
}

fn vectors_are_served_too() -> Outcome {
    let sandbox = sandbox();
    super::models::copy_checkpoint(&sandbox, "own");
    let weights = fs::read(sandbox.path("own/model.safetensors")).unwrap();
    sandbox.write(
        "own/model.safetensors",
        regex::bytes::Regex::new("qa_outputs").unwrap().replace_all(&weights, b"classifier"),
    );
    let (server, expected) = (
        Server::start(&sandbox, "--model own --device cpu"),
        read_lines(sandbox.path("gelu/vectors.jsonl")),
    );

    let each: Vec<_> = expected
        .iter()
        .map(|line| server.post("/embed", json!({"text": line["text"]})).1)
        .collect();
    let texts: Vec<_> = expected.iter().map(|line| &line["text"]).collect();
    let (_, all) = server.post("/embed", json!({"texts": texts}));
    let listed: Vec<_> =
        all["embeddings"].as_array().unwrap().iter().map(|row| json!({"embedding": row})).collect();
    assert!(least_cosine(&each, &expected).min(least_cosine(&listed, &expected)) > 0.999_999);
    assert_eq!(all["truncated"], json!([false, false, false, true]));
    assert_eq!(server.post("/embed", json!({"texts": vec!["a"; 65]})).0, 400);
    Ok(())
}

fn it_is_not_ready_until_it_is_warm() -> Outcome {
    let sandbox = sandbox();
    super::models::copy_checkpoint(&sandbox, "own");
    // Opening the model waits at this pipe.
    let (config, path) =
        (fs::read(sandbox.path("own/config.json")).unwrap(), sandbox.path("own/config.json"));
    fs::remove_file(&path).unwrap();
    crate::support::Run::of(std::process::Command::new("mkfifo").arg(&path)).exits(0);

    let mut server = Server::listening(&sandbox, "--model own --device cpu");
    assert_eq!((server.ready(), server.post("/answer", "{}").0), (503, 503));
    fs::write(&path, config).unwrap();
    assert_says!(server.log.next().unwrap().unwrap(), "ready: POST");
    assert_eq!(server.ready(), 200);
    Ok(())
}
