//! The batcher. Those not named `real` or `alone` also run on the doubles.

use std::{
    pin::Pin,
    sync::{Arc, Barrier},
    task::{self, Wake},
    thread,
    time::{Duration, Instant},
};

use trt::{
    Batcher, Builder, Error, Finished, Onnx, OwnedInput, Pending, ShapeRange,
    ndarray::{Array2, Array4, Axis, Ix2},
};

use super::{build, doubling, load, rows};
use crate::support::{Outcome, assert_says, need, onnx, tests};

tests! {
    every_caller_gets_its_own_rows,
    waiting_requests_are_batched_bounded_and_expire,
    real_large_outputs_stay_right_while_they_are_kept,
    alone_64_callers_are_timed_against_whole_batches,
}

fn is_doubled(finished: trt::Result<Finished>, x: &Array2<f32>) -> bool {
    finished.unwrap().view::<f32, Ix2>("y").unwrap() == x * 2.0
}

/// Checks a batcher of y = 2x that takes at least four rows.
pub fn check_rows(batcher: &Batcher) {
    batcher.warm_up([("x", &rows(1, 0))]).unwrap();
    thread::scope(|threads| {
        for caller in 0..16 {
            threads.spawn(move || {
                for turn in 0..50 {
                    let x = rows(1 + (caller + turn) % 3, 100 * caller + turn);
                    let wrong = batcher.submit([("x", Array2::<f32>::zeros((1, 4)))]);
                    assert!(is_doubled(batcher.submit([("x", x.clone())]).wait(), &x));
                    assert!(matches!(wrong.wait(), Err(Error::WrongShape { .. })));
                }
            });
        }
    });
    let error = |name, input: OwnedInput| batcher.submit([(name, input)]).wait().unwrap_err();
    assert_says!(error("x", rows(0, 0).into()), "has shape 0x3");
    assert_says!(error("x", rows(99, 0).into()), "a request of 99 rows");
    assert_says!(error("z", rows(1, 0).into()), "no input named");
    assert_says!(
        error("x", OwnedInput::vec(vec![1_i32; 3], &[1, 3]).unwrap()),
        "holds f32, not i32"
    );
    assert_eq!((batcher.counts().rows, batcher.counts().waiting), (1599, 0));
}

fn every_caller_gets_its_own_rows() -> Outcome {
    check_rows(&Batcher::new(doubling(&need::engine()?)).unwrap());
    Ok(())
}

/// Holds a batcher's thread in the waker of one request, until the guard is dropped.
pub struct Stall(Arc<Gate>);
struct Gate(Barrier);

impl Wake for Gate {
    fn wake(self: Arc<Self>) {
        self.0.wait();
        self.0.wait();
    }
}

impl Stall {
    pub fn new(submit: impl Fn() -> Pending<trt::Result<Finished>>) -> Self {
        let gate = Arc::new(Gate(Barrier::new(2)));
        let waker = gate.clone().into();
        loop {
            let mut pending = submit();
            if Pin::new(&mut pending).poll(&mut task::Context::from_waker(&waker)).is_pending() {
                gate.0.wait();
                return Self(gate);
            }
        }
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.0.wait();
    }
}

pub fn check_waiting(batcher: Batcher) {
    let submit = |batcher: &Batcher, seed| batcher.submit([("x", rows(1, seed))]);
    let stall = Stall::new(|| submit(&batcher, 0));
    let before = batcher.counts();
    let limited = batcher.clone().with_queue_limit(3);
    let late = submit(&limited.clone().with_timeout(Duration::ZERO), 0);
    thread::sleep(Duration::from_millis(2));
    let first = submit(&limited, 1);
    assert!(matches!(late.wait(), Err(Error::Deadline { .. })));
    let (withdrawn, second) = (submit(&limited, 0), submit(&limited, 2));
    assert!(matches!(submit(&limited, 0).wait(), Err(Error::QueueFull { limit: 3, .. })));
    drop(withdrawn);
    let third = submit(&limited, 3);
    assert_eq!(batcher.counts().waiting, 3);

    drop(stall);
    for (seed, pending) in (1..).zip([first, second, third]) {
        assert!(is_doubled(pending.wait(), &rows(1, seed)));
    }
    let after = batcher.counts();
    assert_eq!((after.batches - before.batches, after.rows - before.rows), (1, 3));

    // Requests that are waiting when the last handle goes are still answered.
    let stall = Stall::new(|| submit(&batcher, 0));
    let last = submit(&batcher, 4);
    drop((batcher, limited, stall));
    assert!(is_doubled(last.wait(), &rows(1, 4)));
}

fn waiting_requests_are_batched_bounded_and_expire() -> Outcome {
    let device = need::engine()?;
    check_waiting(Batcher::new(doubling(&device)).unwrap());
    Ok(())
}

/// Such outputs are lent from pinned memory, and copied once too many are kept.
fn real_large_outputs_stay_right_while_they_are_kept() -> Outcome {
    let device = need::engine()?;
    let model =
        onnx::Model::default().input("x", onnx::F32, &[4, 100_000]).node("Add", &["x", "x"], "y");
    let batcher =
        Batcher::new(build(&device, model.output("y", onnx::F32, &[4, 100_000]))).unwrap();
    let x =
        |seed| Array2::from_shape_fn((1 + seed % 2, 100_000), |(row, at)| (seed + row + at) as f32);
    for round in 0..3 {
        let seeds = 40 * round..40 * (round + 1);
        let pending = Vec::from_iter(seeds.clone().map(|seed| batcher.submit([("x", x(seed))])));
        let kept = Vec::from_iter(pending.into_iter().map(Pending::wait));
        assert!(kept.into_iter().zip(seeds).all(|(finished, seed)| is_doubled(finished, &x(seed))));
    }
    Ok(())
}

/// The ratio is a benchmark's figure, whose target is 0.85. This asserts that the callers' requests
/// were batched, and gave what the whole batch does.
fn alone_64_callers_are_timed_against_whole_batches() -> Outcome {
    const BATCH: usize = 32;
    let device = need::engine()?;
    need::rtx()?;
    let model = Onnx::read(need::data("models/yolov5n-dynamic.onnx")?).unwrap();
    let [one, all] = [1, BATCH].map(|batch| [batch, 3, 640, 640]);
    let builder =
        Builder::new(&device).fp16(true).shape("images", ShapeRange::new(&one, &all, &all));
    let engine = load(&device, &builder.build(&model).unwrap());
    let output = &engine.outputs()[0].name;
    let images = Array4::from_shape_fn(all, |(n, c, y, x)| ((n + c + y * x) % 255) as f32 / 255.0);
    let image = |n: usize| images.index_axis(Axis(0), n % BATCH).insert_axis(Axis(0)).to_owned();

    let mut context = engine.context().unwrap();
    (0..3).for_each(|_| _ = context.run([("images", &images)]).unwrap());
    let started = Instant::now();
    (0..100).for_each(|_| _ = context.run([("images", &images)]).unwrap());
    let direct = (100 * BATCH) as f64 / started.elapsed().as_secs_f64();
    let expected =
        context.run([("images", &images)]).unwrap().view::<f32, trt::ndarray::Ix3>(output).unwrap();

    let batcher = Batcher::new(engine.clone()).unwrap();
    batcher.warm_up([("images", &image(0))]).unwrap();
    let start = Barrier::new(65);
    let mut started = Instant::now();
    thread::scope(|threads| {
        for caller in 0..64 {
            let (batcher, start, mut input) = (&batcher, &start, OwnedInput::from(image(caller)));
            threads.spawn(move || {
                start.wait();
                for _ in 0..50 {
                    let mut finished = batcher.submit([("images", input)]).wait().unwrap();
                    let got = finished.view::<f32, trt::ndarray::Ix3>(output).unwrap();
                    // Another size of batch may use other kernels, which round differently.
                    let is_close = |row| {
                        (got[[0, row, 2]] / expected[[caller % BATCH, row, 2]] - 1.0).abs() < 0.1
                    };
                    assert!([0, 12_345, 25_199].into_iter().all(is_close));
                    input = finished.take_input("images").unwrap();
                }
            });
        }
        start.wait();
        started = Instant::now();
    });
    let counts = batcher.counts();
    let batched = counts.rows as f64 / started.elapsed().as_secs_f64();
    let size = counts.rows as f64 / counts.batches as f64;
    println!(
        "batcher: {batched:.0} images/s in batches of {size:.1}; directly {direct:.0}; ratio {:.2}",
        batched / direct
    );
    assert!(counts.rows == 64 * 50 && size > 2.0);
    Ok(())
}
