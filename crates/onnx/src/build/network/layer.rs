//! What all layers share: their names, their errors, their weights and their nodes.

use super::{Network, Tensor};
use crate::{Attribute, DataType, Dim, Element, Error, Node, Result, edit};

/// A layer that is being added.
pub(super) struct Layer<'a> {
    pub network: &'a mut Network,
    kind: &'a str,
    pub name: String,
    inputs: &'a [&'a Tensor],
}

impl Network {
    /// Starts a layer that the user has named.
    pub(super) fn named<'a>(
        &'a mut self,
        kind: &'a str,
        name: &str,
        inputs: &'a [&'a Tensor],
    ) -> Result<Layer<'a>> {
        let layer = Layer { network: self, kind, name: name.into(), inputs };
        // Only an operator has optional inputs.
        let is_absent = |input: &Tensor| kind == "operator" && input.name.is_empty();
        match inputs.iter().find(|input| input.network != layer.network.id && !is_absent(input)) {
            Some(other) => Err(layer.error(
                format!("{:?} is not a tensor of this network", other.label),
                "use a tensor only in the network that made it",
            )),
            None => Ok(layer),
        }
    }

    /// Starts a layer with a name such as `relu_7`.
    pub(super) fn unnamed<'a>(
        &'a mut self,
        kind: &'a str,
        inputs: &'a [&'a Tensor],
    ) -> Result<Layer<'a>> {
        let name = format!("{kind}_{}", self.graph.nodes.len());
        self.named(kind, &name, inputs)
    }
}

impl Layer<'_> {
    pub(super) fn error(&self, reason: impl Into<String>, help: &'static str) -> Error {
        let mut layer = format!("the {} {:?}", self.kind, self.name);
        for (index, input) in self.inputs.iter().enumerate() {
            layer += &format!(" {} {input}", if index == 0 { "of" } else { "and" });
        }
        Error::Layer { layer, reason: reason.into(), help }
    }

    /// Resolves an axis of the first input, which counts from the end if it is negative.
    pub(super) fn axis(&self, axis: isize) -> Result<usize> {
        let rank = self.inputs[0].shape.len();
        let resolved = usize::try_from(axis).ok().or(rank.checked_add_signed(axis));
        resolved.filter(|&axis| axis < rank).ok_or_else(|| {
            self.error(format!("its input has no axis {axis}"), "count axes from 0, with the batch")
        })
    }

    /// The extent of an axis of the first input, on which the shape of the layer's weights depends.
    pub(super) fn features(&self, axis: isize) -> Result<usize> {
        let input = self.inputs[0];
        if input.data_type != DataType::F32 {
            let help = "cast the input to F32; the builder's `fp16` lowers the precision later";
            return Err(self.error("its weights are F32 and its input is not", help));
        }
        input.shape[self.axis(axis)?].fixed().ok_or_else(|| {
            let reason = format!("its weights need a fixed extent on axis {axis}");
            self.error(
                reason,
                "fix that axis in the network's input, or pool over the dynamic ones",
            )
        })
    }

    /// How many axes of the first input follow its batch and its channels.
    pub(super) fn spatial_axes(&self) -> Result<usize> {
        match self.inputs[0].shape.len() {
            rank @ 3..=5 => Ok(rank - 2),
            _ => Err(self.error(
                "its input needs a batch, channels and one to three more axes",
                "give the batch an axis of its own, as in [1, 3, 224, 224]",
            )),
        }
    }

    /// Fails unless all inputs have one type.
    pub(super) fn check_types(&self) -> Result<()> {
        if self.inputs.iter().all(|input| input.data_type == self.inputs[0].data_type) {
            return Ok(());
        }
        Err(self.error("its inputs differ in type", "convert one of them with `cast`"))
    }

    /// Fails unless `count` values fill `shape`. `what` says whose they are.
    pub(super) fn check_count(&self, what: &str, count: usize, shape: &[usize]) -> Result<()> {
        let needed = shape.iter().fold(1_usize, |all, &extent| all.saturating_mul(extent));
        if count == needed {
            return Ok(());
        }
        Err(self.error(
            format!("{what} has {count} values, but the shape {shape:?} needs {needed}"),
            "check the sizes of this layer and of those before it against the trained model",
        ))
    }

    /// Stores the layer's own weights, such as `stem.weight` for the `part` "weight".
    pub(super) fn weight(&mut self, part: &str, shape: &[usize]) -> Result<String> {
        self.stored(&format!("{}.{part}", self.name), shape)
    }

    /// Stores the layer's bias, if the weights have one.
    pub(super) fn bias(&mut self, length: usize) -> Result<Option<String>> {
        let name = format!("{}.bias", self.name);
        self.network.weights.get(&name).is_some().then(|| self.stored(&name, &[length])).transpose()
    }

    /// Stores the weights with this name, once for all layers that share them.
    pub(super) fn stored(&mut self, name: &str, shape: &[usize]) -> Result<String> {
        let key = (name.to_owned(), shape.to_vec());
        if let Some(stored) = self.network.stored.get(&key) {
            return Ok(stored.clone());
        }
        let count = self.network.weights.get(name).ok_or_else(|| self.missing(name))?.len();
        self.check_count(&format!("{name:?}"), count, shape)?;
        let stored = self.network.fresh(name);
        let Network { graph, weights, .. } = &mut *self.network;
        graph.initializer(&stored, shape, weights.get(name).unwrap_or_default());
        self.network.stored.insert(key, stored.clone());
        Ok(stored)
    }

    fn missing(&self, name: &str) -> Error {
        let shared = |other: &str| {
            let start = name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
            start + name.bytes().rev().zip(other.bytes().rev()).take_while(|(a, b)| a == b).count()
        };
        let mut names = Vec::from_iter(self.network.weights.iter().map(|it| it.0.to_owned()));
        names.sort_by_cached_key(|other| std::cmp::Reverse(shared(other)));
        self.error(
            format!(
                "the weights have no {name:?}; the nearest are {}",
                edit::a_few(names.iter().take(3))
            ),
            "name the layer as the trained model does, or add the weights with `Wts::insert`",
        )
    }

    /// Stores values that fill `shape`, and returns their name.
    pub(super) fn constant<T: Element>(&mut self, shape: &[usize], values: &[T]) -> String {
        let name = self.network.fresh(&format!("{}/constant", self.name));
        self.network.graph.initializer(&name, shape, values);
        name
    }

    pub(super) fn integers(&mut self, list: &[i64]) -> String {
        self.constant(&[list.len()], list)
    }

    /// Stores a number in the type of the first input.
    pub(super) fn scalar(&mut self, number: f32) -> Result<String> {
        Ok(match self.inputs[0].data_type {
            DataType::F32 => self.constant(&[], &[number]),
            DataType::F16 => self.constant(&[], &[half::f16::from_f32(number)]),
            DataType::Bf16 => self.constant(&[], &[half::bf16::from_f32(number)]),
            _ => return Err(self.error("its input is not a float", "convert it with `cast`")),
        })
    }

    /// Adds a node without attributes, and returns the name of its result.
    pub(super) fn node(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.node_with(operator, inputs, [])
    }

    /// Adds a node with a name such as `stem/Conv`, and returns the name of its result.
    pub(super) fn node_with<'n>(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: impl IntoIterator<Item = (&'n str, Attribute)>,
    ) -> String {
        let name = self.network.fresh(&format!("{}/{operator}", self.name));
        let node = Node::new(operator, inputs, &[&name]);
        let node =
            attributes.into_iter().fold(node, |node, (name, value)| node.attribute(name, value));
        self.network.graph.node(node);
        name
    }

    /// A dynamic axis that is not known to equal any other.
    pub(super) fn dynamic(&mut self) -> Dim {
        Dim::Named(self.network.fresh(&format!("{}/axis", self.name)))
    }

    /// The layer's result, which has the type of its first input.
    pub(super) fn result(&self, name: String, shape: Vec<Dim>) -> Tensor {
        self.tensor(name, self.inputs[0].data_type, shape)
    }

    pub(super) fn tensor(&self, name: String, data_type: DataType, shape: Vec<Dim>) -> Tensor {
        Tensor { network: self.network.id, name, label: self.name.clone(), data_type, shape }
    }
}

/// Extents as ONNX's attributes and constants hold them.
pub(super) fn signed(list: &[usize]) -> Vec<i64> {
    list.iter().map(|&number| number.try_into().unwrap_or(i64::MAX)).collect()
}
