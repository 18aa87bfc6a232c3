//! A server's life: listening, warming up, serving, and shutting down.

mod handle;
mod metrics;
mod settings;

use std::{
    io,
    net::SocketAddr,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, atomic::Ordering::SeqCst},
    thread,
    time::Duration,
};

use hyper_util::server::graceful::GracefulShutdown;
use tokio::{
    net::TcpListener,
    runtime::{self, Runtime},
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    task::JoinSet,
    time,
};

use self::handle::Shared;
pub use self::{
    handle::{Alarm, Handle},
    metrics::{Counter, Gauge, Histogram, Metrics},
    settings::{KEY_VARIABLE, Listener, Settings},
};
use crate::{
    Error,
    budget::Budget,
    connections::Connections,
    guard,
    listener::{Entrance, bind},
};

/// How much longer than a request's timeout a shutdown waits, for bodies and replies to pass.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(30);

/// Serves routers on one or more ports, with a thread for each core. `E` is the command's error.
///
/// ```no_run
/// use axum::{Router, routing::post};
/// use trt_serve::{Error, Listener, Payload, Server, Settings, Transport};
///
/// let mut server = Server::<Error>::new(Settings::default())?;
/// let router = Router::new()
///     .route("/length", post(async |Payload(body)| body.len().to_string()))
///     .route("/metrics", server.handle().metrics_route());
/// let address = server.listen(Listener {
///     address: ([127, 0, 0, 1], 8000).into(),
///     transport: Transport::Http1,
///     router,
///     is_open: |_path| false,
///     refuse: |refusal, _path| refusal.json(),
/// })?;
/// println!("listening on http://{address}");
/// // A real command opens its models in the first function.
/// server.run(|| Ok(()), || println!("ready"))?;
/// # Ok::<(), Error>(())
/// ```
pub struct Server<E> {
    key: Option<String>,
    body_bytes: usize,
    listeners: Vec<(TcpListener, Entrance)>,
    alarm: Alarm<E>,
    /// `Ok` when the models are warm, and `Err` for each failure.
    events: UnboundedReceiver<Result<(), E>>,
    runtime: Runtime,
}

impl<E: From<Error> + Send + 'static> Server<E> {
    /// A server that does not listen yet.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let shared = Shared {
            has_started: false.into(),
            is_stopping: false.into(),
            timeout: settings.timeout,
            metrics: Metrics::default(),
            budget: Budget::new(
                settings.bytes_in_flight.max(settings.body_bytes.saturating_mul(2)),
            ),
            connections: Connections::new(settings.connections),
        };
        let (sender, events) = unbounded_channel();
        let runtime = runtime::Builder::new_multi_thread().thread_name("http").enable_all().build();
        Ok(Self {
            key: settings.resolve_key()?,
            body_bytes: settings.body_bytes,
            listeners: Vec::new(),
            alarm: Alarm { handle: Handle(Arc::new(shared)), events: sender },
            events,
            runtime: runtime.map_err(Error::Start)?,
        })
    }

    /// The server's state, for the handlers.
    pub fn handle(&self) -> Handle {
        self.alarm.handle.clone()
    }

    /// What stops the server after a GPU fault.
    pub fn alarm(&self) -> Alarm<E> {
        self.alarm.clone()
    }

    /// Takes a port, and returns its address. Clients are answered once [`Server::run`] is called.
    pub fn listen(&mut self, listener: Listener) -> Result<SocketAddr, Error> {
        let Listener { address, transport, router, is_open, refuse } = listener;
        let (socket, address) = self.runtime.block_on(async { bind(address) })?;
        let (key, handle) = (self.key.clone(), self.handle());
        let is_on_loopback = address.ip().is_loopback();
        if key.is_none() && !is_on_loopback {
            tracing::warn!("anyone who can reach {address} may use it; set {KEY_VARIABLE}");
        }
        let entrance = Entrance {
            transport,
            router,
            admit: Box::new(move |request| match is_open(request.uri.path()) {
                true => Ok(()),
                false => guard::check_client(request, key.as_deref(), is_on_loopback),
            }),
            body_bytes: self.body_bytes,
            budget: handle.0.budget.clone(),
            connections: handle.0.connections.clone(),
            finish: Box::new(move |outcome, path| {
                let status = outcome.as_ref().map_or_else(|it| it.status, |it| it.status());
                if !status.is_success() {
                    let help = "Requests that were refused or failed, by HTTP status.";
                    let labels = [("status", status.as_str())];
                    handle.metrics().counter("trt_refusals_total", help, &labels).add(1);
                }
                outcome.unwrap_or_else(|refusal| refuse(refusal, path))
            }),
        };
        self.listeners.push((socket, entrance));
        Ok(address)
    }

    /// Serves until SIGINT or SIGTERM comes, `start` fails, or the [`Alarm`] is raised. It then
    /// closes the ports, answers the requests that have begun, and drops the routers.
    ///
    /// `start` opens the models and warms them up, on a thread of its own. Until it returns, the
    /// server answers but is not ready, and a signal ends the process at once. `announce` is called
    /// when the server has become ready.
    pub fn run(
        self,
        start: impl FnOnce() -> Result<(), E> + Send + 'static,
        announce: impl FnOnce(),
    ) -> Result<(), E> {
        let Self { listeners, alarm, mut events, runtime, .. } = self;
        let shared = alarm.handle.0.clone();
        let start = move || {
            let started = panic::catch_unwind(AssertUnwindSafe(start));
            alarm.events.send(started.unwrap_or_else(|_| Err(Error::Panicked.into())))
        };
        thread::Builder::new().spawn(start).map_err(Error::Start)?;

        let routers = Vec::from_iter(listeners.iter().map(|(_, it)| it.router.clone()));
        let outcome = runtime.block_on(async {
            let graceful = Arc::new(GracefulShutdown::new());
            let mut accepting = JoinSet::new();
            for (socket, entrance) in listeners {
                accepting.spawn(entrance.accept(socket, graceful.clone()));
            }
            let mut signals = Signals::default();
            let serve = async {
                events.recv().await.transpose()?;
                signals.catch().map_err(Error::Start)?;
                shared.has_started.store(true, SeqCst);
                announce();
                tokio::select! {
                    Some(failure) = events.recv() => failure,
                    () = signals.next() => Ok(()),
                }
            };
            let served: Result<(), E> = serve.await;

            shared.is_stopping.store(true, SeqCst);
            shared.connections.drain();
            accepting.shutdown().await;
            let graceful = Arc::into_inner(graceful).expect("the tasks that shared it have ended");
            let patience = shared.timeout.saturating_add(SHUTDOWN_PATIENCE);
            let is_drained = tokio::select! {
                drained = time::timeout(patience, graceful.shutdown()) => drained.is_ok(),
                () = signals.next() => false,
            };
            // A request may also have met a fault during the shutdown.
            served.and(events.try_recv().unwrap_or(Ok(())))?;
            if is_drained { Ok(()) } else { Err(Error::Unanswered.into()) }
        });
        // After a clean end, the models get as long as they need to save their compiled kernels.
        // After any other, they may be stuck.
        let kept = outcome.is_ok().then(|| routers.clone());
        runtime.spawn_blocking(|| drop(routers));
        // Blocking work that no client waits for, such as a build, must not hold up the exit.
        runtime.shutdown_timeout(Duration::from_secs(1));
        drop(kept);
        outcome
    }
}

/// SIGINT and SIGTERM, once they are being caught.
#[derive(Default)]
struct Signals(Option<[Signal; 2]>);

impl Signals {
    fn catch(&mut self) -> io::Result<()> {
        self.0 = Some([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
        Ok(())
    }

    /// Waits for either signal, which takes for ever if they are not being caught.
    async fn next(&mut self) {
        let Some([interrupt, terminate]) = &mut self.0 else { return std::future::pending().await };
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}
