//! A GPU, its primary context, and its first fault.

use std::{
    ffi::CStr,
    fmt, ptr,
    sync::{Mutex, OnceLock},
};

use cudarc::driver::sys::{CUctx_st, CUdevice_attribute::*, CUstream, CUstreamCaptureMode};

use super::{
    ComputeCapability, CudaError, CudaVersion, DeviceModel, MemorySystem, capture,
    driver::{Driver, Handle, cu},
};
use crate::{Error, GpuError, Result, exit::Inside, lock};

/// A GPU. Clones are cheap, and any thread may use one.
///
/// It uses the GPU's primary context, as cudarc and the CUDA runtime do, and leaves the calling
/// thread's current context as it found it.
///
/// After a fault such as error 719 the device is *poisoned*: every call returns that first
/// [`Error::Fault`], and what lives on the device is leaked rather than freed.
///
/// ```no_run
/// let device = trt::Device::new(0)?;
/// println!("{} has {} bytes free", device.model(), device.free_memory()?);
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(&'static State);

/// What all the handles to one GPU share. It lives as long as the process.
struct State {
    driver: &'static Driver,
    index: usize,
    context: Handle<CUctx_st>,
    model: DeviceModel,
    integrated: bool,
    fault: OnceLock<CudaError>,
}

impl Device {
    /// Opens the GPU with this index, or says why that cannot be done.
    pub fn new(index: usize) -> Result<Self> {
        static OPEN: Mutex<Vec<&State>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(state) = open.iter().find(|state| state.index == index) {
            return Self(state).healthy().map(|()| Self(state));
        }
        let state = Box::leak(Box::new(State::open(index)?));
        open.push(state);
        Ok(Self(state))
    }

    /// The model of every GPU that this process can see, by index. Opens none of them.
    ///
    /// ```no_run
    /// for (index, model) in trt::Device::list()?.iter().enumerate() {
    ///     println!("GPU {index}: {model}");
    /// }
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn list() -> Result<Vec<DeviceModel>> {
        let driver = Driver::get()?;
        let mut count = 0;
        // SAFETY: the driver writes one value through the pointer, which is to a live local.
        unsafe { cu!(driver, cuDeviceGetCount(&mut count)) }.map_err(unusable)?;
        let models = (0..count).map(|index| Ok(describe(driver, index)?.1));
        models.collect::<Result<_, _>>().map_err(unusable)
    }

    /// The newest CUDA that the installed driver supports.
    pub fn driver_version() -> Result<CudaVersion> {
        Driver::get()?.version().map_err(unusable)
    }

    /// Its index.
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// Its name and architecture.
    pub fn model(&self) -> &DeviceModel {
        &self.0.model
    }

    /// Whether it shares its memory with the CPU, as a Jetson's does.
    pub fn is_integrated(&self) -> bool {
        self.0.integrated
    }

    /// How many bytes of its memory are free.
    pub fn free_memory(&self) -> Result<usize> {
        let _current = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes one size through each pointer, and both are to live locals.
        unsafe { cu!(self, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free)
    }

    /// Makes the device current on this thread, unless it is poisoned.
    pub(crate) fn enter(&self) -> Result<Current> {
        // In the default mode, someone else's graph capture would make our calls fail, and our calls
        // would spoil that capture. During a capture of ours the mode is strict instead: a call that
        // would run now, and not in the replays, must fail it.
        let mut mode = match capture::is_under_way() {
            true => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            false => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        };
        self.healthy()?;
        let _inside = Inside::enter();
        // SAFETY: the primary context is retained for the life of the process.
        unsafe { cu!(self, cuCtxPushCurrent_v2(self.0.context.0)) }?;
        let mut current = Current { driver: self.0.driver, mode: None, _inside };
        // SAFETY: the pointer is to a local, which receives one of the three modes.
        unsafe { cu!(self, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        current.mode = Some(mode);
        Ok(current)
    }

    /// Frees something on the device. On a poisoned device `free` is not called.
    pub(crate) fn release(&self, free: impl FnOnce() -> Result<()>) {
        match self.enter().map(|_current| free()) {
            Ok(Ok(()) | Err(Error::Fault(_))) => {}
            Ok(Err(error)) => tracing::warn!("a GPU resource was not freed: {error}"),
            Err(error) => self.abandon(error),
        }
    }

    /// Asks the driver whether the device has faulted behind our back, as in a call of TensorRT.
    pub(crate) fn probe(&self) -> Result<()> {
        let _current = self.enter()?;
        let per_thread_stream: CUstream = ptr::without_provenance_mut(2);
        // SAFETY: that number is the driver's name for this thread's default stream.
        match unsafe { cu!(self, cuStreamQuery(per_thread_stream)) } {
            fault @ Err(Error::Fault(_)) => fault,
            _ => Ok(()),
        }
    }

    /// Refuses `what`, which is on `other`, unless that is this GPU.
    pub(crate) fn same_as(&self, other: &Self, what: &str) -> Result<()> {
        if ptr::eq(self.0, other.0) {
            return Ok(());
        }
        let (expected, actual) = (self.index(), other.index());
        Err(Error::WrongDevice { what: what.into(), expected, actual })
    }

    /// Turns a failed allocation into the error that says what it was for.
    pub(super) fn explain_allocation(&self, error: Error, what: &str, bytes: usize) -> Error {
        match error {
            Error::Cuda(error) if error.is_out_of_memory() => Error::OutOfMemory {
                call: error.call,
                what: what.into(),
                requested: Some(bytes),
                free: (error.call != "cuMemHostAlloc").then(|| self.free_memory().ok()).flatten(),
            },
            error => error,
        }
    }

    /// Records `error` as the device's fault, unless it has one. Returns the first fault.
    pub(super) fn poison(&self, error: CudaError) -> Error {
        Error::Fault(self.0.fault.get_or_init(|| error).clone())
    }

    /// Poisons the device because `error` has left work on it in an unknown state.
    pub(super) fn fatal(&self, error: Error) -> Error {
        match error {
            Error::Cuda(error) => self.poison(error),
            fault => fault,
        }
    }

    /// Poisons the device because something on it had to be leaked.
    pub(crate) fn abandon(&self, cause: Error) {
        if let Error::Cuda(error) = cause {
            self.poison(error);
        }
    }

    fn healthy(&self) -> Result<()> {
        self.0.fault.get().map_or(Ok(()), |fault| Err(Error::Fault(fault.clone())))
    }

    pub(super) fn context(&self) -> *mut CUctx_st {
        self.0.context.0
    }

    pub(super) fn driver(&self) -> &'static Driver {
        self.0.driver
    }

    /// Turns a driver call's result into an error, and poisons the device if CUDA cannot recover.
    pub(super) fn check(&self, call: &'static str, code: u32) -> Result<()> {
        self.0.driver.check(call, code).map_err(|error| {
            if error.is_sticky() { self.poison(error) } else { Error::Cuda(error) }
        })
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}: {}", self.0.index, self.0.model)
    }
}

impl State {
    fn open(index: usize) -> Result<Self> {
        let present = Device::list()?;
        if index >= present.len() {
            return Err(GpuError::no_such_device(index, present).into());
        }
        let driver = Driver::get()?;
        let (device, model, integrated) = describe(driver, index as i32).map_err(unusable)?;
        let mut context = ptr::null_mut();
        // SAFETY: the driver writes one value through the pointer, which is to a live local.
        unsafe { cu!(driver, cuDevicePrimaryCtxRetain(&mut context, device)) }.map_err(unusable)?;
        let context = Handle(context);
        Ok(Self { driver, index, context, model, integrated, fault: OnceLock::new() })
    }
}

/// A failure before a device is open. Other CUDA code in the process may have faulted already.
fn unusable(error: CudaError) -> Error {
    if error.is_sticky() { Error::Fault(error) } else { GpuError::Unusable(error).into() }
}

/// The driver's handle for a GPU, its model, and whether it is integrated.
fn describe(driver: &Driver, index: i32) -> Result<(i32, DeviceModel, bool), CudaError> {
    let (mut device, mut name) = (0, [0_u8; 256]);
    // SAFETY: the pointers are to locals, and the name's last byte is left as a terminator.
    unsafe {
        cu!(driver, cuDeviceGet(&mut device, index))?;
        cu!(driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
    }
    let attribute = |which| {
        let mut value = 0;
        // SAFETY: the driver writes one value through the pointer, which is to a live local.
        unsafe { cu!(driver, cuDeviceGetAttribute(&mut value, which, device)) }?;
        Ok(value.unsigned_abs())
    };
    let model = DeviceModel {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        compute_capability: ComputeCapability {
            major: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            minor: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        },
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        memory: Some(MemorySystem {
            bus_bits: attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
            l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
        }),
    };
    Ok((device, model, attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0))
}

/// Keeps a device current on this thread.
pub(crate) struct Current {
    driver: &'static Driver,
    mode: Option<CUstreamCaptureMode>,
    /// It also keeps this on its thread.
    _inside: Inside,
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this undoes `Device::enter` on the same thread, with pointers to locals.
        let results = unsafe {
            let restore = |mut mode| cu!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode));
            [
                self.mode.map_or(Ok(()), restore),
                cu!(self.driver, cuCtxPopCurrent_v2(&mut ptr::null_mut())),
            ]
        };
        for error in results.into_iter().filter_map(Result::err) {
            tracing::debug!("the thread's CUDA state was not restored: {error}");
        }
    }
}
