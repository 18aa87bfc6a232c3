//! The pixels that a true polygon covers, which are exactly those that pycocotools gives it.
//!
//! Its corners are moved to a grid five times as fine as the pixels, and its edges become staircases on
//! that grid. A column of pixels changes between outside and inside wherever one crosses its middle.

use crate::output::rle::Rle;

/// The steps of the grid in a pixel.
const FINE: i64 = 5;
/// The step of a pixel that comes just before its middle.
const MIDDLE: i64 = 2;

/// How far from the picture's corner a point may be, in pixels. No picture is nearly as large.
pub(super) const FARTHEST: f64 = 1e7;

/// The mask of a polygon in a picture of this width and height.
pub(super) fn fill(points: impl IntoIterator<Item = [f64; 2]>, size: (u32, u32)) -> Rle {
    let (width, height) = (i64::from(size.0), i64::from(size.1));
    let on_grid = |point: [f64; 2]| point.map(|at| nearest(at * FINE as f64));
    let corners = Vec::from_iter(points.into_iter().map(on_grid));
    // The first column or row whose middle is beyond a step, or else the end of the picture.
    let first_from = |step: i64, side| (step - MIDDLE + FINE - 1).div_euclid(FINE).clamp(0, side);
    let mut flips = Vec::new();
    for (&from, &to) in corners.iter().zip(corners.iter().cycle().skip(1)) {
        for column in first_from(from[0].min(to[0]), width)..first_from(from[0].max(to[0]), width) {
            let row = first_from(crossing(from, to, column * FINE + MIDDLE), height);
            flips.push((column * height + row) as u64);
        }
    }
    Rle::of_flips(size, flips)
}

/// The upper end of the stair on which an edge passes between `x` and the next step to its right.
fn crossing(from: [i64; 2], to: [i64; 2], x: i64) -> i64 {
    // The staircase takes single steps along its longer axis, from the end that is lower on that axis.
    let long = usize::from(from[0].abs_diff(to[0]) < from[1].abs_diff(to[1]));
    let (start, end) = if from[long] < to[long] { (from, to) } else { (to, from) };
    let slope = (end[1 - long] - start[1 - long]) as f64 / (end[long] - start[long]) as f64;
    let beside =
        |along: i64| nearest(start[1 - long] as f64 + slope * (along - start[long]) as f64);
    if long == 0 {
        return beside(x).min(beside(x + 1));
    }
    let (mut before, mut after) = (start[1], end[1]);
    while after - before > 1 {
        let y = before.midpoint(after);
        if (beside(y) > x) == (start[0] > x) { before = y } else { after = y }
    }
    before
}

/// Rounds as C does when it adds a half and casts, which is too high for a negative number.
fn nearest(value: f64) -> i64 {
    (value + 0.5) as i64
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;
    use crate::Mask;

    #[test]
    fn a_rectangle_covers_its_part_of_the_picture() {
        let rng = &mut SmallRng::seed_from_u64(1);
        for _ in 0..500 {
            let [across, down] = [(); 2].map(|()| {
                let start = f64::from(rng.random_range(-9..30));
                start..(start + f64::from(rng.random_range(0..30))).max(0.0)
            });
            let [left, top, right, bottom] = [across.start, down.start, across.end, down.end];
            let corners = [[left, top], [right, top], [right, bottom], [left, bottom]];
            let covers = |x: u32, y: u32| across.contains(&x.into()) && down.contains(&y.into());
            assert_eq!(fill(corners, (24, 17)), Rle::of(&Mask::from_fn(24, 17, covers)));
        }
        let huge = [[-FARTHEST, -FARTHEST], [FARTHEST, -FARTHEST], [0.0, FARTHEST]];
        assert_eq!(fill(huge, (24, 17)).area(), 24 * 17);
    }

    #[test]
    fn tangles_cover_what_they_do_in_pycocotools() {
        // The sum of (i + 1) x character i, over the counts that `frPyObjects` gives for 2,000 of them.
        let number = |at: u32| {
            f64::from((at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 16) % 900) / 10.0 - 15.0
        };
        let tangle = |index: u32| {
            let points = (0..3 + index % 7).map(|n| [0, 1].map(|i| number(20 * index + 2 * n + i)));
            fill(points, (61, 47)).text()
        };
        let text = String::from_iter((0..2000).map(tangle));
        let sum: u64 = text.bytes().zip(1..).map(|(byte, i)| u64::from(byte) * i).sum();
        assert_eq!(sum, 2_117_013_597_886);
    }
}
