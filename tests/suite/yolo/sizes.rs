//! Models that were exported at one size and for one image, at other sizes and in batches.

use std::fs;

use trt::{
    Backend, Builder, Cache, Onnx, SessionOptions,
    ndarray::{Array4, ArrayD, Axis, IxDyn, concatenate},
};
use yolo_infer::{Detector, Frame, PixelFormat};

use super::{DETECT, layouts, quick_model, sandbox, val};
use crate::support::{Outcome, Skip, assert_says, demo_model, labels, need, repository, tests};

tests! {
    the_demo_model_finds_every_shape_at_another_size,
    a_size_that_the_graph_does_not_prove_is_refused,
    boxes_in_fractions_and_too_few_candidates_are_refused,
    a_fixed_export_gives_what_the_dynamic_one_gives,
    each_family_scores_as_its_dynamic_export_does,
    a_tiny_input_does_not_hide_the_layout,
    each_task_is_resized_and_batched,
    each_size_and_batch_has_its_own_plan_with_stock_outputs,
    yolo11_and_yolo26_build_at_another_size_in_a_batch,
    only_yolov5s_own_head_is_cut_off,
}

/// A model, a height and a width, and the mAP on the COCO photos that tools/yolo/size_reference.py
/// gives for a dynamic export of the same weights. At 192 x 320, two heads of strides 16 and 32 would
/// have as many cells as YOLO26 lists boxes.
pub const REFERENCES: [(&str, &str, f64); 4] = [
    ("yolov5n", "416 416", 0.2774),
    ("yolov8n-dequantised", "256 416", 0.3032),
    ("yolo11n-dequantised", "416 352", 0.3272),
    ("yolo26n-dequantised", "192 320", 0.2516),
];

pub fn real(model: &str) -> Result<Onnx, Skip> {
    Ok(Onnx::read(need::data(&format!("models/{model}.onnx"))?).unwrap())
}

/// A sample picture as a batch of one.
fn picture(name: &str, width: u32, height: u32) -> Array4<f32> {
    let path = repository(&format!("tests/data/scenes/images/{name}.jpg"));
    let pixels = image::open(path).unwrap().thumbnail_exact(width, height).into_rgb8();
    Array4::from_shape_fn((1, 3, height as usize, width as usize), |(_, channel, y, x)| {
        f32::from(pixels[(x as u32, y as u32)][channel]) / 255.0
    })
}

/// A model's outputs on the CPU, which must have the shapes that it declares.
fn outputs(model: &Onnx, images: &Array4<f32>) -> Vec<ArrayD<f32>> {
    let mut session = SessionOptions::new().backend(Backend::Cpu).open_onnx(model).unwrap();
    let outputs = session.run([("images", images)]).unwrap();
    let get = |info: &trt::TensorInfo| {
        let output = outputs.get::<f32, IxDyn>(&info.name).unwrap().into_owned();
        assert!(info.fixed_shape().is_none_or(|shape| shape == output.shape()), "{info}");
        output
    };
    model.outputs().iter().map(get).collect()
}

#[track_caller]
fn assert_close(a: &ArrayD<f32>, b: &ArrayD<f32>, model: &str) {
    assert_eq!(a.shape(), b.shape(), "{model}");
    let gaps = a.iter().zip(b).map(|(a, b)| (a - b).abs() / (1.0 + a.abs()));
    let worst = gaps.max_by(f32::total_cmp).unwrap();
    assert!(worst < 1e-3, "{model}: {worst}");
}

pub fn check_demo(flags: &str) -> Outcome {
    let said = labels::assert_finds_the_shapes(&sandbox(), &format!("{flags} --img 352 370"));
    assert_says!(said, "at 384x352 ", "rounded up");
    Ok(())
}

fn the_demo_model_finds_every_shape_at_another_size() -> Outcome {
    let options = Detector::builder().backend(Backend::Cpu).input_size(384, 256);
    assert_eq!(options.open(demo_model()).unwrap().input_size(), (384, 256));
    let mut letterbox = options.letterbox(&Onnx::read(demo_model()).unwrap()).unwrap();
    let image = letterbox.image(Frame::new(&[0; 3], 1, 1, PixelFormat::Rgb).unwrap()).unwrap();
    assert_eq!(image.shape(), [3, 256, 384]);
    check_demo("--device cpu")
}

fn a_size_that_the_graph_does_not_prove_is_refused() -> Outcome {
    let sandbox = sandbox();
    sandbox.write("m.onnx", quick_model());
    for command in [DETECT, "yolo-infer build"] {
        let said = sandbox.run(&format!("{command} --weights m.onnx --img 64")).fails(1);
        assert_says!(said, "cannot run at 64x64: it takes 32x32", "the Gather that", "--dynamic");
    }
    Ok(())
}

fn boxes_in_fractions_and_too_few_candidates_are_refused() -> Outcome {
    let sandbox = layouts::with_layouts()?;
    sandbox.link("26.onnx", need::data("models/yolo26n-dequantised.onnx")?);
    for (flags, cause) in [
        ("layouts/fractions.onnx --img 320", "cannot run at 320x320: it takes 640x640"),
        ("26.onnx --img 96", "only 189 candidates for the 300"),
    ] {
        assert_says!(sandbox.run(&format!("{DETECT} --weights {flags}")).fails(1), cause);
    }
    Ok(())
}

fn a_fixed_export_gives_what_the_dynamic_one_gives() -> Outcome {
    let (fixed, dynamic) = (real("yolov5n-fp32")?, real("yolov5n-dynamic")?);
    for (width, height) in [(416, 416), (256, 416), (32, 64), (736, 96)] {
        let image = picture("hd", width, height);
        let resized = fixed.with_size(width as usize, height as usize).unwrap();
        assert_close(&outputs(&resized, &image)[0], &outputs(&dynamic, &image)[0], "yolov5n");
    }
    Ok(())
}

pub fn check_score((model, size, expected): (&str, &str, f64), flags: &str) -> Outcome {
    let sandbox = sandbox();
    sandbox.link("m.onnx", need::data(&format!("models/{model}.onnx"))?);
    let scores = val::on_coco(&sandbox, &format!("{flags} --weights m.onnx --img {size}"))?;
    let map = scores["map"].as_f64().unwrap();
    println!("{model} at {size}, {flags}: map {map:.4}, and the reference {expected}");
    assert!((map - expected).abs() <= 0.003);
    Ok(())
}

fn each_family_scores_as_its_dynamic_export_does() -> Outcome {
    REFERENCES.into_iter().try_for_each(|reference| check_score(reference, "--device cpu"))
}

fn a_tiny_input_does_not_hide_the_layout() -> Outcome {
    for (model, side) in [("yolov5n", 32), ("yolov8n-dequantised", 32), ("yolo11n-dequantised", 64)]
    {
        let options = Detector::builder().backend(Backend::Cpu).input_size(side, side);
        assert_eq!(options.open_onnx(&real(model)?).unwrap().names().len(), 80);
    }
    Ok(())
}

/// A batch gives what each image gives alone. And going back from the new size gives the original's
/// outputs, which shows that the grids that are written are those that are recognised.
fn each_task_is_resized_and_batched() -> Outcome {
    for name in [
        "yolov5n-dynbatch-fp16",
        "yolov5n-seg",
        "yolov8n-seg-dequantised",
        "yolov8n-obb-random",
        "yolo11n-dequantised",
        "yolo11n-pose-dequantised",
        "yolo26n-dequantised",
        "yolo26n-obb-dequantised",
        "yolo26n-cls-dequantised",
    ] {
        let original = real(name)?;
        let resized = original.with_size(160, 128).unwrap_or_else(|why| panic!("{name}: {why}"));
        assert!(resized.metadata().get("imgsz").is_none_or(|size| size == "[128, 160]"));
        let images = ["hd", "portrait", "wide"].map(|name| picture(name, 160, 128));
        let all = concatenate(Axis(0), &images.each_ref().map(|image| image.view())).unwrap();
        let batch =
            outputs(&resized.with_batch(3).unwrap_or_else(|why| panic!("{name}: {why}")), &all);
        for (index, image) in images.iter().enumerate() {
            for (alone, together) in outputs(&resized, image).iter().zip(&batch) {
                assert_close(alone, &together.select(Axis(0), &[index]), name);
            }
        }

        let side = original.inputs()[0].shape[2].unwrap();
        let image = picture("hd", side as u32, side as u32);
        let restored = outputs(&resized.with_size(side, side).unwrap(), &image);
        outputs(&original, &image)
            .iter()
            .zip(&restored)
            .for_each(|(a, b)| assert_close(a, b, name));
    }
    Ok(())
}

fn each_size_and_batch_has_its_own_plan_with_stock_outputs() -> Outcome {
    need::rtx()?;
    let (sandbox, demo) = (sandbox(), Onnx::read(demo_model()).unwrap());
    let cache = Cache::at(sandbox.path("cache"));
    for (width, height, batch, plans) in
        [(64, 96, 1, 1), (96, 64, 1, 2), (64, 96, 2, 3), (64, 96, 1, 3)]
    {
        let model = demo.with_size(width, height).unwrap().with_batch(batch).unwrap();
        Builder::portable().build_cached(&model, &cache).unwrap();
        let files = fs::read_dir(sandbox.path("cache/plans")).unwrap().map(|it| it.unwrap().path());
        assert_eq!(files.filter(|path| path.extension() == Some("plan".as_ref())).count(), plans);
    }

    sandbox.link("m.onnx", demo_model());
    let built =
        sandbox.run("yolo-infer build --portable --weights m.onnx --img 64 96 --batch 2").exits(0);
    assert_says!(built.stderr, "2 at a time at 96x64");
    let record = fs::read(sandbox.path("m.plan.trt.json")).unwrap();
    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
    assert_eq!(record["outputs"].as_array().unwrap().len(), 1);
    assert_eq!(record["outputs"][0]["shape"], serde_json::json!([2, 378, 9]));
    Ok(())
}

fn yolo11_and_yolo26_build_at_another_size_in_a_batch() -> Outcome {
    need::rtx()?;
    let sandbox = sandbox();
    sandbox.link("models", need::data("models")?);
    for model in ["yolo11n", "yolo26n"] {
        let flags = format!("--weights models/{model}-dequantised.onnx -o {model}.plan --half");
        let built =
            sandbox.run(&format!("yolo-infer build --portable {flags} --img 416 --batch 4"));
        assert_says!(built.exits(0).stderr, "4 at a time at 416x416");
    }
    Ok(())
}

fn only_yolov5s_own_head_is_cut_off() -> Outcome {
    for other in ["yolov5n-dynamic", "yolov5n-seg", "yolov8n-dequantised", "yolo26n-dequantised"] {
        assert!(real(other)?.without_head().is_none(), "{other}");
    }
    assert!(real("yolov5n-fp32")?.without_head().is_some());
    let (cut, heads) = real("yolov5n")?.with_batch(2).unwrap().without_head().unwrap();
    assert_eq!(Vec::from_iter(heads.iter().map(|head| head.stride)), [8.0, 16.0, 32.0]);
    assert_eq!(heads[2].anchors, [[116.0, 90.0], [156.0, 198.0], [373.0, 326.0]]);
    assert_eq!(cut.outputs()[0].fixed_shape().unwrap(), [2, 80, 80, 256]);
    need::rtx()?;
    Builder::portable().build(&cut).unwrap();
    let (cut, _) = real("yolov5n-fp32")?.without_head().unwrap();
    Builder::portable().fp16(true).build(&cut).unwrap();
    Ok(())
}
