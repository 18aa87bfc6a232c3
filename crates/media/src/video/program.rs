//! Running ffmpeg or GStreamer as a child process, and collecting what it complains of.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Child, ChildStdin, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::child;

/// How a program failed. Each variant starts with the program's name.
#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("cannot run {0}: {1}")]
    NotRun(String, io::Error),
    #[error("{0} hangs")]
    Hangs(String),
    /// It failed and said nothing.
    #[error("{0} ended with {1}")]
    Ended(String, ExitStatus),
    /// It failed and said why. That may quote a password.
    #[error("{0} says: {1}")]
    Says(String, String),
}

/// A running program, which is killed when this is dropped or when the thread that started it ends.
pub struct Running {
    child: Child,
    name: String,
    /// It receives a [`summary`] of the program's errors, once the program has closed its output.
    complaints: Receiver<String>,
    /// Whether it gets SIGINT, and two seconds to end, before it is killed.
    pub is_interrupted_first: bool,
}

impl Running {
    pub fn start(command: Command) -> Result<Self, ProgramError> {
        Self::start_with(command, None)
    }

    /// Starts a program that keeps the descriptor `inherited` open, under the same number.
    pub fn start_with(
        mut command: Command,
        inherited: Option<OwnedFd>,
    ) -> Result<Self, ProgramError> {
        let name = command.get_program().to_string_lossy();
        // Only the launcher is started by its path.
        let name = if name.starts_with('/') { "GStreamer".into() } else { name.into_owned() };
        child::bind(&mut command, inherited);
        // In a process group of its own it does not get the terminal's Ctrl-C, and so can finish
        // its file.
        let spawned = command.process_group(0).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| ProgramError::NotRun(name.clone(), error))?;
        let stderr = child.stderr.take();
        let (said, complaints) = mpsc::channel();
        // Standard output is piped only for a CSI camera, which says there why it refuses a mode,
        // among much else.
        let refusal = child
            .stdout
            .take()
            .map(|stdout| thread::spawn(|| summary(stdout, |line| line.contains("ARGUS_ERROR"))));
        thread::spawn(move || {
            let complaint = stderr.map(|stderr| summary(stderr, |_| true));
            let all =
                [refusal.and_then(|thread| thread.join().ok()), complaint].into_iter().flatten();
            said.send(Vec::from_iter(all.filter(|it| !it.is_empty())).join("; "))
        });
        Ok(Self { child, name, complaints, is_interrupted_first: false })
    }

    /// See [`child::widen`].
    pub fn widen_input(&self) {
        self.child.stdin.iter().for_each(child::widen);
    }

    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// Writes to the program's standard input, which must be piped. It returns `false` if the
    /// program has ended, and [`Self::finish`] then says why.
    #[must_use]
    pub fn feed(&mut self, bytes: &[u8]) -> bool {
        self.child.stdin.as_mut().is_some_and(|stdin| stdin.write_all(bytes).is_ok())
    }

    /// Closes the program's input, and waits for it to end. If it succeeded, this returns what it
    /// complained of on the way.
    pub fn finish(&mut self, patience: Duration) -> Result<String, ProgramError> {
        self.child.stdin = None;
        let name = self.name.clone();
        let started = Instant::now();
        let status = loop {
            match self.child.try_wait() {
                Ok(Some(status)) => break status,
                Ok(None) if started.elapsed() > patience => return Err(ProgramError::Hangs(name)),
                Ok(None) => thread::sleep(Duration::from_millis(5)),
                Err(error) => return Err(ProgramError::NotRun(name, error)),
            }
        };
        let said = self.complaints.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
        match (status.success(), said.is_empty()) {
            (true, _) => Ok(said),
            (false, true) => Err(ProgramError::Ended(name, status)),
            (false, false) => Err(ProgramError::Says(name, said)),
        }
    }

    /// Ends the program, and waits until it has gone.
    pub fn stop(&mut self) {
        // The process id cannot have been reused, since the child has not been waited for.
        if self.is_interrupted_first && matches!(self.child.try_wait(), Ok(None)) {
            _ = kill_process(Pid::from_child(&self.child), Signal::INT);
            _ = self.finish(Duration::from_secs(2));
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Phrases that mark those of GStreamer's lines that would crowd out the cause of a failure.
const FILLER: [&str; 5] = [
    "Additional debug info",
    " (): /GstPipeline",
    "doesn't want to preroll",
    "doesn't want to pause",
    "Failed to set pipeline to",
];

/// Reads a program's output to its end, and keeps the first two lines that are `wanted` and the
/// last one.
fn summary(stderr: impl Read, wanted: fn(&str) -> bool) -> String {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    let mut kept = Vec::<String>::new();
    while stderr.by_ref().take(2000).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        let text = String::from_utf8_lossy(&line);
        // ffmpeg starts a line with the part that speaks, as in `[h264 @ 0x55d0] `.
        let text = text
            .split_once("] ")
            .filter(|(part, _)| part.contains(" @ 0x"))
            .map_or(&*text, |(_, rest)| rest)
            .trim();
        let is_filler = text.is_empty() || FILLER.iter().any(|words| text.contains(words));
        if !is_filler && wanted(text) && !kept.iter().any(|other| other == text) {
            kept.truncate(2);
            kept.push(text.into());
        }
        line.clear();
    }
    _ = io::copy(&mut stderr, &mut io::sink());
    kept.join("; ")
}
