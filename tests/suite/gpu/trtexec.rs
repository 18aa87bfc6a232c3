//! trtexec's command lines on a GPU.

use std::{fs, thread};

use serde_json::json;
use trt::half::f16;

use crate::{
    support::{Outcome, Sandbox, assert_says, need, tests},
    trtexec::{
        assert_summary, bare, building::product, calibration_cache, figure, read_json, shared,
        trtexec,
    },
};

tests! {
    a_timed_plan_gives_the_right_outputs_and_files,
    half_inputs_and_int8_give_the_right_outputs,
    alone_each_public_line_that_times_prints_its_summary,
}

/// Two rows for [`product`], and what it makes of them. fp16 holds each exactly, and so does INT8
/// with a scale of 1/8.
fn rows() -> (Vec<f32>, Vec<f32>) {
    let x = Vec::from_iter((0..32).map(|at| (at - 8) as f32 / 4.0));
    let y = x.iter().map(|x| (2.0 * x).max(0.0)).collect();
    (x, y)
}

/// Runs [`product`] on `x.bin`, checks its output, and gives the log.
#[track_caller]
fn run_product(sandbox: &Sandbox, flags: &str) -> String {
    let usual = "--shapes=x:2x16 --loadInputs=x:x.bin --duration=0.2 --exportOutput=y.json";
    let run = trtexec(sandbox, &format!("{flags} {usual} --avgRuns=5000")).exits(0);
    println!("{}{}", run.stderr, run.stdout);
    assert_summary(&run.stdout);
    let output = read_json(sandbox, "y.json")[0].take();
    assert_eq!((&output["name"], &output["dimensions"]), (&json!("y"), &json!("2x16")));
    let values: Vec<f32> = serde_json::from_value(output["values"].clone()).unwrap();
    assert_eq!(values.len(), 32);
    assert!(values.iter().zip(rows().1).all(|(found, y)| (found - y).abs() < 0.02), "{values:?}");
    run.stdout
}

fn a_timed_plan_gives_the_right_outputs_and_files() -> Outcome {
    need::engine()?;
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", product().bytes());
    sandbox.write("x.bin", bare(&rows().0));
    let files = "--exportTimes=t.json --exportProfile=p.json --exportLayerInfo=l.json --dumpLayerInfo \
                 --dumpProfile --dumpRawBindingsToFile --includeDataTransfers";
    let exact = if need::rtx().is_ok() { "" } else { " --noTF32" };
    let build = format!("--onnx=m.onnx --saveEngine=m.plan{exact} --profilingVerbosity=detailed");
    run_product(&sandbox, &format!("{build} {files}"));
    // This replaces the files, so it shows that the real TensorRT's are recognised.
    let log =
        run_product(&sandbox, &format!("--loadEngine=m.plan --useCudaGraph --useSpinWait {files}"));
    assert_says!(log, "Layer Information:", "[I] Name: ", "   Total\n");
    assert_eq!(fs::read(sandbox.path("x.input.2.16.fp32.raw")).unwrap(), bare(&rows().0));
    assert!(read_json(&sandbox, "p.json")[0]["count"].as_u64() >= Some(10));
    assert!(read_json(&sandbox, "l.json")["Layers"][0]["Name"].is_string());

    // One stream computes one run at a time, so the GPU's clock cannot show more than the host's.
    let computing = figure(&log, "Total GPU Compute Time:");
    assert!(computing <= 1.05 * figure(&log, "Total Host Walltime:"));
    let times = read_json(&sandbox, "t.json");
    let times = times.as_array().unwrap();
    assert_eq!(times.len() as f64, figure(&log, "Timing trace has"));
    let sum = |key| times.iter().map(|run| run[key].as_f64().unwrap()).sum::<f64>() / 1e3;
    assert!((sum("computeMs") / computing - 1.0).abs() < 0.01);
    assert!(sum("h2dMs") > 0.0 && sum("d2hMs") > 0.0);

    // On TensorRT 8, two contexts of a dynamic engine would need a profile each.
    let streams = if super::is_8() { 1 } else { 2 };
    let flags = format!("--loadEngine=m.plan --infStreams={streams} --noDataTransfers");
    assert_eq!(figure(&run_product(&sandbox, &flags), "H2D Latency: .* max ="), 0.0);
    Ok(())
}

fn half_inputs_and_int8_give_the_right_outputs() -> Outcome {
    need::engine()?;
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", product().bytes());
    let halves = rows().0.into_iter().flat_map(|x| f16::from_f32(x).to_le_bytes());
    sandbox.write("x.bin", Vec::from_iter(halves));
    let flags = "--onnx=m.onnx --fp16 --inputIOFormats=fp16:chw --outputIOFormats=fp16:chw";
    let log = run_product(&sandbox, flags);
    assert_eq!(log.matches("with dimensions 2x16 and type fp16").count(), 2);

    sandbox.write("x.bin", bare(&rows().0));
    sandbox.write("calib.txt", calibration_cache(["x", "product", "y"], 0.125));
    run_product(&sandbox, "--onnx=m.onnx --int8 --calib=calib.txt");
    Ok(())
}

/// The lines run side by side to save time, which would disturb any other test's timings.
fn alone_each_public_line_that_times_prints_its_summary() -> Outcome {
    need::engine()?;
    let check = |case: &shared::Case| {
        let Some(run) = case.run() else { return };
        let log = run.exits(0).stdout;
        assert_eq!(log.contains("=== Performance summary ==="), case.times(), "{}", case.flags);
        if case.times() {
            assert_summary(&log);
        }
        if case.flag("--dumpProfile").is_some() {
            assert_says!(log, "=== Profile (", "Layer Information:");
        }
        if let Some(file) = case.flag("--exportLayerInfo") {
            assert!(read_json(&case.sandbox, file)["Layers"][0].is_object());
        }
    };
    let cases = shared::cases()?;
    thread::scope(|threads| cases.iter().for_each(|case| drop(threads.spawn(move || check(case)))));
    Ok(())
}
