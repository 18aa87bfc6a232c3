//! A running job as a web page: its streams, its counts and its events, and metrics for Prometheus.
//!
//! A job keeps its [`Board`] up to date, and [`Board::answer`] gives the reply to each request. Serving
//! those replies, and deciding who may ask, is left to the caller's HTTP server.
//!
//! ```
//! let board = yolo_infer::live::Board::default();
//! // A clone goes in `job::Settings::board`.
//! assert_eq!(board.answer("/", None).content_type, "text/html; charset=utf-8");
//! assert_eq!(board.answer("/status", None).status, 200);
//! ```
//!
//! A picture is made only when one is asked for, and on the thread that asks. So the job pays nothing
//! while nobody looks, and never waits for a viewer.

mod board;
mod metrics;
mod routes;
mod status;
mod still;

pub use board::Board;
pub(crate) use board::Sighting;
pub use routes::{PAGE_FILES, Reply};
pub(crate) use still::Still;
