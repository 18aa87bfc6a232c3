//! Opening the model on each device.

pub mod weights;

use std::path::{Path, PathBuf};

use trt::{Device, Onnx, PlanProblem, Verification};
use yolo_infer::{Backend, Detector, DetectorBuilder, Error, Thresholds};

use crate::{
    Failure, Result,
    args::ModelArgs,
    demo,
    failure::{program, quote},
};

pub struct Model {
    /// One for each device.
    pub detectors: Vec<Detector>,
    pub names: Vec<String>,
    /// `None` for the demo.
    pub file: Option<PathBuf>,
}

/// A larger batch costs a longer build and more memory, which a few images do not repay.
pub fn usual_batch(images: usize) -> usize {
    if images > 32 { 16 } else { 1 }
}

impl Model {
    pub fn open(
        args: &ModelArgs,
        names: Option<&[String]>,
        usual_batch: usize,
        thresholds: Thresholds,
    ) -> Result<Self> {
        // A Jetson has no memory to spare for a batch, and one image keeps its GPU busy.
        let is_small = usual_batch > 1 && args.device.0.iter().any(is_integrated);
        let mut builder = args.builder(if is_small { 1 } else { usual_batch })?;
        if let Some(names) = names {
            builder = builder.names(names);
        }
        let file = args.weights()?.map(|given| weights::find(given)).transpose()?;
        crate::load_plugins(&args.plugins)?;
        let mut detectors = Vec::new();
        for &backend in &args.device.0 {
            let mut detector = open(&builder.clone().backend(backend), file.as_deref())?;
            detector.set_thresholds(thresholds)?;
            announce(&detector, args);
            detectors.push(detector);
        }
        Ok(Self { names: detectors[0].names().into(), detectors, file })
    }

    /// Keeps only the classes with these numbers or names, if there are any.
    pub fn keep(&mut self, classes: &[String]) -> Result<()> {
        let number = |class: &str| {
            let named = || self.names.iter().position(|name| name == class);
            class.parse().ok().or_else(named)
        };
        let mut numbers = Vec::new();
        for given in classes {
            let listed = || given.split(',').map(|class| number(class.trim())).collect();
            let found: Option<Vec<usize>> = number(given).map(|one| vec![one]).or_else(listed);
            numbers.extend(found.ok_or_else(|| {
                let some = self.names[..self.names.len().min(8)].join(", ");
                let help = format!("give numbers from 0, or names such as {some}");
                Failure::usage(format_args!("the model has no class {given}"), help)
            })?);
        }
        let wanted = (!numbers.is_empty()).then_some(&numbers[..]);
        Ok(self.detectors.iter_mut().try_for_each(|detector| detector.set_classes(wanted))?)
    }
}

fn is_integrated(backend: &Backend) -> bool {
    let index = match *backend {
        Backend::Gpu(index) => index,
        Backend::Auto => 0,
        _ => return false,
    };
    Device::new(index).is_ok_and(|device| device.is_integrated())
}

fn open(builder: &DetectorBuilder, file: Option<&Path>) -> Result<Detector> {
    use PlanProblem::*;
    let Some(file) = file else { return Ok(builder.open_onnx(&Onnx::from_bytes(demo::MODEL)?)?) };
    builder.open(file).map_err(|error| match &error {
        Error::Trt(trt::Error::Plan {
            problem:
                OtherDevice { .. }
                | OtherArchitecture { .. }
                | OtherRelease { .. }
                | OtherPlatform { .. },
            ..
        }) => {
            let model = Some(file.with_extension("onnx")).filter(|model| model.exists());
            let model = model.map_or("MODEL.onnx".into(), |model| quote(&model));
            Failure::from(error).suggest(format!("{} build --weights {model}", program()))
        }
        _ => error.into(),
    })
}

fn announce(detector: &Detector, args: &ModelArgs) {
    let ((width, height), classes) = (detector.input_size(), detector.names().len());
    let classes = match classes {
        _ if detector.names().first().is_some_and(|name| name == "class0") => {
            "classes with no names, which --data can give,".into()
        }
        1 => "1 class".into(),
        _ => format!("{classes} classes"),
    };
    if args.size.size().is_some_and(|asked| asked != (width, height)) {
        tracing::warn!("--imgsz is rounded up to a multiple of the model's stride");
    }
    let place = match detector.engine() {
        Some(engine) => {
            if engine.verification() == Verification::Unverified {
                tracing::warn!(
                    "nothing tells which GPU this plan was built for, so that was not checked"
                );
            }
            let (device, batch) = (engine.device(), detector.batch());
            if let Some(asked) = args.size.batch_size.filter(|asked| *asked != batch) {
                tracing::warn!("the model takes a batch of {batch}, not {asked}");
            }
            let tensorrt =
                trt::release().map_or(String::new(), |release| format!(" with {release}"));
            format!("GPU {}, {}{tensorrt}, {batch} at a time", device.index(), device.model().name)
        }
        None => "the CPU".into(),
    };
    if args.size.half() == Some(true) && detector.engine().is_none() {
        tracing::warn!("--half is ignored: the CPU computes in fp32");
    }
    tracing::info!("Detecting {classes} at {width}x{height} on {place}");
}
