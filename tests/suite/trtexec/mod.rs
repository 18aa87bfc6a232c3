//! `trt` with trtexec's command lines.

pub mod building;
pub mod shared;
pub mod timing;

use std::fs;

use regex::Regex;
use serde_json::Value;

use crate::support::{Run, Sandbox};

/// Runs `trt` with these flags, and checks trtexec's first and last lines against the exit code.
#[track_caller]
pub fn trtexec(sandbox: &Sandbox, flags: &str) -> Run {
    let run = sandbox.run(&format!("trt {flags}"));
    let verdict = if run.code == Some(0) { "PASSED" } else { "FAILED" };
    let (first, last) = (run.stdout.lines().next(), run.stdout.lines().last());
    for (line, state) in [(first, "RUNNING"), (last, verdict)] {
        let start = format!("&&&& {state} TensorRT.trtexec");
        assert!(line.is_some_and(|line| line.starts_with(&start)), "{flags}: {run:#?}");
    }
    run
}

/// The number that follows `label` on a line of the log, found as a script would find it.
#[track_caller]
pub fn figure(stdout: &str, label: &str) -> f64 {
    let stamp = r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\]";
    let found = Regex::new(&format!(r"(?m)^{stamp} {label} ([\d.]+) ")).unwrap().captures(stdout);
    found.unwrap_or_else(|| panic!("{label} is not in:\n{stdout}"))[1].parse().unwrap()
}

/// Asserts that the whole summary is there, and that its figures agree with each other.
#[track_caller]
pub fn assert_summary(stdout: &str) {
    let mean = |label| figure(stdout, &format!("{label}: min = .* mean ="));
    let parts = mean("H2D Latency") + mean("GPU Compute Time") + mean("D2H Latency");
    assert!((parts / mean("Latency") - 1.0).abs() < 1e-3, "{stdout}");
    assert!(mean("GPU Compute Time") > 0.0 && mean("Enqueue Time") > 0.0, "{stdout}");
    let queries = figure(stdout, "Throughput:") * figure(stdout, "Total Host Walltime:");
    assert!((queries / figure(stdout, "Timing trace has") - 1.0).abs() < 1e-3, "{stdout}");
}

#[track_caller]
pub fn read_json(sandbox: &Sandbox, file: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(file)).unwrap()).unwrap()
}

/// The bytes of a file of bare floats.
pub fn bare(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A calibration cache in TensorRT's format, which gives each of these tensors the same scale.
pub fn calibration_cache(names: impl IntoIterator<Item = impl AsRef<str>>, scale: f32) -> String {
    let lines = names.into_iter().map(|name| format!("{}: {:x}\n", name.as_ref(), scale.to_bits()));
    format!("TRT-8503-EntropyCalibration2\n{}", lines.collect::<String>())
}
