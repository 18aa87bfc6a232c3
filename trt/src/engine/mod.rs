//! A plan loaded onto a GPU.

mod kernels;
mod layout;
mod profile;
pub(crate) mod race;
mod signature;
mod weights;

use std::{
    cell::Cell,
    collections::BTreeMap,
    fmt,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use kernels::Kernels;
pub(crate) use layout::Layout;
pub(crate) use profile::Profile;
use profile::Users;
use race::Race;
use signature::{Placement, Signature};
use trt_sys::{
    Hooks, Library,
    ffi::{self, Feature},
};

use crate::{
    Builder, Context, ContextOptions, Device, Error, LoadOptions, Plan, PlanProblem, Result,
    ShapeRange, Target, TensorInfo, Verification, fit, lock,
    plan::gate::Gate,
    plugin, tensor,
    tensorrt::{self, Native, call, diagnose, log, trial},
};

/// A model that is ready to run on a GPU. Clones are cheap, and any thread may use one.
///
/// Every way of making one refuses a plan built for another model of GPU; see [`LoadOptions`].
///
/// ```no_run
/// use trt::{Device, Engine};
///
/// let engine = Engine::load(&Device::new(0)?, "yolov5n.plan")?;
/// for input in engine.inputs() {
///     println!("{input}"); // as in: images f16 1x3x640x640
/// }
/// let mut context = engine.context()?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    natives: Mutex<Natives>,
    /// Held while a context is made or destroyed, or may compile kernels. Each changes the engine.
    context_lock: Arc<Mutex<()>>,
    /// Whether this TensorRT compiles kernels when the engine first runs, as TensorRT-RTX does.
    compiles: bool,
    device: Device,
    signature: Signature,
    target: Option<Target>,
    verification: Verification,
    kernels: Option<Kernels>,
    /// The plan without its bytes. One that came from the cache is kept there by this.
    plan: Plan,
    /// Whether its runs may be CUDA graphs. Those on a DLA, or that stream weights, may not.
    can_capture: bool,
    race: Race,
    /// Whether a refit failed after it had begun to change the weights.
    is_torn: bool,
    /// `None` where any number of contexts may share a profile.
    profiles: Option<Users>,
}

/// Fields drop in order, and a runtime must outlive its engine.
struct Natives {
    engine: Native<ffi::Engine>,
    _runtime: Native<ffi::Runtime>,
}

impl Engine {
    /// Loads a `.plan` or `.engine` file.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        Self::from_plan(device, &Plan::read(path)?, &LoadOptions::new())
    }

    /// Loads a plan that is in memory.
    ///
    /// ```no_run
    /// let bytes = std::fs::read("model.plan")?;
    /// let engine = trt::Engine::from_bytes(&trt::Device::new(0)?, bytes)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_bytes(device: &Device, bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::from_plan(device, &Plan::from_bytes(bytes)?, &LoadOptions::new())
    }

    /// Loads an ONNX model. Its plan is built once and kept in the default [`Cache`](crate::Cache).
    ///
    /// A dynamic first axis takes 1 to 8. For other dynamic axes, or for fp16, use
    /// [`Builder::load`].
    ///
    /// ```no_run
    /// let engine = trt::Engine::from_onnx(&trt::Device::new(0)?, "resnet50.onnx")?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn from_onnx(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        Builder::new(device).load(path)
    }

    /// Loads a plan, with options. The plan can be dropped afterwards.
    ///
    /// ```no_run
    /// use trt::{Device, Engine, LoadOptions, Plan};
    ///
    /// // Refuse the plan unless it is known to be built for this model of GPU.
    /// let options = LoadOptions::new().require_verified(true);
    /// let engine = Engine::from_plan(&Device::new(0)?, &Plan::read("model.plan")?, &options)?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn from_plan(device: &Device, plan: &Plan, options: &LoadOptions) -> Result<Self> {
        plan.check()?;
        let library = tensorrt::library()?;
        let gate = Gate { plan, device: device.model(), options };
        gate.before(library.release())?;
        fit::check(library, device.model())?;
        plugin::check(device.model())?;
        trial::pass(library, Some(device.index()))?;

        let (natives, log) = deserialize(library, device, &gate)?;
        let native = natives.engine.get();
        let name = call(device, "reading the engine's name", || native.name())?;
        // The record has been checked already. It can be edited, so the name must pass too.
        let named = Target::from_label(&name);
        let verification = gate.after(named.as_ref().or(plan.target()), &log)?;
        let target = plan.target().cloned().or(named);
        let is_stripped =
            call(device, "asking whether the engine has its weights", || native.lacks_weights())?;
        if is_stripped && options.refit.is_none() {
            return Err(plan.refuse(PlanProblem::Stripped));
        }
        // SAFETY: the engine has just been loaded, so it has no context.
        let is_streaming = unsafe { weights::limit(device, native, options.weight_budget) }?;
        let signature = call(device, "reading the engine's tensors", || {
            Signature::read(native, device.is_integrated())
        })?;

        let compiles = library.api().supports(Feature::KernelCache);
        let kernels =
            if compiles { Kernels::restore(device, plan, &options.cache, native)? } else { None };
        let mut engine = Self(Arc::new(Inner {
            profiles: Users::of(&signature, library, plan.release()),
            natives: Mutex::new(natives),
            context_lock: Arc::default(),
            compiles,
            device: device.clone(),
            signature,
            target,
            verification,
            kernels,
            plan: plan.without_bytes(),
            can_capture: !is_streaming && gate.dla_core().is_none(),
            race: Race::of(library.release(), device, plan),
            is_torn: false,
        }));
        options.refit.iter().try_for_each(|weights| engine.refit_with(weights, is_stripped))?;
        Ok(engine)
    }

    /// Makes a context, which runs the engine.
    pub fn context(&self) -> Result<Context> {
        self.context_with(&ContextOptions::new())
    }

    /// Makes a context, with options.
    pub fn context_with(&self, options: &ContextOptions) -> Result<Context> {
        self.check_whole()?;
        Context::new(self, options)
    }

    /// Its inputs. A tensor in a vectorised or channel-last format has the shape of its memory,
    /// such as `N x H x W x 8` for three channels in `HWC8`; the padding must be zeros.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.tensors()[..self.0.signature.input_count]
    }

    /// Its outputs.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.tensors()[self.0.signature.input_count..]
    }

    /// The shapes that an input may have, in the first optimisation profile.
    pub fn input_range(&self, name: &str) -> Result<&ShapeRange> {
        self.profile_range(0, name)
    }

    /// How many optimisation profiles it has; at least one.
    pub fn profile_count(&self) -> usize {
        self.0.signature.ranges.len()
    }

    /// The shapes that an input may have in one optimisation profile.
    ///
    /// ```no_run
    /// # fn f(engine: trt::Engine) -> trt::Result<()> {
    /// for profile in 0..engine.profile_count() {
    ///     println!("profile {profile} takes {}", engine.profile_range(profile, "input_ids")?);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn profile_range(&self, profile: usize, name: &str) -> Result<&ShapeRange> {
        self.check_profile(profile)?;
        Ok(&self.0.signature.ranges[profile][tensor::find(self.inputs(), "input", name)?])
    }

    /// TensorRT's description of its layers. They are only names unless the plan was built with
    /// [`Builder::detailed_layers`]. It needs TensorRT 8.2.
    pub fn layers_json(&self) -> Result<String> {
        tensorrt::require(Feature::Inspector, "the engine inspector", (8, 2))?;
        call(self.device(), "inspecting the engine", || {
            lock(&self.0.natives).engine.get().inspect()
        })
    }

    /// The GPU that it is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The GPUs that it was built for, if trt built it.
    pub fn target(&self) -> Option<&Target> {
        self.0.target.as_ref()
    }

    /// Whether it is known to be built for its GPU.
    pub fn verification(&self) -> Verification {
        self.0.verification
    }

    /// Its plan's [`metadata`](Plan::metadata).
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.0.plan.metadata()
    }

    /// The inputs, then the outputs.
    pub(crate) fn tensors(&self) -> &[TensorInfo] {
        &self.0.signature.tensors
    }

    /// TensorRT's number for one of [`Self::tensors`].
    pub(crate) fn native_index(&self, index: usize) -> usize {
        self.0.signature.native_indices[index]
    }

    pub(crate) fn has_implicit_batch(&self) -> bool {
        self.0.signature.implicit_batch
    }

    pub(crate) fn placement(&self, index: usize) -> Placement {
        self.0.signature.placements[index]
    }

    fn check_profile(&self, index: usize) -> Result<()> {
        let count = self.profile_count();
        if index < count { Ok(()) } else { Err(Error::NoSuchProfile { index, count }) }
    }

    pub(crate) fn can_capture(&self) -> bool {
        self.0.can_capture
    }

    pub(crate) fn race(&self) -> Race {
        self.0.race
    }

    /// The bytes of device memory in which a context keeps the tensors between layers.
    pub fn scratch_size(&self) -> Result<usize> {
        let asked = || lock(&self.0.natives).engine.get().scratch_size();
        Ok(call(self.device(), "asking for the engine's memory needs", asked)? as usize)
    }

    /// Makes a context and lets `set_up` select its profile, with no other made in between: on
    /// TensorRT 8 a new context takes the first profile if that is free.
    ///
    /// # Safety
    /// A [`Profile`] of this engine outlives the context.
    pub(crate) unsafe fn create_context(
        &self,
        hooks: Box<Hooks>,
        set_up: impl FnOnce(&mut Native<ffi::Context>) -> Result<()>,
    ) -> Result<Native<ffi::Context>> {
        let (natives, device) = (lock(&self.0.natives), self.device());
        let _one_at_a_time = lock(&self.0.context_lock);
        let engine = natives.engine.get();
        // SAFETY: the engine must outlive the context. The caller guarantees that a profile does,
        // and a profile holds a clone of this engine.
        let created = call(device, "creating an execution context", || unsafe {
            engine.create_context(hooks)
        })?;
        let mut context = Native::new(device, created);
        set_up(&mut context)?;
        // Later, other contexts may be compiling into the cache; the engine's drop saves theirs.
        if let Some(kernels) =
            self.0.kernels.as_ref().filter(|_| Arc::strong_count(&self.0.context_lock) == 1)
        {
            kernels.save(device, engine);
        }
        Ok(context.destroyed_under(self.0.context_lock.clone()))
    }

    /// The lock to hold during a call that may compile kernels.
    ///
    /// An engine's contexts share one cache of kernels, which TensorRT-RTX does not promise to
    /// guard.
    pub(crate) fn turn_to_compile(&self) -> Option<MutexGuard<'_, ()>> {
        self.0.compiles.then(|| lock(&self.0.context_lock))
    }

    /// Says that a run with new shapes may have compiled kernels.
    pub(crate) fn note_new_kernels(&self) {
        self.0.kernels.iter().for_each(Kernels::mark_changed);
    }
}

/// Has TensorRT load the plan, and returns what it logged, which may warn of another GPU model.
///
/// If a plugin is missing, NVIDIA's own plugins are registered and the plan is tried again.
fn deserialize(
    library: &'static Library,
    device: &Device,
    gate: &Gate,
) -> Result<(Natives, log::Log)> {
    thread_local!(static IS_LOADING: Cell<bool> = const { Cell::new(false) });
    if IS_LOADING.get() {
        let what = "loading an engine from inside a plugin";
        return Err(Error::unsupported(what, "load it first, and keep it in a static"));
    }
    // TensorRT may warn from a thread of its own, so only one load at a time can own the warning.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);
    let runtime = call(device, "creating a runtime", || ffi::create_runtime(library.api()))?;
    let mut runtime = Native::new(device, runtime);
    if gate.options.allow_host_code {
        call(device, "allowing host code", || runtime.get_mut().allow_host_code())?;
    }
    if let Some(core) = gate.dla_core() {
        let cores = call(device, "counting the DLA cores", || runtime.get().dla_cores())?;
        let core = fit::dla_core(core, cores)?;
        call(device, "choosing a DLA core", || runtime.get_mut().set_dla_core(core))?;
    }
    let (plan, table) = (gate.plan.as_bytes(), library.table_for(gate.plan.release()));

    let _current = device.enter()?;
    // SAFETY: the crate's promise is for plans that TensorRT built, and this one has passed every
    // check for damage. `Natives` drops the engine before the runtime.
    let mut load = || log::capture(|| unsafe { runtime.get_mut().deserialize(plan, table) });
    // No panic can come between the two, since each of TensorRT's callbacks catches its own.
    let mut attempt = || {
        IS_LOADING.set(true);
        let loaded = load();
        IS_LOADING.set(false);
        loaded
    };
    let (mut result, mut log) = plugin::watch(Some(device), &mut attempt)?;
    if result.is_err() && log.find(&["plugin"]).is_some() && plugin::register_stock(library) {
        (result, log) = plugin::watch(Some(device), attempt)?;
    }
    match result {
        Ok(engine) => Ok((Natives { engine: Native::new(device, engine), _runtime: runtime }, log)),
        Err(exception) => {
            Err(match diagnose(Some(device), "loading the plan", exception.what(), &log) {
                Error::TensorRt { call, .. } => gate.rejected(library.release(), &call, &log),
                known => known,
            })
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(kernels) = self.kernels.as_ref().filter(|kernels| kernels.has_changed()) {
            kernels.save(&self.device, lock(&self.natives).engine.get());
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Engine");
        fields.field("inputs", &self.inputs()).field("outputs", &self.outputs());
        fields.field("on", self.device()).finish()
    }
}
