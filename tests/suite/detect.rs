//! `yolo-infer detect` and the `Detector` library, on the CPU.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use yolo_infer::{Backend, Detector, Frame, PixelFormat, Thresholds};

use crate::support::{Outcome, Sandbox, assert_says, demo_model, labels, need, repository, tests};

tests! {
    with_no_arguments_it_runs_the_demo,
    the_demo_model_finds_every_shape,
    yolov5n_agrees_with_detect_py,
    fp16_and_dynamic_models_find_the_bus,
    flags_choose_what_is_saved_and_where,
    a_bad_file_is_skipped_and_the_rest_go_on,
    mistakes_fail_before_anything_is_written,
    exif_rotation_is_applied,
    frames_may_be_bgr_and_strided,
}

const DEMO_PICTURE: &str = "yolo-infer/demo/shapes.jpg";

fn with_no_arguments_it_runs_the_demo() -> Outcome {
    let mut sandbox = Sandbox::new();
    let said = sandbox.set("CUDA_VISIBLE_DEVICES", "").run("yolo-infer detect").exits(0).stderr;
    assert_says!(
        said,
        "running on the CPU, because",
        "2 circles, 1 square, 3 triangles, 1 star",
        "yolov5n.onnx"
    );

    let (saved, original) = (sandbox.path("runs/detect/exp/shapes.jpg"), repository(DEMO_PICTURE));
    let [saved, original] = [saved, original].map(|path| image::open(path).unwrap().into_rgb8());
    let changed = saved.iter().zip(original.iter()).filter(|(a, b)| a.abs_diff(**b) > 40).count();
    assert!((20_000..200_000).contains(&changed), "boxes and labels changed {changed} values");
    Ok(())
}

fn the_demo_model_finds_every_shape() -> Outcome {
    let said = labels::assert_finds_the_shapes(&Sandbox::new(), "--device cpu");
    assert!(!said.contains("warning"), "{said}");
    Ok(())
}

fn yolov5n_agrees_with_detect_py() -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.link("n.onnx", need::data("models/yolov5n-fp32.onnx")?);
    assert!(labels::agreement_on_photos(&sandbox, "--device cpu --weights n.onnx")? >= 0.99);
    Ok(())
}

fn fp16_and_dynamic_models_find_the_bus() -> Outcome {
    for model in ["yolov5n", "yolov5n-dynamic", "yolov5n-dynbatch-fp16", "yolov8n-dequantised"] {
        let sandbox = Sandbox::new();
        sandbox
            .link("m.onnx", need::data(&format!("models/{model}.onnx"))?)
            .link("bus.jpg", need::data("images/bus.jpg")?);
        let run = sandbox
            .run("yolo-infer detect --device cpu --weights m.onnx --source bus.jpg --nosave");
        if model.starts_with("yolov8") {
            assert_says!(run.fails(1), "not a YOLOv5 detection model", "1x84x8400");
        } else {
            assert_says!(run.exits(0).stderr, "3 persons, 1 bus");
        }
    }
    Ok(())
}

fn flags_choose_what_is_saved_and_where() -> Outcome {
    let sandbox = Sandbox::new();
    let detect = |flags: &str| {
        sandbox
            .run(&format!("yolo-infer detect --device cpu --project out --name a {flags}"))
            .exits(0)
    };
    let lines =
        |folder: &str| labels::read(&sandbox.path(format!("out/{folder}/labels/shapes.txt")));

    detect("--save-txt --save-conf --nosave");
    assert!(lines("a").len() == 7 && lines("a").is_sorted_by_key(|line| line[5]));
    assert!(!sandbox.path("out/a/shapes.jpg").exists());
    detect("--save-txt --max-det 2");
    assert_eq!(lines("a2"), lines("a")[5..].iter().map(|line| &line[..5]).collect::<Vec<_>>());
    assert!(sandbox.path("out/a2/shapes.jpg").exists());
    detect("--save-txt --exist-ok --iou 1");
    assert!(lines("a").len() > 7);
    detect("--save-txt --exist-ok --conf-thres 1");
    assert!(!sandbox.path("out/a/labels/shapes.txt").exists() && !sandbox.path("out/a3").exists());
    Ok(())
}

fn a_bad_file_is_skipped_and_the_rest_go_on() -> Outcome {
    let (sandbox, jpeg) = (Sandbox::new(), fs::read(repository(DEMO_PICTURE)).unwrap());
    for name in [&b"in/a b.JPG"[..], b"in/a b.png", b"in/caf\xe9.jpg", b"in/z.jpeg"] {
        sandbox.write(OsStr::from_bytes(name), &jpeg);
    }
    let mut huge = jpeg.clone();
    let size_at = huge.windows(2).position(|pair| pair == [0xff, 0xc0]).unwrap() + 5;
    huge[size_at..size_at + 4].fill(0x3f);
    for (name, bytes) in [
        ("empty.jpg", &b""[..]),
        ("head.jpg", &jpeg[..100]),
        ("huge.jpg", &huge),
        ("notes.txt", b"x"),
        ("._z.jpeg", b"x"),
    ] {
        sandbox.write(format!("in/{name}"), bytes);
    }
    let said = sandbox.run("yolo-infer detect --device cpu --source in --save-txt").fails(1);
    assert_says!(said, "empty.jpg: skipped", "head.jpg: skipped", "16191x16191", "3 of 7 images");
    for name in [&b"a b.txt"[..], b"a b.png.txt", b"caf\xe9.txt", b"z.txt"] {
        assert_eq!(
            labels::read(&sandbox.path("runs/detect/exp/labels").join(OsStr::from_bytes(name)))
                .len(),
            7
        );
    }
    Ok(())
}

fn mistakes_fail_before_anything_is_written() -> Outcome {
    let sandbox = Sandbox::new();
    let original = fs::read(repository(DEMO_PICTURE)).unwrap();
    sandbox.write("in/a.jpg", &original);
    sandbox.write("nothing/notes.txt", "");
    sandbox.write("cut.onnx", &fs::read(demo_model()).unwrap()[..99_999]);
    for (flags, phrase) in [
        ("--source absent", "cannot read the source absent"),
        ("--source nothing", "no images in nothing"),
        ("--weights absent.onnx", "cannot read absent.onnx"),
        ("--weights cut.onnx", "truncated or damaged"),
        ("--source in --project . --name in --exist-ok", "would replace the source images"),
        (
            "--source in/a.jpg --project in/.. --name in/ --exist-ok",
            "would replace the source images",
        ),
        ("--project in/a.jpg", "cannot write in/a.jpg"),
    ] {
        assert_says!(
            sandbox.run(&format!("yolo-infer detect --device cpu {flags}")).fails(1),
            phrase
        );
    }
    for flags in ["--conf 25", "--iou -1", "--conf nan", "--device gpu", "--max-det x"] {
        sandbox.run(&format!("yolo-infer detect {flags}")).exits(2);
    }
    assert!(
        !sandbox.path("runs").exists() && fs::read(sandbox.path("in/a.jpg")).unwrap() == original
    );
    Ok(())
}

fn exif_rotation_is_applied() -> Outcome {
    let sandbox = Sandbox::new();
    let said = sandbox
        .link("in", need::data("odd/exif")?)
        .run("yolo-infer detect --device cpu --source in --nosave")
        .exits(0);
    assert_eq!(said.stderr.matches(": 900x600 ").count(), 8, "{}", said.stderr);
    Ok(())
}

fn frames_may_be_bgr_and_strided() -> Outcome {
    let mut detector = Detector::builder().backend(Backend::Cpu).open(demo_model()).unwrap();
    assert_eq!(detector.names(), ["circle", "square", "triangle", "star"]);
    let image = image::open(repository(DEMO_PICTURE)).unwrap().into_rgb8();
    let (width, height, stride) = (image.width(), image.height(), image.width() as usize * 3 + 13);
    let expected =
        detector.detect(Frame::new(&image, width, height, PixelFormat::Rgb).unwrap()).unwrap();
    assert_eq!(expected.len(), 7);

    let mut padded = vec![0xaa; stride * height as usize];
    for (x, y, &image::Rgb([r, g, b])) in image.enumerate_pixels() {
        padded[y as usize * stride + x as usize * 3..][..3].copy_from_slice(&[b, g, r]);
    }
    // It can move to another thread.
    let worker = std::thread::spawn(move || {
        let frame = Frame::with_stride(&padded, width, height, stride, PixelFormat::Bgr).unwrap();
        assert_eq!(detector.detect(frame).unwrap(), expected);
        let mut thresholds = Thresholds::default();
        thresholds.confidence = f32::NAN;
        assert_says!(
            detector.set_thresholds(thresholds).unwrap_err(),
            "confidence threshold is NaN"
        );
    });
    worker.join().unwrap();
    Ok(())
}
