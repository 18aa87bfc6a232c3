//! The waiting requests, and the choice of those that run together.

use std::{
    collections::VecDeque,
    mem,
    sync::{Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use super::{BatcherCounts, BatcherOptions};
use crate::{
    Error, Finished, Result, lock,
    task::{Named, pending::Promise},
};

/// A request that has passed the rules.
pub(super) struct Request {
    /// In the model's order.
    pub inputs: Named,
    pub rows: usize,
    pub promise: Promise<Result<Finished>>,
    pub since: Instant,
    pub timeout: Option<Duration>,
}

impl Request {
    /// Whether the two differ only in their number of rows.
    fn goes_with(&self, other: &Self) -> bool {
        self.inputs.iter().zip(&other.inputs).all(|((_, a), (_, b))| {
            let (a, b) = (a.as_input(), b.as_input());
            a.data_type() == b.data_type() && a.shape()[1..] == b.shape()[1..]
        })
    }

    fn is_over(&self, now: Instant) -> bool {
        !self.promise.is_wanted() || self.timeout.is_some_and(|it| now - self.since > it)
    }

    fn expire(self) {
        self.promise.keep(Ok(Err(Error::Deadline { timeout: self.timeout.unwrap_or_default() })));
    }
}

pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    /// The most rows in a batch.
    most: usize,
    /// How long the oldest request waits for others, unless `enough` rows are waiting.
    delay: Duration,
    enough: usize,
}

#[derive(Default)]
struct State {
    /// The oldest first.
    waiting: VecDeque<Request>,
    /// The rows of all of those.
    waiting_rows: usize,
    /// How many batches are running.
    running: usize,
    is_closed: bool,
    counts: BatcherCounts,
}

impl Queue {
    pub(super) fn new(most: usize, options: &BatcherOptions) -> Self {
        let BatcherOptions { delay, enough, .. } = *options;
        Self { state: Mutex::default(), changed: Condvar::new(), most, delay, enough }
    }

    /// Adds a request, or fails it if `limit` are waiting.
    pub(super) fn push(&self, request: Request, limit: usize) {
        let mut state = lock(&self.state);
        let now = Instant::now();
        let is_stale = state.waiting.front().is_some_and(|oldest| oldest.is_over(now));
        let is_full = state.waiting.len() >= limit;
        let over = if is_stale || is_full { state.take(|it| it.is_over(now)) } else { Vec::new() };
        let refused = if state.waiting.len() < limit {
            state.waiting_rows += request.rows;
            state.waiting.push_back(request);
            None
        } else {
            Some(request)
        };
        if self.next_batch_in(&state).is_some() {
            self.changed.notify_one();
        }
        // A waker may submit again, so none is called under the lock.
        drop(state);
        over.into_iter().for_each(Request::expire);
        refused.into_iter().for_each(|it| it.promise.keep(Ok(Err(Error::QueueFull { limit }))));
    }

    /// Gives `run` one batch after another, until the queue is closed and empty.
    pub(super) fn serve(&self, mut run: impl FnMut(Vec<Request>)) {
        let mut state = lock(&self.state);
        loop {
            if state.is_closed && state.waiting.is_empty() {
                return self.changed.notify_all();
            }
            let pause = self.next_batch_in(&state).unwrap_or(Duration::MAX);
            if !pause.is_zero() {
                let woken = self.changed.wait_timeout(state, pause);
                state = woken.unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            let now = Instant::now();
            let over = state.take(|request| request.is_over(now));
            let batch = state.take_batch(self.most);
            state.running += 1;
            if self.next_batch_in(&state).is_some() {
                self.changed.notify_one();
            }
            drop(state);
            over.into_iter().for_each(Request::expire);
            if !batch.is_empty() {
                run(batch);
            }
            state = lock(&self.state);
            state.running -= 1;
        }
    }

    /// How soon a batch should start, if nothing changes. One starts beside another only if it can be
    /// full, since two small batches take longer than one large one.
    fn next_batch_in(&self, state: &State) -> Option<Duration> {
        let oldest = state.waiting.front()?;
        let is_full = state.waiting_rows >= self.most;
        let may_wait = !is_full && !state.is_closed && state.waiting_rows < self.enough;
        let delay = if may_wait { self.delay } else { Duration::ZERO };
        (is_full || state.running == 0).then(|| delay.saturating_sub(oldest.since.elapsed()))
    }

    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_all();
    }

    pub(super) fn counts(&self) -> BatcherCounts {
        let state = lock(&self.state);
        BatcherCounts { waiting: state.waiting.len(), ..state.counts }
    }
}

impl State {
    /// Removes the oldest request, and as many of those that go with it as fit.
    fn take_batch(&mut self, most: usize) -> Vec<Request> {
        let Some(first) = self.waiting.pop_front() else { return Vec::new() };
        self.waiting_rows -= first.rows;
        let mut rows = first.rows;
        let mut batch = self.take(|request| {
            let joins = rows + request.rows <= most && request.goes_with(&first);
            rows += if joins { request.rows } else { 0 };
            joins
        });
        batch.insert(0, first);
        self.counts.batches += 1;
        self.counts.rows += rows as u64;
        batch
    }

    fn take(&mut self, mut is_taken: impl FnMut(&Request) -> bool) -> Vec<Request> {
        let mut taken = Vec::new();
        for request in mem::take(&mut self.waiting) {
            if is_taken(&request) {
                self.waiting_rows -= request.rows;
                taken.push(request);
            } else {
                self.waiting.push_back(request);
            }
        }
        taken
    }
}
