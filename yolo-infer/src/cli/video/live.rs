//! Following a live source: keeping only its newest frame, and reconnecting.

use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender};

use super::Reader;
use crate::{interrupt, pixels::VideoFrame, source::Source};

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub struct Arrival {
    pub frame: VideoFrame,
    pub time: SystemTime,
    /// How many frames so far were replaced by a newer one before their turn.
    pub dropped: u64,
}

pub struct Follower<'a> {
    pub source: &'a Source,
    pub stride: usize,
    pub patience: Duration,
    /// Whether it must answer at once. One camera of many that is down holds up nothing.
    pub is_alone: bool,
    /// Both ends of a channel with room for one.
    pub newest: (Sender<Arrival>, Receiver<Arrival>),
}

impl Follower<'_> {
    /// Goes on until the run stops.
    pub fn run(self) -> Result<(), String> {
        let title = self.source.origin.title();
        let (mut seen, mut dropped, mut wait, mut was_lost) = (0, 0, FIRST_WAIT, false);
        loop {
            let mut connected = None;
            let mut follow = || -> Result<(), String> {
                let mut reader = Reader::open(self.source, self.patience)?;
                while let Some(frame) = reader.next()? {
                    if connected.is_none() && was_lost {
                        tracing::info!("{title}: reconnected");
                    }
                    connected.get_or_insert_with(Instant::now);
                    seen += 1;
                    if seen % self.stride == 0 {
                        dropped += u64::from(self.newest.1.try_recv().is_ok());
                        _ = self.newest.0.try_send(Arrival {
                            frame,
                            time: SystemTime::now(),
                            dropped,
                        });
                    }
                }
                Ok(())
            };
            let why = follow().err().unwrap_or("the stream ended".into());
            if interrupt::is_requested() {
                return Ok(());
            }
            if seen == 0 && self.is_alone {
                return Err(why);
            }
            // One that fails again at once is given longer each time.
            if connected.is_some_and(|since| since.elapsed() > LONGEST_WAIT) {
                wait = FIRST_WAIT;
            }
            tracing::warn!("{title}: {why}; trying again in {wait:?}");
            interrupt::sleep(wait);
            (wait, was_lost) = ((2 * wait).min(LONGEST_WAIT), true);
            if interrupt::is_requested() {
                return Ok(());
            }
        }
    }
}
