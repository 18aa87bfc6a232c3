//! Compiles the doubles in `tests/doubles`: the driver's once, TensorRT's for each set of headers.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use regex::Regex;
use trt::{Flavor, Release};

use super::{Run, Sandbox, Skip, need, repository};

/// A double of one TensorRT release.
pub struct Double {
    pub headers: PathBuf,
    pub release: Release,
    library: OnceLock<PathBuf>,
}

/// One for each folder in `TRT_TEST_HEADERS`, oldest first.
pub fn all() -> Result<&'static [Double], Skip> {
    static ALL: OnceLock<Vec<Double>> = OnceLock::new();
    let root = need::path("TRT_TEST_HEADERS", "headers", "folders of TensorRT's headers")?;
    Ok(ALL.get_or_init(|| {
        let below = fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path());
        let folders = below.chain([root]).filter(|folder| folder.join("NvInferVersion.h").exists());
        let mut all: Vec<_> = folders
            .map(|headers| Double {
                release: release_of(&headers),
                headers,
                library: OnceLock::new(),
            })
            .collect();
        assert!(!all.is_empty(), "TRT_TEST_HEADERS holds no headers");
        all.sort_by_key(|double| {
            (double.release.flavor.id(), double.release.major, double.release.minor)
        });
        all
    }))
}

/// The newest of each family.
pub fn families() -> Result<Vec<&'static Double>, Skip> {
    let same = |a: &Double, b: &Double| {
        (a.release.flavor, a.release.major) == (b.release.flavor, b.release.major)
    };
    Ok(all()?.chunk_by(same).filter_map(<[_]>::last).collect())
}

/// The standard TensorRT of this version.
pub fn of(major: u32, minor: u32) -> Result<&'static Double, Skip> {
    let is_it = |it: &&Double| (it.release.major, it.release.minor) == (major, minor);
    let found = all()?.iter().find(is_it);
    // CI can install the headers of 10.16 and later only.
    let need = if (major, minor) >= (10, 16) { "headers" } else { "old-headers" };
    need::when(found.is_some(), need, &format!("headers of {major}.{minor}"))
        .map(|()| found.unwrap())
}

/// A library with nothing in it.
pub fn empty_library(path: &Path, soname: &str) {
    let mut command = compiler(path);
    Run::of(command.arg(format!("-Wl,-soname,{soname}")).args(["-x", "c++", "/dev/null"])).exits(0);
}

/// The newest of a flavour.
pub fn newest(flavor: Flavor) -> Result<&'static Double, Skip> {
    let found = all()?.iter().rfind(|double| double.release.flavor == flavor);
    need::when(found.is_some(), "headers", &format!("headers of {flavor}")).map(|()| found.unwrap())
}

fn release_of(headers: &Path) -> Release {
    let text = fs::read_to_string(headers.join("NvInferVersion.h")).unwrap();
    let number = |part| {
        let pattern =
            Regex::new(&format!(r"#define (?:NV_TENSORRT_{part}|TRT_{part}_\w+) +(\d+)")).unwrap();
        pattern.captures(&text).unwrap()[1].parse().unwrap()
    };
    let flavor = if text.contains("TRT_MAJOR_RTX") { Flavor::Rtx } else { Flavor::Standard };
    Release::new(flavor, number("MAJOR"), number("MINOR"), number("PATCH"))
}

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("doubles").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn compiler(output: &Path) -> Command {
    let mut command = Command::new(env::var_os("CXX").unwrap_or("c++".into()));
    command
        .args(["-std=gnu++17", "-shared", "-fPIC", "-w", "-fno-builtin", "-pthread", "-o"])
        .arg(output);
    command.arg(format!("-Wl,-soname,{}", output.file_name().unwrap().display()));
    command
}

/// The driver's double, `libcuda.so.1`.
pub fn driver() -> &'static Path {
    static DRIVER: OnceLock<PathBuf> = OnceLock::new();
    DRIVER.get_or_init(|| {
        let library = folder("driver").join("libcuda.so.1");
        Run::of(compiler(&library).arg(repository("tests/doubles/cuda.cpp"))).exits(0);
        library
    })
}

/// The double of `libnvcuvid.so.1`, which needs the driver's.
pub fn nvcuvid() -> Result<&'static Path, Skip> {
    static NVCUVID: OnceLock<PathBuf> = OnceLock::new();
    need::nvcodec()?;
    Ok(NVCUVID.get_or_init(|| {
        let library = folder("nvcuvid").join("libnvcuvid.so.1");
        let mut command = compiler(&library);
        command.arg(repository("tests/doubles/nvcuvid.cpp")).arg(driver());
        Run::of(command.args(["-lavcodec", "-lavutil"])).exits(0);
        library
    }))
}

/// A sandbox in which the driver is its double.
pub fn with_driver() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("LD_LIBRARY_PATH", driver().with_file_name(""));
    sandbox
}

/// A sandbox in which the driver is a double that runs the JPEG decoder's kernels.
pub fn with_jpeg_kernels() -> Sandbox {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        let folder = folder("jpeg");
        let mut command = compiler(&folder.join("libcuda.so.1"));
        Run::of(command.arg(repository("tests/doubles/jpeg.cpp"))).exits(0);
        folder
    });
    let mut sandbox = Sandbox::new();
    sandbox.set("LD_LIBRARY_PATH", folder);
    sandbox
}

impl Double {
    /// A plugin library for the real TensorRT of this release.
    pub fn compile_listed_plugin(&self, output: &Path) {
        let mut command = compiler(output);
        command.arg("-I").arg(&self.headers).arg("-I").arg(repository("trt-sys/abi/include"));
        super::Run::of(command.arg(repository("tests/doubles/listed.cpp"))).exits(0);
    }

    pub fn library(&self) -> &Path {
        self.library.get_or_init(|| {
            let folder = folder(&self.release.to_string().replace(' ', "-"));
            make_concrete(&self.headers, &folder.join("include"));
            let names = match self.release.flavor {
                Flavor::Rtx => {
                    ["libtensorrt_rtx", "libtensorrt_onnxparser_rtx", "libnvinfer_plugin"]
                }
                _ => ["libnvinfer", "libnvonnxparser", "libnvinfer_plugin"],
            };
            let [library, others @ ..] =
                names.map(|name| folder.join(format!("{name}.so.{}", self.release.major)));
            // As one translation unit, the headers are read once.
            let mut command = compiler(&library);
            command
                .arg("-I")
                .arg(folder.join("include"))
                .arg("-I")
                .arg(repository("trt-sys/abi/include"));
            command.arg("-include").arg(repository("tests/doubles/library.cpp"));
            command.arg("-include").arg(repository("tests/doubles/builder.cpp"));
            command.arg("-include").arg(repository("tests/doubles/plugins.cpp"));
            command.arg("-include").arg(repository("tests/doubles/engine.cpp"));
            Run::of(command.arg(repository("tests/doubles/refit.cpp")).arg(driver())).exits(0);
            others.iter().for_each(|other| std::os::unix::fs::symlink(&library, other).unwrap());
            library
        })
    }

    /// A sandbox in which the driver and TensorRT are doubles.
    pub fn sandbox(&self) -> Sandbox {
        let mut sandbox = with_driver();
        sandbox.set("TRT_LIBRARY", self.library());
        sandbox
    }
}

/// Copies headers, making every pure method one that aborts, and letting methods throw. Neither
/// moves a slot.
fn make_concrete(from: &Path, to: &Path) {
    let pure = Regex::new(r"(virtual\s[^;{}~]*?\)[\s\w]*)=\s*0\s*;").unwrap();
    let (comment, noexcept) = (Regex::new(r"//.*").unwrap(), Regex::new(r"\bnoexcept\b").unwrap());
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            make_concrete(&entry.path(), &target);
        } else if target.extension().is_some_and(|extension| extension == "h") {
            let bytes = fs::read(entry.path()).unwrap();
            let text = comment.replace_all(&String::from_utf8_lossy(&bytes), "").into_owned();
            fs::write(
                target,
                &*pure.replace_all(&noexcept.replace_all(&text, ""), "inline $1 PURE;"),
            )
            .unwrap();
        }
    }
}
