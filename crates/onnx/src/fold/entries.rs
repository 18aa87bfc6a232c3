//! Follows the entries of a batch through one operator.

use std::{collections::HashMap, ops::Range};

use super::{
    axes::{axes, axis, index, last_axis, permutation, reduced, spans},
    known::{Known, Shape},
    shapes,
    value::float,
};
use crate::{
    graph::{Name, Node},
    operators,
};

/// Where the entries of a batch lie in a tensor, once it is widened.
///
/// One axis grows from `length` to `length` x batch. It then holds `outer` groups, each of which has
/// a run of `length / outer` elements for every entry in turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Entries {
    pub axis: usize,
    pub length: i64,
    pub outer: i64,
}

impl Entries {
    /// The entries of the model's inputs and outputs, which have the first axis to themselves.
    pub(super) const FIRST: Self = Self { axis: 0, length: 1, outer: 1 };
}

/// One node that reads a tensor which depends on the model's inputs.
pub(super) struct Step<'a> {
    pub node: &'a Node<'a>,
    /// The shapes for a batch of one.
    pub known: &'a Known<'a>,
    /// The tensors that depend on the inputs.
    pub batched: &'a HashMap<Name<'a>, Entries>,
}

impl Step<'_> {
    /// Where the entries lie in the node's results. It is `None` unless each of them is known to
    /// depend only on the same entry of the inputs.
    pub(super) fn result(&self) -> Option<Entries> {
        let shape = self.known.shape(self.node.results().next()?)?;
        let entries = self.follow(shape)?;
        let fits = |name| {
            let length = self.known.shape(name).and_then(|shape| *shape.get(entries.axis)?);
            length == Some(entries.length)
        };
        self.node.results().all(fits).then_some(entries)
    }

    fn follow(&self, shape: &Shape) -> Option<Entries> {
        let (node, known) = (self.node, self.known);
        let rank = shape.len();
        let all = 0..node.inputs.len();
        match node.operator {
            operator if shapes::broadcasts(operator) => return self.broadcast(all, rank),
            "PRelu" => return self.broadcast(all, rank),
            "MatMul" if self.input(1).is_some() || self.input(0)?.axis + 2 != self.rank(0)? => {
                return self.broadcast(all, rank).filter(|it| it.axis + 2 < rank);
            }
            // The scores have four axes, and the mask is broadcast to them.
            "Attention" => {
                let is_plain = (0..3).all(|index| self.input(index) == Some(Entries::FIRST));
                (is_plain && self.agree(3..4, 4, Entries::FIRST)?).then_some(())?;
                return Some(Entries::FIRST).filter(|_| node.arguments().count() <= 4);
            }
            // The caller repeats the constant parts for each entry.
            "Concat" => {
                let entries = all.clone().find_map(|index| self.input(index))?;
                let suits =
                    |index| self.input(index).map_or(entries.length == 1, |it| it == entries);
                return (all.into_iter().all(suits) && axis(node, rank)? != entries.axis)
                    .then_some(entries);
            }
            "GatherElements" => {
                let entries = self.input(0).filter(|it| Some(*it) == self.input(1))?;
                return (axis(node, rank)? != entries.axis).then_some(entries);
            }
            // A lookup in a stored table.
            "Gather" if self.input(0).is_none() => {
                let entries = self.input(1)?;
                return Some(Entries {
                    axis: entries.axis + axis(node, self.rank(0)?)?,
                    ..entries
                });
            }
            "Gemm" if self.input(1).is_none() && node.integer("transA").unwrap_or(0) == 0 => {
                let rows = self.input(0).filter(|it| it.axis == 0)?;
                return self.agree(2..3, 2, rows)?.then_some(rows);
            }
            _ if all.skip(1).any(|index| self.input(index).is_some()) => return None,
            _ => {}
        }

        let entries = self.input(0)?;
        let from = known.shape(node.input(0))?;
        let at = entries.axis;
        // Where the axis ends up when the axes `gone` are dropped.
        let without = |gone: &[usize]| {
            (!gone.contains(&at)).then(|| at - gone.iter().filter(|&&other| other < at).count())
        };
        let axis = match node.operator {
            "Reshape" => return regroup(entries, from, shape),
            "Flatten" => {
                let split = shapes::flattened_from(node, from.len())?;
                let axis = usize::from(at >= split);
                let outer = product(&from[axis * split..at])?.checked_mul(entries.outer)?;
                return Some(Entries { axis, length: shape[axis]?, outer });
            }
            // The entries are among the rows.
            "MatMul" => rank - 2,
            "Expand" => at + rank - from.len(),
            "Transpose" => permutation(node, rank)?.iter().position(|&old| old == at)?,
            "Gather" => match axis(node, from.len())? {
                taken if taken < at => at + rank - from.len(),
                taken => Some(at).filter(|_| taken != at)?,
            },
            "Squeeze" => {
                let gone = axes(&known.list(node, "axes", 1)?, from.len())?;
                without(&gone).filter(|_| !gone.is_empty())?
            }
            "Unsqueeze" => {
                let new = axes(&known.list(node, "axes", 1)?, rank)?;
                (0..rank).filter(|axis| !new.contains(axis)).nth(at)?
            }
            operator if shapes::reduces(operator) => {
                let moved = without(&reduced(node, from.len(), known)?)?;
                if rank == from.len() { at } else { moved }
            }
            _ => self.leaves_alone(entries, from)?.then_some(at)?,
        };
        Some(Entries { axis, ..entries })
    }

    /// For an operator that keeps the order of its first input's axes, whether it does no work along
    /// that of the entries. `shape` is that input's.
    fn leaves_alone(&self, entries: Entries, shape: &Shape) -> Option<bool> {
        let (node, known) = (self.node, self.known);
        let (at, rank) = (entries.axis, shape.len());
        let axis_or = |usual| index(node.integer("axis").map_or(usual, u64::cast_signed), rank);
        Some(match node.operator {
            "AveragePool" | "Conv" | "ConvTranspose" | "GlobalAveragePool" | "GlobalMaxPool" => {
                at == 0
            }
            // A MaxPool's second result holds indices, which count through the whole batch.
            "BatchNormalization" | "InstanceNormalization" | "LRN" | "MaxPool" => {
                at == 0 && node.results().count() == 1
            }
            "LayerNormalization" | "RMSNormalization" => {
                at < last_axis(node, rank)? && self.agree(1..3, rank, entries)?
            }
            "LogSoftmax" | "Softmax" if known.opset < 13 => at < axis_or(1)?,
            "LogSoftmax" | "Softmax" | "TopK" => at != last_axis(node, rank)?,
            "DequantizeLinear" | "QuantizeLinear" => match known.shape(node.input(1))?[..] {
                [] | [Some(1)] => true,
                [_] => at != axis_or(1)?,
                _ => false,
            },
            "Split" => at != axis(node, rank)?,
            // The caller checks that the axis keeps its length.
            "Tile" => true,
            "Pad" => {
                let pads = known.list(node, "pads", 1)?;
                (pads.get(at), pads.get(at + rank)) == (Some(&0), Some(&0))
            }
            "Slice" => spans(node, shape, known)?.iter().all(|(axis, _)| *axis != at),
            "Resize" | "Upsample" => {
                let scales = || known.value(node.input(if known.opset < 11 { 1 } else { 2 }));
                let is_sized = shapes::sizes_input(node).is_some();
                entries == Entries::FIRST && (is_sized || float(*scales()?.cells.first()?) == 1.0)
            }
            operator => shapes::keeps_shape(operator) && !operators::normalises(operator),
        })
    }

    fn input(&self, index: usize) -> Option<Entries> {
        self.batched.get(self.node.input(index)).copied()
    }

    fn rank(&self, index: usize) -> Option<usize> {
        self.known.shape(self.node.input(index)).map(Vec::len)
    }

    /// The entries that an input has when it is broadcast to `rank` axes.
    fn aligned(&self, index: usize, rank: usize) -> Option<Entries> {
        let entries = self.input(index)?;
        Some(Entries { axis: entries.axis + rank.checked_sub(self.rank(index)?)?, ..entries })
    }

    /// The entries of the result of broadcasting some inputs to `rank` axes.
    fn broadcast(&self, inputs: Range<usize>, rank: usize) -> Option<Entries> {
        let entries = inputs.clone().find_map(|index| self.aligned(index, rank))?;
        self.agree(inputs, rank, entries)?.then_some(entries)
    }

    /// Whether each of some inputs, broadcast to `rank` axes, has these entries or is the same all
    /// along their axis.
    fn agree(&self, inputs: Range<usize>, rank: usize, entries: Entries) -> Option<bool> {
        let mut present = inputs.filter(|&index| !self.node.input(index).is_empty());
        present.try_fold(true, |all, index| {
            let shape = self.known.shape(self.node.input(index))?;
            let own = (entries.axis + shape.len()).checked_sub(rank);
            Some(
                all && match self.input(index) {
                    Some(_) => self.aligned(index, rank)? == entries,
                    None => own.is_none_or(|axis| shape[axis] == Some(1)),
                },
            )
        })
    }
}

/// Where the entries lie after a Reshape, which keeps the order of the elements in memory.
///
/// If they fall between two axes, it is equally right to widen either. The choice only decides
/// whether later operators can be followed. An axis of 1 is most likely the batch's own, and the
/// last one most likely holds features.
fn regroup(entries: Entries, from: &Shape, to: &Shape) -> Option<Entries> {
    let groups = product(&from[..entries.axis])?.checked_mul(entries.outer)?;
    let candidates = (0..to.len()).filter_map(|axis| {
        let before = product(&to[..axis])?;
        let outer = groups.checked_div(before).filter(|outer| outer * before == groups)?;
        let length =
            to[axis].filter(|&length| length > 0 && length.checked_rem(outer) == Some(0))?;
        Some(Entries { axis, length, outer })
    });
    candidates.min_by_key(|it| (it.length != 1, it.axis + 1 == to.len(), it.outer))
}

fn product(extents: &[Option<i64>]) -> Option<i64> {
    super::axes::count(&extents.into())
}
