//! Finding and decoding the pictures to look at.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Cursor, Seek},
    path::{Path, PathBuf},
};

use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, Limits, RgbImage};

use crate::{demo, failure::Failure};

const EXTENSIONS: [&str; 9] = ["bmp", "jfif", "jpeg", "jpg", "mpo", "png", "tif", "tiff", "webp"];

/// A larger picture is refused before memory is allocated for it.
const MAX_PIXELS: u64 = 250_000_000;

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
        paths.retain(|path| has_picture_name(path) && !path.is_dir());
        paths.sort();
    }
    if paths.is_empty() {
        let help = format!("these are read, but not from subfolders: {}", EXTENSIONS.join(", "));
        return Err(Failure::new(format!("there are no images in {}", source.display()), help));
    }
    Ok(paths.into_iter().map(|path| Picture { path, is_demo: false }).collect())
}

/// Hidden files, such as the `._photo.jpg` that macOS leaves, are not pictures.
fn has_picture_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        && path
            .extension()
            .is_some_and(|ours| EXTENSIONS.iter().any(|known| ours.eq_ignore_ascii_case(known)))
}

impl Picture {
    pub fn demo() -> Self {
        Self { path: demo::PICTURE_NAME.into(), is_demo: true }
    }

    /// The upright picture. Its format is told by its content, not its name.
    pub fn decode(&self) -> Result<RgbImage, String> {
        if self.is_demo {
            return decode(Cursor::new(demo::PICTURE));
        }
        decode(BufReader::new(File::open(&self.path).map_err(|error| error.to_string())?))
    }
}

fn decode(file: impl BufRead + Seek) -> Result<RgbImage, String> {
    let mut reader =
        ImageReader::new(file).with_guessed_format().map_err(|error| error.to_string())?;
    if reader.format().is_none_or(|format| !format.reading_enabled()) {
        return Err("it is not a JPEG, PNG, BMP, TIFF or WebP image".into());
    }
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * 8);
    reader.limits(limits);
    let damaged =
        |error: ImageError| format!("it cannot be decoded: {}", error.to_string().trim_end());
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!("it is {width}x{height}, and the limit is {MAX_PIXELS} pixels"));
    }
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}
