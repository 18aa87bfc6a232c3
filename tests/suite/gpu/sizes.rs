//! Models that were exported at one size and for one image, at other sizes and in batches on the GPU.

use std::thread;

use trt::{Builder, Cache};
use yolo_infer::{Backend, Detector, Frame, PixelFormat};

use crate::{
    support::{Outcome, Sandbox, assert_says, demo_model, labels, need, tests},
    yolo::sizes::{REFERENCES, check_demo, check_score, real},
};

tests! {
    the_demo_model_finds_every_shape_at_another_size_in_a_batch,
    a_plan_keeps_the_size_that_it_was_built_for,
    yolov5_scores_as_its_dynamic_export_does,
    yolov8_scores_as_its_dynamic_export_does,
    yolo11_scores_as_its_dynamic_export_does,
    yolo26_scores_as_its_dynamic_export_does,
    the_official_yolov5_gives_the_dynamic_exports_boxes,
    yolov5_without_its_head_gives_the_stock_plans_boxes,
    a_batch_of_yolo11_gives_the_boxes_of_single_images,
    a_batch_of_yolo26_gives_the_boxes_of_single_images,
    a_batch_of_yolo26_in_fp16_gives_the_boxes_of_single_images,
}

fn rtx() -> Outcome {
    need::engine().and_then(|_| need::rtx())
}

fn the_demo_model_finds_every_shape_at_another_size_in_a_batch() -> Outcome {
    rtx().and_then(|()| check_demo("--device 0 --batch 3"))
}

fn a_plan_keeps_the_size_that_it_was_built_for() -> Outcome {
    rtx()?;
    let sandbox = Sandbox::new();
    sandbox.link("m.onnx", demo_model());
    sandbox.run("yolo-infer build --weights m.onnx --img 352 384 -o m.plan").exits(0);
    assert_says!(labels::assert_finds_the_shapes(&sandbox, "--weights m.plan"), "at 384x352 ");
    let said = sandbox.run("yolo-infer detect --weights m.plan --img 320").fails(1);
    assert_says!(said, "cannot run at 320x320: it takes 384x352");
    Ok(())
}

/// The batch does not divide the 200 photos, so the last one is not full.
fn scores_as_the_reference(index: usize) -> Outcome {
    rtx().and_then(|()| check_score(REFERENCES[index], "--device 0 --batch 7"))
}

fn yolov5_scores_as_its_dynamic_export_does() -> Outcome {
    scores_as_the_reference(0)
}

fn yolov8_scores_as_its_dynamic_export_does() -> Outcome {
    scores_as_the_reference(1)
}

fn yolo11_scores_as_its_dynamic_export_does() -> Outcome {
    scores_as_the_reference(2)
}

fn yolo26_scores_as_its_dynamic_export_does() -> Outcome {
    scores_as_the_reference(3)
}

/// Compares the boxes of a model in batches on the GPU with those of another on the CPU, which runs
/// one image at a time.
fn agrees_with_the_cpu(on_gpu: &str, on_cpu: &str, flags: &str) -> Outcome {
    rtx()?;
    let sandbox = Sandbox::new();
    sandbox.link("models", need::data("models")?).link("photos", need::data("coco/images")?);
    let detect = |device: &str, model: &str| {
        let model = format!("--device {device} --weights models/{model}.onnx --batch 7 {flags}");
        let saving = format!("--source photos --save-txt --save-conf --nosave --name {device}");
        sandbox.run(&format!("yolo-infer detect {model} {saving}")).exits(0).stderr
    };
    assert_says!(detect("0", on_gpu), "7 at a time");
    detect("cpu", on_cpu);
    let [cpu, gpu] = ["cpu", "0"].map(|name| sandbox.path(format!("runs/detect/{name}/labels")));
    let share = labels::agreement(&cpu, &gpu);
    println!("{on_gpu} {flags} on the GPU agrees with {on_cpu} on the CPU: {share:.4}");
    assert!(share >= 0.97);
    Ok(())
}

fn the_official_yolov5_gives_the_dynamic_exports_boxes() -> Outcome {
    agrees_with_the_cpu("yolov5n", "yolov5n-dynamic", "--img 256 416")
}

fn yolov5_without_its_head_gives_the_stock_plans_boxes() -> Outcome {
    rtx()?;
    let options = Detector::builder().backend(Backend::Gpu(0)).input_size(320, 416);
    let options = options.cache(Cache::off());
    let onnx = real("yolov5n")?;
    let plan = options.build_plan(Builder::new(&need::gpu()?), &onnx).unwrap();
    let photo = image::open(need::data("images/bus.jpg")?).unwrap().into_rgb8();
    let frame = Frame::new(&photo, photo.width(), photo.height(), PixelFormat::Rgb).unwrap();
    let detect = |mut detector: Detector, outputs| {
        assert_eq!(detector.engine().unwrap().outputs().len(), outputs);
        detector.detect(frame).unwrap()
    };
    let (stock, cut) = thread::scope(|scope| {
        let stock = scope.spawn(|| detect(options.open_plan(&plan).unwrap(), 1));
        let cut = detect(options.open_onnx(&onnx).unwrap(), 3);
        (stock.join().unwrap(), cut)
    });
    assert!(cut.len() == stock.len() && cut.len() >= 4, "{cut:?} {stock:?}");
    for a in &cut {
        let b = stock.iter().find(|b| (a.row, a.class) == (b.row, b.class));
        let b = b.unwrap_or_else(|| panic!("{cut:?} {stock:?}"));
        let gaps = [a.left - b.left, a.top - b.top, a.right - b.right, a.bottom - b.bottom];
        let is_near = gaps.iter().all(|gap| gap.abs() < 3.0);
        assert!(is_near && (a.confidence - b.confidence).abs() < 0.01, "{a:?} {b:?}");
    }
    Ok(())
}

fn a_batch_of_yolo11_gives_the_boxes_of_single_images() -> Outcome {
    agrees_with_the_cpu("yolo11n-dequantised", "yolo11n-dequantised", "--no-half")
}

fn a_batch_of_yolo26_gives_the_boxes_of_single_images() -> Outcome {
    agrees_with_the_cpu("yolo26n-dequantised", "yolo26n-dequantised", "--no-half")
}

fn a_batch_of_yolo26_in_fp16_gives_the_boxes_of_single_images() -> Outcome {
    agrees_with_the_cpu("yolo26n-dequantised", "yolo26n-dequantised", "--half --img 320")
}
