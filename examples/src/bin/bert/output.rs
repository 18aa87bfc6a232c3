//! Where results go: standard output, or a file that appears only when it is whole.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process,
};

use serde::Serialize;
use trt_console::{Failure, Result};
use trt_io::Replacement;

use crate::messages::shown;

/// Where a subcommand writes its results.
pub struct Output {
    writer: BufWriter<Box<dyn Write>>,
    /// What errors call it.
    path: PathBuf,
    /// The temporary file that is written until [`Self::finish`], if the output is a regular file.
    staged: Option<Replacement>,
}

impl Output {
    pub fn standard() -> Self {
        let writer = BufWriter::new(Box::new(io::stdout()) as _);
        Self { writer, path: "standard output".into(), staged: None }
    }

    /// The same as [`Self::for_results`], for a task that has no array to write.
    pub fn for_text<'a>(
        path: Option<&Path>,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Self> {
        if let Some(path) = path.filter(|path| is_array(path)) {
            let cause =
                format!("{} would not hold an array, since only `embed` writes one", shown(path));
            return Err(Failure::usage(cause, "name the output .jsonl"));
        }
        Self::for_results(path, inputs)
    }

    /// The same as [`Self::create`], for a task's results. They replace only an empty file or
    /// earlier results, so that a slip cannot overwrite a model or someone's labels.
    pub fn for_results<'a>(
        path: Option<&Path>,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Self> {
        let output = Self::create(path, inputs)?;
        if output.staged.is_none() || !output.path.exists() {
            return Ok(output);
        }
        let mut start = Vec::new();
        let read =
            File::open(&output.path).and_then(|old| old.take(4 << 20).read_to_end(&mut start));
        read.map_err(cannot_write(&output.path))?;
        if start.is_empty() || are_results(&start) {
            return Ok(output);
        }
        let cause = format!("{} exists, and does not hold results of bert", shown(&output.path));
        Err(Failure::new(cause, "write to another file, or remove that one"))
    }

    /// Opens the file at `path`, or standard output. Call it before the slow work, so that a bad
    /// path is found at once.
    ///
    /// It refuses to replace one of the `inputs`, among which `-` is standard input.
    pub fn create<'a>(
        path: Option<&Path>,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Self> {
        // Replacing the file behind `/dev/stdout` would lose what the shell's `>>` is to keep.
        let is_standard = |path: &Path| path == "-" || is_one_file(path, "/dev/stdout".as_ref());
        let Some(path) = path.filter(|path| !is_standard(path)) else {
            return Ok(Self::standard());
        };
        let failure = cannot_write(path);
        let real = fs::canonicalize(path).unwrap_or(path.into());
        let is_output = |input: &PathBuf| {
            is_one_file(path, if input.as_path() == "-" { "/dev/stdin".as_ref() } else { input })
        };
        if inputs.into_iter().any(is_output) {
            let cause = format!("{} is both the input and the output", shown(path));
            return Err(Failure::new(cause, "write to another file"));
        }
        // A pipe or a device cannot be replaced.
        let (file, staged) = if path.exists() && !path.is_file() {
            (File::create(path).map_err(failure)?, None)
        } else {
            // A missing folder is a mistyped path, so it is not created.
            fs::metadata(trt_io::folder_of(&real).join(".")).map_err(&failure)?;
            let staged = Replacement::new(&real).map_err(&failure)?;
            (staged.file().try_clone().map_err(failure)?, Some(staged))
        };
        Ok(Self { writer: BufWriter::new(Box::new(file)), path: real, staged })
    }

    /// Lends the writer to `write`, and turns its error into a failure that names the output.
    pub fn with(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let (writer, failure) = self.parts();
        write(writer).map_err(failure)
    }

    /// The writer, and the conversion for its errors.
    ///
    /// If the reader has gone, as `head` does, the conversion ends the process with success.
    pub fn parts(&mut self) -> (&mut dyn Write, impl Fn(io::Error) -> Failure) {
        let failure = |error: io::Error| match error.kind() {
            io::ErrorKind::BrokenPipe => process::exit(0),
            _ => cannot_write(&self.path)(error),
        };
        (&mut self.writer, failure)
    }

    pub fn line(&mut self, text: impl Display) -> Result<()> {
        self.with(|to| writeln!(to, "{text}"))
    }

    pub fn json_line(&mut self, value: &impl Serialize) -> Result<()> {
        self.line(trt_io::json::to_string(value))
    }

    /// Flushes the results, and puts a file in its place.
    pub fn finish(mut self) -> Result<()> {
        self.with(|to| to.flush())?;
        let Some(staged) = self.staged else { return Ok(()) };
        staged.commit().map(drop).map_err(cannot_write(&self.path))
    }
}

/// Whether this is the name of a NumPy array.
pub fn is_array(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("npy"))
}

/// Whether a file that starts with these bytes has a form that a task writes.
fn are_results(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let first: serde_json::Value =
        text.lines().next().and_then(|it| it.parse().ok()).unwrap_or_default();
    let has = |keys: &[&str]| keys.iter().all(|key| first.get(key).is_some());
    let is_plain_answer = text.lines().last().is_some_and(|it| it.starts_with("  characters "));
    start.starts_with(b"\x93NUMPY")
        || has(&["truncated"])
        || has(&["answer", "start", "end", "score"])
        || has(&["error"])
        || is_plain_answer
}

/// The conversion to pass to `map_err` when writing `path`.
fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        let cause = format!("cannot write {}: {error}", shown(path));
        Failure::new(cause, "check the path, its permissions and the free space")
    }
}

/// Whether the two paths lead to one regular file.
fn is_one_file(a: &Path, b: &Path) -> bool {
    let identity = |path| {
        let found = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((found.dev(), found.ino()))
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
