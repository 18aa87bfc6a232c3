//! What can be drawn on, and the things that are drawn: rectangles, lines, discs and text.

use std::ops::{DerefMut, Range};

use image::{ImageBuffer, Rgb};
use trt_media::pixels::VideoFrame;

use super::lettering::{Lettering, Spot};

/// Red, green and blue.
pub type Colour = [u8; 3];

/// Pixels that can be drawn on, such as an [`image::RgbImage`] or a [`VideoFrame`].
///
/// Implement it to draw on a format of your own.
pub trait Canvas {
    /// The width and height in pixels.
    fn size(&self) -> (u32, u32);

    /// Converts a colour to the three values that its pixels store, such as Y, U and V.
    fn ink(&self, colour: Colour) -> [u8; 3];

    /// Mixes `ink` into one pixel, which is always within [`Self::size`]. A `share` of 0 leaves the
    /// pixel as it is, and 1 replaces it.
    fn blend(&mut self, x: u32, y: u32, ink: [u8; 3], share: f32);

    /// Replaces the pixels of a rectangle, which is never empty and always within [`Self::size`]. By
    /// default it blends each in turn, which is slow.
    fn cover(&mut self, across: Range<u32>, down: Range<u32>, ink: [u8; 3]) {
        down.for_each(|y| across.clone().for_each(|x| self.blend(x, y, ink, 1.0)));
    }

    /// Mixes `ink` into some pixels of one row, as [`Self::blend`] does into each.
    fn tint(&mut self, across: Range<u32>, y: u32, ink: [u8; 3], share: f32) {
        across.for_each(|x| self.blend(x, y, ink, share));
    }
}

fn mix(old: &mut u8, new: u8, share: f32) {
    *old = (f32::from(*old) + (f32::from(new) - f32::from(*old)) * share) as u8;
}

impl<Bytes: DerefMut<Target = [u8]>> Canvas for ImageBuffer<Rgb<u8>, Bytes> {
    fn size(&self) -> (u32, u32) {
        self.dimensions()
    }

    fn ink(&self, colour: Colour) -> [u8; 3] {
        colour
    }

    fn blend(&mut self, x: u32, y: u32, ink: [u8; 3], share: f32) {
        self[(x, y)].0.iter_mut().zip(ink).for_each(|(old, new)| mix(old, new, share));
    }

    fn cover(&mut self, across: Range<u32>, down: Range<u32>, ink: [u8; 3]) {
        let width = self.width() as usize;
        let (pixels, _) = self.as_chunks_mut();
        for y in down {
            pixels[y as usize * width..][across.start as usize..across.end as usize].fill(ink);
        }
    }
}

impl Canvas for VideoFrame {
    fn size(&self) -> (u32, u32) {
        self.format.size
    }

    fn ink(&self, colour: Colour) -> [u8; 3] {
        self.format.yuv_of(colour)
    }

    fn blend(&mut self, x: u32, y: u32, ink: [u8; 3], share: f32) {
        let (offsets, strides) = (self.format.offsets(), self.format.strides());
        for (plane, new) in ink.into_iter().enumerate() {
            // The planes of U and V have half the width and height.
            let [x, y] = [x, y].map(|at| at as usize >> plane.min(1));
            mix(&mut self.bytes[offsets[plane] + y * strides[plane] + x], new, share);
        }
    }

    fn cover(&mut self, across: Range<u32>, down: Range<u32>, ink: [u8; 3]) {
        let (offsets, strides) = (self.format.offsets(), self.format.strides());
        for (plane, new) in ink.into_iter().enumerate() {
            let step = 1 << plane.min(1);
            let [across, down] = [&across, &down]
                .map(|range| range.start as usize / step..(range.end as usize).div_ceil(step));
            for y in down {
                self.bytes[offsets[plane] + y * strides[plane]..][across.clone()].fill(new);
            }
        }
    }

    /// Four pixels share a U and a V, which must be mixed only once.
    fn tint(&mut self, across: Range<u32>, y: u32, ink: [u8; 3], share: f32) {
        let (offsets, strides) = (self.format.offsets(), self.format.strides());
        for (plane, new) in
            ink.into_iter().enumerate().take(if y.is_multiple_of(2) { 3 } else { 1 })
        {
            let [start, end, y] =
                [across.start, across.end, y].map(|at| at.div_ceil(1 << plane.min(1)) as usize);
            let row = &mut self.bytes[offsets[plane] + y * strides[plane]..];
            row[start..end].iter_mut().for_each(|old| mix(old, new, share));
        }
    }
}

/// Writes a line of text that is `size` pixels high, from its top left `corner`, clipped to the canvas.
pub(crate) fn text(
    canvas: &mut impl Canvas,
    words: &Lettering,
    size: f32,
    corner: (i64, i64),
    colour: Colour,
) {
    let (width, height) = canvas.size();
    let ink = canvas.ink(colour);
    for &Spot { x, y, share } in words.spots(size).iter() {
        let within = |at: i64, side: u32| u32::try_from(at).ok().filter(|at| *at < side);
        let place =
            within(corner.0 + i64::from(x), width).zip(within(corner.1 + i64::from(y), height));
        if let Some((x, y)) = place {
            canvas.blend(x, y, ink, share);
        }
    }
}

/// Fills a rectangle, clipped to the canvas.
pub(crate) fn fill(canvas: &mut impl Canvas, across: Range<i64>, down: Range<i64>, colour: Colour) {
    let clip = |range: Range<i64>, size: u32| {
        range.start.clamp(0, size.into()) as u32..range.end.clamp(0, size.into()) as u32
    };
    let (width, height) = canvas.size();
    let (across, down) = (clip(across, width), clip(down, height));
    if !across.is_empty() && !down.is_empty() {
        canvas.cover(across, down, canvas.ink(colour));
    }
}

/// Fills a disc, clipped to the canvas.
pub(crate) fn disc(canvas: &mut impl Canvas, [x, y]: [f32; 2], radius: f32, colour: Colour) {
    for row in rows(canvas, y - radius, y + radius) {
        let half = (radius.powi(2) - (row as f32 + 0.5 - y).powi(2)).max(0.0).sqrt();
        fill(canvas, (x - half).round() as i64..(x + half).round() as i64, row..row + 1, colour);
    }
}

/// Draws a line with round ends, clipped to the canvas.
pub(crate) fn line(
    canvas: &mut impl Canvas,
    from: [f32; 2],
    to: [f32; 2],
    thickness: u32,
    colour: Colour,
) {
    let (radius, along) = (thickness as f32 / 2.0, [to[0] - from[0], to[1] - from[1]]);
    let [x, y] = [-along[1], along[0]].map(|it| it * radius / along[0].hypot(along[1]));
    let corners = [(from, 1.0), (to, 1.0), (to, -1.0), (from, -1.0)];
    let corners = corners.map(|(end, side)| [end[0] + side * x, end[1] + side * y]);
    for row in rows(canvas, from[1].min(to[1]) - radius, from[1].max(to[1]) + radius) {
        let middle = row as f32 + 0.5;
        let sides = (0..4).map(|side| (corners[side], corners[(side + 1) % 4]));
        let crossed = sides.filter(|(a, b)| (a[1] <= middle) != (b[1] <= middle));
        let mut places =
            crossed.map(|(a, b)| a[0] + (middle - a[1]) / (b[1] - a[1]) * (b[0] - a[0]));
        if let Some((a, b)) = places.next().zip(places.next()) {
            fill(canvas, a.min(b).round() as i64..a.max(b).round() as i64, row..row + 1, colour);
        }
    }
    [from, to].into_iter().for_each(|end| disc(canvas, end, radius, colour));
}

/// The rows of the canvas between two heights.
fn rows(canvas: &impl Canvas, top: f32, bottom: f32) -> Range<i64> {
    (top as i64).max(0)..(bottom.ceil() as i64).min(canvas.size().1.into())
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};
    use trt_media::pixels::{self, VideoFormat};

    use super::*;

    /// A canvas with only the methods that a caller's own must have.
    struct Plain<C>(C);

    impl<C: Canvas> Canvas for Plain<C> {
        fn size(&self) -> (u32, u32) {
            self.0.size()
        }

        fn ink(&self, colour: Colour) -> [u8; 3] {
            self.0.ink(colour)
        }

        fn blend(&mut self, x: u32, y: u32, ink: [u8; 3], share: f32) {
            self.0.blend(x, y, ink, share);
        }
    }

    #[test]
    fn filling_rows_equals_blending_each_pixel() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut picture = pixels::picture((13, 9), vec![0; 3 * 13 * 9].into());
        let format = VideoFormat::new((13, 9), (1, 1), (1, 1)).unwrap();
        let mut frame = VideoFrame::showing(&picture, (1, 1), format);
        let mut plain_picture = Plain(picture.clone());
        let mut plain_frame = Plain(frame.clone());
        for _ in 0..500 {
            let [left, right, top, bottom] = [(); 4].map(|()| rng.random_range(-4..17));
            let colour = rng.random();
            fill(&mut picture, left..right, top..bottom, colour);
            fill(&mut plain_picture, left..right, top..bottom, colour);
            fill(&mut frame, left..right, top..bottom, colour);
            fill(&mut plain_frame, left..right, top..bottom, colour);
            assert!(*picture == *plain_picture.0 && *frame.bytes == *plain_frame.0.bytes);
        }
    }
}
