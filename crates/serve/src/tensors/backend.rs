//! What a command gives the server: a way to open a model's file, and to run it.

use std::{collections::BTreeMap, path::Path, pin::Pin, time::Duration};

use super::{Config, Instances, Tensor, TensorInfo};
use crate::Refusal;

/// Opens the models of a repository.
pub trait Backend: Send + Sync + 'static {
    /// Opens a model as its configuration asks, and warms it up. It may block for as long as that takes.
    ///
    /// The error is the reason why the model is unavailable, with the remedy. Clients can read it.
    fn open(&self, file: &Path, config: &Config) -> Result<(Signature, Box<dyn Runner>), String>;
}

/// What an open model says about itself.
#[derive(Debug, Clone)]
pub struct Signature {
    /// Its inputs, with their whole shapes.
    pub inputs: Vec<TensorInfo>,
    /// Its outputs, likewise.
    pub outputs: Vec<TensorInfo>,
    /// Whether the file is a TensorRT plan, and not an ONNX model.
    pub is_plan: bool,
    /// Where it really runs.
    pub instances: Vec<Instances>,
    /// The notes that its exporter left in it.
    pub metadata: BTreeMap<String, String>,
}

/// An open model, with its queue. The server drops it on a thread that may block.
pub trait Runner: Send + Sync {
    /// Queues a request. Dropping the future withdraws one that has not started.
    ///
    /// The inputs are those of the [`Signature`], in its order. They have its types, their shapes fit
    /// its shapes, and their bytes fit their shapes.
    fn run(&self, inputs: Vec<Tensor>) -> Running<'_>;

    /// How many requests are queued and have not started.
    fn waiting(&self) -> usize;
}

/// A request that is queued or running.
pub type Running<'a> = Pin<Box<dyn Future<Output = Result<Finished, Refusal>> + Send + 'a>>;

/// The result of a request.
#[derive(Debug)]
pub struct Finished {
    /// Every output of the [`Signature`], in its order.
    pub outputs: Vec<Tensor>,
    /// The rows of all the requests in its batch, or `None` if the model joins no requests.
    pub batch_rows: Option<usize>,
    /// How long it waited for its batch to start.
    pub waited: Duration,
    /// How long that batch took.
    pub took: Duration,
}
