//! `trt build`.

mod options;
mod precision;
mod shapes;

use std::{path::PathBuf, time::Instant};

pub use options::{BuildArgs, KindArgs};
pub use precision::{PrecisionArgs, Purpose};
pub use shapes::{Profile, ShapeArgs};
use trt::{Builder, Onnx, destination};
use trt_console::{Failure, Report, Result};

use crate::common::{CommonArgs, add_release};

/// The arguments of `build`.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Args {
    /// An ONNX model
    #[arg(group = "source")]
    model: Option<PathBuf>,

    /// The same, as trtexec spells it
    #[arg(long, value_name = "MODEL", group = "source")]
    onnx: Option<PathBuf>,

    /// The plan to write [default: the model's name, with .plan]
    #[arg(short, long, visible_alias = "saveEngine", value_name = "PLAN")]
    output: Option<PathBuf>,

    /// Build for any GPU from sm_80 on; needs TensorRT-RTX, and no GPU
    #[arg(long, conflicts_with = "device")]
    portable: bool,

    #[command(flatten)]
    pub common: CommonArgs,

    #[command(flatten)]
    shapes: ShapeArgs,

    #[command(flatten)]
    build: BuildArgs,
}

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    let source = args.model.as_ref().or(args.onnx.as_ref()).expect("clap requires one");
    let profiles = args.shapes.profiles(&[])?;
    let model = Onnx::read(source)?;
    let path = args.output.clone().unwrap_or_else(|| source.with_extension("plan"));
    let read: Vec<_> = args.build.precision.calib.iter().chain([source]).map(|it| &**it).collect();
    destination::check_plan(&path, &read)?;
    args.build.check_timing_cache(&read)?;
    args.build.precision.check_scales(&model, Purpose::Results)?;
    if args
        .build
        .timing_cache
        .as_ref()
        .is_some_and(|cache| destination::is_taken_by_plan(cache, &path))
    {
        return Err(Failure::usage(
            format_args!("cannot write {}: it is also the timing cache", path.display()),
            "give --output and --timingCacheFile different files",
        ));
    }

    let started = Instant::now();
    let builder =
        if args.portable { Builder::portable() } else { Builder::for_gpu(args.common.device)? };
    let plan = args.build.apply(builder, &model, profiles, Purpose::Results)?.build(&model)?;
    destination::save_plan(&plan, &path)?;

    let bytes = plan.as_bytes().len();
    report
        .row("Wrote", format!("{} ({:.1} MB) and its record", path.display(), bytes as f64 / 1e6));
    report.value("file", path.to_string_lossy());
    report.value("bytes", bytes);
    report.value("seconds", started.elapsed().as_secs_f64());
    add_release(report, "Built with", plan.release());
    if let Some(target) = plan.target() {
        report.both("target", "Built for", target);
    }
    Ok(())
}
