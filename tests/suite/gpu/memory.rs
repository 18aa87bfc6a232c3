//! Tensors on the device: chaining, cudarc, and what a run costs.

use std::time::Instant;

use trt::{
    Builder, DataType, DeviceTensor, Error, Input, Onnx, Output, RawTensor,
    cuda::{Graph, Stream},
    cudarc::driver::{CudaContext, DevicePtr},
    ndarray::Ix2,
};

use super::{build, load, rows};
use crate::support::{Outcome, allocations, assert_says, need, onnx, tests};

tests! {
    engines_chain_through_our_memory_and_cudarcs,
    alone_a_steady_run_allocates_nothing_and_matches_a_bare_replay,
}

fn engines_chain_through_our_memory_and_cudarcs() -> Outcome {
    let device = need::engine()?;
    let engine = build(&device, onnx::doubling(2));
    let (mut first, mut second) = (engine.context().unwrap(), engine.context().unwrap());
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let (mut theirs, mut result) =
        (stream.alloc_zeros::<f32>(6).unwrap(), stream.alloc_zeros::<f32>(6).unwrap());
    let mut ours = DeviceTensor::zeros(&device, DataType::F32, &[2, 3]).unwrap();

    for round in 0..8 {
        let x = rows(2, round);
        stream.memcpy_htod(x.as_slice().unwrap(), &mut theirs).unwrap();
        let twice =
            first.run_on_device([("x", Input::cuda_slice(&theirs, &[2, 3]).unwrap())]).unwrap();
        second.run_into([("x", twice.get("y").unwrap())], [("y", &mut ours)]).unwrap();
        let into = Output::cuda_slice(&mut result, &[2, 3]).unwrap();
        first.run_into([("x", &ours)], [("y", into)]).unwrap();
        assert_eq!(stream.clone_dtoh(&result).unwrap(), (&x * 8.0).as_slice().unwrap());
    }
    assert!(first.is_replaying() && second.is_replaying());

    // A new tensor often has the address of the one before, but must not get its graph.
    for round in 0..4 {
        let fresh = DeviceTensor::from_array(&device, &rows(2, round)).unwrap();
        assert_eq!(
            second.run([("x", &fresh)]).unwrap().view::<f32, Ix2>("y").unwrap(),
            rows(2, round) * 2.0
        );
        assert!(!second.is_replaying());
    }

    let address = theirs.device_ptr(&stream).0;
    // SAFETY: `theirs` outlives these, and `wait_for` orders the one run that uses it after the copy.
    let raw = |offset| unsafe { RawTensor::new(&device, address + offset, DataType::F32, &[2, 3]) };
    stream.memcpy_htod(&[1.0; 6], &mut theirs).unwrap();
    first.wait_for(&stream).unwrap();
    assert_eq!(
        first.run([("x", &raw(0).unwrap())]).unwrap().view::<f32, Ix2>("y").unwrap().sum(),
        12.0
    );

    assert_says!(raw(4).unwrap_err(), "not a multiple of 256");
    assert_says!(
        first.run_into([("x", &raw(0).unwrap())], [("y", &mut raw(0).unwrap())]).unwrap_err(),
        "overlaps"
    );
    assert_says!(Input::cuda_slice(&theirs, &[3, 3]).unwrap_err(), "does not fit its 24 bytes");
    let mut small = DeviceTensor::zeros(&device, DataType::F32, &[1, 3]).unwrap();
    assert!(matches!(
        first.run_into([("x", &ours)], [("y", &mut small)]),
        Err(Error::WrongShape { .. })
    ));
    Ok(())
}

fn alone_a_steady_run_allocates_nothing_and_matches_a_bare_replay() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    let plan = Builder::new(&device)
        .build(&Onnx::read(need::data("models/yolov5n.onnx")?).unwrap())
        .unwrap();
    let engine = load(&device, &plan);
    let images = DeviceTensor::zeros(&device, DataType::F16, &[1, 3, 640, 640]).unwrap();
    let bound = engine.context().unwrap().bind([("images", &images)]).unwrap();
    let (bare, mut stream) =
        (Graph::builder(&device).engine(bound).build().unwrap(), Stream::new(&device).unwrap());
    let mut context = engine.context().unwrap();
    let mut run = || context.run_on_device([("images", &images)]).map(drop).unwrap();
    (0..3).for_each(|_| run());
    assert_eq!(allocations::during(|| (0..100).for_each(|_| run())), 0);

    let mut times = [Vec::new(), Vec::new()];
    for turn in 0..10_000 {
        let (is_bare, started) = (turn / 100 % 2 == 0, Instant::now());
        if is_bare {
            stream.scope(|queue| queue.replay(&bare)).unwrap()
        } else {
            run()
        }
        times[usize::from(is_bare)].push(started.elapsed());
    }
    let [ours, floor] = times.map(|mut times| *times.select_nth_unstable(2500).1);
    println!(
        "run_on_device: p50 {ours:.1?}, bare replay {floor:.1?}, ratio {:.3}",
        ours.div_duration_f64(floor)
    );
    assert!(bare.is_captured() && ours.div_duration_f64(floor) <= 1.03);
    Ok(())
}
