//! Recognising, reading and safely replacing files.

use std::{
    fmt,
    fs::{self, File, Permissions, TryLockError},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    thread,
    time::Duration,
};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::{Error, Result, plan::header};

/// What a file is, judged by its first bytes and not by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A TensorRT plan, with or without Ultralytics' prefix.
    Plan,
    /// An ONNX model.
    Onnx,
    /// A PyTorch checkpoint, or another zip archive.
    PyTorch,
    /// The placeholder that Git leaves when Git LFS is not installed.
    GitLfsPointer,
    /// A web page.
    Html,
    /// A file of no bytes.
    Empty,
    /// None of these.
    Unknown,
}

/// How many bytes tell a file's kind.
const HEAD: u64 = 512;

impl FileKind {
    /// Looks at the start of a file.
    pub fn of_file(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::of(&read_if(path.as_ref(), |_| false)?))
    }

    pub(crate) fn of(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(HEAD as usize)]).to_lowercase();
        let text = text.trim_start_matches('\u{feff}').trim_start();
        match bytes {
            [] => Self::Empty,
            _ if header::has_magic(bytes) || header::prefix_len(bytes).is_some() => Self::Plan,
            [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => Self::PyTorch,
            // The IR version, then the tag of another of the model's fields.
            [0x08, 1..=0x7f, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..] => Self::Onnx,
            _ if text.starts_with("version https://git-lfs") => Self::GitLfsPointer,
            _ if text.starts_with('<') && text.contains("html") => Self::Html,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn help_for_plan(self) -> &'static str {
        match self {
            Self::Onnx => "build a plan from it (`trt build`), or open it as a model",
            Self::Unknown => "check the path; a plan comes from a TensorRT build of an ONNX model",
            _ => self.help(),
        }
    }

    /// What to do when a model was wanted and this was found.
    pub(crate) fn help(self) -> &'static str {
        match self {
            Self::Plan => {
                "use the model that it was built from, or pass it as a plan, under a name that ends in .plan"
            }
            Self::PyTorch => {
                "export it to ONNX first; for YOLOv5, `python export.py --weights MODEL.pt --include onnx`"
            }
            Self::GitLfsPointer => "run `git lfs install && git lfs pull` in its repository",
            Self::Html => "download the file itself, not the page that shows it",
            Self::Empty => "the copy or export that made it failed; make it again",
            Self::Onnx | Self::Unknown => "check the path, or download or export the model again",
        }
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plan => "a TensorRT plan",
            Self::Onnx => "an ONNX model",
            Self::PyTorch => "a PyTorch checkpoint or another zip archive",
            Self::GitLfsPointer => "a Git LFS pointer",
            Self::Html => "an HTML page",
            Self::Empty => "empty",
            Self::Unknown => "of no known kind",
        })
    }
}

/// Reads a file. If its kind is not `wanted`, only the start is read.
pub(crate) fn read_if(path: &Path, wanted: impl Fn(FileKind) -> bool) -> Result<Vec<u8>> {
    let read = || {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        (&file).take(HEAD).read_to_end(&mut bytes)?;
        if wanted(FileKind::of(&bytes)) {
            file.read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    };
    read().map_err(Error::io("read", path))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes `parts` to disk beside `path`, for [`commit`] to put in its place.
pub(crate) fn stage(path: &Path, parts: &[&[u8]]) -> Result<NamedTempFile> {
    let write = || {
        fs::create_dir_all(folder_of(path))?;
        let mut file = tempfile::Builder::new()
            .prefix(".trt-")
            .suffix(".tmp")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder_of(path))?;
        parts.iter().try_for_each(|part| file.as_file_mut().write_all(part))?;
        file.as_file().sync_all()?;
        Ok(file)
    };
    write().map_err(Error::io("write", path))
}

/// Replaces `path` in one step: a reader, or a crash, finds the old file or the new one.
pub(crate) fn commit(staged: NamedTempFile, path: &Path) -> Result<()> {
    staged.persist(path).map(drop).map_err(|failure| Error::io("write", path)(failure.error))
}

/// Locks the folder of `path` until the result is dropped.
///
/// Ours hold the lock for moments. If the file system has no locks, or another program keeps this
/// one, the caller goes on without it.
pub(crate) fn lock_folder(path: &Path, how: fn(&File) -> Result<(), TryLockError>) -> Option<File> {
    let folder = File::open(folder_of(path)).ok()?;
    for _ in 0..1000 {
        match how(&folder) {
            Ok(()) => return Some(folder),
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(2)),
            Err(TryLockError::Error(_)) => break,
        }
    }
    None
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
