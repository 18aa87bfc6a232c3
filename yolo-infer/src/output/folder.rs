//! Making the folder for a run's results, and telling whether writing there would harm other files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use trt_media::source::{Kind, Names, sniff};

use crate::pipeline::{Error, Result};

/// Makes the folder `PROJECT/NAME`, and gives its path and whether it is new. If it exists and may not
/// be `reused`, this makes the first of `NAME2`, `NAME3` and so on that is free.
pub fn make_folder(project: &Path, name: &Path, reused: bool) -> Result<(PathBuf, bool)> {
    let first = first_folder(project, name);
    let mut folder = first.clone();
    if let Some(parent) = first.parent() {
        fs::create_dir_all(parent).map_err(Error::writing(parent))?;
    }
    // Creating a folder is the test of whether it is free, so that two runs at once get one each.
    let mut number = 1_u64;
    loop {
        number += 1;
        match fs::create_dir(&folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(Error::writing(&folder)(error));
            }
            Err(_) if !reused => {
                folder = first.clone();
                folder.as_mut_os_string().push(number.to_string());
            }
            made => return Ok((folder, made.is_ok())),
        }
    }
}

/// `PROJECT/NAME` with no slash at its end, so that a number can be added.
pub fn first_folder(project: &Path, name: &Path) -> PathBuf {
    project.join(name).components().collect()
}

/// Makes the subfolders that a source's names start with, in `folder`.
pub fn make_way(folder: &Path, names: &Names) -> io::Result<()> {
    let mut below = folder.to_owned();
    for name in Path::new(&names.file).parent().into_iter().flatten() {
        below.push(name);
        match below.symlink_metadata() {
            Ok(there) if there.is_symlink() => {
                let why = format!("{} is a link, which may lead out of it", below.display());
                return Err(io::Error::other(why));
            }
            Ok(there) if there.is_dir() => {}
            Ok(_) => return Err(io::Error::other(format!("{} is no folder", below.display()))),
            Err(_) => fs::create_dir_all(&below)?,
        }
    }
    Ok(())
}

/// Whether any of these files is in `folder`, or with `deep` anywhere below it, by its own path or
/// through a symbolic link.
pub fn holds<'a>(folder: &Path, deep: bool, mut files: impl Iterator<Item = &'a Path>) -> bool {
    let Ok(folder) = folder.canonicalize() else { return false };
    let is_inside = |place: io::Result<PathBuf>| {
        place.is_ok_and(|place| place == folder || deep && place.starts_with(&folder))
    };
    // Files mostly come folder by folder, so a folder is resolved only when it changes.
    let mut last = None;
    files.any(|file| {
        let is_new = last.replace(file.parent()) != Some(file.parent());
        let target = || file.canonicalize().map(|file| file.with_file_name(""));
        is_new && is_inside(file.with_file_name(".").canonicalize())
            || file.is_symlink() && is_inside(target())
    })
}

/// Whether `folder/labels` belongs to a dataset, so that its files may be true labels.
///
/// The sign is that pictures lie beside it: in a neighbouring folder, or among the `sources`.
pub fn has_its_labels_in<'a>(folder: &Path, sources: impl Iterator<Item = &'a Path>) -> bool {
    // `labels` may be a link into a dataset.
    let labels = folder.join("labels").canonicalize().unwrap_or_else(|_| folder.join("labels"));
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let has_pictures =
        |folder: &Path| entries(folder).any(|it| sniff::by_name(&it) == Some(Kind::Picture));
    let beside = labels.with_file_name("");
    // `labels` itself is not searched, since that could take long and few datasets keep pictures there.
    entries(&beside).any(|it| it.ends_with("images") || it != labels && has_pictures(&it))
        || beside.ends_with("labels") && beside.with_file_name("images").exists()
        || holds(folder, true, sources)
}
