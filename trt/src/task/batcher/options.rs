//! How a batcher forms and runs its batches.

use std::time::Duration;

/// The options of [`Batcher::with_options`](super::Batcher::with_options).
///
/// ```no_run
/// use trt::{Batcher, BatcherOptions, Session};
///
/// let options = BatcherOptions::new().max_batch(16).workers(3);
/// let batcher = Batcher::with_options(Session::open("resnet50.onnx")?, &options)?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct BatcherOptions {
    pub(super) max_batch: usize,
    pub(super) joins: bool,
    pub(super) workers: Option<usize>,
    pub(super) delay: Duration,
    pub(super) enough: usize,
}

impl Default for BatcherOptions {
    fn default() -> Self {
        let any = usize::MAX;
        Self { max_batch: any, joins: true, workers: None, delay: Duration::ZERO, enough: any }
    }
}

impl BatcherOptions {
    /// The defaults, which are those of [`Batcher::new`](super::Batcher::new).
    pub fn new() -> Self {
        Self::default()
    }

    /// The most rows in a batch, which bounds the time that one takes.
    pub fn max_batch(self, rows: usize) -> Self {
        Self { max_batch: rows, ..self }
    }

    /// With `false`, each request runs by itself and counts as one row. The model then needs no batch
    /// axis, and still gets the queue, its limits and the workers.
    pub fn join_requests(self, joins: bool) -> Self {
        Self { joins, ..self }
    }

    /// How many batches may run at once, each on its own thread and context. The default is one on the
    /// CPU. On a GPU it is two if TensorRT allows it, so that one is copied while another is computed.
    pub fn workers(self, count: usize) -> Self {
        Self { workers: Some(count.max(1)), ..self }
    }

    /// Lets a request wait up to `delay` for others, until `enough` rows or a full batch are waiting.
    /// By default none waits.
    pub fn gather(self, delay: Duration, enough: usize) -> Self {
        Self { delay, enough, ..self }
    }
}
