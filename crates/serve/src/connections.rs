//! The open connections and their deadlines.
//!
//! A connection that keeps the server waiting is closed when its time is up, or sooner if a new one
//! needs its slot. One with a request that is queued or running never loses its slot.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{self, Instant},
};

/// How long a client may leave a reply unread.
const REPLY_PATIENCE: Duration = Duration::from_secs(20);
/// A connection keeps its slot for at least this long, so that many prompt clients do not
/// push each other out before their requests are read.
const GRACE: Duration = Duration::from_millis(250);
/// How often to look for a free slot while there is none.
const PAUSE: Duration = Duration::from_millis(10);
/// How often a connection's deadlines are checked.
const TICK: Duration = Duration::from_millis(500);

/// All open connections.
pub(crate) struct Connections {
    open: Mutex<HashMap<u64, Arc<Client>>>,
    most: usize,
    next_key: AtomicU64,
    is_draining: AtomicBool,
}

/// One connection.
pub(crate) struct Client {
    requests: Mutex<Requests>,
    /// Tells the connection's task to end. That task has the only receiver.
    evict: watch::Sender<()>,
}

/// The requests in progress on a connection. HTTP/2 has many at once.
struct Requests {
    phases: HashMap<u64, Phase>,
    next_key: u64,
    /// When the last one ended.
    idle_since: Instant,
}

/// Who is waiting for whom in one request.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    /// The server has waited since this time for the client to send.
    Receiving(Instant),
    /// It is queued or running, which is no fault of the client's.
    Served,
    /// The server has waited since this time for the client to read.
    Replying(Instant),
}

/// A request's entry in its connection, from its headers until its reply has been written.
pub(crate) struct Exchange {
    client: Arc<Client>,
    key: u64,
}

/// A connection's entry in [`Connections`], which is removed when this is dropped.
pub(crate) struct Slot {
    connections: Arc<Connections>,
    key: u64,
    evicted: watch::Receiver<()>,
    pub client: Arc<Client>,
}

/// Locks a mutex whose data is whole between any two statements.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connections {
    pub fn new(most: usize) -> Arc<Self> {
        let (open, next_key, is_draining) = Default::default();
        Arc::new(Self { open, most, next_key, is_draining })
    }

    pub fn count(&self) -> usize {
        lock(&self.open).len()
    }

    /// From now on, a connection with no request in progress is closed within a second.
    #[cfg(feature = "server")]
    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// Gives a new connection a slot.
    pub fn add(self: &Arc<Self>) -> Slot {
        let requests = Requests { phases: HashMap::new(), next_key: 0, idle_since: Instant::now() };
        let (evict, evicted) = watch::channel(());
        let client = Arc::new(Client { requests: Mutex::new(requests), evict });
        let key = self.next_key.fetch_add(1, Relaxed);
        lock(&self.open).insert(key, client.clone());
        Slot { connections: self.clone(), key, evicted, client }
    }

    /// Closes stale connections until there are no more than the limit.
    pub async fn make_room(&self) {
        while self.count() > self.most {
            self.close_the_stalest().await;
        }
    }

    /// Closes the connection that has kept the server waiting longest, or pauses if none may be
    /// closed yet.
    pub async fn close_the_stalest(&self) {
        let stalest = lock(&self.open)
            .values()
            .filter_map(|client| Some((lock(&client.requests).waiting_since()?, client.clone())))
            .min_by_key(|(since, _)| *since);
        match stalest {
            Some((since, client)) if since.elapsed() >= GRACE => {
                client.evict.send_replace(());
                client.evict.closed().await;
            }
            _ => time::sleep(PAUSE).await,
        }
    }
}

impl Requests {
    /// When the client last did anything, or `None` if it is waiting for the server.
    fn waiting_since(&self) -> Option<Instant> {
        self.phases.values().try_fold(self.idle_since, |latest, phase| match *phase {
            Phase::Receiving(since) | Phase::Replying(since) => Some(latest.max(since)),
            Phase::Served => None,
        })
    }

    /// Whether the connection must be closed. A late body is not among the reasons, since only its
    /// own request is refused.
    fn is_overdue(&self, is_draining: bool) -> bool {
        let is_unread =
            |phase| matches!(phase, &Phase::Replying(since) if since.elapsed() > REPLY_PATIENCE);
        let is_idle = self.phases.is_empty() && self.idle_since.elapsed() > TICK;
        is_draining && is_idle || self.phases.values().any(is_unread)
    }
}

impl Client {
    /// Notes that the headers of a request have come.
    pub fn begin(self: &Arc<Self>) -> Arc<Exchange> {
        let mut requests = lock(&self.requests);
        let key = requests.next_key;
        requests.next_key += 1;
        requests.phases.insert(key, Phase::Receiving(Instant::now()));
        Arc::new(Exchange { client: self.clone(), key })
    }
}

impl Exchange {
    /// Moves on to a phase. Once the reply has begun, what becomes of the body no longer counts.
    pub fn enter(&self, next: Phase) {
        lock(&self.client.requests).phases.entry(self.key).and_modify(|phase| {
            if !matches!(phase, Phase::Replying(_)) || matches!(next, Phase::Replying(_)) {
                *phase = next;
            }
        });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut requests = lock(&self.client.requests);
        requests.phases.remove(&self.key);
        requests.idle_since = Instant::now();
    }
}

impl Slot {
    /// Drives a connection until it ends, must give up its slot, or is overdue.
    pub async fn hold(mut self, connection: impl Future) {
        let overdue = async {
            while !lock(&self.client.requests)
                .is_overdue(self.connections.is_draining.load(Relaxed))
            {
                time::sleep(TICK).await;
            }
        };
        tokio::select! {
            _ = connection => {}
            _ = self.evicted.changed() => {}
            () = overdue => {}
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.connections.open).remove(&self.key);
    }
}
