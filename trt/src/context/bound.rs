//! A context whose tensors are fixed, on the device.

use std::fmt;

use super::RawContext;
use crate::{
    DeviceTensor, Error, Result,
    cuda::{Queue, Stream, lease::Access},
    tensor,
};

/// A context with its inputs and outputs on the device, from
/// [`Context::bind`](crate::Context::bind). A [`Graph`](crate::cuda::Graph) runs it.
pub struct BoundContext {
    raw: RawContext,
    /// The inputs, then the outputs.
    tensors: Vec<DeviceTensor>,
    addresses: Vec<u64>,
}

impl BoundContext {
    /// Allocates the outputs. `inputs` have been checked, and are in the engine's order.
    pub(super) fn new(mut raw: RawContext, inputs: &[&DeviceTensor]) -> Result<Self> {
        raw.set_shapes(inputs.iter().map(|tensor| tensor.shape()))?;
        if !raw.can_be_replayed() {
            let what =
                "binding an engine with an output that is a shape tensor or depends on the data";
            return Err(Error::unsupported(what, "use `Context::run`"));
        }
        let engine = raw.engine();
        let mut tensors = Vec::new();
        for (index, info) in engine.tensors().iter().enumerate() {
            let what = format!("tensor {:?}", info.name);
            tensors.push(match inputs.get(index) {
                Some(input) => {
                    engine.device().same_as(input.buffer().device(), &what)?;
                    input.share()
                }
                None => DeviceTensor::allocate(
                    engine.device(),
                    info.data_type,
                    raw.shape(index).unwrap_or_default(),
                    &what,
                )?,
            });
        }
        let addresses = tensors.iter().map(|tensor| tensor.buffer().address()).collect();
        Ok(Self { raw, tensors, addresses })
    }

    /// A handle to the output with this name. It shows the results of the latest run.
    pub fn output(&self, name: &str) -> Result<DeviceTensor> {
        let engine = self.raw.engine();
        let index = tensor::find(engine.outputs(), "output", name)?;
        Ok(self.tensors[engine.inputs().len() + index].share())
    }

    /// Runs it once by itself, and waits for its outputs.
    pub fn run(&mut self) -> Result<()> {
        Stream::new(self.raw.engine().device())?.scope(|queue| {
            self.claim(queue)?;
            // SAFETY: the tensors were just claimed, and the scope waits for the work while `self`
            // is still borrowed exclusively.
            unsafe { self.enqueue(queue) }
        })
    }

    /// Reserves every tensor for `queue`: the inputs for reading, and the outputs for writing.
    pub(crate) fn claim(&self, queue: &Queue) -> Result<()> {
        let engine = self.raw.engine();
        queue.device().same_as(engine.device(), "an engine")?;
        // The claim comes first, so that no new work can be left running after the wait.
        self.raw.scratch().claim(queue)?;
        self.raw.scratch().settle()?;
        self.tensors.iter().enumerate().try_for_each(|(index, tensor)| {
            let access = if index < engine.inputs().len() { Access::Read } else { Access::Write };
            queue.claim(engine.device(), &tensor.buffer().memory.lease, access)
        })
    }

    /// # Safety
    /// `claim` has succeeded. `self` outlives the work, and no other stream uses it meanwhile.
    pub(crate) unsafe fn enqueue(&mut self, queue: &Queue) -> Result<()> {
        // SAFETY: `new` checked or sized every tensor for the shapes, which have not changed.
        unsafe { self.raw.enqueue(&self.addresses, queue) }
    }
}

impl fmt::Debug for BoundContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoundContext").field("tensors", &self.tensors).finish_non_exhaustive()
    }
}
