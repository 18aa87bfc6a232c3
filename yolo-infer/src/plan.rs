//! Building a TensorRT plan from a detector's ONNX model, and saving it.
//!
//! A [`Detector`](crate::Detector) builds and caches its own plan. Build one here to ship it to
//! another machine, or to calibrate it for INT8.
//!
//! ```no_run
//! use yolo_infer::{pipeline::{Error, ModelSettings}, plan};
//!
//! fn main() -> Result<(), Error> {
//!     let settings = plan::Settings {
//!         model: ModelSettings { weights: Some("best.onnx".into()), ..Default::default() },
//!         calibration: Some("typical-photos/".into()),
//!         ..Default::default()
//!     };
//!     let built = plan::build(&settings, "best-int8.plan".as_ref(), |_download| {})?;
//!     println!("It has {} bytes, and takes a batch of {}.", built.bytes, built.batch);
//!     Ok(())
//! }
//! ```

use std::path::{Path, PathBuf};

use trt::{
    Builder, DataType, Onnx, TensorInfo, destination,
    half::f16,
    ndarray::{Axis, stack},
};
use trt_io::counted;
use trt_media::{
    files::digest,
    source::{Lister, Origin},
};

use crate::{
    Backend, Letterbox,
    pipeline::{DownloadProgress, Error, ModelSettings, Pipeline, Result, demo, spread, weights},
};

/// More images than this change the scales of INT8 little, so a larger set is sampled evenly.
const MOST_CALIBRATED: usize = 1000;

/// What [`build`] builds.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The model, the shape and precision to build it in, and the one GPU to build it for. With no
    /// GPU named and none present, TensorRT-RTX builds a portable plan.
    pub model: ModelSettings,
    /// Typical images, as a folder, a glob or a list. With them the plan is built in INT8, which
    /// TensorRT-RTX can do for convolutions only from 1.7 on.
    pub calibration: Option<PathBuf>,
    /// Build for any GPU from sm_80 on, which needs TensorRT-RTX.
    pub portable: bool,
}

/// The plan that [`build`] has saved.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Built {
    /// The size of its file.
    pub bytes: usize,
    /// How many images it runs at once.
    pub batch: usize,
    /// The width and height of its input.
    pub input_size: (usize, usize),
}

/// Builds a plan, and saves it at `path` with its record. It replaces no file but an earlier plan.
pub fn build(
    settings: &Settings,
    path: &Path,
    on_download: impl FnMut(DownloadProgress),
) -> Result<Built> {
    let file = weights::find(&settings.model, on_download)?;
    let onnx = file.map_or_else(|| Onnx::from_bytes(demo::MODEL), Onnx::read)?;
    // A build can take many minutes, so a place that cannot take its result is refused first.
    destination::check_plan(path, onnx.path().as_slice())?;
    let options = settings.model.builder(1);
    let onnx = options.resized(&onnx)?.unwrap_or(onnx);
    let [batch, width, height] = options.input(&onnx)?;
    if let Some(asked) = settings.model.batch.filter(|asked| *asked != batch) {
        if batch == 1 {
            // Widening the model has failed. Trying it again gives the reason.
            onnx.with_batch(asked)?;
        }
        return Err(Error::input(
            format_args!("the model takes a batch of {batch}, not {asked}"),
            format_args!("export it with --batch-size {asked} or with --dynamic"),
        ));
    }

    let mut builder = match *settings.model.backends() {
        _ if settings.portable => Builder::portable(),
        [Backend::Auto] => Builder::for_gpu(None)?,
        [Backend::Gpu(index)] => Builder::for_gpu(Some(index))?,
        _ => {
            let help = "give --device (`ModelSettings::devices`) one GPU";
            return Err(Error::settings("a plan is built for one GPU", help));
        }
    };
    if let Some(images) = &settings.calibration {
        let letterbox = options.letterbox(&onnx)?;
        builder = calibrate(builder, images, &onnx.inputs()[0], batch, letterbox)?;
    }
    let plan = options.build_plan(builder, &onnx)?;
    destination::save_plan(&plan, path)?;
    Ok(Built { bytes: plan.as_bytes().len(), batch, input_size: (width, height) })
}

/// Makes `builder` calibrate on the images in `source`. They are prepared as for detection, and
/// are decoded as it asks for each batch.
fn calibrate(
    builder: Builder,
    source: &Path,
    input: &TensorInfo,
    batch: usize,
    letterbox: Letterbox,
) -> Result<Builder> {
    let client = Pipeline::default().client();
    let [all, _] = Lister::picture_files(&[source.into()], &client)?;
    let chosen = spread(&all, MOST_CALIBRATED).cloned().map(Origin::File);
    // Each is decoded once now, because a file that failed later would end the build.
    let is_good = |file: &Origin| {
        let decoded = file.decode(&client);
        decoded.inspect_err(|why| tracing::warn!("{}: left out: {why}", file.shown())).is_ok()
    };
    let pictures: Vec<_> = chosen.filter(is_good).collect();
    if pictures.is_empty() {
        let problem = format!("no image in {} can be read", source.display());
        return Err(Error::input(
            problem,
            "give --calibration (`Settings::calibration`) some hundreds of typical images",
        ));
    }
    // The plan's record keeps this name for the set of images.
    let titles: Vec<_> = pictures.iter().map(Origin::title).collect();
    let name = format!(
        "{}, {}",
        counted(pictures.len(), "image"),
        digest(&[titles.join("\n").as_bytes()])
    );
    tracing::info!("Calibrating on {}", counted(pictures.len(), "image"));

    let input = input.clone();
    Ok(builder.calibrate(&name, move |index| {
        if index * batch >= pictures.len() {
            return Ok(None);
        }
        let mut letterbox = letterbox.clone();
        let mut images = Vec::new();
        // The last batch is filled from the start.
        for file in pictures.iter().cycle().skip(index * batch).take(batch) {
            let picture = file.decode(&client).map_err(|why| format!("{}: {why}", file.title()))?;
            images.push(letterbox.image((&picture).try_into()?)?);
        }
        let images = stack(Axis(0), &Vec::from_iter(images.iter().map(|image| image.view())))?;
        let images = match input.data_type {
            DataType::U8 => images.mapv(|value| value as u8).into(),
            DataType::F16 => images.mapv(f16::from_f32).into(),
            _ => images.into(),
        };
        Ok(Some(vec![(input.name.clone(), images)]))
    }))
}
