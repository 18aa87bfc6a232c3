//! Running an engine.
//!
//! A run checks its arguments (`arguments`), copies host inputs to the context's own memory
//! (`slot`), picks the TensorRT context and the CUDA graph for their shapes (`graph_cache`), and
//! launches it (`execute`).

pub(crate) mod arguments;
mod bound;
mod enqueue;
mod execute;
mod graph_cache;
mod options;
pub(crate) mod outputs;
mod raw;
#[cfg(feature = "bench")]
pub(crate) mod repeat;
mod reports;
mod scratch;
mod slot;
pub(crate) mod state;

use std::fmt;

pub use bound::BoundContext;
use cudarc::driver::CudaStream;
pub use enqueue::Enqueue;
use graph_cache::GraphCache;
pub use options::ContextOptions;
pub use outputs::{DeviceOutputs, LayerTime, Outputs, Timing};
use raw::RawContext;
pub use scratch::Scratch;
use slot::Slot;
use state::Carry;
use trt_sys::ffi::Feature;

use crate::{
    DeviceTensor, Engine, Input, Output, Result, ShapeRange,
    cuda::{PinnedBuffer, Stream, event::Event},
    task::Workers,
    tensor, tensorrt,
};

/// The state for running an [`Engine`], one inference at a time.
///
/// It stages host data in pinned memory, and replays a CUDA graph for shapes that it has seen before.
///
/// It can move between threads, but two cannot run it at once. Give each its own, or use a
/// [`Pool`](crate::Pool):
///
/// ```compile_fail,E0499
/// # fn f(mut context: trt::Context, x: trt::ndarray::Array1<f32>) {
/// std::thread::scope(|threads| {
///     threads.spawn(|| context.run([("x", &x)]).map(drop));
///     threads.spawn(|| context.run([("x", &x)]).map(drop));
/// });
/// # }
/// ```
pub struct Context {
    // Dropped first, since its graphs refer to the slots.
    graphs: GraphCache,
    stream: Stream,
    /// The memory for the inputs, and then for the outputs.
    slots: Vec<Slot>,
    /// The outputs that become inputs.
    carries: Vec<Carry>,
    /// Where each tensor of the latest run was. It is kept so that a run need not allocate.
    addresses: Vec<u64>,
    /// The latest run's key in the graph cache, which is kept for the same reason.
    key: Vec<u64>,
    /// The points before and after each stage, if runs are timed.
    marks: Option<[Event; 4]>,
    timing: Option<Timing>,
    /// The thread for [`Self::submit`], once that has been called.
    pub(crate) worker: Option<Workers>,
}

const NO_TARGETS: [(&str, Output); 0] = [];

impl Context {
    pub(crate) fn new(engine: &Engine, options: &ContextOptions) -> Result<Self> {
        let device = engine.device();
        let mut stream = Stream::new(device)?;
        let mut raw = RawContext::new(engine, options, &mut stream)?;
        if options.layer_times {
            tensorrt::require(Feature::LayerTimes, "timing layers", (8, 2))?;
            raw.time_layers()?;
        }
        let mark = || Event::timed(device);
        Ok(Self {
            graphs: GraphCache::new(
                raw,
                if options.layer_times || !engine.can_capture() { 0 } else { options.graphs },
            ),
            slots: engine.tensors().iter().map(|_| Slot::new(device)).collect::<Result<_>>()?,
            marks: if options.timing { Some([mark()?, mark()?, mark()?, mark()?]) } else { None },
            stream,
            carries: Vec::new(),
            addresses: Vec::new(),
            key: Vec::new(),
            timing: None,
            worker: None,
        })
    }

    /// The engine that it runs.
    pub fn engine(&self) -> &Engine {
        self.graphs.current().raw.engine()
    }

    /// The shapes that an input may have in this context's optimisation profile.
    ///
    /// ```no_run
    /// # fn f(context: trt::Context) -> trt::Result<()> {
    /// let largest_batch = context.input_range("images")?.max[0];
    /// # Ok(()) }
    /// ```
    pub fn input_range(&self, name: &str) -> Result<&ShapeRange> {
        let index = tensor::find(self.engine().inputs(), "input", name)?;
        Ok(&self.graphs.current().raw.profile().ranges()[index])
    }

    /// Whether the latest run was a CUDA graph.
    pub fn is_replaying(&self) -> bool {
        self.graphs.current().is_replaying()
    }

    /// Runs the engine on inputs given by name, and waits for the outputs to reach the host.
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
        self.run_named(inputs, NO_TARGETS, true)?;
        Ok(Outputs(self))
    }

    /// Like [`Self::run`], but leaves the outputs on the device. With inputs there too, a run copies
    /// nothing, and once it is a graph allocates nothing.
    ///
    /// ```no_run
    /// # fn f(encoder: &mut trt::Context, decoder: &mut trt::Context, x: trt::ndarray::Array1<f32>) -> trt::Result<()> {
    /// let encoded = encoder.run_on_device([("x", &x)])?;
    /// let decoded = decoder.run([("features", encoded.get("y")?)])?;
    /// # Ok(()) }
    /// ```
    pub fn run_on_device<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<DeviceOutputs<'_>> {
        self.run_into(inputs, NO_TARGETS)
    }

    /// Like [`Self::run_on_device`], but writes some or all of the outputs to your own device
    /// memory, which must have their exact shapes.
    ///
    /// ```no_run
    /// # use trt::{DataType, DeviceTensor};
    /// # fn f(context: &mut trt::Context, x: DeviceTensor) -> trt::Result<()> {
    /// let mut y = DeviceTensor::zeros(context.engine().device(), DataType::F32, &[1, 1000])?;
    /// context.run_into([("x", &x)], [("y", &mut y)])?;
    /// let scores = y.to_array::<f32>()?;
    /// # Ok(()) }
    /// ```
    pub fn run_into<'a, 'b>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Output<'b>>)>,
    ) -> Result<DeviceOutputs<'_>> {
        self.run_named(inputs, outputs, false)?;
        Ok(DeviceOutputs(self))
    }

    fn run_named<'a, 'b>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Output<'b>>)>,
        download: bool,
    ) -> Result<()> {
        // A carried input's slot stays as it is until the run has ended.
        let carried = |index| self.carried_input(index);
        let inputs = arguments::inputs(self.graphs.current().raw.profile(), inputs, carried)?;
        let targets = arguments::targets(self.engine(), &inputs, outputs)?;
        if let Some(carry) =
            self.carries.iter().find(|it| targets[it.output - inputs.len()].is_some())
        {
            return Err(state::is_carried(&self.engine().tensors()[carry.output].name));
        }
        self.execute(&inputs, &targets, download)
    }

    /// Makes the next run wait, on the GPU, for what has been queued on a cudarc stream so far.
    /// A [`RawTensor`](crate::RawTensor) may need this; a `CudaSlice` does not.
    pub fn wait_for(&mut self, stream: &CudaStream) -> Result<()> {
        self.stream.wait_for(stream)
    }

    /// Ties the context to inputs on the device and allocates its outputs there, to make it a step
    /// of a [`Graph`](crate::cuda::Graph). On an error the context is dropped.
    ///
    /// ```no_run
    /// # fn f(engine: trt::Engine, x: trt::DeviceTensor) -> trt::Result<()> {
    /// let mut bound = engine.context()?.bind([("x", &x)])?;
    /// bound.run()?;
    /// let y = bound.output("y")?.to_array::<f32>()?;
    /// # Ok(()) }
    /// ```
    pub fn bind<'a>(
        self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a DeviceTensor)>,
    ) -> Result<BoundContext> {
        // Each name is read once, so that what is checked is what is bound.
        let named: Vec<_> =
            inputs.into_iter().map(|(name, tensor)| (name.as_ref().to_owned(), tensor)).collect();
        let raw = self.graphs.into_raw()?;
        arguments::inputs(
            raw.profile(),
            named.iter().map(|(name, tensor)| (name, *tensor)),
            |_| None,
        )?;
        let given = |input: &crate::TensorInfo| named.iter().find(|(name, _)| *name == input.name);
        let ordered: Vec<_> =
            raw.engine().inputs().iter().filter_map(given).map(|(_, tensor)| *tensor).collect();
        BoundContext::new(raw, &ordered)
    }

    /// After a run, whether an output's shape depends on the data.
    pub(crate) fn has_data_shapes(&self) -> bool {
        (0..self.slots.len()).any(|index| self.graphs.current().raw.shape(index).is_none())
    }

    /// Exchanges the pinned memory that holds an output of the latest run for `other`.
    pub(crate) fn swap_host_memory(&mut self, output: usize, other: &mut PinnedBuffer<u8>) {
        let index = self.engine().inputs().len() + output;
        // A graph or TensorRT keeps the host address only of a tensor that is not on the device.
        assert!(self.engine().placement(index).on_device);
        std::mem::swap(&mut self.slots[index].host, other);
    }

    /// Whether runs wait asleep, which costs some microseconds, rather than spinning.
    pub(crate) fn set_sleeping(&mut self, sleeping: bool) -> Result<()> {
        self.stream.set_sleeping(sleeping)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("engine", self.engine()).finish_non_exhaustive()
    }
}
