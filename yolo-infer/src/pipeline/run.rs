//! The threads of one run, and the queues between them.
//!
//! ```text
//! feeder -> decoding threads -> inference workers -> saving threads -> the caller
//!    '---------- frames -----------^      '---------- frames -------------^
//! ```
//!
//! The stages finish their work in any order. To restore the order, the feeder makes a one-shot
//! channel for each picture or frame, and queues its receiver for the caller. The sender travels
//! with the work, as its [`Ticket`]. That queue is bounded, which bounds all the work in flight.

use std::{
    sync::{Mutex, PoisonError},
    thread,
};

use crossbeam_channel::{Sender, bounded};
use trt::Device;
use trt_media::{
    CancellationToken, Client,
    memory::FrameMemory,
    nvdec::{Nvdec, Unavailable},
    pixels::Pixels,
    source::{Kind, Source},
    video::Reading,
};

use super::{
    Error, Found, Model, Pipeline, Result, Step, feed::Feeder, stages::Stages, videos::Turns,
};

/// Saves the results of one picture, on one of many threads. An inner error skips that picture and
/// says why, while an outer one ends the run.
pub(crate) type Save<'s> = dyn Fn(&Source, &mut Found) -> Result<Result<(), String>> + Sync + 's;

/// What the caller receives for each place in the order.
pub(super) type Answer<'a> = (&'a Source, Step);

/// A place in the order of results. Dropping it unanswered ends the run at that place.
pub(super) struct Ticket<'a> {
    pub source: &'a Source,
    pub reply: Sender<Answer<'a>>,
}

impl Ticket<'_> {
    pub fn answer(self, step: Step) {
        // The caller no longer listens if the run has ended.
        _ = self.reply.send((self.source, step));
    }
}

/// A picture or a frame on its way through the stages.
pub(super) struct Work<'a> {
    pub ticket: Ticket<'a>,
    pub found: Found,
}

/// What all the threads of a run share.
pub(super) struct Run<'p, 'a> {
    pub pipeline: &'p Pipeline,
    pub sources: &'p [&'a Source],
    /// How videos are read. Its token is this run's own, a child of the caller's.
    pub reading: Reading,
    /// Where pictures are decoded to.
    pub picture_memory: FrameMemory,
    pub client: Client,
    /// The first error of any thread.
    failure: Mutex<Option<Error>>,
}

impl Pipeline {
    /// The same as [`Self::run`], but it first calls `save` for each picture, and a cancellation is
    /// not an error.
    pub(crate) fn run_saving<'a, E: From<Error>>(
        &self,
        model: &mut Model,
        sources: &[&'a Source],
        save: &Save,
        mut on_step: impl FnMut(&'a Source, Step) -> Result<(), E>,
    ) -> Result<(), E> {
        let run = &Run::new(self, model, sources);
        let workers = &mut model.workers;
        // This channel is a semaphore. Sending takes a permit, and receiving returns it.
        let batches = workers.iter().map(|worker| worker.detector.batch());
        let (hold_live_frame, live_frames) = bounded(batches.clone().sum());
        let turns = Turns::new(run, batches.min().unwrap_or(1));
        // Many streams bring their frames together, and must not lose them to a slow step of the caller.
        let spare = 4 * sources.iter().filter(|source| source.kind == Kind::Live).skip(1).count();
        let spare = if run.reading.stays_on_gpu { spare } else { 0 };

        thread::scope(|scope| {
            let Stages { to_decode, to_detect, in_flight } =
                Stages::start(scope, run, workers, live_frames, save);
            let (to_caller, in_order) = bounded(in_flight + spare);
            let feeder = Feeder { run, to_caller, to_decode, to_detect, hold_live_frame, turns };
            scope.spawn(move || feeder.feed());

            let _stop_the_threads = CancelOnDrop(&run.reading.cancel);
            // A missing answer means a cancellation, a failure, or a panic that the scope passes on.
            let mut answers = in_order.into_iter().map_while(|answer| answer.recv().ok());
            answers.try_for_each(|(source, step)| on_step(source, step))
        })?;
        let failure = run.failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        failure.map_or(Ok(()), |error| Err(error.into()))
    }
}

impl<'p, 'a> Run<'p, 'a> {
    fn new(pipeline: &'p Pipeline, model: &Model, sources: &'p [&'a Source]) -> Self {
        let gpus = || model.workers.iter().filter_map(|it| Some(it.detector.engine()?.device()));
        let has_video = sources.iter().any(|source| source.kind != Kind::Picture);
        let gpu = gpus().next().filter(|_| has_video && pipeline.gpu_decodes_video);
        let nvdec = gpu.and_then(start_nvdec);
        // A frame that stayed on one GPU could not go to a worker on another.
        let is_shared = |nvdec: &Nvdec| gpus().all(|gpu| gpu.index() == nvdec.device().index());
        let reading = Reading {
            stays_on_gpu: !pipeline.keep_pixels && nvdec.as_ref().is_some_and(is_shared),
            nvdec,
            patience: pipeline.timeout,
            camera: pipeline.camera,
            threads: None,
            memory: model.frame_memory(pipeline.keep_pixels),
            cancel: pipeline.cancel.child(),
        };
        // A picture's decoder may read back what it has written.
        let picture_memory = model.frame_memory(true);
        let client = pipeline.client();
        Self { pipeline, sources, reading, picture_memory, client, failure: Mutex::default() }
    }

    pub fn is_stopped(&self) -> bool {
        self.reading.cancel.is_cancelled()
    }

    /// Gives the caller a frame on which the model has run, with its pixels only if they are wanted.
    pub fn answer_frame(&self, Work { ticket, mut found }: Work) {
        if !self.pipeline.keep_pixels && !self.pipeline.keep_frames {
            found.pixels = Pixels::Gone(found.pixels.size());
        }
        ticket.answer(Step::Found(found));
    }

    /// Records why the run must end. The failing thread then drops its tickets, so the caller still
    /// gets every result that comes before them.
    pub fn fail(&self, error: impl Into<Error>) {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error.into());
    }
}

fn start_nvdec(gpu: &Device) -> Option<Nvdec> {
    let started = Nvdec::new(gpu);
    match &started {
        Ok(_) => tracing::info!("Decoding video on the GPU"),
        Err(why @ Unavailable::NoHardware(_)) => tracing::debug!("{why}"),
        Err(why) => tracing::info!("The CPU decodes video, because {why}"),
    }
    started.ok()
}

/// Stops a run's threads however the caller's loop ends, even by a panic.
struct CancelOnDrop<'a>(&'a CancellationToken);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
