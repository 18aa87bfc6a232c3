//! Decoding H.264, HEVC and AV1 with NVDEC, the video hardware of an NVIDIA GPU.
//!
//! A [`Reader`](crate::video::Reader) whose settings have an [`Nvdec`] uses it for each source that
//! it is known to decode as ffmpeg would, and ffmpeg for the rest. It needs `libnvcuvid`, which
//! comes with the driver.
//!
//! ```no_run
//! use trt_media::{
//!     nvdec::Nvdec,
//!     pixels::Pixels,
//!     source::{Kind, Origin, Source},
//!     video::{Reader, Reading},
//! };
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let nvdec = Some(Nvdec::new(&trt::Device::new(0)?)?);
//!     let settings = Reading { nvdec, stays_on_gpu: true, ..Reading::default() };
//!     let source = Source::new(Origin::File("clip.mp4".into()), Kind::Video);
//!     let mut reader = Reader::open(&source, &settings)?;
//!     while let Some(pixels) = reader.next_pixels()? {
//!         if let Pixels::DeviceVideo(frame) = pixels {
//!             println!("{:.2} s is at {:#x}", frame.seconds, frame.bytes().address());
//!         }
//!     }
//!     Ok(())
//! }
//! ```

#[allow(unsafe_code, reason = "it loads libnvcuvid")]
mod cuvid;
#[allow(unsafe_code, reason = "it calls libnvcuvid")]
mod decoder;
mod frame;
mod sequence;
#[allow(unsafe_code, reason = "it launches a kernel")]
mod surface;

use std::{
    fmt::Display,
    sync::{Arc, OnceLock},
};

use cuvid::{CUVIDDECODECAPS, Calls};
pub(crate) use decoder::{Decoder, Health, Picture};
pub use frame::DeviceFrame;
use frame::Pool;
pub(crate) use sequence::{Codec, Sequence};
pub(crate) use surface::{Surface, Treatment, Turn};
use trt::{
    Device,
    cuda::{Kernel, Module},
};

/// The video decoders of one GPU. Clones share the memory for frames, and any thread may use one.
#[derive(Clone)]
pub struct Nvdec {
    calls: &'static Calls,
    device: Device,
    /// The kernel that copies a decoded picture into a frame.
    copy: Kernel,
    pool: Arc<Pool>,
    engines: usize,
    /// What the hardware can do for each codec, in 8 and in 10 bits. Asking takes 8 ms.
    capabilities: Arc<[[OnceLock<CUVIDDECODECAPS>; 2]; 3]>,
}

/// Why a GPU cannot decode video.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// `libnvcuvid` cannot be loaded, for this reason.
    #[error(
        "libnvcuvid cannot be loaded: {0}\nhelp: install the driver's video library; in a container, \
         add `video` to NVIDIA_DRIVER_CAPABILITIES"
    )]
    NoLibrary(String),
    /// The GPU of this name has no decoder that `libnvcuvid` drives. A Jetson's is not one.
    #[error("{0} has no NVDEC\nhelp: let the CPU decode the video")]
    NoHardware(String),
    /// A call of CUDA failed.
    #[error(transparent)]
    Cuda(#[from] trt::Error),
}

impl Nvdec {
    /// Loads the driver's library, and checks that the GPU has the hardware.
    pub fn new(device: &Device) -> Result<Self, Unavailable> {
        let no_hardware = || Unavailable::NoHardware(device.model().name.to_string());
        if device.is_integrated() {
            return Err(no_hardware());
        }
        let calls = Calls::get().map_err(|why| Unavailable::NoLibrary(why.into()))?;
        let engines = decoder::count_engines(calls, device)?.ok_or_else(no_hardware)?;
        let module = Module::from_ptx(device, include_str!("../../kernels/surface.ptx"))?;
        let copy = module.kernel("copy_surface")?;
        let (pool, capabilities) = Default::default();
        Ok(Self { calls, device: device.clone(), copy, pool, engines, capabilities })
    }

    /// The GPU that its frames are on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// How many videos the hardware decodes at the same instant. More than that take turns.
    pub fn engines(&self) -> usize {
        self.engines
    }
}

/// Why NVDEC does not decode a source, or the rest of it. It completes "because ...".
#[derive(Debug)]
pub(crate) struct Declined(pub String);

impl Declined {
    pub fn because<T>(reason: impl Display) -> Result<T, Self> {
        Err(Self(reason.to_string()))
    }
}

impl From<trt::Error> for Declined {
    /// A fault of the GPU is kept in its device, and so is reported by whatever uses that next.
    fn from(error: trt::Error) -> Self {
        Self(error.to_string().lines().next().unwrap_or_default().into())
    }
}
