//! Decoding and non-maximum suppression on the CPU. The kernels are tested against this.

use bytemuck::{Pod, Zeroable};

use super::Thresholds;

/// Only the best this many enter NMS.
pub(crate) const MAX_CANDIDATES: usize = 30_000;

/// A box in the input's pixels, laid out as the kernels write it.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
pub(crate) struct Candidate {
    /// Left, top, right, bottom.
    pub corners: [f32; 4],
    pub score: f32,
    pub class: u32,
    padding: [u32; 2],
}

impl Candidate {
    pub(crate) fn new(corners: [f32; 4], score: f32, class: u32) -> Self {
        Self { corners, score, class, padding: [0; 2] }
    }

    /// A row's box and best class, if it is confident enough. A NaN or an infinity voids the row.
    fn decode(row: &[f32], threshold: f32) -> Option<Self> {
        let (&[x, y, width, height, objectness], classes) = row.split_first_chunk()?;
        let mut best = (objectness > threshold).then_some((threshold, None))?;
        for (class, score) in (0..).zip(classes.iter().map(|score| objectness * score)) {
            if !score.is_finite() {
                return None;
            }
            if score > best.0 {
                best = (score, Some(class));
            }
        }
        let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
        corners
            .iter()
            .all(|corner| corner.is_finite())
            .then_some(Self::new(corners, best.0, best.1?))
    }

    fn suppresses(&self, other: &Self, threshold: f32) -> bool {
        let (a, b) = (self.corners, other.corners);
        let common = |low: usize| (a[low + 2].min(b[low + 2]) - a[low].max(b[low])).max(0.0);
        let area = |c: [f32; 4]| (c[2] - c[0]) * (c[3] - c[1]);
        self.class == other.class && {
            let shared = common(0) * common(1);
            shared / (area(a) + area(b) - shared) > threshold
        }
    }
}

/// The boxes to keep, best first. Of two equal scores, the earlier row's is the better.
pub(crate) fn select(output: &[f32], classes: usize, thresholds: &Thresholds) -> Vec<Candidate> {
    let rows = output.chunks_exact(5 + classes);
    let mut candidates: Vec<_> =
        rows.filter_map(|row| Candidate::decode(row, thresholds.confidence)).collect();
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));

    let mut kept: Vec<Candidate> = Vec::new();
    for candidate in candidates.into_iter().take(MAX_CANDIDATES) {
        if kept.len() == thresholds.max_detections {
            break;
        }
        if !kept.iter().any(|better| better.suppresses(&candidate, thresholds.iou)) {
            kept.push(candidate);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The left edge and class of each kept box. A row here is a 10x10 box's left edge, its
    /// objectness and two class scores.
    fn kept(rows: &[[f32; 4]], thresholds: Thresholds) -> Vec<(f32, u32)> {
        let output: Vec<_> =
            rows.iter().flat_map(|&[x, o, a, b]| [x + 5.0, 5.0, 10.0, 10.0, o, a, b]).collect();
        select(&output, 2, &thresholds).iter().map(|c| (c.corners[0], c.class)).collect()
    }

    #[test]
    fn suppression_is_greedy_and_per_class() {
        // The second falls to the first, so it cannot take the third with it.
        let rows = [
            [0.0, 0.9, 1.0, 0.0],
            [3.0, 0.8, 1.0, 0.0],
            [6.0, 0.7, 1.0, 0.0],
            [0.0, 0.6, 0.0, 1.0],
        ];
        assert_eq!(kept(&rows, Thresholds::default()), [(0.0, 0), (6.0, 0), (0.0, 1)]);
        assert_eq!(
            kept(&rows, Thresholds { max_detections: 2, ..Default::default() }),
            [(0.0, 0), (6.0, 0)]
        );
    }

    #[test]
    fn thresholds_are_strict_and_ties_go_to_the_first() {
        assert_eq!(
            kept(&[[0.0, 0.25, 2.0, 0.0], [20.0, 0.5, 0.5, 0.0]], Thresholds::default()),
            []
        );
        let tied = [[6.0, 0.5, 1.0, 1.0], [0.0, 0.5, 1.0, 1.0]];
        assert_eq!(
            kept(&tied, Thresholds { iou: 0.25, ..Default::default() }),
            [(6.0, 0), (0.0, 0)]
        );
        assert_eq!(kept(&tied, Thresholds { iou: 0.24, ..Default::default() }), [(6.0, 0)]);
    }

    #[test]
    fn a_nan_or_an_infinity_voids_its_row() {
        for bad in [f32::NAN, f32::INFINITY] {
            let rows = [
                [bad, 0.9, 1.0, 0.0],
                [0.0, bad, 1.0, 0.5],
                [0.0, 0.9, 1.0, bad],
                [1.0, 0.5, 1.0, 0.0],
            ];
            assert_eq!(kept(&rows, Thresholds::default()), [(1.0, 0)]);
        }
    }
}
