//! Scoring detections against true boxes that are in memory.

use super::{
    ConfusionMatrix, Error, Result, Scores, TrueBox,
    coco::{Prediction, Scene},
    matching::Matches,
    shapes,
};
use crate::{Detection, output::rounded};

/// Collects the true boxes and the detections of some pictures, and scores them. It reads no files.
///
/// ```
/// use yolo_infer::{Detection, eval::{Scorer, TrueBox}};
///
/// let mut scorer = Scorer::new(["cat", "dog"]);
/// let truths = [TrueBox::new(0, [10.0, 10.0, 90.0, 60.0]), TrueBox::new(1, [0.0, 70.0, 50.0, 99.0])];
/// scorer.add(&truths, &[Detection::new(0, 0.9, [11.0, 10.0, 90.0, 60.0])])?;
///
/// // The cat was found and the dog was not.
/// assert_eq!(scorer.scores().all.map50, 0.5);
/// # Ok::<(), yolo_infer::pipeline::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Scorer {
    pub(super) names: Vec<String>,
    pub(super) scenes: Vec<Scene>,
}

impl Scorer {
    /// Starts with no pictures. The classes of true boxes and of detections both index `names`.
    pub fn new(names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), scenes: Vec::new() }
    }

    /// Adds one picture, with all its boxes in pixels. As in COCO, only the 100 most confident
    /// detections of each class count.
    ///
    /// A class that has no name is an error. So is a box whose edges are out of order or not finite,
    /// a confidence that is not from 0 to 1, a rotated box and a class of the whole picture. Masks and
    /// keypoints are passed over: an [`Evaluation`](super::Evaluation) scores those.
    pub fn add(&mut self, truths: &[TrueBox], detections: &[Detection]) -> Result<()> {
        let found = detections.iter().map(|found| TrueBox::new(found.class, found.edges()));
        for TrueBox { rect: [left, top, width, height], .. } in truths.iter().copied().chain(found)
        {
            if !(width >= 0.0 && height >= 0.0 && (width + height).is_finite()) {
                let edges = [left, top, left + width, top + height];
                return Err(Error::dataset(
                    format_args!("{edges:?} are not a box's edges"),
                    "give its left, top, right and bottom, and not its width and height",
                ));
            }
        }
        if let Some(found) = detections.iter().find(|it| !(0.0..=1.0).contains(&it.confidence)) {
            let problem = format!("a detection's confidence is {}", found.confidence);
            return Err(Error::dataset(problem, "give it as a fraction, from 0 to 1"));
        }
        self.scenes.push(self.scene(truths.into(), detections.iter().map(|it| (it.class, it)))?);
        Ok(())
    }

    /// One picture, from its detections with their categories. Its boxes are not checked, since a
    /// model's or a dataset's count as they come.
    pub(super) fn scene<'a>(
        &self,
        truths: Vec<TrueBox>,
        detections: impl Iterator<Item = (usize, &'a Detection)> + Clone,
    ) -> Result<Scene> {
        detections.clone().try_for_each(|(_, found)| shapes::check_upright(found))?;
        let count = self.names.len();
        let classes = truths.iter().map(|it| it.category).chain(detections.clone().map(|it| it.0));
        if let Some(class) = classes.max().filter(|class| *class >= count) {
            return Err(Error::mismatch(
                format_args!(
                    "a box has class {class}, but the {count} classes are numbered from 0"
                ),
                "give `Scorer::new` a name for every class",
            ));
        }
        // They are rounded as they are in a file of predictions, so that the file gives the same scores.
        let prediction = |(category, found): (usize, &Detection)| {
            let rect = [found.left, found.top, found.right - found.left, found.bottom - found.top];
            let rect = rect.map(|number| rounded(number, 3));
            Prediction { category, rect, score: rounded(found.confidence, 5) }
        };
        Ok(Scene { truths, predictions: detections.map(prediction).collect() })
    }

    /// The scores on the pictures so far.
    pub fn scores(&self) -> Scores {
        Scores::of(&Matches::of_boxes(&self.scenes, self.names.len()), &self.names)
    }

    /// Which classes were taken for which, by the detections that have at least this confidence.
    pub fn confusion_matrix(&self, confidence: f64) -> ConfusionMatrix {
        ConfusionMatrix::of(&self.scenes, &self.names, confidence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_no_box_is_refused_and_wrong_boxes_have_no_precision() {
        let mut scorer = Scorer::new(["person"]);
        let object = [0.0, 0.0, 50.0, 50.0];
        for edges in [[100.0, 100.0, 30.0, 40.0], [f32::NAN; 4], [0.0, 0.0, f32::INFINITY, 1.0]] {
            assert!(scorer.add(&[TrueBox::new(0, edges)], &[]).is_err());
            assert!(scorer.add(&[], &[Detection::new(0, 0.5, edges)]).is_err());
        }
        for confidence in [90.0, f32::NAN] {
            assert!(scorer.add(&[], &[Detection::new(0, confidence, object)]).is_err());
        }
        let elsewhere = Detection::new(0, 0.5, [60.0, 60.0, 90.0, 90.0]);
        scorer.add(&[TrueBox::new(0, object)], &[elsewhere]).unwrap();
        assert_eq!(scorer.scores().all.precision, 0.0);
    }

    #[test]
    fn a_wrong_box_costs_precision_unless_it_is_in_a_crowd() {
        let object = [0.0, 0.0, 50.0, 50.0];
        let found =
            [Detection::new(0, 0.9, [100.0, 0.0, 120.0, 20.0]), Detection::new(0, 0.8, object)];
        let crowd = TrueBox::crowd(0, [90.0, 0.0, 200.0, 90.0]);
        for (truths, map) in
            [(&[TrueBox::new(0, object)][..], 0.5), (&[crowd, TrueBox::new(0, object)], 1.0)]
        {
            let mut scorer = Scorer::new(["person"]);
            scorer.add(truths, &found).unwrap();
            assert!(scorer.add(&[TrueBox::new(1, object)], &[]).is_err());
            let scores = scorer.scores();
            assert_eq!((scores.all.map, scores.all.images, scores.all.instances), (map, 1, 1));
            assert_eq!((scores.map_small, scores.map_large), (None, None));
        }
    }
}
