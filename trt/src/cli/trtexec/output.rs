//! Standard output in the form of trtexec's log.

use std::{
    fmt::Display,
    mem,
    time::{SystemTime, UNIX_EPOCH},
};

use trt_console::{Result, print};

/// Prints each line of `text` behind the time and `[I]`. Scripts count on those two fields.
pub fn info(text: impl Display) -> Result<()> {
    let now = now();
    let line = |line| format!("[{now}] [I] {}\n", trt_io::printable(line));
    print(&text.to_string().lines().map(line).collect::<String>())
}

/// Prints the first or the last line, in which `state` is `RUNNING`, `PASSED` or `FAILED`.
pub fn banner(state: &str, command_line: &str) -> Result<()> {
    let version = trt::release().map(|release| format!(" [TensorRT v{}]", release.number()));
    print(&format!(
        "&&&& {state} TensorRT.trtexec{} # {command_line}\n",
        version.unwrap_or_default()
    ))
}

/// The local time, as in `12/31/2025-23:59:59`.
fn now() -> String {
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    // SAFETY: `tm` has only integers and a pointer, so zeros are valid. `localtime_r` needs two
    // valid pointers, and these are to a temporary and a local that outlive the call.
    let time = unsafe {
        let mut time: libc::tm = mem::zeroed();
        libc::localtime_r(&(seconds as _), &mut time);
        time
    };
    let libc::tm { tm_mon, tm_mday, tm_year, tm_hour, tm_min, tm_sec, .. } = time;
    let (month, year) = (tm_mon + 1, tm_year + 1900);
    format!("{month:02}/{tm_mday:02}/{year}-{tm_hour:02}:{tm_min:02}:{tm_sec:02}")
}
