//! Timing a video: its decoding alone, and processes that write its label files.

use std::{fs, io, path::Path, process::Command, time::Instant};

use trt_media::{
    CancellationToken,
    nvdec::Nvdec,
    source::{Kind, Origin, Source},
    video::{Reader, Reading},
};

use super::{
    Batches, Bench, Size, Task, Video, VideoRun,
    processes::{cannot_start, cannot_write, link, time},
};
use crate::pipeline::{Error, Result};

impl Bench {
    /// Times [`Settings::video`](super::Settings::video), if there is one. The arguments are those
    /// of [`Self::time_processes`]. Each figure takes the whole video, whatever the time limit.
    pub fn time_video(
        &self,
        batches: &Batches,
        cancel: &CancellationToken,
        command_for: impl Fn(Task) -> io::Result<Command>,
    ) -> Result<Option<Video>> {
        let Some(path) = &self.settings.video else { return Ok(None) };
        tracing::info!("Timing the video");
        let nvdec = Nvdec::new(&self.gpu).ok();
        let side_by_side = nvdec.as_ref().map_or(1, |nvdec| 2 * nvdec.engines());
        let cancel = cancel.clone();
        let reading = Reading { nvdec, stays_on_gpu: true, cancel, ..Reading::default() };
        let decoded = decode(path, &reading)?;

        let to_labels = |count| {
            let folder = tempfile::tempdir().map_err(cannot_write)?;
            let (project, images) = (folder.path(), &folder.path().join("videos"));
            link(std::slice::from_ref(path), count, images).map_err(cannot_write)?;
            let command = command_for(Task::WriteLabels { images, project, batch: batches.batch });
            let before = seconds_of_children();
            let seconds = time(command.map_err(cannot_start)?, &reading.cancel)?.end;
            let cores = (seconds_of_children() - before) / seconds;
            Ok(VideoRun { count, seconds, cores })
        };
        let counts = [1].into_iter().chain((decoded.decoder == "gpu").then_some(side_by_side));
        Ok(Some(Video { to_labels: counts.map(to_labels).collect::<Result<_>>()?, ..decoded }))
    }
}

/// Reads the whole video, and times it from its first frame on.
fn decode(path: &Path, reading: &Reading) -> Result<Video> {
    let source = Source::new(Origin::File(path.into()), Kind::Video);
    let unreadable = |why: &dyn std::fmt::Display| match reading.cancel.is_cancelled() {
        true => Error::Cancelled,
        false => Error::input(
            format_args!("{}: {why}", source.origin.title()),
            "give --video (`Settings::video`) a whole video file",
        ),
    };
    let mut reader = Reader::open(&source, reading).map_err(|why| unreadable(&why))?;
    let mut next = || reader.next_pixels().map_err(|why| unreadable(&why));
    let (width, height) = next()?.ok_or_else(|| unreadable(&"it has no frames"))?.size();
    let started = Instant::now();
    let mut frames = 1;
    while next()?.is_some() {
        frames += 1;
    }
    Ok(Video {
        frame: Size { width, height },
        frames,
        decoder: if reader.uses_nvdec() { "gpu" } else { "cpu" },
        decoded_per_second: (frames - 1) as f64 / started.elapsed().as_secs_f64(),
        to_labels: Vec::new(),
    })
}

/// The processor time of this process's children that have ended, with that of their own.
fn seconds_of_children() -> f64 {
    let status = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // After the program's name come 13 other fields, and then the two times in hundredths.
    let fields = status.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(13).take(2).filter_map(|time| time.parse::<f64>().ok()).sum::<f64>() / 100.0
}
