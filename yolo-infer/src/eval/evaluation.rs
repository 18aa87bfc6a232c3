//! Scoring a validation set from detections that the caller makes.

use std::path::Path;

use super::{
    ConfusionMatrix, Error, FoundShape, Result, Scorer, Scores, TrueBox, ValidationSet,
    matching::{Matches, Measure},
    predictions::{self, Entry, Spool},
    set::GroundTruth,
    shapes,
};
use crate::{Detection, Task};

/// A [`ValidationSet`] that is being scored: it names the pictures, and you add what is found in each.
///
/// ```no_run
/// use yolo_infer::{Detector, Frame, PixelFormat, eval::{self, Evaluation, ValidationSet}};
///
/// let mut detector = Detector::open("best.onnx")?;
/// detector.set_thresholds(eval::thresholds())?;
/// let set = ValidationSet::find(&["images".into()])?;
/// let mut evaluation = Evaluation::for_task(set, detector.names(), detector.task())?;
///
/// let files: Vec<_> = evaluation.pictures().map(|path| path.to_owned()).collect();
/// for (index, file) in files.iter().enumerate() {
///     let picture = image::open(file)?.into_rgb8();
///     let (width, height) = picture.dimensions();
///     let found = detector.detect(Frame::new(&picture, width, height, PixelFormat::Rgb)?)?;
///     evaluation.add(index, (width, height), &found)?;
/// }
/// evaluation.save_predictions("predictions.json".as_ref())?;
/// print!("{}", evaluation.scores().table());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Evaluation {
    truth: GroundTruth,
    /// For each of the model's classes, its place among the categories, if the labels have it.
    categories: Vec<Option<usize>>,
    scorer: Scorer,
    /// The index of each picture that the scorer has, in its order.
    added: Vec<usize>,
    /// What the model gives beside boxes.
    measure: Measure,
    /// How many keypoints each true pose has.
    points: Option<usize>,
    /// The matches of its masks or poses, if the labels have those too.
    shapes: Option<Matches>,
    /// The predictions, if they have masks or poses and may be saved.
    spool: Option<Spool>,
}

impl Evaluation {
    /// Reads the set's true boxes, and pairs their classes with `classes`, which are the model's names.
    ///
    /// It scores boxes alone.
    pub fn new(set: ValidationSet, classes: &[String]) -> Result<Self> {
        Self::for_task(set, classes, Task::Detect)
    }

    /// The same, but it also scores the masks or the keypoints of a model with this task. If the labels
    /// have none, it logs a warning and scores the boxes. Rotated boxes and classes are errors.
    ///
    /// Masks and keypoints wait for [`Self::save_predictions`] in a temporary file, and not in memory.
    pub fn for_task(set: ValidationSet, classes: &[String], task: Task) -> Result<Self> {
        let measure = shapes::measure_of(task)?;
        let (mut truth, categories) = set.read(classes, measure)?;
        let scorer = Scorer::new(truth.categories.iter().map(|category| &category.name));
        let shapes = truth.has_shapes().then(|| Matches::new(measure, truth.categories.len()));
        if shapes.is_none() && measure != Measure::Boxes {
            let things = if measure == Measure::Masks { "masks" } else { "keypoints" };
            tracing::warn!("the labels have no {things}, so only the model's boxes are scored");
            truth.images.iter_mut().for_each(|image| image.shapes = Vec::new());
        }
        let (points, spool) =
            (truth.keypoint_count(), (measure != Measure::Boxes).then(Spool::new));
        Ok(Self { truth, categories, scorer, added: Vec::new(), measure, points, shapes, spool })
    }

    /// Makes its temporary file in this folder, since the system's own may be in memory.
    pub(crate) fn spool_in(&mut self, folder: &Path) {
        self.spool.iter_mut().for_each(|spool| spool.folder = folder.into());
    }

    /// Makes no temporary file, for a caller that will not save the predictions.
    pub(super) fn without_spool(self) -> Self {
        Self { spool: None, ..self }
    }

    /// The pictures to detect in. [`Self::add`] takes an index into them.
    pub fn pictures(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.truth.images.iter().map(|image| image.path.as_path())
    }

    /// Adds the detections in one picture, whose width and height as it was decoded are `size`.
    ///
    /// Add each picture once, and in order, since that breaks ties between equal confidences. Detections
    /// of a class that the labels do not have are left out.
    ///
    /// # Panics
    /// If `index` is not that of a picture, or a detection's class is not one of the model's.
    pub fn add(&mut self, index: usize, size: (u32, u32), detections: &[Detection]) -> Result<()> {
        let found = match self.measure {
            Measure::Boxes => Vec::new(),
            _ => FoundShape::of_each(detections),
        };
        self.add_with_shapes(index, size, detections, &found)
    }

    /// The same, with the detections' shapes as another thread has prepared them.
    pub(crate) fn add_with_shapes(
        &mut self,
        index: usize,
        size: (u32, u32),
        detections: &[Detection],
        found: &[Option<FoundShape>],
    ) -> Result<()> {
        let image = &self.truth.images[index];
        let (width, height) = size;
        if let Some((across, down)) = image.size.filter(|annotated| *annotated != size) {
            let path = image.path.display();
            return Err(Error::mismatch(
                format_args!("{path} is {width}x{height}, but is annotated as {across}x{down}"),
                "use the pictures that were annotated, at that size and turned that way, or correct \
                 their `width` and `height`",
            ));
        }
        let scale = image.scale(size);
        let in_pixels = |truth: &TrueBox| TrueBox {
            rect: std::array::from_fn(|index| truth.rect[index] * scale[index % 2]),
            area: truth.area * scale[0] * scale[1],
            ..*truth
        };
        let category = |found: &Detection| self.categories[found.class];
        let in_categories = detections.iter().filter_map(|found| Some((category(found)?, found)));
        let scene =
            self.scorer.scene(image.truths.iter().map(in_pixels).collect(), in_categories)?;
        shapes::check(self.measure, self.points, (image, size), found)?;

        let kept = detections.iter().zip(found).filter(|(it, _)| category(it).is_some());
        let found = Vec::from_iter(kept.filter_map(|(_, shape)| shape.as_ref()));
        if let Some(spool) = &mut self.spool {
            let pairs = scene.predictions.iter().zip(&found);
            spool.add(pairs.map(|(it, shape)| Entry::new(&self.truth, index, it, Some(shape))))?;
        }
        if let Some(matches) = &mut self.shapes {
            shapes::add(matches, (image, size), &scene, &found);
        }
        self.scorer.scenes.push(scene);
        self.added.push(index);
        Ok(())
    }

    /// The scores on the pictures that have been added. They are the set's only once all have been.
    pub fn scores(&self) -> Scores {
        let boxes = self.scorer.scores();
        let more = self.shapes.as_ref().map(|it| Box::new(Scores::of(it, &self.scorer.names)));
        match self.measure {
            Measure::Keypoints => Scores { keypoints: more, ..boxes },
            _ => Scores { masks: more, ..boxes },
        }
    }

    /// Which classes were taken for which, by the boxes that have at least this confidence.
    pub fn confusion_matrix(&self, confidence: f64) -> ConfusionMatrix {
        self.scorer.confusion_matrix(confidence)
    }

    /// Saves the detections as COCO JSON, whole or not at all. pycocotools gives the same scores for it.
    pub fn save_predictions(&self, path: &Path) -> Result<()> {
        let entries = self.added.iter().zip(&self.scorer.scenes).flat_map(|(&index, scene)| {
            scene.predictions.iter().map(move |it| Entry::new(&self.truth, index, it, None))
        });
        let saved = match &self.spool {
            Some(spool) => spool.save(path),
            None => predictions::save(path, entries),
        };
        saved.map_err(Error::writing(path))
    }
}
