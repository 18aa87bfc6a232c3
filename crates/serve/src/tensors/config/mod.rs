//! A model's `config.pbtxt`.
//!
//! Each setting is honoured, or cannot change a result and is listed as ignored, or is refused by name.

mod read;
#[cfg(test)]
mod tests;
mod text;

use std::{collections::BTreeMap, io, path::Path, time::Duration};

use super::DataType;

/// The name of the file, in a model's folder.
pub(super) const FILE: &str = "config.pbtxt";

/// What a model's `config.pbtxt` asks for. A model that has none gets the default.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    /// The most rows in a batch. With 0 the model has no batch axis, and each request runs by itself.
    pub max_batch_size: usize,
    /// How requests wait for their batch.
    pub batching: Batching,
    /// Where the model runs, and how many batches at once. Without any, the backend chooses.
    pub instances: Vec<Instances>,
    /// Whether a GPU is to compute an ONNX model in fp16.
    pub fp16: bool,
    /// The smallest, usual and largest shapes to build an ONNX model for, each as in `a:1x8,b:1x8`.
    pub profile_shapes: [String; 3],
    pub(super) name: Option<String>,
    /// The name of the model's file in a version's folder.
    pub(super) file: Option<String>,
    pub(super) versions: Versions,
    pub(super) inputs: Vec<TensorConfig>,
    pub(super) outputs: Vec<TensorConfig>,
    /// Notes for clients, which are passed on as they are.
    pub(super) parameters: BTreeMap<String, String>,
    /// The settings that have no effect here.
    pub(super) ignored: Vec<String>,
}

/// The settings of `dynamic_batching`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batching {
    /// How long a request may wait for others to join it.
    pub delay: Duration,
    /// The numbers of rows that are worth running before that time is up.
    pub preferred_sizes: Vec<usize>,
    /// The most requests that may wait.
    pub queue_limit: Option<usize>,
    /// How long one may wait before it is refused.
    pub timeout: Option<Duration>,
}

/// The instances of a model on one device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instances {
    /// The device.
    pub place: Place,
    /// How many batches may run there at once.
    pub count: usize,
}

/// The device of some [`Instances`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// Wherever the server runs its models.
    Any,
    /// The CPU.
    Cpu,
    /// The GPU with this index, or the server's own.
    Gpu(Option<usize>),
}

/// Which of a model's versions are served.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Versions {
    Latest(u32),
    All,
    Specific(Vec<u64>),
}

impl Default for Versions {
    fn default() -> Self {
        Self::Latest(1)
    }
}

/// An `input` or an `output`. Its shapes leave out the batch axis.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct TensorConfig {
    pub name: String,
    pub data_type: Option<DataType>,
    /// The shape that clients see. It is empty if the model is to tell.
    pub dims: Vec<Option<usize>>,
    /// The shape that the model sees, if that differs.
    pub reshape: Option<Vec<Option<usize>>>,
}

impl Config {
    /// Reads the file in a model's folder, if there is one.
    pub(super) fn of(folder: &Path) -> Result<Self, String> {
        match trt_io::read_text(&folder.join(FILE), 4) {
            Ok(text) => read::config(&text).map_err(|problem| {
                format!("{FILE}, {problem}\nhelp: mend or remove that setting; docs/serving.md lists those that work")
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(format!("cannot read {FILE}: {error}\nhelp: save it as readable UTF-8 text")),
        }
    }

    /// The shape that the model itself gets for an input, batch axis included, if this file says.
    pub fn input_shape(&self, name: &str) -> Option<Vec<Option<usize>>> {
        self.inputs.iter().find(|input| input.name == name)?.inner_shape(self.max_batch_size)
    }
}

impl TensorConfig {
    pub fn inner_shape(&self, max_batch_size: usize) -> Option<Vec<Option<usize>>> {
        let dims = self.reshape.as_ref().or(Some(&self.dims).filter(|dims| !dims.is_empty()))?;
        Some(with_batch_axis(dims, max_batch_size))
    }
}

/// Puts the batch axis before `dims`, if the model has one.
pub(super) fn with_batch_axis(dims: &[Option<usize>], max_batch_size: usize) -> Vec<Option<usize>> {
    (max_batch_size > 0).then_some(None).into_iter().chain(dims.iter().copied()).collect()
}
