//! `trt build`, `run`, `verify` and `bench`, on TensorRT-RTX's builder and on the doubles.

use std::{fs, time::Duration};

use regex::Regex;
use serde_json::json;
use trt::{
    Device, Engine, ErrorKind, Flavor, Onnx,
    arrays::{Array, Inputs},
    diagnosis::{bench, doctor, inspect, verify},
};

use crate::support::{Outcome, Sandbox, assert_says, doubles, need, onnx, repository, tests};

tests! {
    bad_input_is_refused_before_a_gpu_is_needed,
    build_takes_trtexecs_spellings,
    every_family_builds_runs_verifies_and_benches,
    run_refuses_wrong_inputs_and_keeps_old_results,
    verify_fails_on_a_difference_or_nan,
    verify_reads_weights_of_any_name_and_floats_of_any_width,
    the_manual_has_every_flag,
    the_examples_in_the_help_parse,
    a_program_gets_the_same_findings_from_the_library;
    children: diagnose_through_the_library,
}

pub const RANGE: &str = "--minShapes=x:1x3 --optShapes=x:2x3 --maxShapes=x:4x3";

/// A `.npy` file in C order. `shape` is the inside of a Python tuple.
pub fn npy(element: &str, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let fields = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': ({shape})}}");
    let header = [&b"\x93NUMPY\x01\x00\x76\x00"[..], format!("{fields:117}\n").as_bytes()].concat();
    header.into_iter().chain(data).collect()
}

/// Rows of three floats.
pub fn rows(values: &[f32]) -> Vec<u8> {
    npy("<f4", &format!("{}, 3, ", values.len() / 3), values.iter().flat_map(|v| v.to_le_bytes()))
}

/// Adds `m.onnx`, which doubles rows of three, and two such rows in `x.npy`.
pub fn with_model(sandbox: Sandbox) -> Sandbox {
    sandbox.write("m.onnx", onnx::doubling(-1).bytes());
    sandbox.write("x.npy", rows(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    sandbox
}

#[track_caller]
pub fn assert_doubled(sandbox: &Sandbox, file: &str) {
    assert_eq!(fs::read(sandbox.path(file)).unwrap(), rows(&[2.0, 4.0, 6.0, 8.0, 10.0, 12.0]));
}

fn with_plan() -> Result<Sandbox, crate::support::Skip> {
    let sandbox = with_model(doubles::newest(Flavor::Standard)?.sandbox());
    sandbox.run(&format!("trt build m.onnx {RANGE}")).exits(0);
    Ok(sandbox)
}

fn bad_input_is_refused_before_a_gpu_is_needed() -> Outcome {
    let sandbox = with_model(Sandbox::new());
    sandbox.link("alias", "m.onnx");
    sandbox.write("cut.npy", &rows(&[0.0; 6])[..140]);
    for (line, code, words) in [
        ("build m.onnx -o alias", 1, "this command reads that file"),
        ("build m.onnx -o other.onnx", 1, "a model's name"),
        ("build m.onnx -o x.npy", 1, "it exists, and is not a plan"),
        ("build m.onnx -o .", 1, "it is a folder"),
        ("build m.onnx -o x.npy/m.plan", 1, "cannot write"),
        ("build x.npy", 1, "is not an ONNX model"),
        ("build m.onnx --shapes=x:1*3", 2, "not a name and a shape"),
        ("build m.onnx --minShapes=x:1x3", 2, "only one end of its range"),
        ("build m.onnx --memPoolSize=heap:1", 2, "not a pool and a size"),
        ("build m.onnx --int8", 1, "--int8 has no scales"),
        ("run m.onnx -i x.npy --int8", 1, "--int8 has no scales"),
        ("build m.onnx --tacticSources=CUDNN", 2, "not a tactic source"),
        ("run m.onnx", 1, "has no file"),
        ("run m.onnx -i z=x.npy", 1, "no input named \"z\""),
        ("run m.onnx -i x.npy --loadInputs=x:x.npy", 2, "given twice"),
        ("run m.onnx -i cut.npy", 1, "ends after 12 of 24 bytes"),
        ("run m.onnx -i m.onnx", 1, "not a usable .npy file"),
        ("run m.onnx -i gone.npy", 1, "cannot read gone.npy"),
        ("run m.onnx -i x.npy -o x.npy", 1, "cannot write"),
        ("verify m.onnx --onnx m.onnx", 3, "an ONNX model"),
        ("verify m.plan --onnx m.onnx --atol nan", 2, "not a number"),
        ("bench x.npy", 3, "x.npy"),
        ("bench m.onnx --plot m.png", 2, "the plot is SVG"),
        ("bench m.onnx --duration 1e300", 2, "too long"),
    ] {
        assert_says!(sandbox.run(&format!("trt {line}")).fails(code), words);
    }
    assert_eq!(sandbox.run("trt bench x.npy --json").json()["error"]["kind"], "plan_refused");
    assert_eq!(fs::read(sandbox.path("m.onnx")).unwrap(), onnx::doubling(-1).bytes());
    Ok(())
}

fn build_takes_trtexecs_spellings() -> Outcome {
    need::rtx()?;
    let sandbox = with_model(Sandbox::new());
    let flags = "--fp16 --memPoolSize=workspace:64M --builderOptimizationLevel=1 --portable --json";
    let built =
        sandbox.run(&format!("trt build --onnx=m.onnx --saveEngine=a/b.plan {RANGE} {flags}"));
    let (built, plan) = (built.exits(0), fs::read(sandbox.path("a/b.plan")).unwrap());
    assert_eq!(built.json()["bytes"], plan.len());
    assert!(!built.stderr.contains(['\r', '\x1b']), "a bar was drawn into a pipe");
    let options = &sandbox.run("trt inspect a/b.plan --json").json()["options"];
    assert_says!(options, "fp16", 64 << 20, "[4,3]");

    assert_says!(sandbox.run("trt build m.onnx -o a/b.plan").fails(1), "is dynamic", "--shapes=");
    assert_says!(sandbox.run("trt build m.onnx --staticPlugins=gone.so").fails(1), "gone.so");
    assert_eq!(fs::read(sandbox.path("a/b.plan")).unwrap(), plan);
    if need::no_gpu().is_ok() {
        assert_says!(sandbox.run("trt build m.onnx --shapes=x:1x3").exits(0).stderr, "portable");
        sandbox.run("trt bench m.plan").fails(4);
    }
    Ok(())
}

fn every_family_builds_runs_verifies_and_benches() -> Outcome {
    for double in doubles::families()? {
        let sandbox = with_model(double.sandbox());
        let json = |line: &str| sandbox.run(&format!("trt {line} --json")).exits(0).json();
        json(&format!("build m.onnx {RANGE}"));

        let ran = json("run --loadEngine=m.plan --loadInputs='x':x.npy");
        assert_eq!(ran["outputs"][0]["file"], "outputs/y.npy");
        assert_doubled(&sandbox, "outputs/y.npy");
        json("run m.onnx -i x.npy -o direct");
        assert_doubled(&sandbox, "direct/y.npy");

        let verified = json("verify m.plan --onnx m.onnx --profile 1");
        assert_eq!(verified["outputs"][0]["shape"], json!([6, 3]));
        assert_eq!(verified["outputs"][0]["max_error"], 0.0);

        let timed = json("bench m.plan --iterations=20 --warmUp=1 --shapes=x:4x3 --plot p.svg");
        assert_eq!((&timed["runs"], &timed["cuda_graph"]), (&json!(20), &json!(true)));
        assert_eq!(timed["inputs"][0]["shape"], json!([4, 3]));
        assert!(timed["latency_ms"]["total"]["p50"].as_f64() > Some(0.0));
        assert_says!(fs::read_to_string(sandbox.path("p.svg")).unwrap(), "<polyline");
        let text = sandbox.run("trt bench m.plan --duration=0.05 --noCudaGraph").exits(0).stdout;
        assert_says!(text, "without a CUDA graph", "p99", "enqueue", "Layers", "Jumps");
    }
    Ok(())
}

fn run_refuses_wrong_inputs_and_keeps_old_results() -> Outcome {
    let sandbox = with_plan()?;
    sandbox.run("trt run m.plan -i x=x.npy").exits(0);
    sandbox.write("long.npy", rows(&[0.0; 15]));
    sandbox.write("bytes.npy", npy("|u1", "1, 3", [1, 2, 3]));
    for (flags, words) in [
        ("-i long.npy", "has shape 5x3"),
        ("-i bytes.npy", "holds integers"),
        ("-i outputs/y.npy", "this command reads that file"),
        ("-i x.npy --profile 2", "profile 2"),
        ("--seed 1 --shapes x:99999999999x3", "it takes 1x3 to 4x3"),
        ("--seed 1 --shapes z:1x3", "no input named"),
    ] {
        assert_says!(sandbox.run(&format!("trt run m.plan {flags}")).fails(1), words);
    }
    assert_doubled(&sandbox, "outputs/y.npy");
    assert_eq!(fs::read_dir(sandbox.path("outputs")).unwrap().count(), 1);
    Ok(())
}

fn verify_fails_on_a_difference_or_nan() -> Outcome {
    let sandbox = with_plan()?;
    let model = |operator, output| {
        let input = onnx::Model::default().input("x", onnx::F32, &[-1, 3]);
        input.node(operator, &["x", "x"], output).output(output, onnx::F32, &[-1, 3]).bytes()
    };
    sandbox.write("square.onnx", model("Mul", "y"));
    sandbox.write("other.onnx", model("Add", "z"));
    sandbox.write("odd.onnx", model("Unheard", "y"));
    sandbox.write("nan.npy", rows(&[1.0, f32::NAN, 3.0]));
    let verify = |flags: &str| sandbox.run(&format!("trt verify m.plan --onnx {flags}"));

    let differs = verify("square.onnx -i x.npy --json");
    let output = differs.json()["outputs"][0].take();
    assert_eq!((&output["max_error"], &output["mismatches"]), (&json!(24.0), &json!(5)));
    assert_says!(differs.fails(1), "value 5 is 12, not 36");
    verify("square.onnx -i x.npy --atol 24").exits(0);
    assert_says!(verify("m.onnx -i nan.npy --atol 1e30").fails(1), "has NaN");
    assert_says!(verify("other.onnx").fails(1), "not of this model");
    assert_says!(verify("odd.onnx").fails(1), "cannot run on the CPU");

    let seeded = |seed| verify(&format!("square.onnx --seed {seed}")).fails(1);
    assert!(seeded(1) == seeded(1) && seeded(1) != seeded(2));
    Ok(())
}

/// The double's engine always doubles its input, so each of these models does that too.
fn verify_reads_weights_of_any_name_and_floats_of_any_width() -> Outcome {
    let sandbox = with_plan()?;
    let model = onnx::Model::default().input("x", onnx::F32, &[-1, 3]);
    let model = model.external_weights("two", 3, "weights.bin").node("Mul", &["x", "two"], "y");
    sandbox.write("external.model", model.output("y", onnx::F32, &[-1, 3]).bytes());
    let line = "trt verify m.plan --onnx external.model -i x.npy";
    assert_says!(sandbox.run(line).fails(1), "weights.bin");
    sandbox.write("weights.bin", [2.0_f32; 3].map(f32::to_le_bytes).concat());
    sandbox.run(line).exits(0);
    sandbox.write("weights.bin", [3.0_f32; 3].map(f32::to_le_bytes).concat());
    assert_says!(sandbox.run(line).fails(1), "value 5 is 12, not 18");

    for float in [onnx::F16, onnx::DataType::F64] {
        let model =
            onnx::Model::default().input("x", float, &[-1, 3]).node("Add", &["x", "x"], "y");
        sandbox.write("other.onnx", model.output("y", float, &[-1, 3]).bytes());
        sandbox.run("trt verify m.plan --onnx other.onnx -i x.npy").exits(0);
    }
    Ok(())
}

/// Arguments are read in order, so help is printed only if all that stands before `--help` is valid.
fn the_examples_in_the_help_parse() -> Outcome {
    let sandbox = Sandbox::new();
    for command in ["", " build", " run", " verify", " bench", " doctor", " inspect"] {
        let help = sandbox.run(&format!("trt{command} --help")).exits(0).stdout;
        let (_, examples) = help.split_once("Examples:\n").unwrap();
        for line in examples.lines().map(str::trim) {
            assert!(line.starts_with(&format!("trt{command}")), "{line}");
            sandbox.run(&format!("{line} --help")).exits(0);
        }
    }
    Ok(())
}

fn the_manual_has_every_flag() -> Outcome {
    let page = fs::read_to_string(repository("docs/commands.md")).unwrap();
    let flag = Regex::new(r"--[\w-]+").unwrap();
    for command in ["build", "run", "verify", "bench"] {
        let help = Sandbox::new().run(&format!("trt {command} --help")).exits(0).stdout;
        for found in flag.find_iter(&help).map(|found| found.as_str()) {
            assert!(found == "--help" || page.contains(found), "{command} {found}");
        }
    }
    Ok(())
}

fn a_program_gets_the_same_findings_from_the_library() -> Outcome {
    let sandbox = with_plan()?;
    let printed =
        ["", " --json"].map(|flag| sandbox.run(&format!("trt inspect m.plan{flag}")).stdout);
    sandbox.write("inspect.txt", &printed[0]);
    sandbox.write("inspect.json", &printed[1]);
    sandbox.child("diagnose_through_the_library").exits(0);
    Ok(())
}

/// This program is no helper for the doctor, so all of the work is done in its own process.
fn diagnose_through_the_library() -> Outcome {
    let inspection = inspect::inspect("m.plan", &Default::default());
    assert_eq!(inspection.to_string(), fs::read_to_string("inspect.txt").unwrap());
    let printed = fs::read_to_string("inspect.json").unwrap();
    assert_eq!(serde_json::to_string_pretty(&inspection).unwrap() + "\n", printed);

    let examine = |plan: &str| {
        doctor::examine(&doctor::Options { plan: Some(plan.into()), ..Default::default() })
    };
    let findings = examine("m.plan");
    assert!(findings.ok, "{findings}");
    assert!(matches!(&findings.survey.tensorrt_libraries[..], [only] if only.chosen));
    assert_eq!(examine("x.npy").failure, Some(ErrorKind::PlanRefused));

    let engine = Engine::load(&Device::new(0).unwrap(), "m.plan").unwrap();
    let arrays = Inputs { seed: Some(1), ..Inputs::default() }.arrays(&engine).unwrap();
    let inputs = Array::as_inputs(&arrays).unwrap();
    let model = Onnx::read("m.onnx").unwrap();
    assert!(verify::verify(&engine, &model, &inputs, &Default::default()).unwrap().passed);

    let brief = bench::Options { runs: 0, duration: Duration::ZERO, ..Default::default() };
    assert_eq!(bench::measure(&engine, &inputs, &brief).unwrap().latency.runs, 1);
    Ok(())
}
