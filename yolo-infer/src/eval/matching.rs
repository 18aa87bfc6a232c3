//! Matching predictions to true objects, by the rules of pycocotools.
//!
//! The rules are the same for boxes, masks and poses. Only the measure of their overlap differs.

use std::ops::RangeInclusive;

use super::coco::{IOU_LEVELS, Prediction, Ranking, Scene, TrueBox};

/// The areas, in square pixels, of all objects and of small, medium and large ones.
const AREAS: [RangeInclusive<f64>; 4] = [0.0..=1e10, 0.0..=1024.0, 1024.0..=9216.0, 9216.0..=1e10];

/// What is compared with the truth.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Measure {
    Boxes,
    Masks,
    Keypoints,
}

impl Measure {
    /// Only this many predictions of each category in a picture count, the most confident first.
    fn most(self) -> usize {
        if self == Self::Keypoints { 20 } else { 100 }
    }

    /// The indices of the predictions that count, by category and then from the most confident down.
    pub(super) fn counted(self, predictions: &[Prediction]) -> Vec<usize> {
        let mut order = Vec::from_iter(0..predictions.len());
        order.sort_by(|a, b| {
            let (a, b) = (&predictions[*a], &predictions[*b]);
            a.category.cmp(&b.category).then(b.score.total_cmp(&a.score))
        });
        let categories =
            order.chunk_by(|a, b| predictions[*a].category == predictions[*b].category);
        categories.flat_map(|same| same.iter().copied().take(self.most())).collect()
    }
}

/// A true object, as far as matching cares.
#[derive(Debug, Clone, Copy)]
pub(super) struct Target {
    pub category: usize,
    pub area: f64,
    /// Whether any number of predictions may match it.
    pub is_crowd: bool,
    /// Whether it need not be found. A prediction that matches it does not count.
    pub is_ignored: bool,
}

impl From<&TrueBox> for Target {
    fn from(&TrueBox { category, area, is_crowd, .. }: &TrueBox) -> Self {
        Self { category, area, is_crowd, is_ignored: is_crowd }
    }
}

/// How a prediction fared, with a bit for each level.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Verdicts {
    counted: u16,
    right: u16,
}

impl Verdicts {
    /// Whether it is right at this level, or `None` if it does not count.
    pub(super) fn at(self, level: usize) -> Option<bool> {
        (self.counted >> level & 1 != 0).then_some(self.right >> level & 1 != 0)
    }
}

/// All that is kept of the pictures that have been matched. It holds no boxes and no masks.
#[derive(Debug, Clone)]
pub(super) struct Matches {
    pub measure: Measure,
    pub images: usize,
    categories: Vec<Tally>,
}

/// The matches of one category. Its arrays have an entry for each of the [`AREAS`].
#[derive(Debug, Clone, Default)]
struct Tally {
    predictions: Vec<(f64, [Verdicts; 4])>,
    truths: [usize; 4],
    images: [usize; 4],
    /// The number, from 1, of the last picture that `images` counts.
    last_image: [usize; 4],
}

impl Matches {
    pub(super) fn new(measure: Measure, categories: usize) -> Self {
        Self { measure, images: 0, categories: vec![Tally::default(); categories] }
    }

    pub(super) fn of_boxes(scenes: &[Scene], categories: usize) -> Self {
        let mut matches = Self::new(Measure::Boxes, categories);
        for Scene { truths, predictions } in scenes {
            let targets = Vec::from_iter(truths.iter().map(Target::from));
            matches
                .add(&targets, predictions, |found, truth| predictions[found].iou(&truths[truth]));
        }
        matches
    }

    /// Matches one picture. `overlap` takes the indices of a prediction and of a target in its category.
    pub(super) fn add(
        &mut self,
        targets: &[Target],
        predictions: &[Prediction],
        overlap: impl Fn(usize, usize) -> f64,
    ) {
        self.images += 1;
        let counts = |index: usize, size: usize| {
            !targets[index].is_ignored && AREAS[size].contains(&targets[index].area)
        };
        for (index, target) in targets.iter().enumerate() {
            let tally = &mut self.categories[target.category];
            for size in (0..AREAS.len()).filter(|size| counts(index, *size)) {
                tally.truths[size] += 1;
                tally.images[size] += usize::from(tally.last_image[size] != self.images);
                tally.last_image[size] = self.images;
            }
        }
        // For each target and size, a bit for each level.
        let mut taken = vec![[0_u16; AREAS.len()]; targets.len()];
        for found in self.measure.counted(predictions) {
            let Prediction { category, rect, score } = predictions[found];
            let own = (0..targets.len()).filter(|index| targets[*index].category == category);
            let near = own.map(|index| (index, overlap(found, index)));
            let near = Vec::from_iter(near.filter(|(_, overlap)| *overlap >= threshold(0)));
            let verdicts = std::array::from_fn(|size| {
                let mut verdicts = Verdicts::default();
                for level in 0..IOU_LEVELS {
                    let free = near.iter().filter(|(index, overlap)| {
                        *overlap >= threshold(level)
                            && (targets[*index].is_crowd || taken[*index][size] >> level & 1 == 0)
                    });
                    let best = closest(free.copied(), |index| counts(index, size));
                    // pycocotools sizes even a mask or a pose by its box, if the results give one.
                    let is_counted =
                        best.map_or(AREAS[size].contains(&(rect[2] * rect[3])), |best| {
                            taken[best][size] |= 1 << level;
                            counts(best, size)
                        });
                    verdicts.counted |= u16::from(is_counted) << level;
                    verdicts.right |= u16::from(best.is_some()) << level;
                }
                verdicts
            });
            self.categories[category].predictions.push((score, verdicts));
        }
    }

    /// A ranking for each category: of all objects for a `size` of 0, and then of small, medium and large
    /// ones. Predictions with equal scores keep the order of the pictures.
    pub(super) fn rankings(&self, size: usize) -> impl Iterator<Item = Ranking> {
        self.categories.iter().map(move |tally| {
            let of_size = tally.predictions.iter().map(|(score, all)| (*score, all[size]));
            let mut predictions = Vec::from_iter(of_size);
            predictions.sort_by(|a, b| b.0.total_cmp(&a.0));
            Ranking { predictions, truths: tally.truths[size], images: tally.images[size] }
        })
    }
}

/// The least overlap of a match. It is rounded as numpy's `linspace` rounds it, to the bit.
pub(super) fn threshold(level: usize) -> f64 {
    if level == 9 { 0.95 } else { level as f64 * ((0.95 - 0.5) / 9.0) + 0.5 }
}

/// Which target a prediction takes, of some indices with their overlaps: the one that it overlaps most,
/// and the last of equals. One that does not count is taken only if there is no other.
pub(super) fn closest(
    free: impl Iterator<Item = (usize, f64)>,
    counts: impl Fn(usize) -> bool,
) -> Option<usize> {
    let best = free.max_by(|a, b| counts(a.0).cmp(&counts(b.0)).then(a.1.total_cmp(&b.1)));
    best.map(|(index, _)| index)
}
