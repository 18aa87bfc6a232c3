//! The threads that background runs are made on.
//!
//! A run has a thread to itself because parts of it block inside TensorRT: a first run compiles
//! kernels, and an output whose shape depends on the data is waited for.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex, mpsc},
    thread,
};

use super::Pending;
use crate::{Error, Result, lock};

type Job = Box<dyn FnOnce() + Send>;

/// Some threads and their queue. They end when the last clone is dropped and the queue is empty.
#[derive(Clone)]
pub(crate) struct Workers(mpsc::Sender<Job>);

fn run_job(job: Job) {
    // Only a waker or a drop can panic here, and the other jobs must still be run.
    let _ = panic::catch_unwind(AssertUnwindSafe(job));
}

/// Starts a thread for background runs.
pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<thread::JoinHandle<()>> {
    thread::Builder::new().name("trt-worker".into()).spawn(work).map_err(|error| {
        let help = "raise the limit on threads, or use fewer contexts";
        Error::unsupported(format!("one more thread ({error})"), help)
    })
}

impl Workers {
    pub(super) fn start(count: usize) -> Result<Self> {
        let (sender, receiver) = mpsc::channel::<Job>();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..count {
            let receiver = receiver.clone();
            let next = move || lock(&receiver).recv().ok();
            spawn(move || std::iter::from_fn(next).for_each(run_job))?;
        }
        Ok(Self(sender))
    }

    /// Queues `work`. It is skipped if the result is dropped before a thread is free.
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
