//! Detections as a table with a row for each box, as in the `predictions.csv` of YOLOv5's `detect.py`.
//!
//! ```
//! use yolo_infer::{Detection, output::csv};
//!
//! let found = [Detection::new(0, 0.875, [10.0, 10.0, 90.0, 60.0])];
//! let mut table = csv::HEADER.to_vec();
//! table.extend(csv::rows("a.jpg".as_ref(), &found, &["cat".into()]));
//! assert_eq!(table, b"Image Name,Prediction,Confidence\r\na.jpg,cat,0.88\r\n");
//! ```

use std::{borrow::Cow, ffi::OsStr};

use csv::{Terminator, WriterBuilder};

use super::rounded;
use crate::{Detection, pipeline::Found};

/// The table's name in a folder of results.
pub(crate) const FILE: &str = "predictions.csv";

/// The table's first row.
pub const HEADER: &[u8] = b"Image Name,Prediction,Confidence\r\n";

/// The first row of the table that has the [`boxes`].
pub(crate) const BOXES_HEADER: &[u8] =
    b"image,frame,seconds,id,class,name,confidence,left,top,right,bottom\r\n";

/// The table's dialect, which is that of Python's `csv` module.
pub(crate) fn writer() -> WriterBuilder {
    let mut builder = WriterBuilder::new();
    builder.terminator(Terminator::CRLF).flexible(true);
    builder
}

/// A file's name as the first column has it.
pub(crate) fn name(file: &OsStr) -> String {
    cell(&trt_io::name_as_text(file)).into()
}

/// The rows for the picture named `file`, from the last detection to the first, as in `detect.py`.
///
/// A name that a spreadsheet would run as a formula gets an apostrophe before it.
///
/// # Panics
/// If a detection's class is not an index into `classes`.
pub fn rows(file: &OsStr, detections: &[Detection], classes: &[String]) -> Vec<u8> {
    let name = name(file);
    let mut rows = writer().from_writer(Vec::new());
    for found in detections.iter().rev() {
        let row = [&name, &*cell(&classes[found.class]), &format!("{:.2}", found.confidence)];
        rows.write_record(row).expect("memory takes any row");
    }
    rows.into_inner().expect("memory takes any row")
}

/// The rows with the boxes of a picture or a frame of the source named `file`, the most confident first.
pub(crate) fn boxes(file: &OsStr, found: &Found, classes: &[String]) -> Vec<u8> {
    let moment = found.moment.map(|at| [at.frame.to_string(), rounded(at.seconds, 3).to_string()]);
    let [frame, seconds] = moment.unwrap_or_default();
    let image = [name(file), frame, seconds];
    let mut rows = writer().from_writer(Vec::new());
    for it in &found.detections {
        let id = it.id.map_or(String::new(), |id| id.to_string());
        let confidence = rounded(it.confidence, 5).to_string();
        let object = [id, it.class.to_string(), cell(&classes[it.class]).into(), confidence];
        let edges = it.edges().map(|at| rounded(at, 2).to_string());
        rows.write_record(image.iter().chain(&object).chain(&edges)).expect("memory takes any row");
    }
    rows.into_inner().expect("memory takes any row")
}

/// Text that a spreadsheet would run as a formula gets an apostrophe first.
fn cell(text: &str) -> Cow<'_, str> {
    let is_formula =
        text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}
