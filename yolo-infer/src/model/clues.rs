//! Evidence about a model from its graph, for what its tensors' shapes leave open.

use trt::Outline;

/// The gain of the first convolution below which a model is taken to want pixels from 0 to 255.
///
/// Training makes those filters undo the scale of the pixels. Their gain is from 1 to 70 in models that
/// take 0 to 1, and so about 255 times less in those that take 0 to 255.
const LEAST_GAIN_TO_1: f32 = 0.3;

/// What a graph's [`Outline`] shows. All are false for a plan that has no record of its graph.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Clues {
    /// Its first convolution is made for pixels from 0 to 255.
    pub takes_255: bool,
    /// Its first convolution is made for a smaller range, such as 0 to 1.
    pub takes_less: bool,
    /// Its layers are `model.0`, `model.1` and so on, as in YOLOv5 and all that descends from it.
    pub is_of_yolov5s_family: bool,
    /// It ends in the layer that is the head of YOLOv5's own models.
    pub has_yolov5s_head: bool,
    /// It takes exponentials after its last convolution, as YOLOX does to decode sizes.
    pub ends_in_exp: bool,
    /// It takes sines and cosines after its last convolution, as models of oriented boxes do.
    pub ends_in_angles: bool,
    /// It samples feature maps after its last convolution, as RT-DETR and its descendants do.
    pub ends_in_queries: bool,
    /// It picks its best rows after its last convolution, as YOLOv10 and YOLO26 do.
    pub ends_in_top_k: bool,
}

impl Clues {
    pub(crate) fn of(outline: &Outline) -> Self {
        let ends_in = |operator| outline.last_operators.contains(operator);
        let is_head =
            |names: &String| ["model.24.m.", "model.33.m."].iter().any(|it| names.contains(it));
        let first = &outline.first_convolution;
        Self {
            takes_255: outline.input_gain.is_some_and(|gain| gain < LEAST_GAIN_TO_1),
            takes_less: outline.input_gain.is_some_and(|gain| gain >= LEAST_GAIN_TO_1),
            is_of_yolov5s_family: first.contains("model.0.") || first.contains("model.0/"),
            has_yolov5s_head: outline.last_convolutions.iter().any(is_head),
            ends_in_exp: ends_in("Exp"),
            ends_in_angles: ends_in("Sin") && ends_in("Cos"),
            ends_in_queries: ends_in("GridSample"),
            ends_in_top_k: ends_in("TopK"),
        }
    }

    pub(super) fn is_yolox(self) -> bool {
        self.takes_255 && self.ends_in_exp
    }
}
