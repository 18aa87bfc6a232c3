//! COCO's average precision, computed by the rules of pycocotools.
//!
//! [`matching`](super::matching) pairs predictions with true objects, and a [`Ranking`] turns the matches of
//! one category into its precision-recall curve. Average precision is the mean height of that curve.

use super::matching::Verdicts;

/// A box's left edge, top edge, width and height.
pub(super) type Rect = [f64; 4];

/// A box that a model should find, for [`Scorer::add`](super::Scorer::add).
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TrueBox {
    pub(super) category: usize,
    pub(super) rect: Rect,
    /// What sorts it into small, medium or large. COCO gives the area of the object's outline.
    pub(super) area: f64,
    pub(super) is_crowd: bool,
}

impl TrueBox {
    /// One object, with its left, top, right and bottom edges in pixels.
    pub fn new(class: usize, edges: [f32; 4]) -> Self {
        let [left, top, right, bottom] = edges.map(f64::from);
        let rect = [left, top, right - left, bottom - top];
        Self { category: class, rect, area: rect[2] * rect[3], is_crowd: false }
    }

    /// A region with many objects that were not labelled one by one, as COCO's `iscrowd` marks it. A
    /// model need not find it, and detections in it count as neither right nor wrong.
    pub fn crowd(class: usize, edges: [f32; 4]) -> Self {
        Self { is_crowd: true, ..Self::new(class, edges) }
    }
}

/// A box that the model found.
#[derive(Debug, Clone, Copy)]
pub(super) struct Prediction {
    pub category: usize,
    pub rect: Rect,
    pub score: f64,
}

/// The true and the predicted boxes of one picture, in pixels.
#[derive(Debug, Clone)]
pub(super) struct Scene {
    pub truths: Vec<TrueBox>,
    pub predictions: Vec<Prediction>,
}

/// How many IoU thresholds there are: 0.5, 0.55 and so on to 0.95. A level is an index into them.
pub(super) const IOU_LEVELS: usize = 10;

/// The predictions of one category over all pictures, matched against its true boxes.
pub(super) struct Ranking {
    /// From the most confident down, each one's score and verdicts.
    pub predictions: Vec<(f64, Verdicts)>,
    /// How many true boxes there are to find.
    pub truths: usize,
    /// How many pictures have one.
    pub images: usize,
}

impl Prediction {
    /// Intersection over union. For a crowd, it is the share of the prediction that lies in the crowd.
    pub(super) fn iou(&self, truth: &TrueBox) -> f64 {
        let (a, b) = (self.rect, truth.rect);
        let [across, down] =
            [0, 1].map(|i| (a[i] + a[i + 2]).min(b[i] + b[i + 2]) - a[i].max(b[i]));
        if across <= 0.0 || down <= 0.0 {
            return 0.0;
        }
        let (shared, own) = (across * down, a[2] * a[3]);
        shared / if truth.is_crowd { own } else { own + b[2] * b[3] - shared }
    }
}

/// The precision and the recall of all the predictions down to one with this score.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub score: f64,
    pub precision: f64,
    pub recall: f64,
}

impl Ranking {
    /// A point for each prediction that counts at this level, from the most confident down.
    pub(super) fn points(&self, level: usize) -> Vec<Point> {
        let counted = self
            .predictions
            .iter()
            .filter_map(|(score, verdicts)| Some((*score, verdicts.at(level)?)));
        let mut right = 0.0;
        let point = |(before, (score, is_right)): (usize, (f64, bool))| {
            right += f64::from(u8::from(is_right));
            Point {
                score,
                precision: right / (before + 1) as f64,
                recall: right / self.truths as f64,
            }
        };
        counted.enumerate().map(point).collect()
    }

    /// The interpolated precision-recall curve: for a recall of 0, 0.01 and so on to 1, the best
    /// precision that is reached at that recall or a higher one.
    pub(super) fn curve(&self, level: usize) -> [f64; 101] {
        let mut points = self.points(level);
        for index in (1..points.len()).rev() {
            points[index - 1].precision = points[index - 1].precision.max(points[index].precision);
        }
        std::array::from_fn(|step| {
            let first = points.partition_point(|point| point.recall < step as f64 * 0.01);
            points.get(first).map_or(0.0, |point| point.precision)
        })
    }

    /// The average precision at each level, or `None` if there is nothing to find.
    pub(super) fn average_precision(&self) -> Option<[f64; IOU_LEVELS]> {
        (self.truths > 0)
            .then(|| std::array::from_fn(|level| self.curve(level).iter().sum::<f64>() / 101.0))
    }
}
