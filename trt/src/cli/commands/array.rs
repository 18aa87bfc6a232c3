//! A tensor on the host, whose type is known only at run time.

use std::fmt;

use serde::Serialize;
use trt::{
    DataType, Input, Outputs, TensorInfo,
    half::{bf16, f16},
};

use super::syntax::show_shape;

/// Dense, in C order and little-endian.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Array {
    pub name: String,
    pub data_type: DataType,
    pub shape: Vec<usize>,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

pub fn is_float(data_type: DataType) -> bool {
    matches!(data_type, DataType::F32 | DataType::F16 | DataType::Bf16)
}

/// Whether it is a float of 8 bits or fewer, or packed. These are passed on as bytes.
pub fn is_narrow(data_type: DataType) -> bool {
    use DataType::*;
    !matches!(data_type, F32 | F16 | Bf16 | I8 | U8 | I32 | I64 | Bool)
}

/// Each run of `N` bytes, as a number.
pub fn decode<const N: usize, T>(bytes: &[u8], number: impl Fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().copied().map(number).collect()
}

impl Array {
    pub fn of_output(outputs: &Outputs, tensor: &TensorInfo) -> trt::Result<Self> {
        let TensorInfo { name, data_type, .. } = tensor.clone();
        let (shape, bytes) = (outputs.shape(&name)?.into(), outputs.bytes(&name)?.into());
        Ok(Self { name, data_type, shape, bytes })
    }

    pub fn as_input(&self) -> trt::Result<(&str, Input<'_>)> {
        Ok((&self.name, Input::bytes(self.data_type, &self.shape, &self.bytes)?))
    }

    /// Its values, unless its type is narrow.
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

/// Rounds values to a type for which [`is_float`] holds.
pub fn encode_floats(data_type: DataType, values: impl Iterator<Item = f64>) -> Vec<u8> {
    match data_type {
        DataType::F16 => values.flat_map(|value| f16::from_f64(value).to_le_bytes()).collect(),
        DataType::Bf16 => values.flat_map(|value| bf16::from_f64(value).to_le_bytes()).collect(),
        _ => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
    }
}

/// Whether [`encode_floats`] would make a finite value infinite.
pub fn overflows(data_type: DataType, value: f64) -> bool {
    value.is_finite()
        && match data_type {
            DataType::F16 => f16::from_f64(value).is_infinite(),
            DataType::Bf16 => bf16::from_f64(value).is_infinite(),
            _ => (value as f32).is_infinite(),
        }
}

/// Stores values in a type of integer, or returns the first that does not fit.
pub fn encode_integers(
    data_type: DataType,
    values: impl Iterator<Item = i128>,
) -> Result<Vec<u8>, i128> {
    let (size, range) = match data_type {
        DataType::I64 => (8, i64::MIN.into()..=i64::MAX.into()),
        DataType::I32 => (4, i32::MIN.into()..=i32::MAX.into()),
        DataType::I8 => (1, -128..=127),
        DataType::Bool => (1, 0..=1),
        _ => (1, 0..=255),
    };
    let mut bytes = Vec::new();
    for value in values {
        if !range.contains(&value) {
            return Err(value);
        }
        bytes.extend(&value.to_le_bytes()[..size]);
    }
    Ok(bytes)
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.name, self.data_type, show_shape(&self.shape))
    }
}
