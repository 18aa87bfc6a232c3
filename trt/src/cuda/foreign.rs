//! Contexts and streams that other code has set up: the caller, or TensorRT when it calls a plugin.

use std::panic::{self, AssertUnwindSafe};

use cudarc::driver::{CudaStream, sys::CUstream};

use super::{
    Device, Queue, Stream,
    driver::{Driver, cu},
    event::Event,
};
use crate::{Error, Result};

impl Device {
    /// The device of a cudarc stream, which must be in that device's primary context.
    pub(crate) fn of(stream: &CudaStream) -> Result<Self> {
        let device = Self::new(stream.context().ordinal())?;
        if stream.context().cu_ctx() != device.context() {
            return Err(Error::unsupported(
                "a cudarc context that is not the primary one",
                "use `CudaContext::new`",
            ));
        }
        // cudarc keeps for later a failure to order its streams.
        stream
            .context()
            .check_err()
            .or_else(|error| device.check("an earlier call of cudarc", error.0 as u32))?;
        Ok(device)
    }

    /// The device whose context is current on this thread, as it is when TensorRT calls a plugin.
    pub(crate) fn current() -> Result<Self> {
        let (driver, mut index) = (Driver::get()?, 0);
        // SAFETY: the driver writes one value through the pointer, which is to a live local.
        let asked = unsafe { cu!(driver, cuCtxGetDevice(&mut index)) };
        asked.map_err(
            |error| if error.is_sticky() { Error::Fault(error) } else { Error::Cuda(error) },
        )?;
        Self::new(index as usize)
    }

    /// Waits for the work that another library's `cudaStream_t` has so far.
    ///
    /// # Safety
    /// `stream` is null for the default stream, or a live stream in this GPU's primary context.
    pub unsafe fn wait_for_stream(&self, stream: *mut std::ffi::c_void) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the caller guarantees the stream.
        unsafe { cu!(self, cuStreamSynchronize(stream.cast())) }
    }

    /// Waits for the work on a cudarc stream, and returns its device.
    pub(crate) fn after(stream: &CudaStream) -> Result<Self> {
        let device = Self::of(stream)?;
        let _current = device.enter()?;
        // SAFETY: the stream is alive while it is borrowed.
        unsafe { cu!(device, cuStreamSynchronize(stream.cu_stream())) }?;
        Ok(device)
    }
}

impl Stream {
    /// Makes this stream's next work wait for what has been queued on a cudarc stream so far. The
    /// host does not wait.
    pub fn wait_for(&mut self, other: &CudaStream) -> Result<()> {
        self.device().same_as(&Device::of(other)?, "a cudarc stream")?;
        let event = Event::sleeping(self.device())?;
        // SAFETY: both streams are alive while they are borrowed.
        unsafe { event.record_on(other.cu_stream()).and_then(|()| event.hold_back(self.raw())) }
    }
}

/// The end of the latest work that was left running on a caller's stream.
///
/// No scope waits for such work, so whatever it uses is guarded by a fence: it is reused only after
/// [`Self::settle`], or by [`Self::enqueue`], which orders the new work after the old.
#[derive(Default)]
pub(crate) struct Fence {
    event: Option<Event>,
    is_pending: bool,
}

impl Fence {
    /// Waits for that work. A failure poisons the device, after which nothing on it is freed.
    pub(crate) fn settle(&mut self, device: &Device) -> Result<()> {
        if let Some(event) = self.event.as_ref().filter(|_| self.is_pending) {
            event.wait().map_err(|error| device.fatal(error))?;
        }
        self.is_pending = false;
        Ok(())
    }

    /// Lets `work` queue operations on `foreign`, after the earlier ones, and does not wait. `own`
    /// only lends its device and its bookkeeping.
    ///
    /// # Safety
    /// `foreign` is a live stream of `own`'s device. All that `work` queues stays valid, and unused
    /// by other streams, until this fence has been passed.
    pub(crate) unsafe fn enqueue(
        &mut self,
        own: &mut Stream,
        foreign: CUstream,
        work: impl FnOnce(&Queue) -> Result<()>,
    ) -> Result<()> {
        let event = match &mut self.event {
            Some(event) => event,
            none => none.insert(Event::sleeping(own.device())?),
        };
        own.scope_on(Some(foreign), |queue| {
            let mut status = 0;
            // SAFETY: the caller guarantees the stream, and the status goes to a live local.
            unsafe { cu!(queue.device(), cuStreamIsCapturing(foreign, &mut status)) }?;
            if status != 0 {
                // Such a graph could be replayed after the context was gone.
                let what = "enqueueing on a stream that is being captured";
                return Err(Error::unsupported(what, "use `trt::cuda::Graph`, or end the capture"));
            }
            if std::mem::replace(&mut self.is_pending, true) {
                // SAFETY: the caller guarantees the stream.
                unsafe { event.hold_back(foreign) }?;
            }
            // Work that fails or panics half-way may still have queued something.
            let queued = panic::catch_unwind(AssertUnwindSafe(|| work(queue)));
            let recorded = event.record(queue).map_err(|error| queue.device().fatal(error));
            recorded.and(queued.unwrap_or_else(|payload| panic::resume_unwind(payload)))
        })
    }
}
