//! The threads that background runs are made on.
//!
//! A run has a thread to itself because parts of it block inside TensorRT: a first run compiles
//! kernels, and an output whose shape depends on the data is waited for.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Condvar, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use super::Pending;
use crate::{Error, Result, lock};

type Job = Box<dyn FnOnce() + Send>;

/// Some threads and their queue. They end when the last clone is dropped and the queue is empty.
#[derive(Clone)]
pub(crate) struct Workers(mpsc::Sender<Job>);

/// How many jobs are running, and whether the process is exiting.
static RUNNING: Mutex<(usize, bool)> = Mutex::new((0, false));
static CHANGED: Condvar = Condvar::new();

/// Without this, a job that nobody waits for could be inside TensorRT while exit tears it down.
/// The wait is bounded, since a job may be waiting for a context that never comes back.
extern "C" fn finish_jobs() {
    let mut state = lock(&RUNNING);
    if !std::mem::replace(&mut state.1, true) {
        drop(CHANGED.wait_timeout_while(state, Duration::from_secs(5), |state| state.0 > 0));
    }
}

/// Exit runs its handlers last to first, and TensorRT adds some during its first runs. So this is
/// called again after each of the first few jobs.
fn finish_jobs_at_exit() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    if CALLS.fetch_add(1, Ordering::Relaxed) < 32 {
        // SAFETY: the handler is a plain function that does not unwind.
        unsafe { libc::atexit(finish_jobs) };
    }
}

/// Runs a job, or blocks for good if the process is exiting.
fn run_counted(job: Job) {
    CHANGED
        .wait_while(lock(&RUNNING), |state| state.1)
        .unwrap_or_else(PoisonError::into_inner)
        .0 += 1;
    // Only a waker or a drop can panic here, and the other jobs must still be run.
    let _ = panic::catch_unwind(AssertUnwindSafe(job));
    finish_jobs_at_exit();
    lock(&RUNNING).0 -= 1;
    CHANGED.notify_all();
}

impl Workers {
    pub(super) fn start(count: usize) -> Result<Self> {
        finish_jobs_at_exit();
        let (sender, receiver) = mpsc::channel::<Job>();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..count {
            let receiver = receiver.clone();
            let next = move || lock(&receiver).recv().ok();
            let work = move || std::iter::from_fn(next).for_each(run_counted);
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
