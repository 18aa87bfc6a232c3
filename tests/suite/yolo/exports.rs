//! `--keep-folders`, `--save-boxes` and `--save-coco`.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{DETECT, METER, boxes, demo_jpeg, ffmpeg, files, names, plain, tasks, with_meter};
use crate::support::{Outcome, Run, Sandbox, assert_says, need, tests};

tests! {
    results_mirror_the_tree_and_never_collide,
    two_source_folders_keep_their_names,
    a_mirror_is_resumed_and_redone_within_its_source,
    a_mirror_loses_no_source_or_true_label,
    the_tables_hold_the_boxes_of_the_json,
    frames_have_their_times_and_ids_in_the_tables,
    a_stream_has_boxes_but_no_dataset,
    the_tables_keep_other_sources_and_replace_their_own,
    a_job_is_not_resumed_with_other_exports,
    pycocotools_reads_the_dataset_of_each_task,
}

const RED: [u8; 3] = [200, 0, 0];
const LIME: [u8; 3] = [0, 200, 0];
const EXP: &str = "runs/detect/exp";
const TABLES: &str = "--save-boxes --save-coco --nosave";

fn pictures(sandbox: &Sandbox, paths: &str, colour: [u8; 3]) {
    paths.split(' ').for_each(|path| plain(sandbox, path, colour, (64, 64)));
}

fn mirror(sandbox: &Sandbox, flags: &str) -> Run {
    sandbox.run(&format!("{METER} --keep-folders --save-txt --source {flags}"))
}

fn dataset(sandbox: &Sandbox, folder: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(folder).join("coco.json")).unwrap()).unwrap()
}

/// One key of each object in a list, with spaces between.
fn column(list: &Value, key: &str) -> String {
    let text = |it: &Value| it[key].as_str().map_or(it[key].to_string(), String::from);
    Vec::from_iter(list.as_array().unwrap().iter().map(text)).join(" ")
}

/// The rows of a `boxes.csv` that has no commas in its cells.
fn rows(sandbox: &Sandbox, folder: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(sandbox.path(folder).join("boxes.csv")).unwrap();
    let text =
        text.strip_prefix("image,frame,seconds,id,class,name,confidence,left,top,right,bottom\r\n");
    text.unwrap().lines().map(|row| row.split(',').map(String::from).collect()).collect()
}

fn results_mirror_the_tree_and_never_collide() -> Outcome {
    let sandbox = with_meter();
    let sources = "a.jpg a.png a.txt/a.jpg crops/a.jpg labels/a.jpg labels_/a.jpg x/labels/a.jpg";
    sources.split(' ').for_each(|path| pictures(&sandbox, &format!("in/{path}"), RED));
    mirror(&sandbox, "in --save-crop --save-coco").exits(0);
    let stems = "a a.png a.txt_/a crops_/a labels_/a labels__/a x/labels/a".split(' ');
    let mut expected = vec!["coco.json".to_owned()];
    for stem in stems {
        expected.extend([format!("labels/{stem}.txt"), format!("crops/class0/{stem}.jpg")]);
        expected.push(if stem == "a.png" { stem.into() } else { format!("{stem}.jpg") });
    }
    expected.sort();
    assert_eq!(names(&sandbox.path(EXP)), expected);
    assert_eq!(column(&dataset(&sandbox, EXP)["images"], "file_name"), sources);

    // A flat run's dataset leads to its pictures too.
    sandbox.run(&format!("{METER} --source in/**/* --save-coco --name flat")).exits(0);
    assert_eq!(dataset(&sandbox, "runs/detect/flat"), dataset(&sandbox, EXP));
    Ok(())
}

fn two_source_folders_keep_their_names() -> Outcome {
    let sandbox = with_meter();
    pictures(&sandbox, "in/day/x/a.png in/night/x/a.png", RED);
    sandbox.write("list.txt", "in/day/x/a.png\nin/day/../night/x/a.png\n");
    let both = ["day/x/a.txt", "night/x/a.txt"];
    for (name, sources, expected) in [
        ("two", "in/day in/night", &both[..]),
        ("list", "list.txt", &both),
        ("glob", "in/d*/**/*.png", &both[..1]),
        ("up", "in/night/../day", &["x/a.txt"]),
    ] {
        mirror(&sandbox, &format!("{sources} --name {name}")).exits(0);
        assert_eq!(names(&sandbox.path(format!("runs/detect/{name}/labels"))), expected);
    }
    Ok(())
}

fn a_mirror_is_resumed_and_redone_within_its_source() -> Outcome {
    let sandbox = with_meter();
    pictures(&sandbox, "in/images/a.png in/x/b.png", RED);
    let run = |flags: &str| mirror(&sandbox, &format!("in --project in/runs --save-crop {flags}"));
    run("--resume").exits(0);
    pictures(&sandbox, "in/x/b.jpg", RED);
    assert_says!(
        run("--resume").exits(0).stderr,
        "4 files in folders of results",
        "Skipping 2 of 3"
    );
    pictures(&sandbox, "in/x/b.png", LIME);
    run("--exist-ok").exits(0);
    let saved = files(&sandbox.path("in/runs/exp"));
    assert!(saved["labels/x/b.txt"][0] == b'1' && saved["labels/x/b.jpg.txt"][0] == b'0');
    let crops = ["class0/images/a.jpg", "class0/x/b.jpg.jpg", "class1/x/b.jpg"];
    assert_eq!(names(&sandbox.path("in/runs/exp/crops")), crops);
    Ok(())
}

fn a_mirror_loses_no_source_or_true_label() -> Outcome {
    let sandbox = with_meter();
    pictures(&sandbox, "set/images/old/a.png set/images/new/a.png copy/images/old/a.png", RED);
    sandbox.write("set/labels/old/a.txt", "2 0.5 0.5 0.25 0.25\n");
    sandbox.write("set/coco.json", r#"{"images":[],"annotations":[],"categories":[]}"#);
    let before = files(&sandbox.path("set"));
    let into_set =
        |flags: &str| mirror(&sandbox, &format!("{flags} --project . --name set --exist-ok"));
    for (flags, why) in [
        ("set", "replace the source"),
        ("copy", "holds a dataset"),
        ("set/images --nosave", "replace the labels"),
        ("copy/images --nosave", "replace the labels"),
        ("set/images/new --nosave --save-coco", "coco.json was not written by yolo-infer"),
    ] {
        assert_says!(into_set(flags).fails(1), why);
        assert!(files(&sandbox.path("set")) == before, "{flags}");
    }
    into_set("set/images/n*/* --nosave").exits(0);
    assert_eq!(names(&sandbox.path("set/labels")), ["new/a.txt", "old/a.txt"]);

    // A subfolder of the results is a link to the sources.
    fs::create_dir(sandbox.path("out")).unwrap();
    sandbox.link("out/old", sandbox.path("set/images/old"));
    let line =
        format!("{METER} --keep-folders --source set/images --project . --name out --exist-ok");
    assert_says!(sandbox.run(&line).fails(1), "out/old is a link");
    assert!(files(&sandbox.path("set"))["images/old/a.png"] == before["images/old/a.png"]);
    Ok(())
}

fn the_tables_hold_the_boxes_of_the_json() -> Outcome {
    let sandbox = with_meter();
    sandbox.write("data.yaml", r#"names: ['=1+1', '猫', 'b', "\"c\"\n"]"#);
    sandbox.write("in/-a.jpg", demo_jpeg());
    pictures(&sandbox, "in/empty.png", [0; 3]);
    let run = sandbox.run(&format!("{DETECT} --source in --data data.yaml --json {TABLES}"));
    let (line, coco) = (run.exits(0).json_lines().remove(0), dataset(&sandbox, EXP));
    assert_eq!(column(&coco["categories"], "name"), "=1+1 猫 b \"c\"\n");
    assert_eq!(coco["images"][0]["file_name"], "-a.jpg");
    assert_eq!(
        coco["images"][1],
        json!({"id": 2, "file_name": "empty.png", "width": 64, "height": 64})
    );
    assert_eq!(column(&coco["annotations"], "id"), "1 2 3 4 5 6 7");

    let mut csv = String::new();
    for (found, annotation) in boxes(&line).iter().zip(coco["annotations"].as_array().unwrap()) {
        let numbers = |list: &Value| [0, 1, 2, 3].map(|at| list[at].as_f64().unwrap());
        let ([left, top, right, bottom], [x, y, width, height]) =
            (numbers(&found["box"]), numbers(&annotation["bbox"]));
        let (class, score) =
            (found["class"].as_u64().unwrap(), annotation["score"].as_f64().unwrap());
        assert!(
            (x, y) == (left, top) && (x + width - right).abs() + (y + height - bottom).abs() < 1e-6
        );
        assert!((annotation["area"].as_f64().unwrap() - width * height).abs() < 0.01);
        assert!((found["confidence"].as_f64().unwrap() - score).abs() < 1e-5);
        assert!(annotation["category_id"] == class + 1 && annotation["image_id"] == 1);
        let name = ["'=1+1", "猫", "b", "\"\"\"c\"\"\n\""][class as usize];
        csv += &format!("'-a.jpg,,,,{class},{name},{score},{left},{top},{right},{bottom}\r\n");
    }
    let saved = fs::read_to_string(sandbox.path(EXP).join("boxes.csv")).unwrap();
    assert_eq!(saved.split_once("\r\n").unwrap().1, csv);
    Ok(())
}

fn frames_have_their_times_and_ids_in_the_tables() -> Outcome {
    let sandbox = with_meter();
    pictures(&sandbox, "red.png", RED);
    fs::create_dir_all(sandbox.path("in/x")).unwrap();
    let track =
        "yolo-infer track --device cpu --weights meter.onnx --source in --project runs/detect";
    let track = format!("{track} --keep-folders --save-txt --save-boxes --save-coco");
    for count in [3, 2] {
        ffmpeg(&sandbox, &format!("-loop 1 -framerate 4 -i red.png -frames:v {count} in/x/a.mp4"))?;
        sandbox.run(&format!("{track} --exist-ok")).exits(0);
    }
    let saved = ["boxes.csv", "coco.json", "labels/x/a_1.txt", "labels/x/a_2.txt", "x/a.mp4"];
    assert_eq!(names(&sandbox.path(EXP)), saved);
    let starts = Vec::from_iter(rows(&sandbox, EXP).iter().map(|row| row[..6].join(",")));
    assert_eq!(starts, ["x/a.mp4,1,0,1,0,class0", "x/a.mp4,2,0.25,1,0,class0"]);
    let coco = dataset(&sandbox, EXP);
    let image = json!({"id": 2, "file_name": "x/a_2.jpg", "width": 64, "height": 64, "video": "x/a.mp4", "frame": 2, "seconds": 0.25});
    assert_eq!(coco["images"].as_array().unwrap()[1..], [image]);
    assert_eq!(column(&coco["annotations"], "track_id"), "1 1");

    fs::remove_dir_all(sandbox.path(EXP).join(".resume")).unwrap();
    let said = sandbox.run(&format!("{track} --resume --nosave --name ./exp")).fails(1);
    assert_says!(said, "results for x/a.mp4");
    Ok(())
}

fn a_stream_has_boxes_but_no_dataset() -> Outcome {
    need::program("gst-launch-1.0")?;
    let sandbox = with_meter();
    sandbox.write(
        "door.streams",
        "videotestsrc is-live=true pattern=red ! video/x-raw,width=64,height=64",
    );
    let line = format!("{METER} --source door.streams --nosave --json --save-boxes");
    assert_says!(sandbox.run(&format!("{line} --save-coco")).fails(2), "is a stream with no end");
    let mut run = crate::support::background::Background::start(&mut sandbox.command(&line));
    (0..3).for_each(|_| _ = run.until("\"frame\""));
    let lines = run.stop(libc::SIGTERM).exits(143).json_lines();
    let rows = rows(&sandbox, EXP);
    assert_eq!(rows.len(), lines.len());
    assert_eq!(rows[2][2].parse().ok(), lines[2]["timestamp"].as_f64());
    Ok(())
}

fn the_tables_keep_other_sources_and_replace_their_own() -> Outcome {
    let sandbox = with_meter();
    let export =
        |flags: &str| sandbox.run(&format!("{METER} {TABLES} --name ./exp --source {flags}"));
    let contents = || {
        let coco = dataset(&sandbox, EXP);
        let [images, classes] =
            ["image_id", "category_id"].map(|key| column(&coco["annotations"], key));
        let rows =
            Vec::from_iter(rows(&sandbox, EXP).iter().map(|row| format!("{}:{}", row[0], row[4])));
        [column(&coco["images"], "file_name"), images, classes, rows.join(" ")]
    };
    pictures(&sandbox, "a.png b.png", RED);
    pictures(&sandbox, "c.png", LIME);
    export("a.png b.png").exits(0);
    export("c.png --resume").exits(0);
    assert_eq!(contents(), ["a.png b.png c.png", "1 2 3", "1 1 2", "a.png:0 b.png:0 c.png:1"]);
    pictures(&sandbox, "a.png", [0; 3]);
    export("a.png --exist-ok").exits(0);
    assert_eq!(contents(), ["b.png c.png a.png", "1 2", "1 2", "b.png:0 c.png:1"]);

    // Names from two folders could be taken for each other.
    pictures(&sandbox, "day/e.png", RED);
    assert_says!(export("day --resume").fails(1), "names its images from another folder");

    // One dataset cannot have two lists of categories.
    pictures(&sandbox, "d.png", RED);
    sandbox.write("names.txt", "red\nlime\nblue\n");
    assert_says!(export("d.png --data names.txt --resume").fails(1), "other classes");
    export("d.png --data names.txt --exist-ok").exits(0);
    assert_eq!(contents()[0], "d.png");
    Ok(())
}

fn a_job_is_not_resumed_with_other_exports() -> Outcome {
    let sandbox = with_meter();
    pictures(&sandbox, "in/x/a.png in/y/b.png", RED);
    for flag in ["--keep-folders", "--save-boxes", "--save-coco"] {
        for (name, first, second) in [("on", "", flag), ("off", flag, "")] {
            let run = |more| {
                sandbox.run(
                    format!("{METER} --source in/x --resume --name {name}{flag} {more}").trim(),
                )
            };
            run(first).exits(0);
            assert_says!(run(second).fails(1), format!("another {flag}"));
        }
    }
    for (list, code) in [("in/x/a.png", 0), ("in/x/a.png\nin/y/b.png", 1)] {
        sandbox.write("list.txt", list);
        let said = mirror(&sandbox, "list.txt --resume").exits(code).stderr;
        assert_eq!(said.contains("another top folder"), code == 1, "{said}");
    }
    Ok(())
}

/// Prints a dataset's first annotation and its category, with the count of pixels in its mask. It also
/// scores the dataset against itself.
const LOAD: &str = "
import contextlib, json, sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
with contextlib.redirect_stdout(sys.stderr):
    coco = COCO(sys.argv[1])
    scores = COCOeval(coco, coco.loadRes(COCO(sys.argv[1]).dataset['annotations']), 'bbox')
    scores.evaluate(), scores.accumulate(), scores.summarize()
first = coco.anns[1]
pixels = int(coco.annToMask(first).sum()) if first['segmentation'] else None
print(json.dumps(first | {'pixels': pixels, 'category': coco.cats[first['category_id']], 'map': round(scores.stats[0], 6)}))
";

fn pycocotools_reads_the_dataset_of_each_task() -> Outcome {
    let sandbox = tasks::with_models();
    let export = |model: &str, flags: &str| {
        sandbox.run(&format!(
            "{DETECT} --weights {model}.onnx --source wide.png --name {model} {flags}"
        ))
    };
    for flag in ["--save-boxes", "--save-coco"] {
        assert_says!(export("classify", flag).fails(2), "a classifier gives no boxes");
    }
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with pycocotools")?;
    let dog = json!({"id": 2, "name": "dog", "supercategory": "", "keypoints": ["1", "2"], "skeleton": []});
    for (model, expected) in [
        (
            "segment",
            json!({"segmentation": [[32.0, 16.0, 32.0, 46.0, 62.0, 46.0, 62.0, 16.0]], "area": 900.0, "pixels": 900}),
        ),
        (
            "pose",
            json!({"keypoints": [48.0, 24.0, 2, 128.0, 0.0, 0], "num_keypoints": 1, "category": dog}),
        ),
        (
            "obb",
            json!({"bbox": [48.0, 0.0, 32.0, 64.0], "area": 2048.0, "pixels": 2048, "iscrowd": 0}),
        ),
    ] {
        export(model, TABLES).exits(0);
        let mut command = sandbox.prepare(Command::new(&python));
        let first = Run::of(command.args(["-c", LOAD, &format!("runs/detect/{model}/coco.json")]))
            .exits(0)
            .json();
        assert_eq!([&first["map"], &first["score"]], [1.0, 0.75]);
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&first[key], value, "{model}");
        }
    }
    Ok(())
}
