//! Making an object's mask from its row's coefficients and the model's prototypes, on the CPU. It is the
//! reference for the kernel.
//!
//! The prototypes are planes of *cells*, each some pixels across. A mask is their weighted sum, enlarged
//! to the input's size and cropped to the object's box.

use bytemuck::{Pod, Zeroable};

use super::{decode::sigmoid, extras::Columns};
use crate::shape::{TILE, Tile, Window};

/// The most coefficients that a row may have. It must equal `THREADS` in `kernels/tasks.cu`.
pub(crate) const MOST_COEFFICIENTS: usize = 256;

/// How the prototypes cover the input. It mirrors `Prototypes` in `kernels/tasks.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
pub(crate) struct Prototypes {
    /// How many cells there are.
    pub across: u32,
    pub down: u32,
    /// The side of a cell in pixels: 2, 4 or 8.
    pub shrink: u32,
    /// 1 for YOLOv5, which takes the sum's sigmoid and crops that before it is enlarged.
    pub is_yolov5: u32,
}

impl Prototypes {
    /// The pixels that a box's mask may cover.
    pub(crate) fn window(&self, [left, top, right, bottom]: [f32; 4]) -> Window {
        let unit = if self.is_yolov5 != 0 { self.shrink } else { 1 };
        let edge = |at: f32, cells: u32| {
            (at.clamp(0.0, (cells * self.shrink) as f32) / unit as f32).ceil() as u32 * unit
        };
        Window {
            across: edge(left, self.across)..edge(right, self.across),
            down: edge(top, self.down)..edge(bottom, self.down),
        }
    }

    /// The cell at or before a pixel's centre, and the share of the next.
    fn blended(&self, pixel: u32) -> (u32, f32) {
        let centre = ((pixel as f32 + 0.5) / self.shrink as f32 - 0.5).max(0.0);
        (centre as u32, centre.fract())
    }

    /// The tiles of one mask. `values` are the part of the tensor `planes` that is this image's.
    pub(super) fn tiles(
        &self,
        window: &Window,
        coefficients: &[f32],
        planes: &Columns,
        values: &[f32],
    ) -> Vec<Tile> {
        let mut tiles = vec![Tile::default(); window.tiles()];
        if tiles.is_empty() {
            return tiles;
        }
        let [across, down] = [&window.across, &window.down]
            .map(|pixels| self.blended(pixels.start).0..self.blended(pixels.end - 1).0 + 2);
        let cell = |x: u32, y: u32| {
            let (x, y) = (x.min(self.across - 1), y.min(self.down - 1));
            let terms = coefficients.iter().zip(planes.row(values, y * self.across + x));
            let sum = terms.fold(0.0, |sum, (coefficient, value)| sum + coefficient * value);
            match self.is_yolov5 {
                0 => sum,
                _ if window.holds(x * self.shrink, y * self.shrink) => sigmoid(sum),
                _ => 0.0,
            }
        };
        let places = down.clone().flat_map(|y| across.clone().map(move |x| (x, y)));
        let cells = Vec::from_iter(places.map(|(x, y)| cell(x, y)));
        let threshold = if self.is_yolov5 != 0 { 0.5 } else { 0.0 };
        let columns = Vec::from_iter(window.across.clone().map(|x| (x, self.blended(x))));
        for y in window.down.clone() {
            let (row, lower) = self.blended(y);
            let (above, below) =
                cells[(row - down.start) as usize * across.len()..].split_at(across.len());
            for &(x, (column, right)) in &columns {
                let at = (column - across.start) as usize;
                let line = |cells: &[f32]| cells[at] * (1.0 - right) + cells[at + 1] * right;
                let is_set = line(above) * (1.0 - lower) + line(below) * lower > threshold;
                tiles[window.tile_of(x, y)][(y % TILE) as usize] |= u32::from(is_set) << (x % TILE);
            }
        }
        tiles
    }
}
