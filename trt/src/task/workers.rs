//! The threads that background runs are made on.
//!
//! A run has a thread to itself because parts of it block inside TensorRT: a first run compiles
//! kernels, and an output whose shape depends on the data is waited for.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex, Once, RwLock, mpsc},
    thread,
};

use super::Pending;
use crate::{Error, Result, lock};

type Job = Box<dyn FnOnce() + Send>;

/// Some threads and their queue. They end when the last clone is dropped and the queue is empty.
#[derive(Clone)]
pub(crate) struct Workers(mpsc::Sender<Job>);

/// Read-locked during each job, and write-locked for good when the process exits.
static RUNNING: RwLock<()> = RwLock::new(());

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

/// Without this, a job that nobody waits for could be inside TensorRT while exit tears it down.
extern "C" fn finish_jobs() {
    if !IS_WORKER.get() {
        std::mem::forget(RUNNING.write());
    }
}

impl Workers {
    pub(super) fn start(count: usize) -> Result<Self> {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function. TensorRT is loaded by now, so it runs before
        // TensorRT's own.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(finish_jobs) });

        let (sender, receiver) = mpsc::channel::<Job>();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..count {
            let receiver = receiver.clone();
            let next = move || lock(&receiver).recv().ok();
            let work = move || {
                IS_WORKER.set(true);
                while let Some(job) = next() {
                    let _running = RUNNING.read();
                    // Only a waker or a drop can panic here, and the other jobs must still be run.
                    let _ = panic::catch_unwind(AssertUnwindSafe(job));
                }
            };
            thread::Builder::new().name("trt-worker".into()).spawn(work).map_err(|error| {
                Error::unsupported(
                    format!("one more thread ({error})"),
                    "raise the limit on threads, or use fewer contexts",
                )
            })?;
        }
        Ok(Self(sender))
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Pending<T> {
        let (pending, promise) = Pending::new();
        let job = move || {
            if promise.is_wanted() {
                promise.keep(panic::catch_unwind(AssertUnwindSafe(work)));
            }
        };
        self.0.send(Box::new(job)).expect("the threads outlive their queue");
        pending
    }
}
