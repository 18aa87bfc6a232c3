//! Scoring a validation set from detections that the caller makes.

use std::{
    io::{self, BufWriter},
    path::Path,
};

use serde::{Serialize, Serializer};
use trt_io::Replacement;

use super::{
    Error, Result, Scorer, Scores, TrueBox, ValidationSet,
    coco::Rect,
    set::{GroundTruth, Id},
};
use crate::Detection;

/// A [`ValidationSet`] that is being scored: it names the pictures, and you add what is found in each.
///
/// ```no_run
/// use yolo_infer::{Detector, Frame, PixelFormat, eval::{self, Evaluation, ValidationSet}};
///
/// let mut detector = Detector::open("best.onnx")?;
/// detector.set_thresholds(eval::thresholds())?;
/// let mut evaluation = Evaluation::new(ValidationSet::find(&["images".into()])?, detector.names())?;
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
}

impl Evaluation {
    /// Reads the set's true boxes, and pairs their classes with `classes`, which are the model's names.
    pub fn new(set: ValidationSet, classes: &[String]) -> Result<Self> {
        let (truth, categories) = set.read(classes)?;
        let scorer = Scorer::new(truth.categories.iter().map(|category| &category.name));
        Ok(Self { truth, categories, scorer, added: Vec::new() })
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
        let scale = if image.is_relative { [width, height].map(f64::from) } else { [1.0; 2] };
        let in_pixels = |truth: &TrueBox| TrueBox {
            rect: std::array::from_fn(|index| truth.rect[index] * scale[index % 2]),
            area: truth.area * scale[0] * scale[1],
            ..*truth
        };
        let in_category = |found: &Detection| {
            Some(Detection { class: self.categories[found.class]?, ..found.clone() })
        };
        let truths = Vec::from_iter(image.truths.iter().map(in_pixels));
        self.scorer
            .add_as_they_are(&truths, &Vec::from_iter(detections.iter().filter_map(in_category)))?;
        self.added.push(index);
        Ok(())
    }

    /// The scores on the pictures that have been added. They are the set's only once all have been.
    pub fn scores(&self) -> Scores {
        self.scorer.scores()
    }

    /// Saves the detections as COCO JSON, whole or not at all. pycocotools gives the same scores for it.
    pub fn save_predictions(&self, path: &Path) -> Result<()> {
        self.write_predictions(path).map_err(Error::writing(path))
    }

    fn write_predictions(&self, path: &Path) -> io::Result<()> {
        #[derive(Serialize)]
        struct Entry<'a> {
            image_id: &'a Id,
            category_id: &'a Id,
            bbox: Rect,
            score: f64,
        }
        let entries = self.added.iter().zip(&self.scorer.scenes).flat_map(|(&index, scene)| {
            scene.predictions.iter().map(move |prediction| Entry {
                image_id: &self.truth.images[index].id,
                category_id: &self.truth.categories[prediction.category].id,
                bbox: prediction.rect,
                score: prediction.score,
            })
        });
        let mut file = BufWriter::new(Replacement::new(path)?);
        serde_json::Serializer::new(&mut file).collect_seq(entries)?;
        file.into_inner()?.commit().map(drop)
    }
}
