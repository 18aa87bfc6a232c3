//! Reading trtexec's flags, and building with the real TensorRT-RTX.

use std::{fs, process::Command};

use serde_json::{Value, json};
use trt::{Flavor, Plan};

use super::{calibration_cache, trtexec};
use crate::{
    commands::{RANGE, with_model},
    support::{Outcome, Run, Sandbox, Skip, assert_says, doubles, need, onnx, program, tests},
};

tests! {
    what_cannot_work_is_refused_before_any_work,
    a_link_named_trtexec_is_trtexec,
    without_a_gpu_the_plan_is_saved_and_the_timing_fails,
    the_flags_reach_the_plan,
    the_flags_for_refitting_reach_the_plan,
    no_plan_is_saved_with_made_up_scales,
    the_subcommands_share_the_flags_for_building,
}

/// y = relu(x w), for rows of 16. Its nodes are `make_product` and `make_y`.
pub fn product() -> onnx::Model {
    let weights = Vec::from_iter((0..256).map(|at| if at % 17 == 0 { 2.0_f32 } else { 0.0 }));
    let model = onnx::Model::default().input("x", onnx::F32, &[-1, 16]);
    let model = model.constant("w", onnx::F32, &[16, 16], &weights);
    let model = model.node("MatMul", &["x", "w"], "product").node("Relu", &["product"], "y");
    model.output("y", onnx::F32, &[-1, 16])
}

fn with_product() -> Result<Sandbox, Skip> {
    need::rtx()?;
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", product().bytes());
    sandbox.write("calib.txt", calibration_cache(["x"], 0.125));
    Ok(sandbox)
}

/// Builds with these flags, and gives the options in the plan's record.
#[track_caller]
fn options(sandbox: &Sandbox, flags: &str) -> Value {
    trtexec(sandbox, &format!("--onnx=m.onnx --saveEngine=m.plan --skipInference {flags}"))
        .exits(0);
    recorded(sandbox)
}

fn recorded(sandbox: &Sandbox) -> Value {
    sandbox.run("trt inspect m.plan --json").json()["options"].take()
}

fn what_cannot_work_is_refused_before_any_work() -> Outcome {
    let sandbox = with_model(Sandbox::new());
    let layers = "--fp16 --precisionConstraints=obey --layerPrecisions";
    for (flags, code, words) in [
        ("--safe", 1, "--safe is not supported"),
        ("--uff=m.uff", 1, "convert the model to ONNX"),
        ("--sleepTime=5", 1, "--sleepTime is not supported"),
        ("--sparsity=force", 1, "overwrites weights"),
        ("--duration=-1", 1, "without end"),
        ("--memPoolSize=workspace:1,tacticSharedMem:1", 1, "tacticSharedMem in --memPoolSize"),
        ("--inputIOFormats=fp16:chw+dla_linear", 1, "a DLA's own formats"),
        ("--hardwareCompatibilityLevel=SAMECOMPUTECAPABILITY", 1, "use ampere+"),
        ("--preview=+profileSharing0806,+aliasedPluginIO1003", 1, "--preview is not supported"),
        (&format!("{layers}=a:int8"), 1, "making layer \"a\" i8"),
        (&format!("{layers}=*:fp32,a:fp16"), 1, "making layer \"a\" f16"),
        (&format!("--int8 {layers}=a:fp32"), 1, "making layer \"a\" f32"),
        ("--batch=8 --skipInference", 1, "use --shapes"),
        ("--int8", 1, "--int8 has no scales"),
        ("--loadInputs=x:gone.bin", 1, "cannot read gone.bin"),
        ("--loadInputs=z:x.npy", 1, "no input named \"z\""),
        ("--optShapes=z*:1x3", 1, "no input named \"z*\""),
        ("--exportTimes=x.npy", 1, "it exists, and is not"),
        ("--exportOutput=x.npy --loadInputs=x:x.npy", 1, "this command reads that file"),
        ("--exportTimes=a.json --exportProfile=./a.json", 2, "two flags name it"),
        ("--timingCacheFile=m.plan", 2, "two flags name it"),
        ("--loadEngine=other.plan", 2, "cannot be used with"),
        ("--saveEngine=other.plan", 2, "multiple times"),
        ("--fp61", 2, "a similar flag is --fp16"),
        ("--fp16=false", 2, "unexpected value"),
        ("--percentile=101", 2, "not a percentage"),
        ("--inputIOFormats=half:chw", 2, "\"half\" is not a type"),
        ("--profile=1 --optShapes=x:1x3", 2, "numbered from 0"),
    ] {
        let run = trtexec(&sandbox, &format!("--onnx=m.onnx --saveEngine=m.plan {flags}"));
        assert_says!(run.fails(code), words);
    }
    assert_says!(trtexec(&sandbox, "--fp16").fails(2), "--onnx");
    assert_says!(trtexec(&sandbox, "--loadEngine=x.npy").fails(3), "x.npy");
    let remote = trtexec(&sandbox, "--onnx=m.onnx --remoteAutoTuningConfig=ssh://me:secret@board");
    assert!(!format!("{remote:?}").contains("secret") && remote.code == Some(1));
    assert!(!sandbox.path("m.plan").exists());
    Ok(())
}

fn a_link_named_trtexec_is_trtexec() -> Outcome {
    let mut sandbox = with_product()?;
    let home = sandbox.path("");
    sandbox.set("HOME", home).link("trtexec", program("trt"));
    let run = |words: &[&str]| {
        Run::of(sandbox.prepare(Command::new(sandbox.path("trtexec"))).args(words)).exits(0).stdout
    };
    // Scripts read TensorRT's version from the first line of the help.
    let release = trt::release().unwrap();
    let version = format!("[TensorRT v{}{:02}{:02}]", release.major, release.minor, release.patch);
    for help in [run(&[]), run(&["--help"])] {
        assert_says!(help.lines().next().unwrap(), "&&&& RUNNING TensorRT.trtexec", version);
        assert_says!(help, "--saveEngine", "--exportTimes");
    }
    run(&["--onnx=~/m.onnx", "--saveEngine=my plan.trt", "--shapes='x':2x16", "--buildOnly"]);
    let said = run(&["--loadEngine=my plan.trt", "--getPlanVersionOnly"]);
    assert_says!(
        said,
        format!("created with TensorRT version {}.{}.", release.major, release.minor)
    );
    Ok(())
}

fn without_a_gpu_the_plan_is_saved_and_the_timing_fails() -> Outcome {
    need::rtx()?;
    need::no_gpu()?;
    let sandbox = with_model(Sandbox::new());
    let run = trtexec(&sandbox, &format!("--onnx=m.onnx --saveEngine=m.plan --device=0 {RANGE}"));
    assert_says!(run.stdout, "Engine built in");
    assert_says!(run.fails(4), "The plan is saved in m.plan", "--skipInference");
    Plan::read(sandbox.path("m.plan")).unwrap();
    trtexec(&sandbox, "--loadEngine=m.plan").fails(4);
    trtexec(&sandbox, "--loadEngine=m.plan --skipInference").fails(4);
    let dla = trtexec(&sandbox, "--onnx=m.onnx --useDLACore=0 --allowGPUFallback");
    assert_says!(dla.fails(1), "DLA", "is not supported");
    Ok(())
}

fn the_flags_reach_the_plan() -> Outcome {
    let sandbox = with_product()?;
    let options = |flags: &str| options(&sandbox, flags);
    let plain = options("--shapes=x:1x16");
    let harmless = "--explicitBatch --tacticSources=+CUDNN,-CUBLAS --avgTiming=8 --fp8 --sleepTime=0 \
                    --useDLACore=-1 --allowGPUFallback --sparsity=disable --inputIOFormats=fp32:chw \
                    --outputIOFormats=chw --timingCacheFile=t --calib= --stronglyTyped --fp16";
    assert_eq!(options(harmless), plain);

    let two =
        options("--profile=0 --maxShapes=*:4x16 --profile=1 --minShapes=x:5x16 --optShapes=x:8x16");
    assert_eq!(two["shapes"]["x"], json!({"min": [4, 16], "opt": [4, 16], "max": [4, 16]}));
    assert_eq!(
        two["more_profiles"][0]["x"],
        json!({"min": [5, 16], "opt": [8, 16], "max": [8, 16]})
    );
    assert_eq!(options("--memPoolSize=workspace:2048MiB")["workspace"], 1_u64 << 31);

    let layers = "--fp16 --layerPrecisions=*:fp16,make_y:fp32";
    assert_eq!(options(layers), options("--fp16"));
    assert_eq!(
        options(&format!("{layers} --precisionConstraints=obey"))["keep_fp32"],
        json!(["make_y"])
    );

    let mut seen = vec![plain];
    for flags in [
        "--bf16",
        "--sparsity=enable",
        "--maxAuxStreams=0",
        "--allowWeightStreaming",
        "--directIO",
        "--builderOptimizationLevel=1",
        "--profilingVerbosity=detailed",
        "--inputIOFormats=fp16:chw",
        "--outputIOFormats=fp16:chw",
    ] {
        let built = options(flags);
        assert!(!seen.contains(&built), "{flags} changed nothing in {built}");
        seen.push(built);
    }
    assert_says!(trtexec(&sandbox, "--onnx=m.onnx --noTF32").fails(1), "NVIDIA_TF32_OVERRIDE=0");
    let compatible = trtexec(&sandbox, "--onnx=m.onnx --vc");
    assert_says!(compatible.fails(1), "add --excludeLeanRuntime");
    assert_eq!(options("--vc --excludeLeanRuntime")["version_compatible"], true);
    sandbox.link("shapes.onnx", crate::support::demo_model());
    let unfit = trtexec(&sandbox, "--onnx=shapes.onnx --inputIOFormats=fp32:hwc8").exits(1);
    assert_says!(unfit.stderr, "tensor \"images\", with its type", "fp16:hwc8");
    let many = trtexec(&sandbox, "--onnx=m.onnx --inputIOFormats=fp16:chw,fp16:chw");
    assert_says!(many.fails(1), "has 2 formats, for inputs [\"x\"]");
    Ok(())
}

/// The real TensorRT-RTX needs a GPU for these.
fn the_flags_for_refitting_reach_the_plan() -> Outcome {
    let sandbox = doubles::newest(Flavor::Rtx)?.sandbox();
    sandbox.write("m.onnx", onnx::scaling(-1, 3.0).bytes());
    for (flag, expected) in [
        ("--refit", [true, false]),
        ("--weightless", [false, true]),
        ("--stripAllWeights", [true; 2]),
    ] {
        let built = options(&sandbox, flag);
        assert_eq!(
            ["refittable", "strip_weights"].map(|key| built[key] == true),
            expected,
            "{flag}"
        );
    }
    Ok(())
}

fn no_plan_is_saved_with_made_up_scales() -> Outcome {
    let sandbox = with_product()?;
    for flag in
        ["--saveEngine=m.plan", "--dumpOutput", "--exportOutput=o", "--dumpRawBindingsToFile"]
    {
        let run = trtexec(&sandbox, &format!("--onnx=m.onnx --int8 --best {flag}"));
        assert_says!(run.fails(1), "--int8 has no scales", "--calib");
    }
    let missing = trtexec(&sandbox, "--onnx=m.onnx --int8 --calib=gone.txt --saveEngine=m.plan");
    assert_says!(missing.fails(1), "gone.txt");
    let timed = trtexec(&sandbox, "--onnx=m.onnx --int8 --skipInference").exits(0);
    assert_says!(timed.stderr, "they are made up");
    assert!(!sandbox.path("m.plan").exists() && !sandbox.path("cache/plans").exists());

    let options = |flags| options(&sandbox, flags);
    let half = options("--fp16");
    assert_eq!(options("--best"), half);
    assert_eq!(options("--fp16 --calib=calib.txt"), half);
    let quantized = options("--fp16 --int8 --calib=calib.txt");
    assert_ne!(quantized, half);
    assert_eq!(options("--best --calib=calib.txt"), quantized);

    let model = trt_onnx::Model::read(sandbox.path("m.onnx")).unwrap();
    sandbox.write("m.onnx", model.quantized(&[("x".into(), 0.125)].into()).unwrap().as_bytes());
    assert_eq!(options("--int8"), options("--shapes=x:1x16"));
    Ok(())
}

fn the_subcommands_share_the_flags_for_building() -> Outcome {
    let sandbox = with_product()?;
    let flags = "--shapes=x:2x16 --best --calib=calib.txt --directIO --inputIOFormats=fp16:chw";
    let expected = options(&sandbox, flags);
    fs::remove_file(sandbox.path("m.plan")).unwrap();
    sandbox.run(&format!("trt build m.onnx {flags} --skipInference --explicitBatch")).exits(0);
    assert_eq!(recorded(&sandbox), expected);
    Ok(())
}
