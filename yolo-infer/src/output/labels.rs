//! Writing YOLO label files, byte for byte as YOLOv5's `detect.py` and `val.py` do, and as
//! Ultralytics does for the other tasks.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use trt_io::Replacement;
use trt_media::files;

use crate::{
    Detection, Shape,
    pipeline::{Error, Result},
};

/// The format of a YOLO label file, which has a line for each box.
///
/// By default a line is `class cx cy w h`: the box's centre and size, in fractions of the picture's size.
/// A tracked box ends with its id, as in Ultralytics. Other shapes have Ultralytics' lines:
///
/// | Shape | Line |
/// | --- | --- |
/// | A mask | `class x1 y1 ... xn yn`, its [outline](crate::Mask::outline), if that has three points |
/// | A pose | `class cx cy w h`, then `x y visibility` for each keypoint |
/// | A rotated box | `class x1 y1 ... x4 y4` |
/// | A picture's class | `probability name` |
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LabelFormat {
    /// Ends each line with the confidence.
    pub with_confidence: bool,
    /// Writes the corners, `x1 y1 x2 y2`, in place of the centre and the size.
    pub as_corners: bool,
}

impl LabelFormat {
    /// The contents of the label file for a picture of this width and height.
    ///
    /// As in `detect.py`, the corners of a plain box are rounded to whole pixels and the last comes
    /// first. Only a classifier's lines use `names`.
    ///
    /// ```
    /// use yolo_infer::{Detection, output::LabelFormat};
    ///
    /// let format = LabelFormat { with_confidence: true, as_corners: true };
    /// let found = [Detection::new(2, 0.75, [10.0, 20.0, 50.0, 100.0])];
    /// assert_eq!(format.text(&found, (100, 200), &[]), "2 0.1 0.1 0.5 0.5 0.75\n");
    /// ```
    pub fn text(self, detections: &[Detection], size: (u32, u32), names: &[String]) -> String {
        let line = |found: &Detection| match found.shape {
            Shape::Box => self.line(found, found.edges().map(f32::round_ties_even), size),
            Shape::Picture => {
                let name = names.get(found.class).cloned().unwrap_or(found.class.to_string());
                format!("{:.2} {}\n", found.confidence, name.replace(char::is_control, " "))
            }
            _ => self.line(found, found.edges(), size),
        };
        match detections.first().map(|first| &first.shape) {
            Some(Shape::Box) => detections.iter().rev().map(line).collect(),
            Some(Shape::Mask(mask)) if mask.is_yolov5 => {
                detections.iter().rev().map(line).collect()
            }
            _ => detections.iter().map(line).collect(),
        }
    }

    /// Like [`Self::text`], but as in `val.py`, the boxes keep their order and are not rounded.
    pub(crate) fn exact_text(self, detections: &[Detection], size: (u32, u32)) -> String {
        detections.iter().map(|found| self.line(found, found.edges(), size)).collect()
    }

    /// Writes the label file for a picture of this width and height, and creates its folder if needed.
    /// A reader never sees half a file.
    ///
    /// A picture with no detections has no label file, so then a file at `path` is removed.
    pub fn save(
        self,
        path: &Path,
        detections: &[Detection],
        size: (u32, u32),
        names: &[String],
    ) -> Result<()> {
        let folder = trt_io::folder_of(path);
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        replace(path, &self.text(detections, size, names)).map(drop).map_err(Error::writing(path))
    }

    fn line(self, found: &Detection, corners: [f32; 4], (width, height): (u32, u32)) -> String {
        let [left, top, right, bottom] = corners;
        let centred = [(left + right) / 2.0, (top + bottom) / 2.0, right - left, bottom - top];
        let [a, b, c, d] = if self.as_corners { corners } else { centred };
        let share = |[x, y]: [f32; 2]| [x / width as f32, y / height as f32];
        let points = match &found.shape {
            Shape::Mask(mask) => match mask.outline() {
                outline if outline.len() < 3 => return String::new(),
                outline => outline,
            },
            Shape::Rotated(rotated) => rotated.corners().into(),
            _ => vec![[a, b], [c, d]],
        };
        let mut numbers = Vec::from_iter(points.into_iter().flat_map(share));
        if let Shape::Pose(keypoints) = &found.shape {
            numbers.extend(
                keypoints
                    .iter()
                    .flat_map(|it| share([it.x, it.y]).into_iter().chain(it.visibility)),
            );
        }
        numbers.extend(self.with_confidence.then_some(found.confidence));
        let numbers = Vec::from_iter(numbers.into_iter().map(percent_g)).join(" ");
        let id = found.id.map_or(String::new(), |id| format!(" {id}"));
        format!("{} {numbers}{id}\n", found.class)
    }
}

/// Writes a label file in a folder that exists, or with no `text` removes it. It returns whether it
/// removed an earlier run's file.
pub(crate) fn replace(path: &Path, text: &str) -> io::Result<bool> {
    if text.is_empty() {
        return if path.exists() { fs::remove_file(path).map(|()| true) } else { Ok(false) };
    }
    files::replace(path, text.as_bytes()).map(|()| false)
}

/// Writes a label file in a dataset, where an existing file may be a true label and never changes.
///
/// An existing file gives `AlreadyExists`, unless it holds exactly these lines, as it does when an
/// interrupted run is repeated.
pub(crate) fn add(path: &Path, text: &str) -> io::Result<()> {
    match fs::read(path) {
        Ok(there) if there == text.as_bytes() => Ok(()),
        Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        Err(_) if text.is_empty() => Ok(()),
        // It is synced, since after a power cut an empty one would pass for a true label.
        Err(_) => {
            let mut file = Replacement::at(files::partial(path), path)?;
            file.write_all(text.as_bytes())?;
            file.commit().map(drop)
        }
    }
}

/// Formats a number as C's and Python's `%g` do: six significant digits, no trailing zeros, and an
/// exponent for the very small or large.
fn percent_g(value: f32) -> String {
    let trim = |digits: &str| {
        if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }
        .to_owned()
    };
    let scientific = format!("{value:.5e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((_, Ok(exponent @ -4..6))) => trim(&format!("{value:.*}", (5 - exponent) as usize)),
        Some((digits, Ok(exponent))) => format!("{}e{exponent:+03}", trim(digits)),
        _ => scientific,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_look_as_they_do_in_python() {
        for (value, text) in [
            (0.0, "0"),
            (1.0, "1"),
            (0.5, "0.5"),
            (0.123_456_79, "0.123457"),
            (0.999_999_9, "1"),
            (0.000_123_456_79, "0.000123457"),
            (0.000_062_5, "6.25e-05"),
            (0.507_812_5, "0.507812"),
            (100_000.0, "100000"),
            (1_234_567.0, "1.23457e+06"),
        ] {
            assert_eq!(percent_g(value), text);
        }
    }
}
