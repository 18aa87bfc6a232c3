//! Checks that a TensorRT release, a driver and a GPU work together, from NVIDIA's support
//! matrices.
//!
//! Only a combination that is certain to fail is refused here. Any other goes on to TensorRT, whose
//! own complaint is then recognised and explained.

use std::{fs, path::Path};

use trt_sys::Library;

use crate::{
    Device, Error, Flavor, GpuError, Release, Result,
    cuda::{ComputeCapability, CudaVersion, DeviceModel},
};

/// Refuses a driver or GPU that `library` cannot work with.
pub(crate) fn check(library: &Library, device: &DeviceModel) -> Result<()> {
    let release = library.release();
    let driver = Device::driver_version()?;
    let needed = oldest_cuda(release, library.path());
    if driver < needed {
        return Err(GpuError::DriverTooOld { release, driver, needed: Some(needed) }.into());
    }
    let (oldest, newest) = architectures(release);
    let reason = if device.compute_capability < oldest {
        format!("it needs {oldest} or newer")
    } else if let Some(newest) = newest.filter(|newest| device.compute_capability > *newest) {
        format!("it knows nothing newer than {newest}")
    } else if release.flavor == Flavor::Rtx
        && (release.major, release.minor) >= (1, 7)
        && (9..12).contains(&device.compute_capability.major)
    {
        // It would build a plan, and only then refuse to load it.
        "it leaves out the data-centre GPUs from sm_90 to sm_110".into()
    } else {
        return Ok(());
    };
    Err(GpuError::UnsupportedDevice { release, device: device.clone(), reason }.into())
}

/// Whether this is a TensorRT 8 older than 8.4, such as the 8.0 and 8.2 that a Jetson Nano can
/// have.
pub(crate) fn is_before_8_4(release: Release) -> bool {
    (release.flavor, release.major) == (Flavor::Standard, 8) && release.minor < 4
}

/// The file names under which the various builds of TensorRT 8 load cuBLAS.
pub(crate) const CUBLAS: &[&str] = &["libcublas.so.12", "libcublas.so.11", "libcublas.so.10"];
/// The file name under which TensorRT 8 loads cuDNN.
pub(crate) const CUDNN: &[&str] = &["libcudnn.so.8"];

/// Loads the first of `names` that the dynamic loader finds, and returns that name. It stays
/// loaded.
pub(crate) fn load_any(names: &[&'static str]) -> Option<&'static str> {
    // SAFETY: loading runs a library's initialisers. The callers pass only `CUBLAS` and
    // `CUDNN`, NVIDIA's own libraries, which TensorRT would load by the same names.
    let load =
        |name: &&str| unsafe { libloading::Library::new(*name) }.map(std::mem::forget).is_ok();
    names.iter().copied().find(load)
}

/// The oldest architecture that a release supports, and the newest if it has such a limit.
fn architectures(release: Release) -> (ComputeCapability, Option<ComputeCapability>) {
    let (oldest, newest) = match (release.flavor, release.major, release.minor) {
        // sm_89 runs sm_86's code.
        (Flavor::Standard, 8, ..=4) => (35, Some(89)),
        (Flavor::Standard, 8, 5) => (35, Some(90)),
        (Flavor::Standard, 8, _) => (60, Some(90)),
        (Flavor::Standard, 10, ..=4) => (70, Some(90)),
        _ => (75, None),
    };
    (ComputeCapability::sm(oldest), newest.map(ComputeCapability::sm))
}

/// The TensorRT to recommend for this architecture, worded for a message.
pub(crate) fn release_for(architecture: ComputeCapability) -> &'static str {
    match (architecture.major, architecture.minor) {
        (5, 3) | (6, 2) => "JetPack 4.6, whose TensorRT 8.2 is the last for this board",
        (..=5, _) => "TensorRT 8.5, the last for this GPU",
        (6, _) => "TensorRT 8.6, the last for this GPU",
        (7, 2) => "JetPack 5, whose TensorRT 8.5 is the last for this board",
        (7, 0) => "TensorRT 10.4, the last for this GPU",
        _ => {
            "a current TensorRT (`pip install 'tensorrt==11.4.*'`), and point TRT_LIBRARY at it if there are several"
        }
    }
}

/// The oldest CUDA version that the driver must support for this library. From CUDA 11 on, only the
/// major version matters.
fn oldest_cuda(release: Release, library: &Path) -> CudaVersion {
    let floor = match (release.flavor, release.major) {
        (Flavor::Standard, 8) => CudaVersion::new(10, 2),
        (Flavor::Standard, 10) => CudaVersion::new(11, 0),
        _ => CudaVersion::new(12, 0),
    };
    wheel_cuda(library).map_or(floor, |major| floor.max(CudaVersion::new(major, 0)))
}

/// The major CUDA version of a library that pip installed. It is in the name of the folder beside
/// the library's, as in `tensorrt_cu13_libs-*.dist-info` beside `tensorrt_libs`.
fn wheel_cuda(library: &Path) -> Option<u32> {
    let folder = library.parent()?;
    let product = folder.file_name()?.to_str()?.strip_suffix("libs")?;
    let majors = fs::read_dir(folder.parent()?).ok()?.flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        name.strip_prefix(product)?.strip_prefix("cu")?.split_once("_libs-")?.0.parse().ok()
    });
    majors.min()
}

/// TensorRT's number for a DLA core, on a machine that has `cores` of them.
pub(crate) fn dla_core(core: u32, cores: i32) -> Result<i32> {
    i32::try_from(core).ok().filter(|core| *core < cores).ok_or_else(|| {
        Error::unsupported(
            format!("DLA core {core} on a machine with {cores} of them"),
            "use the GPU, or name a core from 0 on a Jetson Xavier or Orin",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_tells_its_cuda() {
        let site = tempfile::tempdir().unwrap();
        for name in
            ["tensorrt_cu12_libs-10.9.0.dist-info", "tensorrt_rtx_cu13_libs-1.6.1.dist-info"]
        {
            fs::create_dir(site.path().join(name)).unwrap();
        }
        let needs = |flavor, major, file: &str| {
            oldest_cuda(Release::new(flavor, major, 0, 0), &site.path().join(file)).to_string()
        };
        assert_eq!(needs(Flavor::Standard, 10, "tensorrt_libs/libnvinfer.so.10"), "12.0");
        assert_eq!(needs(Flavor::Rtx, 1, "tensorrt_rtx_libs/libtensorrt_rtx.so.1"), "13.0");
        assert_eq!(needs(Flavor::Standard, 10, "lib/libnvinfer.so.10"), "11.0");
    }
}
