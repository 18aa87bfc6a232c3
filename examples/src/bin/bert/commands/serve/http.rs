//! The routes, and the limits on what gets past them.

use std::{fmt::Display, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::{sync::oneshot, time};

use super::{PATIENCE, Service, worker::Job};
use crate::model::Task;

pub fn path(task: Task) -> &'static str {
    match task {
        Task::Answer => "/answer",
        Task::Embed => "/embed",
    }
}

pub(super) fn router(service: Arc<Service>) -> Router {
    let to = |task| post(move |State(service), body| submit(service, task, body));
    let unknown =
        |status| async move { error(status, "there are POST /answer, POST /embed and GET /ready") };
    Router::new()
        .route(path(Task::Answer), to(Task::Answer))
        .route(path(Task::Embed), to(Task::Embed))
        .route("/ready", get(ready))
        .fallback(move || unknown(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(move || unknown(StatusCode::METHOD_NOT_ALLOWED))
        .with_state(service)
}

pub fn error(status: StatusCode, message: impl Display) -> Response {
    (status, Json(json!({ "error": message.to_string() }))).into_response()
}

fn busy(why: &str) -> Response {
    ([(header::RETRY_AFTER, "1")], error(StatusCode::SERVICE_UNAVAILABLE, why)).into_response()
}

async fn ready(State(service): State<Arc<Service>>) -> Response {
    match service.task.get() {
        Some(_) => Json(json!({ "ready": true })).into_response(),
        None => busy("the model is warming up"),
    }
}

async fn submit(service: Arc<Service>, task: Task, body: Body) -> Response {
    let place = match service.task.get() {
        None => Err(busy("the model is warming up")),
        Some(&ours) if ours != task => Err(error(
            StatusCode::NOT_FOUND,
            format_args!(
                "this model serves {}; start another server with --model for {}",
                path(ours),
                path(task)
            ),
        )),
        Some(_) => {
            service.places.clone().try_acquire_owned().map_err(|_| busy("the queue is full"))
        }
    };
    let limit = if place.is_ok() { service.max_bytes } else { 0 };
    let (place, body) = match (place, time::timeout(PATIENCE, read(body, limit)).await) {
        (Err(refusal), _) => return refusal,
        (Ok(place), Ok(Ok(Some(body)))) => (place, body),
        (_, Ok(Ok(None))) => {
            return error(
                StatusCode::PAYLOAD_TOO_LARGE,
                format_args!("the request is over {limit} bytes"),
            );
        }
        (_, Ok(Err(cause))) => return error(StatusCode::BAD_REQUEST, cause),
        (_, Err(_)) => return error(StatusCode::REQUEST_TIMEOUT, "the request came too slowly"),
    };
    let (reply, replied) = oneshot::channel();
    // If the workers have ended, the job is dropped with its reply.
    let _ = service.jobs.send(Job { body, reply, _place: place });
    replied.await.unwrap_or_else(|_| busy("the server is stopping"))
}

/// The body, unless it is over `limit`. Then it is still read and thrown away, since a client that
/// is cut off while it sends may never see the reply.
async fn read(mut body: Body, limit: usize) -> Result<Option<Vec<u8>>, axum::Error> {
    let mut kept = Some(Vec::new());
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        kept = kept.filter(|kept| kept.len() + data.len() <= limit);
        kept.iter_mut().for_each(|kept| kept.extend(&data));
    }
    Ok(kept)
}
