//! The pictures of `--save-crop`.

use std::{collections::HashMap, fs, io, path::Path};

use image::imageops;
use yolo_infer::Detection;

use super::files;
use crate::pixels::Picture;
use crate::source::Names;

/// One source's crops, which are numbered on through its frames.
#[derive(Default)]
pub struct Crops {
    counts: HashMap<String, u64>,
}

impl Crops {
    /// Saves `CLASS/STEM.jpg`, `CLASS/STEM2.jpg` and so on, lowest confidence first.
    pub fn save(
        &mut self,
        folder: &Path,
        source: &Names,
        picture: &Picture,
        detections: &[Detection],
        classes: &[String],
    ) -> io::Result<()> {
        for found in detections.iter().rev() {
            let class = folder_name(&classes[found.class]);
            let folder = folder.join(&class);
            let count = self.counts.entry(class).or_insert(0);
            *count += 1;
            let ending = if *count == 1 {
                fs::create_dir_all(&folder)?;
                ".jpg".into()
            } else {
                format!("{}{count}.jpg", "_".repeat(source.crop_gap))
            };
            let (x, width) = span(found.left, found.right, picture.width());
            let (y, height) = span(found.top, found.bottom, picture.height());
            let crop = imageops::crop_imm(picture, x, y, width, height).to_image();
            files::save_picture(
                &folder.join(files::with_ending(&source.crop_stem, &ending)),
                &crop,
            )?;
        }
        Ok(())
    }
}

/// The start and length of a side, grown by 2% and 10 pixels as in `detect.py`.
fn span(start: f32, end: f32, side: u32) -> (u32, u32) {
    let [start, end] = [start, end].map(f32::round_ties_even);
    let (middle, half) = ((start + end) / 2.0, ((end - start) * 1.02 + 10.0) / 2.0);
    let first = ((middle - half) as u32).min(side - 1);
    (first, ((middle + half) as u32).clamp(first + 1, side) - first)
}

/// A class's name as one folder's, whatever the model says.
fn folder_name(class: &str) -> String {
    let safe = |c: char| if c.is_control() || "/\\".contains(c) { '_' } else { c };
    let name: String = class.chars().take(60).map(safe).collect();
    if name.is_empty() || name.starts_with('.') { format!("_{name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crop_is_grown_and_stays_in_its_picture_and_folder() {
        assert_eq!(
            [span(100.2, 200.4, 640), span(0.0, 640.0, 640), span(1.0, 1.0, 1)],
            [(94, 112), (0, 640), (0, 1)]
        );
        assert_eq!(
            ["hot dog", "..", "../x", "/etc", ""].map(folder_name),
            ["hot dog", "_..", "_.._x", "_etc", "_"]
        );
    }
}
