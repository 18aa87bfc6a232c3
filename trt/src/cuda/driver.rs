//! The CUDA driver's functions. All of them exist in CUDA 10.2, the Jetson Nano's.
//!
//! The types are cudarc's, and each signature is checked against cudarc's. The calls do not go
//! through cudarc, which panics on a missing library or symbol, prefers the toolkit's stub
//! `libcuda.so` to the driver, and returns an enum for which a newer driver's code is undefined
//! behaviour.

use std::{
    ffi::{c_char, c_int, c_uint, c_void},
    sync::OnceLock,
};

use cudarc::driver::sys::{self, *};

use super::{CudaError, CudaVersion};
use crate::{GpuError, host};

macro_rules! driver {
    ($($(#[$check:meta])? fn $name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> c_uint,)*
            library: libloading::Library,
        }

        impl Driver {
            /// Looks up every function, or names the first that is missing.
            fn resolve(library: libloading::Library) -> Result<Self, &'static str> {
                // SAFETY: these are the driver's signatures, and `Self` keeps it loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)*
                        library,
                    })
                }
            }
        }

        $($(#[$check])? const _: unsafe fn($($parameter),*) -> CUresult = sys::$name;)*
    };
}

// `cfg(false)` marks a function that cudarc declares differently, or not for every CUDA version.
driver! {
    fn cuInit(c_uint);
    fn cuDriverGetVersion(*mut c_int);
    #[cfg(false)] fn cuGetErrorName(c_uint, *mut *const c_char);
    #[cfg(false)] fn cuGetErrorString(c_uint, *mut *const c_char);
    fn cuDeviceGetCount(*mut c_int);
    fn cuDeviceGet(*mut CUdevice, c_int);
    fn cuDeviceGetName(*mut c_char, c_int, CUdevice);
    fn cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    fn cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    fn cuCtxPushCurrent_v2(CUcontext);
    fn cuCtxPopCurrent_v2(*mut CUcontext);
    fn cuCtxGetDevice(*mut CUdevice);
    fn cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
    fn cuMemGetInfo_v2(*mut usize, *mut usize);
    fn cuMemAlloc_v2(*mut CUdeviceptr, usize);
    fn cuMemFree_v2(CUdeviceptr);
    fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    fn cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint);
    fn cuPointerGetAttribute(*mut c_void, CUpointer_attribute, CUdeviceptr);
    fn cuMemFreeHost(*mut c_void);
    fn cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    fn cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    fn cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
    fn cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
    fn cuMemcpy2DAsync_v2(*const CUDA_MEMCPY2D, CUstream);
    fn cuStreamCreate(*mut CUstream, c_uint);
    fn cuStreamQuery(CUstream);
    fn cuStreamSynchronize(CUstream);
    fn cuStreamDestroy_v2(CUstream);
    fn cuStreamWaitEvent(CUstream, CUevent, c_uint);
    fn cuEventCreate(*mut CUevent, c_uint);
    fn cuEventRecord(CUevent, CUstream);
    fn cuEventSynchronize(CUevent);
    #[cfg(false)] fn cuEventElapsedTime(*mut f32, CUevent, CUevent);
    fn cuEventDestroy_v2(CUevent);
    fn cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    #[cfg(false)] fn cuStreamIsCapturing(CUstream, *mut c_uint);
    fn cuStreamEndCapture(CUstream, *mut CUgraph);
    #[cfg(false)] fn cuGraphInstantiate(*mut CUgraphExec, CUgraph, *mut CUgraphNode, *mut c_char, usize);
    fn cuGraphLaunch(CUgraphExec, CUstream);
    fn cuGraphExecDestroy(CUgraphExec);
    fn cuGraphDestroy(CUgraph);
    fn cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut CUjit_option, *mut *mut c_void);
    fn cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    fn cuModuleUnload(CUmodule);
    fn cuLaunchKernel(CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
                      *mut *mut c_void, *mut *mut c_void);
}

/// Calls a driver function and checks the result: `cu!(driver_or_device, cuName(arguments))`.
macro_rules! cu {
    ($owner:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let owner = &$owner;
        owner.check(stringify!($name), (owner.driver().$name)($($argument),*))
    }};
}
pub(super) use cu;

impl Driver {
    /// The initialised driver. The first call loads it.
    pub(super) fn get() -> Result<&'static Self, GpuError> {
        static DRIVER: OnceLock<Result<Driver, GpuError>> = OnceLock::new();
        DRIVER.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self, GpuError> {
        let container = host::in_container();
        // SAFETY: this is the NVIDIA driver's library, which is safe to load.
        let library = unsafe { libloading::Library::new("libcuda.so.1") }.map_err(|error| {
            GpuError::NoDriver { reason: host::loader_message(&error), container }
        })?;
        let driver =
            Self::resolve(library).map_err(|missing| GpuError::DriverIncomplete { missing })?;
        // SAFETY: cuInit takes no pointers.
        match unsafe { cu!(driver, cuInit(0)) } {
            Ok(()) => Ok(driver),
            Err(error) => {
                // A driver that has begun to start is not safe to unload.
                std::mem::forget(driver);
                Err(GpuError::from_init(error, container))
            }
        }
    }

    /// The newest CUDA that the driver supports.
    pub(super) fn version(&self) -> Result<CudaVersion, CudaError> {
        let mut number = 0;
        // SAFETY: the driver writes one number through the pointer, which is to a live local.
        unsafe { cu!(self, cuDriverGetVersion(&mut number)) }?;
        let number = number.unsigned_abs();
        Ok(CudaVersion::new(number / 1000, number % 1000 / 10))
    }

    /// A function that CUDA 10.2 lacks, if this driver has it.
    ///
    /// # Safety
    /// `F` is a pointer to a function with that one's signature.
    pub(super) unsafe fn newer<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: the caller guarantees the signature, and the driver is never unloaded.
        unsafe { self.library.get::<F>(name) }.ok().map(|function| *function)
    }

    pub(super) fn driver(&self) -> &Self {
        self
    }

    pub(super) fn check(&self, call: &'static str, code: c_uint) -> Result<(), CudaError> {
        if code == 0 { Ok(()) } else { Err(CudaError::describe(self, call, code)) }
    }
}

/// A driver handle. The driver takes one from any thread.
#[derive(Clone, Copy, Debug)]
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: a handle is an opaque token that only the driver, which is thread-safe, dereferences.
// Graphs are the exception, and `GraphExec`'s users serialise their launches.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: a shared handle can only be copied and passed to the driver, which is sound from any
// thread for the reason above.
unsafe impl<T> Sync for Handle<T> {}
