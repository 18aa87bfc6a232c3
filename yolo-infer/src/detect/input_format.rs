//! The form in which a model takes a picture: its size, axes, channels, range and padding.

use bytemuck::{Pod, Zeroable};

/// The grey of the padding around a picture, for every layout but tensorrtx's.
pub(crate) const PADDING: u8 = 114;

/// The format of one image of a model's input.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct InputFormat {
    pub width: usize,
    pub height: usize,
    /// 3, or 1 for grey.
    pub channels: usize,
    pub is_channels_last: bool,
    pub is_bgr: bool,
    /// Whether white is 255, and not 1.
    pub is_to_255: bool,
    pub fit: Fit,
    pub padding: u8,
}

/// How a picture of another aspect ratio is placed in the input.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    /// In the middle, as in YOLOv5.
    Centre,
    /// The same, but results go back by the whole pixels that were padded, as in Ultralytics.
    WholePixels,
    /// Its middle fills the input, as in Ultralytics' classifiers.
    Crop,
    /// At the top left, with its size rounded down, as in YOLOX.
    Corner,
    /// Stretched to fill it, as in RT-DETR.
    Stretch,
}

/// An [`InputFormat`] as offsets and steps. It mirrors `Target` in `kernels/common.cuh`.
///
/// The red, green and blue of pixel p are the elements `offsets[channel] + p * pixel_step` of an image.
/// A grey image uses only the first offset.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub(crate) struct Target {
    pub width: u32,
    pub height: u32,
    pub channels: u32,
    pub offsets: [u32; 3],
    pub pixel_step: u32,
    pub is_to_255: u32,
    pub padding: u32,
}

impl InputFormat {
    /// Planes of red, green and blue from 0 to 1, as YOLOv5 takes them.
    pub(crate) fn usual(width: usize, height: usize) -> Self {
        Self {
            width,
            height,
            channels: 3,
            is_channels_last: false,
            is_bgr: false,
            is_to_255: false,
            fit: Fit::Centre,
            padding: PADDING,
        }
    }

    /// How many elements one image has.
    pub(crate) fn len(&self) -> usize {
        self.channels * self.height * self.width
    }

    /// The shape of the input tensor for a batch of this size.
    pub(crate) fn shape(&self, batch: usize) -> [usize; 4] {
        match self.is_channels_last {
            true => [batch, self.height, self.width, self.channels],
            false => [batch, self.channels, self.height, self.width],
        }
    }

    /// Where each value goes in an image. Every such place is below [`Self::len`], which the kernel
    /// relies on.
    pub(crate) fn target(&self) -> Target {
        let (channel_step, pixel_step) =
            if self.is_channels_last { (1, self.channels) } else { (self.width * self.height, 1) };
        let order = match (self.channels, self.is_bgr) {
            (1, _) => [0; 3],
            (_, true) => [2, 1, 0],
            (_, false) => [0, 1, 2],
        };
        Target {
            width: self.width as u32,
            height: self.height as u32,
            channels: self.channels as u32,
            offsets: order.map(|channel| (channel * channel_step) as u32),
            pixel_step: pixel_step as u32,
            is_to_255: self.is_to_255.into(),
            padding: self.padding.into(),
        }
    }
}

impl Target {
    /// Writes one pixel of an image. Colour becomes grey by OpenCV's formula, in its 15-bit fixed point.
    pub(crate) fn store(&self, image: &mut [f32], pixel: usize, rgb @ [r, g, b]: [i32; 3]) {
        let divisor = if self.is_to_255 == 0 { 255.0 } else { 1.0 };
        let mut store = |channel: usize, byte: i32| {
            let at = self.offsets[channel] as usize + pixel * self.pixel_step as usize;
            image[at] = byte as f32 / divisor;
        };
        match self.channels {
            1 => store(0, (r * 9798 + g * 19_235 + b * 3735 + (1 << 14)) >> 15),
            _ => (0..3).for_each(|channel| store(channel, rgb[channel])),
        }
    }
}
