//! Several GPUs and kinds of GPU, on the doubles.

use std::thread;

use trt::{
    Builder, Device, DeviceTensor, Engine, Error, LoadOptions, Plan, Pool, ShapeRange, ndarray::Ix2,
};

use crate::{
    gpu::{doubling, rows},
    support::{Outcome, doubles, onnx, tests},
};

tests! {
    any_gpu_can_be_used_from_any_thread,
    kernels_that_may_race_run_only_as_graphs;
    children: use_the_second_and_third_gpu, run_once_without_a_record,
}

fn any_gpu_can_be_used_from_any_thread() -> Outcome {
    for double in doubles::families()? {
        let mut sandbox = double.sandbox();
        sandbox.set("DOUBLE_GPUS", "3").set("DOUBLE_TAKEN_GPU", "0");
        sandbox.child("use_the_second_and_third_gpu").exits(0);
    }
    Ok(())
}

fn use_the_second_and_third_gpu() -> Outcome {
    let devices = [1, 2].map(|index| Device::new(index).unwrap());
    let mut contexts = devices.each_ref().map(|device| doubling(device).context().unwrap());
    let elsewhere = DeviceTensor::from_array(&devices[1], &rows(2, 0)).unwrap();
    let refused = contexts[0].run([("x", &elsewhere)]);
    assert!(matches!(refused, Err(Error::WrongDevice { expected: 1, actual: 2, .. })));

    let pool = &Pool::from_contexts(contexts).unwrap();
    thread::scope(|threads| {
        for seed in 0..4 {
            threads.spawn(move || {
                for x in (0..20).map(|round| rows(2, seed + round)) {
                    let mut context = pool.get().unwrap();
                    let outputs = context.run([("x", &x)]).unwrap();
                    assert_eq!(outputs.view::<f32, Ix2>("y").unwrap(), &x * 2.0);
                }
            });
        }
    });
    Ok(())
}

/// A first run is launched directly, unless it is on sm_90 and its plan might have fp32 convolutions.
fn kernels_that_may_race_run_only_as_graphs() -> Outcome {
    let mut sandbox = doubles::of(1, 6)?.sandbox();
    sandbox.set("DOUBLE_GPU", "Double H,90,10").child("run_once_without_a_record").exits(0);
    sandbox.set("DOUBLE_FAIL_AT", "cuGraphLaunch");
    let said = sandbox.child("run_once_without_a_record").stdout;
    assert_eq!(said.lines().take(2).collect::<Vec<_>>(), ["ran", "failing cuGraphLaunch"]);
    sandbox.set("DOUBLE_GPU", "Double A,86,10").child("run_once_without_a_record").exits(0);
    Ok(())
}

fn run_once_without_a_record() -> Outcome {
    let (device, x) = (Device::new(0).unwrap(), rows(2, 1));
    let builder = Builder::new(&device).shape("x", ShapeRange::fixed(&[2, 3]));
    let plan = builder.build(&onnx::doubling(-1).onnx()).unwrap();
    for plan in [&plan, &Plan::from_bytes(plan.as_bytes().to_vec()).unwrap()] {
        let engine = Engine::from_plan(&device, plan, &LoadOptions::new()).unwrap();
        let mut context = engine.context().unwrap();
        assert_eq!(context.run([("x", &x)]).unwrap().view::<f32, Ix2>("y").unwrap(), &x * 2.0);
        println!("ran");
    }
    Ok(())
}
