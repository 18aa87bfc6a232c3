//! Why a plan was refused.

use std::path::PathBuf;

use crate::{FileKind, Flavor, Release, Target, cuda::DeviceModel};

const REBUILD: &str = "build it again on this machine, from its ONNX model";

/// What is wrong with a plan. The messages continue a sentence that starts with the plan's name.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field is")]
pub enum PlanProblem {
    /// It is some other kind of file.
    #[error("is not a TensorRT plan: it is {0}\nhelp: {help}", help = .0.help_for_plan())]
    NotAPlan(FileKind),

    /// Its end is missing.
    #[error(
        "is truncated: it has {actual}{} bytes\nhelp: copy or download it again, and check that the disk is not full",
        expected.map_or(String::new(), |expected| format!(" of {expected}"))
    )]
    #[non_exhaustive]
    Truncated { expected: Option<u64>, actual: u64 },

    /// Its bytes are not those that were built. `record` is the file that describes other bytes, if
    /// that is the evidence.
    #[error(
        "is damaged{}: {reason}\nhelp: copy it again in binary mode, or build it again{}",
        if record.is_some() { ", or is not the plan that its record describes" } else { "" },
        record.as_ref().map_or(String::new(), |record| format!(
            ". If you replaced the plan on purpose, delete the stale record {}",
            record.display()
        ))
    )]
    #[non_exhaustive]
    Damaged { reason: String, record: Option<PathBuf> },

    /// The record beside it cannot be read, so the plan cannot be checked against it.
    #[error(
        "has a record that cannot be read: {reason}\n\
         help: copy the record again, or build the plan again. To load the plan without its checksum \
         and class names, delete {}",
        record.display()
    )]
    #[non_exhaustive]
    UnreadableRecord { record: PathBuf, reason: String },

    /// A later release of trt wrote the record beside it, in a format that this one would misread.
    #[error(
        "has a record of format {format}, which needs a newer trt\n\
         help: update trt, or build the plan again. To load the plan without its checksum and class \
         names, delete {}",
        record.display()
    )]
    #[non_exhaustive]
    NewerRecord { record: PathBuf, format: u32 },

    /// It needs another release of TensorRT.
    #[error(
        "was built with another TensorRT\n  built with: {built}\n  installed:  {}\nhelp: {}",
        installed.map_or("none".into(), |release| release.to_string()),
        release_help(*built, *installed)
    )]
    #[non_exhaustive]
    OtherRelease { built: Release, installed: Option<Release> },

    /// It was built for another processor or operating system.
    #[error(
        "was built for another platform\n  built for:    {built}\n  this machine: {here}\nhelp: {REBUILD}"
    )]
    #[non_exhaustive]
    OtherPlatform { built: String, here: String },

    /// It was built for another compute capability. No option lifts this.
    #[error(
        "was built for another GPU architecture, and cannot run on this one\n  built for:    {built}\n  \
         this device:  {device}\nhelp: {REBUILD}"
    )]
    #[non_exhaustive]
    OtherArchitecture { built: String, device: DeviceModel },

    /// It was built for another model of GPU with the same architecture. `built` is `None` if
    /// TensorRT's warning is the only evidence.
    #[error(
        "was built for another GPU\n{}\n\
         help: {REBUILD}. To run it anyway, at the risk of a crash or a hang, pass \
         --allow-other-device (`LoadOptions::allow_other_device`)",
        two_devices(built.as_deref(), device)
    )]
    #[non_exhaustive]
    OtherDevice { built: Option<Box<Target>>, device: DeviceModel },

    /// Nothing tells what it was built for, and the options demand to know.
    #[error(
        "does not say which GPU it was built for, and this TensorRT cannot tell\n\
         help: build it with trt, or drop --require-verified (`LoadOptions::require_verified`)"
    )]
    #[non_exhaustive]
    Unverified,

    /// It brings code for the host, and the options do not allow that.
    #[error(
        "holds code for the host, such as a runtime or plugins, which loading it would run\n\
         help: if you trust it as you would a program, pass --allow-host-code \
         (`LoadOptions::allow_host_code`)"
    )]
    #[non_exhaustive]
    HostCode,

    /// Its weights were stripped, so it would give wrong numbers.
    #[error(
        "has had its weights stripped, and would give wrong numbers\n\
         help: load it with its model's weights (`LoadOptions::refit`), or {REBUILD}"
    )]
    #[non_exhaustive]
    Stripped,

    /// It needs a plugin that is not loaded. `name` is `None` if TensorRT did not say which.
    #[error(
        "needs {}, which is not loaded\n\
         help: load the library that has it first, with --plugin (`trt::load_plugin`), or register \
         it if it is written in Rust (`trt::plugin::register`)",
        name.as_ref().map_or("a plugin".into(), |name| format!("the plugin {name}"))
    )]
    #[non_exhaustive]
    MissingPlugin { name: Option<String> },

    /// TensorRT refused it for another reason.
    #[error("was rejected by TensorRT, and may be damaged\n  log: {}\nhelp: {REBUILD}", message.replace('\n', "\n       "))]
    #[non_exhaustive]
    Rejected { message: String },
}

fn two_devices(built: Option<&Target>, device: &DeviceModel) -> String {
    let memories = match built {
        Some(target @ Target::Device(model)) if target.with_any_memory().covers(device) => {
            model.memory.zip(device.memory)
        }
        _ => None,
    };
    let [theirs, ours] = memories.map_or_else(Default::default, |(theirs, ours)| {
        [theirs, ours].map(|memory| format!(", with {memory}"))
    });
    let unknown = "another model of device, TensorRT warns; the plan does not say which";
    let built = built.map_or(unknown.into(), Target::to_string);
    format!("  built for:    {built}{theirs}\n  this device:  {device}{ours}")
}

fn release_help(built: Release, installed: Option<Release>) -> String {
    if built.flavor == Flavor::Standard && built.major < 8 {
        let get = if installed.is_some() { "" } else { "install one, and " };
        format!(
            "trt needs TensorRT 8 or later (on a Jetson, JetPack 4.6 or later), so {get}{REBUILD}"
        )
    } else {
        format!("{REBUILD}, or point TRT_LIBRARY at the TensorRT that built it")
    }
}
