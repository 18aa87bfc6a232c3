//! What is known of each tensor before the model runs.

use std::collections::HashMap;

use super::{
    evaluate, shapes,
    value::{self, MAX_RANK, Value},
};
use crate::{
    ValueInfo,
    graph::{Graph, Name, Node},
};

/// The most elements that are computed for one model, which bounds the time and memory of folding.
const BUDGET: usize = 1 << 22;
/// In a partly known shape tensor, this stands for an extent that is chosen at run time.
pub(super) const OPEN: i64 = i64::MIN;

/// A shape, with `None` for an unknown extent. No extent exceeds `i32`, so the product of two does
/// not overflow.
pub(super) type Shape = Vec<Option<i64>>;

/// The shapes and the small values that are the same in every run. It learns one node at a time.
#[derive(Default)]
pub(super) struct Known<'a> {
    pub opset: i64,
    shapes: HashMap<Name<'a>, Shape>,
    values: HashMap<Name<'a>, Value>,
    /// Shape tensors with an [`OPEN`] element, and what is cut or joined from them. They are kept
    /// because a slice of one may be fully known.
    partial: HashMap<Name<'a>, Value>,
    /// How many more elements may be computed.
    budget: usize,
}

impl<'a> Known<'a> {
    /// Starts from the shapes of the inputs, and from the constants.
    ///
    /// The shapes that a model declares for inner tensors are ignored, because they go stale when
    /// someone makes its inputs dynamic.
    pub(super) fn new(graph: &Graph<'a>, inputs: &'a [ValueInfo], opset: i64) -> Self {
        let mut known = Self { opset, budget: BUDGET, ..Self::default() };
        // An input without a shape looks like a scalar, and some exporters write 0 for "any".
        for input in inputs.iter().filter(|input| !input.shape.is_empty()) {
            let extents = input.shape.iter().map(|n| n.filter(|&n| n > 0)?.try_into().ok());
            known.set_shape(input.name.as_bytes(), extents.collect());
        }
        for (&name, &tensor) in graph.constants.iter().filter(|(name, _)| !name.is_empty()) {
            if let Some(shape) = tensor.shape() {
                known.set_shape(name, shape.into_iter().map(|n| n.try_into().ok()).collect());
            }
            known.values.extend(Value::read(tensor).map(|value| (name, value)));
        }
        known
    }

    /// Infers the shape of the next node's result, and returns that result if it is fully known.
    pub(super) fn learn(&mut self, node: &Node<'a>) -> Option<&Value> {
        let name = node.outputs.first().copied().filter(|name| !name.is_empty())?;
        let shape = shapes::infer(node, self)?;
        let others = match node.operator {
            "Split" => shapes::parts(node, self)?.split_off(1),
            "TopK" => vec![shape.clone()],
            _ => Vec::new(),
        };
        self.set_shape(name, shape.clone());
        node.outputs[1..].iter().zip(others).for_each(|(name, shape)| self.set_shape(name, shape));

        let shape: Vec<usize> = shape.iter().map(|&n| n?.try_into().ok()).collect::<Option<_>>()?;
        if node.outputs.len() > 1 || !value::is_small(&shape) {
            return None;
        }
        let left = self.budget.checked_sub(shape.iter().product())?;
        let value = evaluate::node(node, &shape, self)?;
        self.budget = left;
        let measured =
            node.operator == "Shape" || node.arguments().any(|n| self.value(n).is_none());
        if measured && value.cells.iter().any(|&cell| cell == OPEN) {
            self.partial.insert(name, value);
            return None;
        }
        Some(self.values.entry(name).insert_entry(value).into_mut())
    }

    pub(super) fn shape(&self, name: Name) -> Option<&Shape> {
        self.shapes.get(name)
    }

    pub(super) fn value(&self, name: Name) -> Option<&Value> {
        self.values.get(name)
    }

    /// A value that may have [`OPEN`] elements, for an operator that only moves them.
    pub(super) fn pieces(&self, name: Name) -> Option<&Value> {
        self.value(name).or_else(|| self.partial.get(name))
    }

    /// The elements of a tensor that serves as a shape, with `None` for those that are unknown.
    pub(super) fn extents(&self, name: Name) -> Option<Shape> {
        let [Some(rank)] = self.shape(name)?[..] else { return None };
        let rank = usize::try_from(rank).ok().filter(|&rank| rank <= MAX_RANK)?;
        Some(match self.pieces(name).filter(|value| !value.is_float()) {
            Some(value) => value.cells.iter().map(|&n| (n != OPEN).then_some(n)).collect(),
            None => vec![None; rank],
        })
    }

    /// Integers that older opsets give as an attribute and newer ones as an input. The list is
    /// empty only if they are left out, since runtimes differ on what an empty one means.
    pub(super) fn list(&self, node: &Node, attribute: &str, input: usize) -> Option<Vec<i64>> {
        let list = match (node.integers(attribute), node.input(input)) {
            (None, []) => return Some(Vec::new()),
            (Some(list), []) => list,
            (None, name) => self.value(name).filter(|value| !value.is_float())?.to_vec(),
            _ => return None,
        };
        (1..=2 * MAX_RANK).contains(&list.len()).then_some(list)
    }

    /// Records a tensor's shape, unless it has too many axes or an extent that is out of range.
    fn set_shape(&mut self, name: Name<'a>, shape: Shape) {
        // A broken model may define a name twice. The old value must go, since the shape is what
        // bounds the work on it.
        self.values.remove(name);
        let sound = |n: &i64| (0..=i32::MAX.into()).contains(n);
        if !name.is_empty() && shape.len() <= MAX_RANK && shape.iter().flatten().all(sound) {
            self.shapes.insert(name, shape);
        }
    }
}
