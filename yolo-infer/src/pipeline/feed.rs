//! The feeder: the thread that puts pictures and frames into the pipeline, and so sets their order.

use std::{
    thread,
    time::{Instant, UNIX_EPOCH},
};

use crossbeam_channel::{Receiver, Select, Sender, bounded};
use trt_media::{
    CancellationToken,
    source::{Kind, Source},
    video::live::{Arrival, Follower, Silence},
};

use super::{
    Found, Moment, Step,
    run::{Answer, Run, Ticket, Work},
    videos::Turns,
};

/// Each of its functions returns `None` once the run has stopped.
pub(super) struct Feeder<'p, 'a> {
    pub run: &'p Run<'p, 'a>,
    /// Where the caller will find each answer, in order.
    pub to_caller: Sender<Receiver<Answer<'a>>>,
    pub to_decode: Sender<Ticket<'a>>,
    pub to_detect: Sender<Work<'a>>,
    /// Takes a permit for a stream's frame, which the inference worker returns.
    pub hold_live_frame: Sender<()>,
    pub turns: Turns,
}

impl<'a> Feeder<'_, 'a> {
    /// Feeds the pictures and videos in turn, and then the streams together.
    pub fn feed(self) -> Option<()> {
        let mut streams = Vec::new();
        // A server may drop a connection that waits long, so only files are read side by side.
        let is_file =
            |source: &Source| source.kind == Kind::Video && source.origin.path().is_some();
        for group in self.run.sources.chunk_by(|one, next| is_file(one) && is_file(next)) {
            let source = group[0];
            match source.kind {
                Kind::Picture => self.to_decode.send(self.ticket(source)?).ok()?,
                Kind::Video => self.videos(group)?,
                Kind::Live => streams.push(source),
            }
        }
        if streams.is_empty() { Some(()) } else { self.streams(&streams) }
    }

    /// Reserves the next place in the order, and waits if too much is in flight.
    fn reserve(&self) -> Option<Sender<Answer<'a>>> {
        let (reply, answer) = bounded(1);
        (!self.run.is_stopped() && self.to_caller.send(answer).is_ok()).then_some(reply)
    }

    pub(super) fn ticket(&self, source: &'a Source) -> Option<Ticket<'a>> {
        Some(Ticket { source, reply: self.reserve()? })
    }

    /// Follows each stream on a thread of its own, until the run stops or one of them gives up.
    fn streams(&self, streams: &[&'a Source]) -> Option<()> {
        let silence = &Silence::up_to(self.run.pipeline.give_up_after);
        let reading = &self.run.reading;
        let stride = self.run.pipeline.frame_stride;
        let is_alone = streams.len() == 1;
        thread::scope(|scope| {
            let start = |&source| {
                let newest = bounded(1);
                let arriving = newest.1.clone();
                let follower = Follower { source, stride, reading, silence, is_alone, newest };
                (arriving, scope.spawn(move || follower.run()))
            };
            let (arriving, followers): (Vec<_>, Vec<_>) = streams.iter().map(start).unzip();
            let unused_reply = self.feed_newest(streams, &arriving);
            reading.cancel.cancel();
            let mut ends = followers.into_iter().zip(streams);
            let (reason, source) =
                ends.find_map(|(follower, &source)| Some((follower.join().ok()?.err()?, source)))?;
            Ticket { source, reply: unused_reply? }.answer(Step::Failed(reason.to_string()));
            Some(())
        })
    }

    /// Feeds the newest frame of each stream in turn. When a stream gives up, this returns the place
    /// that it has reserved, in which to report that.
    fn feed_newest(
        &self,
        streams: &[&'a Source],
        arriving: &[Receiver<Arrival>],
    ) -> Option<Sender<Answer<'a>>> {
        let mut numbers = Vec::from_iter(streams.iter().map(|stream| stream.first_frame));
        let mut ready = Select::new();
        arriving.iter().for_each(|stream| _ = ready.recv(stream));
        let mut current = 0;
        loop {
            // The frame is chosen last, when there is room for it, so that it does not grow stale.
            let reply = self.reserve()?;
            while self.hold_live_frame.send_timeout((), CancellationToken::POLL).is_err() {
                if self.run.is_stopped() {
                    return None;
                }
            }
            let arrival = loop {
                if self.run.is_stopped() {
                    return None;
                }
                let turns = (1..=streams.len()).map(|step| (current + step) % streams.len());
                let mut tried = turns.map(|index| (index, arriving[index].try_recv()));
                match tried.find(|(_, got)| !got.as_ref().is_err_and(|error| error.is_empty())) {
                    Some((index, Ok(arrival))) => {
                        current = index;
                        break arrival;
                    }
                    Some((_, Err(_disconnected))) => return Some(reply),
                    None => _ = ready.ready_timeout(CancellationToken::POLL),
                }
            };
            let seconds = arrival.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            let moment =
                Moment { frame: numbers[current], seconds, dropped: Some(arrival.dropped) };
            numbers[current] += 1;
            let found = Found::new(arrival.frame, Some(moment), Instant::now());
            let ticket = Ticket { source: streams[current], reply };
            self.to_detect.send(Work { ticket, found }).ok()?;
        }
    }
}
