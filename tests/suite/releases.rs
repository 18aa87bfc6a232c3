//! How the releases of TensorRT differ in what they do, as NVIDIA documents it and the doubles copy it.

use std::{
    env, fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use trt::{
    Builder, Device, Engine, Error, Flavor, Release,
    ndarray::{Ix2, array},
};

use crate::{
    gate::{foreign, refusal},
    support::{
        Outcome, Sandbox, assert_says,
        doubles::{self, Double},
        onnx::{self, BF16, F16, F32, Model},
        tests,
    },
};

tests! {
    a_build_registers_the_stock_plugins,
    a_release_between_two_checked_ones_needs_no_trial,
    a_newer_release_is_tried_once_in_another_process,
    doctor_makes_the_trial_on_a_gpu_that_serves_one_process,
    a_newer_release_without_its_parser_loads_plans,
    the_builder_finds_its_resources_beside_the_library,
    tensorrt_10_is_strongly_typed_unless_it_needs_flags,
    tensorrt_8_pins_the_fp32_part_of_an_fp16_model,
    tensorrt_8_gives_plugins_their_handles,
    host_code_runs_only_when_allowed_and_never_for_inspect,
    a_stripped_plan_is_refused,
    a_plan_with_an_older_runtime_gets_only_its_calls,
    contexts_share_a_profile_where_the_plan_allows_it,
    tensorrt_8_shares_profiles_from_8_6_on,
    a_plan_with_a_new_kind_of_header_loads_by_its_record,
    exit_does_not_pull_tensorrt_from_under_a_build,
    exit_ends_though_a_handler_waits_for_a_thread_that_is_held_back,
    a_thorough_doctor_reports_each_feature_even_after_a_crash;
    children: count_contexts, exit_during_a_build, join_a_worker_at_exit,
}

const RUN: &str = "trt run m.onnx --seed 1";

/// With `m.onnx`, which doubles one row.
fn with_model(double: &Double) -> Sandbox {
    let mut sandbox = double.sandbox();
    sandbox.set("DOUBLE_PLAN", "fixed").write("m.onnx", onnx::doubling(1).bytes());
    sandbox
}

/// What the double notes of a build of `model`.
fn built(sandbox: &Sandbox, model: Model, flags: &str) -> String {
    sandbox.write("m.onnx", model.bytes());
    sandbox.run(&format!("trt build m.onnx{flags}")).exits(0);
    let plan = String::from_utf8_lossy(&fs::read(sandbox.path("m.plan")).unwrap()).into_owned();
    let is_note = |line: &&str| ["strong", "fp16", "pinned", "cudnn", "sharing"].contains(line);
    Vec::from_iter(plan.lines().filter(is_note)).join(" ")
}

/// Its last node, which the double's one layer is named after, is in fp32.
fn mixed(narrow: onnx::DataType) -> Model {
    let model = Model::default().input("x", narrow, &[1, 3]).cast("x", F32, "wide");
    model.node("Add", &["wide", "wide"], "y").output("y", F32, &[1, 3])
}

fn a_build_registers_the_stock_plugins() -> Outcome {
    for double in [doubles::of(10, 16)?, doubles::of(11, 4)?] {
        with_model(double).set("DOUBLE_PLUGIN", "1").run(RUN).exits(0);
    }
    Ok(())
}

fn a_release_between_two_checked_ones_needs_no_trial() -> Outcome {
    let mut sandbox = with_model(doubles::of(11, 1)?);
    for version in ["110201", "110300"] {
        assert!(
            !sandbox.set("DOUBLE_VERSION", version).run(RUN).exits(0).stderr.contains("trying")
        );
    }
    Ok(())
}

fn a_newer_release_is_tried_once_in_another_process() -> Outcome {
    let mut sandbox = doubles::of(11, 4)?.sandbox();
    sandbox.set("DOUBLE_VERSION", "110900").write("m.onnx", onnx::doubling(-1).bytes());
    let run = |sandbox: &Sandbox| sandbox.run(&format!("{RUN} --shapes=x:1x3"));
    // A context that gives other numbers, and a call that aborts.
    for (plan, why) in [("counted", "came out as"), ("runtime=806", "it crashed")] {
        let said = run(sandbox.set("DOUBLE_PLAN", plan)).fails(4);
        assert_says!(said, "TensorRT 11.9.0 is newer", why, "TRT_ALLOW_UNCHECKED_ABI=1");
    }
    assert_says!(run(sandbox.set("DOUBLE_PLAN", "")).exits(0).stderr, "trying TensorRT 11.9.0");
    assert!(!run(&sandbox).exits(0).stderr.contains("trying"));
    sandbox.set("DOUBLE_VERSION", "111000").set("TRT_ALLOW_UNCHECKED_ABI", "1");
    assert!(!run(&sandbox).exits(0).stderr.contains("trying"));
    Ok(())
}

fn doctor_makes_the_trial_on_a_gpu_that_serves_one_process() -> Outcome {
    let mut sandbox = doubles::of(11, 4)?.sandbox();
    sandbox.set("DOUBLE_VERSION", "110900").set("DOUBLE_EXCLUSIVE", "gpu.lock");
    sandbox.write("m.onnx", onnx::doubling(-1).bytes());
    let run = format!("{RUN} --shapes=x:1x3");
    assert_says!(sandbox.run(&run).fails(4), "run `trt doctor` once");
    assert_says!(sandbox.run("trt doctor --thorough").stdout, "ok: dynamic shapes in two profiles");
    sandbox.run(&run).exits(0);
    Ok(())
}

fn a_newer_release_without_its_parser_loads_plans() -> Outcome {
    let double = doubles::of(11, 4)?;
    let mut sandbox = double.sandbox();
    let library = sandbox.path("libnvinfer.so.11");
    fs::copy(double.library(), &library).unwrap();
    sandbox.set("TRT_LIBRARY", library).set("DOUBLE_VERSION", "110900");
    sandbox.write("p.plan", foreign(Release::new(Flavor::Standard, 11, 9, 0), "fixed"));
    for _ in 0..2 {
        assert_says!(sandbox.run("trt run p.plan --seed 1").exits(0).stderr, "trying TensorRT");
    }
    Ok(())
}

fn the_builder_finds_its_resources_beside_the_library() -> Outcome {
    let double = doubles::of(10, 16)?;
    let (mut sandbox, folder) = (with_model(double), "Tensor:RT 10/lib");
    fs::create_dir_all(sandbox.path(folder)).unwrap();
    let library = sandbox.path(format!("{folder}/libnvinfer.so.10"));
    fs::copy(double.library(), &library).unwrap();
    sandbox.link(&format!("{folder}/libnvonnxparser.so.10"), library);
    let resource = "libnvinfer_builder_resource_sm86.so.10.16.1";
    let tarball = sandbox.path(folder).with_file_name("");
    sandbox.set("TRT_LIBRARY", tarball).set("DOUBLE_RESOURCE", resource);
    assert_says!(sandbox.run(RUN).fails(1), "Unable to load library");

    doubles::empty_library(&sandbox.path(format!("{folder}/{resource}")), "do_not_link_against");
    sandbox.write(format!("{folder}/libnvinfer_builder_resource_win.so.10.16.1"), "broken");
    sandbox.run(RUN).exits(0);
    Ok(())
}

fn tensorrt_10_is_strongly_typed_unless_it_needs_flags() -> Outcome {
    let sandbox = with_model(doubles::of(10, 16)?);
    assert_eq!(built(&sandbox, onnx::doubling(1), ""), "strong");
    assert_eq!(built(&sandbox, onnx::doubling(1), " --fp16"), "fp16");
    for (narrow, flags) in [(F16, ""), (F16, " --fp16"), (BF16, ""), (BF16, " --fp16")] {
        assert_eq!(built(&sandbox, mixed(narrow), flags), "strong");
    }
    Ok(())
}

fn tensorrt_8_pins_the_fp32_part_of_an_fp16_model() -> Outcome {
    let sandbox = with_model(doubles::of(8, 5)?);
    assert_eq!(built(&sandbox, onnx::doubling(1), ""), "");
    assert_eq!(built(&sandbox, mixed(F16), ""), "fp16 pinned");
    assert_eq!(built(&sandbox, mixed(F16), " --fp16"), "fp16");
    Ok(())
}

fn tensorrt_8_gives_plugins_their_handles() -> Outcome {
    let mut sandbox = with_model(doubles::of(8, 5)?);
    doubles::empty_library(&sandbox.path("libcudnn.so.8"), "libcudnn.so.8");
    let folders = [doubles::driver().with_file_name(""), sandbox.path("")];
    sandbox.set("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
    assert_eq!(built(&sandbox, onnx::doubling(1), ""), "");
    assert_eq!(built(sandbox.set("DOUBLE_PLUGIN", "1"), onnx::doubling(1), ""), "cudnn");
    sandbox.run(RUN).exits(0);
    assert_eq!(built(&sandbox, onnx::doubling(1), " --tacticSources=-CUDNN"), "");
    Ok(())
}

fn host_code_runs_only_when_allowed_and_never_for_inspect() -> Outcome {
    let double = doubles::of(11, 4)?;
    let sandbox = double.sandbox();
    sandbox.write("p.plan", foreign(double.release, "fixed\nhost_code"));
    for command in ["trt run p.plan --seed 1", "yolo-infer detect --weights p.plan"] {
        assert_says!(sandbox.run(command).fails(3), "holds code for the host", "--allow-host-code");
    }
    sandbox.run("trt run p.plan --seed 1 --allow-host-code").exits(0);
    sandbox.run("trt doctor p.plan --allow-host-code").exits(0);
    let report = sandbox.run("trt inspect p.plan --allow-host-code --json").exits(0).json();
    assert!(report["loads"].is_null() && report["inputs"].is_null(), "{report}");
    Ok(())
}

fn a_stripped_plan_is_refused() -> Outcome {
    for double in [doubles::of(10, 16)?, doubles::of(11, 4)?, doubles::newest(Flavor::Rtx)?] {
        let sandbox = double.sandbox();
        sandbox.write("p.plan", foreign(double.release, "stripped"));
        assert_says!(refusal(&sandbox, "p.plan"), "its weights stripped", "LoadOptions::refit");
    }
    Ok(())
}

fn a_plan_with_an_older_runtime_gets_only_its_calls() -> Outcome {
    for (installed, (major, minor)) in [((10, 16), (10, 0)), ((10, 16), (8, 6)), ((11, 4), (10, 3))]
    {
        let sandbox = doubles::of(installed.0, installed.1)?.sandbox();
        let lines = format!("fixed\nruntime={}", 100 * major + minor);
        sandbox.write("p.plan", foreign(Release::new(Flavor::Standard, major, minor, 1), &lines));
        sandbox.run("trt run p.plan --seed 1").exits(0);
    }
    Ok(())
}

/// Prints how many of three contexts `p.plan` gives.
fn count_contexts() -> Outcome {
    let engine = Engine::load(&Device::new(0).unwrap(), "p.plan").unwrap();
    let is_unsupported =
        |error: &Error| assert!(matches!(error, Error::Unsupported { .. }), "{error}");
    let mut contexts =
        Vec::from_iter((0..3).flat_map(|_| engine.context().inspect_err(is_unsupported)));
    let x = array![[1.0_f32, 2.0, 3.0]];
    assert!(contexts[0].run([("x", &x)]).unwrap().view::<f32, Ix2>("y").unwrap() == &x * 2.0);
    println!("{} contexts", contexts.len());
    Ok(())
}

fn contexts(double: &Double, (major, minor): (u32, u32), lines: &str) -> String {
    let (sandbox, patch) = (double.sandbox(), double.release.patch);
    sandbox.write("p.plan", foreign(Release::new(Flavor::Standard, major, minor, patch), lines));
    sandbox.child("count_contexts").exits(0).stdout
}

fn contexts_share_a_profile_where_the_plan_allows_it() -> Outcome {
    let ten = doubles::of(10, 16)?;
    assert_says!(contexts(ten, (10, 16), ""), "3 contexts");
    assert_says!(contexts(ten, (8, 6), "runtime=806"), "2 contexts");
    assert_says!(contexts(ten, (8, 6), "runtime=806\nsharing"), "3 contexts");
    assert_says!(contexts(ten, (8, 6), "runtime=806\nfixed\ncounted"), "1 contexts");
    Ok(())
}

fn tensorrt_8_shares_profiles_from_8_6_on() -> Outcome {
    let (five, six) = (doubles::of(8, 5)?, doubles::of(8, 6)?);
    assert_says!(contexts(five, (8, 5), ""), "2 contexts");
    assert_says!(contexts(five, (8, 5), "fixed\ncounted"), "1 contexts");
    assert_says!(contexts(six, (8, 6), ""), "2 contexts");
    assert_says!(contexts(six, (8, 6), "sharing"), "3 contexts");
    assert_eq!(built(&six.sandbox(), onnx::doubling(-1), " --shapes=x:1x3"), "sharing");
    assert_eq!(built(&with_model(six), onnx::doubling(1), ""), "");
    Ok(())
}

fn a_plan_with_a_new_kind_of_header_loads_by_its_record() -> Outcome {
    for magic in ["ftrt", "new!"] {
        let mut sandbox = with_model(doubles::of(11, 4)?);
        sandbox.set("DOUBLE_HEADER", magic).run("trt build m.onnx").exits(0);
        sandbox.run("trt build m.onnx").exits(0);
        sandbox.run("trt run m.plan --seed 1").exits(0);
        assert_says!(sandbox.run(RUN).exits(0).stderr, "building");
        assert!(!sandbox.run(RUN).exits(0).stderr.contains("building"));
    }
    Ok(())
}

fn exit_during_a_build() -> Outcome {
    thread::spawn(|| Builder::new(&Device::new(0)?).build(&onnx::doubling(1).onnx()));
    while !Path::new("building").exists() {
        thread::sleep(Duration::from_millis(1));
    }
    print!("said without a newline");
    std::process::exit(7)
}

fn exit_does_not_pull_tensorrt_from_under_a_build() -> Outcome {
    for milliseconds in ["200", "600000"] {
        let (mut sandbox, started) = (with_model(doubles::of(11, 4)?), Instant::now());
        let run = sandbox.set("DOUBLE_SLOW", milliseconds).child("exit_during_a_build").exits(7);
        assert_says!(run.stdout, "said without a newline");
        assert!(started.elapsed() < Duration::from_secs(60));
    }
    Ok(())
}

fn join_a_worker_at_exit() -> Outcome {
    extern "C" fn join() {
        thread::spawn(trt::release).join().unwrap().unwrap();
    }
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(join) };
    trt::release().unwrap();
    std::process::exit(7)
}

fn exit_ends_though_a_handler_waits_for_a_thread_that_is_held_back() -> Outcome {
    doubles::of(11, 4)?.sandbox().child("join_a_worker_at_exit").exits(7);
    Ok(())
}

/// The double can only double, so it fails the checks that need more.
fn a_thorough_doctor_reports_each_feature_even_after_a_crash() -> Outcome {
    let mut sandbox = doubles::of(11, 4)?.sandbox();
    let checks = |sandbox: &Sandbox| {
        let report = sandbox.run("trt doctor --thorough --json").exits(1).json();
        let said =
            |it: &serde_json::Value| format!("{} {} {}\n", it["name"], it["status"], it["message"]);
        String::from_iter(report["checks"].as_array().unwrap().iter().map(said))
    };
    let said = checks(&sandbox);
    assert_says!(said, r#""profiles" "ok""#, r#""sharing" "ok""#, r#""types" "failed""#);
    assert_says!(said, r#""calibration" "skipped""#, "TensorRT 11.4.0 lacks it");
    assert_says!(
        checks(sandbox.set("DOUBLE_CRASH_AT", "setOptimizationProfileAsync")),
        "its process crashed, or did not end, after: "
    );
    let report =
        sandbox.set("DOUBLE_CRASH_AT", "enqueueV3").run("trt doctor --thorough").exits(1).stdout;
    assert!(report.contains("its process crashed") && !report.contains("\\n"), "{report}");
    Ok(())
}
