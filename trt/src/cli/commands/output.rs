//! Writing results without losing anything.

use std::{
    fmt::Display,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use tempfile::NamedTempFile;

use super::{Failure, Result};

fn refuse(path: &Path, why: impl Display) -> Failure {
    Failure::new(format_args!("cannot write {}: {why}", path.display()), "name another place")
}

fn failed(path: &Path, why: io::Error) -> Failure {
    Failure::new(
        format_args!("cannot write {}: {why}", path.display()),
        "name another place, or check the folder's permissions and free space",
    )
}

/// Work can take many minutes, so a place that cannot take its result is refused first, as is one
/// of the files in `read`.
pub fn check(path: &Path, read: &[&Path]) -> Result<()> {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    if identity(path).is_some_and(|file| read.iter().any(|other| identity(other) == Some(file))) {
        return Err(refuse(path, "this command reads that file"));
    }
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
        return Err(refuse(path, "that is a model's name"));
    }
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(refuse(path, "it is a folder"));
    }
    if path.exists() && !path.is_file() {
        return Err(refuse(path, "it is not a plain file"));
    }
    check_folder(path.parent().unwrap_or(path))
}

/// Whether two paths lead to one place, which need not exist yet.
pub fn is_same_place(a: &Path, b: &Path) -> bool {
    let resolve = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.ancestors()
            .find_map(|base| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?)))
    };
    resolve(a).is_some_and(|a| Some(a) == resolve(b))
}

/// Whether files could be made in a folder, which need not exist yet.
pub fn check_folder(folder: &Path) -> Result<()> {
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(existing).map(drop).map_err(|error| failed(folder, error))
}

/// Replaces each file in one step, and none until all are on the disk.
pub fn write<'a>(files: impl IntoIterator<Item = (&'a Path, Vec<u8>)>) -> Result<()> {
    let staged = files.into_iter().map(|(path, bytes)| match stage(path, &bytes) {
        Ok(file) => Ok((path, file)),
        Err(error) => Err(failed(path, error)),
    });
    for (path, file) in staged.collect::<Result<Vec<_>>>()? {
        file.persist(path).map_err(|failure| failed(path, failure.error))?;
    }
    Ok(())
}

fn stage(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    fs::create_dir_all(&folder)?;
    let mut file = tempfile::Builder::new()
        .prefix(".trt-")
        .suffix(".tmp")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}
