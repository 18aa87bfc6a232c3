//! TensorRT's execution context and its current shapes.
//!
//! Tensors are numbered as in [`Engine::tensors`]: the inputs, then the outputs.

use std::sync::Arc;

use trt_sys::{Hooks, ffi};

use super::{ContextOptions, Scratch, reports::Reports};
use crate::{
    Engine, Error, Result, ShapeRange,
    cuda::{
        Queue, Stream,
        capture::{self, GraphExec},
    },
    engine::{Profile, race::Race},
    tensorrt::{Native, call},
};

/// One of TensorRT's execution contexts, with what it needs to stay valid.
pub(super) struct RawContext {
    // It is dropped first, because the profile, the engine and the scratch memory must outlive it.
    native: Native<ffi::Context>,
    profile: Profile,
    scratch: Scratch,
    reports: Arc<Reports>,
    /// Each tensor's shape, or `None` where that depends on the data. The list is empty until
    /// TensorRT has accepted all of the inputs' shapes.
    shapes: Vec<Option<Vec<usize>>>,
    /// Which outputs have been left to the allocator, which then stays attached.
    allocated: Vec<bool>,
    /// The tensors' addresses, in TensorRT's order.
    addresses: Vec<u64>,
    /// Whether there has been no enqueue with these shapes yet.
    fresh: bool,
    /// Whether the engine's kernels race, so that this context must keep them apart.
    race: Race,
    /// Whether captures have failed, so that a run outside one launches the kernels directly.
    is_direct: bool,
}

impl RawContext {
    pub(super) fn new(
        engine: &Engine,
        options: &ContextOptions,
        stream: &mut Stream,
    ) -> Result<Self> {
        let profile = Profile::take(engine, options.profile)?;
        let scratch = match &options.scratch {
            Some(given) => given.check(engine).map(|()| given.clone())?,
            None => Scratch::for_engines([engine])?,
        };
        Self::create(profile, scratch, Arc::new(Reports::new(engine.device())), stream)
    }

    /// Another context on the same scratch memory. The two must never run at the same time.
    pub(super) fn sibling(&self, stream: &mut Stream) -> Result<Self> {
        let profile = Profile::take(self.engine(), Some(self.profile.index()))?;
        Self::create(profile, self.scratch.clone(), self.reports.clone(), stream)
    }

    fn create(
        profile: Profile,
        scratch: Scratch,
        reports: Arc<Reports>,
        stream: &mut Stream,
    ) -> Result<Self> {
        let engine = profile.engine();
        // SAFETY: `profile` outlives the context, here and in `Self`, and so does `scratch`, which
        // has at least the engine's size. The context is new, and the scope waits for the stream.
        let native = unsafe {
            engine.create_context(Hooks::new(reports.clone()), |native| {
                stream.scope(|queue| {
                    if profile.is_exclusive() || profile.index() != 0 {
                        let (index, stream) = (profile.index() as i32, queue.raw().addr());
                        let select = || native.get_mut().set_profile(index, stream);
                        call(engine.device(), "selecting an optimisation profile", select)
                            .map_err(|error| profile.explain(error))?;
                    }
                    call(engine.device(), "setting up an execution context", || {
                        native.get_mut().set_scratch(scratch.address(), scratch.size() as u64)
                    })
                })
            })
        }?;
        let addresses = vec![0; engine.tensors().len()];
        Ok(Self {
            race: engine.race(),
            is_direct: false,
            native,
            profile,
            scratch,
            reports,
            shapes: Vec::new(),
            allocated: vec![false; addresses.len()],
            addresses,
            fresh: true,
        })
    }

    pub(super) fn engine(&self) -> &Engine {
        self.profile.engine()
    }

    pub(super) fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Whether its profile may be closed to any other context, so that it can have no sibling.
    pub(super) fn is_exclusive(&self) -> bool {
        self.profile.is_exclusive()
    }

    pub(super) fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub(super) fn reports(&self) -> &Reports {
        &self.reports
    }

    pub(super) fn time_layers(&mut self) -> Result<()> {
        // No graph can time layers. The events between them keep the kernels apart.
        self.race = Race::None;
        call(self.profile.engine().device(), "attaching a profiler", || {
            self.native.get_mut().time_layers()
        })
    }

    /// Gives TensorRT the values of an input that is a shape tensor.
    ///
    /// # Safety
    /// `address` is host memory that holds the values for as long as they are set, as
    /// [`ffi::Context::set_shape_values`] requires.
    pub(super) unsafe fn set_shape_values(&mut self, index: usize, address: usize) -> Result<()> {
        let engine = self.profile.engine();
        self.shapes.clear();
        // SAFETY: the caller guarantees that `address` holds the values for as long as they are set.
        call(engine.device(), "setting a shape tensor", || unsafe {
            self.native.get_mut().set_shape_values(engine.native_index(index), address)
        })
    }

    /// Copies the values of an output that is a shape tensor to `address`.
    ///
    /// # Safety
    /// `address` is host memory with room for them, as [`ffi::Context::read_shape_values`]
    /// requires.
    pub(super) unsafe fn read_shape_values(&self, index: usize, address: usize) -> Result<()> {
        // SAFETY: the caller guarantees that `address` is host memory with room for the values.
        call(self.engine().device(), "reading a shape tensor", || unsafe {
            self.native.get().read_shape_values(self.engine().native_index(index), address)
        })
    }

    /// Sets the inputs' shapes, which are within the profile, and works out the outputs'.
    pub(super) fn set_shapes<'a>(
        &mut self,
        inputs: impl Iterator<Item = &'a [usize]>,
    ) -> Result<()> {
        self.shapes.clear();
        self.fresh = true;
        let (engine, inputs) = (self.profile.engine(), inputs.collect::<Vec<_>>());
        let _turn = engine.turn_to_compile();
        let batch =
            if engine.has_implicit_batch() { Some(common_batch(engine, &inputs)?) } else { None };

        for (index, shape) in inputs.iter().enumerate() {
            if batch.is_none() && engine.tensors()[index].shape.contains(&None) {
                let dims: Vec<_> = shape.iter().map(|&extent| extent as i64).collect();
                let dims = engine.placement(index).layout.in_network(&dims);
                call(engine.device(), "setting an input's shape", || {
                    self.native.get_mut().set_input_shape(engine.native_index(index), &dims)
                })?;
            }
        }
        let mut shapes = Vec::new();
        for (index, tensor) in engine.tensors().iter().enumerate() {
            let dims = call(
                engine.device(),
                "working out shapes, which may not agree with each other",
                || self.native.get().shape(engine.native_index(index)),
            )?;
            let dims = engine.placement(index).layout.in_memory(&dims);
            let extents = dims.into_iter().map(|extent| usize::try_from(extent).ok());
            let shape: Option<Vec<_>> = batch.map(Some).into_iter().chain(extents).collect();
            // Memory is sized by the caller's shapes, so TensorRT must not have others in mind.
            if let Some(&given) = inputs.get(index).filter(|given| shape.as_deref() != Some(given))
            {
                return Err(wrong_shape(&tensor.name, &shape.unwrap_or_default(), given));
            }
            self.allocated[index] |= shape.is_none();
            shapes.push(shape.filter(|_| !self.allocated[index]));
        }
        self.shapes = shapes;
        Ok(())
    }

    /// A tensor's shape, once `set_shapes` has succeeded, unless it depends on the data.
    pub(super) fn shape(&self, index: usize) -> Option<&[usize]> {
        self.shapes[index].as_deref()
    }

    /// False if a run has results that TensorRT makes on the host, which a graph would leave out.
    pub(super) fn can_be_replayed(&self) -> bool {
        let mut outputs = self.engine().inputs().len()..self.shapes.len();
        outputs
            .all(|index| self.shapes[index].is_some() && self.engine().placement(index).on_device)
    }

    /// Queues one run on the tensors at `addresses`.
    ///
    /// # Safety
    /// - `set_shapes` has succeeded.
    /// - Each address is aligned memory that fits its tensor, on the host or the device as the
    ///   tensor's placement says. It is zero for an output whose shape depends on the data.
    /// - Until the work is done, that memory and `self` stay alive, and no other stream writes an
    ///   input or uses an output, `self` or its scratch memory.
    pub(super) unsafe fn enqueue(&mut self, addresses: &[u64], queue: &Queue) -> Result<()> {
        // SAFETY: the caller guarantees what both calls require, which is the same.
        unsafe {
            match self.race {
                Race::None => {}
                _ if capture::is_under_way() => capture::make_strict(),
                _ if self.is_direct => {}
                _ => return self.run_as_graph(addresses, queue),
            }
            self.launch_kernels(addresses, queue)
        }
    }

    /// Runs an engine whose kernels [race](crate::engine::race) as a graph that is used once, and
    /// waits for it.
    ///
    /// # Safety
    /// The conditions of [`Self::enqueue`] hold.
    unsafe fn run_as_graph(&mut self, addresses: &[u64], queue: &Queue) -> Result<()> {
        if self.fresh {
            // TensorRT needs an ordinary run before a capture. The graph overwrites its results.
            // SAFETY: the caller guarantees the conditions.
            unsafe { self.launch_kernels(addresses, queue) }?;
            queue.wait()?;
        }
        // The default stream cannot be captured, and `queue` may be that.
        let mut stream = Stream::new(queue.device())?;
        // Another thread's `cuCtxSynchronize` spoils a capture that could succeed next time.
        for _ in 0..if self.engine().can_capture() { 3 } else { 0 } {
            // SAFETY: the caller guarantees the conditions, and a capture runs nothing.
            let record =
                |own: &Queue| GraphExec::capture(own, || unsafe { self.enqueue(addresses, own) });
            if let Some(graph) = stream.scope(record)? {
                // SAFETY: the caller guarantees all that the graph recorded, and the graph itself
                // lives until after the wait.
                return unsafe { graph.launch(queue) }.and(queue.wait());
            }
        }
        if self.race == Race::Likely {
            return Err(Error::unsupported(
                "an engine with fp32 convolutions that cannot be a CUDA graph, which TensorRT-RTX \
                 would compute wrongly on this GPU,",
                "load it without a weight budget, or use the full TensorRT",
            ));
        }
        self.is_direct = true;
        // SAFETY: the caller guarantees the conditions.
        unsafe { self.launch_kernels(addresses, queue) }
    }

    /// # Safety
    /// The conditions of [`Self::enqueue`] hold.
    unsafe fn launch_kernels(&mut self, addresses: &[u64], queue: &Queue) -> Result<()> {
        let engine = self.profile.engine();
        for (index, &address) in addresses.iter().enumerate() {
            self.addresses[engine.native_index(index)] = address;
        }
        let batch = self.shapes.first().and_then(|shape| shape.as_ref()?.first().copied());
        let batch = batch.filter(|_| engine.has_implicit_batch()).unwrap_or(0) as i32;
        self.reports.reset();
        let _turn = self.fresh.then(|| engine.turn_to_compile());
        // SAFETY: the caller guarantees that each address is aligned, fits its tensor and stays alive
        // until the work is done. Shapes are those of the memory, with any padding, and
        // `Profile::take` refuses a tensor for which that cannot be said.
        let enqueued = call(engine.device(), "running the engine", || unsafe {
            self.native.get_mut().enqueue(&self.addresses, batch, queue.raw().addr())
        });
        self.reports.take_failure().map_or(enqueued, Err)?;
        if std::mem::take(&mut self.fresh) {
            engine.note_new_kernels();
        }
        Ok(())
    }
}

pub(super) fn wrong_shape(tensor: &str, expected: &[usize], actual: &[usize]) -> Error {
    Error::WrongShape {
        tensor: tensor.into(),
        expected: Box::new(ShapeRange::fixed(expected)),
        actual: actual.into(),
    }
}

/// The batch size of an implicit-batch engine, on which its inputs must agree.
fn common_batch(engine: &Engine, shapes: &[&[usize]]) -> Result<usize> {
    let batch = shapes.first().map_or(1, |shape| shape[0]);
    match shapes.iter().zip(engine.inputs()).find(|(shape, _)| shape[0] != batch) {
        None => Ok(batch),
        Some((shape, input)) => {
            Err(wrong_shape(&input.name, &[&[batch], &shape[1..]].concat(), shape))
        }
    }
}
