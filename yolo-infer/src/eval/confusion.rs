//! Counting which classes a model takes for which.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use super::{
    coco::Scene,
    matching::{Measure, closest, threshold},
};
use crate::output::csv;

/// The name of the last row and the last column.
pub(super) const BACKGROUND: &str = "background";

/// How many boxes of each true class were found as each class, at an IoU of 0.5 and one confidence.
///
/// A class of `None` is the background: a true box that was missed is predicted as that, and a detection
/// of nothing has that as its truth.
///
/// ```
/// use yolo_infer::{Detection, eval::{Scorer, TrueBox}};
///
/// let mut scorer = Scorer::new(["cat", "dog"]);
/// let edges = [10.0, 10.0, 90.0, 60.0];
/// scorer.add(&[TrueBox::new(0, edges)], &[Detection::new(1, 0.9, edges)])?;
///
/// // The cat was taken for a dog.
/// assert_eq!(scorer.confusion_matrix(0.25).count(Some(1), Some(0)), 1);
/// # Ok::<(), yolo_infer::pipeline::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct ConfusionMatrix {
    names: Vec<String>,
    pub(super) confidence: f64,
    /// The cells that are not 0, by their predicted and their true class.
    pub(super) counts: BTreeMap<[Option<usize>; 2], usize>,
}

impl ConfusionMatrix {
    pub(super) fn of(scenes: &[Scene], names: &[String], confidence: f64) -> Self {
        let mut counts = BTreeMap::new();
        for scene in scenes {
            for cell in cells(scene, confidence) {
                *counts.entry(cell).or_default() += 1;
            }
        }
        Self { names: names.into(), confidence, counts }
    }

    /// The name of each class.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The count of one cell. Its classes index [`Self::names`].
    pub fn count(&self, predicted: Option<usize>, truth: Option<usize>) -> usize {
        self.counts.get(&[predicted, truth]).copied().unwrap_or(0)
    }

    /// The classes that have a true box or a detection, in order.
    pub(super) fn present(&self) -> Vec<usize> {
        Vec::from_iter(BTreeSet::from_iter(self.counts.keys().flatten().flatten().copied()))
    }

    /// Writes the counts as CSV, with a row for each predicted class and a column for each true one.
    ///
    /// The background comes last, and a class with no true box and no detection is left out. A name
    /// that a spreadsheet would run as a formula gets an apostrophe before it.
    pub fn write_csv(&self, to: impl Write) -> io::Result<()> {
        let classes = Vec::from_iter(self.present().into_iter().map(Some).chain([None]));
        let name = |class: &Option<usize>| {
            csv::name(class.map_or(BACKGROUND, |class| &self.names[class]).as_ref())
        };
        let mut table = csv::writer().from_writer(to);
        table.write_field("Predicted \\ True")?;
        table.write_record(classes.iter().map(name))?;
        for predicted in &classes {
            table.write_field(name(predicted))?;
            table.write_record(classes.iter().map(|it| self.count(*predicted, *it).to_string()))?;
        }
        table.flush()
    }
}

/// The predicted and the true class of each match, miss and false detection in a picture.
///
/// Detections are first matched in their own class, as for the mAP, so that the diagonal agrees with
/// precision and recall. Those that are left then take the true boxes that are left.
fn cells(Scene { truths, predictions }: &Scene, confidence: f64) -> Vec<[Option<usize>; 2]> {
    let counted = Measure::Boxes.counted(predictions).into_iter().map(|index| &predictions[index]);
    let mut left = Vec::from_iter(counted.filter(|found| found.score >= confidence));
    left.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut taken = vec![false; truths.len()];
    let mut cells = Vec::new();
    for is_own in [true, false] {
        left.retain(|found| {
            let is_free = |index: &usize| match &truths[*index] {
                truth if (truth.category == found.category) != is_own => false,
                truth if truth.is_crowd => is_own,
                _ => !taken[*index],
            };
            let free = (0..truths.len()).filter(is_free).map(|it| (it, found.iou(&truths[it])));
            let near = free.filter(|(_, overlap)| *overlap >= threshold(0));
            let Some(best) = closest(near, |index| !truths[index].is_crowd) else { return true };
            taken[best] = true;
            let cell = [Some(found.category), Some(truths[best].category)];
            cells.extend((!truths[best].is_crowd).then_some(cell));
            false
        });
    }
    cells.extend(left.iter().map(|found| [Some(found.category), None]));
    let missed = truths.iter().zip(taken).filter(|(truth, is_taken)| !truth.is_crowd && !is_taken);
    cells.extend(missed.map(|(truth, _)| [None, Some(truth.category)]));
    cells
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use crate::{
        Detection,
        eval::{Scorer, TrueBox},
    };

    #[test]
    fn each_outcome_has_its_cell_and_names_stay_text() {
        let at = |x: f32| [x, 0.0, x + 50.0, 50.0];
        let mut scorer = Scorer::new(["=cat", "absent", "dog, big"]);
        let mut truths = Vec::from([0.0, 100.0, 200.0].map(|x| TrueBox::new(0, at(x))));
        truths.push(TrueBox::crowd(2, [300.0, 0.0, 500.0, 90.0]));
        // The first cat is also called a dog, the second only that, and the third is too faint.
        let found = [(2, 0.9, 0.), (0, 0.8, 1.), (2, 0.7, 100.), (0, 0.1, 200.), (2, 0.9, 310.)];
        scorer
            .add(&truths, &found.map(|(class, score, x)| Detection::new(class, score, at(x))))
            .unwrap();
        let mut text = Vec::new();
        scorer.confusion_matrix(0.5).write_csv(&mut text).unwrap();
        assert_eq!(
            String::from_utf8(text).unwrap(),
            "Predicted \\ True,'=cat,\"dog, big\",background\r\n\
             '=cat,1,0,0\r\n\"dog, big\",1,0,1\r\nbackground,1,0,0\r\n"
        );
    }

    #[test]
    fn the_diagonal_agrees_with_precision_and_recall() {
        let rng = &mut SmallRng::seed_from_u64(1);
        let any = |rng: &mut SmallRng| {
            let [x, y] = [(); 2].map(|()| rng.random_range(0.0..30.0));
            (rng.random_range(0..4), [x, y, x + 40.0, y + 40.0])
        };
        let mut scorer = Scorer::new(["0", "1", "2", "3"]);
        for _ in 0..200 {
            let truths = [TrueBox::new, TrueBox::crowd, TrueBox::new, TrueBox::new].map(|make| {
                let (class, edges) = any(rng);
                make(class, edges)
            });
            let found = [(); 9].map(|()| {
                let (class, edges) = any(rng);
                Detection::new(class, f32::from(rng.random_range(1..20_u8)) / 20.0, edges)
            });
            scorer.add(&truths, &found).unwrap();
        }
        let scores = scorer.scores();
        let matrix = scorer.confusion_matrix(scores.confidence);
        let all = [Some(0), Some(1), Some(2), Some(3), None];
        for (own, class) in all.into_iter().zip(&scores.classes) {
            let row: usize = all.iter().map(|truth| matrix.count(own, *truth)).sum();
            let column: usize = all.iter().map(|predicted| matrix.count(*predicted, own)).sum();
            let right = matrix.count(own, own) as f64;
            assert_eq!(column, class.metrics.instances);
            assert_eq!(right / row as f64, class.metrics.precision);
            assert_eq!(right / column as f64, class.metrics.recall);
        }
    }
}
