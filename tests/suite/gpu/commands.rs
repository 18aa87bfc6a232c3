//! `trt build`, `run`, `verify` and `bench` on a GPU. Every report is printed.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    process::Stdio,
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use trt::cuda::{Module, Stream};

use crate::{
    commands::{RANGE, assert_doubled, npy, with_model},
    support::{Outcome, Run, Sandbox, assert_says, demo_model, need, tests},
};

tests! {
    a_tiny_model_is_built_run_verified_and_timed,
    the_demo_model_agrees_with_the_cpu,
    bert_in_fp16_agrees_with_the_cpu,
    alone_bench_blames_another_process_only_when_there_is_one;
    children: load_the_gpu_in_bursts,
}

fn trt(sandbox: &Sandbox, line: &str) -> Run {
    let run = sandbox.run(&format!("trt {line}"));
    println!("$ trt {line}\n{}{}exit {:?}\n", run.stderr, run.stdout, run.code);
    run
}

/// Runs every line before judging any, so that one failure does not hide the other reports.
#[track_caller]
fn all_succeed(sandbox: &Sandbox, lines: &[impl AsRef<str>]) {
    let lines = lines.iter().map(AsRef::as_ref);
    let failed: Vec<_> = lines.filter(|line| trt(sandbox, line).code != Some(0)).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

fn a_tiny_model_is_built_run_verified_and_timed() -> Outcome {
    need::engine()?;
    let sandbox = with_model(Sandbox::new());
    let second = "--minShapes=x:5x3 --optShapes=x:6x3 --maxShapes=x:8x3";
    trt(&sandbox, &format!("build m.onnx {RANGE} {second} --workspace=64")).exits(0);
    all_succeed(
        &sandbox,
        &[
            "run m.plan -i x.npy",
            "verify m.plan --onnx m.onnx --atol 0 --rtol 0",
            "verify m.plan --onnx m.onnx --profile 1 --shapes x:7x3",
            "bench m.plan --duration 0.3 --noCudaGraph --warmUp 0 --plot p.svg",
        ],
    );
    assert_doubled(&sandbox, "outputs/y.npy");
    assert_says!(fs::read_to_string(sandbox.path("p.svg")).unwrap(), "<polyline");

    let timed = trt(&sandbox, "bench m.plan --iterations 500 --json").exits(0).json();
    let p50 = |part| timed["latency_ms"][part]["p50"].as_f64().unwrap();
    assert!(["upload", "enqueue", "compute", "download"].iter().all(|part| p50(*part) > 0.0));
    assert!(p50("compute") < p50("total"));
    assert_eq!(timed["cuda_graph"], true);
    assert!(timed["layers"][0]["ms"].as_f64() > Some(0.0));
    Ok(())
}

fn the_demo_model_agrees_with_the_cpu() -> Outcome {
    need::engine()?;
    need::rtx()?;
    let sandbox = Sandbox::new();
    sandbox.link("m.onnx", demo_model());
    all_succeed(
        &sandbox,
        &[
            "build m.onnx",
            "run m.plan --seed 1",
            // fp32 convolutions run in TF32.
            "verify m.plan --onnx m.onnx --atol 0.5",
            "build m.onnx --fp16 -o half.plan",
            // Boxes are in pixels.
            "verify half.plan --onnx m.onnx --atol 0.5 --rtol 0.05",
            "bench m.onnx --fp16 --duration 0.5",
        ],
    );
    Ok(())
}

fn bert_in_fp16_agrees_with_the_cpu() -> Outcome {
    need::engine()?;
    need::rtx()?;
    let sandbox = Sandbox::new();
    sandbox.link("bert", need::path("TRT_TEST_BERT", "bert", "BERT exports")?);
    let tokens =
        |value: fn(i64) -> i64| npy("<i8", "2, 16", (0..32).map(value).flat_map(i64::to_le_bytes));
    sandbox.write("ids.npy", tokens(|at| (at * 37 + 5) % 128));
    // The second row ends in seven tokens of padding.
    sandbox.write("mask.npy", tokens(|at| (at < 25).into()));

    let shapes = |flag, shape| format!("--{flag}Shapes=input_ids:{shape},attention_mask:{shape}");
    let range = [shapes("min", "1x1"), shapes("opt", "2x16"), shapes("max", "4x32")].join(" ");
    let inputs = "-i input_ids=ids.npy -i attention_mask=mask.npy";
    let lines = [14, 17].map(|opset| {
        let model = format!("bert/bert-opset{opset}.onnx");
        [
            format!("build {model} -o {opset}.plan --fp16 {range}"),
            format!("verify {opset}.plan --onnx {model} {inputs} --atol 0.03"),
            format!("verify {opset}.plan --onnx {model} --atol 0.03"),
            format!("run {opset}.plan {inputs}"),
        ]
    });
    all_succeed(&sandbox, lines.as_flattened());
    assert!(sandbox.path("outputs/last_hidden_state.npy").is_file());
    Ok(())
}

/// This process has the GPU open throughout, so an idle neighbour is shown not to be blamed.
fn alone_bench_blames_another_process_only_when_there_is_one() -> Outcome {
    need::engine()?;
    need::rtx()?;
    let sandbox = Sandbox::new();
    sandbox.link("m.onnx", demo_model());
    trt(&sandbox, "build m.onnx").exits(0);
    let bench = || trt(&sandbox, "bench m.plan --duration 2 --layers 1 --json");
    let quiet = bench();

    let mut command = sandbox.child_command("load_the_gpu_in_bursts");
    let mut load = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let ready = BufReader::new(load.stdout.take().unwrap()).lines().next();
    let loaded = bench();
    trt(&sandbox, "bench m.plan --duration 1 --noCudaGraph");
    // This closes its input, which ends it.
    assert!(load.wait().unwrap().success() && ready.is_some());

    let diagnosis = |run: Run| -> Value { run.exits(0).json()["diagnosis"].take() };
    let (quiet, loaded) = (diagnosis(quiet), diagnosis(loaded));
    assert_eq!(loaded["causes"][0]["cause"], "other_process");
    assert_eq!(loaded["verdict"], "explained");
    assert_eq!(quiet["causes"], json!([]));
    Ok(())
}

/// `spin()` keeps the GPU for 100 ms.
const SPIN: &str = "
.version 6.5
.target sm_53
.address_size 64
.visible .entry spin() {
  .reg .u64 %now, %end;
  .reg .pred %more;
  mov.u64 %now, %globaltimer;
  add.u64 %end, %now, 100000000;
AGAIN:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %more, %now, %end;
  @%more bra AGAIN;
  ret;
}
";

/// Works half of the time, until its input is closed.
fn load_the_gpu_in_bursts() -> Outcome {
    let device = need::gpu()?;
    let spin = Module::from_ptx(&device, SPIN).unwrap().kernel("spin").unwrap();
    let (launch, mut stream) = (spin.with_size([1; 3], [32, 1, 1]), Stream::new(&device).unwrap());
    let parent = thread::spawn(|| io::stdin().lines().count());
    println!("ready");
    while !parent.is_finished() {
        // SAFETY: the kernel has no arguments, and touches no memory.
        stream.scope(|queue| unsafe { queue.launch(&launch) }).unwrap();
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
