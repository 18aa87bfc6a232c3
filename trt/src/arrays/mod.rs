//! Tensors on the host whose type is known only at run time, for tools that run any engine.
//!
//! A program that knows its model should pass ndarrays instead. With the `npy` feature, `Inputs`
//! makes an engine's arrays from NumPy's files or from a seed, and `npy` writes its outputs.
//! `raw` reads trtexec's files of bare values, and [`export`] writes its forms of outputs.
//!
//! ```no_run
//! # #[cfg(feature = "npy")] {
//! use trt::arrays::{Array, Inputs};
//!
//! let engine = trt::Engine::load(&trt::Device::new(0)?, "model.plan")?;
//! let inputs = Inputs { seed: Some(1), ..Inputs::default() }.arrays(&engine)?;
//! let mut context = engine.context()?;
//! let outputs = context.run(Array::as_inputs(&inputs)?)?;
//! for tensor in engine.outputs() {
//!     let array = Array::of_output(&outputs, tensor)?;
//!     println!("{array}: {:?}", array.values());
//! }
//! # }
//! # Ok::<(), trt::Error>(())
//! ```

#[cfg(feature = "npy")]
mod encode;
pub mod export;
#[cfg(feature = "npy")]
mod inputs;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "npy")]
pub mod raw;

use std::fmt;

use half::{bf16, f16};
#[cfg(feature = "npy")]
pub use inputs::Inputs;
use serde::Serialize;

use crate::{DataType, Input, Outputs, Result, TensorInfo, tensor::Shape};

/// A named tensor on the host, shown as in `images f32 1x3x640x640`. Its JSON leaves out the data.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Array {
    /// The name of the input or output that it is for.
    pub name: String,
    /// The type of its elements.
    pub data_type: DataType,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its elements: dense, in row-major order and little-endian.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

/// Why a file or a setting cannot give an engine its inputs.
#[derive(Debug, thiserror::Error)]
#[error("{problem}\nhelp: {help}")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message shows what each field is")]
pub enum ArrayError {
    /// A file is not a `.npy` file of plain numbers, is damaged, or is too large.
    #[non_exhaustive]
    BadFile { problem: String, help: String },

    /// An input has no values, or cannot take the values or the shape that it was given.
    #[non_exhaustive]
    BadInput { problem: String, help: String },

    /// The settings contradict each other, or do not say which input a file is for.
    #[non_exhaustive]
    Ambiguous { problem: String, help: String },
}

/// Whether it is a float that Rust has a type for.
#[cfg(any(feature = "npy", feature = "cpu"))]
pub(crate) fn is_float(data_type: DataType) -> bool {
    matches!(data_type, DataType::F32 | DataType::F16 | DataType::Bf16)
}

/// Reads each run of `N` bytes as a number.
fn decode<const N: usize, T>(bytes: &[u8], number: impl Fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().copied().map(number).collect()
}

impl Array {
    /// Copies one output of a run.
    pub fn of_output(outputs: &Outputs, tensor: &TensorInfo) -> Result<Self> {
        let TensorInfo { name, data_type, .. } = tensor.clone();
        let shape = outputs.shape(&name)?.into();
        let bytes = outputs.bytes(&name)?.into();
        Ok(Self { name, data_type, shape, bytes })
    }

    /// Borrows arrays as the named inputs of a run. It fails if one's bytes do not fit its shape.
    pub fn as_inputs(arrays: &[Self]) -> Result<Vec<(&str, Input<'_>)>> {
        let inputs = arrays.iter().map(|array| {
            Ok((&*array.name, Input::bytes(array.data_type, &array.shape, &array.bytes)?))
        });
        inputs.collect()
    }

    /// Its values, or `None` for the 8-bit and 4-bit floats and the 4-bit integers.
    pub fn values(&self) -> Option<Vec<f64>> {
        let bytes = &self.bytes;
        Some(match self.data_type {
            DataType::F32 => decode(bytes, |b| f32::from_le_bytes(b).into()),
            DataType::F16 => decode(bytes, |b| f16::from_le_bytes(b).into()),
            DataType::Bf16 => decode(bytes, |b| bf16::from_le_bytes(b).into()),
            DataType::I8 => decode(bytes, |b| i8::from_le_bytes(b).into()),
            DataType::U8 | DataType::Bool => decode(bytes, |[b]| b.into()),
            DataType::I32 => decode(bytes, |b| i32::from_le_bytes(b).into()),
            DataType::I64 => decode(bytes, |b| i64::from_le_bytes(b) as f64),
            _ => return None,
        })
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.name, self.data_type, Shape(&self.shape))
    }
}
