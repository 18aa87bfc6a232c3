//! Why a request gets no result.

use std::fmt::{self, Display, Write};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

/// The most bytes of a message. One that quotes a request could otherwise be many times its size.
const LONGEST: usize = 16 << 10;

/// Why a request gets no result, in terms that every protocol can render.
///
/// A handler may return it as its error. The listener then renders it in its protocol's form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status, from which [`Refusal::grpc_code`] follows.
    pub status: StatusCode,
    /// The cause, and the remedy if the client has one.
    pub message: String,
}

impl Refusal {
    /// A refusal with any status. A message of over 16 KiB is cut short.
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let mut text = Bounded(String::new());
        if write!(text, "{message}").is_err() {
            text.0.push_str("...");
        }
        Self { status, message: text.0 }
    }

    /// The request is wrong: 400, or `INVALID_ARGUMENT`.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// There is no such route or model: 404, or `NOT_FOUND`.
    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// The same request may succeed later: 503 with `Retry-After`, or `UNAVAILABLE`.
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// The server or the model failed: 500, or `INTERNAL`.
    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// The number of gRPC's status with the same meaning.
    pub fn grpc_code(&self) -> i32 {
        match self.status.as_u16() {
            400 | 415 | 422 => 3, // INVALID_ARGUMENT
            408 | 504 => 4,       // DEADLINE_EXCEEDED
            404 => 5,             // NOT_FOUND
            403 => 7,             // PERMISSION_DENIED
            413 | 429 => 8,       // RESOURCE_EXHAUSTED
            405 | 501 => 12,      // UNIMPLEMENTED
            503 => 14,            // UNAVAILABLE
            401 => 16,            // UNAUTHENTICATED
            _ => 13,              // INTERNAL
        }
    }

    /// Renders it as `{"error": message}`.
    pub fn json(self) -> Response {
        self.json_as(&json!({ "error": self.message }))
    }

    /// Renders it with this body, and with the headers that its status calls for.
    pub fn json_as(&self, body: &Value) -> Response {
        let advice = match self.status.as_u16() {
            401 => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            429 | 503 => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        let content_type = [(header::CONTENT_TYPE, "application/json")];
        (self.status, content_type, advice, trt_io::json::to_string(body)).into_response()
    }
}

/// Text that fails the formatting once it has [`LONGEST`] bytes.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = text.floor_char_boundary(LONGEST - self.0.len());
        self.0.push_str(&text[..end]);
        if end == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// The response only carries the refusal to the listener, which renders it.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

#[test]
fn a_message_that_quotes_a_large_request_is_cut() {
    let name = "é\u{7f}".repeat(LONGEST);
    let message = Refusal::invalid(format_args!("there is no input {name:?}")).message;
    assert!(message.len() <= LONGEST + 3 && message.starts_with("there is no input \"é"));
    assert!(message.ends_with("..."));
    assert_eq!(Refusal::invalid("é").message, "é");
}
