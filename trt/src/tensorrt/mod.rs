//! Calling TensorRT: the library, its log, its failures and its objects.

mod diagnose;
pub(crate) mod log;
pub(crate) mod trial;

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
};

use trt_sys::{Exception, Library, UniquePtr, UniquePtrTarget, ffi::Feature};

use crate::{Device, Error, Release, Result, exit::Inside, lock};
pub(crate) use diagnose::diagnose;

/// The release of the TensorRT in use. The first call finds and loads it; no GPU is needed.
///
/// ```no_run
/// println!("using {}", trt::release()?);
/// # Ok::<(), trt::Error>(())
/// ```
pub fn release() -> Result<Release> {
    Ok(library()?.release())
}

pub(crate) fn library() -> Result<&'static Library> {
    trt_sys::set_logger(log::receive);
    let _inside = Inside::enter();
    Ok(Library::get()?)
}

/// Refuses `what` unless the TensorRT in use has `feature`, which came with the version `since`.
pub(crate) fn require(feature: Feature, what: &str, since: (u32, u32)) -> Result<()> {
    let library = library()?;
    if library.api().supports(feature) {
        return Ok(());
    }
    Err(Error::needs(&format!("{what} on {}", library.interface()), since, "go without it"))
}

/// Calls TensorRT with `device` current, and turns a failure and its log into an [`Error`].
///
/// `doing` completes the sentence "TensorRT failed while ...".
pub(crate) fn call<'a, T>(
    device: impl Into<Option<&'a Device>>,
    doing: &'static str,
    function: impl FnOnce() -> Result<T, Exception>,
) -> Result<T> {
    let device = device.into();
    let _inside = Inside::enter();
    let _current = device.map(Device::enter).transpose()?;
    let (result, log) = crate::plugin::watch(device, || log::capture(function))?;
    result.map_err(|exception| diagnose(device, doing, exception.what(), &log))
}

/// A TensorRT object on a device. It is destroyed with that device current, or leaked after a
/// fault, when its destructor would only log errors or abort.
pub(crate) struct Native<T: UniquePtrTarget> {
    object: UniquePtr<T>,
    device: Option<Device>,
    drop_lock: Option<Arc<Mutex<()>>>,
}

impl<T: UniquePtrTarget> Native<T> {
    pub(crate) fn new<'a>(device: impl Into<Option<&'a Device>>, object: UniquePtr<T>) -> Self {
        Self { object, device: device.into().cloned(), drop_lock: None }
    }

    /// Makes the drop hold `mutex`, for an object whose destruction changes its parent.
    pub(crate) fn destroyed_under(mut self, mutex: Arc<Mutex<()>>) -> Self {
        self.drop_lock = Some(mutex);
        self
    }

    pub(crate) fn get(&self) -> &T {
        &self.object
    }

    pub(crate) fn get_mut(&mut self) -> Pin<&mut T> {
        self.object.pin_mut()
    }
}

impl<T: UniquePtrTarget> Drop for Native<T> {
    fn drop(&mut self) {
        let _held = self.drop_lock.as_deref().map(lock);
        let _inside = Inside::enter();
        let Some(device) = &self.device else { return self.object = UniquePtr::null() };
        match device.probe().and_then(|()| device.enter()) {
            Ok(_current) => self.object = UniquePtr::null(),
            Err(error) => {
                // Its parents must now stay too, which poisoning the device sees to.
                device.abandon(error);
                std::mem::forget(std::mem::replace(&mut self.object, UniquePtr::null()));
            }
        }
    }
}
