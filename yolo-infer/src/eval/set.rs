//! The pictures that a model is scored on, and where their true boxes come from.

use std::{
    collections::HashSet,
    fs, iter,
    path::{self, Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trt_media::{
    Client,
    source::{Lister, Origin},
};

use super::{
    Dataset, Error, Evaluation, Result, Scores, TrueBox,
    annotated_shapes::Annotated,
    annotations, classes, labels,
    matching::Measure,
    placement,
    true_shape::{Form, TrueMask, TrueShape},
};
use crate::{COCO_NAMES, Detector, Frame, Thresholds, output};

/// How long to wait for a URL among the places, which is then refused for not being a file.
const PATIENCE: Duration = Duration::from_secs(10);

/// Labelled pictures to score a model on.
///
/// The true boxes come from YOLO label files, unless [`Self::with_annotations`] names COCO JSON. A
/// picture's label file has its path with `labels` for the last `images`, and the extension `.txt`.
///
/// ```no_run
/// use yolo_infer::{Detector, eval::ValidationSet};
///
/// let set = ValidationSet::find(&["val2017".into()])?;
/// let set = set.with_annotations("instances_val2017.json".as_ref())?;
/// print!("{}", set.score(&mut Detector::open("yolov5n.onnx")?)?.table());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A score that leaves out a labelled picture, or misreads its boxes, would look as good as a true one.
/// So misplaced label files, boxes in another convention and unreadable pictures are all errors.
#[derive(Debug, Clone)]
pub struct ValidationSet {
    /// The folders, globs and lists that were searched.
    places: Vec<PathBuf>,
    pictures: Vec<PathBuf>,
    /// The files in those places that are not named as pictures.
    others: Vec<PathBuf>,
    /// The true boxes, if they come from COCO JSON.
    annotated: Option<Annotated>,
    /// The classes that the label files number, if a dataset names them.
    names: Option<Vec<String>>,
    /// How many numbers follow each box in the label files of a dataset of poses, and how many of those
    /// each keypoint has.
    keypoints: Option<[usize; 2]>,
    is_single_class: bool,
}

/// The true boxes of a set, from either kind of file.
#[derive(Debug, Clone)]
pub(super) struct GroundTruth {
    pub images: Vec<Image>,
    pub categories: Vec<Category>,
}

/// A class as the labels know it. Its place among the categories may differ from the model's number.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Category {
    pub id: Id,
    pub name: String,
}

/// An id as the annotations wrote it, which is how saved predictions must repeat it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged, try_from = "Value")]
pub(super) enum Id {
    Number(i64),
    Text(String),
}

/// A picture with its true boxes.
#[derive(Debug, Clone)]
pub(super) struct Image {
    pub id: Id,
    pub path: PathBuf,
    pub truths: Vec<TrueBox>,
    /// The mask or the pose of each, if those are scored.
    pub shapes: Vec<TrueShape>,
    /// The width and height that the annotations give for it.
    pub size: Option<(u32, u32)>,
    /// Whether its boxes are in fractions of its size, and not in pixels.
    pub is_relative: bool,
}

impl ValidationSet {
    /// Finds the pictures in some places, each a folder with its subfolders, a glob or a list of files.
    ///
    /// It is an error if there is none.
    pub fn find(places: &[PathBuf]) -> Result<Self> {
        let [mut pictures, others] = Lister::picture_files(places, &Client::new(PATIENCE))?;
        // A picture that is listed twice would count twice.
        let mut seen = HashSet::new();
        pictures.retain(|file| seen.insert(path::absolute(file).unwrap_or(file.clone())));
        Ok(Self {
            places: places.into(),
            pictures,
            others,
            annotated: None,
            names: None,
            keypoints: None,
            is_single_class: false,
        })
    }

    /// Reads the label files as this dataset describes them: with its classes, and any keypoints.
    ///
    /// Without it, their classes are taken to be the model's. With it, they are paired by name.
    #[must_use]
    pub fn with_dataset(self, dataset: &Dataset) -> Self {
        Self { names: Some(dataset.names.clone()), keypoints: dataset.keypoint_numbers(), ..self }
    }

    /// Reads the true boxes from a COCO JSON file. Only pictures that it describes are scored, and its
    /// categories are paired with the model's classes by name.
    pub fn with_annotations(self, path: &Path) -> Result<Self> {
        Ok(Self { annotated: Some(annotations::read(path, &self.pictures, &self.others)?), ..self })
    }

    /// Whether all classes count as one, so that only finding an object is scored.
    #[must_use]
    pub fn single_class(self, is_single_class: bool) -> Self {
        Self { is_single_class, ..self }
    }

    /// Every picture that was found.
    pub fn pictures(&self) -> &[PathBuf] {
        &self.pictures
    }

    /// Refuses a folder of results whose `labels` holds the true labels of this set or of another.
    pub(crate) fn check_results_folder(&self, folder: &Path) -> Result<()> {
        let labels = folder.join("labels");
        let own = Vec::from_iter(self.pictures.iter().map(|file| placement::label_file(file)));
        let has_any = fs::read_dir(&labels).is_ok_and(|mut all| all.next().is_some());
        if output::folder::holds(&labels, false, own.iter().map(PathBuf::as_path))
            || has_any && output::folder::has_its_labels_in(folder, iter::empty())
        {
            return Err(Error::would_replace("the labels of the dataset", folder));
        }
        Ok(())
    }

    /// Takes the label files to have a pose model's own keypoints, unless a dataset has said otherwise.
    pub(crate) fn or_keypoints_of(self, detector: &Detector) -> Self {
        let own = detector.keypoint_shape().map(|[count, numbers]| [count * numbers, numbers]);
        Self { keypoints: self.keypoints.or(own), ..self }
    }

    /// Runs a detector on every picture, with the usual [`thresholds`](super::thresholds), and scores it.
    /// That includes its masks or keypoints, as [`Evaluation::for_task`] tells.
    ///
    /// The detector gets its own thresholds back afterwards. Pictures are decoded on this thread, so
    /// for a large set on a fast GPU, use [`validation`](crate::validation) instead.
    pub fn score(self, detector: &mut Detector) -> Result<Scores> {
        let thresholds = Thresholds { agnostic: self.is_single_class, ..super::thresholds() };
        let mut evaluation = Evaluation::for_task(
            self.or_keypoints_of(detector),
            detector.names(),
            detector.task(),
        )?
        .without_spool();
        let own = detector.thresholds().clone();
        detector.set_thresholds(thresholds)?;
        let outcome = detect_all(detector, &mut evaluation);
        detector.set_thresholds(own)?;
        outcome.map(|()| evaluation.scores())
    }

    /// Reads the true boxes for a model with these classes, and gives each class's category, if any.
    /// It also reads the shapes that `measure` needs.
    pub(super) fn read(
        self,
        classes: &[String],
        measure: Measure,
    ) -> Result<(GroundTruth, Vec<Option<usize>>)> {
        let is_renumbered = self.names.as_ref().is_some_and(|names| names != classes);
        let pairs_by_name = is_renumbered || self.annotated.is_some();
        let mut truth = match self.annotated {
            Some(annotated) => annotated.for_measure(measure)?,
            None => {
                placement::check(&self.pictures, &self.others, &self.places)?;
                let is_coco = !is_renumbered
                    && classes == COCO_NAMES
                    && self.places.iter().any(|place| place.ends_with("val2017.txt"));
                let classes = self.names.as_deref().unwrap_or(classes);
                let scheme =
                    labels::Scheme { classes, keypoints: self.keypoints, is_coco, measure };
                labels::read(self.pictures, &scheme)?
            }
        };
        let categories = if self.is_single_class {
            truth.categories = vec![Category { id: Id::Number(0), name: "item".into() }];
            let boxes = truth.images.iter_mut().flat_map(|image| &mut image.truths);
            boxes.for_each(|it| it.category = 0);
            vec![Some(0); classes.len()]
        } else if pairs_by_name {
            classes::pair(&truth, classes)?
        } else {
            (0..classes.len()).map(Some).collect()
        };
        if truth.boxes().all(|it| it.is_crowd) {
            let help =
                "check --annotations or --data (`ValidationSet::with_annotations`, `with_dataset`)";
            return Err(Error::dataset("the labels hold no boxes to find", help));
        }
        Ok((truth, categories))
    }
}

impl GroundTruth {
    pub(super) fn boxes(&self) -> impl Iterator<Item = &TrueBox> {
        self.images.iter().flat_map(|image| &image.truths)
    }

    /// Whether there is a mask or a pose to find.
    pub(super) fn has_shapes(&self) -> bool {
        let mut all = self.images.iter().flat_map(|image| image.truths.iter().zip(&image.shapes));
        all.any(|(truth, shape)| match &shape.form {
            Form::Mask(_) => !truth.is_crowd,
            Form::Pose(pose) => !truth.is_crowd && pose.counts,
        })
    }

    /// How many keypoints each pose has.
    pub(super) fn keypoint_count(&self) -> Option<usize> {
        self.images.iter().flat_map(|image| &image.shapes).find_map(|shape| match &shape.form {
            Form::Pose(pose) if !pose.points.is_empty() => Some(pose.points.len()),
            _ => None,
        })
    }
}

impl Image {
    /// What turns its true positions into pixels, across and down, if it is of this size.
    pub(super) fn scale(&self, (width, height): (u32, u32)) -> [f64; 2] {
        if self.is_relative { [width, height].map(f64::from) } else { [1.0; 2] }
    }

    /// The size of each of its masks that states one.
    pub(super) fn mask_sizes(&self) -> impl Iterator<Item = (u32, u32)> {
        self.shapes.iter().filter_map(|shape| match shape.form {
            Form::Mask(TrueMask::Runs(size, _)) => Some(size),
            _ => None,
        })
    }
}

impl Id {
    /// The id to compare by. It is the same for `7`, `7.0` and `"7"`, which tools mix in one file.
    pub(super) fn key(&self) -> Self {
        match self {
            Self::Text(text) => text.trim().parse().map_or_else(|_| self.clone(), Self::Number),
            number => number.clone(),
        }
    }
}

impl TryFrom<Value> for Id {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        // Beyond this, a float has lost an id's last digits.
        let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < 2_f64.powi(53);
        match (value.as_i64().or(value.as_f64().filter(is_exact).map(|it| it as i64)), value) {
            (Some(number), _) => Ok(Self::Number(number)),
            (_, Value::String(text)) => Ok(Self::Text(text)),
            (_, other) => {
                Err(format!("the id {:.30} is not a whole number or text", other.to_string()))
            }
        }
    }
}

/// Adds the detections in every picture, a batch at a time.
fn detect_all(detector: &mut Detector, evaluation: &mut Evaluation) -> Result<()> {
    let client = Client::new(PATIENCE);
    let decode = |(_, path): &(usize, PathBuf)| {
        let decoded = Origin::File(path.clone()).decode(&client);
        decoded.map_err(|reason| Error::Picture { path: path.clone(), reason })
    };
    let files = Vec::from_iter(evaluation.pictures().map(PathBuf::from).enumerate());
    for batch in files.chunks(detector.batch()) {
        let pictures = batch.iter().map(decode).collect::<Result<Vec<_>>>()?;
        let frames = pictures.iter().map(Frame::try_from).collect::<crate::Result<Vec<_>>>()?;
        let found = detector.detect_batch(&frames)?;
        for (((index, _), picture), found) in batch.iter().zip(&pictures).zip(&found) {
            evaluation.add(*index, picture.dimensions(), found)?;
        }
    }
    Ok(())
}
