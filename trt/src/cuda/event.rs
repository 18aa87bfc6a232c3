//! A point in a stream's work.

use std::{ptr, time::Duration};

use cudarc::driver::sys::{CUevent_flags, CUevent_st, CUstream};

use super::{
    Device, Queue,
    driver::{Handle, cu},
};
use crate::Result;

/// A CUDA event, for timing a stream or for making one stream wait for another.
pub(crate) struct Event {
    device: Device,
    handle: Handle<CUevent_st>,
}

impl Event {
    /// Creates an event that notes the time at which the stream reaches it.
    pub(crate) fn timed(device: &Device) -> Result<Self> {
        Self::new(device, CUevent_flags::CU_EVENT_DEFAULT as u32)
    }

    /// Creates an event for which a thread waits asleep. The driver's default is to spin.
    pub(super) fn sleeping(device: &Device) -> Result<Self> {
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32
            | CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        Self::new(device, flags)
    }

    pub(super) fn new(device: &Device, flags: u32) -> Result<Self> {
        let _current = device.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the driver writes one handle through the pointer, which is to a live local.
        unsafe { cu!(device, cuEventCreate(&mut handle, flags)) }?;
        Ok(Self { device: device.clone(), handle: Handle(handle) })
    }

    pub(crate) fn record(&self, queue: &Queue) -> Result<()> {
        // SAFETY: the stream must be alive, and a queue borrows its stream.
        unsafe { self.record_on(queue.raw()) }
    }

    /// # Safety
    /// `stream` is alive.
    pub(super) unsafe fn record_on(&self, stream: CUstream) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: both handles must be alive. `self` owns the event, and the caller guarantees the
        // stream.
        unsafe { cu!(self.device, cuEventRecord(self.handle.0, stream)) }
    }

    /// Makes later work on `stream` wait for the event.
    ///
    /// # Safety
    /// `stream` is alive.
    pub(super) unsafe fn hold_back(&self, stream: CUstream) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: both handles must be alive. `self` owns the event, and the caller guarantees the
        // stream.
        unsafe { cu!(self.device, cuStreamWaitEvent(stream, self.handle.0, 0)) }
    }

    pub(crate) fn wait(&self) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: the event must be alive, and only `self`'s drop destroys it.
        unsafe { cu!(self.device, cuEventSynchronize(self.handle.0)) }
    }

    /// The time since an earlier event. Both have happened.
    pub(crate) fn since(&self, earlier: &Self) -> Result<Duration> {
        let _current = self.device.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive while they are borrowed, and the result goes to a live
        // local.
        unsafe {
            cu!(self.device, cuEventElapsedTime(&mut milliseconds, earlier.handle.0, self.handle.0))
        }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner. The driver keeps a pending event until it
        // happens.
        self.device.release(|| unsafe { cu!(self.device, cuEventDestroy_v2(self.handle.0)) });
    }
}
