//! Saving crops as `CLASS/STEM.jpg`, `CLASS/STEM2.jpg` and so on, as `detect.py` names them.
//!
//! Such a name cannot tell the second crop of `1.jpg` from the first of `12.jpg`. So each crop has a JPEG
//! comment that says which source it came from, and a later run replaces or removes only that source's.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use trt_media::{
    files,
    pixels::Picture,
    source::{Kind, Names, Source},
};

use super::folder::make_way;
use crate::{Detection, render};

/// Where the comment goes in a JPEG file: after the start marker and the JFIF segment.
const COMMENT_AT: usize = 20;
/// The comment's marker, its length and its first words. A digest of the source's names follows.
const COMMENT: &[u8] = b"\xff\xfe\x00\x1acrop of ";

/// The folder `crops` of a run, and what was in it when the run began.
#[derive(Default)]
pub struct CropFolder {
    path: PathBuf,
    /// The names of the files that were in each class's folder, with their subfolders.
    earlier: HashMap<PathBuf, BTreeSet<Vec<u8>>>,
}

/// One source's crops, whose numbers run on from frame to frame.
pub struct Crops<'a> {
    folder: &'a CropFolder,
    names: &'a Names,
    comment: Vec<u8>,
    /// The last number in each class's folder.
    counts: HashMap<PathBuf, u64>,
}

impl CropFolder {
    /// Lists the folder, which need not exist.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let mut earlier = HashMap::new();
        for class in fs::read_dir(&path).into_iter().flatten() {
            let class = class?.path();
            let mut names = BTreeSet::new();
            list(&class, Path::new(""), &mut names)?;
            earlier.insert(class, names);
        }
        Ok(Self { path, earlier })
    }

    /// Whether it already had a first crop for a source with these names.
    pub fn has(&self, names: &Names) -> bool {
        let first = files::with_ending(names.crop_stem(), ".jpg");
        self.earlier.values().any(|files| files.contains(first.as_bytes()))
    }

    /// Begins a source's crops. Those that an earlier run made of a picture or a video are removed. A
    /// stream's cannot be made again, so they stay and the new ones are numbered after them.
    pub fn start<'a>(&'a self, Source { names, kind, .. }: &'a Source) -> io::Result<Crops<'a>> {
        let stem = names.crop_stem().as_bytes();
        let comment = [COMMENT, files::digest(&[stem, names.file.as_bytes()]).as_bytes()].concat();
        let mut crops = Crops { folder: self, names, comment, counts: HashMap::new() };
        for (class, files) in &self.earlier {
            for name in files.range(stem.to_vec()..).take_while(|name| name.starts_with(stem)) {
                let Some(number) = number_in(&name[stem.len()..]) else { continue };
                let path = class.join(std::ffi::OsStr::from_bytes(name));
                if *kind == Kind::Live {
                    let count = crops.counts.entry(class.clone()).or_default();
                    *count = number.max(*count);
                } else if crops.owns(&path) == Some(true) {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(crops)
    }
}

/// Adds the names of the files in a `subfolder` of a class's folder, and below it.
fn list(class: &Path, subfolder: &Path, names: &mut BTreeSet<Vec<u8>>) -> io::Result<()> {
    for entry in fs::read_dir(class.join(subfolder)).into_iter().flatten() {
        let entry = entry?;
        let name = subfolder.join(entry.file_name());
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            list(class, &name, names)?;
        } else {
            names.insert(name.as_os_str().as_bytes().to_vec());
        }
    }
    Ok(())
}

/// A crop's number, from what follows the stem in its name.
fn number_in(ending: &[u8]) -> Option<u64> {
    match str::from_utf8(ending).ok()?.strip_suffix(".jpg")?.trim_start_matches('_') {
        "" => Some(1),
        digits => digits.parse().ok().filter(|number| *number < 1 << 62),
    }
}

impl Crops<'_> {
    /// Saves a crop of each detection, the least confident first.
    pub fn save(
        &mut self,
        picture: &Picture,
        found: &[Detection],
        classes: &[String],
    ) -> io::Result<()> {
        for found in found.iter().rev() {
            let path = self.next_in(self.folder.path.join(folder_name(&classes[found.class])))?;
            let crop = render::crop(picture, found);
            match files::jpeg(&crop) {
                Ok(mut jpeg) => {
                    jpeg.splice(COMMENT_AT..COMMENT_AT, self.comment.iter().copied());
                    files::replace(&path, &jpeg)?;
                }
                // It is too large for JPEG.
                Err(_) => files::save_picture(&path, &crop)?,
            }
        }
        Ok(())
    }

    /// The next name that is not another source's.
    fn next_in(&mut self, class: PathBuf) -> io::Result<PathBuf> {
        let mut count = self.counts.get(&class).copied().unwrap_or(0);
        if count == 0 {
            fs::create_dir_all(&class)?;
            make_way(&class, self.names)?;
        }
        loop {
            count += 1;
            let gap = "_".repeat(self.names.crop_gap as usize);
            let ending = if count == 1 { ".jpg".into() } else { format!("{gap}{count}.jpg") };
            let name = files::with_ending(self.names.crop_stem(), &ending);
            let was_there =
                self.folder.earlier.get(&class).is_some_and(|it| it.contains(name.as_bytes()));
            let path = class.join(name);
            if !was_there || self.owns(&path) != Some(false) {
                self.counts.insert(class, count);
                return Ok(path);
            }
        }
    }

    /// Whether a file is a crop of this source, or `None` if it has no comment that tells.
    fn owns(&self, path: &Path) -> Option<bool> {
        let mut comment = vec![0; self.comment.len()];
        File::open(path).ok()?.read_exact_at(&mut comment, COMMENT_AT as u64).ok()?;
        comment.starts_with(COMMENT).then(|| comment == self.comment)
    }
}

/// A class's name, made safe to be one folder's. It comes from the model, and may hold `/` or `..`.
fn folder_name(class: &str) -> String {
    let safe = |c: char| if c.is_control() || "/\\".contains(c) { '_' } else { c };
    let name: String = class.chars().take(60).map(safe).collect();
    if name.is_empty() || name.starts_with('.') { format!("_{name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crop_stays_in_its_folder() {
        assert_eq!(
            ["hot dog", "..", "../x", "/etc", ""].map(folder_name),
            ["hot dog", "_..", "_.._x", "_etc", "_"]
        );
    }
}
