//! Labelled boxes on a picture.

use std::{ops::Range, sync::LazyLock};

use ab_glyph::{Font, FontRef, ScaleFont, point};
use image::{Rgb, RgbImage};
use yolo_infer::Detection;

const THICKNESS: i64 = 3;

static FONT: LazyLock<FontRef> = LazyLock::new(|| {
    FontRef::try_from_slice(dejavu::sans::regular()).expect("the bundled font is valid")
});

/// Draws the most confident box last, so that it is on top.
pub fn boxes(image: &mut RgbImage, detections: &[Detection], names: &[String]) {
    for found in detections.iter().rev() {
        let colour = colour_of(found.class);
        let [left, top, right, bottom] =
            [found.left, found.top, found.right, found.bottom].map(|at| at.round() as i64);
        let edge = |at: i64| at - THICKNESS / 2..at - THICKNESS / 2 + THICKNESS;
        for y in [top, bottom] {
            fill(image, edge(left).start..edge(right).end, edge(y), colour);
        }
        for x in [left, right] {
            fill(image, edge(x), top..bottom, colour);
        }
        let text = format!("{} {:.2}", names[found.class], found.confidence);
        label(image, &text, edge(left).start, top, colour);
    }
}

/// Writes `text` on a tab above a corner, or moved to where it fits in the picture.
fn label(image: &mut RgbImage, text: &str, left: i64, top: i64, colour: Rgb<u8>) {
    let font = FONT.as_scaled((image.width().max(image.height()) as f32 / 45.0).max(14.0));
    let glyphs = || text.chars().map(|c| font.scaled_glyph(c));
    let margin = (font.height() / 6.0).round();
    let width =
        (glyphs().map(|glyph| font.h_advance(glyph.id)).sum::<f32>() + 2.0 * margin).ceil() as i64;
    let height = font.height().ceil() as i64 + 2;
    let x = left.min(i64::from(image.width()) - width).max(0);
    let y = if top >= height { top - height } else { top };
    fill(image, x..x + width, y..y + height, colour);

    let [r, g, b] = colour.0.map(f32::from);
    let ink = if 0.299 * r + 0.587 * g + 0.114 * b > 140.0 { 0.0 } else { 255.0 };
    let mut pen = x as f32 + margin;
    for mut glyph in glyphs() {
        glyph.position = point(pen, (y as f32 + 1.0 + font.ascent()).round());
        pen += font.h_advance(glyph.id);
        let Some(outline) = font.outline_glyph(glyph) else { continue };
        let corner = outline.px_bounds().min;
        outline.draw(|dx, dy, coverage| {
            let at =
                |corner: f32, offset: u32| u32::try_from(corner as i64 + i64::from(offset)).ok();
            let pixel = at(corner.x, dx).zip(at(corner.y, dy));
            if let Some(Rgb(pixel)) = pixel.and_then(|(x, y)| image.get_pixel_mut_checked(x, y)) {
                *pixel = pixel
                    .map(|old| (f32::from(old) + (ink - f32::from(old)) * coverage.min(1.0)) as u8);
            }
        });
    }
}

fn fill(image: &mut RgbImage, across: Range<i64>, down: Range<i64>, colour: Rgb<u8>) {
    let clip = |range: Range<i64>, size: u32| {
        range.start.max(0) as u32..range.end.clamp(0, size.into()) as u32
    };
    for y in clip(down, image.height()) {
        for x in clip(across.clone(), image.width()) {
            image.put_pixel(x, y, colour);
        }
    }
}

/// Hues a golden angle apart, so that neighbouring classes differ most.
fn colour_of(class: usize) -> Rgb<u8> {
    let hue = (class as f64 * 0.381_966).fract() * 6.0;
    Rgb([5.0, 3.0, 1.0].map(|offset: f64| {
        let k = (hue + offset) % 6.0;
        (235.0 * (1.0 - 0.85 * k.min(4.0 - k).clamp(0.0, 1.0))) as u8
    }))
}
