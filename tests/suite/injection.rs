//! Fails each call of the driver and of TensorRT in turn, during `src/bin/lifecycle.rs`.
//!
//! `TRT_TEST_LIFECYCLE` names a build of that program with AddressSanitizer.

use std::{collections::BTreeSet, env};

use trt::ndarray::Ix2;

use crate::support::{Outcome, Run, assert_says, doubles, native, need, onnx, tests};

tests! {
    every_failure_is_a_typed_error_and_leaks_nothing,
    so_is_every_failure_of_a_refit_a_stream_and_state,
    so_is_every_failure_around_a_rust_plugin,
    the_tests_of_tasks_pass_on_the_doubles,
    an_allocated_output_comes_back_from_every_family;
    children: count_rows,
}

fn every_failure_is_a_typed_error_and_leaks_nothing() -> Outcome {
    fail_each_call(&doubles::families()?, &[], false)
}

/// The oldest family refits in its own way, and the rest all alike.
fn so_is_every_failure_of_a_refit_a_stream_and_state() -> Outcome {
    let mut families = doubles::families()?;
    families.retain(|it| it.release.major == 8 || it.release.flavor == trt::Flavor::Rtx);
    fail_each_call(&families, &["deployed"], false)
}

fn so_is_every_failure_around_a_rust_plugin() -> Outcome {
    let mut families = doubles::families()?;
    families.retain(|it| it.release.flavor != trt::Flavor::Rtx);
    fail_each_call(&families, &[], true)
}

fn fail_each_call(families: &[&doubles::Double], arguments: &[&str], is_plugin: bool) -> Outcome {
    let program =
        env::var_os("TRT_TEST_LIFECYCLE").unwrap_or(env!("CARGO_BIN_EXE_lifecycle").into());
    for double in families {
        let mut sandbox = double.sandbox();
        sandbox.write("model.onnx", onnx::scaling(-1, 2.0).bytes());
        if is_plugin {
            sandbox
                .set("DOUBLE_NODE", "1")
                .write("model.onnx", crate::plugins::doubling().as_bytes());
        }
        let run = |at: usize, with: &str| {
            // The same calls every time: no kernels from the run before.
            let _ = std::fs::remove_dir_all(sandbox.path("cache"));
            let mut command = sandbox.prepare(native(&program));
            command
                .arg("model.onnx")
                .args(arguments)
                .env("DOUBLE_REPORT", "1")
                .env("LSAN_OPTIONS", "exitcode=0:symbolize=0");
            Run::of(command.env("DOUBLE_FAIL_AT", at.to_string()).env("DOUBLE_FAIL_WITH", with))
        };
        let clean = run(0, "").exits(0);
        assert!(
            clean.stdout.starts_with("ok\n")
                && clean.stdout.ends_with(" 0 live\n")
                && clean.stderr.is_empty(),
            "{clean:?}"
        );
        let calls: usize = clean.stdout[3..].split(' ').next().unwrap().parse().unwrap();

        let (mut names, mut runs) = (BTreeSet::new(), 0);
        for at in 1..=calls {
            for with in ["1", "719", "2", "throw"] {
                let Run { code, stdout, stderr } = run(at, with);
                let case = format!(
                    "{}, call {at} failing with {with}:\n{stdout}\n{stderr}",
                    double.release
                );
                assert_eq!(code, Some(0), "{case}");
                let name = stdout
                    .lines()
                    .find_map(|line| line.strip_prefix("failing "))
                    .expect(&case)
                    .to_owned();
                let (failed, poisoned) =
                    (stdout.contains("error: "), stdout.contains("poisoned\n"));
                assert!(!failed || stdout.contains("\nhelp: "), "{case}");
                assert!(failed || poisoned || can_be_borne(&name), "nothing was reported: {case}");
                assert!(
                    poisoned || (stdout.ends_with(" 0 live\n") && stderr.is_empty()),
                    "a leak: {case}"
                );
                assert!(!stderr.contains("ERROR: AddressSanitizer"), "{case}");
                // The registry uses no GPU, so its failure is not put down to one.
                if with == "719" && failed && poisoned && name != "registerCreator" {
                    assert_says!(stdout, "the GPU faulted", "719");
                }
                runs += 1;
                // Running out of memory differs only for an allocation, and only TensorRT throws.
                let done = match with {
                    // The calls that only make the device current are most of all, and never fault.
                    "1" => name.starts_with("cuCtx") || name.starts_with("cuThread"),
                    "719" => name.starts_with("cu") && !name.contains("Alloc"),
                    "2" => name.starts_with("cu"),
                    _ => false,
                };
                names.insert(name);
                if done {
                    break;
                }
            }
        }
        println!("{}: {calls} calls of {} functions, {runs} runs", double.release, names.len());
    }
    Ok(())
}

/// Calls whose failure the program rightly goes on from, with the right results.
fn can_be_borne(call: &str) -> bool {
    let freeing = ["Free", "Destroy", "Unload", "Pop", "CaptureMode", "Query", "cuMemGetInfo"];
    // A failed capture leaves plain launches, a failed extra context fewer graphs, and a failed
    // sleep spinning; the kernel cache and the engine's name are optional.
    let optional = [
        "Capture",
        "Instantiate",
        "Push",
        "enqueue",
        "setTensorAddress",
        "cuLaunchKernel",
        "cuEvent",
        "Context",
        "Profile",
        "serialize",
        "getName",
    ];
    freeing.iter().chain(&optional).any(|part| call.contains(part))
}

/// These need only y = 2x, so they can run with no GPU too. The double aborts on a stale graph.
fn the_tests_of_tasks_pass_on_the_doubles() -> Outcome {
    let sandbox = doubles::newest(trt::Flavor::Rtx)?.sandbox();
    let mut command = sandbox.prepare(native(env::current_exe().unwrap()));
    let run = Run::of(
        command.args(["gpu::tasks::", "--skip", "alone"]).env("TRT_TEST_REQUIRE", "gpu,tensorrt"),
    );
    assert_says!(run.exits(0).stdout, "ok. 5 passed");
    Ok(())
}

/// Of the real libraries only 8.5 has run such an output, and each family asks for memory its own way.
fn an_allocated_output_comes_back_from_every_family() -> Outcome {
    for double in doubles::families()? {
        double.sandbox().set("DOUBLE_PLAN", "counted").child("count_rows").exits(0);
    }
    Ok(())
}

fn count_rows() -> Outcome {
    let mut context = crate::gpu::doubling(&need::gpu()?).context().unwrap();
    for seed in 0..3 {
        let y = context
            .run([("x", &crate::gpu::rows(4, seed))])
            .unwrap()
            .view::<f32, Ix2>("y")
            .unwrap();
        assert_eq!(y, crate::gpu::rows(1, seed) * 2.0);
    }
    Ok(())
}
