//! What handlers and models use of a running server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{
    http::header,
    routing::{MethodRouter, get},
};
use tokio::{sync::mpsc::UnboundedSender, time};

use super::Metrics;
use crate::{
    Refusal,
    budget::{Budget, SPENT},
    connections::Connections,
};

/// A server's state, for its handlers. It is cheap to clone.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub has_started: AtomicBool,
    pub is_stopping: AtomicBool,
    pub timeout: Duration,
    pub metrics: Metrics,
    pub budget: Arc<Budget>,
    pub connections: Arc<Connections>,
}

impl Handle {
    /// Refuses with 503 until the models are warm, and again once the server is stopping.
    ///
    /// Check it before reading a body, so that a request which began before a signal is answered.
    pub fn check_ready(&self) -> Result<(), Refusal> {
        if self.0.is_stopping.load(SeqCst) {
            Err(Refusal::unavailable("the server is stopping"))
        } else if self.0.has_started.load(SeqCst) {
            Ok(())
        } else {
            Err(Refusal::unavailable("the model is warming up"))
        }
    }

    /// The same, and also refuses while the budget of bytes is spent. Check it before any work
    /// whose reply may be large, since a small request is let in whatever the budget.
    pub fn check_room(&self) -> Result<(), Refusal> {
        self.check_ready()?;
        if self.0.budget.is_spent() { Err(Refusal::unavailable(SPENT)) } else { Ok(()) }
    }

    /// Waits for a request's work, or drops it and refuses with 503 after
    /// [`Settings::timeout`](crate::Settings::timeout).
    pub async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        let limit = self.0.timeout;
        time::timeout(limit, work).await.map_err(|_| {
            Refusal::unavailable(format_args!(
                "the request was not done in {limit:?}\nhelp: send less at once, or raise the server's timeout"
            ))
        })
    }

    /// The registry, to which a protocol adds its own metrics.
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// The handler for `GET /metrics`.
    pub fn metrics_route<S: Clone + Send + Sync + 'static>(&self) -> MethodRouter<S> {
        let handle = self.clone();
        get(async move || {
            let Shared { metrics, budget, connections, .. } = &*handle.0;
            for (name, help, value) in [
                ("trt_ready", "1 if the server is ready.", handle.check_ready().is_ok().into()),
                ("trt_connections", "Open connections.", connections.count()),
                ("trt_bytes_in_flight", "Bytes of requests and unread replies.", budget.used()),
            ] {
                metrics.gauge(name, help, &[]).set(value as i64);
            }
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics.render())
        })
    }
}

/// Stops a server after a failure that only a new process can mend, such as a GPU fault.
pub struct Alarm<E> {
    pub(super) handle: Handle,
    pub(super) events: UnboundedSender<Result<(), E>>,
}

impl<E> Alarm<E> {
    /// Makes the server unready at once. It answers the requests that have begun, and then
    /// [`Server::run`](crate::Server::run) returns the first error that was raised.
    pub fn raise(&self, error: E) {
        self.handle.0.is_stopping.store(true, SeqCst);
        let _ = self.events.send(Err(error));
    }
}

impl<E> Clone for Alarm<E> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), events: self.events.clone() }
    }
}
