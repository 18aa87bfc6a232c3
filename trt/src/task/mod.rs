//! Runs that go on in the background, and contexts that many threads share.

mod batcher;
mod finished;
mod pending;
mod pool;
mod workers;

pub use batcher::{Batcher, BatcherCounts, BatcherOptions};
pub use finished::{Batch, Finished};
pub use pending::Pending;
pub use pool::{Pool, Pooled};
pub(crate) use workers::Workers;

use crate::{Context, OwnedInput, Result};

type Named = Vec<(String, OwnedInput)>;

fn own(inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<OwnedInput>)>) -> Named {
    inputs.into_iter().map(|(name, input)| (name.as_ref().into(), input.into())).collect()
}

impl Context {
    /// Starts a run on the context's own thread, and returns at once. Await the result on any
    /// executor, or [`wait`](Pending::wait) for it; the context comes back with it.
    ///
    /// ```no_run
    /// # async fn f(context: trt::Context, x: trt::ndarray::Array2<f32>) -> trt::Result<()> {
    /// let (context, finished) = context.submit([("x", x)]).await;
    /// let finished = finished?;
    /// let y: trt::ndarray::ArrayView2<f32> = finished.view("y")?;
    /// # Ok(()) }
    /// ```
    ///
    /// The run owns its inputs, so none can be touched while it is in flight:
    ///
    /// ```compile_fail,E0382
    /// # fn f(context: trt::Context, x: trt::DeviceTensor) {
    /// let pending = context.submit([("x", x)]);
    /// x.to_array::<f32>();
    /// # }
    /// ```
    pub fn submit(
        mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<OwnedInput>)>,
    ) -> Pending<(Self, Result<Finished>)> {
        let inputs = own(inputs);
        let worker = match self.worker.take().map_or_else(|| Workers::start(1), Ok) {
            Ok(worker) => self.worker.insert(worker).clone(),
            Err(error) => return Pending::ready((self, Err(error))),
        };
        worker.run(move || {
            let finished = Finished::run(&mut self, inputs);
            (self, finished)
        })
    }
}
