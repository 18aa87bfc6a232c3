//! How a convolutional network starts and ends, which tells what it takes and gives.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::{
    Model,
    graph::{Graph, Name, Node},
    schema::graph,
};

/// The operators that move, shift or convert values without changing their scale.
const KEEP_SCALE: &str = "Add Cast Concat DequantizeLinear Expand Gather Identity Pad QuantizeLinear \
                          Reshape Resize Slice SpaceToDepth Split Squeeze Sub Tile Transpose Unsqueeze";

/// A summary of the first and last layers of a convolutional network.
///
/// Exporters rarely record which range of pixel values a model expects, or how its output is to be
/// decoded. The layers at its two ends are evidence of both. An outline is small and serialisable,
/// so it can be stored with a compiled model, which has no graph left to look at.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// The factor by which the network scales its first input, up to and including the first
    /// convolution, for which the median Euclidean norm of the filters counts.
    ///
    /// A network that expects pixels from 0 to 255 has a far smaller gain than one that expects 0
    /// to 1. It is `None` if an operator on the way is not understood.
    pub input_gain: Option<f32>,
    /// The name of the first convolution and that of its weights, with a space between them. It is
    /// empty if there is no convolution.
    pub first_convolution: String,
    /// The same names for each convolution that leads to an output with no other one in between.
    pub last_convolutions: Vec<String>,
    /// The operators between those last convolutions and the outputs, such as `Sigmoid`.
    pub last_operators: BTreeSet<String>,
}

impl Model {
    /// Summarises the network's first and last layers. The result is empty if the graph is
    /// malformed.
    ///
    /// ```
    /// use trt_onnx::{DataType::F32, GraphBuilder, Model, shape};
    ///
    /// let bytes = GraphBuilder::new("tiny")
    ///     .input("x", F32, shape![1, 1, 8, 8])
    ///     .initializer("filter", &[1, 1, 1, 1], &[0.5_f32])
    ///     .nodes(&["stem = Conv x filter", "y = Sigmoid stem"])
    ///     .output("y", F32, shape![1, 1, 8, 8])
    ///     .to_bytes();
    /// let outline = Model::from_bytes(bytes)?.outline();
    /// assert_eq!(outline.input_gain, Some(0.5));
    /// assert!(outline.last_operators.contains("Sigmoid"));
    /// # Ok::<(), trt_onnx::Error>(())
    /// ```
    pub fn outline(&self) -> Outline {
        let Ok(graph) = Graph::of(&self.bytes) else { return Outline::default() };
        let is_convolution = |node: &Node| matches!(node.operator, "Conv" | "ConvInteger");
        let mut is_last = vec![false; graph.nodes.len()];
        let passes = |node: &Node| !is_convolution(node) && node.operator != "Shape";
        graph.mark_upstream(graph.values(graph::OUTPUT), passes, &mut is_last);
        let last = || graph.nodes.iter().zip(&is_last).filter(|(_, is)| **is).map(|(node, _)| node);
        let read = last().flat_map(Node::arguments).chain(graph.values(graph::OUTPUT));
        let feeding = read.filter_map(|name| Some(&graph.nodes[graph.producer(name)?]));
        let names = |node: &Node| {
            [node.name, node.input(1)].map(String::from_utf8_lossy).join(" ").trim().to_owned()
        };
        let first = graph.nodes.iter().find(|node| is_convolution(node));
        Outline {
            input_gain: self.input_gain(&graph).filter(|gain| gain.is_finite()),
            first_convolution: first.map(names).unwrap_or_default(),
            last_convolutions: feeding.filter(|node| is_convolution(node)).map(names).collect(),
            last_operators: last().map(|node| node.operator.to_owned()).collect(),
        }
    }

    /// Follows the first input to the first convolution, multiplying the factors on the way.
    fn input_gain(&self, graph: &Graph) -> Option<f32> {
        let mut gains = HashMap::from([(self.inputs.first()?.name.as_bytes(), 1.0)]);
        for node in &graph.nodes {
            let reached = |(at, name)| Some((at, *gains.get(name)?));
            let Some((place, gain)) = node.inputs.iter().enumerate().find_map(reached) else {
                continue;
            };
            let factor = |at| median(self.values(graph, node.input(at))?.into_iter().map(f32::abs));
            let gain = match (node.operator, place) {
                // If the weights are quantised or computed, only the scaling before them is known.
                ("Conv", 0) => return Some(gain * self.filter_gain(graph, node).unwrap_or(1.0)),
                ("Mul", 0 | 1) => gain * factor(1 - place)?,
                ("Div", 0) => gain / factor(1)?,
                ("Shape", _) => continue,
                (operator, _) if KEEP_SCALE.split(' ').any(|known| known == operator) => gain,
                _ => return None,
            };
            gains.extend(node.results().map(|name| (name, gain)));
        }
        None
    }

    /// The median norm of a convolution's filters, scaled by any batch normalisation that follows
    /// it.
    fn filter_gain(&self, graph: &Graph, convolution: &Node) -> Option<f32> {
        let weights = self.values(graph, convolution.input(1))?;
        let filters = *graph.constants[convolution.input(1)].shape()?.first()?;
        let each = weights.len().checked_div(filters).filter(|each| *each > 0)?;
        let lengths = weights.chunks(each).map(|it| it.iter().map(|w| w * w).sum::<f32>().sqrt());
        let result = convolution.results().next()?;
        let normalises = |it: &&Node| it.operator == "BatchNormalization" && it.input(0) == result;
        let Some(normalisation) = graph.nodes.iter().find(normalises) else {
            return median(lengths);
        };
        let scales = self.values(graph, normalisation.input(1))?;
        let variances = self.values(graph, normalisation.input(4))?;
        let factors = scales.iter().zip(variances).map(|(scale, var)| scale.abs() / var.sqrt());
        median(lengths.zip(factors).map(|(length, factor)| length * factor))
    }

    /// The elements of a stored fp32 or fp16 tensor.
    fn values(&self, graph: &Graph, name: Name) -> Option<Vec<f32>> {
        graph.constants.get(name)?.floats(self.path())
    }
}

/// The median of the values above zero. Zeros are left out, since training leaves some filters
/// dead.
fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut values: Vec<_> = values.filter(|value| *value > 1e-12).collect();
    values.sort_by(f32::total_cmp);
    values.get(values.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sketch;

    fn outline(lines: &[&str]) -> Outline {
        let filters = sketch::floats("filters", &[3, 2], &[3.0, 4.0, 0.0, 1.0, 6.0, 8.0]);
        let model = sketch::sketch().field(graph::INITIALIZER, filters).scalar("n", 100.0);
        model.nodes(lines).model().outline()
    }

    #[test]
    fn the_gain_follows_the_input_to_the_first_filters() {
        let gain = |lines: &[&str]| outline(lines).input_gain;
        assert_eq!(gain(&["y = Conv x filters"]), Some(5.0));
        let divided = gain(&["a = Transpose x", "b = Div a n", "y = Conv b filters"]);
        assert_eq!(divided, Some(1.0 / 100.0 * 5.0));
        assert_eq!(gain(&["a = Mul n x", "y = Conv a filters"]), Some(500.0));
        assert_eq!(gain(&["a = Conv x filters", "y = BatchNormalization a n n n n"]), Some(50.0));
        assert_eq!(gain(&["a = Sqrt x", "y = Conv a filters"]), None);
    }

    #[test]
    fn the_last_operators_stop_at_the_convolutions() {
        let found = outline(&["a = Conv x w", "b = Relu a", "c = Conv b filters", "y = Sigmoid c"]);
        assert_eq!(found.last_operators, BTreeSet::from(["Sigmoid".into()]));
        assert_eq!(found.first_convolution, "a w");
        assert_eq!(found.last_convolutions, ["c filters"]);
    }
}
