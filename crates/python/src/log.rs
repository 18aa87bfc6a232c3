//! The libraries' log, passed to Python's `logging`.
//!
//! A thread of ours must never wait for the GIL, which its holder might keep while it waits for that
//! thread. So messages are queued, and a thread that is in a call from Python hands them over.

use std::{
    fmt::Debug,
    mem,
    sync::{Mutex, PoisonError},
};

use pyo3::prelude::*;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

use crate::exit;

/// Messages beyond this many are dropped until the queue is emptied.
const MOST_WAITING: usize = 1000;

/// The logger's name, Python's number for the level, and the text.
static WAITING: Mutex<Vec<(&str, u8, String)>> = Mutex::new(Vec::new());

pub fn install() {
    // It is there already if the module is initialised a second time.
    _ = tracing::subscriber::set_global_default(Queue);
}

/// Logs the messages that are waiting.
pub fn flush() -> PyResult<()> {
    let waiting = mem::take(&mut *WAITING.lock().unwrap_or_else(PoisonError::into_inner));
    waiting.into_iter().try_for_each(|(name, level, text)| {
        let logged = exit::call_python(|py| {
            let logger = py.import("logging")?.call_method1("getLogger", (name,))?;
            logger.call_method1("log", (level, "%s", text)).map(drop)
        });
        logged.unwrap_or(Ok(()))
    })
}

struct Queue;

impl Subscriber for Queue {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event) {
        let (name, level) = match (event.metadata().target(), *event.metadata().level()) {
            // An exception repeats the lines of TensorRT's log that matter.
            ("tensorrt", _) => ("trt_rs.tensorrt", 10),
            (_, Level::ERROR) => ("trt_rs", 40),
            (_, Level::WARN) => ("trt_rs", 30),
            _ => ("trt_rs", 20),
        };
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| text += &format!("{value:?}"));
        let mut waiting = WAITING.lock().unwrap_or_else(PoisonError::into_inner);
        if waiting.len() < MOST_WAITING {
            waiting.push((name, level, trt_fetch::url::hide_all(&text)));
        }
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
