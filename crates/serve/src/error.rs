//! The ways in which the server itself fails.

use std::{io, net::SocketAddr, path::PathBuf};

/// Why the server could not start, or did not end in good order.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is in use, or is not one of this machine's.
    #[error("cannot listen on {address}: {error}\nhelp: choose another `address`")]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// The operating system's error.
        error: io::Error,
    },
    /// A [`Site`](crate::Site) has a weak token, or has none and is not on loopback.
    #[error(
        "{address} needs a token of {letters} or more letters, digits and signs\nhelp: set `token`"
    )]
    NeedsToken {
        /// The address that was asked for.
        address: SocketAddr,
        /// The shortest token.
        letters: usize,
    },
    /// The event loop or the signal handlers cannot be set up.
    #[error("{0}\nhelp: raise the limit on open files")]
    Start(io::Error),
    /// The API key is empty, or has a character that cannot be sent in a header.
    #[error(
        "the API key is empty, or has more than letters, digits and signs\n\
         help: make one with `openssl rand -hex 16`"
    )]
    BadKey,
    /// A repository of models cannot be listed, or lacks a model that is wanted at the start.
    #[error(
        "the model repository {} {problem}\n\
         help: name a folder that has each model as NAME/1/model.onnx or NAME/1/model.plan",
        path.display()
    )]
    Repository {
        /// Its folder.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The function that opens the models panicked.
    #[error("the thread that opens the models has stopped\nhelp: report this as a bug")]
    Panicked,
    /// The shutdown took too long, or another signal cut it short.
    #[error("stopped with requests unanswered\nhelp: let their clients send them again")]
    Unanswered,
}
