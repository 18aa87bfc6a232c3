//! The results of a run.

use std::time::Duration;

use ndarray::{ArrayD, ArrayView, Dimension, IxDyn};

use super::{Context, slot::Slot, state};
use crate::{Element, Error, Input, Result, TensorInfo, tensor};

/// The outputs of [`Context::run`], which stay in the context's pinned memory.
#[derive(Debug, Clone, Copy)]
pub struct Outputs<'a>(pub(super) &'a Context);

/// The outputs of [`Context::run_on_device`], which stay in the context's device memory.
#[derive(Debug, Clone, Copy)]
pub struct DeviceOutputs<'a>(pub(super) &'a Context);

/// Where a run's time went; see [`ContextOptions::timing`](crate::ContextOptions::timing).
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// Copying the inputs, by the GPU's clock.
    pub upload: Duration,
    /// Launching the engine, by the host's clock. It overlaps `compute`.
    pub enqueue: Duration,
    /// Running the engine, by the GPU's clock.
    pub compute: Duration,
    /// Copying the outputs, by the GPU's clock.
    pub download: Duration,
}

/// How long one layer took; see [`ContextOptions::layer_times`](crate::ContextOptions::layer_times).
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LayerTime {
    /// TensorRT's name for it, which may join several nodes' names.
    pub name: String,
    /// Its time on the GPU.
    pub time: Duration,
}

impl Context {
    fn output(&self, name: &str) -> Result<(&TensorInfo, &Slot)> {
        let engine = self.engine();
        let index = engine.inputs().len() + tensor::find(engine.outputs(), "output", name)?;
        match &self.slots[index] {
            slot if slot.is_carried => Err(state::is_carried(name)),
            slot => Ok((&engine.tensors()[index], slot)),
        }
    }
}

/// Views aligned, valid elements of the type `T`. `tensor` is the name for the error.
pub(crate) fn view<'a, T: Element, D: Dimension>(
    tensor: &str,
    shape: &[usize],
    bytes: &'a [u8],
) -> Result<ArrayView<'a, T, D>> {
    let view = ArrayView::from_shape(IxDyn(shape), bytemuck::checked::cast_slice(bytes));
    view.and_then(ArrayView::into_dimensionality).map_err(|_| Error::WrongRank {
        tensor: tensor.into(),
        shape: shape.into(),
        asked: D::NDIM.unwrap_or(shape.len()),
    })
}

impl<'a> Outputs<'a> {
    /// The output with this name. Ask for an `ArrayViewD` to take any number of dimensions.
    ///
    /// ```no_run
    /// use trt::ndarray::ArrayView2;
    ///
    /// # fn f(outputs: trt::Outputs) -> trt::Result<()> {
    /// let logits: ArrayView2<f32> = outputs.view("logits")?;
    /// println!("{} classes", logits.ncols());
    /// # Ok(()) }
    /// ```
    pub fn view<T: Element, D: Dimension>(&self, name: &str) -> Result<ArrayView<'a, T, D>> {
        let (tensor, slot) = self.0.output(name)?;
        tensor.expect_type(T::TYPE)?;
        view(name, &slot.shape, slot.bytes())
    }

    /// An output's shape.
    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        Ok(&self.0.output(name)?.1.shape)
    }

    /// An output's row-major bytes. This is the way to read a type that Rust lacks.
    pub fn bytes(&self, name: &str) -> Result<&'a [u8]> {
        Ok(self.0.output(name)?.1.bytes())
    }

    /// The output with this index as it lies in memory, or `None` if it is carried.
    pub(crate) fn held(&self, index: usize) -> Option<(&'a [usize], &'a [u8])> {
        let slot = &self.0.slots[self.0.engine().inputs().len() + index];
        (!slot.is_carried).then(|| (&slot.shape[..], slot.bytes()))
    }

    /// Where the time went, if the context measures that.
    pub fn timing(&self) -> Option<Timing> {
        self.0.timing
    }

    /// Each layer's time, in order, if the context measures that.
    ///
    /// ```no_run
    /// # fn f(engine: trt::Engine, x: trt::ndarray::Array2<f32>) -> trt::Result<()> {
    /// let mut context = engine.context_with(&trt::ContextOptions::new().layer_times(true))?;
    /// for layer in context.run([("x", &x)])?.layer_times() {
    ///     println!("{:?} {}", layer.time, layer.name);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn layer_times(&self) -> Vec<LayerTime> {
        self.0.graphs.current().raw.reports().layers()
    }
}

impl<'a> DeviceOutputs<'a> {
    /// An output, as an input for another engine. Nothing is copied.
    pub fn get(&self, name: &str) -> Result<Input<'a>> {
        let (tensor, slot) = self.0.output(name)?;
        let engine = self.0.engine();
        if slot.holds_result {
            return slot.on_device(tensor);
        }
        let index = tensor::find(engine.tensors(), "output", name)?;
        if engine.placement(index).on_device {
            return Err(Error::BadMemory {
                problem: format!("output {name:?} went to the memory that you gave"),
            });
        }
        Input::bytes(tensor.data_type, &slot.shape, slot.bytes())
    }

    /// An output's shape.
    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        Outputs(self.0).shape(name)
    }

    /// Copies an output to the host.
    pub fn to_array<T: Element>(&self, name: &str) -> Result<ArrayD<T>> {
        self.0.output(name)?.0.expect_type(T::TYPE)?;
        self.get(name)?.to_array()
    }

    /// Where the time went, if the context measures that.
    pub fn timing(&self) -> Option<Timing> {
        self.0.timing
    }
}
