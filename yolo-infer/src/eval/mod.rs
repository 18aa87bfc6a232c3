//! Measuring a model's accuracy: COCO's mean average precision (mAP), with precision and recall.
//!
//! Boxes are scored, and so are masks and keypoints if the model and the labels both have them.
//! The scores equal those of pycocotools, and those that `yolo-infer val` prints. This program scores a
//! model on a YOLO dataset:
//!
//! ```no_run
//! use yolo_infer::{Detector, eval::{Dataset, ValidationSet}};
//!
//! let dataset = Dataset::read("data.yaml".as_ref())?;
//! let set = ValidationSet::find(&dataset.images("val")?)?.with_dataset(&dataset);
//! let scores = set.score(&mut Detector::open("best.onnx")?)?;
//! println!("mAP50-95 is {:.3}", scores.all.map);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | You have | Use |
//! | --- | --- |
//! | A detector, and pictures with YOLO label files or COCO JSON | [`ValidationSet::score`] |
//! | Such pictures, and your own way to detect in them | [`Evaluation`] |
//! | Detections and true boxes in memory | [`Scorer`] |
//!
//! For a large set, [`validation`](crate::validation) does the same as the first with a parallel pipeline,
//! and saves the results as the command does. Both fail with [`pipeline::Error`](crate::pipeline::Error).

mod annotated_shapes;
mod annotations;
mod classes;
mod coco;
mod confusion;
mod dataset;
mod evaluation;
mod forms;
mod heatmap;
mod keypoints;
mod labels;
mod matching;
mod placement;
mod plot;
mod polygon;
mod predictions;
mod scorer;
mod scores;
mod set;
mod shapes;
mod table;
mod true_shape;
mod yaml;

pub use coco::TrueBox;
pub use confusion::ConfusionMatrix;
pub use dataset::Dataset;
pub use evaluation::Evaluation;
pub use scorer::Scorer;
pub use scores::{ClassScores, Metrics, Scores};
pub use set::ValidationSet;
pub(crate) use shapes::FoundShape;

use crate::{
    Thresholds,
    pipeline::{Error, Result},
};

/// The thresholds with which mAP is usually measured, which are those of YOLOv5's `val.py`.
///
/// They keep far more boxes than the default ones, because mAP follows precision down to the lowest
/// confidence. A higher confidence threshold gives a lower score.
pub fn thresholds() -> Thresholds {
    Thresholds {
        confidence: 0.001,
        iou: 0.6,
        max_detections: 300,
        agnostic: false,
        multi_label: true,
    }
}
