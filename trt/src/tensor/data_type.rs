//! The types of tensors' elements.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};
use ndarray::ArrayViewD;
use serde::{Deserialize, Serialize};
use trt_sys::ffi;

use super::input::{Input, Source, View};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DataType {
    /// `f32`.
    F32,
    /// [`half::f16`].
    F16,
    /// [`half::bf16`].
    Bf16,
    /// `i8`.
    I8,
    /// `u8`.
    U8,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `bool`.
    Bool,
    /// An 8-bit float, E4M3.
    F8,
    /// A 4-bit integer, two to a byte.
    I4,
    /// A 4-bit float, two to a byte.
    F4,
    /// An 8-bit power of two.
    E8m0,
    /// A type that this version of trt does not know.
    #[serde(other)]
    Unknown,
}

impl DataType {
    /// The bytes that a dense tensor of this type takes. `None` if that cannot be counted.
    pub(crate) fn bytes(self, shape: &[usize]) -> Option<usize> {
        let bits = match self {
            Self::I64 => 64,
            Self::F32 | Self::I32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::I8 | Self::U8 | Self::Bool | Self::F8 | Self::E8m0 => 8,
            Self::I4 | Self::F4 => 4,
            Self::Unknown => return None,
        };
        Some(shape.iter().try_fold(bits, |n: usize, &extent| n.checked_mul(extent))?.div_ceil(8))
    }

    pub(crate) fn from_ffi(data_type: ffi::DataType) -> Self {
        macro_rules! same {
            ($($name:ident)*) => {
                match data_type {
                    $(ffi::DataType::$name => Self::$name,)*
                    _ => Self::Unknown,
                }
            };
        }
        same!(F32 F16 Bf16 I8 U8 I32 I64 Bool F8 I4 F4 E8m0)
    }

    pub(crate) fn to_ffi(self) -> ffi::DataType {
        let all = (0..=ffi::DataType::E8m0.repr).map(|repr| ffi::DataType { repr });
        all.into_iter().find(|it| Self::from_ffi(*it) == self).unwrap_or(ffi::DataType::Unknown)
    }

    /// Makes bytes from the GPU valid elements: any byte but zero is a true `bool`.
    pub(crate) fn normalize(self, bytes: &mut [u8]) {
        if self == Self::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that is one of TensorRT's: `f32`, `f16`, `bf16`, `i8`, `u8`, `i32`, `i64`, `bool`.
pub trait Element: sealed::Sealed + NoUninit + CheckedBitPattern + Default + Send + Sync {
    /// Which one it is.
    const TYPE: DataType;
}

pub(super) mod sealed {
    pub trait Sealed: Sized {
        fn input(view: super::ArrayViewD<'_, Self>) -> super::Input<'_>;

        /// The nearest float, or the same integer if this type can hold it.
        fn from_f64(value: f64) -> Option<Self>;
    }
}

macro_rules! elements {
    ($($rust:ty => $name:ident, $from_f64:expr;)*) => {$(
        impl Element for $rust {
            const TYPE: DataType = DataType::$name;
        }

        impl sealed::Sealed for $rust {
            fn input(view: ArrayViewD<'_, Self>) -> Input<'_> {
                Input(Source::Host(View::$name(view)))
            }

            #[inline]
            fn from_f64(value: f64) -> Option<Self> {
                $from_f64(value)
            }
        }
    )*};
}
elements! {
    f32 => F32, |value| Some(value as f32);
    f16 => F16, |value| Some(f16::from_f64(value));
    bf16 => Bf16, |value| Some(bf16::from_f64(value));
    i8 => I8, integer;
    u8 => U8, integer;
    i32 => I32, integer;
    i64 => I64, integer;
    bool => Bool, |value| Some(value != 0.0);
}

fn integer<T: TryFrom<i64>>(value: f64) -> Option<T> {
    let whole = value as i64;
    T::try_from(whole).ok().filter(|_| whole as f64 == value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_bytes_without_overflow() {
        assert_eq!(DataType::F16.bytes(&[1, 3, 640, 640]), Some(2_457_600));
        assert_eq!(DataType::I64.bytes(&[]), Some(8));
        assert_eq!(DataType::F32.bytes(&[0, 5]), Some(0));
        assert_eq!(DataType::I4.bytes(&[3]), Some(2));
        assert_eq!(DataType::F32.bytes(&[1 << 31, 1 << 31]), None);
        assert_eq!(DataType::Unknown.bytes(&[1]), None);
    }
}
