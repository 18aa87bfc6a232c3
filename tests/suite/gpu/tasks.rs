//! The cache of graphs, background runs and pools. Those not named `alone` also run on the doubles.

use std::{
    fs, mem,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use trt::{
    Builder, Context, ContextOptions, DeviceTensor, Error, Pool,
    cudarc::driver::CudaContext,
    ndarray::{Array2, Ix2},
};

use super::{build, doubling, is_8, load, rows};
use crate::support::{
    Outcome, Sandbox, need,
    onnx::{self, F32, Model},
    tests,
};

tests! {
    graphs_are_kept_per_shape_within_the_bound,
    runs_are_timed_and_layers_listed,
    a_pool_takes_turns_times_out_and_bounds_its_queue,
    any_drop_order_is_harmless,
    abandoned_work_is_harmless,
    alone_eight_threads_share_a_pool_with_flat_memory,
    alone_timers_fire_and_nothing_spins_during_inference;
    children: abandon_work, run_shapes_in_turn,
}

/// Runs y = 2x, checks it, and says whether that was a graph.
fn replays(context: &mut Context, count: usize, seed: usize) -> bool {
    let x = rows(count, seed);
    assert_eq!(context.run([("x", &x)]).unwrap().view::<f32, Ix2>("y").unwrap(), &x * 2.0);
    context.is_replaying()
}

/// It has a process of its own, because another test's wait for the whole GPU would spoil a capture.
fn graphs_are_kept_per_shape_within_the_bound() -> Outcome {
    need::engine()?;
    Sandbox::new().child("run_shapes_in_turn").exits(0);
    Ok(())
}

fn run_shapes_in_turn() -> Outcome {
    trt_console::install_log(0, |message| message.into());
    let engine = doubling(&need::engine()?);
    for (graphs, shapes, expected) in [
        (8, &[4, 1, 2, 3][..], !is_8()),
        (2, &[4, 1], !is_8()),
        (2, &[4, 1, 2], false),
        (1, &[2], true),
        (0, &[2], false),
    ] {
        let mut context = engine.context_with(&ContextOptions::new().graphs(graphs)).unwrap();
        let mut round = |seed| {
            shapes.iter().filter(|&&count| replays(&mut context, count, seed + count)).count()
        };
        let last = (0..8).map(&mut round).fold(0, |_, replayed| replayed);
        assert_eq!(last == shapes.len(), expected, "{graphs} graphs for {shapes:?}");
    }
    Ok(())
}

fn runs_are_timed_and_layers_listed() -> Outcome {
    let engine = doubling(&need::engine()?);
    assert!(serde_json::from_str::<serde_json::Value>(&engine.layers_json().unwrap()).unwrap()["Layers"].is_array());
    let mut context =
        engine.context_with(&ContextOptions::new().timing(true).layer_times(true)).unwrap();
    let layers = [0, 1, 2].map(|seed| {
        let outputs = context.run([("x", &rows(2, seed))]).unwrap();
        assert!(outputs.timing().unwrap().compute > Duration::ZERO);
        outputs.layer_times()
    });
    assert!(
        layers[2].iter().any(|layer| layer.time > Duration::ZERO)
            && layers[1].len() == layers[2].len(),
        "{layers:?}"
    );
    Ok(())
}

fn a_pool_takes_turns_times_out_and_bounds_its_queue() -> Outcome {
    let pool = Pool::new(&doubling(&need::engine()?), 1).unwrap();
    check_queue_limit(&pool);
    pool.warm_up([("x", &rows(2, 0))]).unwrap();
    let mut held = pool.get().unwrap();
    assert!(replays(&mut held, 2, 1));

    let hasty = pool.clone().with_timeout(Duration::from_millis(20));
    assert!(matches!(hasty.get(), Err(Error::Timeout { contexts: 1, .. })));
    assert!(matches!(hasty.submit([("x", rows(2, 0))]).wait(), Err(Error::Timeout { .. })));
    let queued: Vec<_> =
        (0..50).map(|seed| pool.submit([("x", rows(1 + seed % 4, seed))])).collect();
    assert!(!queued[0].is_ready());
    drop((held, pool, hasty));
    for (seed, pending) in queued.into_iter().enumerate() {
        assert_eq!(
            pending.wait().unwrap().view::<f32, Ix2>("y").unwrap(),
            rows(1 + seed % 4, seed) * 2.0
        );
    }
    Ok(())
}

/// A full queue refuses at once, and every place comes back. The pool has one context.
fn check_queue_limit(unbounded: &Pool) {
    let pool = unbounded.clone().with_queue_limit(3);
    let submit = |pool: &Pool, seed| pool.submit([("x", rows(2, seed))]);
    for _ in 0..20 {
        let held = pool.get().unwrap();
        // One fails, one is abandoned, and one comes through another handle. They all count.
        let failing = pool.submit([("absent", rows(2, 0))]);
        drop(submit(&pool, 0));
        let good = submit(unbounded, 1);
        let refused = submit(&pool, 2);
        assert!(refused.is_ready() && !good.is_ready());
        assert!(matches!(refused.wait(), Err(Error::QueueFull { limit: 3, .. })));
        drop(held);
        assert!(matches!(failing.wait(), Err(Error::NoSuchTensor { .. })));
        assert_eq!(good.wait().unwrap().view::<f32, Ix2>("y").unwrap(), rows(2, 1) * 2.0);
    }
    // A caller that has its result finds the place free.
    let single = pool.with_queue_limit(1);
    (0..200).for_each(|seed| drop(submit(&single, seed).wait().unwrap()));
}

/// Dynamic with a fixed profile, since the doubles parse every model as dynamic.
fn two_rows(device: &trt::Device) -> trt::Plan {
    let builder = Builder::new(device).shape("x", trt::ShapeRange::fixed(&[2, 3]));
    builder.build(&onnx::doubling(-1).onnx()).unwrap()
}

fn any_drop_order_is_harmless() -> Outcome {
    let device = need::engine()?;
    let plan = two_rows(&device);
    for order in 0..24 {
        let engine = load(&device, &plan);
        let tensor = DeviceTensor::from_array(&device, &rows(2, order)).unwrap();
        let (context, finished) = engine.context().unwrap().submit([("x", tensor)]).wait();
        let mut finished = finished.unwrap();
        assert_eq!(finished.view::<f32, Ix2>("y").unwrap(), rows(2, order) * 2.0);
        let tensor: DeviceTensor = finished.take_input("x").unwrap().downcast().unwrap();

        let mut things: Vec<Box<dyn Send>> =
            vec![Box::new(engine), Box::new(tensor), Box::new(context), Box::new(finished)];
        for pick in [order % 4, order / 4 % 3, order / 12, 0] {
            let thing = things.remove(pick);
            thread::spawn(|| drop(thing)).join().unwrap();
        }
    }
    device.free_memory().unwrap();
    Ok(())
}

fn abandoned_work_is_harmless() -> Outcome {
    need::engine()?;
    assert_eq!(Sandbox::new().child("abandon_work").exits(0).stderr, "");
    Ok(())
}

fn abandon_work() -> Outcome {
    let device = need::engine()?;
    let (engine, input) = (load(&device, &two_rows(&device)), || {
        [("x", DeviceTensor::from_array(&device, &rows(2, 0)).unwrap())]
    });
    let pool = Pool::new(&engine, 2).unwrap();
    for seed in 0..10 {
        mem::forget(engine.context().unwrap().submit(input()));
        drop(engine.context().unwrap().submit(input()));
        drop(pool.submit(input()));
        replays(&mut pool.get().unwrap(), 2, seed);
    }
    // The process ends with work in flight.
    (0..2000).for_each(|seed| mem::forget(pool.submit([("x", rows(2, seed))])));
    Ok(())
}

/// The process's resident bytes, and the processor time that it has used.
fn usage() -> (usize, Duration) {
    let field = |file: &str, index| {
        fs::read_to_string(file).unwrap().split(' ').nth(index).unwrap().parse::<u64>().unwrap()
    };
    let ticks = field("/proc/self/stat", 13) + field("/proc/self/stat", 14);
    (field("/proc/self/statm", 1) as usize * 4096, Duration::from_millis(10 * ticks))
}

fn alone_eight_threads_share_a_pool_with_flat_memory() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    let (pool, done) = (Pool::new(&doubling(&device), 4).unwrap(), AtomicBool::new(false));
    let hammer = |each: usize| {
        thread::scope(|threads| {
            let work = |worker: usize, pool: &Pool| {
                (0..each)
                    .filter(|i| replays(&mut pool.get().unwrap(), 1 + (i + worker) % 4, i + worker))
                    .count()
            };
            let pool = &pool;
            let workers: Vec<_> =
                (0..8).map(|worker| threads.spawn(move || work(worker, pool))).collect();
            workers.into_iter().map(|worker| worker.join().unwrap()).sum::<usize>()
        })
    };
    thread::scope(|threads| {
        // It allocates, copies and waits, on the default stream, also while graphs are captured.
        let other = threads.spawn(|| {
            let stream = CudaContext::new(0).unwrap().default_stream();
            let round = |n: &u32| {
                assert_eq!(
                    stream.clone_dtoh(&stream.clone_htod(&[*n; 64]).unwrap()).unwrap(),
                    [*n; 64]
                )
            };
            (0..).take_while(|_| !done.load(Relaxed)).inspect(round).count()
        });
        let measured = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            hammer(1000);
            let (host, free, started) = (usage().0, device.free_memory().unwrap(), Instant::now());
            let replayed = hammer(12_500);
            (
                replayed,
                started.elapsed(),
                usage().0.saturating_sub(host),
                free.saturating_sub(device.free_memory().unwrap()),
            )
        }));
        done.store(true, Relaxed);
        let (replayed, time, host, on_device) = measured.unwrap();
        let rounds = other.join().unwrap();
        println!(
            "100,000 runs in {time:.1?}, {replayed} as graphs, beside {rounds} other rounds; growth: host {host}, device {on_device} bytes"
        );
        // cudarc's own memory pool holds 32 MiB, or not, from moment to moment.
        assert!(replayed > 99_000 && rounds > 100 && host < 4 << 20 && on_device <= 32 << 20);
    });
    Ok(())
}

fn alone_timers_fire_and_nothing_spins_during_inference() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    // Some tens of milliseconds of matrix products, with little to copy.
    let mut model =
        Model::default().input("x", F32, &[8192, 8192]).node("MatMul", &["x", "x"], "m0");
    for step in 1..24 {
        model = model.node("MatMul", &[&format!("m{}", step - 1), "x"], &format!("m{step}"));
    }
    let mut context =
        build(&device, model.node("ReduceMax", &["m23"], "y").output("y", F32, &[1, 1]))
            .context()
            .unwrap();
    let mut x = DeviceTensor::from_array(&device, &Array2::<f32>::eye(8192)).unwrap();
    (0..3).for_each(|_| context.run([("x", &x)]).map(drop).unwrap());

    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let (started, busy_before) = (Instant::now(), usage().1);
        let (mut last_tick, mut longest_gap) = (started, Duration::ZERO);
        for _ in 0..20 {
            let mut pending = context.submit([("x", x)]);
            let (back, finished) = loop {
                tokio::select! {
                    result = &mut pending => break result,
                    () = tokio::time::sleep(Duration::from_millis(2)) => {
                        longest_gap = longest_gap.max(mem::replace(&mut last_tick, Instant::now()).elapsed());
                    }
                }
            };
            let mut finished = finished.unwrap();
            assert_eq!(finished.view::<f32, Ix2>("y").unwrap()[[0, 0]], 1.0);
            (context, x) = (back, finished.take_input("x").unwrap().downcast().unwrap());
        }
        let (each, busy) = (started.elapsed() / 20, (usage().1 - busy_before) / 20);
        println!("each run took {each:.1?} and {busy:.1?} of processor time; the longest gap between 2 ms ticks was {longest_gap:.1?}");
        assert!(longest_gap < each / 2 && busy < each / 4);
    });
    Ok(())
}
