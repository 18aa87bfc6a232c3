//! Drawing a confusion matrix.

use std::{cmp::Reverse, sync::Once};

use image::{Rgb, RgbImage, imageops};

use super::confusion::{BACKGROUND, ConfusionMatrix};
use crate::render::{
    Colour,
    canvas::{fill, text},
    lettering::Lettering,
};

/// The most classes that have a row of their own. The rarer ones then share one.
const MOST_CLASSES: usize = 120;
/// The height of the headings, and the room around things, in pixels.
const FONT: f32 = 20.0;
const GAP: i64 = 10;
const BLACK: Colour = [0; 3];
const WHITE: Colour = [255; 3];
/// The colour of a cell that has all of its column.
const DARKEST: Colour = [8, 60, 130];

impl ConfusionMatrix {
    /// Draws the counts, each shaded by its share of its true class. Beyond 120 classes, those with the
    /// fewest boxes share a row and a column.
    pub fn plot(&self) -> RgbImage {
        let (names, counts) = self.shown();
        let rows = names.len() as i64;
        let cell = (720 / rows).clamp(26, 160);
        let font = (cell as f32 * 0.7).min(FONT);
        let longest = names.iter().map(|name| name.width(font)).max().unwrap_or(0);
        let heading = FONT as i64 + 2 * GAP;
        let (left, top, side) = (heading + longest + GAP, 2 * heading, rows * cell);
        let titles = [
            format!("Boxes at a confidence of {:.3} and an IoU of 0.5", self.confidence),
            "Shaded by the share of the column".into(),
        ];
        let titles = titles.map(|title| Lettering::plain(&title));
        let width = left + side.max(titles[0].width(FONT)) + 2 * GAP;

        // The names of the columns are written as those of the rows are, and then turned.
        let mut margin = RgbImage::from_pixel((longest + GAP) as u32, side as u32, Rgb(WHITE));
        for (name, row) in names.iter().zip(0..) {
            let corner = (longest - name.width(font), row * cell + (cell - font as i64) / 2);
            text(&mut margin, name, font, corner, BLACK);
        }
        let fits_level = longest + GAP <= cell;
        let below = top + side + GAP + if fits_level { font as i64 } else { longest };
        let mut picture = RgbImage::from_pixel(width as u32, (below + heading) as u32, Rgb(WHITE));
        imageops::replace(&mut picture, &margin, heading, top);
        if fits_level {
            for (name, column) in names.iter().zip(0..) {
                let x = left + column * cell + (cell - name.width(font)) / 2;
                text(&mut picture, name, font, (x, top + side + GAP), BLACK);
            }
        } else {
            imageops::replace(&mut picture, &imageops::rotate270(&margin), left, top + side);
        }
        let [truth, predicted] = ["True", "Predicted"].map(Lettering::plain);
        text(
            &mut picture,
            &truth,
            FONT,
            (left + (side - truth.width(FONT)) / 2, below + GAP),
            BLACK,
        );
        let length = predicted.width(FONT);
        let mut strip = RgbImage::from_pixel(length as u32, FONT as u32, Rgb(WHITE));
        text(&mut strip, &predicted, FONT, (0, 0), BLACK);
        imageops::replace(
            &mut picture,
            &imageops::rotate270(&strip),
            GAP,
            top + (side - length) / 2,
        );
        text(&mut picture, &titles[0], FONT, (left, GAP), BLACK);
        text(&mut picture, &titles[1], FONT, (left, heading), [110; 3]);
        draw_cells(&mut picture, &counts, (left, top), cell);
        picture
    }

    /// The name of each row that is drawn, and its counts.
    fn shown(&self) -> (Vec<Lettering>, Vec<Vec<usize>>) {
        let mut boxes = vec![0; self.names().len()];
        for (cell, count) in &self.counts {
            cell.iter().flatten().for_each(|class| boxes[*class] += count);
        }
        let mut classes = self.present();
        classes.sort_by_key(|class| Reverse(boxes[*class]));
        let others = classes.split_off(classes.len().min(MOST_CLASSES)).len();
        classes.sort_unstable();

        let font_warning = Once::new();
        let name = |class: &usize| {
            Lettering::of_class(*class, &format!("{:.24}", self.names()[*class]), &font_warning)
        };
        let mut names = Vec::from_iter(classes.iter().map(name));
        names.extend((others > 0).then(|| Lettering::plain(&trt_io::counted(others, "other"))));
        names.push(Lettering::plain(BACKGROUND));
        let mut counts = vec![vec![0; names.len()]; names.len()];
        for (cell, count) in &self.counts {
            let place = |class: usize| classes.binary_search(&class).unwrap_or(classes.len());
            let [row, column] = cell.map(|class| class.map_or(names.len() - 1, place));
            counts[row][column] += count;
        }
        (names, counts)
    }
}

/// Draws the grid from its top left corner, with cells of this side.
fn draw_cells(picture: &mut RgbImage, counts: &[Vec<usize>], (left, top): (i64, i64), cell: i64) {
    let side = counts.len() as i64 * cell;
    fill(picture, left..left + side + 1, top..top + side + 1, [215; 3]);
    for column in 0..counts.len() {
        let all: usize = counts.iter().map(|row| row[column]).sum();
        for (row, count) in counts.iter().map(|row| row[column]).enumerate() {
            let (x, y) = (left + column as i64 * cell, top + row as i64 * cell);
            if count == 0 {
                // The eye needs the diagonal, even where it is empty.
                let colour = if row == column { [238; 3] } else { WHITE };
                fill(picture, x + 1..x + cell, y + 1..y + cell, colour);
                continue;
            }
            // The least count is still tinted, so that it can be found among thousands of cells.
            let depth = 0.12 + 0.88 * count as f32 / all as f32;
            let colour = DARKEST.map(|dark| (255.0 - f32::from(255 - dark) * depth) as u8);
            fill(picture, x + 1..x + cell, y + 1..y + cell, colour);
            let words = Lettering::plain(&match count {
                10_000.. if cell < 50 => format!("{}k", (count + 500) / 1000),
                _ => count.to_string(),
            });
            let font = (cell as f32 * 0.6).min(28.0);
            let font = font.min(font * (cell - 3) as f32 / words.width(font) as f32);
            let corner = (x + 1 + (cell - words.width(font)) / 2, y + 1 + (cell - font as i64) / 2);
            text(picture, &words, font, corner, if depth > 0.55 { WHITE } else { BLACK });
        }
    }
}
