//! The server's life: listening, accepting connections, and shutting down.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service as _, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc::unbounded_channel,
    time,
};

use crate::{
    Error, Queue,
    connections::{Connections, Slot},
    queue::{self, Event},
    routes::{self, Service},
};

/// How long a client has to send its headers, counted from when it connects or gets its last reply.
/// It then has as long again to send the body.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
/// How long a client has to read a reply, and to send the headers of its next request.
const REPLY_PATIENCE: Duration = Duration::from_secs(20);
/// How long a shutdown waits for the requests that have begun.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(30);
/// How many connections there may be beyond the queue's length. A new one then closes the stalest.
const SPARE_CONNECTIONS: usize = 512;

/// The settings of a server. The [crate's first page](crate) has an example.
#[derive(Debug, Clone, Copy)]
pub struct Server {
    /// Where it listens. With port 0 the system chooses a port, which is logged.
    pub address: SocketAddr,
    /// The paths that a model may serve by `POST`, each starting with `/`.
    ///
    /// The server listens before the model is open, so [`Queue::ready`] says which one it serves.
    pub routes: &'static [&'static str],
    /// The most requests that may be waiting or running. Any more are refused.
    pub queue_length: usize,
    /// The most bytes in a request's body.
    pub max_body_bytes: usize,
    /// Makes the message for a request to one of the routes that the model does not serve.
    pub wrong_route: fn(served: &str, asked: &str) -> String,
}

impl Server {
    /// Serves until a signal comes, `work` fails, or it calls [`Queue::shut_down`].
    ///
    /// `work` runs on a thread of its own. It opens the model, calls [`Queue::ready`], and replies
    /// to requests until [`Queue::next_batch`] gives no more.
    pub fn run<E: From<Error> + Send + 'static>(
        self,
        work: impl FnOnce(&Queue<E>) -> Result<(), E> + Send + 'static,
    ) -> Result<(), E> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(Error::Start)?.block_on(self.serve(work))
    }

    async fn serve<E: From<Error> + Send + 'static>(
        self,
        work: impl FnOnce(&Queue<E>) -> Result<(), E> + Send + 'static,
    ) -> Result<(), E> {
        let (listener, address) =
            listen(self.address).map_err(|error| Error::Listen { address: self.address, error })?;
        tracing::info!("listening on http://{address}");

        let (sender, mut events) = unbounded_channel();
        let (admission, queue) = queue::bounded(self.queue_length, sender);
        let workers =
            thread::spawn(move || work(&queue).unwrap_or_else(|error| queue.shut_down(error)));
        let service =
            Arc::new(Service { settings: self, served: OnceLock::new(), queue: admission });
        let router = routes::router(service.clone());
        let connections = Arc::<Connections>::default();
        let graceful = GracefulShutdown::new();
        let mut signals = Signals::default();
        let outcome = loop {
            let accept = async {
                connections.reduce_to(self.queue_length + SPARE_CONNECTIONS).await;
                listener.accept().await
            };
            tokio::select! {
                accepted = accept => match accepted {
                    Ok((stream, _)) => spawn(stream, connections.add(), router.clone(), &graceful),
                    // The process has most likely run out of file descriptors.
                    Err(_) => connections.close_the_stalest().await,
                },
                event = events.recv() => match event {
                    Some(Event::Ready(route)) => {
                        // Until now there was nothing to finish, so a signal ended the process.
                        signals.catch().map_err(Error::Start)?;
                        service.served.get_or_init(|| route);
                        tracing::info!("ready: POST http://{address}{route}");
                    }
                    Some(Event::Failed(error)) => break Err(error),
                    None => break Err(Error::WorkersStopped.into()),
                },
                () = signals.next() => break Ok(()),
            }
        };

        // The open connections now hold the last references to the service. When they have ended,
        // the queue closes, and so the workers end too.
        drop((listener, router, service));
        let drain = async {
            graceful.shutdown().await;
            let mut drained = Ok(());
            while let Some(event) = events.recv().await {
                if let Event::Failed(error) = event {
                    drained = drained.and(Err(error));
                }
            }
            let _ = workers.join();
            drained
        };
        let drained = tokio::select! {
            drained = time::timeout(SHUTDOWN_PATIENCE, drain) => drained.ok(),
            () = signals.next() => None,
        };
        outcome.and(drained.unwrap_or_else(|| Err(Error::Unanswered.into())))
    }
}

/// Listens on an address, and returns that address with the port that it got.
pub(crate) fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(4096)?, address))
}

/// Starts the task that serves a connection. Its deadline starts again at each request and reply.
pub(crate) fn spawn(stream: TcpStream, slot: Slot, router: Router, graceful: &GracefulShutdown) {
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    let client = slot.client.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        let client = client.clone();
        client.waiting();
        request.extensions_mut().insert(client.clone());
        let reply = router.call(request);
        async move { reply.await.inspect(|_| client.waiting()) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(16 << 10);
    let connection = graceful.watch(http.serve_connection(TokioIo::new(stream), service));
    tokio::spawn(slot.hold(connection, REPLY_PATIENCE));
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
