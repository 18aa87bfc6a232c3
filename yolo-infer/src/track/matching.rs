//! Pairing tracks with detections.

/// The pairs of one of `rows` and one of `columns` whose scores have the greatest sum. Each is in at
/// most one pair, and a pair needs a score above zero. Those that are paired leave their lists.
pub(super) fn pair(
    rows: &mut Vec<usize>,
    columns: &mut Vec<usize>,
    score: impl Fn(usize, usize) -> f32,
) -> Vec<(usize, usize)> {
    let mut scores = Vec::with_capacity(rows.len() * columns.len());
    for &row in &*rows {
        // `max` also turns a NaN into zero.
        scores.extend(columns.iter().map(|&column| f64::from(score(row, column).max(0.0))));
    }
    let (down, across) =
        lsap::solve(rows.len(), columns.len(), &scores, true).expect("every score is finite");
    let places = down.into_iter().zip(across);
    let places = places.filter(|(down, across)| scores[down * columns.len() + across] > 0.0);
    let pairs = Vec::from_iter(places.map(|(down, across)| (rows[down], columns[across])));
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
    let area = |it: [f32; 4]| (it[2] - it[0]) * (it[3] - it[1]) * (1.0 + 2.0 * growth).powi(2);
    (shared / (area(a) + area(b) - shared)).clamp(0.0, 1.0)
}
