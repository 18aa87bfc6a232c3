//! The limits on how much is read, so that a wrong file cannot exhaust the memory.
//!
//! docs/bert.md states each of them.

use std::{
    fmt::{self, Display},
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    path::Path,
};

use crate::{Error, Problem, Result};

/// The most bytes that something may have, with the remedy for one that has more.
#[derive(Clone, Copy)]
pub struct Limit {
    pub bytes: u64,
    help: &'static str,
}

/// A file of records or lines.
pub const INPUT: Limit = Limit { bytes: 8 << 30, help: "split it into several files" };
/// A pipe or a device, whose size is not known until it has been read.
const STREAM: Limit =
    Limit { bytes: 1 << 30, help: "save it to a file and name that, or send it in parts" };
/// One text, question or passage. Its tokens take over a hundred times as much memory.
pub const TEXT: Limit = Limit { bytes: 8 << 20, help: "split it into shorter texts" };
/// One of a model's small files.
pub const SETTINGS: Limit = Limit { bytes: 16 << 20, help: "check that it is the right file" };
/// A `tokenizer.json` or a `vocab.txt`.
pub const TOKENIZER: Limit = Limit { bytes: 256 << 20, help: "check that it is the right file" };
/// A `model.safetensors`, or all its shards. It becomes an ONNX graph, which holds at most 2 GiB of weights, and it
/// may have some that the graph does not use.
pub const WEIGHTS: Limit = Limit {
    bytes: 4 << 30,
    help: "export the model to ONNX, and pass that as `ModelOptions::weights`",
};

/// An ONNX graph that holds its own weights. Protobuf reads no more.
pub const GRAPH: Limit = Limit { bytes: 2 << 30, help: WEIGHTS.help };

/// The most lines or records in a file, and the most items in any list or object of its JSON.
pub const RECORDS: usize = 20_000_000;

impl Limit {
    /// The limit on a model's file of this name.
    pub fn of_model_file(file: &str) -> Self {
        match file.rsplit('/').next() {
            Some(name) if name.ends_with(".safetensors") || name.contains(".onnx") => WEIGHTS,
            Some("tokenizer.json" | "vocab.txt") => TOKENIZER,
            _ => SETTINGS,
        }
    }

    /// Refuses `what` if its size in `bytes` is over the limit.
    pub fn check(self, what: impl Display, bytes: u64) -> Result<()> {
        if bytes > self.bytes { Err(self.exceeded_by(what)) } else { Ok(()) }
    }

    pub fn exceeded_by(self, what: impl Display) -> Error {
        Error::TooLarge(Problem::new(format_args!("{what} is over the limit of {self}"), self.help))
    }

    /// Reads a whole file, or standard input for `-`. A file that is too large is refused unread.
    pub fn read(self, path: &Path) -> Result<Vec<u8>> {
        let failure = Error::reading(path);
        let (name, file) = if path == "-" {
            ("standard input".as_ref(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
        } else {
            (path, File::open(path))
        };
        let file = file.map_err(&failure)?;
        let found = file.metadata().map_err(&failure)?;
        let limit = if found.is_file() || self.bytes < STREAM.bytes { self } else { STREAM };
        limit.check(name.display(), found.len())?;

        let mut bytes = Vec::new();
        bytes.try_reserve_exact(found.len() as usize).map_err(|error| failure(error.into()))?;
        file.take(limit.bytes + 1).read_to_end(&mut bytes).map_err(failure)?;
        limit.check(name.display(), bytes.len() as u64).map(|()| bytes)
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bytes >> 30 {
            0 => write!(f, "{} MiB", self.bytes >> 20),
            gibibytes => write!(f, "{gibibytes} GiB"),
        }
    }
}

/// Refuses a `count` of lines or records that is over [`RECORDS`].
pub fn check_records(count: usize) -> Result<()> {
    if count > RECORDS {
        let cause = format!("it is over the limit of {RECORDS} lines or records");
        return Err(Error::TooLarge(Problem::new(cause, INPUT.help)));
    }
    Ok(())
}
