//! `trt build`.

mod options;
mod progress;

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

pub use options::BuildArgs;
use trt::{
    Builder, Error, FileKind, Flavor, GpuError, Onnx,
    cli::{EXIT_CODES, report::Report},
};

use super::{CommonArgs, Failure, Result, output};

/// The arguments of `build`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES, group = clap::ArgGroup::new("source").required(true))]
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
    build: BuildArgs,
}

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    let source = args.model.as_ref().or(args.onnx.as_ref()).expect("clap requires one");
    let profiles = args.build.profiles(&[])?;
    let model = Onnx::read(source)?;
    let path = args.output.clone().unwrap_or_else(|| source.with_extension("plan"));
    output::check(&path, &[source])?;
    if args.build.timing_cache.as_ref().is_some_and(|cache| output::is_same_place(cache, &path)) {
        return Err(Failure::usage(
            format_args!("cannot write {}: it is also the timing cache", path.display()),
            "give --output and --timingCacheFile different files",
        ));
    }
    check_replaceable(&path)?;

    let started = Instant::now();
    let plan = args.build.with(builder(args)?, profiles, |builder| builder.build(&model))?;
    plan.save(&path)?;

    let bytes = plan.as_bytes().len();
    report
        .row("Wrote", format!("{} ({:.1} MB) and its record", path.display(), bytes as f64 / 1e6));
    report.value("file", path.to_string_lossy());
    report.value("bytes", bytes);
    report.value("seconds", started.elapsed().as_secs_f64());
    report.release("Built with", plan.release());
    if let Some(target) = plan.target() {
        report.both("target", "Built for", target);
    }
    Ok(())
}

/// Only a plan is replaced, or a file that is named like one and is not a model.
fn check_replaceable(path: &Path) -> Result<()> {
    let is_named = |end| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(end));
    match FileKind::of_file(path) {
        Err(_) | Ok(FileKind::Plan | FileKind::Empty) => Ok(()),
        Ok(FileKind::Unknown) if ["plan", "engine", "trt"].into_iter().any(is_named) => Ok(()),
        Ok(_) => Err(Failure::new(
            format_args!("cannot write {}: it exists, and is not a plan", path.display()),
            "name another file with --output, or remove that one",
        )),
    }
}

fn is_rtx() -> bool {
    trt::release().is_ok_and(|release| release.flavor == Flavor::Rtx)
}

fn builder(args: &Args) -> trt::Result<Builder> {
    if args.portable {
        return Ok(Builder::portable());
    }
    match args.common.device() {
        Err(Error::Gpu(GpuError::NoDriver { .. } | GpuError::NoDevice { .. }))
            if args.common.device.is_none() && is_rtx() =>
        {
            tracing::info!("There is no GPU here, so TensorRT-RTX builds a portable plan.");
            Ok(Builder::portable())
        }
        device => Ok(Builder::new(&device?)),
    }
}
