//! Gathers the requests of many callers into batches.
//!
//! `rules` checks each request as it comes, `queue` decides which run together and when, and
//! `worker` runs a batch and hands out its rows.

mod options;
mod queue;
mod rules;
mod worker;

use std::{
    fmt,
    sync::{Arc, Mutex},
    thread::JoinHandle,
    time::{Duration, Instant},
};

pub use options::BatcherOptions;
use queue::{Queue, Request};
use rules::Rules;
use worker::Worker;

use super::{Finished, Pending, own, workers};
use crate::{Input, OwnedInput, Result, Session, lock};

/// Runs the requests of many threads or tasks in batches. Clones share one queue.
///
/// A request is one or more rows along the first axis of every input, and gets the same rows of
/// every output. The model must treat its rows separately.
///
/// By default no timer collects a batch. A request that finds the batcher idle runs at once, and those
/// that come meanwhile make the next batch. A request that is wrong, or makes the engine fail, fails alone.
///
/// ```no_run
/// use trt::{Batcher, Session, ndarray::{Array4, Ix2}};
///
/// # async fn f(image: Array4<f32>) -> trt::Result<()> {
/// let batcher = Batcher::new(Session::open("resnet50.onnx")?)?;
///
/// // On any thread or task, with a 1 x 3 x 224 x 224 image:
/// let finished = batcher.submit([("images", image)]).await?;
/// let logits = finished.view::<f32, Ix2>("logits")?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Batcher {
    shared: Arc<Shared>,
    timeout: Option<Duration>,
    queue_limit: usize,
}

/// What the handles share. Dropping it lets the threads end, once they have emptied the queue.
struct Shared {
    rules: Arc<Rules>,
    queue: Arc<Queue>,
    workers: Vec<Arc<Mutex<Worker>>>,
    threads: Vec<JoinHandle<()>>,
}

/// What a [`Batcher`] has done so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatcherCounts {
    /// The batches that it has started.
    pub batches: u64,
    /// The rows in them, without padding.
    pub rows: u64,
    /// The requests that are waiting now.
    pub waiting: usize,
}

impl Batcher {
    /// Takes an [`Engine`](crate::Engine) or a [`Session`]. A batch has up to as many rows as the
    /// engine's first profile allows, or on the CPU up to 32.
    pub fn new(model: impl Into<Session>) -> Result<Self> {
        Self::new_with_max_batch(model, usize::MAX)
    }

    /// The same, with at most `rows` in a batch, which bounds the time that one takes.
    pub fn new_with_max_batch(model: impl Into<Session>, rows: usize) -> Result<Self> {
        Self::with_options(model, &BatcherOptions::new().max_batch(rows))
    }

    /// The same, with any of the [`BatcherOptions`].
    pub fn with_options(model: impl Into<Session>, options: &BatcherOptions) -> Result<Self> {
        let given: Session = model.into();
        if given.inputs().iter().any(|input| given.state(&input.name).is_ok()) {
            let what = "a session that carries state, which belongs to one caller,".into();
            return Err(crate::Error::Unbatchable {
                what,
                help: "give each request its own state",
            });
        }
        // The caller's session may hold the only context that TensorRT 8 allows on a profile.
        let session = given.share();
        drop(given);
        let rules = Arc::new(match options.joins {
            true => Rules::of(&session, options.max_batch)?,
            false => Rules::apart(&session),
        });
        let workers = Worker::team(&session, &rules, options.workers)?;
        let workers = workers.into_iter().map(|it| Arc::new(Mutex::new(it)));
        let queue = Arc::new(Queue::new(rules.most, options));
        let mut shared = Shared { rules, queue, workers: workers.collect(), threads: Vec::new() };
        for worker in &shared.workers {
            let (worker, queue) = (worker.clone(), shared.queue.clone());
            let on_fault = options.on_fault.clone();
            let serve = move || queue.serve(|batch| lock(&worker).run(batch, &on_fault));
            shared.threads.push(workers::spawn(serve)?);
        }
        Ok(Self { shared: Arc::new(shared), timeout: None, queue_limit: 1024 })
    }

    /// Gives this handle's requests a deadline, counted from [`Self::submit`]. One that has not
    /// started by then never runs, and gives [`Error::Deadline`](crate::Error::Deadline) as soon as a
    /// batch ends or another request comes.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Makes this handle's [`submit`](Self::submit) give [`Error::QueueFull`](crate::Error::QueueFull)
    /// at once while this many requests wait. The default is 1,024.
    #[must_use]
    pub fn with_queue_limit(self, requests: usize) -> Self {
        Self { queue_limit: requests, ..self }
    }

    /// Runs every size of batch with these inputs as its first rows, so that no request waits for
    /// memory, kernels or a CUDA graph. Call it once for each shape, before the batcher is in use.
    pub fn warm_up<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<()> {
        let (inputs, rows) = self.shared.rules.check(inputs)?;
        self.shared.workers.iter().try_for_each(|worker| lock(worker).warm_up(&inputs, rows))
    }

    /// Queues a request of host arrays, and returns at once. Await the result on any executor, or
    /// [`wait`](Pending::wait) for it. Dropping it withdraws a request that has not started.
    pub fn submit(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<OwnedInput>)>,
    ) -> Pending<Result<Finished>> {
        let (rules, mut inputs) = (&self.shared.rules, own(inputs));
        let checked = rules.check(inputs.iter().map(|(name, input)| (name, input.as_input())));
        let rows = match checked.map(|(_, rows)| rows) {
            Ok(rows) => rows,
            Err(error) => return Pending::ready(Err(error)),
        };
        inputs.sort_by_key(|(name, _)| rules.inputs.iter().position(|info| info.name == *name));
        let (pending, promise) = Pending::new();
        let request =
            Request { inputs, rows, promise, since: Instant::now(), timeout: self.timeout };
        self.shared.queue.push(request, self.queue_limit);
        pending
    }

    /// Drops this handle. If it is the last, this waits until every request is answered and the
    /// contexts are gone, as [`Engine::refit`](crate::Engine::refit) needs. A plain drop leaves that
    /// to happen in the background.
    pub fn close(self) {
        if let Some(mut shared) = Arc::into_inner(self.shared) {
            shared.queue.close();
            // A worker passes each panic on to a caller, so a thread has none to report.
            shared.threads.drain(..).for_each(|thread| _ = thread.join());
        }
    }

    /// The most rows in a batch.
    pub fn max_batch(&self) -> usize {
        self.shared.rules.most
    }

    /// How many batches may run at once.
    pub fn workers(&self) -> usize {
        self.shared.workers.len()
    }

    /// How many batches and rows it has run, and how many requests wait.
    pub fn counts(&self) -> BatcherCounts {
        self.shared.queue.counts()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl fmt::Debug for Batcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher")
            .field("max_batch", &self.shared.rules.most)
            .field("timeout", &self.timeout)
            .field("queue_limit", &self.queue_limit)
            .finish()
    }
}
