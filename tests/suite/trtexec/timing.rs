//! Timing, the summary and the files, on the doubles. Their engine doubles rows of three, in one
//! layer of 0.5 ms named `twice`, and any two of their events are 0.25 ms apart.

use std::fs;

use serde_json::json;
use trt::Flavor;

use super::{assert_summary, bare, figure, read_json, trtexec};
use crate::{
    commands::{RANGE, with_model},
    support::{Outcome, Sandbox, Skip, assert_says, doubles, onnx, tests},
};

tests! {
    every_family_builds_saves_and_times,
    the_flags_shape_the_timing,
    the_files_have_trtexecs_forms,
    inputs_must_fit_the_engine,
    weights_are_stripped_refitted_and_streamed,
    a_dla_is_used_and_made_up_scales_are_only_timed,
    a_nano_gets_the_lines_of_its_trtexec,
}

const BRIEF: &str = "--iterations=20 --duration=0 --warmUp=0";

fn with_plan() -> Result<Sandbox, Skip> {
    let sandbox = with_model(doubles::of(10, 16)?.sandbox());
    sandbox.write("x.bin", bare(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.25]));
    trtexec(&sandbox, &format!("--onnx=m.onnx --saveEngine=m.plan --buildOnly {RANGE}")).exits(0);
    Ok(sandbox)
}

fn every_family_builds_saves_and_times() -> Outcome {
    for double in doubles::families()? {
        let sandbox = with_model(double.sandbox());
        let flags = format!("--onnx=m.onnx --saveEngine=m.plan --fp16 {RANGE} {BRIEF}");
        let log = trtexec(&sandbox, &flags).exits(0).stdout;
        assert_summary(&log);
        assert_says!(log, "Input binding for x with dimensions 2x3", "percentile(99%) = 0.25 ms");
        assert_eq!(figure(&log, "Timing trace has"), 20.0);
        assert_eq!(log.matches("Average on 10 runs - GPU latency: 0.25 ms").count(), 2);
        assert!(sandbox.path("m.plan").is_file());

        let is_11 = double.release.flavor != Flavor::Rtx && double.release.major >= 11;
        assert_eq!(figure(&log, "Latency: min ="), if is_11 { 0.25 } else { 0.75 });
        let flags = format!("--loadEngine=m.plan --includeDataTransfers --useCudaGraph {BRIEF}");
        let log = trtexec(&sandbox, &flags).exits(0).stdout;
        assert_eq!(figure(&log, "Latency: min ="), 0.75);
        assert_says!(log, "dimensions 1x3");
    }
    Ok(())
}

fn the_flags_shape_the_timing() -> Outcome {
    let sandbox = with_plan()?;
    let run =
        |flags: &str| trtexec(&sandbox, &format!("--loadEngine=m.plan {flags}")).exits(0).stdout;
    let brief = |flags: &str| run(&format!("{BRIEF} {flags}"));

    let log = brief("--infStreams=3 --avgRuns=30 --percentile=50,99.9 --useSpinWait --exposeDMA");
    assert_summary(&log);
    assert_eq!(figure(&log, "Timing trace has"), 60.0);
    assert_eq!(log.matches("Average on 30 runs").count(), 2);
    assert_says!(log, "median = 0.75 ms, percentile(50%) = 0.75 ms, percentile(99.9%) = 0.75 ms\n");
    assert_eq!(figure(&brief("--noDataTransfers"), "H2D Latency: .* max ="), 0.0);
    assert!(figure(&brief("--idleTime=5"), "Total Host Walltime:") >= 0.09);
    assert_says!(brief("--useProfile=1"), "dimensions 6x3");

    let log = run("--iterations=1 --duration=0.2 --warmUp=50 --idleTime=1");
    assert!(figure(&log, "Total Host Walltime:") >= 0.19 && figure(&log, "Timing trace has") > 1.0);
    assert_says!(log, "queries over 50 ms");

    let log = run("--timeDeserialize");
    assert!(figure(&log, "Total deserialization time =") > 0.0 && !log.contains("Throughput"));
    let log = run("--skipInference --dumpOptimizationProfile --dumpLayerInfo");
    assert_says!(log, "Model input x (profile 1): min=5x3, opt=6x3, max=8x3", "[I] twice\n");
    assert!(!log.contains("Throughput"));
    Ok(())
}

fn the_files_have_trtexecs_forms() -> Outcome {
    let sandbox = with_plan()?;
    let flags = format!(
        "--loadEngine=m.plan --shapes=x:2x3 --loadInputs='x':x.bin {BRIEF} --exportTimes=t.json \
         --exportOutput=o.json --exportProfile=p.json --exportLayerInfo=l.json --dumpOutput \
         --dumpProfile --dumpRawBindingsToFile"
    );
    // The second run replaces the files of the first.
    trtexec(&sandbox, &flags).exits(0);
    let log = trtexec(&sandbox, &flags).exits(0).stdout;
    assert_summary(&log);
    assert_says!(
        log,
        "[I] y: (2x3)\n",
        "[I] 2 4 6 8 10 12.5\n",
        "=== Profile (20 iterations ) ==="
    );
    assert_says!(log, "[I]       10.00       0.5000       0.5000     100.0   twice\n");

    let output = json!([{"name": "y", "dimensions": "2x3", "values": [2, 4, 6, 8, 10, 12.5]}]);
    assert_eq!(read_json(&sandbox, "o.json"), output);
    let layer = json!({"name": "twice", "timeMs": 10, "averageMs": 0.5, "medianMs": 0.5, "percentage": 100});
    assert_eq!(read_json(&sandbox, "p.json"), json!([{"count": 20}, layer]));
    assert_eq!(read_json(&sandbox, "l.json"), json!({"Layers": ["twice"]}));
    let times = read_json(&sandbox, "t.json");
    assert_eq!((times.as_array().unwrap().len(), times[0].as_object().unwrap().len()), (20, 12));
    assert_eq!((&times[19]["computeMs"], &times[19]["latencyMs"]), (&json!(0.25), &json!(0.75)));

    let read = |file| fs::read(sandbox.path(file)).unwrap();
    assert_eq!(read("x.input.2.3.fp32.raw"), read("x.bin"));
    assert_eq!(read("y.output.2.3.fp32.raw"), bare(&[2.0, 4.0, 6.0, 8.0, 10.0, 12.5]));
    sandbox.write("y.output.2.3.fp32.raw", "my notes");
    assert_says!(trtexec(&sandbox, &flags).fails(1), "it exists, and is not the values of");
    assert_eq!(read("y.output.2.3.fp32.raw"), b"my notes");
    Ok(())
}

fn inputs_must_fit_the_engine() -> Outcome {
    let sandbox = with_plan()?;
    let run =
        |flags| trtexec(&sandbox, &format!("--loadEngine=m.plan {BRIEF} --dumpOutput {flags}"));
    assert_says!(run("--loadInputs=x:x.npy").exits(0).stdout, "[I] 2 4 6 8 10 12\n");
    assert_says!(run("--loadInputs=*:x.bin --optShapes=*:2x3").exits(0).stdout, "10 12.5\n");
    assert_says!(run("--fp16").exits(0).stderr, "ignoring the flags for building");
    for (flags, words) in [
        ("--loadInputs=x:x.bin", "x.bin has 24 bytes, but input x f32 1x3 takes 12"),
        ("--loadInputs=z:x.bin", "no input named \"z\""),
        ("--shapes=x:9x3", "it takes 1x3 to 4x3"),
        ("--useProfile=2", "profile 2"),
        ("--batch=4", "an explicit batch"),
    ] {
        assert_says!(run(flags).fails(1), words);
    }
    Ok(())
}

fn a_nano_gets_the_lines_of_its_trtexec() -> Outcome {
    let mut sandbox = with_model(doubles::of(8, 2)?.sandbox());
    let flags =
        format!("--onnx=m.onnx --explicitBatch --workspace=64 --exportTimes=t.json {BRIEF}");
    let log = trtexec(&sandbox, &flags).exits(0).stdout;
    assert_says!(log, "[TensorRT v82");
    assert_eq!(figure(&log, "End-to-End Host Latency: min ="), 1.25);
    assert_eq!(read_json(&sandbox, "t.json")[0]["endToEndMs"], 1.25);

    // Each entry of an implicit batch counts as a query.
    sandbox.set("DOUBLE_PLAN", "implicit");
    trtexec(&sandbox, "--onnx=m.onnx --saveEngine=m.plan --buildOnly").exits(0);
    let log = trtexec(&sandbox, &format!("--loadEngine=m.plan --batch=4 {BRIEF}")).exits(0).stdout;
    assert_says!(log, "x with dimensions 4x3", "Timing trace has 80 queries");
    Ok(())
}

fn weights_are_stripped_refitted_and_streamed() -> Outcome {
    let sandbox = with_plan()?;
    sandbox.write("three.onnx", onnx::scaling(-1, 3.0).bytes());
    sandbox.write("five.onnx", onnx::scaling(-1, 5.0).bytes());
    let usual = format!("--shapes=x:2x3 --loadInputs=x:x.bin --dumpOutput {BRIEF}");
    let run = |flags: &str| trtexec(&sandbox, &format!("{flags} {usual}"));

    let built =
        run("--onnx=three.onnx --saveEngine=s.plan --stripAllWeights --dumpRefit --timeRefit");
    assert_says!(built.exits(0).stdout, "[I] factor\n", "Engine refitted in", "[I] 3 6 9 ");
    run("--loadEngine=s.plan").fails(3);
    assert_says!(
        run("--loadEngine=s.plan --refitFromOnnx=five.onnx").exits(0).stdout,
        "[I] 5 10 15 "
    );
    sandbox.run("trt verify s.plan --onnx five.onnx --refitFromOnnx five.onnx").exits(0);
    sandbox.run("trt run three.onnx --stripWeights -i x.npy").exits(0);

    let budget = "--allowWeightStreaming --weightStreamingBudget=50% --useCudaGraph";
    let streamed = run(&format!("--onnx=three.onnx {budget}")).exits(0);
    assert_says!(streamed.stdout, "[I] 3 6 9 ");
    assert_says!(streamed.stderr, "cannot be a CUDA graph");
    assert_says!(run(&format!("--loadEngine=m.plan {budget}")).fails(1), "no weights that can be");
    Ok(())
}

fn a_dla_is_used_and_made_up_scales_are_only_timed() -> Outcome {
    let mut sandbox = with_plan()?;
    let dla =
        format!("--onnx=m.onnx --saveEngine=d.plan --useDLACore=1 --allowGPUFallback {BRIEF}");
    assert_says!(trtexec(&sandbox, &dla).fails(1), "DLA");
    sandbox.set("DOUBLE_DLAS", "2");
    assert_summary(&trtexec(&sandbox, &dla).exits(0).stdout);
    let plan = fs::read(sandbox.path("d.plan")).unwrap();
    assert_says!(String::from_utf8_lossy(&plan), "\nfp16", "\nfallback", "\ndla=1");

    assert_summary(&trtexec(&sandbox, &format!("--onnx=m.onnx --int8 {BRIEF}")).exits(0).stdout);
    let bench = |flag| format!("trt bench m.onnx {flag} --shapes=x:2x3 --iterations=2 --warmUp=0");
    assert_says!(sandbox.run(&bench("--int8")).exits(0).stderr, "they are made up");
    assert!(!sandbox.path("cache/plans").exists());
    sandbox.run(&bench("--fp16")).exits(0);
    assert!(sandbox.path("cache/plans").exists());
    Ok(())
}
