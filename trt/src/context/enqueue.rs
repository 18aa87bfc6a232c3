//! Running on the caller's own stream, with no wait on the host.

use std::{ffi::c_void, fmt};

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};

use super::{Context, arguments};
use crate::{Device, Element, Error, Input, Output, Result, cuda::lease::Access, tensor::Placed};

/// The tensors of one run on a cudarc stream; see [`Context::enqueue`].
#[must_use = "nothing runs until `launch`"]
pub struct Enqueue<'a> {
    context: &'a mut Context,
    stream: &'a CudaStream,
    inputs: Vec<(&'a str, Input<'a>)>,
    outputs: Vec<(&'a str, Output<'a>)>,
    /// When they are dropped, cudarc notes that the stream's work so far uses each slice.
    uses: Vec<SyncOnDrop<'a>>,
}

impl Context {
    /// Starts to describe a run on a cudarc stream. It runs after the work that the stream has so
    /// far and before any later work, and the host does not wait for it.
    ///
    /// Every input and output must be a slice of that stream. cudarc keeps each alive and in order, as
    /// it does for a kernel's arguments.
    ///
    /// ```no_run
    /// use trt::cudarc::driver::CudaContext;
    ///
    /// # fn f(context: &mut trt::Context) -> Result<(), Box<dyn std::error::Error>> {
    /// let stream = CudaContext::new(0)?.new_stream()?;
    /// let x = stream.clone_htod(&[0.5_f32; 3 * 224 * 224])?;
    /// let mut y = stream.alloc_zeros::<f32>(1000)?;
    /// context.enqueue(&stream).input("x", &x, &[1, 3, 224, 224])?.output("y", &mut y, &[1, 1000])?.launch()?;
    /// let scores = stream.clone_dtoh(&y)?;
    /// # Ok(()) }
    /// ```
    ///
    /// The host waits for earlier runs only when a CUDA graph is captured or evicted, which the
    /// second run with the same shapes and addresses does. Dropping the context waits too.
    pub fn enqueue<'a>(&'a mut self, stream: &'a CudaStream) -> Enqueue<'a> {
        Enqueue { context: self, stream, inputs: Vec::new(), outputs: Vec::new(), uses: Vec::new() }
    }

    /// The same as [`Self::enqueue`], for any library's `cudaStream_t` and for
    /// [`RawTensor`](crate::RawTensor)s. It is TensorRT's `enqueueV3`, with every argument checked.
    ///
    /// # Safety
    /// `stream` is null for the default stream, or a live stream in the primary context of the
    /// engine's GPU. Earlier work on the tensors has finished or is on that stream. Until the stream
    /// has finished this run, they stay allocated, and nothing outside that stream writes an input or
    /// uses an output.
    pub unsafe fn enqueue_raw<'a, 'b>(
        &mut self,
        stream: *mut c_void,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Output<'b>>)>,
    ) -> Result<()> {
        let engine = self.engine().clone();
        let refuse =
            |what: String| Error::unsupported(what + " on your own stream", "use `Context::run`");
        if !self.carries.is_empty() {
            return Err(refuse("running a context that carries state".into()));
        }
        let inputs = arguments::inputs(self.graphs.current().raw.profile(), inputs, |_| None)?;
        let targets = arguments::targets(&engine, &inputs, outputs)?;
        let given = inputs.iter().map(|input| input.placed().is_some());
        let given = given.chain(targets.iter().map(Option::is_some));
        if let Some((_, tensor)) = given.zip(engine.tensors()).find(|(is_given, _)| !is_given) {
            return Err(refuse(format!("running without device memory for {:?}", tensor.name)));
        }
        // Every tensor is the caller's, so this moves none of the slots, and drops a graph only
        // after a wait.
        self.prepare(&engine, &inputs, &targets)?;

        let Self { graphs, addresses, stream: own, .. } = self;
        let entry = graphs.current_mut();
        let scratch = entry.raw.scratch().clone();
        let mut turn = scratch.turn();
        if entry.is_warm() {
            turn.settle(engine.device())?;
            // The default stream cannot be captured, so the context's own is.
            // SAFETY: `prepare` has checked every address against the entry's shapes, and put it in
            // the key.
            own.scope(|queue| unsafe { entry.capture(addresses, queue) })?;
        }
        // SAFETY: the caller guarantees the stream, and the tensors until the run is over. The
        // entry's graph, its context and the scratch memory are dropped or used by another stream
        // only after this fence. New shapes may be set sooner, but only on an entry with no graph,
        // whose launches have taken all that they need. The addresses are as for the capture.
        unsafe {
            turn.enqueue(own, stream.cast(), |queue| {
                scratch.claim(queue)?;
                let mut inputs = inputs.iter().filter_map(Input::placed);
                inputs.try_for_each(|input| input.claim(queue, Access::Read))?;
                targets.iter().flatten().try_for_each(|it| it.claim(queue, Access::Write))?;
                entry.launch(addresses, queue)
            })
        }
    }
}

impl<'a> Enqueue<'a> {
    /// Gives an input: the start of `slice`, with this shape.
    pub fn input<T: Element>(
        mut self,
        name: &'a str,
        slice: &'a CudaSlice<T>,
        shape: &[usize],
    ) -> Result<Self> {
        let device = self.device_of(slice.stream())?;
        let (address, read) = slice.device_ptr(self.stream);
        self.uses.push(read);
        let placed = Placed::new(&device, address, slice.num_bytes(), T::TYPE, shape)?;
        self.inputs.push((name, Input::on_device(placed)));
        Ok(self)
    }

    /// Gives the memory for an output, and the exact shape that it will have.
    pub fn output<T: Element>(
        mut self,
        name: &'a str,
        slice: &'a mut CudaSlice<T>,
        shape: &[usize],
    ) -> Result<Self> {
        Output::check_cudarc_type::<T>()?;
        let (device, capacity) = (self.device_of(slice.stream())?, slice.num_bytes());
        let (address, written) = slice.device_ptr_mut(self.stream);
        self.uses.push(written);
        let placed = Placed::new(&device, address, capacity, T::TYPE, shape)?;
        self.outputs.push((name, Output::on_device(placed)));
        Ok(self)
    }

    /// Queues the run.
    pub fn launch(self) -> Result<()> {
        let Self { context, stream, inputs, outputs, uses } = self;
        context.engine().device().same_as(&Device::of(stream)?, "a cudarc stream")?;
        // SAFETY: the stream is borrowed, and was just found to be of the engine's GPU. Each slice
        // is its own, as `device_of` has checked, so it is freed only after the run. cudarc orders
        // other streams' use of a slice around this stream's work up to the drop of `uses`.
        let queued = unsafe { context.enqueue_raw(stream.cu_stream().cast(), inputs, outputs) };
        drop(uses);
        queued
    }

    /// The device of a slice that was allocated on `home`, which must be the run's stream.
    ///
    /// cudarc frees a slice on that stream, and remembers only the last of the other streams that
    /// read it. The per-thread stream is another one on each thread, under the same handle.
    fn device_of(&self, home: &CudaStream) -> Result<Device> {
        const PER_THREAD: usize = 2;
        if home.cu_stream() == self.stream.cu_stream() && home.cu_stream().addr() != PER_THREAD {
            return Device::of(home);
        }
        Err(Error::unsupported(
            "enqueueing with a slice of another stream, or on the per-thread stream,",
            "allocate the slices on the stream that runs the engine, and make that with `new_stream`",
        ))
    }
}

impl fmt::Debug for Enqueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Enqueue");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
