//! The same graph on the CPU, by rten.

use std::fmt::Display;

use rten::{Model, Value, ValueView};
use rten_tensor::prelude::*;
use trt::{
    Onnx,
    ndarray::{Array2, ArrayD},
};

use crate::failure::{Failure, Result};

pub struct Cpu(Model);

impl Cpu {
    pub fn new(onnx: &Onnx) -> Result<Self> {
        // From its path, rten finds weights that are in other files. It goes by the extension.
        match onnx.path().filter(|path| path.extension().is_some_and(|end| end == "onnx")) {
            Some(path) => Model::load_file(path),
            None => Model::load(onnx.as_bytes().into()),
        }
        .map(Self)
        .map_err(failure)
    }

    /// rten takes every integer as an i32, and gives every float as an f32.
    pub fn run(
        &self,
        inputs: &[(&str, Array2<i32>)],
        names: &[String],
    ) -> Result<Vec<ArrayD<f32>>> {
        let id = |name: &str| self.0.node_id(name).map_err(failure);
        let mut given = Vec::new();
        for (name, array) in inputs {
            let values = array.as_slice().expect("it was made in row-major order");
            let view = ValueView::from_shape([array.nrows(), array.ncols()], values);
            given.push((id(name)?, view.map_err(failure)?.into()));
        }
        let wanted = names.iter().map(|name| id(name)).collect::<Result<Vec<_>>>()?;
        let read = |value| match value {
            Value::FloatTensor(tensor) => {
                ArrayD::from_shape_vec(tensor.shape().to_vec(), tensor.into_data()).map_err(failure)
            }
            _ => Err(failure("an output does not hold floats")),
        };
        self.0.run(given, &wanted, None).map_err(failure)?.into_iter().map(read).collect()
    }
}

fn failure(reason: impl Display) -> Failure {
    Failure::new(
        format_args!("the model cannot run on the CPU: {reason}"),
        "check that the tokenizer is this model's and --max-length within its limit, or use a GPU",
    )
}
