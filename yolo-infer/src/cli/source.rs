//! Finding the pictures to look at.

use std::{
    fs::{self, File},
    io::{BufReader, Cursor},
    path::{Path, PathBuf},
};

use image::RgbImage;

use crate::{decode, demo, failure::Failure};

const EXTENSIONS: [&str; 9] = ["bmp", "jfif", "jpeg", "jpg", "mpo", "png", "tif", "tiff", "webp"];

#[derive(Debug)]
pub struct Picture {
    pub path: PathBuf,
    pub is_demo: bool,
}

/// The file `source`, or the pictures in the folder `source`, sorted by name.
pub fn list(source: &Path) -> Result<Vec<Picture>, Failure> {
    let unreadable = |error| {
        let problem = format!("cannot read the source {}: {error}", source.display());
        Failure::new(problem, "give --source an image file or a folder of them")
    };
    let mut paths = vec![source.to_owned()];
    if fs::metadata(source).map_err(unreadable)?.is_dir() {
        let entries =
            fs::read_dir(source).and_then(|entries| entries.map(|e| Ok(e?.path())).collect());
        paths = entries.map_err(unreadable)?;
        // A broken link stays, to be reported. A pipe would block for ever.
        paths.retain(|path| !is_hidden(path) && (path.is_file() || !path.exists()));
        let files = paths.len();
        paths.retain(|path| has_picture_name(path));
        if paths.len() < files {
            tracing::info!(
                "Leaving out {} files not named as {}",
                files - paths.len(),
                EXTENSIONS.join(", ")
            );
        }
        paths.sort();
    }
    if paths.is_empty() {
        let help = format!("these are read, but not from subfolders: {}", EXTENSIONS.join(", "));
        return Err(Failure::new(format!("there are no images in {}", source.display()), help));
    }
    Ok(paths.into_iter().map(|path| Picture { path, is_demo: false }).collect())
}

/// Such as the `._photo.jpg` that macOS leaves.
fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn has_picture_name(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ours| EXTENSIONS.iter().any(|known| ours.eq_ignore_ascii_case(known)))
}

impl Picture {
    pub fn demo() -> Self {
        Self { path: demo::PICTURE_NAME.into(), is_demo: true }
    }

    /// The upright picture. Its format is told by its content, not its name.
    pub fn decode(&self) -> Result<RgbImage, String> {
        if self.is_demo {
            return decode::from(Cursor::new(demo::PICTURE));
        }
        decode::from(BufReader::new(File::open(&self.path).map_err(|error| error.to_string())?))
    }
}
