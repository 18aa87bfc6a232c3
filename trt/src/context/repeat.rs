//! Repeating one run as fast as the GPU allows, to measure throughput.
//!
//! Uploads, the engine and downloads each have a stream, and the next run is queued before the last
//! has ended. All runs use the same memory. That is harmless only because they are the same run: an
//! upload writes the bytes that are there already, and what is downloaded is never read.

use std::{
    collections::VecDeque,
    ptr, thread,
    time::{Duration, Instant},
};

use super::Context;
use crate::{
    Result,
    arrays::Array,
    cuda::{Queue, Stream, event::Event},
};

/// How runs follow each other.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pace {
    /// Whether each run uploads its inputs and downloads its outputs.
    pub transfers: bool,
    /// Whether a run is queued while the one before it is still on the GPU.
    pub overlap: bool,
    /// Whether the host spins while it waits for a run, and does not sleep.
    pub spin: bool,
    /// How long the host rests after each run.
    pub idle: Duration,
}

/// When the stages of one finished run began and ended.
pub(crate) struct Lap {
    /// The start and the end of the host's call to launch the engine.
    pub enqueue: [Instant; 2],
    /// When the host saw that the run had ended.
    pub ended: Instant,
    /// The start and the end of the upload, the engine and the download, counted from the origin.
    pub marks: [Duration; 6],
}

impl Context {
    /// Runs the engine on `inputs` for as long as `goes_on` says, given the number of runs so far,
    /// and passes each run's times to `done`. `origin` is an event that has happened.
    pub(crate) fn repeat(
        &mut self,
        inputs: &[Array],
        pace: Pace,
        origin: &Event,
        mut goes_on: impl FnMut(usize) -> bool,
        mut done: impl FnMut(Lap),
    ) -> Result<()> {
        // An ordinary run checks the inputs, and leaves the slots and the addresses set up for them.
        self.run(Array::as_inputs(inputs)?)?;
        assert!(self.carries.is_empty(), "a run that carries state is not the same run again");
        let engine = self.engine().clone();
        let device = engine.device();
        let Self { graphs, slots, addresses, stream, .. } = self;
        let entry = graphs.current_mut();
        let scratch = entry.raw.scratch().clone();
        // TensorRT may move an output whose shape depends on the data, so then one run must end first.
        let depth = if pace.overlap && entry.raw.can_be_replayed() { 2 } else { 1 };
        let event = if pace.spin { Event::timed } else { Event::timed_sleeping };
        let events: Vec<_> = (0..depth * 6).map(|_| event(device)).collect::<Result<_>>()?;
        let (sets, _) = events.as_chunks::<6>();

        let (input_slots, output_slots) = slots.split_at_mut(inputs.len());
        let on_device = |index: &usize| engine.placement(*index).on_device;
        let uploads: Vec<_> =
            (0..inputs.len()).filter(on_device).map(|i| &input_slots[i]).collect();
        let results = output_slots.iter_mut().filter(|slot| slot.holds_result);
        let downloads: Vec<_> =
            results.map(|slot| (ptr::from_mut(&mut slot.host[..slot.len]), &slot.device)).collect();

        let (mut upward, mut downward) = (Stream::new(device)?, Stream::new(device)?);
        let mut launch = |compute: &Queue, down: &Queue, marks: &[Event; 6]| -> Result<_> {
            marks[2].record(compute)?;
            let started = Instant::now();
            // SAFETY: the run above checked or sized every address for the entry's shapes, and
            // nothing has changed since. The memory is the context's own, which stays borrowed until
            // every scope has ended. The only writes from another stream are the uploads, and they
            // leave each byte as it was.
            unsafe { entry.enqueue(addresses, compute) }?;
            let enqueue = [started, Instant::now()];
            marks[3].record(compute)?;
            if pace.transfers {
                down.follow(&marks[3])?;
                marks[4].record(down)?;
                for &(host, buffer) in &downloads {
                    // SAFETY: the run above downloaded this many bytes from this buffer. The slots
                    // are borrowed until every scope has ended, and nothing reads them meanwhile.
                    unsafe { down.download_again(buffer, host) }?;
                }
                marks[5].record(down)?;
            }
            Ok(enqueue)
        };

        let mut turn = scratch.turn();
        turn.settle(device)?;
        stream.scope(|compute| {
            scratch.claim(compute)?;
            downward.scope(|down| {
                upward.scope(|up| {
                    let mut queued = VecDeque::with_capacity(depth);
                    for count in (0..).take_while(|&count| goes_on(count)) {
                        let marks = &sets[count % depth];
                        if pace.transfers {
                            marks[0].record(up)?;
                            uploads
                                .iter()
                                .try_for_each(|slot| up.upload(slot.bytes(), &slot.device))?;
                            marks[1].record(up)?;
                            compute.follow(&marks[1])?;
                        }
                        queued.push_back((marks, launch(compute, down, marks)?));
                        // The oldest run ends here, which frees its events for the next.
                        if queued.len() == depth
                            && let Some((marks, enqueue)) = queued.pop_front()
                        {
                            done(finish(marks, enqueue, pace, origin)?);
                        }
                        thread::sleep(pace.idle);
                    }
                    queued.into_iter().try_for_each(|(marks, enqueue)| {
                        finish(marks, enqueue, pace, origin).map(&mut done)
                    })
                })
            })
        })
    }
}

/// Waits for a run, and reads its times.
fn finish(events: &[Event; 6], enqueue: [Instant; 2], pace: Pace, origin: &Event) -> Result<Lap> {
    let (first, last) = if pace.transfers { (0, 5) } else { (2, 3) };
    events[last].wait()?;
    let ended = Instant::now();
    // CUDA gives milliseconds as an f32, which is coarse after some seconds. So only the first mark
    // is measured from the origin, and each of the others from the one before.
    let mut marks = [events[first].since(origin)?; 6];
    for index in first + 1..6 {
        marks[index] = marks[index - 1];
        if index <= last {
            marks[index] += events[index].since(&events[index - 1])?;
        }
    }
    Ok(Lap { enqueue, ended, marks })
}
