//! The results of a background run.

use std::{ops::Range, sync::Arc, time::Duration};

use ndarray::{ArrayView, Dimension};

use super::Named;
use crate::{
    Context, Element, Input, OwnedInput, Result, TensorInfo,
    context::outputs,
    cuda::PinnedBuffer,
    tensor::{self, HostTensor},
};

/// The outputs of a submitted run, on the host, and the inputs that it was given.
#[derive(Debug)]
pub struct Finished {
    pub(super) infos: Arc<[TensorInfo]>,
    pub(super) values: Vec<Values>,
    pub(super) inputs: Named,
    pub(super) batch: Option<Batch>,
}

/// The batch in which a [`Batcher`](crate::Batcher) ran a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// The rows of all its requests, without padding.
    pub rows: usize,
    /// How long this request waited for it to start.
    pub waited: Duration,
    /// How long it took, with the copies.
    pub took: Duration,
}

/// One output, in the type that the model declares.
#[derive(Debug)]
pub(super) enum Values {
    Copied(HostTensor),
    /// Some rows of a batch, with their shape, where the GPU wrote them.
    Lent(Vec<usize>, Arc<PinnedBuffer<u8>>, Range<usize>),
}

impl Values {
    fn shape(&self) -> &[usize] {
        match self {
            Self::Copied(HostTensor { shape, .. }) | Self::Lent(shape, ..) => shape,
        }
    }
}

impl AsRef<[u8]> for Values {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Copied(tensor) => tensor.bytes(),
            Self::Lent(_, batch, range) => &batch[range.clone()],
        }
    }
}

impl Finished {
    pub(super) fn run(context: &mut Context, inputs: Named) -> Result<Self> {
        let declared = context.engine().outputs().to_vec();
        let (mut infos, mut values) = (Vec::new(), Vec::new());
        context.set_sleeping(true)?;
        let named = inputs.iter().map(|(name, input)| (name, input.as_input()));
        let copied = context.run(named).and_then(|outputs| {
            for (index, info) in declared.into_iter().enumerate() {
                let Some((shape, bytes)) = outputs.held(index) else { continue };
                let output = Input::bytes(info.data_type, shape, bytes)?;
                values.push(Values::Copied(HostTensor::copy_of(&info.name, &output)?));
                infos.push(info);
            }
            Ok(())
        });
        context.set_sleeping(false)?;
        copied.map(|()| Self { infos: infos.into(), values, inputs, batch: None })
    }

    fn output(&self, name: &str) -> Result<(&[usize], &[u8])> {
        let values = &self.values[tensor::find(&self.infos, "output", name)?];
        Ok((values.shape(), values.as_ref()))
    }

    /// The output with this name. Ask for an `ArrayViewD` to take any number of dimensions.
    pub fn view<T: Element, D: Dimension>(&self, name: &str) -> Result<ArrayView<'_, T, D>> {
        let info = &self.infos[tensor::find(&self.infos, "output", name)?];
        info.expect_type(T::TYPE)?;
        outputs::view(name, self.shape(name)?, self.bytes(name)?)
    }

    /// An output's shape.
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        Ok(self.output(name)?.0)
    }

    /// An output's row-major bytes.
    pub fn bytes(&self, name: &str) -> Result<&[u8]> {
        Ok(self.output(name)?.1)
    }

    /// Each output's shape and row-major bytes, in the model's order, with no copy.
    pub fn into_outputs(
        self,
    ) -> impl Iterator<Item = (Vec<usize>, impl AsRef<[u8]> + Send + 'static)> {
        self.values.into_iter().map(|values| (values.shape().into(), values))
    }

    /// The batch that it was part of, if a [`Batcher`](crate::Batcher) ran it.
    pub fn batch(&self) -> Option<Batch> {
        self.batch
    }

    /// Gives an input back, to be used again; see [`OwnedInput::downcast`].
    ///
    /// ```no_run
    /// use trt::ndarray::Array2;
    ///
    /// # fn f(mut finished: trt::Finished) {
    /// let x: Option<Array2<f32>> = finished.take_input("x").and_then(|x| x.downcast().ok());
    /// # }
    /// ```
    pub fn take_input(&mut self, name: &str) -> Option<OwnedInput> {
        let index = self.inputs.iter().position(|(given, _)| given == name)?;
        Some(self.inputs.swap_remove(index).1)
    }
}
