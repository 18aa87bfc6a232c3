//! Where results go: standard output, or a file that appears only when it is whole.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process,
};

use serde::Serialize;
use tempfile::TempPath;

use crate::failure::{Failure, Result};

pub struct Output {
    writer: BufWriter<Box<dyn Write>>,
    path: PathBuf,
    /// What is written to until [`Self::finish`].
    staged: Option<TempPath>,
}

impl Output {
    /// Call it before the slow work, so that a bad path is found at once. It never replaces `input`.
    pub fn create(path: Option<&Path>, input: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != "-") else {
            let writer = BufWriter::new(Box::new(io::stdout()) as _);
            return Ok(Self { writer, path: "standard output".into(), staged: None });
        };
        let (failure, real) =
            (Failure::io("write", path), fs::canonicalize(path).unwrap_or(path.into()));
        if input.is_some_and(|input| fs::canonicalize(input).is_ok_and(|input| input == real)) {
            let cause = format!("{} is both the input and the output", path.display());
            return Err(Failure::new(cause, "write to another file"));
        }
        // A pipe or a device cannot be replaced.
        let (file, staged) = if path.exists() && !path.is_file() {
            (File::create(path).map_err(failure)?, None)
        } else {
            let mode =
                fs::metadata(path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
            let folder = real.parent().unwrap_or(".".as_ref());
            // Unlike the temporary file's error, this does not name that file.
            fs::metadata(folder.join(".")).map_err(&failure)?;
            let (file, staged) = tempfile::Builder::new()
                .permissions(mode)
                .tempfile_in(folder)
                .map_err(failure)?
                .into_parts();
            (file, Some(staged))
        };
        Ok(Self { writer: BufWriter::new(Box::new(file)), path: real, staged })
    }

    /// Lets `write` write. If the reader has gone, as `head` does, the process ends quietly.
    pub fn with(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        match write(&mut self.writer) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => process::exit(0),
            result => result.map_err(Failure::io("write", &self.path)),
        }
    }

    pub fn json_line(&mut self, value: &impl Serialize) -> Result<()> {
        self.with(|to| {
            serde_json::to_writer(&mut *to, value)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(to))
        })
    }

    pub fn finish(mut self) -> Result<()> {
        self.with(|to| to.flush())?;
        let persisted = self.staged.map_or(Ok(()), |staged| staged.persist(&self.path));
        persisted.map_err(|failed| Failure::io("write", &self.path)(failed.error))
    }
}
