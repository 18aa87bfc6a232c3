//! Building a model from layers, as TensorRT's `INetworkDefinition` does.
//!
//! Each layer is written in operators that the parser of TensorRT 8 knows too.

mod arrange;
mod layer;
mod math;
mod operator;
mod settings;
#[cfg(test)]
mod tests;
mod weighted;
mod window;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::atomic::{AtomicU64, Ordering},
};

pub use self::{
    arrange::Interpolation,
    math::{Activation, Elementwise, Reduction},
    operator::Operator,
    settings::{Conv, PerAxis, Pool},
};
use super::{Dim, GraphBuilder, Node};
use crate::{DataType, Element, Error, Result, Wts};

/// A network that is built in code, one layer at a time.
///
/// Each layer works out the shape of its result at once, and its error names the layer and its
/// inputs. Layers compute what PyTorch's do, and find their weights under PyTorch's names: those of
/// the convolution `stem` are `stem.weight` and `stem.bias`.
///
/// ```
/// use trt_onnx::{Conv, DataType::F32, Network, Pool, Wts, shape};
///
/// let mut weights = Wts::new(); // or `Wts::read("model.wts")?`
/// weights.insert("stem.weight", [0.1; 8 * 3 * 3 * 3]).insert("fc.weight", [0.2; 10 * 8 * 16]);
///
/// let mut net = Network::new(weights);
/// let x = net.input("image", F32, shape!["batch", 3, 8, 8])?;
/// let x = net.conv("stem", &x, Conv::new(8, 3).padding(1))?;
/// let x = net.relu(&x)?;
/// let x = net.max_pool(&x, Pool::new(2))?;
/// let x = net.flatten(&x)?;
/// let x = net.linear("fc", &x, 10)?;
/// assert_eq!(x.shape(), shape!["batch", 10]);
/// net.output("scores", &x)?;
/// let bytes = net.to_bytes()?; // for `trt::Onnx::from_bytes`, or an `.onnx` file
/// # Ok::<(), trt_onnx::Error>(())
/// ```
///
/// An axis may count from the end, so that -1 is the last. A call that fails leaves the network usable.
#[derive(Debug)]
pub struct Network {
    /// It tells this network's tensors from those of another.
    id: u64,
    graph: GraphBuilder,
    weights: Wts,
    /// The name in the graph of each weight that is stored, in each shape that it was asked for.
    stored: HashMap<(String, Vec<usize>), String>,
    /// The names of all tensors and layers.
    names: HashSet<String>,
}

/// An input, a constant or a layer's result in a [`Network`].
#[derive(Debug, Clone)]
pub struct Tensor {
    network: u64,
    /// Its name in the graph.
    name: String,
    /// What messages call it, which for a result is the name of its layer.
    label: String,
    data_type: DataType,
    shape: Vec<Dim>,
}

impl Tensor {
    /// Stands for an optional input of an [`Operator`] that is left out.
    pub const ABSENT: Self = Self {
        network: 0,
        name: String::new(),
        label: String::new(),
        data_type: DataType::Unknown,
        shape: Vec::new(),
    };

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Its axes. One that a layer computes from a dynamic axis is named after that layer.
    pub fn shape(&self) -> &[Dim] {
        &self.shape
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = Vec::from_iter(self.shape.iter().map(Dim::to_string));
        write!(f, "{:?} ({:?} [{}])", self.label, self.data_type, axes.join(", "))
    }
}

impl Network {
    /// An empty network whose layers take their weights from `weights`. It is in ONNX's opset 13.
    pub fn new(weights: Wts) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            graph: GraphBuilder::new("network"),
            weights,
            stored: HashMap::new(),
            // An empty name means a tensor that is left out.
            names: [String::new()].into(),
        }
    }

    /// An empty network in a later opset than 13, for an [`Operator`] that needs one.
    pub fn with_opset(weights: Wts, opset: u32) -> Result<Self> {
        if opset < 13 {
            let what = format!("a network in opset {opset}");
            return Err(Error::unsupported(what, "choose opset 13 or later"));
        }
        let mut network = Self::new(weights);
        network.graph.opset(opset);
        Ok(network)
    }

    /// Adds an input. In [`shape!`](crate::shape), a string names a dynamic axis.
    pub fn input(&mut self, name: &str, data_type: DataType, shape: &[Dim]) -> Result<Tensor> {
        self.claim("input", name, &[])?;
        self.graph.input(name, data_type, shape);
        Ok(Tensor {
            network: self.id,
            name: name.into(),
            label: name.into(),
            data_type,
            shape: shape.into(),
        })
    }

    /// Makes a tensor an output with this name.
    pub fn output(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.claim("output", name, &[tensor])?;
        self.graph.node(Node::new("Identity", &[&tensor.name], &[name]));
        self.graph.output(name, tensor.data_type, &tensor.shape);
        Ok(())
    }

    /// Adds a constant, with its values in row-major order. The shape of a scalar is empty.
    pub fn constant<T: Element>(&mut self, shape: &[usize], values: &[T]) -> Result<Tensor> {
        let mut layer = self.unnamed("constant", &[])?;
        layer.check_count("it", values.len(), shape)?;
        let name = layer.constant(shape, values);
        Ok(layer.tensor(name, T::TYPE, shape.iter().map(|&extent| extent.into()).collect()))
    }

    /// Adds the weights with exactly this name as a constant, such as a position embedding.
    pub fn weight(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let mut layer = self.named("constant", name, &[])?;
        let stored = layer.stored(name, shape)?;
        Ok(layer.tensor(stored, DataType::F32, shape.iter().map(|&extent| extent.into()).collect()))
    }

    /// The weights that it was given.
    pub fn weights(&self) -> &Wts {
        &self.weights
    }

    /// The names of the weights that no layer has taken, which may show a layer that was forgotten.
    /// PyTorch's counters named `num_batches_tracked` are left out.
    pub fn unused_weights(&self) -> Vec<&str> {
        let used: HashSet<_> = self.stored.keys().map(|(name, _)| name.as_str()).collect();
        let names = self.weights.iter().map(|(name, _)| name);
        names
            .filter(|name| !used.contains(name) && !name.ends_with("num_batches_tracked"))
            .collect()
    }

    /// Adds a note for the model's users, such as the names of its classes.
    pub fn metadata(&mut self, key: &str, value: &str) {
        self.graph.metadata(key, value);
    }

    /// Serialises it as an ONNX model. The same calls always give the same bytes, so a cached plan
    /// is found again.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if self.graph.outputs.is_empty() {
            let help = "give its result to `Network::output`";
            return Err(Error::unsupported("a network with no output".into(), help));
        }
        let bytes = self.graph.to_bytes();
        if i32::try_from(bytes.len()).is_err() {
            let help =
                "split it, or keep the weights in files with `GraphBuilder::external_initializer`";
            return Err(Error::unsupported("a network of 2 GiB or more".into(), help));
        }
        Ok(bytes)
    }

    /// Reserves the name of an input or an output, which cannot be changed to make it unique.
    fn claim(&mut self, kind: &'static str, name: &str, inputs: &[&Tensor]) -> Result<()> {
        let layer = self.named(kind, name, inputs)?;
        if layer.network.names.insert(name.into()) {
            return Ok(());
        }
        Err(layer.error("the name is empty or already in use", "give it another name"))
    }

    /// Reserves `name`, with a number after it if it is in use.
    fn fresh(&mut self, name: &str) -> String {
        let mut free = name.to_owned();
        for count in 2.. {
            if self.names.insert(free.clone()) {
                break;
            }
            free = format!("{name}#{count}");
        }
        free
    }
}
