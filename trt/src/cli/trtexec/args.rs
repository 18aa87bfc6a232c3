//! The flags of trtexec that are honoured.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use trt::{
    Release,
    diagnosis::bench::{
        MOST_RUNS,
        throughput::{MOST_STREAMS, Options},
    },
};
use trt_console::{LogArgs, PluginArgs};

use super::constraints::ConstraintArgs;
use crate::{
    build::{BuildArgs, ShapeArgs},
    load::LoadArgs,
    syntax::{self, Named},
};

/// Build a plan, save it and time it, as NVIDIA's trtexec does
///
/// The other flags of trtexec 8, 10 and 11 are ignored if they cannot change the result, and are
/// otherwise refused.
#[derive(Debug, clap::Parser)]
#[command(name = "trtexec", no_binary_name = true, after_help = crate::examples(&[
    "trtexec --onnx=model.onnx --saveEngine=model.plan --fp16",
    "trtexec --loadEngine=model.plan --shapes=images:8x3x640x640 --useCudaGraph",
]))]
#[command(group = clap::ArgGroup::new("source").required(true).multiple(true))]
#[command(mut_arg("paths", |plugin| {
    plugin.visible_aliases(["plugins", "staticPlugins", "dynamicPlugins"])
}))]
#[command(mut_arg("min_shapes", |flag| flag.help("The smallest shapes")))]
#[command(mut_arg("verbose", |flag| flag.help("Show TensorRT's own log")))]
pub struct Args {
    /// The model to build a plan from
    #[arg(long, value_name = "MODEL", group = "source")]
    pub onnx: Option<PathBuf>,

    /// The plan to load, in place of building one
    #[arg(long = "loadEngine", value_name = "PLAN", group = "source")]
    pub load_engine: Option<PathBuf>,

    /// Where to save the plan
    #[arg(long = "saveEngine", value_name = "PLAN", conflicts_with = "load_engine")]
    pub save_engine: Option<PathBuf>,

    /// Do not run the plan
    #[arg(long = "skipInference", visible_alias = "buildOnly")]
    pub skip_inference: bool,

    /// Only say which TensorRT built the plan
    #[arg(long = "getPlanVersionOnly", requires = "load_engine")]
    pub version_only: bool,

    /// The index of the GPU
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    pub device: usize,

    /// Start a profile, to which the ranges of shapes after it belong
    #[arg(long, value_name = "INDEX")]
    pub profile: Vec<usize>,

    /// Do not use --timingCacheFile
    #[arg(long = "noBuilderCache")]
    pub no_builder_cache: bool,

    #[command(flatten)]
    pub log: LogArgs,

    #[command(flatten)]
    pub plugins: PluginArgs,

    #[command(flatten)]
    pub load: LoadArgs,

    #[command(flatten)]
    pub shapes: ShapeArgs,

    #[command(flatten)]
    pub build: BuildArgs,

    #[command(flatten)]
    pub constraints: ConstraintArgs,

    #[command(flatten)]
    pub timing: TimingArgs,

    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Timing")]
pub struct TimingArgs {
    /// Files of bare values, or .npy files, for inputs; the others are made up
    #[arg(long = "loadInputs", value_name = "NAME:FILE,...", value_delimiter = ',')]
    #[arg(value_parser = syntax::trtexec_input)]
    pub inputs: Vec<Named<PathBuf>>,

    /// The optimisation profile to run in
    #[arg(long = "useProfile", value_name = "INDEX", default_value_t = 0)]
    pub use_profile: usize,

    /// The batch, for a plan that has an implicit one
    #[arg(long, value_name = "N")]
    pub batch: Option<usize>,

    /// Time at least this many runs on each stream
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MOST_RUNS as i64))]
    iterations: u32,

    /// Go on for at least this many seconds
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = syntax::seconds)]
    duration: Duration,

    /// Run for this many milliseconds before timing
    #[arg(long = "warmUp", value_name = "MS", default_value = "200")]
    #[arg(value_parser = syntax::milliseconds)]
    warm_up: Duration,

    /// Rest for this many milliseconds after each run
    #[arg(long = "idleTime", value_name = "MS", default_value = "0")]
    #[arg(value_parser = syntax::milliseconds)]
    idle: Duration,

    /// How many contexts run side by side
    #[arg(long = "infStreams", visible_alias = "streams", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MOST_STREAMS as i64))]
    streams: u32,

    /// Do not overlap one run's transfers with another's compute
    #[arg(long = "exposeDMA")]
    expose_dma: bool,

    /// Leave out uploads and downloads, which is the default from TensorRT 11 on
    #[arg(long = "noDataTransfers")]
    no_transfers: bool,

    /// Upload and download in each run
    #[arg(long = "includeDataTransfers", conflicts_with = "no_transfers")]
    transfers: bool,

    /// Replay a CUDA graph, which is the default from TensorRT 11 on
    #[arg(long = "useCudaGraph")]
    graph: bool,

    /// Launch each kernel by itself
    #[arg(long = "noCudaGraph", conflicts_with = "graph")]
    no_graph: bool,

    /// Spin while waiting for the GPU, which is the default from TensorRT 11 on
    #[arg(long = "useSpinWait")]
    spin: bool,

    /// Sleep while waiting for the GPU
    #[arg(long = "noSpinWait", conflicts_with = "spin")]
    no_spin: bool,

    /// Time loading the plan, in place of running it
    #[arg(long = "timeDeserialize")]
    pub time_loading: bool,

    /// Time replacing the weights by those of --onnx
    #[arg(long = "timeRefit")]
    pub time_refit: bool,
}

impl TimingArgs {
    /// The library's settings, with the defaults of this release's trtexec.
    pub fn options(&self, release: Release) -> Options {
        let mut options = Options::of(release);
        options.runs = self.iterations as usize;
        options.duration = self.duration;
        options.warm_up = self.warm_up;
        options.idle = self.idle;
        options.streams = self.streams as usize;
        options.overlap = !self.expose_dma;
        options.transfers = (options.transfers || self.transfers) && !self.no_transfers;
        options.cuda_graph = (options.cuda_graph || self.graph) && !self.no_graph;
        options.spin = (options.spin || self.spin) && !self.no_spin;
        options.profile = self.use_profile;
        options
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Reporting")]
pub struct ReportArgs {
    /// Print the average of each so many runs
    #[arg(long = "avgRuns", value_name = "N", default_value_t = 10)]
    pub average_of: usize,

    /// The percentiles in the summary
    #[arg(long = "percentile", value_name = "P,...", default_value = "90,95,99")]
    #[arg(value_delimiter = ',', value_parser = syntax::percent)]
    pub percentiles: Vec<f64>,

    /// Print the outputs
    #[arg(long = "dumpOutput")]
    pub dump_output: bool,

    /// Write each input and output to a file of bare values, in the current folder
    #[arg(long = "dumpRawBindingsToFile")]
    pub dump_raw: bool,

    /// Print each layer's time
    #[arg(long = "dumpProfile")]
    pub dump_profile: bool,

    /// Print the engine's layers
    #[arg(long = "dumpLayerInfo")]
    pub dump_layers: bool,

    /// Print each input's range of shapes
    #[arg(long = "dumpOptimizationProfile")]
    pub dump_ranges: bool,

    /// Print the names of the weights that can be replaced
    #[arg(long = "dumpRefit")]
    pub dump_refit: bool,

    /// Write each run's times as JSON
    #[arg(long = "exportTimes", value_name = "FILE")]
    pub export_times: Option<PathBuf>,

    /// Write the outputs as JSON
    #[arg(long = "exportOutput", value_name = "FILE")]
    pub export_output: Option<PathBuf>,

    /// Write each layer's time as JSON
    #[arg(long = "exportProfile", value_name = "FILE")]
    pub export_profile: Option<PathBuf>,

    /// Write the engine's layers as JSON
    #[arg(long = "exportLayerInfo", value_name = "FILE")]
    pub export_layers: Option<PathBuf>,
}

impl Args {
    /// Every file that the flags name to be read.
    pub fn read(&self) -> Vec<&Path> {
        let single =
            [&self.onnx, &self.load_engine, &self.load.refit_from, &self.build.precision.calib];
        let inputs = self.timing.inputs.iter().map(|(_, path)| path);
        let all = single.into_iter().flatten().chain(inputs).chain(&self.plugins.paths);
        all.map(PathBuf::as_path).collect()
    }
}
