//! The command starts. This also makes cargo build it for the suite in `tests/`.
#![cfg(feature = "cli")]

#[test]
fn prints_its_version() {
    let output =
        std::process::Command::new(env!("CARGO_BIN_EXE_trt")).arg("--version").output().unwrap();
    assert_eq!(output.stdout, concat!("trt ", env!("CARGO_PKG_VERSION"), "\n").as_bytes());
}
