//! Builds a YOLOv5 model that has dynamic axes for batches of 1 to 8, in fp16, and runs a few.
//!
//!     cargo run --release -p examples --bin dynamic_batch -- yolov5n-dynamic.onnx

use std::{env, error::Error, process::ExitCode};

use trt::{Builder, Cache, Device, Engine, LoadOptions, Onnx, ShapeRange, ndarray::Array4};

fn run() -> Result<(), Box<dyn Error>> {
    let model = Onnx::read(env::args_os().nth(1).ok_or("usage: dynamic_batch MODEL.onnx")?)?;
    let device = Device::new(0)?;
    let batches = ShapeRange::new(&[1, 3, 640, 640], &[4, 3, 640, 640], &[8, 3, 640, 640]);
    let builder = Builder::new(&device).shape("images", batches).fp16(true);
    let plan = builder.build_cached(&model, &Cache::default())?;
    let mut context = Engine::from_plan(&device, &plan, &LoadOptions::new())?.context()?;

    for batch in [8, 1, 4] {
        let images = Array4::<f32>::zeros((batch, 3, 640, 640));
        let outputs = context.run([("images", &images)])?;
        println!("batch {batch}: {:?}", outputs.shape("output0")?);
    }
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
