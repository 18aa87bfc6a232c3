//! Widens a model that was exported for a batch of one, so that it takes several entries at once.
//!
//! That is sound if the batch stays the first axis of every tensor that depends on the inputs, and
//! no operator works along that axis. Only the sizes given to Reshape and Resize then need to
//! change, and the way in which YOLO26 looks up the cells of its best boxes.

use std::collections::{HashMap, HashSet};

use super::{
    axes::{axes, axis, last_axis, permutation, reduced, spans},
    draft::Draft,
    ends,
    known::Known,
    shapes,
    value::float,
};
use crate::{
    Error, Model, Result, edit,
    graph::{Graph, Name, Node},
    operators,
    schema::{graph, node},
};

impl Model {
    /// A copy of a model with a fixed batch of 1, which takes `batch` entries at once. It fails
    /// unless every operator is known to treat the entries separately, as those of YOLO's networks
    /// do.
    ///
    /// ```no_run
    /// let model = trt_onnx::Model::read("yolov5n.onnx")?.with_batch(8)?;
    /// assert_eq!(model.inputs()[0].shape[0], Some(8));
    /// # Ok::<(), trt_onnx::Error>(())
    /// ```
    pub fn with_batch(&self, batch: usize) -> Result<Model> {
        let mut obstacle = "a batch that is 0 or too large".to_owned();
        let widened = i32::try_from(batch).ok().filter(|&batch| batch > 0);
        widened.and_then(|batch| self.widen(batch.into(), &mut obstacle)).ok_or_else(|| {
            let what = format!("widening a model to a batch of {batch}, with {obstacle},");
            Error::unsupported(what, "export it with the batch that you want, or a dynamic one")
        })
    }

    /// Makes the widened copy. Before each step that can fail, it writes to `obstacle` what such a
    /// failure would mean, for the caller's error message.
    fn widen(&self, batch: i64, obstacle: &mut String) -> Option<Model> {
        *obstacle = "a graph that is malformed or older than opset 7".into();
        let folded = self.folded().ok()?;
        let model = folded.as_ref().unwrap_or(self);
        let opset = model.opset.filter(|&n| n >= 7)?;
        let graph = Graph::of(&model.bytes).ok()?;
        let mut known = Known::new(&graph, &model.inputs, opset);
        let starts_with_one =
            |known: &Known, name| known.shape(name).is_some_and(|s| s.first() == Some(&Some(1)));
        // The tensors that depend on the inputs, and so have the batch as their first axis.
        let mut batched: HashSet<Name> = model.inputs.iter().map(|i| i.name.as_bytes()).collect();
        *obstacle = "an input whose first axis is not 1".into();
        batched.iter().all(|name| starts_with_one(&known, name)).then_some(())?;

        // For each result of a Flatten that joins the entries' lists into one, those lists.
        let mut joined: HashMap<Name, Name> = HashMap::new();
        let mut draft = Draft::new(&graph);
        for node in &graph.nodes {
            known.learn(node);
            let mut inputs = node.inputs.clone();
            let sizes;
            let mut read = inputs.iter().chain(&node.nested_names);
            *obstacle = node.describe();
            if read.clone().any(|name| joined.contains_key(name)) {
                let lists =
                    joined.get(node.input(0)).filter(|_| batched.contains(node.input(1)))?;
                gather_in_each(node, lists, batch, &known, &mut draft)?;
                batched.extend(node.results());
                continue;
            } else if batched.contains(node.input(0)) && joins_lists(node, &known) {
                joined.insert(node.results().next()?, node.input(0));
            } else if read.any(|name| batched.contains(name)) {
                node.results().all(|name| starts_with_one(&known, name)).then_some(())?;
                keeps_entries_apart(node, &known, &batched)?.then_some(())?;
                batched.extend(node.results());
                if let Some(index) = shapes::sizes_input(node) {
                    let mut list = known.value(inputs[index])?.to_vec();
                    *list.first_mut()? = batch;
                    sizes = draft.integers(list, inputs[index])?;
                    inputs[index] = &sizes;
                }
            }
            draft.copy(node, &inputs);
        }
        *obstacle = "an output that does not follow from the inputs".into();
        graph.values(graph::OUTPUT).all(|name| batched.contains(name)).then_some(())?;

        let edited = draft.finish(&graph).map_or_else(|| graph.raw.into(), |edited| edited.0);
        let lengths = batched.into_iter().map(|name| (name, vec![batch])).collect();
        model.with_graph(ends::declare(&edited, &lengths))
    }
}

/// Whether a node flattens a list of numbers, 1 x length x 1, to length x 1.
fn joins_lists(node: &Node, known: &Known) -> bool {
    let shape = known.shape(node.input(0)).map(Vec::as_slice);
    node.operator == "Flatten"
        && shapes::flattened_from(node, 3) == Some(2)
        && matches!(shape, Some([Some(1), Some(2..), Some(1)]))
}

/// Replaces a Gather from joined `lists` by a GatherElements, in which each entry reads its own list.
///
/// That is how PyTorch exports `lists[arange(batch)[:, None], indices]`. For one entry it leaves out
/// the offset of each entry's list, so all entries would read the first.
fn gather_in_each(
    node: &Node,
    lists: Name,
    batch: i64,
    known: &Known,
    draft: &mut Draft,
) -> Option<()> {
    let indices = node.input(1);
    let [Some(1), Some(count)] = known.shape(indices)?[..] else { return None };
    (node.operator == "Gather" && axis(node, 2)? == 0 && known.opset >= 11).then_some(())?;
    let shape = draft.integers(vec![batch, count, 1], indices)?;
    let indices = draft.add(edit::operator("Reshape"), &[indices, &shape], indices);
    let gather = edit::operator("GatherElements").bytes(node::ATTRIBUTE, edit::integer("axis", 1));
    draft.replace(node, gather, &[lists, &indices]);
    Some(())
}

/// Whether each entry of a node's results depends only on the same entry of its `batched` inputs.
/// The caller has checked that the results start with an extent of 1. `None` if it cannot be told.
fn keeps_entries_apart(node: &Node, known: &Known, batched: &HashSet<Name>) -> Option<bool> {
    let rank = known.shape(node.results().next()?)?.len();
    let is_batched = |name: &Name| batched.contains(name);
    if shapes::broadcasts(node.operator) {
        let mut inputs = node.arguments().filter(is_batched);
        return Some(inputs.all(|name| known.shape(name).is_some_and(|its| its.len() == rank)));
    }
    let rank_of = |index| known.shape(node.input(index)).map(Vec::len);
    if matches!(node.operator, "Concat" | "GatherElements") {
        return Some(node.inputs.iter().all(is_batched) && axis(node, rank)? != 0);
    }
    if node.operator == "MatMul" && node.inputs.iter().all(is_batched) {
        return Some(rank > 2 && rank_of(0)? == rank && rank_of(1)? == rank);
    }
    if node.inputs.iter().skip(1).any(is_batched) {
        return Some(false);
    }
    let has_axis = node.attribute("axis").is_some();
    Some(match node.operator {
        "AveragePool" | "Conv" | "ConvTranspose" | "GlobalAveragePool" | "GlobalMaxPool" => true,
        "Reshape" | "Tile" => true,
        "Expand" | "MatMul" => rank_of(0)? == rank,
        "Gemm" => node.integer("transA").unwrap_or(0) == 0,
        "Flatten" => shapes::flattened_from(node, rank_of(0)?)? != 0,
        "Gather" => axis(node, rank_of(0)?)? != 0,
        "TopK" => last_axis(node, rank)? != 0,
        "ArgMax" | "ReduceMax" | "ReduceMean" | "ReduceMin" | "ReduceSum" => {
            !reduced(node, rank_of(0)?, known)?.contains(&0)
        }
        "Squeeze" | "Unsqueeze" => {
            let named = axes(&known.list(node, "axes", 1)?, rank.max(rank_of(0)?))?;
            !named.is_empty() && !named.contains(&0)
        }
        // Its second result holds indices, which count through the whole batch.
        "MaxPool" => node.results().count() == 1,
        "Split" => axis(node, rank)? != 0,
        "Softmax" => rank > 1 && (!has_axis || axis(node, rank)? != 0),
        "Transpose" => permutation(node, rank)?[0] == 0,
        "Slice" => {
            spans(node, known.shape(node.input(0))?, known)?.iter().all(|(axis, _)| *axis != 0)
        }
        "Resize" | "Upsample" => {
            let scales = || known.value(node.input(if known.opset < 11 { 1 } else { 2 }));
            shapes::sizes_input(node).is_some() || float(*scales()?.cells.first()?) == 1.0
        }
        operator if operators::normalises(operator) => false,
        operator => shapes::keeps_shape(operator) && (!has_axis || axis(node, rank)? != 0),
    })
}
