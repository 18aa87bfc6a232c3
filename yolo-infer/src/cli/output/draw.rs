//! Labelled boxes on a picture or a video frame.

use std::ops::DerefMut;
use std::{ops::Range, sync::LazyLock};

use ab_glyph::{Font, FontRef, ScaleFont, point};
use image::{ImageBuffer, Rgb};
use yolo_infer::Detection;

use crate::pixels::{VideoFrame, yuv_of};

pub type Colour = [u8; 3];

static FONT: LazyLock<FontRef> = LazyLock::new(|| {
    FontRef::try_from_slice(dejavu::sans::regular()).expect("the bundled font is valid")
});

pub trait Canvas {
    fn size(&self) -> (u32, u32);
    /// Covers a share of a pixel that is within the picture.
    fn blend(&mut self, x: u32, y: u32, colour: Colour, share: f32);
}

fn mix(old: &mut u8, new: u8, share: f32) {
    *old = (f32::from(*old) + (f32::from(new) - f32::from(*old)) * share) as u8;
}

impl<Bytes: DerefMut<Target = [u8]>> Canvas for ImageBuffer<Rgb<u8>, Bytes> {
    fn size(&self) -> (u32, u32) {
        self.dimensions()
    }

    fn blend(&mut self, x: u32, y: u32, colour: Colour, share: f32) {
        self[(x, y)].0.iter_mut().zip(colour).for_each(|(old, new)| mix(old, new, share));
    }
}

impl Canvas for VideoFrame {
    fn size(&self) -> (u32, u32) {
        self.format.size
    }

    fn blend(&mut self, x: u32, y: u32, colour: Colour, share: f32) {
        let (offsets, strides) = (self.format.offsets(), self.format.strides());
        for (plane, new) in yuv_of(colour).into_iter().enumerate() {
            let [x, y] = [x, y].map(|at| at as usize >> plane.min(1));
            mix(&mut self.bytes[offsets[plane] + y * strides[plane] + x], new, share);
        }
    }
}

pub struct Style {
    pub thickness: i64,
    pub with_label: bool,
    pub with_confidence: bool,
}

impl Style {
    /// Draws the most confident box last, so that it is on top.
    pub fn boxes(&self, canvas: &mut impl Canvas, detections: &[Detection], names: &[String]) {
        for found in detections.iter().rev() {
            let (colour, name) = (colour_of(found.class), &names[found.class]);
            let [left, top, right, bottom] =
                [found.left, found.top, found.right, found.bottom].map(|at| at.round() as i64);
            let edge = |at: i64| at - self.thickness / 2..at - self.thickness / 2 + self.thickness;
            for y in [top, bottom] {
                fill(canvas, edge(left).start..edge(right).end, edge(y), colour);
            }
            for x in [left, right] {
                fill(canvas, edge(x), top..bottom, colour);
            }
            if self.with_label {
                let score = if self.with_confidence {
                    format!(" {:.2}", found.confidence)
                } else {
                    String::new()
                };
                self.label(canvas, &format!("{name:.100}{score}"), edge(left).start, top, colour);
            }
        }
    }

    /// Writes `words` on a tab above a corner, or moved to where it fits in the picture.
    fn label(&self, canvas: &mut impl Canvas, words: &str, left: i64, top: i64, colour: Colour) {
        let (across, down) = canvas.size();
        // Text grows with the lines, as in `detect.py`.
        let usual = (across.max(down) as f32 / 45.0).max(14.0);
        let size = (usual * self.thickness as f32 / 3.0).clamp(11.0, 500.0);
        let margin = (size / 6.0).round() as i64;
        let (width, height) = (width_of(words, size) + 2 * margin, size.ceil() as i64 + 2);
        let x = left.min(i64::from(across) - width).max(0);
        let y = if top >= height { top - height } else { top };
        fill(canvas, x..x + width, y..y + height, colour);
        let ink = if yuv_of(colour)[0] > 136 { 0 } else { 255 };
        text(canvas, words, size, (x + margin, y + 1), [ink; 3]);
    }
}

pub fn width_of(words: &str, size: f32) -> i64 {
    let font = FONT.as_scaled(size);
    words.chars().map(|c| font.h_advance(font.glyph_id(c))).sum::<f32>().ceil() as i64
}

/// Writes from a top left corner.
pub fn text(canvas: &mut impl Canvas, words: &str, size: f32, (x, y): (i64, i64), colour: Colour) {
    let (font, (width, height), mut pen) = (FONT.as_scaled(size), canvas.size(), x as f32);
    for mut glyph in words.chars().map(|c| font.scaled_glyph(c)) {
        glyph.position = point(pen, (y as f32 + font.ascent()).round());
        pen += font.h_advance(glyph.id);
        let Some(outline) = font.outline_glyph(glyph) else { continue };
        let corner = outline.px_bounds().min;
        outline.draw(|dx, dy, share| {
            let at = |corner: f32, offset: u32, side: u32| {
                u32::try_from(corner as i64 + i64::from(offset)).ok().filter(|at| *at < side)
            };
            if let Some((x, y)) = at(corner.x, dx, width).zip(at(corner.y, dy, height)) {
                canvas.blend(x, y, colour, share.min(1.0));
            }
        });
    }
}

pub fn fill(canvas: &mut impl Canvas, across: Range<i64>, down: Range<i64>, colour: Colour) {
    let clip = |range: Range<i64>, size: u32| {
        range.start.max(0) as u32..range.end.clamp(0, size.into()) as u32
    };
    let (width, height) = canvas.size();
    for y in clip(down, height) {
        for x in clip(across.clone(), width) {
            canvas.blend(x, y, colour, 1.0);
        }
    }
}

/// Hues a golden angle apart, so that neighbouring classes differ most.
pub fn colour_of(class: usize) -> Colour {
    let hue = (class as f64 * 0.381_966).fract() * 6.0;
    [5.0, 3.0, 1.0].map(|offset: f64| {
        let k = (hue + offset) % 6.0;
        (235.0 * (1.0 - 0.85 * k.min(4.0 - k).clamp(0.0, 1.0))) as u8
    })
}
