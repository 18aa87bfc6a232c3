//! Runs a plan that needs a plugin library. It has one fp32 input.
//!
//!     cargo run --release -p examples --bin plugin -- libmyplugins.so model.plan

use std::{env, error::Error, process::ExitCode};

use trt::{
    Device, Engine,
    ndarray::{ArrayD, IxDyn},
};

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [library, plan] = &arguments[..] else { return Err("usage: plugin LIBRARY PLAN".into()) };
    // SAFETY: the library's code runs in this process, and whoever named it vouches for it.
    unsafe { trt::load_plugin(library) }?;

    let engine = Engine::load(&Device::new(0)?, plan)?;
    let (input, output) = (&engine.inputs()[0].name, &engine.outputs()[0].name);
    let ones = ArrayD::<f32>::ones(engine.input_range(input)?.opt.clone());
    println!("{}", engine.context()?.run([(input, &ones)])?.view::<f32, IxDyn>(output)?);
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
