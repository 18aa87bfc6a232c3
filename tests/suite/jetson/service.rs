//! The systemd unit and the report, from `deploy/`.

use std::{fs, process::Command};

use super::{detecting, with_cameras};
use crate::support::{
    Outcome, Run, Sandbox, assert_says, background::Background, repository, tests,
};

tests! {
    the_unit_restarts_after_a_fault_or_a_lost_camera_but_not_a_refusal,
    the_report_tells_what_passed_and_what_failed,
}

/// Every value of one of the unit's settings.
fn setting(name: &str) -> Vec<String> {
    let unit = fs::read_to_string(repository("deploy/yolo-infer@.service")).unwrap();
    let values = unit.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    values.map(|value| value.trim_matches('"').into()).collect()
}

/// The unit's command. These few forms of variable mean the same to a shell as to systemd.
fn start(sandbox: &Sandbox, weights: &str, more: &str) -> Background {
    let mut command = sandbox.prepare(Command::new("sh"));
    for assignment in setting("Environment") {
        let (name, value) = assignment.split_once('=').unwrap();
        command.env(name, value);
    }
    let line = format!("exec {} {more}", setting("ExecStart")[0]);
    Background::start(command.env("WEIGHTS", weights).args(["-c", &line]))
}

fn the_unit_restarts_after_a_fault_or_a_lost_camera_but_not_a_refusal() -> Outcome {
    let mut sandbox = with_cameras(detecting()?)?;
    let lists = |name, run: &Run| {
        setting(name)[0].split(' ').any(|code| code == run.code.unwrap().to_string())
    };
    let restarts = |run: &Run| !lists("RestartPreventExitStatus", run);
    assert_eq!(setting("Restart"), ["always"]);

    let mut run = start(&sandbox, "m.onnx", "--json");
    run.until("\"frame\":40,");
    let stopped = run.stop(libc::SIGTERM);
    assert!(lists("SuccessExitStatus", &stopped));
    assert!(stopped.stderr.lines().count() < 15, "it would fill the journal: {}", stopped.stderr);
    assert!(sandbox.path("runs/detect/exp/csi0.mp4").exists());

    sandbox.write("other.plan", "ptrt and no more");
    assert!(!restarts(&start(&sandbox, "other.plan", "").finish().exits(3)));
    assert!(!restarts(&start(&sandbox, "m.onnx", "--no-such-flag").finish().exits(2)));

    sandbox.set("DOUBLE_CAMERA", "is-lost");
    fs::remove_file(sandbox.path("opened")).unwrap();
    let lost = start(&sandbox, "m.onnx", "--give-up-after 1").finish().exits(1);
    assert_says!(lost.stderr, "csi://0: given up: ", "--give-up-after has passed");
    assert!(restarts(&lost));

    sandbox.set("DOUBLE_CAMERA", "").set("DOUBLE_FAIL_WITH", "719");
    sandbox.set("DOUBLE_FAIL_AT", "cuGraphLaunch");
    let faulted = start(&sandbox, "m.onnx", "").finish().exits(5);
    assert_says!(faulted.stderr, "the GPU faulted");
    assert!(restarts(&faulted));
    Ok(())
}

fn the_report_tells_what_passed_and_what_failed() -> Outcome {
    let mut sandbox = with_cameras(Sandbox::new())?;
    // No GPU and no TensorRT, wherever this runs.
    sandbox.set("CUDA_VISIBLE_DEVICES", "").set("TRT_LIBRARY", "/nowhere");
    let mut command = sandbox.prepare(Command::new(repository("deploy/trt-jetson-report")));
    let said = Run::of(command.args(["--source", "csi://0", "--output", "my report.txt"])).exits(1);
    let verdicts =
        ["FAILED  doctor", "ok      cpu", "FAILED  build", "skipped gpu", "ok      camera"];
    let report = fs::read_to_string(sandbox.path("my report.txt")).unwrap();
    for verdict in verdicts {
        assert_says!(said.stdout, verdict);
        assert_says!(report, verdict);
    }
    assert_says!(report, "TRT_LIBRARY", crate::yolo::SHAPES, "1280x720");
    assert!(!sandbox.path("runs").exists());

    fs::remove_file(sandbox.path("opened")).unwrap();
    sandbox.set("DOUBLE_CAMERA", "is-lost");
    let mut command = sandbox.prepare(Command::new(repository("deploy/trt-jetson-report")));
    assert_says!(Run::of(command.arg("--source=csi://0")).exits(1).stdout, "FAILED  camera");
    Ok(())
}
