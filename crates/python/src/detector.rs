//! `yolo_infer`'s detector and pipeline.

use std::{
    io::Cursor,
    path::PathBuf,
    ptr,
    sync::{Arc, Mutex, PoisonError},
    task::Poll,
    time::Duration,
};

use pyo3::{prelude::*, pybacked::PyBackedBytes, types::PyCapsule};
use trt::{DataType, Device};
use yolo_infer::{
    Detection, Frame, InputPixels, Layout, PixelFormat, Task,
    job::Steps,
    media::source::{self, Kind, Origin},
    pipeline::{Model, ModelSettings, Pipeline, Step, Workload},
    render::{Painter, Style},
    track,
};

use crate::{
    calls::{self, OfThisProcess, PATIENCE, Shared},
    dlpack::Tensor,
    errors::{Failure, Result},
    found::{Found, Labels},
    session::gpu_of,
    settings::{Place, count, device_name, named},
};

/// The keywords of `trt_rs.Detector`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Keywords {
    weights: Option<PathBuf>,
    conf: f32,
    iou: f32,
    max_det: usize,
    agnostic_nms: bool,
    classes: Vec<String>,
    /// The height and the width.
    imgsz: Option<[usize; 2]>,
    batch: usize,
    half: Option<bool>,
    names: Option<Vec<String>>,
    task: Option<String>,
    layout: Option<String>,
    pixels: Option<String>,
    anchors: Vec<[f64; 2]>,
}

impl Keywords {
    fn settings(self, place: &Place) -> Result<ModelSettings> {
        let side = |side| count("imgsz", side, 16_384).map(|side| side as u32);
        let size = |[height, width]: [usize; 2]| Ok::<_, Failure>((side(width)?, side(height)?));
        let mut settings = ModelSettings {
            weights: self.weights,
            devices: vec![place.backend()],
            load: place.load(),
            input_size: self.imgsz.map(size).transpose()?,
            batch: Some(count("batch", self.batch, 1024)?).filter(|&batch| batch > 1),
            fp16: self.half,
            task: self.task.map(|it| named("task", &Task::ALL, &it)).transpose()?,
            layout: self.layout.map(|it| named("layout", &Layout::ALL, &it)).transpose()?,
            pixels: self.pixels.map(|it| named("pixels", &InputPixels::ALL, &it)).transpose()?,
            anchors: self.anchors,
            names: self.names,
            classes: self.classes,
            ..ModelSettings::default()
        };
        settings.thresholds.confidence = self.conf;
        settings.thresholds.iou = self.iou;
        settings.thresholds.max_detections = count("max_det", self.max_det, 1_000_000)?;
        settings.thresholds.agnostic = self.agnostic_nms;
        Ok(settings)
    }
}

/// A picture's file: its contents, or its path or URL.
#[derive(FromPyObject)]
pub enum File {
    Contents(PyBackedBytes),
    Name(PathBuf),
}

impl File {
    pub fn origin(self) -> Origin {
        match self {
            Self::Contents(bytes) => {
                let bytes = Box::new(Mutex::new(Some(Box::new(Cursor::new(bytes)) as _)));
                Origin::Pipe { name: "bytes".into(), copy: None, bytes }
            }
            Self::Name(name) => match name.to_str() {
                Some(url) if url.starts_with("http://") || url.starts_with("https://") => {
                    Origin::Url(url.into())
                }
                _ => Origin::File(name),
            },
        }
    }
}

/// What a file or a frame came to: the objects in it, or why it cannot be read.
#[derive(IntoPyObject)]
enum Outcome {
    Found(Found),
    Failed(String),
}

#[pyclass(frozen, module = "trt_rs._native")]
pub struct Detector {
    #[pyo3(get)]
    names: Vec<String>,
    #[pyo3(get)]
    task: String,
    #[pyo3(get)]
    device: String,
    gpu: OfThisProcess<Option<Device>>,
    batch: usize,
    labels: Arc<Labels>,
    model: Shared<Model>,
}

#[pymethods]
impl Detector {
    #[new]
    fn new(py: Python, keywords: Keywords, place: Place) -> Result<Self> {
        let settings = keywords.settings(&place)?;
        let model =
            calls::long(py, move |_| Ok(Model::open(&settings, Workload::default(), |_| {})?))?;
        let detector = model.detector();
        let painter = Painter::new(detector.names(), Style::default());
        Ok(Self {
            names: detector.names().into(),
            task: detector.task().to_string(),
            device: device_name(detector.engine()),
            gpu: OfThisProcess::new(detector.engine().map(|engine| engine.device().clone())),
            batch: detector.batch(),
            labels: Arc::new(Labels { painter, keypoints: detector.keypoint_shape() }),
            model: Shared::new(model),
        })
    }

    /// Detects in arrays. Each comes with whether it is BGR, and if it is on a GPU, with the current
    /// stream of its library.
    fn detect(
        &self,
        py: Python,
        images: Vec<(Bound<PyCapsule>, bool, usize)>,
    ) -> Result<Vec<Found>> {
        let own_gpu = self.gpu.get()?.as_ref();
        let mut arrays = Vec::with_capacity(images.len());
        for (capsule, is_bgr, stream) in images {
            let tensor = Tensor::new(&capsule)?;
            let gpu = tensor.gpu.map(|_| gpu_of(own_gpu)).transpose()?;
            if let Some(gpu) = gpu.as_ref().filter(|gpu| tensor.gpu == Some(gpu.index())) {
                // SAFETY: the Python side holds the stream, and took it for the array's GPU.
                py.detach(|| unsafe {
                    gpu.wait_for_stream(ptr::with_exposed_provenance_mut(stream))
                })?;
            }
            let image = Image { tensor, gpu, is_bgr };
            // A wrong image is refused before any work is done.
            image.frame()?;
            arrays.push(image);
        }
        let is_on_gpu = own_gpu.is_some();
        let mut all = Vec::with_capacity(arrays.len());
        // A GPU overlaps the batches of one turn, so it gets several between two looks for Ctrl-C.
        for images in arrays.chunks(self.batch * if is_on_gpu { 32 } else { 1 }) {
            py.check_signals()?;
            let turn = self.model.turn(py)?;
            all.extend(if is_on_gpu {
                turn.brief(py, |model| detect_in(model, images))?
            } else {
                let copies = images.iter().map(Image::copied);
                let copies = py.detach(|| copies.collect::<Result<Vec<_>>>())?;
                turn.long(py, move |model, _| detect_in(model, &copies))?
            });
        }
        let found = all.into_iter().zip(&arrays);
        found
            .map(|(it, image)| Ok(Found::new(it, size_of_image(&image.tensor)?, &self.labels)))
            .collect()
    }

    /// Detects in files, which several threads read and decode.
    fn detect_files(&self, py: Python, files: Vec<File>) -> Result<Vec<(String, Outcome)>> {
        let labels = self.labels.clone();
        self.model.turn(py)?.long(py, move |model, cancel| {
            let sources =
                source::named(files.into_iter().map(|it| (it.origin(), Kind::Picture)).collect());
            let mut all = Vec::new();
            let pipeline = Pipeline { cancel: cancel.clone(), ..Pipeline::default() };
            pipeline.run(model, &sources, |source, step| {
                all.extend(outcome(source.origin.title().into(), step, &labels));
                Ok::<_, Failure>(())
            })?;
            Ok(all)
        })
    }

    /// Starts on videos, streams or folders. With `memory`, which is in seconds, it tracks.
    fn stream(
        &self,
        py: Python,
        sources: Vec<PathBuf>,
        stride: usize,
        keep_images: bool,
        give_up_after: Option<f64>,
        memory: Option<f64>,
    ) -> Result<Frames> {
        let pipeline = Pipeline {
            frame_stride: count("stride", stride, 1_000_000)?,
            keep_pixels: keep_images,
            give_up_after: give_up_after.map(|it| seconds("give_up_after", it)).transpose()?,
            ..Pipeline::default()
        };
        let memory = memory.map(|it| seconds("memory", it)).transpose()?;
        // A detector of its own leaves this one free for the body of the caller's loop.
        let detector = self.model.turn(py)?.long(py, |it, _| Ok(it.detector().try_clone()?))?;
        let track = memory.map(|memory| {
            let mut settings = track::Settings::default();
            settings.confidence = detector.thresholds().confidence;
            settings.memory = memory;
            settings
        });
        let steps =
            calls::long(py, move |_| Ok(Steps::start(detector, pipeline, &sources, track)?))?;
        Ok(Frames {
            steps: OfThisProcess::new(Mutex::new(Some(steps.into()))),
            labels: self.labels.clone(),
        })
    }
}

/// An array of pixels. If it is on a GPU, the work that writes it has finished.
struct Image {
    tensor: Tensor,
    gpu: Option<Device>,
    is_bgr: bool,
}

impl Image {
    fn copied(&self) -> Result<Self> {
        Ok(Self { tensor: self.tensor.copied()?, gpu: None, is_bgr: self.is_bgr })
    }

    fn frame(&self) -> Result<Frame<'_>> {
        let (width, height) = size_of_image(&self.tensor)?;
        let format = if self.is_bgr { PixelFormat::Bgr } else { PixelFormat::Rgb };
        let Some(gpu) = &self.gpu else {
            return Ok(Frame::new(self.tensor.bytes()?, width, height, format)?);
        };
        // SAFETY: `detect` has waited for the array's stream, unless this call refuses its GPU.
        let pixels = unsafe { self.tensor.as_slice(gpu) }?;
        Ok(Frame::from_device_planes(&[(pixels, 3 * width as usize)], width, height, format)?)
    }
}

fn detect_in(model: &mut Model, images: &[Image]) -> Result<Vec<Vec<Detection>>> {
    let frames = images.iter().map(Image::frame).collect::<Result<Vec<_>>>()?;
    Ok(match frames[..] {
        [frame] => vec![model.detector_mut().detect(frame)?],
        _ => model.detector_mut().detect_batch(&frames)?,
    })
}

/// The width and height of an array of pixels.
pub fn size_of_image(tensor: &Tensor) -> Result<(u32, u32)> {
    if let (DataType::U8, &[height, width, 3]) = (tensor.data_type, &tensor.shape[..])
        && let (Ok(width), Ok(height)) = (width.try_into(), height.try_into())
    {
        return Ok((width, height));
    }
    Err(Failure::invalid(
        format_args!("the image is {} {:?}", tensor.data_type, tensor.shape),
        "give uint8 pixels with the shape (height, width, 3), and a list for several images",
    ))
}

fn seconds(setting: &str, value: f64) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(value).ok().filter(|_| value <= 1e9);
    duration
        .ok_or_else(|| Failure::invalid(format!("{setting} is {value}"), "give seconds, from 0 on"))
}

fn outcome(title: String, step: Step, labels: &Arc<Labels>) -> Option<(String, Outcome)> {
    match step {
        Step::Found(found) => Some((title, Outcome::Found(Found::of_step(found, labels)))),
        Step::Failed(reason) => Some((title, Outcome::Failed(reason))),
        Step::Ended => None,
    }
}

/// The pictures and frames of a pipeline that runs in the background.
#[pyclass(frozen, module = "trt_rs._native")]
pub struct Frames {
    /// `None` once it is closed.
    steps: OfThisProcess<Mutex<Option<Arc<Steps>>>>,
    labels: Arc<Labels>,
}

#[pymethods]
impl Frames {
    /// The next source's title and outcome, or `None` at the end.
    fn next(&self, py: Python) -> Result<Option<(String, Outcome)>> {
        let steps = self.steps.get()?;
        calls::wait(py, || {
            let Some(steps) = steps.lock().unwrap_or_else(PoisonError::into_inner).clone() else {
                return Some(Ok(None));
            };
            match steps.next_within(PATIENCE) {
                Poll::Ready(Some(Ok((title, step)))) => {
                    outcome(title, step, &self.labels).map(Some).map(Ok)
                }
                Poll::Ready(Some(Err(error))) => Some(Err(error.into())),
                Poll::Ready(None) => Some(Ok(None)),
                Poll::Pending => None,
            }
        })?
    }

    fn close(&self) {
        if let Ok(steps) = self.steps.get() {
            steps.lock().unwrap_or_else(PoisonError::into_inner).take();
        }
    }
}
