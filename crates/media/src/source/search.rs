//! Listing the files that are in a folder, or that match a glob.

use std::{
    io,
    path::{Path, PathBuf},
};

use globset::GlobBuilder;
use walkdir::{DirEntry, WalkDir};

use super::sniff;

/// Whether a path has any of a glob's special characters.
pub fn is_pattern(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// The files that a search found, and counts of what it passed over.
#[derive(Default)]
pub struct Found {
    /// They are sorted by their bytes, so that the order is the same on every machine.
    pub files: Vec<PathBuf>,
    /// How many folders were too deep to be entered.
    pub folders: usize,
    /// How many hidden files are named as pictures or videos, apart from the `._photo.jpg` that
    /// macOS leaves.
    pub hidden: usize,
}

/// Lists a folder down to `depth` levels, without hidden files. A subfolder that cannot be read is
/// an error.
pub fn folder(folder: &Path, depth: usize) -> io::Result<Found> {
    let name = |path: &Path| path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
    let mut found = Found::default();
    let mut hidden = 0;
    let is_shown = |entry: &DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        let counts = !name.starts_with(b"._") && sniff::by_name(entry.path()).is_some();
        hidden += usize::from(name.starts_with(b".") && counts);
        !name.starts_with(b".")
    };
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true);
    for entry in walk.into_iter().filter_entry(is_shown) {
        match entry {
            // The entry's own path has room to spare, which a copy does not.
            Ok(entry) if entry.file_type().is_file() => found.files.push(entry.path().into()),
            Ok(entry) => {
                found.folders += usize::from(entry.depth() == depth && entry.path().is_dir())
            }
            Err(error) if error.loop_ancestor().is_some() => {}
            Err(error) => match error.path().filter(|_| error.depth() > 0) {
                Some(path) if name(path).starts_with(b".") || name(path) == b"lost+found" => {}
                // A broken link stays in the list, so that it is reported when it is read.
                Some(path) if !path.is_dir() => found.files.push(path.into()),
                Some(_) if error.depth() == depth => found.folders += 1,
                _ => return Err(io::Error::other(error)),
            },
        }
    }
    found.files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(Found { hidden, ..found })
}

/// The folder that a glob is searched from, which is empty for the working directory.
fn start_of(pattern: &Path) -> &Path {
    let is_plain = |start: &&Path| !is_pattern(start) || start.is_dir();
    pattern.ancestors().find(is_plain).unwrap_or(Path::new(""))
}

/// The folder that is searched for a source's name, if that is a folder or a glob.
///
/// ```
/// use trt_media::source::searched_folder;
///
/// assert_eq!(searched_folder("/usr/*/a.jpg".as_ref()), Some("/usr".as_ref()));
/// assert_eq!(searched_folder("http://host/a.jpg?size=2".as_ref()), None);
/// ```
pub fn searched_folder(name: &Path) -> Option<&Path> {
    Some(start_of(name)).filter(|start| !name.is_file() && Path::new(".").join(start).is_dir())
}

/// Lists the files that match a glob. `*`, `?` and `[a-z]` match within one name, and `**` matches
/// any folders.
pub fn matching(pattern: &Path) -> io::Result<Found> {
    let start = start_of(pattern);
    let rest = pattern.strip_prefix(start).unwrap_or(pattern);
    let text = rest.to_string_lossy();
    let glob = GlobBuilder::new(&text).literal_separator(true).build().map_err(io::Error::other)?;
    let depth = if text.contains("**") { usize::MAX } else { rest.components().count() };
    let glob = glob.compile_matcher();
    let root = Path::new(".").join(start);
    let keep = |file: &PathBuf| {
        Some(start.join(file.strip_prefix(&root).ok().filter(|rest| glob.is_match(rest))?))
    };
    let files = folder(&root, depth)?.files.iter().filter_map(keep).collect();
    Ok(Found { files, ..Found::default() })
}
