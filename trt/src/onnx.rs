//! An ONNX model in this crate's terms. The `trt-onnx` crate does the reading and the rewriting.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};
use trt_onnx::{Model, ValueInfo};

use crate::{DataType, Error, FileKind, Outline, RawHead, Result, TensorInfo, files};

/// What [`Error::Io`] says was being done, for a file of external weights.
const READ_WEIGHTS: &str = "read the model's weights in";

/// An ONNX model, ready for a [`Builder`](crate::Builder). Reading one needs no GPU and no TensorRT.
///
/// ```no_run
/// let model = trt::Onnx::read("yolov5n.onnx")?;
/// for input in model.inputs() {
///     println!("{input}");
/// }
/// # Ok::<(), trt::Error>(())
/// ```
pub struct Onnx {
    model: Model,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
}

impl Onnx {
    /// Reads a model. Weights that it keeps in other files are looked for beside it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(files::read_if(path, |kind| kind == FileKind::Onnx)?, Some(path.into()))
    }

    /// Takes a serialised model that holds its own weights, such as one that was built in code with
    /// the `trt-onnx` crate.
    ///
    /// ```
    /// use trt_onnx::{DataType::F32, GraphBuilder, shape};
    ///
    /// let mut graph = GraphBuilder::new("doubling");
    /// graph.input("x", F32, shape!["rows", 3]).nodes(&["y = Add x x"]);
    /// graph.output("y", F32, shape!["rows", 3]);
    /// let model = trt::Onnx::from_bytes(graph.to_bytes())?;
    /// assert_eq!(model.inputs()[0].shape, [None, Some(3)]);
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::parse(bytes.into(), None)
    }

    /// Looks at the first bytes before decoding, so that the error can say what a wrong file is.
    fn parse(bytes: Vec<u8>, path: Option<PathBuf>) -> Result<Self> {
        match FileKind::of(&bytes) {
            FileKind::Onnx => Model::new(bytes, path).map(Self::wrap).map_err(error),
            kind => Err(Error::NotOnnx {
                name: name_of(path.as_deref()),
                reason: format!("it is {kind}"),
                help: kind.help(),
            }),
        }
    }

    pub(crate) fn wrap(model: Model) -> Self {
        Self {
            inputs: model.inputs().iter().map(tensor_info).collect(),
            outputs: model.outputs().iter().map(tensor_info).collect(),
            model,
        }
    }

    /// Its inputs.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// Its outputs, with the shapes that the exporter declared.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// The exporter's notes. YOLO models keep their class names under `names`.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.model.metadata()
    }

    /// The version of the standard operators that it uses.
    pub fn opset(&self) -> Option<i64> {
        self.model.opset()
    }

    /// Whether it has nodes that quantise, and so brings its own INT8 or FP8 scales.
    pub fn is_quantized(&self) -> bool {
        self.model.is_quantized()
    }

    /// The serialised model, without any weights that it keeps in other files.
    pub fn as_bytes(&self) -> &[u8] {
        self.model.as_bytes()
    }

    /// The file that it was read from.
    pub fn path(&self) -> Option<&Path> {
        self.model.path()
    }

    /// A summary of the first and last layers of a convolutional network. It is empty if the graph
    /// is malformed. [`Plan::outline`](crate::Plan::outline) gives the same for a plan.
    pub fn outline(&self) -> Outline {
        self.model.outline()
    }

    /// The other files in which the model keeps weights ("external data"), each listed once. Copy
    /// them along with the model. They are not opened, so they need not exist.
    ///
    /// It fails if a file lies outside the model's folder, or if the model names such files and was
    /// made with [`from_bytes`](Self::from_bytes).
    pub fn weight_files(&self) -> Result<Vec<PathBuf>> {
        self.model.weight_files().map_err(error)
    }

    /// A copy of a model with a fixed batch of 1, which takes `batch` entries at once. It fails
    /// unless every operator is known to treat the entries separately, as those of YOLO's networks
    /// and of the usual image classifiers do.
    ///
    /// ```no_run
    /// let model = trt::Onnx::read("yolov5n.onnx")?.with_batch(8)?;
    /// assert_eq!(model.inputs()[0].shape[0], Some(8));
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn with_batch(&self, batch: usize) -> Result<Onnx> {
        self.model.with_batch(batch).map(Self::wrap).map_err(error)
    }

    /// A copy of a model for pictures of a fixed size, which takes `width` x `height` instead. It gives
    /// what an export of the same weights at that size would. A dynamic batch becomes 1.
    ///
    /// It fails unless both sizes are multiples of the network's stride, and the graph shows what
    /// each of its shapes and grids becomes, as those of YOLO's networks do.
    ///
    /// ```no_run
    /// let model = trt::Onnx::read("yolov5n.onnx")?.with_size(416, 256)?;
    /// assert_eq!(model.inputs()[0].shape, [1, 3, 256, 416].map(Some));
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn with_size(&self, width: usize, height: usize) -> Result<Onnx> {
        self.model.with_size(width, height).map(Self::wrap).map_err(error)
    }

    /// A copy of a YOLOv5 detector that ends in its last convolutions, and how to decode each of them.
    /// TensorRT-RTX runs it faster than the whole model.
    ///
    /// It is `None` unless every shape is fixed, and the graph after those convolutions is exactly
    /// that of YOLOv5 v7.0.
    pub fn without_head(&self) -> Option<(Onnx, Vec<RawHead>)> {
        self.model.without_head().map(|(model, heads)| (Self::wrap(model), heads))
    }

    /// See [`Model::for_old_parsers`].
    pub(crate) fn for_old_parsers(&self) -> Result<Option<Onnx>> {
        Ok(self.model.for_old_parsers().map_err(error)?.map(Self::wrap))
    }

    /// The copy that one of `trt-onnx`'s rewrites makes.
    pub(crate) fn rewritten(
        &self,
        rewrite: impl FnOnce(&Model) -> trt_onnx::Result<Model>,
    ) -> Result<Onnx> {
        rewrite(&self.model).map(Self::wrap).map_err(error)
    }

    /// The model as `trt-onnx` sees it, for questions about its nodes and its weights.
    pub(crate) fn graph(&self) -> &Model {
        &self.model
    }

    /// What messages call it.
    pub(crate) fn name(&self) -> String {
        name_of(self.path())
    }

    /// Whether it declares, stores or casts to a tensor of this type.
    pub fn uses(&self, wanted: DataType) -> bool {
        self.model.data_types().any(|used| data_type(used) == wanted)
    }

    /// Whether TensorRT 8 may run a node of it with one of NVIDIA's plugins that use cuBLAS or cuDNN.
    pub(crate) fn has_stock_plugins(&self) -> bool {
        let marks = ["InstanceNormalization", "Plugin", "_TRT"];
        self.model.nodes().any(|(_, operator)| marks.iter().any(|mark| operator.contains(mark)))
    }

    /// The nodes of the main graph as messages name them, such as `node "Conv_3" (Conv)`.
    pub(crate) fn node_descriptions(&self) -> impl Iterator<Item = String> {
        self.model.nodes().enumerate().map(|(index, (name, operator))| match name {
            "" => format!("node {index} ({operator})"),
            _ => format!("node {name:?} ({operator})"),
        })
    }

    /// The SHA-256 of the model's bytes followed by those of its weight files.
    pub(crate) fn sha256(&self) -> Result<String> {
        let mut hash = Sha256::new_with_prefix(self.as_bytes());
        for path in self.weight_files()? {
            // Opening a pipe would wait for ever.
            let is_other = path.metadata().is_ok_and(|file| !file.is_file());
            let file =
                if is_other { Err(io::Error::other("not a file")) } else { File::open(&path) };
            file.and_then(|mut file| io::copy(&mut file, &mut hash))
                .map_err(Error::io(READ_WEIGHTS, &path))?;
        }
        Ok(format!("{:x}", hash.finalize()))
    }
}

impl fmt::Debug for Onnx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Onnx");
        fields.field("path", &self.path()).field("inputs", &self.inputs);
        fields.field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// This crate's form of an error from `trt-onnx`. It is not a `From`, which would make that crate's
/// error type part of this one's interface.
pub(crate) fn error(error: trt_onnx::Error) -> Error {
    use trt_onnx::Error::*;
    match error {
        Malformed { name, reason } => Error::NotOnnx { name, reason, help: FileKind::Onnx.help() },
        Weights { path, error } => Error::io(READ_WEIGHTS, &path)(error),
        NoFolder => Error::unsupported(
            "a model from bytes that keeps its weights in other files",
            "open it with `Onnx::read`",
        ),
        Unsupported { what, help } => Error::unsupported(what, help),
        // `Read` cannot happen, since this crate reads the file itself. Newer variants come here too.
        other => {
            let message = other.to_string();
            let (cause, help) = message.split_once("\nhelp: ").unwrap_or((&message, ""));
            Error::unsupported(format!("this model ({cause})"), help)
        }
    }
}

fn name_of(path: Option<&Path>) -> String {
    path.map_or("the model".into(), |path| path.display().to_string())
}

fn tensor_info(value: &ValueInfo) -> TensorInfo {
    TensorInfo {
        name: value.name.clone(),
        data_type: data_type(value.data_type),
        shape: value.shape.clone(),
    }
}

/// TensorRT's name for one of ONNX's types. It has none for fp64 and the wide unsigned integers.
pub(crate) fn data_type(onnx: trt_onnx::DataType) -> DataType {
    use trt_onnx::DataType::*;
    match onnx {
        F32 => DataType::F32,
        U8 => DataType::U8,
        I8 => DataType::I8,
        I32 => DataType::I32,
        I64 => DataType::I64,
        Bool => DataType::Bool,
        F16 => DataType::F16,
        Bf16 => DataType::Bf16,
        F8 => DataType::F8,
        I4 => DataType::I4,
        F4 => DataType::F4,
        E8m0 => DataType::E8m0,
        _ => DataType::Unknown,
    }
}

/// ONNX's name for one of the types that an input or an output can be converted to.
pub(crate) fn onnx_type(ours: DataType) -> trt_onnx::DataType {
    use trt_onnx::DataType::*;
    let known = [F32, F16, Bf16, U8, I8, I32, I64, Bool, F8, I4, F4, E8m0];
    known.into_iter().find(|it| data_type(*it) == ours).unwrap_or(Unknown)
}
