//! Accepting connections, and taking each request through the guard and the limits to its router.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use axum::{
    Router,
    http::{Request, request::Parts},
    response::Response,
};
use hyper::{
    body::{Body as _, Incoming},
    server::conn::http1,
    service::{Service as _, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::{
    Error, Refusal,
    bodies::{Inbound, Meter, Outbound, PATIENCE},
    budget::Budget,
    connections::{Connections, Exchange},
};

/// The version of HTTP that a listener speaks, without TLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// HTTP/1.1. A connection that is idle for 10 s is closed.
    Http1,
    /// HTTP/2, for gRPC calls with one message each way. A connection carries up to 256 at once.
    /// An idle one stays open while it answers pings, unless a new one needs its slot.
    #[cfg(feature = "http2")]
    Http2,
}

type Finish = dyn Fn(Result<Response, Refusal>, &str) -> Response + Send + Sync;
type Admit = dyn Fn(&Parts) -> Result<(), Refusal> + Send + Sync;

/// All that lies between a socket and a router.
pub(crate) struct Entrance {
    pub transport: Transport,
    pub router: Router,
    pub admit: Box<Admit>,
    /// Makes the reply from the outcome of a request for a path.
    pub finish: Box<Finish>,
    pub body_bytes: usize,
    pub budget: Arc<Budget>,
    pub connections: Arc<Connections>,
}

/// Listens on an address, and returns that address with the port that it got.
pub(crate) fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let listen = || -> io::Result<_> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let address = socket.local_addr()?;
        Ok((socket.listen(4096)?, address))
    };
    listen().map_err(|error| Error::Listen { address, error })
}

impl Entrance {
    /// Accepts connections until it is dropped.
    pub async fn accept(self, socket: TcpListener, graceful: Arc<GracefulShutdown>) {
        let entrance = Arc::new(self);
        loop {
            entrance.connections.make_room().await;
            match socket.accept().await {
                Ok((stream, _)) => entrance.clone().spawn(stream, &graceful),
                // The process has most likely run out of file descriptors.
                Err(_) => entrance.connections.close_the_stalest().await,
            }
        }
    }

    /// Starts the task that serves a connection.
    fn spawn(self: Arc<Self>, stream: TcpStream, graceful: &GracefulShutdown) {
        let _ = stream.set_nodelay(true);
        let stream = TokioIo::new(stream);
        let slot = self.connections.add();
        let (client, entrance) = (slot.client.clone(), self.clone());
        let service = service_fn(move |request| entrance.clone().answer(client.begin(), request));
        match self.transport {
            Transport::Http1 => {
                // Each connection may fill a buffer, so it is large only where the bodies are.
                let buffer = (self.body_bytes / 128).clamp(16 << 10, 256 << 10);
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(PATIENCE)
                    .max_buf_size(buffer)
                    .serve_connection(stream, service);
                tokio::spawn(slot.hold(graceful.watch(connection)));
            }
            #[cfg(feature = "http2")]
            Transport::Http2 => {
                let executor = hyper_util::rt::TokioExecutor::new();
                let connection = hyper::server::conn::http2::Builder::new(executor)
                    .timer(TokioTimer::new())
                    .max_concurrent_streams(256)
                    .initial_stream_window_size(4 << 20)
                    .initial_connection_window_size(8 << 20)
                    .max_frame_size(256 << 10)
                    .max_send_buf_size(1 << 20)
                    .keep_alive_interval(std::time::Duration::from_secs(120))
                    .serve_connection(stream, service);
                tokio::spawn(slot.hold(graceful.watch(connection)));
            }
        }
    }

    async fn answer(
        self: Arc<Self>,
        exchange: Arc<Exchange>,
        request: Request<Incoming>,
    ) -> Result<Response<Outbound>, Infallible> {
        let (mut head, body) = request.into_parts();
        let meter = Arc::new(Meter {
            exchange: exchange.clone(),
            charge: self.budget.charge(0),
            limit: self.body_bytes,
            refusal: OnceLock::new(),
        });
        let body = Inbound::new(body, meter.clone(), self.transport == Transport::Http1);
        let admitted =
            (self.admit)(&head).and_then(|()| meter.check_size(body.size_hint().lower()));
        let uri = head.uri.clone();
        let outcome = match admitted {
            Ok(()) => {
                head.extensions.insert(meter.charge.clone());
                let router = TowerToHyperService::new(self.router.clone());
                let mut response = router.call(Request::from_parts(head, body)).await?;
                let refusal = meter.refusal.get().cloned().or(response.extensions_mut().remove());
                refusal.map_or(Ok(response), Err)
            }
            Err(refusal) => Err(refusal),
        };
        let response = (self.finish)(outcome, uri.path());
        Ok(response.map(|body| Outbound::new(body, exchange, self.budget.clone())))
    }
}
