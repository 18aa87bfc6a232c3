//! Masks, poses, rotated boxes and classes.

use std::fs;

use serde_json::json;
use yolo_infer::{Backend, Detector, Frame, PixelFormat, Shape, Task, render::colour_of};

use super::{DETECT, boxes, plain, sandbox};
use crate::support::{
    Outcome, Sandbox, assert_says, need,
    onnx::{F32, I64, Model},
    shapes, tests,
};

tests! {
    each_task_has_its_label_lines_and_its_json,
    each_task_is_drawn,
    the_library_gives_each_task_its_shape,
    a_model_with_no_metadata_is_told_its_task,
    a_classifier_is_not_tracked_or_cropped,
    real_models_agree_with_ultralytics,
}

/// The made-up models of [`with_models`].
pub const MODELS: [&str; 7] =
    ["segment", "segment-list", "pose", "pose-list", "obb", "obb-list", "classify"];

/// A model for 64 x 64 pixels and two classes, whose outputs are constant.
fn constant_model(task: Option<&str>, outputs: &[(&[i64], Vec<f32>)]) -> Model {
    let mut model = Model::default()
        .input("images", F32, &[1, 3, 64, 64])
        .constant("zero", F32, &[], &[0.0_f32])
        .constant("one", I64, &[1], &[1_i64])
        .node("ReduceMean", &["images"], "mean")
        .node("Reshape", &["mean", "one"], "flat")
        .node("Mul", &["flat", "zero"], "nothing");
    if let Some(task) = task {
        model = model.metadata("task", task).metadata("names", "{0: 'cat', 1: 'dog'}");
    }
    for (index, (shape, values)) in outputs.iter().enumerate() {
        let (name, output) = (format!("values{index}"), format!("output{index}"));
        let extents = Vec::from_iter(shape.iter().map(|extent| *extent as u64));
        model = model
            .constant(&name, F32, &extents, values)
            .node("Add", &[&name, "nothing"], &output)
            .output(&output, F32, shape);
    }
    model
}

/// The 84 rows of a plain export, as columns. Each row is a centred box, two scores and `extras`. A dog
/// is in the middle, and a fainter box of it beside that.
fn table(extras: &[f32]) -> ([i64; 3], Vec<f32>) {
    let row = |index: usize| {
        let (shift, score) = [(0.0, 0.75), (1.0, 0.5)].get(index).copied().unwrap_or((0.0, 0.0));
        [&[32.0 + shift, 32.0, 32.0, 16.0, 0.0, score], extras].concat()
    };
    let columns = 6 + extras.len();
    ([1, columns as i64, 84], (0..columns * 84).map(|at| row(at % 84)[at / 84]).collect())
}

/// A sandbox with a model of each task, plain and end to end, and the grey picture `wide.png`. That has
/// 128 x 64 pixels, so it fills rows 16 to 47 of the input.
pub fn with_models() -> Sandbox {
    let sandbox = sandbox();
    plain(&sandbox, "wide.png", [100; 3], (128, 64));
    // The first plane is positive left of the middle.
    let planes = Vec::from_iter((0..512).map(|at| if at % 16 < 8 { 1.0 } else { -1.0 }));
    let masks = [(&[1, 2, 16, 16][..], planes)];
    for (task, numbers, extras, others) in [
        ("segment", [16.0, 24.0, 48.0, 40.0], &[1.0, 0.0][..], &masks[..]),
        ("pose", [16.0, 24.0, 48.0, 40.0], &[24.0, 28.0, 0.75, 80.0, 8.0, 0.25], &[]),
        ("obb", [32.0, 32.0, 32.0, 16.0], &[std::f32::consts::FRAC_PI_2], &[]),
    ] {
        let (shape, values) = table(extras);
        let mut list = [&numbers[..], &[0.75, 1.0], extras].concat();
        list.resize(10 * list.len(), 0.0);
        let list_shape = [1, 10, shape[1]];
        for (ending, first) in [("", (&shape[..], values)), ("-list", (&list_shape, list))] {
            let model = constant_model(Some(task), &[&[first], others].concat());
            sandbox.write(
                format!("{task}{ending}.onnx"),
                model.metadata("kpt_shape", "[2, 3]").bytes(),
            );
        }
    }
    sandbox.write(
        "classify.onnx",
        constant_model(Some("classify"), &[(&[1, 2], vec![0.25, 0.75])]).bytes(),
    );
    sandbox
}

fn each_task_has_its_label_lines_and_its_json() -> Outcome {
    let sandbox = with_models();
    for model in MODELS {
        let flags = format!("--weights {model}.onnx --source wide.png --name {model}");
        let line =
            sandbox.run(&format!("{DETECT} {flags} --save-txt --save-conf --json")).exits(0).json();
        let (label, object) = match model.trim_end_matches("-list") {
            "segment" => (
                "1 0.25 0.25 0.25 0.71875 0.484375 0.71875 0.484375 0.25 0.75\n",
                json!({"box": [32.0, 16.0, 96.0, 48.0], "polygon": [[32.0, 16.0], [32.0, 46.0], [62.0, 46.0], [62.0, 16.0]]}),
            ),
            "pose" => (
                "1 0.5 0.5 0.5 0.5 0.375 0.375 0.75 1 0 0.25 0.75\n",
                json!({"box": [32.0, 16.0, 96.0, 48.0], "keypoints": [[48.0, 24.0, 0.75], [128.0, 0.0, 0.25]]}),
            ),
            "obb" => (
                "1 0.375 1 0.625 1 0.625 ",
                json!({"box": [48.0, 0.0, 80.0, 64.0], "polygon": [[48.0, 64.0], [80.0, 64.0], [80.0, 0.0], [48.0, 0.0]]}),
            ),
            _ => ("0.75 dog\n0.25 cat\n", json!({"box": null})),
        };
        let saved =
            fs::read_to_string(sandbox.path(format!("runs/detect/{model}/labels/wide.txt")))
                .unwrap();
        assert!(saved.starts_with(label), "{model}: {saved}");
        assert_eq!(boxes(&line).len(), saved.lines().count());
        assert_eq!(boxes(&line).len(), if model == "classify" { 2 } else { 1 }, "{model}");
        for (key, value) in object.as_object().unwrap() {
            assert_eq!(&boxes(&line)[0][key], value, "{model}");
        }
    }
    Ok(())
}

fn each_task_is_drawn() -> Outcome {
    let sandbox = with_models();
    let drawn = |model: &str, flags: &str| {
        sandbox
            .run(&format!(
                "{DETECT} --weights {model}.onnx --source wide.png --name {model}{flags}"
            ))
            .exits(0);
        image::open(sandbox.path(format!("runs/detect/{model}/wide.png"))).unwrap().into_rgb8()
    };
    let [mask, pose, obb] = ["segment", "pose", "obb"].map(|model| drawn(model, " --hide-labels"));
    let (grey, dog) = ([100; 3], colour_of(1));
    assert!(![grey, dog].contains(&mask[(50, 30)].0) && mask[(70, 30)].0 == grey);
    // The second keypoint is too faint to be drawn.
    assert_eq!([pose[(48, 24)].0, pose[(127, 0)].0], [[255; 3], grey]);
    assert_eq!([obb[(48, 32)].0, obb[(64, 32)].0, obb[(32, 32)].0], [dog, grey, grey]);
    let classes = drawn("classify", "");
    assert_eq!(
        [classes[(0, 1)].0, classes[(0, 20)].0, classes[(0, 63)].0],
        [dog, colour_of(0), grey]
    );
    Ok(())
}

fn the_library_gives_each_task_its_shape() -> Outcome {
    let (sandbox, pixels) = (with_models(), vec![0; 128 * 64 * 3]);
    for (name, task) in &Task::ALL[1..] {
        let options = Detector::builder().backend(Backend::Cpu);
        let mut detector = options.open(sandbox.path(format!("{name}.onnx"))).unwrap();
        let found =
            detector.detect(Frame::new(&pixels, 128, 64, PixelFormat::Rgb).unwrap()).unwrap();
        assert_eq!((detector.task(), found[0].class), (*task, 1));
        match (task, &found[0].shape) {
            (Task::Segment, Shape::Mask(mask)) => assert_eq!(mask.area(), 32 * 32),
            (Task::Pose, Shape::Pose(keypoints)) => assert_eq!(keypoints[0].visibility, Some(0.75)),
            (Task::Obb, Shape::Rotated(rotated)) => assert_eq!(rotated.size, [64.0, 32.0]),
            (Task::Classify, Shape::Picture) => {
                assert_eq!(found[0].edges(), [0.0, 0.0, 128.0, 64.0])
            }
            other => panic!("{other:?}"),
        }
    }
    Ok(())
}

fn a_model_with_no_metadata_is_told_its_task() -> Outcome {
    let sandbox = with_models();
    let (shape, values) = table(&[1.5]);
    sandbox.write("bare.onnx", constant_model(None, &[(&shape, values)]).bytes());
    let run = |flags| sandbox.run(&format!("{DETECT} --source wide.png --nosave --json {flags}"));
    assert_says!(run("--weights bare.onnx").fails(1), "--model-task obb");
    let line = run("--weights bare.onnx --model-task obb").exits(0).json();
    assert_eq!(boxes(&line)[0]["rotated"], json!([64.0, 32.0, 64.0, 32.0, 1.5]));
    assert_says!(run("--weights pose.onnx --model-task obb").fails(1), "its task is pose, not obb");
    Ok(())
}

fn a_classifier_is_not_tracked_or_cropped() -> Outcome {
    let run = with_models()
        .run(&format!("{DETECT} --weights classify.onnx --source wide.png --save-crop"));
    assert_says!(run.fails(2), "a classifier gives no boxes");
    Ok(())
}

/// Runs each real model with `flags`, and asserts that at least `least` of its labels are the reference's.
pub fn agree_with_references(flags: &str, least: f64) -> Outcome {
    let sandbox = sandbox();
    let photos = fs::read_to_string(need::data("reference/task-photos.txt")?).unwrap();
    fs::create_dir(sandbox.path("photos")).unwrap();
    for name in photos.lines().map(|line| line.rsplit('/').next().unwrap()) {
        sandbox.link(&format!("photos/{name}"), need::data(&format!("coco/images/{name}"))?);
    }
    sandbox.link("images", need::data("images")?).link("aerial", need::data("aerial")?);
    let mut misses = Vec::new();
    for (model, task) in [
        ("yolo11n-dequantised", Task::Detect),
        ("yolo26n-dequantised", Task::Detect),
        ("yolov5n-seg", Task::Segment),
        ("yolov8n-seg-dequantised", Task::Segment),
        ("yolo11n-pose-dequantised", Task::Pose),
        ("yolo26n-obb-dequantised", Task::Obb),
        ("yolov8n-obb-random", Task::Obb),
        ("yolo26n-cls-dequantised", Task::Classify),
    ] {
        sandbox.link(&format!("{model}.onnx"), need::data(&format!("models/{model}.onnx"))?);
        let source = if model.starts_with("yolo26n-obb") { "aerial" } else { "images photos" };
        let saving = format!("--save-txt --save-conf --nosave --name {model}");
        let line =
            format!("yolo-infer detect {flags} --weights {model}.onnx --source {source} {saving}");
        sandbox.run(&line).exits(0);
        let reference = need::data(&format!("reference/{model}/labels"))?;
        let share = shapes::agreement(
            task,
            &reference,
            &sandbox.path(format!("runs/detect/{model}/labels")),
        );
        println!("{model} agrees with its reference, {flags}: {share:.4}");
        misses.extend((share < least || share.is_nan()).then_some(model));
    }
    assert!(misses.is_empty(), "{misses:?}");
    Ok(())
}

fn real_models_agree_with_ultralytics() -> Outcome {
    agree_with_references("--device cpu", 0.97)
}
