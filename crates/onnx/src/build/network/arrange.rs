//! The layers that change a tensor's shape.

use std::ops::{Bound, RangeBounds};

use super::{
    Network, PerAxis, Tensor,
    layer::{Layer, signed},
};
use crate::{Dim, Result};

/// How [`Network::resize`] and [`Network::upsample`] find the values between the input's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// PyTorch's `nearest`, which is also TensorRT's default.
    Nearest,
    /// PyTorch's `bilinear`, in which the edges of the two pictures meet.
    Linear,
    /// The same with `align_corners=True`, in which the centres of their corner pixels meet.
    LinearAlignCorners,
}

impl Network {
    /// Gives the same elements another shape. As in TensorRT, 0 copies the input's extent on that
    /// axis, which may be dynamic, and one -1 takes what is left.
    pub fn reshape(&mut self, x: &Tensor, shape: &[i64]) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("reshape", &inputs)?;
        let Some(extents) = layer.reshaped(&x.shape, shape) else {
            let help = "keep the number of elements; 0 copies an extent, and one -1 takes the rest";
            return Err(layer.error(format!("its input cannot take the shape {shape:?}"), help));
        };
        let shape = layer.integers(shape);
        let y = layer.node("Reshape", &[&x.name, &shape]);
        Ok(layer.result(y, extents))
    }

    /// Joins all axes after the batch into one.
    pub fn flatten(&mut self, x: &Tensor) -> Result<Tensor> {
        self.reshape(x, &[0, -1])
    }

    /// Reorders the axes, so that the result's axis `i` is the input's axis `order[i]`.
    pub fn transpose(&mut self, x: &Tensor, order: &[usize]) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("transpose", &inputs)?;
        if order.len() != x.shape.len() || !(0..order.len()).all(|axis| order.contains(&axis)) {
            let help = "list each of the input's axes once, with the batch";
            return Err(layer.error(format!("its order is {order:?}"), help));
        }
        let y = layer.node_with("Transpose", &[&x.name], [("perm", signed(order).into())]);
        Ok(layer.result(y, order.iter().map(|&axis| x.shape[axis].clone()).collect()))
    }

    /// Takes every `step`th element of a range along one axis, as in `slice(&x, 1, 32.., 1)`.
    pub fn slice(
        &mut self,
        x: &Tensor,
        axis: isize,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("slice", &inputs)?;
        let axis = layer.axis(axis)?;
        let length = x.shape[axis].fixed();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        // Old parsers hold the end in 32 bits.
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => length.unwrap_or(i32::MAX as usize),
        };
        if step == 0 || start >= end || length.is_some_and(|length| end > length) {
            let reason = format!("it takes {start}..{end} of axis {axis} in steps of {step}");
            return Err(layer.error(reason, "take at least one element, and none beyond the end"));
        }
        let mut shape = x.shape.clone();
        shape[axis] =
            length.map_or_else(|| layer.dynamic(), |_| (end - start).div_ceil(step).into());
        let [start, end, axis, step] =
            [start, end, axis, step].map(|it| layer.integers(&signed(&[it])));
        let y = layer.node("Slice", &[&x.name, &start, &end, &axis, &step]);
        Ok(layer.result(y, shape))
    }

    /// Joins tensors along one axis, which is 1 for channels.
    pub fn concat(&mut self, parts: &[&Tensor], axis: isize) -> Result<Tensor> {
        let mut layer = self.unnamed("concat", parts)?;
        let [first, rest @ ..] = parts else {
            return Err(layer.error("it has no input", "give it at least one tensor"));
        };
        layer.check_types()?;
        let axis = layer.axis(axis)?;
        let mut shape = first.shape.clone();
        for part in rest {
            let differs = |at: usize| {
                let pair = shape[at].fixed().zip(part.shape[at].fixed());
                at != axis && pair.is_some_and(|(a, b)| a != b)
            };
            if part.shape.len() != shape.len() || (0..shape.len()).any(differs) {
                let reason = format!("its inputs differ on another axis than {axis}");
                return Err(layer.error(reason, "resize, pad or slice them to one size"));
            }
            let sum = shape[axis].fixed().zip(part.shape[axis].fixed()).map(|(a, b)| a + b);
            shape[axis] = sum.map_or_else(|| layer.dynamic(), Dim::Fixed);
        }
        let inputs = Vec::from_iter(parts.iter().map(|part| part.name.as_str()));
        let y = layer.node_with("Concat", &inputs, [("axis", (axis as i64).into())]);
        Ok(layer.result(y, shape))
    }

    /// Adds zeros before and after the axes that follow the channels.
    pub fn pad(
        &mut self,
        x: &Tensor,
        before: impl Into<PerAxis>,
        after: impl Into<PerAxis>,
    ) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("pad", &inputs)?;
        let before = before.into().resolve(&layer, "padding", 0)?;
        let after = after.into().resolve(&layer, "padding", 0)?;
        let mut shape = x.shape.clone();
        for (axis, extent) in shape[2..].iter_mut().enumerate() {
            let padded = extent.fixed().map(|length| before[axis] + length + after[axis]);
            *extent = padded.map_or_else(|| layer.dynamic(), Dim::Fixed);
        }
        let pads = layer.integers(&signed(&[&[0, 0], &*before, &[0, 0], &*after].concat()));
        let y = layer.node("Pad", &[&x.name, &pads]);
        Ok(layer.result(y, shape))
    }

    /// Resizes the axes that follow the channels to a fixed size.
    pub fn resize(
        &mut self,
        x: &Tensor,
        size: impl Into<PerAxis>,
        mode: Interpolation,
    ) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("resize", &inputs)?;
        let size = size.into().resolve(&layer, "size", 1)?;
        let sizes = if let [Dim::Fixed(batch), Dim::Fixed(channels), ..] = x.shape[..] {
            layer.integers(&signed(&[&[batch, channels], &*size].concat()))
        } else {
            let [start, end, size] = [&[0], &[2], &*signed(&size)].map(|it| layer.integers(it));
            let whole = layer.node("Shape", &[&x.name]);
            let kept = layer.node("Slice", &[&whole, &start, &end]);
            layer.node_with("Concat", &[&kept, &size], [("axis", 0.into())])
        };
        let y = layer.resize(&[&x.name, "", "", &sizes], mode);
        let shape = x.shape[..2].iter().cloned().chain(size.into_iter().map(Dim::Fixed));
        Ok(layer.result(y, shape.collect()))
    }

    /// Enlarges the axes that follow the channels by a whole factor.
    pub fn upsample(
        &mut self,
        x: &Tensor,
        factor: impl Into<PerAxis>,
        mode: Interpolation,
    ) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("upsample", &inputs)?;
        let factors = factor.into().resolve(&layer, "factor", 1)?;
        let mut shape = x.shape.clone();
        for (extent, factor) in shape[2..].iter_mut().zip(&factors) {
            *extent =
                extent.fixed().map_or_else(|| layer.dynamic(), |length| (length * factor).into());
        }
        let scales = Vec::from_iter([1, 1].iter().chain(&factors).map(|&factor| factor as f32));
        let scales = layer.constant(&[scales.len()], &scales);
        let y = layer.resize(&[&x.name, "", &scales], mode);
        Ok(layer.result(y, shape))
    }
}

impl Layer<'_> {
    fn resize(&mut self, inputs: &[&str], mode: Interpolation) -> String {
        let (mode, coordinates) = match mode {
            Interpolation::Nearest => ("nearest", "asymmetric"),
            Interpolation::Linear => ("linear", "half_pixel"),
            Interpolation::LinearAlignCorners => ("linear", "align_corners"),
        };
        let settings = [
            ("mode", mode),
            ("coordinate_transformation_mode", coordinates),
            ("nearest_mode", "floor"),
        ];
        self.node_with("Resize", inputs, settings.map(|(name, value)| (name, value.into())))
    }

    /// The axes that a Reshape to `wanted` makes of `old`, or `None` if it cannot succeed.
    fn reshaped(&mut self, old: &[Dim], wanted: &[i64]) -> Option<Vec<Dim>> {
        // Copied axes are on both sides, so they take no part in the count.
        let moved = old.iter().enumerate().filter(|(axis, _)| wanted.get(*axis) != Some(&0));
        let (fixed, dynamic): (Vec<_>, Vec<_>) =
            moved.map(|it| it.1).partition(|it| it.fixed().is_some());
        let held = fixed.iter().try_fold(1_usize, |all, it| all.checked_mul(it.fixed()?))?;
        let mut given = wanted.iter().filter(|&&extent| extent > 0);
        let given = given.try_fold(1_usize, |all, &it| all.checked_mul(it.try_into().ok()?))?;
        let rest = match (wanted.iter().filter(|&&extent| extent == -1).count(), &dynamic[..]) {
            (0, []) => (held == given).then_some(None)?,
            (0, _) => given.is_multiple_of(held).then_some(None)?,
            (1, []) => Some(held.is_multiple_of(given).then_some(Dim::Fixed(held / given))?),
            (1, [only]) if held == given => Some((*only).clone()),
            (1, _) => Some(self.dynamic()),
            _ => return None,
        };
        let extent = |(axis, &extent): (usize, &i64)| match extent {
            0 => old.get(axis).cloned(),
            -1 => rest.clone(),
            _ => usize::try_from(extent).ok().map(Dim::Fixed),
        };
        wanted.iter().enumerate().map(extent).collect()
    }
}
