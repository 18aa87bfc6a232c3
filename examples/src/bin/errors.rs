//! Loads the plan beside an ONNX model, builds it again if it is missing or not for this machine, and
//! exits with the code that tells a supervisor what to do.
//!
//!     cargo run --release -p examples --bin errors -- model.onnx

use std::{env, path::Path, process::ExitCode};

use trt::{Builder, Device, Engine, Error, LoadOptions, Onnx};

fn load_or_build(model: &Path) -> trt::Result<Engine> {
    let (device, path) = (Device::new(0)?, model.with_extension("plan"));
    match Engine::load(&device, &path) {
        Err(error @ (Error::Plan { .. } | Error::Io { .. })) => {
            eprintln!("building again, because {error}")
        }
        loaded => return loaded,
    }
    let plan = Builder::new(&device).build(&Onnx::read(model)?)?;
    plan.save(&path)?;
    Engine::from_plan(&device, &plan, &LoadOptions::new())
}

fn main() -> ExitCode {
    let Some(model) = env::args_os().nth(1) else {
        eprintln!("usage: errors MODEL.onnx");
        return 2.into();
    };
    match load_or_build(model.as_ref()) {
        Ok(engine) => println!("ready: {engine:?}"),
        Err(error) => {
            // After `Error::Fault`, code 5, only a new process can use the GPU.
            eprintln!("error: {error}");
            return error.kind().exit_code().into();
        }
    }
    ExitCode::SUCCESS
}
