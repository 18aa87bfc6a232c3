//! Turns a failed call and its log into the error that names the cause.

use super::{log::Log, release};
use crate::{Device, Error, GpuError, plugin};

pub(crate) fn diagnose(
    device: Option<&Device>,
    doing: &'static str,
    call: &str,
    log: &Log,
) -> Error {
    device.and_then(|device| known_cause(device, doing, log)).unwrap_or_else(|| Error::TensorRt {
        doing,
        call: call.into(),
        message: log.summary(),
    })
}

fn known_cause(device: &Device, doing: &'static str, log: &Log) -> Option<Error> {
    if let Err(fault @ Error::Fault(_)) = device.probe() {
        return Some(fault);
    }
    if log.find_error(&["out of memory", "outofmemory"]).is_some() {
        return Some(Error::OutOfMemory {
            call: "cudaMalloc, inside TensorRT",
            what: doing.into(),
            requested: log.lines().find_map(requested_bytes),
            free: device.free_memory().ok(),
        });
    }
    let release = release().ok()?;
    if log
        .find(&["initialization failure with error: 35", "driver version is insufficient"])
        .is_some()
    {
        let driver = Device::driver_version().ok()?;
        return Some(GpuError::DriverTooOld { release, driver, needed: None }.into());
    }
    // A plugin seldom passes its kernel's error on; TensorRT only says that the plugin failed.
    if log.find_error(&["no kernel image", "plugin"]).is_some()
        && log.find_error(&["registry", "not found", "cannot find"]).is_none()
        && let Some(error) = plugin::suspect(device.model())
    {
        return Some(error);
    }
    let unsupported = [
        "unsupported sm",
        "is not supported by this tensorrt",
        "does not support this compute capability",
    ];
    let reason = log.find_error(&unsupported)?;
    Some(GpuError::UnsupportedDevice { release, device: device.model().clone(), reason }.into())
}

/// The size in "Requested size was 123 bytes" or "Requested amount of GPU memory (123 bytes)".
fn requested_bytes(line: &str) -> Option<usize> {
    let (before, _) = line.split_once("Requested")?.1.split_once(" bytes")?;
    before.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_size_from_both_wordings() {
        assert_eq!(requested_bytes("OutOfMemory (Requested size was 4096 bytes.)"), Some(4096));
        assert_eq!(
            requested_bytes("Requested amount of GPU memory (77 bytes) could not"),
            Some(77)
        );
        assert_eq!(requested_bytes("out of memory"), None);
    }
}
