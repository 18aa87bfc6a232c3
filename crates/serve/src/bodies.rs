//! The bodies of requests and replies, which are measured and timed as they pass.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    body::Body,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use tokio::time::{self, Instant, Sleep};

use crate::{
    Charge, Refusal,
    budget::{Budget, SPENT},
    buffers::Buffer,
    connections::{Exchange, Phase},
};

/// How long a client has to send its headers, and how far it may fall behind with a body.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
/// A client that sends or reads fewer bytes a second than this falls behind.
const SLOWEST_RATE: f64 = 65536.0;
/// A reply is written in pieces of this size, each of which shows that the client still reads.
const PIECE: usize = 256 << 10;

/// Extracts the whole body of a request. Its bytes count against the server's budget for as long
/// as any slice of them lives.
#[derive(Debug)]
pub struct Payload(pub Bytes);

impl<S: Sync> FromRequest<S> for Payload {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let charge = request.extensions().get::<Charge>().cloned();
        let mut body = request.into_body();
        // The listener has already refused a stated length that is over the limit.
        let mut bytes = Buffer::with_room(body.size_hint().lower() as usize);
        while let Some(frame) = body.frame().await {
            bytes.0.extend_from_slice(
                &frame.map_err(Refusal::invalid)?.into_data().unwrap_or_default(),
            );
        }
        Ok(Self(Bytes::from_owner(Holding { bytes, _held: charge })))
    }
}

/// Bytes that keep something else alive.
pub(crate) struct Holding<B, T> {
    pub bytes: B,
    pub _held: T,
}

impl<B: AsRef<[u8]>, T> AsRef<[u8]> for Holding<B, T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// The time up to which a client has kept up with [`SLOWEST_RATE`].
struct Pace(Instant);

impl Pace {
    fn advance(&mut self, bytes: usize) -> Instant {
        let earned = Duration::from_secs_f64(bytes as f64 / SLOWEST_RATE);
        self.0 = Instant::now().min(self.0 + earned);
        self.0
    }
}

/// What the listener and a request's body share.
pub(crate) struct Meter {
    pub exchange: Arc<Exchange>,
    pub charge: Charge,
    pub limit: usize,
    /// Why the body was cut off. This is the reply, whatever the handler makes of the error.
    pub refusal: OnceLock<Refusal>,
}

impl Meter {
    pub fn check_size(&self, bytes: u64) -> Result<(), Refusal> {
        if bytes <= self.limit as u64 {
            return Ok(());
        }
        let message = format!("the request is over {} bytes", self.limit);
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message))
    }
}

/// A request's body, which fails once it is too large, too slow or over the budget.
pub(crate) struct Inbound {
    /// It is `None` only while this is dropped.
    body: Option<Incoming>,
    meter: Arc<Meter>,
    received: u64,
    pace: Pace,
    deadline: Option<Pin<Box<Sleep>>>,
    /// Whether the rest must be read even if nobody wants it. An HTTP/1 client that is cut off
    /// while it sends may miss the reply.
    must_finish: bool,
}

impl Inbound {
    pub fn new(body: Incoming, meter: Arc<Meter>, is_http1: bool) -> Self {
        if body.is_end_stream() {
            meter.exchange.enter(Phase::Served);
        }
        let pace = Pace(Instant::now());
        Self { body: Some(body), meter, received: 0, pace, deadline: None, must_finish: is_http1 }
    }

    fn count(&mut self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, Refusal> {
        let bytes = frame.data_ref().map_or(0, Bytes::len);
        self.received += bytes as u64;
        self.meter.check_size(self.received)?;
        if !self.meter.charge.grow(bytes) {
            return Err(Refusal::unavailable(SPENT));
        }
        let since = self.pace.advance(bytes);
        let is_whole = self.is_end_stream() || frame.is_trailers();
        self.meter.exchange.enter(if is_whole { Phase::Served } else { Phase::Receiving(since) });
        Ok(frame)
    }

    fn poll_deadline(&mut self, context: &mut Context<'_>) -> Poll<Refusal> {
        let due = self.pace.0 + PATIENCE;
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(time::sleep_until(due)));
        deadline.as_mut().reset(due);
        ready!(deadline.as_mut().poll(context));
        self.must_finish = false;
        Poll::Ready(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request came too slowly"))
    }
}

impl HttpBody for Inbound {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = match Pin::new(body).poll_frame(context) {
            Poll::Ready(Some(Ok(frame))) => self.count(frame),
            Poll::Ready(Some(Err(error))) => Err(Refusal::invalid(error)),
            Poll::Ready(None) => {
                self.must_finish = false;
                self.meter.exchange.enter(Phase::Served);
                return Poll::Ready(None);
            }
            Poll::Pending => Err(ready!(self.poll_deadline(context))),
        };
        Poll::Ready(Some(frame.map_err(|why| self.meter.refusal.get_or_init(|| why).clone())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        self.meter.exchange.enter(Phase::Served);
        if let Some(mut body) =
            self.body.take().filter(|it| self.must_finish && !it.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(time::timeout(PATIENCE, discard));
        }
    }
}

/// A reply's body, which counts against the budget until the client has taken it.
pub(crate) struct Outbound {
    body: Body,
    /// What has been taken from `body`, and not yet passed on.
    rest: Bytes,
    pace: Pace,
    exchange: Arc<Exchange>,
    budget: Arc<Budget>,
}

impl Outbound {
    pub fn new(body: Body, exchange: Arc<Exchange>, budget: Arc<Budget>) -> Self {
        let now = Instant::now();
        exchange.enter(Phase::Replying(now));
        Self { body, rest: Bytes::new(), pace: Pace(now), exchange, budget }
    }
}

impl HttpBody for Outbound {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            let bytes = match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => frame.into_data().unwrap_or_default(),
                other => return Poll::Ready(other),
            };
            // hyper drops the body before it has written the last piece, so the bytes hold these.
            let _held = (self.budget.charge(bytes.len()), self.exchange.clone());
            self.rest = Bytes::from_owner(Holding { bytes, _held });
        }
        let length = self.rest.len().min(PIECE);
        let since = self.pace.advance(length);
        self.exchange.enter(Phase::Replying(since));
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map(|bytes| SizeHint::with_exact(bytes + self.rest.len() as u64)).unwrap_or_default()
    }
}
