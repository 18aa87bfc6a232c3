//! Calling Python code from Rust while the interpreter may be exiting.
//!
//! Before 3.14, an exiting interpreter ends a daemon thread by unwinding it when it next takes the
//! GIL, which aborts the process if Rust's frames are on its stack. So the exit first waits for the
//! calls that are under way, and afterwards only the exiting thread may make one.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use pyo3::prelude::*;

/// How long the exit waits for a call, which may never return, or be of a forked child's parent.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
thread_local!(static IS_EXITING_THREAD: Cell<bool> = const { Cell::new(false) });

pub fn install(module: &Bound<PyModule>) -> PyResult<()> {
    let handler = wrap_pyfunction!(at_exit, module)?;
    module.py().import("atexit")?.call_method1("register", (handler,)).map(drop)
}

#[pyfunction]
fn at_exit(py: Python) {
    IS_EXITING_THREAD.set(true);
    IS_EXITING.store(true, SeqCst);
    let started = Instant::now();
    while UNDER_WAY.load(SeqCst) > 0 && started.elapsed() < LONGEST_WAIT {
        py.detach(|| thread::sleep(Duration::from_millis(1)));
    }
}

/// Does `work` with the GIL, unless another thread is ending the interpreter.
pub fn call_python<T>(work: impl FnOnce(Python) -> T) -> Option<T> {
    UNDER_WAY.fetch_add(1, SeqCst);
    let is_allowed = !IS_EXITING.load(SeqCst) || IS_EXITING_THREAD.get();
    let outcome = is_allowed.then(|| Python::attach(work));
    UNDER_WAY.fetch_sub(1, SeqCst);
    outcome
}
