//! The scores of masks and keypoints against those of pycocotools.

use std::{f64::consts::TAU, fs, ops::Range, path::Path, process::Command};

use rand::{Rng, SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};
use yolo_infer::{
    COCO_NAMES, Detection, Keypoint, Mask, Shape, Task,
    eval::{Dataset, Evaluation, ValidationSet},
};

use super::{DETECT, boxes, names, sandbox};
use crate::support::{Outcome, Run, Sandbox, need, repository, tests};

tests! {
    made_up_masks_score_as_in_pycocotools,
    made_up_poses_score_as_in_pycocotools,
    real_masks_and_poses_score_as_in_pycocotools,
}

const CLASSES: [&str; 3] = ["a", "b", "c"];

/// Asserts that pycocotools gives our scores for `truth.json` and `found.json`, under `key` and for boxes.
fn compare(python: &Path, sandbox: &Sandbox, ours: &Value, key: &str, what: &str) {
    let mut command = Command::new(python);
    command.arg(repository("tools/yolo/score.py"));
    let files = ["truth.json", "found.json"].map(|name| sandbox.path(name));
    let theirs = Run::of(command.args(files)).exits(0).json();
    let mut worst: f64 = 0.0;
    for (ours, theirs) in [(ours, &theirs), (&ours[key], &theirs[key])] {
        let overall = ["map", "map50", "map75", "map_small", "map_medium", "map_large"];
        let classes = ours["classes"].as_array().unwrap().iter();
        let pairs = classes
            .map(|class| (&class["map"], &theirs["classes"][class["name"].as_str().unwrap()]))
            .chain(overall.iter().filter_map(|name| Some((ours.get(name)?, &theirs[name]))));
        for (a, b) in pairs.filter(|(a, b)| !(a.is_null() && b.is_null())) {
            worst = worst.max((a.as_f64().unwrap() - b.as_f64().unwrap()).abs());
        }
    }
    let map = ours[key]["map"].as_f64().unwrap();
    println!("{what}: an mAP of {map:.4}, and at most {worst:.1e} from pycocotools");
    assert!(worst < 1e-12 && (0.05..0.95).contains(&map));
}

/// The uncompressed `segmentation` of a mask.
fn counts(mask: &Mask) -> Value {
    let (width, height) = mask.frame_size();
    let mut counts = vec![0];
    for at in 0..width * height {
        if mask.contains(at / height, at % height) != (counts.len() % 2 == 0) {
            counts.push(0);
        }
        *counts.last_mut().unwrap() += 1;
    }
    json!({"size": [height, width], "counts": counts})
}

/// A made-up object: an ellipse, whose keypoints lie around it.
#[derive(Clone, Copy)]
struct Blob {
    class: usize,
    centre: [f64; 2],
    radii: [f64; 2],
}

impl Blob {
    fn any(rng: &mut SmallRng, (width, height): (u32, u32)) -> Self {
        let centre = [width, height].map(|side| rng.random_range(0.1..0.9) * f64::from(side));
        let radius = [3.0, 15.0, 30.0, 60.0][rng.random_range(0..4)];
        let radii = [(); 2].map(|()| radius * rng.random_range(0.7..1.3));
        Self { class: rng.random_range(0..CLASSES.len()), centre, radii }
    }

    fn nudged(self, rng: &mut SmallRng) -> Self {
        let most = [0.03, 0.1, 0.3][rng.random_range(0..3)];
        let centre = [0, 1].map(|i| self.centre[i] + self.radii[i] * rng.random_range(-most..most));
        Self {
            centre,
            radii: self.radii.map(|it| it * (1.0 + rng.random_range(-most..most))),
            ..self
        }
    }

    /// Some of so many points around it, to a tenth of a pixel so that many fall between two steps.
    fn points(self, some: Range<usize>, count: usize) -> Vec<[f64; 2]> {
        let point = |index: usize| {
            let (sine, cosine) = (TAU * index as f64 / count as f64).sin_cos();
            [0, 1]
                .map(|i| ((self.centre[i] + self.radii[i] * [cosine, sine][i]) * 10.).round() / 10.)
        };
        some.map(point).collect()
    }

    fn mask(self, (width, height): (u32, u32)) -> Mask {
        let away = |at: u32, i: usize| (f64::from(at) + 0.5 - self.centre[i]) / self.radii[i];
        Mask::from_fn(width, height, |x, y| away(x, 0).powi(2) + away(y, 1).powi(2) < 1.0)
    }

    fn rect(self) -> [f64; 4] {
        let ([x, y], [across, down]) = (self.centre, self.radii);
        [x - across, y - down, 2.0 * across, 2.0 * down]
    }

    /// A detection of it with a mask, or with so many keypoints. Confidences often tie.
    fn found(self, rng: &mut SmallRng, size: (u32, u32), points: Option<usize>) -> Detection {
        let [x, y, width, height] = self.rect().map(|it| it as f32);
        let confidence = f32::from(rng.random_range(1..40_u8)) / 40.0;
        let mut found = Detection::new(self.class, confidence, [x, y, x + width, y + height]);
        let keypoint = |[x, y]: [f64; 2]| Keypoint { x: x as f32, y: y as f32, visibility: None };
        found.shape = match points {
            Some(count) => {
                Shape::Pose(self.points(0..count, count).into_iter().map(keypoint).collect())
            }
            None => Shape::Mask(self.mask(size)),
        };
        found
    }

    /// Its annotation, in any of COCO's forms.
    fn annotation(self, rng: &mut SmallRng, size: (u32, u32), points: Option<usize>) -> Value {
        let rect = self.rect();
        // pycocotools takes a stated area as it is, and these are on the borders between the sizes.
        let area = [1024.0, 9216.0].get(rng.random_range(0..20)).copied();
        let mut entry = json!({
            "category_id": self.class,
            "bbox": rect,
            "area": area.unwrap_or(rect[2] * rect[3] * 0.78),
            "iscrowd": u8::from(rng.random_bool(0.1)),
        });
        let Some(count) = points else {
            entry["segmentation"] = match rng.random_range(0..4) {
                0 => counts(&self.mask(size)),
                1 => json!([self.points(0..9, 12).concat(), self.points(6..14, 12).concat()]),
                2 => compressed(&self.mask(size)),
                _ => json!([self.points(0..7, 7).concat()]),
            };
            return entry;
        };
        let share = [0.0, 0.5, 0.9, 1.0][rng.random_range(0..4)];
        let labelled = |[x, y]: [f64; 2]| match rng.random_bool(share) {
            true => [x, y, f64::from(rng.random_range(1..3))],
            false => [0.0; 3],
        };
        let points = Vec::from_iter(self.points(0..count, count).into_iter().map(labelled));
        let count = points.iter().filter(|point| point[2] > 0.0).count();
        entry["num_keypoints"] = json!(if rng.random_bool(0.05) { 0 } else { count });
        entry["keypoints"] = json!(points.concat());
        entry
    }

    /// Its line in a label file, and the annotation that means the same, if it lies within the picture.
    fn label(self, size: (u32, u32), points: Option<usize>) -> Option<(String, Value)> {
        let sides = [size.0, size.1].map(f64::from);
        // Four corners on whole pixels, so that a mask's box and area are known.
        let [x, y, width, height] = self.rect().map(f64::round);
        let (right, bottom) = (x + width, y + height);
        (x > 0.0 && y > 0.0 && right < sides[0] && bottom < sides[1]).then_some(())?;
        let mut entry = json!({"category_id": self.class, "bbox": [x, y, width, height], "iscrowd": 0, "area": width * height});
        let numbers = match points {
            Some(count) => {
                let points = self.points(0..count, count);
                entry["keypoints"] = points.iter().flat_map(|[x, y]| [*x, *y, 2.0]).collect();
                entry["num_keypoints"] = json!(count);
                entry["area"] = json!(width * height * 0.53);
                [vec![x + width / 2.0, y + height / 2.0, width, height], points.concat()].concat()
            }
            None => {
                let corners = vec![x, y, right, y, right, bottom, x, bottom];
                entry["segmentation"] = json!([corners]);
                corners
            }
        };
        let fractions = numbers.iter().zip(sides.iter().cycle()).map(|(at, side)| at / side);
        let line = String::from_iter(fractions.map(|number| format!(" {number}")));
        Some((format!("{}{line}\n", self.class), entry))
    }
}

/// The compressed `segmentation` of a mask, as a file of predictions has it.
fn compressed(mask: &Mask) -> Value {
    let sandbox = sandbox();
    sandbox.write("images/a.png", "");
    sandbox.write("labels/a.txt", "0 .1 .1 .2 .1 .2 .2 .15 .3 .1 .2");
    let set = ValidationSet::find(&[sandbox.path("images")]).unwrap();
    let mut evaluation = Evaluation::for_task(set, &["a".into()], Task::Segment).unwrap();
    let mut found = Detection::new(0, 1.0, [0.0; 4]);
    found.shape = Shape::Mask(mask.clone());
    evaluation.add(0, mask.frame_size(), &[found]).unwrap();
    evaluation.save_predictions(&sandbox.path("found.json")).unwrap();
    let saved: Value =
        serde_json::from_slice(&fs::read(sandbox.path("found.json")).unwrap()).unwrap();
    saved[0]["segmentation"].clone()
}

/// Writes `truth.json`, from each picture's entry and annotations.
fn write_truth(sandbox: &Sandbox, classes: &[&str], pictures: Vec<(Value, Vec<Value>)>) {
    let (mut images, mut annotations) = (Vec::new(), Vec::new());
    for (id, (mut image, own)) in pictures.into_iter().enumerate() {
        image["id"] = json!(id);
        images.push(image);
        for mut annotation in own {
            // pycocotools takes an id of 0 for no match.
            (annotation["id"], annotation["image_id"]) = (json!(annotations.len() + 1), json!(id));
            annotations.push(annotation);
        }
    }
    let categories = classes.iter().enumerate().map(|(id, name)| json!({"id": id, "name": name}));
    let categories = Value::from_iter(categories);
    let file = json!({"images": images, "annotations": annotations, "categories": categories});
    sandbox.write("truth.json", file.to_string());
}

/// Scores 60 made-up pictures of masks, or of so many keypoints, from COCO JSON or from label files.
fn made_up(seed: u64, points: Option<usize>, has_labels: bool) -> Outcome {
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with pycocotools")?;
    let (sandbox, rng) = (sandbox(), &mut SmallRng::seed_from_u64(seed));
    let (mut pictures, mut detections) = (Vec::new(), Vec::new());
    for index in 0..60 {
        // Fractions of a power of two are exact.
        let size = match has_labels {
            true => (256, 128),
            false => (rng.random_range(120..220), rng.random_range(120..220)),
        };
        let (mut annotations, mut lines, mut found) = (Vec::new(), String::new(), Vec::new());
        let mut blob = Blob::any(rng, size);
        for _ in 0..rng.random_range(0..9) {
            blob = if rng.random_bool(0.3) { blob.nudged(rng) } else { Blob::any(rng, size) };
            match blob.label(size, points) {
                _ if !has_labels => annotations.push(blob.annotation(rng, size, points)),
                Some((line, annotation)) if !lines.contains(&line) => {
                    lines += &line;
                    annotations.push(annotation);
                }
                _ => continue,
            }
            found.extend((0..rng.random_range(0..4)).map(|_| blob.nudged(rng)));
        }
        // One picture has more detections of a class than count.
        let strays = if index == 7 { 330 } else { 2 };
        found.extend((0..strays).map(|_| Blob::any(rng, size)));
        detections.push((size, Vec::from_iter(found.iter().map(|it| it.found(rng, size, points)))));
        let name = format!("{index:02}.png");
        sandbox.write(format!("images/{name}"), "");
        sandbox.write(format!("labels/{index:02}.txt"), lines);
        pictures.push((json!({"file_name": name, "width": size.0, "height": size.1}), annotations));
    }
    write_truth(&sandbox, &CLASSES, pictures);

    let set = ValidationSet::find(&[sandbox.path("images")]).unwrap();
    let set = if has_labels {
        let shape = points.map_or(String::new(), |count| format!("kpt_shape: [{count}, 2]"));
        set.with_dataset(
            &Dataset::read(&sandbox.write("a.yaml", format!("names: [a, b, c]\n{shape}"))).unwrap(),
        )
    } else {
        set.with_annotations(&sandbox.path("truth.json")).unwrap()
    };
    let (task, key) = points.map_or((Task::Segment, "masks"), |_| (Task::Pose, "keypoints"));
    let mut evaluation = Evaluation::for_task(set, &CLASSES.map(String::from), task).unwrap();
    for (index, (size, found)) in detections.iter().enumerate() {
        evaluation.add(index, *size, found).unwrap();
    }
    evaluation.save_predictions(&sandbox.path("found.json")).unwrap();
    let mut ours = json!(evaluation.scores());
    if has_labels && points.is_some() {
        // A label's box is sized as a whole and its pose as a part of that, but a file states one area.
        ours.as_object_mut().unwrap().retain(|name, _| !name.starts_with("map_"));
    }
    let source = if has_labels { "label files" } else { "COCO JSON" };
    compare(&python, &sandbox, &ours, key, &format!("{key} from {source}, seed {seed}"));
    Ok(())
}

fn made_up_masks_score_as_in_pycocotools() -> Outcome {
    (1..=4).try_for_each(|seed| made_up(seed, None, seed == 4))
}

fn made_up_poses_score_as_in_pycocotools() -> Outcome {
    let sets = [(1, 17, false), (2, 17, false), (3, 4, false), (4, 21, false), (5, 17, true)];
    sets.into_iter()
        .try_for_each(|(seed, count, has_labels)| made_up(seed, Some(count), has_labels))
}

/// An annotation of what `detect --json` found. Keypoints are moved a little, so that not all are right.
fn model_labelled(rng: &mut SmallRng, found: &Value) -> Option<Value> {
    let [left, top, right, bottom] = [0, 1, 2, 3].map(|i| found["box"][i].as_f64().unwrap());
    let (width, height) = (right - left, bottom - top);
    let mut entry = json!({
        "category_id": found["class"],
        "bbox": [left, top, width, height],
        "area": width * height / 2.0,
        "iscrowd": u8::from(rng.random_bool(0.05)),
    });
    if let Ok(polygon) = serde_json::from_value::<Vec<[f64; 2]>>(found["polygon"].clone()) {
        entry["segmentation"] = json!([polygon.concat()]);
        return (polygon.len() > 2).then_some(entry);
    }
    let mut points: Vec<[f64; 3]> = serde_json::from_value(found["keypoints"].clone()).unwrap();
    for [x, y, visibility] in &mut points {
        *x += width * rng.random_range(-0.08..0.08);
        *y += height * rng.random_range(-0.08..0.08);
        *visibility = 2.0 * visibility.round();
    }
    entry["num_keypoints"] = json!(points.iter().filter(|point| point[2] > 0.0).count());
    entry["keypoints"] = json!(points.concat());
    Some(entry)
}

fn real_masks_and_poses_score_as_in_pycocotools() -> Outcome {
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with pycocotools")?;
    let (photos, rng) = (need::data("coco/images")?, &mut SmallRng::seed_from_u64(1));
    for (labeller, model, key, classes) in [
        ("yolov8n-seg-dequantised", "yolov5n-seg", "masks", &COCO_NAMES[..]),
        ("yolov5n-seg", "yolov8n-seg-dequantised", "masks", &COCO_NAMES),
        ("yolo11n-pose-dequantised", "yolo11n-pose-dequantised", "keypoints", &["person"]),
    ] {
        let sandbox = sandbox();
        sandbox.link("a.onnx", need::data(&format!("models/{labeller}.onnx"))?);
        sandbox.link("b.onnx", need::data(&format!("models/{model}.onnx"))?);
        fs::create_dir(sandbox.path("images")).unwrap();
        for name in names(&photos).iter().take(30) {
            sandbox.link(&format!("images/{name}"), photos.join(name));
        }
        let run =
            sandbox.run(&format!("{DETECT} --weights a.onnx --source images --nosave --json"));
        let picture = |line: &Value| {
            let image = json!({"file_name": line["source"], "width": line["width"], "height": line["height"]});
            (image, boxes(line).iter().filter_map(|found| model_labelled(rng, found)).collect())
        };
        write_truth(&sandbox, classes, run.exits(0).json_lines().iter().map(picture).collect());
        let flags = "--weights b.onnx --source images --annotations truth.json --json";
        let ours = sandbox.run(&format!("yolo-infer val --device cpu {flags}")).exits(0).json();
        sandbox.link("found.json", sandbox.path("runs/val/exp/b_predictions.json"));
        compare(&python, &sandbox, &ours, key, &format!("{model} on model-labelled photos"));
    }
    Ok(())
}
