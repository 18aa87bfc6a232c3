//! Writing detections in the formats of YOLOv5: label files, CSV and lines of JSON.
//!
//! ```
//! use yolo_infer::{Detection, output::LabelFormat};
//!
//! # let folder = tempfile::tempdir()?;
//! let path = folder.path().join("labels/bus.txt");
//! let found = [Detection::new(5, 0.9, [160.0, 120.0, 480.0, 240.0])];
//! LabelFormat::default().save(&path, &found, (640, 480), &[])?;
//! assert_eq!(std::fs::read_to_string(path)?, "5 0.5 0.375 0.5 0.25\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Format | Use |
//! | --- | --- |
//! | A YOLO label file for each picture | [`LabelFormat`] |
//! | One table with a row for each box | [`csv`] |
//! | A line of JSON for each picture or frame of a pipeline | [`json`] |
//! | COCO JSON | [`Evaluation::save_predictions`](crate::eval::Evaluation::save_predictions) |
//!
//! To have a whole folder of results written for you, or a COCO dataset, run a [`job`](crate::job).

pub(crate) mod coco;
pub(crate) mod crops;
pub mod csv;
pub(crate) mod folder;
pub mod json;
pub(crate) mod labels;
pub(crate) mod rle;

pub use labels::LabelFormat;

/// Rounds to some decimals with ties to the even digit.
pub(crate) fn rounded(value: impl Into<f64>, decimals: i32) -> f64 {
    (value.into() * 10_f64.powi(decimals)).round_ties_even() / 10_f64.powi(decimals)
}
