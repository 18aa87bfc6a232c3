//! Drawing detections as boxes with labels.

use std::{
    fmt,
    sync::{Once, OnceLock},
};

use super::{
    Canvas, Colour,
    canvas::{fill, text},
    lettering::Lettering,
    shapes,
};
use crate::{Detection, Shape};

const ID_SIGNS: &str = "0123456789# ";

/// How boxes look.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Style {
    /// The width of a box's lines in pixels, with which its label grows too. By default it is
    /// 3, as in YOLOv5's `detect.py`, and more on a picture larger than 1280 x 1024.
    pub thickness: Option<u32>,
    /// Whether a box has a label with its class's name. It is on by default.
    pub with_label: bool,
    /// Whether a label also shows the confidence. It is on by default.
    pub with_confidence: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self { thickness: None, with_label: true, with_confidence: true }
    }
}

impl Style {
    /// The width of lines on a picture of this size.
    pub fn thickness_on(&self, (width, height): (u32, u32)) -> u32 {
        self.thickness.unwrap_or((((width as f32 + height as f32) * 0.0015).round() as u32).max(3))
    }
}

/// Draws detections. It lays out each piece of text only once, so keep it from frame to frame. Threads
/// can share it.
///
/// ```
/// use yolo_infer::{Detection, render::{self, Painter, Style}};
///
/// let painter = Painter::new(["cat", "dog"], Style { thickness: Some(2), ..Style::default() });
/// let mut picture = image::RgbImage::new(320, 240);
/// painter.draw(&mut picture, &[Detection::new(1, 0.87, [40.0, 60.0, 200.0, 180.0])]);
/// assert_eq!(picture[(40, 100)].0, render::colour_of(1));
/// ```
pub struct Painter {
    style: Style,
    /// Each class's name, and its lettering once it has been drawn.
    names: Vec<(String, OnceLock<Lettering>)>,
    /// The lettering of each confidence in hundredths, with a space before it.
    confidences: Vec<OnceLock<Lettering>>,
    /// The signs that an id is written with, which are those of [`ID_SIGNS`].
    signs: [OnceLock<Lettering>; ID_SIGNS.len()],
    font_warning: Once,
}

impl Painter {
    /// A painter for classes with these names. A class beyond them is labelled with its number.
    pub fn new(names: impl IntoIterator<Item: Into<String>>, style: Style) -> Self {
        Self {
            style,
            names: names.into_iter().map(|name| (name.into(), OnceLock::new())).collect(),
            confidences: (0..=100).map(|_| OnceLock::new()).collect(),
            signs: Default::default(),
            font_warning: Once::new(),
        }
    }

    /// How it draws.
    pub fn style(&self) -> Style {
        self.style
    }

    /// Draws the detections from last to first. A detector gives the most confident first, so that one
    /// ends up on top.
    pub fn draw(&self, canvas: &mut impl Canvas, detections: &[Detection]) {
        let width = self.style.thickness_on(canvas.size());
        let thickness = i64::from(width);
        // The pixels that a line covers, if its middle is at this coordinate.
        let line = |at: i64| at - thickness / 2..at - thickness / 2 + thickness;
        for found in detections.iter().rev() {
            if let Shape::Mask(mask) = &found.shape {
                shapes::mask(canvas, mask, colour_of(found.class));
            }
        }
        for (rank, found) in detections.iter().enumerate().rev() {
            let colour = colour_of(found.class);
            let [left, top, right, bottom] = found.edges().map(|at| i64::from(at.round() as i32));
            let corner = match &found.shape {
                Shape::Picture => {
                    (0, (rank as i64 + 1) * (self.text_size(canvas.size()) as i64 + 2))
                }
                Shape::Rotated(rotated) => {
                    shapes::rotated(canvas, rotated, width, colour);
                    let highest =
                        rotated.corners().into_iter().min_by(|a, b| a[1].total_cmp(&b[1]));
                    (highest.map_or(left, |corner| i64::from(corner[0] as i32)), top)
                }
                _ => {
                    for y in [top, bottom] {
                        fill(canvas, line(left).start..line(right).end, line(y), colour);
                    }
                    for x in [left, right] {
                        fill(canvas, line(x), top..bottom, colour);
                    }
                    (line(left).start, top)
                }
            };
            if let Shape::Pose(keypoints) = &found.shape {
                shapes::pose(canvas, keypoints, width);
            }
            if self.style.with_label {
                let numbered = OnceLock::new();
                let id = found.id.map_or(String::new(), |id| format!("#{id} "));
                let mut words = Vec::from_iter(id.chars().map(|sign| self.sign(sign)));
                words.push(self.name(found.class, &numbered));
                words.extend(self.style.with_confidence.then(|| self.confidence(found)));
                self.label(canvas, &words, corner.0, corner.1, colour);
            }
        }
    }

    /// The lettering of a class's name. That of a class with no name is kept in `numbered`.
    fn name<'a>(&'a self, class: usize, numbered: &'a OnceLock<Lettering>) -> &'a Lettering {
        match self.names.get(class) {
            Some((name, lettering)) => {
                lettering.get_or_init(|| Lettering::of_class(class, name, &self.font_warning))
            }
            None => numbered.get_or_init(|| Lettering::plain(&format!("class{class}"))),
        }
    }

    /// The lettering of one sign of an id. Ids have no end, so they are not kept whole.
    fn sign(&self, sign: char) -> &Lettering {
        let at = ID_SIGNS.find(sign).expect("an id has only these signs");
        self.signs[at].get_or_init(|| Lettering::plain(&ID_SIGNS[at..=at]))
    }

    fn confidence(&self, found: &Detection) -> &Lettering {
        let hundredths = (f64::from(found.confidence) * 100.0).round_ties_even() as usize;
        let hundredths = hundredths.min(100);
        let make = || Lettering::plain(&format!(" {:.2}", hundredths as f32 / 100.0));
        self.confidences[hundredths].get_or_init(make)
    }

    /// The height of text. It grows with the picture, and with a thickness that is given. It is in whole
    /// pixels, so that pictures of about one size share the text that has been drawn.
    fn text_size(&self, (across, down): (u32, u32)) -> f32 {
        let usual = (across.max(down) as f32 / 45.0).max(14.0);
        (usual * self.style.thickness.unwrap_or(3) as f32 / 3.0).clamp(11.0, 500.0).round()
    }

    /// Writes `words` on a coloured tab above a box's top left corner, or as near as the picture allows.
    fn label(
        &self,
        canvas: &mut impl Canvas,
        words: &[&Lettering],
        left: i64,
        top: i64,
        colour: Colour,
    ) {
        let (across, size) = (canvas.size().0, self.text_size(canvas.size()));
        let margin = (size / 6.0).round() as i64;
        let width = words.iter().map(|word| word.width(size)).sum::<i64>() + 2 * margin;
        let height = size.ceil() as i64 + 2;
        let x = left.min(i64::from(across) - width).max(0);
        let y = if top >= height { top - height } else { top };
        fill(canvas, x..x + width, y..y + height, colour);
        // The text is black on a light colour, and white on a dark one.
        let [red, green, blue] = colour.map(u32::from);
        let ink = if 3 * red + 6 * green + blue > 1400 { 0 } else { 255 };
        let mut start = x + margin;
        for word in words {
            text(canvas, word, size, (start, y + 1), [ink; 3]);
            start += word.width(size);
        }
    }
}

impl fmt::Debug for Painter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Painter").field("style", &self.style).finish_non_exhaustive()
    }
}

/// The colour of a class's boxes. The hues are a golden angle apart, so that classes with neighbouring
/// numbers differ most.
pub fn colour_of(class: usize) -> Colour {
    let hue = (class as f64 * 0.381_966).fract() * 6.0;
    [5.0, 3.0, 1.0].map(|offset: f64| {
        let k = (hue + offset) % 6.0;
        (235.0 * (1.0 - 0.85 * k.min(4.0 - k).clamp(0.0, 1.0))) as u8
    })
}
