//! Why a model could not be read or rewritten.

use std::{io, path::PathBuf};

/// The result of reading or rewriting a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be read or rewritten. Each message gives the cause, and then a remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model's file could not be read.
    #[error("cannot read {}: {error}\nhelp: check the path", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the operating system reported.
        error: io::Error,
    },

    /// The bytes are not a whole ONNX model, or its graph is invalid.
    #[error(
        "{name} is not an ONNX model: {reason}\n\
         help: check the path, or download or export the model again"
    )]
    Malformed {
        /// The model's path, or "the model".
        name: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A file in which the model keeps weights could not be read.
    #[error(
        "cannot read the model's weights in {}: {error}\n\
         help: keep that file in the model's folder",
        path.display()
    )]
    Weights {
        /// The file of weights.
        path: PathBuf,
        /// What the operating system reported.
        error: io::Error,
    },

    /// The model keeps weights in other files, but has no path from which to find them.
    #[error(
        "a model from bytes that keeps its weights in other files is not supported\n\
         help: open it with `Model::read`"
    )]
    NoFolder,

    /// A file of weights is not in tensorrtx's format, or is damaged.
    #[error(
        "{name} is not a whole .wts file: on line {line}, {reason}\n\
         help: check the path, or write the file again with the model's gen_wts.py"
    )]
    Wts {
        /// The file's path, or "the text".
        name: String,
        /// The line at which reading stopped, counted from 1.
        line: usize,
        /// What is wrong there.
        reason: String,
    },

    /// A layer does not suit its inputs, its settings or its weights.
    #[error("cannot add {layer}: {reason}\nhelp: {help}")]
    Layer {
        /// The layer's name, with the names and shapes of its inputs.
        layer: String,
        /// What does not fit.
        reason: String,
        /// What to do instead.
        help: &'static str,
    },

    /// The model is valid, but what was asked cannot be done with it.
    #[error("{what} is not supported\nhelp: {help}")]
    Unsupported {
        /// What was asked.
        what: String,
        /// What to do instead.
        help: &'static str,
    },
}

impl Error {
    pub(crate) fn unsupported(what: String, help: &'static str) -> Self {
        Self::Unsupported { what, help }
    }
}
