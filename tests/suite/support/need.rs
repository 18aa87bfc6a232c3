//! What a test may need. Each has a name for `TRT_TEST_REQUIRE`, which turns a skip into a failure.

use std::{env, path::PathBuf};

use trt::{Device, Flavor, Release};

use super::Skip;

pub fn when(holds: bool, need: &'static str, what: &str) -> Result<(), Skip> {
    if holds { Ok(()) } else { Err(Skip { need, reason: format!("needs {what}") }) }
}

fn found<T>(result: trt::Result<T>, need: &'static str, what: &str) -> Result<T, Skip> {
    let first_line =
        |error: trt::Error| error.to_string().lines().next().unwrap_or_default().to_owned();
    result.map_err(|error| Skip { need, reason: format!("needs {what}: {}", first_line(error)) })
}

/// The path in a variable.
pub fn path(variable: &str, need: &'static str, what: &str) -> Result<PathBuf, Skip> {
    let path = env::var_os(variable).filter(|path| !path.is_empty());
    when(path.is_some(), need, &format!("{what} in {variable}"))?;
    Ok(std::path::absolute(path.unwrap_or_default()).unwrap())
}

/// A program for video.
pub fn program(name: &str) -> Result<PathBuf, Skip> {
    program_for(name, "video")
}

/// A program on the path, or among the system's servers.
pub fn program_for(name: &str, need: &'static str) -> Result<PathBuf, Skip> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&folders).chain(["/usr/sbin".into()]);
    let path = folders.map(|dir| dir.join(name)).find(|path| path.is_file());
    when(path.is_some(), need, name).map(|()| path.unwrap_or_default())
}

pub fn gpu() -> Result<Device, Skip> {
    found(Device::new(0), "gpu", "a GPU")
}

/// A GPU that decodes video.
pub fn nvdec() -> Result<(), Skip> {
    when(yolo_infer::media::nvdec::Nvdec::new(&gpu()?).is_ok(), "nvdec", "a GPU with NVDEC")
}

/// The headers of `libnvcuvid`, and those of libavcodec for its double.
pub fn nvcodec() -> Result<(), Skip> {
    let mut command = std::process::Command::new("c++");
    command.args(["-E", "-x", "c++", "/dev/null", "-include", "ffnvcodec/dynlink_cuda.h"]);
    let run = command.args(["-include", "libavcodec/version.h"]).output();
    let what = "Debian's libffmpeg-nvenc-dev and libavcodec-dev";
    when(run.is_ok_and(|run| run.status.success()), "nvcodec", what)
}

pub fn no_gpu() -> Result<(), Skip> {
    when(Device::new(0).is_err(), "no-gpu", "a machine without a GPU")
}

pub fn tensorrt() -> Result<Release, Skip> {
    found(trt::release(), "tensorrt", "TensorRT")
}

/// A GPU with a TensorRT.
pub fn engine() -> Result<Device, Skip> {
    let device = gpu()?;
    tensorrt().map(|_| device)
}

pub fn rtx() -> Result<(), Skip> {
    when(trt::release().is_ok_and(|release| release.flavor == Flavor::Rtx), "rtx", "TensorRT-RTX")
}

/// A real model, picture or plan.
pub fn data(file: &str) -> Result<PathBuf, Skip> {
    Ok(path("TRT_TEST_DATA", "data", "real models and photos")?.join(file))
}

/// A plan that TensorRT 8.5.3 built on an H100, with that release in use.
pub fn h100_plan(file: &str) -> Result<PathBuf, Skip> {
    let plan = data(&format!("plans/h100-trt8.5.3/{file}"))?;
    let is_8_5_3 = tensorrt()? == Release::new(Flavor::Standard, 8, 5, 3);
    when(is_8_5_3, "trt8", "TensorRT 8.5.3").map(|()| plan)
}

/// A GPU with this in its name.
pub fn gpu_named(name: &str, need: &'static str) -> Result<Device, Skip> {
    let device = gpu()?;
    when(device.model().name.contains(name), need, &format!("an {name}")).map(|()| device)
}
