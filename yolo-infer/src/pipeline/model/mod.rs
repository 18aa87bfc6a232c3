//! Opening a model on each device, as suits the work.

mod settings;
mod workers;
mod workload;

use std::{
    fmt,
    path::{Path, PathBuf},
};

pub use settings::{JpegDecoder, ModelSettings};
use trt::{ErrorKind, Onnx, Verification};
use trt_media::memory::FrameMemory;
pub use workload::Workload;

use super::{DownloadProgress, Error, Result, demo, weights, worker::Worker};
use crate::{Backend, Detector, DetectorBuilder, Task};

/// What is logged if the GPU decodes JPEG files. A benchmark looks for it in its child's messages.
pub(crate) const DECODING_ON_GPU: &str = "Decoding JPEG files on the GPU";

/// A model that is ready for a [`Pipeline`](super::Pipeline): one or more detectors on each device,
/// and their JPEG decoders.
///
/// It serves one run at a time. [`Model::open`] chooses the batch and the number of detectors for
/// you; `Model::from(detector)` uses a single [`Detector`] as it is.
pub struct Model {
    /// There is at least one.
    pub(super) workers: Vec<Worker>,
    /// The file that was opened. The demo model has none.
    pub(crate) file: Option<PathBuf>,
}

impl Model {
    /// Opens the model on each device, and logs where it runs.
    ///
    /// The first time, that may download an official model, which is reported to `on_download`, and
    /// build a plan, which can take minutes.
    ///
    /// ```
    /// use yolo_infer::{Backend, pipeline::{Model, ModelSettings, Workload}};
    ///
    /// let settings = ModelSettings { devices: vec![Backend::Cpu], ..Default::default() };
    /// let model = Model::open(&settings, Workload::default(), |_| {})?;
    /// assert_eq!(model.names()[0], "circle");
    /// # Ok::<(), yolo_infer::pipeline::Error>(())
    /// ```
    pub fn open(
        settings: &ModelSettings,
        workload: Workload,
        on_download: impl FnMut(DownloadProgress),
    ) -> Result<Self> {
        let file = weights::find(settings, on_download)?;
        if settings.jpeg_decoder == JpegDecoder::Gpu && settings.devices == [Backend::Cpu] {
            return Err(Error::settings(
                "--jpeg-decoder gpu contradicts --device cpu",
                "leave out --device, or --jpeg-decoder (`ModelSettings::jpeg_decoder`)",
            ));
        }
        let gpus = settings.gpus();
        let batch = workload.batch(&gpus, settings.input_area());
        let open_on = |&backend| open_on(backend, settings, batch, file.as_deref());
        let open_all = || settings.backends().iter().map(open_on).collect();
        let workers = workers::start(open_all, &gpus, workload, settings.jpeg_decoder)?;
        if workers[0].jpeg.is_some() {
            tracing::info!("{DECODING_ON_GPU}");
        }
        let mut model = Self { workers, file };
        model.keep_classes(&settings.classes)?;
        Ok(model)
    }

    /// The name of each class.
    pub fn names(&self) -> &[String] {
        self.detector().names()
    }

    /// The names of the classes that it keeps.
    pub(crate) fn kept_names(&self) -> Vec<String> {
        let names = self.names().iter().enumerate();
        names
            .filter(|(class, _)| self.detector().keeps(*class))
            .map(|(_, name)| name.clone())
            .collect()
    }

    /// The first of its detectors, which tells the input's size, the batch and the engine.
    pub fn detector(&self) -> &Detector {
        &self.workers[0].detector
    }

    /// The same, to run on frames of your own between two runs of a pipeline.
    pub fn detector_mut(&mut self) -> &mut Detector {
        &mut self.workers[0].detector
    }

    /// Memory for decoded images. For a GPU it is pinned, unless that is a Jetson's and the CPU will
    /// read the images too, which it would have to do uncached.
    pub(super) fn frame_memory(&self, cpu_reads_it: bool) -> FrameMemory {
        let gpu = self.detector().engine().map(|engine| engine.device());
        gpu.filter(|gpu| !(cpu_reads_it && gpu.is_integrated()))
            .map(FrameMemory::pinned)
            .unwrap_or_default()
    }

    /// Applies [`ModelSettings::classes`].
    fn keep_classes(&mut self, classes: &[String]) -> Result<()> {
        let names = self.names();
        let number_of = |class: &str| {
            class.parse().ok().or_else(|| names.iter().position(|name| name == class))
        };
        let mut numbers = Vec::new();
        for given in classes {
            // A name may itself hold a comma, so the whole is tried first.
            let as_list = || given.split(',').map(|class| number_of(class.trim())).collect();
            let found: Option<Vec<usize>> = number_of(given).map(|one| vec![one]).or_else(as_list);
            numbers.extend(found.ok_or_else(|| {
                let examples = names[..names.len().min(8)].join(", ");
                let help = format!("give numbers from 0, or names such as {examples}");
                Error::settings(format_args!("the model has no class {given}"), help)
            })?);
        }
        let wanted = (!numbers.is_empty()).then_some(&numbers[..]);
        Ok(self.workers.iter_mut().try_for_each(|worker| worker.detector.set_classes(wanted))?)
    }
}

impl From<Detector> for Model {
    fn from(detector: Detector) -> Self {
        Self { workers: vec![Worker { detector, jpeg: None }], file: None }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("detector", self.detector()).finish_non_exhaustive()
    }
}

/// Opens a file, or with none the demo model.
pub(crate) fn open_file(builder: &DetectorBuilder, file: Option<&Path>) -> crate::Result<Detector> {
    match file {
        Some(file) => builder.open(file),
        None => builder.open_onnx(&Onnx::from_bytes(demo::MODEL)?),
    }
}

/// Opens the model on one device. A batch that the user did not ask for gives way to 1 if it fails.
fn open_on(
    backend: Backend,
    settings: &ModelSettings,
    default_batch: usize,
    file: Option<&Path>,
) -> Result<Detector> {
    let builder = settings.builder(default_batch).backend(backend);
    let may_shrink = default_batch > 1 && settings.batch.is_none();
    let mut detector = match open_file(&builder, file) {
        Err(crate::Error::Trt(why)) if may_shrink && why.kind() == ErrorKind::Other => {
            let single = open_file(&builder.batch(1), file)?;
            tracing::warn!(
                "taking one image at a time, since a batch of {default_batch} failed: {why}"
            );
            single
        }
        opened => opened?,
    };
    detector.set_thresholds(settings.thresholds.clone())?;
    announce(&detector, settings);
    Ok(detector)
}

/// Logs where a detector runs, and warns of each setting that it could not follow.
fn announce(detector: &Detector, settings: &ModelSettings) {
    let (width, height) = detector.input_size();
    let batch = detector.batch();
    let classes = match detector.names() {
        [first, ..] if first == "class0" => "unnamed classes (--data can name them)".into(),
        [_] => "1 class".into(),
        names => format!("{} classes", names.len()),
    };
    if settings.input_size.is_some_and(|asked| asked != (width, height)) {
        tracing::warn!("--imgsz is rounded up to a multiple of the model's stride");
    }
    let place = match detector.engine() {
        Some(engine) => {
            if engine.verification() == Verification::Unverified && engine.target().is_none() {
                tracing::warn!(
                    "nothing tells which GPU this plan was built for, so that was not checked"
                );
            }
            if let Some(asked) = settings.batch.filter(|asked| *asked != batch) {
                tracing::warn!("the model takes a batch of {batch}, not {asked}");
            }
            let device = engine.device();
            let tensorrt =
                trt::release().map_or(String::new(), |release| format!(" with {release}"));
            format!("GPU {}, {}{tensorrt}, {batch} at a time", device.index(), device.model().name)
        }
        None if batch > 1 => format!("the CPU, {batch} at a time"),
        None => "the CPU".into(),
    };
    if settings.fp16 == Some(true) && detector.engine().is_none() {
        tracing::warn!("--half is ignored: the CPU computes in fp32");
    }
    let work = match detector.task() {
        Task::Detect => "Detecting",
        Task::Segment => "Finding the masks of",
        Task::Pose => "Finding the poses of",
        Task::Obb => "Finding the rotated boxes of",
        Task::Classify => "Choosing among",
    };
    tracing::info!("{work} {classes} at {width}x{height} on {place}");
}
