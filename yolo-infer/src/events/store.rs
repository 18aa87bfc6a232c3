//! The thread that stores events, and what others may see of its work.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use trt_io::{counted, printable};
use trt_media::CancellationToken;

use super::{
    Event, Settings,
    courier::{Courier, Delivery},
    log::{EVENTS, Log, Sum},
    snapshots::{self, Snapshots},
};
use crate::{
    live::Still,
    pipeline::{Error, Result},
};

/// How many frames may wait to become snapshots.
const WAITING_STILLS: usize = 8;
/// How soon the counts are saved after an event, and how often the file is looked at while none comes.
const TICK: Duration = Duration::from_secs(2);
/// At the end of a run, how long a destination may take over one event, and over all if the run was
/// cancelled.
const LAST_WAIT: Duration = Duration::from_secs(3);

/// What is on the disk, and how far each destination has come.
pub(crate) struct Ledger {
    books: Mutex<Books>,
    changed: Condvar,
}

pub(crate) struct Books {
    pub sum: Arc<Sum>,
    pub deliveries: Vec<Delivery>,
    /// Whether the run has ended, after which the folder may be another process's.
    pub(super) is_closed: bool,
}

impl Ledger {
    pub fn read(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Books)) {
        change(&mut self.read());
        self.changed.notify_all();
    }

    /// Waits until something holds, or at most for `limit`.
    pub(super) fn wait(
        &self,
        limit: Duration,
        holds: impl Fn(&Books) -> bool,
    ) -> MutexGuard<'_, Books> {
        let waited = self.changed.wait_timeout_while(self.read(), limit, |books| !holds(books));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

enum Message {
    /// A source, a rule's name, and the series of a pass over that video.
    Begin([String; 3]),
    /// The events of one frame.
    Events(Vec<Event>, Option<Still>),
    /// It is answered once all before it is on the disk.
    Flush(Sender<()>),
}

/// A folder of events that this process has to itself.
pub(crate) struct Store {
    folder: PathBuf,
    pub ledger: Arc<Ledger>,
    /// Both are `None` once the thread has ended.
    to_thread: Option<Sender<Message>>,
    thread: Option<JoinHandle<io::Result<()>>>,
    /// This channel is a semaphore. Sending takes a permit for a still, which the thread returns.
    hold_still: Sender<()>,
    _lock: File,
}

impl Store {
    /// Opens the folder, and starts to send what an earlier run has not.
    pub fn open(settings: &Settings) -> Result<Self> {
        let folder = settings.folder.clone();
        let failed = |error| failure(&settings.folder, error);
        fs::create_dir_all(&folder).map_err(failed)?;
        let lock = File::create(folder.join(".lock")).map_err(failed)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::folder_taken(
                format_args!("another process keeps its events in {}", folder.display()),
                "give each its own --events (`events::Settings::folder`)",
            ));
        }
        let log = Log::open(&folder).map_err(failed)?;
        let snapshots = Snapshots::open(&folder, settings.snapshot_limit).map_err(failed)?;
        let couriers = settings.destinations.iter().map(|it| Courier::new(&folder, it));
        let couriers = couriers.collect::<io::Result<Vec<_>>>().map_err(failed)?;
        let deliveries = couriers.iter().map(Courier::delivery).collect();
        let books = Books { sum: log.sum.clone().into(), deliveries, is_closed: false };
        let ledger = Arc::new(Ledger { books: books.into(), changed: Condvar::new() });
        for (index, courier) in couriers.into_iter().enumerate() {
            let ledger = ledger.clone();
            // It is not waited for, since a silent server would hold up the end of the run.
            thread::spawn(move || courier.run(&ledger, index));
        }
        let ((to_thread, messages), (hold_still, stills)) = (unbounded(), bounded(WAITING_STILLS));
        let writer = Writer { log, snapshots, ledger: ledger.clone(), stills };
        let thread = Some(thread::spawn(move || writer.run(&messages)));
        Ok(Self { folder, ledger, to_thread: Some(to_thread), thread, hold_still, _lock: lock })
    }

    /// Says that a rule starts on a video, with events of this series.
    pub fn begin(&mut self, source: &str, name: &str, series: &str) -> Result<()> {
        self.send(Message::Begin([source, name, series].map(String::from)))
    }

    /// Whether [`Self::add`] may be given one more still. A video waits for that, and a stream does not.
    pub fn takes_still(&self, may_wait: bool) -> bool {
        if may_wait {
            self.hold_still.send(()).is_ok()
        } else {
            self.hold_still.try_send(()).is_ok()
        }
    }

    /// Has the events of a frame stored, without waiting for that.
    pub fn add(&mut self, events: Vec<Event>, still: Option<Still>) -> Result<()> {
        self.send(Message::Events(events, still))
    }

    /// Waits until every event so far is on the disk.
    pub fn flush(&mut self) -> Result<()> {
        let (sender, done) = bounded(1);
        self.send(Message::Flush(sender))?;
        loop {
            match done.recv_timeout(CancellationToken::POLL) {
                Ok(()) => return Ok(()),
                // A thread that has failed may have left the message in its channel.
                Err(error) if error.is_timeout() && self.thread.is_some() => self.check()?,
                Err(_) => return self.stop(),
            }
        }
    }

    /// Gives the error with which the thread has ended, if it has.
    pub fn check(&mut self) -> Result<()> {
        if self.thread.as_ref().is_some_and(JoinHandle::is_finished) { self.stop() } else { Ok(()) }
    }

    /// Stores what is left, and lets each destination take what it can at once.
    pub fn close(mut self, cancel: &CancellationToken) -> Result<Arc<Sum>> {
        self.stop()?;
        let unsent =
            |books: &Books| Vec::from_iter(books.deliveries.iter().map(|it| it.unsent(&books.sum)));
        loop {
            let before = unsent(&self.ledger.read());
            let books =
                self.ledger.wait(LAST_WAIT, |books| unsent(books).iter().all(|left| *left == 0));
            if unsent(&books) == before || cancel.is_cancelled() {
                for (delivery, left) in
                    books.deliveries.iter().zip(unsent(&books)).filter(|it| it.1 > 0)
                {
                    let (events, name) = (counted(left as usize, "event"), &delivery.name);
                    tracing::warn!(
                        "{events} not yet sent to {name}, which the next run will try again"
                    );
                }
                return Ok(books.sum.clone());
            }
        }
    }

    fn send(&mut self, message: Message) -> Result<()> {
        let is_sent = self.to_thread.as_ref().is_some_and(|to| to.send(message).is_ok());
        if is_sent { Ok(()) } else { self.stop() }
    }

    fn stop(&mut self) -> Result<()> {
        self.to_thread = None;
        let ended =
            self.thread.take().map(|it| it.join().unwrap_or_else(|p| std::panic::resume_unwind(p)));
        ended.unwrap_or(Ok(())).map_err(|error| failure(&self.folder, error))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.to_thread = None;
        self.thread.take().map(JoinHandle::join);
        self.ledger.change(|books| books.is_closed = true);
    }
}

fn failure(folder: &std::path::Path, error: io::Error) -> Error {
    Error::input(
        format_args!("cannot keep events in {}: {error}", folder.display()),
        "give --events (`events::Settings::folder`) a folder of its own that can be written, and has room",
    )
}

/// What the storing thread owns.
struct Writer {
    log: Log,
    snapshots: Snapshots,
    ledger: Arc<Ledger>,
    stills: Receiver<()>,
}

impl Writer {
    fn run(mut self, messages: &Receiver<Message>) -> io::Result<()> {
        let mut unsaved_since = None;
        loop {
            let first = match messages.recv_timeout(TICK) {
                Err(error) if error.is_disconnected() => return self.log.save_counts(),
                first => first.ok(),
            };
            self.follow_rotation()?;
            if let Some(first) = first {
                // All that is waiting shares one wait for the disk.
                self.store([first].into_iter().chain(messages.try_iter().take(messages.len())))?;
                unsaved_since.get_or_insert_with(Instant::now);
            }
            if unsaved_since.take_if(|since| since.elapsed() >= TICK).is_some() {
                self.log.save_counts()?;
            }
        }
    }

    fn store(&mut self, messages: impl Iterator<Item = Message>) -> io::Result<()> {
        let (mut pictures, mut flushes) = (Vec::new(), Vec::new());
        for message in messages {
            match message {
                Message::Begin([source, name, series]) => {
                    self.log.sum.tally.begin(&source, &name, &series)
                }
                Message::Flush(done) => flushes.push(done),
                Message::Events(mut events, still) => {
                    events.retain(|event| !self.log.sum.tally.has(event));
                    let snapshot =
                        events.first().filter(|_| still.is_some()).map(snapshots::path_of);
                    for event in events {
                        tracing::info!("{}", printable(&format!("{}: {event}", event.source)));
                        self.log.add(Event { snapshot: snapshot.clone(), ..event });
                    }
                    pictures.extend(still.map(|still| (snapshot, still)));
                }
            }
        }
        // The events do not wait for their pictures to reach the disk, but only to be sent.
        self.log.commit()?;
        for (path, still) in pictures {
            if let Some(Err(why)) = path.map(|path| self.snapshots.save(&path, &still)) {
                tracing::warn!("an event has no snapshot: {why}");
            }
            _ = self.stills.try_recv();
        }
        self.publish();
        flushes.into_iter().for_each(|done| _ = done.send(()));
        Ok(())
    }

    fn follow_rotation(&mut self) -> io::Result<()> {
        if !self.log.is_rotated() {
            return Ok(());
        }
        let end = &self.log.sum.end;
        let least =
            self.ledger.read().deliveries.iter().map(|it| it.sent(end)).min_by_key(|it| it.bytes);
        let sent = least.unwrap_or(end.clone());
        let events = counted((end.lines - sent.lines) as usize, "event");
        if !self.log.reopen(sent.bytes)? {
            tracing::warn!(
                "{EVENTS} was changed with {events} unsent; only what it now holds will be sent"
            );
        }
        self.publish();
        Ok(())
    }

    fn publish(&self) {
        let sum = self.log.sum.clone().into();
        self.ledger.change(|books| books.sum = sum);
    }
}
