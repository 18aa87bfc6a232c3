//! Calibration and its cache, with no GPU.

use std::fs;

use trt::{Backend, Builder, Cache, CalibrationCache, Device, Onnx, SessionOptions};

use crate::{
    gpu::{
        rows,
        weights::{error_against_cpu, noise},
    },
    support::{Outcome, Sandbox, assert_says, doubles, need, onnx, tests},
};

tests! {
    a_strongly_typed_release_is_calibrated_by_trt,
    tensorrts_calibrator_writes_the_cache_and_is_then_not_needed;
    children: calibrate_twice,
}

fn a_strongly_typed_release_is_calibrated_by_trt() -> Outcome {
    need::rtx()?;
    need::no_gpu()?;
    let (sandbox, model) = (Sandbox::new(), onnx::perceptron(8, 512, 1).onnx());
    let (path, cache) = (sandbox.path("scales.cache"), Cache::at(sandbox.path("plans")));
    let cached = Builder::portable().calibration_cache(&path);
    assert_says!(cached.build(&model).unwrap_err(), "cannot read", "scales.cache");
    let with = |value: f32, count| {
        let batch = move |index| vec![("x".into(), (noise(512, index) * value).into())];
        cached.clone().calibrate("noise", move |index| Ok((index < count).then(|| batch(index))))
    };
    assert_says!(with(f32::NAN, 1).build(&model).unwrap_err(), "batch 0", "infinite or NaN");
    assert_says!(with(1.0, 0).build(&model).unwrap_err(), "no batches");
    assert!(!path.exists());

    // The weights take a quarter of the room, and the kernels' descriptions some more.
    let plan = with(1.0, 20).build_cached(&model, &cache).unwrap();
    assert!(plan.as_bytes().len() < model.as_bytes().len() / 2);
    let scales = CalibrationCache::read(&path).unwrap();
    assert_eq!(Vec::from_iter(scales.scales().keys()), ["b", "x"]);
    assert!((scales.scales()["x"] * 127.0 - 1.0).abs() < 0.01);
    let graph =
        trt_onnx::Model::from_bytes(model.as_bytes()).unwrap().quantized(scales.scales()).unwrap();
    let session = SessionOptions::new()
        .backend(Backend::Cpu)
        .open_onnx(&Onnx::from_bytes(graph.as_bytes()).unwrap());
    let error = error_against_cpu(session.unwrap(), &model, &noise(512, 99));
    assert!(error > 0.0 && error < 0.03, "{error}");

    // Once the file exists no batch is asked for, and its scales are part of the plan's key.
    let first = with(f32::NAN, 1).build_cached(&model, &cache).unwrap();
    CalibrationCache::uniform(&model, 0.5).save(&path).unwrap();
    assert_ne!(cached.build_cached(&model, &cache).unwrap().as_bytes(), first.as_bytes());
    fs::write(&path, "TRT-8503-EntropyCalibration2\nimages: 3c010204\n").unwrap();
    assert_says!(cached.build(&model).unwrap_err(), "only the model that it was made from");
    Ok(())
}

fn tensorrts_calibrator_writes_the_cache_and_is_then_not_needed() -> Outcome {
    doubles::of(10, 16)?.sandbox().set("DOUBLE_PLAN", "fixed").child("calibrate_twice").exits(0);
    Ok(())
}

fn calibrate_twice() -> Outcome {
    let model = onnx::doubling(1).onnx();
    let cached = Builder::new(&Device::new(0).unwrap()).calibration_cache("scales");
    let failing = cached.clone().calibrate("rows", |index| match index {
        0 => Ok(Some(vec![("x".into(), rows(1, 0).into())])),
        _ => Err("the disk is gone".into()),
    });
    assert_says!(failing.build(&model).unwrap_err(), "the disk is gone");
    assert!(!fs::exists("scales").unwrap());

    let batch = |index| Ok((index < 2).then(|| vec![("x".into(), rows(1, index).into())]));
    cached.clone().calibrate("rows", batch).build(&model).unwrap();
    assert_eq!(CalibrationCache::read("scales").unwrap().scales()["y"], 2.0);
    assert_says!(String::from_utf8_lossy(failing.build(&model).unwrap().as_bytes()), "\nint8");
    fs::write("scales", "TRT-8503-EntropyCalibration2\nx: 3c010204\nconv1: 3c010204\n").unwrap();
    assert_says!(cached.build(&model).unwrap_err(), "scales for 1 of its tensors");
    Ok(())
}
