//! Builds and runs the cases of `tools/engine/conformance.py`, through trt's public API.
//!
//! It reads a line of JSON for each case, and answers with one. Starting CUDA and TensorRT takes
//! longer than a case does, so one process serves many.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use serde::Deserialize;
use serde_json::json;
use trt::{
    Backend, Builder, Cache, DataType, Device, Engine, LoadOptions, Onnx, Plan, Result,
    SessionOptions, SessionOutputs, ShapeRange, TensorInfo,
    arrays::{
        Array, Inputs,
        npy::{self, Npy},
    },
    ndarray::IxDyn,
};

#[derive(Deserialize)]
struct Request {
    model: PathBuf,
    fp16: bool,
    /// Whether to run it on the CPU backend, which builds nothing.
    cpu: bool,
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

fn run_on_cpu(request: &Request) -> Result<Vec<Array>> {
    let mut session = SessionOptions::new().backend(Backend::Cpu).open(&request.model)?;
    let mut inputs = Vec::new();
    for mut tensor in session.inputs().iter().cloned() {
        // A session takes `f32` for a model's `f64`, which has no `DataType`.
        if tensor.data_type == DataType::Unknown {
            tensor.data_type = DataType::F32;
        }
        if let Some(path) = request.inputs.get(&tensor.name) {
            inputs.push(Npy::read(path)?.convert(&tensor)?);
        }
    }
    let declared = session.outputs().to_vec();
    let outputs = session.run(Array::as_inputs(&inputs)?)?;
    declared.into_iter().map(|tensor| widened(&outputs, tensor)).collect()
}

/// An output of a session, as `i64` if it holds integers or booleans, and otherwise as `f32`.
fn widened(
    outputs: &SessionOutputs,
    TensorInfo { name, data_type, .. }: TensorInfo,
) -> Result<Array> {
    use DataType::{Bool, F32, I8, I32, I64, U8};
    let (data_type, bytes) = if matches!(data_type, Bool | I8 | U8 | I32 | I64) {
        (I64, outputs.get::<i64, IxDyn>(&name)?.iter().flat_map(|it| it.to_le_bytes()).collect())
    } else {
        (F32, outputs.get::<f32, IxDyn>(&name)?.iter().flat_map(|it| it.to_le_bytes()).collect())
    };
    Ok(Array { shape: outputs.shape(&name)?.into(), name, data_type, bytes })
}

/// The file of each output. `device` is opened for the first case that needs it.
fn answer(request: &Request, device: &mut Option<Device>) -> Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    let Some(folder) = &request.outputs else { return build(request, None).map(|_| files) };
    let arrays = if request.cpu {
        run_on_cpu(request)?
    } else {
        let device = match device {
            Some(device) => device,
            None => device.insert(Device::new(0)?),
        };
        run(request, device, &build(request, Some(device))?)?
    };
    for (index, array) in arrays.into_iter().enumerate() {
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
