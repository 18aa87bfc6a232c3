//! The ONNX model on the CPU, by rten.

use std::fmt::Display;

use rten::{Model, Value};
use rten_tensor::{Tensor, prelude::*};
use trt::{DataType, Onnx, TensorInfo};

use crate::commands::{
    Failure, Result,
    array::{Array, is_float},
};

/// One output of the model.
pub struct Expected {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

/// The outputs, in the order of `outputs`.
pub fn run(onnx: &Onnx, inputs: &[Array], outputs: &[TensorInfo]) -> Result<Vec<Expected>> {
    // From its path, rten finds weights that are in other files. It goes by the extension.
    let model = match onnx.path().filter(|path| path.extension().is_some_and(|e| e == "onnx")) {
        Some(path) => Model::load_file(path),
        None => Model::load(onnx.as_bytes().into()),
    };
    let model = model.map_err(|error| {
        if !error.to_string().contains("disallowed path") {
            return failure(error);
        }
        Failure::new(
            format_args!("the model cannot run on the CPU: {error}"),
            "rten reads weights only from a file beside the model whose extension starts with \
             `data` or `onnx_data`; save the model again with location=\"model.onnx.data\"",
        )
    })?;
    let id = |name: &str| model.node_id(name).map_err(failure);
    let inputs = inputs.iter().map(|array| Ok((id(&array.name)?, value(array)?.into())));
    let ids = outputs.iter().map(|tensor| id(&tensor.name)).collect::<Result<Vec<_>>>()?;
    let values = model.run(inputs.collect::<Result<_>>()?, &ids, None).map_err(failure)?;
    let expected = |value| match value {
        Value::FloatTensor(tensor) => Ok(widen(&tensor)),
        Value::Int32Tensor(tensor) => Ok(widen(&tensor)),
        Value::Int8Tensor(tensor) => Ok(widen(&tensor)),
        Value::UInt8Tensor(tensor) => Ok(widen(&tensor)),
        _ => Err(failure("an output is not a tensor")),
    };
    values.into_iter().map(expected).collect()
}

/// rten computes every float as f32, and i64 and bool as i32.
fn value(array: &Array) -> Result<Value> {
    fn tensor<T>(shape: &[usize], values: &[f64], cast: fn(&f64) -> T) -> Tensor<T> {
        Tensor::from_data(shape, values.iter().map(cast).collect::<Vec<_>>())
    }
    let unfit = || failure(format_args!("it cannot hold the values of {array}"));
    let (shape, values) = (&array.shape, array.values().ok_or_else(unfit)?);
    Ok(match array.data_type {
        DataType::I8 => tensor(shape, &values, |&value| value as i8).into(),
        DataType::U8 => tensor(shape, &values, |&value| value as u8).into(),
        float if is_float(float) => tensor(shape, &values, |&value| value as f32).into(),
        _ if values.iter().any(|&value| f64::from(value as i32) != value) => return Err(unfit()),
        _ => tensor(shape, &values, |&value| value as i32).into(),
    })
}

fn widen<T: Copy + Into<f64>>(tensor: &Tensor<T>) -> Expected {
    Expected { shape: tensor.shape().into(), values: tensor.iter().map(|&v| v.into()).collect() }
}

fn failure(reason: impl Display) -> Failure {
    Failure::new(
        format_args!("the model cannot run on the CPU: {reason}"),
        "the plan is unchecked; compare the files of `trt run` with those of another runtime",
    )
}
