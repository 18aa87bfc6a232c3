//! `yolo-infer val` with masks, poses, rotated boxes and classes.

use std::fs;

use serde_json::{Value, json};
use yolo_infer::{
    Backend, Detection, Detector, Shape,
    eval::{Scorer, TrueBox, ValidationSet},
};

use super::{names, plain, tasks};
use crate::support::{Outcome, Run, Sandbox, assert_says, tests};

tests! {
    masks_and_poses_are_scored_beside_boxes,
    labels_with_only_boxes_score_the_boxes,
    rotated_boxes_and_classes_are_refused,
    bad_masks_and_poses_are_named_before_any_work,
    a_confusion_matrix_is_drawn_for_any_number_of_classes,
}

/// The box of the dog that the made-up models find in `images/a.png`, and its mask: the box's left half.
const BOX: &str = "1 0.5 0.5 0.5 0.5";
const POLYGON: &str = "1 0.25 0.25 0.375 0.25 0.5 0.25 0.5 0.75 0.375 0.75 0.25 0.75";

fn with_models() -> Sandbox {
    let sandbox = tasks::with_models();
    plain(&sandbox, "images/a.png", [100; 3], (128, 64));
    sandbox.write("set.yaml", "val: images\nnames: [cat, dog]\nkpt_shape: [2, 3]");
    sandbox
}

fn val(sandbox: &Sandbox, model: &str, flags: &str) -> Run {
    sandbox.run(&format!("yolo-infer val --device cpu --weights {model}.onnx {flags}"))
}

fn read(sandbox: &Sandbox, file: &str) -> String {
    fs::read_to_string(sandbox.path(format!("runs/val/{file}"))).unwrap()
}

fn masks_and_poses_are_scored_beside_boxes() -> Outcome {
    let sandbox = with_models();
    for (model, key, start, label) in [
        ("segment", "masks", "Mask", POLYGON.into()),
        ("pose", "keypoints", "Pose", format!("{BOX} 0.375 0.375 2 0 0 0")),
    ] {
        sandbox.write("labels/a.txt", label);
        let flags = format!("--data set.yaml --name {model} --exist-ok");
        let scores = val(&sandbox, model, &format!("{flags} --json")).exits(0).json();
        let own = &scores[key];
        assert!(own["map"] == 1.0 && own["f1"] == 1.0 && own["confidence"] == 0.75, "{scores}");
        assert_eq!(own["classes"][0]["name"], "dog");
        // The box around the true mask is only half of the model's.
        assert_eq!(scores["map"], if model == "pose" { 1.0 } else { 0.1 });
        let table = val(&sandbox, model, &flags).exits(0).stdout;
        assert_says!(
            table,
            format!("Class ({key})"),
            format!("for {key} is 0.750, with a mean F1 of 1.000")
        );
        let mut files =
            ["F1_curve.png", "PR_curve.png"].map(|it| [it.into(), format!("{start}{it}")]).concat();
        files.extend(["confusion_matrix.csv", "confusion_matrix.png"].map(String::from));
        files.push(format!("{model}_predictions.json"));
        files.sort();
        assert_eq!(names(&sandbox.path(format!("runs/val/{model}"))), files);
    }
    let saved = |model: &str| -> Value {
        serde_json::from_str(&read(&sandbox, &format!("{model}/{model}_predictions.json"))).unwrap()
    };
    assert_eq!(saved("pose")[0]["keypoints"], json!([48.0, 24.0, 0.75, 128.0, 0.0, 0.25]));
    assert_eq!(saved("segment")[0]["segmentation"]["size"], json!([64, 128]));

    sandbox.write("labels/a.txt", POLYGON);
    let printed = val(&sandbox, "segment", "--source images --json").exits(0).json();
    let options = Detector::builder().backend(Backend::Cpu);
    let mut detector = options.open(sandbox.path("segment.onnx")).unwrap();
    let set = ValidationSet::find(&[sandbox.path("images")]).unwrap();
    assert_eq!(json!(set.score(&mut detector).unwrap()), printed);
    Ok(())
}

fn labels_with_only_boxes_score_the_boxes() -> Outcome {
    let sandbox = with_models();
    sandbox.write("labels/a.txt", BOX);
    write_coco(&sandbox, [json!({"segmentation": [], "keypoints": [0, 0, 0, 0, 0, 0]})]);
    for (model, key, field) in
        [("segment", "masks", "segmentation"), ("pose", "keypoints", "keypoints")]
    {
        for truth in ["", " --annotations coco.json"] {
            let run =
                val(&sandbox, model, &format!("--source images --json --exist-ok{truth}")).exits(0);
            assert_says!(run.stderr, format!("no {key}, so only the model's boxes are scored"));
            assert!(run.json()["map"] == 1.0 && run.json().get(key).is_none());
            assert_says!(read(&sandbox, &format!("exp/{model}_predictions.json")), field);
        }
    }
    Ok(())
}

fn rotated_boxes_and_classes_are_refused() -> Outcome {
    let sandbox = with_models();
    sandbox.write("labels/a.txt", "1 0.375 1 0.625 1 0.625 0 0.375 0");
    for (model, why) in [("obb", "rotated boxes cannot be"), ("classify", "a classifier cannot be")]
    {
        for flags in ["--data set.yaml", "--source images --single-cls"] {
            assert_says!(val(&sandbox, model, flags).fails(2), why, "help: score a model of boxes");
        }
        let options = Detector::builder().backend(Backend::Cpu);
        let mut detector = options.open(sandbox.path(format!("{model}.onnx"))).unwrap();
        let set = ValidationSet::find(&[sandbox.path("images")]).unwrap();
        assert_says!(set.score(&mut detector).unwrap_err(), why);
    }
    assert!(!sandbox.path("runs").exists());
    let mut whole = Detection::new(0, 0.5, [0.0, 0.0, 9.0, 9.0]);
    whole.shape = Shape::Picture;
    assert_says!(Scorer::new(["a"]).add(&[], &[whole]).unwrap_err(), "a classifier");
    Ok(())
}

/// Writes `coco.json`, in which each annotation is the dog's box with some more fields.
fn write_coco<const N: usize>(sandbox: &Sandbox, mut annotations: [Value; N]) {
    for it in &mut annotations {
        (it["image_id"], it["category_id"], it["bbox"]) =
            (json!(7), json!(1), json!([32, 16, 64, 32]));
    }
    let file = json!({
        "images": [{"id": 7, "file_name": "a.png", "width": 128, "height": 64}],
        "annotations": annotations[..],
        "categories": [{"id": 1, "name": "dog"}],
    });
    sandbox.write("coco.json", file.to_string());
}

fn bad_masks_and_poses_are_named_before_any_work() -> Outcome {
    let sandbox = with_models();
    let good =
        json!({"segmentation": [[32, 16, 64, 16, 64, 48]], "keypoints": [48, 24, 2, 0, 0, 0]});
    let on_coco = |model| val(&sandbox, model, "--source images --annotations coco.json");
    for (field, value, why) in [
        ("segmentation", json!([]), "no `segmentation`, but others"),
        ("segmentation", json!([32, 16, 64, 16, 64, 48]), "not a list of polygons"),
        ("segmentation", json!([[32, 16, 64, 16, 64]]), "x, y pairs"),
        ("segmentation", json!([[32, 16, 64, 16]]), "under three points"),
        ("segmentation", json!([[0.2, 0.2, 0.6, 0.2, 0.6, 0.7]]), "in fractions"),
        ("segmentation", json!({"size": [64, 128], "counts": [5, 5]}), "do not add up"),
        ("segmentation", json!({"size": [64, 128], "counts": "~"}), "do not add up"),
        ("segmentation", json!({"counts": [8192]}), "`size` is not"),
        ("segmentation", json!({"size": [128, 64], "counts": [8192]}), "of 64x128, in an image"),
        ("keypoints", json!([48, 24, 2, 0]), "not each an x, a y and a visibility"),
        ("keypoints", json!([48, 24, 50, 30, 60, 40]), "a visibility of 0 to 2"),
        ("keypoints", json!([48, 24, 2]), "1 keypoint, but others have 2"),
        ("num_keypoints", json!("many"), "not a whole number"),
    ] {
        let mut bad = good.clone();
        bad[field] = value;
        write_coco(&sandbox, [good.clone(), bad]);
        let model = if field == "segmentation" { "segment" } else { "pose" };
        assert_says!(on_coco(model).fails(1), "coco.json: annotation 2, of image 7", why, "help: ");
    }
    for (model, second, why) in [
        ("segment", BOX.into(), "is a box, but others are polygons"),
        ("pose", format!("{BOX} 48 24 2 0 0 0"), "has a keypoint outside 0 to 1"),
        ("pose", format!("{BOX} .5 .5 3 0 0 0"), "has a visibility outside"),
        ("pose", format!("{BOX} .5 .5 .4 .4"), "has 9 numbers, which do not fit `kpt_shape`"),
    ] {
        let first = if model == "pose" { BOX } else { "1 .1 .1 .2 .1 .2 .2 .1 .2" };
        sandbox.write("labels/a.txt", format!("{first}\n{second}"));
        assert_says!(
            val(&sandbox, model, "--data set.yaml").fails(1),
            format!("a.txt: line 2 {why}")
        );
    }
    assert!(!sandbox.path("runs").exists());

    // A fault in a field that the model does not need is no error.
    write_coco(&sandbox, [json!({"segmentation": "none", "keypoints": [48, 24, 2, 0, 0, 0]})]);
    on_coco("pose").exits(0);
    write_coco(&sandbox, [json!({"keypoints": [48, 24, 2]})]);
    assert_says!(on_coco("pose").fails(1), "the model gives 2 keypoints, and the labels 1");
    Ok(())
}

fn a_confusion_matrix_is_drawn_for_any_number_of_classes() -> Outcome {
    for (classes, widths) in [(0, 500..900), (1, 500..900), (80, 2100..2600), (1500, 3100..3600)] {
        let mut scorer = Scorer::new((0..classes).map(|class| format!("kind {class}")));
        for class in 0..classes {
            let edges = [0.0, 0.0, 9.0, 9.0];
            let found = Detection::new(class - class % 2, 0.5, edges);
            scorer.add(&[TrueBox::new(class, edges)], &[found]).unwrap();
        }
        let (matrix, mut text) = (scorer.confusion_matrix(0.5), Vec::new());
        matrix.write_csv(&mut text).unwrap();
        assert_eq!(String::from_utf8(text).unwrap().lines().count(), classes + 2);
        assert!(widths.contains(&matrix.plot().width()), "{classes}");
        assert_eq!(scorer.scores().plot_f1().dimensions(), scorer.scores().plot().dimensions());
    }
    Ok(())
}
