//! The files that hold the results of all the sources: two CSV files and a COCO dataset.
//!
//! A source's part of each goes to the journal as rows of CSV, and the files are made from those at the
//! end of a run. A row of three cells is one of `predictions.csv`. Any other is one picture's or frame's,
//! and has four: the source's name in a table, the text for the image, that for its objects, and the
//! table's file. A job with a stream has no journal, and appends to the files as it goes.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    path::Path,
};

use ::csv::ByteRecord;
use trt_io::{Replacement, name_as_text};
use trt_media::source::{Kind, Source};

use super::{
    Outputs, Settings,
    journal::{Journal, Rows},
    tree::Tree,
};
use crate::{
    output::{coco, csv},
    pipeline::{Error, Found, Result},
};

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Predictions,
    Boxes,
    Coco,
}

impl Table {
    fn wanted(save: &Outputs) -> impl Iterator<Item = Self> + use<> {
        let all =
            [(save.csv, Self::Predictions), (save.boxes, Self::Boxes), (save.coco, Self::Coco)];
        all.into_iter().filter_map(|(is_wanted, table)| is_wanted.then_some(table))
    }

    /// Its name in the results folder. Journals store it.
    fn file(self) -> &'static str {
        match self {
            Self::Predictions => csv::FILE,
            Self::Boxes => "boxes.csv",
            Self::Coco => "coco.json",
        }
    }

    /// What its file starts with.
    fn header(self) -> &'static [u8] {
        match self {
            Self::Predictions => csv::HEADER,
            Self::Boxes => csv::BOXES_HEADER,
            Self::Coco => coco::START.as_bytes(),
        }
    }

    /// Its share of the journal's rows.
    fn rows(self, all: &Rows) -> impl Iterator<Item = ::csv::Result<ByteRecord>> {
        let file = (self != Self::Predictions).then_some(self.file().as_bytes());
        let rows =
            ::csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(all.read());
        rows.into_byte_records().filter(move |row| !matches!(row, Ok(row) if row.get(3) != file))
    }
}

/// Refuses a stream if a table could never be completed.
pub fn check_sources(save: &Outputs, sources: &[Source]) -> Result<()> {
    match sources.iter().find(|source| save.coco && source.kind == Kind::Live) {
        Some(stream) => Err(Error::settings(
            format_args!(
                "{} is a stream with no end, so it makes no COCO dataset",
                stream.origin.shown()
            ),
            "use --save-boxes or --json in place of --save-coco (`Outputs::coco`), or record a video first",
        )),
        None => Ok(()),
    }
}

/// Refuses to replace a file that has a table's name and may hold true labels, or another job's classes.
pub fn check_folder(
    settings: &Settings,
    folder: &Path,
    categories: coco::Categories,
) -> Result<()> {
    for table in Table::wanted(&settings.save).filter(|table| *table != Table::Predictions) {
        let path = folder.join(table.file());
        if !may_start_with(&path, table.header())? {
            let problem = format!(
                "{} was not written by yolo-infer, and may hold true labels",
                path.display()
            );
            return Err(Error::folder_taken(
                problem,
                "move it, or choose another --name (`Settings::name`)",
            ));
        }
        if table == Table::Coco && !may_start_with(&path, categories.start().as_bytes())? {
            return Err(Error::folder_taken(
                format_args!("{} names its images from another folder", path.display()),
                "choose another --name (`Settings::name`), or give both folders to one job",
            ));
        }
        if table == Table::Coco
            && !settings.exist_ok
            && !may_start_with(&path, categories.head().as_bytes())?
        {
            return Err(Error::folder_taken(
                format_args!("{} is of a model with other classes or another task", path.display()),
                "choose another --name, or pass --exist-ok to replace it (`Settings::name`, `exist_ok`)",
            ));
        }
    }
    Ok(())
}

/// Whether a file starts so, is empty or is not there.
fn may_start_with(path: &Path, start: &[u8]) -> Result<bool> {
    let mut found = Vec::new();
    if path.exists() {
        let read =
            File::open(path).and_then(|it| it.take(start.len() as u64).read_to_end(&mut found));
        read.map_err(Error::writing(path))?;
    }
    Ok(found.is_empty() || found == start)
}

/// The tables of one run.
pub struct Tables<'a> {
    /// Each has its open file, if there is no journal to collect its rows.
    wanted: Vec<(Table, Option<File>)>,
    folder: &'a Path,
    tree: &'a Tree,
    categories: coco::Categories<'a>,
    /// The names of the sources with no boxes, whose rows from an earlier run must leave `predictions.csv`.
    redone: HashSet<Vec<u8>>,
}

impl<'a> Tables<'a> {
    pub fn new(
        save: &Outputs,
        folder: &'a Path,
        tree: &'a Tree,
        categories: coco::Categories<'a>,
        has_journal: bool,
    ) -> Result<Self> {
        let open = |table: Table| {
            let path = folder.join(table.file());
            let file = (!has_journal).then(|| open_to_append(&path, table.header())).transpose();
            Ok((table, file.map_err(Error::writing(&path))?))
        };
        let wanted = Table::wanted(save).map(open).collect::<Result<_>>()?;
        Ok(Self { wanted, folder, tree, categories, redone: HashSet::new() })
    }

    /// Takes a picture or a frame, and returns the rows that the journal must keep of it.
    pub fn add(&mut self, source: &Source, found: &Found) -> Result<Vec<u8>> {
        let (file, classes) = (&*source.names.file, self.categories.names);
        let mut rows = Vec::new();
        for (table, appended) in &mut self.wanted {
            let (name, image, objects) = match table {
                Table::Predictions => {
                    (csv::name(file), String::new(), csv::rows(file, &found.detections, classes))
                }
                Table::Boxes => (csv::name(file), String::new(), csv::boxes(file, found, classes)),
                Table::Coco => {
                    let path = self.tree.path_of(source);
                    let name = name_as_text(path.as_deref().map_or(file, Path::as_os_str));
                    let image = coco::image(&name, source.names.stem(), found);
                    (name.into(), image, coco::annotations(&found.detections).into())
                }
            };
            match (*table, appended) {
                (_, Some(file)) => file
                    .write_all(&objects)
                    .map_err(Error::writing(&self.folder.join(table.file())))?,
                (Table::Predictions, _) if objects.is_empty() => {
                    _ = self.redone.insert(name.into())
                }
                (Table::Predictions, _) => rows.extend(objects),
                _ => {
                    let row =
                        [name.as_bytes(), image.as_bytes(), &objects, table.file().as_bytes()];
                    csv::writer()
                        .from_writer(&mut rows)
                        .write_record(row)
                        .expect("memory takes any row");
                }
            }
        }
        Ok(rows)
    }

    /// Writes each table with every shard's rows so far, in the order that a single run would give.
    pub fn finish(&self, journal: &Journal) -> Result<()> {
        if self.wanted.is_empty() {
            return Ok(());
        }
        let rows = journal.all_rows()?;
        self.wanted.iter().try_for_each(|(table, _)| {
            let path = self.folder.join(table.file());
            self.write(*table, &path, &rows).map_err(Error::writing(&path))
        })
    }

    /// What the file already says of other sources is kept, and comes first.
    fn write(&self, table: Table, path: &Path, rows: &Rows) -> io::Result<()> {
        let old = File::open(path).ok();
        let mut names = HashSet::new();
        if old.is_some() {
            for row in table.rows(rows) {
                names.insert(row?[0].to_vec());
            }
        }
        let is_kept = |name: &[u8]| {
            !(names.contains(name) || table == Table::Predictions && self.redone.contains(name))
        };
        let mut file = BufWriter::new(Replacement::new(path)?);
        if table == Table::Coco {
            let mut dataset = coco::Writer::new(&mut file, self.categories, self.folder)?;
            old.map_or(Ok(()), |old| dataset.keep(BufReader::new(old), is_kept))?;
            for row in table.rows(rows) {
                let row = row?;
                dataset
                    .add(&String::from_utf8_lossy(&row[1]), &String::from_utf8_lossy(&row[2]))?;
            }
            dataset.finish()?;
        } else {
            file.write_all(table.header())?;
            let read = |old| {
                ::csv::ReaderBuilder::new().flexible(true).from_reader(old).into_byte_records()
            };
            let kept = old.into_iter().flat_map(read);
            write_rows(&mut file, kept.filter(|row| !matches!(row, Ok(row) if !is_kept(&row[0]))))?;
            match table {
                Table::Predictions => write_rows(&mut file, table.rows(rows))?,
                _ => table.rows(rows).try_for_each(|row| file.write_all(&row?[2]))?,
            }
        }
        file.into_inner()?.commit().map(drop)
    }
}

fn write_rows(
    file: impl Write,
    mut rows: impl Iterator<Item = ::csv::Result<ByteRecord>>,
) -> io::Result<()> {
    let mut file = csv::writer().from_writer(file);
    rows.try_for_each(|row| file.write_byte_record(&row?))?;
    file.flush()
}

/// The lock keeps two processes from both writing the header.
fn open_to_append(path: &Path, header: &[u8]) -> io::Result<File> {
    let mut file = File::options().create(true).append(true).open(path)?;
    _ = file.lock();
    if file.metadata()?.len() == 0 {
        file.write_all(header)?;
    }
    _ = file.unlock();
    Ok(file)
}
