//! Building a plan from an ONNX model.
//!
//! [`Builder`] checks what it can before TensorRT is involved, rewrites the model where the release
//! needs that, and looks in the cache. A [`Job`] then makes the calls to TensorRT.

mod calibration;
mod choice;
mod deployment;
mod explain;
mod hooks;
mod job;
mod memory;
mod misread;
mod options;
mod precision;
mod profiles;
mod rewrite;
mod support;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

pub use calibration::CalibrationCache;
pub use deployment::{DlaPool, TensorFormat};
pub use hooks::Progress;
use job::Job;
use options::Options;
pub use options::TacticSource;
use precision::Typing;
pub(crate) use rewrite::Rewrite;
use trt_sys::{Library, ffi::Feature};

use crate::{
    Cache, Device, Engine, Error, Flavor, LoadOptions, Onnx, Plan, Result, Target, TensorInfo,
    cuda::ComputeCapability,
    fit, host,
    plan::record::{self, Checksum, Record, Source},
    plugin,
    refit::Origin,
    tensorrt::{self, trial},
};

/// The version of trt's own build rules that applies to this build. It is part of the cache's key.
///
/// Raise it when the same options come to mean a different plan, so that cached plans are built
/// again. A build can take half an hour, so raise it only for the builds whose plans would differ.
fn policy(library: &Library, options: &Options, model: &Onnx) -> u32 {
    let has = |feature| library.api().supports(feature);
    let has_plugins = !plugin::hashes().is_empty() || model.has_stock_plugins();
    let differs = has(Feature::Fp16Flag) && !precision::is_all_fp32(model)
        || library.release().major == 8 && has_plugins
        || has(Feature::ProfileSharingOption) && !options.shapes.is_empty();
    // The old parsers used to be given reductions whose axes they ignore.
    let is_respelled = fit::is_before_8_4(library.interface()) && model.opset() >= Some(18);
    match (is_respelled, differs) {
        // These used to be built, and gave wrong values.
        _ if misread::applies_to(model) => 5,
        (true, _) => 3,
        (false, true) => 2,
        (false, false) => 1,
    }
}

/// Builds plans from ONNX models. By default precision follows the model.
///
/// ```no_run
/// use trt::{Builder, Device, Onnx, ShapeRange};
///
/// let device = Device::new(0)?;
/// let batches = ShapeRange::new(&[1, 3, 640, 640], &[8, 3, 640, 640], &[32, 3, 640, 640]);
/// let builder = Builder::new(&device).shape("images", batches).fp16(true);
/// builder.build(&Onnx::read("yolov5n.onnx")?)?.save("yolov5n.plan")?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    device: Option<Device>,
    options: Options,
    timing_cache: Option<PathBuf>,
    watcher: Option<hooks::Watcher>,
    batches: Option<hooks::Batches>,
    scales: Option<Arc<CalibrationCache>>,
    calibration_cache: Option<PathBuf>,
}

impl Builder {
    /// A builder of plans for the model of GPU that `device` is. TensorRT times its kernels on that
    /// device.
    pub fn new(device: &Device) -> Self {
        Self { device: Some(device.clone()), ..Self::portable() }
    }

    /// A builder of plans for any GPU from sm_80 on. This needs TensorRT-RTX, but no GPU.
    ///
    /// ```no_run
    /// use trt::{Builder, Onnx};
    ///
    /// Builder::portable().build(&Onnx::read("model.onnx")?)?.save("model.plan")?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn portable() -> Self {
        Self {
            device: None,
            options: Options::default(),
            timing_cache: None,
            watcher: None,
            batches: None,
            scales: None,
            calibration_cache: None,
        }
    }

    /// The GPU that it builds for, or `None` if it is [portable](Self::portable).
    pub fn device(&self) -> Option<&Device> {
        self.device.as_ref()
    }

    /// Builds a plan, which takes from a second to many minutes.
    /// [`build_cached`](Self::build_cached) does that work only once.
    pub fn build(&self, model: &Onnx) -> Result<Plan> {
        let builder = self.with_scales_chosen(model)?;
        let (library, target) = builder.preflight()?;
        builder.build_for(library, target, model, model.sha256()?)
    }

    /// Takes the plan from `cache` if it has one for this model, these options, this GPU, this
    /// TensorRT and these plugins. Otherwise it builds the plan and adds it to the cache.
    ///
    /// ```no_run
    /// use trt::{Builder, Cache, Device, Engine, LoadOptions, Onnx};
    ///
    /// let device = Device::new(0)?;
    /// let model = Onnx::read("model.onnx")?;
    /// let plan = Builder::new(&device).fp16(true).build_cached(&model, &Cache::default())?;
    /// let engine = Engine::from_plan(&device, &plan, &LoadOptions::new())?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn build_cached(&self, model: &Onnx, cache: &Cache) -> Result<Plan> {
        let builder = self.with_scales_chosen(model)?;
        // A plan from the cache would leave the calibration cache unwritten.
        if builder.calibration_cache.is_some() {
            return builder.build(model);
        }
        builder.find_or_build(model, cache)
    }

    /// Reads an ONNX model, builds its plan unless the default [`Cache`] has it, and loads that.
    ///
    /// ```no_run
    /// use trt::{Builder, Device, ShapeRange};
    ///
    /// let sizes = ShapeRange::new(&[1, 3, 320, 320], &[1, 3, 640, 640], &[4, 3, 1280, 1280]);
    /// let engine = Builder::new(&Device::new(0)?).shape("images", sizes).load("yolov5n.onnx")?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    ///
    /// An input with no range, of which only the first axis is dynamic, takes batches of 1 to 8.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Engine> {
        let model = Onnx::read(path)?;
        let device = self.device.clone().map_or_else(|| Device::new(0), Ok)?;
        let plan =
            self.clone().with_usual_batches(&model).build_cached(&model, &Cache::default())?;
        let mut options = LoadOptions::new().allow_host_code(self.options.version_compatible);
        if self.options.strip_weights {
            options = options.refit(crate::Weights::from_onnx(model));
        }
        Engine::from_plan(&device, &plan, &options)
    }

    /// Gives a range to each input that has none, if only its first axis is dynamic.
    pub(crate) fn with_usual_batches(mut self, model: &Onnx) -> Self {
        for input in model.inputs() {
            if let [None, rest @ ..] = &input.shape[..]
                && let Some(rest) = rest.iter().copied().collect::<Option<Vec<_>>>()
            {
                let [one, most] = [1, 8].map(|batch| [&[batch], &rest[..]].concat());
                let range = crate::ShapeRange::new(&one, &one, &most);
                self.options.shapes.entry(input.name.clone()).or_insert(range);
            }
        }
        self
    }

    fn find_or_build(&self, model: &Onnx, cache: &Cache) -> Result<Plan> {
        let (library, target) = self.preflight()?;
        let sha256 = model.sha256()?;
        // Two builds of one TensorRT release refuse each other's plans. They report the same
        // version, so the size of the library's file goes into the key too.
        let tensorrt = (
            [library.release(), library.interface()].map(|release| release.to_string()),
            fs::metadata(library.path()).map_or(0, |file| file.len()),
        );
        let policy = policy(library, &self.options, model);
        let platform = host::platform();
        // TensorRT reads this variable as it builds, and then leaves TF32 out.
        let is_exact = std::env::var_os("NVIDIA_TF32_OVERRIDE").is_some_and(|it| it == "0");
        let platform = if is_exact { platform + " without TF32" } else { platform };
        let key = |target: &Target| {
            let label = target.label();
            let key =
                (policy, &sha256, &self.options, label, &tensorrt, &platform, plugin::hashes());
            serde_json::to_string(&key).expect("the key has only text keys")
        };
        let build = || self.build_for(library, target.clone(), model, sha256.clone());
        // The usual entry is shared by all cards of one name, whatever their memory system.
        let shared = || cache.plan(&key(&target.with_any_memory()), build);
        let plan = shared()?;
        let (Some(device), Some(built @ Target::Device(gpu))) = (&self.device, plan.target())
        else {
            return Ok(plan);
        };
        // If the plan does not name its memory system, only TensorRT's warning on loading can tell
        // whether it suits this card. TensorRT-RTX gives no such warning.
        let is_sure = gpu.memory.is_some() || library.release().flavor == Flavor::Rtx;
        if is_sure && built.covers(device.model()) {
            return Ok(plan);
        }
        // The shared plan may be for another card of this name, so this card gets its own entry: a
        // copy of the shared plan if that passes a strict load, and otherwise a new build.
        drop(plan);
        cache.plan(&key(&target), || {
            let plan = shared()?;
            match Engine::from_plan(device, &plan, &LoadOptions::new().require_verified(true)) {
                Ok(_) => Ok(plan.found_to_suit(target.clone())),
                Err(Error::Plan { .. }) => build(),
                Err(error) => Err(error),
            }
        })
    }

    /// Finds out whether the model would build, as cheaply as possible. It is parsed, and built
    /// only in the one case where parsing is known to tell too little.
    pub(crate) fn check(&self, model: &Onnx) -> Result<()> {
        model.sha256()?;
        let (library, target) = self.preflight()?;
        let (typing, _, rewritten) = self.rewritten(library, model)?;
        let job = Job::parse(self, library, typing, rewritten.as_ref().unwrap_or(model))?;
        // TensorRT-RTX cannot build NMS, but passes over a node that leads to no output.
        if library.release().flavor == Flavor::Rtx
            && explain::nms_node(model).is_some()
            && let Err(error @ Error::Unsupported { .. }) = job.run(&target, model)
        {
            return Err(error);
        }
        Ok(())
    }

    /// Loads TensorRT and decides which GPUs the plan is for. It first refuses each combination of
    /// library, GPU and options on which TensorRT would fail obscurely or abort.
    fn preflight(&self) -> Result<(&'static Library, Target)> {
        let library = tensorrt::library()?;
        let release = library.release();
        if !library.api().supports(Feature::Builder) {
            library.parser()?;
        }
        self.options.check(library)?;
        let portable = Target::PortableFrom(ComputeCapability::sm(80));
        let Some(device) = &self.device else {
            let what = format!("a portable build without a GPU on {release}");
            let refusal = Error::unsupported(
                what,
                "point TRT_LIBRARY at TensorRT-RTX (`pip install tensorrt-rtx`), or build on a GPU \
                 and for that GPU",
            );
            return if release.flavor == Flavor::Rtx {
                trial::pass(library, None).map(|()| (library, portable))
            } else {
                Err(refusal)
            };
        };
        fit::check(library, device.model())?;
        plugin::check(device.model())?;
        trial::pass(library, Some(device.index()))?;
        match self.options.hardware_compatible {
            false => Ok((library, Target::Device(device.model().clone()))),
            true if portable.covers(device.model()) => Ok((library, portable)),
            true => Err(Error::unsupported(
                "a hardware-compatible build before sm_80",
                "build for this GPU alone",
            )),
        }
    }

    /// Chooses how TensorRT learns the precision, and makes the rewritten model that the parser
    /// gets in place of `model`, if one is needed.
    fn rewritten(
        &self,
        library: &Library,
        model: &Onnx,
    ) -> Result<(Typing, Rewrite, Option<Onnx>)> {
        misread::check(library.release(), model)?;
        let typing = Typing::of(library, &self.options, model)?;
        let rewrite = Rewrite::new(library, typing, &self.options, model)?;
        let quantized = if typing == Typing::Strong { self.quantized(model)? } else { None };
        let rewritten = rewrite.apply(quantized.as_ref().unwrap_or(model))?.or(quantized);
        Ok((typing, rewrite, rewritten))
    }

    /// Runs one build, and gives the plan its record. `sha256` is the hash of `model`.
    fn build_for(
        &self,
        library: &'static Library,
        target: Target,
        model: &Onnx,
        sha256: String,
    ) -> Result<Plan> {
        let started = Instant::now();
        let shared = memory::shared(self.device.as_ref());
        if let Some(warning) =
            shared.and_then(|free| memory::shortage(free, model.as_bytes().len()))
        {
            tracing::warn!("{warning}");
        }
        let (typing, rewrite, rewritten) = self.rewritten(library, model)?;
        let parsed = rewritten.as_ref().unwrap_or(model);
        let Options { refittable, strip_weights, io_formats, .. } = &self.options;
        let refit =
            (*refittable || *strip_weights).then(|| Origin::of(parsed, rewrite, !refittable));
        let refit = refit.transpose()?;
        let job = Job::parse(self, library, typing, parsed)?;
        tracing::info!("building {} for {target} with {}", model.name(), library.release());
        let bytes = job.run(&target, model)?;
        tracing::info!("built in {:.1} s", started.elapsed().as_secs_f64());

        let retyped = |info: &TensorInfo| {
            let data_type = io_formats.get(&info.name).map_or(info.data_type, |format| format.0);
            TensorInfo { data_type, ..info.clone() }
        };
        let record = Record {
            format: record::FORMAT,
            target,
            tensorrt: library.release().into(),
            platform: host::platform(),
            source: Source::new(model, sha256),
            options: serde_json::to_value(&self.options).expect("the options have only text keys"),
            inputs: model.inputs().iter().map(retyped).collect(),
            outputs: model.outputs().iter().map(retyped).collect(),
            metadata: model.metadata().clone(),
            graph: Some(model.outline()).filter(|it| !it.first_convolution.is_empty()),
            refit,
            fp32_convolutions: (library.release().flavor == Flavor::Rtx)
                .then(|| crate::engine::race::has_fp32_convolution(parsed)),
            plan: Checksum::of(&bytes),
        };
        Plan::new(bytes, format!("the plan of {}", model.name()), Some(record))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("device", &self.device)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
