//! Running an engine.

mod bound;
mod outputs;
mod raw;

use std::fmt;

pub use bound::BoundContext;
pub use outputs::Outputs;
use raw::RawContext;

use crate::{
    DeviceTensor, Engine, Error, Input, Result, TensorInfo,
    cuda::{Device, DeviceBuffer, PinnedBuffer, Queue, Stream, capture::GraphExec},
};

/// The state for running an [`Engine`], one inference at a time. Make one per thread.
///
/// It stages data in pinned memory, and once it sees the same shapes twice in a row it replays a
/// CUDA graph.
pub struct Context {
    // Dropped first, since it refers to the other fields.
    replay: Replay,
    raw: RawContext,
    stream: Stream,
    /// The inputs, then the outputs.
    slots: Vec<Slot>,
}

/// How the next run is launched, if shapes and addresses stay as they are.
enum Replay {
    /// TensorRT needs one plain run before a capture.
    Cold,
    Warm,
    Graph(GraphExec),
    Uncapturable,
}

/// A tensor's memory on both sides, of which the first `len` bytes are in use.
struct Slot {
    host: PinnedBuffer<u8>,
    device: DeviceBuffer<u8>,
    len: usize,
}

impl Slot {
    fn new(device: &Device, tensor: &TensorInfo, len: usize) -> Result<Self> {
        let what = format!("tensor {:?}", tensor.name);
        let on_device = DeviceBuffer::allocate(device, len, &what)?;
        Ok(Self { host: PinnedBuffer::allocate(device, len, &what)?, device: on_device, len })
    }
}

impl Context {
    pub(crate) fn new(engine: &Engine) -> Result<Self> {
        let mut stream = Stream::new(engine.device())?;
        let raw = RawContext::new(engine, &mut stream)?;
        let slots = engine.tensors().iter().map(|tensor| Slot::new(engine.device(), tensor, 0));
        Ok(Self { replay: Replay::Cold, slots: slots.collect::<Result<_>>()?, raw, stream })
    }

    /// The engine that it runs.
    pub fn engine(&self) -> &Engine {
        self.raw.engine()
    }

    /// Runs the engine on host arrays, given by name, and waits for the outputs.
    ///
    /// A wrong name, type or shape is an error, after which the context can be used again.
    ///
    /// The outputs borrow the context, so they cannot be read after the next run:
    ///
    /// ```compile_fail,E0499
    /// # fn f(context: &mut trt::Context, x: trt::ndarray::Array1<f32>) -> trt::Result<()> {
    /// let first = context.run([("x", &x)])?;
    /// let second = context.run([("x", &x)])?;
    /// first.view::<f32, trt::ndarray::Ix1>("y")?;
    /// # Ok(()) }
    /// ```
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<Outputs<'_>> {
        let named = inputs.into_iter().map(|(name, input)| (name, input.into()));
        let inputs = self.raw.order_inputs(named, |input| (input.data_type(), input.shape()))?;
        let shapes = inputs.iter().map(Input::shape);
        if !self.raw.has_shapes(shapes.clone()) {
            self.replay = Replay::Cold;
            self.raw.set_shapes(shapes)?;
        }
        self.fit_slots()?;
        for (input, slot) in inputs.iter().zip(&mut self.slots) {
            input.copy_to(&mut slot.host[..slot.len]);
        }

        let Self { replay, raw, stream, slots } = self;
        let addresses: Vec<_> = slots.iter().map(|slot| slot.device.address()).collect();
        let (input_slots, output_slots) = slots.split_at_mut(inputs.len());
        stream.scope(|queue| {
            for slot in &*input_slots {
                queue.upload(&slot.host[..slot.len], &slot.device)?;
            }
            // SAFETY: the slots fit the current shapes, and nothing outside `self` can reach them.
            // A change of shape or address has reset `replay`. `self` is borrowed past the scope.
            unsafe { replay.enqueue(raw, &addresses, queue) }?;
            for Slot { host, device, len } in output_slots {
                queue.download(device, &mut host[..*len])?;
            }
            Ok(())
        })?;

        for (slot, output) in slots[inputs.len()..].iter_mut().zip(raw.engine().outputs()) {
            output.data_type.normalize(&mut slot.host[..slot.len]);
        }
        Ok(Outputs::new(self))
    }

    /// Ties the context to inputs on the device and allocates its outputs there, to make it a step
    /// of a [`Graph`](crate::cuda::Graph).
    pub fn bind<'a>(
        self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a DeviceTensor)>,
    ) -> Result<BoundContext> {
        let Self { replay, raw, .. } = self;
        drop(replay);
        let inputs = raw.order_inputs(inputs, |tensor| (tensor.data_type(), tensor.shape()))?;
        BoundContext::new(raw, &inputs)
    }

    /// Makes every slot as large as its tensor now is.
    fn fit_slots(&mut self) -> Result<()> {
        let engine = self.raw.engine();
        for (index, (slot, tensor)) in self.slots.iter_mut().zip(engine.tensors()).enumerate() {
            let len = tensor.data_type.bytes(self.raw.shape(index)).ok_or_else(|| {
                Error::unsupported(format!("the size of {tensor}"), "use smaller inputs")
            })?;
            if len > slot.device.len() {
                self.replay = Replay::Cold;
                // The old memory goes first, so that the two need not fit side by side.
                *slot = Slot::new(engine.device(), tensor, 0)?;
                *slot = Slot::new(engine.device(), tensor, len)?;
            }
            slot.len = len;
        }
        Ok(())
    }
}

impl Replay {
    /// # Safety
    /// As for [`RawContext::enqueue`]. Unless `self` is cold, the shapes and addresses are those of
    /// the last call.
    unsafe fn enqueue(
        &mut self,
        raw: &mut RawContext,
        addresses: &[u64],
        queue: &Queue,
    ) -> Result<()> {
        if let Self::Warm = self {
            // SAFETY: the caller's word.
            let graph = GraphExec::capture(queue, || unsafe { raw.enqueue(addresses, queue) })?;
            *self = graph.map_or(Self::Uncapturable, Self::Graph);
        }
        // SAFETY: the caller's word; a graph recorded these very shapes and addresses.
        unsafe {
            match self {
                Self::Graph(graph) => graph.launch(queue)?,
                _ => raw.enqueue(addresses, queue)?,
            }
        }
        if let Self::Cold = self {
            *self = Self::Warm;
        }
        Ok(())
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("engine", self.engine()).finish_non_exhaustive()
    }
}
