//! True boxes from YOLO label files.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{Category, Id, Image, Labelled, coco::Truth};
use crate::{Failure, Result, text};

/// The ids that COCO's 80 classes leave out.
const UNUSED_IDS: [i64; 10] = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83];

/// With `coco_ids`, categories are numbered as COCO's own annotations are.
pub fn read(files: Vec<PathBuf>, classes: &[String], coco_ids: bool) -> Result<Labelled> {
    let (mut images, mut missing) = (Vec::new(), 0);
    for path in files {
        let labels = beside(&path);
        let refuse = |why: String| {
            let help =
                "each line is `class cx cy w h`, with the class from 0 and the rest from 0 to 1";
            Failure::new(format_args!("cannot read the labels {}: {why}", labels.display()), help)
        };
        let truths = match text::read(&labels) {
            Ok(text) => parse(&text, classes.len()).map_err(refuse)?,
            // It shows only background.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                missing += 1;
                Vec::new()
            }
            Err(error) => return Err(refuse(error.to_string())),
        };
        let stem = text::of_name(path.file_stem().unwrap_or_default());
        let id = stem.parse().map_or_else(|_| Id::Text(stem.into()), Id::Number);
        images.push(Image { id, path, truths, size: None, is_relative: true });
    }
    if missing == images.len() {
        return Err(Failure::new(
            format_args!(
                "no image has a label file, such as {}",
                beside(&images[0].path).display()
            ),
            "put them in `labels` beside `images`, or give --annotations",
        ));
    }
    if missing > 0 {
        tracing::info!(
            "{missing} of {} images have no label file, and count as background",
            images.len()
        );
    }
    let ids = (i64::from(coco_ids)..).filter(|id| !coco_ids || !UNUSED_IDS.contains(id));
    let category = |(id, name): (i64, &String)| Category { id: Id::Number(id), name: name.clone() };
    Ok(Labelled { images, categories: ids.zip(classes).map(category).collect() })
}

/// The image's path, with `labels` for its last `images`, as text.
pub fn beside(image: &Path) -> PathBuf {
    let image = std::path::absolute(image).unwrap_or(image.into());
    let mut parts: Vec<_> = image.iter().collect();
    if let Some(folder) = parts.iter_mut().rev().skip(1).find(|part| **part == "images") {
        *folder = "labels".as_ref();
    }
    PathBuf::from_iter(parts).with_extension("txt")
}

/// In fractions of the image.
fn parse(text: &str, classes: usize) -> Result<Vec<Truth>, String> {
    let mut truths: Vec<Truth> = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let refuse = |why: &str| format!("line {} {why}", index + 1);
        let numbers = line.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>();
        let numbers = numbers.map_err(|_| refuse("is not all numbers"))?;
        let Some((&class, rest)) = numbers.split_first() else { continue };
        if class.fract() != 0.0 || !(0.0..classes as f64).contains(&class) {
            return Err(refuse(&format!(
                "has class {class}, but the {classes} classes are numbered from 0"
            )));
        }
        // Tools round a box at the edge to a little beyond it.
        if !rest.iter().all(|number| (-0.01..=1.01).contains(number)) {
            return Err(refuse("has a number outside 0 to 1"));
        }
        let rect = match *rest {
            [x, y, width, height] => [x - width / 2.0, y - height / 2.0, width, height],
            // A polygon.
            _ if rest.len() >= 6 && rest.len() % 2 == 0 => {
                let along = |axis: usize| rest.iter().copied().skip(axis).step_by(2);
                let [left, top] = [0, 1].map(|axis| along(axis).fold(f64::MAX, f64::min));
                let [right, bottom] = [0, 1].map(|axis| along(axis).fold(f64::MIN, f64::max));
                [left, top, right - left, bottom - top]
            }
            _ => return Err(refuse(&format!("has {} numbers", numbers.len()))),
        };
        let category = class as usize;
        if !truths.iter().any(|other| (other.category, other.rect) == (category, rect)) {
            truths.push(Truth { category, rect, area: rect[2] * rect[3], is_crowd: false });
        }
    }
    Ok(truths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_and_polygons_are_read_once_each() {
        let text = "1 0.5 0.5 0.5 1\n\n1.0\t.5 .5 .5 1 \n0 0.25 0 0.75 0.5 0.5 1";
        let read: Vec<_> = parse(text, 2).unwrap().iter().map(|t| (t.category, t.rect)).collect();
        assert_eq!(read, [(1, [0.25, 0.0, 0.5, 1.0]), (0, [0.25, 0.0, 0.5, 1.0])]);
        for bad in
            ["2 0 0 1 1", "0 10 10 20 20", "0 0 0 1", "0 0 0 1 1 1", "cat 0 0 1 1", "0 nan 0 1 1"]
        {
            assert!(parse(bad, 2).unwrap_err().starts_with("line 1 "), "{bad}");
        }
        assert_eq!(
            beside(Path::new("/images/a/images/b/c.d.JPG")),
            Path::new("/images/a/labels/b/c.d.txt")
        );
    }
}
