//! Decoding a model's outputs into candidate boxes, on the CPU. It is the reference that the kernels
//! are tested against.

use bytemuck::{Pod, Zeroable};

use super::{
    Filter,
    extras::{Columns, Extras, Meaning},
    nms::{self, Candidate},
    records::Records,
    rotated,
};
use crate::Result;

/// How many classes of a picture a classifier gives.
const BEST_CLASSES: usize = 5;

/// How to turn a model's outputs into boxes. Every layout comes down to one of these.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Decoder {
    /// Each row has a score for every class. On a GPU, the kernels decode it.
    Grid(Grid),
    /// Each row has one score and a class number. The host decodes it on both backends.
    Records(Records),
    /// The one output has a probability for each of this many classes. The host reads it.
    Classes(usize),
}

/// Outputs in which each row is a box with a score for every class, usually one row for each cell and
/// anchor of the model's heads.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grid {
    pub maps: Vec<Map>,
    /// The number of rows in all the maps together. Times `classes`, it fits in 32 bits.
    pub rows: usize,
    pub classes: usize,
    /// False for RT-DETR and for lists, which give each object only one row.
    pub needs_nms: bool,
    /// What each row has after its scores. There is then only one map.
    pub extras: Option<Extras>,
}

/// A strided view of some rows of one output tensor, and how to decode them. It mirrors `Map` in
/// `kernels/detect.cu`.
///
/// Column c of row r is element `image * len + offset + r * row_step + c * column_step`, which covers
/// transposed tables and raw heads alike.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
pub(crate) struct Map {
    /// The tensor's index among the model's outputs.
    pub tensor: u32,
    /// How many elements the tensor has for each image.
    pub len: u32,
    pub offset: u32,
    pub row_step: u32,
    pub column_step: u32,
    pub rows: u32,
    /// The number of its first row among the rows of all maps.
    pub first_row: u32,
    /// The column of the first class: 5 if there is objectness, and otherwise 4.
    pub first_class: u32,
    /// How the scores are given: one of the constants below.
    pub scores: u32,
    /// What a box's four numbers mean: one of the constants below.
    pub form: u32,
    /// The width of the head in cells, for the forms that place a box relative to its cell.
    pub cells_across: u32,
    /// The side of a cell in pixels, for the same forms.
    pub stride: f32,
    /// What a box's numbers are multiplied by, across and down, to give pixels: an anchor's size, the
    /// input's size if they are fractions, or 1.
    pub unit: [f32; 2],
}

impl Map {
    /// The centre, the width and the height.
    pub(crate) const CENTRED: u32 = 0;
    /// The left, top, right and bottom edges.
    pub(crate) const CORNERS: u32 = 1;
    /// A raw head of YOLOv5: the centre relative to the cell, and the size relative to the anchor.
    pub(crate) const ANCHORED: u32 = 2;
    /// A raw head of YOLOX: the centre from the cell's corner, and the logarithms of the size, in cells.
    pub(crate) const OFFSETS: u32 = 3;

    /// A probability for each class.
    pub(crate) const PROBABILITIES: u32 = 0;
    /// The same, but every value of the row needs a sigmoid.
    pub(crate) const LOGITS: u32 = 1;
    /// One probability and a class number.
    pub(crate) const NUMBERED: u32 = 2;
}

impl Decoder {
    /// How many classes there are, if the outputs' shapes show it.
    pub(crate) fn classes(&self) -> Option<usize> {
        match self {
            Self::Grid(grid) if !grid.is_numbered() => Some(grid.classes),
            Self::Classes(count) => Some(*count),
            _ => None,
        }
    }

    pub(crate) fn extras(&self) -> Option<&Extras> {
        if let Self::Grid(grid) = self { grid.extras.as_ref() } else { None }
    }

    /// Decodes one image of a batch, and gives the boxes that pass the filter and NMS, the most
    /// confident first. `outputs` has the values of each output tensor.
    pub(crate) fn select(
        &self,
        outputs: &[impl AsRef<[f32]>],
        image: usize,
        filter: &Filter,
    ) -> Result<Vec<Candidate>> {
        let grid = match self {
            Self::Grid(grid) => grid,
            Self::Records(records) => return records.select(outputs, image, filter),
            Self::Classes(count) => {
                return Ok(best_classes(&outputs[0].as_ref()[image * count..][..*count], filter));
            }
        };
        let mut candidates = Vec::new();
        for map in &grid.maps {
            let values = &outputs[map.tensor as usize].as_ref()[image * map.len as usize..];
            for row in 0..map.rows {
                let before = candidates.len();
                if map.decode(values, row, grid.classes as u32, filter, &mut candidates).is_none() {
                    candidates.truncate(before);
                }
            }
        }
        let thresholds = filter.for_nms(grid.needs_nms);
        let Some(Extras { columns, meaning: Meaning::Angle }) = &grid.extras else {
            return Ok(nms::select(candidates, &thresholds));
        };
        let angle = |row| columns.row(columns.values(outputs, image), row).next();
        Ok(rotated::select(candidates, |row| angle(row).expect("it has one column"), &thresholds))
    }
}

/// The likeliest of the wanted classes. Their boxes mean nothing.
fn best_classes(scores: &[f32], filter: &Filter) -> Vec<Candidate> {
    let most = filter.thresholds.max_detections.min(BEST_CLASSES);
    let mut best: Vec<Candidate> = Vec::with_capacity(most + 1);
    for (class, &score) in (0..).zip(scores) {
        let is_better = best.len() < most || best.last().is_some_and(|last| score > last.score);
        if is_better && score.is_finite() && filter.wants(class) {
            let place = best.partition_point(|other| other.score >= score);
            best.insert(place, Candidate::new([0.0; 4], score, class, 0));
            best.truncate(most);
        }
    }
    best
}

impl Grid {
    /// The classes of a grid whose rows number them. The last stands for any number that is no class.
    pub(crate) const NUMBERED_CLASSES: usize = 1 << 16;

    fn is_numbered(&self) -> bool {
        self.maps.iter().all(|map| map.scores == Map::NUMBERED)
    }

    /// The most candidates that one row can give.
    pub(super) fn labels_in_a_row(&self) -> usize {
        if self.is_numbered() { 1 } else { self.classes }
    }

    /// Joins maps into one grid, numbering their rows in this order.
    pub(crate) fn new(mut maps: Vec<Map>, classes: usize) -> Self {
        let mut rows = 0;
        for map in &mut maps {
            map.first_row = rows;
            rows += map.rows;
        }
        Self { maps, rows: rows as usize, classes, needs_nms: true, extras: None }
    }
}

impl Map {
    /// Rows of centred boxes in pixels. `steps` are `row_step` and `column_step`. Every number must fit
    /// in 32 bits.
    pub(crate) fn new(
        tensor: usize,
        len: usize,
        rows: usize,
        steps: [usize; 2],
        has_objectness: bool,
    ) -> Self {
        let [tensor, len, rows, row_step, column_step] =
            [tensor, len, rows, steps[0], steps[1]].map(|number| number as u32);
        Self {
            tensor,
            len,
            rows,
            row_step,
            column_step,
            first_class: 4 + u32::from(has_objectness),
            form: Self::CENTRED,
            unit: [1.0; 2],
            ..Self::default()
        }
    }

    /// `count` of its columns, from `first` on.
    pub(crate) fn columns(&self, first: u32, count: u32) -> Columns {
        let Self { tensor, len, offset, row_step, column_step, .. } = *self;
        Columns { tensor, len, offset: offset + first * column_step, row_step, column_step, count }
    }

    /// Adds a row's candidates. It gives `None` if the row is not confident or holds a NaN or an
    /// infinity, and the caller then takes back whatever the row has added.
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
            if self.scores == Self::LOGITS { sigmoid(value) } else { value }
        };
        let threshold = filter.thresholds.confidence;
        let objectness = if self.first_class == 5 { read(4) } else { 1.0 };
        (objectness > threshold).then_some(())?;

        let corners = self.corners(row, [0, 1, 2, 3].map(read));
        corners.iter().all(|corner| corner.is_finite()).then_some(())?;

        let mut add = |score, class| {
            if filter.wants(class) {
                candidates.push(Candidate::new(corners, score, class, self.first_row + row));
            }
        };
        if self.scores == Self::NUMBERED {
            let number = Some(read(5)).filter(|number| *number >= 0.0 && objectness.is_finite())?;
            let is_class = number < classes as f32 && number.fract() == 0.0;
            add(objectness, if is_class { number as u32 } else { classes - 1 });
            return Some(());
        }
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

    /// The left, top, right and bottom edges in pixels, from a row's first four numbers.
    fn corners(&self, row: u32, [a, b, c, d]: [f32; 4]) -> [f32; 4] {
        let ([across, down], stride) = (self.unit, self.stride);
        let cell = || [row % self.cells_across, row / self.cells_across].map(|at| at as f32);
        match self.form {
            Self::CORNERS => [a * across, b * down, c * across, d * down],
            Self::ANCHORED => {
                let [x, y] = cell();
                let [x, y] = [(a * 2.0 + (x - 0.5)) * stride, (b * 2.0 + (y - 0.5)) * stride];
                corners([x, y, c * c * 4.0 * across, d * d * 4.0 * down])
            }
            Self::OFFSETS => {
                let [x, y] = cell();
                corners([(a + x) * stride, (b + y) * stride, exp(c) * stride, exp(d) * stride])
            }
            _ => corners([a * across, b * down, c * across, d * down]),
        }
    }
}

/// The left, top, right and bottom edges of a box with this centre and size.
pub(super) fn corners([x, y, width, height]: [f32; 4]) -> [f32; 4] {
    [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
}

pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// The exponential in plain arithmetic. A library's differs between the CPU and a GPU in its last bits.
pub(super) fn exp(x: f32) -> f32 {
    // exp(x) is 2^n exp(r), where r is small enough for a short Taylor series. Adding 1.5 x 2^23 and
    // taking it off again rounds n to a whole number.
    let power = x.clamp(-80.0, 80.0);
    let n = (power * std::f32::consts::LOG2_E + 12_582_912.0) - 12_582_912.0;
    let r = (power - n * 0.693_359_4) + n * 2.121_944_4e-4;
    let terms = [120.0, 24.0, 6.0, 2.0, 1.0, 1.0];
    let series = terms.iter().fold(1.0 / 720.0, |sum, factorial| sum * r + 1.0 / factorial);
    series * f32::from_bits(((n as i32 + 127) as u32) << 23)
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
        let kept = Decoder::Grid(Grid::new(vec![map], 2)).select(&[output], 0, filter).unwrap();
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
    fn a_candidate_keeps_its_row_among_all_maps() {
        let row = |x, score| [x, 5.0, 10.0, 10.0, score, 1.0, 0.5];
        let fine = [row(0.0, 0.0), row(20.0, 0.6), row(21.0, 0.3)].concat();
        let coarse = [row(40.0, 0.0), row(60.0, 0.9)].concat();
        let maps = vec![Map::new(1, 21, 3, [7, 1], true), Map::new(0, 14, 2, [7, 1], true)];
        let thresholds = Thresholds { multi_label: true, ..Default::default() };
        let filter = Filter { thresholds, wanted: vec![1; 2] };
        // The second image of a batch counts its rows from 0 too.
        let outputs = [coarse.repeat(2), fine.repeat(2)];
        let kept = Decoder::Grid(Grid::new(maps, 2)).select(&outputs, 1, &filter).unwrap();
        let found = Vec::from_iter(kept.iter().map(|it| (it.row, it.class)));
        assert_eq!(found, [(4, 0), (1, 0), (4, 1), (1, 1)]);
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
    fn each_form_gives_its_box_in_pixels() {
        let plain = Map { cells_across: 4, stride: 8.0, ..Map::new(0, 0, 0, [0, 0], true) };
        for (form, unit, numbers, expected) in [
            (Map::CENTRED, [100.0, 50.0], [0.5, 0.5, 0.25, 0.5], [37.5, 12.5, 62.5, 37.5]),
            (Map::CORNERS, [100.0, 50.0], [0.25, 0.5, 0.5, 1.0], [25.0, 25.0, 50.0, 50.0]),
            (Map::ANCHORED, [10.0, 20.0], [0.5; 4], [15.0, 2.0, 25.0, 22.0]),
            (Map::OFFSETS, [1.0; 2], [0.5, 1.0, 0.0, 2_f32.ln()], [16.0, 8.0, 24.0, 24.0]),
        ] {
            assert_eq!(Map { form, unit, ..plain }.corners(6, numbers), expected);
        }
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
