//! What a row holds beyond its box and its scores: keypoints, an angle, or a mask's coefficients.
//!
//! For each box that is kept, both backends give the same [`Kept`]. [`Extras::shapes`] reads that.

use bytemuck::{Pod, Zeroable, cast_slice};

use super::{masks::Prototypes, nms::Candidate};
use crate::{
    Keypoint, Mask, RotatedBox, Shape,
    shape::{Placement, TILE},
};

/// Some columns of one output tensor. It mirrors `Columns` in `kernels/tasks.cu`.
///
/// Column c of row r is element `image * len + offset + r * row_step + c * column_step`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
pub(crate) struct Columns {
    pub tensor: u32,
    pub len: u32,
    pub offset: u32,
    pub row_step: u32,
    pub column_step: u32,
    pub count: u32,
}

impl Columns {
    /// The part of their tensor that belongs to one image of a batch.
    pub(super) fn values<'a>(&self, outputs: &'a [impl AsRef<[f32]>], image: usize) -> &'a [f32] {
        &outputs[self.tensor as usize].as_ref()[image * self.len as usize..]
    }

    /// Their numbers in one row of those values.
    pub(crate) fn row<'a>(
        &self,
        values: &'a [f32],
        row: u32,
    ) -> impl Iterator<Item = f32> + use<'a> {
        let numbers = values[(self.offset + row * self.row_step) as usize..].iter();
        numbers.step_by(self.column_step as usize).take(self.count as usize).copied()
    }
}

/// The last columns of a table, and what they mean.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Extras {
    pub columns: Columns,
    pub meaning: Meaning,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Meaning {
    /// Each keypoint's x and y, and its visibility if a keypoint has three numbers.
    Keypoints {
        numbers: usize,
    },
    Angle,
    /// The weights of `planes`, which has a row for each cell. In YOLOv5 they count times `objectness`.
    Coefficients {
        planes: Columns,
        prototypes: Prototypes,
        objectness: Columns,
    },
}

/// The results for one image, in the input's pixels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Kept<'a> {
    pub candidates: &'a [Candidate],
    /// For each candidate in turn, the bits of its extra columns, or else its mask's tiles. More may follow.
    pub words: &'a [u32],
}

impl Extras {
    /// How many of [`Kept::words`] are a candidate's.
    pub(super) fn words_of(&self, candidate: &Candidate) -> usize {
        match self.meaning {
            Meaning::Coefficients { prototypes, .. } => {
                prototypes.window(candidate.corners).tiles() * TILE as usize
            }
            _ => self.columns.count as usize,
        }
    }

    /// Makes [`Kept::words`] on the CPU.
    pub(super) fn words(
        &self,
        candidates: &[Candidate],
        outputs: &[impl AsRef<[f32]>],
        image: usize,
    ) -> Vec<u32> {
        let values = self.columns.values(outputs, image);
        let mut words = Vec::new();
        for candidate in candidates {
            let numbers = self.columns.row(values, candidate.row);
            let Meaning::Coefficients { planes, prototypes, objectness } = self.meaning else {
                words.extend(numbers.map(f32::to_bits));
                continue;
            };
            let factor = objectness.row(values, candidate.row).next().unwrap_or(1.0);
            let coefficients = Vec::from_iter(numbers.map(|number| number * factor));
            let window = prototypes.window(candidate.corners);
            let cells = planes.values(outputs, image);
            words.extend(prototypes.tiles(&window, &coefficients, &planes, cells).as_flattened());
        }
        words
    }

    /// Each candidate's shape in the frame. One with an empty mask, a NaN or an infinity has none.
    pub(crate) fn shapes<'a>(
        &'a self,
        Kept { candidates, mut words }: Kept<'a>,
        placement: [Placement; 2],
        has_square_pixels: bool,
    ) -> impl Iterator<Item = Option<Shape>> + 'a {
        candidates.iter().map(move |candidate| {
            let own = words.split_off(..self.words_of(candidate)).expect("each has its words");
            let numbers: &[f32] = cast_slice(own);
            match self.meaning {
                Meaning::Coefficients { prototypes, .. } => {
                    let window = prototypes.window(candidate.corners);
                    let is_yolov5 = prototypes.is_yolov5 != 0;
                    let mask = Mask::new(window, own.as_chunks().0, placement, is_yolov5);
                    (!mask.is_empty()).then_some(Shape::Mask(mask))
                }
                _ if !numbers.iter().all(|number| number.is_finite()) => None,
                Meaning::Keypoints { numbers: each } => {
                    let keypoint = |it: &[f32]| Keypoint {
                        x: placement[0].clipped(it[0]),
                        y: placement[1].clipped(it[1]),
                        visibility: it.get(2).copied(),
                    };
                    Some(Shape::Pose(numbers.chunks_exact(each).map(keypoint).collect()))
                }
                Meaning::Angle => Some(Shape::Rotated(rotated(
                    candidate.corners,
                    numbers[0],
                    placement,
                    has_square_pixels,
                ))),
            }
        })
    }
}

/// Moves a rotated box from the input to the frame.
fn rotated(
    corners: [f32; 4],
    angle: f32,
    placement: [Placement; 2],
    has_square_pixels: bool,
) -> RotatedBox {
    let centre = [0, 1].map(|at| placement[at].unclipped((corners[at] + corners[at + 2]) / 2.0));
    let [width, height] = [0, 1].map(|at| corners[at + 2] - corners[at]);
    let [across, down] = placement.map(|axis| axis.gain);
    if has_square_pixels {
        return RotatedBox { centre, size: [width / across, height / down], angle };
    }
    // In such a frame the box is a parallelogram. This one has its area, and its sides along the width.
    let (x, y) = (angle.cos() / across, angle.sin() / down);
    let stretch = x.hypot(y);
    let size = [width * stretch, height / (across * down * stretch)];
    RotatedBox { centre, size, angle: y.atan2(x) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_on_end_is_not_squeezed_along_its_length_by_wide_pixels() {
        let placement = [2.0, 1.0].map(|gain| Placement { padding: 0.0, gain, side: 100 });
        let upright = rotated([10.0, 40.0, 70.0, 60.0], 90_f32.to_radians(), placement, false);
        let corners = upright.corners().map(|corner| corner.map(f32::round));
        assert_eq!(corners, [[15.0, 80.0], [25.0, 80.0], [25.0, 20.0], [15.0, 20.0]]);
    }
}
