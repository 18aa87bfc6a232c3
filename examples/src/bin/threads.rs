//! Eight threads share two contexts.
//!
//!     cargo run --release -p examples --bin threads -- yolo-infer/demo/shapes.onnx

use std::{env, error::Error, process::ExitCode, thread, time::Duration};

use trt::{
    Device, Engine, Pool,
    ndarray::{ArrayD, IxDyn},
};

fn run() -> Result<(), Box<dyn Error>> {
    let engine = Engine::from_onnx(
        &Device::new(0)?,
        env::args_os().nth(1).ok_or("usage: threads MODEL.onnx")?,
    )?;
    let image = |grey: f32| {
        Ok::<_, trt::Error>(ArrayD::from_elem(engine.input_range("images")?.opt.clone(), grey))
    };
    let pool = Pool::new(&engine, 2)?.with_timeout(Duration::from_secs(1));
    pool.warm_up([("images", &image(0.0)?)])?;

    let work = |worker: u8| {
        let image = image(f32::from(worker) / 8.0)?;
        let mut context = pool.get()?; // it goes back when dropped
        let outputs = context.run([("images", &image)])?;
        println!("thread {worker}: {}", outputs.view::<f32, IxDyn>("output0")?.sum());
        Ok::<_, trt::Error>(())
    };
    thread::scope(|threads| {
        let workers: Vec<_> = (0..8).map(|worker| threads.spawn(move || work(worker))).collect();
        workers.into_iter().try_for_each(|worker| Ok(worker.join().expect("it does not panic")?))
    })
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
