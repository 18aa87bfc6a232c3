//! Serves one text model by the routes of Text Embeddings Inference (TEI), by OpenAI's
//! `/v1/embeddings`, and in a short form of our own. docs/text-server.md describes them all.
//!
//! A request is parsed on the server's threads, and takes its places in the queue. It then runs on a
//! thread of its own, which calls the [`Model`] and writes the reply. The model does the batching.

mod failure;
mod fields;
mod hub;
mod model;
mod monitor;
mod openai;
mod own;
mod routes;
mod tei;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

pub use failure::Failure;
pub use model::{
    Answer, Call, EmbedOptions, Embedding, Info, Input, Label, Model, Rank, Scores, Task, Token,
    Truncation,
};
pub use monitor::Monitor;
use routes::{Opened, Routes};

use crate::{Alarm, Error, Listener, Server, Settings, Transport};

/// The settings of a server for one text model.
#[derive(Clone)]
pub struct TextServer {
    /// Where it listens. With port 0 the system chooses a port, which is logged.
    pub address: SocketAddr,
    /// The key, and the limits on connections, bytes and time.
    pub settings: Settings,
    /// The limits on requests.
    pub limits: Limits,
}

/// How much a text server takes.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The places for requests that are waiting or running. A large request takes several.
    pub queue: usize,
    /// The most texts in one request.
    pub texts: usize,
    /// Whether a text that is too long is cut, and not refused, if its request does not say.
    pub auto_truncate: bool,
}

impl TextServer {
    /// Listens, calls `open` for a warm model, and serves that as [`Server::run`] does.
    pub fn run<M: Model, E: From<Error> + Send + 'static>(
        self,
        open: impl FnOnce(Monitor, Alarm<E>) -> Result<M, E> + Send + 'static,
    ) -> Result<(), E> {
        let mut server = Server::new(self.settings)?;
        let opened = Arc::new(OnceLock::new());
        let address = server.listen(Listener {
            address: self.address,
            transport: Transport::Http1,
            router: Routes::router(server.handle(), self.limits, opened.clone()),
            is_open: |path| matches!(path, "/health" | "/ready"),
            refuse: |refusal, path| Failure::Server(refusal).render(failure::Form::of(path)),
        })?;
        tracing::info!("listening on http://{address}");

        let (monitor, alarm) = (Monitor::new(server.handle().metrics()), server.alarm());
        let slot = opened.clone();
        let start = move || {
            let model = open(monitor, alarm)?;
            slot.get_or_init(|| Opened { info: model.info(), model: Box::new(model) });
            Ok(())
        };
        server.run(start, move || {
            let route = opened.get().map_or("", |it| it.info.task.route());
            tracing::info!("ready: POST http://{address}{route}");
        })
    }
}
