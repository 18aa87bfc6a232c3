//! Recording a stream's work as a CUDA graph.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    ptr,
};

use cudarc::driver::sys::{CUgraphExec_st, CUstreamCaptureMode};

use super::{
    Device, Queue,
    driver::{Handle, cu},
    edges,
};
use crate::{Error, Result};

thread_local! {
    static UNDER_WAY: Cell<bool> = const { Cell::new(false) };
    static IS_STRICT: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside a capture of ours.
pub(crate) fn is_under_way() -> bool {
    UNDER_WAY.get()
}

/// Lets no kernel start before the one that it follows has ended, in the graph that this thread is
/// capturing.
pub(crate) fn make_strict() {
    IS_STRICT.set(true);
}

/// An executable graph. It owns nothing that it touches.
pub(crate) struct GraphExec {
    device: Device,
    handle: Handle<CUgraphExec_st>,
}

impl GraphExec {
    /// Records what `enqueue` queues, without running it. `None` if it cannot be recorded.
    ///
    /// Trying is the only test: TensorRT-RTX's `isStreamCapturable` denies engines that capture well.
    pub(crate) fn capture(
        queue: &Queue,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Self>> {
        match Self::try_capture(queue, enqueue) {
            Ok(graph) => Ok(Some(graph)),
            Err(fault @ Error::Fault(_)) => Err(fault),
            Err(error) => {
                tracing::info!("running without a CUDA graph: {error}");
                Ok(None)
            }
        }
    }

    fn try_capture(queue: &Queue, enqueue: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (device, stream) = (queue.device(), queue.raw());
        let _current = device.enter()?;
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive, and the capture is ended below on this thread.
        unsafe { cu!(device, cuStreamBeginCapture_v2(stream, mode)) }?;
        UNDER_WAY.set(true);
        // A panic, as in a subscriber of `tracing`, must not leave the stream capturing.
        let enqueued = panic::catch_unwind(AssertUnwindSafe(enqueue));
        UNDER_WAY.set(false);
        let is_strict = IS_STRICT.take();
        let mut graph = ptr::null_mut();
        // SAFETY: this thread began the capture above, and the driver writes the graph to a live
        // local.
        let ended = unsafe { cu!(device, cuStreamEndCapture(stream, &mut graph)) };
        let enqueued = enqueued.unwrap_or_else(|payload| panic::resume_unwind(payload));
        let result = enqueued.and(ended).and_then(|()| {
            if is_strict {
                // SAFETY: the capture gave this graph, which is a local, and the device is entered.
                unsafe { edges::make_ordinary(device, graph) }?;
            }
            let mut handle = ptr::null_mut();
            // SAFETY: the capture gave this graph. The error node and the log are optional.
            unsafe {
                cu!(
                    device,
                    cuGraphInstantiate(&mut handle, graph, ptr::null_mut(), ptr::null_mut(), 0)
                )
            }?;
            Ok(Self { device: device.clone(), handle: Handle(handle) })
        });
        if !graph.is_null() {
            // SAFETY: the graph is ours, and an executable graph does not refer to its source.
            device.release(|| unsafe { cu!(device, cuGraphDestroy(graph)) });
        }
        result
    }

    /// Queues a replay.
    ///
    /// # Safety
    /// `self` and everything that it recorded stay valid, and reserved for `queue`, until the work
    /// is done.
    pub(crate) unsafe fn launch(&self, queue: &Queue) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: the caller guarantees that all that the graph recorded is valid and reserved for
        // `queue`.
        unsafe { cu!(self.device, cuGraphLaunch(self.handle.0, queue.raw())) }
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner, and `launch` requires it to outlive every
        // replay.
        self.device.release(|| unsafe { cu!(self.device, cuGraphExecDestroy(self.handle.0)) });
    }
}
