//! How a context runs.

use super::Scratch;

/// The options of [`Engine::context_with`](crate::Engine::context_with).
///
/// ```no_run
/// # fn f(engine: trt::Engine, x: trt::ndarray::Array2<f32>) -> trt::Result<()> {
/// let mut context = engine.context_with(&trt::ContextOptions::new().timing(true))?;
/// let timing = context.run([("x", &x)])?.timing().expect("it was asked for");
/// println!("the engine took {:?}", timing.compute);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ContextOptions {
    pub(crate) profile: Option<usize>,
    pub(super) graphs: usize,
    pub(super) timing: bool,
    pub(super) layer_times: bool,
    pub(super) scratch: Option<Scratch>,
}

impl Default for ContextOptions {
    fn default() -> Self {
        Self { profile: None, graphs: 8, timing: false, layer_times: false, scratch: None }
    }
}

impl ContextOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The optimisation profile. The default is the first, or on TensorRT 8 the first that is free.
    pub fn profile(mut self, index: usize) -> Self {
        self.profile = Some(index);
        self
    }

    /// How many CUDA graphs to keep, one for each recent set of shapes and device addresses. The
    /// default is 8, and 0 turns graphs off.
    pub fn graphs(mut self, most: usize) -> Self {
        self.graphs = most;
        self
    }

    /// Runs in this scratch memory, which other contexts may share. By default a context allocates
    /// its own.
    pub fn scratch(mut self, scratch: Scratch) -> Self {
        self.scratch = Some(scratch);
        self
    }

    /// Measures each run's stages, for [`Outputs::timing`](crate::Outputs::timing).
    pub fn timing(mut self, on: bool) -> Self {
        self.timing = on;
        self
    }

    /// Measures each layer, for [`Outputs::layer_times`](crate::Outputs::layer_times). This slows
    /// runs and turns graphs off. It needs TensorRT 8.2.
    pub fn layer_times(mut self, on: bool) -> Self {
        self.layer_times = on;
        self
    }
}
