//! Drawing masks, poses and rotated boxes.

use super::{
    Canvas, Colour,
    canvas::{disc, line},
    colour_of,
};
use crate::{Keypoint, Mask, RotatedBox, shape::LIMBS};

/// How much of a mask's colour is mixed into its pixels.
const TINT: f32 = 0.45;

/// A keypoint with less visibility than this is not drawn.
const VISIBLE: f32 = 0.5;

pub(super) fn mask(canvas: &mut impl Canvas, mask: &Mask, colour: Colour) {
    let ((width, height), ink) = (canvas.size(), canvas.ink(colour));
    for (y, run) in mask.runs().into_iter().filter(|(y, run)| *y < height && run.start < width) {
        canvas.tint(run.start..run.end.min(width), y, ink, TINT);
    }
}

/// Draws the visible keypoints, and joins them if they are as many as COCO's.
pub(super) fn pose(canvas: &mut impl Canvas, keypoints: &[Keypoint], thickness: u32) {
    let place =
        |it: &Keypoint| it.visibility.is_none_or(|seen| seen >= VISIBLE).then_some([it.x, it.y]);
    for (part, pairs) in LIMBS.iter().enumerate().filter(|_| keypoints.len() == 17) {
        for ends in *pairs {
            if let [Some(from), Some(to)] = ends.map(|end| place(&keypoints[end])) {
                line(canvas, from, to, (thickness * 2).div_ceil(3), colour_of(part + 1));
            }
        }
    }
    for centre in keypoints.iter().filter_map(place) {
        disc(canvas, centre, thickness as f32 + 1.0, [255; 3]);
    }
}

pub(super) fn rotated(
    canvas: &mut impl Canvas,
    rotated: &RotatedBox,
    thickness: u32,
    colour: Colour,
) {
    let corners = rotated.corners();
    (0..4).for_each(|side| line(canvas, corners[side], corners[(side + 1) % 4], thickness, colour));
}
