//! Computes the result of a node whose inputs are known.

use ndarray::Axis;

use super::{
    arithmetic,
    axes::{self, Span},
    known::{Known, OPEN},
    value::{Value, cell},
};
use crate::{
    graph::Node,
    schema::attribute,
    tensor,
    types::{BOOL, F32, I64},
    wire::{self},
};

/// The result of a node, or `None` if an input is unknown or the operator is not evaluated here.
///
/// `shape` is the result's shape, which the caller has inferred and found to be small.
pub(super) fn node(node: &Node, shape: &[usize], known: &Known) -> Option<Value> {
    let input = |index| known.value(node.input(index));
    let spread = |index| input(index)?.cells.broadcast(shape);
    let (data_type, cells) = match (node.operator, node.inputs.len()) {
        ("Constant", 0) => return literal(node),
        ("Shape", 1) => {
            (I64, axes::measure(node, known)?.iter().map(|n| n.unwrap_or(OPEN)).collect())
        }
        ("Size", 1) => (I64, vec![axes::count(known.shape(node.input(0))?)?]),
        ("ConstantOfShape", 1) => {
            let zero = || Value::new(F32, &[], vec![cell(0.0)]);
            let filler = node.value().map_or_else(zero, Value::read)?;
            let [cell] = filler.to_vec()[..] else { return None };
            (filler.data_type, vec![cell; shape.iter().product()])
        }
        ("Expand", 2) => {
            // The target shape must be known too. Otherwise `shape` is a guess that only a run
            // confirms.
            input(1)?;
            (input(0)?.data_type, spread(0)?.iter().copied().collect())
        }
        ("Range", 3) => {
            let (start, step, count) = range(node, known)?;
            let to = input(0)?.data_type;
            let integer = Value::new(I64, &[], vec![start])?;
            let cells = (0..count).map(|at| arithmetic::cast(&integer, start + at * step, to));
            (to, cells.collect::<Option<_>>()?)
        }
        ("Concat" | "Gather" | "Identity" | "Reshape" | "Slice", _)
        | ("Squeeze" | "Transpose" | "Unsqueeze", _) => {
            let data = known.pieces(node.input(0))?;
            (data.data_type, arrange(node, data, known)?)
        }
        ("Where", 3) => {
            let yes = input(1)?;
            let no = input(2)?;
            if input(0)?.data_type != BOOL || yes.data_type != no.data_type {
                return None;
            }
            let choices = spread(0)?.into_iter().zip(spread(1)?).zip(spread(2)?);
            (yes.data_type, choices.map(|((&c, &a), &b)| if c != 0 { a } else { b }).collect())
        }
        ("Cast", 1) => {
            let from = input(0)?;
            let to = node.integer("to")?;
            (to, from.cells.iter().map(|&x| arithmetic::cast(from, x, to)).collect::<Option<_>>()?)
        }
        ("Clip", 2 | 3) => {
            let of = input(0)?;
            let mut cells = of.to_vec();
            for (index, operator) in [(1, "Max"), (2, "Min")] {
                if !node.input(index).is_empty() {
                    let bound = input(index).filter(|bound| bound.data_type == of.data_type)?;
                    let [bound] = bound.to_vec()[..] else { return None };
                    let bounded = cells.iter().map(|&x| arithmetic::binary(operator, of, x, bound));
                    cells = bounded.collect::<Option<_>>()?;
                }
            }
            (of.data_type, cells)
        }
        // The arms below recognise an operator by applying it to an element, so an empty tensor
        // would let any operator pass.
        _ if shape.contains(&0) => return None,
        (operator, 1) => {
            let of = input(0)?;
            let cells = of.cells.iter().map(|&x| arithmetic::unary(operator, of, x));
            (of.data_type, cells.collect::<Option<_>>()?)
        }
        (operator, 2) => {
            let of = input(0).filter(|a| input(1).is_some_and(|b| a.data_type == b.data_type))?;
            let pairs = spread(0)?.into_iter().zip(spread(1)?);
            let cells = pairs.map(|(&a, &b)| arithmetic::binary(operator, of, a, b));
            let data_type = if arithmetic::compares(operator) { BOOL } else { of.data_type };
            (data_type, cells.collect::<Option<_>>()?)
        }
        _ => return None,
    };
    Value::new(data_type, shape, cells)
}

/// The elements that an operator takes from `data`, in their new order.
fn arrange(node: &Node, data: &Value, known: &Known) -> Option<Vec<i64>> {
    let cells = &data.cells;
    let rank = cells.ndim();
    let arranged = match node.operator {
        "Concat" => {
            let parts = node.inputs.iter().map(|name| {
                Some(
                    known
                        .pieces(name)
                        .filter(|part| part.data_type == data.data_type)?
                        .cells
                        .view(),
                )
            });
            let parts: Vec<_> = parts.collect::<Option<_>>()?;
            ndarray::concatenate(Axis(axes::axis(node, rank)?), &parts).ok()?
        }
        "Gather" => {
            let axis = Axis(axes::axis(node, rank)?);
            let positions = known.value(node.input(1)).filter(|value| !value.is_float())?;
            let indices = positions.cells.iter().map(|&at| axes::index(at, cells.len_of(axis)));
            cells.select(axis, &indices.collect::<Option<Vec<_>>>()?)
        }
        "Slice" => {
            let shape = cells.shape().iter().map(|&extent| Some(extent as i64)).collect();
            let mut cells = cells.clone();
            for (axis, span) in axes::spans(node, &shape, known)? {
                let (start, step, count) = span?;
                let indices: Vec<_> = (0..count).map(|at| (start + at * step) as usize).collect();
                cells = cells.select(Axis(axis), &indices);
            }
            cells
        }
        "Transpose" => cells.clone().permuted_axes(axes::permutation(node, rank)?),
        _ => return Some(data.to_vec()),
    };
    Some(arranged.iter().copied().collect())
}

/// The value of a Constant that is written as numbers and not as a tensor. It is folded too,
/// because old parsers misread `value_int` and `value_ints`.
pub(super) fn literal(node: &Node) -> Option<Value> {
    let floats = |name, tag| {
        let bytes = wire::all(node.attribute(name)?, tag).flat_map(tensor::floats);
        Some(bytes.map(|x| cell(x.into())).collect::<Vec<_>>())
    };
    if let Some(integer) = node.integer("value_int") {
        Value::new(I64, &[], vec![integer.cast_signed()])
    } else if let Some(cells) = node.integers("value_ints") {
        Value::new(I64, &[cells.len()], cells)
    } else if let Some(cells) = floats("value_floats", attribute::FLOATS) {
        Value::new(F32, &[cells.len()], cells)
    } else {
        Value::new(F32, &[], floats("value_float", attribute::FLOAT)?)
    }
}

/// The start, step and count of a Range. Runtimes round a Range of fractions differently, so only
/// one of whole numbers is evaluated.
pub(super) fn range(node: &Node, known: &Known) -> Option<Span> {
    let whole = |index| {
        let value = known.value(node.input(index)).filter(|value| value.cells.len() == 1)?;
        if value.is_float() { value.scaled(1.0)?.to_vec().pop() } else { value.to_vec().pop() }
    };
    let start = whole(0)?;
    let step = whole(2)?;
    Some((start, step, axes::steps_between(start, whole(1)?, step)?))
}
