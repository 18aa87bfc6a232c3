//! The crates depend on each other in one direction, as docs/architecture.md shows.

use std::{path::Path, process::Command};

use serde_json::Value;

use crate::support::{Outcome, Run, Skip, need, repository, tests};

tests! {
    each_crate_uses_only_the_layers_below_it,
    shared_plumbing_has_one_user,
    nothing_public_is_hidden,
}

/// Each published crate, and the others that its library may use.
const LAYERS: [(&str, &[&str]); 10] = [
    ("trt-sys", &[]),
    ("trt-io", &[]),
    ("trt-onnx", &["trt-io"]),
    ("trt-fetch", &["trt-io"]),
    ("trt-console", &["trt-io"]),
    ("trt-serve", &["trt-io"]),
    ("trt", &["trt-sys", "trt-onnx", "trt-io"]),
    ("trt-media", &["trt", "trt-fetch", "trt-io"]),
    ("trt-bert", &["trt", "trt-onnx", "trt-fetch", "trt-io"]),
    ("yolo-infer", &["trt", "trt-onnx", "trt-media", "trt-fetch", "trt-io"]),
];

/// What only a command may use, and so only a `cli` feature may turn on.
const FOR_COMMANDS: [&str; 4] = ["trt-console", "trt-serve", "clap", "clap_complete"];

/// The manifests of the workspace, as `cargo metadata` gives them.
fn packages() -> Result<Vec<Value>, Skip> {
    let mut cargo = Command::new(need::path("CARGO", "cargo", "the path of cargo")?);
    cargo.args(["metadata", "--no-deps", "--format-version", "1"]).current_dir(repository(""));
    Ok(Run::of(&mut cargo).exits(0).json()["packages"].as_array().unwrap().clone())
}

/// The name of each dependency that is not only for tests, and whether it is optional.
fn dependencies(package: &Value) -> impl Iterator<Item = (&str, bool)> {
    let all = package["dependencies"].as_array().unwrap().iter();
    all.filter(|it| it["kind"] != "dev")
        .map(|it| (it["name"].as_str().unwrap(), it["optional"] == true))
}

fn each_crate_uses_only_the_layers_below_it() -> Outcome {
    let packages = packages()?;
    let is_ours = |name: &str| packages.iter().any(|package| package["name"] == name);
    for package in packages.iter().filter(|package| package["publish"].is_null()) {
        let name = package["name"].as_str().unwrap();
        let (_, allowed) = LAYERS.iter().find(|(it, _)| *it == name).expect("it has a layer");
        for (used, is_optional) in dependencies(package) {
            if FOR_COMMANDS.contains(&used) && name != "trt-console" {
                let features = package["features"].as_object().unwrap().iter();
                let enabling = features.filter(|(_, list)| list.to_string().contains(used));
                let enabling = Vec::from_iter(enabling.map(|(feature, _)| feature));
                assert!(is_optional && enabling == ["cli"], "{name}'s library uses {used}");
            } else {
                assert!(!is_ours(used) || allowed.contains(&used), "{name} may not use {used}");
            }
        }
    }
    Ok(())
}

/// Another user of one of these would be the start of a second runner, downloader, ONNX reader or
/// gRPC server.
fn shared_plumbing_has_one_user() -> Outcome {
    let packages = packages()?;
    for (library, owners) in [
        ("rten", &["trt"][..]),
        ("ureq", &["trt-fetch"]),
        ("prost", &["trt-onnx", "trt-serve"]),
        ("tonic", &["trt-serve"]),
        ("indicatif", &["trt-console"]),
        ("tracing-subscriber", &["trt-console"]),
    ] {
        let users = packages.iter().filter(|it| dependencies(it).any(|(used, _)| used == library));
        let mut users = Vec::from_iter(users.map(|it| it["name"].as_str().unwrap()));
        users.sort();
        assert_eq!(users, owners, "the users of {library}");
    }
    Ok(())
}

/// A hidden item ties two crates to one version, and escapes the check of the public API.
fn nothing_public_is_hidden() -> Outcome {
    for package in packages()? {
        let source = Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src");
        let found = Run::of(Command::new("grep").args(["-rlF", "doc(hidden)"]).arg(source));
        // grep exits with 1 when it has read the files and found nothing.
        found.exits(1);
    }
    Ok(())
}
