//! Carrying a plugin's error or panic past TensorRT, to the call that led to it.

use std::{
    cell::RefCell,
    panic::{self, AssertUnwindSafe},
};

use trt_sys::ffi::Severity;

use super::PluginResult;
use crate::{Device, Error, Result, tensorrt::log};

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
        return log::receive(Severity::Error, &error.to_string());
    }
    let earlier = FIRST.take().flatten();
    FIRST.set(Some(earlier.or(Some(error))));
}
