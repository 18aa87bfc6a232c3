//! The protocol over HTTP.

mod reply;
mod request;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::{self, FromRequest, Path, State},
    http::{Method, StatusCode, Uri, header},
    middleware::map_request_with_state,
    response::{IntoResponse, Response},
    routing::{MethodRouter, get, post},
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

use super::{
    messages::ModelName,
    service::{Service, check_encoding, off_thread, unsupported},
};
use crate::{Charge, Listener, Payload, Refusal, Transport};

/// The header with the length of the JSON in a body that has binary tensors after it.
const JSON_LENGTH: &str = "inference-header-content-length";
/// Reading or writing more bytes of JSON than this would hold up a thread's other requests.
const QUICK_JSON: usize = 64 << 10;

type Served = State<Arc<Service>>;

pub(super) fn listener(address: SocketAddr, service: &Arc<Service>) -> Listener {
    let model_ready = async |it: Served, Path(model): Path<ModelName>| {
        // The protocol says "not ready" with a status from 400 on.
        it.check_model_ready(&model).map_err(Refusal::invalid)?;
        Ok::<_, Refusal>(json(json!({ "name": model.name, "ready": true })))
    };
    let model = Router::new()
        .route("/", get(async |it: Served, Path(model)| it.model_metadata(&model).map(json)))
        .route("/config", get(async |it: Served, Path(model)| it.model_config(&model).map(json)))
        .route("/stats", get(async |it: Served, Path(model)| it.statistics(&model).map(json)))
        .route("/ready", get(model_ready))
        .route("/infer", post(infer));
    let wrong_method = async |method: Method| {
        Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format_args!("this route does not take {method}"),
        )
    };
    let router = Router::new()
        .route("/v2", get(async || json(Service::metadata())))
        .route("/v2/health/live", get(async || json(json!({ "live": true }))))
        .route("/v2/health/ready", get(ready))
        .route(
            "/v2/models/stats",
            get(async |it: Served| it.statistics(&ModelName::default()).map(json)),
        )
        .nest("/v2/models/{name}", model.clone())
        .nest("/v2/models/{name}/versions/{version}", model)
        .route("/v2/repository/index", post(index))
        .route("/v2/repository/models/{name}/load", post(load))
        .route("/v2/repository/models/{name}/unload", post(unload))
        // Clients often begin with these, and there is never a region to unregister.
        .route("/v2/systemsharedmemory/unregister", post(async || ()))
        .route("/v2/cudasharedmemory/unregister", post(async || ()))
        .route("/metrics", metrics(service))
        .fallback(async |uri: Uri| unsupported(uri.path()))
        .method_not_allowed_fallback(wrong_method);
    serving(address, router.with_state(service.clone()))
}

/// A port that has nothing but the metrics.
pub(super) fn metrics_listener(address: SocketAddr, service: &Arc<Service>) -> Listener {
    serving(address, Router::new().route("/metrics", metrics(service)))
}

fn serving(address: SocketAddr, router: Router) -> Listener {
    let is_open = |path: &str| matches!(path, "/v2/health/live" | "/v2/health/ready");
    Listener {
        address,
        transport: Transport::Http1,
        router,
        is_open,
        refuse: |refusal, _| refusal.json(),
    }
}

fn metrics<S: Clone + Send + Sync + 'static>(service: &Arc<Service>) -> MethodRouter<S> {
    let measure = async |it: Served, request: extract::Request| {
        it.measure();
        request
    };
    service.handle.metrics_route().layer(map_request_with_state(service.clone(), measure))
}

async fn ready(service: Served) -> impl IntoResponse {
    let is_ready = service.is_ready();
    let status = if is_ready { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    (status, json(json!({ "ready": is_ready })))
}

async fn infer(
    State(service): Served,
    Path(model): Path<ModelName>,
    Extension(charge): Extension<Charge>,
    request: extract::Request,
) -> Result<Response, Refusal> {
    service.handle.check_room()?;
    check_encoding(request.headers().get(header::CONTENT_ENCODING))?;
    let stated = request.headers().get(JSON_LENGTH).cloned();
    let Payload(body) = Payload::from_request(request, &()).await?;
    let (text, binary) = request::split(body, stated)?;
    let (request, form) =
        with_json(text.len(), move || request::read(&text, binary, charge)).await?;
    let reply = service.infer(&model, request).await?;
    with_json(form.json_bytes(&reply), move || form.write(&model.name, &reply)).await
}

/// Does work that reads or writes about this many bytes of JSON.
async fn with_json<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    if bytes <= QUICK_JSON { work() } else { off_thread(work).await }
}

/// What a request to the repository may say.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    ready: bool,
    parameters: BTreeMap<String, IgnoredAny>,
}

impl Options {
    fn of(Payload(body): Payload) -> Result<Self, Refusal> {
        match body.len() {
            0 => Ok(Self::default()),
            1..=QUICK_JSON => parse(&body),
            _ => Err(Refusal::invalid(
                "this route takes only a few options\nhelp: a model is loaded only from the server's repository",
            )),
        }
    }
}

async fn index(State(service): Served, body: Payload) -> Result<Response, Refusal> {
    Ok(json(service.index(Options::of(body)?.ready).await?.models))
}

async fn load(
    State(service): Served,
    Path(name): Path<String>,
    body: Payload,
) -> Result<(), Refusal> {
    service.load(name, Options::of(body)?.parameters.keys().next()).await
}

async fn unload(
    State(service): Served,
    Path(name): Path<String>,
    _: Payload,
) -> Result<(), Refusal> {
    service.unload(name).await
}

fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T, Refusal> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice(text)
        .map_err(|error| Refusal::invalid(format_args!("the request's JSON is wrong: {error}")))
}

fn json(value: impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], trt_io::json::to_string(&value)).into_response()
}
