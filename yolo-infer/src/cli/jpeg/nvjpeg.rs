//! The hardware backend of NVIDIA's nvJPEG 12 or 13, loaded at run time.

use std::{
    env,
    ffi::{c_int, c_uint, c_void},
    path::PathBuf,
    ptr,
    sync::{Mutex, MutexGuard, Once, PoisonError},
};

use libloading::Library;
use trt::{
    Device,
    cuda::{DeviceBuffer, Stream},
};

use super::Jpeg;
use crate::pixels;

const BACKEND_HARDWARE: c_int = 3;
const OUTPUT_RGBI: c_int = 5;
const STATUS_ARCH_MISMATCH: c_int = 7;

type Opaque = *mut c_void;

/// `nvjpegImage_t`.
#[repr(C)]
struct Image {
    planes: [u64; 4],
    strides: [usize; 4],
}

macro_rules! calls {
    ($($name:ident($($argument:ty),*);)*) => {
        /// Each returns 0, or a status.
        #[allow(non_snake_case, reason = "they have nvJPEG's names")]
        struct Calls {
            $($name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Calls {
            /// # Safety
            /// `library` is nvJPEG 12 or 13.
            unsafe fn of(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the functions' types in both, and the library stays loaded.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

calls! {
    nvjpegCreateEx(c_int, Opaque, Opaque, c_uint, *mut Opaque);
    nvjpegDestroy(Opaque);
    nvjpegJpegStateCreate(Opaque, *mut Opaque);
    nvjpegJpegStateDestroy(Opaque);
    nvjpegJpegStreamCreate(Opaque, *mut Opaque);
    nvjpegJpegStreamDestroy(Opaque);
    nvjpegJpegStreamParseHeader(Opaque, *const u8, usize, Opaque);
    nvjpegJpegStreamGetFrameDimensions(Opaque, *mut c_uint, *mut c_uint);
    nvjpegDecodeBatchedSupported(Opaque, Opaque, *mut c_int);
    nvjpegDecodeBatchedInitialize(Opaque, Opaque, c_int, c_int, c_int);
    nvjpegDecodeBatched(Opaque, Opaque, *const *const u8, *const usize, *mut Image, Opaque);
}

/// Every call is made in a scope of a stream, where the device's context is current.
///
/// Each object is null until it has been made. One thread can read headers while another decodes.
pub(super) struct NvJpeg {
    calls: Calls,
    handle: Opaque,
    state: Mutex<Opaque>,
    header: Mutex<Opaque>,
    /// For making the objects and freeing them.
    stream: Stream,
    warning: Once,
}

// SAFETY: nvJPEG's objects belong to a context, not a thread, and this is their only owner.
unsafe impl Send for NvJpeg {}
// SAFETY: nvJPEG lets threads share its handle, and the other objects are behind locks.
unsafe impl Sync for NvJpeg {}

impl NvJpeg {
    /// Takes the first nvJPEG that works, since one for a newer CUDA than the driver's does not.
    pub(super) fn new(device: &Device) -> Result<Self, String> {
        let mut problem = None;
        for path in candidates() {
            // SAFETY: it has the name of nvJPEG 12 or 13, in a place that the user controls.
            let Ok(library) = (unsafe { Library::new(&path) }) else { continue };
            // SAFETY: as above. It is never unloaded, since the CUDA runtime in it has exit hooks.
            let calls = unsafe { Calls::of(Box::leak(Box::new(library))) };
            match calls.map_err(|error| error.to_string()).and_then(|it| Self::start(device, it)) {
                Ok(started) => return Ok(started),
                Err(why) => _ = problem.get_or_insert(why),
            }
        }
        Err(problem.unwrap_or("neither libnvjpeg.so.13 nor libnvjpeg.so.12 can be loaded".into()))
    }

    fn start(device: &Device, calls: Calls) -> Result<Self, String> {
        let (null, stream) = (ptr::null_mut(), Stream::new(device).map_err(|e| e.to_string())?);
        let [state, header] = [null; 2].map(Mutex::new);
        let mut ours = Self { calls, handle: null, state, header, stream, warning: Once::new() };
        let Self { calls, handle, state, header, stream, .. } = &mut ours;
        // SAFETY: null allocators mean the default ones, and a handle is used only once it is made.
        let mut make = || unsafe {
            make(handle, |new| (calls.nvjpegCreateEx)(BACKEND_HARDWARE, null, null, 0, new))?;
            make(&mut locked(state), |new| (calls.nvjpegJpegStateCreate)(*handle, new))?;
            make(&mut locked(header), |new| (calls.nvjpegJpegStreamCreate)(*handle, new))
        };
        match stream.scope(|_| Ok(make())).map_err(|error| error.to_string())? {
            Ok(()) => Ok(ours),
            Err(STATUS_ARCH_MISMATCH) => {
                Err(format!("{} has no JPEG decoders", device.model().name))
            }
            Err(status) => Err(format!("nvJPEG does not start (its status is {status})")),
        }
    }

    /// Fills the buffer beside each file with red, green and blue, or says `false` for that file.
    pub(super) fn decode(
        &self,
        stream: &mut Stream,
        files: &[&Jpeg],
        buffers: &[DeviceBuffer<u8>],
    ) -> trt::Result<Vec<bool>> {
        assert!(stream.device().index() == self.stream.device().index());
        let Self { calls, handle, .. } = self;
        // They outlive the scope, since nvJPEG may use them after its call.
        let (mut data, mut lens, mut images, mut lock) = (Vec::new(), Vec::new(), Vec::new(), None);
        let mut taken = vec![false; files.len()];
        let outcome = stream.scope(|queue| {
            for ((file, buffer), is_taken) in files.iter().zip(buffers).zip(&mut taken) {
                *is_taken = buffer.len() >= pixels::rgb_len(file.size) && self.takes(file);
                if *is_taken {
                    queue.will_write(buffer)?;
                    data.push(file.bytes.as_ptr());
                    lens.push(file.bytes.len());
                    let strides = [3 * file.size.0 as usize, 0, 0, 0];
                    images.push(Image { planes: [buffer.address(), 0, 0, 0], strides });
                }
            }
            let Ok(count @ 1..) = c_int::try_from(data.len()) else { return Ok(Ok(())) };
            let (data, lens, images) = (data.as_ptr(), lens.as_ptr(), images.as_mut_ptr());
            let (state, stream) = (**lock.insert(locked(&self.state)), queue.as_ptr());
            // SAFETY: each array has `count` entries. Each buffer is reserved, and has room for the
            // size that nvJPEG itself reads in the file's only frame header. The state stays locked
            // until the scope has waited.
            Ok(unsafe {
                check((calls.nvjpegDecodeBatchedInitialize)(*handle, state, count, 1, OUTPUT_RGBI))
                    .and_then(|()| {
                        check((calls.nvjpegDecodeBatched)(
                            *handle, state, data, lens, images, stream,
                        ))
                    })
            })
        })?;
        drop(lock);
        let Err(status) = outcome else { return Ok(taken) };
        self.warn(&format!("nvJPEG failed with status {status}"));
        if files.len() == 1 {
            return Ok(vec![false]);
        }
        // One bad file must not change how those beside it are decoded.
        let alone = |(file, at)| Ok(self.decode(stream, &[file], &buffers[at..])?[0]);
        files.iter().copied().zip(0..).map(alone).collect()
    }

    /// Only the first time.
    pub(super) fn warn(&self, why: &str) {
        self.warning.call_once(|| tracing::warn!("the CPU decodes some JPEG files, because {why}"));
    }

    fn takes(&self, file: &Jpeg) -> bool {
        let (Self { calls, handle, .. }, header) = (self, locked(&self.header));
        let (bytes, mut size, mut objection) = (&file.bytes, (0, 0), -1);
        // SAFETY: the objects are alive, the header is locked, and the pointers are to locals.
        let is_read = unsafe {
            (calls.nvjpegJpegStreamParseHeader)(*handle, bytes.as_ptr(), bytes.len(), *header) == 0
                && (calls.nvjpegJpegStreamGetFrameDimensions)(*header, &mut size.0, &mut size.1)
                    == 0
                && (calls.nvjpegDecodeBatchedSupported)(*handle, *header, &mut objection) == 0
        };
        is_read && objection == 0 && size == file.size
    }
}

impl Drop for NvJpeg {
    fn drop(&mut self) {
        let all = [
            (self.calls.nvjpegJpegStreamDestroy, *locked(&self.header)),
            (self.calls.nvjpegJpegStateDestroy, *locked(&self.state)),
            (self.calls.nvjpegDestroy, self.handle),
        ];
        // After a fault there is no scope, and they are leaked with all else on the device.
        _ = self.stream.scope(|_| {
            for (destroy, object) in all.into_iter().filter(|(_, object)| !object.is_null()) {
                // SAFETY: it was made, it is idle, and what depends on it is gone.
                if let Err(status) = check(unsafe { destroy(object) }) {
                    tracing::debug!("an object of nvJPEG was not freed: status {status}");
                }
            }
            Ok(())
        });
    }
}

fn locked(object: &Mutex<Opaque>) -> MutexGuard<'_, Opaque> {
    object.lock().unwrap_or_else(PoisonError::into_inner)
}

fn check(status: c_int) -> Result<(), c_int> {
    if status == 0 { Ok(()) } else { Err(status) }
}

/// Sets `object` only if `create` succeeds.
fn make(object: &mut Opaque, create: impl FnOnce(&mut Opaque) -> c_int) -> Result<(), c_int> {
    let mut new = ptr::null_mut();
    check(create(&mut new)).map(|()| *object = new)
}

/// On the loader's path, and then in the CUDA toolkit.
fn candidates() -> impl Iterator<Item = PathBuf> {
    let toolkit = env::var_os("CUDA_HOME").filter(|home| !home.is_empty());
    let toolkit = PathBuf::from(toolkit.unwrap_or("/usr/local/cuda".into())).join("lib64");
    let names = ["libnvjpeg.so.13", "libnvjpeg.so.12"];
    [PathBuf::new(), toolkit]
        .into_iter()
        .flat_map(move |folder| names.map(|name| folder.join(name)))
}
