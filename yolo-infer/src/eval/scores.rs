//! The scores of a model, and how they follow from the rankings of its predictions.

use serde::Serialize;

use super::{
    coco::Point,
    matching::{Matches, Measure},
};

/// The confidence thresholds that are tried are 0, 0.001 and so on. This many lie below 1.
const THRESHOLDS: u32 = 1000;

/// A model's scores, which are fractions from 0 to 1. They serialise to the JSON of `yolo-infer val`.
///
/// They are those of the boxes. [`Self::masks`] and [`Self::keypoints`] hold the same again, with those
/// in place of the boxes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// The mean over the classes that have true boxes.
    #[serde(flatten)]
    pub all: Metrics,
    /// The mAP for objects of up to 32 x 32 pixels, or `None` if there are none. COCO has no such score
    /// for keypoints.
    pub map_small: Option<f64>,
    /// The same for objects of up to 96 x 96 pixels that are not small.
    pub map_medium: Option<f64>,
    /// The same for larger objects.
    pub map_large: Option<f64>,
    /// The confidence threshold that gives the best mean F1, at which precision and recall are measured.
    pub confidence: f64,
    /// The scores of each class that has true boxes.
    pub classes: Vec<ClassScores>,
    /// The scores of the masks, if the model and the labels both have them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masks: Option<Box<Scores>>,
    /// The same for keypoints, with object keypoint similarity in place of IoU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keypoints: Option<Box<Scores>>,
    #[serde(skip)]
    pub(super) measure: Measure,
}

/// The scores of one class.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassScores {
    /// The name that the labels give it.
    pub name: String,
    /// Its scores.
    #[serde(flatten)]
    pub metrics: Metrics,
    /// Its precision at a recall of 0, 0.01 and so on to 1, at an IoU of 0.5.
    #[serde(skip)]
    pub curve: [f64; 101],
    /// Its F1 at a confidence threshold of 0, 0.001 and so on to 1, at an IoU of 0.5.
    #[serde(skip)]
    pub f1_curve: Vec<f64>,
}

/// What is measured both for one class and for all.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// How many pictures there are, or for one class, how many have it.
    pub images: usize,
    /// How many true boxes there are, crowds aside.
    pub instances: usize,
    /// The share of the detections that are right, at an IoU of 0.5 and [`Scores::confidence`].
    pub precision: f64,
    /// The share of the true boxes that are found, with the same thresholds.
    pub recall: f64,
    /// The harmonic mean of those two. For all classes, it is the mean of their F1s.
    pub f1: f64,
    /// COCO's main measure, mAP50-95: the mean of the average precisions at an IoU of 0.5 to 0.95.
    pub map: f64,
    /// The average precision at an IoU of 0.5.
    pub map50: f64,
    /// The average precision at an IoU of 0.75.
    pub map75: f64,
}

fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// The precision and the recall of the predictions that have at least this confidence.
fn at(points: &[Point], confidence: f64) -> (f64, f64) {
    match points[..points.partition_point(|point| point.score >= confidence)].last() {
        Some(point) => (point.precision, point.recall),
        // As in `val.py`, precision is 1 above the most confident box, but 0 if there is no box at all.
        None => (f64::from(u8::from(!points.is_empty())), 0.0),
    }
}

/// The F1 at each confidence threshold, and at 1.
fn f1_curve(points: &[Point]) -> Vec<f64> {
    let each = (0..=THRESHOLDS).map(|step| at(points, f64::from(step) / f64::from(THRESHOLDS)));
    each.map(|(precision, recall)| 2.0 * precision * recall / (precision + recall + 1e-16))
        .collect()
}

/// The step of some classes' F1 curves at which their mean is highest.
fn best_step(curves: &[Vec<f64>]) -> usize {
    let sum = |step: usize| curves.iter().map(|curve| curve[step]).sum::<f64>();
    let steps = (0..THRESHOLDS as usize).map(|step| (sum(step), step));
    // If no detection is right, a threshold that drops them all would show a precision of 1.
    let best = steps.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(f1, _)| *f1 > 0.0);
    best.map_or(0, |(_, step)| step)
}

impl Scores {
    /// Scores the matches of some pictures, whose categories index `names`.
    pub(super) fn of(matches: &Matches, names: &[String]) -> Self {
        let measure = matches.measure;
        let [map_small, map_medium, map_large] = [1, 2, 3].map(|size| {
            mean(matches.rankings(size).filter_map(|it| it.average_precision()).flatten())
        });
        let map_small = map_small.filter(|_| measure != Measure::Keypoints);
        let present = Vec::from_iter(matches.rankings(0).zip(names).filter(|it| it.0.truths > 0));
        let curves =
            Vec::from_iter(present.iter().map(|(ranking, _)| f1_curve(&ranking.points(0))));
        let best = best_step(&curves);
        let confidence = best as f64 / f64::from(THRESHOLDS);

        let mut classes = Vec::new();
        for ((ranking, name), f1_curve) in present.into_iter().zip(curves) {
            let averages = ranking.average_precision().expect("it has true boxes");
            let (precision, recall) = at(&ranking.points(0), confidence);
            let metrics = Metrics {
                images: ranking.images,
                instances: ranking.truths,
                precision,
                recall,
                f1: f1_curve[best],
                map: mean(averages).unwrap_or(0.0),
                map50: averages[0],
                map75: averages[5],
            };
            classes.push(ClassScores {
                name: name.clone(),
                metrics,
                curve: ranking.curve(0),
                f1_curve,
            });
        }
        let overall = |part: fn(&Metrics) -> f64| {
            mean(classes.iter().map(|class| part(&class.metrics))).unwrap_or(0.0)
        };
        let all = Metrics {
            images: matches.images,
            instances: classes.iter().map(|class| class.metrics.instances).sum(),
            precision: overall(|it| it.precision),
            recall: overall(|it| it.recall),
            f1: overall(|it| it.f1),
            map: overall(|it| it.map),
            map50: overall(|it| it.map50),
            map75: overall(|it| it.map75),
        };
        let (masks, keypoints) = (None, None);
        Self {
            all,
            map_small,
            map_medium,
            map_large,
            confidence,
            classes,
            masks,
            keypoints,
            measure,
        }
    }
}
