//! Tensors and their types, as the protocol has them.

use std::fmt;

use bytes::Bytes;

/// A type of element that both the protocol and TensorRT have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named as in the protocol")]
pub enum DataType {
    // The numbers are those of a model's configuration over gRPC.
    Bool = 1,
    Uint8 = 2,
    Int8 = 6,
    Int32 = 8,
    Int64 = 9,
    Fp16 = 10,
    Fp32 = 11,
    Bf16 = 14,
}

impl DataType {
    /// Every type.
    pub const ALL: [Self; 8] = {
        use DataType::*;
        [Bool, Uint8, Int8, Int32, Int64, Fp16, Fp32, Bf16]
    };

    /// Its name in a request. A configuration puts `TYPE_` before it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::Uint8 => "UINT8",
            Self::Int8 => "INT8",
            Self::Int32 => "INT32",
            Self::Int64 => "INT64",
            Self::Fp16 => "FP16",
            Self::Fp32 => "FP32",
            Self::Bf16 => "BF16",
        }
    }

    /// The bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::Uint8 | Self::Int8 => 1,
            Self::Fp16 | Self::Bf16 => 2,
            Self::Int32 | Self::Fp32 => 4,
            Self::Int64 => 8,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What a model says about one of its inputs or outputs, shown as in `"images" FP32 [-1, 3, 640, 640]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorInfo {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub data_type: DataType,
    /// Its shape, with `None` for an axis of any length.
    pub shape: Vec<Option<usize>>,
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} {:?}", self.name, self.data_type, signed(&self.shape))
    }
}

/// The values of an input or an output, whose type is the one that the model declares.
#[derive(Debug, Clone)]
pub struct Tensor {
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its elements, in row-major order and little-endian, at any alignment.
    pub bytes: Bytes,
}

impl Tensor {
    /// A tensor that owns these bytes, with no copy.
    pub fn new(shape: Vec<usize>, bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self { shape, bytes: Bytes::from_owner(bytes) }
    }
}

/// A shape as the protocol writes it, with -1 for an axis of any length.
pub(super) fn signed(shape: &[impl Copy + Into<Option<usize>>]) -> Vec<i64> {
    shape.iter().map(|&extent| extent.into().map_or(-1, |extent| extent as i64)).collect()
}

/// The number of elements in a shape, unless it is too many to count.
pub(super) fn elements(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1, |count: usize, &extent| count.checked_mul(extent))
}
