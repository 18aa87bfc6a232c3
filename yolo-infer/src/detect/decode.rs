//! From a model's outputs to candidates, on the CPU. The kernels are tested against this.

use bytemuck::{Pod, Zeroable};

use super::{
    Filter,
    letterbox::PADDING,
    nms::{self, Candidate},
    records::Records,
};

/// How to read a model's outputs.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Decoder {
    Grid(Grid),
    Records(Records),
}

/// Outputs with a row of box and class scores for every place in the picture.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grid {
    pub maps: Vec<Map>,
    /// In all the maps together. Times `classes`, it fits in 32 bits.
    pub rows: usize,
    pub classes: usize,
}

/// Some rows of one tensor, laid out as the kernels take it. Column c of row r is element
/// `image * len + offset + r * row_step + c * column_step`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
pub(crate) struct Map {
    pub tensor: u32,
    pub len: u32,
    pub offset: u32,
    pub row_step: u32,
    pub column_step: u32,
    pub rows: u32,
    /// The number of its first row among those of all maps.
    pub first_row: u32,
    /// The column of the first class: 5 if there is objectness, and otherwise 4.
    pub first_class: u32,
    /// Whether every value needs a sigmoid.
    pub has_logits: u32,
    /// The width of a raw head's grid, or 0 if the boxes are in pixels already.
    pub cells_across: u32,
    pub stride: f32,
    pub anchor: [f32; 2],
}

impl Decoder {
    /// How many classes there are, if the shapes tell.
    pub(crate) fn classes(&self) -> Option<usize> {
        if let Self::Grid(grid) = self { Some(grid.classes) } else { None }
    }

    /// The grey that the model's maker pads with. Only tensorrtx has centred records.
    pub(crate) fn padding(&self) -> u8 {
        if matches!(self, Self::Records(Records { is_centred: true, .. })) { 128 } else { PADDING }
    }

    /// The first raw head's tensor, if there are any.
    pub(crate) fn raw_head(&self) -> Option<usize> {
        let Self::Grid(grid) = self else { return None };
        grid.maps.first().filter(|map| map.cells_across > 0).map(|map| map.tensor as usize)
    }

    /// Some exporters end the raw heads with the sigmoid and some do not, which only their values
    /// show: for a blank picture, logits are mostly far below zero.
    pub(crate) fn settle_sigmoid(&mut self, blank_head: &[f32]) {
        let Self::Grid(grid) = self else { return };
        let has_logits = blank_head.iter().any(|value| !(0.0..=1.0).contains(value));
        grid.maps.iter_mut().for_each(|map| map.has_logits = has_logits.into());
    }

    /// The boxes of one image of a batch, best first.
    pub(crate) fn select(
        &self,
        outputs: &[Vec<f32>],
        image: usize,
        filter: &Filter,
    ) -> Vec<Candidate> {
        let grid = match self {
            Self::Grid(grid) => grid,
            Self::Records(records) => return records.select(outputs, image, filter),
        };
        let mut candidates = Vec::new();
        for map in &grid.maps {
            let values = &outputs[map.tensor as usize][image * map.len as usize..];
            for row in 0..map.rows {
                let before = candidates.len();
                if map.decode(values, row, grid.classes as u32, filter, &mut candidates).is_none() {
                    candidates.truncate(before);
                }
            }
        }
        nms::select(candidates, &filter.thresholds)
    }
}

impl Grid {
    pub(crate) fn new(mut maps: Vec<Map>, classes: usize) -> Self {
        let mut rows = 0;
        for map in &mut maps {
            map.first_row = rows;
            rows += map.rows;
        }
        Self { maps, rows: rows as usize, classes }
    }
}

impl Map {
    /// Rows with boxes in pixels. `steps` are the row's and the column's, and all fit in 32 bits.
    pub(crate) fn new(
        tensor: usize,
        len: usize,
        rows: usize,
        steps: [usize; 2],
        has_objectness: bool,
    ) -> Self {
        let [tensor, len, rows, row_step, column_step] =
            [tensor, len, rows, steps[0], steps[1]].map(|number| number as u32);
        let first_class = 4 + u32::from(has_objectness);
        Self { tensor, len, rows, row_step, column_step, first_class, ..Self::default() }
    }

    /// Adds a row's candidates. `None` voids them, as a NaN or an infinity in the row does.
    fn decode(
        &self,
        values: &[f32],
        row: u32,
        classes: u32,
        filter: &Filter,
        candidates: &mut Vec<Candidate>,
    ) -> Option<()> {
        let read = |column: u32| {
            let value =
                values[(self.offset + row * self.row_step + column * self.column_step) as usize];
            if self.has_logits != 0 { sigmoid(value) } else { value }
        };
        let threshold = filter.thresholds.confidence;
        let objectness = if self.first_class == 5 { read(4) } else { 1.0 };
        (objectness > threshold).then_some(())?;

        let [mut x, mut y, mut width, mut height] = [0, 1, 2, 3].map(read);
        if let Some(down) = row.checked_div(self.cells_across) {
            x = (x * 2.0 + ((row % self.cells_across) as f32 - 0.5)) * self.stride;
            y = (y * 2.0 + (down as f32 - 0.5)) * self.stride;
            width = width * width * 4.0 * self.anchor[0];
            height = height * height * 4.0 * self.anchor[1];
        }
        let corners = corners([x, y, width, height]);
        corners.iter().all(|corner| corner.is_finite()).then_some(())?;

        let mut add = |score, class| {
            candidates.extend(filter.wants(class).then(|| Candidate::new(corners, score, class)));
        };
        let mut best = (threshold, None);
        for class in 0..classes {
            let score =
                Some(objectness * read(self.first_class + class)).filter(|s| s.is_finite())?;
            match score > best.0 {
                true if filter.thresholds.multi_label => add(score, class),
                true => best = (score, Some(class)),
                false => {}
            }
        }
        best.1.into_iter().for_each(|class| add(best.0, class));
        Some(())
    }
}

/// From a centre and a size.
pub(super) fn corners([x, y, width, height]: [f32; 4]) -> [f32; 4] {
    [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
}

/// Made of plain arithmetic, so that a GPU gives the same bits.
fn sigmoid(x: f32) -> f32 {
    // exp(-x) is 2^n exp(r), with r small enough for a short series. Adding 1.5 x 2^23 rounds.
    let power = (-x).clamp(-80.0, 80.0);
    let n = (power * std::f32::consts::LOG2_E + 12_582_912.0) - 12_582_912.0;
    let r = (power - n * 0.693_359_4) + n * 2.121_944_4e-4;
    let terms = [120.0, 24.0, 6.0, 2.0, 1.0, 1.0];
    let series = terms.iter().fold(1.0 / 720.0, |sum, factorial| sum * r + 1.0 / factorial);
    1.0 / (1.0 + series * f32::from_bits(((n as i32 + 127) as u32) << 23))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Thresholds;

    /// The left edge and class of each kept box. A row here is a 10x10 box's left edge, its
    /// objectness and two class scores.
    fn kept_of(rows: &[[f32; 4]], filter: &Filter) -> Vec<(f32, u32)> {
        let output: Vec<_> =
            rows.iter().flat_map(|&[x, o, a, b]| [x + 5.0, 5.0, 10.0, 10.0, o, a, b]).collect();
        let map = Map::new(0, output.len(), rows.len(), [7, 1], true);
        let kept = Decoder::Grid(Grid::new(vec![map], 2)).select(&[output], 0, filter);
        kept.iter().map(|c| (c.corners[0], c.class)).collect()
    }

    fn kept(rows: &[[f32; 4]], thresholds: Thresholds) -> Vec<(f32, u32)> {
        kept_of(rows, &Filter { thresholds, wanted: vec![1; 2] })
    }

    #[test]
    fn a_class_is_chosen_before_the_unwanted_are_dropped() {
        let rows = [[0.0, 1.0, 0.9, 0.8]];
        let mut filter = Filter { thresholds: Thresholds::default(), wanted: vec![0, 1] };
        assert_eq!(kept_of(&rows, &filter), []);
        filter.thresholds.multi_label = true;
        assert_eq!(kept_of(&rows, &filter), [(0.0, 1)]);
        assert_eq!(kept(&rows, filter.thresholds.clone()), [(0.0, 0), (0.0, 1)]);
        assert_eq!(kept(&rows, Thresholds { agnostic: true, ..filter.thresholds }), [(0.0, 0)]);
    }

    #[test]
    fn the_sigmoid_is_right_to_a_millionth() {
        for x in (-9000..9000).map(|step| step as f32 / 113.0) {
            let exact = 1.0 / (1.0 + f64::from(-x).exp());
            assert!((f64::from(sigmoid(x)) / exact - 1.0).abs() < 1e-6, "{x}");
        }
        assert!(sigmoid(f32::NAN).is_nan() && sigmoid(f32::INFINITY) == 1.0);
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
