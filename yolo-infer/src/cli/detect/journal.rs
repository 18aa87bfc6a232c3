//! What a run has finished, for `--resume`, and its rows of the CSV file until they are merged.
//!
//! Each shard has two files in `.resume`. `JOB-I-of-N.log` starts with a line of JSON that holds
//! the format and the settings. Each later line is `done PLACE KEY END` or `part PLACE KEY END`:
//! the source's place in the list, digests of its results' names and of where it is, joined by `-`,
//! and where its rows end in `JOB-I-of-N.csv`.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, TryLockError},
    io::{self, BufWriter, Read, Seek, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    Failure, Result,
    output::{csv, files, json},
    source::{Shard, Source},
};

pub const FOLDER: &str = ".resume";
const FORMAT: u64 = 1;

pub struct Journal {
    results: PathBuf,
    /// The start and the end of the names of every shard's log.
    family: (String, String),
    path: PathBuf,
    log: File,
    rows: File,
    rows_len: u64,
    /// For the name of each finished result, where its source is.
    done: HashMap<String, String>,
    /// Whether nothing accounts for the folder's files, which then are a complete run's.
    pub is_first: bool,
}

struct Entry<'a> {
    is_done: bool,
    place: usize,
    name: &'a str,
    origin: &'a str,
    rows: Range<u64>,
    /// Where its line ends in the log.
    end: usize,
}

/// Up to the first line that is not whole, or whose rows are not.
fn entries(log: &str, rows_len: u64) -> impl Iterator<Item = Entry<'_>> {
    let mut lines = log.split_inclusive('\n');
    let (mut end, mut start) = (lines.next().map_or(0, str::len), 0);
    lines.map_while(move |line| {
        let mut words = line.strip_suffix('\n')?.split(' ');
        let (is_done, place) = (words.next()? == "done", words.next()?.parse().ok()?);
        let (name, origin) = words.next()?.split_once('-')?;
        let rows =
            start..words.next()?.parse().ok().filter(|end| (start..=rows_len).contains(end))?;
        (start, end) = (rows.end, end + line.len());
        Some(Entry { is_done, place, name, origin, rows, end })
    })
}

fn key(Source { names, origin, .. }: &Source) -> [String; 2] {
    let path = origin.path().and_then(|path| path.canonicalize().ok());
    let place = path.map_or_else(|| origin.title().into_owned().into(), PathBuf::into_os_string);
    [
        files::digest(&[names.stem.as_encoded_bytes(), names.file.as_encoded_bytes()]),
        files::digest(&[place.as_encoded_bytes()]),
    ]
}

fn read(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into())
}

impl Journal {
    /// `job` stands for the source. With `resume`, an earlier run's `settings` must be the same.
    pub fn open(
        results: &Path,
        job: &str,
        shard: Shard,
        settings: &Value,
        resume: bool,
    ) -> Result<Self> {
        let (folder, family) =
            (results.join(FOLDER), (format!("{job}-"), format!("-of-{}.log", shard.count)));
        let path = folder.join(format!("{}{}{}", family.0, shard.index, family.1));
        let open = |path: &Path| {
            fs::create_dir_all(&folder)?;
            File::options().create(true).append(true).open(path)
        };
        let failed = Failure::writing(&path);
        let (mut log, rows) =
            (open(&path).map_err(&failed)?, open(&path.with_extension("csv")).map_err(&failed)?);
        if let Err(TryLockError::WouldBlock) = log.try_lock() {
            let problem =
                format!("another process is doing the same work in {}", results.display());
            return Err(Failure::new(problem, "wait for it, or choose another --name"));
        }

        let text = if resume { read(&path).map_err(&failed)? } else { String::new() };
        let header = text.split_once('\n').and_then(|(line, _)| {
            Some((line.len() + 1, serde_json::from_str::<Value>(line).ok()?))
        });
        let (mut log_len, mut rows_len, mut done) = (0, 0, HashMap::new());
        if let Some((len, header)) = &header {
            check(header, settings, results)?;
            log_len = *len;
            for entry in entries(&text, rows.metadata().map_err(&failed)?.len()) {
                (log_len, rows_len) = (entry.end, entry.rows.end);
                done.remove(entry.name);
                done.extend(entry.is_done.then(|| (entry.name.into(), entry.origin.into())));
            }
        }
        log.set_len(log_len as u64).and_then(|()| rows.set_len(rows_len)).map_err(&failed)?;
        if header.is_none() {
            let line = json::line(&json!({"format": FORMAT, "settings": settings}));
            log.write_all(line.as_bytes()).map_err(&failed)?;
        }
        let is_foreign = |name: String| {
            name.ends_with(".log") && !(name.starts_with(&family.0) && name.ends_with(&family.1))
        };
        let mut others = fs::read_dir(&folder).map_err(&failed)?.flatten();
        let is_first = header.is_none()
            && !others.any(|log| is_foreign(log.file_name().to_string_lossy().into()));
        let results = results.into();
        Ok(Self { results, family, path: path.clone(), log, rows, rows_len, done, is_first })
    }

    pub fn has(&self, source: &Source) -> bool {
        let [name, origin] = key(source);
        self.done.get(&name) == Some(&origin)
    }

    pub fn add_rows(&mut self, rows: &[u8]) -> Result<()> {
        self.rows.write_all(rows).map_err(Failure::writing(&self.path))?;
        self.rows_len += rows.len() as u64;
        Ok(())
    }

    /// Gives the rows since the last call to `source`.
    pub fn close_source(&mut self, source: &Source, is_done: bool) -> Result<()> {
        let state = if is_done { "done" } else { "part" };
        let line =
            format!("{state} {} {} {}\n", source.place, key(source).join("-"), self.rows_len);
        self.log.write_all(line.as_bytes()).map_err(Failure::writing(&self.path))
    }

    /// Writes the CSV file with every shard's rows so far, in the order of a single run. Rows that
    /// are there stay, unless they are of those sources or of the `redone`.
    pub fn merge(&self, redone: HashSet<Vec<u8>>) -> Result<()> {
        let path = self.results.join(csv::FILE);
        self.try_merge(&path, redone).map_err(Failure::writing(&path))
    }

    fn try_merge(&self, path: &Path, mut replaced: HashSet<Vec<u8>>) -> io::Result<()> {
        // A file system without locks still gets a whole file.
        let lock = File::create(self.path.with_file_name("merge.lock"))?;
        _ = lock.lock();
        let mut latest = HashMap::new();
        let mut parts = Vec::new();
        for entry in fs::read_dir(self.path.with_file_name(""))? {
            let (log, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let name = name.to_string_lossy();
            if name.starts_with(&self.family.0) && name.ends_with(&self.family.1) {
                let (text, part) = (read(&log)?, log.with_extension("csv"));
                for entry in entries(&text, part.metadata().map_or(0, |file| file.len())) {
                    latest.insert(entry.name.to_owned(), (entry.place, parts.len(), entry.rows));
                }
                parts.push(part);
            }
        }
        let mut spans: Vec<_> = latest.into_values().filter(|span| !span.2.is_empty()).collect();
        spans.sort_by_key(|span| span.0);
        let rows_of = |(_, part, rows): &(usize, usize, Range<u64>)| {
            let mut file = File::open(&parts[*part])?;
            file.seek(io::SeekFrom::Start(rows.start))?;
            io::Result::Ok(file.take(rows.end - rows.start))
        };
        for span in &spans {
            let mut rows = ::csv::Reader::from_reader(rows_of(span)?);
            replaced.extend(rows.byte_headers()?.get(0).map(Vec::from));
        }

        files::replace_shared(path, |file| {
            file.write_all(csv::HEADER)?;
            if let Ok(old) = File::open(path) {
                let mut kept = csv::writer().from_writer(&mut *file);
                for row in
                    ::csv::ReaderBuilder::new().flexible(true).from_reader(old).byte_records()
                {
                    let row = row?;
                    if !replaced.contains(row.get(0).unwrap_or_default()) {
                        kept.write_byte_record(&row)?;
                    }
                }
                kept.flush()?;
            }
            let mut file = BufWriter::new(file);
            spans.iter().try_for_each(|span| io::copy(&mut rows_of(span)?, &mut file).map(drop))?;
            file.flush()
        })
    }

    /// Leaves the folder as `detect.py` would.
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

fn check(header: &Value, settings: &Value, results: &Path) -> Result<()> {
    let refuse = |why: String| {
        let problem = format!("cannot resume in {}: {why}", results.display());
        Err(Failure::new(
            problem,
            "repeat that run's command, choose another --name, or leave out --resume",
        ))
    };
    if header["format"] != FORMAT {
        return refuse("a newer yolo-infer started it".into());
    }
    let earlier = header["settings"].as_object().into_iter().flatten();
    let changed: Vec<_> = earlier
        .filter(|(name, value)| settings[name] != **value)
        .map(|(name, _)| name.as_str())
        .collect();
    if changed.is_empty() {
        Ok(())
    } else {
        refuse(format!("it was started with another {}", changed.join(" and ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_of_format_1_is_read_as_far_as_it_is_whole() {
        let log = "{\"format\":1,\"settings\":{\"--max-det\":5}}\ndone 0 aa-x 10\npart 2 bb-y 25\ndone 4 cc-z 3";
        let read = |len| {
            entries(log, len).map(|e| (e.is_done, e.place, e.name, e.rows)).collect::<Vec<_>>()
        };
        assert_eq!(read(99), [(true, 0, "aa", 0..10), (false, 2, "bb", 10..25)]);
        assert_eq!(read(24).len(), 1);
        let header = serde_json::from_str(log.lines().next().unwrap()).unwrap();
        assert!(check(&header, &json!({"--max-det": 5, "--later": 1}), Path::new("")).is_ok());
        assert!(check(&header, &json!({"--max-det": 6}), Path::new("")).is_err());
        assert_eq!(files::digest(&[b"a", b"a.jpg"]), "76734ed3a4b1fc6e");
    }
}
