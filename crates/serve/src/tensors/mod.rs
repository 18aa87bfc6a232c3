//! Serves a repository of models by the Open Inference Protocol, over HTTP and gRPC, as Triton does.
//!
//! ```text
//! http, grpc -> service -> repository -> model -> interface -> Runner
//! ```
//!
//! Each transport only decodes and encodes. `interface` checks every request, and a [`Backend`] opens
//! and runs the models.
//!
//! ```no_run
//! use trt_serve::{Error, Settings, tensors::{self, Backend, Control, Options}};
//!
//! # fn f(backend: impl Backend) -> Result<(), Error> {
//! let options = Options {
//!     repository: "models".into(),
//!     control: Control::Open,
//!     strict_readiness: false,
//!     http: ([127, 0, 0, 1], 8000).into(),
//!     grpc: ([127, 0, 0, 1], 8001).into(),
//!     metrics: None,
//! };
//! tensors::serve(Settings::default(), options, |_alarm| backend)
//! # }
//! ```

mod backend;
mod config;
mod describe;
mod grpc;
mod http;
mod interface;
mod layout;
mod messages;
mod model;
mod repository;
mod service;
mod statistics;
mod tensor;
mod values;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

pub use self::{
    backend::{Backend, Finished, Runner, Running, Signature},
    config::{Batching, Config, Instances, Place},
    tensor::{DataType, Tensor, TensorInfo},
};
use self::{repository::Repository, service::Service};
use crate::{Alarm, Error, Server, Settings};

/// What to serve, and where.
#[derive(Debug, Clone)]
pub struct Options {
    /// The folder that has a folder for each model.
    pub repository: PathBuf,
    /// Which models are loaded, and when.
    pub control: Control,
    /// Whether a model that failed to load makes the server unready, even while others are served.
    pub strict_readiness: bool,
    /// The address for HTTP, which also has `/metrics`.
    pub http: SocketAddr,
    /// The address for gRPC.
    pub grpc: SocketAddr,
    /// An address that has only `/metrics`.
    pub metrics: Option<SocketAddr>,
}

/// Which models are loaded, and when.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Control {
    /// All of them at the start, and then whatever clients load and unload.
    Open,
    /// These at the start, and then whatever clients load and unload.
    Explicit(Vec<String>),
    /// All of them at the start, and nothing later.
    Fixed,
    /// Whatever the repository holds. It is looked at again after each such pause.
    Poll(Duration),
}

/// Serves until a signal comes, or the backend raises the alarm that it is made with.
pub fn serve<E: From<Error> + Send + 'static, B: Backend>(
    settings: Settings,
    options: Options,
    backend: impl FnOnce(Alarm<E>) -> B,
) -> Result<(), E> {
    check_repository(&options)?;
    let body_bytes = settings.body_bytes;
    let mut server = Server::new(settings)?;
    let service = Arc::new(Service {
        repository: Repository::new(options.repository, backend(server.alarm()), server.handle()),
        handle: server.handle(),
        control: options.control,
        strict_readiness: options.strict_readiness,
        body_bytes,
        turn: Arc::default(),
    });
    let http = server.listen(http::listener(options.http, &service))?;
    let grpc = server.listen(grpc::listener(options.grpc, &service))?;
    tracing::info!("listening on http://{http} and grpc://{grpc}");
    if let Some(address) = options.metrics {
        let address = server.listen(http::metrics_listener(address, &service))?;
        tracing::info!("the metrics are also at http://{address}/metrics");
    }
    let announced = Arc::downgrade(&service);
    let announce = || {
        let (served, failed) =
            announced.upgrade().map(|it| it.repository.count()).unwrap_or_default();
        tracing::info!("serving {}; {failed} failed to load", trt_io::counted(served, "model"));
    };
    server.run(move || Ok(start(&service)?), announce)
}

/// Refuses a repository in which the models that are wanted at the start cannot be.
fn check_repository(options: &Options) -> Result<(), Error> {
    let refuse = |problem| Error::Repository { path: options.repository.clone(), problem };
    let folders = layout::folders(&options.repository);
    let folders = folders.map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let is_missing = |name: &&String| folders.iter().all(|(listed, _)| listed != *name);
    match &options.control {
        Control::Explicit(names) => {
            names.iter().find(is_missing).map(|name| format!("has no model {name:?}"))
        }
        Control::Open | Control::Fixed if folders.is_empty() => Some("has no model".into()),
        _ => None,
    }
    .map_or(Ok(()), |problem| Err(refuse(problem)))
}

/// Loads the first models. Those that fail are in the log and in the index.
fn start(service: &Arc<Service>) -> Result<(), Error> {
    match &service.control {
        Control::Explicit(names) => {
            names.iter().for_each(|name| drop(service.repository.load(name)))
        }
        _ => refresh(service),
    }
    if let Control::Poll(pause) = service.control {
        let service = Arc::downgrade(service);
        thread::Builder::new().spawn(move || poll(&service, pause)).map_err(Error::Start)?;
    }
    Ok(())
}

fn poll(service: &Weak<Service>, pause: Duration) {
    loop {
        thread::sleep(pause);
        let Some(service) = service.upgrade() else { return };
        refresh(&service);
    }
}

fn refresh(service: &Service) {
    service.repository.refresh().unwrap_or_else(|refusal| tracing::warn!("{refusal}"));
}
