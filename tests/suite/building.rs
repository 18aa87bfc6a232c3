//! The real parser and builder, which TensorRT-RTX offers without a GPU, and the cache.

use std::{fs, ops::ControlFlow, os::unix::process::CommandExt, process::Stdio};

use trt::{Builder, Cache, Error, Onnx, Plan, ShapeRange};

use crate::support::{
    Outcome, Run, Sandbox, assert_says, demo_model, doubles, need,
    onnx::{self, F32, Model},
    tests,
};

tests! {
    the_command_writes_a_plain_plan_and_its_record,
    real_models_build,
    a_parse_error_names_the_node,
    a_library_may_list_its_plugins,
    dynamic_inputs_need_fitting_shapes,
    progress_is_reported_and_can_cancel,
    options_that_cannot_be_had_are_refused,
    the_cache_follows_the_model_its_weights_and_the_options,
    the_cache_follows_the_gpu_and_tensorrt,
    a_broken_or_unwritable_cache_only_costs_time,
    processes_that_start_together_build_once,
    a_failed_write_leaves_the_old_plan;
    children: build_cached,
}

fn the_command_writes_a_plain_plan_and_its_record() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    sandbox
        .link("m.onnx", demo_model())
        .run("yolo-infer build --weights m.onnx --portable")
        .exits(0);
    assert!(fs::read(sandbox.path("m.plan")).unwrap().starts_with(b"vtrt"));
    let report = sandbox.run("trt inspect m.plan --json").json();
    assert_eq!(
        [&report["target"]["portable_from"], &report["source"]["file"]],
        ["sm_80", "m.onnx"]
    );
    assert_says!(report["metadata"]["names"], "triangle");
    assert_eq!(report["outputs"][0]["shape"], serde_json::json!([1, 6300, 9]));

    assert_says!(
        sandbox.run("yolo-infer detect --weights m.plan --device cpu").fails(2),
        "only on a GPU"
    );
    assert_says!(
        sandbox.run("yolo-infer build --weights m.onnx -o m.onnx").fails(1),
        "a model's name"
    );
    sandbox.write("best.pt", "PK\x03\x04");
    assert_says!(
        sandbox.run("yolo-infer build --weights m.onnx -o best.pt").fails(1),
        "is not a plan"
    );
    let mut bytes = fs::read(sandbox.path("m.plan")).unwrap();
    bytes[400_000] ^= 1;
    sandbox.write("m.plan", bytes);
    assert_says!(
        sandbox.run("yolo-infer detect --weights m.plan").fails(3),
        "is damaged",
        "checksum"
    );
    Ok(())
}

fn real_models_build() -> Outcome {
    need::rtx()?;
    for name in ["yolov5n", "yolov5n-fp32", "yolov5n-dynamic", "yolov5n-dynbatch-fp16"] {
        let model = Onnx::read(need::data(&format!("models/{name}.onnx"))?).unwrap();
        let plan = yolo_infer::Detector::builder().build_plan(Builder::portable(), &model).unwrap();
        assert_eq!(plan.release(), need::tensorrt()?);
        assert!(plan.as_bytes().len() > 3_000_000);
    }
    Ok(())
}

fn a_parse_error_names_the_node() -> Outcome {
    need::rtx()?;
    let model = Model::default().input("x", F32, &[1]).node("Relu", &["x"], "r").node(
        "Frobnicate",
        &["r"],
        "y",
    );
    let error = Builder::portable().build(&model.output("y", F32, &[1]).onnx()).unwrap_err();
    assert!(matches!(error, Error::Parse { .. }));
    assert_says!(error, "node \"make_y\" (Frobnicate)");
    Ok(())
}

fn a_library_may_list_its_plugins() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    doubles::newest(trt::Flavor::Rtx)?.compile_listed_plugin(&sandbox.path("liblisted.so"));
    sandbox.write("m.onnx", onnx::doubling(1).bytes());
    let said = sandbox.run("trt build m.onnx --plugin liblisted.so").exits(0).stderr;
    assert!(said.contains("asked for its name") && !said.contains("warning"), "{said}");
    Ok(())
}

fn dynamic_inputs_need_fitting_shapes() -> Outcome {
    need::rtx()?;
    let model = onnx::doubling(-1).onnx();
    let with = |name, range| Builder::portable().shape(name, range).build(&model);
    assert_says!(Builder::portable().build(&model).unwrap_err(), "\"x\" (?x3) is dynamic");
    assert_says!(with("z", ShapeRange::fixed(&[1, 3])).unwrap_err(), "no input named \"z\"");
    for (shapes, cause) in [
        ([[2, 3], [1, 3], [4, 3]], "rising order"),
        ([[1, 4]; 3], "axis 1 is fixed at 3"),
        ([[1, 3], [1, 3], [usize::MAX, 3]], "more than TensorRT allows"),
    ] {
        assert_says!(
            with("x", ShapeRange::new(&shapes[0], &shapes[1], &shapes[2])).unwrap_err(),
            "cannot range",
            cause
        );
    }
    with("x", ShapeRange::new(&[1, 3], &[2, 3], &[8, 3])).unwrap();
    Ok(())
}

fn progress_is_reported_and_can_cancel() -> Outcome {
    need::rtx()?;
    let (model, (sender, receiver)) =
        (Onnx::read(demo_model()).unwrap(), std::sync::mpsc::channel());
    let watched = Builder::portable().optimization_level(2).fp16(true).progress(move |progress| {
        sender.send(progress.clone()).unwrap();
        ControlFlow::Continue(())
    });
    watched.build(&model).unwrap();
    let seen: Vec<_> = receiver.try_iter().collect();
    assert!(
        seen.len() > 2 && seen[0].depth == 0 && seen.iter().all(|at| at.step <= at.steps),
        "{seen:?}"
    );

    let cancelled = Builder::portable().progress(|_| ControlFlow::Break(())).build(&model);
    assert!(matches!(cancelled, Err(Error::Cancelled { .. })));
    let panicking = Builder::portable().progress(|_| std::panic::resume_unwind(Box::new(7)));
    let payload =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| panicking.build(&model)))
            .unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&7));
    Ok(())
}

fn options_that_cannot_be_had_are_refused() -> Outcome {
    need::rtx()?;
    for (builder, phrase) in [
        (Builder::portable().calibrate("none", |_| Ok(None)), "Q/DQ"),
        (Builder::portable().optimization_level(6), "from 0 to 5"),
        (
            Builder::portable().tactic_source(trt::TacticSource::Cudnn, true),
            "Cudnn on TensorRT-RTX",
        ),
        (Builder::portable().fp16(true).keep_fp32("Absent*"), "matches no node"),
    ] {
        let error = builder.build(&onnx::doubling(1).onnx()).unwrap_err();
        assert!(matches!(error, Error::Unsupported { .. }));
        assert_says!(error, phrase);
    }
    Ok(())
}

fn cached_plans(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    let files =
        fs::read_dir(sandbox.path("cache/plans")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "plan")).collect()
}

fn the_cache_follows_the_model_its_weights_and_the_options() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    let model = Model::default().input("x", F32, &[3]).external_weights("w", 3, "w.bin").node(
        "Add",
        &["x", "w"],
        "y",
    );
    let path = sandbox.write("m.onnx", model.output("y", F32, &[3]).bytes());
    let build = |builder: Builder| {
        builder.build_cached(&Onnx::read(&path).unwrap(), &Cache::at(sandbox.path("cache")))
    };
    assert_says!(build(Builder::portable()).unwrap_err(), "w.bin");

    for (weights, workspace, plans) in
        [(1, 1 << 20, 1), (1, 1 << 20, 1), (2, 1 << 20, 2), (2, 2 << 20, 3), (1, 1 << 20, 3)]
    {
        sandbox.write("w.bin", [weights; 12]);
        build(Builder::portable().workspace(workspace)).unwrap();
        assert_eq!(cached_plans(&sandbox).len(), plans);
    }
    Ok(())
}

/// Prints "building" if it has to.
fn build_cached() -> Outcome {
    trt::cli::LogArgs { verbose: 0 }.install();
    let builder = Builder::new(&need::gpu()?).shape("x", ShapeRange::fixed(&[1, 3]));
    let plan = builder.build_cached(&onnx::doubling(-1).onnx(), &Cache::default()).unwrap();
    trt::Engine::from_plan(&need::gpu()?, &plan, &Default::default()).unwrap().context().unwrap();
    Ok(())
}

fn builds(sandbox: &Sandbox) -> bool {
    sandbox.child("build_cached").exits(0).stderr.contains("building")
}

fn the_cache_follows_the_gpu_and_tensorrt() -> Outcome {
    let mut sandbox = doubles::with_driver();
    for double in doubles::families()? {
        for gpu in ["Double A,86,10", "Double B,86,10"] {
            sandbox.set("TRT_LIBRARY", double.library()).set("DOUBLE_GPU", gpu);
            assert!(builds(&sandbox) && !builds(&sandbox), "{} on {gpu}", double.release);
        }
    }
    Ok(())
}

fn a_broken_or_unwritable_cache_only_costs_time() -> Outcome {
    let mut sandbox = doubles::newest(trt::Flavor::Rtx)?.sandbox();
    assert!(builds(&sandbox));
    assert_eq!(fs::read_dir(sandbox.path("cache/kernels")).unwrap().count(), 1);
    let plan = cached_plans(&sandbox).remove(0);
    let whole = fs::read(&plan).unwrap();
    for broken in [&whole[..60], &[&whole[..60], &b"?"[..], &whole[61..]].concat(), b""] {
        fs::write(&plan, broken).unwrap();
        assert!(builds(&sandbox) && !builds(&sandbox));
    }
    // Below a file nobody can write, not even root.
    let unwritable = sandbox.write("file", "").join("cache");
    let said = sandbox.set("TRT_CACHE_DIR", unwritable).child("build_cached").exits(0).stderr;
    assert_says!(said, "the plan was not cached", "kernels were not cached");
    Ok(())
}

fn processes_that_start_together_build_once() -> Outcome {
    let sandbox = doubles::newest(trt::Flavor::Standard)?.sandbox();
    let start = |_| sandbox.child_command("build_cached").stderr(Stdio::piped()).spawn().unwrap();
    let outputs: Vec<_> = (0..8)
        .map(start)
        .collect::<Vec<_>>()
        .into_iter()
        .map(|c| c.wait_with_output().unwrap())
        .collect();
    assert!(outputs.iter().all(|output| output.status.success()));
    let built = outputs
        .iter()
        .filter(|output| String::from_utf8_lossy(&output.stderr).contains("built in"));
    assert_eq!(built.count(), 1);
    Ok(())
}

fn a_failed_write_leaves_the_old_plan() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    let old = Builder::portable().build(&onnx::doubling(1).onnx()).unwrap();
    old.save(sandbox.path("m.plan")).unwrap();
    sandbox.link("m.onnx", demo_model());

    // A limit on file size kills the process in mid-write, or with the signal ignored fails the
    // write as a full disk does.
    for (signal, code) in [(libc::SIG_DFL, None), (libc::SIG_IGN, Some(1))] {
        let mut command = sandbox.command("yolo-infer build --weights m.onnx --portable");
        // SAFETY: both calls are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGXFSZ, signal);
                libc::setrlimit(
                    libc::RLIMIT_FSIZE,
                    &libc::rlimit { rlim_cur: 100_000, rlim_max: 100_000 },
                );
                Ok(())
            })
        };
        let run = Run::of(&mut command);
        assert_eq!(run.code, code, "{}", run.stderr);
        let kept = Plan::read(sandbox.path("m.plan")).unwrap();
        assert!(kept.as_bytes() == old.as_bytes() && kept.target().is_some());
    }
    Ok(())
}
