//! Joining the shards' rows.

use std::{
    cmp::Reverse,
    fs::File,
    io::{self, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::{FOLDER, log::end_of_ordered_rows, log_paths, logs_in};
use crate::job::Identity;

/// Every shard's rows so far, in the order that a single run would give. While this lives, no other
/// process gets to write the tables.
pub struct Rows {
    files: Vec<PathBuf>,
    /// Each is an index into `files`, and some bytes of that file.
    spans: Vec<(usize, Range<u64>)>,
    _lock: File,
}

impl Rows {
    pub(super) fn of(results: &Path, job: &Identity) -> io::Result<Self> {
        // A file system without locks still gets whole files.
        let _lock = File::create(results.join(FOLDER).join("merge.lock"))?;
        _ = _lock.lock();

        // Most runs are alone in their folder, and have nothing to merge.
        let own = job.log_in(results);
        if log_paths(results)? == [own.as_path()]
            && let Some(end) = end_of_ordered_rows(BufReader::new(File::open(&own)?))
        {
            return Ok(Self {
                files: vec![own.with_extension("csv")],
                spans: vec![(0, 0..end)],
                _lock,
            });
        }

        let mut logs = logs_in(results, |path| job.is_of_family(path))?;
        logs.sort_by_key(|log| Reverse(log.time));
        // Where two logs have the same source, the later log counts.
        let mut spans = Vec::with_capacity(logs.iter().map(|log| log.entries.len()).sum());
        for (at, log) in logs.iter().enumerate() {
            spans.extend(log.entries.iter().map(|(name, entry)| (*name, at, entry)));
        }
        spans.sort_unstable_by_key(|&(name, at, _)| (name, at));
        spans.dedup_by_key(|(name, ..)| *name);
        spans.sort_unstable_by_key(|&(name, _, entry)| (entry.place, name));
        let spans = spans.into_iter().map(|(_, at, entry)| (at, entry.rows.clone())).collect();
        let files = logs.iter().map(|log| log.path.with_extension("csv")).collect();
        Ok(Self { files, spans, _lock })
    }

    /// Reads them from the start.
    pub fn read(&self) -> impl Read {
        Reader { files: &self.files, spans: self.spans.iter().cloned(), span: (0, 0..0) }
    }
}

struct Reader<'a, Spans> {
    files: &'a [PathBuf],
    spans: Spans,
    /// What is left of the span that is being read.
    span: (usize, Range<u64>),
}

impl<Spans: Iterator<Item = (usize, Range<u64>)>> Read for Reader<'_, Spans> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.span.1.is_empty() {
            let Some(next) = self.spans.next() else { return Ok(0) };
            self.span = next;
        }
        let (at, bytes) = &mut self.span;
        let len = (bytes.end - bytes.start).min(buffer.len() as u64) as usize;
        // There may be more shards than a process can have open files.
        File::open(&self.files[*at])?.read_exact_at(&mut buffer[..len], bytes.start)?;
        bytes.start += len as u64;
        Ok(len)
    }
}
