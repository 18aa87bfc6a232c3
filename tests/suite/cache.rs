//! The cache of plans and kernels, across processes.

use std::{fs, io, path::PathBuf, process::Stdio};

use trt::{Builder, Cache, Engine, Flavor, Onnx, ShapeRange};

use crate::support::{
    Outcome, Sandbox, assert_says,
    background::Background,
    doubles, need,
    onnx::{self, F32, Model},
    tests,
};

tests! {
    the_cache_follows_the_model_its_weights_and_the_options,
    the_cache_follows_the_gpu_and_tensorrt,
    a_broken_or_unwritable_cache_only_costs_time,
    processes_that_start_together_build_once,
    the_limit_spares_what_another_process_is_using,
    a_limit_that_cannot_be_read_is_an_error;
    children: build_cached, keep_an_engine,
}

fn cached(sandbox: &Sandbox, section: &str, extension: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(sandbox.path("cache").join(section)).unwrap();
    let paths = files.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

fn cached_plans(sandbox: &Sandbox) -> Vec<PathBuf> {
    cached(sandbox, "plans", "plan")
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
    trt_console::install_log(0, str::to_owned);
    let builder = Builder::new(&need::gpu()?).shape("x", ShapeRange::fixed(&[1, 3]));
    let plan = builder.build_cached(&onnx::doubling(-1).onnx(), &Cache::default()).unwrap();
    Engine::from_plan(&need::gpu()?, &plan, &Default::default()).unwrap().context().unwrap();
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
    assert!(!builds(sandbox.set("NVIDIA_TF32_OVERRIDE", "1")));
    assert!(builds(sandbox.set("NVIDIA_TF32_OVERRIDE", "0")) && !builds(&sandbox));
    Ok(())
}

fn a_broken_or_unwritable_cache_only_costs_time() -> Outcome {
    let mut sandbox = doubles::newest(Flavor::Rtx)?.sandbox();
    assert!(builds(&sandbox));
    assert_eq!(cached(&sandbox, "kernels", "bin").len(), 1);
    let plan = cached_plans(&sandbox).remove(0);
    let whole = fs::read(&plan).unwrap();
    for broken in [&whole[..60], &[&whole[..60], &b"?"[..], &whole[61..]].concat(), b""] {
        fs::write(&plan, broken).unwrap();
        assert!(builds(&sandbox) && !builds(&sandbox));
    }
    for broken in ["{ half a record", r#"{"format": 2}"#] {
        fs::write(plan.with_added_extension("trt.json"), broken).unwrap();
        assert!(builds(&sandbox) && !builds(&sandbox));
    }
    // Below a file nobody can write, not even root.
    let unwritable = sandbox.write("file", "").join("cache");
    let said = sandbox.set("TRT_CACHE_DIR", unwritable).child("build_cached").exits(0).stderr;
    assert_says!(said, "the plan was not cached", "kernels were not cached");
    Ok(())
}

fn processes_that_start_together_build_once() -> Outcome {
    let sandbox = doubles::newest(Flavor::Standard)?.sandbox();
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

/// Keeps an engine, and not its plan, until its input ends.
fn keep_an_engine() -> Outcome {
    let device = need::gpu()?;
    let builder = Builder::new(&device).shape("x", ShapeRange::fixed(&[1, 3]));
    let plan = builder.build_cached(&onnx::doubling(-1).onnx(), &Cache::default()).unwrap();
    let engine = Engine::from_plan(&device, &plan, &Default::default()).unwrap();
    drop(plan);
    engine.context().unwrap();
    println!("ready");
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
    Ok(())
}

fn the_limit_spares_what_another_process_is_using() -> Outcome {
    let mut sandbox = doubles::newest(Flavor::Rtx)?.sandbox();
    sandbox.set("TRT_CACHE_LIMIT", "1B");
    let mut service =
        Background::start(sandbox.child_command("keep_an_engine").stdin(Stdio::piped()));
    service.until("ready");
    let served = [cached_plans(&sandbox), cached(&sandbox, "kernels", "bin")].concat();
    assert_eq!(served.len(), 2);

    // Each GPU has a plan and kernels of its own. Those of the last one were in use as it wrote them.
    let mut run_on = |gpu: &str| {
        assert!(builds(sandbox.set("DOUBLE_GPU", gpu)));
        (cached_plans(&sandbox).len(), cached(&sandbox, "kernels", "bin").len())
    };
    assert_eq!([run_on("Double B,86,10"), run_on("Double C,86,10")], [(2, 2); 2]);
    assert!(served.iter().all(|file| file.exists()));

    service.stop(libc::SIGKILL);
    assert_eq!(run_on("Double D,86,10"), (1, 1));
    assert!(!served.iter().any(|file| file.exists()));
    Ok(())
}

fn a_limit_that_cannot_be_read_is_an_error() -> Outcome {
    let mut sandbox = crate::commands::with_model(doubles::newest(Flavor::Standard)?.sandbox());
    let said = sandbox.set("TRT_CACHE_LIMIT", "10").run("trt run m.onnx -i x.npy").fails(1);
    assert_says!(said, "TRT_CACHE_LIMIT=\"10\"", "with its unit");
    sandbox.set("TRT_CACHE_LIMIT", "10G").run("trt run m.onnx -i x.npy").exits(0);
    Ok(())
}
