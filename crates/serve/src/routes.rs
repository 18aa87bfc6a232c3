//! The routes, and the limits on what gets past them into the queue.

use std::sync::{Arc, OnceLock};

use axum::{
    Extension, Router,
    body::Body,
    extract::{Request, State},
    http::{StatusCode, Uri},
    routing::{get, post},
};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use serde_json::json;
use tokio::time;

use crate::{Reply, Server, connections::Client, queue::Admission, server::PATIENCE};

const WARMING_UP: &str = "the model is warming up";

/// What the handlers of all requests share.
pub(crate) struct Service {
    pub settings: Server,
    /// The route that the model serves, once it is warm.
    pub served: OnceLock<&'static str>,
    pub queue: Admission,
}

pub(crate) fn router(service: Arc<Service>) -> Router {
    let mut router = Router::new();
    let mut listed = Vec::new();
    for &route in service.settings.routes {
        let handler = move |State(service): State<Arc<Service>>, Extension(client), request| async move {
            service.submit(route, client, request).await.into_http()
        };
        router = router.route(route, post(handler));
        listed.push(format!("POST {route}"));
    }
    let ready =
        |State(service): State<Arc<Service>>| async move { service.readiness().into_http() };
    let choices = format!("there are {} and GET /ready", listed.join(", "));
    let unknown = |status| {
        let choices = choices.clone();
        move || async move { Reply::error(status, choices).into_http() }
    };
    router
        .route("/ready", get(ready))
        .fallback(unknown(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED))
        .with_state(service)
}

impl Service {
    fn readiness(&self) -> Reply {
        match self.served.get() {
            Some(_) => Reply::json(&json!({ "ready": true })),
            None => Reply::busy(WARMING_UP),
        }
    }

    /// Reads a request, queues it, and waits for its reply.
    async fn submit(&self, route: &str, client: Client, request: Request) -> Reply {
        let (head, mut body) = request.into_parts();
        let read = async {
            self.check(route, &head.uri)?;
            read_body(&mut body, self.settings.max_body_bytes).await
        };
        let body = match time::timeout(PATIENCE, read).await {
            Ok(Ok(body)) => body,
            Ok(Err(refusal)) => {
                // A client that is cut off while it sends may miss the reply, so the rest of the
                // body is read and thrown away.
                let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
                tokio::spawn(time::timeout(PATIENCE, discard));
                return refusal;
            }
            Err(_) => {
                return Reply::error(StatusCode::REQUEST_TIMEOUT, "the request came too slowly");
            }
        };

        // Only a whole request takes a place, so that slow clients cannot fill the queue.
        let Some(reply) = self.queue.admit(body) else { return Reply::busy("the queue is full") };
        client.served();
        reply.await.unwrap_or_else(|_| Reply::busy("the server is stopping"))
    }

    /// Refuses a request that cannot be served, whatever its body is.
    fn check(&self, route: &str, uri: &Uri) -> Result<(), Reply> {
        let served = *self.served.get().ok_or_else(|| Reply::busy(WARMING_UP))?;
        if served != route {
            let message = (self.settings.wrong_route)(served, route);
            return Err(Reply::error(StatusCode::NOT_FOUND, message));
        }
        if uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Reply::bad_request("the URL has a query; put every field in the body"));
        }
        Ok(())
    }
}

/// Reads a body, or refuses it as soon as it is known to have more than `limit` bytes.
pub(crate) async fn read_body(body: &mut Body, limit: usize) -> Result<Vec<u8>, Reply> {
    let mut kept = Vec::new();
    while body.size_hint().lower().saturating_add(kept.len() as u64) <= limit as u64 {
        let Some(frame) = body.frame().await else { return Ok(kept) };
        kept.extend(frame.map_err(Reply::bad_request)?.into_data().unwrap_or_default());
    }
    Err(Reply::error(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over {limit} bytes")))
}
