//! Measuring a model's accuracy on labelled images, as YOLOv5's `val.py` does.
//!
//! This runs a [pipeline](crate::pipeline) on the images, and scores its boxes, masks or poses with
//! [`eval`]. To score boxes that you already have, use that module alone.
//!
//! ```no_run
//! use yolo_infer::{
//!     pipeline::Error,
//!     validation::{Settings, Validation},
//! };
//!
//! fn main() -> Result<(), Error> {
//!     let mut settings = Settings { data: Some("coco128.yaml".into()), ..Default::default() };
//!     settings.model.weights = Some("yolov5n".into());
//!     let validation = Validation::prepare(settings, |_download| {})?;
//!     let scores = validation.run(|_source, _step| {})?.score()?;
//!     println!("mAP50 is {:.3}", scores.all.map50);
//!     Ok(())
//! }
//! ```

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use trt_io::Replacement;
use trt_media::{
    files::{save_picture, with_ending},
    source::{self, Kind, Origin, Source},
};

use crate::{
    eval::{self, ConfusionMatrix, Dataset, Evaluation, FoundShape, Scores, ValidationSet},
    output::{LabelFormat, folder::make_folder, labels},
    pipeline::{
        DownloadProgress, Error, Found, Model, ModelSettings, Pipeline, Result, Step, Workload,
    },
};

/// The settings of a [`Validation`]. It needs `source`, `data` or both.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The images: a folder, a glob or a list. By default they are those that `data` names.
    pub source: Option<PathBuf>,
    /// A dataset's YAML file, or a text file with a class name on each line.
    pub data: Option<PathBuf>,
    /// Which images of the dataset to use: `val`, which is the default, `test` or `train`.
    pub split: String,
    /// The true boxes, as COCO JSON. By default they are YOLO label files, in `labels` beside `images`.
    pub annotations: Option<PathBuf>,
    /// Count all classes as one.
    pub single_class: bool,
    /// The model. Its thresholds default to [`eval::thresholds`], so set its fields one by one.
    pub model: ModelSettings,
    /// How the images are read.
    pub pipeline: Pipeline,
    /// Write the boxes to `labels/STEM.txt` in the results folder.
    pub save_labels: bool,
    /// Add the confidence to each line of those files.
    pub label_confidence: bool,
    /// The folder that holds the results folder. The default is `runs/val`.
    pub project: PathBuf,
    /// The name of the results folder. A number is added if it exists. The default is `exp`.
    pub name: PathBuf,
    /// Use that folder even if it exists.
    pub exist_ok: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            source: None,
            data: None,
            split: "val".into(),
            annotations: None,
            single_class: false,
            model: ModelSettings { thresholds: eval::thresholds(), ..ModelSettings::default() },
            pipeline: Pipeline::default(),
            save_labels: false,
            label_confidence: false,
            project: "runs/val".into(),
            name: "exp".into(),
            exist_ok: false,
        }
    }
}

/// A validation whose labels are read and whose model is open. Nothing is written until it runs.
pub struct Validation {
    settings: Settings,
    model: Model,
    evaluation: Evaluation,
}

/// The model's boxes for every image, ready to be scored.
pub struct Predictions {
    /// The results folder.
    pub folder: PathBuf,
    /// Where the boxes are saved, as COCO JSON.
    file: PathBuf,
    evaluation: Evaluation,
}

impl Validation {
    /// Lists the images, reads their true boxes, and opens the model as [`Model::open`] does.
    ///
    /// A model of rotated boxes and a classifier are errors.
    pub fn prepare(
        mut settings: Settings,
        on_download: impl FnMut(DownloadProgress),
    ) -> Result<Self> {
        let dataset = settings.data.as_deref().map(Dataset::read).transpose()?;
        let places = match (&settings.source, &dataset) {
            (Some(source), _) => vec![source.clone()],
            (None, Some(dataset)) => dataset.images(&settings.split)?,
            (None, None) => {
                let help = "give --source or --data (`Settings::source`, `data`)";
                return Err(Error::settings("there are no images to validate on", help));
            }
        };
        let mut set = ValidationSet::find(&places)?.single_class(settings.single_class);
        if settings.exist_ok && settings.save_labels {
            set.check_results_folder(&settings.project.join(&settings.name))?;
        }
        if let Some(dataset) = &dataset {
            set = set.with_dataset(dataset);
        }
        if let Some(path) = &settings.annotations {
            set = set.with_annotations(path)?;
        }

        // A model of one class may be scored on a dataset of many, whose names would not fit it.
        if let Some(dataset) = dataset.filter(|_| !settings.single_class) {
            settings.model.names = Some(dataset.names);
            settings.model.names_are_a_datasets = true;
        }
        settings.model.thresholds.agnostic |= settings.single_class;
        let workload = Workload::of_pictures(set.pictures().iter().map(PathBuf::as_path));
        let model = Model::open(&settings.model, workload, on_download)?;
        let set = set.or_keypoints_of(model.detector());
        let evaluation = Evaluation::for_task(set, model.names(), model.detector().task())?;
        Ok(Self { settings, model, evaluation })
    }

    /// How many images there are.
    pub fn image_count(&self) -> usize {
        self.evaluation.pictures().len()
    }

    /// Runs the model on every image, and calls `on_step` for each in order.
    ///
    /// If any image cannot be read, it ends with [`Error::SourcesFailed`], because a score without
    /// that image would be the score of another set.
    pub fn run(self, mut on_step: impl FnMut(&Source, &Step)) -> Result<Predictions> {
        let Self { settings, mut model, mut evaluation } = self;
        let (folder, _) = make_folder(&settings.project, &settings.name, settings.exist_ok)?;
        if settings.save_labels {
            fs::create_dir_all(folder.join("labels")).map_err(Error::writing(&folder))?;
        }
        let pictures = evaluation.pictures().map(|path| Origin::File(path.into()));
        let sources = source::named(pictures.map(|origin| (origin, Kind::Picture)).collect());
        evaluation.spool_in(&folder);
        // Masks are encoded by the many threads that save, and wait here for the one that scores.
        let shapes = Mutex::new(HashMap::new());
        let shapes = || shapes.lock().unwrap_or_else(PoisonError::into_inner);
        let save = |source: &Source, found: &mut Found| {
            let encoded = FoundShape::of_each(&found.detections);
            shapes().insert(source.place, encoded);
            save_labels(&settings, &folder, source, found).map(Ok)
        };

        let mut scored = 0;
        let score = |source: &Source, step| {
            if let Step::Found(Found { pixels, detections, .. }) = &step {
                let encoded = shapes().remove(&source.place).expect("a picture is saved first");
                evaluation.add_with_shapes(source.place, pixels.size(), detections, &encoded)?;
                scored += 1;
            }
            on_step(source, &step);
            Ok::<_, Error>(())
        };
        settings.pipeline.run_saving(&mut model, &Vec::from_iter(&sources), &save, score)?;
        settings.pipeline.check_cancelled()?;
        Error::check_sources(sources.len() - scored, sources.len())?;

        let stem = model.file.as_deref().and_then(Path::file_stem).unwrap_or("demo".as_ref());
        let file = folder.join(with_ending(stem, "_predictions.json"));
        Ok(Predictions { folder, file, evaluation })
    }
}

impl Predictions {
    /// Computes the scores, and saves these in the results folder:
    ///
    /// | File | Holds |
    /// | --- | --- |
    /// | `MODEL_predictions.json` | The boxes, with any masks or keypoints |
    /// | `PR_curve.png`, `F1_curve.png` | The curves of the boxes. Those of masks start with `Mask`, and those of keypoints with `Pose`. |
    /// | `confusion_matrix.png`, `confusion_matrix.csv` | The confusion matrix at [`Scores::confidence`] |
    pub fn score(&self) -> Result<Scores> {
        self.evaluation.save_predictions(&self.file)?;
        let scores = self.evaluation.scores();
        let draw = |name: &str, picture| {
            let path = self.folder.join(name);
            save_picture(&path, &picture).map_err(Error::writing(&path))
        };
        let (masks, keypoints) = (scores.masks.as_deref(), scores.keypoints.as_deref());
        for (start, scores) in [("", Some(&scores)), ("Mask", masks), ("Pose", keypoints)] {
            if let Some(scores) = scores {
                draw(&format!("{start}PR_curve.png"), scores.plot())?;
                draw(&format!("{start}F1_curve.png"), scores.plot_f1())?;
            }
        }
        let matrix = self.evaluation.confusion_matrix(scores.confidence);
        draw("confusion_matrix.png", matrix.plot())?;
        let path = self.folder.join("confusion_matrix.csv");
        save_counts(&path, &matrix).map_err(Error::writing(&path))?;
        Ok(scores)
    }
}

fn save_counts(path: &Path, matrix: &ConfusionMatrix) -> io::Result<()> {
    let mut file = Replacement::new(path)?;
    matrix.write_csv(&mut file)?;
    file.commit().map(drop)
}

fn save_labels(settings: &Settings, folder: &Path, source: &Source, found: &Found) -> Result<()> {
    if !settings.save_labels {
        return Ok(());
    }
    let path = folder.join("labels").join(with_ending(source.names.stem(), ".txt"));
    let format = LabelFormat { with_confidence: settings.label_confidence, as_corners: false };
    let text = format.exact_text(&found.detections, found.pixels.size());
    labels::replace(&path, &text).map(drop).map_err(Error::writing(&path))
}
