//! Bringing a frame's planes within the GPU's reach.

use std::env;

use trt::{
    Device,
    cuda::{DeviceBuffer, PinnedBuffer, Queue},
};

use crate::Result;

/// Whether the kernels should read frames in host memory. On an integrated GPU that is the only
/// memory there is, so an upload would be a copy for nothing.
pub(super) fn should_map(device: &Device) -> bool {
    match env::var("TRT_MAPPED_MEMORY").as_deref() {
        Ok("1") => true,
        Ok("0") => false,
        _ => device.is_integrated(),
    }
}

/// The place of one plane of one image.
pub(super) enum Slot {
    Uploaded(DeviceBuffer<u8>),
    /// The CPU only writes it, since a Jetson Nano's would read it uncached.
    Mapped(PinnedBuffer<u8>),
}

impl Slot {
    pub(super) fn new(device: &Device, is_mapped: bool, len: usize) -> Result<Self> {
        Ok(match is_mapped {
            true => Self::Mapped(PinnedBuffer::zeros(device, len)?),
            false => Self::Uploaded(DeviceBuffer::zeros(device, len)?),
        })
    }

    /// Where the GPU finds `bytes` after [`Self::upload`], until the slot is used again or the borrow
    /// of `bytes` ends.
    pub(super) fn place(&mut self, device: &Device, bytes: &[u8]) -> Result<u64> {
        let (is_mapped, len) = match self {
            Self::Uploaded(buffer) => (false, buffer.len()),
            Self::Mapped(buffer) => (true, buffer.len()),
        };
        if let Some(address) = is_mapped.then(|| device.mapped_address(bytes)).flatten() {
            return Ok(address);
        }
        if bytes.len() > len {
            // With room to spare, so that a folder of growing pictures seldom reallocates.
            *self = Self::new(device, is_mapped, bytes.len() / 4 * 5 + 4)?;
        }
        Ok(match self {
            Self::Uploaded(buffer) => buffer.address(),
            Self::Mapped(buffer) => {
                buffer[..bytes.len()].copy_from_slice(bytes);
                device.mapped_address(buffer).expect("it is a pinned buffer of this GPU")
            }
        })
    }

    pub(super) fn upload<'env>(
        &'env self,
        queue: &Queue<'env>,
        bytes: &'env [u8],
    ) -> trt::Result<()> {
        match self {
            Self::Uploaded(buffer) if !bytes.is_empty() => queue.upload(bytes, buffer),
            _ => Ok(()),
        }
    }
}
