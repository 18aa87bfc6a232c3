//! Running on another library's stream, with outputs in memory that the same library allocates.

use std::{collections::HashMap, ffi::c_void};

use super::{Runner, Session, started};
use crate::{
    Context, DeviceTensor, Error, Input, RawTensor, Result, TensorInfo,
    cuda::{Stream, copy::Rows, lease::Access},
    tensor::Placed,
};

/// How many sets of shapes are remembered before all are forgotten.
const MOST_SHAPES: usize = 1024;

/// The outputs' shapes that followed from each set of inputs' shapes.
pub(super) type KnownShapes = HashMap<Vec<Vec<usize>>, Vec<Vec<usize>>>;

impl Session {
    /// Runs the model in order with the work on another library's `cudaStream_t`, such as PyTorch's.
    /// `allocate` gives the memory for each output, in the order of [`Self::outputs`].
    ///
    /// Once the inputs' shapes have been met before, the run is queued on `stream` and writes straight
    /// to that memory, and the host does not wait. Otherwise the outputs' shapes are known only
    /// afterwards, so the host waits and the outputs are copied on the GPU. That is also so for every
    /// run with an input on the host, or with an output whose shape depends on the data.
    ///
    /// # Safety
    /// The conditions of [`Context::enqueue_raw`] hold for `stream`, for the inputs, and for each
    /// tensor that `allocate` returns.
    pub unsafe fn run_on_stream<E: From<Error>>(
        &mut self,
        stream: *mut c_void,
        inputs: &[(&str, Input)],
        mut allocate: impl FnMut(&TensorInfo, &[usize]) -> Result<RawTensor, E>,
    ) -> Result<(), E> {
        let (engine, context, known) = match &mut self.runner {
            Runner::Gpu { engine, context, known } => (&*engine, context, known),
            #[cfg(feature = "cpu")]
            Runner::Cpu(_) => {
                let help = "open the model on a GPU, or give it arrays on the host";
                return Err(Error::unsupported("running GPU tensors on the CPU", help).into());
            }
        };
        let context = started(engine, context)?;
        let named = || inputs.iter().map(|(name, input)| (name, input.reborrow()));
        let shape_on_device = |info: &TensorInfo| {
            let (_, input) = inputs.iter().find(|(name, _)| *name == info.name)?;
            Some(input.placed()?.shape.to_vec())
        };
        let key: Option<Vec<_>> = engine.inputs().iter().map(shape_on_device).collect();

        if let Some(shapes) = key.as_ref().and_then(|key| known.get(key)) {
            let wanted = engine.outputs().iter().zip(shapes);
            let targets = wanted.map(|(info, shape)| allocate(info, shape));
            let mut targets = targets.collect::<Result<Vec<_>, E>>()?;
            let outputs = engine.outputs().iter().map(|info| &info.name).zip(&mut targets);
            // SAFETY: the caller guarantees this call's conditions for the stream and every tensor.
            return Ok(unsafe { context.enqueue_raw(stream, named(), outputs) }?);
        }

        // SAFETY: the caller guarantees that the stream is alive.
        let settle = || unsafe { engine.device().wait_for_stream(stream) };
        settle()?;
        let outputs = context.run_on_device(named())?;
        let mut shapes = Vec::new();
        for info in engine.outputs() {
            let output = outputs.get(&info.name)?;
            let target = allocate(info, output.shape())?;
            // An allocator may hand out memory that the stream's earlier work still uses.
            settle()?;
            // SAFETY: the caller guarantees that only `stream`, which is now idle, uses the target.
            unsafe { copy(&output, Input::from(&target).placed().expect("it is on the device")) }?;
            shapes.push(output.shape().to_vec());
        }
        if let Some(key) = key.filter(|_| can_be_enqueued(context)) {
            if known.len() == MOST_SHAPES {
                known.clear();
            }
            known.insert(key, shapes);
        }
        Ok(())
    }
}

/// After a run, whether every output is on the device, with a shape that the inputs' shapes decide.
fn can_be_enqueued(context: &Context) -> bool {
    let engine = context.engine();
    !context.has_data_shapes()
        && (0..engine.tensors().len()).all(|index| engine.placement(index).on_device)
}

/// Copies `from` to a tensor of the same type and shape, and waits for that.
///
/// # Safety
/// Nothing else uses `to` during the call.
unsafe fn copy(from: &Input, to: &Placed) -> Result<()> {
    let Some(from) = from.placed() else {
        let uploaded = DeviceTensor::from_array(to.device(), from.reborrow())?;
        // SAFETY: the caller's guarantee is for the same `to`.
        return unsafe { copy(&Input::from(&uploaded), to) };
    };
    if (from.data_type, &from.shape) != (to.data_type, &to.shape) || from.overlaps(to) {
        let problem = "the memory for an output is not new, or has another type or shape".into();
        return Err(Error::BadMemory { problem });
    }
    Stream::new(from.device())?.scope(|queue| {
        from.claim(queue, Access::Read)?;
        to.claim(queue, Access::Write)?;
        let rows = Rows { count: 1, width: from.bytes, pitch: from.bytes };
        // SAFETY: both tensors have this size and are apart, as was just checked. They are on the
        // queue's GPU, which the claims check, and are borrowed until the scope ends.
        unsafe { queue.copy_rows(from.address, to.address, rows) }
    })
}
