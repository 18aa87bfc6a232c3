//! Widens a model that was exported for a batch of one, so that it takes several entries at once.
//!
//! That is sound if every tensor that depends on the inputs has one axis that holds the [`Entries`],
//! and no operator works along that axis. Attention moves it about, and merges it with others. Only
//! the sizes given to Reshape, Resize and Expand then need to change, the constants that are joined
//! to each entry, and two kinds of lookup in a flattened tensor.

use std::collections::HashMap;

use super::{
    axes::axis,
    draft::Draft,
    ends,
    entries::{Entries, Step},
    known::Known,
    shapes,
};
use crate::{
    Error, Model, Result, edit,
    graph::{Graph, Name, Node},
    schema::{graph, node},
};

impl Model {
    /// A copy of a model with a fixed batch of 1, which takes `batch` entries at once. It fails
    /// unless every operator is known to treat the entries separately, as those of YOLO's networks
    /// and of the usual image classifiers do.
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
        // The tensors that depend on the inputs.
        let mut batched: HashMap<Name, Entries> =
            model.inputs.iter().map(|input| (input.name.as_bytes(), Entries::FIRST)).collect();
        *obstacle = "an input whose first axis is not 1".into();
        let starts_with_one =
            |name: &Name| known.shape(name).is_some_and(|s| s.starts_with(&[Some(1)]));
        batched.keys().all(starts_with_one).then_some(())?;

        let mut draft = Draft::new(&graph);
        for node in &graph.nodes {
            known.learn(node);
            *obstacle = node.describe();
            if !node.inputs.iter().chain(&node.nested_names).any(|it| batched.contains_key(it)) {
                // A broken model may define an input's name again.
                node.results().for_each(|name| _ = batched.remove(name));
                draft.copy(node, &node.inputs);
                continue;
            }
            let step = Step { node, known: &known, batched: &batched };
            let entries = if let Some(lists) = joined_lists(&step, &graph) {
                gather_in_each(node, lists, batch, &known, &mut draft)?;
                Entries::FIRST
            } else if let Some(entries) = pick_in_each(&step, batch, &mut draft) {
                entries
            } else {
                let entries = step.result()?;
                let inputs = widened_inputs(&step, entries, batch, &mut draft)?;
                draft.copy(node, &Vec::from_iter(inputs.iter().map(Vec::as_slice)));
                entries
            };
            batched.extend(node.results().map(|name| (name, entries)));
        }
        *obstacle = "an output whose first axis is not the batch".into();
        let has_batch_first = |name| batched.get(name) == Some(&Entries::FIRST);
        graph.values(graph::OUTPUT).all(has_batch_first).then_some(())?;

        let edited = draft.finish(&graph).map_or_else(|| graph.raw.into(), |edited| edited.0);
        let lengths = batched.into_keys().map(|name| (name, vec![batch])).collect();
        model.with_graph(ends::declare(&edited, &lengths))
    }
}

/// The inputs of a node whose result has `entries`, with new constants for those that must grow.
fn widened_inputs(
    &Step { node, known, batched }: &Step,
    entries: Entries,
    batch: i64,
    draft: &mut Draft,
) -> Option<Vec<Vec<u8>>> {
    let mut inputs = Vec::from_iter(node.inputs.iter().map(|name| name.to_vec()));
    let shape = known.shape(node.results().next()?)?;
    let length = entries.length * batch;
    // A shape that broadcasts a tensor along the axis of the entries, and along no other.
    let mut sizes = vec![1; shape.len()];
    sizes[entries.axis] = length;
    if node.operator == "Concat" {
        // A constant part, such as a vision transformer's class token, is joined to each entry.
        for part in inputs.iter_mut().filter(|name| !batched.contains_key(name.as_slice())) {
            let sizes = draft.integers(sizes.clone(), part)?;
            *part = draft.add(edit::operator("Expand"), &[part, &sizes], part);
        }
    } else if let Some(index) =
        shapes::sizes_input(node).or((node.operator == "Expand").then_some(1))
    {
        let given = known.value(node.input(index))?.to_vec();
        for (axis, size) in sizes.iter_mut().enumerate().filter(|(axis, _)| *axis != entries.axis) {
            // A known extent is spelled out, since a Reshape's 0 could copy the one that has grown.
            let own = (axis + given.len()).checked_sub(shape.len()).map(|at| given[at]);
            *size = shape[axis].filter(|&extent| extent > 0).or(own).unwrap_or(1);
        }
        inputs[index] = draft.integers(sizes, node.input(index))?;
    }
    Some(inputs)
}

/// If a node looks up each entry's indices in a list of numbers that was flattened from
/// 1 x length x 1 to length x 1, the tensor before that.
fn joined_lists<'a>(step: &Step, graph: &Graph<'a>) -> Option<Name<'a>> {
    let flatten = &graph.nodes[graph.producer(step.node.input(0))?];
    let lists = flatten.input(0);
    let is_plain = |name| step.batched.get(name) == Some(&Entries::FIRST);
    let joins = flatten.operator == "Flatten"
        && shapes::flattened_from(flatten, 3) == Some(2)
        && matches!(step.known.shape(lists)?[..], [Some(1), Some(2..), Some(1)]);
    (joins && is_plain(lists) && is_plain(step.node.input(1))).then_some(lists)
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

/// If a node gathers fixed positions from a tensor that was flattened to one axis, replaces it by
/// nodes in which each entry reads its own part. That is how PyTorch exports `as_strided`.
fn pick_in_each(
    &Step { node, known, batched }: &Step,
    batch: i64,
    draft: &mut Draft,
) -> Option<Entries> {
    let ("Gather", &[list, positions]) = (node.operator, &node.inputs[..]) else { return None };
    let entries =
        batched.get(list).filter(|it| it.outer == 1 && !batched.contains_key(positions))?;
    let mut sizes: Vec<_> =
        known.shape(node.results().next()?)?.iter().copied().collect::<Option<_>>()?;
    (known.shape(list)?.len() == 1 && sizes.first() == Some(&1)).then_some(())?;
    sizes[0] = batch;
    let rows = draft.integers(vec![batch, entries.length], list)?;
    let rows = draft.add(edit::operator("Reshape"), &[list, &rows], list);
    let gather = edit::operator("Gather").bytes(node::ATTRIBUTE, edit::integer("axis", 1));
    let picked = draft.add(gather, &[&rows, positions], list);
    let sizes = draft.integers(sizes, list)?;
    draft.replace(node, edit::operator("Reshape"), &[&picked, &sizes]);
    Some(Entries::FIRST)
}
