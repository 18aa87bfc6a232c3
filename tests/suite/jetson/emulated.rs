//! The packaged program under an emulator. `tools/jetson/check` runs this.

use std::{path::Path, process::Command};

use crate::{
    support::{Outcome, Run, Sandbox, native, need, repository, tests},
    yolo::boxes,
};

tests! {
    the_cpu_finds_the_same_boxes_as_on_the_host,
    yolov5n_finds_the_same_boxes_as_on_the_host,
}

fn compare(weights: &Path, source: &Path) -> Outcome {
    let emulated = need::path("TRT_TEST_EMULATED", "emulator", "a cross-built yolo-infer")?;
    let host = need::path("TRT_TEST_NATIVE", "emulator", "the host's yolo-infer")?;
    let [ours, theirs] = [native(emulated), Command::new(host)].map(|command| {
        let sandbox = Sandbox::new();
        let mut command = sandbox.prepare(command);
        command.args(["detect", "--device", "cpu", "--json", "--weights"]).arg(weights);
        let lines = Run::of(command.arg("--source").arg(source)).exits(0).json_lines();
        lines.iter().flat_map(boxes).cloned().collect::<Vec<_>>()
    });
    assert!(ours.len() == theirs.len() && ours.len() > 3, "{ours:?}\n{theirs:?}");
    let (mut pixels, mut confidence) = (0_f64, 0_f64);
    for (a, b) in ours.iter().zip(&theirs) {
        let apart = |at: &str| {
            let [a, b] = [a, b].map(|found| found.pointer(at).unwrap().as_f64().unwrap());
            (a - b).abs()
        };
        assert_eq!(a["class"], b["class"]);
        pixels = (0..4).map(|edge| apart(&format!("/box/{edge}"))).fold(pixels, f64::max);
        confidence = confidence.max(apart("/confidence"));
    }
    println!("{} boxes, within {pixels:.4} pixels and {confidence:.6} of confidence", ours.len());
    assert!(pixels < 0.05 && confidence < 1e-3);
    Ok(())
}

fn the_cpu_finds_the_same_boxes_as_on_the_host() -> Outcome {
    compare(&crate::support::demo_model(), &repository("tests/data/scenes/images"))
}

fn yolov5n_finds_the_same_boxes_as_on_the_host() -> Outcome {
    compare(&need::data("models/yolov5n.onnx")?, &need::data("images/bus.jpg")?)
}
