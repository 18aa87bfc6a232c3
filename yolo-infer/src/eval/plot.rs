//! Drawing the precision-recall and the F1 curves of some scores.

use std::sync::Once;

use image::{Rgb, RgbImage};

use super::{ClassScores, Scores, matching::Measure};
use crate::render::{
    Colour,
    canvas::{fill, text},
    colour_of,
    lettering::Lettering,
};

/// The top left corner of the square plot, and its side, in pixels.
const LEFT: i64 = 90;
const TOP: i64 = 50;
const SIDE: i64 = 700;
/// The height of a line of text, in pixels.
const FONT: f32 = 20.0;
const BLACK: Colour = [0; 3];

/// With more classes than this, their curves are grey and are left out of the legend.
const KEYED: usize = 20;

impl Scores {
    /// Draws each class's precision-recall curve at an IoU of 0.5, and their mean.
    pub fn plot(&self) -> RgbImage {
        let mut picture = axes("Recall", &format!("Precision {}", self.condition()));
        let mean = format!("all classes {:.3} mAP50", self.all.map50);
        draw_curves(&mut picture, &self.classes, &mean, |it| (&it.curve, it.metrics.map50));
        picture
    }

    /// Draws each class's F1 at each confidence threshold, and their mean, and marks the best threshold.
    pub fn plot_f1(&self) -> RgbImage {
        let mut picture = axes("Confidence threshold", &format!("F1 {}", self.condition()));
        let x = LEFT + (SIDE as f64 * self.confidence).round() as i64;
        for y in (TOP..TOP + SIDE).step_by(14) {
            fill(&mut picture, x - 1..x + 1, y..y + 7, BLACK);
        }
        let mean = format!("all classes {:.3} at {:.3}", self.all.f1, self.confidence);
        draw_curves(&mut picture, &self.classes, &mean, |it| (&it.f1_curve, it.metrics.f1));
        picture
    }

    /// When a detection is right.
    fn condition(&self) -> &'static str {
        match self.measure {
            Measure::Boxes => "at IoU 0.5",
            Measure::Masks => "of masks at IoU 0.5",
            Measure::Keypoints => "of keypoints at OKS 0.5",
        }
    }
}

/// An empty plot with its grid and the labels of its axes.
fn axes(across: &str, up: &str) -> RgbImage {
    let mut picture = RgbImage::from_pixel(1200, 830, Rgb([255; 3]));
    let centred = |words: &Lettering, x: i64| x - words.width(FONT) / 2;
    for tick in 0..=5 {
        let (at, label) = (SIDE * tick / 5, Lettering::plain(&format!("{:.1}", tick as f64 / 5.0)));
        fill(&mut picture, LEFT + at..LEFT + at + 1, TOP..TOP + SIDE, [225; 3]);
        fill(&mut picture, LEFT..LEFT + SIDE + 1, TOP + at..TOP + at + 1, [225; 3]);
        text(&mut picture, &label, FONT, (centred(&label, LEFT + at), TOP + SIDE + 8), BLACK);
        text(&mut picture, &label, FONT, (LEFT - 40, TOP + SIDE - at - 10), BLACK);
    }
    let across = Lettering::plain(across);
    text(&mut picture, &across, FONT, (centred(&across, LEFT + SIDE / 2), TOP + SIDE + 40), BLACK);
    text(&mut picture, &Lettering::plain(up), FONT, (LEFT - 40, 12), BLACK);
    picture
}

/// Draws the curves and their legend. `part` gives a class's curve, and the score beside its name.
fn draw_curves(
    picture: &mut RgbImage,
    classes: &[ClassScores],
    mean: &str,
    part: fn(&ClassScores) -> (&[f64], f64),
) {
    let font_warning = Once::new();
    let mut keys = 0;
    let mut key = |picture: &mut RgbImage, words: Lettering, colour| {
        let (x, y) = (LEFT + SIDE + 25, TOP + 30 * keys);
        fill(picture, x..x + 26, y + 8..y + 12, colour);
        text(picture, &words, FONT, (x + 36, y), BLACK);
        keys += 1;
    };
    key(picture, Lettering::plain(mean), BLACK);
    for (index, class) in classes.iter().enumerate() {
        let colour = if classes.len() > KEYED { [175; 3] } else { colour_of(index) };
        let (curve, score) = part(class);
        line(picture, curve, 1 + i64::from(classes.len() <= KEYED), colour);
        if classes.len() <= KEYED {
            let mut words =
                Lettering::of_class(index, &format!("{:.24}", class.name), &font_warning);
            words.push(&Lettering::plain(&format!(" {score:.3}")));
            key(picture, words, colour);
        }
    }
    let sum = |step: usize| classes.iter().map(|class| part(class).0[step]).sum::<f64>();
    let steps = classes.first().map_or(1, |class| part(class).0.len());
    let mean = Vec::from_iter((0..steps).map(|step| sum(step) / classes.len().max(1) as f64));
    line(picture, &mean, 4, BLACK);
}

/// Draws one curve, interpolating between its points.
fn line(picture: &mut RgbImage, curve: &[f64], thickness: i64, colour: Colour) {
    let y = |column: i64| {
        let at = column.min(SIDE) as f64 * (curve.len() - 1) as f64 / SIDE as f64;
        let (before, after) = (curve[at.floor() as usize], curve[at.ceil() as usize]);
        TOP + (SIDE as f64 * (1.0 - before - (after - before) * at.fract())) as i64 - thickness / 2
    };
    for column in 0..=SIDE {
        let (x, here, next) = (LEFT + column - thickness / 2, y(column), y(column + 1));
        fill(picture, x..x + thickness, here.min(next)..here.max(next) + thickness, colour);
    }
}
