use super::*;
use crate::detect::{decode::Map, records::Extent};

/// A model, whose tensors are each written as `name 1x2x3` and an optional type.
#[derive(Clone, Default)]
struct Case {
    hints: Hints,
    clues: Clues,
    /// Makes a row of its first output from the row's place, from 0 to 1. Without it, all is zero.
    row: Option<fn(f32) -> Vec<f32>>,
}

impl Case {
    fn giving(row: fn(f32) -> Vec<f32>) -> Self {
        Self { row: Some(row), ..Self::default() }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn named(self, count: usize) -> Self {
        self.with(|case| case.hints.names = Some(vec![String::new(); count]))
    }

    fn doing(self, task: Task) -> Self {
        self.with(|case| case.hints.task = Some(task))
    }

    fn told(self, layout: Layout) -> Self {
        self.with(|case| case.hints.layout = Some(layout))
    }

    /// A short row is repeated from its last value on, and the longer axis has the rows.
    fn values(&self, shape: &[usize]) -> Vec<f32> {
        let (Some(row), &[_, down, across]) = (self.row, shape) else {
            return vec![0.0; shape.iter().product()];
        };
        let count = down.max(across);
        let rows = Vec::from_iter((0..count).map(|at| row(at as f32 / count as f32)));
        let value = |at: usize| {
            let (y, x) = (at / across, at % across);
            let (row, column) = if down >= across { (&rows[y], x) } else { (&rows[x], y) };
            row[column.min(row.len() - 1)]
        };
        (0..down * across).map(value).collect()
    }

    fn read(&self, tensors: &str) -> Result<String> {
        let tensor = |text: &str| {
            let words: Vec<_> = text.split(' ').collect();
            let shape: Vec<_> = words[1].split('x').map(|n| n.parse::<usize>().ok()).collect();
            let (name, data_type) = (words[0], words.get(2).unwrap_or(&"f32"));
            let json = serde_json::json!({ "name": name, "data_type": data_type, "shape": shape });
            serde_json::from_value::<TensorInfo>(json).unwrap()
        };
        let (all, metadata) = (Vec::from_iter(tensors.split(", ").map(tensor)), &BTreeMap::new());
        let signature = Signature { inputs: &all[..1], outputs: &all[1..], metadata };
        let model = Model::new(signature, None, self.clues, &self.hints)?;
        model.check()?;
        let Some(shapes) = model.declared_shapes() else {
            return Ok(format!("{:?}", model.tensor_shape()));
        };
        let mut values = Vec::from_iter(shapes.iter().map(|it| vec![0.5; it.iter().product()]));
        values[0] = self.values(&shapes[0]);
        let ModelSpec { task, input_format, decoder, .. } =
            model.recognise(&Trial { shapes, values })?;
        let extras = decoder
            .extras()
            .map_or(String::new(), |it| format!("{task} of {}, ", it.columns.count));
        let (read, needs_nms) = match decoder {
            Decoder::Grid(grid) => {
                let Map { form, unit, .. } = grid.maps[0];
                let form = ["centred", "corners", "anchored", "offsets"][form as usize];
                let (rows, classes, unit) = (grid.rows, grid.classes, unit[0]);
                (format!("{rows} rows of {classes} classes, {form} x{unit}"), grid.needs_nms)
            }
            Decoder::Classes(count) => (format!("{count} classes"), false),
            Decoder::Records(records) => {
                let form = if records.is_centred { "centred" } else { "corners" };
                let read = match records.extent {
                    Extent::All(most) | Extent::Counted(_, most) => format!("{most} records"),
                    Extent::Shared(_) => "shared records".into(),
                };
                (format!("{read}, {form}"), records.needs_nms)
            }
        };
        let nms = if needs_nms { "for NMS" } else { "final" };
        let order = if input_format.is_bgr { "bgr" } else { "rgb" };
        let white = if input_format.is_to_255 { 255 } else { 1 };
        Ok(format!(
            "{extras}{read}, {nms}; {order} to {white}, {:?} in {:?}",
            input_format.fit,
            input_format.shape(1)
        ))
    }

    #[track_caller]
    fn check(self, cases: &[(&str, &str)]) {
        for (tensors, expected) in cases {
            let has_input = ["images", "input", "data"].iter().any(|it| tensors.starts_with(it));
            let input = if has_input { "" } else { "images 1x3x640x640, " };
            let said = self.read(&format!("{input}{tensors}")).unwrap_or_else(|e| e.to_string());
            assert!(said.contains(expected), "{tensors}: {said}");
        }
    }
}

fn plain() -> Case {
    Case::default()
}

/// A place from 0 to 1 that runs across many times on the way down.
fn across(place: f32) -> f32 {
    (place * 77.0).fract()
}

fn in_pixels() -> Case {
    Case::giving(|y| vec![640.0 * across(y), 640.0 * y, 30.0, 40.0, 0.25])
}

fn deepstream() -> Case {
    Case::giving(|y| {
        let (x, y) = (600.0 * across(y), 600.0 * y);
        vec![x, y, x + 30.0, y + 40.0, 0.25, (y as u32 % 2) as f32]
    })
}

#[test]
fn every_layout_is_told_from_its_tensors() {
    let coco = "25200 rows of 80 classes";
    in_pixels().check(&[
        ("o 1x25200x85 f16", "25200 rows of 80 classes, centred x1, for NMS; rgb to 1, Centre"),
        ("o 1x25200x85, a 1x3x80x80x85, b 1x3x40x40x85, c 1x3x20x20x85", coco),
        ("images 1x3x1280x1280, o 1x102000x6", "102000 rows of 1 classes"),
        ("input 1x3x640x640, o 1x25200x6", "25200 rows of 1 classes"),
        ("images 4x3x384x640, o 4x15120x85", "15120 rows of 80 classes"),
        ("o 1x84x8400", "8400 rows of 80 classes"),
        ("o 1x56x8400", "8400 rows of 52 classes"),
        ("o 1x5x8400", "8400 rows of 1 classes"),
        ("o 1x24000x6", "24000 rows of 1 classes"),
    ]);
    plain().with(|case| case.clues.has_yolov5s_head = true).check(&[
        ("c 1x3x20x20x85, a 1x3x80x80x85, b 1x3x40x40x85", coco),
        ("a 1x255x80x80, b 1x255x40x40, c 1x255x20x20", coco),
        ("a 1x80x80x255, b 1x40x40x255, c 1x20x20x255", coco),
        ("a 1x255x80x80, b 1x255x40x40, c 1x255x20x20, d 1x255x10x10", "25500 rows of 80"),
    ]);
    plain().check(&[
        ("o 1x300x6", "300 records, corners, final"),
        ("n 1x1 i32, b 1x100x4, s 1x100, c 1x100 i32", "100 records, corners, final"),
        ("nmsed_classes 1x100, n 1 i32, b 1x100x4, s 1x100", "100 records, corners, final"),
        ("data ?x3x640x640, prob ?x6001x1x1", "1000 records, centred, for NMS"),
        ("data ?x3x640x640, prob ?x38001x1x1", "1000 records, centred, for NMS"),
        ("output ?x7", "shared records, corners, final"),
        ("batchno_classid_score_x1y1x2y2 ?x7", "pass --layout yolov7"),
    ]);
}

#[test]
fn values_tell_apart_what_has_one_shape() {
    Case::giving(|y| vec![across(y), y, 0.1, 0.2, 0.25]).check(&[
        ("o 1x25200x85", "80 classes, centred x640, for NMS"),
        ("o 1x84x8400", "80 classes, centred x640, for NMS"),
        ("o 1x300x84", "300 rows of 80 classes, centred x640, final; rgb to 1, Stretch"),
        ("o 1x300x6", "300 rows of 2 classes"),
    ]);
    Case::giving(|y| vec![across(y), y, 0.1, 0.2, 0.25, 7.0])
        .check(&[("o 1x300x6", "300 records, centred, final; rgb to 1, Stretch")]);
    Case::giving(|y| vec![across(y) * 2.0 - 0.5, 0.5, 1.5, -0.3, 0.25]).check(&[
        ("o 1x8400x85", "8400 rows of 80 classes, offsets x1, for NMS; bgr to 255, Corner"),
        ("o 1x25200x85", "cut off before they are decoded"),
    ]);
    Case::giving(|y| vec![640.0 * across(y), 640.0 * y, 30.0, 40.0, 1.0, 0.25])
        .check(&[("o 1x8400x85", "80 classes, centred x1, for NMS; rgb to 1")]);
    deepstream().check(&[("o 1x84x8400", "80 classes, corners x1")]);
    for names in [1, 2, 80] {
        let known = deepstream().named(names).with(|case| case.clues.is_of_yolov5s_family = true);
        known.check(&[
            ("input 1x3x640x640, o 1x25200x6", "25200 records, corners, for NMS; rgb to 1"),
            ("input 1x3x640x640, o 1x8400x6", "8400 records, corners, for NMS; rgb to 1"),
        ]);
    }
    let three = "input 1x3x640x640, boxes 1x25200x4, scores 1x25200x1, classes 1x25200x1";
    in_pixels().check(&[(three, "25200 records, centred, for NMS")]);
    deepstream().check(&[(three, "25200 records, corners, for NMS")]);
}

#[test]
fn the_pixels_that_it_takes_are_known_or_asked_for() {
    let (deep, usual) = ("input 1x3x640x640, o 1x8400x6", "o 1x25200x85");
    let to_255 = |case: &mut Case| case.clues.takes_255 = true;
    let yolox = |case: &mut Case| (case.clues.takes_255, case.clues.ends_in_exp) = (true, true);
    deepstream().check(&[(deep, "pass --pixels rgb for")]);
    deepstream().told(Layout::Nms).check(&[(deep, "rgb to 1")]);
    deepstream().with(yolox).check(&[(deep, "bgr to 255, Corner")]);
    let detr = deepstream().told(Layout::Nms).with(|case| case.clues.ends_in_queries = true);
    detr.check(&[("input 1x3x640x640, o 1x300x6", "rgb to 1, Stretch")]);
    in_pixels()
        .with(yolox)
        .check(&[("o 1x8400x85", "80 classes, centred x1, for NMS; bgr to 255")]);
    in_pixels().with(to_255).check(&[(usual, "--pixels rgb255 or bgr255")]);
    let told = |case: &mut Case| case.hints.pixels = Some(InputPixels::Bgr255);
    in_pixels().with(to_255).with(told).check(&[(usual, "bgr to 255")]);
    in_pixels().check(&[
        ("images 1x640x640x3, o 1x25200x85", "rgb to 1, Centre in [1, 640, 640, 3]"),
        ("images 1x1x640x640, o 1x25200x85", "rgb to 1, Centre in [1, 1, 640, 640]"),
        ("images ?x?x?x3 u8, o 1x25200x85", "rgb to 255, Centre in [1, 640, 640, 3]"),
        ("images 1x4x640x640, o 1x25200x85", "its input"),
        ("images 1x640x640x3 u8, b 1x100x4, scores 1x100, classes 1x100", "as TensorFlow's do"),
    ]);
}

#[test]
fn each_task_divides_its_table() {
    // A box, so many scores, and then what a function gives for each further column.
    fn row(y: f32, scores: usize, extra: fn(usize) -> f32) -> Vec<f32> {
        let numbers = [640.0 * across(y), 640.0 * y, 30.0, 40.0].into_iter();
        numbers.chain(vec![0.25; scores]).chain((0..60).map(extra)).collect()
    }
    Case::giving(|y| row(y, 81, |_| -1.0)).check(&[(
        "o 1x25200x117, p 1x32x160x160",
        "segment of 32, 25200 rows of 80 classes, centred x1, for NMS; rgb to 1, Centre",
    )]);
    let masks = || Case::giving(|y| row(y, 80, |_| -1.0));
    masks().check(&[
        (
            "o 1x116x8400, p 1x32x160x160",
            "segment of 32, 8400 rows of 80 classes, centred x1, for NMS; rgb to 1, WholePixels",
        ),
        ("o 1x8400x132, p 1x160x160x48", "segment of 48, 8400 rows of 80 classes"),
        ("o 1x36x8400, p 1x32x160x160", "does not fit that task"),
        ("o 1x84x8400, p 1x2x160x160", "not the prototypes of masks"),
    ]);
    masks().named(3).check(&[("o 1x116x8400, p 1x32x160x160", "there are 3, but it has 80")]);
    deepstream().check(&[
        (
            "o 1x300x38, p 1x32x160x160",
            "segment of 32, 300 rows of 65536 classes, corners x1, final",
        ),
        ("o 1x116x8400, p 1x32x160x160", "has corners in place of"),
    ]);
    in_pixels().doing(Task::Segment).check(&[("o 1x116x8400", "the masks' prototypes")]);
    Case::giving(|y| row(y, 1, |at| [99.0, 99.0, 0.5][at % 3])).doing(Task::Pose).check(&[
        ("o 1x56x8400", "pose of 51, 8400 rows of 1 classes"),
        ("o 1x12x8400", "its keypoints are not"),
    ]);
    let two = || Case::giving(|y| row(y, 2, |at| [99.0, 99.0, 0.5][at % 3])).doing(Task::Pose);
    two().check(&[
        ("o 1x25200x57", "pose of 51, 25200 rows of 1 classes"),
        ("o 1x57x8400", "more classes than 1"),
        ("o 1x300x57", "no whole numbers"),
    ]);
    two()
        .named(2)
        .check(&[("o 1x57x8400", "pose of 51, 8400 rows of 2"), ("o 1x14x8400", "pose of 8")]);
    in_pixels().doing(Task::Obb).check(&[("o 1x20x8400", "obb of 1, 8400 rows of 15 classes")]);
    deepstream()
        .doing(Task::Obb)
        .check(&[("o 1x300x7", "300 rows of 65536 classes, centred x1, final")]);
    Case::giving(|y| vec![across(y), y, 0.1, 0.2, 0.25])
        .doing(Task::Obb)
        .check(&[("o 1x20x8400", "not in pixels")]);
    plain().doing(Task::Classify).check(&[
        ("o 1x1000", "do not add up to 1"),
        ("o 1x84x8400", "not one score for each class"),
        ("images ?x3x?x?, o ?x?", "[1, 3, 224, 224]"),
    ]);
}

#[test]
fn other_models_are_refused_by_name() {
    plain().check(&[
        ("data 1x3x640x640, prob 1x38001x1x1, proto 1x32x160x160", "not in one table"),
        ("o 1x1000", "classification"),
        ("data 1x3x224x224, prob 1x61", "classification"),
        ("o 100x7", "a part for each image"),
        ("o 1x25200x85 i32", "not of floats"),
    ]);
    plain().named(1).check(&[("o 1x56x8400", "--model-task pose")]);
    Case::giving(|y| vec![640.0 * across(y), 640.0 * y, 30.0, 40.0, 0.25, 640.0 * y]).check(&[
        ("o 1x56x8400", "face or pose model"),
        ("o 1x25200x16", "face or pose model"),
        ("o 1x300x57", "face or pose model"),
    ]);
    Case::giving(|y| vec![across(y), y, 0.1, 0.2, 0.25, y]).check(&[("o 1x56x8400", "or pose")]);
    Case::giving(|y| vec![640.0 * across(y), 640.0 * y, 30.0, 40.0, 0.25, 0.0, y - 0.3])
        .check(&[("o 1x7x8400", "oriented boxes"), ("o 1x300x7", "oriented boxes")]);
    let turning = in_pixels().with(|case| case.clues.ends_in_angles = true);
    turning.check(&[("o 1x20x8400", "--model-task obb")]);
    Case::giving(|_| vec![0.3, -0.2, 0.1, 0.5, -9.0]).check(&[("o 1x25200x85", "its sigmoid")]);
}

#[test]
fn an_ambiguous_one_asks_and_is_settled_by_names_or_a_layout() {
    let (wide, long) = ("o 1x8400x85", "prob 1x114001");
    let raw = "a 1x21x80x80, b 1x21x40x40, c 1x21x20x20";
    let seen = || in_pixels().with(|case| case.clues.takes_less = true);
    in_pixels().check(&[
        (wide, "--layout yolov5 or yolov8 or yolox"),
        ("o 1x85x25200", "--layout yolov5 or yolov8"),
        ("o 1x19200x6", "--layout yolov5 or yolov8"),
        ("o 1x777x85", "--layout yolov5 or yolov8"),
    ]);
    plain().check(&[
        ("input 1x3x640x640, o 1x25200x6", "--layout nms or yolov5"),
        (long, "--layout tensorrtx or"),
        (raw, "need 9 anchors"),
        ("a 1x255x80x80, b 1x255x40x40, c 1x255x20x20", "need 9 anchors"),
        ("n 1x1 i32, b 1x100x4, x 1x100, y 1x100", "scores from its classes"),
    ]);
    in_pixels().named(80).check(&[(wide, "--layout yolov5 or yolox")]);
    seen().named(80).check(&[
        (wide, "of 80 classes"),
        ("o 1x85x25200", "of 80 classes"),
        ("o 1x84x25200", "of 80 classes"),
    ]);
    seen().named(81).check(&[(wide, "of 81 classes"), ("o 1x25200x85", "there are 81")]);
    seen().told(Layout::Yolov8).check(&[(wide, "of 81"), (raw, "anchors")]);
    seen().told(Layout::Nms).check(&[("o 1x25200x6", "cannot be read as nms, but as yolov5")]);
    plain().told(Layout::TensorrtxV6).check(&[(long, "19000 records")]);
    let anchors = |count| plain().with(|case| case.hints.anchors = Some(vec![[9.0; 2]; count]));
    anchors(9).check(&[(raw, "25200 rows of 2 classes")]);
    anchors(10).check(&[(raw, "need 9 anchors")]);
}

#[test]
fn a_size_is_rounded_up_to_the_stride_and_must_fit_the_model() {
    plain().with(|it| (it.hints.size, it.hints.batch) = (Some((630, 350)), Some(8))).check(&[
        ("images ?x3x?x?, o ?x?x85", "[8, 3, 352, 640]"),
        ("images 2x3x352x640, o ?x?x85", "[2, 3, 352, 640]"),
        ("o 1x25200x85", "cannot run at 630x350: it takes 640x640"),
    ]);
}
