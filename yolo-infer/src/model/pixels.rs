//! Working out the channel order and the range of values that a model takes.

use trt::DataType;

use super::Model;
use crate::Result;

/// The channel order and the range of values that a model takes.
///
/// They are recognised when a model is opened. Name them with
/// [`DetectorBuilder::pixels`](crate::DetectorBuilder::pixels) only if the model does not show them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputPixels {
    /// Red, green and blue from 0 to 1, as in YOLOv5.
    Rgb,
    /// Blue, green and red from 0 to 1.
    Bgr,
    /// Red, green and blue from 0 to 255.
    Rgb255,
    /// Blue, green and red from 0 to 255, as in YOLOX.
    Bgr255,
}

impl InputPixels {
    /// Each of them, with its name for `--pixels`.
    pub const ALL: [(&str, Self); 4] = [
        ("rgb", Self::Rgb),
        ("bgr", Self::Bgr),
        ("rgb255", Self::Rgb255),
        ("bgr255", Self::Bgr255),
    ];
}

/// The pixels that models with some layout are usually trained on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum PixelConvention {
    /// RGB from 0 to 1.
    Yolov5,
    /// BGR from 0 to 255.
    Yolox,
    /// The layout says nothing, since DeepStream-Yolo gives every family of models the same outputs.
    Any,
}

const CHOICES: &str =
    "A model that needs a mean taken off its pixels must do that in its own graph";

impl Model<'_> {
    /// Whether white is 255, as far as can be told before the layout is.
    pub(super) fn seems_to_take_255(&self) -> bool {
        let said = self.hints.pixels.map(InputPixels::is_to_255);
        self.input().data_type == DataType::U8 || said.unwrap_or(self.clues.takes_255)
    }

    /// The pixels that the model takes. Wrong ones would lower its accuracy with no other sign, so
    /// where the evidence is missing or disagrees, this asks the user.
    pub(super) fn pixels(&self, convention: PixelConvention) -> Result<InputPixels> {
        let takes_bytes = self.input().data_type == DataType::U8;
        let is_known = self.clues.is_of_yolov5s_family
            || self.has_yolov5s_metadata()
            || self.hints.layout.is_some();
        let ask = |question, flags| {
            self.unclear(question, &format!("{flags} (`DetectorBuilder::pixels`). {CHOICES}"))
        };
        match (self.hints.pixels, convention) {
            (Some(given), _) if takes_bytes && !given.is_to_255() => {
                ask("its input is of bytes, so white is not 1", "pass --pixels rgb255 or bgr255")
            }
            (Some(given), _) => Ok(given),
            (None, PixelConvention::Yolox) if self.clues.takes_less && !takes_bytes => ask(
                "it has YOLOX's outputs, but does not take pixels from 0 to 255, as YOLOX has since 0.1.1",
                "say what it takes with --pixels rgb, bgr, rgb255 or bgr255",
            ),
            (None, PixelConvention::Yolox) => Ok(InputPixels::Bgr255),
            (None, PixelConvention::Any) if self.clues.is_yolox() => Ok(InputPixels::Bgr255),
            (None, _) if takes_bytes => Ok(InputPixels::Rgb255),
            (None, _) if self.clues.takes_255 && self.input_format.channels == 1 => {
                Ok(InputPixels::Rgb255)
            }
            (None, _) if self.clues.takes_255 => ask(
                "it takes pixels from 0 to 255, and nothing tells whether red or blue comes first",
                "say which with --pixels rgb255 or bgr255",
            ),
            (None, PixelConvention::Any) if !is_known => ask(
                "it has DeepStream-Yolo's outputs, which do not tell what pixels its family takes",
                "pass --pixels rgb for a net-scale-factor of 0.0039 in its DeepStream settings; for \
                 one of 1, pass rgb255, or with model-color-format=1, bgr255",
            ),
            (None, _) => Ok(InputPixels::Rgb),
        }
    }
}

impl InputPixels {
    pub(super) fn is_to_255(self) -> bool {
        matches!(self, Self::Rgb255 | Self::Bgr255)
    }

    pub(super) fn is_bgr(self) -> bool {
        matches!(self, Self::Bgr | Self::Bgr255)
    }
}
