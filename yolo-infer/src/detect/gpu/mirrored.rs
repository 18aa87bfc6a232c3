//! Small arrays that the kernels read, and that seldom change.

use bytemuck::Pod;
use trt::{
    Device,
    cuda::{DeviceBuffer, PinnedBuffer, Queue},
};

use crate::Result;

/// An array on the device with a copy on the host, which is uploaded only when it has changed.
pub(super) struct Mirrored<T> {
    host: PinnedBuffer<T>,
    pub device: DeviceBuffer<T>,
    pub is_stale: bool,
}

impl<T: Pod + PartialEq> Mirrored<T> {
    pub(super) fn zeros(device: &Device, len: usize) -> Result<Self> {
        let host = PinnedBuffer::zeros(device, len)?;
        Ok(Self { host, device: DeviceBuffer::zeros(device, len)?, is_stale: false })
    }

    pub(super) fn set(&mut self, at: usize, values: &[T]) {
        let old = &mut self.host[at..at + values.len()];
        if old != values {
            old.copy_from_slice(values);
            self.is_stale = true;
        }
    }

    pub(super) fn upload<'env>(&'env self, queue: &Queue<'env>) -> trt::Result<()> {
        if self.is_stale { queue.upload(&self.host, &self.device) } else { Ok(()) }
    }
}
