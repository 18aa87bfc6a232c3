//! The results of a run, on the host.

use ndarray::{ArrayView, Dimension, IxDyn};

use super::Context;
use crate::{Element, Error, Result, tensor};

/// The outputs of [`Context::run`], which stay in the context's pinned memory.
#[derive(Debug, Clone, Copy)]
pub struct Outputs<'a>(&'a Context);

impl<'a> Outputs<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Self(context)
    }

    /// The output with this name. Ask for an `ArrayViewD` to take any number of dimensions.
    pub fn view<T: Element, D: Dimension>(&self, name: &str) -> Result<ArrayView<'a, T, D>> {
        let engine = self.0.engine();
        let index = engine.inputs().len() + tensor::find(engine.outputs(), "output", name)?;
        engine.tensors()[index].expect_type(T::TYPE)?;
        let (slot, shape) = (&self.0.slots[index], self.0.raw.shape(index));
        let values = bytemuck::checked::cast_slice(&slot.host[..slot.len]);
        let view = ArrayView::from_shape(IxDyn(shape), values);
        view.and_then(ArrayView::into_dimensionality).map_err(|_| Error::WrongRank {
            tensor: name.into(),
            shape: shape.into(),
            asked: D::NDIM.unwrap_or(shape.len()),
        })
    }
}
