//! Resolves the axes and positions in a node's attributes and inputs, which may count from the end.

use super::known::{Known, Shape};
use crate::graph::Node;

/// The extents that a Shape node gives, with `None` for a dynamic one.
pub(super) fn measure<'k>(node: &Node, known: &'k Known) -> Option<&'k [Option<i64>]> {
    let shape = known.shape(node.input(0))?;
    let rank = shape.len() as i64;
    let bound =
        |name| node.integer(name).map(|n| wrap(n.cast_signed(), rank).clamp(0, rank) as usize);
    shape.get(bound("start").unwrap_or(0)..bound("end").unwrap_or(shape.len()))
}

/// A first index, a step and a count.
pub(super) type Span = (i64, i64, i64);

/// Each axis that a Slice names, with the span that it takes if that axis's extent is known.
pub(super) fn spans(
    node: &Node,
    shape: &Shape,
    known: &Known,
) -> Option<Vec<(usize, Option<Span>)>> {
    let starts = known.list(node, "starts", 1)?;
    let ends = known.list(node, "ends", 2)?;
    let mut list = known.list(node, "axes", 3)?;
    let mut steps = known.list(node, "steps", 4)?;
    if list.is_empty() {
        list.extend(0..starts.len() as i64);
    }
    if steps.is_empty() {
        steps.resize(starts.len(), 1);
    }
    if [&ends, &list, &steps].iter().any(|other| other.len() != starts.len()) {
        return None;
    }
    let span = |index: usize, extent: i64| {
        let step = steps[index];
        // A slice that runs backwards is clamped one place lower.
        let back = i64::from(step < 0);
        let start = wrap(starts[index], extent).max(0).min(extent - back);
        let end = wrap(ends[index], extent).clamp(-back, extent - back);
        Some((start, step, steps_between(start, end, step)?))
    };
    let axes = axes(&list, shape.len())?.into_iter().enumerate();
    Some(axes.map(|(index, axis)| (axis, shape[axis].and_then(|n| span(index, n)))).collect())
}

/// How many elements a range has, if it goes from `start` up to but not including `end`.
pub(super) fn steps_between(start: i64, end: i64, step: i64) -> Option<i64> {
    let distance = end.checked_sub(start)?.checked_mul(step.signum())?.max(0);
    (step != 0).then(|| distance.unsigned_abs().div_ceil(step.unsigned_abs()).cast_signed())
}

/// The order of axes that a Transpose gives. By default it reverses them.
pub(super) fn permutation(node: &Node, rank: usize) -> Option<Vec<usize>> {
    let list = node.integers("perm").unwrap_or_else(|| (0..rank as i64).rev().collect());
    axes(&list, rank).filter(|axes| axes.len() == rank)
}

/// The number of elements, if every extent is known.
pub(super) fn count(shape: &Shape) -> Option<i64> {
    shape.iter().try_fold(1i64, |count, &extent| count.checked_mul(extent?))
}

/// The node's `axis` attribute, which is 0 by default.
pub(super) fn axis(node: &Node, rank: usize) -> Option<usize> {
    index(node.integer("axis").unwrap_or(0).cast_signed(), rank)
}

/// The node's `axis` attribute, for an operator such as TopK where it is the last one by default.
pub(super) fn last_axis(node: &Node, rank: usize) -> Option<usize> {
    index(node.integer("axis").map_or(-1, u64::cast_signed), rank)
}

/// The axes along which an ArgMax or a reduction works. `None` if a reduction names none.
pub(super) fn reduced(node: &Node, rank: usize, known: &Known) -> Option<Vec<usize>> {
    match node.operator {
        "ArgMax" => Some(vec![axis(node, rank)?]),
        _ => axes(&known.list(node, "axes", 1)?, rank).filter(|axes| !axes.is_empty()),
    }
}

/// Resolves a position, which counts from the end if it is negative. `None` if it is out of range.
pub(super) fn index(position: i64, length: usize) -> Option<usize> {
    usize::try_from(wrap(position, length as i64)).ok().filter(|&index| index < length)
}

/// Resolves a list of axes. `None` if one is out of range or comes twice.
pub(super) fn axes(list: &[i64], rank: usize) -> Option<Vec<usize>> {
    let axes: Vec<_> = list.iter().map(|&axis| index(axis, rank)).collect::<Option<_>>()?;
    (0..axes.len()).all(|at| !axes[..at].contains(&axes[at])).then_some(axes)
}

fn wrap(position: i64, length: i64) -> i64 {
    if position < 0 { position + length } else { position }
}
