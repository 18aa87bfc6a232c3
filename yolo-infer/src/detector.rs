//! Running a model on frames.

use std::{fmt, path::Path, slice};

use trt::Engine;

use crate::{
    Detection, DetectorBuilder, Error, Frame, Result, Thresholds,
    detect::{Filter, cpu::Cpu, gpu::Gpu, letterbox::Letterbox, nms::Candidate},
    model::Model,
};

/// Finds objects in frames. It can move between threads.
pub struct Detector {
    runner: Runner,
    /// One for each image of a batch.
    letterboxes: Vec<Letterbox>,
    size: (u32, u32),
    names: Vec<String>,
    filter: Filter,
    pub(crate) fallback_reason: Option<trt::Error>,
}

pub(crate) enum Runner {
    Gpu(Box<Gpu>, Engine),
    Cpu(Box<Cpu>),
}

impl Detector {
    /// Opens a `.plan`, `.engine` or `.onnx` file with the default options.
    pub fn open(weights: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(weights)
    }

    /// Starts from the default options.
    pub fn builder() -> DetectorBuilder {
        DetectorBuilder::default()
    }

    /// The objects in a frame, most confident first.
    pub fn detect(&mut self, frame: Frame) -> Result<Vec<Detection>> {
        let mut detections = Vec::new();
        self.detect_into(frame, &mut detections)?;
        Ok(detections)
    }

    /// Like [`Self::detect`], but replaces the contents of a vector that you reuse.
    pub fn detect_into(&mut self, frame: Frame, detections: &mut Vec<Detection>) -> Result<()> {
        self.run(&[frame], slice::from_mut(detections))
    }

    /// The objects in each of any number of frames, which may differ in size and format. They run
    /// [`Self::batch`] at a time.
    pub fn detect_batch(&mut self, frames: &[Frame]) -> Result<Vec<Vec<Detection>>> {
        let (mut all, batch) = (vec![Vec::new(); frames.len()], self.batch());
        let mut batches = frames.chunks(batch).zip(all.chunks_mut(batch));
        batches.try_for_each(|(frames, found)| self.run(frames, found))?;
        Ok(all)
    }

    /// Changes which boxes are kept, from the next frame on.
    pub fn set_thresholds(&mut self, thresholds: Thresholds) -> Result<()> {
        thresholds.check()?;
        self.filter.thresholds = thresholds;
        Ok(())
    }

    /// Keeps only boxes of these classes from the next frame on, or with `None`, of all.
    pub fn set_classes(&mut self, classes: Option<&[usize]>) -> Result<()> {
        let count = self.names.len();
        let mut wanted = vec![u8::from(classes.is_none()); count];
        for &class in classes.unwrap_or_default() {
            *wanted.get_mut(class).ok_or(Error::Class { class, count })? = 1;
        }
        self.filter.wanted = wanted;
        Ok(())
    }

    /// The name of each class. If neither names nor its outputs tell how many a model has, they are
    /// `class0` to `class999`.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The width and height to which frames are letterboxed.
    pub fn input_size(&self) -> (u32, u32) {
        self.size
    }

    /// How many frames the model runs at once. On a GPU, fewer take as long.
    pub fn batch(&self) -> usize {
        self.letterboxes.len()
    }

    /// The engine that it runs, or `None` on the CPU.
    pub fn engine(&self) -> Option<&Engine> {
        match &self.runner {
            Runner::Gpu(_, engine) => Some(engine),
            Runner::Cpu(_) => None,
        }
    }

    /// Whether the GPU reads a frame where it lies, if that is in a
    /// [`PinnedBuffer`](trt::cuda::PinnedBuffer) of its device. Any other frame is first copied into
    /// one. This is so on a Jetson, or with `TRT_MAPPED_MEMORY=1`.
    pub fn reads_in_place(&self) -> bool {
        matches!(&self.runner, Runner::Gpu(gpu, _) if gpu.is_mapped())
    }

    /// Why [`Backend::Auto`](crate::Backend::Auto) chose the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&trt::Error> {
        self.fallback_reason.as_ref()
    }

    pub(crate) fn new(runner: Runner, model: &Model, names: Vec<String>) -> Self {
        let [batch, _, height, width] = model.shape;
        let (batch, decoder) = match &runner {
            Runner::Gpu(gpu, _) => (batch, gpu.decoder()),
            Runner::Cpu(cpu) => (cpu.batch(), cpu.decoder()),
        };
        if decoder.raw_head().is_some() && model.hints.anchors.is_none() {
            tracing::warn!(
                "the model ends before its head, and is taken to have the anchors of the released \
                 COCO models; if it was trained with others, give them"
            );
        }
        Self {
            letterboxes: vec![Letterbox::new(width, height, decoder.padding()); batch],
            runner,
            size: (width as u32, height as u32),
            filter: Filter { thresholds: Thresholds::default(), wanted: vec![1; names.len()] },
            names,
            fallback_reason: None,
        }
    }

    fn run(&mut self, frames: &[Frame], found: &mut [Vec<Detection>]) -> Result<()> {
        found.iter_mut().for_each(Vec::clear);
        frames.iter().zip(&mut self.letterboxes).for_each(|(frame, its)| its.fit(frame.size));
        let (letterboxes, count) = (&self.letterboxes, self.names.len());
        let restore = |image: usize, kept: &[Candidate]| {
            // Only a model that does its own selection can give one.
            if let Some(stray) = kept.iter().find(|candidate| candidate.class as usize >= count) {
                let problem = format!("there are {count}, but it found class {}", stray.class);
                return Err(Error::Names { problem });
            }
            found[image].extend(kept.iter().map(|candidate| letterboxes[image].restore(candidate)));
            Ok(())
        };
        match &mut self.runner {
            Runner::Gpu(gpu, _) => gpu.detect(frames, letterboxes, &self.filter, restore),
            Runner::Cpu(cpu) => cpu.detect(frames, letterboxes, &self.filter, restore),
        }
    }
}

impl fmt::Debug for Detector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Detector");
        fields.field("engine", &self.engine()).field("thresholds", &self.filter.thresholds);
        fields.finish_non_exhaustive()
    }
}
