//! An object's mask, kept as one bit for each pixel of the model's input.

use std::{fmt, ops::Range};

use super::outline;

/// The side of a [`Tile`].
pub(crate) const TILE: u32 = 32;

/// A square of the input's pixels, whose corner is at a multiple of [`TILE`]. Each word is a row, with
/// its left end in the lowest bit.
pub(crate) type Tile = [u32; TILE as usize];

/// The pixels of the input to which a mask is cropped. It mirrors `Window` in `kernels/tasks.cu`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Window {
    pub across: Range<u32>,
    pub down: Range<u32>,
}

impl Window {
    /// How many tiles cover it.
    pub(crate) fn tiles(&self) -> usize {
        tiles_over(&self.across) * tiles_over(&self.down)
    }

    /// The index of the tile that has a pixel of the window. Tiles go row by row.
    pub(crate) fn tile_of(&self, x: u32, y: u32) -> usize {
        let [column, row] = [(x, &self.across), (y, &self.down)]
            .map(|(at, range)| (at / TILE - range.start / TILE) as usize);
        row * tiles_over(&self.across) + column
    }

    pub(crate) fn holds(&self, x: u32, y: u32) -> bool {
        self.across.contains(&x) && self.down.contains(&y)
    }
}

fn tiles_over(range: &Range<u32>) -> usize {
    if range.is_empty() { 0 } else { (range.end.div_ceil(TILE) - range.start / TILE) as usize }
}

/// Where a frame lies in the model's input, along one axis.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Placement {
    /// The input's pixels before the frame.
    pub padding: f32,
    /// The input's pixels for each of the frame's.
    pub gain: f32,
    /// The frame's width or height.
    pub side: u32,
}

impl Placement {
    /// From the input's pixels to the frame's.
    pub(crate) fn unclipped(self, at: f32) -> f32 {
        (at - self.padding) / self.gain
    }

    /// The same, clipped to the frame.
    pub(crate) fn clipped(self, at: f32) -> f32 {
        self.unclipped(at).clamp(0.0, self.side as f32)
    }

    /// The input's pixel at or before the centre of one of the frame's, and the share of the next.
    fn blended(self, pixel: u32) -> (u32, f32) {
        let centre = ((pixel as f32 + 0.5) * self.gain + self.padding - 0.5).max(0.0);
        (centre as u32, centre.fract())
    }
}

/// The pixels that an object covers.
///
/// It has the detail of the model's input, whatever the frame's size, and its methods all speak of the
/// frame's pixels.
///
/// ```
/// let mask = yolo_infer::Mask::from_fn(8, 8, |x, y| (2..6).contains(&x) && (1..3).contains(&y));
/// assert_eq!(mask.outline(), [[2.0, 1.0], [2.0, 2.0], [5.0, 2.0], [5.0, 1.0]]);
/// assert_eq!(mask.runs(), [(1, 2..6), (2, 2..6)]);
/// assert!(mask.contains(5, 2) && mask.area() == 8);
/// ```
#[derive(Clone, PartialEq)]
pub struct Mask {
    window: Window,
    /// Exactly those that cover the window. No bit outside it is set.
    tiles: Box<[Tile]>,
    placement: [Placement; 2],
    /// Whether the outline is that of one piece, as YOLOv5 has it.
    pub(crate) is_yolov5: bool,
}

impl Mask {
    /// A mask of your own, for a frame of this size. `covers` is asked about each column and row.
    pub fn from_fn(width: u32, height: u32, mut covers: impl FnMut(u32, u32) -> bool) -> Self {
        let window = Window { across: 0..width, down: 0..height };
        let mut tiles = vec![Tile::default(); window.tiles()];
        for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
            tiles[window.tile_of(x, y)][(y % TILE) as usize] |=
                u32::from(covers(x, y)) << (x % TILE);
        }
        let placement = [width, height].map(|side| Placement { padding: 0.0, gain: 1.0, side });
        Self::new(window, &tiles, placement, false)
    }

    pub(crate) fn new(
        window: Window,
        tiles: &[Tile],
        placement: [Placement; 2],
        is_yolov5: bool,
    ) -> Self {
        assert_eq!(tiles.len(), window.tiles());
        Self { window, tiles: tiles.into(), placement, is_yolov5 }
    }

    /// The width and height of its frame.
    pub fn frame_size(&self) -> (u32, u32) {
        (self.placement[0].side, self.placement[1].side)
    }

    /// One polygon around it, through the centres of its outermost pixels and with no holes.
    ///
    /// Separate pieces are joined by a line there and back, as in Ultralytics. A YOLOv5 model's mask
    /// gives only the piece with most corners, as in YOLOv5. A speck may give fewer than three points.
    pub fn outline(&self) -> Vec<[f32; 2]> {
        let Window { across, down } = &self.window;
        let is_set = |x, y| self.is_set(across.start + x, down.start + y);
        let pieces = outline::trace(across.len(), down.len(), is_set);
        let points = match self.is_yolov5 {
            true => pieces.into_iter().rev().max_by_key(Vec::len).unwrap_or_default(),
            false => outline::join(&pieces),
        };
        let back = |axis: usize, at: u32| self.placement[axis].clipped(at as f32);
        let point = |[x, y]: [u32; 2]| [back(0, across.start + x), back(1, down.start + y)];
        points.into_iter().map(point).collect()
    }

    /// Whether it covers the frame's pixel in this column and row.
    pub fn contains(&self, x: u32, y: u32) -> bool {
        let [across, down] = self.placement;
        x < across.side && y < down.side && self.covers(across.blended(x), down.blended(y))
    }

    /// The pixels that it covers, from the top down: each row's number, and some columns of it.
    pub fn runs(&self) -> Vec<(u32, Range<u32>)> {
        let reach = |range: &Range<u32>, axis: Placement| {
            axis.clipped(range.start as f32 - 1.0) as u32
                ..axis.clipped(range.end as f32 + 1.0).ceil() as u32
        };
        let [across, down] = self.placement;
        // The window's pixels, and a clear one on either side, blended for one row of the frame.
        let (first, mut line) = (self.window.across.start, vec![0.0; self.window.across.len() + 2]);
        let place = |x| {
            let (column, right) = across.blended(x);
            let at = (column + 1).checked_sub(first)? as usize;
            (at + 1 < line.len()).then_some((x, at, right))
        };
        let columns = Vec::from_iter(reach(&self.window.across, across).filter_map(place));
        let mut runs: Vec<(u32, Range<u32>)> = Vec::new();
        for y in reach(&self.window.down, down) {
            let (row, lower) = down.blended(y);
            let words = self.window.across.start / TILE..self.window.across.end.div_ceil(TILE);
            let mut any = 0;
            for left in words.map(|word| (word * TILE).max(first)) {
                let [above, below] = [row, row + 1].map(|y| self.word(left, y));
                any |= above | below;
                let end = (left + 1).next_multiple_of(TILE).min(self.window.across.end);
                for (x, value) in (left..end).zip(&mut line[(left - first) as usize + 1..]) {
                    *value = mix([above, below].map(|word| (word >> (x % TILE) & 1) as f32), lower);
                }
            }
            for &(x, at, right) in columns.iter().take(if any == 0 { 0 } else { usize::MAX }) {
                match runs.last_mut() {
                    _ if mix([line[at], line[at + 1]], right) <= 0.5 => {}
                    Some((last, run)) if *last == y && run.end == x => run.end += 1,
                    _ => runs.push((y, x..x + 1)),
                }
            }
        }
        runs
    }

    /// How many of the frame's pixels it covers.
    pub fn area(&self) -> u64 {
        self.runs().iter().map(|(_, run)| run.len() as u64).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tiles.as_flattened().iter().all(|word| *word == 0)
    }

    /// Whether more than half is set around a point, by a bilinear blend.
    fn covers(&self, (x, right): (u32, f32), (y, lower): (u32, f32)) -> bool {
        let column = |x| mix([y, y + 1].map(|y| self.is_set(x, y).into()), lower);
        mix([x, x + 1].map(column), right) > 0.5
    }

    /// The bit of one of the input's pixels.
    fn is_set(&self, x: u32, y: u32) -> bool {
        self.word(x, y) >> (x % TILE) & 1 != 0
    }

    /// The word that has that bit.
    fn word(&self, x: u32, y: u32) -> u32 {
        if self.window.holds(x, y) {
            self.tiles[self.window.tile_of(x, y)][(y % TILE) as usize]
        } else {
            0
        }
    }
}

fn mix([first, second]: [f32; 2], share: f32) -> f32 {
    first + (second - first) * share
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mask").field("area", &self.area()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_is_read_in_the_frames_pixels() {
        let small = Mask::from_fn(64, 64, |x, y| (30..40).contains(&x) && (16..48).contains(&y));
        // The frame is 640 x 320, so a tenth of its size in the input, with 16 rows above it.
        let placement = [(0.0, 640), (16.0, 320)];
        let placement = placement.map(|(padding, side)| Placement { padding, gain: 0.1, side });
        let mask = Mask { placement, ..small };
        assert_eq!(mask.outline(), [[300., 0.], [300., 310.], [390., 310.], [390., 0.]]);
        let runs = mask.runs();
        assert_eq!((runs.len(), &runs[100]), (320, &(100, 300..400)));
        for (x, y) in (0..650).flat_map(|x| [0, 3, 100, 319, 320].map(|y| (x, y))) {
            let is_in_a_run = runs.iter().any(|(row, run)| *row == y && run.contains(&x));
            assert_eq!(mask.contains(x, y), is_in_a_run, "{x} {y}");
        }
    }
}
