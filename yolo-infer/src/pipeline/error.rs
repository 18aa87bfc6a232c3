//! The failures of a pipeline, and of all that is built around it: jobs, scoring, builds and benchmarks.

use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
};

use trt::ErrorKind;
use trt_io::counted;
use trt_media::ReadError;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause and a remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field is")]
pub enum Error {
    /// The model cannot be opened or run.
    #[error(transparent)]
    Detector(#[from] crate::Error),

    /// The sources cannot be listed, or a video cannot be saved.
    #[error(transparent)]
    Media(#[from] trt_media::Error),

    /// A file or folder of results cannot be written.
    #[error(
        "cannot write {}: {source}\nhelp: choose a folder that can be written, and has room, with --project \
         (`Settings::project` in a job)",
        path.display()
    )]
    Write { path: PathBuf, source: io::Error },

    /// A dataset's file, its class names or its true boxes cannot be read, or are not where they
    /// should be.
    #[error("{problem}\nhelp: {help}")]
    Dataset { problem: String, help: String },

    /// The labels describe other classes than the model's, or other images than those given.
    #[error("{problem}\nhelp: {help}")]
    Mismatch { problem: String, help: String },

    /// One of a validation set's pictures cannot be decoded. A score without it would not be the set's.
    #[error("cannot read {}: {reason}\nhelp: repair the picture, or take it and its labels out of the set", path.display())]
    Picture { path: PathBuf, reason: ReadError },

    /// The run's [token](super::Pipeline::cancel) was cancelled. Every file that it wrote is whole.
    #[error("the run was cancelled")]
    Cancelled,

    /// The run came to its end, but skipped some sources.
    #[error(
        "{failed} of {} could not be read\n\
         help: the lines above give each reason; mend those sources, or leave them out",
        counted(*total, "source")
    )]
    SourcesFailed { failed: usize, total: usize },

    /// The settings contradict each other or the model.
    #[error("{problem}\nhelp: {help}")]
    Settings { problem: String, help: String },

    /// A model, a camera or some images are missing, or do not suit the work.
    #[error("{problem}\nhelp: {help}")]
    Input { problem: String, help: String },

    /// The weights are named as a PyTorch checkpoint. `export` is the shell command that turns it
    /// into an ONNX model, if there is such a checkpoint. `official` is the official model of the
    /// same name, if there is one.
    #[error("{problem}\nhelp: {help}{}", export.iter().map(|line| format!("\n      {line}")).collect::<String>())]
    Checkpoint { problem: String, help: String, export: Option<String>, official: Option<String> },

    /// An official model cannot be downloaded or cached.
    #[error("{problem}\nhelp: {help}")]
    Download { problem: String, help: String },

    /// [`JpegDecoder::Gpu`](super::JpegDecoder::Gpu) cannot be honoured.
    #[error(
        "JPEG files cannot be decoded on the GPU: {reason}\n\
         help: leave out --jpeg-decoder (`ModelSettings::jpeg_decoder`)"
    )]
    JpegDecoder { reason: String },

    /// The results folder holds what this job must not replace or join, or is in use.
    #[error("{problem}\nhelp: {help}")]
    FolderTaken { problem: String, help: String },

    /// A process that a benchmark times cannot be prepared or started, or has failed.
    #[error("{problem}\nhelp: {help}")]
    TimedProcess { problem: String, help: String },
}

impl Error {
    /// Which kind of failure this is, as [`trt::Error::kind`] tells it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Detector(error) => error.kind(),
            Self::Checkpoint { .. } => ErrorKind::PlanRefused,
            Self::JpegDecoder { .. } => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        }
    }

    pub(crate) fn settings(problem: impl Display, help: impl Display) -> Self {
        Self::Settings { problem: problem.to_string(), help: help.to_string() }
    }

    pub(crate) fn input(problem: impl Display, help: impl Display) -> Self {
        Self::Input { problem: problem.to_string(), help: help.to_string() }
    }

    pub(crate) fn dataset(problem: impl Display, help: impl Display) -> Self {
        Self::Dataset { problem: problem.to_string(), help: help.to_string() }
    }

    pub(crate) fn mismatch(problem: impl Display, help: impl Display) -> Self {
        Self::Mismatch { problem: problem.to_string(), help: help.to_string() }
    }

    pub(crate) fn folder_taken(problem: impl Display, help: &str) -> Self {
        Self::FolderTaken { problem: problem.to_string(), help: help.into() }
    }

    /// For results that would take the place of `what`, which is in `folder`.
    pub(crate) fn would_replace(what: &str, folder: &Path) -> Self {
        Self::folder_taken(
            format_args!("the results would replace {what} in {}", folder.display()),
            "choose another --project or --name (`Settings::project`, `name`)",
        )
    }

    /// For `map_err`, when results cannot be written to `path`.
    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Write { path: path.into(), source }
    }

    /// Fails if any of the sources did.
    pub(crate) fn check_sources(failed: usize, total: usize) -> Result<()> {
        if failed == 0 { Ok(()) } else { Err(Self::SourcesFailed { failed, total }) }
    }
}

impl From<trt::Error> for Error {
    fn from(error: trt::Error) -> Self {
        Self::Detector(error.into())
    }
}
