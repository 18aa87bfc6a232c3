//! Following a live source: keeping only its newest frame, and reconnecting when it is lost.
//!
//! A program that is slower than its camera then works on the present, and never falls behind.
//!
//! ```no_run
//! use trt_media::{
//!     source::{Kind, Origin, Source},
//!     video::{Reading, live::{Follower, Silence}},
//! };
//!
//! fn main() -> Result<(), trt_media::ReadError> {
//!     let source = &Source::new(Origin::Url("rtsp://camera/door".into()), Kind::Live);
//!     let reading = &Reading::default();
//!     let silence = &Silence::up_to(None);
//!     let newest = crossbeam_channel::bounded(1);
//!     let arrivals = newest.1.clone();
//!     let follower = Follower { source, stride: 1, reading, silence, is_alone: true, newest };
//!     std::thread::scope(|scope| {
//!         let following = scope.spawn(|| follower.run());
//!         for arrival in arrivals.iter().take(100) {
//!             println!("{:?}, with {} dropped", arrival.frame.size(), arrival.dropped);
//!         }
//!         reading.cancel.cancel();
//!         following.join().expect("it does not panic")
//!     })
//! }
//! ```

use std::{
    sync::Mutex,
    time::{Duration, Instant, SystemTime},
};

use crossbeam_channel::{Receiver, Sender};

use super::{Reader, Reading};
use crate::{
    ReadError,
    pixels::Pixels,
    source::{Origin, Source},
};

/// The pause before a lost stream is tried again. It doubles with each failure, up to
/// [`LONGEST_WAIT`].
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// The furthest that a stream falls behind in order to drop no frame. See [`Slack`].
const MOST_SLACK: Duration = Duration::from_millis(250);

const CSI_HELP: &str = "; check the ribbon cable, that the sensor has this size and rate, and that \
                        no other program uses it, then `sudo systemctl restart nvargus-daemon`";

/// A frame of a live source.
pub struct Arrival {
    /// The frame, as [`Reader::next_pixels`] gives it.
    pub frame: Pixels,
    /// When it was decoded.
    pub time: SystemTime,
    /// How many frames so far were replaced by a newer one before they were taken.
    pub dropped: u64,
}

/// How long it has been since any of several streams gave a frame. Their [`Follower`]s share it.
pub struct Silence {
    limit: Option<Duration>,
    since: Mutex<Instant>,
}

impl Silence {
    /// Lets all the streams be silent for `give_up_after`, counted from now and from each frame.
    /// With `None` they are tried for ever.
    pub fn up_to(give_up_after: Option<Duration>) -> Self {
        Self { limit: give_up_after, since: Mutex::new(Instant::now()) }
    }

    /// Notes that a frame has come.
    fn end(&self) {
        _ = self.since.lock().map(|mut since| *since = Instant::now());
    }

    /// How much longer the silence may last.
    fn left(&self) -> Duration {
        let lasted = self.since.lock().map_or(Duration::ZERO, |since| since.elapsed());
        self.limit.map_or(Duration::MAX, |limit| limit.saturating_sub(lasted))
    }
}

/// How long a frame may wait for the one before it to be taken.
///
/// NVDEC gives the frames of a late packet train within milliseconds, and catches up as quickly
/// after a wait. So a short wait saves frames that the program has time for. The allowance grows by
/// only a quarter of the time that passes, so a program that is always too slow gets the newest.
struct Slack {
    left: Duration,
    /// The time up to which `left` has grown.
    counted: Instant,
}

impl Slack {
    /// Sends a frame if there is room in time, and otherwise gives it back.
    fn offer(&mut self, sender: &Sender<Arrival>, arrival: Arrival) -> Option<Arrival> {
        let now = Instant::now();
        let left = MOST_SLACK.min(self.left + (now - self.counted) / 4);
        let refused = sender.send_timeout(arrival, left).err();
        *self = Self { left: left.saturating_sub(now.elapsed()), counted: now };
        refused.map(|timeout| timeout.into_inner())
    }
}

/// Reads one live source, and keeps its newest frame in a channel.
pub struct Follower<'a> {
    /// The camera or the stream.
    pub source: &'a Source,
    /// Only every so many frames are passed on. With 1, all are.
    pub stride: usize,
    /// How it is read, and the token that stops it.
    pub reading: &'a Reading,
    /// When to give up on a source that is lost.
    pub silence: &'a Silence,
    /// Whether it is the only source, and so fails if its first attempt gives no frame. One camera
    /// of many that is down is waited for instead.
    pub is_alone: bool,
    /// Both ends of a channel with room for one frame. The follower needs the receiver to take out
    /// a frame that has gone stale.
    pub newest: (Sender<Arrival>, Receiver<Arrival>),
}

impl Follower<'_> {
    /// Follows the source until it is cancelled, which is a success, or until it gives up. It logs
    /// each loss of the source as a warning.
    pub fn run(self) -> Result<(), ReadError> {
        let title = self.source.origin.shown();
        let (sender, receiver) = &self.newest;
        let mut seen = 0;
        let mut dropped = 0;
        let mut wait = FIRST_WAIT;
        let mut was_lost = false;
        let mut slack = Slack { left: MOST_SLACK, counted: Instant::now() };
        loop {
            let mut connected = None;
            let mut follow = || -> Result<(), ReadError> {
                let mut reader = Reader::open(self.source, self.reading)?;
                while let Some(frame) = reader.next_pixels()? {
                    if connected.is_none() && was_lost {
                        tracing::info!("{title}: reconnected");
                    }
                    connected.get_or_insert_with(Instant::now);
                    self.silence.end();
                    seen += 1;
                    if seen % self.stride.max(1) == 0 {
                        let mut arrival = Some(Arrival { frame, time: SystemTime::now(), dropped });
                        if reader.uses_nvdec() {
                            arrival = arrival.and_then(|arrival| slack.offer(sender, arrival));
                        }
                        if let Some(arrival) = arrival {
                            dropped += u64::from(receiver.try_recv().is_ok());
                            _ = sender.try_send(Arrival { dropped, ..arrival });
                        }
                    }
                }
                Ok(())
            };
            let why = follow().err().unwrap_or(ReadError::Unreachable("the stream ended".into()));
            if self.reading.cancel.is_cancelled() {
                return Ok(());
            }
            let help = match self.source.origin {
                Origin::Csi(_) => CSI_HELP,
                _ => "",
            };
            if seen == 0 && self.is_alone {
                return Err(if help.is_empty() {
                    why
                } else {
                    ReadError::Unreachable(format!("{why}{help}"))
                });
            }
            if self.silence.left().is_zero() {
                return Err(ReadError::GaveUp(format!(
                    "{why}, and `give_up_after` has passed{help}"
                )));
            }
            // The pause starts afresh only after a connection that lasted. A source that fails
            // again at once is left for longer each time.
            if connected.is_some_and(|since| since.elapsed() > LONGEST_WAIT) {
                wait = FIRST_WAIT;
            }
            tracing::warn!("{title}: {why}; trying again in {wait:?}");
            self.reading.cancel.sleep(wait.min(self.silence.left()));
            wait = (2 * wait).min(LONGEST_WAIT);
            was_lost = true;
            if self.reading.cancel.is_cancelled() {
                return Ok(());
            }
        }
    }
}
