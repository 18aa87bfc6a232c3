//! Ordered work on the GPU.

use std::{cell::RefCell, ffi::c_void, fmt, marker::PhantomData, ptr};

use bytemuck::Pod;
use cudarc::driver::sys::{CUstream, CUstream_flags, CUstream_st};

use super::{
    Device, DeviceBuffer, Graph, Launch, PinnedBuffer,
    driver::{Handle, cu},
    event::Event,
    lease::{Access, Lease},
    staging,
};
use crate::{Error, Result};

/// A sequence of work on a GPU, independent of every other stream, the default one included.
pub struct Stream {
    device: Device,
    handle: Handle<CUstream_st>,
    /// What the current scope has reserved. It is kept so that a scope need not allocate.
    leases: Vec<Lease>,
    /// What a scope waits on, if it is to wait asleep.
    alarm: Option<Event>,
    sleeping: bool,
}

impl Stream {
    /// Creates a stream.
    pub fn new(device: &Device) -> Result<Self> {
        let _current = device.enter()?;
        let mut handle = ptr::null_mut();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one handle through the pointer, which is to a live local.
        unsafe { cu!(device, cuStreamCreate(&mut handle, flags)) }?;
        Ok(Self {
            device: device.clone(),
            handle: Handle(handle),
            leases: Vec::new(),
            alarm: None,
            sleeping: false,
        })
    }

    /// The GPU that it is on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether a scope waits asleep. By default it spins, which takes a core but ends sooner.
    pub fn set_sleeping(&mut self, sleeping: bool) -> Result<()> {
        if sleeping && self.alarm.is_none() {
            self.alarm = Some(Event::sleeping(&self.device)?);
        }
        self.sleeping = sleeping;
        Ok(())
    }

    pub(super) fn raw(&self) -> CUstream {
        self.handle.0
    }

    /// Lets `work` queue operations, then waits for them, also if `work` fails or panics.
    ///
    /// What they touch stays borrowed until then:
    ///
    /// ```compile_fail,E0506
    /// # fn f(stream: &mut trt::cuda::Stream, buffer: &trt::cuda::DeviceBuffer<u8>) {
    /// let mut host = [0; 4];
    /// stream.scope(|queue| {
    ///     queue.download(buffer, &mut host)?;
    ///     host[0] = 1; // the copy may still be running
    ///     Ok(())
    /// });
    /// # }
    /// ```
    pub fn scope<'env, T>(
        &'env mut self,
        work: impl FnOnce(&Queue<'env>) -> Result<T>,
    ) -> Result<T> {
        self.scope_on(None, work)
    }

    /// A scope on this stream, or else on the `foreign` one, for which it does not wait.
    pub(super) fn scope_on<'env, T>(
        &'env mut self,
        foreign: Option<CUstream>,
        work: impl FnOnce(&Queue<'env>) -> Result<T>,
    ) -> Result<T> {
        // Held to the end, so that waiting needs no call that could fail first.
        let _current = self.device.enter()?;
        let mut queue = Queue {
            device: &self.device,
            handle: foreign.unwrap_or(self.handle.0),
            leases: RefCell::new(&mut self.leases),
            alarm: self.alarm.as_ref().filter(|_| self.sleeping),
            finished: false,
            is_foreign: foreign.is_some(),
            _borrows: PhantomData,
        };
        let result = work(&queue);
        queue.finish().and(result)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("on", &self.device).finish()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner, and no work is queued on it outside a scope.
        self.device.release(|| unsafe { cu!(self.device, cuStreamDestroy_v2(self.handle.0)) });
    }
}

/// A stream inside [`Stream::scope`]. Its methods return before their work has run.
///
/// Using a buffer that another stream's scope writes, or writing one that it reads, gives
/// [`Error::InUse`].
pub struct Queue<'env> {
    device: &'env Device,
    handle: CUstream,
    leases: RefCell<&'env mut Vec<Lease>>,
    alarm: Option<&'env Event>,
    finished: bool,
    /// Whether the stream is the caller's, for which the scope does not wait.
    is_foreign: bool,
    /// Invariant, so that `'env` cannot shrink to a borrow that ends inside the scope.
    _borrows: PhantomData<fn(&'env ()) -> &'env ()>,
}

impl<'env> Queue<'env> {
    /// Copies `from` to the start of `to`. It is fastest from a [`PinnedBuffer`].
    pub fn upload<T: Pod>(&self, from: &'env [T], to: &'env DeviceBuffer<T>) -> Result<()> {
        self.copy(from.len(), to, Access::Write, || {
            let (host, bytes) = (from.as_ptr().cast(), size_of_val(from));
            // SAFETY: `to` is large enough, and both stay borrowed until the stream is idle.
            unsafe {
                cu!(self.device, cuMemcpyHtoDAsync_v2(to.address(), host, bytes, self.handle))
            }
        })
    }

    /// Copies `from`, which is in ordinary memory, to the start of `to` by way of `staging`.
    ///
    /// For a megabyte or more on a machine with four or more cores, that takes about half as long as
    /// [`Self::upload`]: several threads fill `staging`, and each piece leaves as soon as it is there.
    /// Otherwise this is the same as `upload`. `staging` is allocated or enlarged as needed, so keep it
    /// for the next call.
    pub fn upload_staged(
        &self,
        from: &'env [u8],
        staging: &'env mut Option<PinnedBuffer<u8>>,
        to: &'env DeviceBuffer<u8>,
    ) -> Result<()> {
        let len = from.len();
        if !staging::is_worth_sharing(len) {
            return self.upload(from, to);
        }
        staging.take_if(|buffer| buffer.len() < len);
        let buffer = match staging {
            Some(buffer) => buffer,
            None => match PinnedBuffer::zeros(self.device, to.len().clamp(len, len + len / 2)) {
                Err(Error::OutOfMemory { .. }) => return self.upload(from, to),
                buffer => staging.insert(buffer?),
            },
        };
        self.copy(len, to, Access::Write, || {
            let mut outcome = Ok(());
            staging::copy(from, &mut buffer[..len], |offset, piece| {
                if outcome.is_ok() {
                    let host = piece.as_ptr().cast();
                    let address = to.address() + offset as u64;
                    // SAFETY: both buffers have room for `len` bytes, and stay borrowed until the
                    // stream is idle. No thread writes the piece after it has been reported.
                    outcome = unsafe {
                        cu!(
                            self.device,
                            cuMemcpyHtoDAsync_v2(address, host, piece.len(), self.handle)
                        )
                    };
                }
            });
            outcome
        })
    }

    /// Fills `to` from the start of `from`.
    pub fn download<T: Pod>(&self, from: &'env DeviceBuffer<T>, to: &'env mut [T]) -> Result<()> {
        self.copy(to.len(), from, Access::Read, || {
            let (bytes, host) = (size_of_val(to), to.as_mut_ptr().cast());
            // SAFETY: `copy` has checked that `from` is large enough, both stay borrowed until the
            // stream is idle, and any bytes are a valid `T`.
            unsafe {
                cu!(self.device, cuMemcpyDtoHAsync_v2(host, from.address(), bytes, self.handle))
            }
        })
    }

    /// Runs a graph.
    pub fn replay(&self, graph: &'env Graph) -> Result<()> {
        // SAFETY: the graph is borrowed until the stream is idle.
        unsafe { graph.enqueue(self) }
    }

    /// Runs a kernel.
    ///
    /// # Safety
    /// The arguments match the kernel's parameters, and the kernel touches only memory that it
    /// may. Until the scope ends, the host holds no slice of a pinned buffer that the kernel
    /// writes, and no mutable slice of one that it reads.
    pub unsafe fn launch(&self, launch: &'env Launch) -> Result<()> {
        launch.claim(self)?;
        // SAFETY: the caller guarantees that the arguments suit the kernel. Its memory was just
        // claimed, and the borrow keeps it alive until the stream is idle.
        unsafe { launch.enqueue(self) }
    }

    /// Checks that `len` elements fit `buffer`, reserves it, and then lets `call` queue the copy.
    fn copy<T>(
        &self,
        len: usize,
        buffer: &DeviceBuffer<T>,
        access: Access,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if len > buffer.len() {
            return Err(Error::BufferTooSmall { needed: len, len: buffer.len() });
        }
        self.claim(buffer.device(), &buffer.memory.lease, access)?;
        let _current = self.device.enter()?;
        if len == 0 { Ok(()) } else { call() }
    }

    /// Reserves something on `device` until the scope ends.
    pub(crate) fn claim(&self, device: &Device, lease: &Lease, access: Access) -> Result<()> {
        self.device.same_as(device, "a buffer, kernel or graph")?;
        if lease.claim(self.handle.addr(), access)? {
            self.leases.borrow_mut().push(lease.clone());
        }
        Ok(())
    }

    pub(crate) fn device(&self) -> &Device {
        self.device
    }

    pub(crate) fn raw(&self) -> CUstream {
        self.handle
    }

    /// The `cudaStream_t`, on which another CUDA library can queue work for the scope to wait for.
    /// The device's context is current throughout the scope. Reserve the buffers that the work
    /// touches with [`Self::will_read`] and [`Self::will_write`].
    pub fn as_ptr(&self) -> *mut c_void {
        self.handle.cast()
    }

    /// Reserves `buffer` until the scope ends, for work that reads it by its address.
    pub fn will_read<T>(&self, buffer: &'env DeviceBuffer<T>) -> Result<()> {
        self.claim(buffer.device(), &buffer.memory.lease, Access::Read)
    }

    /// Reserves `buffer` until the scope ends, for work that writes it by its address.
    pub fn will_write<T>(&self, buffer: &'env DeviceBuffer<T>) -> Result<()> {
        self.claim(buffer.device(), &buffer.memory.lease, Access::Write)
    }

    /// Waits for the work so far.
    pub(crate) fn wait(&self) -> Result<()> {
        // If sleeping fails, the call below still waits, and reports any fault.
        let _ = self.alarm.map(|alarm| alarm.record(self).and_then(|()| alarm.wait()));
        // SAFETY: the stream is alive while it is borrowed.
        let waited = unsafe { cu!(self.device, cuStreamSynchronize(self.handle)) };
        // Whatever the code, the work is now in an unknown state: nothing may be reused or freed.
        waited.map_err(|error| self.device.fatal(error))
    }

    fn finish(&mut self) -> Result<()> {
        self.finished = true;
        let waited = if self.is_foreign { Ok(()) } else { self.wait() };
        for lease in self.leases.get_mut().drain(..) {
            lease.release(self.handle.addr());
        }
        waited
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        if !self.finished {
            // A panic is unwinding. A fault is kept in the device for the next call to report.
            let _ = self.finish();
        }
    }
}

impl fmt::Debug for Queue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("on", self.device).finish()
    }
}
