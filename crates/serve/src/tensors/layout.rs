//! The folders of a repository: `NAME/config.pbtxt`, and `NAME/VERSION/model.plan` or `model.onnx`.
//!
//! Every path is made of names that a folder's listing gave, and never of a client's text.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::config::{Config, FILE, Versions};

pub(super) const PLAN_FILE: &str = "model.plan";
pub(super) const ONNX_FILE: &str = "model.onnx";

/// The name and path of each folder in `parent`, apart from hidden ones, sorted by name.
pub(super) fn folders(parent: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let mut folders = Vec::new();
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        let name = trt_io::name_as_text(&entry.file_name()).into_owned();
        if !name.starts_with('.') && entry.path().is_dir() {
            folders.push((name, entry.path()));
        }
    }
    folders.sort();
    Ok(folders)
}

/// The versions of a model that its policy chooses, each with its folder.
pub(super) fn versions(model: &Path, policy: &Versions) -> Result<Vec<(u64, PathBuf)>, String> {
    let folders = folders(model)
        .map_err(|error| format!("cannot list its folder: {error}\nhelp: check its permissions"))?;
    let numbered = |(name, path): (String, _)| Some((version_number(&name)?, path));
    let mut versions = Vec::from_iter(folders.into_iter().filter_map(numbered));
    versions.sort();
    if versions.is_empty() {
        return Err(format!(
            "it has no version\nhelp: save the model in its folder as 1/{ONNX_FILE} or 1/{PLAN_FILE}. \
             The repository is the folder above the models' own."
        ));
    }
    match policy {
        Versions::All => {}
        Versions::Latest(count) => {
            drop(versions.drain(..versions.len().saturating_sub(*count as usize)))
        }
        Versions::Specific(wanted) => versions.retain(|(number, _)| wanted.contains(number)),
    }
    if versions.is_empty() {
        return Err(format!(
            "its version_policy chooses none of its versions\nhelp: change it in {FILE}"
        ));
    }
    Ok(versions)
}

/// The number that a version's name stands for. As in Triton, `01` is none.
pub(super) fn version_number(name: &str) -> Option<u64> {
    name.parse().ok().filter(|number: &u64| number.to_string() == name)
}

/// The model's file in a version's folder.
pub(super) fn file(version: &Path, config: &Config) -> Result<PathBuf, String> {
    let names = config.file.as_deref().map_or(vec![PLAN_FILE, ONNX_FILE], |name| vec![name]);
    let mut present = names.iter().map(|name| version.join(name)).filter(|path| path.exists());
    match (present.next(), present.next()) {
        // Triton keeps an ONNX model that has several files in a folder of the model's name.
        (Some(path), None) if path.is_dir() => Ok(path.join(ONNX_FILE)),
        (Some(path), None) => Ok(path),
        (Some(_), Some(_)) => Err(format!(
            "it has both {PLAN_FILE} and {ONNX_FILE}\nhelp: choose one with `platform` in {FILE}"
        )),
        (None, _) => Err(format!(
            "it has no {}\nhelp: rename the model's file, or name it as `default_model_filename` in {FILE}",
            names.join(" or ")
        )),
    }
}

/// What changes when any file in a folder does: each one's name, inode, size and time.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp(Vec<(OsString, [i64; 4], Stamp)>);

impl Stamp {
    pub fn of(folder: &Path) -> Self {
        // That reaches a model's folder of weights, and ends in a loop of links.
        Self::to_depth(folder, 3)
    }

    fn to_depth(folder: &Path, depth: usize) -> Self {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|_| depth > 0);
        let mut stamps = Vec::from_iter(entries.filter_map(|entry| {
            let file = fs::metadata(entry.path()).ok()?;
            let facts = [file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()];
            Some((entry.file_name(), facts, Self::to_depth(&entry.path(), depth - 1)))
        }));
        stamps.sort();
        Self(stamps)
    }
}
