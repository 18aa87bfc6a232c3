//! Running an ONNX model on the CPU, with rten.
//!
//! rten computes every float as `f32`, and `i64` and `bool` as `i32`. docs/cpu.md says what follows.

use std::{
    fmt::Display,
    panic::{self, AssertUnwindSafe},
    sync::Arc,
};

use rten::{ModelOptions, NodeId, RunOptions, ShapeInferenceMode, ThreadPool, Value, ValueOrView};
use rten_tensor::{Tensor, TensorView, prelude::*};
use trt_onnx::Origins;

use super::outputs::{Held, SessionOutputs};
use crate::{
    DataType, Element, Error, Input, Onnx, Result, ShapeRange, TensorInfo,
    context::{
        arguments::one_of,
        state::{self, Carry},
    },
    tensor::{self, Shape},
};

pub(super) struct Cpu {
    pub network: Arc<Network>,
    /// How many threads a run may use, if not every core.
    pub threads: Option<usize>,
    /// The last pool that was asked for, with its size. It is kept because starting threads is slow.
    pool: Option<(usize, Arc<ThreadPool>)>,
    /// The outputs of the last run.
    results: Vec<Value>,
    /// The outputs that become inputs, each with the value that its input has now.
    state: Vec<(Carry, Value)>,
}

/// What the sessions of one model share.
pub(super) struct Network {
    model: rten::Model,
    origins: Origins,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    pub has_nms: bool,
    input_ids: Vec<NodeId>,
    output_ids: Vec<NodeId>,
}

impl Cpu {
    pub(super) fn new(onnx: &Onnx) -> Result<Self> {
        let bytes = onnx.graph().whole_bytes().map_err(crate::onnx::error)?;
        let (lowered, origins) = trt_onnx::lower(&bytes, onnx.opset()).map_err(refusal)?;
        drop(bytes);
        let mut options = ModelOptions::with_all_ops();
        // rten's shape inference takes whole floats for integers, and so folds 3.0 / 2.0 to 1.0.
        options.shape_inference(ShapeInferenceMode::Off);
        let model =
            caught(|| options.load(lowered)).map_err(|it| explain(&origins, &it, EXPORT))?;
        if let Some(input) = onnx.inputs().iter().find(|it| it.data_type == DataType::Unknown) {
            tracing::warn!("the CPU takes input {:?} as f32, and computes f64 as f32", input.name);
        }
        let ids = |tensors: &[TensorInfo]| -> Result<Vec<_>> {
            tensors.iter().map(|tensor| model.node_id(&tensor.name).map_err(failure)).collect()
        };
        let network = Network {
            inputs: onnx.inputs().into(),
            outputs: onnx.outputs().into(),
            has_nms: onnx.graph().nodes().any(|(_, operator)| operator == "NonMaxSuppression"),
            input_ids: ids(onnx.inputs())?,
            output_ids: ids(onnx.outputs())?,
            model,
            origins,
        };
        Ok(Self::of(Arc::new(network)))
    }

    pub(super) fn share(&self) -> Self {
        Self::of(self.network.clone())
    }

    fn of(network: Arc<Network>) -> Self {
        Self { network, threads: None, pool: None, results: Vec::new(), state: Vec::new() }
    }

    pub(super) fn carry(&mut self, output: &str, input: &str, initial: &Input) -> Result<()> {
        let Network { inputs, outputs, .. } = &*self.network;
        let others = self.state.iter().map(|(carry, _)| *carry);
        let carry = Carry::find((outputs, output), (inputs, input), others)?;
        let initial = any_value(&inputs[carry.input], initial)?.into_owned();
        self.state.retain(|(other, _)| other.input != carry.input);
        self.state.push((carry, initial));
        Ok(())
    }

    pub(super) fn state(&self, input: &str) -> Result<Input<'_>> {
        let index = tensor::find(&self.network.inputs, "input", input)?;
        let Held { data_type, shape, bytes } =
            hold(self.carried(index).ok_or_else(|| state::is_not_carried(input))?)?;
        Input::bytes(data_type, shape, bytes)
    }

    fn carried(&self, input: usize) -> Option<&Value> {
        self.state.iter().find(|(carry, _)| carry.input == input).map(|(_, value)| value)
    }

    /// Runs the model on inputs that are in the order of [`Network::inputs`].
    pub(super) fn run(&mut self, inputs: &[Option<Input>]) -> Result<SessionOutputs<'_>> {
        let options = RunOptions::default().with_thread_pool(self.pool());
        self.results.clear();
        let network = &*self.network;
        let mut values = Vec::new();
        for (index, (info, input)) in network.inputs.iter().zip(inputs).enumerate() {
            let given = input.as_ref().map(|input| any_value(info, input)).transpose()?;
            let carried = self.carried(index).map(|value| ValueOrView::View(value.as_view()));
            values.push((network.input_ids[index], one_of(info, given, carried)?));
        }
        let results = caught(|| network.model.run(values, &network.output_ids, Some(options)));
        self.results = results.map_err(|message| {
            // rten finds out only now that it lacks a type or a setting, which no input can mend.
            let is_lacking =
                ["failed: unsupported", "failed: conversion"].iter().any(|it| message.contains(it));
            explain(&network.origins, &message, if is_lacking { EXPORT } else { CHECK_INPUTS })
        })?;
        for value in &mut self.results {
            match value {
                Value::FloatTensor(tensor) => tensor.make_contiguous(),
                Value::Int32Tensor(tensor) => tensor.make_contiguous(),
                Value::Int8Tensor(tensor) => tensor.make_contiguous(),
                Value::UInt8Tensor(tensor) => tensor.make_contiguous(),
                _ => return Err(failure("an output is not a tensor")),
            }
        }
        for (carry, value) in &mut self.state {
            std::mem::swap(value, &mut self.results[carry.output - inputs.len()]);
        }
        let held = (inputs.len()..).zip(&self.results).map(|(index, value)| {
            let is_carried = self.state.iter().any(|(carry, _)| carry.output == index);
            (!is_carried).then(|| hold(value)).transpose()
        });
        Ok(SessionOutputs { declared: &network.outputs, held: held.collect::<Result<_>>()? })
    }

    fn pool(&mut self) -> Option<Arc<ThreadPool>> {
        let threads = self.threads?.max(1);
        self.pool.take_if(|(size, _)| *size != threads);
        let start = || (threads, Arc::new(ThreadPool::with_num_threads(threads)));
        Some(self.pool.get_or_insert_with(start).1.clone())
    }
}

/// Refuses a shape that differs from the model's in a fixed dimension, as an engine does.
fn check_shape(info: &TensorInfo, actual: &[usize]) -> Result<()> {
    let fits = |(fixed, given): (&Option<usize>, &usize)| fixed.is_none_or(|fixed| fixed == *given);
    let matches = info.shape.len() == actual.len() && info.shape.iter().zip(actual).all(fits);
    // A model that declares no shape looks like one that takes a scalar, so rten decides for both.
    if matches || info.shape.is_empty() {
        return Ok(());
    }
    let Some(fixed) = info.fixed_shape() else {
        return Err(bad_inputs(format_args!("it takes {info}, and not {}", Shape(actual))));
    };
    let expected = Box::new(ShapeRange::fixed(&fixed));
    Err(Error::WrongShape { tensor: info.name.clone(), expected, actual: actual.into() })
}

/// Checks an input's shape, and gives it the type that rten computes it in.
fn any_value<'a>(info: &TensorInfo, input: &'a Input) -> Result<ValueOrView<'a>> {
    check_shape(info, input.shape())?;
    match info.data_type {
        DataType::I8 => value::<i8>(info, input),
        DataType::U8 => value::<u8>(info, input),
        DataType::I32 | DataType::I64 | DataType::Bool => value::<i32>(info, input),
        _ => value::<f32>(info, input),
    }
}

/// An input as rten takes it. It is copied only if its type or its order has to change.
fn value<'a, T: Element>(info: &TensorInfo, input: &'a Input) -> Result<ValueOrView<'a>>
where
    ValueOrView<'a>: From<TensorView<'a, T>>,
    Value: From<Tensor<T>>,
{
    if let Some(values) = input.as_slice::<T>() {
        return Ok(TensorView::from_data(input.shape(), values).into());
    }
    let (values, _) = input.converted::<T>(&info.name)?.into_raw_vec_and_offset();
    Ok(ValueOrView::Value(Tensor::from_data(input.shape(), values).into()))
}

/// The elements of a contiguous tensor.
fn hold(value: &Value) -> Result<Held<'_>> {
    fn of<T: Element>(tensor: &Tensor<T>) -> Held<'_> {
        let values = tensor.data().expect("it was made contiguous");
        Held { data_type: T::TYPE, shape: tensor.shape(), bytes: bytemuck::cast_slice(values) }
    }
    match value {
        Value::FloatTensor(tensor) => Ok(of(tensor)),
        Value::Int32Tensor(tensor) => Ok(of(tensor)),
        Value::Int8Tensor(tensor) => Ok(of(tensor)),
        Value::UInt8Tensor(tensor) => Ok(of(tensor)),
        _ => Err(failure("an output is not a tensor")),
    }
}

const EXPORT: &str = "use a GPU, or export it with other operators or another opset, from 12 to 17";
const CHECK_INPUTS: &str =
    "check that the inputs' shapes agree, and that lengths and indices are within its limits";

/// Calls rten, which panics on a few values, such as the least `i32` divided by -1.
fn caught<T, E: Display>(call: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    // A run changes nothing in the model, so a panic leaves it whole.
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(format!("its runtime panicked: {}", text.unwrap_or("it gave no reason")))
        }
    }
}

/// An error of rten's, with the model's own name for the node.
fn explain(origins: &Origins, message: &str, otherwise: &'static str) -> Error {
    let (reason, help) = origins.explain(message);
    Error::Cpu { reason, help: help.unwrap_or(otherwise) }
}

fn refusal(error: trt_onnx::Error) -> Error {
    match error {
        trt_onnx::Error::Unsupported { what, help } => {
            Error::Cpu { reason: format!("{what} is not supported"), help }
        }
        other => crate::onnx::error(other),
    }
}

fn failure(reason: impl Display) -> Error {
    Error::Cpu { reason: reason.to_string(), help: EXPORT }
}

fn bad_inputs(reason: impl Display) -> Error {
    Error::Cpu { reason: reason.to_string(), help: CHECK_INPUTS }
}
