//! `trt bench`.

use std::{path::PathBuf, time::Duration};

use trt::{
    Engine, Error, Input,
    arrays::Array,
    destination,
    diagnosis::bench::{self, Options},
};
use trt_console::{Report, Result};

use crate::{
    build::Purpose,
    common::CommonArgs,
    inputs::{self, InputArgs},
    source::SourceArgs,
    syntax,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Time at least this many runs [default: 10]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=bench::MOST_RUNS as i64))]
    iterations: Option<u32>,

    /// Go on for at least this many seconds [default: 3, or 0 with --iterations]
    #[arg(long, value_name = "SECONDS", value_parser = syntax::seconds)]
    duration: Option<Duration>,

    /// Run for this many milliseconds before timing
    #[arg(long = "warmUp", value_name = "MS", default_value = "200")]
    #[arg(value_parser = syntax::milliseconds)]
    warm_up: Duration,

    /// Launch each kernel by itself
    #[arg(long = "noCudaGraph")]
    no_graph: bool,

    /// Replay a CUDA graph, which is the default
    #[arg(long = "useCudaGraph", conflicts_with = "no_graph")]
    use_graph: bool,

    /// How many of the slowest layers to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    layers: usize,

    /// Draw latency over time
    #[arg(long, value_name = "FILE.svg", value_parser = syntax::svg_path)]
    plot: Option<PathBuf>,

    #[command(flatten)]
    inputs: InputArgs,

    #[command(flatten)]
    pub common: CommonArgs,

    #[command(flatten)]
    source: SourceArgs,
}

impl Args {
    fn options(&self, profile: usize) -> Options {
        let default = Options::default();
        let usual = if self.iterations.is_some() { Duration::ZERO } else { default.duration };
        Options {
            runs: self.iterations.map_or(default.runs, |runs| runs as usize),
            duration: self.duration.unwrap_or(usual),
            warm_up: self.warm_up,
            cuda_graph: !self.no_graph,
            profile,
        }
    }
}

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    let read: Vec<_> = args.inputs.paths().chain(args.source.paths()).collect();
    args.plot.iter().try_for_each(|path| destination::check(path, bench::PLOT, &read))?;
    args.source.build.check_timing_cache(&read)?;
    let inputs = args.inputs.read(inputs::one_shape_each(&args.source.shapes.shapes)?, Some(0))?;
    let engine = args.source.load(&args.common, &inputs, Purpose::Timing, report)?;
    let arrays = inputs::arrays(&inputs, &engine, report)?;
    let options = args.options(inputs.profile);
    let inputs = Array::as_inputs(&arrays)?;

    let benchmark = bench::measure(&engine, &inputs, &options)?;
    report.add(&benchmark.latency);
    add_layers(args.layers, &engine, &inputs, &options, report)?;
    report.add_under("diagnosis", Some(&benchmark.diagnosis));
    report.add_under("jetson", benchmark.jetson.as_ref());
    if let Some(path) = &args.plot {
        destination::write(bench::PLOT, [(&**path, benchmark.plot().into_bytes())])?;
        report.both("plot", "Plot", path.to_string_lossy());
    }
    Ok(())
}

/// Adds the `count` slowest layers to the report.
fn add_layers(
    count: usize,
    engine: &Engine,
    inputs: &[(&str, Input)],
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let mut layers = Vec::new();
    if count > 0 {
        match bench::layers(engine, inputs, options) {
            Err(Error::Unsupported { what, .. }) => {
                report.row("Layers", format_args!("unknown: {what} is not supported"));
            }
            measured => layers = measured?,
        }
    }
    layers.truncate(count);
    for (index, layer) in layers.iter().enumerate() {
        report.row(if index == 0 { "Layers" } else { "" }, layer);
    }
    report.value("layers", layers);
    Ok(())
}
