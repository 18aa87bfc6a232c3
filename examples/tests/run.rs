//! The examples start. Those that need a GPU are run by tests/gpu/run, for which this builds them.

use std::process::Command;

#[test]
fn detect_frame_finds_the_demo_shapes() {
    let files = ["onnx", "jpg"]
        .map(|end| format!("{}/../yolo-infer/demo/shapes.{end}", env!("CARGO_MANIFEST_DIR")));
    let output = Command::new(env!("CARGO_BIN_EXE_detect_frame"))
        .args(files)
        .env("CUDA_VISIBLE_DEVICES", "")
        .output();
    let found = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_eq!((found.lines().count(), found.matches("triangle").count()), (7, 3), "{found}");
}
