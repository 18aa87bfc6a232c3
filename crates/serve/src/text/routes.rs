//! The routes, and the way of a request through the queue.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use axum::{
    Router,
    extract::{FromRequest, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Serialize;
use serde_json::json;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task,
};
use trt_io::json::Object;

use super::{
    Call, Failure, Info, Limits, Model, Truncation, failure::Form, fields, hub, openai, own, tei,
};
use crate::{Gauge, Handle, Histogram, Payload, Refusal};

/// A request takes a place in the queue for each so many texts, which bounds the memory of replies.
const TEXTS_IN_A_PLACE: usize = 64;
/// It takes at least one for each so many bytes, which bounds the memory of tokens.
const BYTES_IN_A_PLACE: usize = 256 << 10;

/// Turns the body of a request into its job.
type Parser = fn(&Object, &Info, &Limits) -> Result<Job, Failure>;

const POSTS: [(&str, Parser); 9] = [
    ("/", hub::root),
    ("/answer", own::answer),
    ("/embed", |body, info, limits| match body.has("inputs") {
        true => tei::embed(body, info, limits),
        false => own::embed(body, info),
    }),
    ("/rerank", tei::rerank),
    ("/predict", tei::predict),
    ("/similarity", hub::similarity),
    ("/tokenize", tei::tokenize),
    ("/v1/embeddings", openai::embeddings),
    ("/embeddings", openai::embeddings),
];

type Work = dyn FnOnce(&dyn Model, &Call) -> Result<String, Failure> + Send;

/// A request that has been read, and is ready to run.
pub struct Job {
    texts: usize,
    /// How many bytes it counts as, if that is more than its body has.
    bytes: usize,
    truncation: Truncation,
    work: Box<Work>,
}

impl Job {
    /// A job for this many texts. `work` gives the JSON of its reply.
    pub fn new(
        texts: usize,
        truncation: Truncation,
        work: impl FnOnce(&dyn Model, &Call) -> Result<String, Failure> + Send + 'static,
    ) -> Self {
        Self { texts, bytes: 0, truncation, work: Box::new(work) }
    }

    pub fn weighing(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }
}

/// The JSON of a reply.
pub fn reply(value: impl Serialize) -> Result<String, Failure> {
    Ok(trt_io::json::to_string(&value))
}

/// Refuses a request for one of the `wanted` routes, if the model serves none of them.
pub fn check_route(info: &Info, wanted: &[&str]) -> Result<(), Failure> {
    match (info.task.route(), wanted[0]) {
        (served, _) if wanted.contains(&served) => Ok(()),
        (served, asked) => Err(Failure::WrongRoute(format!(
            "this model serves {served}; start another server with --model for {asked}"
        ))),
    }
}

/// The model, once it is warm.
pub struct Opened {
    pub model: Box<dyn Model>,
    pub info: Info,
}

/// What the handlers of all requests share.
pub struct Routes {
    handle: Handle,
    limits: Limits,
    opened: Arc<OnceLock<Opened>>,
    places: Arc<Semaphore>,
    taken: Gauge,
}

/// A request's places in the queue. Its work holds them, and not its connection, so that a client
/// which hangs up cannot free them while its texts still take up memory.
struct Places(OwnedSemaphorePermit, Gauge);

/// Cancels a request's work when its handler is dropped.
struct Canceller(Arc<AtomicBool>);

impl Routes {
    pub fn router(handle: Handle, limits: Limits, opened: Arc<OnceLock<Opened>>) -> Router {
        let mut router = Router::new();
        for (path, parser) in POSTS {
            let help = "The time from a request's headers to its result.";
            let name = "trt_text_request_seconds";
            let time =
                handle.metrics().histogram(name, help, &[("route", path)], Histogram::SECONDS);
            let handler = async move |State(routes): State<Arc<Self>>, request| {
                let (started, mut form) = (Instant::now(), Form::of(path));
                let outcome = routes.submit(request, parser, &mut form).await;
                respond(outcome.inspect(|_| time.observe(started.elapsed().as_secs_f64())), form)
            };
            router = router.route(path, post(handler));
        }
        let ready = async |State(routes): State<Arc<Self>>| {
            respond(routes.opened().and_then(|_| reply(json!({ "ready": true }))), Form::Own)
        };
        let health = async |State(routes): State<Arc<Self>>| routes.handle.check_ready();
        let info = async |State(routes): State<Arc<Self>>| {
            respond(routes.opened().and_then(|it| tei::info(&it.info, &routes.limits)), Form::Tei)
        };
        let posts = POSTS.map(|(path, _)| path).join(", ");
        let choices = format!("there are POST {posts}, and GET /health, /ready, /info, /metrics");
        let unknown = |status| {
            let refusal = Refusal::new(status, &choices);
            async move || refusal
        };
        let taken = handle.metrics().gauge("trt_text_queue", "Places taken in the queue.", &[]);
        let places = Arc::new(Semaphore::new(limits.queue));
        router
            .route("/ready", get(ready))
            .route("/health", get(health))
            .route("/info", get(info))
            .route("/metrics", handle.metrics_route())
            .fallback(unknown(StatusCode::NOT_FOUND))
            .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED))
            .with_state(Arc::new(Self { handle, limits, opened, places, taken }))
    }

    fn opened(&self) -> Result<&Opened, Failure> {
        self.handle.check_ready()?;
        Ok(self.opened.get().expect("a server is ready only with its model"))
    }

    /// Reads a request, queues it, and waits for the JSON of its reply.
    async fn submit(
        &self,
        request: Request,
        parser: Parser,
        form: &mut Form,
    ) -> Result<String, Failure> {
        self.handle.check_room()?;
        let Opened { info, .. } = self.opened()?;
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(Failure::Malformed(
                "the URL has a query; put every field in the body".into(),
            ));
        }
        let has_two_forms = request.uri().path() == "/embed";
        let Payload(body) = Payload::from_request(request, &()).await?;
        let job = fields::object(&body).and_then(|object| {
            if has_two_forms && !object.has("inputs") {
                *form = Form::Own;
            }
            parser(&object, info, &self.limits)
        })?;

        // Only a whole request takes places, so that slow clients cannot fill the queue.
        let places = self.take_places(job.texts, job.bytes.max(body.len()))?;
        let canceller = Canceller(Arc::default());
        let call = Call { truncation: job.truncation, cancelled: canceller.0.clone() };
        let opened = self.opened.clone();
        let work = task::spawn_blocking(move || {
            // These are freed before the reply is sent, so the client's next request finds room.
            let _held = (places, body);
            (job.work)(&*opened.get().expect("it was there before").model, &call)
        });
        let done = self.handle.in_time(work).await?;
        done.map_err(|panic| Failure::Model(format!("{panic}\nhelp: report this as a bug")))?
    }

    fn take_places(&self, texts: usize, bytes: usize) -> Result<Places, Failure> {
        let wanted = texts.div_ceil(TEXTS_IN_A_PLACE).max(bytes.div_ceil(BYTES_IN_A_PLACE));
        let count = wanted.clamp(1, self.limits.queue.max(1));
        let permit = self.places.clone().try_acquire_many_owned(count as u32);
        let permit = permit.map_err(|_| Failure::Full)?;
        self.taken.add(count as i64);
        Ok(Places(permit, self.taken.clone()))
    }
}

fn respond(outcome: Result<String, Failure>, form: Form) -> Response {
    match outcome {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err(failure) => failure.render(form),
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        self.1.add(-(self.0.num_permits() as i64));
    }
}

impl Drop for Canceller {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
