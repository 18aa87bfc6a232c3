//! A whole build, load, run and drop, for the doubles to fail at each of its calls.
//!
//! It takes an ONNX model of y = 2x on rows of three, which with `DOUBLE_NODE` is a Rust plugin. A
//! second argument chooses the other scenario. It is a program apart from the suite so that it can be
//! built with a sanitizer in a minute.

#[path = "../../suite/support/affine.rs"]
mod affine;

use std::env;

use trt::{
    Builder, ContextOptions, DataType, Device, DeviceTensor, Engine, Error, LoadOptions, Onnx,
    Result, Scratch, ShapeRange, WeightBudget, Weights,
    cuda::{Graph, Module, PinnedBuffer, Stream},
    ndarray::{Array2, Ix2, array},
};

fn lifecycle(device: &Device) -> Result<()> {
    let model = Onnx::read(env::args_os().nth(1).expect("a model is named"))?;
    if env::var_os("DOUBLE_NODE").is_some() {
        trt::plugin::register::<affine::Affine>()?;
    }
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

/// Refits an engine, and then runs it on a stream of the caller's and with state.
fn deployed(device: &Device) -> Result<()> {
    let model = Onnx::read(env::args_os().nth(1).expect("a model is named"))?;
    let range = ShapeRange::new(&[1, 3], &[2, 3], &[4, 3]);
    let has_10 = trt::release()?.major != 8;
    let builder = Builder::new(device).shape("x", range).refittable(true).weight_streaming(has_10);
    let mut options = LoadOptions::new();
    if has_10 {
        options = options.weight_budget(WeightBudget::Percent(100.0));
    }
    let plan = builder.build(&model)?;
    let mut engine = Engine::from_plan(device, &plan, &options.refit(Weights::from_onnx(model)))?;
    engine.refit(&Weights::new().with("factor", &array![3.0_f32])?)?;
    engine.to_plan()?;

    let x = array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let mut context =
        engine.context_with(&ContextOptions::new().scratch(Scratch::for_engines([&engine])?))?;
    let (input, mut y) = (
        DeviceTensor::from_array(device, &x)?,
        DeviceTensor::zeros(device, DataType::F32, &[2, 3])?,
    );
    Stream::new(device)?.scope(|queue| {
        // SAFETY: the stream is the queue's, and the tensors are left alone until its scope ends.
        (0..2).try_for_each(|_| unsafe {
            context.enqueue_raw(queue.as_ptr(), [("x", &input)], [("y", &mut y)])
        })
    })?;
    y.write_at(1, 2, &array![[0.0_f32], [0.0]])?;
    context.carry("y", "x", &y)?;
    context.run([] as [(&str, &DeviceTensor); 0])?;
    assert_eq!(context.state("x")?.to_array::<f32>()?, (&x * array![9.0, 9.0, 0.0]).into_dyn());
    Ok(())
}

fn main() {
    let scenario = if env::args_os().nth(2).is_some() { deployed } else { lifecycle };
    let device = Device::new(0);
    let result = device
        .as_ref()
        .map_err(ToString::to_string)
        .and_then(|d| scenario(d).map_err(|e| e.to_string()));
    println!("{}", result.map_or_else(|message| format!("error: {message}"), |()| "ok".into()));
    if device.is_ok_and(|device| matches!(device.free_memory(), Err(Error::Fault(_)))) {
        println!("poisoned");
    }
}
