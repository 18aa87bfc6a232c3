//! How a plan is loaded.

use crate::{Cache, Weights};

/// How a plan is loaded. The default refuses a plan that was built for another GPU.
///
/// ```no_run
/// use trt::{Device, Engine, LoadOptions, Plan};
///
/// let options = LoadOptions::new().require_verified(true);
/// let engine = Engine::from_plan(&Device::new(0)?, &Plan::read("model.plan")?, &options)?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct LoadOptions {
    pub(super) allow_other_device: bool,
    pub(super) require_verified: bool,
    pub(crate) allow_host_code: bool,
    pub(crate) cache: Cache,
    pub(crate) dla_core: Option<u32>,
    pub(crate) weight_budget: WeightBudget,
    pub(crate) refit: Option<Weights>,
}

impl LoadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads a plan built for another model of GPU with the same architecture. NVIDIA does not
    /// support that: it may be slow, fault or hang.
    pub fn allow_other_device(mut self, allow: bool) -> Self {
        self.allow_other_device = allow;
        self
    }

    /// Refuses a plan if nothing can tell which GPU it was built for. By default such a plan loads,
    /// as [`Verification::Unverified`](crate::Verification::Unverified).
    pub fn require_verified(mut self, require: bool) -> Self {
        self.require_verified = require;
        self
    }

    /// Loads a plan that contains code for the CPU, and so runs that code. A version-compatible
    /// plan may contain its own runtime, and any plan may contain its plugins.
    pub fn allow_host_code(mut self, allow: bool) -> Self {
        self.allow_host_code = allow;
        self
    }

    /// Sets where the kernels that TensorRT-RTX compiles for the plan are kept between runs.
    pub fn cache(mut self, cache: Cache) -> Self {
        self.cache = cache;
        self
    }

    /// Chooses the core for a plan that was built for a DLA. The default is the one that it was
    /// built on, if its record says, and otherwise the first.
    pub fn dla_core(mut self, core: u32) -> Self {
        self.dla_core = Some(core);
        self
    }

    /// Limits the weights on the GPU, for a plan built with
    /// [`Builder::weight_streaming`](crate::Builder::weight_streaming). It needs TensorRT 10.1.
    ///
    /// ```
    /// use trt::{LoadOptions, WeightBudget};
    ///
    /// let options = LoadOptions::new().weight_budget(WeightBudget::Bytes(2 << 30));
    /// ```
    pub fn weight_budget(mut self, budget: WeightBudget) -> Self {
        self.weight_budget = budget;
        self
    }

    /// Puts these weights into the engine as it is loaded. A stripped plan needs this.
    ///
    /// ```no_run
    /// use trt::{Device, Engine, LoadOptions, Onnx, Plan, Weights};
    ///
    /// let options = LoadOptions::new().refit(Weights::from_onnx(Onnx::read("model.onnx")?));
    /// let engine = Engine::from_plan(&Device::new(0)?, &Plan::read("stripped.plan")?, &options)?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn refit(mut self, weights: Weights) -> Self {
        self.refit = Some(weights);
        self
    }
}

/// How much of an engine's weights stays on the GPU. Each run fetches the rest from the host, which
/// is slower, and cannot be a CUDA graph.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub enum WeightBudget {
    /// All of them.
    #[default]
    Off,
    /// As much as TensorRT finds room for.
    Automatic,
    /// At most this many bytes.
    Bytes(u64),
    /// This share, from 0 to 100, of the weights that can be streamed.
    Percent(f64),
}
