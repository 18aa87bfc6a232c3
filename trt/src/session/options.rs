//! Opening a session: reading the file, choosing the backend, and building a plan if one is needed.

use std::path::Path;

use super::Session;
use crate::{
    Builder, Cache, Device, Engine, Error, FileKind, LoadOptions, Onnx, Plan, Result, ShapeRange,
};

/// Where a model should run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// On GPU 0, or on the CPU if there is no usable GPU or TensorRT.
    ///
    /// The fallback is logged as a warning with its reason. It needs the `cpu` feature and an ONNX
    /// model, since a plan runs only on a GPU. A `TRT_LIBRARY` that is wrong is an error.
    #[default]
    Auto,
    /// On the GPU with this index, or not at all.
    Gpu(usize),
    /// On the CPU.
    Cpu,
}

/// A file that a [`Session`] can open.
#[derive(Debug)]
pub enum ModelFile {
    /// An ONNX model.
    Onnx(Box<Onnx>),
    /// A TensorRT plan.
    Plan(Box<Plan>),
}

impl ModelFile {
    /// Reads an ONNX model or a plan, whichever the file holds.
    ///
    /// ```no_run
    /// if let trt::ModelFile::Onnx(model) = trt::ModelFile::read("model.bin")? {
    ///     println!("opset {:?}", model.opset());
    /// }
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(if Self::is_onnx(path) {
            Self::Onnx(Onnx::read(path)?.into())
        } else {
            Self::Plan(Plan::read(path)?.into())
        })
    }

    /// Whether [`Self::read`] takes this file for an ONNX model.
    ///
    /// The contents decide. If they are neither kind, the extension says which of the two the user
    /// expected, and so which error helps. A pipe can be read only once, so it goes by its extension.
    pub fn is_onnx(path: &Path) -> bool {
        match path.is_file().then(|| FileKind::of_file(path)) {
            Some(Ok(kind @ (FileKind::Onnx | FileKind::Plan))) => kind == FileKind::Onnx,
            _ => path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")),
        }
    }
}

/// The options for opening a [`Session`].
///
/// ```no_run
/// use trt::{Backend, SessionOptions};
///
/// let session = SessionOptions::new().backend(Backend::Gpu(1)).open("model.onnx")?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct SessionOptions {
    backend: Backend,
    load: LoadOptions,
    cache: Option<Cache>,
    shapes: Vec<(String, ShapeRange)>,
    fp16: bool,
}

impl SessionOptions {
    /// The defaults: [`Backend::Auto`] and the default cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the model runs.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// The shapes that a dynamic input of an ONNX model may have on a GPU. An input needs none if
    /// only its first axis is dynamic and that is at most 8.
    ///
    /// ```no_run
    /// use trt::{SessionOptions, ShapeRange};
    ///
    /// let lengths = ShapeRange::new(&[1, 1], &[1, 128], &[8, 512]);
    /// let session = SessionOptions::new().shape("input_ids", lengths).open("encoder.onnx")?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn shape(mut self, input: &str, range: ShapeRange) -> Self {
        self.shapes.push((input.into(), range));
        self
    }

    /// Whether a GPU computes an ONNX model in fp16; see [`Builder::fp16`].
    pub fn fp16(self, fp16: bool) -> Self {
        Self { fp16, ..self }
    }

    /// Which plans may be loaded.
    pub fn load_options(self, load: LoadOptions) -> Self {
        Self { load, ..self }
    }

    /// Where built plans and compiled kernels are kept.
    pub fn cache(self, cache: Cache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// Fails if the backend needs a GPU or a TensorRT that cannot be used, as opening would.
    ///
    /// Call it before slow preparation, such as downloading the model. It does not announce that
    /// [`Backend::Auto`] will fall back to the CPU, since opening does.
    ///
    /// ```
    /// trt::SessionOptions::new().backend(trt::Backend::Cpu).check_backend()?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn check_backend(&self) -> Result<()> {
        let Some(index) = self.gpu_index() else { return Ok(()) };
        match Device::new(index).and_then(|_| crate::release()) {
            Err(error) if self.may_fall_back() => error.into_fallback_reason().map(drop),
            found => found.map(drop),
        }
    }

    /// Opens the ONNX model or the plan at `path`.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Session> {
        match ModelFile::read(path)? {
            ModelFile::Onnx(model) => self.open_onnx(&model),
            ModelFile::Plan(plan) => self.open_plan(&plan),
        }
    }

    /// Opens a plan, which never runs on the CPU.
    pub fn open_plan(&self, plan: &Plan) -> Result<Session> {
        let index = self.gpu_index().ok_or(Error::PlanOnCpu)?;
        // A plan that no machine could load is refused even where there is no GPU.
        plan.check()?;
        self.on_gpu(&Device::new(index)?, plan)
    }

    /// Opens an ONNX model.
    pub fn open_onnx(&self, model: &Onnx) -> Result<Session> {
        self.open_onnx_with(model, |builder| Ok((builder.with_usual_batches(model), None)))
    }

    /// Opens an ONNX model, and lets `prepare` set up the build if a GPU is chosen.
    ///
    /// `prepare` returns the builder, and may return a variant of the model to build in its place,
    /// such as one with a larger batch. Its error ends the call, and never causes a fallback.
    ///
    /// ```no_run
    /// use trt::{Error, Onnx, SessionOptions, ShapeRange};
    ///
    /// let model = Onnx::read("encoder.onnx")?;
    /// let lengths = ShapeRange::new(&[1, 1], &[1, 128], &[8, 512]);
    /// let session = SessionOptions::new().open_onnx_with(&model, |builder| {
    ///     Ok::<_, Error>((builder.fp16(true).shape("input_ids", lengths), None))
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn open_onnx_with<E: From<Error>>(
        &self,
        model: &Onnx,
        prepare: impl FnOnce(Builder) -> Result<(Builder, Option<Onnx>), E>,
    ) -> Result<Session, E> {
        let Some(index) = self.gpu_index() else { return Ok(on_cpu(model, None)?) };
        let on_gpu = match Device::new(index) {
            Ok(device) => {
                let add = |builder: Builder, (input, range): &(String, ShapeRange)| {
                    builder.shape(input, range.clone())
                };
                let builder = self.shapes.iter().fold(Builder::new(&device).fp16(self.fp16), add);
                let (builder, variant) = prepare(builder)?;
                let cache = self.cache.clone().unwrap_or_default();
                let plan = builder.build_cached(variant.as_ref().unwrap_or(model), &cache);
                plan.and_then(|plan| self.on_gpu(&device, &plan))
            }
            Err(error) => Err(error),
        };
        match on_gpu {
            Err(error) if self.may_fall_back() => {
                let reason = error.into_fallback_reason()?;
                tracing::warn!("running on the CPU, because {reason}");
                Ok(on_cpu(model, Some(reason))?)
            }
            session => Ok(session?),
        }
    }

    fn may_fall_back(&self) -> bool {
        self.backend == Backend::Auto && cfg!(feature = "cpu")
    }

    fn gpu_index(&self) -> Option<usize> {
        match self.backend {
            Backend::Auto => Some(0),
            Backend::Gpu(index) => Some(index),
            Backend::Cpu => None,
        }
    }

    fn on_gpu(&self, device: &Device, plan: &Plan) -> Result<Session> {
        let load = self.cache.iter().cloned().fold(self.load.clone(), LoadOptions::cache);
        Engine::from_plan(device, plan, &load).map(Session::from)
    }
}

#[cfg(feature = "cpu")]
fn on_cpu(model: &Onnx, fallback_reason: Option<Error>) -> Result<Session> {
    Ok(Session { runner: super::Runner::Cpu(super::cpu::Cpu::new(model)?), fallback_reason })
}

#[cfg(not(feature = "cpu"))]
fn on_cpu(_: &Onnx, _: Option<Error>) -> Result<Session> {
    Err(Error::unsupported("running on the CPU in this build", "enable trt's `cpu` feature"))
}
