//! Recording a live source, in segments and within a limit.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io,
    path::PathBuf,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TrySendError, bounded};

use super::encoder::Encoder;
use crate::{Failure, Result, pixels::VideoFrame};

/// What is written reaches the disk this often.
const SYNC: Duration = Duration::from_secs(2);

/// A longer silence ends a segment.
const GAP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Limits {
    pub segment: Duration,
    pub bytes: u64,
}

/// It has a thread of its own, so that a slow encoder or disk does not hold up detection.
pub struct Recorder {
    frames: Sender<(VideoFrame, Instant)>,
    thread: JoinHandle<Result<()>>,
}

impl Recorder {
    pub fn start(folder: PathBuf, stem: OsString, limits: Limits) -> Self {
        let (frames, arriving) = bounded(2);
        let segments = Segments { folder, stem, limits };
        Self { frames, thread: thread::spawn(move || segments.record(&arriving)) }
    }

    /// False if it has failed, and then [`Self::finish`] says why.
    #[must_use]
    pub fn add(&self, frame: VideoFrame) -> bool {
        !matches!(self.frames.try_send((frame, Instant::now())), Err(TrySendError::Disconnected(_)))
    }

    pub fn finish(self) -> Result<()> {
        drop(self.frames);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct Segments {
    folder: PathBuf,
    stem: OsString,
    limits: Limits,
}

impl Segments {
    fn record(&self, arriving: &Receiver<(VideoFrame, Instant)>) -> Result<()> {
        let mut next = arriving.recv().ok();
        while let Some(first) = next {
            let path = self.make_room().map_err(Failure::writing(&self.folder))?;
            let mut encoder = Encoder::start(&path, first.0.format, true)?;
            // So that the file's name survives too.
            _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
            next = self.fill(&mut encoder, first, arriving)?;
            encoder.finish()?;
            next = next.or_else(|| arriving.recv().ok());
        }
        Ok(())
    }

    /// Writes one segment, and returns the frame that does not belong in it.
    fn fill(
        &self,
        encoder: &mut Encoder,
        (mut frame, started): (VideoFrame, Instant),
        arriving: &Receiver<(VideoFrame, Instant)>,
    ) -> Result<Option<(VideoFrame, Instant)>> {
        let (rate, mut written, mut synced) = (frame.format.per_second(), 1.0, started);
        encoder.write(&frame)?;
        loop {
            let (next, time) = match arriving.recv_timeout(GAP) {
                Ok(arrival) => arrival,
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => return Ok(None),
            };
            let is_full =
                encoder.file.metadata().is_ok_and(|file| file.len() > self.limits.bytes / 8);
            if next.format != frame.format || time - started >= self.limits.segment || is_full {
                return Ok(Some((next, time)));
            }
            // A frame stands in for those dropped after it, so that the recording keeps time.
            let behind = ((time - started).as_secs_f64() * rate - written).floor();
            for _ in 0..behind.min(rate) as u32 {
                encoder.write(&frame)?;
            }
            written += behind.max(0.0);
            frame = next;
            if behind > -rate {
                encoder.write(&frame)?;
                written += 1.0;
            }
            if time - synced > SYNC {
                synced = time;
                encoder.file.sync_data().map_err(Failure::writing(&self.folder))?;
            }
        }
    }

    /// `STEM.mp4` as in `detect.py`, then `STEM_000002.mp4` and so on.
    fn name(&self, number: u64) -> OsString {
        let mut name = self.stem.clone();
        name.push(if number == 1 { ".mp4".into() } else { format!("_{number:06}.mp4") });
        name
    }

    /// Deletes the oldest segments, an earlier run's too, and returns the path of the next.
    fn make_room(&self) -> io::Result<PathBuf> {
        let mut sizes = BTreeMap::new();
        for entry in fs::read_dir(&self.folder)? {
            let (entry, digits) =
                (entry?, |name: &str| name.rsplit(['_', '.']).nth(1)?.parse().ok());
            let name = entry.file_name();
            let numbers = [Some(1), digits(&name.to_string_lossy())];
            if let Some(number) = numbers.into_iter().flatten().find(|n| self.name(*n) == name) {
                sizes.insert(number, entry.metadata().map_or(0, |file| file.len()));
            }
        }
        let next = sizes.last_key_value().map_or(1, |(last, _)| last.saturating_add(1));
        // The next is cut at an eighth of the limit, and its last fragment may be as much again.
        while sizes.values().sum::<u64>() > self.limits.bytes / 4 * 3 {
            let Some((oldest, _)) = sizes.pop_first() else { break };
            match fs::remove_file(self.folder.join(self.name(oldest))) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(self.folder.join(self.name(next)))
    }
}
