//! The pictures of events, within a limit.

use std::{
    collections::VecDeque,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use trt_io::Replacement;
use trt_media::files;

use super::Event;
use crate::live::Still;

const FOLDER: &str = "snapshots/";

pub(super) struct Snapshots {
    events: PathBuf,
    limit: u64,
    /// Each file and its size, the oldest first, and the sum of the sizes.
    files: VecDeque<(PathBuf, u64)>,
    bytes: u64,
}

/// The path of an event's picture within the folder of events.
pub(super) fn path_of(event: &Event) -> String {
    format!("{FOLDER}{}.jpg", event.id)
}

/// Whether a path within the folder of events is that of a snapshot. No other file is sent or deleted.
pub(super) fn is_snapshot(path: &str) -> bool {
    let id = path.strip_prefix(FOLDER).and_then(|name| name.strip_suffix(".jpg")?.split_once('-'));
    id.is_some_and(|(series, number)| {
        series.len() == 16
            && u64::from_str_radix(series, 16).is_ok()
            && number.parse::<u64>().is_ok()
    })
}

impl Snapshots {
    pub fn open(events: &Path, limit: u64) -> io::Result<Self> {
        let mut found = Vec::new();
        for entry in fs::read_dir(events.join(FOLDER)).into_iter().flatten().flatten() {
            if is_snapshot(&format!("{FOLDER}{}", entry.file_name().display())) {
                let metadata = entry.metadata()?;
                found.push((metadata.modified()?, entry.path(), metadata.len()));
            }
        }
        found.sort();
        let files = VecDeque::from_iter(found.into_iter().map(|(_, path, len)| (path, len)));
        Ok(Self { events: events.into(), limit, bytes: files.iter().map(|it| it.1).sum(), files })
    }

    /// Saves a picture at what [`path_of`] gave.
    pub fn save(&mut self, name: &str, still: &Still) -> io::Result<()> {
        let jpeg = still.jpeg(None)?;
        self.bytes += jpeg.len() as u64;
        while self.bytes > self.limit
            && let Some((oldest, len)) = self.files.pop_front()
        {
            _ = fs::remove_file(oldest);
            self.bytes -= len;
        }
        let path = self.events.join(name);
        self.files.push_back((path.clone(), jpeg.len() as u64));
        fs::create_dir_all(trt_io::folder_of(&path))?;
        let mut file = Replacement::at(files::partial(&path), &path)?;
        file.write_all(&jpeg)?;
        file.commit().map(drop)
    }
}
