//! Operators that TensorRT does not have.
//!
//! Write one in Rust by implementing [`Plugin`], and then [`register`] it. [`load_plugin`] loads a
//! library of plugins that were written in C++.

mod architectures;
mod attributes;
mod call;
mod custom;
mod extent;
mod failure;
mod layer;

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use architectures::Architectures;
pub use attributes::Attributes;
pub use call::{Call, Operand};
pub use custom::{Plugin, PluginResult, Types, register};
pub use extent::Extent;
pub(crate) use failure::{watch, watch_other_threads};
use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};
use trt_sys::{Library, ffi::Feature};

use crate::{Device, Error, Result, cuda::DeviceModel, exit::Inside, files, host, lock, tensorrt};

/// A plugin library's file, which can be judged without running any of it.
#[derive(Debug)]
pub(crate) struct PluginFile {
    pub path: PathBuf,
    pub architectures: Architectures,
    sha256: String,
}

/// The largest library that is read. It is far more than one with kernels for every architecture.
const SIZE_LIMIT: u64 = 8 << 30;

/// The libraries loaded so far. They belong to the process, as TensorRT's plugin registry does.
static LOADED: Mutex<Vec<PluginFile>> = Mutex::new(Vec::new());

/// Loads a library of plugins. It may register them as it loads, as `REGISTER_TENSORRT_PLUGIN`
/// does, or list them with `getCreators`.
///
/// Call this before building or loading an engine that uses the plugins. The library stays loaded.
/// If it has no kernels for a GPU, building or loading for that GPU fails with
/// [`Error::PluginArchitecture`].
///
/// ```no_run
/// // SAFETY: this library is ours, and was built for the installed TensorRT.
/// unsafe { trt::load_plugin("libmy_plugins.so")? };
/// let engine = trt::Engine::load(&trt::Device::new(0)?, "model.plan")?;
/// # Ok::<(), trt::Error>(())
/// ```
///
/// # Safety
/// The library's code runs in this process, now and in every engine that uses it. It must be sound,
/// and built for the TensorRT in use.
pub unsafe fn load_plugin(path: impl AsRef<Path>) -> Result<()> {
    // TensorRT is loaded first, so that the plugin links to it and not to another on the loader's
    // path.
    let library = tensorrt::library()?;
    let file = PluginFile::read(path.as_ref())?;
    pass_trial(library)?;
    let _inside = Inside::enter();
    let mut loaded = lock(&LOADED);
    if loaded.iter().all(|other| other.path != file.path) {
        // SAFETY: loading runs the library's initialisers, and the caller guarantees that its code
        // is sound. `RTLD_NOW` turns a missing symbol into an error here, rather than an exit
        // later.
        let handle =
            unsafe { Handle::open(Some(&file.path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
                Error::Plugin { path: file.path.clone(), reason: host::loader_message(&error) }
            })?;
        // SAFETY: `get` needs the right type for the symbol. It is taken as a plain address, which
        // is never read or called.
        let exports = |name| unsafe { handle.get::<*const ()>(name) }.is_ok();
        let lists_creators = exports(c"setLoggerFinder")
            && (exports(c"getCreators") || exports(c"getPluginCreators"));
        std::mem::forget(handle);
        if let Some(registry) = library
            .registry()
            .filter(|_| lists_creators && library.api().supports(Feature::RegistryLibraries))
        {
            // SAFETY: `registry` is this TensorRT's `getPluginRegistry`, as `load_library`
            // requires, and the caller guarantees that the library is safe to run.
            let listed = tensorrt::call(None, "loading a plugin library", || unsafe {
                library.api().load_library(registry, file.path.as_os_str().as_encoded_bytes())
            });
            // This is only a warning, because the call also fails for a library that has already
            // registered the same plugins by itself.
            listed.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        loaded.push(file);
    }
    Ok(())
}

/// Tries a release that is newer than the checked ones, before its registry is called.
fn pass_trial(library: &'static Library) -> Result<()> {
    if !library.needs_trial() {
        return Ok(());
    }
    tensorrt::trial::pass(library, Device::list().is_ok_and(|gpus| !gpus.is_empty()).then_some(0))
}

impl PluginFile {
    /// Reads a library's architectures and its hash, without loading it.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let path = path.canonicalize().map_err(Error::io("read", path))?;
        let bytes = files::read_plain(&path, SIZE_LIMIT).map_err(Error::io("read", &path))?;
        match Architectures::read(&bytes) {
            Ok(architectures) => Ok(Self { path, architectures, sha256: files::sha256(&bytes) }),
            Err(error) => {
                Err(Error::Plugin { path, reason: format!("it is not a shared library ({error})") })
            }
        }
    }

    /// The error which says that this library lacks kernels for `device`.
    pub(crate) fn wrong_architecture(&self, device: &DeviceModel) -> Error {
        let architectures = self.architectures.lacking(device.compute_capability);
        Error::PluginArchitecture { path: self.path.clone(), architectures, device: device.clone() }
    }
}

/// Refuses a GPU on which a loaded library can run none of its kernels. Many plugins would exit
/// the process on that error, or ignore it and give wrong results.
pub(crate) fn check(device: &DeviceModel) -> Result<()> {
    let loaded = lock(&LOADED);
    let useless =
        loaded.iter().find(|file| file.architectures.none_run_on(device.compute_capability));
    useless.map_or(Ok(()), |file| Err(file.wrong_architecture(device)))
}

/// Looks for the cause after a plugin has failed. If a loaded library lacks some of its kernels for
/// this GPU, this is the error that says so.
pub(crate) fn suspect(device: &DeviceModel) -> Option<Error> {
    let loaded = lock(&LOADED);
    let lacking =
        |file: &&PluginFile| !file.architectures.lacking(device.compute_capability).is_empty();
    loaded.iter().find(lacking).map(|file| file.wrong_architecture(device))
}

/// The hashes of the loaded libraries and the names of the Rust plugins, sorted. They are part of a
/// cached plan's key.
pub(crate) fn hashes() -> Vec<String> {
    let mut hashes: Vec<_> = lock(&LOADED).iter().map(|file| file.sha256.clone()).collect();
    hashes.extend(custom::keys());
    hashes.sort();
    hashes
}

/// Registers NVIDIA's own plugins, once, and returns whether they are there.
///
/// On TensorRT 8 their library also loads cuBLAS and cuDNN, so loading a plan calls this only if
/// the plan needs a plugin.
pub(crate) fn register_stock(library: &Library) -> bool {
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    let _inside = Inside::enter();
    *REGISTERED.get_or_init(|| library.register_stock_plugins())
}
