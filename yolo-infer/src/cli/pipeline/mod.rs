//! Reading, detecting and saving at once, with the results in order.
//!
//! The feeder queues a ticket for each picture or frame, and the work then carries the ticket's
//! other end through the stages. The caller takes the tickets in order. Their queue is bounded, and
//! so is all that is in flight.

mod feed;
pub mod progress;

use std::{
    iter, thread,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use feed::Feeder;
use image::RgbImage;
use yolo_infer::{Detection, Detector};

use crate::{
    Failure, Result,
    http::Client,
    interrupt,
    pixels::Pixels,
    source::{Kind, Source},
    video::Reading,
};

pub struct Pipeline<'a> {
    pub sources: &'a [&'a Source],
    pub client: &'a Client,
    pub workers: usize,
    /// Every so many frames are looked at.
    pub stride: usize,
    pub reading: Reading,
    /// How long all the streams may be silent before the run fails.
    pub give_up_after: Option<Duration>,
}

pub enum Step {
    Found(Found),
    /// A video has no more frames.
    Ended,
    /// It cannot be read, or not to its end.
    Failed(String),
}

pub struct Found {
    pub pixels: Pixels,
    /// For a frame.
    pub moment: Option<Moment>,
    pub detections: Vec<Detection>,
    pub times: Times,
}

#[derive(Clone, Copy)]
pub struct Moment {
    /// As `detect.py` counts those that it looks at: a video's from 1, and a stream's from 0.
    pub frame: u64,
    /// From the start of a video, or for a stream from 1970.
    pub seconds: f64,
    /// How many frames a stream has dropped so far.
    pub dropped: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Times {
    pub read: Duration,
    pub detect: Duration,
    pub save: Duration,
}

type Answer<'a> = Result<(&'a Source, Step)>;

struct Job<'a> {
    source: &'a Source,
    ticket: Sender<Answer<'a>>,
}

impl Job<'_> {
    fn answer(self, step: Result<Step>) {
        _ = self.ticket.send(step.map(|step| (self.source, step)));
    }
}

type Work<'a> = (Job<'a>, Found);

/// What is done with a picture on one of many threads. A reason, within `Ok`, skips that picture.
pub trait Save:
    Fn(&Source, &mut RgbImage, &[Detection]) -> Result<Result<(), String>> + Sync
{
}
impl<F: Fn(&Source, &mut RgbImage, &[Detection]) -> Result<Result<(), String>> + Sync> Save for F {}

impl<'a> Pipeline<'a> {
    /// Calls `save` for each picture, and then `commit` for each step in order.
    pub fn run(
        &self,
        detectors: &mut [Detector],
        save: impl Save,
        mut commit: impl FnMut(&'a Source, Step) -> Result<()>,
    ) -> Result<()> {
        let lanes: usize = detectors.iter().map(Detector::batch).sum();
        let has_pictures = self.sources.iter().any(|source| source.kind == Kind::Picture);
        let workers = if has_pictures { self.workers.min(self.sources.len()) } else { 0 };
        let (tickets, order) = bounded(2 * lanes + 2 * workers);
        let (to_decode, decoding) = unbounded();
        let (to_detect, detecting) = unbounded();
        let (to_save, saving) = unbounded();
        let (busy, freed) = bounded(lanes);
        thread::scope(|scope| {
            for _ in 0..workers {
                let (decoding, to_detect, saving, save) =
                    (decoding.clone(), to_detect.clone(), saving.clone(), &save);
                scope.spawn(move || decode_each(&decoding, self.client, &to_detect));
                scope.spawn(move || save_each(&saving, save));
            }
            for detector in detectors {
                let (detecting, to_save, freed) =
                    (detecting.clone(), to_save.clone(), freed.clone());
                scope.spawn(move || detect_each(&detecting, detector, &to_save, &freed));
            }
            let feeder = Feeder { pipeline: self, tickets, to_decode, to_detect, busy };
            scope.spawn(move || feeder.run());
            drop((decoding, detecting, to_save, saving, freed));

            let _however_this_ends = Stop;
            // A ticket with no answer means a stop, or a panic that the scope passes on.
            for answer in order.into_iter().map_while(|ticket: Receiver<_>| ticket.recv().ok()) {
                let (source, step) = answer?;
                commit(source, step)?;
            }
            Ok(())
        })
    }
}

struct Stop;

impl Drop for Stop {
    fn drop(&mut self) {
        interrupt::request();
    }
}

fn decode_each<'a>(jobs: &Receiver<Job<'a>>, client: &Client, next: &Sender<Work<'a>>) {
    for job in jobs.iter().filter(|_| !interrupt::is_requested()) {
        let started = Instant::now();
        match job.source.origin.decode(client) {
            Ok(picture) => {
                _ = next.send((job, Found::new(Pixels::Picture(picture), None, started)))
            }
            Err(why) => job.answer(Ok(Step::Failed(why))),
        }
    }
}

fn detect_each<'a>(
    work: &Receiver<Work<'a>>,
    detector: &mut Detector,
    next: &Sender<Work<'a>>,
    freed: &Receiver<()>,
) {
    for first in work.iter().take_while(|_| !interrupt::is_requested()) {
        // A batch takes as long when it is not full, so nothing is gained by waiting for more.
        let batch: Vec<_> =
            iter::once(first).chain(work.try_iter().take(detector.batch() - 1)).collect();
        let frames: Vec<_> = batch.iter().map(|(_, found)| found.pixels.frame()).collect();
        let started = Instant::now();
        let all = match detector.detect_batch(&frames).map_err(Failure::from) {
            Ok(all) => all,
            Err(failure) => {
                batch.into_iter().for_each(|(job, _)| job.answer(Err(failure.clone())));
                continue;
            }
        };
        let each = started.elapsed() / batch.len() as u32;
        for ((job, mut found), detections) in batch.into_iter().zip(all) {
            (found.detections, found.times.detect) = (detections, each);
            if job.source.kind == Kind::Live {
                _ = freed.try_recv();
            }
            match found.pixels {
                Pixels::Picture(_) => _ = next.send((job, found)),
                Pixels::Video(_) => job.answer(Ok(Step::Found(found))),
            }
        }
    }
    // Whatever is left, or still comes, is dropped.
    work.iter().for_each(|_| _ = freed.try_recv());
}

fn save_each(work: &Receiver<Work>, save: &impl Save) {
    for (job, mut found) in work {
        let Pixels::Picture(picture) = &mut found.pixels else { continue };
        let started = Instant::now();
        let saved = save(job.source, picture, &found.detections);
        found.times.save = started.elapsed();
        job.answer(saved.map(|saved| saved.map_or_else(Step::Failed, |()| Step::Found(found))));
    }
}

impl Found {
    fn new(pixels: Pixels, moment: Option<Moment>, started: Instant) -> Self {
        let times = Times { read: started.elapsed(), ..Times::default() };
        Self { pixels, moment, detections: Vec::new(), times }
    }
}
