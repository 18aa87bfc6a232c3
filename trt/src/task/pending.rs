//! A result that another thread is making.

use std::{
    fmt, panic,
    pin::Pin,
    sync::{Arc, Condvar, Mutex, PoisonError},
    task::{self, Poll, Waker},
    thread,
};

use crate::lock;

/// Work in flight. It is a `Future` that any executor can await, and that neither blocks nor spins.
///
/// The work owns all that it touches, so dropping or forgetting this is harmless. Work that has not
/// begun when this is dropped never does.
#[must_use = "dropping it gives up the result"]
pub struct Pending<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    done: Condvar,
}

struct State<T> {
    result: Option<thread::Result<T>>,
    waker: Option<Waker>,
}

/// The end of a [`Pending`] at which the worker delivers the result.
pub(super) struct Promise<T>(Arc<Shared<T>>);

impl<T> Pending<T> {
    pub(super) fn new() -> (Self, Promise<T>) {
        let shared = Arc::new(Shared {
            state: Mutex::new(State { result: None, waker: None }),
            done: Condvar::new(),
        });
        (Self(shared.clone()), Promise(shared))
    }

    pub(super) fn ready(value: T) -> Self {
        let (pending, promise) = Self::new();
        promise.keep(Ok(value));
        pending
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_ready(&self) -> bool {
        lock(&self.0.state).result.is_some()
    }

    /// Blocks this thread until the result is there.
    pub fn wait(self) -> T {
        let mut state = lock(&self.0.state);
        loop {
            match state.result.take() {
                Some(result) => {
                    return result.unwrap_or_else(|payload| panic::resume_unwind(payload));
                }
                None => state = self.0.done.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<T> {
        let mut state = lock(&self.0.state);
        let Some(result) = state.result.take() else {
            state.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}

impl<T> Promise<T> {
    /// Whether anyone still holds the [`Pending`].
    pub(super) fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Delivers the result, or the work's panic, and wakes whoever waits.
    pub(super) fn keep(self, result: thread::Result<T>) {
        let waker = {
            let mut state = lock(&self.0.state);
            state.result = Some(result);
            state.waker.take()
        };
        self.0.done.notify_one();
        // One caller's waker must not keep the worker from the others.
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| waker.map(Waker::wake)));
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("ready", &self.is_ready()).finish()
    }
}
