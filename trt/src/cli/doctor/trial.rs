//! A tiny real build and run.

use std::time::Instant;

use ndarray::{Ix2, array};
use trt_sys::{Library, ffi::Feature};

use crate::{Builder, Cache, Device, Engine, Error, LoadOptions, Onnx, Result};

/// An ONNX model, opset 13: `y = Add(x, x)`, both f32 1x3.
const DOUBLING: &[u8] = b"\x08\x07\x3a\x3d\
    \x0a\x0e\x0a\x01x\x0a\x01x\x12\x01y\x22\x03Add\x12\x01g\
    \x5a\x13\x0a\x01x\x12\x0e\x0a\x0c\x08\x01\x12\x08\x0a\x02\x08\x01\x0a\x02\x08\x03\
    \x62\x13\x0a\x01y\x12\x0e\x0a\x0c\x08\x01\x12\x08\x0a\x02\x08\x01\x0a\x02\x08\x03\
    \x42\x02\x10\x0d";

/// Says what it did. Without a device it only builds, which TensorRT-RTX can.
pub(super) fn run(library: &Library, device: Option<&Device>) -> Result<String> {
    if !library.api().supports(Feature::Builder) {
        return Ok(
            "nothing was built, since this is the lean runtime, which only loads plans".into()
        );
    }
    let started = Instant::now();
    let plan =
        device.map_or_else(Builder::portable, Builder::new).build(&Onnx::from_bytes(DOUBLING)?)?;
    let Some(device) = device else {
        return Ok("built a tiny network; running it needs a GPU".into());
    };

    let engine = Engine::from_plan(device, &plan, &LoadOptions::new().cache(Cache::off()))?;
    let (mut context, x) = (engine.context()?, array![[1.0_f32, -2.0, 0.25]]);
    // A plain run, a capture and a replay.
    for _ in 0..3 {
        let y = context.run([("x", &x)])?.view::<f32, Ix2>("y")?;
        if y != &x * 2.0 {
            let call = format!("twice {x} came out as {y}");
            return Err(Error::TensorRt {
                doing: "running a tiny network",
                call,
                message: String::new(),
            });
        }
    }
    Ok(format!("built and ran a tiny network in {:.1} s", started.elapsed().as_secs_f64()))
}
