//! Running a model on frames.

use std::{
    fmt, iter,
    panic::resume_unwind,
    path::Path,
    slice,
    sync::{Arc, Mutex},
    thread,
};

use trt::Engine;

use crate::{
    Detection, DetectorBuilder, Error, Frame, Result, Task, Thresholds,
    detect::{
        Filter,
        cpu::Cpu,
        extras::{Kept, Meaning},
        gpu::Gpu,
        letterbox::Letterbox,
    },
    model::{ModelSpec, PROBABILITY},
};

/// A YOLO model that is ready to find objects in frames, on a GPU or on the CPU.
///
/// ```no_run
/// use yolo_infer::{Detector, Frame, PixelFormat};
///
/// let mut detector = Detector::open("yolov5n.onnx")?;
/// let pixels = vec![0; 1280 * 720 * 3];
/// for found in detector.detect(Frame::new(&pixels, 1280, 720, PixelFormat::Bgr)?)? {
///     println!("{} {:.2}", detector.names()[found.class], found.confidence);
/// }
/// # Ok::<(), yolo_infer::Error>(())
/// ```
///
/// It can move between threads. To detect on several at once, give each a [`Self::try_clone`].
pub struct Detector {
    runner: Runner,
    /// One for each image of a batch, fitted to the last frame in that place.
    letterboxes: Vec<Letterbox>,
    names: Vec<String>,
    filter: Filter,
    fallback_reason: Option<Arc<trt::Error>>,
    /// A second detector, with which [`Self::detect_batch`] uploads one batch while another runs. It
    /// is `None` until one is needed, and `Some(None)` if none could be made.
    twin: Option<Option<Box<Self>>>,
}

/// The backend that a detector runs on.
pub(crate) enum Runner {
    Gpu(Box<Gpu>),
    Cpu(Box<Cpu>),
}

impl Detector {
    /// Opens a `.plan`, `.engine` or `.onnx` file with the default options.
    pub fn open(weights: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(weights)
    }

    /// The default options, to change before opening a model.
    pub fn builder() -> DetectorBuilder {
        DetectorBuilder::default()
    }

    /// Finds the objects in a frame, the most confident first.
    pub fn detect(&mut self, frame: Frame) -> Result<Vec<Detection>> {
        let mut detections = Vec::new();
        self.detect_into(frame, &mut detections)?;
        Ok(detections)
    }

    /// Like [`Self::detect`], but replaces the contents of a vector, so that a loop can reuse it.
    pub fn detect_into(&mut self, frame: Frame, detections: &mut Vec<Detection>) -> Result<()> {
        self.run(&[frame], slice::from_mut(detections))
    }

    /// Finds the objects in each of any number of frames, which may differ in size and format. They
    /// run [`Self::batch`] at a time.
    ///
    /// On a GPU with memory of its own, one batch is uploaded while another runs. The first call with
    /// several batches makes a second context for that, if there is room.
    ///
    /// ```no_run
    /// # use yolo_infer::{Detector, Frame};
    /// # let frames: Vec<Frame> = Vec::new();
    /// let mut detector = Detector::builder().batch(16).open("yolov5n.onnx")?;
    /// for (index, found) in detector.detect_batch(&frames)?.iter().enumerate() {
    ///     println!("frame {index} has {} objects", found.len());
    /// }
    /// # Ok::<(), yolo_infer::Error>(())
    /// ```
    pub fn detect_batch(&mut self, frames: &[Frame]) -> Result<Vec<Vec<Detection>>> {
        let batch = self.batch();
        let mut all = vec![Vec::new(); frames.len()];
        let mut twin = if frames.len() > batch { self.take_twin() } else { None };
        let batches = Mutex::new(frames.chunks(batch).zip(all.chunks_mut(batch)));
        let work = |detector: &mut Self| {
            let next = || batches.lock().ok()?.next();
            let outcome =
                iter::from_fn(next).try_for_each(|(frames, found)| detector.run(frames, found));
            // After a failure, taking the remaining batches away stops the other thread too.
            iter::from_fn(next).for_each(drop);
            outcome
        };
        let outcome = thread::scope(|scope| {
            // If the second thread cannot start, this one runs every batch.
            let start = |twin| thread::Builder::new().spawn_scoped(scope, || work(twin)).ok();
            let other = twin.as_deref_mut().and_then(start);
            let ours = work(self);
            ours.and(other.map_or(Ok(()), |it| it.join().unwrap_or_else(|p| resume_unwind(p))))
        });
        if twin.is_some() {
            self.twin = Some(twin);
        }
        outcome.map(|()| all)
    }

    /// Another detector with the same settings, which shares the model's weights and can run on
    /// another thread at the same time.
    ///
    /// On TensorRT 8 each detector of a dynamic plan needs an optimisation profile to itself, so this
    /// fails when all of them are taken.
    ///
    /// ```no_run
    /// # use yolo_infer::{Detector, Frame};
    /// # fn both(left: Frame, right: Frame) -> yolo_infer::Result<()> {
    /// let mut first = Detector::open("yolov5n.onnx")?;
    /// let mut second = first.try_clone()?;
    /// std::thread::scope(|scope| {
    ///     scope.spawn(|| println!("{:?}", first.detect(left)));
    ///     scope.spawn(|| println!("{:?}", second.detect(right)));
    /// });
    /// # Ok(()) }
    /// ```
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            runner: match &self.runner {
                Runner::Gpu(gpu) => Runner::Gpu(Box::new(gpu.try_clone()?)),
                Runner::Cpu(cpu) => Runner::Cpu(cpu.clone()),
            },
            letterboxes: self.letterboxes.clone(),
            names: self.names.clone(),
            filter: self.filter.clone(),
            fallback_reason: self.fallback_reason.clone(),
            twin: None,
        })
    }

    /// The thresholds that decide which boxes are kept.
    pub fn thresholds(&self) -> &Thresholds {
        &self.filter.thresholds
    }

    /// Changes which boxes are kept, from the next frame on.
    ///
    /// ```no_run
    /// # let mut detector = yolo_infer::Detector::open("yolov5n.onnx")?;
    /// let mut thresholds = yolo_infer::Thresholds::default();
    /// thresholds.confidence = 0.5;
    /// detector.set_thresholds(thresholds)?;
    /// # Ok::<(), yolo_infer::Error>(())
    /// ```
    pub fn set_thresholds(&mut self, thresholds: Thresholds) -> Result<()> {
        thresholds.check()?;
        let multi_label = thresholds.multi_label && self.task() != Task::Obb;
        self.filter.thresholds = Thresholds { multi_label, ..thresholds };
        Ok(())
    }

    /// Keeps only boxes of these classes from the next frame on. `None` keeps every class again.
    pub fn set_classes(&mut self, classes: Option<&[usize]>) -> Result<()> {
        let count = self.names.len();
        let mut wanted = vec![u8::from(classes.is_none()); count];
        for &class in classes.unwrap_or_default() {
            *wanted.get_mut(class).ok_or(Error::Class { class, count })? = 1;
        }
        self.filter.wanted = wanted;
        Ok(())
    }

    /// The name of each class, which [`Detection::class`] indexes.
    ///
    /// If the model has no names and its outputs do not show how many classes it has, they are
    /// `class0` to `class999`.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// What the model finds: boxes, masks, poses, rotated boxes or classes.
    pub fn task(&self) -> Task {
        self.spec().task
    }

    /// For a model of poses, how many keypoints each has, and whether a keypoint has 2 numbers or 3.
    pub fn keypoint_shape(&self) -> Option<[usize; 2]> {
        let extras = self.spec().decoder.extras()?;
        let Meaning::Keypoints { numbers } = extras.meaning else { return None };
        Some([extras.columns.count as usize / numbers, numbers])
    }

    fn spec(&self) -> &ModelSpec {
        match &self.runner {
            Runner::Gpu(gpu) => &gpu.spec,
            Runner::Cpu(cpu) => &cpu.spec,
        }
    }

    /// The width and height of the model's input, to which each frame is scaled and padded.
    pub fn input_size(&self) -> (u32, u32) {
        let format = self.letterboxes[0].input_format();
        (format.width as u32, format.height as u32)
    }

    /// Whether [`Self::set_classes`] has left this class.
    #[cfg(feature = "pipeline")]
    pub(crate) fn keeps(&self, class: usize) -> bool {
        self.filter.wanted[class] != 0
    }

    /// The shape of the model's input tensor, such as `[batch, 3, height, width]`.
    #[cfg(feature = "pipeline")]
    pub(crate) fn input_shape(&self) -> [usize; 4] {
        self.letterboxes[0].input_format().shape(self.batch())
    }

    /// How many frames the model runs at once. On a GPU, a partly filled batch takes as long as a
    /// full one.
    pub fn batch(&self) -> usize {
        self.letterboxes.len()
    }

    /// The engine that it runs, or `None` on the CPU. One that was built from an ONNX model
    /// [may have other outputs](DetectorBuilder::open_onnx) than the model.
    pub fn engine(&self) -> Option<&Engine> {
        match &self.runner {
            Runner::Gpu(gpu) => Some(&gpu.engine),
            Runner::Cpu(_) => None,
        }
    }

    /// Why [`Backend::Auto`](crate::Backend::Auto) chose the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&trt::Error> {
        self.fallback_reason.as_deref()
    }

    pub(crate) fn new(runner: Runner, fallback_reason: Option<Arc<trt::Error>>) -> Self {
        let (batch, spec) = match &runner {
            Runner::Gpu(gpu) => (gpu.batch, &gpu.spec),
            Runner::Cpu(cpu) => (cpu.batch(), &cpu.spec),
        };
        Self {
            letterboxes: vec![Letterbox::new(spec.input_format); batch],
            filter: Filter { thresholds: Thresholds::default(), wanted: vec![1; spec.names.len()] },
            names: spec.names.clone(),
            runner,
            fallback_reason,
            twin: None,
        }
    }

    /// Takes out the second detector, which is made at the first call, and gives it the current filter.
    fn take_twin(&mut self) -> Option<Box<Self>> {
        // An integrated GPU has nothing to upload, and no memory to spare.
        self.engine().filter(|engine| !engine.device().is_integrated())?;
        let make = |ours: &Self| {
            let made = ours.try_clone().map(Box::new);
            made.inspect_err(|why| tracing::debug!("batches will not overlap: {why}")).ok()
        };
        let mut twin = self.twin.replace(None).unwrap_or_else(|| make(self))?;
        twin.filter.clone_from(&self.filter);
        Some(twin)
    }

    /// Detects in at most one batch of frames, and replaces each frame's entry in `found`.
    fn run(&mut self, frames: &[Frame], found: &mut [Vec<Detection>]) -> Result<()> {
        found.iter_mut().for_each(Vec::clear);
        frames
            .iter()
            .zip(&mut self.letterboxes)
            .for_each(|(frame, letterbox)| letterbox.fit(frame));
        let letterboxes = &self.letterboxes;
        let count = self.names.len();
        let restore = |image: usize, spec: &ModelSpec, kept: Kept| {
            // Only a model that outputs class numbers itself can give one that has no name.
            if let Some(stray) =
                kept.candidates.iter().find(|candidate| candidate.class as usize >= count)
            {
                let problem = format!("there are {count}, but it found class {}", stray.class);
                return Err(Error::Names { problem });
            }
            if let Some(best) =
                kept.candidates.first().filter(|best| !PROBABILITY.contains(&best.score))
            {
                let problem = format!("it gave a confidence of {}", best.score);
                return Err(Error::Misread { problem });
            }
            letterboxes[image].restore(kept, spec.decoder.extras(), &mut found[image]);
            Ok(())
        };
        match &mut self.runner {
            Runner::Gpu(gpu) => gpu.detect(frames, letterboxes, &self.filter, restore),
            Runner::Cpu(cpu) => cpu.detect(frames, letterboxes, &self.filter, restore),
        }
    }
}

const _: fn() = || {
    fn can_be_shared<T: Send + Sync>() {}
    can_be_shared::<Detector>();
};

impl fmt::Debug for Detector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Detector");
        fields.field("engine", &self.engine()).field("thresholds", &self.filter.thresholds);
        fields.finish_non_exhaustive()
    }
}
