//! The files of a folder of events, format 1.
//!
//! `events.jsonl` only grows, and is the truth. `counts.json` is its sum up to some position, which
//! spares reading all of it at the start and outlives its removal.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use trt_media::files::digest;

use super::{Event, tally::Tally};

pub(super) const EVENTS: &str = "events.jsonl";
const COUNTS: &str = "counts.json";
const FORMAT: u32 = 1;

/// How many of the last events are at hand.
const RECENT: usize = 50;

/// A place between two lines of `events.jsonl`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// A digest of the file's first line, which tells when another file has taken its place.
    pub file: String,
    pub bytes: u64,
    pub lines: u64,
}

impl Position {
    pub(super) fn pass(&mut self, line: &[u8]) {
        if self.bytes == 0 {
            self.file = digest(&[line]);
        }
        (self.bytes, self.lines) = (self.bytes + line.len() as u64, self.lines + 1);
    }
}

/// The sum of the events before a position.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Sum {
    format: u32,
    pub end: Position,
    pub tally: Tally,
    pub recent: VecDeque<Event>,
}

impl Sum {
    pub(super) fn add(&mut self, event: Event) {
        self.tally.add(&event);
        self.recent.truncate(RECENT - 1);
        self.recent.push_front(event);
    }
}

/// The writer of those two files.
pub(super) struct Log {
    folder: PathBuf,
    file: File,
    /// It includes the events in `unwritten`.
    pub sum: Sum,
    unwritten: Vec<u8>,
}

impl Log {
    /// Brings the counts up to date with the events, and cuts off a line that a crash left unfinished.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let empty = Sum {
            format: FORMAT,
            end: Position::default(),
            tally: Tally::default(),
            recent: [].into(),
        };
        let saved = load(&folder.join(COUNTS))?;
        let is_ours = saved.is_some();
        let mut sum = saved.unwrap_or(empty);
        if sum.format != FORMAT {
            return Err(io::Error::other(format!("{COUNTS} is of a later release")));
        }
        let path = folder.join(EVENTS);
        let file = File::options().create(true).read(true).append(true).open(&path)?;
        let first = lines(&path, 0, u64::MAX)?.next().transpose()?.unwrap_or_default();
        if !is_ours
            && file.metadata()?.len() > 0
            && serde_json::from_slice::<Event>(&first).is_err()
        {
            return Err(io::Error::other(format!("its {EVENTS} is some other program's")));
        }
        // What is in a file that has been cut or replaced has been counted before.
        let is_same = sum.end.bytes == 0
            || sum.end.file == digest(&[&first]) && sum.end.bytes <= file.metadata()?.len();
        if !is_same {
            sum.end = Position::default();
        }
        for line in lines(&path, sum.end.bytes, u64::MAX)? {
            let line = line?;
            sum.end.pass(&line);
            match serde_json::from_slice(&line) {
                Ok(event) if is_same && !sum.tally.has(&event) => sum.add(event),
                Ok(_) => {}
                Err(_) => tracing::warn!("line {} of {} is damaged", sum.end.lines, path.display()),
            }
        }
        file.set_len(sum.end.bytes)?;
        file.sync_data()?;
        let log = Self { folder: folder.into(), file, sum, unwritten: Vec::new() };
        log.save_counts()?;
        File::open(folder)?.sync_all()?;
        Ok(log)
    }

    /// Whether the file has been moved away, emptied or replaced, as by a tool that rotates logs.
    pub fn is_rotated(&self) -> bool {
        !fs::metadata(self.folder.join(EVENTS)).is_ok_and(|it| it.len() == self.sum.end.bytes)
    }

    /// Goes on in the file that now has its name. If that is empty, it first gets the old file's lines
    /// from the offset `unsent` on, as far as those can still be read. It tells whether they could.
    pub fn reopen(&mut self, unsent: u64) -> io::Result<bool> {
        // While the saved counts are those of the old file, its lines are not counted again.
        self.save_counts()?;
        let mut new = File::options().create(true).append(true).open(self.folder.join(EVENTS))?;
        let mut copied = 0;
        if new.metadata()?.len() == 0 {
            self.file.seek(SeekFrom::Start(unsent))?;
            copied = io::copy(&mut (&self.file).take(self.sum.end.bytes - unsent), &mut new)?;
        }
        let is_whole = unsent + copied == self.sum.end.bytes;
        *self = Self::open(&self.folder)?;
        Ok(is_whole)
    }

    /// Counts an event. It is stored by the next [`Self::commit`].
    pub fn add(&mut self, event: Event) {
        let line = trt_io::json::to_string(&event) + "\n";
        self.sum.end.pass(line.as_bytes());
        self.unwritten.extend(line.bytes());
        self.sum.add(event);
    }

    /// Writes the events that were added, and waits until they are on the disk.
    pub fn commit(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        self.file.write_all(&std::mem::take(&mut self.unwritten))?;
        self.file.sync_data()
    }

    /// Every event must have been committed.
    pub fn save_counts(&self) -> io::Result<()> {
        save(&self.folder.join(COUNTS), &self.sum)
    }
}

/// The whole lines between two offsets, each with its newline.
pub(super) fn lines(
    path: &Path,
    from: u64,
    to: u64,
) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(from))?;
    let mut reader = BufReader::new(file.take(to - from));
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        let read = reader.read_until(b'\n', &mut line);
        read.map(|_| line.ends_with(b"\n").then_some(line)).transpose()
    }))
}

/// Whether a file still starts as the one that a position is in.
pub(super) fn is_in(path: &Path, position: &Position) -> io::Result<bool> {
    let first = lines(path, 0, u64::MAX)?.next().transpose()?;
    Ok(first.is_some_and(|line| digest(&[&line]) == position.file))
}

/// The JSON in a file, if that exists.
pub(super) fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let damaged = |error| {
        let problem = format!(
            "{} is damaged ({error}); if it is deleted, it is made anew from {EVENTS}",
            path.display()
        );
        io::Error::other(problem)
    };
    serde_json::from_slice(&bytes).map_err(damaged)
}

pub(super) fn save(path: &Path, value: &impl Serialize) -> io::Result<()> {
    trt_io::replace(path, (trt_io::json::to_string(value) + "\n").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(number: u64, date: &str) -> Event {
        let line = serde_json::json!({
            "id": format!("ab-{number}"), "event": "in", "name": "door", "source": "camera", "class": "cat",
            "object": number, "box": [0, 0, 1, 1], "time": format!("{date}T10:00:00.000+01:00"),
        });
        serde_json::from_value(line).unwrap()
    }

    fn append(log: &mut Log, number: u64, date: &str) {
        if log.is_rotated() {
            // The last event has not been sent.
            let line = log.sum.end.bytes / log.sum.end.lines;
            assert!(log.reopen(log.sum.end.bytes - line).unwrap());
        }
        log.add(event(number, date));
        log.commit().unwrap();
    }

    /// The crossings in all and on the last day, as a new process finds them.
    fn counted(folder: &Path) -> [u64; 2] {
        let log = Log::open(folder).unwrap();
        let count = log.sum.tally.get("camera", "door");
        count.map_or([0; 2], |count| {
            [&count.total, count.days.values().last().unwrap()].map(|it| it["cat"].r#in)
        })
    }

    #[test]
    fn a_crash_at_any_byte_keeps_each_whole_event() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = Log::open(folder.path()).unwrap();
        append(&mut log, 1, "2026-01-01");
        log.save_counts().unwrap();
        let first = log.sum.end.bytes as usize;
        (2..4).for_each(|number| append(&mut log, number, "2026-01-02"));
        let [events, counts] =
            [EVENTS, COUNTS].map(|name| fs::read(folder.path().join(name)).unwrap());
        for cut in (first..=events.len()).step_by(13).chain([events.len()]) {
            // A power cut may also leave zeros.
            fs::write(folder.path().join(EVENTS), [&events[..cut], &[0; 9]].concat()).unwrap();
            fs::write(folder.path().join(COUNTS), &counts).unwrap();
            let whole = (cut / first) as u64;
            assert_eq!(counted(folder.path()), [whole, (whole - 1).max(1)], "{cut}");
            assert_eq!(
                fs::read(folder.path().join(EVENTS)).unwrap(),
                events[..cut / first * first]
            );
        }
    }

    #[test]
    fn the_counts_outlive_either_file() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = Log::open(folder.path()).unwrap();
        (1..4).for_each(|number| append(&mut log, number, "2026-01-01"));
        fs::remove_file(folder.path().join(COUNTS)).unwrap();
        assert_eq!(counted(folder.path()), [3, 3]);
        fs::rename(folder.path().join(EVENTS), folder.path().join("old")).unwrap();
        append(&mut log, 4, "2026-01-01");
        assert_eq!((counted(folder.path()), log.sum.end.lines), ([4, 4], 2));

        fs::remove_file(folder.path().join(COUNTS)).unwrap();
        fs::write(folder.path().join(EVENTS), "mine").unwrap();
        assert!(Log::open(folder.path()).is_err());
        assert_eq!(fs::read(folder.path().join(EVENTS)).unwrap(), b"mine");
    }
}
