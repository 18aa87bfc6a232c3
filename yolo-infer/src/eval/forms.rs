//! Noticing label files that were written in another convention than YOLO's.

use std::collections::HashSet;

/// Counts of how a set's lines could be read, to catch labels that were written in another convention.
/// One line alone seldom shows that, but a whole set does.
#[derive(Default)]
pub(super) struct Forms {
    boxes: usize,
    /// The boxes that could be pairs of corners.
    as_corners: usize,
    /// The boxes that lie within the picture if they start with their top left corner.
    as_top_left: usize,
    /// The boxes that reach far out of the picture if they start with their centre, as they should.
    beyond: usize,
    pub polygons: usize,
    /// The polygons that could be a box with its keypoints.
    as_poses: usize,
    /// The polygons that could be a tracker's box, confidence and id.
    as_tracks: usize,
    /// How many numbers the polygons have. Real ones vary in length.
    lengths: HashSet<usize>,
}

impl Forms {
    pub(super) fn add_box(&mut self, [x, y, width, height]: [f64; 4]) {
        self.boxes += 1;
        self.as_corners += usize::from(width > x && height > y);
        self.as_top_left += usize::from(x + width <= 1.01 && y + height <= 1.01);
        let is_beyond = |centre: f64, size: f64| (centre - 0.5).abs() + size / 2.0 > 0.55;
        self.beyond += usize::from(is_beyond(x, width) || is_beyond(y, height));
    }

    pub(super) fn add_polygon(&mut self, numbers: &[f64]) {
        let [x, y, width, height, ref rest @ ..] = *numbers else { return };
        let is_inside = |point: &[f64]| {
            (point[0] - x).abs() <= width * 0.6 && (point[1] - y).abs() <= height * 0.6
        };
        let is_keypoint = |point: &[f64]| point[..2] == [0.0; 2] || is_inside(point);
        let has_keypoints = [2, 3]
            .into_iter()
            .any(|each| rest.len().is_multiple_of(each) && rest.chunks(each).all(is_keypoint));
        self.polygons += 1;
        // A polygon's second point lies near its first, but a size lies anywhere.
        self.as_poses += usize::from(has_keypoints && !is_inside(&[width, height]));
        self.as_tracks += usize::from(matches!(rest, [_, id] if id.fract() == 0.0));
        self.lengths.insert(numbers.len());
    }

    /// Says what the lines probably are, if that is not YOLO's boxes and polygons.
    pub(super) fn doubt(&self) -> Option<&'static str> {
        let are_alike = self.lengths.len() == 1;
        if are_alike && 2 * self.as_tracks > self.polygons {
            Some(
                "their lines may be triangles, or boxes with a confidence and an id; keep five columns",
            )
        } else if are_alike && 2 * self.as_poses > self.polygons {
            Some(
                "their lines may be polygons, or boxes with keypoints; for those, give --data with \
                 `kpt_shape` (`ValidationSet::with_dataset`)",
            )
        } else if self.as_corners == self.boxes && 2 * self.beyond > self.boxes {
            Some("their boxes are pairs of corners")
        } else if self.as_top_left == self.boxes && self.beyond > 2.max(self.boxes / 20) {
            Some("their boxes start with a corner, and not with the centre")
        } else {
            None
        }
    }
}
