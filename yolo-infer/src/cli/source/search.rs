//! The files in a folder, or that match a pattern.

use std::{
    io,
    path::{Path, PathBuf},
};

use globset::GlobBuilder;
use walkdir::{DirEntry, WalkDir};

pub fn is_pattern(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// Down to `depth`, without hidden files, such as the `._photo.jpg` that macOS leaves. They are
/// sorted by their bytes, and so alike on every machine.
pub fn folder(folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    let is_shown = |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true);
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(is_shown) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(_) => {}
            Err(error) if error.depth() == 0 => return Err(error.into()),
            Err(error) if error.loop_ancestor().is_some() => {}
            // A broken link stays, to be reported.
            Err(error) => match error.path().filter(|path| !path.is_dir()) {
                Some(path)
                    if !path
                        .file_name()
                        .unwrap_or_default()
                        .as_encoded_bytes()
                        .starts_with(b".") =>
                {
                    files.push(path.into())
                }
                Some(_) => {}
                None => tracing::warn!("leaving out a folder: {error}"),
            },
        }
    }
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

/// `*`, `?` and `[a-z]` stay within a folder's name, and `**` stands for any folders.
pub fn matching(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let is_plain = |start: &&Path| !is_pattern(start) || start.is_dir();
    let start = pattern.ancestors().find(is_plain).unwrap_or(Path::new(""));
    let rest = pattern.strip_prefix(start).unwrap_or(pattern);
    let text = rest.to_string_lossy();
    let glob = GlobBuilder::new(&text).literal_separator(true).build().map_err(io::Error::other)?;
    let depth = if text.contains("**") { usize::MAX } else { rest.components().count() };
    let (glob, root) = (glob.compile_matcher(), Path::new(".").join(start));
    let keep = |file: &PathBuf| {
        Some(start.join(file.strip_prefix(&root).ok().filter(|rest| glob.is_match(rest))?))
    };
    Ok(folder(&root, depth)?.iter().filter_map(keep).collect())
}
