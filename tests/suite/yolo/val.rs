//! `yolo-infer val`.

use std::{fs, process::Command};

use serde_json::{Value, json};
use yolo_infer::{
    Backend, Detector, Thresholds,
    eval::{Dataset, ValidationSet},
    pipeline,
};

use super::{DETECT, SHAPES, names, plain, sandbox, with_meter};
use crate::support::{Outcome, Run, Sandbox, Skip, assert_says, labels, need, repository, tests};

tests! {
    each_model_scores_as_the_reference_does,
    the_evaluator_matches_pycocotools,
    label_files_and_coco_json_give_the_same_scores,
    the_library_gives_the_commands_scores,
    bad_labels_are_named,
    annotations_as_tools_write_them_score_alike_or_are_refused,
    no_labelled_picture_is_left_out_of_a_score,
    a_dataset_may_number_the_models_classes_otherwise,
}

pub fn on_coco(sandbox: &Sandbox, flags: &str) -> Result<Value, Skip> {
    let mut command = sandbox.command(&format!("yolo-infer val --json {flags}"));
    command.arg("--source").arg(need::data("coco/images")?);
    Ok(Run::of(command.arg("--annotations").arg(need::data("coco/instances.json")?))
        .exits(0)
        .json())
}

pub fn check_reference(device: &str) -> Outcome {
    let reference: Value =
        serde_json::from_slice(&fs::read(need::data("reference/map.json")?).unwrap()).unwrap();
    let sandbox = sandbox();
    for (model, expected) in reference["models"].as_object().unwrap() {
        sandbox.link(model, need::data(&format!("models/{model}"))?);
        let scores = on_coco(&sandbox, &format!("--device {device} --weights {model}"))?;
        for (ours, theirs) in [("map", "mAP"), ("map50", "mAP50")] {
            let [got, wanted] = [&scores[ours], &expected[theirs]].map(|n| n.as_f64().unwrap());
            println!("{model} on {device}: {ours} {got:.4}, and the reference {wanted}");
            assert!((got - wanted).abs() <= 0.003);
        }
    }
    Ok(())
}

fn each_model_scores_as_the_reference_does() -> Outcome {
    check_reference("cpu")
}

fn the_evaluator_matches_pycocotools() -> Outcome {
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with pycocotools")?;
    let sandbox = sandbox();
    sandbox.link("n.onnx", need::data("models/yolov5n-dynamic.onnx")?);
    let ours = on_coco(&sandbox, "--device cpu --weights n.onnx --imgsz 320")?;
    let mut command = Command::new(python);
    command.arg(repository("tools/yolo/score.py")).arg(need::data("coco/instances.json")?);
    let theirs =
        Run::of(command.arg(sandbox.path("runs/val/exp/n_predictions.json"))).exits(0).json();

    let overall = ["map", "map50", "map75", "map_small", "map_medium", "map_large"];
    let classes = ours["classes"].as_array().unwrap().iter();
    let pairs = classes
        .map(|class| (&class["map"], &theirs["classes"][class["name"].as_str().unwrap()]))
        .chain(overall.map(|name| (&ours[name], &theirs[name])));
    let gaps: Vec<_> =
        pairs.map(|(a, b)| (a.as_f64().unwrap() - b.as_f64().unwrap()).abs()).collect();
    let worst = gaps.iter().copied().fold(0.0, f64::max);
    println!("the scores differ from those of pycocotools by at most {worst:.1e}");
    assert!(gaps.len() == 86 && worst < 1e-4 && ours["map"].as_f64() > Some(0.1));
    Ok(())
}

const YAML: &str =
    "\u{feff}path: scenes\r\nval: images\r\n\r\nnames: [circle, square, triangle, star]\r\n";

fn label_files_and_coco_json_give_the_same_scores() -> Outcome {
    let (sandbox, scenes) = (sandbox(), repository("tests/data/scenes"));
    sandbox.link("scenes", &scenes).write("data.yaml", YAML);
    let val = |flags: &str| sandbox.run(&format!("yolo-infer val --device cpu {flags}")).exits(0);
    let from_labels = val("--data data.yaml --json").json();
    assert!(from_labels["map50"].as_f64() > Some(0.99) && from_labels["instances"] == 37);
    let matrix = ["confusion_matrix.csv", "confusion_matrix.png"];
    assert_eq!(
        names(&sandbox.path("runs/val/exp")),
        ["F1_curve.png", "PR_curve.png", matrix[0], matrix[1], "demo_predictions.json"]
    );
    let counts = fs::read_to_string(sandbox.path("runs/val/exp").join(matrix[0])).unwrap();
    assert_says!(counts, "True,circle,square,triangle,star,background\r\ncircle,", "\nbackground,");
    assert!(image::open(sandbox.path("runs/val/exp/PR_curve.png")).unwrap().width() > 600);

    // The categories are in another order than the model's classes.
    let (mut images, mut annotations) = (Vec::new(), Vec::new());
    for (id, name) in names(&scenes.join("images")).iter().enumerate() {
        let (width, height) = image::image_dimensions(scenes.join("images").join(name)).unwrap();
        images.push(json!({"id": id, "file_name": name}));
        for label in labels::read(&scenes.join("labels").join(name).with_extension("txt")) {
            let [x, y, w, h] =
                [1, 2, 3, 4].map(|at| label[at] * f64::from([height, width][at % 2]));
            let (bbox, category) = ([x - w / 2.0, y - h / 2.0, w, h], 9 - label[0] as u32);
            annotations.push(json!({"image_id": id, "category_id": category, "bbox": bbox}));
        }
    }
    let categories = [(9, "circle"), (8, "square"), (7, "triangle"), (6, "star")]
        .map(|(id, name)| json!({"id": id, "name": name}));
    let coco = json!({"images": images, "annotations": annotations, "categories": categories});
    sandbox.write("coco.json", coco.to_string());
    let from_json = val("--source scenes/images --annotations coco.json --json").json();
    for name in ["map", "map75", "precision", "recall"] {
        let gap = from_json[name].as_f64().unwrap() - from_labels[name].as_f64().unwrap();
        assert!(gap.abs() < 1e-6, "{name}");
    }
    let [best, f1] = ["confidence", "f1"].map(|key| from_labels[key].as_f64().unwrap());
    let best = format!("threshold for boxes is {best:.3}, with a mean F1 of {f1:.3}");
    assert_says!(val("--data data.yaml").stdout, "mAP50-95", "  all ", "  triangle ", best);
    Ok(())
}

fn the_library_gives_the_commands_scores() -> Outcome {
    let sandbox = sandbox();
    sandbox.link("scenes", repository("tests/data/scenes")).write("data.yaml", YAML);
    let dataset = Dataset::read(&sandbox.path("data.yaml")).unwrap();
    let set = ValidationSet::find(&dataset.images("val").unwrap()).unwrap().with_dataset(&dataset);
    let options = Detector::builder().backend(Backend::Cpu).batch(2);
    let mut detector = options.open(repository("yolo-infer/demo/shapes.onnx")).unwrap();
    for (flag, is_single) in [("", false), (" --single-cls", true)] {
        let scores = set.clone().single_class(is_single).score(&mut detector).unwrap();
        let val = format!("yolo-infer val --device cpu --data data.yaml --json{flag}");
        assert_eq!(
            sandbox.run(&val).exits(0).stdout.trim(),
            serde_json::to_string(&scores).unwrap()
        );
        assert!(scores.all.map50 > 0.99 && scores.all.instances == 37);
    }

    sandbox.write("bad/images/a.jpg", "no picture");
    sandbox.write("bad/labels/a.txt", "0 .5 .5 .1 .1");
    let scored = ValidationSet::find(&[sandbox.path("bad/images")]).unwrap().score(&mut detector);
    assert!(matches!(scored, Err(pipeline::Error::Picture { .. })), "{scored:?}");
    assert_eq!(detector.thresholds(), &Thresholds::default());
    Ok(())
}

fn bad_labels_are_named() -> Outcome {
    let sandbox = sandbox();
    sandbox.write("scenes/images/a.jpg", super::demo_jpeg());
    sandbox.write("data.yaml", YAML);
    let fails = |flags: &str| sandbox.run(&format!("yolo-infer val --device cpu {flags}")).fails(1);
    assert_says!(fails("--data data.yaml"), "no image has a label file");
    assert_says!(fails("--data data.yaml --task test"), "names no test images");
    sandbox.write("scenes/labels/a.txt", "0 .5 .5 .1 .1\n0 320 240 10 10\n");
    assert_says!(fails("--data data.yaml"), "a.txt: line 2 has a number outside 0 to 1");
    sandbox.write("list.json", "[]");
    assert_says!(fails("--source scenes/images --annotations list.json"), "list.json");
    assert!(!sandbox.path("runs").exists());
    Ok(())
}

const VAL: &str = "yolo-infer val --device cpu --weights meter.onnx --json";

fn annotations_as_tools_write_them_score_alike_or_are_refused() -> Outcome {
    let sandbox = with_meter();
    plain(&sandbox, "images/a.png", [200, 0, 0], (64, 64));
    plain(&sandbox, "images/b.png", [250, 0, 0], (64, 64));
    sandbox.write("names.txt", "red\ngreen\nblue");
    let image = |id, name| json!({"id": id, "file_name": name, "width": 64, "height": 64});
    let truth = |id, crowd| json!({"image_id": id, "category_id": 1, "bbox": [12, 12, 40, 40], "iscrowd": crowd, "area": 0});
    let clean = json!({
        "images": [image(1, "a.png"), image(2, "b.png")],
        "annotations": [truth(1, 0), truth(2, 1)],
        "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}],
    });
    let val = |place: &str, value: Value| {
        let mut file = clean.clone();
        *file.pointer_mut(place).unwrap() = value;
        sandbox.write("coco.json", file.to_string());
        sandbox.run(&format!("{VAL} --data names.txt --source images --annotations coco.json"))
    };
    for (place, value) in [
        ("/annotations/0/image_id", json!("1")),
        ("/images/0/id", json!(1.0)),
        ("/annotations/0/category_id", json!("1")),
        ("/annotations/1/iscrowd", json!(1.0)),
        ("/annotations/1/iscrowd", json!("1")),
        ("/annotations/1/iscrowd", json!(true)),
    ] {
        let scores = val(place, value).exits(0).json();
        assert!(
            scores["instances"] == 1
                && scores["images"] == 2
                && scores["map"] == 1.0
                && scores["map_medium"] == 1.0,
            "{place}"
        );
    }
    let boxed = |bbox| json!([{"image_id": 1, "category_id": 1, "bbox": bbox}]);
    for (place, value, why) in [
        ("/annotations/1/iscrowd", json!("yes"), "not 0 or 1"),
        ("/annotations", boxed([0.2, 0.2, 0.6, 0.6]), "in fractions"),
        ("/annotations", boxed([30.0, 30.0, 60.0, 60.0]), "pairs of corners"),
        ("/annotations", boxed([40.0, 20.0, 40.0, 20.0]), "their centres"),
        ("/images/1/file_name", json!("B.jpg"), "b.png is annotated as B.jpg"),
        ("/categories/1/id", json!("1"), "have one id"),
        ("/images/1/file_name", json!("a.png"), "two of its images"),
        ("/images/0/width", json!(128), "annotated as 128x64"),
    ] {
        assert_says!(val(place, value).fails(1), why);
    }
    Ok(())
}

fn no_labelled_picture_is_left_out_of_a_score() -> Outcome {
    let sandbox = with_meter();
    let truth = "0 0.5 0.5 0.625 0.625";
    plain(&sandbox, "images/a.png", [200, 0, 0], (64, 64));
    ["labels/a.txt", "labels/b.txt"].iter().for_each(|name| _ = sandbox.write(name, truth));
    let yaml = "val: old\nval: images\nnc: 9\nnames: [red, green, blue]";
    sandbox.write("data/set.yaml", yaml);
    let val = || sandbox.run(&format!("{VAL} --data data/set.yaml --task speed"));
    for (name, why) in
        [("b.gif", "b.gif has true"), ("b.dng", "b.dng has true"), ("b.jpg", "empty")]
    {
        let path = sandbox.write(format!("images/{name}"), "");
        let run = val();
        assert_eq!(run.stdout, "");
        assert_says!(run.fails(1), why);
        fs::remove_file(path).unwrap();
    }
    let run = val().exits(0);
    assert_eq!(run.json()["map"], 1.0);
    assert_says!(run.stderr, "no picture for 1 label file", "b.txt");
    fs::remove_file(sandbox.path("labels/b.txt")).unwrap();

    plain(&sandbox, "images/night/c.png", [200, 0, 0], (64, 64));
    for stray in ["labels/c.txt", "images/night/c.txt", "Labels/night/c.txt", "labels/night/c.TXT"]
    {
        let path = sandbox.write(stray, truth);
        assert_says!(val().fails(1), stray, "rename that to", "labels/night/c.txt");
        fs::remove_file(path).unwrap();
    }
    sandbox.write("data/set.yaml", yaml.replace("images", "[images, ./images/night]"));
    assert_eq!(val().exits(0).json()["images"], 2);
    plain(&sandbox, "data/images/a.png", [200, 0, 0], (64, 64));
    assert_says!(val().fails(1), "may mean");
    Ok(())
}

fn a_dataset_may_number_the_models_classes_otherwise() -> Outcome {
    let sandbox = sandbox();
    let found = sandbox.run(&format!("{DETECT} --save-txt --nosave")).exits(0);
    assert_says!(found.stderr, SHAPES);
    let found = fs::read_to_string(sandbox.path("runs/detect/exp/labels/shapes.txt")).unwrap();
    sandbox.write("images/a.jpg", super::demo_jpeg());
    let own = ["circle", "square", "triangle", "star"];
    for names in [&["circle", "square", "star", "triangle"][..], &["star", "square"]] {
        let renumber = |line: &str| {
            let name = own[line[..1].parse::<usize>().unwrap()];
            Some(format!("{}{}\n", names.iter().position(|it| *it == name)?, &line[1..]))
        };
        sandbox.write("labels/a.txt", String::from_iter(found.lines().filter_map(renumber)));
        sandbox.write("set.yaml", format!("val: images\nnames: {names:?}"));
        let run = sandbox.run("yolo-infer val --device cpu --data set.yaml --json").exits(0);
        assert_eq!(run.json()["map50"], 1.0);
        assert_says!(
            sandbox.run(&format!("{DETECT} --data set.yaml")).fails(1),
            "leave out --data"
        );
    }
    sandbox.write("names.txt", "circle\nsquare\nstar\ntriangle");
    assert_says!(sandbox.run(&format!("{DETECT} --data names.txt")).exits(0).stderr, "3 stars");
    Ok(())
}
