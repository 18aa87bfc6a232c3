//! Converting a Hugging Face checkpoint of BERT or one of its kin to an ONNX graph.

mod config;
mod graph;
mod outline;
mod remedy;
mod weights;

use std::path::PathBuf;

use config::{Config, Family};
pub use graph::{Inputs, PACKED_LOGITS};
pub use outline::Outline;
pub use remedy::may_have_weights;
use trt::Onnx;
use weights::Weights;

use crate::{
    Error, ModelOptions, Result, Task,
    files::{Origin, Source, limits},
};

/// Where a repository keeps an ONNX export of its model.
const EXPORTS: [&str; 2] = ["onnx/model.onnx", "model.onnx"];

/// Converts the checkpoint that `options` name to an ONNX model, in fp32 and opset 13.
///
/// Its output is `logits` if the checkpoint has a head for a task, and otherwise
/// `last_hidden_state`. Only the options that find the checkpoint matter, and no GPU is needed.
///
/// ```no_run
/// let options = trt_bert::ModelOptions::new("sentence-transformers/all-MiniLM-L6-v2");
/// std::fs::write("minilm.onnx", trt_bert::export_onnx(&options)?.as_bytes())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn export_onnx(options: &ModelOptions) -> Result<Onnx> {
    let origin = Origin::of_checkpoint(options, None)?;
    let task = origin.task(&Task::ALL)?;
    Checkpoint::read(&origin)?.to_onnx(task, Inputs::Padded)
}

/// The name of the ONNX model among its files, if it has that in place of safetensors.
pub fn only_export(source: &Source) -> Result<Option<&'static str>> {
    for file in [weights::WHOLE, weights::INDEX] {
        if source.has(file)? != Some(false) {
            return Ok(None);
        }
    }
    for file in EXPORTS {
        if source.has(file)? == Some(true) {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// A checkpoint of a known family, whose weights are on the disk.
pub struct Checkpoint<'a> {
    origin: &'a Origin,
    config: Config,
    family: &'static Family,
    weights: Vec<PathBuf>,
}

impl<'a> Checkpoint<'a> {
    /// Checks the configuration, and only then downloads the weights.
    pub fn read(origin: &'a Origin) -> Result<Self> {
        let Origin { encoder: source, outline, .. } = origin;
        let (config, family) = config::read(source, outline)?;
        let Some(weights) = weights::find(source)? else {
            return Err(remedy::for_missing_weights(source, outline)?);
        };
        Ok(Self { origin, config, family, weights })
    }

    /// The graph for `task`. With no task, it answers questions if the checkpoint can.
    pub fn to_onnx(&self, task: Option<Task>, inputs: Inputs) -> Result<Onnx> {
        let Self { origin, config, family, weights: paths } = self;
        let Origin { encoder: source, outline, .. } = origin;
        let contents = paths.iter().map(|path| limits::WEIGHTS.read(path));
        let contents = contents.collect::<Result<Vec<_>>>()?;
        let weights = Weights::parse(paths, &contents, family.prefix)?;
        let can_answer = weights.has("qa_outputs.weight");
        let task = task.unwrap_or(if can_answer { Task::Answer } else { Task::Embed });
        if task == Task::Answer && !can_answer {
            return Err(Error::unsupported(
                format_args!("{source} has no head for answering questions"),
                format_args!("use a model tuned on SQuAD, such as {}", task.default_model()),
            ));
        }
        // A classifier's encoder is of use only to a model that pools its vectors.
        let classifies =
            ["classifier.weight", "classifier.out_proj.weight"].map(|it| weights.has(it));
        if task == Task::Embed && !origin.pools && classifies.contains(&true) {
            return Err(outline::other_task(source, "classifier"));
        }
        let graph = graph::write(config, family, outline, &weights, task, inputs);
        let graph = graph.map_err(|error| error.at(source))?;
        limits::GRAPH.check(format_args!("the graph of {source}"), graph.len() as u64)?;
        Ok(Onnx::from_bytes(graph)?)
    }
}
