//! Choosing a run's folder, and where each result goes in it.

mod reuse;

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use trt_media::{
    files::{digest, with_ending},
    source::{Kind, Source},
};

use super::{
    Identity, Settings,
    journal::{self, log::Log},
    settings::DEFAULT_NAME,
    tables,
    tree::Tree,
};
use crate::{
    output::{
        coco::Categories,
        folder::{first_folder, holds, make_folder, make_way},
    },
    pipeline::{Error, Result},
};

/// A file in the journal's folder. It says that the pictures in the results' subfolders are results
/// too, and no dataset's. It is made before any of them.
const MIRROR_MARK: &str = "mirror";

/// For the stem of each video or stream, the highest frame that has a label file.
type LastFrames = HashMap<OsString, Option<u64>>;

/// The results folder, and what was found in it.
#[derive(Default)]
pub struct Folder {
    /// Empty if nothing goes in it.
    pub path: PathBuf,
    /// Whether this run made it.
    pub is_new: bool,
    /// Whether an earlier run of this job has a journal in it.
    pub has_job: bool,
    /// Whether its labels are a dataset's, of which none may change.
    pub is_dataset: bool,
    /// By a video's place, the highest frame that may have a label file from an earlier run.
    pub earlier_frames: HashMap<usize, u64>,
    /// They keep other processes from giving a stream's results the same names.
    locks: Vec<File>,
}

impl Folder {
    /// Makes or chooses the folder. In one that was used before, sources get back the names that they
    /// had, and a stream's frame numbers follow those that are there.
    pub fn open(
        settings: &Settings,
        job: &Identity,
        tree: &Tree,
        categories: Categories,
        all: &mut [Source],
    ) -> Result<Self> {
        if !settings.needs_folder() {
            return Ok(Self::default());
        }
        let resumed = (settings.resume && settings.shard.is_none())
            .then(|| to_resume(settings, job))
            .flatten();
        let (path, is_new) = match resumed {
            Some(path) => (path, false),
            None => make_folder(&settings.project, &settings.name, settings.reuses_folder())?,
        };
        let mut folder = Self { path, is_new, ..Self::default() };
        if !is_new {
            protect_sources(settings, &folder.path, all)?;
            tables::check_folder(settings, &folder.path, categories)?;
            folder.reuse(settings, job, tree, all)?;
        }
        if settings.keep_folders && settings.save.drawn {
            let journal = folder.path.join(journal::FOLDER);
            let mark =
                fs::create_dir_all(&journal).and_then(|()| File::create(journal.join(MIRROR_MARK)));
            mark.map_err(Error::writing(&journal))?;
        }
        folder.reserve_streams(job, all)?;
        Ok(folder)
    }

    /// The label file of a picture, or of one frame.
    pub fn label_of(&self, source: &Source, frame: Option<u64>) -> PathBuf {
        let ending = frame.map_or(".txt".into(), |number| format!("_{number}.txt"));
        self.path.join("labels").join(with_ending(source.names.stem(), &ending))
    }

    /// Where a picture or a video is saved with its boxes drawn.
    pub fn drawn_of(&self, source: &Source) -> PathBuf {
        match source.kind {
            Kind::Picture => self.path.join(source.names.drawn()),
            _ => self.path.join(with_ending(source.names.stem(), ".mp4")),
        }
    }

    /// Makes the subfolders of a [label file](Self::label_of), and returns its path.
    pub fn way_to_label(&self, source: &Source, frame: Option<u64>) -> io::Result<PathBuf> {
        make_way(&self.path.join("labels"), &source.names).map(|()| self.label_of(source, frame))
    }

    /// Makes the subfolders of a [drawn copy](Self::drawn_of), and returns its path.
    pub fn way_to_drawn(&self, source: &Source) -> io::Result<PathBuf> {
        make_way(&self.path, &source.names).map(|()| self.drawn_of(source))
    }

    /// For each of these stems, the highest frame that has a label file.
    fn last_frames<'a>(&self, stems: impl Iterator<Item = &'a OsStr>) -> Result<LastFrames> {
        let mut last = LastFrames::from_iter(stems.map(|stem| (stem.to_owned(), None)));
        let subfolders = last.keys().filter_map(|stem| Path::new(stem).parent());
        let subfolders = HashSet::<_>::from_iter(subfolders.map(Path::to_owned));
        let names = subfolders.iter().flat_map(|subfolder| {
            let entries =
                fs::read_dir(self.path.join("labels").join(subfolder)).into_iter().flatten();
            entries.map(|entry| entry.map(|entry| subfolder.join(entry.file_name())))
        });
        for name in names {
            let name = name.map_err(Error::writing(&self.path))?.into_os_string();
            let mut parts = name.as_bytes().rsplitn(2, |byte| *byte == b'_');
            let number = parts.next().and_then(|end| {
                let number = str::from_utf8(end).ok()?.strip_suffix(".txt")?.parse().ok()?;
                (number < 1_u64 << 52).then_some(number)
            });
            if let Some(last) = parts.next().and_then(|stem| last.get_mut(OsStr::from_bytes(stem)))
            {
                *last = number.max(*last);
            }
        }
        Ok(last)
    }

    /// Locks the names of this shard's streams, and numbers their frames on from the last label file.
    fn reserve_streams(&mut self, job: &Identity, all: &mut [Source]) -> Result<()> {
        let journal = self.path.join(journal::FOLDER);
        let failed = Error::writing(&self.path);
        let is_ours =
            |source: &&mut Source| source.kind == Kind::Live && job.shard.has(source.place);
        let streams = Vec::from_iter(all.iter_mut().filter(is_ours));
        for stream in &streams {
            fs::create_dir_all(&journal).map_err(&failed)?;
            let name = digest(&[stream.names.stem().as_bytes()]) + ".lock";
            let lock = File::create(journal.join(name)).map_err(&failed)?;
            journal::lock(&lock, &self.path)?;
            self.locks.push(lock);
        }
        let last = self.last_frames(streams.iter().map(|source| source.names.stem()))?;
        for stream in streams {
            stream.first_frame = last[stream.names.stem()].map_or(0, |last| last + 1);
        }
        Ok(())
    }
}

/// Finds the folder to resume among NAME, NAME2 and so on. Of those with a log of this job, it prefers
/// one with the same settings, then one that is unfinished, and then the latest.
fn to_resume(settings: &Settings, job: &Identity) -> Option<PathBuf> {
    let first = first_folder(&settings.project, &settings.name);
    let name = first.file_name()?.as_encoded_bytes();
    let siblings = fs::read_dir(first.with_file_name(".")).ok()?.flatten();
    let numbered = siblings.map(|entry| entry.file_name()).filter(|other| {
        let number = other.as_encoded_bytes().strip_prefix(name);
        number.is_some_and(|number| number.iter().all(u8::is_ascii_digit))
    });
    let rank = |other| {
        let folder = first.with_file_name(other);
        let log = Log::read(&job.log_in(&folder)).ok()?;
        Some(((job.changed(&log).is_empty(), !log.is_finished, log.time), folder))
    };
    let ((is_alike, is_unfinished, _), folder) = numbered.filter_map(rank).max()?;
    // If the user chose a name such as day1, then day12 may be another job and not a later run.
    let is_own_name = settings.name != Path::new(DEFAULT_NAME);
    (!is_own_name || is_alike && is_unfinished && first.exists()).then_some(folder)
}

/// Refuses results that would replace the sources.
pub fn protect_sources(settings: &Settings, folder: &Path, all: &[Source]) -> Result<()> {
    let paths = || all.iter().filter_map(|source| source.origin.path());
    if settings.save.drawn && holds(folder, settings.keep_folders, paths())
        || settings.save.crops && holds(&folder.join("crops"), true, paths())
    {
        return Err(Error::would_replace("the source images", folder));
    }
    Ok(())
}
