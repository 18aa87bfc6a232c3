//! Every way to fail. A message says what failed, the values involved, and then what to do.

mod fallback;
mod gpu;
mod plan;

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

pub use gpu::GpuError;
pub use plan::PlanProblem;

use crate::{
    DataType, Flavor, LibraryError, Release, ShapeRange, TensorInfo,
    cuda::{ComputeCapability, CudaError, DeviceModel},
    size::Bytes,
    tensor::Shape,
};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause and a remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field is")]
pub enum Error {
    /// There is no GPU that this TensorRT can use.
    #[error(transparent)]
    Gpu(#[from] GpuError),

    /// There is no TensorRT to use.
    #[error(transparent)]
    Library(#[from] LibraryError),

    /// A plan was refused. None of it has run.
    #[error("{name} {problem}")]
    #[non_exhaustive]
    Plan { name: String, problem: PlanProblem },

    /// The GPU has faulted, and this process cannot use it again. This is the first fault.
    #[error(
        "the GPU faulted: {0}\n  cause: {cause}\nhelp: restart the process; CUDA cannot recover from this",
        cause = .0.fault_cause()
    )]
    Fault(CudaError),

    /// Memory ran out. The device is still usable.
    #[error(
        "out of memory for {what}\n  call:  {call}{}{}\n\
         help: use a smaller batch, input or model, or free memory (`nvidia-smi` lists what holds it)",
        line("asked", requested.map(Bytes)),
        line("free", free.map(Bytes))
    )]
    #[non_exhaustive]
    OutOfMemory { call: &'static str, what: String, requested: Option<usize>, free: Option<usize> },

    /// Any other failure of the CUDA driver.
    #[error("{0}\nhelp: {help}", help = .0.help())]
    Cuda(CudaError),

    /// Any other failure of TensorRT. `message` is what it logged.
    #[error(
        "TensorRT failed while {doing}: {call}{}\n\
         help: `trt doctor` checks the installation, and TensorRT's full log (--verbose, or the \
         `tensorrt` target of `tracing`) may say more",
        line("log", Some(message.replace('\n', "\n         ")).filter(|text| !text.is_empty()))
    )]
    #[non_exhaustive]
    TensorRt { doing: &'static str, call: String, message: String },

    /// A file is not an ONNX model.
    #[error("{name} is not an ONNX model: {reason}\nhelp: {help}")]
    #[non_exhaustive]
    NotOnnx { name: String, reason: String, help: &'static str },

    /// TensorRT's parser refused an ONNX model.
    #[error("TensorRT cannot parse {name}\n  {}\nhelp: {help}", problems.join("\n").replace('\n', "\n  "))]
    #[non_exhaustive]
    Parse { name: String, problems: Vec<String>, help: String },

    /// A dynamic input has no shapes to build for, or ones that do not fit it.
    #[error(
        "input {input} {problem}\nhelp: give its smallest, usual and largest shape to `Builder::shape`"
    )]
    #[non_exhaustive]
    BuildShape { input: String, problem: String },

    /// A plugin library could not be loaded.
    #[error(
        "the plugin library {} could not be loaded\n  reason: {reason}\n\
         help: build it on this machine, against the TensorRT and CUDA in use",
        path.display()
    )]
    #[non_exhaustive]
    Plugin { path: PathBuf, reason: String },

    /// A plugin library lacks kernels for this GPU: CUDA error 209.
    #[error(
        "the plugin library {} has kernels that were not compiled for this GPU (CUDA error 209, no \
         kernel image)\n  compiled for: {}\n  this device:  {device}\n\
         help: rebuild it with `{}` added to nvcc's flags",
        path.display(),
        architectures.join(", "),
        gencode(device.compute_capability)
    )]
    #[non_exhaustive]
    PluginArchitecture { path: PathBuf, architectures: Vec<String>, device: DeviceModel },

    /// A plugin that is written in Rust returned an error or panicked. `layer` is its node's name.
    #[error(
        "the plugin {name} failed while {doing}: {cause}\n  layer: {layer}\n\
         help: mend the node or the plugin, and build the plan again if either has changed"
    )]
    #[non_exhaustive]
    RustPlugin {
        name: &'static str,
        layer: String,
        doing: &'static str,
        cause: Box<dyn std::error::Error + Send + Sync>,
    },

    /// PTX was refused.
    #[error(
        "the PTX module is unusable: {}\nhelp: compile it for this GPU, with a CUDA that the driver supports",
        log.replace('\n', "\n  ")
    )]
    #[non_exhaustive]
    Ptx { log: String },

    /// A tensor's name is unknown. `kind` is "input" or "output".
    #[error("there is no {kind} named {name:?}\nhelp: the {kind}s are {known:?}")]
    #[non_exhaustive]
    NoSuchTensor { kind: &'static str, name: String, known: Vec<String> },

    /// An input was left out.
    #[error("input {:?} was not given\nhelp: pass every input; this one is {}", .0.name, .0)]
    MissingInput(TensorInfo),

    /// An input was given twice.
    #[error("input {name:?} was given twice\nhelp: pass each input once")]
    #[non_exhaustive]
    RepeatedInput { name: String },

    /// An array has the wrong element type.
    #[error("tensor {tensor:?} holds {expected}, not {actual}\nhelp: use an array of {expected}")]
    #[non_exhaustive]
    WrongType { tensor: String, expected: DataType, actual: DataType },

    /// A tensor has a shape that the engine does not take.
    #[error(
        "tensor {tensor:?} has shape {}, but the engine takes {expected}\n\
         help: reshape it, or build the engine for this shape",
        Shape(actual)
    )]
    #[non_exhaustive]
    WrongShape { tensor: String, expected: Box<ShapeRange>, actual: Vec<usize> },

    /// An output was viewed with the wrong number of dimensions.
    #[error(
        "output {tensor:?} has shape {}, not {asked} dimensions\nhelp: view it as an `ArrayView{}` or an `ArrayViewD`",
        Shape(shape),
        shape.len()
    )]
    #[non_exhaustive]
    WrongRank { tensor: String, shape: Vec<usize>, asked: usize },

    /// Things on two GPUs were used together.
    #[error(
        "{what} is on GPU {actual}, not GPU {expected}\nhelp: create it on the device that uses it"
    )]
    #[non_exhaustive]
    WrongDevice { what: String, expected: usize, actual: usize },

    /// A copy does not fit its device buffer.
    #[error(
        "a copy of {needed} elements does not fit a device buffer of {len}\nhelp: use a larger buffer"
    )]
    #[non_exhaustive]
    BufferTooSmall { needed: usize, len: usize },

    /// Another stream is using a buffer or graph.
    #[error(
        "a buffer or graph is in use on another stream\nhelp: let that stream's scope end first"
    )]
    #[non_exhaustive]
    InUse,

    /// Memory that was given for a tensor cannot be used.
    #[error("this memory cannot hold the tensor: {problem}\nhelp: check its type, shape and place")]
    #[non_exhaustive]
    BadMemory { problem: String },

    /// An engine has no such optimisation profile.
    #[error(
        "there is no optimisation profile {index}\nhelp: the engine has {count}, counted from 0"
    )]
    #[non_exhaustive]
    NoSuchProfile { index: usize, count: usize },

    /// No context of a pool came free in time.
    #[error(
        "no context came free within {waited:?}\nhelp: send less, or make the pool larger than {contexts}"
    )]
    #[non_exhaustive]
    Timeout { waited: std::time::Duration, contexts: usize },

    /// A request's deadline passed before a [`Batcher`](crate::Batcher) could start it.
    #[error(
        "the request did not start within its deadline of {timeout:?}\nhelp: send less, or allow it longer"
    )]
    #[non_exhaustive]
    Deadline { timeout: std::time::Duration },

    /// A pool or a batcher refused a run, since it has as many as its limit allows.
    #[error(
        "the queue is full, at its limit of {limit} runs\nhelp: submit again when a run has finished, or raise the limit"
    )]
    #[non_exhaustive]
    QueueFull { limit: usize },

    /// The watcher of a build's progress stopped it.
    #[error(
        "the build was cancelled\nhelp: start it again; a timing cache keeps only finished builds"
    )]
    #[non_exhaustive]
    Cancelled,

    /// The function given to [`Builder::calibrate`](crate::Builder::calibrate) failed.
    #[error(
        "calibration batch {batch} could not be made: {cause}\nhelp: mend or leave out that data"
    )]
    #[non_exhaustive]
    Calibration { batch: usize, cause: Box<dyn std::error::Error + Send + Sync> },

    /// A file is not a calibration cache.
    #[error(
        "{name} is not a calibration cache: {problem}\n\
         help: name the file that a calibration wrote, or calibrate again"
    )]
    #[non_exhaustive]
    CalibrationCache { name: String, problem: String },

    /// New weights were refused. The engine is as it was.
    #[error("the engine cannot be refitted: {problem}\nhelp: {help}")]
    #[non_exhaustive]
    Refit { problem: String, help: String },

    /// This TensorRT, or trt, cannot do what was asked. `needs` is the first release that can.
    #[error("{what} is not supported\nhelp: {help}")]
    #[non_exhaustive]
    Unsupported { what: String, needs: Option<Release>, help: String },

    /// A [`Batcher`](crate::Batcher) cannot join requests for this model.
    #[error("batching {what} is not supported\nhelp: {help}")]
    #[non_exhaustive]
    Unbatchable { what: String, help: &'static str },

    /// A tensor has values that another type cannot hold.
    #[error(
        "tensor {tensor:?} holds {from} values that do not fit {to}\n\
         help: keep its values within {to}, or use a backend that has {from}"
    )]
    #[non_exhaustive]
    Conversion { tensor: String, from: DataType, to: DataType },

    /// The CPU backend could not load or run a model.
    #[error("the model cannot run on the CPU: {reason}\nhelp: {help}")]
    #[non_exhaustive]
    Cpu { reason: String, help: &'static str },

    /// A plan was given to the CPU backend.
    #[error(
        "a TensorRT plan runs only on a GPU\nhelp: for the CPU, use the ONNX model that it was built from"
    )]
    PlanOnCpu,

    /// A file or a setting cannot give an engine its inputs.
    #[error(transparent)]
    Array(#[from] crate::arrays::ArrayError),

    /// An engine could not be compared with its model, or differs from it.
    #[cfg(feature = "cpu")]
    #[error(transparent)]
    Verify(#[from] crate::diagnosis::verify::VerifyError),

    /// A file could not be read or written.
    #[error("cannot {doing} {}: {error}\nhelp: {}", path.display(), io_help(error))]
    #[non_exhaustive]
    Io { doing: &'static str, path: PathBuf, error: io::Error },
}

/// What a program can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The plan is not for this machine, or is not a plan. Build another.
    PlanRefused,
    /// There is no usable GPU or TensorRT.
    Unavailable,
    /// The GPU has faulted. Restart the process.
    Fault,
    /// Anything else.
    Other,
}

impl ErrorKind {
    /// The exit code of trt's commands for this kind: 3, 4, 5 or 1.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::PlanRefused => 3,
            Self::Unavailable => 4,
            Self::Fault => 5,
            Self::Other => 1,
        }
    }
}

impl Error {
    /// Which kind of failure this is.
    ///
    /// ```no_run
    /// use trt::{Device, Engine, ErrorKind};
    ///
    /// let device = Device::new(0)?;
    /// let engine = match Engine::load(&device, "model.plan") {
    ///     Err(error) if error.kind() == ErrorKind::PlanRefused => Engine::from_onnx(&device, "model.onnx")?,
    ///     loaded => loaded?,
    /// };
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Plan { .. } => ErrorKind::PlanRefused,
            Self::Gpu(_) | Self::Library(_) => ErrorKind::Unavailable,
            Self::Fault(_) => ErrorKind::Fault,
            _ => ErrorKind::Other,
        }
    }

    pub(crate) fn unsupported(what: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Unsupported { what: what.into(), needs: None, help: help.into() }
    }

    /// For what a later TensorRT can do.
    pub(crate) fn needs(what: &str, (major, minor): (u32, u32), otherwise: &str) -> Self {
        let help = format!("use TensorRT {major}.{minor} or later, or {otherwise}");
        Self::Unsupported {
            what: what.into(),
            needs: Some(Release::new(Flavor::Standard, major, minor, 0)),
            help,
        }
    }

    /// For `map_err`.
    pub(crate) fn io(doing: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io { doing, path: path.into(), error }
    }
}

/// A labelled line of a message, or nothing.
fn line(label: &str, value: Option<impl fmt::Display>) -> String {
    value.map_or(String::new(), |value| format!("\n  {:<6} {value}", format!("{label}:")))
}

pub(crate) fn gencode(architecture: ComputeCapability) -> String {
    format!(
        "-gencode arch=compute_{}{},code={architecture}",
        architecture.major, architecture.minor
    )
}

fn io_help(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        NotFound | NotADirectory => "check the path",
        IsADirectory => "name a file, not a folder",
        PermissionDenied | ReadOnlyFilesystem => "check its permissions, or use another folder",
        StorageFull | QuotaExceeded | FileTooLarge => "free some disk space, or use another disk",
        AlreadyExists => "name another file, or remove that one",
        InvalidInput => "name another place",
        InvalidData => "check that this is the right file",
        OutOfMemory => "check that this is the right file, or use a machine with more memory",
        _ => "check the path and the disk",
    }
}
