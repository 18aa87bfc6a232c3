//! Detections as a COCO dataset, which labelling tools import.
//!
//! The file has a line for each image and each annotation, with its ids first. So it is written, and
//! read again by a later run, without being held in memory.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufWriter, Seek, Write},
    path::Path,
};

use serde_json::{Value, json};
use trt_io::json::to_string;
use trt_media::files::digest;

use super::rounded;
use crate::{Detection, Keypoint, Shape, Task, pipeline::Found};

/// The first line. A program that saves the file anew does not keep it.
pub const START: &str = "{\"info\":{\"description\":\"Predicted by yolo-infer\",\n";
/// The line between the images and the annotations.
const MIDDLE: &str = "],\"annotations\":[";

/// The names of COCO's keypoints.
const KEYPOINTS: &str = "nose left_eye right_eye left_ear right_ear left_shoulder right_shoulder \
    left_elbow right_elbow left_wrist right_wrist left_hip right_hip left_knee right_knee \
    left_ankle right_ankle";

/// What a model finds. One dataset holds only the results of models that agree in it.
#[derive(Clone, Copy)]
pub struct Categories<'a> {
    pub names: &'a [String],
    pub task: Task,
    /// A digest of the folder from which the images are named.
    pub top: &'a str,
}

impl Categories<'_> {
    /// What a dataset starts with if its images are named from the same folder.
    pub fn start(self) -> String {
        format!("{START}\"top\":\"{}\",", self.top)
    }

    /// The two lines before the first image.
    pub fn head(self) -> String {
        let (task, classes) = (self.task, digest(&[to_string(&self.names).as_bytes()]));
        let start = self.start();
        format!(
            "{start}\"task\":\"{task}\",\"classes\":\"{classes}\"}},\"licenses\":[],\"images\":["
        )
    }

    /// Their list, for poses of so many `keypoints`.
    fn list(self, keypoints: usize) -> Value {
        let category = |(id, name)| {
            let mut category = json!({"id": id, "name": name, "supercategory": ""});
            if self.task == Task::Pose {
                let (names, skeleton) = match keypoints {
                    17 => (
                        KEYPOINTS.split(' ').map(String::from).collect(),
                        crate::shape::LIMBS.concat(),
                    ),
                    _ => (Vec::from_iter((1..=keypoints).map(|it| it.to_string())), Vec::new()),
                };
                category["keypoints"] = json!(names);
                category["skeleton"] =
                    json!(Vec::from_iter(skeleton.iter().map(|ends| ends.map(|end| end + 1))));
            }
            category
        };
        (1..).zip(self.names).map(category).collect()
    }
}

/// The image for a picture or a frame of the source called `name`, with no id yet. A frame is named as
/// its label file is, after the `stem`.
pub fn image(name: &str, stem: &OsStr, found: &Found) -> String {
    let (width, height) = found.pixels.size();
    let mut image = json!({"file_name": name, "width": width, "height": height});
    if let Some(moment) = found.moment {
        image["file_name"] = format!("{}_{}.jpg", trt_io::name_as_text(stem), moment.frame).into();
        image["video"] = name.into();
        image["frame"] = moment.frame.into();
        image["seconds"] = rounded(moment.seconds, 3).into();
    }
    to_string(&image)
}

/// A line for each detection, with no ids yet.
pub fn annotations(detections: &[Detection]) -> String {
    detections.iter().map(|found| to_string(&annotation(found)) + "\n").collect()
}

fn annotation(found: &Detection) -> Value {
    let pixels = |at: f32| rounded(at, 2);
    let [left, top, right, bottom] = found.edges().map(pixels);
    let corners = || vec![[left, top], [right, top], [right, bottom], [left, bottom]];
    let polygon = match &found.shape {
        Shape::Mask(mask) => match mask.outline() {
            // A speck has no outline, and pycocotools fails on a mask with no polygon.
            outline if outline.len() < 3 => Some(corners()),
            outline => Some(outline.iter().map(|point| point.map(pixels)).collect()),
        },
        Shape::Rotated(rotated) => Some(rotated.corners().map(|point| point.map(pixels)).into()),
        _ => None,
    };
    let mut annotation = json!({
        "category_id": found.class + 1,
        "bbox": ([left, top, right - left, bottom - top].map(|it| rounded(it, 2))),
        "area": rounded(area(polygon.as_ref().unwrap_or(&corners())), 2),
        "score": rounded(found.confidence, 5),
        "iscrowd": 0,
        "segmentation": polygon.map(Vec::into_flattened).as_slice(),
    });
    if let Shape::Pose(keypoints) = &found.shape {
        let is_seen = |it: &Keypoint| it.visibility.is_none_or(|seen| seen >= 0.5);
        let numbers = |it: &Keypoint| {
            [json!(pixels(it.x)), json!(pixels(it.y)), json!(if is_seen(it) { 2 } else { 0 })]
        };
        annotation["keypoints"] = keypoints.iter().flat_map(numbers).collect();
        annotation["num_keypoints"] = keypoints.iter().filter(|it| is_seen(it)).count().into();
    }
    if let Some(id) = found.id {
        annotation["track_id"] = id.into();
    }
    annotation
}

fn area(polygon: &[[f64; 2]]) -> f64 {
    let edges = polygon.iter().zip(polygon.iter().cycle().skip(1));
    edges.map(|(a, b)| a[0] * b[1] - a[1] * b[0]).sum::<f64>().abs() / 2.0
}

/// Writes a dataset, and numbers its images and annotations from 1.
pub struct Writer<'a, W> {
    file: W,
    categories: Categories<'a>,
    /// The annotations wait here until the last image is written.
    waiting: BufWriter<File>,
    images: u64,
    annotations: u64,
    /// How many keypoints a pose has.
    keypoints: usize,
}

impl<'a, W: Write> Writer<'a, W> {
    /// `folder` is for a temporary file.
    pub fn new(mut file: W, categories: Categories<'a>, folder: &Path) -> io::Result<Self> {
        file.write_all(categories.head().as_bytes())?;
        let waiting = BufWriter::new(tempfile::tempfile_in(folder)?);
        Ok(Self { file, categories, waiting, images: 0, annotations: 0, keypoints: 0 })
    }

    /// Adds what [`image`] and [`annotations`] gave.
    pub fn add(&mut self, image: &str, annotations: &str) -> io::Result<()> {
        let id = self.add_image(image.trim_start_matches('{'))?;
        annotations
            .lines()
            .try_for_each(|line| self.add_annotation(id, line.trim_start_matches('{')))
    }

    /// Adds from an earlier dataset the sources whose name `is_kept`, unless it has other categories.
    pub fn keep(&mut self, old: impl BufRead, is_kept: impl Fn(&[u8]) -> bool) -> io::Result<()> {
        let mut lines = old.lines();
        if lines.by_ref().take(2).collect::<io::Result<Vec<_>>>()?.join("\n")
            != self.categories.head()
        {
            return Ok(());
        }
        let mut new_ids = HashMap::new();
        for line in lines.by_ref().take_while(|line| !matches!(line, Ok(line) if line == MIDDLE)) {
            let line = line?;
            let line = line.trim_end_matches(',');
            let (id, rest) = after_number(line, "{\"id\":")?;
            let image: Value = serde_json::from_str(line)?;
            let name = image["video"].as_str().or(image["file_name"].as_str());
            if is_kept(name.unwrap_or_default().as_bytes()) {
                new_ids.insert(id, self.add_image(rest)?);
            }
        }
        for line in lines.take_while(|line| !matches!(line, Ok(line) if line.starts_with(']'))) {
            let line = line?;
            let (_, rest) = after_number(line.trim_end_matches(','), "{\"id\":")?;
            let (image, rest) = after_number(rest, "\"image_id\":")?;
            new_ids.get(&image).map_or(Ok(()), |id| self.add_annotation(*id, rest))?;
        }
        Ok(())
    }

    /// Takes the `rest` of an object after its id, and returns the id.
    fn add_image(&mut self, rest: &str) -> io::Result<u64> {
        let comma = if self.images > 0 { "," } else { "" };
        self.images += 1;
        write!(self.file, "{comma}\n{{\"id\":{},{rest}", self.images).map(|()| self.images)
    }

    fn add_annotation(&mut self, image: u64, rest: &str) -> io::Result<()> {
        if self.annotations == 0 {
            let first: Value = serde_json::from_str(&format!("{{{rest}"))?;
            self.keypoints = first["keypoints"].as_array().map_or(0, |numbers| numbers.len() / 3);
        }
        let comma = if self.annotations > 0 { "," } else { "" };
        self.annotations += 1;
        write!(self.waiting, "{comma}\n{{\"id\":{},\"image_id\":{image},{rest}", self.annotations)
    }

    pub fn finish(mut self) -> io::Result<()> {
        write!(self.file, "\n{MIDDLE}")?;
        let mut waiting = self.waiting.into_inner()?;
        waiting.rewind()?;
        io::copy(&mut waiting, &mut self.file)?;
        let categories = to_string(&self.categories.list(self.keypoints));
        writeln!(self.file, "\n],\"categories\":{categories}}}")
    }
}

/// The number that follows `key` at the start of a line, and what follows its comma.
fn after_number<'a>(line: &'a str, key: &str) -> io::Result<(u64, &'a str)> {
    let parts = line.strip_prefix(key).and_then(|rest| rest.split_once(','));
    let parts = parts.and_then(|(number, rest)| Some((number.parse().ok()?, rest)));
    parts.ok_or_else(|| io::Error::other("it has been edited; move it away, and add --resume"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mask;

    #[test]
    fn a_speck_has_its_box_as_its_polygon() {
        let mut found = Detection::new(0, 0.5, [1.0, 1.0, 3.0, 2.0]);
        found.shape = Shape::Mask(Mask::from_fn(4, 4, |x, y| (x, y) == (1, 1)));
        let speck = annotation(&found);
        assert_eq!(speck["segmentation"], json!([[1.0, 1.0, 3.0, 1.0, 3.0, 2.0, 1.0, 2.0]]));
        assert_eq!(speck["area"], 2.0);
    }
}
