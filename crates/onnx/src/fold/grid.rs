//! Remakes a constant that has an element for each cell of a feature map, such as a detector's grid,
//! anchors or strides.

use std::collections::HashMap;

use super::extent::{Extent, Place, Size};
use crate::{tensor, wire::Writer};

/// The most elements that a constant may get. YOLOv5's finest grid has as many at 13,000 x 13,000.
pub(super) const LARGEST: i64 = 1 << 24;

/// A lane's value in each cell: `start`, plus a step for each row and a step for each column.
#[derive(Clone, Copy)]
pub(super) struct Formula {
    pub start: f32,
    steps: [f32; 2],
}

impl Formula {
    /// Whether it tells the cell's position, and is not the same in every cell.
    pub(super) fn is_position(&self) -> bool {
        self.steps != [0.0; 2]
    }

    fn at(&self, place: &Place) -> f32 {
        self.start + self.steps[0] * place.cell[0] as f32 + self.steps[1] * place.cell[1] as f32
    }

    /// The formulas that give `start` in the first cell: that number everywhere, or the cell's row
    /// or column, in cells or in pixels, shifted by nothing or by half a cell.
    fn starting_with(start: f32, stride: u32) -> Vec<Self> {
        let units = [1.0, stride as f32].into_iter();
        let units = units.filter(|unit| start == 0.0 || start.abs() == unit / 2.0);
        let steps = [[0.0; 2]].into_iter().chain(units.flat_map(|unit| [[unit, 0.0], [0.0, unit]]));
        steps.map(|steps| Self { start, steps }).collect()
    }
}

/// A constant whose every element is known to follow its lane's formula.
pub(super) struct Grid {
    axes: Vec<Extent>,
    lanes: HashMap<u32, Formula>,
}

impl Grid {
    /// Finds a formula for each lane that gives exactly `values` at the size `old`.
    pub(super) fn fit(axes: Vec<Extent>, values: &[f32], old: Size) -> Option<Self> {
        let whole = Extent::Product(axes.clone());
        (whole.at(old)? == values.len() as i64 && values.len() as i64 <= LARGEST).then_some(())?;
        let mut lanes = HashMap::new();
        for (place, &value) in whole.places(old)?.iter().zip(values) {
            let all = || Formula::starting_with(value, place.stride);
            lanes.entry(place.lane).or_insert_with(all).retain(|it| it.at(place) == value);
        }
        let lanes = lanes.into_iter().map(|(lane, fitting)| Some((lane, *fitting.first()?)));
        Some(Self { axes, lanes: lanes.collect::<Option<_>>()? })
    }

    pub(super) fn formulas(&self) -> impl Iterator<Item = &Formula> {
        self.lanes.values()
    }

    /// Encodes it for the size `new`, as a `TensorProto` without a name.
    pub(super) fn write(&self, data_type: u64, new: Size) -> Option<Writer> {
        let whole = Extent::Product(self.axes.clone());
        whole.at(new).filter(|&count| count <= LARGEST)?;
        let values = whole.places(new)?.into_iter().map(|place| self.lanes[&place.lane].at(&place));
        let shape =
            Vec::from_iter(self.axes.iter().filter_map(|axis| Some(axis.at(new)? as usize)));
        tensor::encode(data_type, &shape, values)
    }
}
