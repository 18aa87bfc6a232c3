//! Converting a Hugging Face checkpoint of BERT or DistilBERT to an ONNX graph.

mod config;
mod graph;
mod outline;
mod remedy;

use std::path::PathBuf;

use config::{Config, Family};
pub use graph::Inputs;
pub use outline::Outline;
pub use remedy::may_have_weights;
use safetensors::{Dtype, SafeTensors};
use trt::{
    FileKind, Onnx,
    half::{bf16, f16},
};

use crate::{
    Error, ModelOptions, Result, Task,
    files::{Origin, limits},
};

/// Converts the checkpoint that `options` name to an ONNX model, in fp32 and opset 13.
///
/// Its output is `logits` if the checkpoint can answer questions, and otherwise
/// `last_hidden_state`. Only the options that find the checkpoint matter, and no GPU is needed.
///
/// ```no_run
/// let options = trt_bert::ModelOptions::new("sentence-transformers/all-MiniLM-L6-v2");
/// std::fs::write("minilm.onnx", trt_bert::export_onnx(&options)?.as_bytes())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn export_onnx(options: &ModelOptions) -> Result<Onnx> {
    Checkpoint::read(&Origin::of_checkpoint(options, None)?)?.to_onnx(None, Inputs::Padded)
}

/// A checkpoint of a known family, whose weights are on the disk.
pub struct Checkpoint<'a> {
    origin: &'a Origin,
    config: Config,
    family: &'static Family,
    weights: PathBuf,
}

impl<'a> Checkpoint<'a> {
    /// Checks the configuration, and only then downloads the weights.
    pub fn read(origin: &'a Origin) -> Result<Self> {
        let Origin { encoder: source, outline, .. } = origin;
        let (config, family) = config::read(source, outline)?;
        let Some(weights) = source.get_for_sure("model.safetensors")? else {
            return Err(remedy::for_missing_weights(source, outline)?);
        };
        Ok(Self { origin, config, family, weights })
    }

    /// The graph for `task`. With no task, it answers questions if the checkpoint can.
    pub fn to_onnx(&self, task: Option<Task>, inputs: Inputs) -> Result<Onnx> {
        let source = &self.origin.encoder;
        let bytes = limits::WEIGHTS.read(&self.weights)?;
        let tensors = SafeTensors::deserialize(&bytes).map_err(|error| {
            let path = self.weights.display();
            match FileKind::of_file(&self.weights) {
                Ok(FileKind::GitLfsPointer) => Error::invalid_model(
                    format_args!("{path} is a Git LFS pointer"),
                    "run `git lfs pull`",
                ),
                _ => Error::invalid_model(
                    format_args!("{path} is cut short or damaged: {error}"),
                    // In the Hub's cache the path is a link, and the file behind it must go.
                    format_args!(
                        "delete {}, and download or save it again",
                        self.weights.canonicalize().unwrap_or_default().display()
                    ),
                ),
            }
        })?;
        let can_answer = tensors.tensor("qa_outputs.weight").is_ok();
        if task == Some(Task::Answer) && !can_answer {
            return Err(Error::unsupported(
                format_args!("{source} has no head for answering questions"),
                format_args!(
                    "use a model tuned on SQuAD, such as {}",
                    Task::Answer.default_model()
                ),
            ));
        }
        let answers = can_answer && task != Some(Task::Embed);
        // A classifier's encoder is of use only to a model that pools its vectors.
        if !answers && !self.origin.pools && tensors.tensor("classifier.weight").is_ok() {
            return Err(outline::other_task(source, "classifier"));
        }
        let weights = Weights { tensors, prefix: self.family.prefix };
        let graph = graph::write(&self.config, self.family, &weights, answers, inputs);
        Ok(Onnx::from_bytes(graph.map_err(|error| error.at(source))?)?)
    }
}

/// The tensors of a `model.safetensors`, whose names may start with `prefix`.
struct Weights<'a> {
    tensors: SafeTensors<'a>,
    prefix: &'static str,
}

impl Weights<'_> {
    /// A tensor's values as `f32`. It fails if the tensor is missing or has another shape.
    fn get(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let refuse = |why: &dyn std::fmt::Display| {
            let help = "check that config.json and model.safetensors belong together";
            Err(Error::invalid_model(format_args!("tensor {name} {why}"), help))
        };
        // The first checkpoints kept TensorFlow's names.
        let old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
        let spellings = [name, &old].map(|name| [format!("{}{name}", self.prefix), name.into()]);
        let Some(tensor) =
            spellings.iter().flatten().find_map(|name| self.tensors.tensor(name).ok())
        else {
            return refuse(&"is missing");
        };
        if tensor.shape() != shape {
            return refuse(&format_args!("has shape {:?}, not {shape:?}", tensor.shape()));
        }
        let halves = tensor.data().as_chunks().0.iter();
        let words = tensor.data().as_chunks().0.iter();
        Ok(match tensor.dtype() {
            Dtype::F32 => words.map(|bytes| f32::from_le_bytes(*bytes)).collect(),
            Dtype::F16 => halves.map(|bytes| f16::from_le_bytes(*bytes).into()).collect(),
            Dtype::BF16 => halves.map(|bytes| bf16::from_le_bytes(*bytes).into()).collect(),
            other => return refuse(&format_args!("holds {other}, not F32, F16 or BF16")),
        })
    }
}
