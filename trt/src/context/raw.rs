//! TensorRT's execution context and its current shapes.
//!
//! Tensors are numbered as in [`Engine::tensors`]: the inputs, then the outputs.

use trt_sys::ffi;

use crate::{
    DataType, Engine, Error, Result,
    cuda::{Queue, Stream},
    engine::Profile,
    tensor,
    tensorrt::{Native, call},
};

pub(super) struct RawContext {
    // Dropped first: the profile is free, and the engine may go, only once the context has.
    native: Native<ffi::Context>,
    profile: Profile,
    /// Empty unless TensorRT has accepted them all.
    shapes: Vec<Vec<usize>>,
    /// In TensorRT's order.
    addresses: Vec<u64>,
    /// Whether there has been no enqueue with these shapes yet.
    fresh: bool,
}

impl RawContext {
    pub(super) fn new(engine: &Engine, stream: &mut Stream) -> Result<Self> {
        let (native, profile) = engine.create_context()?;
        let addresses = vec![0; engine.tensors().len()];
        let mut raw = Self { native, profile, shapes: Vec::new(), addresses, fresh: true };
        if let Some(index) = raw.profile.exclusive() {
            stream.scope(|queue| {
                // SAFETY: the context is new, and the scope waits for the stream.
                call(engine.device(), "selecting an optimisation profile", || unsafe {
                    raw.native.get_mut().set_profile(index as i32, queue.raw().addr())
                })
            })?;
        }
        Ok(raw)
    }

    pub(super) fn engine(&self) -> &Engine {
        self.profile.engine()
    }

    /// Checks named inputs against the engine, and puts them in its order.
    pub(super) fn order_inputs<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        describe: impl Fn(&T) -> (DataType, &[usize]),
    ) -> Result<Vec<T>> {
        let expected = self.engine().inputs();
        let mut ordered: Vec<_> = expected.iter().map(|_| None).collect();
        for (name, input) in named {
            let index = tensor::find(expected, "input", name.as_ref())?;
            let (data_type, shape) = describe(&input);
            expected[index].expect_type(data_type)?;
            let (tensor, range) = (&expected[index].name, &self.profile.ranges()[index]);
            if !range.contains(shape) {
                let (tensor, expected) = (tensor.clone(), Box::new(range.clone()));
                return Err(Error::WrongShape { tensor, expected, actual: shape.into() });
            }
            if ordered[index].replace(input).is_some() {
                return Err(Error::RepeatedInput { name: tensor.clone() });
            }
        }
        let given = ordered.into_iter().zip(expected);
        given.map(|(input, info)| input.ok_or_else(|| Error::MissingInput(info.clone()))).collect()
    }

    pub(super) fn has_shapes<'a>(&self, inputs: impl Iterator<Item = &'a [usize]>) -> bool {
        !self.shapes.is_empty() && inputs.zip(&self.shapes).all(|(new, old)| new == old)
    }

    /// Sets the inputs' shapes, which `order_inputs` has checked, and works out the outputs'.
    pub(super) fn set_shapes<'a>(
        &mut self,
        inputs: impl Iterator<Item = &'a [usize]>,
    ) -> Result<()> {
        self.shapes.clear();
        self.fresh = true;
        let engine = self.profile.engine();
        let mut shapes: Vec<Vec<usize>> = inputs.map(Vec::from).collect();
        let batch =
            if engine.has_implicit_batch() { Some(common_batch(engine, &shapes)?) } else { None };

        for (index, shape) in shapes.iter().enumerate() {
            if batch.is_none() && engine.tensors()[index].shape.contains(&None) {
                let dims: Vec<_> = shape.iter().map(|&extent| extent as i64).collect();
                call(engine.device(), "setting an input's shape", || {
                    self.native.get_mut().set_input_shape(engine.native_index(index), &dims)
                })?;
            }
        }
        for (index, output) in engine.tensors().iter().enumerate().skip(shapes.len()) {
            let dims = call(engine.device(), "working out an output's shape", || {
                self.native.get().shape(engine.native_index(index))
            })?;
            let extents = dims.into_iter().map(|extent| usize::try_from(extent).ok());
            let shape: Option<Vec<_>> = batch.map(Some).into_iter().chain(extents).collect();
            shapes.push(shape.filter(|shape| shape.len() == output.shape.len()).ok_or_else(
                || {
                    let what =
                        format!("output {:?}, whose shape depends on the data,", output.name);
                    Error::unsupported(what, "pad it to a fixed size in the model")
                },
            )?);
        }
        self.shapes = shapes;
        Ok(())
    }

    /// A tensor's shape, once `set_shapes` has succeeded.
    pub(super) fn shape(&self, index: usize) -> &[usize] {
        &self.shapes[index]
    }

    /// # Safety
    /// `set_shapes` has succeeded. Each address is the start of an allocation on the engine's
    /// device that fits its tensor. Until the work is done, they and `self` stay alive and no other
    /// stream writes an input or uses an output or `self`.
    pub(super) unsafe fn enqueue(&mut self, addresses: &[u64], queue: &Queue) -> Result<()> {
        let engine = self.profile.engine();
        for (index, &address) in addresses.iter().enumerate() {
            self.addresses[engine.native_index(index)] = address;
        }
        let batch = if engine.has_implicit_batch() { self.shapes[0][0] as i32 } else { 0 };
        // SAFETY: the caller's word. CUDA aligns allocations to 256 bytes, and
        // `Engine::create_context` refuses tensors that are not dense and on the device.
        call(engine.device(), "running the engine", || unsafe {
            self.native.get_mut().enqueue(&self.addresses, batch, queue.raw().addr())
        })?;
        if std::mem::take(&mut self.fresh) {
            engine.note_new_kernels();
        }
        Ok(())
    }
}

/// The batch size of an implicit-batch engine, on which its inputs must agree.
fn common_batch(engine: &Engine, shapes: &[Vec<usize>]) -> Result<usize> {
    let batch = shapes.first().map_or(1, |shape| shape[0]);
    match shapes.iter().zip(engine.inputs()).find(|(shape, _)| shape[0] != batch) {
        None => Ok(batch),
        Some((shape, input)) => {
            let expected = Box::new(crate::ShapeRange::fixed(&[&[batch], &shape[1..]].concat()));
            Err(Error::WrongShape { tensor: input.name.clone(), expected, actual: shape.clone() })
        }
    }
}
