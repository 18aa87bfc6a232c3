//! The journal, which records the sources that a job has finished so that it can be resumed.
//!
//! Each shard has two files in the results folder's `.resume`. One is a log, which [`log`]
//! describes. The other holds its rows of the tables, until they are merged with other shards'.

pub mod log;
mod merge;
mod sync;

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use log::{BOOT, Entry, FORMAT, Key, Log};
pub use merge::Rows;
use serde_json::json;
use sync::Syncer;
use trt_media::source::{Origin, Source, nanoseconds};

use super::Identity;
use crate::pipeline::{Error, Result};

/// The journal's folder, within the results folder.
pub const FOLDER: &str = ".resume";

/// Whether a file has not been written or replaced since a time.
pub fn is_older(file: &Path, time: i128) -> bool {
    file.metadata().is_ok_and(|file| nanoseconds(file.ctime(), file.ctime_nsec()) <= time)
}

/// The path of each log in a folder of results.
fn log_paths(results: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(results.join(FOLDER)).into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension() == Some("log".as_ref()));
    Ok(paths)
}

/// The logs in a folder of results whose paths are `wanted`.
pub fn logs_in(results: &Path, wanted: impl Fn(&Path) -> bool) -> io::Result<Vec<Log>> {
    let mut logs = Vec::new();
    for path in log_paths(results)?.iter().filter(|path| wanted(path)) {
        match Log::read(path) {
            // Its run has just ended, and has removed it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            log => logs.push(log?),
        }
    }
    Ok(logs)
}

/// The digest by which a log knows the names of a source's results.
pub fn name_key(file: &OsStr, stem: &OsStr) -> Key {
    Key::of(&[stem.as_encoded_bytes(), file.as_encoded_bytes()])
}

/// The digest by which a log knows where a source is.
pub fn origin_key(origin: &Origin) -> Key {
    let path = origin.path().and_then(|path| path.canonicalize().ok());
    let place = path.map_or_else(|| origin.title().into_owned().into(), PathBuf::into_os_string);
    Key::of(&[place.as_encoded_bytes()])
}

/// Whether an entry is of this source, whose key is `origin`, even if that has changed since.
pub fn is_of(entry: &Entry, source: &Source, origin: Key) -> bool {
    // Two URLs have one origin if they differ only in a hidden value.
    let stamp = entry.stamp.filter(|_| matches!(source.origin, Origin::Url(_)));
    entry.origin == origin && stamp.is_none_or(|stamp| stamp == stamp_of(source))
}

/// A digest that changes when the source does.
fn stamp_of(source: &Source) -> Key {
    match &source.origin {
        url @ Origin::Url(_) => Key::of(&[url.identity().as_bytes()]),
        _ => Key(source.stamp()),
    }
}

/// One shard's journal, open for writing. It holds a lock on the log.
pub struct Journal {
    job: Identity,
    /// The results folder.
    results: PathBuf,
    /// The path of the log.
    path: PathBuf,
    log: File,
    rows: File,
    /// The bytes of `rows` that were added since the last source was closed.
    span: std::ops::Range<u64>,
    /// What the run that this one resumes had recorded, by the key of each source's names.
    earlier: HashMap<Key, Entry>,
    /// As in [`Log::since`].
    since: Option<i128>,
    syncer: Option<Syncer>,
}

impl Journal {
    /// With `resume`, an earlier run's settings must be the job's. Without it, that run is forgotten.
    pub fn open(results: &Path, job: Identity, resume: bool) -> Result<Self> {
        let path = job.log_in(results);
        let open = |path: &Path| {
            fs::create_dir_all(results.join(FOLDER))?;
            File::options().create(true).append(true).open(path)
        };
        let failed = Error::writing(&path);
        let mut log = open(&path).map_err(&failed)?;
        lock(&log, results)?;
        let rows = open(&path.with_extension("csv")).map_err(&failed)?;

        let earlier = if resume { Log::read(&path).map_err(&failed)? } else { Log::default() };
        let header = if earlier.header.is_null() {
            trt_io::json::to_string(&json!({"format": FORMAT, "settings": job.settings})) + "\n"
        } else {
            check(&earlier, &job, results)?;
            String::new()
        };
        let lines = format!("{header}boot {}\n{}", *BOOT, earlier.amendments);
        let mut start = || {
            let had_more = log.metadata()?.len() > earlier.len;
            log.set_len(earlier.len).and_then(|()| rows.set_len(earlier.rows_len))?;
            log.write_all(lines.as_bytes())?;
            // After a power cut, the lines that were cut off must not come back beside newer results.
            if had_more {
                log.sync_data()?;
            }
            log.try_clone()
        };
        let syncer = Some(Syncer::start(start().map_err(&failed)?, results.into()));
        let Log { entries: earlier, rows_len, since, .. } = earlier;
        let span = rows_len..rows_len;
        Ok(Self {
            job,
            results: results.into(),
            path: path.clone(),
            log,
            rows,
            span,
            earlier,
            since,
            syncer,
        })
    }

    /// Whether an earlier run finished this source, and it has not changed since. A pipe always
    /// counts as changed.
    pub fn has(&self, source @ Source { names, origin, .. }: &Source) -> bool {
        let Some(entry) = self.earlier.get(&name_key(&names.file, names.stem())) else {
            return false;
        };
        let is_same = match (&entry.stamp, origin.path().zip(self.since)) {
            _ if matches!(origin, Origin::Pipe { .. }) => false,
            (Some(stamp), _) => *stamp == stamp_of(source),
            (None, file) => file.is_none_or(|(file, time)| is_older(file, time)),
        };
        entry.is_done && is_same && entry.origin == origin_key(origin)
    }

    /// Appends the CSV rows of the next source that is closed. If that fails, none of them is kept,
    /// since another source may be closed next.
    pub fn add_rows(&mut self, mut rows: impl Read) -> Result<()> {
        let failed = Error::writing(&self.path);
        match io::copy(&mut rows, &mut self.rows) {
            Ok(len) => self.span.end += len,
            Err(error) => return self.rows.set_len(self.span.end).and(Err(error)).map_err(failed),
        }
        Ok(())
    }

    /// Records a source, with the rows that were added since the last one. `frames` is the highest
    /// frame of a video that may have a label file.
    pub fn close_source(&mut self, source: &Source, is_done: bool, frames: u64) -> Result<()> {
        let end = self.span.end;
        let entry = Entry {
            is_done,
            place: source.place,
            origin: origin_key(&source.origin),
            rows: std::mem::replace(&mut self.span, end..end),
            stamp: Some(stamp_of(source)),
            frames,
        };
        self.append(&entry.line(name_key(&source.names.file, source.names.stem())))
    }

    fn append(&mut self, line: &str) -> Result<()> {
        self.log.write_all(line.as_bytes()).map_err(Error::writing(&self.path))
    }

    /// Ends the periodic syncing. If `must_last`, it waits until every result is on the disk, where
    /// other machines see it too.
    pub fn stop_syncing(&mut self, must_last: bool) -> Result<()> {
        let synced = self.syncer.take().map_or(Ok(()), |syncer| syncer.finish(must_last));
        synced.map_err(Error::writing(&self.results))
    }

    /// The rows of all the job's shards. It waits for any other process that is reading them.
    pub fn all_rows(&self) -> Result<Rows> {
        Rows::of(&self.results, &self.job).map_err(Error::writing(&self.path))
    }

    /// Notes that the run came to its end.
    pub fn end(mut self) -> Result<()> {
        self.append("end\n")
    }

    /// Deletes this journal, and the journals' folder if no other is in it.
    pub fn remove(self) {
        for path in [&self.path, &self.path.with_extension("csv")] {
            _ = fs::remove_file(path);
        }
        let folder = self.path.with_file_name("");
        if fs::read_dir(&folder).is_ok_and(|entries| entries.count() <= 1) {
            _ = fs::remove_file(folder.join("merge.lock"));
            _ = fs::remove_dir(folder);
        }
    }
}

/// Locks a file of the journal's folder until it is closed. A file system without locks is no error.
pub fn lock(file: &File, results: &Path) -> Result<()> {
    let Err(TryLockError::WouldBlock) = file.try_lock() else { return Ok(()) };
    let problem = format!("another process is doing the same work in {}", results.display());
    Err(Error::folder_taken(problem, "wait for it, or choose another --name (`Settings::name`)"))
}

/// Refuses to resume a log that has other settings, or a format that this release does not know.
fn check(earlier: &Log, job: &Identity, results: &Path) -> Result<()> {
    let why = match (earlier.header["format"].as_u64(), &job.changed(earlier)[..]) {
        (Some(1..=FORMAT), []) => return Ok(()),
        (Some(1..=FORMAT), changed) => {
            format!("it was started with another {}", changed.join(" and "))
        }
        _ => "a newer yolo-infer started it".into(),
    };
    Err(Error::folder_taken(
        format_args!("cannot resume in {}: {why}", results.display()),
        "repeat that run's command, choose another --name, or leave out --resume (`Settings::name`, `resume`)",
    ))
}
