//! The calls of the protocol, which are the same over both transports.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::{sync::Mutex, task};

use super::{
    Control,
    messages::{Index, ModelMetadata, ModelName, ServerMetadata, Statistics, config::ModelConfig},
    model::{Reply, Request},
    repository::Repository,
};
use crate::{Handle, Refusal};

const EXTENSIONS: [&str; 4] =
    ["binary_tensor_data", "model_configuration", "model_repository", "statistics"];

pub(super) struct Service {
    pub repository: Repository,
    pub handle: Handle,
    pub control: Control,
    pub strict_readiness: bool,
    pub body_bytes: usize,
    /// Whoever holds this may change the repository for a client.
    pub turn: Arc<Mutex<()>>,
}

impl Service {
    pub fn is_ready(&self) -> bool {
        let (served, failed) = self.repository.count();
        self.handle.check_ready().is_ok() && (failed == 0 || served > 0 && !self.strict_readiness)
    }

    pub fn check_model_ready(&self, model: &ModelName) -> Result<(), Refusal> {
        self.handle.check_ready()?;
        self.repository.find(&model.name, &model.version).map(drop)
    }

    pub fn metadata() -> ServerMetadata {
        let extensions = EXTENSIONS.map(String::from).into();
        ServerMetadata { name: "trt".into(), version: env!("CARGO_PKG_VERSION").into(), extensions }
    }

    pub fn model_metadata(&self, model: &ModelName) -> Result<ModelMetadata, Refusal> {
        let served = self.repository.served().into_iter().filter(|it| it.name == model.name);
        let versions = served.map(|it| it.version.to_string()).collect();
        Ok(self.repository.find(&model.name, &model.version)?.metadata(versions))
    }

    pub fn model_config(&self, model: &ModelName) -> Result<ModelConfig, Refusal> {
        Ok(self.repository.find(&model.name, &model.version)?.configuration())
    }

    /// With no name this covers every model, and with no version every version.
    pub fn statistics(
        &self,
        ModelName { name, version }: &ModelName,
    ) -> Result<Statistics, Refusal> {
        let mut models = self.repository.served();
        if !name.is_empty() {
            let found = self.repository.find(name, version)?.version;
            models.retain(|it| it.name == *name && (version.is_empty() || it.version == found));
        }
        let each = models.iter().map(|it| it.statistics.message(&it.name, it.version));
        Ok(Statistics { model_stats: each.collect() })
    }

    /// Brings the gauges up to date, for Prometheus.
    pub fn measure(&self) {
        for model in self.repository.served() {
            model.statistics.waiting.set(model.runner.waiting() as i64);
        }
    }

    pub async fn infer(&self, model: &ModelName, request: Request) -> Result<Reply, Refusal> {
        self.repository.find(&model.name, &model.version)?.infer(request).await
    }

    pub async fn index(self: Arc<Self>, only_ready: bool) -> Result<Index, Refusal> {
        let mut models = off_thread(move || self.repository.index()).await?;
        models.retain(|model| !only_ready || model.state == "READY");
        Ok(Index { models })
    }

    /// A plan is executable code, so no parameter may bring files or a configuration.
    pub async fn load(
        self: Arc<Self>,
        name: String,
        parameter: Option<&String>,
    ) -> Result<(), Refusal> {
        if let Some(parameter) = parameter {
            return Err(Refusal::invalid(format_args!(
                "a model is loaded only from the server's repository, so {parameter:?} is refused\n\
                 help: put its files and its config.pbtxt there, and send no parameters"
            )));
        }
        self.change(move |repository| repository.load(&name)).await
    }

    pub async fn unload(self: Arc<Self>, name: String) -> Result<(), Refusal> {
        self.change(move |repository| repository.unload(&name)).await
    }

    async fn change(
        self: Arc<Self>,
        change: impl FnOnce(&Repository) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        if matches!(self.control, Control::Fixed | Control::Poll(_)) {
            let why = "this server does not let clients load or unload models\n\
                       help: start it with --model-control-mode explicit";
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
        self.handle.check_ready()?;
        // The turn lasts as long as the change, even if the client hangs up.
        let turn = self.handle.in_time(self.turn.clone().lock_owned()).await?;
        off_thread(move || (change(&self.repository), turn).0).await
    }
}

/// Does work that blocks or takes long, on a thread that answers no requests.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    task::spawn_blocking(work).await.map_err(Refusal::internal)?
}

/// Refuses a route or a method that this server lacks, by what its path asks for.
pub(super) fn unsupported(path: &str) -> Refusal {
    let path = path.to_lowercase();
    let why = if path.contains("sharedmemory") {
        super::model::NO_SHARED_MEMORY
    } else if path.ends_with("streaminfer") {
        "streaming is not supported\nhelp: make a call for each request; many may be in flight at once"
    } else {
        return Refusal::not_found(format_args!(
            "there is no such route\nhelp: this server has the Open Inference Protocol under /v2, with the extensions {}",
            EXTENSIONS.join(", ")
        ));
    };
    Refusal::new(StatusCode::NOT_IMPLEMENTED, why)
}

/// Refuses a body whose encoding is given in a header, and is not the plain one.
pub(super) fn check_encoding(encoding: Option<&axum::http::HeaderValue>) -> Result<(), Refusal> {
    match encoding {
        Some(encoding) if encoding != "identity" => Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format_args!(
                "the compression {encoding:?} is not supported\nhelp: send the request uncompressed"
            ),
        )),
        _ => Ok(()),
    }
}
