//! Opening a model, choosing its backend, and running it.

use std::{collections::BTreeMap, fmt, path::Path};

use trt::{Builder, Cache, Device, Engine, ErrorKind, LoadOptions, Onnx, Plan, ShapeRange};

use crate::{
    Detection, Error, Frame, Result, Thresholds,
    detect::{cpu::Cpu, gpu::Gpu, letterbox::Letterbox},
    model::{DEFAULT_SIDE, Rows, Tensors},
    names,
};

/// Where a model should run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// On GPU 0. With no usable GPU or TensorRT an ONNX model, but never a plan, runs on the CPU,
    /// and [`Detector::fallback_reason`] says why.
    #[default]
    Auto,
    /// On the GPU with this index, or not at all.
    Gpu(usize),
    /// On the CPU.
    Cpu,
}

/// Finds objects in frames, one frame at a time. It can move between threads.
pub struct Detector {
    runner: Runner,
    letterbox: Letterbox,
    rows: Rows,
    size: (u32, u32),
    names: Vec<String>,
    thresholds: Thresholds,
    fallback_reason: Option<trt::Error>,
}

enum Runner {
    Gpu(Box<Gpu>, Engine),
    Cpu(Box<Cpu>),
}

impl Detector {
    /// Opens a `.plan`, `.engine` or `.onnx` file with the default options.
    pub fn open(weights: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(weights)
    }

    /// Starts from the default options.
    pub fn builder() -> DetectorBuilder {
        DetectorBuilder::default()
    }

    /// The objects in a frame, most confident first.
    pub fn detect(&mut self, frame: Frame) -> Result<Vec<Detection>> {
        let mut detections = Vec::new();
        self.detect_into(frame, &mut detections)?;
        Ok(detections)
    }

    /// Like [`Self::detect`], but replaces the contents of a vector that you reuse.
    pub fn detect_into(&mut self, frame: Frame, detections: &mut Vec<Detection>) -> Result<()> {
        detections.clear();
        self.letterbox.fit(frame.geometry);
        let kept = match &mut self.runner {
            Runner::Gpu(gpu, _) => gpu.detect(&frame, &self.letterbox, &self.thresholds)?,
            Runner::Cpu(cpu) => cpu.detect(&frame, &self.letterbox, &self.thresholds, self.rows)?,
        };
        detections.extend(kept.iter().map(|candidate| self.letterbox.restore(candidate)));
        Ok(())
    }

    /// Changes which boxes are kept, from the next frame on.
    pub fn set_thresholds(&mut self, thresholds: Thresholds) -> Result<()> {
        thresholds.check()?;
        self.thresholds = thresholds;
        Ok(())
    }

    /// The name of each class.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The width and height to which frames are letterboxed.
    pub fn input_size(&self) -> (u32, u32) {
        self.size
    }

    /// The engine that it runs, or `None` on the CPU.
    pub fn engine(&self) -> Option<&Engine> {
        match &self.runner {
            Runner::Gpu(_, engine) => Some(engine),
            Runner::Cpu(_) => None,
        }
    }

    /// Why [`Backend::Auto`] chose the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&trt::Error> {
        self.fallback_reason.as_ref()
    }

    fn new(
        runner: Runner,
        tensors: &Tensors,
        rows: Rows,
        metadata: &BTreeMap<String, String>,
    ) -> Result<Self> {
        Ok(Self {
            runner,
            letterbox: Letterbox::new(tensors.width(), tensors.height()),
            rows,
            size: (tensors.width() as u32, tensors.height() as u32),
            names: names::resolve(metadata, rows.classes)?,
            thresholds: Thresholds::default(),
            fallback_reason: None,
        })
    }

    fn on_gpu(engine: Engine) -> Result<Self> {
        // A dynamic engine runs at its smallest batch, and at the size that it was tuned for.
        let range =
            engine.inputs().first().map(|input| engine.input_range(&input.name)).transpose()?;
        let open = match range.map(|range| (&range.min[..], &range.opt[..])) {
            Some((&[batch, ..], &[_, channels, height, width])) => {
                [batch.max(1), channels, height, width]
            }
            _ => [0; 4],
        };
        let tensors = Tensors::find(engine.inputs(), engine.outputs(), open)?;
        let (gpu, rows) = Gpu::new(&engine, &tensors)?;
        Self::new(Runner::Gpu(Box::new(gpu), engine.clone()), &tensors, rows, engine.metadata())
    }

    fn on_cpu(model: &Onnx) -> Result<Self> {
        let tensors = tensors_of(model)?;
        let (cpu, rows) = Cpu::new(model, tensors.clone())?;
        Self::new(Runner::Cpu(Box::new(cpu)), &tensors, rows, model.metadata())
    }
}

impl fmt::Debug for Detector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Detector");
        fields.field("engine", &self.engine()).field("thresholds", &self.thresholds);
        fields.finish_non_exhaustive()
    }
}

/// The options for opening a [`Detector`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct DetectorBuilder {
    backend: Backend,
    load: LoadOptions,
    cache: Cache,
}

impl DetectorBuilder {
    /// Where the model runs.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Which plans are let through. The cache is set by [`Self::cache`] alone.
    pub fn load_options(mut self, options: LoadOptions) -> Self {
        self.load = options;
        self
    }

    /// Where an ONNX model's plan, and compiled kernels, are kept.
    pub fn cache(mut self, cache: Cache) -> Self {
        self.cache = cache;
        self
    }

    /// Opens a file: an ONNX model if its name ends in `.onnx`, and otherwise a plan.
    pub fn open(&self, weights: impl AsRef<Path>) -> Result<Detector> {
        let path = weights.as_ref();
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
            self.open_onnx(&Onnx::read(path)?)
        } else {
            self.open_plan(&Plan::read(path)?)
        }
    }

    /// Opens a plan, which never runs on the CPU.
    pub fn open_plan(&self, plan: &Plan) -> Result<Detector> {
        let index = self.gpu_index().ok_or(Error::PlanOnCpu)?;
        plan.check()?;
        self.load(&Device::new(index)?, plan)
    }

    /// Opens an ONNX model. For a GPU its plan is built once, and then comes from the cache.
    pub fn open_onnx(&self, model: &Onnx) -> Result<Detector> {
        let Some(index) = self.gpu_index() else { return Detector::on_cpu(model) };
        let tensors = tensors_of(model)?;
        let on_gpu = Device::new(index).map_err(Error::from).and_then(|device| {
            let plan =
                with_shape(Builder::new(&device), &tensors).build_cached(model, &self.cache)?;
            self.load(&device, &plan)
        });
        match on_gpu {
            Err(Error::Trt(reason))
                if self.backend == Backend::Auto && reason.kind() == ErrorKind::Unavailable =>
            {
                tracing::warn!("running on the CPU, because {reason}");
                Ok(Detector { fallback_reason: Some(reason), ..Detector::on_cpu(model)? })
            }
            result => result,
        }
    }

    fn gpu_index(&self) -> Option<usize> {
        match self.backend {
            Backend::Auto => Some(0),
            Backend::Gpu(index) => Some(index),
            Backend::Cpu => None,
        }
    }

    fn load(&self, device: &Device, plan: &Plan) -> Result<Detector> {
        Detector::on_gpu(Engine::from_plan(
            device,
            plan,
            &self.load.clone().cache(self.cache.clone()),
        )?)
    }
}

/// Builds the plan that a [`Detector`] would use for `model`. Dynamic axes become a batch of one
/// and a side of 640.
pub fn build_plan(builder: Builder, model: &Onnx) -> Result<Plan> {
    Ok(with_shape(builder, &tensors_of(model)?).build(model)?)
}

fn tensors_of(model: &Onnx) -> Result<Tensors> {
    Tensors::find(model.inputs(), model.outputs(), [1, 3, DEFAULT_SIDE, DEFAULT_SIDE])
}

fn with_shape(builder: Builder, tensors: &Tensors) -> Builder {
    builder.shape(&tensors.input.name, ShapeRange::fixed(&tensors.input_shape))
}
