//! Saving a video that ends.

use std::{
    fs, panic,
    path::PathBuf,
    thread::{self, JoinHandle},
};

use crossbeam_channel::{Sender, bounded};

use super::encoder::{self, Encoder};
use crate::{
    Error, Result, files,
    pixels::{VideoFormat, VideoFrame},
};

/// A longer pause between two frames is cut to this many seconds. It is mostly a jump of a camera's
/// clock.
const LONGEST_PAUSE: f64 = 60.0;

/// How many frames may wait for the encoder.
const QUEUED: usize = 4;

/// A video that is being saved, as H.264 in MP4 and without sound.
///
/// The file gets its name only at [`finish`](Self::finish). If this is dropped before, nothing is
/// left. The encoder's process is killed when the thread that created this ends. The [crate's first
/// page](crate) has an example.
pub struct VideoFile {
    /// The thread that feeds the encoder, so that the encoder need not wait while the caller makes
    /// the next frame. It returns the encoder once the queue is closed, and is `None` after that.
    feeding: Option<(Sender<VideoFrame>, JoinHandle<Result<Encoder>>)>,
    path: PathBuf,
}

/// Fits frames to a file's format and rate, and gives them to its encoder.
struct Feeder {
    encoder: Encoder,
    format: VideoFormat,
    /// The last frame, and the time at which the next one is due.
    last: Option<(VideoFrame, f64)>,
    /// How many seconds of the source one frame of the file stands for.
    period: f64,
}

impl VideoFile {
    /// Starts a video of this format, in a folder that exists. An odd side grows by a pixel.
    ///
    /// `stride` is 1, unless only every so many frames of a source are written. The file then plays
    /// that much faster.
    pub fn create(path: PathBuf, format: VideoFormat, stride: usize) -> Result<Self> {
        let encoder = Encoder::start(&files::partial(&path), format, false)?;
        let period = stride.max(1) as f64 / format.per_second();
        let mut feeder = Feeder { encoder, format, last: None, period };
        let (queue, frames) = bounded(QUEUED);
        let feed =
            move || frames.iter().try_for_each(|it| feeder.write(it)).map(|()| feeder.encoder);
        Ok(Self { feeding: Some((queue, thread::spawn(feed))), path })
    }

    /// Adds a frame, which is scaled to fit if its format is not the file's.
    ///
    /// If its [time](VideoFrame::seconds) is later than is due, the frame before it is repeated
    /// until then, for up to a minute. The encoder's failure shows at a later call.
    pub fn write(&mut self, frame: VideoFrame) -> Result<()> {
        match &self.feeding {
            Some((queue, _)) if queue.send(frame).is_ok() => Ok(()),
            _ => self.stop_feeding().map(drop),
        }
    }

    /// Waits until the video is complete and on the disk, and then gives the file its name.
    pub fn finish(mut self) -> Result<()> {
        let mut encoder = self.stop_feeding()?;
        encoder.finish()?;
        fs::rename(&encoder.path, &self.path).map_err(Error::writing(&self.path))
    }

    /// Waits until the encoder has every frame, or returns why it has failed.
    fn stop_feeding(&mut self) -> Result<Encoder> {
        let failed = || encoder::failure(&self.path, "the encoder has failed");
        let (queue, thread) = self.feeding.take().ok_or_else(failed)?;
        drop(queue);
        thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

impl Feeder {
    fn write(&mut self, mut frame: VideoFrame) -> Result<()> {
        let mut due = frame.seconds;
        // Where the source's rate varies, a frame is repeated for as long as it was shown.
        if let Some((last, next)) = self.last.take() {
            let late = (frame.seconds - next).min(LONGEST_PAUSE);
            let repeats = (late / self.period + 0.25).floor().max(0.0);
            (0..repeats as u64).try_for_each(|_| self.encoder.write(&last))?;
            // After a jump of the clock, the frames are timed from where it landed.
            if late.abs() < LONGEST_PAUSE {
                due = next + repeats * self.period;
            }
        }
        if (VideoFormat { rate: self.format.rate, ..frame.format }) != self.format {
            frame = VideoFrame::showing(&frame.to_picture(), frame.format.aspect, self.format);
        }
        self.encoder.write(&frame)?;
        self.last = Some((frame, due + self.period));
        Ok(())
    }
}

impl Drop for VideoFile {
    fn drop(&mut self) {
        // The encoder is ended first, since it could otherwise make its file again.
        if let Some((queue, thread)) = self.feeding.take() {
            drop(queue);
            _ = thread.join();
        }
        _ = fs::remove_file(files::partial(&self.path));
    }
}
