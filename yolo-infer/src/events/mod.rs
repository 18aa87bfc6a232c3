//! Keeping what [lines and zones](crate::zones) have counted, and sending it on.
//!
//! ```text
//! the job -> the storing thread -> events.jsonl -> a thread for each destination -> MQTT, a webhook
//! ```
//!
//! An event is on the disk before it is counted or sent, and each destination has its own place in that
//! file. So a destination that is down loses nothing and holds up nothing. An event may be sent twice,
//! and its [`id`](Event::id) tells a repeat.
//!
//! ```no_run
//! use yolo_infer::{events, job::{Job, Settings}, pipeline::Error, track};
//!
//! let mut counting = events::Settings::new("door.toml");
//! counting.destinations.push(events::Destination::mqtt("mqtt://broker/shop/door")?);
//! let settings = Settings {
//!     sources: vec!["rtsp://camera/door".into()],
//!     track: Some(track::Settings::default()),
//!     events: Some(counting),
//!     ..Default::default()
//! };
//! Job::prepare(settings, |_download| {})?.run(|_event| Ok::<_, Error>(()))?;
//! # Ok::<(), Error>(())
//! ```

mod courier;
mod destination;
mod event;
mod log;
mod mqtt;
mod snapshots;
mod store;
mod tally;

use std::path::PathBuf;

pub use destination::Destination;
pub use event::Event;
pub(crate) use store::{Ledger, Store};
pub use tally::{Count, Totals};

/// What a job counts, and where its events go.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The file of [rules](crate::zones::parse). With a live page it need not exist yet.
    pub rules: PathBuf,
    /// The folder of the events and the counts, which one process uses at a time. For `door.toml` the
    /// default is `door.events`.
    pub folder: PathBuf,
    /// Where the events are sent. There is at most one destination of each kind.
    pub destinations: Vec<Destination>,
    /// Whether each event gets a picture. It is off by default.
    pub snapshots: bool,
    /// The most bytes of those pictures to keep. The oldest are deleted. The default is 1 GB.
    pub snapshot_limit: u64,
}

impl Settings {
    /// The settings to count by a file of rules, and to send nothing.
    pub fn new(rules: impl Into<PathBuf>) -> Self {
        let rules = rules.into();
        let folder = rules.with_extension("events");
        Self {
            rules,
            folder,
            destinations: Vec::new(),
            snapshots: false,
            snapshot_limit: 1_000_000_000,
        }
    }
}
