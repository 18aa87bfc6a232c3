//! NMS for rotated boxes, as Ultralytics does it. It is the reference for the kernel.
//!
//! Each box stands for a Gaussian, and two overlap by their *ProbIoU*: 1 - sqrt(1 - exp(-B)), where B is
//! the Bhattacharyya distance. A box is dropped if any better one overlaps it, even one that was itself
//! dropped.

use super::{Thresholds, decode::exp, nms::Candidate};

/// A box's centre and covariance.
struct Gaussian {
    x: f32,
    y: f32,
    across: f32,
    down: f32,
    mixed: f32,
    /// The square root of the covariance's determinant.
    spread: f32,
}

impl Gaussian {
    fn new([left, top, right, bottom]: [f32; 4], angle: f32) -> Self {
        let (sine, cosine) = turn(angle);
        let (width, height) = (right - left, bottom - top);
        let (a, b) = (width * width * (1.0 / 12.0), height * height * (1.0 / 12.0));
        let (cc, ss) = (cosine * cosine, sine * sine);
        Self {
            x: (left + right) / 2.0,
            y: (top + bottom) / 2.0,
            across: a * cc + b * ss,
            down: a * ss + b * cc,
            mixed: (a - b) * (cosine * sine),
            spread: (width * height).abs() * (1.0 / 12.0),
        }
    }

    /// Whether the Bhattacharyya distance is below `limit`. Put this way it needs no logarithm.
    fn overlaps(&self, other: &Self, limit: f32) -> bool {
        let across = (self.across + other.across) / 2.0;
        let down = (self.down + other.down) / 2.0;
        let mixed = (self.mixed + other.mixed) / 2.0;
        let (x, y) = (self.x - other.x, self.y - other.y);
        let determinant = across * down - mixed * mixed;
        let distance = (down * (x * x) + across * (y * y) - 2.0 * mixed * (x * y)) / determinant;
        determinant > 0.0
            && determinant < self.spread * other.spread * exp(2.0 * limit - distance / 4.0)
    }
}

/// The sine and the cosine, or the negatives of both, in arithmetic that a GPU repeats to the bit.
fn turn(angle: f32) -> (f32, f32) {
    // Half turns are taken off, with pi in two parts, until a Taylor series will do.
    let turns = (angle * std::f32::consts::FRAC_1_PI + 12_582_912.0) - 12_582_912.0;
    let r = (angle - turns * 3.140_625) - turns * 9.676_536e-4;
    let series = |other: i32| {
        let term = |sum, n: i32| 1.0 - sum * (r * r) * (1.0 / (n * (n + other)) as f32);
        [12, 10, 8, 6, 4, 2].into_iter().fold(1.0, term)
    };
    (series(1) * r, series(-1))
}

/// The distance below which two boxes overlap by more than `iou`. With 0 they never do.
pub(super) fn limit(iou: f32) -> f32 {
    // Beyond 17, the overlap is 0 in single precision.
    let limit = -(1.0 - (1.0 - f64::from(iou)).powi(2)).ln();
    if limit > 1e-7 { limit.min(17.0) as f32 } else { 0.0 }
}

/// The candidates to keep, the most confident first. `angle` gives that of a row.
pub(super) fn select(
    mut candidates: Vec<Candidate>,
    angle: impl Fn(u32) -> f32,
    thresholds: &Thresholds,
) -> Vec<Candidate> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let limit = limit(thresholds.iou);
    let mut better: Vec<(u32, Gaussian)> = Vec::new();
    let stands = |candidate: &Candidate| {
        let mine = Gaussian::new(candidate.corners, angle(candidate.row));
        let group = if thresholds.agnostic { 0 } else { candidate.class };
        let falls = limit > 0.0
            && better.iter().any(|(its, other)| *its == group && other.overlaps(&mine, limit));
        better.push((group, mine));
        !falls
    };
    let most = thresholds.max_detections.min(super::nms::MAX_CANDIDATES);
    candidates.into_iter().filter(stands).take(most).collect()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    /// ProbIoU by its definition. A box is its centre, its size and its angle.
    fn overlap(boxes: [[f64; 5]; 2]) -> f64 {
        let [a, b] = boxes.map(|[_, _, width, height, angle]| {
            let (a, b, (s, c)) = (width * width / 12.0, height * height / 12.0, angle.sin_cos());
            [a * c * c + b * s * s, a * s * s + b * c * c, (a - b) * s * c]
        });
        let m = [0, 1, 2].map(|at| (a[at] + b[at]) / 2.0);
        let determinant = |it: [f64; 3]| it[0] * it[1] - it[2] * it[2];
        let (x, y) = (boxes[0][0] - boxes[1][0], boxes[0][1] - boxes[1][1]);
        let distance = (m[1] * x * x + m[0] * y * y - 2.0 * m[2] * x * y) / determinant(m) / 8.0
            + (determinant(m) / (determinant(a) * determinant(b)).sqrt()).ln() / 2.0;
        1.0 - (1.0 - (-distance.clamp(1e-7, 100.0)).exp()).sqrt()
    }

    #[test]
    fn two_boxes_overlap_as_the_definition_says() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..2000 {
            let ranges = || [0.0..40.0, 0.0..40.0, 10.0..90.0, 10.0..90.0, -7.0..7.0];
            let boxes = [(); 2].map(|()| ranges().map(|range| rng.random_range::<f32, _>(range)));
            let [a, b] = boxes.map(|[x, y, width, height, angle]| {
                Gaussian::new(super::super::decode::corners([x, y, width, height]), angle)
            });
            let exact = overlap(boxes.map(|it| it.map(f64::from))) as f32;
            assert!(exact < 1e-3 || a.overlaps(&b, limit(exact - 1e-3)), "{boxes:?}");
            assert!(!a.overlaps(&b, limit(exact + 1e-3)), "{boxes:?}");
        }
    }

    #[test]
    fn a_dropped_box_still_drops_others() {
        let at = |row: u32, class| {
            let left = 12.0 * row as f32;
            Candidate::new([left, 0.0, left + 40.0, 10.0], 0.9 - 0.1 * row as f32, class, row)
        };
        let rows = |all: &[Candidate], angle, iou| {
            let kept = select(all.into(), |_| angle, &Thresholds { iou, ..Thresholds::default() });
            Vec::from_iter(kept.iter().map(|it| it.row))
        };
        let chain = [at(0, 0), at(1, 0), at(2, 0), at(3, 1)];
        assert_eq!(rows(&chain, 0.0, 0.45), [0, 3]);
        assert_eq!(rows(&[chain[0], chain[2]], 0.0, 0.45), [0, 2]);
        // Stood on end, they are side by side.
        assert_eq!(rows(&chain, 1.57, 0.45), [0, 1, 2, 3]);
        assert_eq!(rows(&[chain[0]; 2], 0.3, 1.0), [0, 0]);
    }
}
