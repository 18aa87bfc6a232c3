//! An input's values as a request carries them, and their conversion to a tensor's bytes.

use std::fmt::Display;

use bytes::Bytes;
use half::{bf16, f16};

use super::DataType;

/// Beyond this, an `f64` may stand for more than one integer.
const EXACT_IN_F64: f64 = (1_u64 << 53) as f64;

#[derive(Debug, PartialEq)]
pub(super) enum Values {
    Raw(Bytes),
    /// A boolean counts as 0 or 1.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
}

impl Values {
    /// How many numbers [`Self::into_bytes`] has to convert.
    pub fn numbers(&self) -> usize {
        match self {
            Self::Raw(_) => 0,
            Self::Integers(values) => values.len(),
            Self::Floats(values) => values.len(),
        }
    }

    /// The bytes of `count` elements. The error goes on from the input's name.
    pub fn into_bytes(self, data_type: DataType, count: usize) -> Result<Bytes, String> {
        let (given, needed, unit) = match &self {
            Self::Raw(bytes) => (bytes.len(), count.saturating_mul(data_type.size()), "bytes"),
            Self::Integers(values) => (values.len(), count, "values"),
            Self::Floats(values) => (values.len(), count, "values"),
        };
        if given != needed {
            return Err(format!("has {given} {unit}, but its type and shape need {needed}"));
        }
        match self {
            Self::Raw(bytes) => Ok(bytes),
            Self::Integers(values) => pack(&values, data_type, Some, |value| value as f64),
            Self::Floats(values) => {
                let whole =
                    |it: f64| (it.fract() == 0.0 && it.abs() < EXACT_IN_F64).then_some(it as i64);
                pack(&values, data_type, whole, |value| value)
            }
        }
    }
}

/// Writes values as `data_type`. Floats are rounded, and nothing may leave the type's range.
fn pack<T: Copy + Display>(
    values: &[T],
    data_type: DataType,
    integer: impl Fn(T) -> Option<i64>,
    float: impl Fn(T) -> f64,
) -> Result<Bytes, String> {
    let mut bytes = Vec::with_capacity(values.len() * data_type.size());
    for &value in values {
        macro_rules! integer {
            ($type:ty) => {
                integer(value)
                    .and_then(|it| <$type>::try_from(it).ok())
                    .map(|it| bytes.extend(it.to_le_bytes()))
            };
        }
        macro_rules! float {
            ($round:expr) => {
                Some($round(float(value)))
                    .filter(|it| it.is_finite() == float(value).is_finite())
                    .map(|it| bytes.extend(it.to_le_bytes()))
            };
        }
        let written = match data_type {
            DataType::Bool => integer!(u8).filter(|()| bytes.last() <= Some(&1)),
            DataType::Uint8 => integer!(u8),
            DataType::Int8 => integer!(i8),
            DataType::Int32 => integer!(i32),
            DataType::Int64 => integer!(i64),
            DataType::Fp16 => float!(f16::from_f64),
            DataType::Bf16 => float!(bf16::from_f64),
            DataType::Fp32 => float!(|wide| wide as f32),
        };
        written.ok_or_else(|| format!("has the value {value}, which {data_type} cannot hold"))?;
    }
    Ok(bytes.into())
}

#[cfg(test)]
mod tests {
    use super::{DataType::*, Values::*};

    #[test]
    fn a_value_is_kept_rounded_or_refused() {
        let large = (1 << 53) + 1;
        assert_eq!(Integers(vec![large]).into_bytes(Int64, 1).unwrap(), large.to_le_bytes()[..]);
        assert_eq!(Floats(vec![-2.0]).into_bytes(Int8, 1).unwrap(), [0xfe][..]);
        assert_eq!(Integers(vec![1]).into_bytes(Fp16, 1).unwrap(), [0, 0x3c][..]);
        assert_eq!(Floats(vec![f64::INFINITY]).into_bytes(Bf16, 1).unwrap(), [0x80, 0x7f][..]);
        for (values, data_type) in [
            (Integers(vec![256]), Uint8),
            (Integers(vec![2]), Bool),
            (Integers(vec![70_000]), Fp16),
            (Floats(vec![0.5]), Int32),
            (Floats(vec![large as f64]), Int64),
            (Floats(vec![1e39]), Fp32),
        ] {
            assert!(values.into_bytes(data_type, 1).unwrap_err().contains("cannot hold"));
        }
    }
}
