//! TensorRT's log: passed on to `tracing`, and kept for the call that caused it.

use std::{
    cell::RefCell,
    collections::VecDeque,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use trt_sys::ffi::Severity;

use crate::lock;

/// The most messages that are kept for one call, and from TensorRT's own threads.
const LIMIT: usize = 256;

/// The warnings and errors of one call.
#[derive(Debug, Default)]
pub(crate) struct Log(Vec<(Severity, String)>);

thread_local! {
    /// The log of the call that this thread is in.
    static CURRENT: RefCell<Option<Log>> = const { RefCell::new(None) };
}

/// The latest messages from threads that are in no call of ours, and how many there have been.
static STRAYS: Mutex<VecDeque<(Severity, String)>> = Mutex::new(VecDeque::new());
static STRAY_COUNT: AtomicUsize = AtomicUsize::new(0);

static HEARD: AtomicBool = AtomicBool::new(false);

/// Whether TensorRT's log has ever reached us. Other code in the process may have taken it first.
pub(crate) fn is_ours() -> bool {
    HEARD.load(Ordering::Relaxed)
}

pub(crate) fn receive(severity: Severity, text: &str) {
    HEARD.store(true, Ordering::Relaxed);
    crate::exit::stay_first();
    let text = text.trim_end();
    if matches!(severity, Severity::Error | Severity::Warning) {
        keep(severity, text);
    }
    match severity {
        Severity::Error => tracing::error!(target: "tensorrt", "{text}"),
        Severity::Warning => tracing::warn!(target: "tensorrt", "{text}"),
        Severity::Info => tracing::debug!(target: "tensorrt", "{text}"),
        _ => tracing::trace!(target: "tensorrt", "{text}"),
    }
}

fn keep(severity: Severity, text: &str) {
    let in_call = CURRENT.try_with(|current| {
        current.borrow_mut().as_mut().map(|Log(messages)| {
            // A flood of warnings must not push out the error that follows it.
            let room = if severity == Severity::Error { 2 * LIMIT } else { LIMIT };
            if messages.len() < room {
                messages.push((severity, text.into()));
            }
        })
    });
    if !matches!(in_call, Ok(Some(()))) {
        let mut strays = lock(&STRAYS);
        if strays.len() == LIMIT {
            strays.pop_front();
        }
        strays.push_back((severity, text.into()));
        STRAY_COUNT.fetch_add(1, Ordering::Release);
    }
}

/// Runs `function`, and returns what this thread and TensorRT's own threads logged meanwhile.
pub(crate) fn capture<T>(function: impl FnOnce() -> T) -> (T, Log) {
    let before = STRAY_COUNT.load(Ordering::Acquire);
    // In a thread's last moments the key is gone, and its messages count as strays.
    let swap = |log| CURRENT.try_with(|current| current.replace(log)).ok().flatten();
    let outer = swap(Some(Log::default()));
    let result = function();
    let mut log = swap(None).unwrap_or_default();
    // A capture around this one gets the messages too.
    swap(outer.map(|Log(earlier)| Log([earlier, log.0.clone()].concat())));
    if STRAY_COUNT.load(Ordering::Acquire) != before {
        let strays = lock(&STRAYS);
        let new = STRAY_COUNT.load(Ordering::Acquire) - before;
        log.0.extend(strays.iter().skip(strays.len().saturating_sub(new)).cloned());
    }
    (result, log)
}

impl Log {
    /// The first message that has any of these lower-case phrases.
    pub(crate) fn find(&self, phrases: &[&str]) -> Option<&str> {
        self.lines().find(|text| {
            let text = text.to_lowercase();
            phrases.iter().any(|phrase| text.contains(phrase))
        })
    }

    /// The first message that has any of these phrases, among the errors alone.
    pub(crate) fn find_error(&self, phrases: &[&str]) -> Option<String> {
        let errors = self.0.iter().filter(|(severity, _)| *severity == Severity::Error);
        Self(errors.cloned().collect()).find(phrases).map(String::from)
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, text)| text.as_str())
    }

    /// The first few errors, or else the first few warnings.
    pub(crate) fn summary(&self) -> String {
        let any_error = self.0.iter().any(|(severity, _)| *severity == Severity::Error);
        let wanted =
            self.0.iter().filter(|(severity, _)| !any_error || *severity == Severity::Error);
        let mut lines: Vec<_> = wanted.map(|(_, text)| text.as_str()).collect();
        lines.dedup();
        lines.truncate(5);
        lines.join("\n")
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::thread;

    use super::*;

    /// Held by a test that logs from a thread in no call, since every call hears that.
    pub(crate) static ALONE: Mutex<()> = Mutex::new(());

    #[test]
    fn a_call_gets_its_own_messages_and_those_of_worker_threads() {
        let _alone = lock(&ALONE);
        receive(Severity::Error, "before");
        let ((), log) = capture(|| {
            receive(Severity::Info, "progress");
            receive(Severity::Warning, "mine");
            thread::spawn(|| receive(Severity::Error, "a worker's")).join().unwrap();
            thread::spawn(|| capture(|| receive(Severity::Error, "another call's")))
                .join()
                .unwrap();
        });
        assert_eq!(log.lines().collect::<Vec<_>>(), ["mine", "a worker's"]);
        assert_eq!(log.summary(), "a worker's");
    }
}
