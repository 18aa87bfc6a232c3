//! Where a model's files are, and reading and writing the user's.

mod download;
mod hub;
pub mod output;
pub mod records;

use std::{
    fmt, fs,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use hub::Hub;
use serde::de::DeserializeOwned;

use crate::{
    args::CheckpointArgs,
    failure::{Failure, Result},
    model::Task,
};

pub enum Source {
    Folder(PathBuf),
    Hub(Box<Hub>),
}

impl Source {
    /// The model that the command line names, or else the usual one for `task`.
    pub fn of(args: &CheckpointArgs, task: Task) -> Result<Self> {
        Self::open(args.model.as_deref().unwrap_or(task.default_model().as_ref()), &args.revision)
    }

    /// A folder if there is one of this name, and else a model on the Hugging Face Hub.
    pub fn open(name: &Path, revision: &str) -> Result<Self> {
        let shown = name.display();
        let is_file = name.extension().is_some_and(|end| {
            ["json", "txt", "onnx", "plan", "engine"].iter().any(|known| end == *known)
        });
        match name.to_str().filter(|name| hub::is_name(name) && !is_file) {
            _ if name.is_dir() => Ok(Self::Folder(name.into())),
            _ if name.exists() => Err(Failure::new(
                format_args!("{shown} is a file, not a model's folder"),
                "name the folder, or pass an ONNX model or a plan as --weights",
            )),
            Some(name) => Ok(Self::Hub(Box::new(Hub::open(name, revision)?))),
            None => Err(Failure::new(
                format_args!("{shown} does not exist, and is not a Hugging Face name"),
                format_args!("check the path; a name is like {}", Task::Answer.default_model()),
            )),
        }
    }

    /// The folder that a file is in.
    pub fn beside(file: &Path) -> Self {
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty());
        Self::Folder(folder.unwrap_or(".".as_ref()).into())
    }

    /// The path of one of its files, downloaded if need be. `None` if it has no such file.
    pub fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        // One of a model's files may name another.
        if !stays_inside(file) {
            return Ok(None);
        }
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.exists())),
            Self::Hub(hub) => hub.get(file),
        }
    }

    pub fn require(&self, file: &str, help: &str) -> Result<PathBuf> {
        self.get(file)?.ok_or_else(|| match self {
            Self::Hub(hub) if hub.is_offline() => hub.not_cached(file),
            _ => Failure::new(format_args!("{self} has no {file}"), help),
        })
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        self.get(file)?.map(|path| read_json(&path)).transpose()
    }

    /// Like [`Self::json`], for a file that changes the results: one that is only not in the cache
    /// is a failure.
    pub fn json_for_sure<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        match (self.json(file)?, self) {
            (None, Self::Hub(hub)) if hub.is_offline() && !hub.absence_note(file).exists() => {
                Err(hub.not_cached(file))
            }
            (found, _) => Ok(found),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => write!(f, "the folder {}", folder.display()),
            Self::Hub(hub) => f.write_str(&hub.name),
        }
    }
}

fn stays_inside(path: &str) -> bool {
    !path.is_empty()
        && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

/// A file, or standard input for `-`: UTF-8, or what its byte order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = if path == "-" {
        io::stdin().read_to_end(&mut bytes).map(drop)
    } else {
        fs::read(path).map(|read| bytes = read)
    };
    read.map_err(Failure::io("read", path))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if let Some(at) = text.find(|c| c == '\0' || is_malformed && c == '\u{fffd}') {
        let line = 1 + text[..at].matches('\n').count();
        let cause = format!("{} is not UTF-8 text, from line {line}", path.display());
        return Err(Failure::new(cause, "save it as UTF-8"));
    }
    Ok(if text.contains('\n') { text.into() } else { text.replace('\r', "\n") })
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| {
        Failure::new(
            format_args!("cannot read {}: {error}", path.display()),
            "mend it, or get it again",
        )
    })
}
