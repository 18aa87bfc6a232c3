//! A context's own memory for one tensor.

use crate::{
    Device, Error, Input, Result, TensorInfo,
    cuda::{DeviceBuffer, PinnedBuffer},
    tensor::Placed,
};

/// Pinned and device memory for one tensor. Each is allocated when first needed, and only grows.
pub(super) struct Slot {
    pub host: PinnedBuffer<u8>,
    pub device: DeviceBuffer<u8>,
    /// The tensor's shape in the latest run, and its size in bytes.
    pub shape: Vec<usize>,
    pub len: usize,
    /// Whether that run's values are in `device`, rather than the caller's memory or the host's.
    pub holds_result: bool,
    /// Whether it is an output that becomes an input after each run.
    pub is_carried: bool,
}

impl Slot {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let (host, device) = (PinnedBuffer::zeros(device, 0)?, DeviceBuffer::zeros(device, 0)?);
        Ok(Self { host, device, shape: Vec::new(), len: 0, holds_result: false, is_carried: false })
    }

    pub(super) fn set_shape(&mut self, tensor: &TensorInfo, shape: &[usize]) -> Result<()> {
        let too_large =
            || Error::unsupported(format!("the size of {tensor}"), "use smaller inputs");
        self.len = tensor.data_type.bytes(shape).ok_or_else(too_large)?;
        self.shape.clear();
        self.shape.extend(shape);
        Ok(())
    }

    /// Makes room on the device. `moving` is called first if the address is to change.
    pub(super) fn fit_device(&mut self, tensor: &TensorInfo, moving: impl FnOnce()) -> Result<()> {
        if self.len > self.device.len() {
            moving();
            let device = self.device.device().clone();
            // The old memory goes first, so that the two need not fit side by side.
            self.device = DeviceBuffer::zeros(&device, 0)?;
            // State often grows a little with every run, so it gets room to spare.
            let len = self.len.saturating_add(if self.is_carried { self.len / 2 } else { 0 });
            self.device =
                DeviceBuffer::allocate(&device, len, &format!("tensor {:?}", tensor.name))?;
        }
        Ok(())
    }

    /// Makes room in pinned memory for the current shape.
    pub(super) fn fit_host(&mut self, tensor: &TensorInfo) -> Result<()> {
        if self.len > self.host.len() {
            self.host = PinnedBuffer::allocate(
                self.device.device(),
                self.len,
                &format!("tensor {:?}", tensor.name),
            )?;
        }
        Ok(())
    }

    /// Its device memory as an input. The caller keeps the slot unchanged for `'a`.
    pub(super) fn on_device<'a>(&self, tensor: &TensorInfo) -> Result<Input<'a>> {
        let (device, address) = (self.device.device(), self.device.address());
        Placed::new(device, address, self.device.len(), tensor.data_type, &self.shape)
            .map(Input::on_device)
    }

    pub(super) fn host_address(&mut self) -> usize {
        self.host.as_mut_ptr().expose_provenance()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.host[..self.len]
    }
}
