//! The options for opening a model.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use trt::{Backend, LoadOptions, diagnosis::Plugins};
use trt_fetch::Progress;

/// A function that is told how far a download has come. See [`ModelOptions::on_download`].
pub type OnDownload = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// Which model to open, and where and how to run it.
///
/// ```no_run
/// use trt_bert::{Backend, Embedder, ModelOptions};
///
/// // An ONNX export has no tokenizer or settings, so the original model is named beside it.
/// let embedder = Embedder::open_with(&ModelOptions {
///     weights: Some("exported/model.onnx".into()),
///     backend: Backend::Gpu(1),
///     ..ModelOptions::new("sentence-transformers/all-mpnet-base-v2")
/// })?;
/// # Ok::<(), trt_bert::Error>(())
/// ```
#[derive(Clone)]
pub struct ModelOptions {
    /// A folder or, if there is none of that name, a Hugging Face name.
    ///
    /// `None` means the task's [default model](crate::Task::default_model). With `weights`, it
    /// means the model of `tokenizer`, or else the folder that holds the weights.
    pub model: Option<PathBuf>,
    /// The branch, tag or commit of a Hugging Face name. The default is `main`.
    pub revision: String,
    /// Your own ONNX model or TensorRT plan, in place of the checkpoint's weights.
    pub weights: Option<PathBuf>,
    /// A `tokenizer.json`, a `vocab.txt`, a folder or a Hugging Face name, in place of the model's
    /// own tokenizer.
    pub tokenizer: Option<PathBuf>,
    /// Where the model runs. The default is GPU 0, or the CPU if that cannot be used. A plan or a
    /// plugin never runs on the CPU.
    pub backend: Backend,
    /// Whether to build in the model's own precision. The default is to build in fp16, except for
    /// normalisation and masks.
    pub fp32: bool,
    /// How many sequences to run at once. The default is 32.
    ///
    /// On TensorRT-RTX a checkpoint's sequences are packed end to end in half as many rows of
    /// `max_length` tokens, so a batch holds more that are short, and fewer that are long.
    pub batch: usize,
    /// The most tokens in a sequence. `None` means 384 for answers, and the model's own limit for
    /// the other tasks.
    pub max_length: Option<usize>,
    /// The TensorRT plugin libraries that `weights` need.
    pub plugins: Plugins,
    /// Which plans may be loaded.
    pub load: LoadOptions,
    /// What to call as the model's files are downloaded.
    pub on_download: Option<OnDownload>,
}

impl ModelOptions {
    /// The default options for the model in this folder, or with this Hugging Face name.
    pub fn new(model: impl AsRef<Path>) -> Self {
        Self { model: Some(model.as_ref().into()), ..Self::default() }
    }
}

impl Default for ModelOptions {
    fn default() -> Self {
        Self {
            model: None,
            revision: "main".into(),
            weights: None,
            tokenizer: None,
            backend: Backend::Auto,
            fp32: false,
            batch: 32,
            max_length: None,
            plugins: Plugins::default(),
            load: LoadOptions::new(),
            on_download: None,
        }
    }
}

impl fmt::Debug for ModelOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ModelOptions");
        fields.field("model", &self.model).field("weights", &self.weights).finish_non_exhaustive()
    }
}
