use super::*;

/// What is made of a model with these tensors, each written as `name 1x2x3`, and an optional type.
fn read(tensors: &str, hints: &Hints) -> String {
    let tensor = |text: &str| {
        let words: Vec<_> = text.split(' ').collect();
        let shape: Vec<_> = words[1].split('x').map(|n| n.parse::<usize>().ok()).collect();
        let (name, data_type) = (words[0], words.get(2).unwrap_or(&"f32"));
        let json = serde_json::json!({ "name": name, "data_type": data_type, "shape": shape });
        serde_json::from_value::<TensorInfo>(json).unwrap()
    };
    let all: Vec<_> = tensors.split(", ").map(tensor).collect();
    let signature = Signature { inputs: &all[..1], outputs: &all[1..], metadata: &BTreeMap::new() };
    let outcome = Model::new(signature, None, hints).and_then(|model| {
        let Some(shapes) = model.declared_shapes() else { return Ok(format!("{:?}", model.shape)) };
        Ok(match model.recognise(&shapes)?.0 {
            Decoder::Grid(grid) => format!("{} rows of {} classes", grid.rows, grid.classes),
            Decoder::Records(records) => {
                format!(
                    "{} records{}",
                    records.most,
                    if records.needs_nms { " for NMS" } else { "." }
                )
            }
        })
    });
    outcome.unwrap_or_else(|error| error.to_string())
}

#[track_caller]
fn check(hints: Hints, cases: &[(&str, &str)]) {
    for (tensors, expected) in cases {
        let has_input = ["images", "input", "data"].iter().any(|name| tensors.starts_with(name));
        let input = if has_input { "" } else { "images 1x3x640x640, " };
        let said = read(&format!("{input}{tensors}"), &hints);
        assert!(said.contains(expected), "{tensors}: {said}");
    }
}

fn named(count: usize) -> Hints {
    Hints { names: Some(vec![String::new(); count]), ..Hints::default() }
}

#[test]
fn every_layout_is_told_from_its_tensors() {
    let coco = "25200 rows of 80 classes";
    check(
        Hints::default(),
        &[
            ("o 1x25200x85 f16", coco),
            ("o 1x25200x85, a 1x3x80x80x85, b 1x3x40x40x85, c 1x3x20x20x85", coco),
            ("images 1x3x1280x1280, o 1x102000x6", "102000 rows of 1 classes"),
            ("images 4x3x384x640, o 4x15120x85", "15120 rows of 80 classes"),
            ("c 1x3x20x20x85, a 1x3x80x80x85, b 1x3x40x40x85", coco),
            ("a 1x255x80x80, b 1x255x40x40, c 1x255x20x20", coco),
            ("a 1x80x80x255, b 1x40x40x255, c 1x20x20x255", coco),
            ("a 1x255x80x80, b 1x255x40x40, c 1x255x20x20, d 1x255x10x10", "25500 rows of 80"),
            ("o 1x84x8400", "8400 rows of 80 classes"),
            ("o 1x5x8400", "8400 rows of 1 classes"),
            ("o 1x24000x6", "24000 rows of 1 classes"),
            ("o 1x300x6", "300 records."),
            ("n 1x1 i32, b 1x100x4, s 1x100, c 1x100 i32", "100 records."),
            ("nmsed_classes 1x100, n 1 i32, b 1x100x4, s 1x100", "100 records."),
            ("data ?x3x640x640, prob ?x6001x1x1", "1000 records for NMS"),
            ("data ?x3x640x640, prob ?x38001x1x1", "1000 records for NMS"),
        ],
    );
}

#[test]
fn other_models_are_refused_by_name() {
    check(
        Hints::default(),
        &[
            ("o 1x25200x117, p 1x32x160x160", "segmentation"),
            ("o 1x116x8400, p 1x32x160x160", "segmentation"),
            ("data 1x3x640x640, prob 1x38001x1x1, proto 1x32x160x160", "segmentation"),
            ("o 1x56x8400", "pose model"),
            ("o 1x300x57", "pose model"),
            ("o 1x25500x57", "pose model"),
            ("o 1x1000", "classification"),
            ("data 1x3x224x224, prob 1x61", "classification"),
            ("o 1x777x85", "no known layout"),
            ("o 100x7", "a part for each image"),
            ("o 1x25200x85 i32", "not of floats"),
            ("images 1x640x640x3, o 1x25200x85", "its input"),
        ],
    );
    check(named(1), &[("o 1x56x8400", "it is a pose model\n")]);
}

#[test]
fn an_ambiguous_one_asks_and_is_settled_by_names_or_a_layout() {
    let (wide, narrow) = ("o 1x8400x85", "input 1x3x640x640, o 1x25200x6");
    let (long, raw) = ("prob 1x114001", "a 1x21x80x80, b 1x21x40x40, c 1x21x20x20");
    check(
        Hints::default(),
        &[
            (wide, "--layout yolov5 or yolov8"),
            (narrow, "--layout yolov5 or nms"),
            ("o 1x19200x6", "--layout yolov5 or nms"),
            (long, "--layout tensorrtx or"),
            (raw, "need 9 anchors"),
            ("n 1x1 i32, b 1x100x4, x 1x100, y 1x100", "scores from its classes"),
        ],
    );
    check(named(80), &[(wide, "of 80 classes"), (narrow, "25200 records for NMS")]);
    check(Hints::default(), &[("o 1x85x25200", "--layout yolov5 or yolov8")]);
    check(named(80), &[("o 1x85x25200", "of 80 classes"), ("o 1x84x25200", "of 80 classes")]);
    check(named(52), &[("o 1x25200x57", "of 52 classes")]);
    check(named(81), &[(wide, "of 81 classes"), ("o 1x25200x85", "there are 81")]);
    let layout = |layout| Hints { layout: Some(layout), ..Hints::default() };
    check(layout(Layout::Yolov8), &[(wide, "of 81"), ("o 1x56x8400", "of 52"), (raw, "anchors")]);
    check(layout(Layout::Yolov8), &[("o 1x25200x85", "cannot be read as Yolov8")]);
    check(layout(Layout::Yolov5), &[(narrow, "of 1 class"), ("o 1x84x8400", "cannot be read")]);
    check(layout(Layout::TensorrtxV6), &[(long, "19000 records")]);
    let anchors = |count| Hints { anchors: Some(vec![[9.0; 2]; count]), ..Hints::default() };
    check(anchors(9), &[(raw, "25200 rows of 2 classes")]);
    check(anchors(10), &[(raw, "need 9 anchors")]);
}

#[test]
fn a_size_is_rounded_up_to_the_stride_and_must_fit_the_model() {
    check(
        Hints { size: Some((630, 350)), batch: Some(8), ..Hints::default() },
        &[
            ("images ?x3x?x?, o ?x?x85", "[8, 3, 352, 640]"),
            ("images 2x3x352x640, o ?x?x85", "[2, 3, 352, 640]"),
            ("o 1x25200x85", "cannot run at 630x350: it takes 640x640"),
        ],
    );
}
