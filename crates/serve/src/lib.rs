//! Serves models over HTTP and gRPC, in a way that slow, idle or too many clients cannot break.
//!
//! A protocol is an [`axum::Router`] over a trait, so this crate knows nothing of TensorRT. `Server`,
//! which has an example, runs such routers and handles the rest:
//!
//! | Case | What happens |
//! | --- | --- |
//! | The API key is missing or wrong | 401, except on the health routes |
//! | There is no key, and a web page sends the request | 403 |
//! | The body is too large | 413, as soon as that is known |
//! | Requests and unread replies fill the budget of bytes | 503, with `Retry-After` |
//! | The headers take 10 s | The connection is closed |
//! | The body falls 10 s behind 64 KiB a second | 408 |
//! | The client falls 20 s behind that rate with its reply | The connection is closed |
//! | There are too many connections | The one that has been idle or stalled longest is closed |
//! | SIGINT, SIGTERM or a GPU fault | Requests that have begun get their replies, and the server ends |
//!
//! A [`Site`] has the same limits on its connections, for a page that is served beside other work.
//!
//! | Feature | What it adds |
//! | --- | --- |
//! | `server` | `Server` and its metrics |
//! | `http2` | The transport of gRPC |
//! | `text` | The routes of Text Embeddings Inference and OpenAI, for a text model |
//! | `tensors` | The Open Inference Protocol over HTTP and gRPC, for a repository of models |
//!
//! Only a command uses this crate, since it catches signals.

#![forbid(unsafe_code)]

mod bodies;
mod budget;
mod buffers;
mod connections;
mod error;
mod guard;
mod listener;
mod refusal;
#[cfg(feature = "server")]
mod server;
mod site;
#[cfg(feature = "tensors")]
pub mod tensors;
#[cfg(feature = "text")]
pub mod text;

pub use bodies::Payload;
pub use budget::Charge;
pub use error::Error;
pub use listener::Transport;
pub use refusal::Refusal;
#[cfg(feature = "server")]
pub use server::{
    Alarm, Counter, Gauge, Handle, Histogram, KEY_VARIABLE, Listener, Metrics, Server, Settings,
};
pub use site::{Page, Serving, Site};
