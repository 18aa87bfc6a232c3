//! Building a plan from ONNX.

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, time::Instant};

use serde::Serialize;
use trt_sys::{
    Library,
    ffi::{self, Feature},
};

use crate::{
    Cache, Device, Error, Flavor, Onnx, Plan, Result, ShapeRange, Target,
    cuda::ComputeCapability,
    fit, host,
    plan::record::{self, Checksum, Record, Source},
    plugin,
    tensor::Shape,
    tensorrt::{self, Native, call, log},
};

/// Builds plans from ONNX models. Precision follows the model: an fp16 model runs in fp16.
///
/// ```no_run
/// use trt::{Builder, Device, Onnx, ShapeRange};
///
/// let device = Device::new(0)?;
/// let batches = ShapeRange::new(&[1, 3, 640, 640], &[8, 3, 640, 640], &[32, 3, 640, 640]);
/// let plan = Builder::new(&device).shape("images", batches).build(&Onnx::read("yolov5n.onnx")?)?;
/// plan.save("yolov5n.plan")?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    device: Option<Device>,
    options: Options,
}

/// Part of the cache's key, so a new option must be left out at its default.
#[derive(Debug, Clone, Default, Serialize)]
struct Options {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    shapes: BTreeMap<String, ShapeRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace: Option<usize>,
}

impl Builder {
    /// Builds for the model of GPU that `device` is.
    pub fn new(device: &Device) -> Self {
        Self { device: Some(device.clone()), options: Options::default() }
    }

    /// Builds for any GPU from sm_80 on. This needs TensorRT-RTX, and no GPU.
    pub fn portable() -> Self {
        Self { device: None, options: Options::default() }
    }

    /// Sets the shapes of a dynamic input. Every dynamic input needs them.
    pub fn shape(mut self, input: &str, range: ShapeRange) -> Self {
        self.options.shapes.insert(input.into(), range);
        self
    }

    /// Limits the scratch memory that one layer may use.
    pub fn workspace(mut self, bytes: usize) -> Self {
        self.options.workspace = Some(bytes);
        self
    }

    /// Builds a plan, which takes from a second to many minutes.
    pub fn build(&self, model: &Onnx) -> Result<Plan> {
        let (library, target) = self.preflight()?;
        self.build_for(library, target, model, model.sha256()?)
    }

    /// Builds a plan unless `cache` has one for this model, these options, this GPU, this
    /// TensorRT and these plugins.
    pub fn build_cached(&self, model: &Onnx, cache: &Cache) -> Result<Plan> {
        let (library, target) = self.preflight()?;
        let sha256 = model.sha256()?;
        let tensorrt = library.release().to_string();
        let key =
            (&sha256, &self.options, target.label(), tensorrt, host::platform(), plugin::hashes());
        let key = serde_json::to_string(&key).expect("the key has only text keys");
        cache.plan(&key, || self.build_for(library, target, model, sha256))
    }

    /// Only parses the model.
    #[cfg(feature = "cli-support")]
    pub(crate) fn check(&self, model: &Onnx) -> Result<()> {
        self.parse(self.preflight()?.0, model).map(drop)
    }

    /// Finds what would make TensorRT fail obscurely, or abort.
    fn preflight(&self) -> Result<(&'static Library, Target)> {
        let library = tensorrt::library()?;
        let release = library.release();
        if !library.api().supports(Feature::Builder) {
            library.parser()?;
        }
        let target = match &self.device {
            Some(device) => {
                fit::check(library, device.model())?;
                plugin::check(device.model())?;
                Target::Device(device.model().clone())
            }
            None if release.flavor == Flavor::Rtx => {
                Target::PortableFrom(ComputeCapability::sm(80))
            }
            None => {
                let what = format!("building without a GPU on {release}");
                return Err(Error::unsupported(what, "build on the GPU, or use TensorRT-RTX"));
            }
        };
        Ok((library, target))
    }

    fn build_for(
        &self,
        library: &'static Library,
        target: Target,
        model: &Onnx,
        sha256: String,
    ) -> Result<Plan> {
        let (device, started) = (self.device.as_ref(), Instant::now());
        let mut build = self.parse(library, model)?;
        tracing::info!("building {} for {target} with {}", model.name(), library.release());

        let ranges =
            self.ranges(call(device, "reading the network's inputs", || build.get().inputs())?)?;
        let fp16 = model.uses_fp16() && library.api().supports(Feature::Fp16Flag);
        // 8.0 and 8.2 would otherwise allow none at all.
        let old_default =
            (library.release().major == 8 && library.release().minor < 4).then_some(256 << 20);
        let turing =
            device.is_some_and(|d| d.model().compute_capability == ComputeCapability::sm(75));
        let without_vendors = call(device, "configuring the build", || {
            build.get_mut().set_name(&target.label())?;
            if fp16 {
                build.get_mut().allow_fp16()?;
            }
            if turing {
                build.get_mut().target_turing()?;
            }
            if let Some(bytes) = self.options.workspace.or(old_default) {
                build.get_mut().set_workspace(bytes)?;
            }
            if !ranges.is_empty() {
                build.get_mut().add_profile(&ranges)?;
            }
            build.get_mut().use_vendor_libraries(false)
        })?;

        // cuBLAS and cuDNN cost a gigabyte and are often missing, so they are the second try.
        let mut built = call(device, "building the plan", || build.get_mut().serialize());
        if without_vendors
            && matches!(built, Err(Error::TensorRt { .. }))
            && fit::has_vendor_libraries()
        {
            tracing::info!("trying again with cuBLAS and cuDNN");
            built = call(device, "building the plan", || {
                build.get_mut().use_vendor_libraries(true)?;
                build.get_mut().serialize()
            });
        }
        let bytes = Native::new(device, built?).get().bytes().to_vec();
        tracing::info!("built in {:.1} s", started.elapsed().as_secs_f64());

        let file = model.path().and_then(|path| path.file_name());
        let record = Record {
            format: record::FORMAT,
            target,
            tensorrt: library.release().into(),
            platform: host::platform(),
            source: Source { file: file.map(|name| name.to_string_lossy().into()), sha256 },
            options: serde_json::to_value(&self.options).expect("the options have only text keys"),
            inputs: model.inputs().into(),
            outputs: model.outputs().into(),
            metadata: model.metadata().clone(),
            plan: Checksum::of(&bytes),
        };
        Plan::new(bytes, format!("the plan of {}", model.name()), Some(record))
    }

    /// The caller drops the build before `model`.
    fn parse(&self, library: &'static Library, model: &Onnx) -> Result<Native<ffi::Build>> {
        let (device, parser) = (self.device.as_ref(), library.parser()?);
        // SAFETY: the parser is this library's.
        let build = call(device, "starting a build", || unsafe {
            ffi::create_build(library.api(), parser)
        })?;
        let mut build = Native::new(device, build);
        let path = model.path().map_or(&[][..], |path| path.as_os_str().as_bytes());
        let (parsed, log) = call(device, "parsing the model", || {
            // SAFETY: this is the build's one parse, and the caller drops the build before `model`.
            let (parsed, log) =
                log::capture(|| unsafe { build.get_mut().parse(model.as_bytes(), path) });
            Ok((parsed?, log))
        })?;
        if parsed {
            return Ok(build);
        }
        device.map_or(Ok(()), Device::probe)?;
        let errors = call(device, "reading the parser's errors", || build.get().parse_errors())?;
        let describe = |error: &ffi::ParseError| match model.describe_node(error.node) {
            Some(node) => format!("{node}: {}", error.text.trim()),
            None => error.text.trim().into(),
        };
        let mut problems: Vec<_> = errors.iter().take(5).map(describe).collect();
        if problems.is_empty() {
            problems.push(log.summary());
        }
        Err(Error::Parse { name: model.name(), problems })
    }

    /// The profile for the network's dynamic inputs.
    fn ranges(&self, inputs: Vec<ffi::NetworkInput>) -> Result<Vec<ffi::InputRange>> {
        let known: Vec<_> = inputs.iter().map(|input| input.name.clone()).collect();
        if let Some(name) = self.options.shapes.keys().find(|name| !known.contains(name)) {
            return Err(Error::NoSuchTensor { kind: "input", name: name.clone(), known });
        }
        let mut ranges = Vec::new();
        for ffi::NetworkInput { name, shape, is_shape } in inputs {
            if is_shape {
                let what = format!("input {name:?}, whose values decide shapes,");
                return Err(Error::unsupported(what, "make it a constant in the model"));
            }
            let declared: Vec<_> =
                shape.iter().map(|&extent| usize::try_from(extent).ok()).collect();
            let refuse = |problem| Error::BuildShape {
                input: format!("{name:?} ({})", Shape(&declared)),
                problem,
            };
            match self.options.shapes.get(&name) {
                Some(range) if !fits(range, &declared) => {
                    let [min, opt, max] =
                        [&range.min, &range.opt, &range.max].map(|shape| Shape(shape));
                    return Err(refuse(format!("cannot range from {min} through {opt} to {max}")));
                }
                _ if !declared.contains(&None) => {}
                None => return Err(refuse("is dynamic, and no shapes were given for it".into())),
                Some(range) => {
                    let [min, opt, max] = [&range.min, &range.opt, &range.max]
                        .map(|shape| shape.iter().map(|&extent| extent as i64).collect());
                    ranges.push(ffi::InputRange { name, range: ffi::ShapeRange { min, opt, max } });
                }
            }
        }
        Ok(ranges)
    }
}

fn fits(range: &ShapeRange, declared: &[Option<usize>]) -> bool {
    let matches = |shape: &[usize]| {
        let allowed = |(&given, fixed): (&usize, &Option<usize>)| {
            i32::try_from(given).is_ok() && fixed.is_none_or(|fixed| fixed == given)
        };
        shape.len() == declared.len() && shape.iter().zip(declared).all(allowed)
    };
    matches(&range.min) && matches(&range.max) && range.contains(&range.opt)
}
