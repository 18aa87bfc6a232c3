//! The results that must be handled in order: tables, videos, windows and the journal.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::{Seek, Write},
    mem,
    time::Instant,
};

use tempfile::SpooledTempFile;
use trt_io::counted;
use trt_media::{
    CancellationToken,
    pixels::{Pixels, VideoFrame},
    source::{Kind, Source},
    video::{Limits, Recorder, VideoFile, Window},
};

use super::{journal::Journal, saver::Saver, tables::Tables};
use crate::{
    output::crops::Crops,
    pipeline::{Error, Found, Result, Step},
    render,
    zones::Rule,
};

/// How many bytes of a video's rows are kept in memory. More go to a file with no name.
const ROWS_IN_MEMORY: usize = 1 << 20;

/// Takes each step of the pipeline, on the caller's thread.
pub struct Results<'a> {
    saver: &'a Saver<'a>,
    pub journal: Option<Journal>,
    /// How many sources could not be read.
    pub failed: usize,
    /// How many streams share the limit on recordings.
    streams: usize,
    /// The videos and streams that have started, by their place among the sources.
    open: BTreeMap<usize, OpenVideo<'a>>,
    /// The window that pictures and videos share. Each stream has its own.
    window: Option<Window>,
    /// It is cancelled when the user closes a stream's window.
    cancel: &'a CancellationToken,
    tables: Tables<'a>,
}

/// A video or a stream whose frames are coming in.
struct OpenVideo<'a> {
    source: &'a Source,
    crops: Crops<'a>,
    /// Its rows of the tables. The journal needs a source's rows together, and videos take turns.
    rows: SpooledTempFile,
    /// The saved copy of a video.
    file: Option<VideoFile>,
    /// The recording of a stream.
    recorder: Option<Recorder>,
    window: Option<Window>,
    /// How many frames were looked at.
    frames: usize,
    /// How many frames a stream has dropped.
    dropped: u64,
}

impl<'a> Results<'a> {
    pub fn new(
        saver: &'a Saver<'a>,
        journal: Option<Journal>,
        tables: Tables<'a>,
        sources: &[&Source],
        cancel: &'a CancellationToken,
    ) -> Self {
        let save = &saver.settings.save;
        let streams = sources.iter().filter(|source| source.kind == Kind::Live).count();
        let shares_window = save.window && streams < sources.len();
        Self {
            saver,
            journal,
            failed: 0,
            streams,
            open: BTreeMap::new(),
            window: shares_window.then(|| Window::open("yolo-infer".into(), None)),
            cancel,
            tables,
        }
    }

    /// Saves a step's results and reports it. Only then does the journal count a source as done.
    /// `rules` gives the lines and zones to draw on a frame.
    pub fn commit<E: From<Error>>(
        &mut self,
        source: &'a Source,
        mut step: Step,
        rules: impl FnOnce() -> Vec<Rule>,
        report: impl FnOnce(&Step) -> Result<(), E>,
    ) -> Result<(), E> {
        match &mut step {
            Step::Found(found) => self.add(source, found, rules)?,
            Step::Ended => {}
            Step::Failed(reason) => {
                self.failed += 1;
                if let Some(video) = self.open.get(&source.place) {
                    let frames = counted(video.frames, "frame");
                    *reason += &format!(" (the results of {frames} are kept)");
                }
            }
        }
        report(&step)?;
        match step {
            Step::Found(_) if source.kind != Kind::Picture => {}
            Step::Found(_) | Step::Ended => self.close(source, true)?,
            Step::Failed(_) => self.close(source, false)?,
        }
        Ok(())
    }

    /// Handles a picture or a frame, and takes its pixels.
    fn add(
        &mut self,
        source: &'a Source,
        found: &mut Found,
        rules: impl FnOnce() -> Vec<Rule>,
    ) -> Result<()> {
        let saver = self.saver;
        let started = Instant::now();
        let size = found.pixels.size();
        let mut pixels = mem::replace(&mut found.pixels, Pixels::Gone(size));
        if let Some(moment) = found.moment {
            let video = match self.open.entry(source.place) {
                Entry::Occupied(video) => video.into_mut(),
                Entry::Vacant(none) => none.insert(OpenVideo::new(source, saver, self.cancel)?),
            };
            video.frames += 1;
            video.dropped = moment.dropped.unwrap_or(0);
            saver.frame(source, moment.frame, &mut pixels, &found.detections, &mut video.crops)?;
            if let Pixels::Video(mut frame) = pixels {
                let thickness = saver.settings.save.style.thickness_on(size);
                rules().iter().for_each(|rule| render::draw_rule(&mut frame, rule, thickness));
                if let Some(window) = video.window.as_ref().or(self.window.as_ref()) {
                    window.show(|| frame.clone());
                }
                if saver.settings.save.drawn {
                    video.record(frame, saver, self.streams)?;
                }
            }
        } else if let Pixels::Picture(picture) = pixels {
            self.window.iter().for_each(|window| window.show_picture(&picture));
        }
        self.add_rows(source, found)?;
        found.times.save += started.elapsed();
        Ok(())
    }

    fn add_rows(&mut self, source: &Source, found: &Found) -> Result<()> {
        let rows = self.tables.add(source, found)?;
        match (&mut self.journal, self.open.get_mut(&source.place)) {
            (Some(journal), None) if !rows.is_empty() => journal.add_rows(&rows[..]),
            (Some(_), Some(video)) => {
                video.rows.write_all(&rows).map_err(Error::writing(&self.saver.folder.path))
            }
            _ => Ok(()),
        }
    }

    /// Completes a source's files, and records it in the journal.
    fn close(&mut self, source: &Source, is_done: bool) -> Result<()> {
        let mut frames = 0;
        if let Some(video) = self.open.remove(&source.place) {
            frames = video.frames as u64;
            let mut rows = video.finish()?;
            if let Some(journal) = &mut self.journal {
                rows.rewind().map_err(Error::writing(&self.saver.folder.path))?;
                journal.add_rows(rows)?;
            }
        }
        let frames = self.saver.end_video(source, frames, is_done)?;
        self.journal
            .as_mut()
            .map_or(Ok(()), |journal| journal.close_source(source, is_done, frames))
    }

    /// Completes every file that it can, however the run ended, and returns the first error.
    pub fn finish(&mut self) -> Result<()> {
        let unfinished: Vec<_> = self.open.values().map(|video| video.source).collect();
        let mut outcomes: Vec<_> =
            unfinished.into_iter().map(|source| self.close(source, false)).collect();
        self.window.take().into_iter().for_each(Window::close);
        if let Some(journal) = &mut self.journal {
            let settings = self.saver.settings;
            outcomes.push(journal.stop_syncing(settings.continues_other_runs()));
            outcomes.push(self.tables.finish(journal));
        }
        outcomes.into_iter().collect()
    }
}

impl<'a> OpenVideo<'a> {
    fn new(source: &'a Source, saver: &'a Saver, cancel: &CancellationToken) -> Result<Self> {
        let has_window = saver.settings.save.window && source.kind == Kind::Live;
        let window = has_window.then(|| Window::open(source.origin.shown(), Some(cancel.clone())));
        let crops = saver.crops.start(source).map_err(Error::writing(&saver.folder.path))?;
        let rows = SpooledTempFile::new_in(ROWS_IN_MEMORY, &saver.folder.path);
        Ok(Self { source, crops, rows, file: None, recorder: None, window, frames: 0, dropped: 0 })
    }

    /// Adds a frame to the saved video or to the recording, which the first frame starts.
    fn record(&mut self, frame: VideoFrame, saver: &Saver, streams: usize) -> Result<()> {
        if self.source.kind == Kind::Video {
            let file = match &mut self.file {
                Some(file) => file,
                none => {
                    let path = saver.folder.way_to_drawn(self.source);
                    let path = path.map_err(Error::writing(&saver.folder.path))?;
                    let stride = saver.settings.pipeline.frame_stride;
                    none.insert(VideoFile::create(path, frame.format, stride)?)
                }
            };
            return Ok(file.write(frame)?);
        }
        let recorder = self.recorder.get_or_insert_with(|| {
            let save = &saver.settings.save;
            let bytes = save.record_limit / streams as u64;
            let limits = Limits { segment: save.segment_time, bytes };
            Recorder::start(saver.folder.path.clone(), self.source.names.stem().to_owned(), limits)
        });
        if !recorder.add(frame) {
            // The recorder has failed, and finishing it gives the reason.
            self.recorder.take().map_or(Ok(()), Recorder::finish)?;
        }
        Ok(())
    }

    /// Completes its files, and returns its rows.
    fn finish(self) -> Result<SpooledTempFile> {
        if self.source.kind == Kind::Live {
            let title = self.source.origin.shown();
            let frames = counted(self.frames, "frame");
            tracing::info!("{title}: {frames} looked at, {} dropped to keep up", self.dropped);
        }
        self.window.into_iter().for_each(Window::close);
        self.file.map_or(Ok(()), VideoFile::finish)?;
        self.recorder.map_or(Ok(()), Recorder::finish)?;
        Ok(self.rows)
    }
}
