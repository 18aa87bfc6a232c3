//! Scratch memory, the caller's stream, and tensors that stay on the GPU. Those not named `real`
//! also run on the doubles.

use std::thread;

use trt::{
    Builder, Context, ContextOptions, DataType, DeviceTensor, Error, Input, RawTensor, Scratch,
    Session, ShapeRange,
    cuda::{DeviceBuffer, Graph, Stream},
    cudarc::driver::{CudaContext, sys},
    ndarray::{Array, Array2, Axis, Ix2, Slice},
};

use super::{build, doubling, load, rows};
use crate::support::{
    Outcome, assert_says, need,
    onnx::{self, F32, Model},
    tests,
};

tests! {
    engines_share_scratch_memory_and_take_turns,
    an_output_is_carried_to_the_next_run,
    device_tensors_are_copied_resized_and_updated_in_place,
    a_run_is_queued_on_the_callers_stream,
    real_state_grows_from_nothing,
    real_cudarc_slices_are_used_in_order_with_no_wait,
}

pub const NOTHING: [(&str, Input); 0] = [];

fn doubles(context: &mut Context, x: &Array2<f32>) {
    assert_eq!(context.run([("x", x)]).unwrap().view::<f32, Ix2>("y").unwrap(), x * 2.0);
}

fn engines_share_scratch_memory_and_take_turns() -> Outcome {
    let device = need::engine()?;
    let engines = [doubling(&device), doubling(&device)];
    let scratch = Scratch::for_engines(&engines).unwrap();
    assert_eq!(scratch.size(), engines[0].scratch_size().unwrap());
    let options = ContextOptions::new().scratch(scratch);
    thread::scope(|threads| {
        for (seed, engine) in engines.iter().enumerate() {
            let mut context = engine.context_with(&options).unwrap();
            threads.spawn(move || {
                (0..200).for_each(|n| doubles(&mut context, &rows(1 + n % 4, seed + n)))
            });
        }
    });

    // A graph that is running holds the memory, so another context is refused meanwhile.
    let x = DeviceTensor::from_array(&device, &rows(2, 0)).unwrap();
    let bound = engines[0].context_with(&options).unwrap().bind([("x", &x)]).unwrap();
    let graph = Graph::builder(&device).engine(bound).build().unwrap();
    let mut other = engines[1].context_with(&options).unwrap();
    let meanwhile = Stream::new(&device).unwrap().scope(|queue| {
        queue.replay(&graph)?;
        other.run([("x", &rows(1, 0))]).map(drop)
    });
    assert!(matches!(meanwhile, Err(Error::InUse { .. })), "{meanwhile:?}");
    doubles(&mut other, &rows(1, 5));

    drop(other);
    if let Some(less) = engines[1].scratch_size().unwrap().checked_sub(1) {
        let small = DeviceBuffer::<u8>::zeros(&device, less).unwrap();
        let error =
            engines[1].context_with(&ContextOptions::new().scratch(small.into())).unwrap_err();
        assert_says!(error, format!("of {less} bytes"), "Scratch::for_engines");
    }
    Ok(())
}

fn an_output_is_carried_to_the_next_run() -> Outcome {
    let device = need::engine()?;
    let mut context = doubling(&device).context().unwrap();
    assert_says!(context.state("x").unwrap_err(), "call `carry` first");
    for start in [rows(2, 1), rows(4, 7)] {
        context.carry("y", "x", &start).unwrap();
        for step in 1..=12 {
            assert_says!(context.run(NOTHING).unwrap().bytes("y").unwrap_err(), "`state`");
            let state = context.state("x").unwrap().to_array::<f32>().unwrap();
            assert_eq!(state, (&start * 2_f32.powi(step)).into_dyn());
        }
        // TensorRT 8 has one context for a profile, and so cannot keep both of the graphs.
        assert!(context.is_replaying() || super::is_8());
    }

    let mut kept = DeviceTensor::from_array(&device, context.state("x").unwrap()).unwrap();
    assert_says!(context.run([("x", &rows(4, 0))]).unwrap_err(), "is carried", "leave it out");
    assert_says!(context.run_into(NOTHING, [("y", &mut kept)]).unwrap_err(), "is carried");
    assert!(matches!(context.carry("y", "x", &rows(99, 0)), Err(Error::WrongShape { .. })));
    assert_eq!(
        context.state("x").unwrap().to_array::<f32>().unwrap(),
        kept.to_array::<f32>().unwrap()
    );
    context.run(NOTHING).unwrap();
    context.carry("y", "x", &kept).unwrap();
    assert_eq!(
        context.state("x").unwrap().to_array::<f32>().unwrap(),
        (rows(4, 7) * 4096.0).into_dyn()
    );
    Ok(())
}

fn device_tensors_are_copied_resized_and_updated_in_place() -> Outcome {
    let device = need::gpu()?;
    let numbered = |shape: [usize; 3], start: i32| {
        Array::from_shape_fn(shape, |(a, b, c)| start + (100 * a + 10 * b + c) as i32).into_dyn()
    };
    let mut expected = numbered([3, 4, 5], 0);
    let mut tensor = DeviceTensor::from_array(&device, &expected).unwrap();
    for (axis, start, shape) in
        [(0, 1, [2, 4, 5]), (1, 3, [3, 1, 5]), (2, 2, [3, 4, 2]), (1, 4, [3, 0, 5])]
    {
        let part = numbered(shape, 1000 * (1 + axis as i32));
        match axis {
            1 => tensor.write_at(axis, start, &part),
            _ => tensor.write_at(axis, start, &DeviceTensor::from_array(&device, &part).unwrap()),
        }
        .unwrap();
        expected.slice_axis_mut(Axis(axis), Slice::from(start..start + shape[axis])).assign(&part);
        assert_eq!(tensor.to_array::<i32>().unwrap(), expected);
    }
    for (axis, start, shape) in
        [(0, 2, [2, 4, 5]), (1, 0, [2, 1, 5]), (3, 0, [3, 4, 5]), (0, usize::MAX, [1, 4, 5])]
    {
        assert_says!(
            tensor.write_at(axis, start, &numbered(shape, 0)).unwrap_err(),
            "does not fit"
        );
    }
    assert!(matches!(tensor.copy_from(&rows(1, 0)), Err(Error::WrongType { .. })));

    tensor.reserve(&[9, 4, 5]).unwrap();
    let address = tensor.buffer().address();
    assert_eq!(tensor.to_array::<i32>().unwrap(), expected);
    tensor.resize(&[4, 4, 5]).unwrap();
    tensor.write_at(0, 3, &numbered([1, 4, 5], 7)).unwrap();
    expected.append(Axis(0), numbered([1, 4, 5], 7).view()).unwrap();
    assert_eq!(tensor.to_array::<i32>().unwrap(), expected);
    tensor.copy_from(&DeviceTensor::from_array(&device, &numbered([9, 4, 5], 3)).unwrap()).unwrap();
    assert_eq!(
        (tensor.buffer().address(), tensor.to_array().unwrap()),
        (address, numbered([9, 4, 5], 3))
    );

    // A bound context sees new values, and so its tensor cannot move or change its shape.
    need::tensorrt()?;
    let mut x = DeviceTensor::from_array(&device, &rows(2, 0)).unwrap();
    let mut bound = doubling(&device).context().unwrap().bind([("x", &x)]).unwrap();
    assert_says!(x.copy_from(&rows(3, 0)).unwrap_err(), "a bound context");
    x.copy_from(&rows(2, 9)).unwrap();
    bound.run().unwrap();
    assert_eq!(
        bound.output("y").unwrap().to_array::<f32>().unwrap(),
        (rows(2, 9) * 2.0).into_dyn()
    );
    Ok(())
}

fn a_run_is_queued_on_the_callers_stream() -> Outcome {
    let device = need::engine()?;
    let mut context = doubling(&device).context().unwrap();
    let [x, y] = [(); 2].map(|()| DeviceBuffer::<f32>::zeros(&device, 12).unwrap());
    let mut streams = [(); 2].map(|()| Stream::new(&device).unwrap());
    for seed in 0..16 {
        let (given, mut result) = (rows(1 + seed / 4, seed), [0.0; 12]);
        let result = &mut result[..given.len()];
        let raw = |buffer: &DeviceBuffer<f32>| {
            // SAFETY: the buffer has room for four rows, and only the scope below uses it.
            unsafe { RawTensor::new(&device, buffer.address(), DataType::F32, given.shape()) }
        };
        let scope = streams[seed % 2].scope(|queue| {
            queue.upload(given.as_slice().unwrap(), &x)?;
            // SAFETY: the stream is the queue's, and the buffers outlive its scope.
            unsafe {
                context.enqueue_raw(queue.as_ptr(), [("x", &raw(&x)?)], [("y", &mut raw(&y)?)])
            }?;
            queue.download(&y, result)
        });
        scope.unwrap();
        assert_eq!(result, (&given * 2.0).as_slice().unwrap());
        assert_eq!(context.is_replaying(), seed % 4 > 0);
    }
    let none: [(&str, &mut RawTensor); 0] = [];
    // SAFETY: null is the default stream, and the call is refused before anything is queued.
    let error = unsafe { context.enqueue_raw(std::ptr::null_mut(), [("x", &rows(1, 0))], none) };
    assert_says!(error.unwrap_err(), "without device memory for \"x\"");
    doubles(&mut context, &rows(4, 1));
    Ok(())
}

/// present = past followed by x, and total is the sum of all of its rows.
pub fn accumulating() -> Model {
    let model = Model::default().input("past", F32, &[-1, 3]).input("x", F32, &[1, 3]);
    let model = model.node_with("Concat", &["past", "x"], "present", &[("axis", 0)]);
    let model = model.constant("rows", onnx::I64, &[1], &[0_i64]).node(
        "ReduceSum",
        &["present", "rows"],
        "total",
    );
    model.output("present", F32, &[-2, 3]).output("total", F32, &[1, 3])
}

pub fn check_accumulating(mut session: Session) {
    let mut all = rows(0, 0);
    session.carry("present", "past", &all).unwrap();
    for seed in 0..20 {
        let x = rows(1, seed);
        all.append(Axis(0), x.view()).unwrap();
        let outputs = session.run([("x", &x)]).unwrap();
        assert_eq!(outputs.get::<f32, Ix2>("total").unwrap().row(0), all.sum_axis(Axis(0)));
        assert_says!(outputs.shape("present").unwrap_err(), "`state`");
    }
    assert!(session.run([("x", &rows(2, 0))]).is_err() && session.run(NOTHING).is_err());
    assert_says!(session.carry("total", "past", &all).unwrap_err(), "has a partner");
    assert_eq!(session.state("past").unwrap().to_array::<f32>().unwrap(), all.into_dyn());
}

fn real_state_grows_from_nothing() -> Outcome {
    let device = need::engine()?;
    let builder = Builder::new(&device).shape("past", ShapeRange::new(&[0, 3], &[8, 3], &[32, 3]));
    check_accumulating(load(&device, &builder.build(&accumulating().onnx()).unwrap()).into());
    Ok(())
}

fn real_cudarc_slices_are_used_in_order_with_no_wait() -> Outcome {
    let device = need::engine()?;
    let mut context = build(&device, onnx::doubling(2)).context().unwrap();
    let cuda = CudaContext::new(0).unwrap();
    for stream in [cuda.new_stream().unwrap(), cuda.default_stream()] {
        let mut x = stream.clone_htod(rows(2, 1).as_slice().unwrap()).unwrap();
        let mut y = stream.alloc_zeros::<f32>(6).unwrap();
        let mut ballast = stream.alloc_zeros::<u8>(1 << 30).unwrap();
        for step in 0..20 {
            // By the last step both graphs are captured, and the stream is busy for a long time.
            let is_last = step == 19;
            (0..400 * usize::from(is_last))
                .for_each(|_| stream.memset_zeros(&mut ballast).unwrap());
            let run = context.enqueue(&stream).input("x", &x, &[2, 3]).unwrap();
            run.output("y", &mut y, &[2, 3]).unwrap().launch().unwrap();
            // SAFETY: the stream is alive.
            let status = unsafe { sys::cuStreamQuery(stream.cu_stream()) };
            assert!(!is_last || status == sys::CUresult::CUDA_ERROR_NOT_READY);
            std::mem::swap(&mut x, &mut y);
        }
        assert_eq!(
            stream.clone_dtoh(&x).unwrap(),
            (rows(2, 1) * 2_f32.powi(20)).as_slice().unwrap()
        );
    }
    Ok(())
}
