//! The stages that follow the feeder: the threads that decode pictures, run the model and save.

use std::{iter, thread::Scope, time::Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use trt_media::{pixels::Pixels, source::Kind};

use super::{
    Found, Step,
    run::{Run, Save, Ticket, Work},
    worker::{Inbox, Worker},
};

/// The most threads that write only label files. More would contend for their folder's lock.
const LABEL_WRITERS: usize = 4;

/// The way to the saving threads.
///
/// The GPU decodes pictures in bursts, so many small ones must be able to wait here, but only a few
/// large ones. A picture therefore takes a place for each megabyte, and all but one of them are empty.
#[derive(Clone)]
pub(super) struct SavingQueue<'a>(Sender<Option<Work<'a>>>);

impl<'a> SavingQueue<'a> {
    /// The places for each saving thread, and so the most that one picture takes.
    const PLACES: usize = 8;

    /// A queue for so many threads that save pixels. With `None` it carries no pixels, and has no limit.
    fn new(threads: Option<usize>) -> (Self, Receiver<Option<Work<'a>>>) {
        let (sender, receiver) =
            threads.map_or_else(unbounded, |count| bounded(Self::PLACES * count));
        (Self(sender), receiver)
    }

    /// Waits for room. The work is dropped if the saving threads have ended.
    pub fn send(&self, work: Work<'a>) {
        let megabytes = match &work.found.pixels {
            Pixels::Picture(picture) => picture.len() >> 20,
            _ => 0,
        };
        let empty = iter::repeat_with(|| None).take(megabytes.min(Self::PLACES - 1));
        _ = empty.chain([Some(work)]).try_for_each(|place| self.0.send(place).map_err(drop));
    }
}

/// The ways into the stages. Their threads end once these have been dropped.
pub(super) struct Stages<'a> {
    /// Takes the pictures that are to be read.
    pub to_decode: Sender<Ticket<'a>>,
    /// Takes the frames that the model is to run on.
    pub to_detect: Sender<Work<'a>>,
    /// How many images must be in flight to keep every stage busy.
    pub in_flight: usize,
}

impl<'a> Stages<'a> {
    /// Starts the threads. The workers return a permit to `live_frames` for each frame of a stream.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        run: &'scope Run<'_, 'a>,
        workers: &'scope mut [Worker],
        live_frames: Receiver<()>,
        save: &'scope Save,
    ) -> Self {
        let Run { pipeline, sources, .. } = run;
        let gpu_decodes = workers.iter().all(|worker| worker.jpeg.is_some());
        let has_pictures = sources.iter().any(|source| source.kind == Kind::Picture);
        let decoders = if has_pictures { pipeline.threads.clamp(1, sources.len()) } else { 0 };
        let savers = if pipeline.keep_pixels { decoders } else { decoders.min(LABEL_WRITERS) };
        let capacities = workers.iter().map(|worker| worker.capacity(run));
        let batches = workers.iter().map(|worker| worker.detector.batch());

        let in_flight = 2 * capacities.clone().sum::<usize>() + 2 * decoders;
        let (to_decode, decoding) = unbounded();
        let (to_detect, detecting) = bounded(capacities.max().unwrap_or(1));
        let (to_save, saving) = SavingQueue::new(pipeline.keep_pixels.then_some(savers));
        // This channel is a semaphore. Sending takes a permit, and receiving returns it.
        let (hold_picture, pictures) = bounded(batches.max().unwrap_or(1));
        let inbox = Inbox { work: detecting, pictures, live_frames };

        for _ in 0..decoders {
            let tickets = decoding.clone();
            let hold_picture = hold_picture.clone();
            let next = to_detect.clone();
            scope.spawn(move || run.decode_each(&tickets, gpu_decodes, &hold_picture, &next));
        }
        for _ in 0..savers {
            let saving = saving.clone();
            scope.spawn(move || run.save_each(&saving, save));
        }
        for worker in workers {
            let inbox = inbox.clone();
            let next = to_save.clone();
            scope.spawn(move || worker.serve(run, &inbox, &next));
        }
        Self { to_decode, to_detect, in_flight }
    }
}

impl<'a> Run<'_, 'a> {
    pub(super) fn has_only_pictures(&self) -> bool {
        self.sources.iter().all(|source| source.kind == Kind::Picture)
    }

    /// The body of a decoding thread. If `gpu_decodes`, a JPEG file that suits the GPU is only read.
    fn decode_each(
        &self,
        tickets: &Receiver<Ticket<'a>>,
        gpu_decodes: bool,
        hold_picture: &Sender<()>,
        next: &Sender<Work<'a>>,
    ) {
        for ticket in tickets.iter().filter(|_| !self.is_stopped()) {
            let started = Instant::now();
            // The file's size and time are noted before it is read, so that a later change shows.
            ticket.source.stamp();
            let origin = &ticket.source.origin;
            match origin.read(&self.client, &self.picture_memory, gpu_decodes, &self.reading.cancel)
            {
                Ok(pixels) => {
                    let found = Found::new(pixels, None, started);
                    // A decoded picture is far larger than its file, so only a few may wait.
                    if found.pixels.jpeg().is_some() || hold_picture.send(()).is_ok() {
                        _ = next.send(Work { ticket, found });
                    }
                }
                // A read that was cut short by a stop is not the source's fault.
                Err(_) if self.is_stopped() => {}
                Err(reason) => ticket.answer(Step::Failed(reason.to_string())),
            }
        }
    }

    /// The body of a saving thread.
    fn save_each(&self, work: &Receiver<Option<Work>>, save: &Save) {
        for Work { ticket, mut found } in work.iter().flatten() {
            let started = Instant::now();
            let saved = save(ticket.source, &mut found);
            found.times.save = started.elapsed();
            match saved {
                Ok(Ok(())) => ticket.answer(Step::Found(found)),
                Ok(Err(reason)) => ticket.answer(Step::Failed(reason)),
                Err(error) => self.fail(error),
            }
        }
    }
}
