//! `serve`, on loopback.

pub mod clients;
pub mod load;
pub mod own;
pub mod tei;

use std::{
    fmt::Display,
    fs,
    io::{BufRead, BufReader, Lines, Write},
    net::TcpStream,
    process::{Child, ChildStderr, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::Sandbox;

pub struct Server {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
    address: String,
    agent: ureq::Agent,
}

impl Server {
    fn listening(sandbox: &Sandbox, flags: &str) -> Self {
        Self::spawn(sandbox.command(&format!("bert serve --port 0 {flags}")))
    }

    fn spawn(mut command: Command) -> Self {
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
        Self::warmed(Self::listening(sandbox, flags))
    }

    fn warmed(mut server: Self) -> Self {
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

    /// A connection on which this much has been sent.
    fn connect(&self, sent: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(sent.as_bytes()).unwrap();
        stream
    }

    fn get(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let request = self.agent.get(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let mut response = request.call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    fn ready(&self) -> u16 {
        self.get("/ready", &[]).0
    }

    /// The value of a series, which is named with its labels.
    fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics", &[]).1;
        let found = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        found.unwrap_or_else(|| panic!("{series} is not in {text}")).parse().unwrap()
    }

    /// Waits until a series has this value.
    #[track_caller]
    fn until(&self, series: &str, value: f64) {
        let started = Instant::now();
        while self.metric(series) != value {
            assert!(started.elapsed().as_secs() < 30, "{series} is {}", self.metric(series));
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Sends SIGTERM, and waits until the port has closed.
    fn terminate(&self) {
        // SAFETY: the process is this test's child, and has not been waited for.
        unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) };
        let started = Instant::now();
        while TcpStream::connect(&self.address).is_ok() {
            assert!(started.elapsed().as_secs() < 20);
            thread::sleep(Duration::from_millis(10));
        }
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
        requests: &[impl Display + Sync],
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
        let request = json!({"question": "What?", "context": "cat ".repeat(2000)});
        let request = format!("{request}{}", " ".repeat(200_000));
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

/// A whole request.
fn request(path: &str, body: &Value) -> String {
    let body = body.to_string();
    head(path, body.len(), "") + &body
}

fn head(path: &str, length: usize, more: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: x\r\n{more}content-length: {length}\r\n\r\n")
}
