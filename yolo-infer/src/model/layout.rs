//! The layouts of a model's outputs, and the first step of telling them apart.

use std::fmt;

use super::{Model, Output, Task, heads, is_float, lists, pixels::PixelConvention, table, task};
use crate::{Result, detect::decode::Decoder};

/// How a model's outputs hold its boxes, which may be in pixels or in fractions of the input.
///
/// The layout is recognised when a model is opened. Name it with
/// [`DetectorBuilder::layout`](crate::DetectorBuilder::layout) only if the model fits more than one.
/// N is the batch size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// N x rows x (box, objectness, class scores), or the raw heads before that.
    Yolov5,
    /// N x (box, class scores) x rows, or with those two axes swapped.
    Yolov8,
    /// A box, a score and a class for each row, in N x rows x 6 or in a tensor each. The rows are
    /// what the model's own NMS has kept, or in DeepStream-Yolo's exports, all candidates before NMS.
    Nms,
    /// tensorrtx from v7.0: a count, then records of 38 floats.
    Tensorrtx,
    /// tensorrtx before v7.0: a count, then records of 6 floats.
    TensorrtxV6,
    /// N x cells x (box, objectness, class scores), with the boxes decoded or as offsets.
    Yolox,
    /// N x queries x (box, class scores) or (box, score, class), with centred boxes in fractions.
    RtDetr,
    /// YOLOv7 with NMS inside: a row of image, corners, class and score for each box of the batch.
    Yolov7,
}

impl Layout {
    /// Each of them, with its name for `--layout`.
    pub const ALL: [(&str, Self); 8] = [
        ("yolov5", Self::Yolov5),
        ("yolov8", Self::Yolov8),
        ("nms", Self::Nms),
        ("tensorrtx", Self::Tensorrtx),
        ("tensorrtx-v6", Self::TensorrtxV6),
        ("yolox", Self::Yolox),
        ("rt-detr", Self::RtDetr),
        ("yolov7", Self::Yolov7),
    ];
}

/// The name that the command's `--layout` takes.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Yolov5 => "yolov5",
            Self::Yolov8 => "yolov8",
            Self::Nms => "nms",
            Self::Tensorrtx => "tensorrtx",
            Self::TensorrtxV6 => "tensorrtx-v6",
            Self::Yolox => "yolox",
            Self::RtDetr => "rt-detr",
            Self::Yolov7 => "yolov7",
        })
    }
}

/// One way to read the outputs.
pub(super) struct Interpretation {
    pub layout: Layout,
    pub decoder: Decoder,
    pub convention: PixelConvention,
}

impl Interpretation {
    pub(super) fn new(layout: Layout, decoder: Decoder) -> Self {
        let convention =
            if layout == Layout::Yolox { PixelConvention::Yolox } else { PixelConvention::Yolov5 };
        Self { layout, decoder, convention }
    }
}

/// Tells from the outputs' shapes whether they are a table, raw heads or lists, and reads them so.
///
/// `values` are the outputs of the trial run, and are empty before it. `classes` is the number of class
/// names, if there are any.
pub(super) fn recognise(
    model: &Model,
    outputs: &[Output],
    values: &[Vec<f32>],
    classes: Option<usize>,
) -> Result<Interpretation> {
    let of_rank = |ranks: &[usize]| -> Vec<_> {
        outputs.iter().filter(|output| ranks.contains(&output.shape.len())).collect()
    };
    let is_vector = |output: &Output| output.shape.iter().skip(1).all(|&extent| extent == 1);
    let is_masks = |it: &Output| task::prototypes(model, it).is_some_and(|(_, it)| it.shrink == 4);
    let has_masks = outputs.len() == 2
        && outputs.iter().filter(|it| is_masks(it)).count() == 1
        && of_rank(&[3]).iter().all(|it| is_masks(it) || is_vector(it));
    match model.task.or(has_masks.then_some(Task::Segment)).unwrap_or_default() {
        Task::Detect => {}
        Task::Classify => return task::classes(model, outputs, values),
        other => return task::with_extras(model, other, outputs, values, classes),
    }
    let tables = of_rank(&[2]);
    let maps = of_rank(&[3, 4]);
    match (outputs, &tables[..]) {
        _ if !model.cut_heads.is_empty() => {
            Ok(Interpretation::new(Layout::Yolov5, Decoder::Grid(heads::of_cut(model, outputs)?)))
        }
        ([only], _) if is_vector(only) && is_float(only.info) => lists::tensorrtx(model, only),
        // Older exports give the raw heads beside the table, and those are ignored.
        (_, [table]) if maps.len() + 1 == outputs.len() && maps.len() != 1 => {
            table::recognise(model, table, values, classes)
        }
        (_, []) if maps.len() == outputs.len() && maps.len() > 1 => {
            let grid = heads::recognise(model, &maps, values)?;
            Ok(Interpretation::new(Layout::Yolov5, Decoder::Grid(grid)))
        }
        _ => lists::separate_tensors(model, outputs, values),
    }
}
