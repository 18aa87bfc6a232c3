//! Runs an ONNX model with one fp32 input on the GPU.
//!
//!     cargo run --release -p examples --bin quickstart -- yolo-infer/demo/shapes.onnx

use std::{env, error::Error, process::ExitCode};

use trt::{
    Device, Engine,
    ndarray::{ArrayD, ArrayViewD},
};

fn run() -> Result<(), Box<dyn Error>> {
    let model = env::args_os().nth(1).ok_or("usage: quickstart MODEL.onnx")?;
    let device = Device::new(0)?;
    let engine = Engine::from_onnx(&device, model)?; // built once, then cached
    let mut context = engine.context()?;

    let input = engine.inputs().first().ok_or("the model has no input")?;
    let values = ArrayD::from_elem(engine.input_range(&input.name)?.opt.clone(), 0.5_f32);
    let outputs = context.run([(&input.name, &values)])?;
    for output in engine.outputs() {
        let values: ArrayViewD<f32> = outputs.view(&output.name)?;
        println!("{output}: starts with {:?}", values.iter().take(4).collect::<Vec<_>>());
    }
    Ok(())
}

fn main() -> ExitCode {
    // Errors are written to be shown with `{}`; returning one from `main` would use `{:?}`.
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
