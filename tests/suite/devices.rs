//! Several GPUs, on the doubles.

use std::thread;

use trt::{Device, DeviceTensor, Error, Pool, ndarray::Ix2};

use crate::{
    gpu::{doubling, rows},
    support::{Outcome, doubles, tests},
};

tests! {
    any_gpu_can_be_used_from_any_thread;
    children: use_the_second_and_third_gpu,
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
