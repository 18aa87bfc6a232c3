//! The thread that sends the stored events to one destination, in order, until each is acknowledged.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;

use super::{
    Destination, Event, Ledger,
    destination::Link,
    log::{self, EVENTS, Position, Sum},
    snapshots::is_snapshot,
};

/// The first and the longest pause after a failure.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(15)];
/// How long it sends before it notes how far it has come. After a crash, that much is sent again.
const STRETCH: Duration = Duration::from_millis(500);

/// How far a destination has come.
#[derive(Debug, Clone)]
pub(crate) struct Delivery {
    /// `mqtt` or `webhook`.
    pub kind: &'static str,
    /// The destination, as messages show it.
    pub name: String,
    /// Why the last event did not arrive, if it did not.
    pub failure: Option<String>,
    sent: Position,
}

impl Delivery {
    /// How many events it has yet to get.
    pub fn unsent(&self, sum: &Sum) -> u64 {
        sum.end.lines - if is_within(&self.sent, &sum.end) { self.sent.lines } else { 0 }
    }
}

fn is_within(place: &Position, end: &Position) -> bool {
    place.file == end.file && place.bytes <= end.bytes && place.lines <= end.lines
}

/// An event as it is sent.
#[derive(Serialize)]
struct Parcel<'a> {
    #[serde(flatten)]
    event: &'a Event,
    /// Its snapshot, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    jpeg: Option<String>,
}

pub(super) struct Courier {
    folder: PathBuf,
    /// The file that keeps [`Delivery::sent`].
    bookmark: PathBuf,
    link: Link,
    delivery: Delivery,
}

impl Courier {
    /// A destination of a kind that the folder has not had starts from its first event.
    pub fn new(folder: &Path, destination: &Destination) -> io::Result<Self> {
        let (kind, name) = (destination.kind(), destination.to_string());
        let bookmark = folder.join(format!("sent-to-{kind}.json"));
        let delivery =
            Delivery { kind, name, failure: None, sent: log::load(&bookmark)?.unwrap_or_default() };
        Ok(Self { folder: folder.into(), bookmark, link: destination.link(), delivery })
    }

    pub fn delivery(&self) -> Delivery {
        self.delivery.clone()
    }

    /// The body of its thread. `index` is its place among the ledger's deliveries.
    pub fn run(mut self, ledger: &Ledger, index: usize) {
        let mut pause = PAUSES[0];
        loop {
            let books = ledger
                .wait(PAUSES[1], |books| books.is_closed || self.delivery.unsent(&books.sum) > 0);
            let (is_closed, sum) = (books.is_closed, books.sum.clone());
            drop(books);
            if is_closed {
                return;
            } else if self.delivery.unsent(&sum) == 0 {
                continue;
            }
            let before = self.delivery.sent.clone();
            let mut outcome = self.send_up_to(&sum.end, ledger);
            if self.delivery.sent != before && !ledger.read().is_closed {
                let saved = log::save(&self.bookmark, &self.delivery.sent);
                outcome = outcome
                    .and(saved.map_err(|error| format!("{}: {error}", self.bookmark.display())));
            }
            let name = &self.delivery.name;
            match (&outcome, &self.delivery.failure) {
                (Err(why), earlier) if earlier.as_ref() != Some(why) => {
                    tracing::warn!(
                        "cannot send events to {name}: {why}; they are kept, and tried again"
                    );
                }
                (Ok(()), Some(_)) => tracing::info!("{name} takes events again"),
                _ => {}
            }
            self.delivery.failure = outcome.err();
            ledger.change(|books| books.deliveries[index] = self.delivery());
            pause = if self.delivery.failure.is_some() {
                drop(ledger.wait(pause, |books| books.is_closed));
                (2 * pause).min(PAUSES[1])
            } else {
                PAUSES[0]
            };
        }
    }

    /// Sends events for a [`STRETCH`], or until one fails.
    fn send_up_to(&mut self, end: &Position, ledger: &Ledger) -> Result<(), String> {
        let (started, sent) = (Instant::now(), &mut self.delivery.sent);
        if !is_within(sent, end) {
            *sent = Position::default();
        }
        let unreadable = |error| format!("cannot read {EVENTS}: {error}");
        let mut outcome = Err(format!("{EVENTS} has been cut"));
        for line in
            log::lines(&self.folder.join(EVENTS), sent.bytes, end.bytes).map_err(unreadable)?
        {
            let line = line.map_err(unreadable)?;
            // A damaged line has been warned of, and holds nothing to send.
            if let Ok(event) = &serde_json::from_slice::<Event>(&line) {
                let path = event.snapshot.as_ref().filter(|path| is_snapshot(path));
                let jpeg = path.and_then(|path| fs::read(self.folder.join(path)).ok());
                let parcel = Parcel { event, jpeg: jpeg.map(|bytes| STANDARD.encode(bytes)) };
                self.link.send(&trt_io::json::to_string(&parcel))?;
            }
            sent.pass(&line);
            outcome = Ok(());
            if started.elapsed() > STRETCH || ledger.read().is_closed {
                break;
            }
        }
        outcome
    }
}
