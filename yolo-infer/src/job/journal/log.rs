//! Reading one shard's log.
//!
//! `JOB-I-of-N.log` starts with a line of JSON that holds the format and the settings. A later line
//! is one of these, and of two about the same results the later counts:
//!
//! | Line | Meaning |
//! | --- | --- |
//! | `done PLACE NAME-ORIGIN END STAMP FRAMES` | A source is finished |
//! | `part PLACE NAME-ORIGIN END STAMP FRAMES` | It is not, but may have results |
//! | `gone NAME` | Another job has replaced those results |
//! | `boot ID` | The lines that follow were written during this boot of a machine |
//! | `synced LENGTH` | The results of the log's first LENGTH bytes are on the disk |
//! | `since TIME` | Format 1 wrote the lines before this one, and stopped at this nanosecond |
//! | `end` | The run came to its end |
//!
//! PLACE is the source's in the list. NAME and ORIGIN are digests of its results' names and of where
//! it is. END is where its rows end in `JOB-I-of-N.csv`. STAMP is a digest of its file's size
//! and time, or of its URL. Format 1 has only the first two kinds of line, which stop after END.

use std::{
    collections::HashMap,
    fmt,
    fs::{self, File},
    io::{self, BufRead, Write},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use serde_json::Value;
use trt_media::{files::digest_as_number, source::nanoseconds};

/// The format that is written. Earlier ones are read too.
pub const FORMAT: u64 = 2;

/// The id of this boot of the machine. Within one boot, whatever was written can be read back, even
/// if it has not reached the disk.
pub static BOOT: LazyLock<String> = LazyLock::new(|| {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.map_or_else(|_| format!("unknown-{}", std::process::id()), |id| id.trim().into())
});

/// A digest. It is kept as a number, since a log may have millions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub(super) u64);

impl Key {
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(digest_as_number(parts))
    }

    fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What a log says, as far as it is whole.
#[derive(Default)]
pub struct Log {
    pub path: PathBuf,
    /// The first line, or null if that is not whole.
    pub header: Value,
    /// The latest entry for each key of a source's names.
    pub entries: HashMap<Key, Entry>,
    /// How many bytes of the log are whole lines.
    pub len: u64,
    /// How many bytes of its CSV rows those lines cover.
    pub rows_len: u64,
    /// Whether its last run came to its end.
    pub is_finished: bool,
    /// When it was last written, in nanoseconds.
    pub time: i128,
    /// For a log of format 1, when that format last wrote it.
    pub since: Option<i128>,
    /// Lines that a run must append before its own. They write down what was inferred in reading
    /// the log, such as work lost in a power cut, which later lines would otherwise hide.
    pub amendments: String,
}

/// A `done` or `part` line.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub is_done: bool,
    pub place: usize,
    pub origin: Key,
    pub rows: Range<u64>,
    /// `None` in format 1.
    pub stamp: Option<Key>,
    /// The highest frame of a video that may have a label file.
    pub frames: u64,
}

impl Entry {
    pub fn line(&self, name: Key) -> String {
        let Self { place, origin, rows, stamp, frames, .. } = self;
        let state = if self.is_done { "done" } else { "part" };
        let rest = stamp.map(|stamp| format!(" {stamp} {frames}")).unwrap_or_default();
        format!("{state} {place} {name}-{origin} {}{rest}\n", rows.end)
    }

    /// Parses the words of a line. The entry's rows start where `rows` does, and must end within it.
    fn parse(words: &[&str], rows: Range<u64>) -> Option<(Key, Self)> {
        let ([state @ ("done" | "part"), place, key, end], rest) = words.split_first_chunk()?
        else {
            return None;
        };
        let (stamp, frames) = match rest {
            [] => (None, 0),
            [stamp, frames] => (Some(Key::parse(stamp)?), frames.parse().ok()?),
            _ => return None,
        };
        let end = end.parse().ok().filter(|end| (rows.start..=rows.end).contains(end))?;
        let (name, origin) = key.split_once('-')?;
        let entry = Self {
            is_done: *state == "done",
            place: place.parse().ok()?,
            origin: Key::parse(origin)?,
            rows: rows.start..end,
            stamp,
            frames,
        };
        Some((Key::parse(name)?, entry))
    }
}

/// Where a log's rows end, if one run wrote it and finished its sources in their order. Its rows are
/// then the whole table as they stand. Unlike [`Log::read`], this takes no memory for each source.
pub fn end_of_ordered_rows(log: impl BufRead) -> Option<u64> {
    let mut last: Option<Entry> = None;
    for (number, line) in log.lines().enumerate().skip(1) {
        let line = line.ok()?;
        let words = Vec::from_iter(line.split(' '));
        if matches!((number, words[0]), (1, "boot") | (_, "synced")) {
            continue;
        }
        let start = last.as_ref().map_or(0, |last| last.rows.end);
        let (_, entry) = Entry::parse(&words, start..u64::MAX)?;
        last.is_none_or(|last| last.place < entry.place).then_some(())?;
        last = Some(entry);
    }
    last.map(|last| last.rows.end)
}

impl Log {
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = fs::metadata(path)?;
        let text = fs::read(path)?;
        let rows_len = path.with_extension("csv").metadata().map_or(0, |rows| rows.len());
        let time = nanoseconds(file.mtime(), file.mtime_nsec());
        let log = Self::parse(&String::from_utf8_lossy(&text), rows_len, time, &BOOT);
        Ok(Self { path: path.into(), ..log })
    }

    /// Reads as far as the lines and their rows are whole. A source that an earlier boot finished but
    /// did not sync counts as unfinished, since a power cut may have lost its results.
    fn parse(text: &str, rows_len: u64, time: i128, this_boot: &str) -> Self {
        let mut lines = text.split_inclusive('\n').map_while(|line| line.strip_suffix('\n'));
        let first = lines.next().unwrap_or_default();
        let Ok(header) = serde_json::from_str::<Value>(first) else { return Self::default() };
        let mut log = Self { header, len: first.len() as u64 + 1, time, ..Self::default() };
        // An entry's line has over 50 bytes. A map that grew would need its memory twice.
        log.entries.reserve(text.len() / 50);
        // Each name whose latest line is of another boot, and where that line ends.
        let mut doubtful = HashMap::new();
        let mut synced = 0;
        let mut is_of_other_boot = false;
        let mut is_whole = true;
        for line in lines {
            let words = Vec::from_iter(line.split(' '));
            let end = log.len + line.len() as u64 + 1;
            match words[..] {
                // Another job appends these, so they count even after a damaged line.
                ["gone", name] => {
                    let name = Key::parse(name).inspect(|name| _ = doubtful.remove(name));
                    if name.and_then(|name| log.entries.remove(&name)).is_some() && !is_whole {
                        log.amendments += &format!("{line}\n");
                    }
                }
                _ if !is_whole => {}
                ["boot", id] => (is_of_other_boot, log.is_finished) = (id != this_boot, false),
                ["synced", len] => synced = len.parse().unwrap_or(synced),
                ["since", time] => log.since = log.since.or(time.parse().ok()),
                ["end"] => log.is_finished = true,
                _ => match Entry::parse(&words, log.rows_len..rows_len) {
                    Some((name, entry)) => {
                        doubtful.remove(&name);
                        doubtful.extend(is_of_other_boot.then_some((name, end)));
                        log.rows_len = entry.rows.end;
                        log.entries.insert(name, entry);
                    }
                    None => is_whole = false,
                },
            }
            log.len = if is_whole { end } else { log.len };
        }
        for (name, _) in doubtful.into_iter().filter(|(_, end)| *end > synced) {
            let entry = log.entries.get_mut(&name).expect("it was entered with its doubt");
            if entry.is_done || !entry.rows.is_empty() {
                (entry.is_done, entry.rows) = (false, log.rows_len..log.rows_len);
                log.amendments += &entry.line(name);
            }
        }
        if log.header["format"] == 1 && log.since.is_none() {
            log.since = Some(time);
            log.amendments += &format!("since {time}\n");
        }
        log
    }

    /// The flags that it was started with and that now differ.
    pub fn changed<'a>(&'a self, settings: &Value) -> Vec<&'a str> {
        let earlier = self.header["settings"].as_object().into_iter().flatten();
        earlier
            .filter(|(name, value)| settings[name] != **value)
            .map(|(name, _)| name.as_str())
            .collect()
    }

    /// Notes that another job is about to replace these results. The log's own job may be running.
    pub fn give_up(&self, names: &[Key]) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        // The mark keeps a line that was cut short from passing for a whole one.
        let mut lines =
            String::from(if fs::read(&self.path)?.ends_with(b"\n") { "" } else { "!\n" });
        lines.extend(self.since.map(|time| format!("since {time}\n")));
        lines.extend(names.iter().map(|name| format!("gone {name}\n")));
        file.write_all(lines.as_bytes())?;
        file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};
    use serde_json::json;

    use super::*;

    fn done(log: &Log) -> String {
        let done = log.entries.iter().filter(|(_, entry)| entry.is_done);
        let mut names = Vec::from_iter(done.map(|(name, _)| format!("{:x}", name.0)));
        names.sort();
        names.join(" ")
    }

    #[test]
    fn a_log_of_format_1_is_read_as_far_as_it_is_whole() {
        let text = "{\"format\":1,\"settings\":{\"--max-det\":5}}\ndone 0 aa-1 10\npart 2 bb-2 25\ndone 4 cc-3 3";
        let log = Log::parse(text, 99, 7, "now");
        assert_eq!((done(&log), log.since), ("aa".into(), Some(7)));
        assert_eq!(
            (log.entries[&Key(0xbb)].place, log.entries[&Key(0xbb)].rows.clone()),
            (2, 10..25)
        );
        assert_eq!(Log::parse(text, 24, 7, "now").entries.len(), 1);
        assert!(log.changed(&json!({"--max-det": 5, "--later": 1})).is_empty());
        assert_eq!(log.changed(&json!({"--max-det": 6})), ["--max-det"]);
        assert_eq!(Key::of(&[b"a", b"a.jpg"]).to_string(), "76734ed3a4b1fc6e");
    }

    const TEXT: &str = "{\"format\":2}\nboot then\ndone 0 a-1 1 5a5 0\ndone 1 b-1 2 5a5 0\nsynced 42\n\
                        done 2 c-1 3 0 9\ndone 3 d-1 4 0 0\ngone d\nend\n";

    #[test]
    fn after_a_power_cut_only_what_was_synced_is_done() {
        assert_eq!(done(&Log::parse(TEXT, 9, 0, "then")), "a b c");
        assert_eq!(done(&Log::parse(TEXT, 9, 0, "now")), "a");
    }

    #[test]
    fn only_one_orderly_runs_rows_need_no_sorting() {
        let start = &TEXT[..TEXT.find("gone").unwrap()];
        let end = |more| end_of_ordered_rows(format!("{start}{more}").as_bytes());
        assert_eq!([end(""), end("part 7 e-1 6 0 0\n")], [Some(4), Some(6)]);
        for more in ["gone d\n", "boot then\n", "done 3 e-1 6 0 0\n", "done 4 e-1 3 0 0\n", "!\n"] {
            assert_eq!(end(more), None, "{more}");
        }
    }

    #[test]
    fn a_log_that_is_cut_and_amended_goes_on_saying_the_same() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..2000 {
            let cut = &TEXT[..rng.random_range(13..=TEXT.len())];
            let text = format!("{cut}{}", ["", "\0\0\0", "!\ngone a\n"][rng.random_range(0..3)]);
            let (rows, boot) = (rng.random_range(0..5), ["then", "now"][rng.random_range(0..2)]);
            let log = Log::parse(&text, rows, 0, boot);
            let whole = &text[..log.len as usize];
            let reopened = format!("{whole}boot {boot}\n{}synced 999\n", log.amendments);
            assert_eq!(
                Log::parse(&reopened, log.rows_len, 0, "later").entries,
                log.entries,
                "{text}"
            );
        }
    }
}
