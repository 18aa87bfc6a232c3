//! Plans as files: reading, checking and saving them.

mod file;
pub(crate) mod gate;
pub(crate) mod header;
mod options;
pub(crate) mod record;
mod target;
#[cfg(test)]
pub(crate) mod tests;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

pub use gate::Verification;
use header::Prefix;
pub use options::{LoadOptions, WeightBudget};
use record::{Checksum, Record, Source};
pub use target::Target;

use crate::{Error, Onnx, Outline, PlanProblem, Release, Result, cache::Lease, files};

/// A serialised engine, and what is known about it.
///
/// Reading one needs no GPU and no TensorRT, and already refuses a file that is truncated, damaged
/// or not a plan. A plan that trt built has a record, a JSON file beside it, with its checksum, the
/// GPU that it is for and its model's metadata.
///
/// ```no_run
/// use trt::{Device, Engine, LoadOptions, Plan};
///
/// let plan = Plan::read("yolov5n.plan")?;
/// println!("built by {} for {:?}", plan.release(), plan.target());
/// let engine = Engine::from_plan(&Device::new(0)?, &plan, &LoadOptions::new())?;
/// # Ok::<(), trt::Error>(())
/// ```
pub struct Plan {
    bytes: Vec<u8>,
    /// What messages call it.
    name: String,
    release: Release,
    record: Option<Record>,
    /// Ultralytics' metadata, if the file started with it.
    prefix: Prefix,
    sha256: OnceLock<String>,
    /// For a plan that came from the cache, this keeps its entry from being evicted.
    lease: Option<Arc<Lease>>,
}

impl Plan {
    /// Takes a plan that is in memory. It has no record, so only its header is checked.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::new(bytes.into(), "the plan".into(), None)
    }

    /// Makes a plan from its bytes. `record` must be the record of exactly these bytes. It is then
    /// used in place of their header, which a new release of TensorRT may lay out differently.
    pub(crate) fn new(mut bytes: Vec<u8>, name: String, record: Option<Record>) -> Result<Self> {
        let refuse = |problem| Error::Plan { name: name.clone(), problem };
        let (prefix, release) = match record.as_ref().and_then(|it| it.tensorrt.release()) {
            Some(release) => (Prefix::default(), release),
            None => {
                let prefix = header::take_prefix(&mut bytes).map_err(refuse)?;
                let header = header::parse(&bytes).map_err(refuse)?;
                let [major, minor, patch] = header.version;
                (prefix, Release::new(header.flavor, major, minor, patch))
            }
        };
        let sha256 =
            record.as_ref().map_or_else(OnceLock::new, |record| record.plan.sha256.clone().into());
        Ok(Self { bytes, name, release, record, prefix, sha256, lease: None })
    }

    /// The plain TensorRT plan, without any prefix.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The GPUs that it is for, if it has a record.
    pub fn target(&self) -> Option<&Target> {
        self.record.as_ref().map(|record| &record.target)
    }

    /// The release that built it.
    pub fn release(&self) -> Release {
        self.release
    }

    /// The source model's notes, from the record or an Ultralytics prefix. YOLO models keep their
    /// class names under `names`.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.record.as_ref().map_or(&self.prefix.entries, |record| &record.metadata)
    }

    /// The [`Outline`] of the model that it was built from, which its record keeps.
    ///
    /// It is empty if the plan has no record, or if the model had no convolution.
    pub fn outline(&self) -> Outline {
        self.record.as_ref().and_then(|record| record.graph.clone()).unwrap_or_default()
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        self.record.as_ref()
    }

    /// The same plan, with a record that names `target`, after a load has shown that it suits that
    /// GPU.
    pub(crate) fn found_to_suit(self, target: Target) -> Self {
        Self { record: self.record.map(|record| Record { target, ..record }), ..self }
    }

    /// The same plan, holding the lease on its entry in the cache.
    pub(crate) fn leased(self, lease: Option<Arc<Lease>>) -> Self {
        Self { lease, ..self }
    }

    /// All that is known about it, and its lease, for an engine to keep in place of the whole plan.
    pub(crate) fn without_bytes(&self) -> Self {
        Self {
            bytes: Vec::new(),
            name: self.name.clone(),
            release: self.release,
            record: self.record.clone(),
            prefix: self.prefix.clone(),
            sha256: OnceLock::new(),
            lease: self.lease.clone(),
        }
    }

    /// The plan of the same engine after it was serialised again, to `bytes`.
    pub(crate) fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        let record = self.record.clone().map(|it| Record { plan: Checksum::of(&bytes), ..it });
        Self { bytes, record, lease: None, ..self.without_bytes() }
    }

    /// Notes that the engine now has the weights of `model`, and so its class names too.
    pub(crate) fn note_refit(&mut self, model: &Onnx, sha256: String) {
        if let Some(record) = &mut self.record {
            record.source = Source::new(model, sha256);
            record.metadata = model.metadata().clone();
        } else {
            self.prefix = Prefix { bytes: Vec::new(), entries: model.metadata().clone() };
        }
    }

    /// One of the build's options, if it was set and the plan has a record.
    pub(crate) fn option(&self, name: &str) -> Option<&serde_json::Value> {
        self.record.as_ref()?.options.get(name)
    }

    /// The hash of its bytes, from the record or computed on first use.
    pub(crate) fn sha256(&self) -> &str {
        self.sha256.get_or_init(|| files::sha256(&self.bytes))
    }

    /// The error that refuses this plan.
    pub(crate) fn refuse(&self, problem: PlanProblem) -> Error {
        Error::Plan { name: self.name.clone(), problem }
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Plan");
        fields.field("name", &self.name).field("bytes", &self.bytes.len());
        fields.field("release", &self.release()).field("target", &self.target()).finish()
    }
}
