//! Running an engine on batches from several threads.

use std::{
    mem,
    sync::{Mutex, PoisonError},
};

use trt::{
    ContextOptions, Engine, Error, OwnedInput, Pool, Result,
    half::{f16, slice::HalfFloatSliceExt},
    ndarray::{ArcArray, ArrayD, ArrayViewD, Ix3},
};

/// A batch's rows, and its length in tokens.
type Shape = (usize, usize);

/// How many outputs are kept for their memory.
const SPARE_OUTPUTS: usize = 6;

/// An engine, and the contexts that run it.
pub struct Gpu {
    pub engine: Engine,
    /// The profile for every shape that has none of its own.
    general: Profile,
    fixed: Vec<(Shape, Profile)>,
    /// Earlier outputs, whose memory is used again once nobody reads them. Fresh memory would have
    /// to be paged in while a context waits.
    spare: Mutex<Vec<ArcArray<f32, Ix3>>>,
}

/// One of the engine's optimisation profiles.
struct Profile {
    options: ContextOptions,
    /// Its contexts, once it has been used. Making the first may compile kernels for seconds.
    pool: Mutex<Option<Pool>>,
}

impl Profile {
    fn new(index: usize, shapes: usize) -> Self {
        Self {
            options: ContextOptions::new().profile(index).graphs(shapes),
            pool: Mutex::default(),
        }
    }

    /// Its two contexts, of which one can copy while the other computes.
    fn pool(&self, engine: &Engine) -> Result<Pool> {
        let mut pool = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = &*pool {
            return Ok(pool.clone());
        }
        let first = engine.context_with(&self.options)?;
        let made = match engine.context_with(&self.options) {
            // TensorRT 8 allows only one context for a profile, and a small GPU may lack the room.
            Err(Error::Unsupported { .. } | Error::OutOfMemory { .. }) => {
                Pool::from_contexts([first])
            }
            second => Pool::from_contexts([first, second?]),
        }?;
        Ok(pool.insert(made).clone())
    }
}

impl Gpu {
    /// Runs batches with this optimisation `profile`, keeping a CUDA graph for each of `shapes`
    /// shapes. The profiles that follow it are for the shapes in `fixed`, one each.
    pub fn new(engine: Engine, profile: usize, shapes: usize, fixed: &[Shape]) -> Result<Self> {
        let general = Profile::new(profile, shapes);
        // An engine that cannot run fails here, and not in a caller's first batch.
        general.pool(&engine)?;
        let fixed = fixed.iter().copied().zip((profile + 1..).map(|index| Profile::new(index, 1)));
        Ok(Self { engine, general, fixed: fixed.collect(), spare: Mutex::default() })
    }

    fn profile(&self, shape: Shape) -> &Profile {
        self.fixed.iter().find(|(own, _)| *own == shape).map_or(&self.general, |(_, found)| found)
    }

    /// The options of the contexts that run this shape, with which the benchmark makes one more.
    pub fn options(&self, shape: Shape) -> &ContextOptions {
        &self.profile(shape).options
    }

    /// Captures each context's CUDA graph for these inputs, which have this shape.
    pub fn warm_up(&self, shape: Shape, inputs: &[(&str, OwnedInput)]) -> Result<()> {
        let pool = self.profile(shape).pool(&self.engine)?;
        pool.warm_up(inputs.iter().map(|(name, input)| (name, input.as_input())))
    }

    /// Offers an output's memory for a later one.
    pub fn recycle(&self, output: &ArcArray<f32, Ix3>) {
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        if spare.len() < SPARE_OUTPUTS {
            spare.push(output.clone());
        }
    }

    /// The memory of an output that nobody reads any more, if there is one.
    fn spare_memory(&self) -> Option<Vec<f32>> {
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let index = spare.iter().position(ArcArray::is_unique)?;
        Some(spare.swap_remove(index).into_owned().into_raw_vec_and_offset().0)
    }

    /// Runs one batch on the next free context, and returns the outputs in `names` as `f32`.
    pub fn run(
        &self,
        shape: Shape,
        inputs: &[(&str, OwnedInput)],
        names: &[String],
    ) -> Result<Vec<ArrayD<f32>>> {
        let mut memory = self.spare_memory().unwrap_or_default();
        let mut context = self.profile(shape).pool(&self.engine)?.get()?;
        let outputs = context.run(inputs.iter().map(|(name, input)| (name, input.as_input())))?;
        let read = |name: &String| {
            let mut values = mem::take(&mut memory);
            let shape = match outputs.view(name) {
                Err(Error::WrongType { .. }) => {
                    let halves: ArrayViewD<f16> = outputs.view(name)?;
                    values.resize(halves.len(), 0.0);
                    // A whole slice is converted eight values at a time.
                    halves
                        .as_slice()
                        .expect("an output is in order")
                        .convert_to_f32_slice(&mut values);
                    halves.raw_dim()
                }
                floats => {
                    let floats: ArrayViewD<f32> = floats?;
                    let floats = floats.as_standard_layout();
                    values.clear();
                    values.extend_from_slice(floats.as_slice().expect("it is in order"));
                    floats.raw_dim()
                }
            };
            Ok(ArrayD::from_shape_vec(shape, values).expect("it has as many values"))
        };
        names.iter().map(read).collect()
    }
}
