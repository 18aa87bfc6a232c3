//! Feeding videos. With NVDEC several are read side by side, since one keeps only one of its
//! engines busy, and their frames share batches.
//!
//! The videos take strict turns, a frame each. So the order of results does not depend on which
//! decoder is quicker.

use std::{
    collections::VecDeque,
    thread::{self, Scope},
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use trt_media::{
    ReadError,
    source::Source,
    video::{Reader, Reading},
};

use super::{
    Found, Moment, Step,
    feed::Feeder,
    run::{Run, Work},
};

/// The longest that a frame waits for others to fill its batch.
const GATHERING: Duration = Duration::from_millis(60);

/// How many frames NVDEC may decode before their turn, for each video.
const QUEUED: usize = 4;

/// How a run reads its videos.
#[derive(Clone, Copy)]
pub(super) struct Turns {
    /// How many files take turns.
    side_by_side: usize,
    /// How many frames go to the model together. A batch takes as long however few it has, and
    /// would hold up the GPU's work for the decoder.
    batch: usize,
    /// How many frames of a video may wait for their turn.
    queued: usize,
}

impl Turns {
    pub fn new(run: &Run, batch: usize) -> Self {
        let Some(nvdec) = &run.reading.nvdec else {
            return Self { side_by_side: 1, batch: 1, queued: 0 };
        };
        // Two for each engine leave it work while a thread copies a frame.
        // A file that NVDEC declines needs a core, and memory for that core's frames.
        let side_by_side = (2 * nvdec.engines()).min(run.pipeline.threads.max(2));
        // Frames that are drawn or saved go at the pace of the CPU, and share one window.
        let side_by_side = if run.pipeline.keep_pixels { 1 } else { side_by_side };
        Self { side_by_side, batch, queued: QUEUED }
    }
}

/// A video that is being read, and its steps.
type Open<'a> = (&'a Source, Receiver<Step>);

impl<'a> Feeder<'_, 'a> {
    /// Feeds the frames of these videos, and the end of each.
    pub(super) fn videos(&self, videos: &[&'a Source]) -> Option<()> {
        let Turns { side_by_side, batch, .. } = self.turns;
        let together = side_by_side.min(videos.len());
        let threads = (together > 1).then(|| self.run.pipeline.threads.div_ceil(together).max(1));
        let reading = &Reading { threads, ..self.run.reading.clone() };
        thread::scope(|scope| {
            let mut unopened = videos.iter().map(|video| self.open(scope, video, reading));
            let mut turns = VecDeque::from_iter(unopened.by_ref().take(side_by_side));
            // Some more are opened early, since all would wait while one starts.
            let mut next = VecDeque::from_iter(unopened.by_ref().take(side_by_side / 2));
            let mut gathered = Vec::new();
            let mut deadline = Instant::now();
            while let Some((source, steps)) = turns.pop_front() {
                let step = match steps.recv_deadline(deadline) {
                    Err(RecvTimeoutError::Timeout) => {
                        self.send(&mut gathered)?;
                        steps.recv().ok()?
                    }
                    step => step.ok()?,
                };
                if matches!(step, Step::Found(_)) {
                    turns.push_back((source, steps));
                } else {
                    next.extend(unopened.next());
                    turns.extend(next.pop_front());
                }
                if gathered.is_empty() {
                    deadline = Instant::now() + GATHERING;
                }
                gathered.push((source, step));
                if gathered.len() >= batch {
                    self.send(&mut gathered)?;
                }
            }
            self.send(&mut gathered)
        })
    }

    /// Starts the thread that reads a video.
    fn open<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        video: &'a Source,
        reading: &'scope Reading,
    ) -> Open<'a> {
        let (to_feeder, steps) = bounded(self.turns.queued);
        scope.spawn(move || self.run.read_video(video, reading, &to_feeder));
        (video, steps)
    }

    /// Passes on the gathered steps. Their places are reserved first, so that the frames reach a
    /// worker together.
    fn send(&self, gathered: &mut Vec<(&'a Source, Step)>) -> Option<()> {
        let tickets = gathered.iter().map(|(source, _)| self.ticket(source));
        for (ticket, (_, step)) in
            tickets.collect::<Option<Vec<_>>>()?.into_iter().zip(gathered.drain(..))
        {
            match step {
                Step::Found(found) => self.to_detect.send(Work { ticket, found }).ok()?,
                end => ticket.answer(end),
            }
        }
        Some(())
    }
}

impl Run<'_, '_> {
    /// Sends a video's steps.
    fn read_video(&self, video: &Source, reading: &Reading, to_feeder: &Sender<Step>) {
        video.stamp();
        // The reader is dropped last, since NVDEC takes as long to stop as to decode 25 frames.
        let mut reader = None;
        let opened = Reader::open(video, reading);
        let end = opened.and_then(|it| self.read_frames(reader.insert(it), to_feeder));
        _ = to_feeder.send(end.map_or_else(|why| Step::Failed(why.to_string()), |()| Step::Ended));
    }

    /// Sends each frame that is to be looked at, until the video ends or nobody listens.
    fn read_frames(&self, reader: &mut Reader, to_feeder: &Sender<Step>) -> Result<(), ReadError> {
        let stride = self.pipeline.frame_stride.max(1) as u64;
        let mut started = Instant::now();
        let mut seen = 0;
        while let Some(pixels) = reader.next_pixels()? {
            seen += 1;
            if seen % stride == 0 {
                let seconds = pixels.seconds().unwrap_or_default();
                let moment = Moment { frame: seen / stride, seconds, dropped: None };
                let found = Found::new(pixels, Some(moment), started);
                to_feeder.send(Step::Found(found)).map_err(|_| ReadError::Cancelled)?;
                started = Instant::now();
            }
        }
        Ok(())
    }
}
