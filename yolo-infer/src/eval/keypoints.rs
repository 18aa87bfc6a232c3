//! Object keypoint similarity (OKS), which does for poses what IoU does for boxes.

use super::coco::Rect;

/// COCO's published spread of each of its 17 keypoints, in tenths of the object's size.
const COCO_SIGMAS: [f64; 17] = [
    0.26, 0.25, 0.25, 0.35, 0.35, 0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89,
    0.89,
];

/// The share of its box that an object is taken to cover if no area is stated, as in Ultralytics.
pub(super) const SHARE_OF_BOX: f64 = 0.53;

/// How close the points that were `found` are to the labelled ones of an object, from 0 to 1.
///
/// If none is labelled, each is measured from the object's box, grown by its own size on every side.
pub(super) fn similarity(
    found: &[[f64; 3]],
    truth: &[Option<[f64; 2]>],
    rect: Rect,
    area: f64,
) -> f64 {
    let count = found.len();
    let is_labelled = truth.iter().any(Option::is_some);
    let in_reach = |point: &[f64; 3]| {
        [0, 1].map(|i| point[i].max(rect[i] - rect[i + 2]).min(rect[i] + rect[i + 2] * 2.0))
    };
    let closeness = |(index, point): (usize, &[f64; 3])| {
        let [x, y] = if is_labelled { truth[index]? } else { in_reach(point) };
        let sigma =
            if count == COCO_SIGMAS.len() { COCO_SIGMAS[index] / 10.0 } else { 1.0 / count as f64 };
        let distance = (point[0] - x).powi(2) + (point[1] - y).powi(2);
        Some((-distance / (sigma * 2.0).powi(2) / (area + f64::EPSILON) / 2.0).exp())
    };
    let each = found.iter().enumerate().filter_map(closeness);
    let (sum, measured) = each.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
    sum / measured
}
