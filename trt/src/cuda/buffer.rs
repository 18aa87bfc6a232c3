//! Memory on the GPU.

use std::{fmt, marker::PhantomData, sync::Arc};

use bytemuck::Pod;
use cudarc::driver::sys::CUpointer_attribute;

use super::{Device, Stream, driver::cu, lease::Lease};
use crate::Result;

/// An array in the GPU's memory, aligned to 256 bytes.
///
/// A [`Graph`](super::Graph) that uses it keeps the memory alive after the buffer is dropped.
///
/// ```no_run
/// use trt::cuda::{Device, DeviceBuffer};
///
/// let buffer = DeviceBuffer::from_slice(&Device::new(0)?, &[1_u32, 2, 3])?;
/// assert_eq!(buffer.to_vec()?, [1, 2, 3]);
/// # Ok::<(), trt::Error>(())
/// ```
pub struct DeviceBuffer<T> {
    pub(crate) memory: Arc<Memory>,
    len: usize,
    _element: PhantomData<fn() -> T>,
}

/// One allocation, which is freed when the last buffer, launch or graph that uses it is dropped.
pub(crate) struct Memory {
    pub device: Device,
    pub address: u64,
    bytes: usize,
    pub lease: Lease,
}

impl<T: Pod> DeviceBuffer<T> {
    /// Allocates `len` elements, all zero.
    pub fn zeros(device: &Device, len: usize) -> Result<Self> {
        Self::allocate(device, len, "a device buffer")
    }

    /// Allocates a copy of `values`.
    pub fn from_slice(device: &Device, values: &[T]) -> Result<Self> {
        let buffer = Self::zeros(device, values.len())?;
        Stream::new(device)?.scope(|queue| queue.upload(values, &buffer))?;
        Ok(buffer)
    }

    /// Copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len];
        Stream::new(self.device())?.scope(|queue| queue.download(self, &mut values))?;
        Ok(values)
    }

    /// `what` names the buffer if memory runs out.
    pub(crate) fn allocate(device: &Device, len: usize, what: &str) -> Result<Self> {
        let _current = device.enter()?;
        // TensorRT wants an address even for an empty tensor. A size that saturates fails.
        let bytes = len.saturating_mul(size_of::<T>()).max(1);
        let mut address = 0;
        // SAFETY: the driver writes one address through the pointer, which is to a live local.
        unsafe { cu!(device, cuMemAlloc_v2(&mut address, bytes)) }
            .map_err(|error| device.explain_allocation(error, what, bytes))?;
        let memory =
            Arc::new(Memory { device: device.clone(), address, bytes, lease: Lease::new() });
        Stream::new(device)?.scope(|queue| {
            // SAFETY: these are the allocation's bytes, and it outlives the scope.
            unsafe { cu!(device, cuMemsetD8Async(address, 0, bytes, queue.raw())) }
        })?;
        Ok(Self { memory, len, _element: PhantomData })
    }
}

impl<T> DeviceBuffer<T> {
    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The GPU that it is on.
    pub fn device(&self) -> &Device {
        &self.memory.device
    }

    /// Its device address, for a kernel that finds its data through a table.
    pub fn address(&self) -> u64 {
        self.memory.address
    }

    /// Another handle to the same memory.
    pub(crate) fn share(&self) -> Self {
        Self { memory: self.memory.clone(), len: self.len, _element: PhantomData }
    }
}

impl DeviceBuffer<u8> {
    /// The size of its allocation.
    pub(crate) fn capacity(&self) -> usize {
        self.memory.bytes
    }

    /// Changes its length within its allocation, all of which holds valid bytes.
    pub(crate) fn set_len(&mut self, len: usize) {
        assert!(len <= self.capacity());
        self.len = len;
    }

    /// Whether a graph, a launch or another handle has the same memory.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.memory) > 1
    }
}

impl<T> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuffer").field("len", &self.len).field("on", self.device()).finish()
    }
}

impl Device {
    /// A number that no other allocation of this process ever has.
    pub(crate) fn allocation_id(&self, address: u64) -> Result<u64> {
        let _current = self.enter()?;
        let (mut id, which) = (0_u64, CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID);
        // SAFETY: that attribute has 64 bits, and the driver only looks the address up.
        unsafe { cu!(self, cuPointerGetAttribute((&raw mut id).cast(), which, address)) }?;
        Ok(id)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: no work may still use the memory. Queued work borrows an owner of it until the
        // stream is idle, and this is the last owner.
        self.device.release(|| unsafe { cu!(self.device, cuMemFree_v2(self.address)) });
    }
}
