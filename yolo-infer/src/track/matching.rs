//! Pairing tracks with detections.

use std::collections::BTreeSet;

/// How far a part may lie outside its whole, as a share of that one's size. A prediction is never exact.
const SLACK: f32 = 0.35;

/// The pairs of one of `rows` and one of `columns` whose scores have the greatest sum. Each is in at
/// most one pair, and a pair needs a score above zero. Those that are paired leave their lists.
pub(super) fn pair(
    rows: &mut Vec<usize>,
    columns: &mut Vec<usize>,
    score: impl Fn(usize, usize) -> f32,
) -> Vec<(usize, usize)> {
    let all = rows.iter().flat_map(|&row| columns.iter().map(move |&column| (row, column)));
    let scored = all.map(|(row, column)| ([row, column], score(row, column)));
    let possible = Vec::from_iter(scored.filter(|(_, score)| *score > 0.0));
    // Most boxes have no partner in the later rounds, and are left out of the solver's table.
    let [down, across] = [0, 1].map(|side| {
        Vec::from_iter(BTreeSet::from_iter(possible.iter().map(|(pair, _)| pair[side])))
    });
    let mut table = vec![0.0; down.len() * across.len()];
    for ([row, column], score) in possible {
        let y = down.partition_point(|other| *other < row);
        table[y * across.len() + across.partition_point(|other| *other < column)] = score.into();
    }
    let (ys, xs) = lsap::solve(down.len(), across.len(), &table, true).expect("scores are finite");
    let places = ys.into_iter().zip(xs).filter(|(y, x)| table[y * across.len() + x] > 0.0);
    let pairs = Vec::from_iter(places.map(|(y, x)| (down[y], across[x])));
    rows.retain(|row| pairs.iter().all(|pair| pair.0 != *row));
    columns.retain(|column| pairs.iter().all(|pair| pair.1 != *column));
    pairs
}

/// How well a box fits a prediction, from 0 to 1: their [`overlap`], times the ratio of their heights.
/// Of two people who overlap, the nearer is the taller, while widths change with every step.
pub(super) fn likeness(a: [f32; 4], b: [f32; 4], growth: f32) -> f32 {
    let [of_a, of_b] = [a, b].map(|it| it[3] - it[1]);
    overlap(a, b, growth) * of_a.min(of_b) / of_a.max(of_b)
}

/// How well `part` fits as what shows of `whole` beside an obstacle, from 0 to 1: the share of it that
/// lies within, times the better ratio of their sides, since an obstacle cuts only one.
pub(super) fn containment(whole: [f32; 4], part: [f32; 4]) -> f32 {
    let [across, down] = [0, 1].map(|start| {
        let end = start + 2;
        let (of_whole, of_part) = (whole[end] - whole[start], part[end] - part[start]);
        let slack = SLACK * of_whole;
        let shared = (whole[end] + slack).min(part[end]) - (whole[start] - slack).max(part[start]);
        (shared.max(0.0) / of_part, of_whole.min(of_part) / of_whole.max(of_part))
    });
    across.0 * down.0 * across.1.max(down.1)
}

pub(super) fn area([left, top, right, bottom]: [f32; 4]) -> f32 {
    (right - left) * (bottom - top)
}

/// The intersection over union of two boxes, after each has grown by a share of its size on all sides.
pub(super) fn overlap(a: [f32; 4], b: [f32; 4], growth: f32) -> f32 {
    let shared = |start: usize, end: usize| {
        let [of_a, of_b] = [a, b].map(|it| growth * (it[end] - it[start]));
        (a[end] + of_a).min(b[end] + of_b) - (a[start] - of_a).max(b[start] - of_b)
    };
    let across = shared(0, 2);
    if across <= 0.0 {
        return 0.0;
    }
    let shared = across * shared(1, 3).max(0.0);
    let both = (area(a) + area(b)) * (1.0 + 2.0 * growth).powi(2);
    (shared / (both - shared)).clamp(0.0, 1.0)
}
