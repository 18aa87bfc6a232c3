//! The layers that slide a window over a picture: convolutions and pooling.

use super::{
    Conv, Network, Pool, Tensor,
    layer::{Layer, signed},
    settings::Window,
};
use crate::{Attribute, Dim, Result};

impl Window {
    fn resolve(&self, layer: &Layer) -> Result<Axes> {
        let before = self.padding.resolve(layer, "padding", 0)?;
        Ok(Axes {
            kernel: self.kernel.resolve(layer, "kernel", 1)?,
            stride: self.stride.resolve(layer, "stride", 1)?,
            dilation: self.dilation.resolve(layer, "dilation", 1)?,
            after: before.clone(),
            before,
        })
    }
}

/// A window's settings, with a number for each spatial axis.
struct Axes {
    kernel: Vec<usize>,
    stride: Vec<usize>,
    dilation: Vec<usize>,
    before: Vec<usize>,
    after: Vec<usize>,
}

impl Axes {
    /// How many elements a window spans, and how many the padding adds.
    fn spans(&self, axis: usize) -> (usize, usize) {
        ((self.kernel[axis] - 1) * self.dilation[axis] + 1, self.before[axis] + self.after[axis])
    }

    /// How many windows fit an axis of this length.
    fn windows(&self, axis: usize, length: usize) -> Option<usize> {
        let (reach, padding) = self.spans(axis);
        Some(length.checked_add(padding)?.checked_sub(reach)? / self.stride[axis] + 1)
    }

    /// The shape of the result, where `length` gives that of a fixed axis from the input's.
    fn shape(
        &self,
        layer: &mut Layer,
        x: &Tensor,
        channels: Dim,
        length: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Vec<Dim>> {
        let mut shape = vec![x.shape[0].clone(), channels];
        for (axis, extent) in x.shape[2..].iter().enumerate() {
            let (reach, padding) = self.spans(axis);
            shape.push(match extent.fixed().map(|fixed| length(axis, fixed)) {
                Some(Some(length @ 1..)) => length.into(),
                Some(_) => {
                    let reason = format!("a window of {reach} leaves nothing of axis {}", axis + 2);
                    return Err(
                        layer.error(reason, "check the kernel, the padding and the input's size")
                    );
                }
                None if self.stride[axis] == 1 && reach == padding + 1 => extent.clone(),
                None => layer.dynamic(),
            });
        }
        Ok(shape)
    }

    fn attributes(&self) -> Vec<(&'static str, Attribute)> {
        vec![
            ("kernel_shape", signed(&self.kernel).into()),
            ("strides", signed(&self.stride).into()),
            ("pads", [signed(&self.before), signed(&self.after)].concat().into()),
        ]
    }
}

impl Network {
    /// A convolution in one, two or three dimensions, with `name.weight`, and `name.bias` if there is one.
    pub fn conv(&mut self, name: &str, x: &Tensor, conv: Conv) -> Result<Tensor> {
        self.convolve(name, x, conv, false)
    }

    /// A transposed convolution, with `name.weight`, and `name.bias` if there is one.
    pub fn deconv(&mut self, name: &str, x: &Tensor, conv: Conv) -> Result<Tensor> {
        self.convolve(name, x, conv, true)
    }

    /// The largest value in each window.
    pub fn max_pool(&mut self, x: &Tensor, pool: Pool) -> Result<Tensor> {
        self.pool(x, pool, false)
    }

    /// The mean of each window.
    pub fn avg_pool(&mut self, x: &Tensor, pool: Pool) -> Result<Tensor> {
        self.pool(x, pool, true)
    }

    /// The mean of each channel. The axes after the channels stay, with an extent of 1.
    pub fn global_avg_pool(&mut self, x: &Tensor) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed("global_avg_pool", &inputs)?;
        let ones = vec![Dim::Fixed(1); layer.spatial_axes()?];
        let shape = [&x.shape[..2], &ones].concat();
        let y = layer.node("GlobalAveragePool", &[&x.name]);
        Ok(layer.result(y, shape))
    }

    fn convolve(
        &mut self,
        name: &str,
        x: &Tensor,
        conv: Conv,
        is_transposed: bool,
    ) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.named(if is_transposed { "deconv" } else { "conv" }, name, &inputs)?;
        let axes = conv.window.resolve(&layer)?;
        let (from, to, groups) = (layer.features(1)?, conv.channels, conv.groups);
        if to == 0 || [from, to].iter().any(|channels| channels.checked_rem(groups) != Some(0)) {
            let reason = format!("{groups} groups cannot turn {from} channels into {to}");
            return Err(layer.error(reason, "choose a number of groups that divides both"));
        }
        let extra = conv.output_padding.resolve(&layer, "output padding", 0)?;
        if extra
            .iter()
            .zip(&axes.stride)
            .any(|(extra, stride)| *extra > 0 && !is_transposed || extra >= stride)
        {
            let help = "give it only to a deconvolution, and keep it below the stride";
            return Err(layer.error(format!("its output padding is {extra:?}"), help));
        }
        let shape = axes.shape(&mut layer, x, to.into(), |axis, length| {
            if !is_transposed {
                return axes.windows(axis, length);
            }
            let (reach, padding) = axes.spans(axis);
            let last = length.checked_sub(1)?.checked_mul(axes.stride[axis])?;
            last.checked_add(reach + extra[axis])?.checked_sub(padding)
        })?;

        let mut attributes = axes.attributes();
        attributes.push(("dilations", signed(&axes.dilation).into()));
        attributes.push(("group", (groups as i64).into()));
        attributes.extend(is_transposed.then(|| ("output_padding", signed(&extra).into())));
        let (operator, channels) = if is_transposed {
            ("ConvTranspose", [from, to / groups])
        } else {
            ("Conv", [to, from / groups])
        };
        let weight = layer.weight("weight", &[&channels[..], &axes.kernel].concat())?;
        let bias = layer.bias(to)?;
        let inputs = Vec::from_iter([&*x.name, &weight].into_iter().chain(bias.as_deref()));
        let y = layer.node_with(operator, &inputs, attributes);
        Ok(layer.result(y, shape))
    }

    fn pool(&mut self, x: &Tensor, pool: Pool, is_average: bool) -> Result<Tensor> {
        let inputs = [x];
        let mut layer = self.unnamed(if is_average { "avg_pool" } else { "max_pool" }, &inputs)?;
        let mut axes = pool.window.resolve(&layer)?;
        if axes.before.iter().zip(&axes.kernel).any(|(padding, kernel)| padding >= kernel) {
            return Err(
                layer.error("a window would hold only padding", "pad by less than the kernel")
            );
        }
        let counts_padding =
            is_average && pool.counts_padding && axes.before.iter().any(|&it| it > 0);
        // Runtimes differ on ONNX's `ceil_mode`, so the last window gets more padding instead.
        for (axis, extent) in x.shape[2..].iter().enumerate().filter(|_| pool.rounds_up) {
            let Some(length) = extent.fixed().filter(|_| !counts_padding) else {
                let reason =
                    "it cannot round up a dynamic axis, or an average that counts its padding";
                return Err(layer.error(reason, "fix the input's size, and use `exclude_padding`"));
            };
            let next = axes.windows(axis, length).unwrap_or(0) * axes.stride[axis];
            let lacking = (next + axes.kernel[axis]).saturating_sub(length + axes.spans(axis).1);
            if lacking < axes.stride[axis] && next < length + axes.before[axis] {
                axes.after[axis] += lacking;
            }
        }
        let shape = axes
            .shape(&mut layer, x, x.shape[1].clone(), |axis, length| axes.windows(axis, length))?;
        let mut attributes = axes.attributes();
        attributes.extend(counts_padding.then(|| ("count_include_pad", 1.into())));
        let y = layer.node_with(
            if is_average { "AveragePool" } else { "MaxPool" },
            &[&x.name],
            attributes,
        );
        Ok(layer.result(y, shape))
    }
}
