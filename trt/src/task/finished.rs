//! The results of a background run.

use std::{ops::Range, sync::Arc};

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
}

/// One output, in the type that the model declares.
#[derive(Debug)]
pub(super) enum Values {
    Copied(HostTensor),
    /// Some rows of a batch, with their shape, where the GPU wrote them.
    Lent(Vec<usize>, Arc<PinnedBuffer<u8>>, Range<usize>),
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
        copied.map(|()| Self { infos: infos.into(), values, inputs })
    }

    fn output(&self, name: &str) -> Result<(&[usize], &[u8])> {
        Ok(match &self.values[tensor::find(&self.infos, "output", name)?] {
            Values::Copied(tensor) => (&tensor.shape, tensor.bytes()),
            Values::Lent(shape, batch, range) => (shape, &batch[range.clone()]),
        })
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
