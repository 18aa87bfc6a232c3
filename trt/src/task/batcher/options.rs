//! How a batcher forms and runs its batches.

use std::{fmt, sync::Arc, time::Duration};

use crate::Error;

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
    pub(super) on_fault: OnFault,
}

/// What a worker calls when the GPU has faulted.
#[derive(Clone)]
pub(super) struct OnFault(pub Arc<dyn Fn(Error) + Send + Sync>);

impl fmt::Debug for OnFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnFault")
    }
}

impl Default for BatcherOptions {
    fn default() -> Self {
        Self {
            max_batch: usize::MAX,
            joins: true,
            workers: None,
            delay: Duration::ZERO,
            enough: usize::MAX,
            on_fault: OnFault(Arc::new(|_| {})),
        }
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

    /// Calls `notice` on a worker's thread whenever a batch meets an [`Error::Fault`]. That is before
    /// its callers get the error, and even if they have all gone.
    pub fn on_fault(self, notice: impl Fn(Error) + Send + Sync + 'static) -> Self {
        Self { on_fault: OnFault(Arc::new(notice)), ..self }
    }
}
