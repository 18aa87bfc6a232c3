//! Making the planes of a frame on the host readable by the GPU, by uploading or by mapping them.

use std::env;

use trt::{
    Device,
    cuda::{DeviceBuffer, PinnedBuffer, Queue},
};

use crate::Result;

/// A slot of up to this size is never freed. It is enough for the planes of 4K video.
const ALWAYS_KEPT: usize = 16 << 20;

/// A larger plane is not given pinned memory to go through. This is enough for 4K video in RGB.
const MOST_STAGED: usize = 32 << 20;

/// Whether the kernels should read frames in host memory. On an integrated GPU that is the only
/// memory there is, so an upload would be a copy for nothing.
pub(super) fn should_map(device: &Device) -> bool {
    match env::var("TRT_MAPPED_MEMORY").as_deref() {
        Ok("1") => true,
        Ok("0") => false,
        _ => device.is_integrated(),
    }
}

/// Room for one plane of one image of a batch. It has no memory until a plane needs some.
pub(super) enum Slot {
    /// Device memory, to which the plane is uploaded.
    Uploaded {
        buffer: Option<DeviceBuffer<u8>>,
        /// The pinned memory through which a lone frame in ordinary memory is uploaded.
        staging: Option<PinnedBuffer<u8>>,
    },
    /// Pinned host memory that the kernels read in place. The CPU only ever writes it, since a Jetson
    /// Nano's CPU reads such memory without its cache.
    Mapped(Option<PinnedBuffer<u8>>),
}

impl Slot {
    pub(super) fn new(is_mapped: bool) -> Self {
        if is_mapped { Self::Mapped(None) } else { Self::Uploaded { buffer: None, staging: None } }
    }

    /// Frees what a huge frame left behind, if the next needs only `len` bytes. Otherwise every
    /// slot of a batch would in time be as large as the largest frame.
    pub(super) fn trim(&mut self, len: usize) {
        let most = len.saturating_mul(4).max(ALWAYS_KEPT);
        match self {
            Self::Uploaded { buffer, staging } => {
                buffer.take_if(|buffer| buffer.len() > most);
                staging.take_if(|buffer| buffer.len() > most);
            }
            Self::Mapped(place) => drop(place.take_if(|buffer| buffer.len() > most)),
        }
    }

    /// Makes room for `bytes`, and gives the address at which the GPU finds them after [`Self::upload`].
    /// The address is valid until the slot is used again or the borrow of `bytes` ends.
    pub(super) fn place(&mut self, device: &Device, bytes: &[u8]) -> Result<u64> {
        let len = bytes.len();
        // A new buffer has room to spare, so that a folder of growing pictures seldom reallocates.
        let roomy = len / 2 * 3 + 2;
        Ok(match self {
            _ if len == 0 => 0,
            Self::Uploaded { buffer: Some(buffer), .. } if buffer.len() >= len => buffer.address(),
            Self::Uploaded { buffer, .. } => {
                buffer.insert(DeviceBuffer::zeros(device, roomy)?).address()
            }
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

    /// Queues the copy of `bytes`, which [`Self::place`] has made room for, unless they are mapped.
    ///
    /// A frame that `is_alone` is waited for, so it is worth several threads. In a batch they would take
    /// cores from decoding, and the uploads overlap the engine anyway.
    pub(super) fn upload<'env>(
        &'env mut self,
        queue: &Queue<'env>,
        bytes: &'env [u8],
        is_alone: bool,
    ) -> trt::Result<()> {
        let Self::Uploaded { buffer: Some(buffer), staging } = self else { return Ok(()) };
        let is_pinned = || buffer.device().mapped_address(bytes).is_some();
        match bytes.len() {
            0 => Ok(()),
            ..=MOST_STAGED if is_alone && !is_pinned() => {
                queue.upload_staged(bytes, staging, buffer)
            }
            _ => queue.upload(bytes, buffer),
        }
    }
}
