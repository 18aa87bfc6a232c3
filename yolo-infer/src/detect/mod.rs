//! The steps from a frame to its boxes: letterbox, model, decoding and non-maximum suppression (NMS).
//!
//! [`letterbox`], [`decode`], [`records`] and [`nms`] do the steps around the model on the host, and
//! [`cpu`] puts them together. [`gpu`] does the same with kernels, which give the same bits.
//! [`extras`], [`masks`], [`rotated`] and [`crop`] add what the other tasks need.

pub(crate) mod cpu;
mod crop;
pub(crate) mod decode;
pub(crate) mod extras;
#[allow(unsafe_code, reason = "it launches the kernels")]
pub(crate) mod gpu;
pub(crate) mod input_format;
pub(crate) mod letterbox;
pub(crate) mod masks;
pub(crate) mod nms;
pub(crate) mod records;
mod rotated;

use crate::{Error, Result, Shape};

/// One object that was found. Its edges are in the frame's pixels, clipped to the frame and not rounded.
///
/// Two detections are equal if their class, confidence, edges and shape are, whatever their [`row`](Self::row)
/// and their [`id`](Self::id).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Detection {
    /// An index into [`Detector::names`](crate::Detector::names).
    pub class: usize,
    /// From 0 to 1: the class's score, times the box's objectness if the model has one.
    pub confidence: f32,
    /// The left edge.
    pub left: f32,
    /// The top edge.
    pub top: f32,
    /// The right edge.
    pub right: f32,
    /// The bottom edge.
    pub bottom: f32,
    /// The row of the model's output that the box came from.
    ///
    /// It counts from 0 within the frame's part of the output. Raw heads are counted as YOLOv5 joins
    /// them: by head from the finest, then by anchor, then by cell. [`Layout::Yolov7`](crate::Layout)
    /// has one list for the whole batch, and it counts within that.
    pub row: usize,
    /// The object's id in its video, once a [`Tracker`](crate::track::Tracker) has given it one.
    pub id: Option<u64>,
    /// Its mask, its keypoints or its rotated box, if the model gives more than boxes.
    pub shape: Shape,
}

impl Detection {
    /// A detection of your own, to draw, save or score. `edges` are left, top, right and bottom, and
    /// its [`row`](Self::row) is 0.
    ///
    /// ```
    /// let found = yolo_infer::Detection::new(3, 0.9, [10.0, 20.0, 110.0, 70.0]);
    /// assert_eq!(found.right - found.left, 100.0);
    /// ```
    pub fn new(class: usize, confidence: f32, edges: [f32; 4]) -> Self {
        let [left, top, right, bottom] = edges;
        Self { class, confidence, left, top, right, bottom, row: 0, id: None, shape: Shape::Box }
    }

    /// The left, top, right and bottom edges.
    pub fn edges(&self) -> [f32; 4] {
        [self.left, self.top, self.right, self.bottom]
    }
}

impl PartialEq for Detection {
    fn eq(&self, other: &Detection) -> bool {
        self.class == other.class
            && self.confidence == other.confidence
            && self.edges() == other.edges()
            && self.shape == other.shape
    }
}

/// Which boxes are kept. Start from the default, which is that of YOLOv5's `detect.py`, and change
/// its fields.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Thresholds {
    /// A box needs more confidence than this. The default is 0.25.
    pub confidence: f32,
    /// A box is dropped if its intersection over union (IoU) with a more confident box of its class
    /// is more than this. The default is 0.45.
    pub iou: f32,
    /// The most boxes to keep in a frame. The default is 1000.
    pub max_detections: usize,
    /// Whether a more confident box drops an overlapping one of any class. It is off by default.
    pub agnostic: bool,
    /// Whether a box counts once for each class that is confident enough, as in YOLOv5's `val.py`,
    /// and not only for its best class. It is off by default, and always for rotated boxes, whose NMS
    /// compares every pair.
    pub multi_label: bool,
}

/// Everything that decides which boxes are kept.
#[derive(Debug, Clone)]
pub(crate) struct Filter {
    pub thresholds: Thresholds,
    /// For each class, 1 if it is kept and 0 if not. The kernels read these bytes.
    pub wanted: Vec<u8>,
}

impl Filter {
    /// The thresholds that NMS uses. A model that gives each object only one box does not need NMS.
    ///
    /// No IoU exceeds 1, so that threshold drops nothing. Class-agnostic NMS still applies if it was
    /// asked for, since the model may give one object a box in each of two classes.
    fn for_nms(&self, needs_nms: bool) -> Thresholds {
        let iou = if needs_nms || self.thresholds.agnostic { self.thresholds.iou } else { 1.0 };
        Thresholds { iou, ..self.thresholds.clone() }
    }

    /// Whether boxes of this class are kept. A class that the model should not have is kept, so that
    /// the detector can report it as an error.
    fn wants(&self, class: u32) -> bool {
        self.wanted.get(class as usize) != Some(&0)
    }
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            confidence: 0.25,
            iou: 0.45,
            max_detections: 1000,
            agnostic: false,
            multi_label: false,
        }
    }
}

impl Thresholds {
    /// Refuses a threshold that is not between 0 and 1.
    pub(crate) fn check(&self) -> Result<()> {
        let named = [("confidence", self.confidence), ("IoU", self.iou)];
        let bad = named.into_iter().find(|(_, value)| !(0.0..=1.0).contains(value));
        bad.map_or(Ok(()), |(name, value)| Err(Error::Threshold { name, value }))
    }
}
