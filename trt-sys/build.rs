//! Compiles the C++ shim and lists the generated ABI tables.

use std::{env, fmt::Write, fs, path::PathBuf};

fn main() {
    assert!(
        env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux")
            && env::var("CARGO_CFG_TARGET_POINTER_WIDTH").as_deref() == Ok("64"),
        "trt-sys supports 64-bit Linux only: its tables describe the Itanium C++ ABI"
    );

    cxx_build::bridges(["src/ffi.rs", "src/plugin/ffi.rs"])
        .files(
            ["api", "build", "callbacks", "engine", "refit"].map(|name| format!("shim/{name}.cpp")),
        )
        .files(["plugin", "plugin_v2", "plugin_v3"].map(|name| format!("shim/{name}.cpp")))
        .std("c++14")
        .compile("trt-sys-shim");

    let mut tables: Vec<_> = fs::read_dir("abi/releases")
        .and_then(|entries| entries.map(|entry| entry?.path().canonicalize()).collect())
        .expect("abi/releases is readable");
    tables.sort();
    let mut list = String::from("&[");
    for path in tables.iter().filter(|path| path.extension().is_some_and(|e| e == "abi")) {
        write!(list, "({:?}, include_str!({path:?})),", path.file_stem().unwrap()).unwrap();
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(out.join("tables.rs"), list + "]").expect("OUT_DIR is writable");

    for path in ["src/ffi.rs", "src/plugin/ffi.rs", "shim", "abi/releases"] {
        println!("cargo::rerun-if-changed={path}");
    }
}
