//! Checking that a model's input is a batch of pictures, and choosing its shape.

use trt::{DataType, ShapeRange};

use super::{Clues, Hints, Model, Signature, Task, is_float};
use crate::{Error, Result, detect::input_format::InputFormat};

/// The side of the input if the model's size is dynamic and the user names none.
const DEFAULT_SIDE: usize = 640;
const CLASSIFIERS_SIDE: usize = 224;

/// The largest side or batch. It is far beyond any model, and lets the kernels count in 32 bits.
pub(crate) const MAX_SIDE: usize = 16_384;

impl Signature<'_> {
    /// The number to whose multiples the input's sides are rounded up.
    pub(crate) fn stride(&self) -> usize {
        let stride = self.metadata.get("stride").and_then(|text| text.trim().parse().ok());
        stride.filter(|stride| (32..=256).contains(stride)).unwrap_or(32)
    }
}

impl<'a> Model<'a> {
    /// Chooses the input's shape. `range` is the shapes that an engine was built for. An ONNX model has
    /// none, so its dynamic axes may have any size.
    pub(crate) fn new(
        signature: Signature<'a>,
        range: Option<&ShapeRange>,
        clues: Clues,
        hints: &'a Hints,
    ) -> Result<Self> {
        let task = signature.task(hints)?;
        // A classifier fails at another size than it was trained at, and small objects are lost.
        let trained = signature.pair("imgsz").filter(|_| task.is_some_and(|it| it != Task::Detect));
        let side = if task == Some(Task::Classify) { CLASSIFIERS_SIDE } else { DEFAULT_SIDE };
        let [usual_height, usual_width] = trained.unwrap_or([side; 2]);
        let [input] = signature.inputs else {
            return signature.refuse("it does not have exactly one input");
        };
        let not_an_image =
            "its input is not a batch of grey or colour pictures, in fp16, fp32 or uint8";
        if input.shape.len() != 4 || !(is_float(input) || input.data_type == DataType::U8) {
            return signature.refuse(not_an_image);
        }
        let has_channels_at = |axis: usize| matches!(input.shape[axis], Some(1 | 3));
        let is_channels_last = !has_channels_at(1) && has_channels_at(3);
        let axes = if is_channels_last { [0, 3, 1, 2] } else { [0, 1, 2, 3] };
        // Each of these is the smallest, the default and the largest size of that axis.
        let [batch, channels, height, width] = [0, 1, 2, 3].map(|role| match (range, axes[role]) {
            (Some(range), axis) => [range.min[axis].max(1), range.opt[axis], range.max[axis]],
            (None, axis) => input.shape[axis]
                .map_or([1, [1, 3, usual_height, usual_width][role], MAX_SIDE], |fixed| [fixed; 3]),
        });
        let is_sane = |[least, usual, most]: &[usize; 3]| {
            (1..=MAX_SIDE).contains(usual) && least <= usual && usual <= most
        };
        if !matches!(channels[1], 1 | 3) || ![batch, height, width].iter().all(is_sane) {
            return signature.refuse(not_an_image);
        }

        let stride = signature.stride();
        let side = |asked: u32, [least, _, most]: [usize; 3]| {
            // A model with a fixed size needs no rounding, whatever that size is.
            let sides = [asked as usize, (asked as usize).next_multiple_of(stride)];
            let mut sides = sides.into_iter().skip(usize::from(least != most));
            sides.find(|side| (least..=most.min(MAX_SIDE)).contains(side))
        };
        let size = match hints.size {
            None => (width[1], height[1]),
            Some((w, h)) => side(w, width).zip(side(h, height)).ok_or_else(|| {
                let mut takes = format!("{}x{}", width[0], height[0]);
                if (width[0], height[0]) != (width[2], height[2]) {
                    takes += &format!(" to {}x{}", width[2], height[2]);
                }
                Error::Size { asked: (w, h), takes }
            })?,
        };
        let batch = hints.batch.unwrap_or(1).min(MAX_SIDE).clamp(batch[0], batch[2]);
        let input_format = InputFormat {
            channels: channels[1],
            is_channels_last,
            ..InputFormat::usual(size.0, size.1)
        };
        let mut model = Self { signature, clues, hints, task, batch, input_format, cut_heads: &[] };
        model.input_format.is_to_255 = model.seems_to_take_255();
        Ok(model)
    }
}
