//! Builds and runs the cases of `tools/engine/conformance.py`, through trt's public API.
//!
//! It reads a line of JSON for each case, and answers with one. Starting CUDA and TensorRT takes
//! longer than a case does, so one process serves many.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use serde::Deserialize;
use serde_json::json;
use trt::{
    Builder, Cache, Device, Engine, LoadOptions, Onnx, Plan, Result, ShapeRange,
    arrays::{
        Array, Inputs,
        npy::{self, Npy},
    },
};

#[derive(Deserialize)]
struct Request {
    model: PathBuf,
    fp16: bool,
    /// The shapes of dynamic inputs, and the values of shape tensors.
    shapes: BTreeMap<String, Vec<usize>>,
    /// A `.npy` file for each input.
    inputs: BTreeMap<String, PathBuf>,
    /// The folder for the outputs. With none, the model is only built, which needs no GPU.
    outputs: Option<PathBuf>,
}

fn build(request: &Request, device: Option<&Device>) -> Result<Plan> {
    let mut builder = device.map_or_else(Builder::portable, Builder::new).fp16(request.fp16);
    for (name, shape) in &request.shapes {
        builder = builder.shape(name, ShapeRange::fixed(shape));
    }
    builder.build(&Onnx::read(&request.model)?)
}

fn run(request: &Request, device: &Device, plan: &Plan) -> Result<Vec<Array>> {
    let engine = Engine::from_plan(device, plan, &LoadOptions::new().cache(Cache::off()))?;
    let files = request.inputs.iter().map(|(name, path)| Ok((name.clone(), Npy::read(path)?)));
    let inputs = Inputs { files: files.collect::<Result<_>>()?, ..Inputs::default() };
    let inputs = inputs.arrays(&engine)?;
    let mut context = engine.context()?;
    // The later runs capture and replay a CUDA graph, as they do in a user's program.
    for _ in 0..2 {
        context.run(Array::as_inputs(&inputs)?)?;
    }
    let outputs = context.run(Array::as_inputs(&inputs)?)?;
    engine.outputs().iter().map(|tensor| Array::of_output(&outputs, tensor)).collect()
}

/// The file of each output. `device` is opened for the first case that needs it.
fn answer(request: &Request, device: &mut Option<Device>) -> Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    let Some(folder) = &request.outputs else { return build(request, None).map(|_| files) };
    let device = match device {
        Some(device) => device,
        None => device.insert(Device::new(0)?),
    };
    let plan = build(request, Some(device))?;
    for (index, array) in run(request, device, &plan)?.into_iter().enumerate() {
        let path = folder.join(format!("{index}.npy"));
        fs::write(&path, npy::encode(&array)).expect("the folder is writable");
        files.insert(array.name, path);
    }
    Ok(files)
}

fn main() -> io::Result<()> {
    let mut device = None;
    for line in io::stdin().lines() {
        let reply = match answer(&serde_json::from_str(&line?)?, &mut device) {
            Ok(outputs) => json!({ "outputs": outputs }),
            Err(error) => json!({ "error": error.to_string(), "kind": error.kind() }),
        };
        // TensorRT prints here too, and does not always end its line.
        println!("\nreply: {reply}");
    }
    Ok(())
}
