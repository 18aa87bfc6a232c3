//! What trtexec does with a plan on the GPU: load it, describe it, time it and write the results.

use std::{path::PathBuf, time::Instant};

use trt::{
    Device, Engine, LoadOptions, Onnx, Plan, Weights,
    arrays::{Array, export, raw::RawInputs},
    destination::{self, Kind},
    diagnosis::bench::throughput::{self, General},
};
use trt_console::{Failure, Result};

use super::{args::Args, output::info};

/// Whether the flags need the plan on a GPU. With `--skipInference`, `--loadEngine` tests that a
/// plan loads.
pub fn is_needed(args: &Args) -> bool {
    let report = &args.report;
    !args.skip_inference
        || args.load_engine.is_some()
        || report.dump_layers
        || report.export_layers.is_some()
        || report.dump_ranges
        || report.dump_refit
        || args.timing.time_refit
        || args.load.refit_from.is_some()
}

/// Loads the plan, and does with it all that the flags ask.
pub fn run(args: &Args, device: &Device, plan: Plan, inputs: &RawInputs) -> Result<()> {
    let gpu = device.model();
    let trt::Release { major, minor, patch, .. } = trt::release()?;
    info(format_args!("Selected Device: {}\nSelected Device ID: {}", gpu.name, device.index()))?;
    info(format_args!("TensorRT version: {major}.{minor}.{patch}"))?;

    let built_from = args.onnx.as_deref().filter(|_| args.load_engine.is_none());
    let stripped = built_from.filter(|_| args.build.strips_weights());
    let options = args.load.options(args.build.kind, stripped)?;
    let started = Instant::now();
    let mut engine = Engine::from_plan(device, &plan, &options)?;
    info(format_args!("Engine deserialized in {} sec.", General(started.elapsed().as_secs_f64())))?;
    if let Some(path) = &args.load.refit_from {
        info(format_args!("Engine successfully refitted from ONNX model {}", path.display()))?;
    }
    if args.timing.time_refit {
        time_refit(args, &mut engine)?;
    }
    describe(args, &engine)?;
    if args.skip_inference {
        return Ok(());
    }
    if args.timing.time_loading {
        drop(engine);
        return time_loading(device, &plan, &options);
    }
    // On a Jetson, the engine needs the memory that these hold.
    drop((plan, options));
    time(args, &engine, &inputs.arrays(&engine)?)
}

fn export(
    path: &Option<PathBuf>,
    kind: Kind,
    text: impl Fn() -> trt::Result<String>,
) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    Ok(destination::write(kind, [(&**path, text()?.into_bytes())])?)
}

fn describe(args: &Args, engine: &Engine) -> Result<()> {
    if args.report.dump_refit {
        engine.refittable_weights()?.iter().try_for_each(|name| info(trt_io::printable(name)))?;
    }
    if args.report.dump_layers {
        let layers = throughput::layer_lines(&engine.layers_json()?);
        info(format_args!("Layer Information:\n{layers}"))?;
    }
    export(&args.report.export_layers, throughput::LAYER_INFO, || engine.layers_json())?;
    if args.report.dump_ranges {
        info("Optimization Profile Information:")?;
        for profile in 0..engine.profile_count() {
            for name in engine.inputs().iter().map(|input| &input.name) {
                let range = engine.profile_range(profile, name)?;
                let [min, opt, max] =
                    [&range.min, &range.opt, &range.max].map(|it| export::shape(it));
                info(format_args!(
                    "Model input {name} (profile {profile}): min={min}, opt={opt}, max={max}"
                ))?;
            }
        }
    }
    Ok(())
}

fn time_refit(args: &Args, engine: &mut Engine) -> Result<()> {
    let model = args.load.refit_from.as_ref().or(args.onnx.as_ref()).ok_or_else(|| {
        Failure::new("--timeRefit has no weights to put in", "name a model with --refitFromOnnx")
    })?;
    let weights = Weights::from_onnx(Onnx::read(model)?);
    let started = Instant::now();
    engine.refit(&weights)?;
    info(format_args!("Engine refitted in {} ms.", General(started.elapsed().as_secs_f64() * 1e3)))
}

fn time_loading(device: &Device, plan: &Plan, options: &LoadOptions) -> Result<()> {
    const ITERATIONS: usize = 20;
    let load = |_| {
        let started = Instant::now();
        Engine::from_plan(device, plan, options).map(|_| started.elapsed().as_secs_f64() * 1e3)
    };
    let times = (0..ITERATIONS).map(load).collect::<trt::Result<Vec<_>>>()?;
    let total: f64 = times.iter().sum();
    let [total, mean, first] = [total, total / ITERATIONS as f64, times[0]].map(General);
    info(format_args!(
        "Total deserialization time = {total} milliseconds in {ITERATIONS} iterations, average time \
         = {mean} milliseconds, first time = {first} milliseconds."
    ))
}

fn time(args: &Args, engine: &Engine, inputs: &[Array]) -> Result<()> {
    let report = &args.report;
    let options = args.timing.options(trt::release()?);
    inputs.iter().try_for_each(|input| announce("Input", input))?;
    info("Starting inference")?;
    let trace = throughput::measure(engine, inputs, &options)?;
    if options.cuda_graph && !trace.cuda_graph {
        tracing::warn!("this engine cannot be a CUDA graph, so each kernel was launched by itself");
    }
    trace.outputs.iter().try_for_each(|output| announce("Output", output))?;
    info(trace.report(report.average_of, &report.percentiles))?;
    export(&report.export_times, throughput::TIMES, || Ok(trace.times_json()))?;

    if report.dump_output {
        info("Output Tensors:")?;
        for output in &trace.outputs {
            let (shape, values) = (export::shape(&output.shape), export::text(output, " ")?);
            info(format_args!("{}: ({shape})\n{values}", trt_io::printable(&output.name)))?;
        }
    }
    if report.dump_raw {
        let named = |role| move |array| (PathBuf::from(export::raw_name(array, role)), array);
        let outputs = trace.outputs.iter().map(named("output"));
        let files: Vec<_> = inputs.iter().map(named("input")).chain(outputs).collect();
        export::write_raw(&files, &args.read())?;
        info("Dumping I/O Bindings to RAW Files:")?;
        for (path, array) in &files {
            let (name, path) = (trt_io::printable(&array.name), path.display());
            info(format_args!("Writing file for binding {name} to {path}"))?;
        }
    }
    export(&report.export_output, export::OUTPUTS, || export::json(&trace.outputs))?;

    if report.dump_profile || report.export_profile.is_some() {
        let profile = throughput::profile(engine, inputs, &options)?;
        if report.dump_profile {
            info(&profile)?;
        }
        export(&report.export_profile, throughput::PROFILE, || Ok(profile.json()))?;
    }
    Ok(())
}

fn announce(role: &str, array: &Array) -> Result<()> {
    let (name, shape) = (trt_io::printable(&array.name), export::shape(&array.shape));
    let data_type = export::type_name(array.data_type);
    info(format_args!(
        "{role} binding for {name} with dimensions {shape} and type {data_type} is created."
    ))
}
