//! Detection's fast paths: that they change no result, and that they are fast.

use std::{fs, time::Instant};

use serde_json::Value;
use trt::cuda::{DeviceBuffer, PinnedBuffer};
use yolo_infer::{Backend, Detector, Frame, PixelFormat::Rgb};

use crate::{
    jpeg,
    support::{
        Outcome, Sandbox, allocations, assert_says, demo_model, labels, need, repository, tests,
    },
    yolo::{boxes, val},
};

tests! {
    the_jpeg_kernels_give_libjpeg_turbos_pixels,
    the_jpeg_kernels_refuse_damage_and_show_no_other_picture,
    the_fastest_path_keeps_the_boxes_and_the_score,
    odd_and_damaged_jpegs_fare_alike_with_either_decoder,
    clones_overlapped_batches_and_frames_on_the_gpu_change_no_box,
    alone_a_steady_frame_allocates_nothing,
    alone_the_pipeline_is_near_the_bare_engine,
}

fn the_jpeg_kernels_give_libjpeg_turbos_pixels() -> Outcome {
    need::gpu()?;
    jpeg::check_pixels().and_then(|()| jpeg::check_photos(200))
}

fn the_jpeg_kernels_refuse_damage_and_show_no_other_picture() -> Outcome {
    need::gpu().and_then(|_| jpeg::check_damage())
}

fn the_fastest_path_keeps_the_boxes_and_the_score() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let sandbox = Sandbox::new();
    sandbox.link("n.onnx", need::data("models/yolov5n.onnx")?);
    let fastest = "--weights n.onnx --batch 32 --jpeg-decoder gpu";
    assert!(labels::agreement_on_photos(&sandbox, fastest)? >= 0.97);
    let map = val::on_coco(&sandbox, fastest)?["map"].as_f64().unwrap();
    println!("{fastest}: map {map:.4}");
    assert!((map - 0.3022).abs() <= 0.003);

    // With no flag, many files take that path. Each copy of a photo gets the same boxes, in order.
    let photos = fs::read_dir(need::data("coco/images")?).unwrap().map(|it| it.unwrap().path());
    let photos = Vec::from_iter(photos);
    fs::create_dir(sandbox.path("many")).unwrap();
    for (number, photo) in photos.iter().cycle().take(2001).enumerate() {
        sandbox.link(&format!("many/{number:04}.jpg"), photo);
    }
    let run = sandbox.run("yolo-infer detect --weights n.onnx --source many --nosave --json -v");
    let (lines, said) = (run.json_lines(), run.exits(0).stderr);
    assert_says!(said, "32 at a time", "Decoding JPEG files on the GPU");
    assert!(!said.contains("building") && !said.contains("without a CUDA graph"), "{said}");
    assert_eq!(lines.len(), 2001);
    for (number, line) in lines.iter().enumerate() {
        assert!(line["index"] == number && boxes(line) == boxes(&lines[number % photos.len()]));
    }
    Ok(())
}

fn odd_and_damaged_jpegs_fare_alike_with_either_decoder() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let sandbox = Sandbox::new();
    for folder in ["odd/jpeg", "odd/exif"] {
        for entry in fs::read_dir(need::data(folder)?).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            sandbox.write(format!("in/{name}"), fs::read(entry.path()).unwrap());
        }
    }
    let whole = fs::read(need::data("images/bus.jpg")?).unwrap();
    let half = &whole[..whole.len() / 2];
    sandbox.write("in/cut.jpg", half);
    sandbox.write("in/empty.jpg", "");
    let detect = |decoder: &str, source: &str| {
        let flags = format!("--jpeg-decoder {decoder} --source {source} --name {decoder}-{source}");
        sandbox.run(&format!("yolo-infer detect --device 0 --json {flags}"))
    };
    let [cpu, gpu] = ["cpu", "gpu"].map(|decoder| detect(decoder, "in").exits(1).json_lines());
    assert!(cpu.len() == 20 && gpu.len() == 20);
    for (cpu, gpu) in cpu.iter().zip(&gpu) {
        assert!(["error", "width", "height"].iter().all(|key| cpu[key] == gpu[key]), "{cpu} {gpu}");
        let Some(name) = cpu["source"].as_str().filter(|_| cpu["error"].is_null()) else {
            continue;
        };
        let name = name.rsplit('/').next().unwrap();
        let [a, b] = ["cpu", "gpu"].map(|decoder| {
            let saved = sandbox.path(format!("runs/detect/{decoder}-in/{name}"));
            image::open(saved).unwrap().into_rgb8().into_raw()
        });
        assert!(a == b, "{name}");
    }

    // A scan that ends early must not show the picture that was in its buffer before.
    let shapes = fs::read(repository("yolo-infer/demo/shapes.jpg")).unwrap();
    let scan = shapes.windows(2).rposition(|pair| pair == [0xff, 0xda]).unwrap();
    for number in 0..300 {
        let short = [&shapes[..scan + 200], b"\xff\xd9"].concat();
        sandbox
            .write(format!("stale/{number:03}.jpg"), if number < 200 { &shapes } else { &short });
    }
    let lines = detect("gpu", "stale").json_lines();
    assert!(lines.len() == 300 && boxes(&lines[0]).len() == 7);
    let is_blank = |line: &Value| line["error"].is_string() || boxes(line).is_empty();
    assert!(lines[200..].iter().all(is_blank), "{}", lines[299]);
    Ok(())
}

fn clones_overlapped_batches_and_frames_on_the_gpu_change_no_box() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    let scenes = fs::read_dir(repository("tests/data/scenes/images")).unwrap();
    let scenes =
        Vec::from_iter(scenes.map(|it| image::open(it.unwrap().path()).unwrap().to_rgb8()));
    let builder = Detector::builder().backend(Backend::Gpu(0)).batch(3);
    let mut detector = builder.open(demo_model()).unwrap();
    assert_eq!(detector.batch(), 3);
    let frames = scenes.iter().map(|it| Frame::new(it, it.width(), it.height(), Rgb).unwrap());
    let frames = Vec::from_iter(frames.cycle().take(100));

    for (classes, count) in [(None, 37), (Some(&[0][..]), 1)] {
        detector.set_classes(classes).unwrap();
        let singly = Vec::from_iter(frames.iter().map(|frame| detector.detect(*frame).unwrap()));
        assert!(singly[..scenes.len()].concat().len() >= count);
        assert_eq!(detector.detect_batch(&frames).unwrap(), singly);
        let mut clone = detector.try_clone().unwrap();
        for (scene, expected) in scenes.iter().zip(&singly) {
            let (buffer, (width, height)) =
                (DeviceBuffer::from_slice(&device, scene).unwrap(), scene.dimensions());
            let frame = Frame::on_device(&buffer, width, height, 3 * width as usize, Rgb).unwrap();
            assert_eq!(&clone.detect(frame).unwrap(), expected);
            assert_eq!(frame.to_rgb().unwrap()[..], scene.as_raw()[..]);
        }
    }
    Ok(())
}

fn alone_a_steady_frame_allocates_nothing() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    let image = image::open(need::data("images/bus.jpg")?).unwrap().into_rgb8();
    let pinned = PinnedBuffer::from_slice(&device, &image).unwrap();
    let frame = Frame::new(&pinned, image.width(), image.height(), Rgb).unwrap();
    let builder = Detector::builder().backend(Backend::Gpu(0));
    let mut detector = builder.open(need::data("models/yolov5n.onnx")?).unwrap();
    let mut found = detector.detect(frame).unwrap();
    let (free, started) = (device.free_memory().unwrap(), Instant::now());
    let count = allocations::during(|| {
        (0..20_000).for_each(|_| detector.detect_into(frame, &mut found).unwrap())
    });
    println!("20,000 frames took {:.1?}, with {count} allocations", started.elapsed());
    assert!(found.iter().any(|found| detector.names()[found.class] == "bus"));
    assert_eq!((count, device.free_memory().unwrap()), (0, free));
    Ok(())
}

/// The bounds catch a path that has been lost, on any GPU. The speed table judges the targets.
fn alone_the_pipeline_is_near_the_bare_engine() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let sandbox = Sandbox::new();
    sandbox.link("n.onnx", need::data("models/yolov5n.onnx")?);
    sandbox.link("photos", need::data("coco/images")?);
    let bench = "yolo-infer bench --weights n.onnx --source photos --count 2000";
    let figures = sandbox.run(&format!("{bench} --json")).exits(0).json();
    println!("{figures}");
    let of = |path: &str| figures.pointer(path).and_then(Value::as_f64).expect(path);
    assert!((1.0..2.0).contains(&(of("/latency/pinned_ms/p50") / of("/latency/bare_ms/p50"))));
    assert!(of("/crowded/worst_ms") < of("/crowded/bare_ms"));
    assert!(of("/batches/frames_per_second") > 0.7 * of("/batches/bare_per_second"));
    assert!(of("/start/first_boxes_seconds") < of("/start/driver_seconds") + 1.0);
    assert_eq!([of("/batches/batch"), of("/latency/count"), of("/files/count")], [32., 2e3, 2e3]);
    Ok(())
}
