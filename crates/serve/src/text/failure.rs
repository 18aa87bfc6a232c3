//! Why a request fails, and how each family of routes says so.

use axum::response::Response;
use serde_json::json;
use trt_io::json::Unreadable;

use crate::Refusal;

/// Why a request to a text server fails. A model gives only the first two.
#[derive(Debug, Clone)]
pub enum Failure {
    /// A text or an option cannot be used.
    Invalid(String),
    /// The model itself failed.
    Model(String),
    /// The body is not a JSON object, or the URL has a query.
    Malformed(String),
    /// The list of texts is empty.
    Empty,
    /// There are too many texts.
    TooMany(String),
    /// The model has another task.
    WrongRoute(String),
    /// The queue is full.
    Full,
    /// The server's own limits or its guard refused it.
    Server(Refusal),
}

/// Whose statuses and bodies a failure gets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Own,
    Tei,
    OpenAi,
}

impl Form {
    /// The form for a path. On `/embed`, a body with no `inputs` changes it to our own.
    pub fn of(path: &str) -> Self {
        match path {
            "/answer" | "/ready" => Self::Own,
            "/v1/embeddings" | "/embeddings" => Self::OpenAi,
            _ => Self::Tei,
        }
    }
}

impl Failure {
    pub(super) fn render(self, form: Form) -> Response {
        // The statuses are in the order of `Form`.
        let (statuses, kind, message) = match self {
            Self::Invalid(message) => ([400, 422, 400], "Validation", message),
            Self::Model(message) => ([500, 424, 500], "Backend", message),
            Self::Malformed(message) => ([400; 3], "Validation", message),
            Self::Empty => ([400; 3], "Empty", "the batch is empty\nhelp: send a text".into()),
            Self::TooMany(message) => ([400, 413, 400], "Validation", message),
            Self::WrongRoute(message) => ([404, 424, 404], "Backend", message),
            Self::Full => ([503, 429, 429], "Overloaded", "the queue is full".into()),
            Self::Server(Refusal { status, message }) => {
                let kind = if status.is_server_error() { "Unhealthy" } else { "Validation" };
                ([status.as_u16(); 3], kind, message)
            }
        };
        let code = statuses[form as usize];
        let refusal = Refusal::new(code.try_into().expect("each is a status"), &message);
        refusal.json_as(&match form {
            Form::Own => json!({ "error": message }),
            Form::Tei => json!({ "error": message, "error_type": kind }),
            // OpenAI's clients read `error`, and TEI's the other keys.
            Form::OpenAi => {
                let class = match code {
                    429 => "rate_limit_error",
                    500.. => "server_error",
                    _ => "invalid_request_error",
                };
                let error =
                    json!({ "message": message, "type": class, "param": null, "code": null });
                json!({ "error": error, "message": message, "code": code, "error_type": kind })
            }
        })
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Server(refusal)
    }
}

impl From<Unreadable> for Failure {
    fn from(error: Unreadable) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// A request that cannot be used, with the remedy.
pub(super) fn invalid(cause: impl std::fmt::Display, help: impl std::fmt::Display) -> Failure {
    Unreadable::new(cause, help).into()
}
