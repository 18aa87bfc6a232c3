//! A tracker for each video and stream of a job.

use std::collections::HashMap;

use trt_media::source::{Kind, Source};

use super::Settings;
use crate::{
    pipeline::{Error, Found, Result, Step},
    track::{self, Tracker, mot},
};

/// Gives ids to the detections of each step. If the job does not track, it does nothing.
pub struct Tracking {
    settings: Option<track::Settings>,
    /// The tracker of each source that has started and not ended, by its place among the sources.
    trackers: HashMap<usize, Tracker>,
    mot: Option<mot::Writer>,
    /// How many of a video's frames each one that is looked at stands for.
    stride: u64,
    /// Whether a video has been read to its end.
    has_ended: bool,
}

/// Refuses sources that cannot be tracked as the settings ask.
pub fn check(settings: &Settings, sources: &[Source]) -> Result<()> {
    let picture = sources.iter().find(|source| source.kind == Kind::Picture);
    if let Some(picture) = picture.filter(|_| settings.track.is_some()) {
        return Err(Error::input(
            format_args!(
                "{} is a picture, which has no time to be tracked by",
                picture.origin.shown()
            ),
            "give --source (`Settings::sources`) only videos and streams; to join pictures into a \
             video, run `ffmpeg -framerate 30 -i %06d.jpg clip.mp4`",
        ));
    }
    let is_one_video = matches!(sources, [only] if only.kind == Kind::Video);
    let is_whole = !settings.continues_other_runs();
    if settings.save.mot.is_some() && !(settings.track.is_some() && is_one_video && is_whole) {
        return Err(Error::settings(
            "--save-mot (`Outputs::mot`) holds the tracks of one whole video",
            "track one video, with no --resume or --shard, or use --json or --save-txt",
        ));
    }
    settings.save.mot.as_deref().map_or(Ok(()), |path| mot::check_place(path, &[]))
}

impl Tracking {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            settings: settings.track,
            trackers: HashMap::new(),
            mot: settings.save.mot.as_deref().map(mot::Writer::create).transpose()?,
            stride: settings.pipeline.frame_stride.max(1) as u64,
            has_ended: false,
        })
    }

    /// Takes the next step of a source, and leaves in it only the detections that have an id.
    pub fn follow(&mut self, source: &Source, step: &mut Step) -> Result<()> {
        let Some(settings) = self.settings else { return Ok(()) };
        let Step::Found(Found { moment: Some(moment), detections, .. }) = step else {
            self.trackers.remove(&source.place);
            self.has_ended = matches!(step, Step::Ended);
            return Ok(());
        };
        let tracker = self.trackers.entry(source.place).or_insert_with(|| Tracker::new(settings));
        tracker.update(moment.seconds, detections);
        self.mot.iter_mut().try_for_each(|file| file.add(moment.frame * self.stride, detections))
    }

    /// The tracker of a source that has started and not ended.
    pub fn of(&self, source: &Source) -> Option<&Tracker> {
        self.trackers.get(&source.place)
    }

    /// Completes the file of tracks, if its video was whole. Part of one would pass for a poor result.
    pub fn finish(self) -> Result<()> {
        let Some(file) = self.mot else { return Ok(()) };
        let path = file.path().to_owned();
        if self.has_ended {
            file.finish()?;
            tracing::info!("Tracks saved to {}", path.display());
        } else {
            tracing::warn!(
                "{} is not written, since its video was not read to the end",
                path.display()
            );
        }
        Ok(())
    }
}
