//! A small site that is served beside a command's work, from a thread of its own.

use std::{net::SocketAddr, sync::Arc, thread};

use axum::{
    Router,
    extract::{FromRequest, Request},
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::{sync::oneshot, task};

use crate::{
    Error, Payload, Refusal,
    budget::Budget,
    connections::Connections,
    guard::SiteGuard,
    listener::{Entrance, Transport, bind},
};

const MOST_CONNECTIONS: usize = 128;
const MOST_BODY_BYTES: usize = 64 << 10;

/// Every reply has these. They keep other sites from embedding it, and the page from using any of theirs.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; img-src blob: data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The settings of a site that only its own page and plain HTTP clients can use.
///
/// A request from another site's page is refused. So is one for another name than `localhost`, unless
/// there is a token, since any site can point its own name at this machine.
#[derive(Clone)]
pub struct Site {
    /// Where it listens. With port 0 the system chooses a port.
    pub address: SocketAddr,
    /// What each request must have as `Authorization: Bearer TOKEN`. Any address but loopback needs one.
    pub token: Option<String>,
    /// The paths that need no token, such as that of the page that asks for it.
    pub open_paths: &'static [&'static str],
}

/// What a site sends for a request.
#[derive(Debug)]
pub struct Page {
    /// The HTTP status.
    pub status: u16,
    /// The value of the `Content-Type` header.
    pub content_type: &'static str,
    /// The body.
    pub body: Vec<u8>,
}

/// A site that is served until this is dropped.
#[derive(Debug)]
pub struct Serving {
    /// Where it listens, with the port that it got.
    pub address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

type Answer = dyn Fn(&str, Option<&[u8]>) -> Page + Send + Sync;

impl Site {
    /// Starts to serve. `answer` gets the path of each `GET`, or the path and the JSON of each `POST`. It
    /// runs on many threads, and may block for a second or two.
    pub fn start(
        self,
        answer: impl Fn(&str, Option<&[u8]>) -> Page + Send + Sync + 'static,
    ) -> Result<Serving, Error> {
        let guard = SiteGuard::new(&self)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Error::Start)?;
        let (socket, address) = runtime.block_on(async { bind(self.address) })?;
        let answer: Arc<Answer> = Arc::new(answer);
        let entrance = Entrance {
            transport: Transport::Http1,
            router: Router::new().fallback(move |request| handle(answer, request)),
            admit: Box::new(move |request| guard.check(request)),
            finish: Box::new(|outcome, _| with_headers(outcome.unwrap_or_else(Refusal::json))),
            body_bytes: MOST_BODY_BYTES,
            // The limit on connections already bounds the memory.
            budget: Budget::new(usize::MAX),
            connections: Connections::new(MOST_CONNECTIONS),
        };
        let (stop, stopped) = oneshot::channel();
        let serve = entrance.accept(socket, Arc::new(GracefulShutdown::new()));
        let run = move || {
            runtime.block_on(async {
                tokio::select! { _ = serve => {}, _ = stopped => {} }
            })
        };
        thread::Builder::new().spawn(run).map_err(Error::Start)?;
        Ok(Serving { address, _stop: stop })
    }
}

async fn handle(answer: Arc<Answer>, request: Request) -> Result<Response, Refusal> {
    let path = request.uri().path().to_owned();
    let is_json = request
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
    let body = match *request.method() {
        Method::GET | Method::HEAD => None,
        // A form on another site cannot send this type.
        Method::POST if is_json => Some(Payload::from_request(request, &()).await?.0),
        _ => {
            let remedy = "use GET, or POST with application/json";
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, remedy));
        }
    };
    let page = task::spawn_blocking(move || answer(&path, body.as_deref())).await;
    let Page { status, content_type, body } = page.map_err(Refusal::internal)?;
    let status = StatusCode::from_u16(status).map_err(Refusal::internal)?;
    Ok((status, [(header::CONTENT_TYPE, content_type)], body).into_response())
}

fn with_headers(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
