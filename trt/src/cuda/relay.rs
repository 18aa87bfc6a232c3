//! What work needs that is handed from one stream to the next, while earlier work is still running.

use cudarc::driver::sys::CUevent_flags;

use super::{Device, DeviceBuffer, Queue, driver::cu, event::Event};
use crate::Result;

impl Queue<'_> {
    /// Makes later work on this stream wait, on the GPU, for the latest recording of `event`.
    pub(crate) fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream must be alive, and a queue borrows its stream.
        unsafe { event.hold_back(self.raw()) }
    }

    /// Like [`Self::download`], but the same memory may be the target any number of times.
    ///
    /// # Safety
    /// `from` has at least as many bytes as `to`. Both stay alive until the scope ends, and the
    /// host does not touch `to` until then.
    pub(crate) unsafe fn download_again(
        &self,
        from: &DeviceBuffer<u8>,
        to: *mut [u8],
    ) -> Result<()> {
        if to.is_empty() {
            return Ok(());
        }
        let (device, host) = (self.device(), to.cast());
        let _current = device.enter()?;
        // SAFETY: the caller guarantees the sizes, and that both outlive the copy.
        unsafe { cu!(device, cuMemcpyDtoHAsync_v2(host, from.address(), to.len(), self.raw())) }
    }
}

impl Event {
    /// Like [`Self::timed`], but a thread that waits for it sleeps, and does not spin.
    pub(crate) fn timed_sleeping(device: &Device) -> Result<Self> {
        Self::new(device, CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32)
    }
}
