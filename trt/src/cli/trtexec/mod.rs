//! `trt` in the place of NVIDIA's trtexec: it builds a plan, saves it, and then times it.
//!
//! `flags` says what becomes of each of trtexec's flags, and `words` applies that to the line.
//! What is left is parsed into `args`, which shares the flags for building with `trt build`.

mod args;
mod constraints;
mod engine;
mod flags;
mod output;
mod shapes;
mod words;

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Instant};

use args::Args;
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use output::{banner, info};
use shapes::Shapes;
use trt::{
    Builder, Device, Onnx, Plan,
    arrays::{
        export,
        raw::{RawInputs, check_names},
    },
    destination,
    diagnosis::bench::throughput::{self, General},
};
use trt_console::{Failure, Kind, Result, install_log};
pub use words::is_meant;

use crate::{build::Purpose, classify, common::plugins, source::warn_already_built};

/// Does what a trtexec command line says, between trtexec's first and last lines.
pub fn main(line: &[OsString]) -> ExitCode {
    let is_verbose = line.iter().any(|word| word == "--verbose" || word == "-v");
    install_log(if is_verbose { 2 } else { 0 }, str::to_owned);
    let shown = words::shown(line);
    let outcome = banner("RUNNING", &shown).and_then(|()| parse_and_run(&line[1..]));
    match outcome.and_then(|()| banner("PASSED", &shown)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let code = classify(failure).report();
            // The failure has been reported, even if standard output is what failed.
            let _ = banner("FAILED", &shown);
            code
        }
    }
}

fn parse_and_run(words: &[OsString]) -> Result<()> {
    let mut command = Args::command();
    if words.is_empty() || words.iter().any(|word| word == "--help" || word == "-h") {
        return trt_console::print(&command.render_help().to_string());
    }
    let words = words::honoured(words, &command)?;
    let matches = command.try_get_matches_from(words).map_err(usage)?;
    let mut args = Args::from_arg_matches(&matches).map_err(usage)?;
    if args.no_builder_cache {
        args.build.timing_cache = None;
    }
    run(args, &matches)
}

/// clap's complaint as a failure, so that the last line is still printed.
fn usage(error: clap::Error) -> Failure {
    let text = error.to_string();
    let complaint = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let suggestion = error.get(clap::error::ContextKind::SuggestedArg);
    let usual = suggestion
        .map_or("add --help to see the flags".into(), |flag| format!("a similar flag is {flag}"));
    let (problem, help) = complaint.split_once("\nhelp: ").unwrap_or((complaint, &usual));
    Failure::usage(problem, help)
}

fn run(mut args: Args, matches: &ArgMatches) -> Result<()> {
    let shapes = Shapes::of(&args, matches)?;
    let inputs = inputs(&args, &shapes)?;
    check_destinations(&args)?;
    plugins(&args.plugins).load()?;

    let plan = if let Some(path) = &args.load_engine {
        if args.build.changes_the_plan() {
            warn_already_built();
        }
        Plan::read(path)?
    } else {
        let model = Onnx::read(args.onnx.as_ref().expect("clap requires one"))?;
        check_names(&inputs.files, model.inputs())?;
        args.constraints.apply(&mut args.build, &model)?;
        build(&args, &model, &shapes)?
    };
    if args.version_only {
        let trt::Release { major, minor, patch, .. } = plan.release();
        return info(format_args!(
            "Plan was created with TensorRT version {major}.{minor}.{patch}"
        ));
    }
    if engine::is_needed(&args) {
        // A plan that no machine could load is refused even where there is no GPU.
        plan.check()?;
        let device = Device::new(args.device).map_err(|error| no_device(&args, error))?;
        engine::run(&args, &device, plan, &inputs)?;
    }
    if args.skip_inference {
        info("Skipped inference phase since --skipInference is added.")?;
    }
    Ok(())
}

/// Where the inputs come from. Their files are looked for now, before a build that may be long.
fn inputs(args: &Args, shapes: &Shapes) -> Result<RawInputs> {
    let mut inputs = RawInputs::default();
    for (name, path) in &args.timing.inputs {
        if inputs.files.insert(name.clone(), path.clone()).is_some() {
            let problem = format!("input {name:?} was given twice in --loadInputs");
            return Err(Failure::usage(problem, "give each input one file"));
        }
    }
    inputs.shapes = shapes.run.clone();
    inputs.batch = args.timing.batch.filter(|&batch| batch > 0);
    if args.load_engine.is_none() && inputs.batch > Some(1) {
        let help = "an ONNX model's batch is in its shapes, so use --shapes";
        return Err(Failure::new("--batch for an ONNX model is not supported", help));
    }
    inputs.profile = args.timing.use_profile;
    if !args.skip_inference {
        inputs.check_files()?;
    }
    Ok(inputs)
}

/// Refuses, before the work, a result that would replace another file or another result.
fn check_destinations(args: &Args) -> Result<()> {
    let (read, report) = (args.read(), &args.report);
    let exports = [
        (&report.export_times, throughput::TIMES),
        (&report.export_output, export::OUTPUTS),
        (&report.export_profile, throughput::PROFILE),
        (&report.export_layers, throughput::LAYER_INFO),
    ];
    for (path, kind) in exports {
        path.iter().try_for_each(|path| destination::check(path, kind, &read))?;
    }
    args.save_engine.iter().try_for_each(|path| destination::check_plan(path, &read))?;
    args.build.check_timing_cache(&read)?;

    let others = exports.map(|(path, _)| path).into_iter().chain([&args.build.timing_cache]);
    let written: Vec<&PathBuf> = args.save_engine.iter().chain(others.flatten()).collect();
    for (index, path) in written.iter().enumerate() {
        if written[..index].iter().any(|earlier| destination::is_taken_by_plan(path, earlier)) {
            let problem = format!("cannot write {}: two flags name it", path.display());
            return Err(Failure::usage(problem, "give each result a file of its own"));
        }
    }
    Ok(())
}

/// Builds the plan, and saves it if that is asked for.
fn build(args: &Args, model: &Onnx, shapes: &Shapes) -> Result<Plan> {
    let report = &args.report;
    let shows_outputs = report.dump_output || report.dump_raw || report.export_output.is_some();
    let purpose = match args.save_engine.is_some() || shows_outputs {
        true => Purpose::Results,
        false => Purpose::Timing,
    };
    args.build.precision.check_scales(model, purpose)?;
    let profiles = shapes.profiles(model.inputs())?;

    // Scripts write --device=0 by habit, so that does not insist on a GPU.
    let builder = Builder::for_gpu(Some(args.device).filter(|&index| index > 0))?;
    let started = Instant::now();
    let plan = args.build.apply(builder, model, profiles, purpose)?.build(model)?;
    let seconds = General(started.elapsed().as_secs_f64());
    // This comes before any printing, so that a reader who has gone does not cost the plan.
    args.save_engine.iter().try_for_each(|path| destination::save_plan(&plan, path))?;
    let size = General(plan.as_bytes().len() as f64 / f64::from(1 << 20));
    info(format_args!("Created engine with size: {size} MiB\nEngine built in {seconds} sec."))?;
    Ok(plan)
}

/// Says that the plan is saved, if only the work after that lacks a GPU.
fn no_device(args: &Args, error: trt::Error) -> Failure {
    let failure = classify(error.into());
    if let (Some(path), Kind::Unavailable) = (&args.save_engine, failure.kind()) {
        let rest = match args.skip_inference {
            true => "Looking inside it needs a GPU.",
            false => "Timing it needs a GPU, and --skipInference leaves that out.",
        };
        tracing::info!("The plan is saved in {}. {rest}", path.display());
    }
    failure
}
