//! Follows the picture's height and width through one operator.

use super::{
    axes::{axis, last_axis, permutation, reduced, spans},
    extent::{self, Extent, Side, Size},
    known::Known,
    shapes,
    value::float,
};
use crate::{graph::Node, operators};

/// One node that reads a tensor whose shape depends on the picture's size.
pub(super) struct Step<'a> {
    pub node: &'a Node<'a>,
    /// The shapes at the size that the model was exported with, which is `old`.
    pub known: &'a Known<'a>,
    pub old: Size,
    /// The axes of each input, or `None` for a constant.
    pub inputs: Vec<Option<&'a [Extent]>>,
}

impl Step<'_> {
    /// The axes of a result whose lengths at the old size are `lengths`. It is `None` if the operator
    /// is not understood, or does something that makes sense at only one size.
    pub(super) fn result(&self, lengths: &[i64]) -> Option<Vec<Extent>> {
        let (node, known) = (self.node, self.known);
        let fixed = Vec::from_iter(lengths.iter().copied().map(Extent::Fixed));
        if !self.inputs.iter().flatten().copied().flatten().any(Extent::varies) {
            return Some(fixed);
        }
        if shapes::broadcasts(node.operator) {
            return merge(fixed, self.inputs.iter().flatten().copied());
        }
        let first = self.input(0)?;
        let rank = first.len();
        let mut axes = first.to_vec();
        match node.operator {
            "Concat" => return self.concatenate(fixed),
            "MatMul" => return self.multiply(fixed),
            "Gather" => {
                let (axis, count) = (axis(node, rank)?, lengths.len() + 1 - rank);
                // A constant index into an axis that varies would come to mean another cell.
                let constant = || (!first[axis].varies()).then(|| &fixed[axis..axis + count]);
                axes.splice(axis..=axis, self.input(1).or_else(constant)?.iter().cloned());
            }
            "GatherElements" => axes = self.input(1)?.to_vec(),
            _ if self.inputs[1..].iter().any(Option::is_some) => return None,
            "AveragePool" | "Conv" | "ConvTranspose" | "MaxPool" | "Resize" | "Upsample" => {
                (!first.get(..2)?.iter().any(Extent::varies)).then_some(())?;
                let along = |axis: usize| match first.get(axis)? {
                    Extent::Fixed(_) => Some(fixed[axis].clone()),
                    varying => self.scale(axis, varying, lengths[axis]),
                };
                axes = (0..lengths.len()).map(along).collect::<Option<_>>()?;
            }
            "GlobalAveragePool" | "GlobalMaxPool" => axes.get_mut(2..)?.fill(Extent::Fixed(1)),
            "Transpose" => {
                axes = permutation(node, rank)?.iter().map(|&axis| first[axis].clone()).collect();
            }
            // Without a list of axes, it would drop a side that comes to have one cell.
            "Squeeze" if known.list(node, "axes", 1)?.is_empty() => return None,
            "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze" => {
                axes = extent::regroup(first, lengths, self.old)?;
                // Attention within areas moves a fixed number of them to the first axis, and that
                // number may equal a side by chance.
                (!axes.first()?.varies()).then_some(())?;
            }
            "Split" => {
                let axis = axis(node, rank).filter(|&axis| !first[axis].varies())?;
                axes[axis] = fixed[axis].clone();
            }
            "Slice" => axes = self.slice(first, fixed)?,
            "TopK" => {
                let axis = last_axis(node, rank)?;
                axes[axis] = fixed[axis].clone();
            }
            "ArgMax" | "ReduceMax" | "ReduceMean" | "ReduceMin" | "ReduceSum" => {
                let gone = reduced(node, rank, known)?;
                // A sum over cells grows with their number, and may be divided by a constant.
                let is_sum = node.operator == "ReduceSum";
                (!is_sum || !gone.iter().any(|&axis| first[axis].varies())).then_some(())?;
                axes = shapes::reduce(node, axes, &gone, Extent::Fixed(1));
            }
            operator if shapes::keeps_shape(operator) => {
                // Its parameters may be one number, or one for each channel.
                let channels = first.get(1).filter(|_| !operators::normalises(operator));
                let suits = |name| {
                    let count = known.shape(name).and_then(super::axes::count).map(Extent::Fixed);
                    count.is_some_and(|count| count == Extent::Fixed(1) || Some(&count) == channels)
                };
                node.arguments().skip(1).all(suits).then_some(())?;
            }
            _ => return None,
        }
        Some(axes)
    }

    fn input(&self, index: usize) -> Option<&[Extent]> {
        *self.inputs.get(index)?
    }

    /// What a window or a resize makes of an axis that varies. `length` is the result at the old size.
    fn scale(&self, axis: usize, extent: &Extent, length: i64) -> Option<Extent> {
        let (node, known) = (self.node, self.known);
        let (up, down) = match node.operator {
            "Resize" | "Upsample" if !node.input(3).is_empty() => {
                (length / extent.at(self.old)?, 1)
            }
            "Resize" | "Upsample" => {
                let scales = known.value(node.input(if known.opset < 11 { 1 } else { 2 }))?;
                let scale = float(*scales.to_vec().get(axis)?);
                (Some(scale).filter(|scale| scale.fract() == 0.0)? as i64, 1)
            }
            operator => {
                let strides = node.integers("strides");
                let stride = strides.map_or(Some(1), |all| all.get(axis - 2).copied())?;
                if operator == "ConvTranspose" { (stride, 1) } else { (1, stride) }
            }
        };
        let Extent::Side(side) = extent else {
            // The caller checks that the length is the same, too.
            return ((up, down) == (1, 1)).then(|| extent.clone());
        };
        (up > 0 && side.stride % up == 0 && (up == 1 || side.offset == 0)).then_some(())?;
        let stride = side.stride / up * down;
        // For multiples of the stride, a window's padding and reach only add a constant.
        let is_window = !matches!(node.operator, "Resize" | "Upsample");
        let trimmed = || Some(length - self.old[side.direction].checked_div(stride)?);
        let offset = if is_window { trimmed()? } else { side.offset };
        Some(Extent::Side(Side { stride, offset, ..*side }))
    }

    fn concatenate(&self, mut axes: Vec<Extent>) -> Option<Vec<Extent>> {
        let axis = axis(self.node, axes.len())?;
        let parts: Vec<_> = self.inputs.iter().copied().collect::<Option<_>>()?;
        for (index, extent) in axes.iter_mut().enumerate() {
            let all = parts.iter().map(|part| part.get(index).cloned());
            let all: Vec<_> = all.collect::<Option<_>>()?;
            if index != axis {
                all.iter().all(|other| *other == all[0]).then_some(())?;
                *extent = all[0].clone();
            } else if all.iter().any(Extent::varies) {
                *extent = Extent::Sum(all);
            }
        }
        Some(axes)
    }

    /// A product of matrices: of two that depend on the picture, or of one and weights.
    fn multiply(&self, mut axes: Vec<Extent>) -> Option<Vec<Extent>> {
        let (outer, [rows, inner]) = self.input(0)?.split_last_chunk()?;
        let mut last = axes.split_off(axes.len().checked_sub(2)?);
        last[0] = rows.clone();
        let mut outers = vec![outer];
        if let Some(second) = self.input(1) {
            let (outer, [other, columns]) = second.split_last_chunk()?;
            (other == inner).then_some(())?;
            last[1] = columns.clone();
            outers.push(outer);
        } else if inner.varies() || self.known.shape(self.node.input(1))?.len() != 2 {
            return None;
        }
        Some([merge(axes, outers)?, last].concat())
    }

    /// A Slice may take any part of a fixed axis. Of a side, it may take every so many cells up to
    /// the end, as the first layer of YOLOv5 did before v6.0.
    fn slice(&self, first: &[Extent], fixed: Vec<Extent>) -> Option<Vec<Extent>> {
        let (node, known) = (self.node, self.known);
        let spans = spans(node, known.shape(node.input(0))?, known)?;
        let bounds = known.list(node, "starts", 1)?.into_iter().zip(known.list(node, "ends", 2)?);
        let mut axes = first.to_vec();
        for ((axis, span), (start, end)) in spans.into_iter().zip(bounds) {
            let (_, step, _) = span?;
            let is_to_end = (0..step).contains(&start) && end >= i32::MAX.into();
            axes[axis] = match first[axis] {
                Extent::Fixed(_) => fixed[axis].clone(),
                Extent::Side(side) if is_to_end && side.offset == 0 => {
                    Extent::Side(Side { stride: side.stride.checked_mul(step)?, ..side })
                }
                _ => return None,
            };
        }
        Some(axes)
    }
}

/// Broadcasts `operands` into `axes`, which start as the result's lengths at the old size.
fn merge<'a>(
    mut axes: Vec<Extent>,
    operands: impl IntoIterator<Item = &'a [Extent]>,
) -> Option<Vec<Extent>> {
    let mut is_set = vec![false; axes.len()];
    for operand in operands {
        let aligned = axes.iter_mut().zip(&mut is_set).rev().zip(operand.iter().rev());
        for ((extent, is_set), own) in aligned.filter(|(_, own)| **own != Extent::Fixed(1)) {
            (!std::mem::replace(is_set, true) || extent == own).then_some(())?;
            *extent = own.clone();
        }
    }
    Some(axes)
}
