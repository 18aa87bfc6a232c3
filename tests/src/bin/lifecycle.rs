//! A whole build, load, run and drop, for the doubles to fail at each of its calls.
//!
//! It takes an ONNX model of y = 2x on rows of three. It is a program apart from the suite so that
//! it can be built with a sanitizer in a minute.

use std::env;

use trt::{
    Builder, Device, DeviceTensor, Engine, Error, LoadOptions, Onnx, Result, ShapeRange,
    cuda::{Graph, Module, PinnedBuffer, Stream},
    ndarray::{Array2, Ix2},
};

fn lifecycle(device: &Device) -> Result<()> {
    let model = Onnx::read(env::args_os().nth(1).expect("a model is named"))?;
    let plan = Builder::new(device)
        .shape("x", ShapeRange::new(&[1, 3], &[2, 3], &[4, 3]))
        .build(&model)?;
    let engine = Engine::from_plan(device, &plan, &LoadOptions::new())?;

    let mut context = engine.context()?;
    drop(engine);
    let rows =
        |count, start| Array2::from_shape_fn((count, 3), |(i, j)| (start + 3 * i + j) as f32);
    for x in [rows(1, 0), rows(1, 1), rows(1, 2), rows(4, 3), rows(1, 4)] {
        assert_eq!(context.run([("x", &x)])?.view::<f32, Ix2>("y")?, &x * 2.0);
    }

    let x = rows(2, 4);
    let (context, finished) = context.submit([("x", x.clone())]).wait();
    assert_eq!(finished?.view::<f32, Ix2>("y")?, &x * 2.0);

    let bound = context.bind([("x", &DeviceTensor::from_array(device, &x)?)])?;
    let y = bound.output("y")?;
    let kernel = Module::from_ptx(device, ".version 6.5")?.kernel("any")?;
    let launch = kernel.with_size([1; 3], [1; 3]).pinned(&PinnedBuffer::<u8>::zeros(device, 1)?);
    // SAFETY: the driver's double runs no kernel.
    let graph = unsafe { Graph::builder(device).engine(bound).kernel(launch) }.build()?;
    drop(kernel);
    Stream::new(device)?.scope(|queue| queue.replay(&graph))?;
    drop(graph);
    assert_eq!(y.to_array::<f32>()?, (&x * 2.0).into_dyn());
    Ok(())
}

fn main() {
    let device = Device::new(0);
    let result = device
        .as_ref()
        .map_err(ToString::to_string)
        .and_then(|d| lifecycle(d).map_err(|e| e.to_string()));
    println!("{}", result.map_or_else(|message| format!("error: {message}"), |()| "ok".into()));
    if device.is_ok_and(|device| matches!(device.free_memory(), Err(Error::Fault(_)))) {
        println!("poisoned");
    }
}
