//! Takes its input from cudarc, feeds each model's output to the next on the GPU with no copy, and
//! leaves the last in cudarc's memory. Each model has one fp32 input and one output, of fixed shape.
//!
//!     cargo run --release -p examples --bin chained -- encoder.onnx decoder.onnx

use std::{env, error::Error, process::ExitCode};

use trt::{Device, Engine, Input, Output, cudarc::driver::CudaContext};

fn run() -> Result<(), Box<dyn Error>> {
    let device = Device::new(0)?;
    let load = |model| Engine::from_onnx(&device, model)?.context();
    let mut contexts = env::args_os().skip(1).map(load).collect::<Result<Vec<_>, _>>()?;
    let first =
        contexts.first().ok_or("usage: chained MODEL.onnx...")?.engine().inputs()[0].clone();
    let mut last = contexts.pop().expect("there is a first");
    let (last_input, result) =
        (last.engine().inputs()[0].name.clone(), last.engine().outputs()[0].clone());
    let [from, to] =
        [&first, &result].map(|tensor| tensor.fixed_shape().ok_or("the shapes must be fixed"));
    let (from, to) = (from?, to?);

    let stream = CudaContext::new(0)?.default_stream();
    let source = stream.clone_htod(&vec![0.5_f32; from.iter().product()])?;
    let mut sink = stream.alloc_zeros::<f32>(to.iter().product())?;

    let mut tensor = Input::cuda_slice(&source, &from)?;
    for context in &mut contexts {
        let engine = context.engine().clone();
        tensor = context
            .run_on_device([(&engine.inputs()[0].name, tensor)])?
            .get(&engine.outputs()[0].name)?;
    }
    last.run_into([(last_input, tensor)], [(&result.name, Output::cuda_slice(&mut sink, &to)?)])?;
    println!("{result}: starts with {:?}", stream.clone_dtoh(&sink)?.first());
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
