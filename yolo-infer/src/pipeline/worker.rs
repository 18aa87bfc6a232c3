//! An inference worker: a thread that gathers a batch, has the GPU decode its JPEG files, and runs
//! the model on it.

use std::{
    mem,
    time::{Duration, Instant},
};

use crossbeam_channel::Receiver;
use trt_media::{
    jpeg,
    pixels::{self, Pixels},
    source::Kind,
};

use super::{
    Step,
    frames::frame_of,
    run::{Run, Work},
    stages::SavingQueue,
};
use crate::{Detector, Frame, PixelFormat, Result};

/// A batch ends early once its pictures take this many bytes.
const MOST_BYTES: usize = 1 << 28;
/// Pictures are copied out of the GPU's decoder in groups of about this many bytes. Each group is one
/// wait, which is slow while the saving threads keep every core busy.
const DOWNLOAD_BYTES: usize = 1 << 23;
/// How long a worker waits for one more file for its batch.
const PATIENCE: Duration = Duration::from_millis(1);

/// What one inference worker owns. Several on one GPU overlap their decoding, uploading and running.
pub(crate) struct Worker {
    pub detector: Detector,
    pub jpeg: Option<jpeg::Decoder>,
}

/// The queue from which all inference workers take their work.
#[derive(Clone)]
pub(super) struct Inbox<'a> {
    pub work: Receiver<Work<'a>>,
    /// It holds a permit for each decoded picture in the queue.
    pub pictures: Receiver<()>,
    /// It holds a permit for each frame of a stream that the model has not yet run on.
    pub live_frames: Receiver<()>,
}

impl<'a> Inbox<'a> {
    /// Returns the permit of work that has just left the queue.
    fn taken(&self, work: Work<'a>) -> Work<'a> {
        if matches!(work.found.pixels, Pixels::Picture(_)) {
            _ = self.pictures.try_recv();
        }
        work
    }
}

/// For each image of a batch, its index in the GPU's JPEG decoder, if that holds its pixels.
type Slots = Vec<Option<usize>>;

impl Worker {
    /// How many images it takes at once. The GPU's decoder wants more than the model's batch.
    pub(super) fn capacity(&self, run: &Run) -> usize {
        let least = match &self.jpeg {
            Some(decoder) if run.has_only_pictures() => decoder.batch(),
            // Twice this many video frames may be in flight, each with all its pixels.
            Some(decoder) => decoder.batch() / 8,
            None => 1,
        };
        least.next_multiple_of(self.detector.batch())
    }

    /// The body of its thread.
    pub(super) fn serve<'a>(&mut self, run: &Run, inbox: &Inbox<'a>, next: &SavingQueue<'a>) {
        let capacity = self.capacity(run);
        // A full batch takes no longer than any other. Files are read so fast that it is worth a short
        // wait, but a frame must not be delayed.
        let reads_fast = self.jpeg.is_some() && run.has_only_pictures();
        let one_more = || match reads_fast {
            true => inbox.work.recv_timeout(PATIENCE).ok(),
            false => inbox.work.try_recv().ok(),
        };
        let arrivals = || inbox.work.iter().map(|work| inbox.taken(work));
        for first in arrivals().take_while(|_| !run.is_stopped()) {
            let mut bytes = pixels::rgb_len(first.found.pixels.size());
            let mut batch = vec![first];
            while batch.len() < capacity
                && bytes < MOST_BYTES
                && let Some(more) = one_more()
            {
                bytes += pixels::rgb_len(more.found.pixels.size());
                batch.push(inbox.taken(more));
            }
            let slots = self.decode(run, &mut batch);
            let outcome = slots.and_then(|slots| {
                self.detect(&mut batch, &slots)?;
                self.pass_on(run, inbox, batch, &slots, next)
            });
            outcome.unwrap_or_else(|error| run.fail(error));
        }
        // After a stop it discards what still comes, so that no earlier stage blocks.
        arrivals().for_each(|_| _ = inbox.live_frames.try_recv());
    }

    /// Decodes the batch's JPEG files on the GPU, and on the CPU any that the GPU refuses. A file
    /// that neither can decode is reported, and leaves the batch.
    fn decode(&mut self, run: &Run, batch: &mut Vec<Work>) -> Result<Slots> {
        let files: Vec<_> = batch.iter().filter_map(|work| work.found.pixels.jpeg()).collect();
        let (Some(decoder), count @ 1..) = (&mut self.jpeg, files.len()) else {
            return Ok(vec![None; batch.len()]);
        };
        let started = Instant::now();
        let mut decoded = decoder.decode(&files)?.into_iter().enumerate();
        let time_each = started.elapsed() / count as u32;
        let mut slots = Vec::new();
        for Work { ticket, mut found } in mem::take(batch) {
            let mut slot = None;
            if let Some(file) = found.pixels.jpeg() {
                found.times.read += time_each;
                slot = decoded.next().and_then(|(index, is_decoded)| is_decoded.then_some(index));
                if slot.is_none() {
                    match file.decode_on_cpu(&run.picture_memory) {
                        Ok(picture) => found.pixels = Pixels::Picture(picture),
                        Err(reason) => {
                            ticket.answer(Step::Failed(reason.to_string()));
                            continue;
                        }
                    }
                }
            }
            batch.push(Work { ticket, found });
            slots.push(slot);
        }
        Ok(slots)
    }

    /// Runs the model on every image, as many at a time as it takes.
    fn detect(&mut self, images: &mut [Work], slots: &[Option<usize>]) -> Result<()> {
        let size = self.detector.batch();
        for (batch, slots) in images.chunks_mut(size).zip(slots.chunks(size)) {
            let frames = (batch.iter().zip(slots))
                .map(|(work, &slot)| frame_in(&work.found.pixels, self.jpeg.as_ref().zip(slot)))
                .collect::<Result<Vec<_>>>()?;
            let started = Instant::now();
            let all = self.detector.detect_batch(&frames)?;
            let time_each = started.elapsed() / batch.len() as u32;
            for (work, detections) in batch.iter_mut().zip(all) {
                work.found.detections = detections;
                work.found.times.detect = time_each;
            }
        }
        Ok(())
    }

    /// Sends the pictures to the saving threads, with their pixels only if those are wanted. A frame
    /// goes straight to the caller, since a video must be saved in order.
    fn pass_on<'a>(
        &mut self,
        run: &Run,
        inbox: &Inbox,
        batch: Vec<Work<'a>>,
        slots: &[Option<usize>],
        next: &SavingQueue<'a>,
    ) -> Result<()> {
        let mut downloaded = Vec::new().into_iter();
        for (index, Work { ticket, mut found }) in batch.into_iter().enumerate() {
            if ticket.source.kind == Kind::Live {
                _ = inbox.live_frames.try_recv();
            }
            match (&found.pixels, &mut self.jpeg) {
                _ if found.moment.is_some() => {
                    run.answer_frame(Work { ticket, found });
                    continue;
                }
                (pixels, _) if !run.pipeline.keep_pixels => {
                    found.pixels = Pixels::Gone(pixels.size())
                }
                (Pixels::Jpeg(_), Some(decoder)) => {
                    if downloaded.len() == 0 {
                        let group = first_group(decoder, &slots[index..]);
                        downloaded = decoder.download(&group, &run.picture_memory)?.into_iter();
                    }
                    found.pixels = Pixels::Picture(downloaded.next().expect("it has a slot"));
                }
                _ => {}
            }
            next.send(Work { ticket, found });
        }
        Ok(())
    }
}

/// The first of these slots, and as many more as make up [`DOWNLOAD_BYTES`].
fn first_group(decoder: &jpeg::Decoder, slots: &[Option<usize>]) -> Vec<usize> {
    let mut bytes = 0;
    let has_room = |slot: &usize| {
        let before = bytes;
        bytes += decoder.pixels(*slot).len();
        before < DOWNLOAD_BYTES
    };
    slots.iter().flatten().copied().take_while(has_room).collect()
}

/// An image as the detector takes it: from a slot of the GPU's decoder, or else from its own pixels.
fn frame_in<'a>(
    pixels: &'a Pixels,
    on_gpu: Option<(&'a jpeg::Decoder, usize)>,
) -> Result<Frame<'a>> {
    let Some((decoder, slot)) = on_gpu else { return frame_of(pixels) };
    let (width, height) = pixels.size();
    let plane = (decoder.pixels(slot), 3 * width as usize);
    Frame::from_device_planes(&[plane], width, height, PixelFormat::Rgb)
}
