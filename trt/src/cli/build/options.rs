//! The flags that govern a build, for the subcommands and for trtexec's command line alike.

use std::{
    io::{self, IsTerminal},
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use trt::{Builder, Flavor, Onnx, Progress, TacticSource, destination};
use trt_console::{Failure, Result, progress};

use super::{PrecisionArgs, Profile, Purpose};
use crate::syntax::{self, Pool};

#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Building")]
pub struct BuildArgs {
    /// The scratch memory that one layer may use, in MiB or with B, K, M or G
    #[arg(long, value_name = "SIZE", value_parser = syntax::size)]
    workspace: Option<usize>,

    /// The same for workspace, dlaSRAM, dlaLocalDRAM and dlaGlobalDRAM, as in workspace:512
    #[arg(long = "memPoolSize", value_name = "POOL:SIZE,...", value_delimiter = ',')]
    #[arg(value_parser = syntax::pool)]
    pools: Vec<(Pool, usize)>,

    /// From 0, the quickest build, to 5, the longest search
    #[arg(long = "builderOptimizationLevel", value_name = "LEVEL")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=5))]
    level: Option<u8>,

    /// Sources of kernels to add or remove, as in +CUBLAS,-CUDNN
    #[arg(long = "tacticSources", value_name = "SOURCES", value_delimiter = ',')]
    #[arg(allow_hyphen_values = true, value_parser = syntax::tactic)]
    tactics: Vec<(TacticSource, bool)>,

    /// How many times each kernel is timed
    #[arg(long = "avgTiming", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    timing_iterations: Option<u32>,

    /// A file that keeps kernels' timings from one build to the next
    #[arg(long = "timingCacheFile", value_name = "FILE")]
    pub timing_cache: Option<PathBuf>,

    /// With enable, weights that are 2:4 sparse may use sparse kernels
    #[arg(long, value_name = "MODE", value_parser = ["disable", "enable"])]
    sparsity: Option<String>,

    /// How many more streams the engine may use to run layers side by side
    #[arg(long = "maxAuxStreams", value_name = "N")]
    aux_streams: Option<u32>,

    /// With ampere+, the plan runs on any GPU from sm_80 on
    #[arg(long = "hardwareCompatibilityLevel", value_name = "LEVEL")]
    #[arg(value_parser = syntax::compatibility)]
    ampere_on: Option<bool>,

    /// With detailed, the plan keeps each layer's tactic and formats
    #[arg(long = "profilingVerbosity", alias = "nvtxMode", value_name = "LEVEL")]
    #[arg(value_parser = syntax::verbosity)]
    detailed: Option<bool>,

    /// Leave the weights out of the plan; --refitFromOnnx puts them back
    #[arg(long = "stripWeights", alias = "weightless")]
    strip_weights: bool,

    /// The same as --refit --stripWeights
    #[arg(long = "stripAllWeights")]
    strip_all_weights: bool,

    /// Leave TensorRT's runtime out of a version-compatible plan
    #[arg(long = "excludeLeanRuntime")]
    exclude_lean_runtime: bool,

    /// Run on the GPU the layers that a DLA cannot
    #[arg(long = "allowGPUFallback")]
    gpu_fallback: bool,

    #[command(flatten)]
    pub kind: KindArgs,

    #[command(flatten)]
    pub precision: PrecisionArgs,
}

/// The flags of a build that trtexec's lines also give when they load its plan.
#[derive(Debug, Default, Clone, Copy, PartialEq, clap::Args)]
pub struct KindArgs {
    /// Build for this DLA core of a Jetson, and run on it
    #[arg(long = "useDLACore", value_name = "INDEX")]
    pub dla_core: Option<u32>,

    /// Let the plan's weights be replaced later
    #[arg(long)]
    pub refit: bool,

    /// Let the weights stay in the host's memory; see --weightStreamingBudget
    #[arg(long = "allowWeightStreaming")]
    pub weight_streaming: bool,

    /// Let later releases of TensorRT load the plan; when loading, allow the runtime inside it
    #[arg(long = "versionCompatible", visible_alias = "vc")]
    pub version_compatible: bool,
}

impl BuildArgs {
    /// Whether there is a flag that means nothing to a plan that is already built.
    pub fn changes_the_plan(&self) -> bool {
        *self != Self { kind: self.kind, ..Self::default() }
    }

    /// Whether the plan will lack its weights.
    pub fn strips_weights(&self) -> bool {
        self.strip_weights || self.strip_all_weights
    }

    /// Refuses a timing cache that is one of the files in `read`. What any other file holds is
    /// judged by TensorRT, before the build.
    pub fn check_timing_cache(&self, read: &[&Path]) -> trt::Result<()> {
        self.timing_cache.iter().try_for_each(|path| destination::check_name(path, read))
    }

    /// Gives the builder these options for `model`, and a progress bar.
    pub fn apply(
        &self,
        mut builder: Builder,
        model: &Onnx,
        profiles: Vec<Profile>,
        purpose: Purpose,
    ) -> Result<Builder> {
        for (index, profile) in profiles.into_iter().enumerate() {
            if index > 0 {
                builder = builder.next_profile();
            }
            builder = profile.into_iter().fold(builder, |b, (name, range)| b.shape(&name, range));
        }
        let is_rtx = trt::release().is_ok_and(|release| release.flavor == Flavor::Rtx);
        if is_rtx && self.kind.version_compatible && !self.exclude_lean_runtime {
            return Err(Failure::new(
                "--versionCompatible with a runtime in the plan is not supported on TensorRT-RTX",
                "add --excludeLeanRuntime, or use the full TensorRT",
            ));
        }
        builder = self.precision.apply(builder, model, purpose)?;
        builder = self.apply_search(builder);
        builder = self.workspace.into_iter().fold(builder, Builder::workspace);
        builder = self.pools.iter().fold(builder, |builder, &(pool, bytes)| match pool {
            Pool::Workspace => builder.workspace(bytes),
            Pool::Dla(pool) if self.kind.dla_core.is_some() => builder.dla_memory(pool, bytes),
            Pool::Dla(_) => builder,
        });
        if let Some(core) = self.kind.dla_core {
            builder = builder.dla(core).gpu_fallback(self.gpu_fallback);
        }
        builder = (self.aux_streams.into_iter().fold(builder, Builder::max_aux_streams))
            .hardware_compatible(self.ampere_on == Some(true))
            .detailed_layers(self.detailed == Some(true))
            .refittable(self.kind.refit || self.strip_all_weights)
            .strip_weights(self.strips_weights())
            .weight_streaming(self.kind.weight_streaming)
            .version_compatible(self.kind.version_compatible)
            .exclude_lean_runtime(self.exclude_lean_runtime && self.kind.version_compatible);
        Ok(if io::stderr().is_terminal() { builder.progress(progress_bar()) } else { builder })
    }

    /// Sets how the builder looks for kernels, leaving out what this TensorRT has no use for.
    fn apply_search(&self, mut builder: Builder) -> Builder {
        let release = trt::release().ok();
        let is_rtx = release.is_some_and(|release| release.flavor == Flavor::Rtx);
        let lacks_vendors = is_rtx || release.is_some_and(|release| release.major >= 11);
        for &(source, on) in &self.tactics {
            use TacticSource::{Cublas, CublasLt, Cudnn};
            if !(lacks_vendors && matches!(source, Cublas | CublasLt | Cudnn)) {
                builder = builder.tactic_source(source, on);
            } else if on {
                tracing::warn!(
                    "ignoring the tactic source {source:?}: this TensorRT never uses it"
                );
            }
        }
        let timed = [
            ("--timingCacheFile", self.timing_cache.is_some()),
            ("--avgTiming", self.timing_iterations.is_some()),
        ];
        if is_rtx {
            for (flag, _) in timed.iter().filter(|(_, is_given)| *is_given) {
                tracing::warn!("ignoring {flag}: TensorRT-RTX times no kernels");
            }
        } else {
            builder = self.timing_cache.iter().fold(builder, Builder::timing_cache);
            builder = self.timing_iterations.into_iter().fold(builder, Builder::timing_iterations);
        }
        (self.level.into_iter().fold(builder, Builder::optimization_level))
            .sparse_weights(self.sparsity.as_deref() == Some("enable"))
    }
}

/// Shows a bar for each of TensorRT's outermost phases in turn. Inner phases show as its message.
fn progress_bar() -> impl Fn(&Progress) -> ControlFlow<()> {
    let shown = Mutex::new(None);
    move |Progress { phase, depth, step, steps, .. }| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        if *depth == 0 && step >= steps {
            *shown = None;
            return ControlFlow::Continue(());
        }
        let bar = shown.get_or_insert_with(|| progress::phases(1));
        if *depth == 0 {
            bar.set_length(*steps as u64);
            bar.set_position(*step as u64);
        }
        bar.set_message(format!("{} {step}/{steps}", phase.replace(char::is_control, " ")));
        ControlFlow::Continue(())
    }
}
