//! A pipeline's results as JSON Lines, which is what `yolo-infer detect --json` prints.
//!
//! Each picture or frame is one line, shown here over two. A box is its left, top, right and bottom
//! edges in pixels. Control characters are escaped, so a line is safe to print on a terminal.
//!
//! ```json
//! {"source":"bus.jpg","index":0,"stem":"bus","width":810,"height":1080,
//!  "detections":[{"class":5,"name":"bus","confidence":0.87,"box":[12.5,223.0,810.0,786.25]}]}
//! ```
//!
//! A frame adds `frame`, and its time: `seconds` in a video, or `timestamp` and `dropped` in a stream.
//! A tracked box adds its `id`. A mask adds its outline as `polygon`, and a pose its `keypoints`, each
//! an x, a y and perhaps a visibility. A rotated box adds its corners as `polygon`, and `rotated`: its
//! centre's x and y, its width, its height and its angle. A picture's class has no `box`.

use serde::Serialize;
use trt_media::source::Source;

use super::rounded;
use crate::{Detection, Keypoint, RotatedBox, Shape, pipeline::Found};

#[derive(Serialize)]
struct Line<'a> {
    source: &'a str,
    index: usize,
    stem: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    frame: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<u64>,
    width: u32,
    height: u32,
    detections: Vec<Object<'a>>,
}

#[derive(Serialize)]
struct Object<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    class: usize,
    name: &'a str,
    confidence: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#box: Option<[f64; 4]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    polygon: Option<Vec<[f64; 2]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keypoints: Option<Vec<Vec<f64>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rotated: Option<[f64; 5]>,
}

impl<'a> Object<'a> {
    fn new(found: &Detection, classes: &'a [String]) -> Self {
        let pixels = |at: f32| rounded(at, 2);
        let polygon = |points: &[[f32; 2]]| Some(points.iter().map(|it| it.map(pixels)).collect());
        let mut object = Self {
            id: found.id,
            class: found.class,
            name: &classes[found.class],
            confidence: found.confidence,
            r#box: Some(found.edges().map(pixels)),
            polygon: None,
            keypoints: None,
            rotated: None,
        };
        match &found.shape {
            Shape::Box => {}
            Shape::Picture => object.r#box = None,
            Shape::Mask(mask) => object.polygon = polygon(&mask.outline()),
            Shape::Pose(keypoints) => {
                let numbers = |&Keypoint { x, y, visibility }| {
                    let visibility = visibility.map(|it| rounded(it, 4));
                    [x, y].map(pixels).into_iter().chain(visibility).collect()
                };
                object.keypoints = Some(keypoints.iter().map(numbers).collect());
            }
            Shape::Rotated(rotated @ RotatedBox { centre, size, angle }) => {
                let [[x, y], [width, height]] = [centre, size].map(|pair| pair.map(pixels));
                object.polygon = polygon(&rotated.corners());
                object.rotated = Some([x, y, width, height, rounded(*angle, 5)]);
            }
        }
        object
    }
}

/// The line for a picture or a frame, with its newline. `classes` are the model's names.
///
/// # Panics
/// If a detection's class is not an index into `classes`.
pub fn found(source: &Source, found: &Found, classes: &[String]) -> String {
    let detections = found.detections.iter().map(|found| Object::new(found, classes));
    let (width, height) = found.pixels.size();
    let time = found.moment.map(|at| rounded(at.seconds, 3));
    // Only a live stream drops frames, so this also tells a stream from a video.
    let dropped = found.moment.and_then(|at| at.dropped);
    line(&Line {
        source: &source.origin.title(),
        index: source.place,
        stem: &trt_io::name_as_text(source.names.stem()),
        frame: found.moment.map(|at| at.frame),
        seconds: time.filter(|_| dropped.is_none()),
        timestamp: time.filter(|_| dropped.is_some()),
        dropped,
        width,
        height,
        detections: detections.collect(),
    })
}

/// The line for a source that could not be read: its `source`, its `index`, and `why` as its `error`.
pub fn failed(source: &Source, why: &str) -> String {
    line(&serde_json::json!({"source": source.origin.title(), "index": source.place, "error": why}))
}

fn line(value: &impl Serialize) -> String {
    trt_io::json::to_string(value) + "\n"
}
