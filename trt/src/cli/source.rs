//! The engine of `run` and `bench`: from a plan, or built from ONNX and cached.

use std::path::{Path, PathBuf};

use trt::{Builder, Cache, Engine, ModelFile, Onnx, Plan, arrays::Inputs};
use trt_console::{Report, Result};

use crate::{
    build::{BuildArgs, Purpose, ShapeArgs},
    common::{CommonArgs, add_release},
    load::LoadArgs,
};

/// The flags that choose an engine.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct SourceArgs {
    /// A plan, or an ONNX model whose plan is built once and cached
    #[arg(group = "source")]
    file: Option<PathBuf>,

    /// A plan, as trtexec spells it
    #[arg(long = "loadEngine", value_name = "PLAN", group = "source")]
    load_engine: Option<PathBuf>,

    /// An ONNX model, as trtexec spells it
    #[arg(long, value_name = "MODEL", group = "source")]
    onnx: Option<PathBuf>,

    #[command(flatten)]
    load: LoadArgs,

    #[command(flatten)]
    pub shapes: ShapeArgs,

    #[command(flatten)]
    pub build: BuildArgs,
}

impl SourceArgs {
    /// The file, whichever flag names it.
    pub fn path(&self) -> &Path {
        let given = [&self.file, &self.load_engine, &self.onnx].into_iter().flatten().next();
        given.expect("clap requires one")
    }

    /// Every file that the flags name to be read.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let others = self.build.precision.calib.iter().chain(&self.load.refit_from);
        others.map(PathBuf::as_path).chain([self.path()])
    }

    fn is_onnx(&self) -> bool {
        self.file.as_deref().map_or(self.onnx.is_some(), ModelFile::is_onnx)
    }

    /// Loads the plan, or builds one for the model, and adds it to the report.
    pub fn load(
        &self,
        common: &CommonArgs,
        inputs: &Inputs,
        purpose: Purpose,
        report: &mut Report,
    ) -> Result<Engine> {
        let engine = if self.is_onnx() {
            self.build(common, inputs, purpose)?
        } else {
            if self.build.changes_the_plan() || self.shapes.has_ranges() {
                warn_already_built();
            }
            let plan = Plan::read(self.path())?;
            let options = self.load.options(self.build.kind, None)?;
            Engine::from_plan(&common.device()?, &plan, &options)?
        };
        describe(self.path(), &engine, report);
        Ok(engine)
    }

    fn build(&self, common: &CommonArgs, inputs: &Inputs, purpose: Purpose) -> Result<Engine> {
        let model = Onnx::read(self.path())?;
        // A dynamic input that has a file is built for the file's shape, unless a flag names it.
        let mut shapes = Vec::new();
        for (tensor, file) in model.inputs().iter().zip(inputs.files_of(model.inputs())?) {
            if let Some(file) = file.filter(|_| tensor.fixed_shape().is_none()) {
                shapes.push((tensor.name.clone(), file.shape().into()));
            }
        }
        let profiles = self.shapes.profiles(&shapes)?;
        self.build.precision.check_scales(&model, purpose)?;
        let options = self
            .load
            .options(self.build.kind, self.build.strips_weights().then_some(self.path()))?;

        let device = common.device()?;
        let builder = self.build.apply(Builder::new(&device), &model, profiles, purpose)?;
        // A plan whose scales were made up is kept nowhere, not even in the cache.
        let plan = match self.build.precision.lacks_scales(&model) {
            true => builder.build(&model)?,
            false => builder.build_cached(&model, &Cache::default())?,
        };
        Ok(Engine::from_plan(&device, &plan, &options)?)
    }
}

/// Says that flags for building were given with a plan.
pub fn warn_already_built() {
    tracing::warn!("ignoring the flags for building: this plan is already built");
}

/// Adds what ran, and on what, to the report.
pub fn describe(path: &Path, engine: &Engine, report: &mut Report) {
    report.both("file", "File", path.to_string_lossy());
    report.both("gpu", "GPU", engine.device().model());
    if let Ok(release) = trt::release() {
        add_release(report, "Library", release);
    }
}
