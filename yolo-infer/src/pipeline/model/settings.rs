//! Which model to open, where, and which boxes it keeps.

use std::path::PathBuf;

use trt::{Device, LoadOptions};

use crate::{Backend, DetectorBuilder, InputPixels, Layout, Task, Thresholds, model::Hints};

/// The settings of a [`Model`](super::Model). The default is the demo model, which finds shapes.
///
/// ```
/// use yolo_infer::{Backend, pipeline::ModelSettings};
///
/// let settings = ModelSettings {
///     weights: Some("yolov5s".into()),
///     devices: vec![Backend::Gpu(0), Backend::Gpu(1)],
///     classes: vec!["person".into(), "bicycle".into()],
///     ..ModelSettings::default()
/// };
/// ```
#[derive(Debug, Clone, Default)]
pub struct ModelSettings {
    /// An ONNX model, a plan, or an official name from `yolov5n` to `yolov5x`. An official model is
    /// downloaded once, into trt's cache.
    pub weights: Option<PathBuf>,
    /// Where it runs. Several GPUs share the work, and none at all means [`Backend::Auto`].
    pub devices: Vec<Backend>,
    /// The width and height of its input, as for [`DetectorBuilder::input_size`].
    pub input_size: Option<(u32, u32)>,
    /// How many images run at once. By default that follows from the [`Workload`](super::Workload).
    pub batch: Option<usize>,
    /// Whether to build an fp32 model in fp16. By default only a Jetson does.
    pub fp16: Option<bool>,
    /// What it finds, where its metadata does not say.
    pub task: Option<Task>,
    /// How to read outputs that fit more than one layout.
    pub layout: Option<Layout>,
    /// What its input holds, where the model does not show that.
    pub pixels: Option<InputPixels>,
    /// For a model that ends in raw heads, as for [`DetectorBuilder::anchors`].
    pub anchors: Vec<[f64; 2]>,
    /// The name of each class, in place of the model's own.
    pub names: Option<Vec<String>>,
    /// Whether `names` are in a dataset's order. A model that knows them in another keeps its own.
    pub names_are_a_datasets: bool,
    /// Which boxes are kept.
    pub thresholds: Thresholds,
    /// Keep only these classes, if there are any. Each is a name, a number, or several with commas.
    pub classes: Vec<String>,
    /// Where JPEG files are decoded.
    pub jpeg_decoder: JpegDecoder,
    /// Which plans may be loaded.
    pub load: LoadOptions,
}

/// Where JPEG files are decoded. The two decoders give the same pixels for an undamaged file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum JpegDecoder {
    /// On a GPU with memory of its own, from 1,000 files on. Otherwise on the CPU.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On the GPU, or else the model does not open. The CPU still takes the files that the GPU
    /// cannot decode, such as progressive ones.
    Gpu,
}

impl ModelSettings {
    /// The detector's options. `default_batch` applies unless the settings have a batch.
    pub(crate) fn builder(&self, default_batch: usize) -> DetectorBuilder {
        let anchors = self.anchors.iter().map(|sides| sides.map(|side| side as f32));
        let hints = Hints {
            size: self.input_size,
            batch: Some(self.batch.unwrap_or(default_batch)),
            names: self.names.clone(),
            are_names_a_datasets: self.names_are_a_datasets,
            task: self.task,
            layout: self.layout,
            pixels: self.pixels,
            anchors: (!self.anchors.is_empty()).then(|| anchors.collect()),
        };
        DetectorBuilder { load: self.load.clone(), fp16: self.fp16, hints, ..Default::default() }
    }

    /// The devices, of which there is at least one.
    pub(crate) fn backends(&self) -> &[Backend] {
        if self.devices.is_empty() { &[Backend::Auto] } else { &self.devices }
    }

    /// The GPUs that are asked for, or none if one cannot be had. Opening the model then says why.
    pub(crate) fn gpus(&self) -> Vec<Device> {
        let open = |backend: &Backend| match *backend {
            Backend::Gpu(index) => Device::new(index).ok(),
            Backend::Auto => Device::new(0).ok(),
            _ => None,
        };
        self.backends().iter().map(open).collect::<Option<_>>().unwrap_or_default()
    }

    /// How many pixels the input has, as far as can be told before the model is opened.
    pub(crate) fn input_area(&self) -> usize {
        let (width, height) = self.input_size.unwrap_or((640, 640));
        width as usize * height as usize
    }
}
