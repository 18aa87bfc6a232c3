//! The part that calls `trt`.

use trt::{
    Builder, Cache, ContextOptions, Device, Engine, Error, Onnx, OwnedInput, Plan, Pool, Result,
    ShapeRange, half::f16, ndarray::ArrayD,
};

/// Builds a plan whose inputs all have these shapes, unless it is in the cache.
pub fn build(device: &Device, model: &Onnx, shapes: &ShapeRange, fp16: bool) -> Result<Plan> {
    let mut builder = Builder::new(device).fp16(fp16);
    for input in model.inputs() {
        builder = builder.shape(&input.name, shapes.clone());
    }
    builder.build_cached(model, &Cache::default())
}

pub struct Gpu {
    pub engine: Engine,
    pub options: ContextOptions,
    pool: Pool,
}

impl Gpu {
    /// Makes two contexts, so that one copies while the other computes, each with a graph per shape.
    pub fn new(engine: Engine, profile: usize, shapes: usize) -> Result<Self> {
        let options = ContextOptions::new().profile(profile).graphs(shapes);
        let first = engine.context_with(&options)?;
        let pool = match engine.context_with(&options) {
            // TensorRT 8 allows one for each profile, and a small GPU may have room for only one.
            Err(Error::Unsupported { .. } | Error::OutOfMemory { .. }) => {
                Pool::from_contexts([first])
            }
            second => Pool::from_contexts([first, second?]),
        }?;
        Ok(Self { engine, options, pool })
    }

    /// Captures the graphs for the shape of these inputs.
    pub fn warm_up(&self, inputs: &[(&str, OwnedInput)]) -> Result<()> {
        self.pool.warm_up(inputs.iter().map(|(name, input)| (name, input.as_input())))
    }

    /// Runs one batch, on any thread, and returns the named outputs.
    pub fn run(&self, inputs: &[(&str, OwnedInput)], names: &[String]) -> Result<Vec<ArrayD<f32>>> {
        let mut context = self.pool.get()?;
        let outputs = context.run(inputs.iter().map(|(name, input)| (name, input.as_input())))?;
        let read = |name: &String| match outputs.view(name) {
            Err(Error::WrongType { .. }) => Ok(outputs.view(name)?.mapv(f16::to_f32)),
            floats => Ok(floats?.to_owned()),
        };
        names.iter().map(read).collect()
    }
}
