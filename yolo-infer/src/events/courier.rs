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

/// After so many failures in a row, an event is also tried without its snapshot.
const TRIES_WITH_PICTURE: u32 = 2;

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
        sum.end.lines - self.sent(&sum.end).lines
    }

    /// How far it has come in the file that has this end.
    pub(super) fn sent(&self, end: &Position) -> Position {
        let Position { file, bytes, lines } = &self.sent;
        let is_within = *file == end.file && *bytes <= end.bytes && *lines <= end.lines;
        if is_within { self.sent.clone() } else { Position::default() }
    }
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
    /// How often it has failed since an event last arrived whole.
    failures: u32,
}

impl Courier {
    /// A destination of a kind that the folder has not had starts from its first event.
    pub fn new(folder: &Path, destination: &Destination) -> io::Result<Self> {
        let (kind, name) = (destination.kind(), destination.to_string());
        let bookmark = folder.join(format!("sent-to-{kind}.json"));
        let delivery =
            Delivery { kind, name, failure: None, sent: log::load(&bookmark)?.unwrap_or_default() };
        Ok(Self {
            folder: folder.into(),
            bookmark,
            link: destination.link(),
            delivery,
            failures: 0,
        })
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
        let (started, path) = (Instant::now(), self.folder.join(EVENTS));
        self.delivery.sent = self.delivery.sent(end);
        let replaced = || format!("{EVENTS} has been moved or changed");
        if !log::is_in(&path, end).unwrap_or(false) {
            return Err(replaced());
        }
        let unreadable = |error| format!("cannot read {EVENTS}: {error}");
        let mut outcome = Err(replaced());
        for line in log::lines(&path, self.delivery.sent.bytes, end.bytes).map_err(unreadable)? {
            let line = line.map_err(unreadable)?;
            // A damaged line has been warned of, and holds nothing to send.
            if let Ok(event) = serde_json::from_slice(&line) {
                self.send(&event)?;
            }
            self.delivery.sent.pass(&line);
            outcome = Ok(());
            if started.elapsed() > STRETCH || ledger.read().is_closed {
                break;
            }
        }
        outcome
    }

    /// Sends an event with its snapshot. If that keeps failing, the snapshot may be too large for the
    /// destination, and must not hold up all later events.
    fn send(&mut self, event: &Event) -> Result<(), String> {
        let path = event.snapshot.as_ref().filter(|path| is_snapshot(path));
        let jpeg = path
            .and_then(|path| fs::read(self.folder.join(path)).ok())
            .map(|it| STANDARD.encode(it));
        let has_picture = jpeg.is_some();
        let mut send = |jpeg| self.link.send(&trt_io::json::to_string(&Parcel { event, jpeg }));
        let Err(why) = send(jpeg) else {
            self.failures = 0;
            return Ok(());
        };
        self.failures = self.failures.saturating_add(1);
        if !has_picture || self.failures <= TRIES_WITH_PICTURE {
            return Err(why);
        }
        send(None)?;
        tracing::warn!("{} took an event only without its snapshot: {why}", self.delivery.name);
        Ok(())
    }
}
