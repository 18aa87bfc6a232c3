//! What a Jetson needs, on doubles of its driver, its TensorRT and its GStreamer.

pub mod bench;
pub mod cameras;
pub mod emulated;
pub mod interface;
pub mod memory;
pub mod service;

use std::{env, fs};

use trt::Flavor;

use crate::{
    support::{
        Sandbox, Skip,
        doubles::{self, Double},
        need,
        onnx::{F32, Model},
        repository,
    },
    yolo,
};

/// The doubles of TensorRT 8.0 and 8.2.
fn nanos_tensorrts() -> Result<Vec<&'static Double>, Skip> {
    let is_old = |double: &&Double| double.release.major == 8 && double.release.minor <= 2;
    let found: Vec<_> = doubles::all()?.iter().filter(is_old).collect();
    need::when(!found.is_empty(), "headers8", "the headers of TensorRT 8.0 or 8.2").map(|()| found)
}

/// A Nano if this TensorRT runs on one, and otherwise an Orin.
fn board(double: &Double) -> Sandbox {
    let mut sandbox = double.sandbox();
    match (double.release.major, double.release.minor) {
        (8, ..=5) => sandbox.set("DOUBLE_GPU", "NVIDIA Tegra X1,53,1").set("DOUBLE_CUDA", "10020"),
        _ => sandbox.set("DOUBLE_GPU", "Orin,87,8").set("DOUBLE_CUDA", "12060"),
    };
    sandbox.set("DOUBLE_INTEGRATED", "1");
    sandbox
}

/// The oldest board that there are headers for, with `m.onnx`, a detector that finds nothing.
pub fn detecting() -> Result<Sandbox, Skip> {
    let oldest = doubles::all()?.iter().find(|double| double.release.flavor == Flavor::Standard);
    need::when(oldest.is_some(), "headers", "headers of TensorRT")?;
    let mut sandbox = board(oldest.unwrap());
    let model = Model::default().input("x", F32, &[1, 3, 32, 32]).node("Relu", &["x"], "y");
    sandbox.write("m.onnx", model.output("y", F32, &[1, 63, 7]).bytes());
    sandbox.set("DOUBLE_PLAN", "detector");
    Ok(sandbox)
}

/// Gives a sandbox a Jetson's GStreamer, and puts our programs on its `PATH`.
fn with_cameras(mut sandbox: Sandbox) -> Result<Sandbox, Skip> {
    need::program("ffmpeg")?;
    sandbox.write("shapes.jpg", yolo::demo_jpeg());
    let folder = sandbox.write("board/libgstnvvidconv.so", "").with_file_name("");
    sandbox.link("board/gst-launch-1.0", repository("tests/doubles/gst-launch-1.0"));
    for name in ["trt", "yolo-infer"] {
        sandbox.link(&format!("board/{name}"), crate::support::program(name));
    }
    let path = format!("{}:{}", folder.display(), env::var("PATH").unwrap());
    sandbox.set("DOUBLE_GSTREAMER", need::program("gst-launch-1.0")?);
    sandbox.set("GST_PLUGIN_PATH", folder).set("PATH", path);
    Ok(sandbox)
}

/// The pipelines that were started since the last call.
fn launched(sandbox: &Sandbox) -> String {
    let pipelines = fs::read_to_string(sandbox.path("launched")).unwrap();
    sandbox.write("launched", "");
    pipelines
}
