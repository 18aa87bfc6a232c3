//! ABI conformance, for every release in `TRT_TEST_HEADERS`.

mod building;
mod deployment;
mod plugins;
mod transcript;

use std::{fs, process::Command};

use transcript::drive_the_shim;
use trt::Flavor;

use crate::support::{
    Outcome, Run,
    doubles::{self, Double},
    repository, tests,
};

tests! {
    the_tables_are_what_the_headers_generate,
    every_call_reaches_its_method,
    a_wrong_number_anywhere_is_caught;
    children: drive_the_shim,
}

fn table(double: &Double) -> String {
    let trt::Release { flavor, major, minor, .. } = double.release;
    let path = repository(&format!("trt-sys/abi/releases/{}-{major}.{minor}.abi", flavor.id()));
    fs::read_to_string(&path)
        .unwrap_or_else(|_| panic!("run trt-sys/abi/generate for {}", double.release))
}

fn drive(double: &Double, table: &str) -> Run {
    double
        .sandbox()
        .set("DOUBLE_NO_DRIVER", "1")
        .set("DOUBLE_SCRATCH", "5000000000")
        .set("DOUBLE_PLUGIN", "1")
        .set("DOUBLE_DLAS", "2")
        .set("TABLE", table)
        .set("RUST_BACKTRACE", "0")
        .child("drive_the_shim")
}

fn the_tables_are_what_the_headers_generate() -> Outcome {
    for double in doubles::all()? {
        let generated = Run::of(
            Command::new(repository("trt-sys/abi/generate")).arg("--print").arg(&double.headers),
        );
        assert!(
            generated.exits(0).stdout == table(double),
            "the table of {} is out of date",
            double.release
        );
    }
    Ok(())
}

fn every_call_reaches_its_method() -> Outcome {
    for double in doubles::all()? {
        let run = drive(double, &table(double));
        assert_eq!(run.code, Some(0), "{}: {}", double.release, run.stderr);
        println!("{} conforms", double.release);
    }
    Ok(())
}

/// Breaks each row of a table in turn. This shows that the transcript leaves nothing out.
fn a_wrong_number_anywhere_is_caught() -> Outcome {
    for double in doubles::families()? {
        let table = table(double);
        let rows = table.lines().filter_map(|row| row.split_once(" = "));
        let survives = |&(key, value): &(&str, &str)| {
            let Ok(value) = value.parse::<i32>() else { return false };
            let wrong = match key {
                "sizeof Dims::d[0]" => 12 - value,
                _ if key.starts_with("offset") => 0,
                _ if key.starts_with("slots") => value - 3,
                _ => value + 1,
            };
            let broken =
                table.replace(&format!("\n{key} = {value}\n"), &format!("\n{key} = {wrong}\n"));
            !is_unused(double, key) && drive(double, &broken).code == Some(0)
        };
        assert_eq!(rows.filter(survives).collect::<Vec<_>>(), [], "{}", double.release);
    }
    Ok(())
}

/// Rows that a release has but the shim does not use there.
fn is_unused(double: &Double, key: &str) -> bool {
    let mut unused = vec!["delete ITensor", "delete IOptimizationProfile"];
    let major = if double.release.flavor == Flavor::Rtx { 11 } else { double.release.major };
    if major == 8 {
        unused.extend([
            "VCudaEngine::getTensor",
            "isShapeInferenceIO",
            "getProfileShape",
            "IOTensor",
            "TensorIOMode",
        ]);
        unused.extend(["setMaxWorkspaceSize", "kSTRICT_TYPES"]);
        unused.extend((double.release.minor < 6).then_some("setPreviewFeature"));
    } else {
        unused.extend([
            "IErrorRecorder",
            "ErrorRecorder ",
            "hasImplicit",
            "getDeviceMemorySize ",
            "setDeviceMemory ",
        ]);
        unused.extend(["WithoutDeviceMemory", "setShapeValues ", "PreviewFeature"]);
        unused.push("VCudaEngine::serialize ");
    }
    if major == 11 {
        unused.push("kSTRONGLY_TYPED");
    }
    match double.release.flavor {
        Flavor::Rtx => unused.push("createExecutionContext "),
        _ => unused.push("RuntimeConfig"),
    }
    unused.iter().any(|part| key.contains(part)) || plugins::is_unused(major, key)
}
