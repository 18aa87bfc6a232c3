//! State that stays on the GPU from one run to the next.
//!
//! A carried output and its input each have a slot. After a run the two swap their memory, so
//! nothing is copied, and a run that fails leaves the state as it was.

use std::mem;

use super::{Context, arguments};
use crate::{DeviceTensor, Error, Input, Result, TensorInfo, tensor};

/// An output that becomes an input, each by its index in [`Engine::tensors`](crate::Engine::tensors).
#[derive(Clone, Copy)]
pub(crate) struct Carry {
    pub output: usize,
    pub input: usize,
}

impl Carry {
    /// Finds the two tensors, and checks that they can be joined beside the `others`.
    pub(crate) fn find(
        (outputs, output): (&[TensorInfo], &str),
        (inputs, input): (&[TensorInfo], &str),
        others: impl IntoIterator<Item = Self>,
    ) -> Result<Self> {
        let from = tensor::find(outputs, "output", output)?;
        let carry =
            Self { output: inputs.len() + from, input: tensor::find(inputs, "input", input)? };
        inputs[carry.input].expect_type(outputs[from].data_type)?;
        if others.into_iter().any(|it| (it.output == carry.output) != (it.input == carry.input)) {
            let what = format!("carrying {output:?} to {input:?}, when one of them has a partner,");
            return Err(Error::unsupported(what, "join each output to one input"));
        }
        Ok(carry)
    }
}

/// The error for reading an output that is carried.
pub(crate) fn is_carried(output: &str) -> Error {
    let what = format!("using {output:?} as an output, when it is carried to an input,");
    Error::unsupported(what, "read it with `state`, by that input's name")
}

/// The error for asking for the state of an input that has none.
pub(crate) fn is_not_carried(input: &str) -> Error {
    Error::unsupported(format!("the state of {input:?}, which has none,"), "call `carry` first")
}

impl Context {
    /// Makes `output` the value of `input` in the next run, as a decoder's KV cache or a recurrent
    /// network's state needs. It stays on the GPU, and its shape may change from run to run.
    ///
    /// State of a fixed shape is much faster. A run with a new shape is not a CUDA graph, and on
    /// TensorRT-RTX it first compiles kernels.
    ///
    /// `initial` is the value for the first run. From then on, runs are not given that input and do
    /// not return that output. Call this again to start from another value.
    ///
    /// ```no_run
    /// use trt::{Input, ndarray::{Array4, Ix2}};
    ///
    /// # fn f(mut context: trt::Context) -> trt::Result<()> {
    /// context.carry("present", "past", &Array4::<f32>::zeros((1, 12, 0, 64)))?;
    /// for token in [464_i64, 3290, 318] {
    ///     let outputs = context.run([("token", Input::slice(&[token], &[1, 1])?)])?;
    ///     let logits = outputs.view::<f32, Ix2>("logits")?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn carry<'a>(
        &mut self,
        output: &str,
        input: &str,
        initial: impl Into<Input<'a>>,
    ) -> Result<()> {
        let (engine, initial) = (self.engine().clone(), initial.into());
        let others = self.carries.iter().copied();
        let carry = Carry::find((engine.outputs(), output), (engine.inputs(), input), others)?;
        if engine.placement(carry.input).is_read_by_host()
            || !engine.placement(carry.output).on_device
        {
            return Err(Error::unsupported("carrying a shape tensor", "pass it to each run"));
        }
        arguments::check(self.graphs.current().raw.profile(), carry.input, &initial)?;
        let values = DeviceTensor::from_array(engine.device(), initial)?;

        self.graphs.current().raw.scratch().settle()?;
        self.graphs.forget_graphs();
        let slot = &mut self.slots[carry.input];
        slot.set_shape(&engine.inputs()[carry.input], values.shape())?;
        slot.device = values.buffer().share();
        if !mem::replace(&mut self.slots[carry.output].is_carried, true) {
            self.carries.push(carry);
        }
        Ok(())
    }

    /// The value that a [carried](Self::carry) input has now, on the GPU. Keep it with
    /// [`DeviceTensor::copy_from`], or read it with [`Input::to_array`].
    pub fn state(&self, input: &str) -> Result<Input<'_>> {
        let inputs = self.engine().inputs();
        let index = tensor::find(inputs, "input", input)?;
        self.carried_input(index).unwrap_or_else(|| Err(is_not_carried(input)))
    }

    /// The value of the input with this index, if it is carried. It lasts until the slots change.
    pub(super) fn carried_input<'a>(&self, index: usize) -> Option<Result<Input<'a>>> {
        let is_carried = self.carries.iter().any(|carry| carry.input == index);
        is_carried.then(|| self.slots[index].on_device(&self.engine().inputs()[index]))
    }

    /// Makes each carried output of the run that has just ended its input.
    pub(super) fn advance_state(&mut self) {
        for carry in &self.carries {
            let slots = self.slots.get_disjoint_mut([carry.input, carry.output]);
            let [input, output] = slots.expect("an input is not an output");
            mem::swap(&mut input.device, &mut output.device);
            input.shape.clone_from(&output.shape);
            input.len = output.len;
            output.holds_result = false;
        }
    }
}
