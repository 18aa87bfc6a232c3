//! The settings of convolutions and pooling layers.

use super::layer::Layer;
use crate::Result;

/// A setting for the axes after the channels: one number for all, or an array such as `[height, width]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PerAxis(Vec<usize>);

impl From<usize> for PerAxis {
    fn from(all: usize) -> Self {
        Self(vec![all])
    }
}

impl<const N: usize> From<[usize; N]> for PerAxis {
    fn from(each: [usize; N]) -> Self {
        Self(each.into())
    }
}

impl PerAxis {
    /// A number of at least `least` for each spatial axis of the layer's input.
    pub(super) fn resolve(&self, layer: &Layer, what: &str, least: usize) -> Result<Vec<usize>> {
        let count = layer.spatial_axes()?;
        let each = if let [all] = self.0[..] { vec![all; count] } else { self.0.clone() };
        let range = least..=i32::MAX as usize;
        if each.len() == count && each.iter().all(|number| range.contains(number)) {
            return Ok(each);
        }
        Err(layer.error(
            format!("its {what} is {:?}, and must be {count} numbers of at least {least}", self.0),
            "give one number, or one for each axis after the channels",
        ))
    }
}

/// The settings of a convolution or a deconvolution, as in `Conv::new(64, 3).stride(2).padding(1)`.
#[derive(Debug, Clone)]
#[must_use]
pub struct Conv {
    pub(super) channels: usize,
    pub(super) groups: usize,
    pub(super) output_padding: PerAxis,
    pub(super) window: Window,
}

impl Conv {
    /// It gives `channels`, with a stride of 1 and no padding.
    pub fn new(channels: usize, kernel: impl Into<PerAxis>) -> Self {
        Self {
            channels,
            groups: 1,
            output_padding: 0.into(),
            window: Window::new(kernel.into(), 1.into()),
        }
    }

    /// The step from one window to the next.
    pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
        self.window.stride = stride.into();
        self
    }

    /// The zeros on both sides of the input. For different sides, [`pad`](super::Network::pad) it first.
    pub fn padding(mut self, padding: impl Into<PerAxis>) -> Self {
        self.window.padding = padding.into();
        self
    }

    /// The step between the elements of one window.
    pub fn dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
        self.window.dilation = dilation.into();
        self
    }

    /// Splits the channels into groups that do not see each other.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Lengthens the result of a deconvolution at its end, by less than the stride.
    pub fn output_padding(self, padding: impl Into<PerAxis>) -> Self {
        Self { output_padding: padding.into(), ..self }
    }
}

/// The settings of a pooling layer, as in `Pool::new(3).stride(2).padding(1)`.
#[derive(Debug, Clone)]
#[must_use]
pub struct Pool {
    pub(super) rounds_up: bool,
    pub(super) counts_padding: bool,
    pub(super) window: Window,
}

impl Pool {
    /// Windows of this size that do not overlap, with no padding.
    pub fn new(kernel: impl Into<PerAxis>) -> Self {
        let kernel = kernel.into();
        Self { rounds_up: false, counts_padding: true, window: Window::new(kernel.clone(), kernel) }
    }

    /// The step from one window to the next.
    pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
        self.window.stride = stride.into();
        self
    }

    /// The padding on both sides of the input. It is never a maximum, and is zero in an average.
    pub fn padding(mut self, padding: impl Into<PerAxis>) -> Self {
        self.window.padding = padding.into();
        self
    }

    /// Keeps a last window that is not full, as PyTorch's `ceil_mode` does. The size must be fixed.
    pub fn round_up(self) -> Self {
        Self { rounds_up: true, ..self }
    }

    /// Leaves the padding out of an average, as TensorRT does by default and PyTorch does not.
    pub fn exclude_padding(self) -> Self {
        Self { counts_padding: false, ..self }
    }
}

/// What the two have in common.
#[derive(Debug, Clone)]
pub(super) struct Window {
    pub(super) kernel: PerAxis,
    pub(super) stride: PerAxis,
    pub(super) padding: PerAxis,
    pub(super) dilation: PerAxis,
}

impl Window {
    fn new(kernel: PerAxis, stride: PerAxis) -> Self {
        Self { kernel, stride, padding: 0.into(), dilation: 1.into() }
    }
}
