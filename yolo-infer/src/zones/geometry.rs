//! Points, segments and polygons, with y running down.

pub(crate) type Point = [f64; 2];

/// How far a point is to the right of the endless line from `a` through `b`.
pub(super) fn side([a, b]: [Point; 2], [x, y]: Point) -> f64 {
    let along = [b[0] - a[0], b[1] - a[1]];
    (along[0] * (y - a[1]) - along[1] * (x - a[0])) / along[0].hypot(along[1])
}

/// Whether the endless line through `step` passes between the ends of `segment`.
pub(super) fn passes_through(step: [Point; 2], segment: [Point; 2]) -> bool {
    side(step, segment[0]) * side(step, segment[1]) <= 0.0
}

fn sides(polygon: &[Point]) -> impl Iterator<Item = [Point; 2]> {
    polygon.iter().zip(polygon.iter().cycle().skip(1)).map(|(a, b)| [*a, *b])
}

/// How far a point is outside a polygon. It is 0 inside it and on its sides.
pub(super) fn distance(polygon: &[Point], [x, y]: Point) -> f64 {
    let is_crossed = |[a, b]: &[Point; 2]| {
        (a[1] <= y) != (b[1] <= y) && x < a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0])
    };
    if sides(polygon).filter(is_crossed).count() % 2 == 1 {
        return 0.0;
    }
    let to_side = |[a, b]: [Point; 2]| {
        let (along, from) = ([b[0] - a[0], b[1] - a[1]], [x - a[0], y - a[1]]);
        let length = (along[0].powi(2) + along[1].powi(2)).max(f64::MIN_POSITIVE);
        let share = ((along[0] * from[0] + along[1] * from[1]) / length).clamp(0.0, 1.0);
        (from[0] - share * along[0]).hypot(from[1] - share * along[1])
    };
    sides(polygon).map(to_side).fold(f64::INFINITY, f64::min)
}

pub(super) fn area(polygon: &[Point]) -> f64 {
    sides(polygon).map(|[a, b]| a[0] * b[1] - a[1] * b[0]).sum::<f64>().abs() / 2.0
}

pub(super) fn crosses_itself(polygon: &[Point]) -> bool {
    let parts = |a: [Point; 2], b: [Point; 2]| side(a, b[0]) * side(a, b[1]) < -1e-12;
    sides(polygon).any(|a| sides(polygon).any(|b| parts(a, b) && parts(b, a)))
}
