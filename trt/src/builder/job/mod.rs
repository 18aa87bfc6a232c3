//! One build in TensorRT: parse the model, configure the builder, and serialise the plan.

mod search;
mod settings;

use std::{os::unix::ffi::OsStrExt, pin::Pin, sync::Arc};

use trt_sys::{
    Callbacks, Exception, Library,
    ffi::{self, Feature},
};

use super::{Builder, TacticSource, explain, hooks::Hooks, precision::Typing, profiles};
use crate::{
    Device, Error, Flavor, Onnx, Result, Target,
    exit::Inside,
    files, plugin,
    tensorrt::{Native, call, log},
};

/// A model that TensorRT has parsed, with the builder that will turn it into a plan.
pub(super) struct Job<'a> {
    native: Native<ffi::Build>,
    hooks: Arc<Hooks>,
    builder: &'a Builder,
    library: &'static Library,
    typing: Typing,
    /// The sources from cuBLAS and cuDNN that this job has turned on.
    vendor_sources: Vec<TacticSource>,
    /// The parser refers to the model's bytes, so they are borrowed for as long as it lives.
    model: &'a Onnx,
}

impl<'a> Job<'a> {
    /// Creates TensorRT's builder and parses `model`. An error names the nodes that did not parse.
    pub(super) fn parse(
        builder: &'a Builder,
        library: &'static Library,
        typing: Typing,
        model: &'a Onnx,
    ) -> Result<Self> {
        let _inside = Inside::enter();
        let (device, parser) = (builder.device.as_ref(), library.parser()?);
        // The parser turns some operators into NVIDIA's plugins, but from TensorRT 10 on it leaves
        // registering them to its caller.
        if library.release().flavor != Flavor::Rtx {
            plugin::register_stock(library);
        }
        let is_strong =
            typing == Typing::Strong && library.api().supports(Feature::StrongTypingOption);
        let hooks = Arc::new(Hooks::new(
            builder.watcher.clone(),
            device.cloned().zip(builder.batches.clone()),
        ));
        // SAFETY: `create_build` needs the parser of the same library as the API, and both come
        // from `library`.
        let native = call(device, "starting a build", || unsafe {
            ffi::create_build(library.api(), parser, is_strong, trt_sys::Hooks::new(hooks.clone()))
        })?;
        let native = Native::new(device, native);
        let vendor_sources = Vec::new();
        let mut job = Self { native, hooks, builder, library, typing, vendor_sources, model };

        let path = model.path().map_or(&[][..], |path| path.as_os_str().as_bytes());
        let (parsed, log) = job.call("parsing the model", |build| {
            // SAFETY: `parse` may be called once, and the model must outlive the build. The build
            // was created just above, and the job that owns it borrows `model`.
            let (parsed, log) = log::capture(|| unsafe { build.parse(model.as_bytes(), path) });
            Ok((parsed?, log))
        })?;
        if parsed {
            return Ok(job);
        }
        device.map_or(Ok(()), Device::probe)?;
        let node = |index: i32| model.node_descriptions().nth(index.try_into().ok()?);
        let describe = |error: &ffi::ParseError| match node(error.node) {
            Some(node) => format!("{node}: {}", error.text.trim()),
            None => error.text.trim().into(),
        };
        let errors = job.call("reading the parser's errors", |build| build.parse_errors())?;
        let mut problems: Vec<_> = errors.iter().take(5).map(describe).collect();
        if problems.is_empty() {
            problems.push(log.summary());
        }
        Err(explain::parse_failure(library.release(), model, problems))
    }

    /// Calls TensorRT's builder. If that fails, the error says that trt was `doing` this.
    fn call<T>(
        &mut self,
        doing: &'static str,
        function: impl FnOnce(Pin<&mut ffi::Build>) -> Result<T, Exception>,
    ) -> Result<T> {
        call(self.builder.device.as_ref(), doing, || function(self.native.get_mut()))
    }

    /// Makes a call that changes one of the builder's settings.
    fn set(
        &mut self,
        function: impl FnOnce(Pin<&mut ffi::Build>) -> Result<(), Exception>,
    ) -> Result<()> {
        self.call("configuring the build", function)
    }

    /// Configures and runs the build, and returns the plan's bytes.
    ///
    /// `original` is the model before any rewriting, whose nodes the user's patterns name.
    pub(super) fn run(mut self, target: &Target, original: &Onnx) -> Result<Vec<u8>> {
        let inputs = self.call("reading the network's inputs", |build| build.inputs())?;
        let options = &self.builder.options;
        for shapes in [&options.shapes].into_iter().chain(&options.more_profiles) {
            let ranges = profiles::ranges(&inputs, shapes)
                .map_err(|error| explain::shape_failure(self.model, error))?;
            // TensorRT 8.5 and 8.6 need a profile, even an empty one, if an output's shape depends
            // on the data.
            let release = self.library.interface();
            if !ranges.is_empty() || (release.major == 8 && release.minor >= 5) {
                self.set(|build| build.add_profile(&ranges))?;
            }
        }
        // TensorRT does not document how it reads a calibration batch for any other kind of input.
        let is_plain = |input: &&ffi::NetworkInput| {
            !input.is_shape && matches!(input.data_type, ffi::DataType::F32 | ffi::DataType::I32)
        };
        let calibrates = options.calibration.is_some() && self.typing == Typing::Weak;
        if let Some(input) = inputs.iter().find(|input| calibrates && !is_plain(input)) {
            let what = format!("calibrating with input {:?}", input.name);
            return Err(Error::unsupported(
                what,
                "export the model with fp32 or int32 inputs, and no shape tensor",
            ));
        }
        self.set_target(target)?;
        if self.library.api().supports(Feature::ProfileSharingOption) && !options.shapes.is_empty()
        {
            self.set(ffi::Build::share_profiles)?;
        }
        let layers = self.call("reading the network's layers", |build| build.layers())?;
        self.set_precision(original, &layers)?;
        self.set_formats()?;
        self.set_flags()?;
        self.set_dla()?;
        self.set_search()?;
        let is_8 = self.library.release().major == 8;
        // Plugins need these sources from the start: with one off, every plugin gets a null handle
        // of that library.
        self.set_vendor_sources(is_8 && layers.iter().any(|layer| layer.is_plugin))?;

        let usual: Vec<_> =
            inputs.iter().map(|input| profiles::usual(input, &options.shapes)).collect();
        let mut built = self.serialize(usual.clone());
        if let (true, Err(error @ Error::TensorRt { .. })) = (is_8, &built) {
            // The installed cuBLAS or cuDNN may be for another CUDA than the one that TensorRT
            // needs.
            if !self.vendor_sources.is_empty()
                && error.to_string().contains("Unable to load library")
            {
                tracing::warn!("trying again without cuBLAS and cuDNN, which plugins then lack");
                self.set_vendor_sources(false)?;
                built = self.serialize(usual);
            } else if self.set_vendor_sources(true)? {
                tracing::info!("trying again with cuBLAS and cuDNN");
                built = self.serialize(usual);
            }
        }
        if let Some((path, scales)) =
            self.builder.calibration_cache.as_ref().zip(self.hooks.take_scales())
        {
            files::commit(files::stage(path, &[&scales])?, path)?;
        }
        // TensorRT-RTX has the driver compile the kernels that refit a plan, and says only where
        // that failed.
        if (options.refittable || options.strip_weights)
            && let Err(Error::TensorRt { message, .. }) = &built
            && ["graph_jit", "error 222"].iter().any(|sign| message.contains(sign))
        {
            return Err(Error::unsupported(
                format!(
                    "building a plan to refit with {} and this driver, or none,",
                    self.library.release()
                ),
                "build on a GPU whose driver is as new as TensorRT-RTX's CUDA, or with its build for CUDA 12",
            ));
        }
        let bytes = built
            .map_err(|error| explain::build_failure(self.library.release(), self.model, error))?;
        self.timing_cache().map_or(Ok(()), |path| self.save_timings(path))?;
        Ok(bytes)
    }

    /// Has TensorRT build the plan. `usual` holds each input at the shape that a calibration batch
    /// has.
    fn serialize(&mut self, usual: Vec<crate::TensorInfo>) -> Result<Vec<u8>> {
        // A release that reports no progress is shown as one phase of one step.
        const WHOLE: &str = "Building";
        let is_watched = self.builder.watcher.is_some();
        let is_silent = !self.library.api().supports(Feature::Progress);
        if is_watched && !is_silent {
            self.set(ffi::Build::report_progress)?;
        }
        if is_silent {
            self.hooks.phase_start(WHOLE, 1);
            self.hooks.check()?;
        }
        self.hooks.expect_inputs(usual);
        let built = plugin::watch_other_threads(|| {
            self.call("building the plan", |build| Ok(build.serialize()?.bytes().to_vec()))
        });
        if is_silent && built.is_ok() {
            self.hooks.phase_step(WHOLE, 0);
        }
        self.hooks.phase_finish(WHOLE);
        self.hooks.check().and(built)
    }
}
