//! Carrying a plugin's error or panic past TensorRT, to the call that led to it.

use std::{
    cell::RefCell,
    panic::{self, AssertUnwindSafe},
    sync::Mutex,
};

use trt_sys::ffi::Severity;

use super::PluginResult;
use crate::{Device, Error, Result, lock, tensorrt::log};

thread_local! {
    /// While this thread is in [`watch`], the place for the first failure.
    static FIRST: RefCell<Option<Option<Error>>> = const { RefCell::new(None) };
}

/// Runs a call of TensorRT. If a plugin fails during it, the result is dropped even if TensorRT took
/// no notice, as TensorRT 8 cannot of a failure to give shapes or types. A fault of `device` is the
/// likelier cause, and is then the error.
pub(crate) fn watch<T>(device: Option<&Device>, function: impl FnOnce() -> T) -> Result<T> {
    let swap = |place| FIRST.try_with(|first| first.replace(place)).ok().flatten();
    let outer = swap(Some(None));
    let result = function();
    let Some(failure) = swap(outer).flatten() else { return Ok(result) };
    // What TensorRT made is destroyed here, unless the GPU has faulted: see `Native`.
    if let Some(Err(fault @ Error::Fault(_))) = device.map(Device::probe) {
        std::mem::forget(result);
        return Err(fault);
    }
    Err(failure)
}

/// How many failures there have been on threads of TensorRT's own, and the latest.
static STRAYS: Mutex<(u64, String)> = Mutex::new((0, String::new()));

/// Runs a build, and fails it if any plugin fails meanwhile on a thread of TensorRT's own. TensorRT
/// cannot hear of a failure to size the workspace, and would make a plan that has none.
pub(crate) fn watch_other_threads<T>(build: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = lock(&STRAYS).0;
    let built = build()?;
    match &*lock(&STRAYS) {
        (count, _) if *count == before => Ok(built),
        (_, message) => Err(Error::TensorRt {
            doing: "building the plan",
            call: "a plugin failed".into(),
            message: message.clone(),
        }),
    }
}

/// The layer that a failure is blamed on.
pub(super) struct Culprit {
    pub plugin: &'static str,
    pub layer: String,
}

impl Culprit {
    /// Runs a plugin's code, and reports its error or panic. `doing` completes the sentence "the
    /// plugin failed while ...".
    pub(super) fn attempt<T>(
        &self,
        doing: &'static str,
        function: impl FnOnce() -> PluginResult<T>,
    ) -> Option<T> {
        let result = panic::catch_unwind(AssertUnwindSafe(function)).unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied());
            let message = text.map(|text| format!("it panicked: {text}"));
            // Dropping any other payload could panic in turn.
            if message.is_none() {
                std::mem::forget(payload);
            }
            Err(message.unwrap_or("it panicked".into()).into())
        });
        result.map_err(|cause| report(self.error(doing, cause))).ok()
    }

    fn error(&self, doing: &'static str, cause: Box<dyn std::error::Error + Send + Sync>) -> Error {
        match cause.downcast_ref() {
            // Any earlier kernel may have caused it, and programs must see its kind.
            Some(Error::Fault(fault)) => Error::Fault(fault.clone()),
            _ => Error::RustPlugin { name: self.plugin, layer: self.layer.clone(), doing, cause },
        }
    }
}

/// Keeps `error` for the call that this thread is in. On a thread of TensorRT's own it goes to
/// TensorRT's log, which a failed call quotes.
fn report(error: Error) {
    if FIRST.try_with(|first| first.borrow().is_some()) != Ok(true) {
        log::receive(Severity::Error, &error.to_string());
        let mut strays = lock(&STRAYS);
        return *strays = (strays.0 + 1, error.to_string());
    }
    let earlier = FIRST.take().flatten();
    FIRST.set(Some(earlier.or(Some(error))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_on_another_thread_fails_a_build_that_succeeded() {
        let _alone = lock(&log::tests::ALONE);
        let culprit = Culprit { plugin: "Sample", layer: "y".into() };
        let fail = move || culprit.attempt::<()>("sizing", || Err("too large".into()));
        let built = watch_other_threads(|| Ok(std::thread::spawn(fail).join().unwrap()));
        assert!(built.unwrap_err().to_string().contains("Sample failed while sizing: too large"));
        assert!(watch_other_threads(|| Ok(())).is_ok());
    }
}
