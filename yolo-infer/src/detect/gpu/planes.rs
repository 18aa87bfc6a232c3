//! Bringing a frame's planes within the GPU's reach.

use std::env;

use trt::{
    Device,
    cuda::{DeviceBuffer, PinnedBuffer, Queue},
};

use crate::Result;

/// Enough for the planes of 4K video.
const ALWAYS_KEPT: usize = 16 << 20;

/// Whether the kernels should read frames in host memory. On an integrated GPU that is the only
/// memory there is, so an upload would be a copy for nothing.
pub(super) fn should_map(device: &Device) -> bool {
    match env::var("TRT_MAPPED_MEMORY").as_deref() {
        Ok("1") => true,
        Ok("0") => false,
        _ => device.is_integrated(),
    }
}

/// The place of one plane of one image. It has no memory until a plane needs some.
pub(super) enum Slot {
    Uploaded(Option<DeviceBuffer<u8>>),
    /// The CPU only writes it, since a Jetson Nano's would read it uncached.
    Mapped(Option<PinnedBuffer<u8>>),
}

impl Slot {
    pub(super) fn new(is_mapped: bool) -> Self {
        if is_mapped { Self::Mapped(None) } else { Self::Uploaded(None) }
    }

    /// Frees what a huge frame left behind, if the next needs only `len` bytes. Otherwise every
    /// slot of a batch would in time be as large as the largest frame.
    pub(super) fn trim(&mut self, len: usize) {
        let most = len.saturating_mul(4).max(ALWAYS_KEPT);
        match self {
            Self::Uploaded(place) => drop(place.take_if(|buffer| buffer.len() > most)),
            Self::Mapped(place) => drop(place.take_if(|buffer| buffer.len() > most)),
        }
    }

    /// Where the GPU finds `bytes` after [`Self::upload`], until the slot is used again or the borrow
    /// of `bytes` ends.
    pub(super) fn place(&mut self, device: &Device, bytes: &[u8]) -> Result<u64> {
        // With room to spare, so that a folder of growing pictures seldom reallocates.
        let (len, roomy) = (bytes.len(), bytes.len() / 2 * 3 + 2);
        Ok(match self {
            _ if len == 0 => 0,
            Self::Uploaded(Some(buffer)) if buffer.len() >= len => buffer.address(),
            Self::Uploaded(place) => place.insert(DeviceBuffer::zeros(device, roomy)?).address(),
            Self::Mapped(place) => {
                if let Some(address) = device.mapped_address(bytes) {
                    return Ok(address);
                }
                let buffer = match place {
                    Some(buffer) if buffer.len() >= len => buffer,
                    _ => place.insert(PinnedBuffer::zeros(device, roomy)?),
                };
                buffer[..len].copy_from_slice(bytes);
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
            Self::Uploaded(Some(buffer)) if !bytes.is_empty() => queue.upload(bytes, buffer),
            _ => Ok(()),
        }
    }
}
