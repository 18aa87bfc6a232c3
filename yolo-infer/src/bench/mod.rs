//! Timing a model on a GPU, from its bare engine to whole processes.
//!
//! Each figure comes beside that of the bare engine, which shows what the work around the network
//! costs.
//!
//! ```no_run
//! use yolo_infer::{bench::{Bench, Settings}, pipeline::Error};
//!
//! fn main() -> Result<(), Error> {
//!     let mut settings = Settings { sources: vec!["photos/".into()], ..Default::default() };
//!     settings.model.weights = Some("yolov5n".into());
//!     let latency = Bench::prepare(settings, |_download| {})?.time_frames()?.latency;
//!     println!("{:.3} ms, of which the engine takes {:.3}", latency.pinned_ms.p50, latency.bare_ms.p50);
//!     Ok(())
//! }
//! ```

mod figures;
mod frames;
mod processes;
mod video;

use std::{path::PathBuf, slice, time::Duration};

pub use figures::{
    Batches, Crowded, Files, FrameFigures, Latency, Percentiles, ProcessFigures, Size, Start,
    Video, VideoRun,
};
use frames::BareEngine;
pub use processes::Task;
use trt::Device;
use trt_media::{
    Client,
    pixels::Picture,
    source::{Lister, Origin},
};

use crate::{
    Backend,
    pipeline::{
        DownloadProgress, Error, ModelSettings, Pipeline, Result, Workload, demo, model, spread,
        weights,
    },
};

/// How many of the pictures stand for them all.
const SAMPLES: usize = 64;

const READABLE_FORMATS: &str = "give files of JPEG, PNG, BMP, TIFF or WebP images";

/// The settings of a [`Bench`].
#[derive(Debug, Clone)]
pub struct Settings {
    /// The model, and the one GPU to time it on. Its batch applies to the figures for throughput.
    pub model: ModelSettings,
    /// Typical images: files, folders, globs or lists. The default is the demo picture.
    pub sources: Vec<PathBuf>,
    /// The image for latency and start-up. The default is the first of the sources.
    pub image: Option<PathBuf>,
    /// A typical video file, for [`Bench::time_video`]. By default there is none.
    pub video: Option<PathBuf>,
    /// How many frames, and how many files, are timed. The default is 20,000.
    pub count: usize,
    /// Fewer are timed if one figure would take longer than this. The default is 15 seconds.
    pub time_limit: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model: ModelSettings::default(),
            sources: Vec::new(),
            image: None,
            video: None,
            count: 20_000,
            time_limit: Duration::from_secs(15),
        }
    }
}

/// A benchmark whose pictures are decoded, and whose model and GPU have been found.
pub struct Bench {
    settings: Settings,
    gpu: Device,
    weights: Option<PathBuf>,
    /// The files of the `samples`. The demo picture has none.
    files: Vec<PathBuf>,
    samples: Vec<Picture>,
    /// The picture for latency.
    image: Picture,
}

impl Bench {
    /// Decodes the pictures, downloads the model if it is an official one, and opens the GPU.
    pub fn prepare(
        mut settings: Settings,
        on_download: impl FnMut(DownloadProgress),
    ) -> Result<Self> {
        let client = Pipeline::default().client();
        let (files, samples) = samples(&settings, &client)?;
        settings.count = settings.count.max(1);
        settings.image = settings.image.or(files.first().cloned());
        let image = decode(settings.image.as_ref(), &client)?;
        if let Some(video) = settings.video.as_ref().filter(|video| !video.is_file()) {
            let problem = format!("there is no file {}", video.display());
            return Err(Error::input(problem, "give --video (`Settings::video`) a video file"));
        }
        let weights = weights::find(&settings.model, on_download)?;
        let gpu = Device::new(match *settings.model.backends() {
            [Backend::Auto] => 0,
            [Backend::Gpu(index)] => index,
            _ => {
                return Err(Error::settings(
                    "bench compares with the bare engine on one GPU",
                    "give --device (`ModelSettings::devices`) one GPU; for anything else, read the \
                     speed that detect prints",
                ));
            }
        })?;
        Ok(Self { settings, gpu, weights, files, samples, image })
    }

    /// Times the detector on frames that are already decoded, one at a time and then in batches.
    pub fn time_frames(&self) -> Result<FrameFigures> {
        let Self { settings, gpu, samples, .. } = self;
        let builder = settings.model.builder(1).backend(Backend::Gpu(gpu.index()));
        let open = |batch| model::open_file(&builder.clone().batch(batch), self.weights.as_deref());
        // The baseline is the model as it was exported, even where a detector runs less of it.
        let stock = crate::DetectorBuilder { is_stock: true, ..builder.clone() };
        let open_stock =
            |batch| model::open_file(&stock.clone().batch(batch), self.weights.as_deref());

        let mut bare = BareEngine::of(open_stock(1)?)?;
        let mut detector = open(1)?;
        tracing::info!("Timing single frames");
        let latency = frames::latency(&mut detector, &mut bare, &self.image, settings)?;
        let crowded = frames::crowded(&mut detector, &mut bare, samples, settings)?;
        let (width, height) = detector.input_size();
        drop((detector, bare));

        let many = Workload { pictures: usize::MAX, ..Workload::default() };
        let usual = many.batch(slice::from_ref(gpu), settings.model.input_area());
        let batch = settings.model.batch.unwrap_or(usual);
        let mut bare = BareEngine::of(open_stock(batch)?)?;
        let mut detector = open(batch)?;
        tracing::info!("Timing batches");
        let batches = frames::batches(&mut detector, &mut bare, samples, settings)?;
        drop((detector, bare));

        Ok(FrameFigures {
            gpu: gpu.model().clone(),
            tensorrt: trt::release()?,
            input: Size { width, height },
            latency,
            crowded,
            batches,
        })
    }
}

/// Up to [`SAMPLES`] of the files that can be read, and their pictures.
fn samples(settings: &Settings, client: &Client) -> Result<(Vec<PathBuf>, Vec<Picture>)> {
    if settings.sources.is_empty() {
        let picture = decode(settings.image.as_ref(), client)?;
        return Ok((Vec::from_iter(settings.image.clone()), vec![picture]));
    }
    let [all, _] = Lister::picture_files(&settings.sources, client)?;
    let read = |file: &PathBuf| {
        let origin = Origin::File(file.clone());
        let skip = |why: &_| tracing::warn!("{}: skipped: {why}", origin.title());
        Some((file.clone(), origin.decode(client).inspect_err(skip).ok()?))
    };
    let (files, pictures): (Vec<_>, _) = spread(&all, SAMPLES).filter_map(read).unzip();
    if files.is_empty() {
        return Err(Error::input("no image of --source can be read", READABLE_FORMATS));
    }
    Ok((files, pictures))
}

/// Decodes a file, or with none the demo picture.
fn decode(file: Option<&PathBuf>, client: &Client) -> Result<Picture> {
    let origin = file.cloned().map_or(demo::ORIGIN, Origin::File);
    let unreadable =
        |why| Error::input(format_args!("{}: {why}", origin.title()), READABLE_FORMATS);
    origin.decode(client).map_err(unreadable)
}
