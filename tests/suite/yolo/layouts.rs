//! Each output layout, on graphs that tools/yolo/layouts.py derives from YOLOv5n.

use std::fs;

use image::imageops::FilterType;
use trt::Onnx;
use yolo_infer::{Detector, Frame, PixelFormat};

use super::{DETECT, boxes, sandbox};
use crate::support::{Outcome, Sandbox, Skip, assert_says, labels, need, tests};

tests! {
    each_layout_gives_the_plain_models_boxes,
    each_way_to_take_pixels_gives_the_plain_models_boxes,
    images_for_calibration_are_made_as_for_detection,
    other_models_are_refused_by_name,
    a_dynamic_model_takes_any_size,
}

/// The plain model's boxes in the photos, and then each layout's, on `device`.
pub fn check(device: &str, photos: usize) -> Outcome {
    let sandbox = with_layouts()?;
    let mut all: Vec<_> =
        fs::read_dir(need::data("coco/images")?).unwrap().map(|e| e.unwrap().path()).collect();
    all.sort();
    let list = all[..photos].iter().map(|path| format!("{}\n", path.display()));
    sandbox.write("photos.txt", list.collect::<String>());
    let detect = |name: &str, flags: &str| {
        let saving = format!("--source photos.txt --save-txt --save-conf --nosave --name {name}");
        sandbox.run(&format!("yolo-infer detect --device {device} {saving} {flags}")).exits(0);
        sandbox.path(format!("runs/detect/{name}/labels"))
    };
    let plain = detect("plain", "--weights n.onnx");
    let people = detect("people", "--weights n.onnx --classes person");
    let anchors =
        " --anchors 10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326,1,1,1,1,1,1";
    for (layout, flags, expected, least) in [
        ("older", "", &plain, 0.99),
        ("heads", "", &plain, 0.99),
        ("heads_nchw", "", &plain, 0.99),
        ("heads_nhwc", "", &plain, 0.99),
        ("four_heads", anchors, &plain, 0.99),
        ("p6", "", &plain, 0.99),
        ("nms_table", "", &plain, 0.99),
        ("nms_tensors", "", &plain, 0.99),
        ("deepstream", "", &plain, 0.99),
        ("deepstream_tensors", "", &plain, 0.99),
        ("fractions", "", &plain, 0.99),
        // Two objects may share a cell, and a person may be another class's runner-up.
        ("yolov8", "", &plain, 0.97),
        ("one_class", "", &people, 0.97),
        // These are padded with another grey.
        ("tensorrtx", "", &plain, 0.9),
        ("tensorrtx_v6", " --data coco.yaml", &plain, 0.9),
    ] {
        let found = detect(layout, &format!("--weights layouts/{layout}.onnx{flags}"));
        let share = labels::agreement(expected, &found);
        println!("{layout} agrees with the plain model on {device}: {share:.4}");
        assert!(share >= least, "{layout}");
    }
    Ok(())
}

/// The pictures are grey and square, or in colour and square, so that every way to take them shows
/// the model the same.
pub fn check_pixels(device: &str, layouts: &[&str], photos: usize) -> Outcome {
    let sandbox = with_layouts()?;
    let mut all: Vec<_> =
        fs::read_dir(need::data("coco/images")?).unwrap().map(|e| e.unwrap().path()).collect();
    all.sort();
    ["colour", "grey"].iter().for_each(|name| fs::create_dir(sandbox.path(name)).unwrap());
    for (number, path) in all[..photos].iter().enumerate() {
        let square = image::open(path).unwrap().resize_exact(480, 480, FilterType::Triangle);
        square.save(sandbox.path(format!("colour/{number}.bmp"))).unwrap();
        square.grayscale().save(sandbox.path(format!("grey/{number}.bmp"))).unwrap();
    }
    let detect = |device: &str, name: &str, flags: &str| {
        let saving = format!("--save-txt --save-conf --nosave --name {name}");
        sandbox.run(&format!("yolo-infer detect --device {device} {saving} {flags}")).exits(0);
        sandbox.path(format!("runs/detect/{name}/labels"))
    };
    let plain = |source| detect("cpu", source, &format!("--weights n.onnx --source {source}"));
    let (colour, grey) = (plain("colour"), plain("grey"));
    for &layout in layouts {
        let (source, expected, least) = match layout {
            "grey" => ("grey", &grey, 0.99),
            "to_255" => ("colour --pixels rgb255", &colour, 0.99),
            // Two objects may share a cell.
            "yolox" => ("colour", &colour, 0.97),
            _ => ("colour", &colour, 0.99),
        };
        let flags = format!("--weights layouts/{layout}.onnx --source {source}");
        let share = labels::agreement(expected, &detect(device, &format!("as_{layout}"), &flags));
        println!("{layout} on {device} agrees with the plain model on the CPU: {share:.4}");
        assert!(share >= least, "{layout}");
    }
    Ok(())
}

pub const PIXELS: [&str; 8] =
    ["rt_detr", "rt_detr_list", "yolox", "yolov7", "grey", "channels_last", "uint8", "to_255"];

fn each_way_to_take_pixels_gives_the_plain_models_boxes() -> Outcome {
    check_pixels("cpu", &PIXELS, 12)
}

pub fn with_layouts() -> Result<Sandbox, Skip> {
    let sandbox = sandbox();
    sandbox
        .link("n.onnx", need::data("models/yolov5n-fp32.onnx")?)
        .link("layouts", need::path("TRT_TEST_LAYOUTS", "layouts", "the derived models")?);
    Ok(sandbox)
}

fn each_layout_gives_the_plain_models_boxes() -> Outcome {
    check("cpu", 24)
}

fn images_for_calibration_are_made_as_for_detection() -> Outcome {
    let sandbox = with_layouts()?;
    let red = [255, 0, 0].repeat(8 * 4);
    let padding = 114.0 / 255.0;
    // The first channel at the top, in the middle and at the bottom.
    for (layout, expected) in
        [("older", [padding, 1.0, padding]), ("yolox", [0.0, 0.0, 114.0]), ("rt_detr", [1.0; 3])]
    {
        let onnx = Onnx::read(sandbox.path(format!("layouts/{layout}.onnx"))).unwrap();
        let mut letterbox = Detector::builder().letterbox(&onnx).unwrap();
        let image = letterbox.image(Frame::new(&red, 8, 4, PixelFormat::Rgb).unwrap()).unwrap();
        let found = [0, 300, 639].map(|y| image[[0, y, 0]]);
        assert!(
            found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6),
            "{layout} {found:?}"
        );
    }
    let build = "yolo-infer build --weights n.onnx --pixels rgb255";
    assert_says!(sandbox.run(build).exits(2).stderr, "--calibration");
    Ok(())
}

fn other_models_are_refused_by_name() -> Outcome {
    let sandbox = with_layouts()?;
    // Neither is a true model of its task: the first has no coefficients, and the second no softmax.
    for (flags, words) in [
        ("segmentation.onnx", "not the prototypes of masks"),
        ("classification.onnx", "it may be a classification model"),
        ("classification.onnx --model-task classify", "do not add up to 1"),
    ] {
        assert_says!(sandbox.run(&format!("{DETECT} --weights layouts/{flags}")).fails(1), words);
    }
    for (layout, words) in [("face", "landmarks"), ("to_255", "--pixels rgb255 or bgr255")] {
        let said = sandbox.run(&format!("{DETECT} --weights layouts/{layout}.onnx")).fails(1);
        assert_says!(said, words);
    }
    sandbox.write("two.txt", "cat\ndog\n");
    let said = sandbox.run(&format!("{DETECT} --weights n.onnx --data two.txt")).fails(1);
    assert_says!(said, "there are 2, but it has 80 classes");
    Ok(())
}

pub fn check_sizes(device: &str) -> Outcome {
    let sandbox = sandbox();
    sandbox
        .link("n.onnx", need::data("models/yolov5n-dynamic.onnx")?)
        .link("bus.jpg", need::data("images/bus.jpg")?);
    for (flag, size) in [("640 480", "480x640"), ("400", "416x416"), ("960", "960x960")] {
        let flags = format!("--device {device} --weights n.onnx --source bus.jpg --img {flag}");
        let run = sandbox.run(&format!("yolo-infer detect {flags} --json --nosave")).exits(0);
        assert_says!(run.stderr, format!("at {size} "));
        let found = run.json();
        let person = boxes(&found).iter().find(|found| {
            let edge = |at: usize| found["box"][at].as_f64().unwrap();
            [50.0, 400.0, 235.0, 900.0]
                .iter()
                .enumerate()
                .all(|(at, n)| (edge(at) - n).abs() < 40.0)
        });
        assert_eq!(person.unwrap_or_else(|| panic!("{found}"))["name"], "person");
    }
    Ok(())
}

fn a_dynamic_model_takes_any_size() -> Outcome {
    check_sizes("cpu")
}
