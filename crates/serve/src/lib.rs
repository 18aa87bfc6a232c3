//! Serves a model over HTTP, in a way that slow, idle or too many clients cannot break.
//!
//! One thread does all the HTTP. It reads each `POST` whole and puts it in a bounded [`Queue`].
//! The command's own threads take whatever has gathered there as one batch, so a busy server
//! batches well and a lone request never waits for others. The server handles the rest:
//!
//! | Case | What happens |
//! | --- | --- |
//! | `GET /ready` | 200 once [`Queue::ready`] has been called, and 503 before |
//! | The queue is full, or the model is not ready | 503, with `Retry-After` |
//! | The body is too large | 413, as soon as that is known |
//! | The headers or the body take over 10 s | The connection is closed, after a 408 for the body |
//! | The client does not read its reply for 20 s | The connection is closed |
//! | There are too many connections | The one that has been idle longest is closed |
//! | SIGINT or SIGTERM | Requests that have begun get their replies, and [`Server::run`] returns |
//!
//! A [`Site`] has the same limits on its connections, for a page that is served beside other work.
//!
//! Only a command uses this crate, since it catches signals.
//!
//! ```no_run
//! use trt_serve::{Reply, Server};
//!
//! fn main() -> Result<(), trt_serve::Error> {
//!     let server = Server {
//!         address: ([127, 0, 0, 1], 8000).into(),
//!         routes: &["/length"],
//!         queue_length: 256,
//!         max_body_bytes: 1 << 20,
//!         wrong_route: |served, _asked| format!("this model serves {served}"),
//!     };
//!     server.run(|queue| {
//!         // A real command opens its model and warms it up here.
//!         queue.ready("/length");
//!         while let Some(batch) = queue.next_batch(32, 128 << 10) {
//!             for request in batch {
//!                 let length = request.body().len();
//!                 request.reply(Reply::json(&length));
//!             }
//!         }
//!         Ok(())
//!     })
//! }
//! ```

#![forbid(unsafe_code)]

mod connections;
mod error;
mod guard;
mod queue;
mod reply;
mod routes;
mod server;
mod site;

pub use error::Error;
pub use queue::{Queue, Request};
pub use reply::Reply;
pub use server::Server;
pub use site::{Page, Serving, Site};
