//! A model's bytes, and what its file declares.

use std::{
    collections::{BTreeMap, HashSet},
    fmt, fs,
    path::{Path, PathBuf},
};

use prost::Message;

use crate::{DataType, Error, Result, edit, graph::Graph, schema, wire::Writer};

/// An ONNX model.
///
/// It holds the file's bytes once, and everything else borrows the weights from them.
///
/// ```no_run
/// let model = trt_onnx::Model::read("yolov5n.onnx")?;
/// for input in model.inputs() {
///     println!("{}: {:?} {:?}", input.name, input.data_type, input.shape);
/// }
/// # Ok::<(), trt_onnx::Error>(())
/// ```
pub struct Model {
    pub(crate) bytes: Vec<u8>,
    pub(crate) path: Option<PathBuf>,
    /// The main graph's structure, without its weights.
    pub(crate) graph: schema::Graph,
    pub(crate) opset: Option<i64>,
    pub(crate) inputs: Vec<ValueInfo>,
    outputs: Vec<ValueInfo>,
    metadata: BTreeMap<String, String>,
}

/// An input or an output, as a model declares it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueInfo {
    /// The tensor's name.
    pub name: String,
    /// The type of its elements.
    pub data_type: DataType,
    /// Its extents, with `None` for a dynamic axis. It is empty for a scalar, and also if the model
    /// declares no shape.
    pub shape: Vec<Option<usize>>,
}

impl Model {
    /// Reads a model. Weights that it keeps in other files are looked for beside it when needed.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|error| Error::Read { path: path.into(), error })?;
        Self::new(bytes, Some(path.into()))
    }

    /// Takes a serialised model that holds its own weights.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::new(bytes.into(), None)
    }

    /// Takes a serialised model that the caller has read from `path`. The path names the model in
    /// errors, and locates the weights that it keeps in other files.
    pub fn new(bytes: Vec<u8>, path: Option<PathBuf>) -> Result<Self> {
        let refuse = |reason| Error::Malformed { name: name_of(path.as_deref()), reason };
        let model = schema::Model::decode(&*bytes)
            .map_err(|error| refuse(format!("it is truncated or damaged ({error})")))?;
        let graph = model.graph.filter(|graph| !graph.outputs.is_empty());
        let graph = graph.ok_or_else(|| refuse("it has no graph with an output".into()))?;

        // Old exporters list the weights among the inputs.
        let weights: HashSet<_> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
        let inputs = graph.inputs.iter().filter(|value| !weights.contains(&value.name));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let standard = model.opsets.iter().find(|set| matches!(&*set.domain, "" | "ai.onnx"));
        Ok(Self {
            inputs: inputs.map(describe).collect(),
            outputs: graph.outputs.iter().map(describe).collect(),
            metadata: model.metadata.iter().map(|e| (text(&e.key), text(&e.value))).collect(),
            opset: standard.map(|set| set.version),
            bytes,
            path,
            graph,
        })
    }

    /// The inputs that a caller must give. Weights that an exporter lists as inputs are left out.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.inputs
    }

    /// Its outputs, with the shapes that the exporter declared.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.outputs
    }

    /// The exporter's notes, as keys and values.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The version of ONNX's standard operators that it uses, if it declares one.
    pub fn opset(&self) -> Option<i64> {
        self.opset
    }

    /// The serialised model, as an `.onnx` file holds it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The file that it was read from. A rewritten copy keeps the path of its original.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The name and the operator of each node of its main graph, in the file's order.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.graph.nodes.iter().map(|node| (node.name.as_str(), node.operator.as_str()))
    }

    /// The types of its inputs, its outputs, its stored tensors and the results of its Cast nodes,
    /// in subgraphs too. A type comes once for each use.
    pub fn data_types(&self) -> impl Iterator<Item = DataType> {
        let declared = self.inputs.iter().chain(&self.outputs).map(|value| value.data_type);
        declared.chain(inner_types(&self.graph).into_iter().map(DataType::from_number))
    }

    /// Its main graph, with the nodes in order.
    pub(crate) fn sorted(&self) -> Result<Graph<'_>> {
        Graph::of(&self.bytes)
            .map_err(|reason| Error::Malformed { name: self.name(), reason: reason.into() })
    }

    /// A copy with another main graph.
    pub(crate) fn with_graph(&self, graph: Writer) -> Option<Self> {
        Self::new(edit::with_graph(&self.bytes, graph), self.path.clone()).ok()
    }

    /// What error messages call it.
    pub(crate) fn name(&self) -> String {
        name_of(self.path())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("path", &self.path).field("inputs", &self.inputs);
        fields.field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

fn name_of(path: Option<&Path>) -> String {
    path.map_or("the model".into(), |path| path.display().to_string())
}

fn describe(value: &schema::Value) -> ValueInfo {
    let tensor = value.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let dimensions = tensor.iter().flat_map(|t| &t.shape).flat_map(|shape| &shape.dimensions);
    ValueInfo {
        name: value.name.clone(),
        data_type: DataType::from_number(tensor.map_or(0, |tensor| tensor.data_type)),
        shape: dimensions.map(|d| d.value.and_then(|n| usize::try_from(n).ok())).collect(),
    }
}

/// The types of a graph's stored tensors, and those that it casts to, in subgraphs too.
fn inner_types(graph: &schema::Graph) -> Vec<i32> {
    let mut all = Vec::from_iter(graph.initializers.iter().map(|tensor| tensor.data_type));
    for node in &graph.nodes {
        for attribute in &node.attributes {
            let is_cast = node.operator == "Cast" && attribute.name == b"to";
            all.extend(is_cast.then_some(attribute.number as i32));
            all.extend(attribute.tensor.iter().map(|tensor| tensor.data_type));
            all.extend(attribute.graph.iter().flat_map(|graph| inner_types(graph)));
        }
    }
    all
}
