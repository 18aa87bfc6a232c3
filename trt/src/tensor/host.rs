//! A tensor of any type that owns its memory on the host.

use super::{DataType, Input};
use crate::{Error, Result};

/// Row-major elements, aligned for their type.
#[derive(Debug, Clone)]
pub(crate) struct HostTensor {
    pub data_type: DataType,
    pub shape: Vec<usize>,
    /// Words of 64 bits are aligned for every element type.
    words: Vec<u64>,
    len: usize,
}

impl HostTensor {
    /// Copies an input that is on the host. `tensor` is the name for the error.
    pub(crate) fn copy_of(tensor: &str, input: &Input) -> Result<Self> {
        let (data_type, shape) = (input.data_type(), input.shape());
        let Some(len) = data_type.bytes(shape).filter(|_| input.placed().is_none()) else {
            return Err(Error::BadMemory { problem: format!("{tensor:?} must be a host array") });
        };
        let mut words = vec![0; len.div_ceil(8)];
        input.copy_to(&mut bytemuck::cast_slice_mut(&mut words)[..len]);
        Ok(Self { data_type, shape: shape.into(), words, len })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}
