//! `yolo-infer bench`.

mod commands;
mod figures;
mod frames;

use std::{path::PathBuf, time::Duration};

pub use commands::open_gpu;
use figures::Figures;
use trt::Device;
use yolo_infer::{Backend, Detector};

use crate::{
    Failure, Result,
    args::BenchArgs,
    http::Client,
    model::{self, Workload, weights},
    output::{self, json},
    pixels::Picture,
    source::{Lister, Origin},
};

/// How many of the pictures are decoded, to serve as frames.
const SAMPLES: usize = 64;

/// The most work for one figure.
#[derive(Clone, Copy)]
struct Limits {
    count: usize,
    time: Duration,
}

pub fn run(args: &BenchArgs) -> Result<()> {
    let client = Client::new(Duration::from_secs(10));
    let list = |source: &PathBuf| Lister::picture_files(std::slice::from_ref(source), &client);
    let files =
        args.source.as_ref().or(args.image.as_ref()).map(list).transpose()?.unwrap_or_default();
    let first = args.image.as_ref().or(files.first());
    let image = decode(first, &client)?;
    let count = files.len().clamp(1, SAMPLES);
    let samples = (0..count).map(|index| decode(files.get(index * files.len() / count), &client));
    let samples = samples.collect::<Result<Vec<_>>>()?;

    let file = args.model.weights()?.map(|given| weights::find(given)).transpose()?;
    let gpu = gpu(args)?;
    crate::load_plugins(&args.model.plugins)?;
    let open = |batch| -> Result<Detector> {
        let builder = args.model.builder(1)?.backend(Backend::Gpu(gpu.index()));
        model::open(&builder.batch(batch), file.as_deref())
    };
    let limits = Limits { count: args.count, time: Duration::from_secs(args.seconds as u64) };

    let mut detector = open(1)?;
    tracing::info!("Timing single frames");
    let latency = frames::latency(&mut detector, &image, limits)?;
    let crowded = frames::crowded(&mut detector, &samples, limits)?;
    let (width, height) = detector.input_size();
    drop(detector);

    let many = Workload { pictures: usize::MAX, ..Workload::default() };
    let usual = many.batch(std::slice::from_ref(&gpu), args.model.size.pixels());
    let mut detector = open(args.model.size.batch_size.unwrap_or(usual))?;
    tracing::info!("Timing batches");
    let batches = frames::batches(&mut detector, &samples, limits)?;
    drop(detector);

    tracing::info!("Timing the command");
    let commands = commands::Commands::new(&gpu, &files, first)?;
    let affordable = (batches.frames_per_second * limits.time.as_secs_f64() / 2.0) as usize;
    let figures = Figures {
        gpu: gpu.model().clone(),
        tensorrt: trt::release()?,
        input: figures::Size { width, height },
        latency,
        crowded,
        files: commands.files(affordable.clamp(1, limits.count), batches.batch)?,
        batches,
        start: commands.start()?,
    };
    output::print(&if args.json { json::line(&figures) } else { figures.table() })
}

/// The demo picture stands in for none.
fn decode(file: Option<&PathBuf>, client: &Client) -> Result<Picture> {
    let origin = file.cloned().map_or(Origin::Demo, Origin::File);
    origin.decode(client).map_err(|why| {
        Failure::new(format_args!("{}: {why}", origin.title()), "give images that can be read")
    })
}

fn gpu(args: &BenchArgs) -> Result<Device> {
    Ok(Device::new(match args.model.device.0[..] {
        [Backend::Auto] => 0,
        [Backend::Gpu(index)] => index,
        _ => {
            return Err(Failure::usage(
                "bench compares with the bare engine on one GPU",
                "give --device one GPU; for anything else, read the speed that detect prints",
            ));
        }
    })?)
}
