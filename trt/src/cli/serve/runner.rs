//! Passes a model's requests to its batchers.

use trt::{Batcher, Error, OwnedInput, TensorInfo};
use trt_console::Failure;
use trt_serve::{
    Refusal,
    tensors::{Finished, Runner, Running, Tensor},
};

/// A model that is open on one or more devices.
pub struct Batchers {
    /// One for each device.
    pub batchers: Vec<Batcher>,
    pub inputs: Vec<TensorInfo>,
    pub joins: bool,
}

impl Runner for Batchers {
    fn run(&self, inputs: Vec<Tensor>) -> Running<'_> {
        Box::pin(async move { self.submit(inputs).await.map_err(refusal) })
    }

    fn waiting(&self) -> usize {
        self.batchers.iter().map(|batcher| batcher.counts().waiting).sum()
    }
}

impl Batchers {
    async fn submit(&self, tensors: Vec<Tensor>) -> trt::Result<Finished> {
        let mut inputs = Vec::new();
        for (info, Tensor { shape, bytes }) in self.inputs.iter().zip(tensors) {
            inputs.push((&info.name, OwnedInput::bytes(info.data_type, &shape, bytes)?));
        }
        // Devices with equal queues take turns.
        let load = |batcher: &&Batcher| {
            let counts = batcher.counts();
            (counts.waiting, counts.batches)
        };
        let batcher = self.batchers.iter().min_by_key(load).expect("there is a device");
        let finished = batcher.submit(inputs).await?;
        let batch = finished.batch().expect("a batcher ran it");
        Ok(Finished {
            outputs: finished
                .into_outputs()
                .map(|(shape, bytes)| Tensor::new(shape, bytes))
                .collect(),
            batch_rows: self.joins.then_some(batch.rows),
            waited: batch.waited,
            took: batch.took,
        })
    }
}

/// A batcher's refusal of `what`, with the remedy that a server has.
pub fn unbatchable(what: &str) -> Failure {
    let help = "set max_batch_size to 0 in config.pbtxt";
    Failure::new(format_args!("batching {what} is not supported"), help)
}

/// Says whose fault an error is.
fn refusal(error: Error) -> Refusal {
    match error {
        Error::WrongShape { .. } | Error::Conversion { .. } | Error::Cpu { .. } => {
            Refusal::invalid(error)
        }
        // Only TensorRT knows which inputs' axes must be equal.
        Error::TensorRt { doing, .. } if doing.contains("shape") => Refusal::invalid(error),
        // A batcher has found that the model's outputs do not have a row for each of its inputs'.
        Error::Unbatchable { what, .. } => Refusal::internal(unbatchable(&what)),
        Error::QueueFull { .. }
        | Error::Deadline { .. }
        | Error::OutOfMemory { .. }
        | Error::Fault(_) => Refusal::unavailable(error),
        _ => Refusal::internal(error),
    }
}

impl Drop for Batchers {
    /// Frees the GPU's memory now, so that the next model can have it.
    fn drop(&mut self) {
        self.batchers.drain(..).for_each(Batcher::close);
    }
}
