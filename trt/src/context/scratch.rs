//! The device memory in which an engine keeps the tensors between its layers.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
};

use crate::{
    Device, Engine, Error, Result,
    cuda::{
        DeviceBuffer, Queue,
        foreign::Fence,
        lease::{Access, Lease},
    },
    lock,
    tensor::check_address,
};

/// Memory for the tensors between an engine's layers, which contexts can share through
/// [`ContextOptions::scratch`](crate::ContextOptions::scratch). Clones are the same memory.
///
/// Nothing in it outlasts a run. So engines that run one after another need only as much as the
/// largest of them does. Contexts that share it take turns if several threads run them.
///
/// ```no_run
/// use trt::{ContextOptions, Engine, Scratch};
///
/// # fn f(encoder: Engine, decoder: Engine) -> trt::Result<()> {
/// let options = ContextOptions::new().scratch(Scratch::for_engines([&encoder, &decoder])?);
/// let (encoder, decoder) = (encoder.context_with(&options)?, decoder.context_with(&options)?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Scratch(Arc<Shared>);

struct Shared {
    device: Device,
    address: u64,
    len: usize,
    lease: Lease,
    /// Held for the length of a run. The fence guards the contexts on this memory too.
    turn: Mutex<Fence>,
    _owner: Option<DeviceBuffer<u8>>,
}

impl Scratch {
    /// Allocates enough for any one of these engines, which are on one GPU.
    pub fn for_engines<'a>(engines: impl IntoIterator<Item = &'a Engine>) -> Result<Self> {
        let engines = Vec::from_iter(engines);
        let none = || Error::unsupported("scratch memory for no engines", "give one or more");
        let device = engines.first().ok_or_else(none)?.device();
        let mut len = 0;
        for engine in engines {
            device.same_as(engine.device(), "an engine")?;
            len = len.max(engine.scratch_size()?);
        }
        Ok(DeviceBuffer::allocate(device, len, "a context's scratch memory")?.into())
    }

    /// Wraps memory from another allocator. `address` must be a multiple of 256.
    ///
    /// # Safety
    /// `address` is `len` bytes of `device`'s primary context. They stay allocated until every clone
    /// of the result and every context that uses it is dropped. Nothing else uses them during a run
    /// of such a context.
    pub unsafe fn from_raw_parts(device: &Device, address: u64, len: usize) -> Result<Self> {
        check_address(address)?;
        let (device, lease, turn) = (device.clone(), Lease::new(), Mutex::default());
        Ok(Self(Arc::new(Shared { device, address, len, lease, turn, _owner: None })))
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.0.len
    }

    pub(super) fn address(&self) -> u64 {
        self.0.address
    }

    /// Refuses an engine that it cannot serve.
    pub(super) fn check(&self, engine: &Engine) -> Result<()> {
        engine.device().same_as(&self.0.device, "the scratch memory")?;
        let needed = engine.scratch_size()?;
        if needed <= self.size() {
            return Ok(());
        }
        Err(Error::unsupported(
            format!("scratch memory of {} bytes for an engine that needs {needed}", self.size()),
            "size it with `Engine::scratch_size`, or use `Scratch::for_engines`",
        ))
    }

    /// Waits until no other thread's run uses it. Work on a caller's stream may still be under way.
    pub(super) fn turn(&self) -> MutexGuard<'_, Fence> {
        lock(&self.0.turn)
    }

    /// Waits for any work that was left running on a caller's stream.
    pub(super) fn settle(&self) -> Result<()> {
        self.turn().settle(&self.0.device)
    }

    /// Reserves it for `queue`, which keeps away the graphs that use it.
    pub(super) fn claim(&self, queue: &Queue) -> Result<()> {
        queue.claim(&self.0.device, &self.0.lease, Access::Write)
    }
}

impl From<DeviceBuffer<u8>> for Scratch {
    fn from(buffer: DeviceBuffer<u8>) -> Self {
        Self(Arc::new(Shared {
            device: buffer.device().clone(),
            address: buffer.address(),
            len: buffer.len(),
            lease: buffer.memory.lease.clone(),
            turn: Mutex::default(),
            _owner: Some(buffer),
        }))
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").field("size", &self.0.len).field("on", &self.0.device).finish()
    }
}
