//! Joining the shards' rows into the CSV file.

use std::{
    cmp::Reverse,
    collections::HashSet,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::Path,
};

use super::{
    FOLDER,
    log::{Entry, end_of_ordered_rows},
    log_paths, logs_in,
};
use crate::{job::Identity, output::csv};

/// Writes the CSV file with every shard's rows so far, in the order that a single run would give.
///
/// Rows that the file already has are kept, unless they are of the same sources or of the `replaced`.
pub fn merge(results: &Path, job: &Identity, mut replaced: HashSet<Vec<u8>>) -> io::Result<()> {
    // A file system without locks still gets a whole file.
    let lock = File::create(results.join(FOLDER).join("merge.lock"))?;
    _ = lock.lock();
    let path = results.join(csv::FILE);
    let mut file = trt_io::Replacement::new(&path)?;
    file.write_all(csv::HEADER)?;

    // Most runs are alone in a new folder, and have nothing to merge.
    let own = job.log_in(results);
    if !path.exists()
        && log_paths(results)? == [own.as_path()]
        && let Some(end) = end_of_ordered_rows(BufReader::new(File::open(&own)?))
    {
        io::copy(&mut File::open(own.with_extension("csv"))?.take(end), &mut file)?;
        return file.commit().map(drop);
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
    spans.retain(|(.., entry)| !entry.rows.is_empty());
    spans.sort_unstable_by_key(|&(name, _, entry)| (entry.place, name));
    let rows_of = |&(_, at, Entry { rows, .. }): &(_, usize, &Entry)| {
        let mut file = File::open(logs[at].path.with_extension("csv"))?;
        file.seek(io::SeekFrom::Start(rows.start))?;
        io::Result::Ok(file.take(rows.end - rows.start))
    };

    if let Ok(old) = File::open(&path) {
        for span in &spans {
            let mut rows = ::csv::Reader::from_reader(rows_of(span)?);
            replaced.extend(rows.byte_headers()?.get(0).map(Vec::from));
        }
        let mut kept = csv::writer().from_writer(&mut file);
        for row in ::csv::ReaderBuilder::new().flexible(true).from_reader(old).byte_records() {
            let row = row?;
            if !replaced.contains(row.get(0).unwrap_or_default()) {
                kept.write_byte_record(&row)?;
            }
        }
        kept.flush()?;
    }
    let mut file = BufWriter::new(file);
    spans.iter().try_for_each(|span| io::copy(&mut rows_of(span)?, &mut file).map(drop))?;
    file.into_inner()?.commit().map(drop)
}
