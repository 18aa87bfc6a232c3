//! The folders that a job's sources are in, which its results may mirror.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use trt_media::source::{Kind, Source, has_extension, naming, searched_folder};

use super::{Settings, journal};
use crate::pipeline::{Error, Result};

/// The folders that a job makes in its results folder.
const OWN_FOLDERS: [&str; 3] = ["labels", "crops", journal::FOLDER];
/// The extensions of the files whose names a job makes up.
const OWN_EXTENSIONS: [&str; 6] = ["txt", "jpg", "png", "mp4", "csv", "json"];

/// Where a job's files lie in relation to each other.
#[derive(Default)]
pub struct Tree {
    /// The deepest folder that holds every file, and every folder that was searched for them. There is
    /// none if no source is a file, or if no result depends on it.
    pub top: Option<PathBuf>,
    /// The working directory.
    here: PathBuf,
    is_mirrored: bool,
}

impl Tree {
    /// Lists and names the sources of a job.
    pub fn list(settings: &Settings) -> Result<(Self, Vec<Source>)> {
        let is_mirrored = settings.keep_folders;
        let mut all = match is_mirrored {
            true => with_subfolders(settings)?,
            false => settings.pipeline.sources(&settings.sources)?,
        };
        let here = env::current_dir().unwrap_or_default();
        let mut tree = Self { top: None, here, is_mirrored };
        if is_mirrored || settings.save.coco {
            let searched = settings.sources.iter().filter_map(|name| searched_folder(name));
            let folders = all.iter().filter_map(|source| source.origin.path()?.parent());
            searched.chain(folders).for_each(|folder| tree.take_in(folder));
        }
        if is_mirrored {
            naming::assign(&mut all, &Default::default(), &|source| tree.subfolder(source));
        }
        Ok((tree, all))
    }

    /// A digest that tells one top folder from another.
    pub fn digest(&self) -> String {
        let top = self.top.as_ref().and_then(|top| top.canonicalize().ok()).unwrap_or_default();
        trt_media::files::digest(&[top.as_os_str().as_bytes()])
    }

    /// Raises the top until it holds a folder. A list may name one that does not exist.
    fn take_in(&mut self, folder: &Path) {
        let folder = self.absolute(folder);
        if !self.top.as_ref().is_some_and(|top| folder.starts_with(top)) && folder.exists() {
            let top = self.top.as_ref().unwrap_or(&folder);
            self.top = top.ancestors().find(|above| folder.starts_with(above)).map(Path::to_owned);
        }
    }

    /// A path with no `..`. Links are not followed, since users know their files by the links' names.
    fn absolute(&self, path: &Path) -> PathBuf {
        let mut whole = PathBuf::new();
        for part in self.here.join(path).components() {
            match part {
                Component::ParentDir => _ = whole.pop(),
                part => whole.push(part),
            }
        }
        whole
    }

    /// The path of a source's file from the top.
    pub fn path_of(&self, source: &Source) -> Option<PathBuf> {
        let file = self.absolute(source.origin.path()?);
        file.strip_prefix(self.top.as_ref()?).ok().map(Path::to_owned)
    }

    /// The folder of a source's results, if they mirror the tree.
    ///
    /// A folder that is named as a result might be gets a `_` at its end. So does one that has such a
    /// name and `_`s already, so that no two folders become one.
    pub fn subfolder(&self, source: &Source) -> Option<PathBuf> {
        (self.is_mirrored && source.kind != Kind::Live).then_some(())?;
        let mut folder = PathBuf::new();
        for (depth, name) in self.path_of(source)?.parent()?.iter().enumerate() {
            let end = name.as_bytes().iter().rposition(|byte| *byte != b'_').map_or(0, |at| at + 1);
            let bare = OsStr::from_bytes(&name.as_bytes()[..end]);
            folder.push(name);
            if depth == 0 && OWN_FOLDERS.iter().any(|own| bare.eq_ignore_ascii_case(own))
                || has_extension(bare.as_ref(), &OWN_EXTENSIONS)
            {
                folder.as_mut_os_string().push("_");
            }
        }
        Some(folder)
    }
}

/// The sources with those in their subfolders, but for any subfolder that holds a job's results.
/// Otherwise a job would find more sources each time that it is resumed.
fn with_subfolders(settings: &Settings) -> Result<Vec<Source>> {
    let deep = |name: &PathBuf| if name.is_dir() { name.join("**/*") } else { name.clone() };
    let mut all = settings.pipeline.sources(&Vec::from_iter(settings.sources.iter().map(deep)))?;
    let given = Vec::from_iter(settings.sources.iter().filter(|name| name.is_dir()));
    let is_in_results = |folder: &Path| {
        let top = given.iter().filter(|top| folder.starts_with(top)).max();
        let mut between = folder.ancestors().take_while(|it| top.is_some_and(|top| it != top));
        between.any(|it| it.join(journal::FOLDER).is_dir())
    };
    let count = all.len();
    // Files mostly come folder by folder, so a folder is looked at only when it changes.
    let mut last = (PathBuf::new(), false);
    all.retain(|source| {
        let Some(folder) = source.origin.path().and_then(Path::parent) else { return true };
        if folder != last.0 {
            last = (folder.into(), is_in_results(folder));
        }
        !last.1
    });
    if all.is_empty() {
        let problem = "the only images are in folders of results";
        return Err(Error::input(problem, "give such a folder itself as --source to look at them"));
    }
    if all.len() < count {
        let files = trt_io::counted(count - all.len(), "file");
        tracing::info!("Leaving out {files} in folders of results");
    }
    all.iter_mut().enumerate().for_each(|(place, source)| source.place = place);
    Ok(all)
}
