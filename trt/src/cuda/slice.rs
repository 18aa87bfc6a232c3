//! Borrowed memory on the GPU, whoever owns it.

use std::{fmt, ops::Range};

use super::{
    Device, DeviceBuffer, Queue, Stream,
    driver::cu,
    lease::{Access, Lease},
};
use crate::{Error, Result};

/// Read-only bytes in a GPU's memory: a part of a [`DeviceBuffer`], or memory that another library
/// owns, such as a video decoder's surface.
///
/// ```no_run
/// use trt::cuda::{Device, DeviceBuffer};
///
/// let buffer = DeviceBuffer::from_slice(&Device::new(0)?, &[1, 2, 3, 4])?;
/// let middle = buffer.as_slice().get(1..3).expect("it is within the buffer");
/// assert_eq!(middle.to_vec()?, [2, 3]);
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct DeviceSlice<'a> {
    device: &'a Device,
    address: u64,
    len: usize,
    /// The lease of the buffer that it is part of, which keeps other streams from writing during a
    /// read. Memory of another library has none.
    lease: Option<&'a Lease>,
}

impl DeviceBuffer<u8> {
    /// Borrows the whole buffer. [`DeviceSlice::get`] narrows it to a part.
    pub fn as_slice(&self) -> DeviceSlice<'_> {
        let lease = Some(&self.memory.lease);
        DeviceSlice { device: self.device(), address: self.address(), len: self.len(), lease }
    }
}

impl<'a> DeviceSlice<'a> {
    /// Borrows `len` bytes at a device address, which needs no alignment.
    ///
    /// # Safety
    /// For as long as this slice, or anything made from it, is in use:
    ///
    /// - All `len` bytes from `address` lie in one allocation or mapping that `device`'s primary
    ///   context can read, and it is neither freed nor unmapped.
    /// - Nothing writes those bytes, and the work that wrote them has finished. They are read on
    ///   streams that wait for no other stream, not even the default one.
    ///
    /// Only the borrow of `device` limits `'a`, so tie it to the memory's owner with a function's
    /// signature:
    ///
    /// ```
    /// use trt::cuda::{Device, DeviceSlice};
    ///
    /// /// A decoded picture, which stays mapped and unchanged until it is dropped.
    /// struct Surface { device: Device, address: u64, len: usize }
    ///
    /// impl Surface {
    ///     fn bytes(&self) -> DeviceSlice<'_> {
    ///         // SAFETY: the decoder has finished with the surface, and the borrow keeps it mapped.
    ///         unsafe { DeviceSlice::from_raw_parts(&self.device, self.address, self.len) }
    ///     }
    /// }
    /// ```
    pub unsafe fn from_raw_parts(device: &'a Device, address: u64, len: usize) -> Self {
        Self { device, address, len, lease: None }
    }

    /// A part of the slice, or `None` if `range` does not lie within it.
    pub fn get(self, range: Range<usize>) -> Option<Self> {
        let len = range.end.checked_sub(range.start).filter(|_| range.end <= self.len)?;
        Some(Self { address: self.address + range.start as u64, len, ..self })
    }

    /// How many bytes it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device address of its first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Copies the bytes to the host.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0_u8; self.len];
        if !self.is_empty() {
            Stream::new(self.device)?.scope(|queue| queue.download_slice(*self, &mut bytes))?;
        }
        Ok(bytes)
    }
}

impl<'env> Queue<'env> {
    /// The same as [`Self::download`], from a slice.
    pub fn download_slice(&self, from: DeviceSlice<'env>, to: &'env mut [u8]) -> Result<()> {
        let (host, len) = (to.as_mut_ptr().cast(), to.len());
        if len > from.len {
            return Err(Error::BufferTooSmall { needed: len, len: from.len });
        }
        self.will_read_slice(from)?;
        let _current = from.device.enter()?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: both constructors of `from` guarantee that its bytes are readable, it has at least
        // `len` of them, and both it and `to` stay borrowed until the stream is idle.
        unsafe { cu!(from.device, cuMemcpyDtoHAsync_v2(host, from.address, len, self.raw())) }
    }

    /// The same as [`Self::will_read`], for a slice. It fails if the slice is on another GPU.
    pub fn will_read_slice(&self, slice: DeviceSlice<'env>) -> Result<()> {
        match slice.lease {
            Some(lease) => self.claim(slice.device, lease, Access::Read),
            None => self.device().same_as(slice.device, "a slice of device memory"),
        }
    }
}

impl fmt::Debug for DeviceSlice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceSlice").field("len", &self.len).field("on", self.device).finish()
    }
}
