//! How a call from Python waits: without the GIL, open to Ctrl-C, and never in a forked child.

use std::{
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    sync::{
        Arc, Condvar, Mutex, Once, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use pyo3::prelude::*;
use yolo_infer::media::CancellationToken;

use crate::{
    errors::{Failure, Result},
    log,
};

/// How often a waiting call lets Python handle signals.
pub const PATIENCE: Duration = Duration::from_millis(50);
/// The stack of a program's main thread, which is what the libraries are tested with.
const STACK_BYTES: usize = 8 << 20;

/// Whether this process was forked from one that had used the libraries. It then has their locks
/// and handles, but not their threads or the GPU.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Refuses a forked child. A child of a process that has never come here is free to start afresh.
pub fn check_process() -> Result<()> {
    static WATCH: Once = Once::new();
    extern "C" fn in_child() {
        IS_FORKED.store(true, Relaxed);
    }
    // SAFETY: a handler must be async-signal-safe and stay loaded. This one only stores to an atomic,
    // and Python never unloads a module.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    if IS_FORKED.load(Relaxed) {
        let message = "this process was forked after its parent had opened a model, and neither CUDA \
                       nor threads survive a fork\nhelp: start workers with \
                       multiprocessing.get_context(\"spawn\"), or open models only after the fork";
        return Err(Failure::Ours("Forked", message.into()));
    }
    Ok(())
}

/// Repeats `attempt` without the GIL until it gives something. It should wait for [`PATIENCE`].
pub fn wait<T: Send>(py: Python, mut attempt: impl FnMut() -> Option<T> + Send) -> Result<T> {
    loop {
        check_process()?;
        let outcome = py.detach(&mut attempt);
        log::flush()?;
        match outcome {
            Some(outcome) => return Ok(outcome),
            None => py.check_signals()?,
        }
    }
}

/// Does `work` on another thread. After Ctrl-C the call returns at once, and the token asks the
/// work to stop.
pub fn long<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&CancellationToken) -> Result<T> + Send + 'static,
) -> Result<T> {
    check_process()?;
    let (done, outcome) = mpsc::channel();
    let cancel = CancellationToken::new();
    let token = cancel.clone();
    let worker = thread::Builder::new().name("trt-call".into()).stack_size(STACK_BYTES);
    worker.spawn(move || _ = done.send(work(&token))).map_err(PyErr::from)?;
    let attempt = move || match outcome.recv_timeout(PATIENCE) {
        Ok(outcome) => Some(outcome),
        Err(RecvTimeoutError::Timeout) => None,
        Err(RecvTimeoutError::Disconnected) => Some(Err(Failure::new(
            "Error",
            "the call panicked\nhelp: this is a bug in trt; report it with the lines above",
        ))),
    };
    wait(py, attempt).inspect_err(|_| cancel.cancel())?
}

/// A value that a forked child forgets, because dropping it there could call CUDA or join a thread.
pub struct OfThisProcess<T>(ManuallyDrop<T>);

impl<T> OfThisProcess<T> {
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }

    pub fn get(&self) -> Result<&T> {
        check_process().map(|()| &*self.0)
    }
}

impl<T> Drop for OfThisProcess<T> {
    fn drop(&mut self) {
        if !IS_FORKED.load(Relaxed) {
            // SAFETY: the value must not be used again, and its only owner is being dropped.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

/// A value that threads take turns with. Unlike a mutex's guard, a [`Turn`] can move to a thread.
pub struct Shared<T>(OfThisProcess<Arc<Home<T>>>);

struct Home<T> {
    /// `None` while it is someone's turn.
    value: Mutex<Option<Box<T>>>,
    returned: Condvar,
}

/// The sole use of a [`Shared`] value, until this is dropped.
pub struct Turn<T> {
    value: Option<Box<T>>,
    home: Arc<Home<T>>,
}

impl<T: Send> Shared<T> {
    pub fn new(value: T) -> Self {
        let home = Home { value: Mutex::new(Some(value.into())), returned: Condvar::new() };
        Self(OfThisProcess::new(home.into()))
    }

    pub fn turn(&self, py: Python) -> Result<Turn<T>> {
        let home = self.0.get()?;
        wait(py, || {
            let value = home.value.lock().unwrap_or_else(PoisonError::into_inner);
            let waited = home.returned.wait_timeout_while(value, PATIENCE, |it| it.is_none());
            let value = waited.unwrap_or_else(PoisonError::into_inner).0.take()?;
            Some(Turn { value: Some(value), home: home.clone() })
        })
    }
}

impl<T: Send + 'static> Turn<T> {
    /// Does `work` as [`long`] does. It may outlast the call, so it must not read a caller's array.
    pub fn long<R: Send + 'static>(
        mut self,
        py: Python,
        work: impl FnOnce(&mut T, &CancellationToken) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        long(py, move |cancel| work(&mut self, cancel))
    }

    /// Does `work` on this thread without the GIL. It is not interrupted.
    pub fn brief<R: Send>(
        mut self,
        py: Python,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> Result<R> {
        let outcome = py.detach(move || work(&mut self));
        log::flush()?;
        outcome
    }
}

impl<T> Deref for Turn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only the drop takes it")
    }
}

impl<T> DerefMut for Turn<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only the drop takes it")
    }
}

impl<T> Drop for Turn<T> {
    fn drop(&mut self) {
        *self.home.value.lock().unwrap_or_else(PoisonError::into_inner) = self.value.take();
        self.home.returned.notify_one();
    }
}
