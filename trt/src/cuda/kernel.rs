//! Kernels of your own, from PTX.

use std::{
    ffi::{CStr, CString},
    fmt, ptr,
    sync::Arc,
};

use bytemuck::Pod;
use cudarc::driver::sys::{CUfunc_st, CUjit_option::*, CUmod_st, CUstream};

use super::{
    Device, DeviceBuffer, PinnedBuffer, Queue,
    buffer::Memory,
    driver::{Handle, cu},
    lease::Access,
    pinned::Pages,
};
use crate::{Error, Result};

/// Kernels that the driver has compiled for a GPU.
///
/// ```no_run
/// use trt::cuda::{Device, DeviceBuffer, Module, Stream};
///
/// # let ptx = "";
/// let device = Device::new(0)?;
/// let values = DeviceBuffer::from_slice(&device, &[1.0_f32; 256])?;
/// // In CUDA C: extern "C" __global__ void scale(float *values, float factor)
/// let scale = Module::from_ptx(&device, ptx)?.kernel("scale")?;
/// let launch = scale.with_size([1, 1, 1], [256, 1, 1]).buffer(&values).value(2.0_f32);
/// // SAFETY: the arguments match the kernel's, and each of its 256 threads touches one value.
/// Stream::new(&device)?.scope(|queue| unsafe { queue.launch(&launch) })?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    device: Device,
    handle: Handle<CUmod_st>,
}

impl Module {
    /// Compiles PTX text.
    pub fn from_ptx(device: &Device, ptx: &str) -> Result<Self> {
        // The driver would take binary code for a cubin, and trust the lengths in it.
        let is_text = |text: &CString| {
            text.as_bytes().iter().take(4).all(|b| b.is_ascii_graphic() || b.is_ascii_whitespace())
        };
        let text = CString::new(ptx).ok().filter(|text| ptx.len() > 4 && is_text(text));
        let text = text.ok_or_else(|| Error::Ptx { log: "it is not PTX text".into() })?;

        let _current = device.enter()?;
        let (mut handle, mut log) = (ptr::null_mut(), [0_u8; 2048]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
        // SAFETY: the text ends in a zero, there are two options, and the log has the size given.
        let loaded = unsafe {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            cu!(device, cuModuleLoadDataEx(&mut handle, text.as_ptr().cast(), 2, options, values))
        };
        match (loaded, CStr::from_bytes_until_nul(&log).unwrap_or_default()) {
            (Ok(()), _) => {
                Ok(Self(Arc::new(Loaded { device: device.clone(), handle: Handle(handle) })))
            }
            (Err(Error::Cuda(error)), log) if !log.is_empty() => {
                Err(Error::Ptx { log: format!("{error}: {}", log.to_string_lossy().trim_end()) })
            }
            (Err(error), _) => Err(error),
        }
    }

    /// The kernel with this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let device = &self.0.device;
        let _current = device.enter()?;
        let missing = || Error::Ptx { log: format!("it has no kernel named {name:?}") };
        let c_name = CString::new(name).map_err(|_| missing())?;
        let mut function = ptr::null_mut();
        // SAFETY: the module is loaded, and the name ends in a zero.
        match unsafe {
            cu!(device, cuModuleGetFunction(&mut function, self.0.handle.0, c_name.as_ptr()))
        } {
            Ok(()) => Ok(Kernel { module: self.clone(), function: Handle(function) }),
            Err(Error::Cuda(error)) if error.code == 500 => Err(missing()),
            Err(error) => Err(error),
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("on", &self.0.device).finish()
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: no kernel of the module may still run. Queued work borrows an owner of it until
        // the stream is idle, and this is the last owner.
        self.device.release(|| unsafe { cu!(self.device, cuModuleUnload(self.handle.0)) });
    }
}

/// One kernel of a [`Module`].
#[derive(Debug, Clone)]
pub struct Kernel {
    module: Module,
    function: Handle<CUfunc_st>,
}

impl Kernel {
    /// Describes a run of `grid` blocks, each of `block` threads. Add the arguments next.
    pub fn with_size(&self, grid: [u32; 3], block: [u32; 3]) -> Launch {
        let (values, buffers, pages) = Default::default();
        Launch { kernel: self.clone(), grid, block, values, buffers, pages }
    }
}

/// A kernel with its size and arguments, for [`Queue::launch`] or
/// [`GraphBuilder::kernel`](super::GraphBuilder::kernel). It keeps its buffers alive.
#[must_use]
pub struct Launch {
    kernel: Kernel,
    grid: [u32; 3],
    block: [u32; 3],
    values: Vec<Box<[u8]>>,
    buffers: Vec<Arc<Memory>>,
    pages: Vec<Arc<Pages>>,
}

impl Launch {
    /// Adds an argument that is passed by value.
    pub fn value(mut self, value: impl Pod) -> Self {
        self.values.push(bytemuck::bytes_of(&value).into());
        self
    }

    /// Adds a pointer to a device buffer.
    pub fn buffer<T>(self, buffer: &DeviceBuffer<T>) -> Self {
        self.holding(buffer).value(buffer.address())
    }

    /// Keeps and reserves a buffer that is no argument, because the kernel finds its address elsewhere.
    pub fn holding<T>(mut self, buffer: &DeviceBuffer<T>) -> Self {
        self.buffers.push(buffer.memory.clone());
        self
    }

    /// Adds a pointer to host memory, which the kernel then reaches with no copy.
    pub fn pinned<T>(mut self, buffer: &PinnedBuffer<T>) -> Self {
        self.pages.push(buffer.pages.clone());
        self.value(buffer.pages.address)
    }

    /// Reserves the buffers for writing, and checks that everything is on the queue's GPU.
    pub(super) fn claim(&self, queue: &Queue) -> Result<()> {
        queue.device().same_as(&self.kernel.module.0.device, "a kernel")?;
        for pages in &self.pages {
            queue.device().same_as(&pages.device, "a pinned buffer")?;
        }
        self.buffers.iter().try_for_each(|m| queue.claim(&m.device, &m.lease, Access::Write))
    }

    /// # Safety
    /// As for [`Queue::launch`]. `claim` has succeeded, and `self` outlives the work.
    pub(super) unsafe fn enqueue(&self, queue: &Queue) -> Result<()> {
        // SAFETY: the stream is alive while it is borrowed, and the caller guarantees the rest.
        unsafe { self.enqueue_on(queue.device(), queue.raw()) }
    }

    /// # Safety
    /// `stream` is a live stream of `device`, and the arguments suit the kernel. The kernel and the
    /// memory that it touches outlive the work, and no other work conflicts with it.
    pub(crate) unsafe fn enqueue_on(&self, device: &Device, stream: CUstream) -> Result<()> {
        device.same_as(&self.kernel.module.0.device, "a kernel")?;
        let _current = device.enter()?;
        let mut arguments: Vec<_> =
            self.values.iter().map(|v| v.as_ptr().cast_mut().cast()).collect();
        let ([gx, gy, gz], [bx, by, bz]) = (self.grid, self.block);
        let function = self.kernel.function.0;
        // SAFETY: the driver copies the arguments before it returns. The caller guarantees that they
        // suit the kernel, and that the memory that they name outlives the work.
        unsafe {
            let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
            cu!(
                device,
                cuLaunchKernel(function, gx, gy, gz, bx, by, bz, 0, stream, arguments, extra)
            )
        }
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch").field("grid", &self.grid).field("block", &self.block).finish()
    }
}
